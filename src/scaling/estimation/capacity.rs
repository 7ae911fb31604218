//! Estimates a vertex's capacity at any parallelism from the parallelisms that it has run at.
//!
//! Capacity is the rate of one subtask divided by the input share of the most loaded subtask.

use serde::{Deserialize, Serialize};

use crate::scaling::model::stats::ratio;
use crate::scaling::model::{Alignment, Policy, Seconds, SubtaskLoad};

/// Costs are averaged over this many metrics windows. The mean is weighted by records, so peak
/// hours dominate, and the fixed overhead of off-peak hours has little effect.
const AVERAGING_WINDOWS: f64 = 24.0;
/// A cost this far above the mean is a change in the job, not noise.
const COST_CHANGE_FACTOR: f64 = 1.15;
/// A cost this far above it, near saturation, is more than noise.
const MIN_SATURATION_PENALTY: f64 = 1.04;
/// Imbalance up to this factor is random, and does not grow with parallelism as a hot key's does.
const MAX_RANDOM_SKEW: f64 = 1.05;
/// Prevents one noisy step between low parallelisms from being interpreted as contention.
const CONTENTION_PRIOR: f64 = 25.0;
/// A scale-up that adds less than this share of the expected capacity is ineffective, as when the
/// vertex waits for an external system. That may change, so the result expires.
const MIN_GAIN: f64 = 0.1;
const INEFFECTIVE_TTL: Seconds = 6.0 * 3600.0;
/// How long a measurement stays valid unless it is renewed.
const MEASUREMENT_TTL: Seconds = 14.0 * 86_400.0;

/// Records and busy time, summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BusyTimeTotals {
    pub records: f64,
    pub busy: Seconds,
    pub seconds: Seconds,
}

impl BusyTimeTotals {
    /// Busy seconds per record.
    fn cost(&self) -> Option<f64> {
        (self.records >= 1.0).then(|| (self.busy / self.records).max(1e-9))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    /// The parallelism that `totals` was measured at.
    #[serde(rename = "size")]
    parallelism: u32,
    #[serde(rename = "tally")]
    totals: BusyTimeTotals,
    /// The parallelism and cost before the last rescale, until a full metrics window after it.
    before: Option<(u32, f64)>,
    /// Least-squares sums for c in cost(p) = cost(1) * (1 + c * (p - 1)), one point a rescale.
    contention: (f64, f64),
    /// A parallelism, and the ratio of the busiest subtask to the mean at it.
    skew: Option<(u32, f64)>,
    /// The lowest recent parallelism, and when it was last observed.
    smallest: Option<(u32, Seconds)>,
    /// A source's cost derived from its throughput while it was behind, and when it was measured.
    #[serde(rename = "flatOut")]
    saturated_cost: Option<(f64, Seconds)>,
    /// The factor on the cost per record near saturation, and when it was measured.
    #[serde(rename = "sag")]
    saturation_penalty: Option<(f64, Seconds)>,
    /// When the scale-up to `parallelism` was found to be ineffective.
    #[serde(rename = "futileAt")]
    ineffective_at: Option<Seconds>,
    /// The last rescale at least halved the parallelism, and the cost per record did not rise.
    #[serde(rename = "shrinksEvenly")]
    pub scales_down_linearly: bool,
}

impl Capacity {
    pub fn record_sample(
        &mut self,
        parallelism: u32,
        sample: BusyTimeTotals,
        window: Seconds,
        now: Seconds,
    ) {
        if parallelism != self.parallelism {
            self.before = self.cost(window).map(|cost| (self.parallelism, cost));
            (self.parallelism, self.totals, self.ineffective_at) =
                (parallelism, BusyTimeTotals::default(), None);
        }
        self.saturated_cost = self.saturated_cost.filter(|(_, at)| now - at < MEASUREMENT_TTL);
        self.saturation_penalty =
            self.saturation_penalty.filter(|(_, at)| now - at < MEASUREMENT_TTL);
        self.ineffective_at = self.ineffective_at.filter(|at| now - at < INEFFECTIVE_TTL);
        if self.smallest.is_none_or(|(min, at)| parallelism <= min || now - at > MEASUREMENT_TTL) {
            self.smallest = Some((parallelism, now));
        }
        // An idle vertex gives no cost information, and must not decay the totals.
        if sample.records <= 0.0 {
            return;
        }
        let decay = (-sample.seconds / (AVERAGING_WINDOWS * window)).exp();
        self.totals = BusyTimeTotals {
            records: decay * self.totals.records + sample.records,
            busy: decay * self.totals.busy + sample.busy,
            seconds: self.totals.seconds + sample.seconds,
        };
        if self.totals.seconds < window {
            return;
        }
        if let Some(((parallelism_before, cost_before), cost)) =
            self.before.take().zip(self.totals.cost())
        {
            let growth = (cost / cost_before).clamp(0.25, 4.0);
            self.scales_down_linearly = 2 * parallelism <= parallelism_before && growth < 1.1;
            let x = f64::from(parallelism) - 1.0 - growth * (f64::from(parallelism_before) - 1.0);
            let (xy, xx) = self.contention;
            self.contention = (0.8 * xy + x * (growth - 1.0), 0.8 * xx + x * x);
        }
    }

