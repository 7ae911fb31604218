//! The Flink client against a scripted JobManager.

mod credentials;
mod limits;
mod polling;
mod restrictions;
mod sources;
mod transport;
