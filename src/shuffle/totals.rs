//! The totals of one producer Job. Each index is counted once, however many pods ran it.

use super::job::{BatchJob, JobResult};
use super::report::{self, ProducerReport, SizesError};
use crate::api::shuffle::ProducerTotals;

impl ProducerTotals {
    pub fn new(name: &str, job: &BatchJob) -> Self {
        let (name, uid) = (name.into(), job.uid.clone());
        Self { name, uid, completions: job.completions, ..Self::default() }
    }

    pub fn has_counted(&self, index: u32) -> bool {
        self.counted.0.get(index as usize / 8).is_some_and(|bits| bits & (1 << (index % 8)) != 0)
    }

    /// `messages` are from the succeeded pods of `index`. One that is not a JSON object may be a
    /// sidecar's.
    pub fn count_index(&mut self, index: u32, messages: &[String], partitions: u32) {
        if self.has_counted(index) {
            return;
        }
        let (bits, byte) = (&mut self.counted.0, index as usize / 8);
        bits.resize(bits.len().max(byte + 1), 0);
        bits[byte] |= 1 << (index % 8);
        let objects = messages.iter().filter(|message| message.trim_start().starts_with('{'));
        let parsed: Vec<_> =
            objects.map(|message| report::parse_report(message, partitions)).collect();
        let mut reports = parsed.iter().flatten();
        let cause = match (reports.next(), parsed.iter().find_map(|result| result.as_ref().err())) {
            (Some(first), _) if reports.any(|other| other != first) => {
                "it left several reports that differ"
            }
            (Some(report), _) => return self.record_report(index, report),
            (None, Some(error)) => &error.to_string(),
            (None, None) if messages.is_empty() => {
                "it left no termination message, or its pod was deleted"
            }
            (None, None) => "the termination message is not a JSON object",
        };
        self.problem.get_or_insert(format!("index {index}: {cause}. Its output counts as unknown"));
    }

    fn record_report(&mut self, index: u32, report: &ProducerReport) {
        self.add_report(report);
        match &report.sizes {
            Err(SizesError::TooMany(count)) => self.too_many_partitions = Some(*count),
            Err(cause) if self.problem.is_none() => {
                self.problem = Some(format!("index {index}: {cause}. Only its bytes count"));
            }
            _ => {}
        }
    }

    fn add_report(&mut self, report: &ProducerReport) {
        // Welford's update, which keeps its precision when large reports are nearly equal.
        let (bytes, before) = (report.bytes as f64, self.mean());
        self.reports = self.reports.saturating_add(1);
        self.bytes = self.bytes.saturating_add(report.bytes);
        if let Some((before, after)) = before.zip(self.mean()) {
            self.squares += (bytes - before) * (bytes - after);
        }
        if let Ok(Some(sizes)) = &report.sizes {
            let previous = self.group_sums().chain(std::iter::repeat(0.0));
            let sums = sizes.iter().zip(previous).map(|(size, sum)| (size + sum) as f32);
            self.sizes.0 = sums.flat_map(f32::to_le_bytes).collect();
        }
    }

    /// Copies the counted progress of `job`. Returns whether every succeeded index is counted.
    pub fn update_progress(&mut self, job: &BatchJob) -> bool {
        let succeeded = job.completed_indexes().count() as u32;
        self.finished =
            job.completed_indexes().filter(|&index| self.has_counted(index)).count() as u32;
        // A success policy can complete a Job without all of its indexes.
        self.completions =
            if job.end == Some(JobResult::Complete) { succeeded } else { job.completions };
        self.finished == succeeded
    }

    pub fn mean(&self) -> Option<f64> {
        (self.reports > 0).then(|| self.bytes as f64 / f64::from(self.reports))
    }

    pub fn group_sums(&self) -> impl Iterator<Item = f64> {
        self.sizes.0.as_chunks().0.iter().map(|&sum| f32::from_le_bytes(sum).into())
    }

    /// The indexes whose output is unknown, whether they have finished or not.
    pub fn count_unreported(&self) -> u32 {
        self.completions.saturating_sub(self.reports)
    }

    pub fn count_unfinished(&self) -> u32 {
        self.completions.saturating_sub(self.finished)
    }

    pub fn is_done(&self) -> bool {
        self.count_unfinished() == 0
    }
}

/// The lowest finished fraction among the producer Jobs.
pub fn compute_progress(totals: &[ProducerTotals]) -> f64 {
    let running = totals.iter().filter(|producer| !producer.is_done());
    running
        .map(|producer| f64::from(producer.finished) / f64::from(producer.completions))
        .fold(1.0, f64::min)
}
