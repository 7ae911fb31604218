//! Rates and memory pressure, computed from Flink's counters.

pub mod detail_schedule;
pub mod memory_pressure;
pub mod rate_tracker;
