//! The job that every member of the fleet runs: its graph, its load and its stored history.

use std::{f64::consts::TAU, sync::Arc};

use tidemark::scaling::{
    Autoscaler, Counters, Graph, Input, JobModel, Observation, Policy, ScaleDownWindows, Seconds,
    ShipStrategy, Vertex,
};

pub const SOURCES: usize = 2;
pub const PARALLELISM: u32 = 8;
pub const TOPIC: &str = "orders";
/// Records per second from each source, on average.
const RATE: f64 = 10_000.0;
/// The busy ratio: between the thresholds for scaling down and scaling up.
const BUSY: f64 = 0.84;
/// The daily amplitude of the load, as a share of its mean.
const AMPLITUDE: f64 = 0.02;
const DAYS: u32 = 14;
const SAMPLES_PER_DAY: u32 = 144;

/// Two Kafka sources that feed a chain of keyed vertices.
#[derive(Clone, Copy)]
pub struct JobShape {
    pub vertices: usize,
    /// Of each source.
    pub partitions: u32,
}

impl JobShape {
    pub const DEFAULT: Self = Self { vertices: 10, partitions: 32 };

    pub fn build_vertex(&self, index: usize) -> Vertex {
        let is_source = index < SOURCES;
        let inputs = match index {
            _ if is_source => 0..0,
            SOURCES => 0..SOURCES,
            _ => index - 1..index,
        };
        Vertex {
            id: format_vertex_id(index),
            name: match is_source {
                true => format!("Source: in{index} -> Parse -> Timestamps/Watermarks"),
                false => format!("KeyedProcess{index} -> Filter -> Enrich"),
            },
            parallelism: PARALLELISM,
            max_parallelism: 128,
            slot_group: "5f3c9a1e7b2d4c6e8a0b1c2d3e4f5a6b".into(),
            inputs: inputs.map(|from| Input { from, ship_strategy: ShipStrategy::Hash }).collect(),
            partitions: is_source.then_some(self.partitions),
            topics: is_source.then(|| format!("{TOPIC}{index}")).into_iter().collect(),
            ..Vertex::default()
        }
    }

    /// What Tidemark stores after watching the job for the two weeks before `now`.
    pub fn build_history(&self, policy: &Policy, now: Seconds) -> String {
        let period = policy.forecast_period;
        let step = period / f64::from(SAMPLES_PER_DAY);
        // The history is the same without the planner, and is built much faster.
        let policy = Policy { poll_interval: step, forecast_enabled: false, ..policy.clone() };
        let vertices = (0..self.vertices).map(|index| self.build_vertex(index)).collect();
        let graph = Arc::new(Graph::new(vertices).unwrap());
        let load = LoadModel { period, started: now - f64::from(DAYS + 1) * period };
        let mut autoscaler = Autoscaler::new(ScaleDownWindows::default(), JobModel::default());
        for sample in (0..=DAYS * SAMPLES_PER_DAY + 2).rev() {
            let at = now - f64::from(sample) * step;
            let observation = Observation {
                graph: graph.clone(),
                run: 0,
                counters: (0..self.vertices)
                    .map(|index| load.compute_counters(index, at))
                    .collect(),
                checkpoint_bytes: None,
                memory: None,
            };
            autoscaler.evaluate(&policy, &Default::default(), &observation, at);
        }
        autoscaler.model().encode()
    }
}

/// The id ends with the index. The rest is as random as Flink's, and compresses no better.
pub fn format_vertex_id(index: usize) -> String {
    let hash = fastrand::Rng::with_seed(index as u64).u128(..) >> 16;
    format!("{hash:028x}{index:04x}")
}

/// A daily sine wave.
#[derive(Clone, Copy)]
pub struct LoadModel {
    pub period: Seconds,
    pub started: Seconds,
}

impl LoadModel {
    pub fn compute_counters(&self, index: usize, at: Seconds) -> Counters {
        let wave = |time: Seconds| AMPLITUDE * self.period / TAU * (TAU * time / self.period).sin();
        let clock = at - self.started;
        let worked = clock + wave(at) - wave(self.started);
        let is_source = index < SOURCES;
        let records = (RATE * worked * if is_source { 1.0 } else { SOURCES as f64 }).floor();
        Counters {
            clock,
            records_in: records,
            records_out: records,
            busy: Some(BUSY * worked * f64::from(PARALLELISM)),
            backlog: is_source.then_some(100.0),
            ..Counters::default()
        }
    }
}
