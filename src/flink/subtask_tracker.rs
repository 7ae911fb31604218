//! Measures skew among a vertex's subtasks. The sums in the job's details hide a hot key.

use serde::Deserialize;

use super::wire::{FlinkId, TaskIoMetrics};
use super::{FlinkError, FlinkJob, RequestStep};
use crate::scaling::{RecordDistribution, Seconds, SubtaskLoad};

/// Flink counts a wait as busy time for up to a second before it accounts for it. Over a shorter
/// interval than this, that error would look like skew.
const MIN_INTERVAL: Seconds = 5.0;
/// With fewer records per subtask, one subtask may receive none by chance.
const MIN_RECORDS_PER_SUBTASK: f64 = 20.0;

/// The last reading of one vertex's subtasks in this run.
#[derive(Default)]
pub struct SubtaskTracker {
    totals: Box<[SubtaskTotals]>,
    detail: Option<SubtaskLoad>,
}

/// Packed, because one is kept for every subtask in the fleet.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed)]
struct SubtaskTotals {
    elapsed: Seconds,
    busy: Seconds,
    records: f64,
    /// Whether the previous interval had records. Under back-pressure one interval may have none.
    had_records: bool,
}

impl SubtaskTracker {
    /// Returns the busy ratios since the previous reading, or since the start of the run.
    pub async fn read_detail(
        &mut self,
        job: &FlinkJob,
        vertex: &FlinkId,
    ) -> Result<Option<SubtaskLoad>, FlinkError> {
        #[derive(Deserialize)]
        struct SubtasksResponse {
            subtasks: Vec<SubtaskDetails>,
        }
        #[derive(Deserialize)]
        struct SubtaskDetails {
            subtask: u32,
            status: String,
            metrics: TaskIoMetrics,
        }
        let path = format!("/vertices/{vertex}");
        let SubtasksResponse { mut subtasks } = job.get(RequestStep::ReadSubtasks, &path).await?;
        subtasks.sort_by_key(|subtask| subtask.subtask);
        // This endpoint reports no records read for a source.
        let is_source = subtasks.iter().all(|subtask| subtask.metrics.read_records == 0.0);
        let totals =
            subtasks.iter().map(|SubtaskDetails { status, metrics, .. }| match status.as_str() {
                "FINISHED" => Some(None),
                _ => Some(Some(SubtaskTotals {
                    elapsed: metrics.elapsed()?,
                    busy: metrics.busy()?,
                    records: if is_source { metrics.write_records } else { metrics.read_records },
                    had_records: false,
                })),
            });
        Ok(totals.collect::<Option<Vec<_>>>().and_then(|totals| self.record_totals(&totals)))
    }

    /// A finished subtask is `None`, and counts as idle.
    fn record_totals(&mut self, totals: &[Option<SubtaskTotals>]) -> Option<SubtaskLoad> {
        let previous = |index: usize| self.totals.get(index).copied().unwrap_or_default();
        let deltas = totals.iter().enumerate().filter_map(|(index, current)| {
            let (current, previous) = ((*current)?, previous(index));
            Some(SubtaskTotals {
                elapsed: current.elapsed - previous.elapsed,
                busy: current.busy - previous.busy,
                records: current.records - previous.records,
                ..previous
            })
        });
        let deltas: Vec<_> = deltas.collect();
        let min_elapsed = deltas.iter().map(|delta| delta.elapsed).reduce(f64::min)?;
        if min_elapsed <= 0.0 || (min_elapsed < MIN_INTERVAL && self.detail.is_some()) {
            return self.detail;
        }
        let busy_ratios = deltas.iter().map(|delta| (delta.busy / delta.elapsed).clamp(0.0, 1.0));
        self.detail = Some(SubtaskLoad {
            busiest: busy_ratios.clone().fold(0.0, f64::max),
            mean: busy_ratios.sum::<f64>() / totals.len() as f64,
            spread: compute_spread(&deltas).filter(|_| deltas.len() == totals.len()),
        });
        let updated = totals.iter().enumerate().map(|(index, current)| {
            let current = current.unwrap_or_default();
            SubtaskTotals { had_records: current.records > previous(index).records, ..current }
        });
        self.totals = updated.collect();
        self.detail
    }
}

