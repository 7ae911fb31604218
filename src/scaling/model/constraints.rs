//! Runtime limits on parallelism, as opposed to those from settings.

use super::{Packing, Seconds};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Constraints {
    /// The maximum slots that a quota or the cluster allows. A scale-up is reduced to fit.
    pub max_slots: Option<u32>,
    /// The checkpoint bytes that one slot can hold. No scale-down exceeds this.
    pub max_state_per_slot: Option<f64>,
    /// The writer subtasks that a TaskManager's heap can hold. No scale-down exceeds this.
    pub packing: Option<Packing>,
    /// No vertex is scaled down, even during a scale-up. Scale-down windows keep running.
    pub scale_downs_frozen: bool,
    /// A load factor to scale up for now, and the time until which it applies.
    pub prepare_for: Option<(f64, Seconds)>,
    /// A scheduled event is active: no recommendation is below the running parallelism.
    pub keep_parallelism: bool,
}
