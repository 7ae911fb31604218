//! The peaks of a job's memory usage and record size.

use std::collections::HashMap;

use crate::scaling::{MemoryBytes, MemoryUse, Observation, PeakTracker, Seconds};

/// Flink counts bytes per buffer, so record size is measured over this many records per subtask.
const MIN_RECORDS: f64 = 20.0;

#[derive(Debug, Default)]
pub struct MemoryTracker {
    /// How long the peaks have been tracked.
    pub tracked_seconds: Seconds,
    /// The mean share of time that the worst TaskManager spent collecting garbage.
    pub gc_pressure: f64,
    heap_limit: Option<f64>,
    /// Heap, metaspace and managed memory.
    peaks: [PeakTracker; 3],
    records: Option<Box<RecordSizeTracker>>,
}

#[derive(Debug, Default)]
struct RecordSizeTracker {
    peak: PeakTracker,
    latest: f64,
    tracked_seconds: Seconds,
    run: u64,
    /// Each writer's byte and record counters when its record size was last measured.
    last_counters: HashMap<usize, (f64, f64)>,
}

impl MemoryTracker {
    /// Records a sample that covers `seconds`. GC pressure is averaged over `recent`, and peaks are
    /// kept for one to two `window`s.
    pub fn record_usage(
        &mut self,
        usage: MemoryUse,
        seconds: Seconds,
        recent: Seconds,
        window: Seconds,
    ) {
        if let Some(pressure) = usage.gc_pressure {
            self.gc_pressure += (seconds / recent).min(1.0) * (pressure - self.gc_pressure);
        }
        let Some(MemoryBytes { heap_limit, heap, metaspace, managed }) = usage.bytes else {
            return;
        };
        for (peak, used) in self.peaks.iter_mut().zip([heap, metaspace, managed]) {
            peak.record(used, seconds, window);
        }
        (self.heap_limit, self.tracked_seconds) =
            (Some(heap_limit), self.tracked_seconds + seconds);
    }

    /// Measures the records that `writers` have read since they were last measured.
    pub fn measure_record_size(
        &mut self,
        observation: &Observation,
        writers: &[usize],
        seconds: Seconds,
        window: Seconds,
    ) {
        let records = self.records.get_or_insert_default();
        if std::mem::replace(&mut records.run, observation.run) != observation.run {
            records.last_counters.clear();
        }
        let sizes = writers.iter().filter_map(|&v| {
            let (current, previous) =
                (&observation.counters[v], records.last_counters.entry(v).or_default());
            let (bytes, count) = (current.bytes_in - previous.0, current.records_in - previous.1);
            let min_count = MIN_RECORDS * f64::from(observation.graph.vertices()[v].parallelism);
            (count >= min_count && bytes > 0.0).then(|| {
                *previous = (current.bytes_in, current.records_in);
                bytes / count
            })
        });
        // A writer without input keeps its last measured record size.
        records.latest = sizes.reduce(f64::max).unwrap_or(records.latest);
        if records.latest > 0.0 {
            records.peak.record(records.latest, seconds, window);
            records.tracked_seconds += seconds;
        }
    }

    /// The current heap limit, with the peak usage.
    pub fn get_peaks(&self) -> Option<MemoryBytes> {
        let [heap, metaspace, managed] = self.peaks.each_ref().map(PeakTracker::get_max);
        Some(MemoryBytes { heap_limit: self.heap_limit?, heap, metaspace, managed })
    }

    /// The peak record size, and how long it has been tracked.
    pub fn get_record_size(&self) -> Option<(f64, Seconds)> {
        let records = self.records.as_ref().filter(|records| records.latest > 0.0)?;
        Some((records.peak.get_max(), records.tracked_seconds))
    }
}
