//! Which addresses a job may use. The controller has more network access than a namespace's users,
//! so they are limited to their namespace's Services and the hosts that the administrator allowed.

mod connectors;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use url::Url;
use wildmatch::WildMatch;

use self::connectors::{ConnectorCache, Endpoint};
use crate::api::ServiceRef;
use crate::flink::Cluster;
use crate::flink_operator::Address;
use crate::k8s::Fence;
use crate::rescale::ReconcileError;
use crate::scaling::Reason;
use crate::settings::Settings;

/// Flink's keys that enable TLS on its REST port, in order of precedence.
const TLS_ENABLED_KEYS: [&str; 2] = ["security.ssl.rest.enabled", "security.ssl.enabled"];

/// The connection options for a job's address.
pub struct ConnectionOptions {
    timeout: Duration,
    /// Applies only to a Service. For a URL, the scheme decides.
    tls: bool,
    secret: Option<String>,
}

impl ConnectionOptions {
    pub fn new(settings: &Settings, flink_configuration: &BTreeMap<String, String>) -> Self {
        let configured = TLS_ENABLED_KEYS.iter().find_map(|key| flink_configuration.get(*key));
        let enabled = configured.is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
        Self {
            timeout: Duration::from_secs_f64(settings.rest_timeout),
            tls: settings.rest_tls.unwrap_or(enabled),
            secret: settings.rest_secret.clone(),
        }
    }
}

pub struct AddressResolver {
    connectors: ConnectorCache,
    allowed_hosts: Vec<WildMatch>,
    proxy: Option<Client>,
    fence: Fence,
}

impl AddressResolver {
    /// Outside a cluster, Services are reached through the API server with `proxy`.
    pub fn new(allowed_hosts: &[String], proxy: Option<Client>, fence: Fence) -> Self {
        let allowed_hosts =
            allowed_hosts.iter().map(|glob| WildMatch::new_case_insensitive(glob)).collect();
        Self { connectors: ConnectorCache::default(), allowed_hosts, proxy, fence }
    }

    /// Must be called at every poll: a Service can become an ExternalName at any time.
    pub async fn resolve_cluster(
        &self,
        client: &Client,
        namespace: &str,
        address: &Address,
        access: &ConnectionOptions,
    ) -> Result<Cluster, ReconcileError> {
        Ok(self.locate_cluster(client, namespace, address, access).await?.with_fence(&self.fence))
    }

    async fn locate_cluster(
        &self,
        client: &Client,
        namespace: &str,
        address: &Address,
        access: &ConnectionOptions,
    ) -> Result<Cluster, ReconcileError> {
        let connector = |name: &str, aliases, tls, is_local_service| {
            let (namespace, secret) = (namespace.into(), access.secret.clone());
            let endpoint =
                Endpoint { namespace, secret, name: name.into(), aliases, tls, is_local_service };
            async move {
                let connector = self.connectors.get_connector(client, &endpoint).await;
                connector.map(|connector| connector.with_timeout(access.timeout))
            }
        };
        let ServiceRef { name, port } = match address {
            Address::Url(url) => {
                let url = self.check_url(url)?;
                let (host, tls) = (url.host_str().unwrap_or_default(), url.scheme() == "https");
                return Ok(connector(host, Vec::new(), tls, false).await?.connect_url(url));
            }
            Address::Service(service) => service,
        };
        let services = Api::<Service>::namespaced(client.clone(), namespace);
        let service =
            services.get_opt(name).await.map_err(ReconcileError::kubernetes("read the Service"))?;
        let spec = service.and_then(|service| service.spec).ok_or_else(|| {
            let message = format!("There is no Service {name} in this namespace.");
            ReconcileError::hold(Reason::TargetNotFound, message)
        })?;
        if spec.type_.as_deref() == Some("ExternalName") {
            let message = format!(
                "Service {name} is an ExternalName, which can lead out of the namespace. Use a \
                 url whose host is allowed with --allow-host."
            );
            return Err(ReconcileError::hold(Reason::AddressNotAllowed, message));
        }
        let host = format!("{name}.{namespace}.svc");
        let has_selector = spec.selector.is_some_and(|selector| !selector.is_empty());
        if !has_selector && !self.allows_host(&host, *port) {
            let message = format!(
                "Service {name} has no selector, so its endpoints can lead out of the namespace. \
                 Give it one, or ask the administrator for `tidemark run --allow-host {host}`."
            );
            return Err(ReconcileError::hold(Reason::AddressNotAllowed, message));
        }
        if let (Some(_), Some(secret)) = (&self.proxy, &access.secret) {
            let message = format!(
                "Outside a cluster Tidemark reaches Service {name} through the API server's \
                 proxy, which cannot carry what Secret {secret} holds. Run Tidemark in the \
                 cluster, or set tidemark.dev/url."
            );
            return Err(ReconcileError::hold(Reason::AddressNotAllowed, message));
        }
        let connector =
            connector(name, list_dns_names(name, namespace), access.tls, has_selector).await?;
        if let Some(proxy) = &self.proxy {
            return Ok(connector.connect_service(proxy.clone(), namespace, name, port, access.tls));
        }
        let authority = match spec.cluster_ip.and_then(|ip| ip.parse::<IpAddr>().ok()) {
            Some(ip) => SocketAddr::new(ip, *port).to_string(),
            None => format!("{host}:{port}"),
        };
        let scheme = if access.tls { "https" } else { "http" };
        let url = format!("{scheme}://{authority}").parse().map_err(|error| {
            ReconcileError::hold(
                Reason::InvalidTarget,
                format!("Service {name} has no address: {error}."),
            )
        })?;
        Ok(connector.connect_url(url))
    }

