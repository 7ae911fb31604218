//! The last stage of a poll: status, events and metrics.

pub mod events;
pub mod metrics;
pub mod status;
pub mod writer;
