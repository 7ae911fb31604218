//! What the state machine knows at the start of a poll.

use std::sync::Arc;

use super::action::ReconcileError;
use super::budget::JobBudget;
use super::guards::Redeploy;
use super::state::Mode;
use super::verification::{JobHealth, RollbackConfig};
use crate::memory::MemoryChanges;
use crate::scaling::{
    Constraints, Graph, Hold, Observation, ParallelismMap, Policy, Reason, Seconds,
};

pub struct RescaleInput<'a> {
    pub snapshot: &'a JobSnapshot,
    /// The setting. [`RescaleState::mode`](super::RescaleState::mode) is the one in force.
    pub mode: Mode,
    pub config: &'a RescaleConfig,
    pub policy: &'a Policy,
    pub constraints: Constraints,
    /// What bars scale-downs, other than the freeze.
    pub scale_down_hold: Option<Hold>,
    pub resource: ResourceState,
    /// Set while the built-in autoscaler or another StreamJob controls the job.
    pub other_writer: Option<Hold>,
    pub pause: Option<Hold>,
    /// `spec.rollback`: the time of the rescale that a user asks to undo.
    pub rollback_request: Option<Seconds>,
    /// Since the last poll, by a monotonic clock.
    pub elapsed: Seconds,
}

/// The settings that govern how a decision is carried out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RescaleConfig {
    /// The user declares that a rescale may discard state.
    pub stateless: bool,
    /// How long a scale-up waits for a fresh checkpoint.
    pub checkpoint_wait: Seconds,
    pub rollback: RollbackConfig,
    pub restart_budget: JobBudget,
}

/// The job's FlinkDeployment or FlinkSessionJob. The default stands for a job without one.
#[derive(Default)]
pub struct ResourceState {
    pub redeploy: Option<Redeploy>,
    /// Set while the Flink operator is deploying the job, or the job is suspended.
    pub unsettled: Option<Hold>,
    /// The parallelism in the overrides key.
    pub overrides: ParallelismMap,
    /// What would undo the memory settings of the last rescale.
    pub memory_undo: MemoryChanges,
    /// The ORC writers need tighter settings now, and may be given them.
    pub must_tighten: bool,
}

/// The job as one poll found it in Flink.
pub struct JobSnapshot {
    pub running: Result<RunningJob, ReconcileError>,
    /// Flink answered, for a job that has not ended.
    pub is_reachable: bool,
    pub health: JobHealth,
}

/// A job whose tasks are all running.
pub struct RunningJob {
    pub graph: Arc<Graph>,
    /// Or why its metrics cannot be trusted.
    pub observation: Result<Observation, Hold>,
}

/// What Flink reports of the running job's configuration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunConfiguration {
    pub adaptive: bool,
    pub checkpoints: bool,
}

impl<'a> RescaleInput<'a> {
    /// A job in auto mode that has no Flink resource, no constraints and no other writer.
    pub fn new(snapshot: &'a JobSnapshot, config: &'a RescaleConfig, policy: &'a Policy) -> Self {
        let (constraints, scale_down_hold, resource, other_writer, pause, rollback_request) =
            Default::default();
        let (mode, elapsed) = (Mode::Auto, policy.poll_interval);
        Self {
            snapshot,
            mode,
            config,
            policy,
            constraints,
            scale_down_hold,
            resource,
            other_writer,
            pause,
            rollback_request,
            elapsed,
        }
    }
}

impl JobSnapshot {
    /// `has_failed` is true if Flink says that the job has failed for good, and `is_deploying` if
    /// the Flink operator is deploying it.
    pub fn new(
        running: Result<RunningJob, ReconcileError>,
        has_failed: bool,
        is_deploying: bool,
    ) -> Self {
        let reason = match &running {
            Err(ReconcileError::Hold(hold)) => Some(hold.reason),
            _ => None,
        };
        let is_restarting = reason == Some(Reason::JobRestarting);
        // Outside a deployment, these could be a fault of the network.
        let is_missing = matches!(
            reason,
            Some(Reason::FlinkUnreachable | Reason::JobNotFound | Reason::TargetNotFound)
        );
        let health = match &running {
            Ok(job) => {
                JobHealth::Up { parallelism: job.graph.get_parallelism_map(), run: job.get_run() }
            }
            _ if has_failed || is_restarting || (is_missing && is_deploying) => JobHealth::Down,
            _ => JobHealth::Unknown,
        };
        Self { is_reachable: running.is_ok() || is_restarting, running, health }
    }
}

impl RunningJob {
    /// Unknown until there are metrics.
    pub fn get_run(&self) -> Option<u64> {
        self.observation.as_ref().ok().map(|observation| observation.run)
    }
}

/// How long a request, or any state that should pass by itself, may last before it is reported.
pub fn compute_rescale_timeout(policy: &Policy) -> Seconds {
    (30.0 * policy.poll_interval).clamp(30.0, 300.0)
}
