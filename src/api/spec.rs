//! The spec of a StreamJob.

#![allow(clippy::duplicated_attributes, reason = "several printer columns have the same type")]

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Interventions, StreamJobStatus};
use crate::scaling;

/// A Flink job that Tidemark scales. Its settings are `tidemark.dev/` annotations.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "tidemark.dev",
    version = "v1alpha1",
    kind = "StreamJob",
    doc = "A Flink streaming job that Tidemark scales",
    namespaced,
    shortname = "sj",
    status = "StreamJobStatus",
    derive = "PartialEq",
    printcolumn(name = "Target", type_ = "string", json_path = ".status.target"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".status.mode"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Slots", type_ = "integer", json_path = ".status.slots"),
    printcolumn(name = "Last rescale", type_ = "date", json_path = ".status.lastRescale.at"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct StreamJobSpec {
    /// Where the job runs.
    #[x_kube(validation = Rule::new(
        "[has(self.deployment), has(self.sessionJob), has(self.blueGreenDeployment), has(self.service), has(self.url)].exists_one(set, set)"
    ).message("set exactly one of deployment, sessionJob, blueGreenDeployment, service and url"))]
    pub flink: FlinkTarget,

    /// Per-vertex limits. For each field, the last matching rule that sets it takes precedence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub vertices: Vec<VertexRuleSpec>,

    /// Parallelism by vertex id. Tidemark writes it, and in auto mode makes the job match it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "build_parallelism_schema")]
    pub parallelism: BTreeMap<String, u32>,

    /// A pause, pins and known events. Leave them out of manifests.
    #[serde(default, skip_serializing_if = "Interventions::is_empty")]
    pub interventions: Interventions,

    /// Rolls back the rescale whose `status.verification.askedAt` this is. `tidemark rollback`
    /// sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Timestamp>,

    /// Why the stored spec could not be read, in which case the other fields are empty.
    #[serde(skip)]
    pub unreadable: Option<String>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct FlinkTarget {
    /// A FlinkDeployment in this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub deployment: Option<String>,

    /// A FlinkSessionJob in this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub session_job: Option<String>,

    /// A FlinkBlueGreenDeployment in this namespace. Its active child is scaled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub blue_green_deployment: Option<String>,

    /// A Service in this namespace that exposes Flink's REST API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceRef>,

    /// The base URL of Flink's REST API. Its host must be allowed with `--allow-host`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), regex(pattern = "^https?://[^/]"))]
    pub url: Option<String>,

    /// The job's name in Flink. Needed only when the cluster runs several jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub job_name: Option<String>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct ServiceRef {
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,

    #[serde(default = "ServiceRef::default_port")]
    #[schemars(range(min = 1))]
    pub port: u16,
}

impl ServiceRef {
    /// Flink's default `rest.port`.
    pub fn default_port() -> u16 {
        8081
    }
}

#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[x_kube(validation = Rule::new("!has(self.min) || !has(self.max) || self.min <= self.max")
    .message("min must not exceed max"))]
pub struct VertexRuleSpec {
    /// A vertex id, or a glob (`*`, `?`) over the whole vertex name.
    #[serde(rename = "match")]
    #[schemars(length(min = 1, max = 1024))]
    pub pattern: String,

    /// The minimum parallelism.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32768))]
    pub min: Option<u32>,

    /// The maximum parallelism.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32768))]
    pub max: Option<u32>,

    /// Keeps the vertex, and those that scale with it, at their current parallelism.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude: Option<bool>,

    /// The number of splits, for a source that reports no partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub splits: Option<u32>,

    /// Vertices with the same group scale together. `""` removes a vertex from a detected group.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub group: Option<String>,

    /// Allows rescaling a vertex that has the finding `NonParallelOperator`. If the finding is
    /// correct, a rescale can duplicate records or crash the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rescalable: Option<bool>,
}

impl From<&VertexRuleSpec> for scaling::VertexRule {
    fn from(rule: &VertexRuleSpec) -> Self {
        let VertexRuleSpec { pattern, min, max, exclude, splits, group, rescalable } = rule.clone();
        Self { pattern, min, max, exclude, splits, group, rescalable, ..Self::default() }
    }
}

/// The API server accepts a rule over keys only if their number is bounded.
fn build_parallelism_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 4096,
        "additionalProperties": {"type": "integer", "minimum": 1, "maximum": 32768},
        "x-kubernetes-validations": [{
            "rule": "self.all(id, id.matches('^[0-9a-f]{32}$'))",
            "message": "keys must be vertex ids: 32 lower-case hex digits, as in status.vertices",
        }],
    })
}
