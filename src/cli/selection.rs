//! Selects a cluster and Flink resources in it, as kubectl does.

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use kube::api::{DynamicObject, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::api::{LenientJob, Shallow, StreamJob};
use crate::flink_operator::{FlinkKind, FlinkResource, ResourceName};
use crate::k8s::{build_api, build_dynamic_api};

#[derive(Args)]
pub struct ResourceSelection {
    /// A FlinkDeployment, FlinkSessionJob or FlinkBlueGreenDeployment, as NAME or KIND/NAME
    #[arg(value_name = "NAME", conflicts_with_all = ["selector", "all_namespaces"])]
    names: Vec<String>,

    /// The resources with these labels, such as team=shop
    #[arg(short = 'l', long)]
    selector: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    #[command(flatten)]
    connection: ClusterArgs,
}

#[derive(Args)]
pub struct ClusterArgs {
    /// The namespace; the default is the context's
    #[arg(short, long)]
    namespace: Option<String>,

    /// The kubeconfig's context to use
    #[arg(long)]
    context: Option<String>,

    /// The default is $KUBECONFIG, or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

/// The objects in the selected namespaces.
pub struct ClusterResources {
    pub client: Client,
    pub selected: Vec<FlinkResource>,
    pub jobs: Vec<StreamJob>,
    resources: Vec<FlinkResource>,
}

impl ClusterResources {
    pub fn find_resource(&self, name: &ResourceName) -> Option<FlinkResource> {
        self.resources.iter().find(|resource| resource.name() == *name).cloned()
    }
}

impl ResourceSelection {
    /// Without names or a selector, selects every job.
    pub async fn find_resources(&self) -> anyhow::Result<ClusterResources> {
        let client = self.connection.connect().await?;
        let namespace = self.connection.namespace(&client);
        let namespace = (!self.all_namespaces).then_some(namespace);
        let scope = namespace.map_or("any namespace".into(), |name| format!("namespace {name}"));

        let jobs = list_jobs(&client, namespace, &ListParams::default()).await?;
        let resources = list_resources(&client, namespace, &ListParams::default()).await?;
        let mut selected = match &self.selector {
            Some(labels) => {
                list_resources(&client, namespace, &ListParams::default().labels(labels)).await?
            }
            None => resources.clone(),
        };
        selected.retain(|resource| match resource.kind {
            FlinkKind::FlinkDeployment => resource.has_job() && !resource.is_blue_green_child(),
            FlinkKind::FlinkSessionJob | FlinkKind::FlinkBlueGreenDeployment => true,
        });
        if !self.names.is_empty() {
            let named = self.names.iter().map(|name| find_resource(name, &resources, &scope));
            selected = named.collect::<Result<_, _>>()?;
        }
        if selected.is_empty() {
            bail!("no Flink job in {scope} is selected");
        }
        Ok(ClusterResources { client, selected, jobs, resources })
    }

    pub fn is_unfiltered(&self) -> bool {
        self.names.is_empty() && self.selector.is_none()
    }

    /// As in `flinkdeployment/orders`, after its namespace if there may be several.
    pub fn format_label(&self, resource: &FlinkResource) -> String {
        let ResourceName { kind, namespace, name } = resource.name();
        let label = format!("{}/{name}", kind.to_string().to_lowercase());
        if self.all_namespaces { format!("{namespace} {label}") } else { label }
    }
}

impl ClusterArgs {
    pub fn namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        self.namespace.as_deref().unwrap_or(client.default_namespace())
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        self.build_client().await.context("cannot find a Kubernetes cluster")
    }

    async fn build_client(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        };
        Ok(Client::try_from(config)?)
    }
}

pub async fn list_jobs(
    client: &Client,
    namespace: Option<&str>,
    params: &ListParams,
) -> anyhow::Result<Vec<StreamJob>> {
    let api = build_api::<Shallow<LenientJob>>(client, namespace);
    match api.list(params).await {
        Err(error) if is_unknown_kind(&error) => bail!("Tidemark is not installed here"),
        listed => Ok(listed
            .context("cannot list StreamJobs")?
            .into_iter()
            .map(|job| job.0.into())
            .collect()),
    }
}

pub async fn list_resources(
    client: &Client,
    namespace: Option<&str>,
    params: &ListParams,
) -> anyhow::Result<Vec<FlinkResource>> {
    let mut resources = Vec::new();
    for kind in FlinkKind::ALL {
        let api =
            build_dynamic_api::<Shallow<DynamicObject>>(client, namespace, &kind.to_api_resource());
        match api.list(params).await {
            Err(error) if is_unknown_kind(&error) => {}
            listed => {
                let objects = listed.with_context(|| format!("cannot list {kind}s"))?;
                resources.extend(objects.into_iter().map(|o| FlinkResource::new(kind, o.0)));
            }
        }
    }
    Ok(resources)
}

fn is_unknown_kind(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}

/// `KIND/NAME` or `NAME`. The kind is singular, and empty if there is none.
pub fn split_kind_and_name(argument: &str) -> (&str, &str) {
    let (kind, name) = argument.split_once('/').unwrap_or(("", argument));
    // `kubectl get -o name` adds the API group.
    (kind.split('.').next().unwrap_or_default().trim_end_matches('s'), name)
}

fn find_resource(
    argument: &str,
    resources: &[FlinkResource],
    scope: &str,
) -> anyhow::Result<FlinkResource> {
    let (kind, name) = split_kind_and_name(argument);
    let mut found = resources.iter().filter(|resource| {
        resource.name().name == name
            && (kind.is_empty() || resource.kind.to_string().eq_ignore_ascii_case(kind))
    });
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only.clone()),
        (Some(one), Some(other)) => {
            bail!("{argument:?} is a {} and a {}: write KIND/NAME", one.kind, other.kind)
        }
        (None, _) => bail!("there is no Flink resource {argument:?} in {scope}"),
    }
}
