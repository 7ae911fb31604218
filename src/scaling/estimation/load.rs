//! The job's current load: each vertex's demand, capacity and limiting factors.

use super::capacity::CapacityCurve;
use super::cost_model::CostModel;
use super::job_model::{JobModel, compute_burst_periods, compute_stall_durations};
use super::skew::Skew;
use super::source_load::{SourceLoad, SourceMetrics};
use crate::scaling::metrics::rate_tracker::{MeanRates, Rates};
use crate::scaling::model::restrictions::RestrictionKind;
use crate::scaling::model::{Cause, Graph, Lag, Observation, Policy, RecordDistribution, Seconds};

/// The busy share of its busiest subtask at which a vertex is saturated.
const SATURATION_THRESHOLD: f64 = 0.95;

/// Propagates the sources' rates to every vertex along the measured edge ratios.
pub fn propagate_rates(graph: &Graph, model: &JobModel, mut rates: Vec<f64>) -> Vec<f64> {
    graph.propagate_downstream(&mut rates, |own, from, (v, e)| {
        own + from * model.vertices[v].edges[e].ratio()
    });
    rates
}

#[derive(Clone, Debug)]
pub struct VertexLoad {
    /// `None` until the vertex has been observed to process records.
    pub curve: Option<CapacityCurve>,
    pub capacity: Option<f64>,
    /// The persistent input rate that it must process. For a source, its arrival rate.
    pub demand: f64,
    /// The capacity that it would need if the job restarted now.
    pub required_capacity: f64,
    /// Why it must scale up now.
    pub scale_up_cause: Option<Cause>,
    /// The busy share of its busiest subtask.
    pub busiest: f64,
    pub saturated: bool,
    /// Its last scale-up added no capacity.
    pub ineffective: bool,
    pub skew: Option<Skew>,
    /// It is on the path of a backlog that is not draining.
    pub backlog_stalled: bool,
    /// It is fed by a source in a suspected outage.
    pub outage: bool,
    /// It is fed by a source in its snapshot phase.
    pub snapshot: bool,
    /// The period of the bursts that it sends or receives.
    pub burst_period: Option<Seconds>,
    pub lag: Option<Lag>,
}

#[derive(Clone, Debug)]
pub struct JobLoad {
    pub vertices: Vec<VertexLoad>,
    pub lagging: bool,
    /// The time until every backlog is gone, while they drain.
    pub drains_in: Option<Seconds>,
}

impl JobLoad {
    /// The longest lag that a source reports.
    pub fn get_max_lag(&self) -> Seconds {
        let known = self.vertices.iter().filter_map(|vertex| match vertex.lag? {
            Lag::Known { seconds, .. } => Some(seconds),
            Lag::Unknown => None,
        });
        known.fold(0.0, f64::max)
    }

