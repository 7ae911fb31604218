//! Two weeks of a source's demand, in buckets of ten minutes.
//!
//! A bucket holds the rate that would have kept up with it: its mean, or more if it had bursts.
//! With another `forecast.period`, every length here scales along.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::deltas::DeltaQueue;
use crate::scaling::model::Seconds;

/// Buckets in a period.
pub const BUCKETS_PER_DAY: usize = 144;
pub const BUCKETS_PER_HOUR: usize = BUCKETS_PER_DAY / 24;
pub const MAX_BUCKETS: usize = 14 * BUCKETS_PER_DAY;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DemandHistory {
    bucket_seconds: Seconds,
    /// The bucket being filled, counted from the Unix epoch.
    open: i64,
    #[serde(skip)]
    accumulator: OpenBucket,
    /// Oldest first, ending just before `open`.
    #[serde(with = "as_rates")]
    buckets: DeltaQueue,
}

#[derive(Clone, Debug, Default)]
struct OpenBucket {
    records: f64,
    seconds: Seconds,
    burst_rate: f64,
}

impl DemandHistory {
    /// Closes the buckets that ended before `now`.
    pub fn advance(&mut self, period: Seconds, now: Seconds) {
        let bucket_seconds = period / BUCKETS_PER_DAY as f64;
        let open = (now / bucket_seconds).floor() as i64;
        let elapsed_buckets = open.saturating_sub(self.open);
        if bucket_seconds != self.bucket_seconds
            || elapsed_buckets.unsigned_abs() > MAX_BUCKETS as u64
        {
            *self = Self { bucket_seconds, open, ..Self::default() };
            return;
        }
        // After the clock has gone back, the open bucket stays open until it has caught up.
        for _ in 0..elapsed_buckets {
            let OpenBucket { records, seconds, burst_rate } = std::mem::take(&mut self.accumulator);
            let is_observed = seconds >= 0.25 * bucket_seconds;
            let rate = if is_observed { (records / seconds).max(burst_rate) } else { f64::NAN };
            self.retain_newest(MAX_BUCKETS - 1);
            if is_observed || self.len() > 0 {
                self.buckets.push(EncodedRate::new(rate).0);
            }
            self.open += 1;
        }
    }

    /// Adds the `seconds` before `end`, which may lie in several buckets.
    pub fn record(
        &mut self,
        period: Seconds,
        end: Seconds,
        seconds: Seconds,
        rate: f64,
        burst_rate: f64,
    ) {
        let width = period / BUCKETS_PER_DAY as f64;
        let parts = (seconds / width).ceil().clamp(1.0, BUCKETS_PER_DAY as f64);
        for part in (0..parts as u32).rev() {
            self.advance(period, end - (f64::from(part) + 0.5) * seconds / parts);
            self.accumulator.records += rate * seconds / parts;
            self.accumulator.seconds += seconds / parts;
            self.accumulator.burst_rate = self.accumulator.burst_rate.max(burst_rate);
        }
    }

    pub fn bucket_seconds(&self) -> Seconds {
        self.bucket_seconds
    }

    /// The history as it was while an earlier bucket was open.
    pub fn truncate_at(&self, open: i64) -> Self {
        let later = usize::try_from(self.open.saturating_sub(open)).unwrap_or(0);
        let buckets = self
            .buckets
            .get_newest(self.len())
            .into_iter()
            .take(self.len().saturating_sub(later))
            .collect();
        Self { open, buckets, accumulator: OpenBucket::default(), ..*self }
    }

    pub fn open_bucket(&self) -> i64 {
        self.open
    }

    pub fn len(&self) -> usize {
        self.buckets.len()
    }

    /// The last `count` closed buckets at most, oldest first.
    pub fn iter_newest(
        &self,
        count: usize,
    ) -> impl DoubleEndedIterator<Item = f64> + ExactSizeIterator {
        self.buckets.get_newest(count).into_iter().map(|code| EncodedRate(code).get())
    }

    pub fn retain_newest(&mut self, count: usize) {
        self.buckets.retain_newest(count);
    }
}

mod as_rates {
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::scaling::forecast::deltas::DeltaQueue;
    use crate::scaling::forecast::history::EncodedRate;

    pub fn serialize<S: Serializer>(codes: &DeltaQueue, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(codes.get_newest(codes.len()).into_iter().map(EncodedRate))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<DeltaQueue, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(|EncodedRate(code)| code).collect())
    }
}

/// A rate as its logarithm in at most four digits, to within a quarter of a percent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Option<u16>", into = "Option<u16>")]
struct EncodedRate(u16);

impl EncodedRate {
    const STEPS: f64 = 200.0;
    const UNIT: f64 = 0.001;
    const UNKNOWN: u16 = 10_000;

    fn new(rate: f64) -> Self {
        let code = ((rate / Self::UNIT).ln_1p() * Self::STEPS).round() as u16;
        (!rate.is_nan()).then_some(code).into()
    }

    /// NaN if nothing was observed.
    fn get(self) -> f64 {
        static RATES: LazyLock<Vec<f64>> = LazyLock::new(|| {
            let rate = |code| (f64::from(code) / EncodedRate::STEPS).exp_m1() * EncodedRate::UNIT;
            (0..EncodedRate::UNKNOWN).map(rate).chain([f64::NAN]).collect()
        });
        RATES[usize::from(self.0)]
    }
}

impl From<Option<u16>> for EncodedRate {
    fn from(code: Option<u16>) -> Self {
        Self(code.map_or(Self::UNKNOWN, |code| code.min(Self::UNKNOWN - 1)))
    }
}

impl From<EncodedRate> for Option<u16> {
    fn from(EncodedRate(code): EncodedRate) -> Self {
        (code != EncodedRate::UNKNOWN).then_some(code)
    }
}
