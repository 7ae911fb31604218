//! A job's demand history and learned capacity, kept in a ConfigMap that its StreamJob owns.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Resource, ResourceExt};
use tracing::warn;

use crate::api::StreamJob;
use crate::k8s::backoff::WriteFailure;
use crate::k8s::config_map;
use crate::k8s::describe_api_error;
use crate::rescale::ReconcileError;
use crate::scaling::{Hold, JobModel, Reason, Seconds};
use crate::scaling::{Policy, ReasonCategory};

const DATA_KEY: &str = "learned";

#[derive(Default)]
pub struct HistoryStore {
    state: LoadState,
    failure: Option<Box<WriteFailure>>,
}

#[derive(Default)]
enum LoadState {
    #[default]
    Unread,
    /// It may be a newer version's, or contain the peak: it is kept, and nothing is scaled down.
    Unreadable(Hold),
    /// Read or written at this time.
    Stored(Seconds),
}

impl HistoryStore {
    /// Reads and decodes the ConfigMap, unless it has already been loaded.
    pub async fn load(
        &mut self,
        client: &Client,
        job: &StreamJob,
        now: Seconds,
    ) -> Result<Option<JobModel>, ReconcileError> {
        if let LoadState::Stored(_) = self.state {
            return Ok(None);
        }
        let text = read_stored_history(client, job).await;
        let text = text.map_err(ReconcileError::kubernetes("read the job's history"))?;
        let decoded = text.map(|text| JobModel::decode(&text)).transpose();
        self.state = match &decoded {
            Ok(_) => LoadState::Stored(now),
            Err(error) => {
                let message = format!(
                    "ConfigMap {} cannot be read, so nothing is scaled down. Delete it to start \
                     the history again. Cause: {error}",
                    build_history_name(job)
                );
                LoadState::Unreadable(Hold::new(Reason::HistoryUnreadable, message))
            }
        };
        Ok(decoded.unwrap_or_default())
    }

    pub fn get_unreadable_hold(&self) -> Option<Hold> {
        match &self.state {
            LoadState::Unreadable(hold) => Some(hold.clone()),
            _ => None,
        }
    }

    /// Whether `model` should be written now. `delay` staggers the periodic writes of a fleet.
    pub fn is_write_due(
        &self,
        model: &JobModel,
        policy: &Policy,
        delay: Seconds,
        now: Seconds,
    ) -> bool {
        matches!(self.state, LoadState::Stored(at) if model.needs_write(at, now - delay, policy))
            && self.failure.as_ref().is_none_or(|failure| failure.is_retry_due(now))
    }

    /// Does nothing until the stored history has been loaded.
    pub async fn store(
        &mut self,
        client: &Client,
        job: &StreamJob,
        model: &JobModel,
        now: Seconds,
    ) {
        let LoadState::Stored(stored_at) = &mut self.state else { return };
        match write_model(client, job, &build_history_name(job), model).await {
            Ok(()) => (*stored_at, self.failure) = (now, None),
            Err(error) => {
                warn!(job = job.name_any(), %error, "cannot store the job's history");
                WriteFailure::record(&mut self.failure, describe_api_error(&error), now);
            }
        }
    }

    /// While the history cannot be stored, replaces a settled `hold` with one that reports the
    /// failure.
    pub fn add_failure(&self, job: &StreamJob, hold: Hold) -> Hold {
        let is_settled =
            hold.reason.get_category() == ReasonCategory::Steady && hold.reason != Reason::Off;
        let Some(failure) = self.failure.as_ref().filter(|_| is_settled) else { return hold };
        let message = format!(
            "Cannot write ConfigMap {}, so a restart of Tidemark would lose the job's history: {}. \
             Scaling continues. {}",
            build_history_name(job),
            failure.cause,
            hold.message
        );
        Hold::new(Reason::HistoryNotStored, message)
    }
}

/// The text in the job's ConfigMap, if it has one.
pub async fn read_stored_history(client: &Client, job: &StreamJob) -> kube::Result<Option<String>> {
    read_model_text(client, job, &build_history_name(job)).await
}

pub async fn read_model_text(
    client: &Client,
    job: &StreamJob,
    name: &str,
) -> kube::Result<Option<String>> {
    let found = build_config_map_api(client, job).get_opt(name).await?;
    Ok(found.map(|found| found.data.unwrap_or_default().remove(DATA_KEY).unwrap_or_default()))
}

pub async fn write_model(
    client: &Client,
    job: &StreamJob,
    name: &str,
    model: &JobModel,
) -> kube::Result<()> {
    let content = ConfigMap {
        data: Some([(DATA_KEY.into(), model.encode())].into()),
        ..ConfigMap::default()
    };
    config_map::apply_config_map(
        &build_config_map_api(client, job),
        name,
        job.controller_owner_ref(&()),
        content,
    )
    .await
}

fn build_config_map_api(client: &Client, job: &StreamJob) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), &job.namespace().unwrap_or_default())
}

/// The uid distinguishes it from a user's ConfigMaps, and from an earlier StreamJob of that name.
pub fn build_history_name(job: &StreamJob) -> String {
    let (name, uid) = (job.name_any(), job.uid().unwrap_or_default());
    let name = format!("{name:.200}");
    format!("tidemark-{}-{uid:.8}", name.trim_end_matches('.'))
}