    /// Resets the mean when two consecutive intervals show a changed cost. A higher cost is
    /// accepted only from a busy vertex, as an idle one's is mostly overhead. A slightly higher
    /// cost near saturation is stored separately, because it recurs at that utilization.
    pub fn detect_cost_change(
        &mut self,
        intervals: [BusyTimeTotals; 2],
        window: Seconds,
        now: Seconds,
    ) {
        let [a, b] = intervals;
        let Some((mean_cost, (cost_a, cost_b))) = self.cost(window).zip(a.cost().zip(b.cost()))
        else {
            return;
        };
        let (min, max) = (cost_a.min(cost_b) / mean_cost, cost_a.max(cost_b) / mean_cost);
        let busiest = a.busy.min(b.busy) * self.skew() / (a.seconds * f64::from(self.parallelism));
        if let Some((parallelism_before, cost_before)) = self.before.filter(|_| busiest > 0.8) {
            let expected_gain = f64::from(self.parallelism) / f64::from(parallelism_before) - 1.0;
            let actual_gain = (1.0 + expected_gain) * cost_before / cost_a.min(cost_b) - 1.0;
            if expected_gain > 0.1 && actual_gain < MIN_GAIN * expected_gain {
                self.ineffective_at = Some(now);
            }
        } else if max * COST_CHANGE_FACTOR < 1.0 {
            self.ineffective_at = None;
        }
        if (min > COST_CHANGE_FACTOR && busiest > 0.5) || max < 0.5 {
            self.totals.records = a.records + b.records;
            self.totals.busy = a.busy + b.busy;
            self.totals.seconds = self.totals.seconds.max(window);
        } else if min > MIN_SATURATION_PENALTY && busiest > 0.9 {
            self.saturation_penalty = Some((
                self.saturation_penalty
                    .map_or(min, |(saturation_penalty, _)| saturation_penalty.max(min)),
                now,
            ));
        }
    }

    /// Busy time underestimates the cost of a source that waits for its fetches. While it is
    /// behind, all time that is not back-pressured is work, and `sample` counts it as busy.
    pub fn record_saturated_cost(&mut self, sample: BusyTimeTotals, window: Seconds, now: Seconds) {
        let Some((cost, mean_cost)) = sample.cost().zip(self.cost(window)) else { return };
        let uncontended =
            cost / self.skew() / compute_slowdown(self.contention(), self.parallelism);
        self.saturated_cost =
            (cost / self.skew() > COST_CHANGE_FACTOR * mean_cost).then_some((uncontended, now));
    }

    pub fn record_skew(&mut self, parallelism: u32, detail: SubtaskLoad) {
        // Among nearly idle subtasks the busiest is whichever last ran a timer.
        let Some(skew) = ratio(detail.busiest, detail.mean)
            .filter(|_| detail.mean * f64::from(parallelism) > 0.1 && detail.busiest > 0.1)
        else {
            return;
        };
        let earlier =
            self.skew.filter(|&(at, _)| at == parallelism).map_or(skew, |(_, earlier)| earlier);
        self.skew = Some((
            parallelism,
            skew.max((skew + earlier) / 2.0).clamp(1.0, f64::from(parallelism)),
        ));
    }

    /// The last measured ratio of the busiest subtask to the mean.
    pub fn skew(&self) -> f64 {
        self.skew.map_or(1.0, |(_, skew)| skew)
    }

    /// Whether a recent scale-up to `parallelism` was ineffective.
    pub fn is_ineffective_beyond(&self, parallelism: u32) -> bool {
        self.ineffective_at.is_some() && self.parallelism == parallelism
    }

    /// Whether a full metrics window has been observed at `parallelism`.
    pub fn is_measured_at(&self, parallelism: u32, window: Seconds) -> bool {
        self.parallelism == parallelism && self.totals.seconds >= window
    }

