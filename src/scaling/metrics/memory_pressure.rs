//! Whether the TaskManagers are short of memory. Busy time then measures the garbage collector,
//! and sizing by it would be wrong in either direction.

use crate::scaling::model::{Hold, MemoryUse, Policy, Reason, Seconds};

#[derive(Debug, Default)]
pub struct MemoryPressure(MemoryUse);

impl MemoryPressure {
    /// A heap fills and empties between collections, so its use is averaged.
    pub fn record_usage(&mut self, policy: &Policy, usage: Option<MemoryUse>, seconds: Seconds) {
        let usage = usage.unwrap_or_default();
        let weight = (seconds / policy.metrics_window).min(1.0);
        let mean = |heap: f64| self.0.heap_usage.map_or(heap, |mean| mean + weight * (heap - mean));
        self.0 = MemoryUse { heap_usage: usage.heap_usage.map(mean), ..usage };
    }

    pub fn find_hold(&self, policy: &Policy) -> Option<Hold> {
        let checks = [
            (self.0.gc_pressure, policy.gc_pressure_threshold, "memory.gc-pressure.threshold"),
            (self.0.heap_usage, policy.heap_usage_threshold, "memory.heap-usage.threshold"),
        ];
        let (.., key) = checks
            .into_iter()
            .find(|(usage, threshold, _)| threshold.is_some() && usage > threshold)?;
        let message =
            format!("A TaskManager is past {key}. It needs more memory, not more subtasks.");
        Some(Hold::new(Reason::MemoryPressure, message))
    }
}
