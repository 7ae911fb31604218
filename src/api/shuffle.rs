//! The Shuffle resource. Doc comments become the descriptions that `kubectl explain` shows.

#![allow(clippy::duplicated_attributes, reason = "several printer columns have the same type")]

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Increment it when a field that is read back changes its meaning, or must not be dropped by an
/// older version.
pub const STATUS_FORMAT: u32 = 1;

pub const MAX_PARTITIONS: u32 = 100_000;
/// The ranges of this many consumers fit in one environment variable, which Linux limits to 128
/// KiB.
pub const MAX_CONSUMERS: u32 = 10_000;
/// Each producer Job has its own totals in the status.
pub const MAX_PRODUCER_JOBS: usize = 8;
/// The completions of all producer Jobs together. Each takes one bit in the status.
pub const MAX_PRODUCERS: u64 = 100_000;

/// The Jobs on both sides of a shuffle, and how to size the consumer.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "tidemark.dev",
    version = "v1alpha1",
    kind = "Shuffle",
    doc = "Sizes an Indexed Job from the output of the Jobs before it",
    namespaced,
    status = "ShuffleStatus",
    printcolumn(name = "Consumer", type_ = "string", json_path = ".spec.consumer"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Consumers", type_ = "integer", json_path = ".status.decision.consumers"),
    printcolumn(name = "Released", type_ = "integer", json_path = ".status.released"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct ShuffleSpec {
    /// The Indexed Jobs, in this namespace, that write the partitions.
    #[schemars(length(min = 1, max = MAX_PRODUCER_JOBS), inner(length(min = 1, max = 63)))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot be changed"))]
    pub producers: Vec<String>,

    /// The Indexed Job that reads them. Create it suspended.
    #[schemars(length(min = 1, max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot be changed"))]
    pub consumer: String,

    /// How many partitions each producer writes.
    #[schemars(range(min = 1, max = MAX_PARTITIONS))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot be changed"))]
    pub partitions: u32,

    /// The target input size of each consumer, such as 1Gi. The default is 100Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_size: Option<Quantity>,

    /// Nothing is decided until more than this fraction of each producer Job has finished. The
    /// default is 0.25.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1))]
    pub min_fraction: Option<f64>,

    /// At this fraction even an uncertain estimate is used, and all consumers may run. The default
    /// is 0.75, or minFraction if that is higher.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1))]
    pub max_fraction: Option<f64>,

    /// The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_CONSUMERS))]
    pub min_consumers: Option<u32>,

    /// The default is 1000, or minConsumers if that is higher.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_CONSUMERS))]
    pub max_consumers: Option<u32>,
}

#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct ShuffleStatus {
    /// A Tidemark that supports only an older format does not modify the Shuffle or its Jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format_version: Option<u32>,

    /// `Ready` has the current state and its reason. `Complete` and `Failed` are terminal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// When anything else in this status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<Timestamp>,

    /// What each producer Job has reported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub producers: Vec<ProducerTotals>,

    /// The total output of all producers, estimated from the reports so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<OutputEstimate>,

    /// The consumer count and partition ranges. They are decided only once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<ShuffleDecision>,

    /// How many consumers may run at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<u32>,

    /// The start of the period in which a producer has been waiting to run and none has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub producers_stuck_since: Option<Timestamp>,

    /// The error of the decision's estimate, negative for an underestimate. It is set once every
    /// producer has reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub final_error_percent: Option<f64>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct ProducerTotals {
    /// The Job's name.
    pub name: String,

    /// The Job's uid.
    pub uid: String,

    /// The Job's number of indexes.
    pub completions: u32,

    /// The number of indexes that have succeeded.
    pub finished: u32,

    /// The number of indexes with a usable report.
    pub reports: u32,

    /// The sum of the reported bytes.
    pub bytes: u64,

    /// The sum of the reports' squared deviations from their mean.
    pub squares: f64,

    /// The error of the first report that was not fully usable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,

    /// The number of partitions in a report, if it exceeds `spec.partitions`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub too_many_partitions: Option<u32>,

    /// A bit for each index that has been counted, lowest first.
    #[serde(default, skip_serializing_if = "is_empty")]
    #[schemars(with = "String")]
    pub counted: ByteString,

    /// Until the decision: the sum for each partition, or group of them, as little-endian 32-bit
    /// floats.
    #[serde(default, skip_serializing_if = "is_empty")]
    #[schemars(with = "String")]
    pub sizes: ByteString,
}

fn is_empty(bytes: &ByteString) -> bool {
    bytes.0.is_empty()
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct OutputEstimate {
    pub bytes: u64,

    /// The margin of error: about two standard errors.
    pub margin_percent: f64,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct ShuffleDecision {
    pub at: Timestamp,

    /// The estimate that the decision used. Absent if no producer had reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<OutputEstimate>,

    pub consumers: u32,

    /// The first and last partition of each consumer, such as `0-7,8-15`.
    pub ranges: String,

    /// The largest expected input of any consumer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_input_bytes: Option<u64>,

    /// The largest of the partitions that alone exceed the target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub oversized: Vec<OversizedPartition>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct OversizedPartition {
    /// A partition. Where sizes are reported for groups, the range that contains it.
    pub partition: String,

    /// Its expected size, or that of the whole range.
    pub bytes: u64,
}
