//! The I/O of each [`Action`] that the state machine returns.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::json;
use tracing::warn;

use super::fleet::limits::FleetLimits;
use super::fleet::watch::SpecFingerprint;
use super::observe::session::FlinkSession;
use super::report::writer::{ReportClients, StatusWriter};
use super::resolve::ResolvedJob;
use crate::api::StreamJob;
use crate::flink::FlinkJob;
use crate::flink_operator::prune::prune_stream_job;
use crate::k8s::{build_map_patch, patch_stream_job};
use crate::memory::MemoryChanges;
use crate::rescale::guards::Route;
use crate::rescale::{Action, ActionResult, PollProgress, ReconcileError, RunningJob};
use crate::scaling::{ParallelismMap, Seconds};

pub struct Executor<'a> {
    /// Replaced by the API server's response to each write.
    pub object: &'a mut Arc<StreamJob>,
    pub job: &'a ResolvedJob,
    pub running: Option<&'a RunningJob>,
    pub session: &'a mut FlinkSession,
    pub writer: &'a mut StatusWriter,
    pub clients: ReportClients<'a>,
    pub fleet_limits: &'a FleetLimits,
    /// How many jobs may restart in a minute.
    pub fleet_restart_limit: usize,
}

impl Executor<'_> {
    pub async fn execute_action(
        &mut self,
        action: Action,
        progress: PollProgress<'_>,
        now: Seconds,
    ) -> Result<ActionResult, ReconcileError> {
        let client = self.clients.client;
        match action {
            Action::ReadRunConfiguration => {
                let flink = self.get_flink_job()?.clone();
                let configuration =
                    self.session.read_run_configuration(&flink, self.running).await?;
                return Ok(ActionResult::RunConfiguration(configuration));
            }
            Action::ReadRequirements => {
                return Ok(ActionResult::Requirements(
                    self.get_flink_job()?.get_requirements().await?,
                ));
            }
            Action::ReadCheckpoints => {
                return Ok(ActionResult::Checkpoints(
                    self.get_flink_job()?.get_checkpoint_status().await?,
                ));
            }
            Action::ReadFreeze => {
                return Ok(ActionResult::Freeze(self.fleet_limits.read_freeze(client).await?));
            }
            Action::ReadRestartCount => {
                let count = self.get_flink_job()?.get_restart_count().await;
                return Ok(ActionResult::RestartCount(count.unwrap_or_default()));
            }
            Action::ReadRootException { since } => {
                let exception =
                    async { self.session.get_job()?.get_root_exception(since).await.ok()? };
                return Ok(ActionResult::RootException(exception.await));
            }
            Action::PrepareMemory(parallelism) => {
                let graph = &self.running.ok_or(ReconcileError::Outdated)?.graph;
                let adviser = self.session.get_memory_adviser(
                    graph,
                    self.job,
                    progress.state.avoids_memory_changes(now),
                );
                return Ok(ActionResult::Memory(
                    adviser.prepare_changes(&parallelism, client).await?,
                ));
            }
            Action::AcquireFleetBudget(urgency) => {
                let uid = self.object.uid().unwrap_or_default();
                self.fleet_limits.acquire_budget(&uid, urgency, self.fleet_restart_limit)?;
            }
            Action::PersistState => self.persist_state(progress, now).await?,
            Action::PatchSpec(parallelism) => {
                let patch = json!({"spec": {"parallelism": build_map_patch(&self.object.spec.parallelism, &parallelism)}});
                let patched = patch_stream_job(client, self.object, patch).await;
                self.replace_object(
                    patched.map_err(ReconcileError::kubernetes("patch spec.parallelism"))?,
                );
            }
            Action::TriggerCheckpoint => {
                if let Err(error) = self.get_flink_job()?.trigger_checkpoint().await {
                    warn!(%error, "cannot trigger a checkpoint");
                }
            }
            Action::RequestRescale { route, parallelism, memory } => {
                self.request_rescale(route, &parallelism, &memory).await?;
            }
            Action::Finish(_) => {}
        }
        Ok(ActionResult::Done)
    }

    async fn persist_state(
        &mut self,
        progress: PollProgress<'_>,
        now: Seconds,
    ) -> Result<(), ReconcileError> {
        let policy = &self.job.settings.policy;
        let stored =
            self.writer.persist_progress(self.object, progress, policy, self.clients, now).await;
        let stored = stored.map_err(ReconcileError::kubernetes("write status"))?;
        let is_unedited = SpecFingerprint::new(&stored) == SpecFingerprint::new(&**self.object);
        self.replace_object(stored);
        is_unedited.then_some(()).ok_or(ReconcileError::Outdated)
    }

    async fn request_rescale(
        &self,
        route: Route,
        parallelism: &ParallelismMap,
        memory: &MemoryChanges,
    ) -> Result<(), ReconcileError> {
        if route == Route::InPlace {
            return Ok(self.get_flink_job()?.set_requirements(parallelism).await?);
        }
        let resource = self.job.target.resource.as_ref().ok_or(ReconcileError::Outdated)?;
        if memory.is_empty() {
            let patched = resource.set_overrides(self.clients.client, parallelism).await;
            return patched.map_err(ReconcileError::kubernetes("patch the parallelism overrides"));
        }
        let patched =
            resource.set_overrides_and_memory(self.clients.client, parallelism, memory).await;
        patched.map_err(ReconcileError::kubernetes("patch the memory settings"))
    }

    fn get_flink_job(&self) -> Result<&FlinkJob, ReconcileError> {
        self.session.get_job().ok_or(ReconcileError::Outdated)
    }

    fn replace_object(&mut self, mut object: StreamJob) {
        prune_stream_job(&mut object);
        *self.object = object.into();
    }
}
