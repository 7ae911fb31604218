//! The margin to add to a forecast: the one that minimizes cost on the source's own history.

use super::history::{BUCKETS_PER_DAY, BUCKETS_PER_HOUR};
use super::level::{HourlyLevels, SHIFT_HOURS, stabilize_level};
use crate::scaling::model::stats::{mean, median, quantile, ratio};

/// The minimum margin with no history. It shrinks as days add evidence.
pub const INITIAL_MARGIN: f64 = 0.15;
/// The minimum margin per unit of jitter, after one day and for a parallelism that lasts a day. A
/// short history does not yet contain a noisy source's larger spikes.
const JITTER_MARGIN: f64 = 3.0;
/// The overload, as a share of capacity, that always causes a restart. A noisy source's overloads
/// are brief, so the threshold rises by this much per unit of jitter.
const FULL_OVERLOAD: f64 = 0.1;
const FULL_OVERLOAD_JITTER: f64 = 3.0;
/// An overload raises the job to the parallelism that it needed, for this share of the time.
const OVERPROVISIONED_SHARE: f64 = 0.5;
/// Spikes in this many hours of a day are recurring. One spike can overlap two hours.
const MIN_RECURRING_HOURS: usize = 3;
/// The share of an error's magnitude that scales with the level rather than the current demand.
const ERROR_FLOOR: f64 = 0.25;

/// The costs that determine the margin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MarginCosts {
    /// What an overload costs, in hours of the job's slots.
    pub overload: f64,
    /// How many hours a parallelism is meant to last.
    pub hours: f64,
    /// The planned utilization, including the margin.
    pub utilization: f64,
}

/// How large an error is likely to be, up to a common factor. Margins are in this unit.
pub fn compute_error_scale(expected: f64, level: f64) -> f64 {
    expected + ERROR_FLOOR * (level - expected)
}

/// The result of backtesting the forecast on the history.
#[derive(Clone, Copy, Debug)]
pub struct Backtest {
    pub margin: f64,
    /// A share of the forecast that demand hardly ever falls below.
    pub low_share: f64,
    pub week_level: Option<f64>,
}

impl Backtest {
    /// The defaults until there is a shape to backtest.
    pub fn without_history(jitter: f64) -> Self {
        Self { margin: INITIAL_MARGIN + 2.0 * jitter, low_share: 0.5, week_level: None }
    }

    /// A parallelism is chosen for an interval's peak, so peaks are compared, but not their timing.
    pub fn run(rates: &[f64], shape: &[f64], jitter: f64, costs: MarginCosts) -> Self {
        let rates = &remove_largest_spike(rates, shape);
        let hourly = HourlyLevels::new(rates, shape);
        let week_level = hourly.compute_week_level();
        let peak = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
        let (mut errors, mut shares) = (Vec::new(), Vec::new());
        for hour in (SHIFT_HOURS..hourly.len()).rev().step_by(2) {
            let Some(level) = hourly.compute_level(hour, 24) else { continue };
            let level = stabilize_level(level, week_level, jitter);
            let start = rates.len() % BUCKETS_PER_HOUR + hour * BUCKETS_PER_HOUR;
            let end = (start + costs.hours as usize * BUCKETS_PER_HOUR).min(rates.len());
            let expected = level * peak(&shape[start..end.min(start + BUCKETS_PER_DAY)]);
            errors.extend(ratio(
                peak(&rates[start..end]) - expected,
                compute_error_scale(expected, level),
            ));
            let share = |at: usize| ratio(rates[at], level * shape[at]);
            shares.extend((start..start + BUCKETS_PER_HOUR).filter_map(share));
        }

        let days = rates.len() as f64 / BUCKETS_PER_DAY as f64;
        let jitter_margin = JITTER_MARGIN * jitter * (costs.hours / 24.0 / days).sqrt();
        let min_margin = INITIAL_MARGIN / (1.0 + days).powi(2) + jitter_margin;
        let low_share = quantile(shares, 0.02).unwrap_or(0.0).min(1.0);
        Self {
            margin: find_cheapest_margin(&errors, jitter, costs).max(min_margin),
            low_share,
            week_level,
        }
    }
}

/// 1.1 times the height above the forecast that spikes reached in several of the given hours. It
/// detects a recurring load, such as an upstream batch job, within hours, daily or not.
pub fn estimate_recurring_spike(rates: &[f64], shape: &[f64], level: f64) -> f64 {
    let excess: Vec<f64> =
        rates.iter().zip(shape).map(|(rate, share)| rate - level * share).collect();
    let height = |hour: &[f64]| {
        let highest = hour.iter().copied().reduce(f64::max)?;
        Some(highest - median(hour.iter().copied())?.max(0.0))
    };
    let mut heights: Vec<f64> = excess.rchunks(BUCKETS_PER_HOUR).filter_map(height).collect();
    heights.sort_unstable_by(|a, b| b.total_cmp(a));
    // Smaller spikes are noise, which the backtest accounts for.
    heights
        .get(MIN_RECURRING_HOURS - 1)
        .filter(|&&height| height > 1.5 * level)
        .map_or(0.0, |height| 1.1 * height)
}

/// A single occurrence says little about its probability, especially in a short history.
fn remove_largest_spike(rates: &[f64], shape: &[f64]) -> Vec<f64> {
    let level = mean(rates.iter().copied()).unwrap_or(0.0);
    let excess = |at: usize| rates[at] - level * shape[at];
    let known = (0..rates.len()).filter(|&at| !rates[at].is_nan());
    let mut rates = rates.to_vec();
    if let Some(at) = known.max_by(|&a, &b| excess(a).total_cmp(&excess(b))) {
        let around = at.saturating_sub(BUCKETS_PER_HOUR)..(at + BUCKETS_PER_HOUR).min(rates.len());
        rates[around].fill(f64::NAN);
    }
    rates
}

/// The margin at which slots and overloads together cost least. Rare huge spikes are not worth
/// covering, and frequent ones are.
fn find_cheapest_margin(errors: &[f64], jitter: f64, costs: MarginCosts) -> f64 {
    let full = FULL_OVERLOAD + FULL_OVERLOAD_JITTER * jitter;
    let overload_cost = |overload: f64| match overload > 0.0 {
        true => {
            costs.overload * (overload / full).min(1.0)
                + OVERPROVISIONED_SHARE * costs.hours * overload.ln_1p()
        }
        false => 0.0,
    };
    let cost = |margin: f64| {
        let overload = |error: &f64| (1.0 + error) * costs.utilization / (1.0 + margin) - 1.0;
        costs.hours * margin.ln_1p()
            + mean(errors.iter().map(overload).map(overload_cost)).unwrap_or(0.0)
    };
    let margins = (0..80).map(|step| 1.02_f64.powi(step) - 1.0);
    let candidates = margins.map(|margin| (cost(margin), margin));
    candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |(_, margin)| margin)
}
