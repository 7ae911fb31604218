//! The plan for the next day: the parallelism to use if the job restarted now, and how long any
//! other parallelism would suffice.

use super::capacity_table::CapacityTables;
use super::limits::ParallelismBounds;
use super::schedule::RestartSchedule;
use crate::scaling::estimation::cost_model::CostModel;
use crate::scaling::estimation::job_model::JobModel;
use crate::scaling::estimation::load::{JobLoad, VertexLoad, propagate_rates};
use crate::scaling::forecast::forecast_model::DemandForecast;
use crate::scaling::model::Constraints;
use crate::scaling::model::stats::{mean, ratio};
use crate::scaling::model::{Graph, Limit, Policy, Seconds};

/// Vertices below their slot sharing group's parallelism get this headroom, as it costs no slot.
const FREE_HEADROOM: f64 = 1.2;
/// A first day's plan has the same uncertainty as one with this margin.
const FIRST_DAY_MARGIN: f64 = 1.0;
/// The plan is recomputed when a vertex's required capacity changes by this share of its capacity.
const MAX_DRIFT: f64 = 0.08;

/// The inputs of planning.
#[derive(Clone, Copy)]
pub struct PlanningContext<'a> {
    pub policy: &'a Policy,
    pub constraints: &'a Constraints,
    pub cost_model: &'a CostModel,
    pub graph: &'a Graph,
    pub bounds: &'a [ParallelismBounds],
    pub model: &'a JobModel,
    pub load: &'a JobLoad,
    pub checkpoint_bytes: Option<u64>,
}

impl PlanningContext<'_> {
    /// The slots allocated at `parallelisms`: whole TaskManagers, if the job has its own.
    pub fn count_allocated_slots(&self, parallelisms: &[u32]) -> u32 {
        self.graph.count_allocated_slots(
            parallelisms,
            self.policy.slots_per_task_manager.unwrap_or(1).max(1),
        )
    }

    /// The estimated parallelism that the last `seconds` needed, if every source has a forecast.
    pub fn estimate_past_parallelism(&self, seconds: Seconds) -> Option<Vec<u32>> {
        let peaks = self.model.vertices.iter().map(|vertex_model| match &vertex_model.demand {
            Some(demand) => Some(
                demand.estimate_past_peak(self.policy, seconds)?
                    / self.cost_model.target_utilization,
            ),
            None => Some(0.0),
        });
        Some(self.compute_parallelism(peaks.collect::<Option<_>>()?))
    }

    /// The parallelism that these arrival rates at the sources need, with the planner's margin.
    pub fn compute_parallelism_for_arrivals(&self, arrivals: &[f64]) -> Vec<u32> {
        let capacities = self.model.vertices.iter().zip(arrivals).map(|(vertex_model, &rate)| {
            let Some(demand) = &vertex_model.demand else { return 0.0 };
            let margin = demand.build_forecast(self.policy, rate).margin[0];
            (rate + if self.cost_model.automatic { margin } else { 0.0 })
                / self.cost_model.target_utilization
        });
        self.compute_parallelism(capacities.collect())
    }

    fn compute_parallelism(&self, source_capacities: Vec<f64>) -> Vec<u32> {
        let requirements = propagate_rates(self.graph, self.model, source_capacities);
        let mut parallelisms = self.graph.get_parallelism();
        self.build_tables(&requirements).fill_parallelism(&mut parallelisms, |v| requirements[v]);
        parallelisms
    }

    fn build_tables(&self, max_required: &[f64]) -> CapacityTables<'_> {
        CapacityTables::new(self.graph, self.bounds, self.load, self.cost_model, max_required)
    }

    /// The rate that each vertex must be provisioned for, if a scheduled event is near.
    fn compute_event_rates(&self, now: Seconds) -> Vec<f64> {
        let (factor, until) = self.constraints.prepare_for.unwrap_or_default();
        let sources =
            self.model.vertices.iter().zip(&self.load.vertices).map(|(vertex_model, load)| {
                let demand = vertex_model.demand.as_ref().filter(|_| factor > 0.0)?;
                Some(
                    factor
                        * demand.get_expected_peak(self.policy, until - now).unwrap_or(load.demand),
                )
            });
        propagate_rates(self.graph, self.model, sources.map(|rate| rate.unwrap_or(0.0)).collect())
    }

    /// While an overloaded vertex cannot scale up, the maximum capacity that each other one can
    /// use.
    fn compute_ceilings(&self, tables: &CapacityTables) -> Vec<f64> {
        let loads = self.load.vertices.iter().enumerate();
        let throughput_shares = loads.clone().map(|(v, load)| {
            let max = load
                .capacity
                .filter(|_| load.scale_up_cause.is_some() && load.burst_period.is_none());
            max.and_then(|now| ratio(now.max(tables.get_max_capacity(v)), load.demand))
                .filter(|&share| share < 1.0)
        });
        let own: Vec<f64> = throughput_shares.map(|share| share.unwrap_or(f64::INFINITY)).collect();
        let mut throughput_shares = own.clone();
        self.graph.propagate_upstream(&mut throughput_shares, f64::min);
        let read = loads.clone().map(|(v, load)| match self.graph.vertices()[v].is_source() {
            true => (throughput_shares[v] * load.demand).min(f64::MAX / 1e30),
            false => 0.0,
        });
        let flows = propagate_rates(self.graph, self.model, read.collect());
        let ceiling =
            |(v, load): (usize, &VertexLoad)| match own[v].is_finite() || flows[v] == 0.0 {
                true => f64::INFINITY,
                false => (flows[v] / self.cost_model.target_utilization)
                    .max(load.capacity.unwrap_or(0.0)),
            };
        loads.map(ceiling).collect()
    }

    /// The capacity that each vertex requires at each step to run at `utilization`.
    fn compute_required_capacities(
        &self,
        forecasts: &[Option<DemandForecast>],
        steps: usize,
        with_margin: bool,
        utilization: f64,
    ) -> Vec<Vec<f64>> {
        let mut requirements = vec![Vec::new(); forecasts.len()];
        for &v in self.graph.topological_order() {
            let own = |step| {
                forecasts[v]
                    .as_ref()
                    .map_or(0.0, |forecast| forecast.get_rate(step, with_margin) / utilization)
            };
            let mut required: Vec<f64> = (0..steps).map(own).collect();
            for (input, edge) in
                self.graph.vertices()[v].inputs.iter().zip(&self.model.vertices[v].edges)
            {
                let ratio = edge.ratio();
                required
                    .iter_mut()
                    .zip(&requirements[input.from])
                    .for_each(|(sum, from)| *sum += ratio * from);
            }
            requirements[v] = required;
        }
        requirements
    }
}

