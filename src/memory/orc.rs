//! ORC settings for a heap size. A writer checks its memory only at an interval of rows, and then
//! flushes if it holds more than a stripe. With large records it overflows between two checks.

use std::collections::BTreeMap;

use super::MIB;
use super::tracker::MemoryTracker;
use crate::scaling::Graph;

pub const ROWS: &str = "orc.rows.between.memory.checks";
pub const POOL: &str = "orc.memory.pool";
pub const STRIPE: &str = "orc.stripe.size";

const MIN_STRIPE_BYTES: f64 = MIB;

/// The user's settings for ORC writers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OrcConfig {
    /// Glob patterns of the writer vertices.
    pub writers: Vec<String>,
    pub applies: bool,
    /// Per subtask.
    pub open_files: u32,
    pub batch_rows: u32,
    pub record_size: Option<u64>,
    pub heap_share: f64,
    pub overhead_factor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OrcSettings {
    pub rows: u32,
    /// A share of the heap. Older versions of ORC give all of it to each thread.
    pub pool: f64,
    /// Bytes.
    pub stripe: u64,
}

impl Default for OrcSettings {
    /// ORC's defaults.
    fn default() -> Self {
        Self { rows: 5000, pool: 0.5, stripe: 64 << 20 }
    }
}

impl OrcSettings {
    pub fn tighten(self, other: Self) -> Self {
        Self {
            rows: self.rows.min(other.rows),
            pool: self.pool.min(other.pool),
            stripe: self.stripe.min(other.stripe),
        }
    }

    /// Whether these settings are sufficiently looser than `other` to justify a redeploy.
    pub fn relaxes(self, other: Self) -> bool {
        self.rows / 2 >= other.rows || self.stripe / 2 >= other.stripe
    }

    pub fn to_properties(self) -> BTreeMap<String, String> {
        let values = [self.rows.to_string(), self.pool.to_string(), self.stripe.to_string()];
        [ROWS, POOL, STRIPE].map(String::from).into_iter().zip(values).collect()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OrcEstimateError {
    #[error("No vertex matches orc.writers: {0:?}. A semicolon separates patterns.")]
    NoWriters(Vec<String>),
    #[error("Flink does not show its TaskManagers' heap.")]
    HeapUnknown,
    #[error("{0} is a source, so its record size cannot be measured. Set orc.record-size.")]
    WriterIsSource(String),
    #[error("The writers have read too few records to measure their size.")]
    TooFewRecords,
}

/// The writers on one TaskManager. Sizes are in bytes.
#[derive(Clone, Copy)]
pub struct OrcWriters<'a> {
    pub orc: &'a OrcConfig,
    pub heap: f64,
    pub record_size: f64,
    pub subtasks: u32,
}

impl<'a> OrcWriters<'a> {
    /// `writers` are vertex indexes, and `subtasks` is their maximum count on one TaskManager.
    pub fn estimate(
        orc: &'a OrcConfig,
        watch: &MemoryTracker,
        (graph, writers): (&Graph, &[usize]),
        subtasks: Option<u32>,
    ) -> Result<Self, OrcEstimateError> {
        if writers.is_empty() {
            return Err(OrcEstimateError::NoWriters(orc.writers.clone()));
        }
        let (subtasks, peaks) =
            subtasks.zip(watch.get_peaks()).ok_or(OrcEstimateError::HeapUnknown)?;
        let source = writers.iter().map(|&v| &graph.vertices()[v]).find(|it| it.is_source());
        if let (Some(source), None) = (source, orc.record_size) {
            return Err(OrcEstimateError::WriterIsSource(source.quote_name()));
        }
        let measured = watch.get_record_size().map(|(size, _)| size).into_iter();
        let record_size = measured.chain(orc.record_size.map(|size| size as f64)).reduce(f64::max);
        let record_size = record_size.ok_or(OrcEstimateError::TooFewRecords)?;
        Ok(Self { orc, heap: peaks.heap_limit, record_size, subtasks })
    }

    /// The settings to replace `current` with, if any. They are never looser than `loosest`.
    pub fn select_change(
        &self,
        current: OrcSettings,
        loosest: OrcSettings,
        may_relax: bool,
    ) -> Option<OrcSettings> {
        let advised = self.recommend_settings()?.tighten(loosest);
        match self.can_fit(current) {
            true => (may_relax && advised.relaxes(current)).then_some(advised),
            false if may_relax => Some(advised),
            false => Some(advised.tighten(current)).filter(|tighter| *tighter != current),
        }
    }

    pub fn count_files(&self) -> f64 {
        f64::from(self.subtasks) * f64::from(self.orc.open_files)
    }

    /// The bytes available to each open file.
    fn compute_file_budget(&self) -> f64 {
        self.heap * self.orc.heap_share / self.count_files()
    }

    /// The bytes of one file beyond a stripe: the open batch, and the full batches between checks.
    fn compute_unchecked_bytes(&self, rows: u32) -> f64 {
        let batch = f64::from(self.orc.batch_rows);
        self.record_size * batch * (1.0 + (f64::from(rows) / batch).ceil())
    }

    /// The peak bytes of all open files under `settings`.
    pub fn compute_peak_bytes(&self, settings: OrcSettings) -> f64 {
        let pooled = self.heap * settings.pool / f64::from(self.orc.open_files);
        self.count_files()
            * (pooled.min(settings.stripe as f64) + self.compute_unchecked_bytes(settings.rows))
    }

    pub fn can_fit(&self, settings: OrcSettings) -> bool {
        self.compute_peak_bytes(settings) <= self.heap * self.orc.heap_share
    }

    /// How many subtasks the heap can hold under `settings`.
    pub fn compute_max_subtasks(&self, settings: OrcSettings) -> u32 {
        (self.heap * self.orc.heap_share
            / Self { subtasks: 1, ..*self }.compute_peak_bytes(settings)) as u32
    }

    /// The heap that the tightest settings would need.
    pub fn compute_min_heap(&self) -> f64 {
        self.count_files() * (MIN_STRIPE_BYTES + self.compute_unchecked_bytes(1))
            / self.orc.heap_share
    }

    /// Never looser than ORC's defaults. `None` if no settings fit.
    pub fn recommend_settings(&self) -> Option<OrcSettings> {
        let (budget, defaults) = (self.compute_file_budget(), OrcSettings::default());
        let batch = f64::from(self.orc.batch_rows);
        let batches = ((budget - MIN_STRIPE_BYTES) / (self.record_size * batch)).floor() - 1.0;
        let rows = budget / (self.record_size * self.orc.overhead_factor);
        let rows = (rows.min(batches * batch) as u32).clamp(1, defaults.rows);
        // Half of the remainder stays free, so that slightly larger records cause no restart.
        let stripe = ((budget - self.compute_unchecked_bytes(rows)) / 2.0 / MIB).floor() * MIB;
        let pool = (self.orc.heap_share / f64::from(self.subtasks) * 1e4).floor().max(1.0) / 1e4;
        let settings = OrcSettings { rows, pool, stripe: stripe.max(MIN_STRIPE_BYTES) as u64 };
        (batches >= 1.0).then(|| settings.tighten(defaults))
    }
}
