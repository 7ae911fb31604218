//! The I/O that the state machine asks for, and its results.

use super::budget::Urgency;
use super::freeze::Freeze;
use super::guards::{CheckpointStatus, Route};
use super::input::RunConfiguration;
use crate::memory::MemoryChanges;
use crate::scaling::{Hold, ParallelismMap, Reason, Seconds};

/// A read is answered by the [`ActionResult`] of its name, and any other action by `Done`. Each
/// may fail, unless it says otherwise.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    ReadRunConfiguration,
    ReadRequirements,
    ReadCheckpoints,
    ReadFreeze,
    /// A failure is answered with `None`.
    ReadRestartCount,
    /// A failure is answered with `None`.
    ReadRootException {
        since: Seconds,
    },
    /// Fails with a hold while the job waits for the fleet's restart budget.
    AcquireFleetBudget(Urgency),
    /// Creates whatever the memory settings for this parallelism refer to. Answered by `Memory`.
    PrepareMemory(ParallelismMap),
    /// Stores the state and the scale-down windows. Fails if the user has edited the job since this
    /// poll read it. It precedes every `PatchSpec` and `RequestRescale`.
    PersistState,
    /// Sets `spec.parallelism`.
    PatchSpec(ParallelismMap),
    /// Never fails: the next periodic checkpoint serves as well.
    TriggerCheckpoint,
    RequestRescale {
        route: Route,
        parallelism: ParallelismMap,
        memory: MemoryChanges,
    },
    Finish(Outcome),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ActionResult {
    Done,
    Failed(ReconcileError),
    RunConfiguration(RunConfiguration),
    Requirements(ParallelismMap),
    Checkpoints(CheckpointStatus),
    Freeze(Freeze),
    RestartCount(Option<u32>),
    RootException(Option<String>),
    Memory(MemoryChanges),
}

/// Every poll ends in a hold: a rescale that has been requested is one too, until it shows.
pub type Outcome = Result<Hold, ReconcileError>;

/// Why a poll ended early.
#[derive(Clone, Debug, PartialEq)]
pub enum ReconcileError {
    Hold(Hold),
    /// A resource changed while the poll ran, so its conclusions are void. Poll again.
    Outdated,
    /// The same, as the API server reported it.
    Conflict(String),
}

impl ReconcileError {
    pub fn hold(reason: Reason, message: impl Into<String>) -> Self {
        Self::Hold(Hold::new(reason, message))
    }
}

impl From<Hold> for ReconcileError {
    fn from(hold: Hold) -> Self {
        Self::Hold(hold)
    }
}