#[derive(Clone, Copy, Debug)]
pub struct UnitPlan {
    /// The first step of the best plan that restarts now.
    pub parallelism: u32,
    pub limit: Option<Limit>,
    /// The parallelism with headroom, used if the slots are allocated anyway.
    pub padded_parallelism: u32,
    /// The parallelism below which a scheduled event justifies a restart.
    pub event_parallelism: u32,
}

/// A step at which a vertex needs more capacity than at any before. Without padding, as a job may
/// have a thousand.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed)]
struct CapacityIncrease {
    step: u8,
    capacity: f32,
}

#[derive(Clone, Debug)]
pub struct ScalingPlan {
    pub units: Vec<UnitPlan>,
    pub schedule: RestartSchedule,
    /// The steps needed to detect a shortfall and to restart.
    pub lead_steps: usize,
    /// For each vertex.
    increases: Vec<Box<[CapacityIncrease]>>,
    /// Each vertex's ratio of required to actual capacity, and the time, when the plan was created.
    planned_utilization: Vec<f64>,
    created_at: Seconds,
}

fn find_max(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

fn iter_utilization(load: &JobLoad) -> impl Iterator<Item = f64> {
    load.vertices.iter().map(|v| {
        v.capacity.and_then(|capacity| ratio(v.required_capacity, capacity)).unwrap_or(-1.0)
    })
}

impl ScalingPlan {
    pub fn new(now: Seconds, context: PlanningContext) -> Self {
        let PlanningContext { policy, cost_model, graph, model, load, .. } = context;
        let build_forecast = |v: usize| {
            let demand =
                model.vertices[v].demand.as_ref().filter(|_| !graph.vertices()[v].finished)?;
            Some(demand.build_forecast(policy, load.vertices[v].demand))
        };
        let forecasts: Vec<_> = (0..graph.vertices().len()).map(build_forecast).collect();
        let steps =
            forecasts.iter().flatten().map(|forecast| forecast.expected.len()).max().unwrap_or(1);

        let mut requirements = context.compute_required_capacities(
            &forecasts,
            steps,
            cost_model.automatic,
            cost_model.target_utilization,
        );
        let event_rates = context.compute_event_rates(now);
        for (v, required) in requirements.iter_mut().enumerate() {
            required[0] = required[0]
                .max(load.vertices[v].required_capacity)
                .max(event_rates[v] / cost_model.target_utilization);
        }
        let max_required: Vec<f64> =
            requirements.iter().map(|required| FREE_HEADROOM * find_max(required)).collect();
        let tables = context.build_tables(&max_required);

        let ceilings = context.compute_ceilings(&tables);
        for (required, &ceiling) in requirements.iter_mut().zip(&ceilings) {
            required.iter_mut().for_each(|required| *required = required.min(ceiling));
        }

        let mut parallelisms = graph.get_parallelism();
        let slots_at = |step: usize| {
            tables.fill_parallelism(&mut parallelisms, |v| requirements[v][step]);
            context.count_allocated_slots(&parallelisms)
        };
        let desired: Vec<u32> = (0..steps).map(slots_at).collect();
        let total = |rates: fn(&DemandForecast) -> &Vec<f64>| {
            forecasts
                .iter()
                .flatten()
                .filter_map(|forecast| mean(rates(forecast).iter().copied()))
                .sum::<f64>()
        };
        let margin =
            ratio(total(|forecast| &forecast.margin), total(|forecast| &forecast.expected));
        let margin = margin.filter(|_| cost_model.automatic).unwrap_or(0.0);
        let steps_in =
            |seconds: Seconds| (seconds / policy.forecast_period * steps as f64).ceil() as usize;
        let mut notice = 1 + steps_in(cost_model.restart_time + 2.0 * policy.poll_interval);
        // The capacity for an excluded period must be provisioned before it begins.
        let time = |step: usize| now + policy.forecast_period * step as f64 / steps as f64;
        while notice < steps && policy.excluded_periods.contains(time(notice - 1)) {
            notice += 1;
        }
        let interval = steps_in(policy.scale_down_interval).max(notice);
        let lacks_history = forecasts.iter().flatten().any(|forecast| forecast.lacks_history);
        let uncertainty =
            if lacks_history && cost_model.automatic { FIRST_DAY_MARGIN } else { margin };
        let schedule = RestartSchedule::new(
            &desired,
            margin,
            interval,
            cost_model.with_uncertainty(uncertainty),
        );

        let first: Vec<f64> = requirements
            .iter()
            .map(|required| find_max(&required[..schedule.count_first_steps()]))
            .collect();
        let unit = |unit: usize| {
            let (parallelism, limit) = tables.find_unit_parallelism(unit, |v| first[v]);
            let padded_parallelism = if cost_model.automatic {
                tables.find_unit_parallelism(unit, |v| FREE_HEADROOM * first[v]).0
            } else {
                parallelism
            };
            let is_bottlenecked = graph.units()[unit].iter().any(|&v| first[v] >= ceilings[v]);
            let for_factor = context
                .constraints
                .prepare_for
                .map_or(0, |_| tables.find_unit_parallelism(unit, |v| event_rates[v]).0);
            let for_event = for_factor.max(context.bounds[unit].floor).min(parallelism);
            UnitPlan {
                parallelism,
                limit: limit.or(is_bottlenecked.then_some(Limit::Bottleneck)),
                padded_parallelism,
                event_parallelism: for_event,
            }
        };
        // Capacity that a scale-up cannot provide does not justify a restart.
        let find_increases = |(v, required): (usize, &Vec<f64>)| {
            let (mut max, limit) = (
                0.0_f32,
                tables.get_max_capacity(v).min(ceilings[v] * cost_model.target_utilization),
            );
            let requirements =
                (0..).zip(required.iter().map(|required| required.min(limit) as f32));
            let increases = requirements.filter(|&(_, required)| {
                let before = max;
                max = max.max(required);
                max > before
            });
            // Copied, because the allocator would not release the unused capacity.
            Vec::from_iter(increases.map(|(step, capacity)| CapacityIncrease { step, capacity }))[..].into()
        };
        let min_required = context.compute_required_capacities(
            &forecasts,
            steps,
            false,
            cost_model.max_utilization,
        );
        Self {
            units: (0..graph.units().len()).map(unit).collect(),
            increases: min_required.iter().enumerate().map(find_increases).collect(),
            schedule,
            lead_steps: notice,
            planned_utilization: iter_utilization(load).collect(),
            created_at: now,
        }
    }

    /// Whether the plan can be reused. A single-step plan is cheap, and always recomputed.
    pub fn is_current(&self, now: Seconds, policy: &Policy, load: &JobLoad) -> bool {
        let step =
            |at: Seconds| (at / policy.forecast_period * self.schedule.step_count() as f64).floor();
        let drifted = |(now, then): (f64, &f64)| (now - then).abs() > MAX_DRIFT;
        self.schedule.step_count() > 1
            && step(now) == step(self.created_at)
            && now - self.created_at < policy.metrics_window
            && !iter_utilization(load).zip(&self.planned_utilization).any(drifted)
    }

    /// For how many steps `parallelisms` suffice, and the first vertex to be overloaded.
    pub fn count_sufficient_steps(&self, parallelisms: &[u32], load: &JobLoad) -> (usize, usize) {
        let count_vertex_steps = |v: usize| {
            let increases = &self.increases[v];
            let capacity = load.vertices[v]
                .curve
                .map_or(f64::INFINITY, |curve| curve.compute_capacity(parallelisms[v]));
            let met = increases.partition_point(|increase| {
                f64::from(increase.capacity) <= capacity * (1.0 + 1e-6)
            });
            (
                increases
                    .get(met)
                    .map_or(self.schedule.step_count(), |increase| increase.step.into()),
                v,
            )
        };
        (0..self.increases.len()).map(count_vertex_steps).min().unwrap_or_default()
    }
}
