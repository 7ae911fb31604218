//! Memory sizing for TaskManagers, and for the ORC writers within them. It is pure:
//! `controller::observe::memory` does the I/O.

mod core_site;
mod orc;
mod task_manager;
#[cfg(test)]
pub(crate) mod tests;
mod tracker;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use core_site::{CoreSite, CoreSiteError};
pub use orc::{OrcConfig, OrcEstimateError, OrcSettings, OrcWriters};
pub use task_manager::{MemoryLayout, MemorySizing, MemoryTuning, NetworkBuffers};
pub use tracker::MemoryTracker;

pub const MIB: f64 = (1 << 20) as f64;

/// Keyed by a Flink configuration key, or by a JSON pointer into the resource's spec.
pub type MemoryChanges = BTreeMap<String, MemoryChange>;

/// A setting's value before and after. An absent one is unset.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct MemoryChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
}
