//! A vertex's parallelism changes and lags, for reports. No decision depends on them.

use serde::{Deserialize, Serialize};

use crate::scaling::forecast::history::{BUCKETS_PER_DAY, MAX_BUCKETS};
use crate::scaling::model::{Cause, Policy, Seconds};

const MAX_CHANGES: usize = 60;
const MAX_LAGS: usize = 240;
/// A lower lag is normal for records in flight.
const MIN_RECORDED_LAG: Seconds = 10.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    /// Its input vertices, so that the journal can be read without querying Flink.
    pub inputs: Vec<usize>,
    #[serde(rename = "pieces")]
    pub partition_count: Option<u32>,
    pub slot_group: usize,
    /// Oldest first, from the first observed parallelism or the oldest retained change.
    pub changes: Vec<ParallelismChange>,
    /// The start of each bucket in which a source lagged, and its longest lag.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lags: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParallelismChange {
    pub at: u32,
    #[serde(rename = "size")]
    pub parallelism: u32,
    /// Absent if Tidemark did not decide it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Its capacity in records per second, as predicted beforehand and as measured afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicted: Option<f32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<f32>,
}

impl Journal {
    pub fn record_lag(&mut self, policy: &Policy, lag: Seconds, now: Seconds) {
        let bucket = (now - now % (policy.forecast_period / BUCKETS_PER_DAY as f64)) as u32;
        match self.lags.last_mut() {
            _ if lag < MIN_RECORDED_LAG => {}
            Some((at, max_lag)) if *at == bucket => *max_lag = (*max_lag).max(lag as u32),
            _ => self.lags.push((bucket, lag as u32)),
        }
        self.retain_newest(MAX_BUCKETS);
    }

    /// Keeps the share of its entries that `buckets` is of a full history.
    pub fn retain_newest(&mut self, buckets: usize) {
        let excess =
            |len: usize, max_len: usize| len.saturating_sub(max_len * buckets / MAX_BUCKETS);
        self.changes.drain(..excess(self.changes.len(), MAX_CHANGES));
        self.lags.drain(..excess(self.lags.len(), MAX_LAGS));
    }
}
