//! Why a job is not rescaled. One name is used in the condition, the event and the metric label.

use strum::{EnumIter, EnumString, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumIter, EnumString, IntoStaticStr)]
pub enum Reason {
    /// The job's parallelism matches its load.
    WithinTarget,
    /// Too few samples since the job or the controller started.
    CollectingMetrics,
    /// Flink's counters are incomplete or no longer advance.
    MetricsMissing,
    /// The job restarted less than `stabilization.interval` ago.
    Stabilizing,
    /// A scale-down window is open, and its interval has not elapsed.
    ScaleDownWindow,
    /// The job restarted for a scale-down less than an interval ago.
    ScaleDownCooldown,
    /// A ready scale-down would free fewer than `scale-down.min-freed-slots`.
    NoSlotsFreed,
    /// A ready scale-down does not yet save more than its restart costs.
    NotWorthRestart,
    /// A ready scale-down is on the path of a backlog that is not draining.
    BacklogNotDraining,
    /// A ready scale-down would put more ORC writers in a heap than it can hold.
    WritersWouldNotFit,
    /// Input has dropped far below the forecast.
    SuspectedOutage,
    /// A vertex is overloaded, and a limit prevents a scale-up.
    AtLimit,
    /// A rescale falls in one of `excluded.periods`.
    ExcludedPeriod,
    /// A user has paused the job.
    Paused,
    /// A scale-down is ready, and scale-downs are frozen.
    ScaleDownsFrozen,
    /// A rescale is due, and the whole fleet is frozen.
    Frozen,
    /// A rescale is due, and the job has used up its restarts.
    RestartBudget,
    /// A rescale is queued for the fleet budget.
    FleetBudget,
    /// A TaskManager is short of memory, which makes the job's metrics misleading.
    MemoryPressure,

    /// The mode is `off`.
    Off,
    /// The mode is `advise`, and `auto` would rescale the job now.
    Advising,

    /// A new parallelism has been requested, and is not running yet.
    Rescaling,
    /// A rescale is waiting for a fresh checkpoint.
    WaitingForCheckpoint,
    /// The Flink operator is deploying, upgrading or rolling back the job.
    Deploying,
    /// Some of the job's tasks are not running.
    JobRestarting,

    /// Flink's REST API cannot be reached.
    FlinkUnreachable,
    /// A request to Flink timed out.
    FlinkSlow,
    /// Flink returned an error or an unexpected response.
    FlinkError,
    /// The Kubernetes API refused or failed a request.
    KubernetesError,
    /// The FlinkDeployment, FlinkSessionJob or Service does not exist.
    TargetNotFound,
    /// The cluster runs no such job.
    JobNotFound,
    /// The job has finished, failed, or been cancelled or suspended.
    JobFinished,
    /// The job runs below its desired parallelism because slots are missing.
    Degraded,
    /// A rescale is due, and the job's checkpoints do not complete.
    CheckpointMissing,
    /// Requests for a new parallelism failed, or had no effect.
    RescaleFailed,
    /// The history ConfigMap cannot be written.
    HistoryNotStored,
    /// The poll of this job panicked.
    InternalError,

    /// A setting is unknown or has a bad value.
    InvalidSettings,
    /// `spec.flink` does not name one job.
    InvalidTarget,
    /// `spec.parallelism` contains an unsafe parallelism.
    InvalidParallelism,
    /// The address is outside what the administrator allowed.
    AddressNotAllowed,
    /// Batch jobs are not scaled.
    BatchJob,
    /// The job can be rescaled neither in place nor through its resource.
    SchedulerNotAdaptive,
    /// A rescale would redeploy the job without its state.
    StatelessUpgrade,
    /// The job takes no checkpoints, so a rescale would discard its state.
    CheckpointingDisabled,
    /// The user's own manifest declares the overrides key, and there is no other route.
    OverridesInManifest,
    /// The job was rolled back, and there is no route but through the spec that failed.
    RolledBack,
    /// The Flink operator's autoscaler controls the job.
    BuiltInAutoscaler,
    /// Another StreamJob controls the job.
    DuplicateTarget,
    /// The stored history cannot be read, so nothing is scaled down.
    HistoryUnreadable,
    /// The status is a newer version's, or does not decode.
    StatusUnreadable,
    /// The job, or a response about it, exceeds one of Tidemark's limits.
    JobTooLarge,
}

/// What a reason means for the job's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReasonCategory {
    /// There is nothing to do yet.
    Steady,
    /// Tidemark is measuring before it decides.
    Measuring,
    /// The job needs more than it may have.
    Limited,
    /// The job is in a state transition.
    Changing,
    /// A failure that may be transient.
    Failing,
    /// A failure that requires user action.
    Stalled,
}

impl Reason {
    pub fn get_category(self) -> ReasonCategory {
        use self::Reason::*;
        match self {
            WithinTarget | ScaleDownWindow | ScaleDownCooldown | NoSlotsFreed | NotWorthRestart
            | BacklogNotDraining | SuspectedOutage | ExcludedPeriod | ScaleDownsFrozen | Off
            | WritersWouldNotFit | Advising => ReasonCategory::Steady,
            CollectingMetrics | Stabilizing => ReasonCategory::Measuring,
            AtLimit | Frozen | Paused | RestartBudget => ReasonCategory::Limited,
            Rescaling | WaitingForCheckpoint | Deploying | JobRestarting | FleetBudget => {
                ReasonCategory::Changing
            }
            MetricsMissing | FlinkUnreachable | FlinkSlow | FlinkError | KubernetesError
            | TargetNotFound | JobNotFound | JobFinished | Degraded | CheckpointMissing
            | RescaleFailed | MemoryPressure | HistoryNotStored | InternalError => {
                ReasonCategory::Failing
            }
            InvalidSettings
            | InvalidTarget
            | InvalidParallelism
            | AddressNotAllowed
            | BatchJob
            | SchedulerNotAdaptive
            | StatelessUpgrade
            | BuiltInAutoscaler
            | DuplicateTarget
            | HistoryUnreadable
            | StatusUnreadable
            | JobTooLarge
            | OverridesInManifest
            | RolledBack
            | CheckpointingDisabled => ReasonCategory::Stalled,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub reason: Reason,
    /// One or two sentences for the status message.
    pub message: String,
}

impl Hold {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    #[test]
    fn the_manual_documents_every_reason() {
        let manual = include_str!("../../../docs/streamjob.md");
        for reason in crate::scaling::model::reason::Reason::iter().map(<&str>::from) {
            assert!(
                manual.contains(&format!("| `{reason}` |")),
                "docs/streamjob.md lacks {reason}"
            );
        }
    }
}
