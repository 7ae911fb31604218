//! A source's demand over the coming day, with a margin from the forecast's own errors.

use super::history::{BUCKETS_PER_DAY, BUCKETS_PER_HOUR, DemandHistory, MAX_BUCKETS};
use super::level::{HourlyLevels, compute_weight, stabilize_level};
use super::margin::{
    Backtest, INITIAL_MARGIN, MarginCosts, compute_error_scale, estimate_recurring_spike,
};
use super::season;
use crate::scaling::model::stats::{mean, median, ratio};

/// The decay time of today's deviation from the shape.
const DEVIATION_DECAY_HOURS: f64 = 2.0;
/// The decay time of a trend, used when there is less than a day of history.
const TREND_DECAY_HOURS: f64 = 2.0;
/// The time constant with which demand is then expected to return to its maximum so far.
const RECOVERY_HOURS: f64 = 10.0;
/// The jitter at which the most recent rate has a weight of one half.
const RECENT_RATE_JITTER: f64 = 0.06;

/// Rates for each coming bucket, the open one first. A single entry stands for a whole day.
#[derive(Clone, Debug, PartialEq)]
pub struct DemandForecast {
    pub expected: Vec<f64>,
    /// The safety margin to add.
    pub margin: Vec<f64>,
    /// The forecast is based on less than a day of history.
    pub lacks_history: bool,
}

impl DemandForecast {
    pub fn flat(rate: f64) -> Self {
        Self { expected: vec![rate], margin: vec![INITIAL_MARGIN * rate], lacks_history: false }
    }

    /// The rate at `step`, with or without the margin.
    pub fn get_rate(&self, step: usize, with_margin: bool) -> f64 {
        let step = step.min(self.expected.len() - 1);
        self.expected[step] + if with_margin { self.margin[step] } else { 0.0 }
    }
}

#[derive(Clone, Debug)]
pub struct ForecastModel {
    /// The bucket that was open when the shape was fitted.
    fitted: i64,
    /// From a day before `fitted`. `None` until a day has been observed.
    shape: Option<Vec<f32>>,
    /// The typical change from one bucket to the next, relative to the level.
    pub jitter: f64,
    pub backtest: Backtest,
    /// The bucket that `level` is for.
    open: i64,
    /// Demand relative to the shape.
    level: Option<f64>,
    /// The height of recurring spikes that the shape does not contain.
    recurring_height: f64,
}

impl ForecastModel {
    /// Updates a forecast from `history`, and refits it every few hours.
    pub fn refresh(old: Option<Self>, history: &DemandHistory, costs: MarginCosts) -> Self {
        let max_age = if history.len() < 2 * BUCKETS_PER_DAY {
            BUCKETS_PER_HOUR
        } else {
            3 * BUCKETS_PER_HOUR
        } as i64;
        let current =
            old.filter(|old| (0..max_age).contains(&(history.open_bucket() - old.fitted)));
        let mut forecast = match current {
            Some(current) if current.open == history.open_bucket() => return current,
            Some(current) if current.shape.is_some() => current,
            _ => Self::fit(history, costs),
        };
        forecast.open = history.open_bucket();
        let rates: Vec<f64> = history.iter_newest(BUCKETS_PER_DAY).collect();
        let shape: Vec<f64> = (-(rates.len() as i64)..0).map(|at| forecast.get_share(at)).collect();
        let hourly = HourlyLevels::new(&rates, &shape);
        let level =
            hourly.compute_level(hourly.len(), if forecast.shape.is_some() { 24 } else { 3 });
        let stabilize =
            |level| stabilize_level(level, forecast.backtest.week_level, forecast.jitter);
        forecast.level = level.map(stabilize);
        let tomorrow: Vec<f64> = (BUCKETS_PER_DAY - rates.len()..BUCKETS_PER_DAY)
            .map(|at| forecast.get_share(at as i64))
            .collect();
        forecast.recurring_height =
            estimate_recurring_spike(&rates, &tomorrow, forecast.level.unwrap_or(0.0));
        forecast
    }

