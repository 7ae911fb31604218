//! Tidemark autoscales Apache Flink jobs on Kubernetes.
//!
//! A module imports only those above it, which `tests/offline/architecture.rs` checks.
//! `docs/architecture.md` has the job of each.

// The core: no Kubernetes, no network, no async runtime and no clock.
pub mod format;

pub mod input;

pub mod scaling;

pub mod memory;

pub mod rescale;

pub mod settings;

pub mod simulate;

#[cfg(feature = "operator")]
pub mod api;

#[cfg(feature = "operator")]
pub mod k8s;

#[cfg(feature = "operator")]
pub mod flink;

#[cfg(feature = "operator")]
pub mod flink_operator;

#[cfg(feature = "operator")]
pub mod controller;

#[cfg(feature = "operator")]
pub mod shuffle;

#[cfg(feature = "operator")]
pub mod check;

#[cfg(feature = "operator")]
pub mod replay;

#[cfg(feature = "operator")]
pub mod runtime;

#[cfg(feature = "operator")]
pub mod cli;
