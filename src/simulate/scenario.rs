//! A validated description of a job and its load.

use std::ops::Range;

use super::TICK;
use super::arrival::Arrival;
use super::clock::Clock;
use super::harsh::HarshConditions;
use crate::scaling::{Graph, GraphError, Input, Seconds, ShipStrategy, Vertex};

#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    pub name: String,
    pub description: String,
    pub days: u32,
    /// The seconds that a recorded load covers, in place of whole days. Unix times, unless from 0.
    pub recorded: Option<Range<u64>>,
    pub restart_seconds: Seconds,
    pub checkpoint_bytes: Option<u64>,
    pub harsh: HarshConditions,
    /// Each vertex comes after its inputs.
    pub vertices: Vec<ModelVertex>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelVertex {
    pub name: String,
    /// Records per second that a single, always busy subtask processes.
    pub speed: f64,
    pub max_parallelism: u32,
    pub initial_parallelism: u32,
    pub contention: f64,
    pub hot_key_share: f64,
    /// Set for a source, which has no inputs.
    pub source: Option<ModelSource>,
    pub inputs: Vec<ModelEdge>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelSource {
    pub partitions: u32,
    pub arrival: Arrival,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelEdge {
    pub from: usize,
    pub ship: ShipStrategy,
    /// Records sent along this edge per input record of the producer.
    pub selectivity: f64,
}

/// Why the simulated job cannot run at a parallelism.
#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error("{name:?} cannot run at {parallelism}: its max_parallelism allows 1 to {max}")]
    OutOfRange { name: String, parallelism: u32, max: u32 },
    #[error("{0:?} at {1} and {2:?} at {3} must be equal, as a forward edge joins them")]
    ForwardEdge(String, u32, String, u32),
    #[error("the job is still restarting from the one before")]
    Restarting,
}

impl ModelVertex {
    /// The fraction of the vertex's input that its most loaded subtask receives.
    pub(super) fn compute_max_share(&self, parallelism: u32) -> f64 {
        let max_share = |partition_count: u32| {
            f64::from(partition_count.div_ceil(parallelism)) / f64::from(partition_count)
        };
        if let Some(source) = &self.source {
            max_share(source.partitions)
        } else if self.inputs.iter().any(|edge| edge.ship == ShipStrategy::Hash) {
            self.hot_key_share + (1.0 - self.hot_key_share) * max_share(self.max_parallelism)
        } else {
            1.0 / f64::from(parallelism)
        }
    }

    pub(super) fn compute_subtask_speed(&self, parallelism: u32) -> f64 {
        self.speed / (1.0 + self.contention * f64::from(parallelism - 1))
    }
}

impl Scenario {
    pub(super) fn tick_count(&self) -> u64 {
        self.duration_seconds() / TICK as u64
    }

    pub fn duration_seconds(&self) -> u64 {
        self.recorded.as_ref().map_or(u64::from(self.days) * 86_400, |span| span.end - span.start)
    }

    /// The time at which the run begins.
    pub fn start(&self) -> u64 {
        self.recorded.as_ref().map_or(0, |span| span.start)
    }

    pub fn clock(&self) -> Clock {
        if self.start() == 0 { Clock::Elapsed } else { Clock::Unix }
    }

    /// Whether the first day is excluded from the scores. A short recording has no warm-up.
    pub fn has_warm_up(&self) -> bool {
        self.duration_seconds() >= 2 * 86_400
    }

    pub fn get_initial_parallelism(&self) -> Vec<u32> {
        self.vertices.iter().map(|vertex| vertex.initial_parallelism).collect()
    }

    /// Each source's vertex index and its arrivals.
    pub(super) fn iter_sources(&self) -> impl Iterator<Item = (usize, &Arrival)> {
        let vertices = self.vertices.iter().enumerate();
        vertices.filter_map(|(index, vertex)| Some((index, &vertex.source.as_ref()?.arrival)))
    }

    /// For each vertex, the records that reach it per record read by each of [`Self::iter_sources`].
    pub(super) fn compute_gains(&self) -> Vec<Vec<f64>> {
        let mut gains: Vec<Vec<f64>> = Vec::new();
        for (index, vertex) in self.vertices.iter().enumerate() {
            let gain = |(column, (source_index, _))| match source_index == index {
                true => 1.0,
                false => vertex.inputs.iter().fold(0.0, |sum, edge| {
                    let upstream: &[f64] = &gains[edge.from];
                    let gain: f64 = upstream[column];
                    sum + gain * edge.selectivity
                }),
            };
            let row = self.iter_sources().enumerate().map(gain).collect();
            gains.push(row);
        }
        gains
    }

    pub(super) fn validate_parallelism(&self, parallelisms: &[u32]) -> Result<(), DeployError> {
        for (vertex, &parallelism) in self.vertices.iter().zip(parallelisms) {
            let (name, max) = (&vertex.name, vertex.max_parallelism);
            if !(1..=max).contains(&parallelism) {
                return Err(DeployError::OutOfRange { name: name.clone(), parallelism, max });
            }
            let unequal = |edge: &&ModelEdge| {
                edge.ship == ShipStrategy::Forward && parallelisms[edge.from] != parallelism
            };
            if let Some(edge) = vertex.inputs.iter().find(unequal) {
                let upstream = self.vertices[edge.from].name.clone();
                return Err(DeployError::ForwardEdge(
                    name.clone(),
                    parallelism,
                    upstream,
                    parallelisms[edge.from],
                ));
            }
        }
        Ok(())
    }

    /// The graph that Flink would report. A vertex's id is its 1-based index, in 32 hex digits.
    pub(super) fn build_graph(&self, parallelisms: &[u32]) -> Result<Graph, GraphError> {
        let build_vertex = |(index, vertex): (usize, &ModelVertex)| Vertex {
            id: format!("{:032x}", index + 1),
            name: vertex.name.clone(),
            parallelism: parallelisms[index],
            max_parallelism: vertex.max_parallelism,
            slot_group: "default".into(),
            inputs: vertex
                .inputs
                .iter()
                .map(|edge| Input { from: edge.from, ship_strategy: edge.ship })
                .collect(),
            partitions: vertex.source.as_ref().map(|source| source.partitions),
            ..Vertex::default()
        };
        Graph::new(self.vertices.iter().enumerate().map(build_vertex).collect())
    }

    /// The peak input rate of each vertex, in records per second.
    pub fn compute_peak_rates(&self) -> Vec<f64> {
        let gains = self.compute_gains();
        let mut peaks = vec![0.0_f64; gains.len()];
        let mut rates = Vec::new();
        for tick in 0..self.tick_count() {
            rates.clear();
            rates.extend(
                self.iter_sources().map(|(index, arrival)| arrival.compute_rate(tick, index)),
            );
            for (peak, gains) in peaks.iter_mut().zip(&gains) {
                *peak = peak.max(compute_load(gains, &rates));
            }
        }
        peaks
    }

    /// The static parallelism at which each vertex is at most 70% busy at its peak, or else its
    /// maximum.
    pub fn compute_peak_parallelism(&self) -> Result<Vec<u32>, GraphError> {
        let required_parallelism = |(vertex, peak): (&ModelVertex, f64)| {
            (1..=vertex.max_parallelism)
                .find(|&parallelism| {
                    0.7 * (vertex.compute_subtask_speed(parallelism)
                        / vertex.compute_max_share(parallelism))
                        >= peak
                })
                .unwrap_or(vertex.max_parallelism)
        };
        let mut parallelisms: Vec<_> =
            self.vertices.iter().zip(self.compute_peak_rates()).map(required_parallelism).collect();
        for unit in self.build_graph(&parallelisms)?.units() {
            let highest =
                unit.iter().fold(1, |parallelism, &index| parallelisms[index].max(parallelism));
            let parallelism = unit.iter().fold(highest, |parallelism, &index| {
                self.vertices[index].max_parallelism.min(parallelism)
            });
            unit.iter().for_each(|&index| parallelisms[index] = parallelism);
        }
        Ok(parallelisms)
    }
}

/// Records per second at a vertex with these `gains`, when the sources read at `rates`.
pub(super) fn compute_load(gains: &[f64], rates: &[f64]) -> f64 {
    gains.iter().zip(rates).map(|(gain, rate)| gain * rate).sum()
}
