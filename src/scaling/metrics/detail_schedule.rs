//! Schedules reads of per-subtask metrics, which cost one request per vertex.

use super::rate_tracker::get_uptime;
use crate::scaling::model::{Graph, Observation, Policy, RecordDistribution, Seconds};

/// Without lag, vertices are read round-robin, each once in this many metrics windows.
const REFRESH_WINDOWS: f64 = 2.0;

#[derive(Debug)]
pub struct DetailSchedule {
    read_at: Vec<Option<Seconds>>,
    requested: Vec<usize>,
    /// The last distribution read for each vertex.
    pub distributions: Vec<Option<RecordDistribution>>,
    pub was_hot: Vec<bool>,
}

impl DetailSchedule {
    pub fn new(graph: &Graph) -> Self {
        let count = graph.vertices().len();
        let (spreads, was_hot) = (vec![None; count], vec![false; count]);
        Self { read_at: vec![None; count], requested: Vec::new(), distributions: spreads, was_hot }
    }

    pub fn requested(&self) -> &[usize] {
        &self.requested
    }

    /// Records the responses. A request that got no response is not retried immediately.
    pub fn record_responses(&mut self, observation: &Observation, now: Seconds) {
        for v in std::mem::take(&mut self.requested) {
            self.read_at[v] = Some(now);
            if let Some(detail) = observation.counters[v].subtask_load {
                self.distributions[v] = detail.spread;
            }
        }
    }

    /// Every vertex is read once at each parallelism, before any decision. A lagging job is read
    /// more often, to detect a new hot key.
    pub fn schedule_requests(
        &mut self,
        policy: &Policy,
        observation: &Observation,
        lagging: bool,
        now: Seconds,
    ) {
        if get_uptime(observation) + policy.poll_interval < policy.stabilization_interval {
            return;
        }
        let vertices = 0..self.read_at.len();
        let can_skew = |&v: &usize| {
            observation.graph.vertices()[v].parallelism > 1
                && observation.counters[v].busy.is_some()
        };
        let age = |v: usize| self.read_at[v].map_or(f64::INFINITY, |at| (now - at).abs());
        let max_age = if lagging { 0.25 } else { REFRESH_WINDOWS } * policy.metrics_window;
        let mut due: Vec<usize> =
            vertices.filter(can_skew).filter(|&v| age(v) >= max_age).collect();
        if !lagging && due.iter().all(|&v| age(v).is_finite()) {
            due = due.into_iter().max_by(|&a, &b| age(a).total_cmp(&age(b))).into_iter().collect();
        }
        self.requested = due;
    }
}
