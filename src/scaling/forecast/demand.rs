//! One source's demand: separates persistent arrivals from outages and backfills.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::forecast_model::{DemandForecast, ForecastModel};
use super::history::{BUCKETS_PER_DAY, BUCKETS_PER_HOUR, DemandHistory, MAX_BUCKETS};
use super::margin::MarginCosts;
use crate::scaling::metrics::rate_tracker::Rates;
use crate::scaling::model::{Policy, Seconds};

/// Input below this share of the expected rate is an outage, for a source with little variance.
const OUTAGE_THRESHOLD: f64 = 0.2;
/// Arrivals above this many times the highest known rate are treated as a backfill, until they have
/// lasted two thirds of a metrics window.
const BACKFILL_FACTOR: f64 = 8.0;
/// After an outage, arrivals above this many times the expected rate are deferred records.
const RECOVERY_FACTOR: f64 = 1.5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Demand {
    pub history: DemandHistory,
    /// The duration of the current outage, and of the current backfill.
    #[serde(rename = "collapsed")]
    outage_seconds: Seconds,
    #[serde(rename = "flooded")]
    backfill_seconds: Seconds,
    /// Records deferred by an outage, and for how much longer they are expected.
    #[serde(rename = "owed")]
    deferred_records: (f64, Seconds),
    /// The source's read rate when its backlog appeared, and the job's subtask count then. It
    /// bounds scale-ups for that backlog, so that one backfill cannot double the job repeatedly.
    #[serde(rename = "pace")]
    base_rate: Option<(f64, u32)>,
    /// The part of its lag in time that it has even when it is keeping up.
    pub delay: Seconds,
    #[serde(skip)]
    forecast: Option<ForecastModel>,
    /// The last sample had arrivals that are not persistent.
    #[serde(skip)]
    is_anomalous: bool,
}

impl Demand {
    /// Returns the part of a sample's arrivals that is persistent demand. The rest is backlog.
    pub fn filter_arrivals(&mut self, policy: &Policy, rates: &Rates, seconds: Seconds) -> f64 {
        let arrival = rates.arrival;
        let forecast = self.forecast.as_ref().filter(|_| policy.forecast_enabled);
        let Some((forecast, expected)) = forecast.and_then(|f| Some((f, f.get_expected_rate(0)?)))
        else {
            (self.outage_seconds, self.is_anomalous) = (0.0, false);
            return arrival;
        };
        // Demand may come a little early or late.
        let min_expected = (-3..=3)
            .filter_map(|offset| forecast.get_expected_rate(offset))
            .fold(expected, f64::min);
        let is_outage = arrival.max(0.0)
            < OUTAGE_THRESHOLD * forecast.backtest.low_share.powi(2) * min_expected;
        self.outage_seconds = if is_outage { self.outage_seconds + seconds } else { 0.0 };

        let mut persistent = arrival;
        if self.is_in_outage(policy) {
            self.deferred_records = (
                self.deferred_records.0 + (expected - arrival) * seconds,
                policy.outage_max_duration,
            );
        } else if self.deferred_records.1 > 0.0 {
            if arrival > RECOVERY_FACTOR * expected {
                persistent = expected.max(arrival - self.deferred_records.0 / seconds);
            }
            self.deferred_records = (
                self.deferred_records.0 - (arrival - persistent) * seconds,
                self.deferred_records.1 - seconds,
            );
        } else {
            self.deferred_records = (0.0, 0.0);
        }

        self.is_anomalous = persistent != arrival || self.is_in_outage(policy);

        // A backfill enters the history. Medians exclude it from the forecast unless it recurs.
        let base_rate = self.get_base_rate().unwrap_or(rates.input);
        let backfill_bound = (persistent > BACKFILL_FACTOR * base_rate.max(expected))
            .then(|| {
                BACKFILL_FACTOR * self.history.iter_newest(MAX_BUCKETS).fold(base_rate, f64::max)
            })
            .filter(|&bound| persistent > bound);
        self.backfill_seconds =
            if backfill_bound.is_some() { self.backfill_seconds + seconds } else { 0.0 };
        if let Some(bound) =
            backfill_bound.filter(|_| self.backfill_seconds <= policy.metrics_window * 2.0 / 3.0)
        {
            // A single sample may be only a jump of the backlog gauge.
            persistent =
                if self.backfill_seconds > seconds { bound } else { expected.max(base_rate) };
        }
        persistent
    }

