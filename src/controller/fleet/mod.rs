//! What all jobs share: caches, derived StreamJobs, claims, limits and the poll schedule.

pub mod claims;
pub mod limits;
pub mod pacing;
pub mod shim;
pub mod watch;
