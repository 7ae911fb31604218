//! Estimates the output of all producers from the reports so far.
//!
//! Each Job is extrapolated separately, because Jobs may differ. A producer without a report is
//! assigned the mean of its Job or, if that Job has no reports, the mean of all reports.

use super::report::{compute_group_width, count_groups};
use crate::api::shuffle::{OutputEstimate, ProducerTotals};

/// Fewer reports give no usable variance.
const MIN_REPORTS: u32 = 3;
/// Three reports within 10% of each other give a margin of at most 7.2%.
pub const TOLERATED_MARGIN_PERCENT: f64 = 10.0;
/// Partition sizes that cover less than this fraction of a Job's reported bytes are ignored.
const MIN_SIZED_FRACTION: f64 = 0.1;

/// Each Job's estimated output in bytes. `None` if there is no report to extrapolate.
fn estimate_outputs(totals: &[ProducerTotals]) -> Option<Vec<u64>> {
    let sum = |part: fn(&ProducerTotals) -> u128| totals.iter().map(part).sum::<u128>();
    let all = (sum(|producer| producer.bytes.into()), sum(|producer| producer.reports.into()));
    let output = |producer: &ProducerTotals| {
        let own = (producer.bytes.into(), producer.reports.into());
        let (bytes, reports) = if producer.reports > 0 { own } else { all };
        let extrapolated = match producer.count_unreported() {
            0 => 0,
            unreported => (bytes * u128::from(unreported)).checked_div(reports)?,
        };
        u64::try_from(own.0 + extrapolated).ok()
    };
    totals.iter().map(output).collect()
}

pub fn estimate_total(totals: &[ProducerTotals]) -> Option<OutputEstimate> {
    let outputs = estimate_outputs(totals)?;
    let bytes = outputs.iter().copied().fold(0, u64::saturating_add);
    let margins =
        totals.iter().zip(outputs).map(|(producer, output)| compute_margin(producer, output));
    let margin = match bytes {
        // Empty producers finish first, and are not representative.
        0 => f64::from(totals.iter().any(|producer| producer.count_unreported() > 0)),
        _ => margins.fold(0.0, f64::hypot) / bytes as f64,
    };
    Some(OutputEstimate { bytes, margin_percent: convert_to_percent(margin) })
}

/// Two standard errors of a Job's `output`. With too few reports, its whole extrapolated part.
fn compute_margin(producer: &ProducerTotals, output: u64) -> f64 {
    if producer.reports < MIN_REPORTS {
        return (output - producer.bytes) as f64;
    }
    let (reports, unreported) =
        (f64::from(producer.reports), f64::from(producer.count_unreported()));
    let variance = producer.squares.max(0.0) / (reports - 1.0);
    2.0 * (variance * unreported * (reports + unreported) / reports).sqrt()
}

/// Whether more reports are unlikely to change it much.
pub fn is_certain(estimate: &OutputEstimate, totals: &[ProducerTotals]) -> bool {
    let reports: u64 = totals.iter().map(|producer| u64::from(producer.reports)).sum();
    reports >= MIN_REPORTS.into() && estimate.margin_percent <= TOLERATED_MARGIN_PERCENT
}

/// Each partition's bytes, if any producer reported sizes. Other output is distributed evenly.
pub fn estimate_partition_sizes(totals: &[ProducerTotals], partitions: u32) -> Option<Vec<u64>> {
    let (mut grouped, mut even, mut has_sizes) = (vec![0.0; count_groups(partitions)], 0.0, false);
    for (producer, output) in totals.iter().zip(estimate_outputs(totals)?) {
        let sum: f64 = producer.group_sums().sum();
        if sum > MIN_SIZED_FRACTION * producer.bytes as f64 {
            has_sizes = true;
            for (size, own) in grouped.iter_mut().zip(producer.group_sums()) {
                *size += own / sum * output as f64;
            }
        } else {
            even += output as f64 / f64::from(partitions);
        }
    }
    let width = compute_group_width(partitions);
    let size = |partition: u32| {
        let group = partition / width;
        let member_count = width.min(partitions - group * width);
        (grouped[group as usize] / f64::from(member_count) + even).round() as u64
    };
    has_sizes.then(|| (0..partitions).map(size).collect())
}

/// The error of an earlier estimate, once every producer has reported.
pub fn compute_final_error_percent(
    earlier: &OutputEstimate,
    totals: &[ProducerTotals],
) -> Option<f64> {
    let all_reported = totals.iter().all(|producer| producer.count_unreported() == 0);
    let actual = estimate_total(totals).filter(|_| all_reported)?.bytes as f64;
    Some(convert_to_percent((earlier.bytes as f64 - actual) / actual.max(1.0)))
}

pub fn convert_to_percent(fraction: f64) -> f64 {
    // Adding zero drops the sign of a negative zero.
    (fraction * 1000.0).round() / 10.0 + 0.0
}
