//! Dividing partitions into consecutive ranges, one for each consumer.
//!
//! Ranges are never empty, and together contain each partition once.

use std::collections::BinaryHeap;
use std::ops::Range;

pub type PartitionRange = Range<usize>;

/// Ranges whose widths differ by one at most. `count` is from 1 to `partitions`.
pub fn split_evenly(partitions: usize, count: usize) -> Vec<PartitionRange> {
    let boundary = |consumer: usize| consumer * partitions / count;
    (0..count).map(|consumer| boundary(consumer)..boundary(consumer + 1)).collect()
}

/// `0-7,8-8,9-15`: the first and the last partition of each.
pub fn format_ranges(ranges: &[PartitionRange]) -> String {
    let formatted = ranges.iter().map(|range| format!("{}-{}", range.start, range.end - 1));
    formatted.collect::<Vec<_>>().join(",")
}

/// Partition sizes in bytes, stored as prefix sums.
pub struct PartitionSizes(Vec<u64>);

impl PartitionSizes {
    pub fn new(sizes: &[u64]) -> Self {
        let mut sum = 0u64;
        let sums = [0].iter().chain(sizes).map(|&size| {
            sum = sum.saturating_add(size);
            sum
        });
        Self(sums.collect())
    }

    fn count_partitions(&self) -> usize {
        self.0.len() - 1
    }

    pub fn sum_range(&self, range: &PartitionRange) -> u64 {
        self.0[range.end] - self.0[range.start]
    }

    pub fn find_largest(&self, ranges: &[PartitionRange]) -> u64 {
        ranges.iter().map(|range| self.sum_range(range)).max().unwrap_or(0)
    }

    /// The fewest ranges of at most `limit` bytes each. A larger partition has its own range.
    pub fn pack_ranges(&self, limit: u64) -> impl Iterator<Item = PartitionRange> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let ends = self.0.get(start + 1..).filter(|ends| !ends.is_empty())?;
            let max_sum = self.0[start].saturating_add(limit);
            let range = start..start + ends.partition_point(|&sum| sum <= max_sum).max(1);
            start = range.end;
            Some(range)
        })
    }

    /// Returns `count` ranges that minimize the largest one. `count` is from 1 to the number of
    /// partitions.
    ///
    /// Binary-searches the lowest limit at which packing needs at most `count` ranges. That may be
    /// below the largest partition, so one hot partition does not unbalance the other ranges.
    pub fn balance_ranges(&self, count: usize) -> Vec<PartitionRange> {
        let even_ranges = split_evenly(self.count_partitions(), count);
        let (mut low, mut high) = (0, self.find_largest(&even_ranges));
        if high == 0 {
            return even_ranges;
        }
        while low < high {
            let limit = low.midpoint(high);
            match self.pack_ranges(limit).nth(count) {
                Some(_) => low = limit + 1,
                None => high = limit,
            }
        }
        self.split_ranges(self.pack_ranges(low), count)
    }

    /// Halves the largest range that has several partitions, until there are `count`.
    fn split_ranges(
        &self,
        ranges: impl Iterator<Item = PartitionRange>,
        count: usize,
    ) -> Vec<PartitionRange> {
        let entry = |range: PartitionRange| {
            (range.len() > 1, self.sum_range(&range), range.start, range.end)
        };
        let mut heap: BinaryHeap<_> = ranges.map(entry).collect();
        while heap.len() < count
            && let Some((_, size, start, end)) = heap.pop()
        {
            let half = self.0[start] + size / 2;
            let after = start + 1 + self.0[start + 1..end - 1].partition_point(|&sum| sum < half);
            let before = (after - 1).max(start + 1);
            let larger = |split_index| self.find_largest(&[start..split_index, split_index..end]);
            let split_index = if larger(before) < larger(after) { before } else { after };
            heap.extend([entry(start..split_index), entry(split_index..end)]);
        }
        let mut ranges: Vec<_> = heap.into_iter().map(|(.., start, end)| start..end).collect();
        ranges.sort_by_key(|range| range.start);
        ranges
    }
}