    pub fn get_min_recent_parallelism(&self) -> Option<u32> {
        self.smallest.map(|(parallelism, _)| parallelism)
    }

    /// `None` until the vertex has been observed to process records.
    pub fn build_curve(
        &self,
        partition_count: Option<u32>,
        policy: &Policy,
    ) -> Option<CapacityCurve> {
        let contention = self.contention();
        let cost =
            self.cost(policy.metrics_window)? / compute_slowdown(contention, self.parallelism);
        let cost = cost
            * self.saturation_penalty.map_or(1.0, |(saturation_penalty, _)| saturation_penalty);
        let cost = self.saturated_cost.map_or(cost, |(saturated_cost, _)| saturated_cost.max(cost));
        let aligned = partition_count.filter(|_| policy.alignment != Alignment::Off);
        let prefers_divisors = policy.alignment == Alignment::EvenlySpread;
        let mut curve = CapacityCurve {
            cost,
            contention,
            partition_count: aligned,
            prefers_divisors,
            imbalance: 1.0,
            hot_share: 0.0,
        };
        if let Some((parallelism, skew)) = self.skew.filter(|&(parallelism, _)| parallelism > 1) {
            let (even, max_share) =
                (compute_even_share(aligned, parallelism), skew / f64::from(parallelism));
            curve.imbalance = (max_share / even).max(1.0);
            // Where records are not dealt out by key, imbalance comes from slow machines.
            if partition_count.is_some() && curve.imbalance > MAX_RANDOM_SKEW {
                curve.imbalance = MAX_RANDOM_SKEW;
                curve.hot_share = (max_share / MAX_RANDOM_SKEW - even) / (1.0 - even);
            }
        }
        Some(curve)
    }

    fn contention(&self) -> f64 {
        (self.contention.0 / (self.contention.1 + CONTENTION_PRIOR)).max(0.0)
    }

    /// The cost at `self.parallelism`: from predicted to measured over one metrics window.
    fn cost(&self, window: Seconds) -> Option<f64> {
        let contention = self.contention();
        let predicted = self.before.map(|(parallelism, cost)| {
            cost * compute_slowdown(contention, self.parallelism)
                / compute_slowdown(contention, parallelism)
        });
        let weight = (self.totals.seconds / window).min(1.0);
        match (self.totals.cost(), predicted) {
            (Some(measured), Some(predicted)) => Some(predicted + weight * (measured - predicted)),
            (measured, predicted) => measured.or(predicted),
        }
    }
}

/// The most loaded subtask's share when partitions or key groups are assigned evenly.
pub fn compute_even_share(partition_count: Option<u32>, parallelism: u32) -> f64 {
    match partition_count {
        Some(partition_count) => {
            f64::from(partition_count.div_ceil(parallelism)) / f64::from(partition_count)
        }
        None => 1.0 / f64::from(parallelism),
    }
}

fn compute_slowdown(contention: f64, parallelism: u32) -> f64 {
    1.0 + contention * (f64::from(parallelism) - 1.0)
}

/// Records per second at each parallelism, with the busiest subtask busy all the time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CapacityCurve {
    cost: f64,
    contention: f64,
    partition_count: Option<u32>,
    /// The parallelism should divide `partition_count`.
    prefers_divisors: bool,
    imbalance: f64,
    hot_share: f64,
}

impl CapacityCurve {
    pub fn compute_capacity(&self, parallelism: u32) -> f64 {
        let share = self.imbalance
            * (self.hot_share
                + (1.0 - self.hot_share) * compute_even_share(self.partition_count, parallelism));
        1.0 / (self.cost * compute_slowdown(self.contention, parallelism) * share.min(1.0))
    }

    /// The lowest parallelism above `parallelism`, up to `max`, that lowers the largest subtask
    /// share.
    pub fn find_next_parallelism(&self, parallelism: u32, max: u32) -> Option<u32> {
        let Some(partition_count) = self.partition_count else {
            return (parallelism < max).then(|| parallelism + 1);
        };
        let next_effective = (partition_count > parallelism)
            .then(|| partition_count.div_ceil(partition_count.div_ceil(parallelism) - 1))?;
        let divisor = || {
            (next_effective..=max.min(partition_count))
                .find(|&next| partition_count.is_multiple_of(next))
        };
        self.prefers_divisors
            .then(divisor)
            .flatten()
            .or((next_effective <= max).then_some(next_effective))
    }
}
