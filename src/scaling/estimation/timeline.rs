//! A job's history, reconstructed from its stored model.

use std::collections::BTreeMap;

use super::cost_model::CostModel;
use super::job_model::{JobModel, VertexModel};
use super::journal::ParallelismChange;
use super::load::propagate_rates;
use crate::scaling::forecast::demand::Demand;
use crate::scaling::model::{Cause, Graph, Input, Policy, Seconds, ShipStrategy, Vertex};

/// One restart in which parallelism changed.
#[derive(Clone, Debug, PartialEq)]
pub struct PastRescale {
    pub at: Seconds,
    pub cause: Option<Cause>,
    pub steps: Vec<PastStep>,
}

impl PastRescale {
    /// `Other` for a manual change, a rollback, a redeploy or another autoscaler.
    pub fn cause_name(&self) -> &'static str {
        self.cause.map_or("Other", Into::into)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PastStep {
    /// An index into [`Timeline::names`].
    pub vertex: usize,
    pub from: u32,
    pub to: u32,
    /// Records per second at the new parallelism.
    pub predicted: Option<f64>,
    pub measured: Option<f64>,
}

/// One vertex in one step of time. Rates are in records per second; unknown is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimelinePoint {
    pub demand: Option<f64>,
    pub forecast: Option<f64>,
    pub capacity: Option<f64>,
    pub parallelism: Option<u32>,
    pub lag: Option<Seconds>,
}

pub struct Timeline<'a> {
    model: &'a JobModel,
}

/// The history by bucket. The demand of non-source vertices uses the current edge ratios.
#[derive(Clone, Debug, PartialEq)]
pub struct TimelineSeries {
    pub start: Seconds,
    pub step: Seconds,
    /// For each bucket, each vertex.
    pub points: Vec<Vec<TimelinePoint>>,
    /// Over the buckets in which every parallelism is known.
    pub slot_hours: f64,
    /// The same for a fixed parallelism that would have met each vertex's highest demand.
    pub slot_hours_at_peak: Option<f64>,
}

impl JobModel {
    pub fn timeline(&self) -> Timeline<'_> {
        Timeline { model: self }
    }
}