fn compute_spread(deltas: &[SubtaskTotals]) -> Option<RecordDistribution> {
    let records: f64 = deltas.iter().map(|delta| delta.records).sum();
    let (max_records, fullest) =
        deltas.iter().map(|delta| delta.records).zip(0..).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let empty =
        deltas.iter().filter(|delta| delta.records <= 0.0 && !delta.had_records).count() as u32;
    let spread = RecordDistribution {
        records: records as f32,
        busiest_subtask: fullest,
        share: (max_records / records) as f32,
        idle_subtasks: empty,
    };
    (records >= MIN_RECORDS_PER_SUBTASK * deltas.len() as f64).then_some(spread)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_totals(elapsed: Seconds, busy: [Seconds; 2]) -> [Option<SubtaskTotals>; 2] {
        busy.map(|busy| Some(SubtaskTotals { elapsed, busy, ..SubtaskTotals::default() }))
    }

    #[test]
    fn busy_ratios_cover_the_time_since_the_previous_reading() {
        let mut subtasks = SubtaskTracker::default();
        let even = subtasks.record_totals(&build_totals(100.0, [50.0, 50.0]));
        assert_eq!(even, Some(SubtaskLoad { busiest: 0.5, mean: 0.5, spread: None }));
        let skewed = subtasks.record_totals(&build_totals(120.0, [55.0, 70.0]));
        assert_eq!(skewed, Some(SubtaskLoad { busiest: 1.0, mean: 0.625, spread: None }));
    }

    #[test]
    fn a_short_interval_repeats_the_last_ratios_and_counts_in_the_next() {
        let mut subtasks = SubtaskTracker::default();
        let first = subtasks.record_totals(&build_totals(100.0, [50.0, 50.0]));
        assert_eq!(subtasks.record_totals(&build_totals(100.0, [50.0, 50.0])), first);
        assert_eq!(subtasks.record_totals(&build_totals(102.0, [52.0, 50.0])), first);
        let later = subtasks.record_totals(&build_totals(108.0, [52.0, 50.0]));
        assert_eq!(later, Some(SubtaskLoad { busiest: 0.25, mean: 0.125, spread: None }));
    }

    #[test]
    fn decreasing_busy_time_counts_as_idle() {
        let mut subtasks = SubtaskTracker::default();
        subtasks.record_totals(&build_totals(100.0, [1.0, 1.0]));
        let idle = subtasks.record_totals(&build_totals(110.0, [0.2, 0.9]));
        assert_eq!(idle, Some(SubtaskLoad { busiest: 0.0, mean: 0.0, spread: None }));
    }

    #[test]
    fn spread_uses_record_deltas_and_a_subtask_is_empty_after_two_intervals() {
        let mut subtasks = SubtaskTracker::default();
        let mut read = |elapsed, records: [f64; 3]| {
            let totals = records.map(|records| {
                Some(SubtaskTotals { elapsed, records, ..SubtaskTotals::default() })
            });
            let spread = subtasks.record_totals(&totals).unwrap().spread;
            spread.map(|spread| (spread.busiest_subtask, spread.share, spread.idle_subtasks))
        };
        assert_eq!(read(10.0, [300.0, 100.0, 0.0]), Some((0, 0.75, 1)));
        assert_eq!(read(20.0, [300.0, 200.0, 0.0]), Some((1, 1.0, 1)));
        assert_eq!(read(30.0, [300.0, 300.0, 0.0]), Some((1, 1.0, 2)));
        assert_eq!(read(40.0, [300.0, 310.0, 0.0]), None);
    }

    #[test]
    fn a_finished_subtask_is_idle() {
        let totals =
            [Some(SubtaskTotals { elapsed: 10.0, busy: 5.0, ..SubtaskTotals::default() }), None];
        assert_eq!(
            SubtaskTracker::default().record_totals(&totals),
            Some(SubtaskLoad { busiest: 0.5, mean: 0.25, spread: None })
        );
    }
}
