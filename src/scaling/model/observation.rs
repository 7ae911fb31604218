//! The metrics of one poll of a job whose tasks are all running.

use std::sync::Arc;

use super::Seconds;
use super::graph::Graph;

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub graph: Arc<Graph>,
    /// Changes whenever counters may have been reset: at every full or partial restart.
    pub run: u64,
    /// One entry per vertex. A finished vertex's is ignored.
    pub counters: Vec<Counters>,
    /// The size of the last completed checkpoint, if it has been read.
    pub checkpoint_bytes: Option<u64>,
    /// Present while the policy has a threshold for it.
    pub memory: Option<MemoryUse>,
}

/// The highest values among the TaskManagers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryUse {
    /// The share of time spent collecting garbage, and of the heap that is in use.
    pub gc_pressure: Option<f64>,
    pub heap_usage: Option<f64>,
    pub bytes: Option<MemoryBytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryBytes {
    /// The JVM's maximum heap size.
    pub heap_limit: f64,
    pub heap: f64,
    pub metaspace: f64,
    pub managed: f64,
}

/// A vertex's totals since it started, summed over its subtasks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    /// The vertex's uptime when these values were read. Rates are computed against it, and an
    /// observation in which it has not advanced is a duplicate.
    pub clock: Seconds,
    /// For a source, the records that it read.
    pub records_in: f64,
    pub records_out: f64,
    /// Zero for a source.
    pub bytes_in: f64,
    /// Unknown for a legacy source. It may fall a little between observations.
    pub busy: Option<Seconds>,
    pub back_pressured: Seconds,
    /// Pending records, for a source that reports them.
    pub backlog: Option<f64>,
    /// For a source with no `backlog`, the age of what its slowest subtask last read. It may
    /// include a constant delay that is no backlog.
    pub time_lag: Option<Seconds>,
    /// A change data capture source is in its snapshot phase, which is not persistent demand.
    pub snapshotting: bool,
    /// Present for the vertices that `Autoscaler::get_subtask_requests` returned.
    pub subtask_load: Option<SubtaskLoad>,
}

/// The recent busy ratio of individual subtasks, from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SubtaskLoad {
    pub busiest: f64,
    pub mean: f64,
    /// Unknown if there were too few records to tell.
    pub spread: Option<RecordDistribution>,
}

/// The recent distribution of a vertex's records over its subtasks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RecordDistribution {
    pub records: f32,
    /// The index of the subtask that received the most records, and its share of them.
    pub busiest_subtask: u32,
    pub share: f32,
    /// The number of subtasks that receive no records.
    pub idle_subtasks: u32,
}
