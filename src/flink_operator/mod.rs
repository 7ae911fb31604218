//! The Flink Kubernetes Operator's resources: reading a job from them, and patching them.

pub mod configuration;
pub mod derived;
pub mod manifest;
pub mod memory_fields;
mod patch;
pub mod prune;
pub mod quota;
pub mod resource;
pub mod takeover;
pub mod target;

pub use resource::{FlinkKind, FlinkResource, ResourceName};
pub use target::Address;
