//! The shape that a source's demand repeats from day to day and from week to week.
//!
//! Each past bucket's shape is computed from the *other* days. This leave-one-out validation
//! selects the smoothing and the weight of last week, and measures the error.

use super::history::{BUCKETS_PER_DAY, BUCKETS_PER_HOUR};
use crate::scaling::model::stats::{mean, median, ratio};

/// How many buckets past the history the shape reaches.
pub const HORIZON: usize = BUCKETS_PER_DAY + 4 * BUCKETS_PER_HOUR;
const WEEK: usize = 7 * BUCKETS_PER_DAY;
/// Buckets on either side that may be averaged.
const SMOOTHING_RADII: [usize; 4] = [0, 2, 6, 24];
const LAST_WEEK_WEIGHTS: [f64; 3] = [0.0, 0.45, 0.8];
/// Last week is a single sample, so it must clearly outperform the daily shape.
const LAST_WEEK_PENALTY: f64 = 1.03;

/// Demand relative to its level, for each bucket of `history` and then `HORIZON` more.
pub fn fit_shape(history: &[f64]) -> Option<Vec<f64>> {
    let known = history.iter().filter(|rate| !rate.is_nan()).count();
    if history.len() < BUCKETS_PER_DAY || known < BUCKETS_PER_DAY * 3 / 4 {
        return None;
    }
    let levels = compute_day_levels(history)?;
    let relative: Vec<f64> =
        history.iter().zip(&levels).map(|(rate, level)| rate / level).collect();
    let daily = compute_daily_shape(&relative);
    let weekly = compute_weekly_shape(history);

    let mut best: Option<(f64, Vec<f64>)> = None;
    for radius in SMOOTHING_RADII {
        let daily = smooth_values(&daily, radius);
        let weekly = weekly.as_ref().map(|weekly| smooth_values(weekly, radius.max(1)));
        for weight in LAST_WEEK_WEIGHTS {
            let (shape, penalty) = match &weekly {
                _ if weight == 0.0 => (daily.clone(), 1.0),
                Some(weekly) => (blend_shapes(&daily, weekly, weight), LAST_WEEK_PENALTY),
                None => continue,
            };
            let error = penalty * compute_error(history, &shape);
            if best.as_ref().is_none_or(|(min_error, _)| error < *min_error) {
                best = Some((error, shape));
            }
        }
    }
    let (_, mut shape) = best?;
    fill_gaps(&mut shape);
    Some(shape)
}

/// For each bucket, the mean of its day, with days counted back from the newest bucket. A day with
/// gaps uses the next day's mean.
fn compute_day_levels(history: &[f64]) -> Option<Vec<f64>> {
    let overall = mean(history.iter().copied()).filter(|&level| level > 0.0)?;
    let mut level = overall;
    let mut levels = Vec::with_capacity(history.len());
    for day in history.rchunks(BUCKETS_PER_DAY) {
        if day.iter().filter(|rate| !rate.is_nan()).count() >= BUCKETS_PER_DAY * 9 / 10 {
            level = mean(day.iter().copied())?.max(0.01 * overall);
        }
        levels.extend(std::iter::repeat_n(level, day.len()));
    }
    levels.reverse();
    Some(levels)
}

/// The median of the same time on the other days.
fn compute_daily_shape(relative: &[f64]) -> Vec<f64> {
    let mut shape = vec![f64::NAN; relative.len() + HORIZON];
    let mut days = Vec::new();
    for time in 0..BUCKETS_PER_DAY {
        days.clear();
        days.extend(
            relative.iter().skip(time).step_by(BUCKETS_PER_DAY).filter(|rate| !rate.is_nan()),
        );
        days.sort_unstable_by(f64::total_cmp);
        for bucket in (time..shape.len()).step_by(BUCKETS_PER_DAY) {
            let own = relative.get(bucket).and_then(|own| days.iter().position(|day| day == own));
            shape[bucket] = match days.len() {
                0 => f64::NAN,
                // One day cannot show whether a spike recurs, so the local median is used.
                1 => {
                    let observed = (time..relative.len())
                        .step_by(BUCKETS_PER_DAY)
                        .find(|&at| !relative[at].is_nan());
                    observed.and_then(|at| compute_local_median(relative, at)).unwrap_or(f64::NAN)
                }
                _ => compute_median_without(&days, own),
            };
        }
    }
    shape
}

