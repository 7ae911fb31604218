//! The limits on a job that no setting of its own can lift.

use super::freeze::Freeze;
use super::state::Mode;
use crate::scaling::{Constraints, Hold, Packing};

/// What one poll read of the job's surroundings.
pub struct ObservedLimits {
    /// The most slots that the namespace's ResourceQuotas leave the job.
    pub namespace_slots: Option<u32>,
    /// The bytes of checkpoint that one slot can hold, or why that is unknown.
    pub state_per_slot: Result<Option<f64>, Hold>,
    pub packing: Option<Packing>,
    pub memory_hold: Option<Hold>,
    pub history_hold: Option<Hold>,
    pub freeze: Freeze,
}

/// Narrows the `configured` constraints. Also returns what bars scale-downs, other than the freeze.
pub fn derive_constraints(
    configured: Constraints,
    mode: Mode,
    limits: ObservedLimits,
) -> (Constraints, Option<Hold>) {
    let state_hold = limits.state_per_slot.clone().err();
    let scale_down_hold = limits.history_hold.or(state_hold).or(limits.memory_hold);
    // Under a freeze, advice is still what the job needs.
    let is_frozen = mode == Mode::Auto && limits.freeze != Freeze::None;
    let constraints = Constraints {
        max_slots: configured.max_slots.into_iter().chain(limits.namespace_slots).min(),
        max_state_per_slot: limits.state_per_slot.ok().flatten(),
        packing: limits.packing,
        scale_downs_frozen: is_frozen || scale_down_hold.is_some(),
        ..configured
    };
    (constraints, scale_down_hold)
}
