//! Selects StreamJobs by their own names and labels, or by those of their Flink resources.

use std::collections::HashSet;

use anyhow::bail;
use clap::Args;
use kube::api::ListParams;
use kube::{Client, ResourceExt};

use super::selection::{self, ClusterArgs, list_jobs, list_resources};
use crate::api::{StreamJob, StreamJobStatus};
use crate::flink_operator::ResourceName;
use crate::rescale::Mode;

#[derive(Args)]
pub struct JobArgs {
    /// A StreamJob, or the Flink resource that it scales
    #[arg(value_name = "JOB")]
    name: String,

    #[command(flatten)]
    connection: ClusterArgs,
}

#[derive(Args)]
pub struct JobSelection {
    /// StreamJobs, or the Flink resources that they scale
    #[arg(value_name = "JOB", conflicts_with_all = ["selector", "all_namespaces"])]
    names: Vec<String>,

    /// The jobs whose StreamJob or Flink resource has these labels, such as team=shop
    #[arg(short = 'l', long)]
    selector: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,

    #[command(flatten)]
    connection: ClusterArgs,
}

impl JobArgs {
    pub async fn find_job(&self) -> anyhow::Result<(Client, StreamJob)> {
        let client = self.connection.connect().await?;
        let namespace = self.connection.namespace(&client);
        let jobs = list_jobs(&client, Some(namespace), &ListParams::default()).await?;
        let job = find_job(&self.name, &jobs, namespace)?;
        Ok((client, job))
    }
}

impl JobSelection {
    /// Without names or a selector, returns every job.
    pub async fn find_jobs(&self) -> anyhow::Result<(Client, Vec<StreamJob>)> {
        let client = self.connection.connect().await?;
        let namespace = self.connection.namespace(&client);
        let scope = (!self.all_namespaces).then_some(namespace);
        let mut jobs = list_jobs(&client, scope, &ListParams::default()).await?;
        if let Some(labels) = &self.selector {
            let labelled = ListParams::default().labels(labels);
            let own: HashSet<_> =
                list_jobs(&client, scope, &labelled).await?.iter().map(ResourceExt::uid).collect();
            let resources = list_resources(&client, scope, &labelled).await?;
            let resources: HashSet<_> =
                resources.iter().map(|resource| Some(resource.name())).collect();
            jobs.retain(|job| {
                own.contains(&job.uid()) || resources.contains(&ResourceName::from_stream_job(job))
            });
        }
        if !self.names.is_empty() {
            jobs = self
                .names
                .iter()
                .map(|name| find_job(name, &jobs, namespace))
                .collect::<Result<_, _>>()?;
        }
        Ok((client, jobs))
    }

    /// For a command that modifies jobs: requires an explicit, non-empty selection.
    pub async fn find_explicit_jobs(&self) -> anyhow::Result<(Client, Vec<StreamJob>)> {
        if self.names.is_empty() && self.selector.is_none() && !self.all_namespaces {
            bail!("name a job, or choose some with -l or -A");
        }
        let (client, jobs) = self.find_jobs().await?;
        if jobs.is_empty() {
            bail!("no job is selected");
        }
        Ok((client, jobs))
    }
}

pub fn parse_mode(status: &StreamJobStatus) -> Option<Mode> {
    status.mode.as_deref()?.parse().ok()
}

fn find_job(argument: &str, jobs: &[StreamJob], namespace: &str) -> anyhow::Result<StreamJob> {
    let (kind, name) = selection::split_kind_and_name(argument);
    let matches_kind = |other: &str| kind.is_empty() || other.eq_ignore_ascii_case(kind);
    let own = jobs
        .iter()
        .find(|job| job.name_any() == name && (matches_kind("streamjob") || matches_kind("sj")));
    let targets_name = |job: &&StreamJob| {
        ResourceName::from_stream_job(job)
            .is_some_and(|target| target.name == name && matches_kind(&target.kind.to_string()))
    };
    let targeting: Vec<_> = jobs.iter().filter(targets_name).collect();
    match (own, &targeting[..]) {
        (Some(job), _) | (None, &[job]) => Ok(job.clone()),
        (None, []) => bail!(
            "there is no job {argument:?} in namespace {namespace}; a Flink resource becomes one with the annotation tidemark.dev/mode"
        ),
        (None, several) => {
            let names: Vec<_> = several.iter().map(|job| job.name_any()).collect();
            bail!("several StreamJobs scale {argument:?}; name one of {}", names.join(", "))
        }
    }
}