fn compute_local_median(values: &[f64], at: usize) -> Option<f64> {
    let radius = BUCKETS_PER_HOUR.min(at).min(values.len() - 1 - at);
    median(values[at - radius..=at + radius].iter().copied())
}

/// The median of `sorted` without one element. If the two middle values differ widely, the lower is
/// used: a load on only half of the days does not count as recurring.
fn compute_median_without(sorted: &[f64], without: Option<usize>) -> f64 {
    let count = sorted.len() - usize::from(without.is_some());
    let at =
        |rank: usize| sorted[rank + usize::from(without.is_some_and(|excluded| rank >= excluded))];
    let (low, high) = (at((count - 1) / 2), at(count / 2));
    if high > 1.3 * low { low } else { (low + high) / 2.0 }
}

/// Demand a week earlier, relative to a typical day. `None` until two days can test it.
fn compute_weekly_shape(history: &[f64]) -> Option<Vec<f64>> {
    if history.len() < WEEK + BUCKETS_PER_DAY {
        return None;
    }
    let earlier = &history[..(history.len() + HORIZON - WEEK).max(WEEK)];
    let level =
        median(earlier.rchunks(BUCKETS_PER_DAY).filter_map(|day| mean(day.iter().copied())))?;
    let week_before = |bucket: usize| ratio(history[bucket.checked_sub(WEEK)?], level);
    Some(
        (0..history.len() + HORIZON)
            .map(|bucket| week_before(bucket).unwrap_or(f64::NAN))
            .collect(),
    )
}

fn blend_shapes(daily: &[f64], weekly: &[f64], weight: f64) -> Vec<f64> {
    // Last week may have had a spike or an outage of its own.
    let mix = |(&day, &week): (&f64, &f64)| match week.is_nan() {
        true => day,
        false => day + weight * (week.min(2.0 * day + 0.5).max(0.25 * day) - day),
    };
    daily.iter().zip(weekly).map(mix).collect()
}

/// A moving mean that leaves missing values missing.
fn smooth_values(values: &[f64], radius: usize) -> Vec<f64> {
    let mut running = vec![(0.0, 0.0)];
    running.extend(values.iter().scan((0.0, 0.0), |(sum, count), value| {
        if !value.is_nan() {
            (*sum, *count) = (*sum + value, *count + 1.0);
        }
        Some((*sum, *count))
    }));
    let smoothed = |(at, value): (usize, &f64)| {
        let (from, to) =
            (running[at.saturating_sub(radius)], running[(at + radius + 1).min(values.len())]);
        if value.is_nan() { f64::NAN } else { ((to.0 - from.0) / (to.1 - from.1)).max(0.0) }
    };
    values.iter().enumerate().map(smoothed).collect()
}

/// The absolute error over the last week, each day scaled to the level of the one before it.
fn compute_error(history: &[f64], shape: &[f64]) -> f64 {
    let from = history.len().saturating_sub(WEEK + BUCKETS_PER_DAY);
    let days = history[from..]
        .rchunks(BUCKETS_PER_DAY)
        .zip(shape[from..history.len()].rchunks(BUCKETS_PER_DAY))
        .rev();
    let (mut total, mut level) = (0.0, None);
    for (rates, shape) in days {
        let known = || rates.iter().zip(shape).filter(|(rate, share)| !(*rate + *share).is_nan());
        let (sum, shares) = known().fold((0.0, 0.0), |(a, b), (rate, share)| (a + rate, b + share));
        let own = ratio(sum, shares);
        if let Some(level) = level.or(own) {
            total += known().map(|(rate, share)| (rate - level * share).abs()).sum::<f64>();
        }
        level = own.filter(|_| rates.len() == BUCKETS_PER_DAY).or(level);
    }
    total
}

/// An unobserved time of day gets the higher of its two neighbouring values.
fn fill_gaps(shape: &mut [f64]) {
    let mut at = 0;
    while let Some(start) = shape[at..].iter().position(|share| share.is_nan()).map(|n| at + n) {
        at = shape[start..]
            .iter()
            .position(|share| !share.is_nan())
            .map_or(shape.len(), |n| start + n);
        let sides = [start.checked_sub(1), Some(at)].map(|side| shape.get(side?).copied());
        let higher = sides.into_iter().flatten().reduce(f64::max).unwrap_or(1.0);
        shape[start..at].fill(higher);
    }
}