impl Timeline<'_> {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.model.vertices.iter().map(|vertex_model| vertex_model.identity.name.as_str())
    }

    /// Oldest first.
    pub fn list_rescales(&self) -> Vec<PastRescale> {
        let mut rescales = BTreeMap::new();
        for (vertex, vertex_model) in self.model.vertices.iter().enumerate() {
            for pair in vertex_model.journal.changes.windows(2) {
                let ParallelismChange { at, parallelism, cause, predicted, measured } = pair[1];
                let rescale = PastRescale { at: at.into(), cause, steps: Vec::new() };
                let (predicted, measured) = (predicted.map(f64::from), measured.map(f64::from));
                let step = PastStep {
                    vertex,
                    from: pair[0].parallelism,
                    to: parallelism,
                    predicted,
                    measured,
                };
                rescales.entry(at).or_insert(rescale).steps.push(step);
            }
        }
        rescales.into_values().collect()
    }

    /// The parallelism of each vertex at a time, where that is known.
    pub fn get_parallelism_at(&self, time: Seconds) -> Vec<Option<u32>> {
        self.model
            .vertices
            .iter()
            .map(|vertex_model| Some(find_change_at(vertex_model, time)?.parallelism))
            .collect()
    }

    /// `None` until the history has a bucket. Forecasts are recomputed as of each bucket.
    pub fn build_series(&self, policy: &Policy) -> Option<TimelineSeries> {
        let vertex_models = &self.model.vertices;
        let graph = self.build_graph()?;
        let demands =
            || vertex_models.iter().filter_map(|vertex_model| vertex_model.demand.as_ref());
        let longest = &demands().max_by_key(|demand| demand.history.len())?.history;
        let (step, buckets) = (longest.bucket_seconds(), longest.len());
        let first = longest
            .open_bucket()
            .checked_sub(buckets as i64)
            .filter(|_| buckets > 0 && step > 0.0)?;
        let cost_model = CostModel::new(policy, self.model.estimate_restart_time(None, 1));
        let backtest = |demand: &Demand| {
            demand.backtest_forecast(first..longest.open_bucket(), cost_model.get_margin_costs())
        };
        let sources: Vec<_> = vertex_models
            .iter()
            .map(|vertex_model| vertex_model.demand.as_deref().map(backtest))
            .collect();

        let curves: Vec<_> = vertex_models
            .iter()
            .map(|m| m.capacity.build_curve(m.journal.partition_count, policy))
            .collect();
        let (mut moments, mut slots, mut counted) = (Vec::new(), 0.0, 0.0);
        let mut peaks = vec![0.0_f64; vertex_models.len()];
        for bucket in 0..buckets {
            let propagate = |part: usize| {
                let rates = sources
                    .iter()
                    .map(|source| source.as_ref().map_or(0.0, |series| series[bucket][part]));
                propagate_rates(&graph, self.model, rates.collect())
            };
            let (demand, forecast) = (propagate(0), propagate(1));
            let (start, known) = ((first + bucket as i64) as f64 * step, |rate: f64| {
                (!rate.is_nan()).then_some(rate)
            });
            let point = |(v, vertex_model): (usize, &VertexModel)| {
                let change = find_change_at(vertex_model, start + step / 2.0);
                let measured = change.and_then(|change| change.measured).map(f64::from);
                let lags = vertex_model.journal.lags.iter().filter(|(at, _)| *at == start as u32);
                TimelinePoint {
                    demand: known(demand[v]),
                    forecast: known(forecast[v]),
                    capacity: measured.or(change
                        .zip(curves[v])
                        .map(|(change, curve)| curve.compute_capacity(change.parallelism))),
                    parallelism: change.map(|change| change.parallelism),
                    lag: vertex_model
                        .demand
                        .as_ref()
                        .and(known(demand[v]))
                        .map(|_| lags.map(|&(_, lag)| f64::from(lag)).sum()),
                }
            };
            let row: Vec<TimelinePoint> = vertex_models.iter().enumerate().map(point).collect();
            if let Some(parallelisms) =
                row.iter().map(|point| point.parallelism).collect::<Option<Vec<_>>>()
            {
                (slots, counted) =
                    (slots + f64::from(graph.count_slots(&parallelisms)), counted + 1.0);
                peaks.iter_mut().zip(&demand).for_each(|(peak, &rate)| *peak = peak.max(rate));
            }
            moments.push(row);
        }

        let for_peak = |v: usize| {
            let (curve, max_parallelism) = (curves[v]?, policy.vertex_max_parallelism);
            let parallelisms = std::iter::successors(Some(1), |&parallelism| {
                curve.find_next_parallelism(parallelism, max_parallelism)
            });
            parallelisms
                .clone()
                .find(|&parallelism| {
                    curve.compute_capacity(parallelism) * cost_model.target_utilization >= peaks[v]
                })
                .or(parallelisms.last())
        };
        let unmeasured = |v: usize| Some(vertex_models[v].journal.changes.last()?.parallelism);
        let at_peak: Option<Vec<u32>> =
            (0..vertex_models.len()).map(|v| for_peak(v).or(unmeasured(v))).collect();
        let hours = step / 3600.0;
        Some(TimelineSeries {
            start: first as f64 * step,
            step,
            points: moments,
            slot_hours: slots * hours,
            slot_hours_at_peak: at_peak
                .map(|parallelisms| f64::from(graph.count_slots(&parallelisms)) * counted * hours),
        })
    }

    fn build_graph(&self) -> Option<Graph> {
        let vertex = |vertex_model: &VertexModel| {
            let inputs = vertex_model
                .journal
                .inputs
                .iter()
                .map(|&from| Input { from, ship_strategy: ShipStrategy::Other });
            (inputs.len() == vertex_model.edges.len()).then(|| Vertex {
                parallelism: 1,
                max_parallelism: 1,
                slot_group: vertex_model.journal.slot_group.to_string(),
                inputs: inputs.collect(),
                ..Vertex::default()
            })
        };
        Graph::new(self.model.vertices.iter().map(vertex).collect::<Option<_>>()?).ok()
    }
}

fn find_change_at(vertex_model: &VertexModel, time: Seconds) -> Option<&ParallelismChange> {
    vertex_model
        .journal
        .changes
        .iter()
        .rfind(|change| f64::from(change.at) <= time && change.parallelism > 0)
}
