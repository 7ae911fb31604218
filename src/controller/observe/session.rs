//! One job's connection to Flink, and the responses that are cached between polls.

use kube::{Client, ResourceExt};

use super::address::{AddressResolver, ConnectionOptions};
use super::memory::adviser::MemoryAdviser;
use super::memory::state::MemoryState;
use super::namespace_quotas::NamespaceQuotas;
use super::state_bound::StateBound;
use super::task_managers::TaskManagerCache;
use crate::api::StreamJob;
use crate::controller::resolve::ResolvedJob;
use crate::flink::{self, FlinkJob, JobState, Observer, PollResult};
use crate::flink_operator::Address;
use crate::rescale::{
    JobSnapshot, ReconcileError, RunConfiguration, RunningJob, compute_rescale_timeout,
};
use crate::scaling::{Graph, Hold, Reason, Seconds, apply_declarations, check_matching_cost};

#[derive(Default)]
pub struct FlinkSession {
    observer: Option<Observer>,
    /// With the run in which it was read.
    run_configuration: Option<(u64, RunConfiguration)>,
    /// Since when the job's tasks have run without metrics.
    unmeasured_since: Option<Seconds>,
    task_managers: TaskManagerCache,
    state_bound: StateBound,
    memory: MemoryState,
}

pub struct ObserveClients<'a> {
    pub client: &'a Client,
    pub addresses: &'a AddressResolver,
    pub quotas: &'a NamespaceQuotas,
}

/// A [`JobSnapshot`], with the limits that are read only for a running job.
pub struct ObservedJob {
    pub snapshot: JobSnapshot,
    /// The maximum slot count that the namespace's ResourceQuotas allow the job.
    pub namespace_slots: Option<u32>,
    pub state_per_slot: Result<Option<f64>, Hold>,
}

impl FlinkSession {
    /// Reads per-subtask metrics only for the vertices in `detail_ids`.
    pub async fn observe_job(
        &mut self,
        object: &StreamJob,
        job: &ResolvedJob,
        clients: ObserveClients<'_>,
        detail_ids: &[String],
        (elapsed, now): (Seconds, Seconds),
    ) -> ObservedJob {
        let namespace = object.namespace().unwrap_or_default();
        let polled = self.poll_flink(&namespace, job, &clients, detail_ids).await;
        let has_failed =
            matches!(polled, Ok(PollResult::NotRunning { state: JobState::Failed, .. }));
        let is_deploying =
            job.target.find_unsettled_hold().is_some_and(|hold| hold.reason == Reason::Deploying);
        let mut snapshot =
            JobSnapshot::new(polled.and_then(get_running_job), has_failed, is_deploying);

        let (mut namespace_slots, mut state_per_slot) = (None, Ok(None));
        let unmeasured_since = self.unmeasured_since.take().unwrap_or(now);
        if let (Ok(running), Some(flink)) = (&mut snapshot.running, self.get_job().cloned()) {
            // Every start and every rescale is followed by a few polls without metrics.
            if let Err(hold) = &mut running.observation {
                self.unmeasured_since = Some(unmeasured_since);
                if now - unmeasured_since < compute_rescale_timeout(&job.settings.policy) {
                    hold.reason = Reason::CollectingMetrics;
                }
            }
            let read_limits = async {
                apply_rules(running, job)?;
                namespace_slots =
                    read_namespace_slots(&namespace, job, &running.graph, &clients).await?;
                self.memory
                    .read_memory(
                        running,
                        (flink.get_cluster(), &mut self.task_managers),
                        job,
                        clients.client,
                        elapsed,
                    )
                    .await;
                state_per_slot = self
                    .state_bound
                    .read_bytes_per_slot(running, &flink, &mut self.task_managers, job)
                    .await;
                Ok(())
            };
            if let Err(error) = read_limits.await {
                snapshot.running = Err(error);
            }
        }
        ObservedJob { snapshot, namespace_slots, state_per_slot }
    }

    /// The job that the last successful poll read.
    pub fn get_job(&self) -> Option<&FlinkJob> {
        self.observer.as_ref()?.job()
    }

    pub fn disconnect(&mut self) {
        self.observer = None;
    }

