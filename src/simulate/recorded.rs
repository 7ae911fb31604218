//! A scenario for a real job: its graph from Flink, and its recorded load.

use super::TICK;
use super::arrival::{Arrival, Curve};
use super::harsh::HarshConditions;
use super::scenario::{ModelEdge, ModelSource, ModelVertex, Scenario};
use super::scenario_file::{MAX_DAYS, MAX_VERTICES, RATE};
use crate::scaling::{Graph, Input, Seconds, ShipStrategy};

/// Earlier times, before 1973, are elapsed times rather than Unix times.
const MIN_UNIX_TIME: Seconds = 1e8;

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("the job has over the limit of {MAX_VERTICES} vertices")]
    TooManyVertices,
    #[error("the history has fewer than two rates for {0:?}")]
    TooFewSamples(String),
    #[error("{0:?} has the rate {1}, over the limit of {max}", max = RATE.end())]
    RateOutOfRange(String, f64),
    #[error("the history runs from second {first} to {last}; expected {TICK} s to {MAX_DAYS} days")]
    DurationOutOfRange { first: Seconds, last: Seconds },
}

impl Scenario {
    /// The vertices in the order of [`Graph::upstream_first`], with no load and no bound on speed.
    pub fn from_graph(
        name: &str,
        graph: &Graph,
        restart_seconds: Seconds,
    ) -> Result<Self, RecordingError> {
        let (order, vertices) = (graph.topological_order(), graph.vertices());
        if order.len() > MAX_VERTICES {
            return Err(RecordingError::TooManyVertices);
        }
        let mut indices = vec![0; order.len()];
        order.iter().enumerate().for_each(|(index, &v)| indices[v] = index);
        let build_vertex = |&v: &usize| {
            let vertex = &vertices[v];
            let edge = |&Input { from, ship_strategy: ship }: &Input| {
                let is_split_forward = ship == ShipStrategy::Forward
                    && vertices[from].parallelism != vertex.parallelism;
                // The model has no operator names from which to tell that a partitioner is safe.
                let is_exempt = ship == ShipStrategy::Custom && vertex.find_restriction().is_none();
                let ship = if is_split_forward || is_exempt { ShipStrategy::Other } else { ship };
                ModelEdge { from: indices[from], ship, selectivity: 1.0 }
            };
            let is_non_parallel = vertex.find_restriction().is_some() && vertex.parallelism == 1;
            let max_parallelism = if is_non_parallel { 1 } else { vertex.max_parallelism };
            ModelVertex {
                name: vertex.name.clone(),
                speed: *RATE.end(),
                max_parallelism,
                initial_parallelism: vertex.parallelism,
                contention: 0.0,
                hot_key_share: 0.0,
                source: vertex.is_source().then(|| ModelSource {
                    partitions: graph.get_partition_count(v).unwrap_or(max_parallelism),
                    arrival: Arrival::zero(),
                }),
                inputs: vertex.inputs.iter().map(edge).collect(),
            }
        };
        Ok(Self {
            name: name.into(),
            description: String::new(),
            days: 1,
            recorded: None,
            restart_seconds,
            checkpoint_bytes: None,
            harsh: HarshConditions::default(),
            vertices: order.iter().map(build_vertex).collect(),
        })
    }

    pub fn source_names(&self) -> Vec<&str> {
        self.iter_sources().map(|(v, _)| self.vertices[v].name.as_str()).collect()
    }

    /// Sets each source's samples of time and rate, sorted by time. The run covers them all.
    pub fn set_arrivals(&mut self, arrivals: &[Vec<(Seconds, f64)>]) -> Result<(), RecordingError> {
        let (mut first, mut last) = (f64::MAX, 0.0_f64);
        for (name, samples) in self.source_names().into_iter().zip(arrivals) {
            let [(start, _), .., (end, _)] = samples[..] else {
                return Err(RecordingError::TooFewSamples(name.into()));
            };
            if let Some((_, rate)) = samples.iter().find(|(_, rate)| !RATE.contains(rate)) {
                return Err(RecordingError::RateOutOfRange(name.into(), *rate));
            }
            (first, last) = (first.min(start.floor()), last.max(end));
        }
        let seconds = last - first;
        if !(TICK..=MAX_DAYS * 86_400.0).contains(&seconds) {
            return Err(RecordingError::DurationOutOfRange { first, last });
        }
        let sources = self.vertices.iter_mut().filter_map(|vertex| vertex.source.as_mut());
        for (source, samples) in sources.zip(arrivals) {
            let trace = Curve(samples.iter().map(|&(time, rate)| (time - first, rate)).collect());
            source.arrival = Arrival::Trace { trace, scale: 1.0 };
        }
        let start = if first < MIN_UNIX_TIME { 0 } else { first as u64 };
        self.days = (seconds / 86_400.0).ceil() as u32;
        self.recorded = Some(start..start + seconds as u64);
        Ok(())
    }
}

impl ModelVertex {
    /// Calibrates `speed` from a subtask's measured speed at the initial parallelism.
    pub fn set_subtask_speed(&mut self, measured_speed: f64) {
        self.speed *= measured_speed / self.compute_subtask_speed(self.initial_parallelism);
    }
}
