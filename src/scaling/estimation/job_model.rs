//! The learned model of a job, and its stored form.

use serde::{Deserialize, Serialize};

use super::capacity::Capacity;
use super::edge::{EdgeModel, PeakTracker};
use super::journal::Journal;
use crate::scaling::forecast::demand::Demand;
use crate::scaling::forecast::history::MAX_BUCKETS;
use crate::scaling::model::Graph;
use crate::scaling::model::stats::median;
use crate::scaling::model::{Policy, Seconds, VertexIdentity};

const VERSION: u32 = 1;
/// A ConfigMap holds one mebibyte, its metadata included.
const MAX_BYTES: usize = 900_000;
const MAX_RESTART_SAMPLES: usize = 5;
/// Before a restart is measured: the minimum downtime, and the bytes restored per slot and second.
const MIN_RESTART_TIME: Seconds = 10.0;
const RESTORE_RATE: f64 = 25e6;
const DEFAULT_RESTART_TIME: Seconds = 60.0;
/// A longer downtime is not counted as a restart.
const MAX_RESTART_TIME: Seconds = 3600.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobModel {
    pub(in crate::scaling) vertices: Vec<VertexModel>,
    /// Sources of an earlier job version, kept until the current sources report their topics.
    #[serde(skip)]
    pub(in crate::scaling) orphans: Vec<VertexModel>,
    /// The downtime of the last few rescales.
    restarts: Vec<Seconds>,
    /// The time of the last change that should not wait for the next periodic write.
    #[serde(skip)]
    pub(in crate::scaling) changed_at: Option<Seconds>,
}

/// The learned model of one vertex.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::scaling) struct VertexModel {
    pub identity: VertexIdentity,
    pub capacity: Capacity,
    pub journal: Journal,
    /// One for each input.
    pub edges: Vec<EdgeModel>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub demand: Option<Box<Demand>>,
    /// The peak number of busy subtasks, while it sends or receives bursts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak: Option<Box<PeakTracker>>,
}

#[derive(Debug, thiserror::Error)]
pub enum JobModelError {
    #[error("it is in format {0}, and this version of Tidemark reads format {VERSION}")]
    Version(u32),
    #[error("it is corrupt: {0}")]
    Corrupt(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct IgnoredContent {}

impl JobModel {
    /// JSON that fits a ConfigMap. A job with very many sources loses its oldest history.
    pub fn encode(&self) -> String {
        let serialize = |content: &Self| {
            serde_json::to_string(&Versioned { version: VERSION, content })
                .expect("JobModel is serializable")
        };
        let mut text = serialize(self);
        let mut bucket_count = MAX_BUCKETS;
        while text.len() > MAX_BYTES && bucket_count > 0 {
            bucket_count = bucket_count * MAX_BYTES / text.len();
            let mut truncated = self.clone();
            let demands = truncated.vertices.iter_mut().filter_map(|vertex| vertex.demand.as_mut());
            demands.for_each(|demand| demand.history.retain_newest(bucket_count));
            truncated
                .vertices
                .iter_mut()
                .for_each(|vertex| vertex.journal.retain_newest(bucket_count));
            text = serialize(&truncated);
        }
        text
    }

    pub fn decode(text: &str) -> Result<Self, JobModelError> {
        match serde_json::from_str::<Versioned<IgnoredContent>>(text)?.version {
            VERSION => Ok(serde_json::from_str(text)?),
            other => Err(JobModelError::Version(other)),
        }
    }

    /// Whether a write is due: hourly, and after a rescale and its measurement.
    pub fn needs_write(&self, stored_at: Seconds, now: Seconds, policy: &Policy) -> bool {
        let due = now - stored_at >= policy.forecast_period / 24.0;
        !self.vertices.is_empty() && (due || self.changed_at.is_some_and(|at| at > stored_at))
    }

    pub(in crate::scaling) fn record_restart(&mut self, downtime: Seconds, now: Seconds) {
        if downtime < MAX_RESTART_TIME {
            self.restarts.insert(0, downtime.max(0.0));
            self.restarts.truncate(MAX_RESTART_SAMPLES);
            self.changed_at = Some(now);
        }
    }

    /// Replay and cold caches can put a job further behind than the downtime alone.
    pub(in crate::scaling) fn record_restart_lag(&mut self, lag: Seconds) {
        if let Some(last) = self.restarts.first_mut() {
            *last = last.max(lag.min(3.0 * *last + 300.0));
        }
    }

    /// The downtime of a restart: measured, or else estimated from the state to be restored.
    pub(in crate::scaling) fn estimate_restart_time(
        &self,
        checkpoint_bytes: Option<u64>,
        slots: u32,
    ) -> Seconds {
        let restore = |bytes: u64| bytes as f64 / (RESTORE_RATE * f64::from(slots.max(1)));
        let estimate =
            checkpoint_bytes.map(|bytes| (MIN_RESTART_TIME + restore(bytes)).min(MAX_RESTART_TIME));
        median(self.restarts.iter().copied()).or(estimate).unwrap_or(DEFAULT_RESTART_TIME)
    }
}

/// For each vertex that sends or receives bursts, their period. Infinite until one has been timed.
pub fn compute_burst_periods(graph: &Graph, model: &JobModel) -> Vec<Option<Seconds>> {
    let longer = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(f64::max);
    let get_edge_period = |v: usize, e: usize| {
        model.vertices[v].edges[e]
            .burst_pattern()
            .map(|rhythm| rhythm.period.unwrap_or(f64::INFINITY))
    };
    let mut periods = vec![None; graph.vertices().len()];
    graph.propagate_downstream(&mut periods, |own, from, (v, e)| {
        longer(longer(own, from), get_edge_period(v, e))
    });
    for (v, vertex) in graph.vertices().iter().enumerate() {
        for (e, input) in vertex.inputs.iter().enumerate() {
            // A producer that has never sent anything may be a mere filter.
            let sends = get_edge_period(v, e)
                .filter(|period| period.is_finite() || model.vertices[v].edges[e].is_bursting());
            periods[input.from] = longer(periods[input.from], sends);
        }
    }
    periods
}

/// How long a burst downstream may stall each vertex.
pub fn compute_stall_durations(graph: &Graph, model: &JobModel) -> Vec<Seconds> {
    let own = model.vertices.iter().map(|vertex_model| {
        vertex_model
            .edges
            .iter()
            .filter_map(|edge| Some(edge.burst_pattern()?.get_stall_duration()))
            .fold(0.0, f64::max)
    });
    let mut durations: Vec<Seconds> = own.collect();
    graph.propagate_upstream(&mut durations, f64::max);
    durations
}
