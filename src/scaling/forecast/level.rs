//! The level of a source's demand relative to its shape.

use super::history::BUCKETS_PER_HOUR;
use crate::scaling::model::stats::median;

/// The level shifts immediately when this many consecutive hours lie on one side of it.
pub const SHIFT_HOURS: usize = 6;
/// The jitter at which the last day and the last week count equally.
const WEEK_JITTER: f64 = 0.02;

/// Demand divided by shape for each hour, oldest first. NaN where the shape is near zero.
pub struct HourlyLevels(Vec<f64>);

impl HourlyLevels {
    /// Hours are counted back from the end, so the first few buckets may be left out.
    pub fn new(rates: &[f64], shape: &[f64]) -> Self {
        let hour = |(rates, shape): (&[f64], &[f64])| {
            let known = rates.iter().zip(shape).filter(|(rate, _)| !rate.is_nan());
            let (sum, shares) =
                known.fold((0.0, 0.0), |(a, b), (rate, share)| (a + rate, b + share));
            if shares > 0.05 * BUCKETS_PER_HOUR as f64 { sum / shares } else { f64::NAN }
        };
        Self(
            rates
                .rchunks_exact(BUCKETS_PER_HOUR)
                .zip(shape.rchunks_exact(BUCKETS_PER_HOUR))
                .rev()
                .map(hour)
                .collect(),
        )
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The level of the `hours` before the hour `end`. A median keeps spikes out of it.
    pub fn compute_level(&self, end: usize, hours: usize) -> Option<f64> {
        let last = |count: usize| self.0[end.saturating_sub(count)..end].iter().copied();
        let level = median(last(hours))?;
        if last(SHIFT_HOURS).any(f64::is_nan) {
            return Some(level);
        }
        Some(level.clamp(last(SHIFT_HOURS).reduce(f64::min)?, last(SHIFT_HOURS).reduce(f64::max)?))
    }

    pub fn compute_week_level(&self) -> Option<f64> {
        median(self.0.iter().rev().take(7 * 24).copied())
    }
}

/// The weight of a reading from a source with this `jitter`: 0.5 at a jitter of `half`.
pub fn compute_weight(jitter: f64, half: f64) -> f64 {
    1.0 / (1.0 + (jitter / half).powi(2))
}

/// One low day predicts little for a noisy source, so its level is raised towards the week's.
pub fn stabilize_level(level: f64, week_level: Option<f64>, jitter: f64) -> f64 {
    let below_week = week_level.map_or(0.0, |week| (week - level).max(0.0));
    level + (1.0 - compute_weight(jitter, WEEK_JITTER)) * below_week
}
