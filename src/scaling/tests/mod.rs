//! Tests of the scaling core against a small in-process job model.

mod anomalies;
pub(crate) mod harness;
mod interventions;
mod options;
mod planning;
mod restrictions;
mod scaling_limits;
mod sizing;
mod skew;
mod sources;
mod storage;
mod window_cases;
pub(crate) mod window_properties;
