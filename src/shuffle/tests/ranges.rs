use proptest::prelude::*;

use super::build_seeded_config;
use crate::shuffle::ranges::{PartitionRange, PartitionSizes, format_ranges, split_evenly};

/// Up to `max_length` sizes, including zero, equal and very large ones, and a range count.
fn generate_sizes_and_count(max_length: usize) -> impl Strategy<Value = (Vec<u64>, usize)> {
    let size = prop_oneof![Just(0), 0..4u64, 0..1000u64, 0..1u64 << 46];
    prop::collection::vec(size, 1..=max_length)
        .prop_flat_map(|sizes| (Just(sizes.clone()), 1..=sizes.len()))
}

fn assert_covers(ranges: &[PartitionRange], partitions: usize, count: usize) {
    assert_eq!(ranges.len(), count);
    assert!(ranges.iter().all(|range| !range.is_empty()));
    assert!(ranges.iter().cloned().flatten().eq(0..partitions));
}

/// The minimum size of the largest range, by exhaustive search.
fn search_exhaustively(sizes: &[u64], count: usize) -> u64 {
    if count == 1 {
        return sizes.iter().sum();
    }
    let cuts = (1..=sizes.len() + 1 - count).map(|cut| sizes.split_at(cut));
    cuts.map(|(first, rest)| search_exhaustively(rest, count - 1).max(first.iter().sum()))
        .min()
        .unwrap()
}

proptest! {
    #![proptest_config(build_seeded_config(1000))]

    #[test]
    fn each_partition_is_in_exactly_one_range((sizes, count) in generate_sizes_and_count(200)) {
        assert_covers(&PartitionSizes::new(&sizes).balance_ranges(count), sizes.len(), count);
        assert_covers(&split_evenly(sizes.len(), count), sizes.len(), count);
    }

    #[test]
    fn balanced_ranges_minimize_the_largest_range((sizes, count) in generate_sizes_and_count(13)) {
        let ranges = PartitionSizes::new(&sizes).balance_ranges(count);
        let largest = ranges.into_iter().map(|range| sizes[range].iter().sum::<u64>()).max();
        prop_assert_eq!(largest, Some(search_exhaustively(&sizes, count)));
    }
}

#[test]
fn a_hot_partition_has_its_own_range_and_the_rest_are_balanced() {
    let sizes = PartitionSizes::new(&[1, 1, 1, 1, 100, 1, 1, 1, 1, 1, 1, 1, 1]);
    assert_eq!(format_ranges(&sizes.balance_ranges(4)), "0-3,4-4,5-8,9-12");
}

#[test]
fn overflowing_sizes_still_cover_every_partition() {
    assert_covers(&PartitionSizes::new(&[u64::MAX; 9]).balance_ranges(4), 9, 4);
}
