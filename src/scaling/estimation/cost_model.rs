//! A job's utilization targets, and the estimated cost of its restarts.
//!
//! Costs are in hours of the job's own slots, so they apply at any parallelism.

use crate::scaling::forecast::margin::MarginCosts;
use crate::scaling::model::{Policy, Seconds};

/// The planned utilization at the peak, including the margin.
const DEFAULT_TARGET_UTILIZATION: f64 = 0.92;
/// The ratio of demand to capacity that triggers a scale-up. A marginal overload delays records for
/// less time than a restart, and a growing backlog triggers a scale-up anyway.
const DEFAULT_MAX_UTILIZATION: f64 = 1.02;
/// An explicit target tolerates this much more, unless `utilization.max` is set too.
const UTILIZATION_BAND: f64 = 0.3;

/// The cost of a restart, and of a minute in which lag exceeds `TOLERATED_LAG`.
const RESTART_COST: f64 = 1.4;
const LATE_MINUTE_COST: f64 = 0.3;
const TOLERATED_LAG: Seconds = 60.0;
/// The costs above apply at a scale-down interval of one hour. A longer interval implies costlier
/// restarts, so they scale with this power of the interval, up to a day.
const INTERVAL_EXPONENT: f64 = 0.6;
/// A plan with a wide margin is likely to be revised, so its restarts must save more.
const UNCERTAINTY_WEIGHT: f64 = 4.0;
/// An overload costs the restart that it forces, the one back down, and the lag before both.
const OVERLOAD_RESTARTS: f64 = 3.5;
const OVERLOAD_LAG_COST: f64 = 3.0;

/// A parallelism typically lasts this many hours, plus this many scale-down intervals.
const STEP_HOURS: f64 = 8.0;
const STEP_INTERVALS: f64 = 2.5;

/// The tolerated lag per unit of jitter, and its maximum.
const LAG_TOLERANCE_PER_JITTER: Seconds = 200.0;
const MAX_LAG_TOLERANCE: Seconds = 120.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CostModel {
    /// The user has not set `utilization.target`, so margins, rounding and padding apply.
    pub automatic: bool,
    /// The utilization that a rescale aims for, and the one above which a vertex scales up.
    pub target_utilization: f64,
    pub max_utilization: f64,
    pub restart_time: Seconds,
    /// The factor on restart and lag costs, relative to a scale-down interval of one hour.
    interval_factor: f64,
    /// The factor on the restart cost for the uncertainty of the plan.
    uncertainty_factor: f64,
    interval_hours: f64,
}

impl CostModel {
    pub fn new(policy: &Policy, restart_time: Seconds) -> Self {
        let automatic = policy.utilization_target.is_none();
        let planned = |max: f64| DEFAULT_TARGET_UTILIZATION.min(max * DEFAULT_TARGET_UTILIZATION);
        let target = policy.utilization_target.or(policy.utilization_max.map(planned));
        let target = target.unwrap_or(DEFAULT_TARGET_UTILIZATION);
        let highest = policy.utilization_max.unwrap_or(if automatic {
            DEFAULT_MAX_UTILIZATION
        } else {
            (target + UTILIZATION_BAND).min(1.0)
        });
        let interval_hours = 24.0 * policy.scale_down_interval / policy.forecast_period;
        Self {
            automatic,
            target_utilization: target,
            max_utilization: highest,
            restart_time,
            interval_hours,
            interval_factor: interval_hours.clamp(1.0, 24.0).powf(INTERVAL_EXPONENT),
            uncertainty_factor: 1.0,
        }
    }

    /// The cost of a restart that results in `utilization`. Records are delayed by the downtime,
    /// and then until the spare capacity has drained the backlog.
    pub fn compute_restart_cost(&self, utilization: f64) -> f64 {
        let late_minutes = (self.restart_time - TOLERATED_LAG).max(0.0) / 60.0;
        let late = LATE_MINUTE_COST * late_minutes / (1.0 - utilization).max(0.05);
        self.interval_factor * (self.uncertainty_factor * RESTART_COST + late)
    }

    /// Adjusts the restart cost for a plan whose `margin` is this share of its forecast.
    pub fn with_uncertainty(self, margin: f64) -> Self {
        Self { uncertainty_factor: 1.0 + UNCERTAINTY_WEIGHT * margin.min(1.0), ..self }
    }

    /// The lag that is tolerated before a surge triggers a scale-up. A noisy source's surges
    /// usually end sooner than a restart would complete.
    pub fn get_lag_tolerance(&self, jitter: f64) -> Seconds {
        (LAG_TOLERANCE_PER_JITTER * jitter * self.interval_factor.sqrt()).min(MAX_LAG_TOLERANCE)
    }

    pub fn get_margin_costs(&self) -> MarginCosts {
        let overload = OVERLOAD_RESTARTS * self.compute_restart_cost(0.6)
            + OVERLOAD_LAG_COST * self.interval_factor;
        MarginCosts {
            overload,
            hours: STEP_HOURS + STEP_INTERVALS * self.interval_hours.min(24.0),
            utilization: self.target_utilization,
        }
    }
}
