//! The fields that Tidemark reads from Flink's job responses. Times are in milliseconds.

use std::fmt;

use serde::{Deserialize, Deserializer, de};

use crate::scaling::Seconds;

pub fn convert_millis_to_seconds(millis: f64) -> Seconds {
    millis / 1000.0
}

/// A job or vertex id. It is validated during decoding, because it becomes part of request paths.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct FlinkId(String);

impl TryFrom<String> for FlinkId {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        let valid = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        valid.then_some(Self(id)).ok_or("an id is not 32 hexadecimal digits")
    }
}

impl FlinkId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for FlinkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A metric value. Flink writes non-finite values as strings, such as `"NaN"`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MetricNumber(pub Option<f64>);

impl<'de> Deserialize<'de> for MetricNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum RawNumber {
            Finite(f64),
            Other(de::IgnoredAny),
        }
        Ok(match RawNumber::deserialize(deserializer)? {
            RawNumber::Finite(value) => Self(Some(value)),
            RawNumber::Other(_) => Self(None),
        })
    }
}

/// A metric aggregated over subtasks or TaskManagers. A listing has only the `id`.
#[derive(Debug, Deserialize)]
pub struct AggregatedMetric {
    pub id: String,
    #[serde(default)]
    pub sum: MetricNumber,
    #[serde(default)]
    pub max: MetricNumber,
}

/// A job's state. `Display` prints Flink's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum JobState {
    Initializing,
    Created,
    Running,
    Failing,
    Failed,
    Cancelling,
    Canceled,
    Finished,
    Restarting,
    Suspended,
    Reconciling,
    #[serde(other)]
    Unknown,
}

impl JobState {
    /// Whether the state is terminal. The job may be resubmitted under a new id.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Failed | Self::Canceled | Self::Finished)
    }
}

/// `GET /jobs/:id`
#[derive(Debug, Deserialize)]
pub struct JobDetails {
    pub state: JobState,
    #[serde(rename = "job-type")]
    pub job_type: Option<String>,
    /// The JobManager's clock.
    pub now: f64,
    pub timestamps: Timestamps,
    pub vertices: Vec<VertexDetails>,
    pub plan: Option<JobPlan>,
}

impl JobDetails {
    pub fn is_batch(&self) -> bool {
        self.job_type.as_deref() == Some("BATCH")
    }

    pub fn nodes(&self) -> &[PlanNode] {
        self.plan.as_ref().map_or(&[], |plan| &plan.nodes)
    }
}

#[derive(Debug, Deserialize)]
pub struct Timestamps {
    #[serde(rename = "RUNNING", default)]
    pub running: i64,
}

#[derive(Debug, Deserialize)]
pub struct VertexDetails {
    pub id: FlinkId,
    pub name: String,
    #[serde(rename = "slotSharingGroupId", default)]
    pub slot_group: String,
    // Both are -1 in a job that has yet to choose them.
    pub parallelism: i32,
    #[serde(rename = "maxParallelism")]
    pub max_parallelism: i32,
    #[serde(rename = "start-time")]
    pub start_time: i64,
    pub tasks: TaskCounts,
    pub metrics: TaskIoMetrics,
}

impl VertexDetails {
    pub fn get_parallelism(&self) -> u32 {
        self.parallelism.try_into().unwrap_or(0)
    }

    pub fn is_finished(&self) -> bool {
        self.tasks.running == 0 && self.tasks.finished > 0
    }

    /// The sample clock. Finished subtasks add a constant to the sums, so the divisor excludes
    /// them.
    pub fn get_sample_clock(&self) -> Option<Seconds> {
        let elapsed = self.metrics.elapsed().filter(|_| self.tasks.running > 0)?;
        Some(elapsed / f64::from(self.tasks.running))
    }

    /// The time from the first subtask's deployment to `now`, which no sample clock can exceed.
    pub fn get_time_since_deployment(&self, now: f64) -> Seconds {
        convert_millis_to_seconds(now - self.start_time as f64)
    }
}

#[derive(Clone, Copy, Debug, Default, Hash, Deserialize)]
#[serde(default, rename_all = "UPPERCASE")]
pub struct TaskCounts {
    pub running: u32,
    pub finished: u32,
}

/// The totals of one subtask, or their sums over a vertex.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct TaskIoMetrics {
    pub read_records: f64,
    pub write_records: f64,
    #[serde(default)]
    pub read_bytes: f64,
    read_records_complete: bool,
    write_records_complete: bool,
    accumulated_busy_time: MetricNumber,
    accumulated_idle_time: f64,
    accumulated_backpressured_time: f64,
}

impl TaskIoMetrics {
    /// Whether every subtask has been fetched in this run, regardless of when.
    pub fn is_complete(&self) -> bool {
        self.read_records_complete && self.write_records_complete
    }

    /// Unknown for a legacy source, and for a task that had not started when it was sampled.
    pub fn busy(&self) -> Option<Seconds> {
        self.accumulated_busy_time.0.map(convert_millis_to_seconds)
    }

    pub fn back_pressured(&self) -> Seconds {
        convert_millis_to_seconds(self.accumulated_backpressured_time)
    }

    /// Flink derives busy time from idle and back-pressured time, so their sum is the sample clock.
    pub fn elapsed(&self) -> Option<Seconds> {
        let waiting = convert_millis_to_seconds(self.accumulated_idle_time) + self.back_pressured();
        self.busy().filter(|_| self.is_complete()).map(|busy| busy + waiting)
    }
}

#[derive(Debug, Deserialize)]
pub struct JobPlan {
    #[serde(default)]
    pub nodes: Vec<PlanNode>,
}

#[derive(Debug, Deserialize)]
pub struct PlanNode {
    pub id: FlinkId,
    /// Every operator of the chain, including any that the vertex name omits.
    #[serde(default)]
    pub description: Option<String>,
    #[serde(default)]
    pub inputs: Vec<PlanEdge>,
}

#[derive(Debug, Deserialize)]
pub struct PlanEdge {
    /// The producer.
    pub id: FlinkId,
    #[serde(default)]
    pub ship_strategy: String,
}
