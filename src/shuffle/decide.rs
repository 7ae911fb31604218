//! Decides when to size the consumer Job, and its partition ranges.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::estimate::{self, TOLERATED_MARGIN_PERCENT, convert_to_percent};
use super::outcome::{ShuffleOutcome, ShuffleReason};
use super::policy::ShufflePolicy;
use super::ranges::{self, PartitionSizes};
use super::report::compute_group_width;
use super::totals::compute_progress;
use crate::api::shuffle::{OutputEstimate, OversizedPartition, ProducerTotals, ShuffleDecision};

const MAX_OVERSIZED_ENTRIES: usize = 10;

/// The error names the condition that the decision is waiting for.
pub fn compute_decision(
    policy: &ShufflePolicy,
    totals: &[ProducerTotals],
    now: Timestamp,
) -> Result<ShuffleDecision, ShuffleOutcome> {
    let (finished, estimate) = (compute_progress(totals), estimate::estimate_total(totals));
    let ShufflePolicy { min_fraction, max_fraction, .. } = *policy;
    if finished < max_fraction {
        if finished <= min_fraction {
            let qualifier = if min_fraction < max_fraction { "more than " } else { "" };
            let message = format!(
                "Waiting for {qualifier}{}% of each producer Job.",
                convert_to_percent(min_fraction)
            );
            return Err(ShuffleOutcome::new(ShuffleReason::WaitingForProducers, message));
        }
        if !estimate.is_some_and(|estimate| estimate::is_certain(&estimate, totals)) {
            let message = format!(
                "Waiting for three reports and a margin within {TOLERATED_MARGIN_PERCENT}%, or \
                 for {}% of each producer Job.",
                convert_to_percent(max_fraction)
            );
            return Err(ShuffleOutcome::new(ShuffleReason::EstimateUncertain, message));
        }
    }
    Ok(build_decision(
        policy,
        estimate,
        estimate::estimate_partition_sizes(totals, policy.partitions),
        now,
    ))
}

fn build_decision(
    policy: &ShufflePolicy,
    estimate: Option<OutputEstimate>,
    partition_bytes: Option<Vec<u64>>,
    at: Timestamp,
) -> ShuffleDecision {
    let (partitions, target) = (policy.partitions as usize, policy.target_bytes);
    let bytes = estimate.map(|estimate| estimate.bytes);
    let clamp_count =
        |count: u64| count.clamp(policy.min_consumers.into(), policy.max_consumers.into()) as usize;
    // Output of unknown size may be large.
    let desired_count = clamp_count(bytes.map_or(u64::MAX, |bytes| bytes.div_ceil(target)));
    let (ranges, largest_input_bytes) = match partition_bytes.as_deref().map(PartitionSizes::new) {
        Some(sizes) => {
            // An oversized partition needs only one consumer, however far it exceeds the target.
            let packed_count = sizes.pack_ranges(target).take(desired_count).count();
            let ranges = sizes.balance_ranges(clamp_count(packed_count as u64));
            let largest = sizes.find_largest(&ranges);
            (ranges, Some(largest))
        }
        None => {
            let share = partitions.div_ceil(desired_count) as f64 / partitions as f64;
            (
                ranges::split_evenly(partitions, desired_count),
                bytes.map(|bytes| (bytes as f64 * share) as u64),
            )
        }
    };
    ShuffleDecision {
        at,
        estimate,
        consumers: ranges.len() as u32,
        ranges: ranges::format_ranges(&ranges),
        largest_input_bytes,
        oversized: find_oversized(&partition_bytes.unwrap_or_default(), policy),
    }
}

fn find_oversized(partition_bytes: &[u64], policy: &ShufflePolicy) -> Vec<OversizedPartition> {
    let width = compute_group_width(policy.partitions) as usize;
    let groups = partition_bytes.chunks(width).zip((0..).step_by(width));
    let mut entries: Vec<_> = groups
        .filter(|(sizes, _)| sizes[0] > policy.target_bytes)
        .map(|(sizes, first): (_, usize)| OversizedPartition {
            partition: match sizes.len() {
                1 => first.to_string(),
                member_count => format!("{first}-{}", first + member_count - 1),
            },
            bytes: sizes[0].saturating_mul(sizes.len() as u64),
        })
        .collect();
    entries.sort_by_key(|oversized| Reverse(oversized.bytes));
    entries.truncate(MAX_OVERSIZED_ENTRIES);
    entries
}
