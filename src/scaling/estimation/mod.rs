//! Estimates of a job's capacity, edge ratios and current load.

pub mod capacity;
pub mod cost_model;
pub mod edge;
pub mod job_model;
pub mod journal;
pub mod load;
pub mod seed;
pub mod skew;
pub mod source_load;
pub mod timeline;
pub mod update;
