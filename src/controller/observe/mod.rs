//! The second stage of a poll: reading the job, its TaskManagers and its quotas.

pub mod address;
pub mod memory;
pub mod namespace_quotas;
pub mod session;
pub mod state_bound;
mod task_managers;
