//! The status of a StreamJob, including the state that must survive a controller restart.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::KubeSchema;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::packed::Packed;
use crate::memory::MemoryChanges;

/// Increment it when a field that is read back changes its meaning, or must not be dropped by an
/// older version.
pub const STATUS_FORMAT: u32 = 1;

#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct StreamJobStatus {
    /// A Tidemark that supports only an older format does not modify the status or the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format_version: Option<u32>,

    /// Why the stored status could not be read, in which case the other fields are empty.
    #[serde(skip)]
    pub unreadable: Option<String>,

    /// See [`pack`](Self::pack).
    #[serde(skip)]
    pub packed: Option<Packed<StreamJobStatus>>,

    /// The `Ready` condition says what Tidemark is doing with the job, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// When the measurements were taken. If only they change, they are written every ten polls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_at: Option<Timestamp>,

    /// A summary of `spec.flink`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,

    /// The effective mode: auto, advise or off. It is advise if another writer controls the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,

    /// How parallelism is applied: `Overrides`, a key in the Flink resource, or `InPlace`, by REST.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,

    /// Flink's id for the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,

    /// Task slots that the job uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<u32>,

    /// Task slots at the recommended parallelism.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recommended_slots: Option<u32>,

    /// When the backlog will be drained at the current rate, if there is one and it is shrinking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog_drained_at: Option<Timestamp>,

    /// The expected downtime of a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_seconds: Option<f64>,

    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vertices: Vec<VertexStatus>,

    /// Vertices of the job's previous version, until their parallelism has been inherited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_vertices: Vec<FormerVertex>,

    /// The rules in `spec.vertices` that match no vertex.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmatched_rules: Vec<String>,

    /// Options that are not applied exactly as set, and what Tidemark does instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,

    /// Advice on the memory of the TaskManagers and of ORC writers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<Advice>,

    /// A rescale that the running job does not reflect yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rescale: Option<Box<RescaleStatus>>,

    /// The last rescale that Tidemark made and confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_rescale: Option<LastRescale>,

    /// The last requested rescale, and whether the job is healthy after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Box<VerificationStatus>>,

    /// Parallelisms that are avoided, because a rescale to them was rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avoided: Option<AvoidedStatus>,

    /// When the job's `restart.budget` is full again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_budget_full_at: Option<Timestamp>,

    /// When the job last restarted for scale-downs alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_scale_down_at: Option<Timestamp>,

    /// The running parallelism at the last comparison with `spec.parallelism`. It distinguishes an
    /// external scale-up from a pending scale-down.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub compared_parallelism: BTreeMap<String, u32>,
}

impl StreamJobStatus {
    /// Moves all but `unreadable` and `rescale` into `packed`.
    pub fn pack(&mut self) {
        let packed = Some(Packed::new(self));
        let (unreadable, rescale) = (self.unreadable.take(), self.rescale.take());
        *self = Self { packed, unreadable, rescale, ..Self::default() };
    }

    pub fn unpack(&mut self) {
        if let Some(unpacked) = self.packed.take().and_then(|packed| packed.unpack()) {
            *self = Self { unreadable: self.unreadable.take(), ..unpacked };
        }
    }
}

/// An absent measurement is unknown, not zero.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct VertexStatus {
    pub id: String,
    pub name: String,

    /// Set if `name` had to be shortened. The job's next version is matched against it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full_name: Option<String>,

    /// The topics that a source reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<String>,

    /// The running parallelism.
    pub parallelism: u32,

    /// Vertices with the same number scale together. Absent for a vertex that scales independently.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<u32>,

    /// The parallelism chosen by the Flink operator's autoscaler, while it is enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub built_in: Option<u32>,

    /// The parallelism that the load requires, before the scale-down window is applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recommended: Option<u32>,

    /// The limit that constrains `recommended`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,

    /// Records per second that the vertex must process to keep up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demand: Option<f64>,

    /// The demand that was forecast for now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<f64>,

    /// Records per second that the vertex can process at its running parallelism.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<f64>,

    /// The mean fraction of time that its subtasks were busy, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy: Option<f64>,

    /// Set for sources.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<LagStatus>,

    /// Set while the vertex's scale-down window is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_down: Option<Box<ScaleDownStatus>>,

    /// Problems of the vertex that rescaling would not fix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Advice>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct Advice {
    pub kind: String,

    /// What was observed, and what to change.
    pub message: String,

    /// The values to set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct FormerVertex {
    pub id: String,
    pub name: String,

    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<String>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct LagStatus {
    /// `Known`, or `Unknown` for a source that publishes no backlog.
    pub state: String,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<f64>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct ScaleDownStatus {
    /// When the recommendation first fell below the running parallelism.
    pub triggered_at: Timestamp,

    /// The earliest time of the scale-down, if metrics remain available.
    pub not_before: Timestamp,

    /// The highest recommendation of the last interval, which is the scale-down's target.
    pub target: u32,

    /// The parallelism when the scale-down window opened.
    pub from: u32,

    /// Time with usable metrics since the trigger, up to one interval.
    pub counted_seconds: f64,

    /// When the scale-down window last recorded a recommendation.
    pub observed_at: Timestamp,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct RescaleStatus {
    pub cause: String,
    pub message: String,

    /// The target parallelism by vertex id.
    pub to: BTreeMap<String, u32>,

    /// The target parallelism of an earlier decision that this one superseded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replaces: BTreeMap<String, u32>,

    /// When the rescale started waiting for a recent checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_wanted_since: Option<Timestamp>,

    /// When Tidemark last triggered a checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_asked_at: Option<Timestamp>,

    /// Requests made so far.
    pub attempts: u32,

    /// The last request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestStatus>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct RequestStatus {
    pub at: Timestamp,

    /// The running parallelism at the time of the request.
    pub from: BTreeMap<String, u32>,

    /// Why the request failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct LastRescale {
    /// When the job was first observed running at the new parallelism.
    pub at: Timestamp,
    pub cause: String,
    pub message: String,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct VerificationStatus {
    pub asked_at: Timestamp,

    /// `Verifying`, `Verified` or `RolledBack`.
    pub stage: String,

    /// The parallelism that a rollback restores.
    pub good: BTreeMap<String, u32>,

    /// The requested parallelism.
    pub tried: BTreeMap<String, u32>,

    /// The memory settings that changed in the same rescale.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub memory: MemoryChanges,

    /// The longest continuous downtime before the job is rolled back.
    pub deadline_seconds: f64,

    /// The current continuous downtime.
    pub down_seconds: f64,

    /// Restarts at the new parallelism.
    pub restarts: u32,

    /// Flink's root exception, if the rescale was rolled back after a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct AvoidedStatus {
    /// The maximum parallelism by vertex id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub above: BTreeMap<String, u32>,

    /// The minimum parallelism by vertex id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub below: BTreeMap<String, u32>,

    /// Memory settings were rolled back too, and are not lowered or replaced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub memory: bool,

    pub until: Timestamp,

    /// Consecutive rollbacks.
    pub rollbacks: u32,
}
