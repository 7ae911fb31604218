//! The cost and the lag of a run. Day one is warm-up and is not scored.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::job::SimulatedJob;
use super::scenario::Scenario;
use super::{TICK, TICKS_PER_DAY};
use crate::input::{FileError, parse_file};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub rescales: u32,
    pub rescales_with_scale_down: u32,
    pub downtime_minutes: f64,
    pub slot_hours: f64,
    pub subtask_hours: f64,
    pub late_60s_minutes: f64,
    pub late_5min_minutes: f64,
    pub worst_lag_seconds: u32,
}

impl Scores {
    /// The row of an `incumbent.csv` that starts with this scenario, policy and interval, if the
    /// file exists and has one.
    pub fn read_baseline(file: &Path, key: [&str; 3]) -> Result<Option<Self>, FileError> {
        let find = |text: &str| -> csv::Result<_> {
            let mut reader = csv::Reader::from_reader(text.as_bytes());
            let header = reader.headers()?.clone();
            for record in reader.records() {
                let record = record?;
                if record.iter().take(key.len()).eq(key) {
                    return record.deserialize(Some(&header)).map(Some);
                }
            }
            Ok(None)
        };
        match file.exists() {
            true => parse_file(file, find),
            false => Ok(None),
        }
    }

    /// Each score with its label, rounded for reading.
    pub fn format_with_labels(&self) -> [(&'static str, String); 8] {
        // Formatting alone would round a half to the even digit.
        let tenths = |value: f64| format!("{:.1}", (value * 10.0).round() / 10.0);
        [
            ("Rescales", self.rescales.to_string()),
            ("Rescales with a scale-down", self.rescales_with_scale_down.to_string()),
            ("Minutes stopped", tenths(self.downtime_minutes)),
            ("Slot-hours", tenths(self.slot_hours)),
            ("Subtask-hours", tenths(self.subtask_hours)),
            ("Minutes over 60 s late", tenths(self.late_60s_minutes)),
            ("Minutes over 5 min late", tenths(self.late_5min_minutes)),
            ("Worst lag in seconds", self.worst_lag_seconds.to_string()),
        ]
    }
}

/// Sums in whole ticks, so that rounding errors do not accumulate.
#[derive(Default)]
pub(super) struct ScoreAccumulator {
    warm_up_ticks: u64,
    rescales: u32,
    scale_downs: u32,
    stopped_ticks: u64,
    slots: u64,
    subtasks: u64,
    late_60s: u64,
    late_5min: u64,
    worst_lag: f64,
}

impl ScoreAccumulator {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            warm_up_ticks: if scenario.has_warm_up() { TICKS_PER_DAY } else { 0 },
            ..Self::default()
        }
    }

    /// Counts the tick that just ended.
    pub fn record_tick(&mut self, job: &SimulatedJob) {
        if job.ticks() <= self.warm_up_ticks {
            return;
        }
        let (lag, parallelism) =
            (job.compute_max_lag(), job.parallelism().iter().map(|&count| u64::from(count)));
        self.stopped_ticks += u64::from(!job.is_running());
        self.slots += parallelism.clone().max().unwrap_or(0);
        self.subtasks += parallelism.sum::<u64>();
        self.late_60s += u64::from(lag > 60.0);
        self.late_5min += u64::from(lag > 300.0);
        self.worst_lag = self.worst_lag.max(lag);
    }

    /// Counts a rescale that is about to happen.
    pub fn record_rescale(&mut self, job: &SimulatedJob, parallelism: &[u32]) {
        if job.ticks() >= self.warm_up_ticks {
            self.rescales += 1;
            self.scale_downs +=
                u32::from(parallelism.iter().zip(job.parallelism()).any(|(new, old)| new < old));
        }
    }

    pub fn to_scores(&self) -> Scores {
        let minutes = |ticks: u64| ticks as f64 / (60.0 / TICK);
        let hours = |ticks: u64| ticks as f64 / (3600.0 / TICK);
        Scores {
            rescales: self.rescales,
            rescales_with_scale_down: self.scale_downs,
            downtime_minutes: minutes(self.stopped_ticks),
            slot_hours: hours(self.slots),
            subtask_hours: hours(self.subtasks),
            late_60s_minutes: minutes(self.late_60s),
            late_5min_minutes: minutes(self.late_5min),
            worst_lag_seconds: self.worst_lag as u32,
        }
    }
}
