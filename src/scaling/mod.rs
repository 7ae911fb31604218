//! Computes scaling decisions from observations, without I/O or a clock.
//!
//! Each submodule imports only those above it.

mod model;

mod metrics;

mod forecast;

mod estimation;

mod planner;

mod autoscaler;

#[cfg(test)]
pub(crate) mod tests;

pub use autoscaler::Autoscaler;
pub use estimation::edge::PeakTracker;
pub use estimation::job_model::{JobModel, JobModelError};
pub use estimation::timeline;
pub use model::*;
pub use planner::limits::{
    UnsafeParallelism, apply_declarations, apply_pins, check_parallelism, find_matching_vertices,
    reset_restricted,
};
