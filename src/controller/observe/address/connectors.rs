//! Each endpoint's connections, with the credentials from its Secret.
//!
//! A user who may annotate a job may name any Secret of its namespace, and a Service that selects
//! their own pod. So a Secret is used only if it has the opt-in label. Its credentials leave the
//! namespace only for an endpoint that it lists.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};
use tokio::time::Instant;
use wildmatch::WildMatch;

use crate::flink::{Connector, Credentials, Limits};
use crate::k8s::lock;
use crate::rescale::ReconcileError;
use crate::scaling::{Hold, Reason};

const OPT_IN_LABEL: &str = "tidemark.dev/rest-credentials";
const ENDPOINTS_ANNOTATION: &str = "tidemark.dev/endpoints";

/// How long a valid Secret is cached.
const SECRET_CACHE_TTL: Duration = Duration::from_secs(300);
/// How long the connections and keys of an endpoint that is no longer polled are kept.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// An endpoint and its connection options. Jobs with equal values share their connections.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub namespace: String,
    pub secret: Option<String>,
    /// The Service's name, or the URL's host.
    pub name: String,
    /// The names that its certificate may have, besides the host that is connected to.
    pub aliases: Vec<String>,
    pub tls: bool,
    /// Whether it is a Service with a selector, which routes only to pods of `namespace`.
    pub is_local_service: bool,
}

#[derive(Clone)]
struct ConnectorEntry {
    /// The Secret's `resourceVersion`.
    version: Option<String>,
    connector: Result<Connector, Hold>,
    read_at: Instant,
    is_invalidated: bool,
}

#[derive(Default)]
pub struct ConnectorCache {
    entries: Mutex<HashMap<Endpoint, ConnectorEntry>>,
    swept_at: Mutex<Option<Instant>>,
}

impl ConnectorCache {
    /// Returns the same connector until the Secret changes.
    pub async fn get_connector(
        &self,
        client: &Client,
        key: &Endpoint,
    ) -> Result<Connector, ReconcileError> {
        let cached = lock(&self.entries).get(key).cloned();
        if let Some(ConnectorEntry {
            connector: Ok(connector), read_at, is_invalidated: false, ..
        }) = &cached
            && read_at.elapsed() < SECRET_CACHE_TTL
        {
            return Ok(connector.clone());
        }
        let secret = match &key.secret {
            Some(name) => Some(read_secret(client, &key.namespace, name).await?),
            None => None,
        };
        let version = secret.as_ref().and_then(ResourceExt::resource_version);
        let connector = match cached.filter(|cached| cached.version == version) {
            Some(cached) => cached.connector,
            None => {
                let key = key.clone();
                let built =
                    tokio::task::spawn_blocking(move || build_connector(&key, secret)).await;
                built.map_err(|_| {
                    ReconcileError::hold(Reason::InvalidSettings, "Cannot read the Secret.")
                })?
            }
        };
        let entry =
            ConnectorEntry { version, connector, read_at: Instant::now(), is_invalidated: false };
        lock(&self.entries).insert(key.clone(), entry.clone());
        self.remove_expired();
        Ok(entry.connector?)
    }

    /// Rate-limited, as it iterates over every endpoint of the fleet.
    fn remove_expired(&self) {
        let mut swept_at = lock(&self.swept_at);
        if swept_at.is_none_or(|at| at.elapsed() >= SECRET_CACHE_TTL) {
            *swept_at = Some(Instant::now());
            lock(&self.entries).retain(|_, entry| entry.read_at.elapsed() < IDLE_TIMEOUT);
        }
    }

    /// Forces a read of `secret` at its next use, as it may have been rotated.
    pub fn invalidate_secret(&self, namespace: &str, secret: &str) {
        for (key, entry) in lock(&self.entries).iter_mut() {
            entry.is_invalidated |=
                key.namespace == namespace && key.secret.as_deref() == Some(secret);
        }
    }
}

async fn read_secret(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Secret, ReconcileError> {
    let secret = Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name).await;
    let secret = secret.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 403 => ReconcileError::hold(
            Reason::KubernetesError,
            format!(
                "Tidemark may not read Secret {name}. Ask the administrator to add it to the \
                 chart's rbac.secretNames."
            ),
        ),
        other => ReconcileError::kubernetes("read the Secret")(other),
    })?;
    // One message for both cases, so that it does not reveal which Secrets exist.
    secret
        .filter(|secret| secret.labels().get(OPT_IN_LABEL).is_some_and(|v| v == "true"))
        .ok_or_else(|| {
            let message =
                format!("This namespace has no Secret {name} with the label {OPT_IN_LABEL}=true.");
            ReconcileError::hold(Reason::InvalidSettings, message)
        })
}

fn build_connector(key: &Endpoint, secret: Option<Secret>) -> Result<Connector, Hold> {
    let credentials = secret.map(|secret| parse_credentials(key, secret)).transpose()?;
    Ok(Connector::with_credentials(
        Limits::default(),
        credentials.unwrap_or_default(),
        key.aliases.clone(),
    ))
}

fn parse_credentials(key: &Endpoint, secret: Secret) -> Result<Credentials, Hold> {
    let (name, endpoint) = (secret.name_any(), &key.name);
    let matches_endpoint =
        |glob: &str| WildMatch::new_case_insensitive(glob.trim()).matches(endpoint);
    let is_listed = secret
        .annotations()
        .get(ENDPOINTS_ANNOTATION)
        .map(|globs| globs.split(',').any(matches_endpoint));
    if is_listed == Some(false) {
        let message = format!(
            "The annotation {ENDPOINTS_ANNOTATION} of Secret {name} does not list {endpoint}."
        );
        return Err(Hold::new(Reason::AddressNotAllowed, message));
    }
    let unusable = |cause: &str| {
        Hold::new(Reason::InvalidSettings, format!("Cannot use Secret {name}: {cause}."))
    };
    let data: BTreeMap<_, _> = secret.data.into_iter().flatten().map(|(k, v)| (k, v.0)).collect();
    let credentials = Credentials::parse(&data).map_err(|error| unusable(&error.to_string()))?;
    if is_listed.is_none() && !key.is_local_service && credentials.authenticates_client() {
        let message = format!(
            "Secret {name} has no annotation {ENDPOINTS_ANNOTATION}, so its credentials go only to a Service \
             with a selector in this namespace. Ask its owner to list {endpoint} there."
        );
        return Err(Hold::new(Reason::AddressNotAllowed, message));
    }
    // Continuing would send in plaintext a token that was intended for TLS.
    if credentials.is_for_tls() && !key.tls {
        return Err(unusable(
            "it is for TLS, and the address is plain HTTP. Set \
             tidemark.dev/flink-rest-client-tls to \"true\" for a Service, or use an https URL",
        ));
    }
    Ok(credentials)
}
