//! Tests against a real API server, with a fake Flink or none. A proxy injects the faults.

mod applying;
mod chart;
mod check;
mod commands;
mod credentials;
mod deploy_tools;
mod deployments;
mod failover;
mod faults;
mod isolation;
mod limits;
mod ownership;
mod reporting;
mod retention;
mod safety;
mod schema;
mod shuffle;
#[path = "../support/mod.rs"]
mod support;
mod write_failures;
