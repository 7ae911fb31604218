//! Carrying out scaling decisions safely: one pure state machine, and the rules that it applies.
//!
//! The controller, `simulate` and the fault simulation each build a [`RescaleInput`], and then
//! alternate [`RescaleMachine::next_action`] with their own execution of the [`Action`].

mod action;
pub mod budget;
mod constraints;
pub mod convergence;
mod event;
mod freeze;
pub mod guards;
mod input;
mod machine;
mod origin;
mod state;
#[cfg(test)]
mod tests;
pub mod verification;

pub use action::{Action, ActionResult, Outcome, ReconcileError};
pub use constraints::{ObservedLimits, derive_constraints};
pub use event::{PendingEvent, Severity};
pub use freeze::{FREEZE_CONFIG_MAP, Freeze};
pub use input::{
    JobSnapshot, RescaleConfig, RescaleInput, ResourceState, RunConfiguration, RunningJob,
    compute_rescale_timeout,
};
pub use machine::{ConfirmedRescale, PollProgress, PollReport, RescaleMachine};
pub use origin::RescaleOrigin;
pub use state::{Mode, PendingRescale, RescaleRequest, RescaleState};
