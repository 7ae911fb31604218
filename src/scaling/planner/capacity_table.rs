//! Maps the capacity that vertices require to their parallelism.

use super::limits::ParallelismBounds;
use crate::scaling::estimation::capacity::CapacityCurve;
use crate::scaling::estimation::cost_model::CostModel;
use crate::scaling::estimation::load::JobLoad;
use crate::scaling::model::{Graph, Limit};

/// A scale-up must add at least this share of capacity for each share of subtasks.
const MIN_MARGINAL_GAIN: f64 = 0.15;
/// A vertex with a hot key scales up only if that can multiply its capacity by this factor.
const MIN_HOT_KEY_GAIN: f64 = 1.15;
/// To avoid a large step, the planner gives up this share of its cost in headroom, up to a limit.
/// With 128 key groups, the step after 64 subtasks is 128.
const ROUNDING: f64 = 0.3;
const MAX_ROUNDING: f64 = 0.05;

/// A vertex's useful parallelisms. Those in between do not lower the largest subtask share.
struct CapacityTable {
    /// Parallelism and the required capacity that it satisfies, both ascending.
    entries: Vec<(u32, f64)>,
    /// The limit at the last entry.
    upper_limit: Limit,
}

impl CapacityTable {
    fn new(
        curve: CapacityCurve,
        bounds: &ParallelismBounds,
        max_required: f64,
        round: bool,
    ) -> Self {
        let (mut parallelism, mut capacity) = (1, curve.compute_capacity(1));
        let (mut entries, mut upper_limit) = (Vec::new(), bounds.highest.1);
        while capacity < max_required {
            let Some(next) = curve.find_next_parallelism(parallelism, bounds.highest.0) else {
                break;
            };
            let (step, next_capacity) = (
                f64::from(next - parallelism) / f64::from(parallelism),
                curve.compute_capacity(next),
            );
            if next_capacity < capacity * (1.0 + MIN_MARGINAL_GAIN * step) {
                upper_limit = Limit::DiminishingReturns;
                break;
            }
            let tolerance = if round { (ROUNDING * step).min(MAX_ROUNDING) } else { 0.0 };
            entries.push((parallelism, (capacity * (1.0 + tolerance)).min(next_capacity)));
            (parallelism, capacity) = (next, next_capacity);
        }
        entries.push((parallelism, capacity));
        Self { entries, upper_limit }
    }

    /// A key's share is measured again at each parallelism, and its noise must not cause a
    /// scale-up.
    fn truncate_at_hot_key(&mut self, running: u32, capacity: f64) {
        self.upper_limit = Limit::HotKey;
        let is_marginal = |&(parallelism, highest): &(u32, f64)| {
            parallelism > running && highest < MIN_HOT_KEY_GAIN * capacity
        };
        if self.entries.last().is_some_and(is_marginal) {
            self.entries
                .retain(|&(parallelism, max_rate)| parallelism < running && max_rate <= capacity);
            self.entries.push((running, capacity));
        }
    }

    fn find_parallelism(&self, required: f64) -> (u32, Option<Limit>) {
        let index =
            self.entries.partition_point(|&(_, max_rate)| max_rate * (1.0 + 1e-9) < required);
        match self.entries.get(index) {
            Some(&(parallelism, _)) => (parallelism, None),
            None => (self.entries[index - 1].0, Some(self.upper_limit)),
        }
    }
}

/// The capacity tables of all vertices, within their units' bounds.
pub struct CapacityTables<'a> {
    graph: &'a Graph,
    bounds: &'a [ParallelismBounds],
    tables: Vec<Option<CapacityTable>>,
}

impl<'a> CapacityTables<'a> {
    /// `max_required` is the highest capacity that will be looked up, for each vertex.
    pub fn new(
        graph: &'a Graph,
        bounds: &'a [ParallelismBounds],
        load: &JobLoad,
        cost_model: &CostModel,
        max_required: &[f64],
    ) -> Self {
        let mut tables: Vec<_> = graph.vertices().iter().map(|_| None).collect();
        for (unit, bounds) in graph.units().iter().zip(bounds).filter(|(_, b)| b.fixed.is_none()) {
            for &v in unit {
                let mut bounds = *bounds;
                if unit.iter().any(|&member| load.vertices[member].ineffective) {
                    bounds.lower_maximum(graph.vertices()[v].parallelism, Limit::Ineffective);
                }
                let (vertex_load, running) = (&load.vertices[v], graph.vertices()[v].parallelism);
                let skew = vertex_load.skew.filter(|skew| skew.keyed);
                let hot = skew.is_some_and(|skew| skew.hot);
                if skew.is_some_and(|skew| skew.has_idle_subtasks) {
                    bounds.lower_maximum(
                        running,
                        if hot { Limit::HotKey } else { Limit::TooFewKeys },
                    );
                }
                tables[v] = vertex_load.curve.map(|curve| {
                    let mut table =
                        CapacityTable::new(curve, &bounds, max_required[v], cost_model.automatic);
                    if hot && table.upper_limit == Limit::DiminishingReturns {
                        table.truncate_at_hot_key(running, curve.compute_capacity(running));
                    }
                    table
                });
            }
        }
        Self { graph, bounds, tables }
    }

    /// The parallelism of `unit` for the `required` capacities, and the limit if one applies.
    pub fn find_unit_parallelism(
        &self,
        unit: usize,
        required: impl Fn(usize) -> f64,
    ) -> (u32, Option<Limit>) {
        let members = &self.graph.units()[unit];
        if let Some(limit) = self.bounds[unit].fixed {
            return (self.graph.get_unit_parallelism(unit), Some(limit));
        }
        let candidates = members
            .iter()
            .filter_map(|&v| Some(self.tables[v].as_ref()?.find_parallelism(required(v))));
        let (parallelism, limit) = candidates.fold((1, None), |highest, candidate| {
            (candidate.0.max(highest.0), candidate.1.or(highest.1))
        });
        let (parallelism, bound) = self.bounds[unit].clamp(parallelism);
        (parallelism, limit.or(bound))
    }

    /// Writes each vertex's parallelism for the `required` capacities.
    pub fn fill_parallelism(&self, parallelisms: &mut [u32], required: impl Fn(usize) -> f64) {
        for (unit, members) in self.graph.units().iter().enumerate() {
            let (parallelism, _) = self.find_unit_parallelism(unit, &required);
            members.iter().for_each(|&v| parallelisms[v] = parallelism);
        }
    }

    /// The maximum capacity that a scale-up can give `vertex`. Zero if it has no table.
    pub fn get_max_capacity(&self, vertex: usize) -> f64 {
        let last = self.tables[vertex].as_ref().and_then(|table| table.entries.last());
        last.map_or(0.0, |&(_, capacity)| capacity)
    }
}