    /// Replaces [`Self::filter_arrivals`] for a sample in the source's snapshot phase.
    pub fn filter_snapshot(&mut self) -> f64 {
        (self.outage_seconds, self.is_anomalous) = (0.0, true);
        self.get_expected_rate().unwrap_or(0.0)
    }

    /// Adds the last filtered sample's mean and burst rate to the history, unless they are unknown
    /// or anomalous.
    pub fn record(
        &mut self,
        policy: &Policy,
        end: Seconds,
        seconds: Seconds,
        rates: Option<(f64, f64)>,
    ) {
        if let Some((mean, burst)) = rates.filter(|_| !self.is_anomalous) {
            self.history.record(policy.forecast_period, end, seconds, mean, burst);
        }
        self.history.advance(policy.forecast_period, end);
    }

    /// Records the read rate of a source that is `behind`, until the job is rescaled.
    pub fn track_backlog(&mut self, behind: bool, input: f64, subtasks: u32) {
        let (base_rate, initial) = self.base_rate.unwrap_or((input, subtasks));
        self.base_rate = behind.then_some((
            if subtasks == initial { base_rate.max(input) } else { base_rate },
            initial,
        ));
    }

    /// The deferred records that have yet to arrive, once recovery from the outage has begun.
    pub fn get_deferred_records(&self) -> f64 {
        if self.is_anomalous && self.outage_seconds == 0.0 {
            self.deferred_records.0.max(0.0)
        } else {
            0.0
        }
    }

    pub fn get_base_rate(&self) -> Option<f64> {
        self.base_rate.map(|(base_rate, _)| base_rate)
    }

    pub fn refresh_forecast(&mut self, policy: &Policy, costs: MarginCosts) {
        let refreshed = |old| ForecastModel::refresh(old, &self.history, costs);
        self.forecast = policy.forecast_enabled.then(|| refreshed(self.forecast.take()));
    }

    pub fn is_in_outage(&self, policy: &Policy) -> bool {
        self.outage_seconds > 0.0 && self.outage_seconds <= policy.outage_max_duration
    }

    /// The forecast for the next day, given `current_rate` in records per second.
    pub fn build_forecast(&self, policy: &Policy, current_rate: f64) -> DemandForecast {
        let valid_rate = (!self.is_in_outage(policy)).then_some(current_rate);
        let forecast =
            self.forecast.as_ref().and_then(|f| f.build_forecast(&self.history, valid_rate));
        forecast.unwrap_or_else(|| DemandForecast::flat(current_rate))
    }

    /// The rate that was expected for now.
    pub fn get_expected_rate(&self) -> Option<f64> {
        self.forecast.as_ref()?.get_expected_rate(0)
    }

    /// The estimated peak rate of the last `seconds`, if there is a daily shape.
    pub fn estimate_past_peak(&self, policy: &Policy, seconds: Seconds) -> Option<f64> {
        let buckets = (seconds / policy.forecast_period * BUCKETS_PER_DAY as f64).ceil();
        self.forecast.as_ref()?.estimate_past_peak(buckets as usize)
    }

    /// The highest rate that is expected in the next `seconds`, or in the next day.
    pub fn get_expected_peak(&self, policy: &Policy, seconds: Seconds) -> Option<f64> {
        let buckets = (seconds / policy.forecast_period).min(1.0) * BUCKETS_PER_DAY as f64;
        let forecast = self.forecast.as_ref()?;
        (0..=buckets as i64)
            .filter_map(|offset| forecast.get_expected_rate(offset))
            .reduce(f64::max)
    }

    /// For each of these buckets, its rate and the rate that was forecast for it, or NaN.
    pub fn backtest_forecast(&self, buckets: Range<i64>, costs: MarginCosts) -> Vec<[f64; 2]> {
        let mut forecast = None;
        let backtest = |open: i64| {
            let model =
                ForecastModel::refresh(forecast.take(), &self.history.truncate_at(open), costs);
            let closed =
                (open < self.history.open_bucket()).then(|| self.history.truncate_at(open + 1));
            let rate = closed.and_then(|history| history.iter_newest(1).next());
            [rate, forecast.insert(model).get_expected_rate(0)].map(|rate| rate.unwrap_or(f64::NAN))
        };
        buckets.map(backtest).collect()
    }

    /// The rate's relative short-term variation. Zero until an hour has been observed.
    pub fn jitter(&self) -> f64 {
        self.forecast
            .as_ref()
            .filter(|_| self.history.len() >= BUCKETS_PER_HOUR)
            .map_or(0.0, |f| f.jitter)
    }
}
