//! The state machine, driven against a Flink and an API server that run in process.

mod actions;
mod convergence;
mod faults;
mod harness;