    /// Must be called after a failed request, as the credentials may have been rotated.
    pub fn invalidate_secret(&self, namespace: &str, access: &ConnectionOptions) {
        if let Some(secret) = &access.secret {
            self.connectors.invalidate_secret(namespace, secret);
        }
    }

    fn allows_host(&self, host: &str, port: u16) -> bool {
        let with_port = format!("{host}:{port}");
        self.allowed_hosts.iter().any(|glob| glob.matches(host) || glob.matches(&with_port))
    }

    fn check_url(&self, url: &Url) -> Result<Url, ReconcileError> {
        let host = url.host_str().unwrap_or_default();
        if self.allows_host(host, url.port_or_known_default().unwrap_or_default()) {
            return Ok(url.clone());
        }
        let message = format!(
            "The host {host} is not allowed. Name a Service in this namespace, or ask the \
             administrator for `tidemark run --allow-host {host}`."
        );
        Err(ReconcileError::hold(Reason::AddressNotAllowed, message))
    }
}

/// A Service is connected to by its ClusterIP, which no certificate contains.
fn list_dns_names(service: &str, namespace: &str) -> Vec<String> {
    let qualified =
        ["", ".svc", ".svc.cluster.local"].map(|to| format!("{service}.{namespace}{to}"));
    qualified.into_iter().chain([service.into()]).collect()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use serde_json::json;

    use super::*;
    use crate::settings::SettingLayers;

    /// A mock API server with a Secret that has a token and no `endpoints`, and two Services.
    fn build_mock_client() -> Client {
        let handler = tower::service_fn(async |request: http::Request<kube::client::Body>| {
            let metadata = json!({"labels": {"tidemark.dev/rest-credentials": "true"}});
            let object = match request.uri().path().rsplit('/').next() {
                Some("keys") => json!({"metadata": metadata, "data": {"token": "dDBrZW4="}}),
                Some("selecting") => json!({"spec": {"selector": {"app": "orders"}}}),
                _ => json!({"spec": {}}),
            };
            let body = kube::client::Body::from(object.to_string().into_bytes());
            Ok::<_, Infallible>(http::Response::new(body))
        });
        Client::new(handler, "shop")
    }

    #[tokio::test]
    async fn a_secret_without_endpoints_serves_only_a_service_with_a_selector() {
        let (client, addresses) =
            (build_mock_client(), AddressResolver::new(&["*".into()], None, Fence::default()));
        let access =
            ConnectionOptions { timeout: Duration::ZERO, tls: false, secret: Some("keys".into()) };
        let service = |name: &str| Address::Service(ServiceRef { name: name.into(), port: 8081 });
        for (address, is_allowed) in [
            (service("selecting"), true),
            (service("manual"), false),
            (Address::Url("http://selecting:8081".parse().unwrap()), false),
        ] {
            let cluster = addresses.resolve_cluster(&client, "shop", &address, &access).await;
            assert_eq!(cluster.is_ok(), is_allowed, "{address:?}");
        }
    }

    #[test]
    fn tls_follows_flinks_configuration_unless_it_is_set() {
        let [rest, all] = TLS_ENABLED_KEYS;
        for (set, configuration, tls) in [
            (None, vec![], false),
            (None, vec![(rest, "True")], true),
            (None, vec![(all, "true")], true),
            (None, vec![(all, "true"), (rest, "false")], false),
            (Some(false), vec![(rest, "true")], false),
            (Some(true), vec![], true),
        ] {
            let mut settings = Settings::resolve(&SettingLayers::default()).unwrap();
            settings.rest_tls = set;
            let flink = configuration.iter().map(|&(key, to)| (key.into(), to.into())).collect();
            assert_eq!(
                ConnectionOptions::new(&settings, &flink).tls,
                tls,
                "{set:?} {configuration:?}"
            );
        }
    }

    #[test]
    fn a_glob_matches_the_whole_host_and_nothing_else_in_the_url() {
        let globs = ["*.Flink.example".into(), "gateway.example:8081".into()];
        let addresses = AddressResolver::new(&globs, None, Fence::default());
        for (url, allowed) in [
            ("https://orders.flink.example/prefix", true),
            ("http://gateway.example:8081", true),
            ("http://gateway.example:9090", false),
            ("http://orders.flink.example.other.example", false),
            ("http://orders.flink.example@other.example", false),
            ("http://other.example/orders.flink.example", false),
        ] {
            assert_eq!(addresses.check_url(&url.parse().unwrap()).is_ok(), allowed, "{url}");
        }
    }
}