    fn fit(history: &DemandHistory, costs: MarginCosts) -> Self {
        let rates: Vec<f64> = history.iter_newest(MAX_BUCKETS).collect();
        let shape = season::fit_shape(&rates);
        let last_days = &rates[rates.len().saturating_sub(3 * BUCKETS_PER_DAY)..];
        let second_differences = last_days.windows(3).map(|w| (w[1] - (w[0] + w[2]) / 2.0).abs());
        let jitter = median(second_differences).zip(mean(last_days.iter().copied()));
        let jitter = jitter.and_then(|(difference, level)| ratio(difference, level)).unwrap_or(0.0);

        let backtest = match &shape {
            Some(shape) => Backtest::run(&rates, &shape[..rates.len()], jitter, costs),
            None => Backtest::without_history(jitter),
        };
        let from_yesterday = |shape: Vec<f64>| {
            shape[rates.len() - BUCKETS_PER_DAY..].iter().map(|&s| s as f32).collect()
        };
        let (fitted, shape) = (history.open_bucket(), shape.map(from_yesterday));
        Self { fitted, shape, jitter, backtest, open: fitted, level: None, recurring_height: 0.0 }
    }

    /// The shape `offset` buckets from the open one, at most a day either way.
    fn get_share(&self, offset: i64) -> f64 {
        let at = (BUCKETS_PER_DAY as i64 + self.open - self.fitted + offset).max(0) as usize;
        self.shape.as_ref().and_then(|shape| shape.get(at)).map_or(1.0, |&share| f64::from(share))
    }

    /// The expected rate `offset` buckets from the open one, without the recent deviation.
    pub fn get_expected_rate(&self, offset: i64) -> Option<f64> {
        Some(self.level? * self.get_share(offset))
    }

    /// The highest rate, margin included, that the last `buckets` probably had.
    pub fn estimate_past_peak(&self, buckets: usize) -> Option<f64> {
        let level = self.level.filter(|_| self.shape.is_some() && buckets <= BUCKETS_PER_DAY)?;
        let peak = level * (-(buckets as i64)..=0).map(|at| self.get_share(at)).fold(0.0, f64::max);
        Some(peak + self.backtest.margin * compute_error_scale(peak, level))
    }

    /// The forecast for the next day. `current_rate` is `None` if it is not representative.
    pub fn build_forecast(
        &self,
        history: &DemandHistory,
        current_rate: Option<f64>,
    ) -> Option<DemandForecast> {
        let level = self.level?;
        let weight = compute_weight(self.jitter, RECENT_RATE_JITTER);
        // The last minutes span two buckets. Anything between their rates is as expected.
        let (before, now) = (level * self.get_share(-1), level * self.get_share(0));
        let excess =
            |current_rate: f64| current_rate - current_rate.clamp(before.min(now), before.max(now));
        let deviation = current_rate.map_or(0.0, excess);
        let hours =
            (0..BUCKETS_PER_DAY).map(|step| (step as i64, step as f64 / BUCKETS_PER_HOUR as f64));
        let expected: Vec<f64> = if self.shape.is_some() {
            let at = |(step, hours): (i64, f64)| {
                let baseline = level * self.get_share(step);
                (baseline + weight * deviation * (-hours / DEVIATION_DECAY_HOURS).exp()).max(0.0)
            };
            hours.map(at).collect()
        } else {
            // A downward trend is not extrapolated: without an earlier day its end is unknown, and
            // today's earlier rates are likely to recur.
            let rise = weight * compute_trend(history).max(0.0) * TREND_DECAY_HOURS;
            let start = level + weight * deviation;
            let rates: Vec<f64> = history.iter_newest(BUCKETS_PER_DAY).collect();
            let hourly =
                rates.chunks(BUCKETS_PER_HOUR).filter_map(|hour| median(hour.iter().copied()));
            let recovery = hourly.fold(start, f64::max) - start;
            let approach = |hours: f64, decay_hours: f64| 1.0 - (-hours / decay_hours).exp();
            let at = |(_, hours): (i64, f64)| {
                start
                    + (rise * approach(hours, TREND_DECAY_HOURS))
                        .max(recovery * approach(hours, RECOVERY_HOURS))
            };
            hours.map(at).collect()
        };
        let level = mean(expected.iter().copied())?;
        let margin = expected
            .iter()
            .map(|&rate| {
                self.recurring_height.max(self.backtest.margin * compute_error_scale(rate, level))
            })
            .collect();
        Some(DemandForecast {
            expected,
            margin,
            lacks_history: self.shape.is_none() && level > 0.0,
        })
    }
}

/// The change in an hour. It is the median over the last hour's buckets, so a step is no trend.
fn compute_trend(history: &DemandHistory) -> f64 {
    let rates: Vec<f64> = history.iter_newest(BUCKETS_PER_HOUR + 1).collect();
    median(rates.windows(2).map(|pair| pair[1] - pair[0])).unwrap_or(0.0) * BUCKETS_PER_HOUR as f64
}