    pub fn estimate(
        policy: &Policy,
        cost_model: &CostModel,
        observation: &Observation,
        model: &JobModel,
        means: &MeanRates,
        spreads: &[Option<RecordDistribution>],
    ) -> Self {
        let graph = &*observation.graph;
        let indexes = || 0..graph.vertices().len();
        // A polling source's busy time may be sleep, which implies neither capacity nor saturation.
        let is_polling = |v: usize| {
            let restriction = graph.vertices()[v].find_restriction();
            restriction.is_some_and(|rule| rule.kind == RestrictionKind::PollingSource)
        };
        let curves: Vec<_> = indexes()
            .map(|v| {
                model.vertices[v]
                    .capacity
                    .build_curve(graph.get_partition_count(v), policy)
                    .filter(|_| !is_polling(v))
            })
            .collect();
        let capacity = |v: usize| {
            curves[v]
                .map(|curve: CapacityCurve| curve.compute_capacity(graph.vertices()[v].parallelism))
        };
        let exceeds_capacity = |v: usize, rate: f64| {
            capacity(v).is_some_and(|capacity| rate > capacity * (1.0 + 1e-9))
        };
        let busiest = |v: usize, rates: &[Rates]| {
            let busy = if is_polling(v) { 0.0 } else { rates[v].busy };
            busy * model.vertices[v].capacity.skew() / f64::from(graph.vertices()[v].parallelism)
        };

        let periods = compute_burst_periods(graph, model);
        let mut limits_throughput: Vec<bool> = indexes()
            .map(|v| {
                periods[v].is_none()
                    && busiest(v, &means.latest).min(busiest(v, &means.previous))
                        >= cost_model.target_utilization.max(0.9)
            })
            .collect();
        graph.propagate_upstream(&mut limits_throughput, |own, consumer| own || consumer);
        let stall_durations = compute_stall_durations(graph, model);
        let estimate_source = |v: usize| {
            let vertex = &graph.vertices()[v];
            let demand = model.vertices[v].demand.as_ref().filter(|_| !vertex.finished)?;
            let is_throttled = means.latest[v].back_pressured > 0.1 * f64::from(vertex.parallelism)
                || busiest(v, &means.latest) >= SATURATION_THRESHOLD
                || vertex.legacy_source;
            let source =
                SourceMetrics::new(v, &observation.counters[v], demand, means, stall_durations[v]);
            Some(source.estimate_load(
                policy,
                cost_model,
                means.settled && limits_throughput[v] && is_throttled,
            ))
        };
        let source_loads: Vec<SourceLoad> =
            indexes().map(|v| estimate_source(v).unwrap_or_default()).collect();
        let mut flags: Vec<_> = source_loads
            .iter()
            .map(|source_load| {
                [
                    source_load.urgent,
                    source_load.backlog_stalled,
                    source_load.outage,
                    source_load.snapshot,
                ]
            })
            .collect();
        graph.propagate_downstream(&mut flags, |own, from, _| {
            std::array::from_fn(|n| own[n] || from[n])
        });
        let urgent = |v: usize| flags[v][0];
        let propagate = |rate: &dyn Fn(&SourceLoad) -> f64| {
            propagate_rates(graph, model, source_loads.iter().map(rate).collect())
        };

        let max_utilization = cost_model.max_utilization.min(1.0);
        let sustained = propagate(&|source_load| source_load.sustained.max(source_load.mean));
        let surging =
            indexes().any(|v| urgent(v) && exceeds_capacity(v, sustained[v] / max_utilization));
        let persistent_rate = |source_load: &SourceLoad| {
            if surging { source_load.mean.max(source_load.latest) } else { source_load.mean }
        };
        let catch_up_rate = |source_load: &SourceLoad, downtime| {
            source_load.compute_catch_up_rate(
                policy,
                cost_model,
                persistent_rate(source_load),
                downtime,
            )
        };
        let demand = propagate(&persistent_rate);
        let catch_up =
            propagate(&|source_load| catch_up_rate(source_load, cost_model.restart_time));
        // A draining backlog triggers nothing, unless it needs twice the catch-up duration.
        let overdue = propagate(&|source_load| match source_load.backlog_stalled {
            true => {
                persistent_rate(source_load) / max_utilization + catch_up_rate(source_load, 0.0)
            }
            false => persistent_rate(source_load) + catch_up_rate(source_load, 0.0) / 2.0,
        });
        let scale_up_cause = |v: usize| match urgent(v) {
            true if exceeds_capacity(v, demand[v] / max_utilization) => Some(Cause::Overloaded),
            // Whether the last scale-up helped shows only once capacity has been measured again.
            true if means.settled && exceeds_capacity(v, overdue[v]) => Some(Cause::Backlog),
            _ => None,
        };
        let is_unexpected = indexes().any(|v| scale_up_cause(v).is_some());
        let padded = propagate(&|source_load| {
            persistent_rate(source_load)
                * if is_unexpected { source_load.surge_headroom } else { 1.0 }
        });

        let vertex = |v: usize| VertexLoad {
            curve: curves[v],
            capacity: capacity(v),
            demand: demand[v],
            // The planner's own headroom counts towards catching up.
            required_capacity: match cost_model.automatic {
                true => (padded[v] / cost_model.target_utilization).max(padded[v] + catch_up[v]),
                false => demand[v] / cost_model.target_utilization + catch_up[v],
            },
            scale_up_cause: scale_up_cause(v),
            saturated: busiest(v, &means.latest).max(busiest(v, &means.window))
                >= SATURATION_THRESHOLD,
            ineffective: model.vertices[v]
                .capacity
                .is_ineffective_beyond(graph.vertices()[v].parallelism),
            skew: spreads[v].and_then(|spread| Skew::classify(graph, v, spread)),
            busiest: busiest(v, &means.window),
            backlog_stalled: flags[v][1],
            outage: flags[v][2],
            snapshot: flags[v][3],
            burst_period: periods[v],
            lag: source_loads[v].lag,
        };
        let draining_all = !source_loads.iter().any(|source_load| source_load.backlog_stalled);
        Self {
            vertices: indexes().map(vertex).collect(),
            lagging: source_loads.iter().any(|source_load| source_load.lagging),
            drains_in: source_loads
                .iter()
                .filter_map(|source_load| source_load.drains_in)
                .reduce(f64::max)
                .filter(|_| draining_all),
        }
    }
}