    /// Once for each `run`: only a redeploy changes it, and that starts a new run.
    pub async fn read_run_configuration(
        &mut self,
        flink: &FlinkJob,
        job: Option<&RunningJob>,
    ) -> Result<RunConfiguration, flink::FlinkError> {
        let run = job.and_then(RunningJob::get_run);
        if let Some((_, cached)) = self.run_configuration.filter(|(it, _)| Some(*it) == run) {
            return Ok(cached);
        }
        let configuration = RunConfiguration {
            adaptive: flink.is_adaptive().await?,
            checkpoints: job.is_some() && flink.get_checkpoint_interval().await?.is_some(),
        };
        self.run_configuration = run.map(|run| (run, configuration));
        Ok(configuration)
    }

    /// `rolled_back` is true while a change of memory settings that failed is avoided.
    pub fn get_memory_adviser<'a>(
        &'a self,
        graph: &'a Graph,
        job: &'a ResolvedJob,
        rolled_back: bool,
    ) -> MemoryAdviser<'a> {
        let adaptive = self.run_configuration.is_none_or(|(_, run)| run.adaptive);
        MemoryAdviser {
            memory: &self.memory,
            graph,
            target: &job.target,
            settings: &job.settings,
            rolled_back,
            adaptive,
        }
    }

    async fn poll_flink(
        &mut self,
        namespace: &str,
        ResolvedJob { target, settings, .. }: &ResolvedJob,
        ObserveClients { client, addresses, .. }: &ObserveClients<'_>,
        detail_ids: &[String],
    ) -> Result<PollResult, ReconcileError> {
        let address = settings.url.clone().map_or(target.address.clone(), Address::Url);
        let access = ConnectionOptions::new(settings, &target.configuration);
        let cluster = addresses.resolve_cluster(client, namespace, &address, &access).await?;
        self.observer.take_if(|observer| !observer.is_observing(&cluster, &target.selector));
        let observer = self
            .observer
            .get_or_insert_with(|| Observer::new(cluster.clone(), target.selector.clone()));
        observer.reconnect(cluster);
        let policy = &settings.policy;
        observer.set_reads_memory(
            policy.gc_pressure_threshold.or(policy.heap_usage_threshold).is_some(),
        );
        Ok(observer
            .observe(detail_ids)
            .await
            .inspect_err(|_| addresses.invalidate_secret(namespace, &access))?)
    }
}

fn get_running_job(polled: PollResult) -> Result<RunningJob, ReconcileError> {
    let (reason, message) = match polled {
        PollResult::Running(observation) => {
            return Ok(RunningJob {
                graph: observation.graph.clone(),
                observation: Ok(observation),
            });
        }
        PollResult::MetricsNotReady { graph, message } => {
            return Ok(RunningJob {
                graph,
                observation: Err(Hold::new(Reason::MetricsMissing, message)),
            });
        }
        PollResult::NotRunning { state, message } if state.has_ended() => {
            (Reason::JobFinished, message)
        }
        PollResult::NotRunning { message, .. } => (Reason::JobRestarting, message),
        PollResult::Finished => (Reason::JobFinished, "The job has finished.".into()),
        PollResult::Batch => (Reason::BatchJob, "This is a batch job: it is left alone.".into()),
    };
    Err(ReconcileError::hold(reason, message))
}

/// Adds the groups and splits that the user has declared to the graph.
fn apply_rules(running: &mut RunningJob, job: &ResolvedJob) -> Result<(), Hold> {
    check_matching_cost(&running.graph, &job.settings.policy)?;
    running.graph = apply_declarations(&running.graph, &job.settings.policy);
    if let Ok(observation) = &mut running.observation {
        observation.graph = running.graph.clone();
    }
    Ok(())
}

async fn read_namespace_slots(
    namespace: &str,
    job: &ResolvedJob,
    graph: &Graph,
    clients: &ObserveClients<'_>,
) -> Result<Option<u32>, ReconcileError> {
    let Some(task_managers) = job.target.get_own_task_managers() else { return Ok(None) };
    let quotas =
        clients.quotas.list(clients.client, namespace, job.settings.policy.poll_interval).await?;
    Ok(task_managers.compute_namespace_limit(&quotas, graph.count_slots(&graph.get_parallelism())))
}
