//! Computes each unit's recommendation, which is the planned parallelism raised to a safe minimum,
//! and records it in the scale-down windows.

use super::limits::ParallelismBounds;
use super::plan::{PlanningContext, ScalingPlan};
use super::window::{Recommendation, ScaleDownWindow};
use crate::scaling::metrics::rate_tracker::{MeanRates, MeasuredGap, get_max_sample_duration};
use crate::scaling::model::{Limit, Observation, Seconds, ShipStrategy, Vertex};

/// The maximum share that one step removes, relative to the vertex's lowest recent parallelism.
const DEFAULT_SCALE_DOWN_FACTOR: f64 = 0.6;
/// The same after such a step has gone as predicted.
const VERIFIED_SCALE_DOWN_FACTOR: f64 = 0.9;

/// Over a longer gap, a dip and a peak could cancel out in the counters' total.
const MAX_MEASURED_GAP: Seconds = 3600.0;

/// Each unit's recommendation, with the limit that binds it.
pub fn compute_recommendations(
    context: PlanningContext,
    plan: &ScalingPlan,
    observation: &Observation,
    means: &MeanRates,
) -> Vec<(u32, Option<Limit>)> {
    let recommend_unit = |(unit, members): (usize, &Vec<usize>)| {
        let planned = plan.units[unit];
        let mut bounds = context.bounds[unit];
        if bounds.fixed.is_some() {
            return (planned.parallelism, planned.limit);
        }
        members.iter().for_each(|&v| raise_floor(&mut bounds, context, v, observation, means));
        let (parallelism, floor) = bounds.clamp(planned.parallelism);
        let is_overloaded =
            members.iter().any(|&v| context.load.vertices[v].scale_up_cause.is_some());
        (parallelism, if is_overloaded { planned.limit.or(floor) } else { floor.or(planned.limit) })
    };
    context.graph.units().iter().enumerate().map(recommend_unit).collect()
}

fn raise_floor(
    bounds: &mut ParallelismBounds,
    context: PlanningContext,
    v: usize,
    observation: &Observation,
    means: &MeanRates,
) {
    let running = context.graph.vertices()[v].parallelism;
    let (load, vertex_model) = (&context.load.vertices[v], &context.model.vertices[v]);
    let subtasks_for = |busy: f64| {
        ((busy / context.cost_model.target_utilization - 1e-9).ceil() as u32).min(running)
    };

    if context.constraints.keep_parallelism {
        bounds.raise_minimum(running, Limit::Event);
    }
    if load.saturated || load.scale_up_cause.is_some() {
        bounds.raise_minimum(running, Limit::Saturated);
    }
    match load.burst_period.zip(vertex_model.peak.as_ref()) {
        Some((period, peak)) if period.is_finite() => {
            bounds.raise_minimum(subtasks_for(peak.get_max()), Limit::Bursts)
        }
        Some(_) => bounds.raise_minimum(running, Limit::Bursts),
        None => {}
    }
    let window = &means.window[v];
    if observation.counters[v].busy.is_none()
        || (load.curve.is_none() && (window.input > 0.0 || !means.settled))
    {
        bounds.raise_minimum(running, Limit::Unmeasured);
    } else if load.demand == 0.0 {
        // Timers keep a vertex busy without any records.
        bounds.raise_minimum(
            subtasks_for(window.busy * vertex_model.capacity.skew()),
            Limit::Unmeasured,
        );
    }

    if let Some((bytes, max_bytes)) =
        context.checkpoint_bytes.zip(context.constraints.max_state_per_slot)
    {
        // Which vertex has the state is not known. Keyed ones do as a rule, and sources little.
        let keyed = |vertex: &Vertex| {
            vertex.inputs.iter().any(|input| input.ship_strategy == ShipStrategy::Hash)
        };
        let vertices = context.graph.vertices();
        if keyed(&vertices[v]) || !vertices.iter().any(keyed) {
            bounds.raise_minimum(
                ((bytes as f64 / max_bytes).ceil() as u32).min(running),
                Limit::State,
            );
        }
    }

    let (from, factor) = match context.policy.scale_down_max_factor {
        Some(factor) => (running, factor),
        None => (
            vertex_model.capacity.get_min_recent_parallelism().unwrap_or(running).min(running),
            if vertex_model.capacity.scales_down_linearly {
                VERIFIED_SCALE_DOWN_FACTOR
            } else {
                DEFAULT_SCALE_DOWN_FACTOR
            },
        ),
    };
    bounds.raise_minimum(
        (f64::from(from) * (1.0 - factor) - 1e-9).ceil() as u32,
        Limit::ScaleDownFactor,
    );
}

/// Records each unit's recommendation in its scale-down windows. `counted` is `None` for a sample
/// with misleading metrics. That time is not counted, nor is a gap, an outage or a snapshot.
///
/// The peak of a `measured_gap` counts as a recommendation of now.
pub fn update_windows(
    windows: &mut [Option<ScaleDownWindow>],
    context: PlanningContext,
    recommended: &[(u32, Option<Limit>)],
    counted: Option<Seconds>,
    measured_gap: Option<MeasuredGap>,
    at: Seconds,
) {
    let PlanningContext { policy, graph, load, .. } = context;
    let interval = policy.scale_down_interval;
    let gap_parallelisms = measured_gap
        .as_ref()
        .map(|gap| context.compute_parallelism_for_arrivals(&gap.peak_arrivals));
    let is_measured = |since: Seconds| {
        let covers = |gap: &MeasuredGap| gap.started_at <= since + get_max_sample_duration(policy);
        measured_gap.as_ref().is_some_and(covers) && at - since <= MAX_MEASURED_GAP
    };
    let mut estimated: Option<(Seconds, Option<Vec<u32>>)> = None;
    for (members, &(parallelism, limit)) in graph.units().iter().zip(recommended) {
        // A stored scale-down window is left unchanged until the vertex has been measured.
        if limit == Some(Limit::Unmeasured)
            && members.iter().all(|&v| parallelism == graph.vertices()[v].parallelism)
            && members.iter().any(|&v| load.vertices[v].curve.is_none())
        {
            continue;
        }
        let is_anomalous = |&v: &usize| load.vertices[v].outage || load.vertices[v].snapshot;
        let counted = counted.filter(|_| !members.iter().any(is_anomalous));
        for &v in members {
            let parallelism = gap_parallelisms
                .as_ref()
                .map_or(parallelism, |parallelisms| parallelisms[v].max(parallelism));
            let estimate_gap = |since: Seconds| {
                if is_measured(since) {
                    return Some(parallelism);
                }
                estimated.take_if(|(covered, _)| *covered > since);
                let (_, parallelisms) = estimated
                    .get_or_insert_with(|| (since, context.estimate_past_parallelism(at - since)));
                Some(parallelisms.as_ref()?[v])
            };
            let (window, running) = (windows[v].take(), graph.vertices()[v].parallelism);
            windows[v] = match counted {
                Some(counted) => ScaleDownWindow::advance(
                    window,
                    running,
                    Recommendation { parallelism, at, counted },
                    estimate_gap,
                ),
                None => window.and_then(|window| window.record_uncounted(parallelism, interval)),
            };
        }
    }
}
