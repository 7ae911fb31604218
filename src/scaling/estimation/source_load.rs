//! One source's load on the job: its rate, its backlog, and their urgency.

use super::cost_model::CostModel;
use crate::scaling::forecast::demand::Demand;
use crate::scaling::metrics::rate_tracker::{MeanRates, Rates};
use crate::scaling::model::stats::ratio;
use crate::scaling::model::{Counters, Lag, Policy, Seconds};

/// The assumed ratio of demand to read rate for a throttled source without a backlog metric.
const THROTTLED_DEMAND_FACTOR: f64 = 1.4;
/// A surge that the forecast missed may not have peaked, and leaves a backlog to drain.
const SURGE_HEADROOM: f64 = 1.15;
/// The additional headroom per unit of jitter.
const SURGE_HEADROOM_PER_JITTER: f64 = 0.8;

/// A source's metrics and demand model at this poll.
#[derive(Clone, Copy)]
pub struct SourceMetrics<'a> {
    pub counters: &'a Counters,
    pub demand: &'a Demand,
    pub window: &'a Rates,
    pub latest: &'a Rates,
    pub previous: &'a Rates,
    /// How long a burst downstream may stall it.
    pub stall: Seconds,
}

/// The part of a source's backlog that bursts do not explain.
#[derive(Clone, Copy, Debug)]
pub struct SourceBacklog {
    pub records: f64,
    pub seconds: Seconds,
    /// More than a healthy source always has in flight.
    pub behind: bool,
}

/// All zero for a vertex that is not a source.
#[derive(Clone, Copy, Default)]
pub struct SourceLoad {
    pub mean: f64,
    /// Its lag is long enough to act on.
    pub urgent: bool,
    /// If so, the rate of both of the last two intervals, and of the last.
    pub sustained: f64,
    pub latest: f64,
    /// The headroom factor above a surge.
    pub surge_headroom: f64,
    pub backlog_stalled: bool,
    pub outage: bool,
    pub snapshot: bool,
    pub lagging: bool,
    pub lag: Option<Lag>,
    pub drains_in: Option<Seconds>,
    backlog: f64,
    base_rate: f64,
}

impl<'a> SourceMetrics<'a> {
    pub fn new(
        v: usize,
        counters: &'a Counters,
        demand: &'a Demand,
        means: &'a MeanRates,
        stall: Seconds,
    ) -> Self {
        let (window, latest, previous) = (&means.window[v], &means.latest[v], &means.previous[v]);
        Self { counters, demand, window, latest, previous, stall }
    }

    pub fn estimate_backlog(&self, policy: &Policy) -> Option<SourceBacklog> {
        let sustained = self.latest.arrival.min(self.previous.arrival);
        let rate = self.window.arrival.max(self.window.input).max(sustained);
        let by_time = || Some((self.counters.time_lag? - self.demand.delay) * rate);
        let records = (self.counters.backlog.or_else(by_time)? - rate * self.stall).max(0.0);
        let unread = if records > 0.0 { policy.metrics_window } else { 0.0 };
        let seconds = ratio(records, rate).unwrap_or(unread);
        Some(SourceBacklog {
            records,
            seconds,
            behind: seconds > (policy.metrics_window / 2.0).min(30.0),
        })
    }

    /// `throttled` is true if a saturated vertex limits the source's rate.
    pub fn estimate_load(
        &self,
        policy: &Policy,
        cost_model: &CostModel,
        throttled: bool,
    ) -> SourceLoad {
        let Self { demand, latest, previous, .. } = *self;
        let defaults = SourceLoad {
            mean: self.window.arrival,
            urgent: true,
            surge_headroom: 1.0,
            base_rate: demand.get_base_rate().unwrap_or(0.0),
            outage: demand.is_in_outage(policy),
            lag: Some(Lag::Unknown),
            ..SourceLoad::default()
        };
        if self.counters.snapshotting {
            // A snapshot of unknown size is treated as an unbounded backfill.
            return SourceLoad { snapshot: true, backlog: f64::MAX, ..defaults };
        }
        let Some(backlog) = self.estimate_backlog(policy) else {
            // The read rate shows only the job's throughput, not the demand.
            let mean = if throttled {
                THROTTLED_DEMAND_FACTOR * defaults.mean.max(latest.input)
            } else {
                defaults.mean
            };
            return SourceLoad { mean, backlog_stalled: throttled, lagging: throttled, ..defaults };
        };
        let urgent = !cost_model.automatic
            || (backlog.behind && backlog.seconds >= cost_model.get_lag_tolerance(demand.jitter()));
        let growth = latest.backlog_growth.midpoint(previous.backlog_growth);
        let stuck = backlog.behind && latest.backlog_growth >= 0.0;
        SourceLoad {
            urgent,
            sustained: if urgent { latest.arrival.min(previous.arrival) } else { 0.0 },
            latest: if urgent { latest.arrival } else { 0.0 },
            surge_headroom: SURGE_HEADROOM + SURGE_HEADROOM_PER_JITTER * demand.jitter().min(0.2),
            backlog: backlog.records + demand.get_deferred_records(),
            backlog_stalled: stuck,
            lagging: stuck && growth >= 0.0,
            lag: Some(Lag::Known { records: backlog.records, seconds: backlog.seconds }),
            drains_in: ratio(backlog.records, -growth).filter(|_| backlog.behind),
            ..defaults
        }
    }
}

impl SourceLoad {
    /// The rate, in addition to `persistent_rate`, that drains the backlog and that of `downtime`
    /// within the catch-up duration, bounded by `catch_up_max_factor`.
    pub fn compute_catch_up_rate(
        &self,
        policy: &Policy,
        cost_model: &CostModel,
        persistent_rate: f64,
        downtime: Seconds,
    ) -> f64 {
        let rate = ratio(self.backlog + persistent_rate * downtime, policy.catch_up_duration);
        let max_rate =
            policy.catch_up_max_factor * persistent_rate.max(self.base_rate) - persistent_rate;
        rate.unwrap_or(0.0).min(max_rate / cost_model.target_utilization)
    }
}
