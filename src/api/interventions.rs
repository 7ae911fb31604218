//! A user's temporary overrides for a job. These fields are in no manifest, so a deploy tool does
//! not revert them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each entry is ignored once its `until` has passed.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct Interventions {
    /// While it is set, the job is not restarted for any reason. `tidemark pause` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,

    /// Fixed parallelism by vertex id. `tidemark pin` sets them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 4096))]
    pub pins: BTreeMap<String, Pin>,

    /// Known events, by name. `tidemark expect` sets them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub events: BTreeMap<String, KnownEvent>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct Pause {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Pin {
    #[schemars(range(min = 1, max = 32768))]
    pub parallelism: u32,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct KnownEvent {
    pub from: Timestamp,
    pub until: Timestamp,

    /// The expected load as a multiple of the usual load.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub factor: Option<f64>,

    /// The minimum parallelism of each vertex, within its limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32768))]
    pub at_least: Option<u32>,

    /// Restricts `atLeast` to a vertex id, or to a glob over vertex names.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub vertex: Option<String>,
}

impl Interventions {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A copy without the entries that have expired at `now`.
    pub fn filter_active(&self, now: Timestamp) -> Self {
        let is_active = |until: Option<Timestamp>| until.is_none_or(|until| now < until);
        let mut active = self.clone();
        active.pause.take_if(|pause| !is_active(pause.until));
        active.pins.retain(|_, pin| is_active(pin.until));
        active.events.retain(|_, event| is_active(Some(event.until)));
        active
    }
}
