//! The StreamJob controller: the I/O around [`crate::rescale`]. `reconcile` has the stages of a poll.
//!
//! Each submodule imports only those above it.

mod hash;

mod storage;

pub(crate) mod fleet;

mod shard;

mod resolve;

mod observe;

mod report;

mod execute;

mod requeue;

mod services;

mod reconcile;

mod jobs;

#[cfg(test)]
mod fuzz;

pub(crate) use jobs::Controller;
pub(crate) use observe::address::AddressResolver;
pub(crate) use report::metrics::ControllerMetrics;
pub(crate) use services::Services;
pub(crate) use shard::Shard;
pub use storage::history::read_stored_history;
pub use storage::seed::write_seed;
