//! A job's history on a regular grid: what a report shows, whether simulated or live.

use super::TICK;
use super::clock::Clock;
use super::job::SimulatedJob;
use super::run::{ExecutedRescale, SimulationResult};
use super::scenario::Scenario;
use crate::scaling::Evaluation;
pub use crate::scaling::timeline::TimelinePoint;

/// The most points that a chart draws: a month in quarters of an hour.
pub(super) const MAX_POINTS: usize = 2880;

#[derive(Clone, Debug, PartialEq)]
pub struct JobTimeSeries {
    pub title: String,
    /// Paragraphs below the title.
    pub notes: Vec<String>,
    /// Summary statistics, each with its label.
    pub statistics: Vec<(String, String)>,
    pub clock: Clock,
    /// When the first point begins.
    pub start: u64,
    /// The seconds that each point covers.
    pub step: u64,
    pub vertices: Vec<VertexTimeSeries>,
    pub rescales: Vec<ExecutedRescale>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VertexTimeSeries {
    pub name: String,
    /// The highest values of each step.
    pub points: Vec<TimelinePoint>,
}

impl TimelinePoint {
    /// Keeps the peaks, which a mean would hide.
    pub(super) fn merge_max(self, other: Self) -> Self {
        let higher = |a: Option<f64>, b| a.into_iter().chain(b).reduce(f64::max);
        Self {
            demand: higher(self.demand, other.demand),
            forecast: higher(self.forecast, other.forecast),
            capacity: higher(self.capacity, other.capacity),
            parallelism: self.parallelism.max(other.parallelism),
            lag: higher(self.lag, other.lag),
        }
    }
}

/// Records the [`JobTimeSeries`] of a run.
pub struct SeriesRecorder {
    series: JobTimeSeries,
}

impl SeriesRecorder {
    pub fn new(scenario: &Scenario) -> Self {
        // Whole minutes, so that each point holds an evaluation at the default poll interval.
        let minutes = scenario.duration_seconds().div_ceil(60 * MAX_POINTS as u64);
        let vertices = scenario
            .vertices
            .iter()
            .map(|vertex| VertexTimeSeries { name: vertex.name.clone(), points: Vec::new() });
        let source = "These figures come from a model, not from a cluster. Demand and capacity are \
                      the model's true values; the forecast is the autoscaler's.";
        let warm_up = " The totals leave out day 1, which is warm-up.";
        let source = [source, if scenario.has_warm_up() { warm_up } else { "" }].concat();
        Self {
            series: JobTimeSeries {
                title: scenario.name.clone(),
                notes: vec![scenario.description.clone(), source],
                statistics: Vec::new(),
                clock: scenario.clock(),
                start: scenario.start(),
                step: 60 * minutes,
                vertices: vertices.collect(),
                rescales: Vec::new(),
            },
        }
    }

    pub fn record_tick(&mut self, job: &SimulatedJob, evaluation: Option<&Evaluation>) {
        let index = ((job.now() - TICK) as u64 / self.series.step) as usize;
        for (vertex_index, vertex) in self.series.vertices.iter_mut().enumerate() {
            vertex.points.resize(index + 1, TimelinePoint::default());
            vertex.points[index] = vertex.points[index].merge_max(TimelinePoint {
                demand: Some(job.compute_demand(vertex_index)),
                forecast: evaluation
                    .and_then(|evaluation| evaluation.vertices.get(vertex_index)?.forecast),
                capacity: Some(job.compute_capacity(vertex_index)),
                parallelism: Some(job.parallelism()[vertex_index]),
                lag: job.compute_source_lag(vertex_index),
            });
        }
    }

    pub fn finish(self, result: &SimulationResult) -> JobTimeSeries {
        let start = self.series.start;
        let shift_time = |rescale: &ExecutedRescale| ExecutedRescale {
            time: start + rescale.time,
            ..rescale.clone()
        };
        JobTimeSeries {
            statistics: result
                .scores
                .format_with_labels()
                .map(|(label, value)| (label.into(), value))
                .into(),
            rescales: result.decisions.iter().map(shift_time).collect(),
            ..self.series
        }
    }
}
