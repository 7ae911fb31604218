//! The largest consumer's input under a Shuffle's ranges, under equal widths, and at the bound.
//!
//! Sizes are exact here, so this measures the ranges and not the estimate. `make bench-shuffle`

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tidemark::shuffle::ranges::{self, PartitionSizes};

/// Partitions and consumers.
const SHAPES: [(usize, usize); 4] = [(100, 60), (1000, 50), (100_000, 1000), (100_000, 10_000)];
const MEAN_BYTES: f64 = (10 << 20) as f64;
const MIB: f64 = (1 << 20) as f64;
const RUNS: usize = 21;
const BUDGET: Duration = Duration::from_millis(50);

/// A partition's weight, given its relative position from 0 to 1.
type Skew = fn(f64, &mut Rng) -> f64;

const SKEWS: [(&str, Skew); 5] = [
    ("uniform", |_, _| 1.0),
    ("log-normal", |_, rng| sample_normal(rng).exp()),
    ("Pareto", |_, rng| (1.0 - rng.f64()).powf(-1.0 / 1.5)),
    ("sorted keys", |position, _| (position + 0.01).recip()),
    ("hot tenth", |position, _| if (0.4..0.5).contains(&position) { 10.0 } else { 1.0 }),
];

/// Box and Muller's transform.
fn sample_normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

fn generate_sizes(skew: Skew, partitions: usize) -> Vec<u64> {
    let mut rng = Rng::with_seed(338);
    let positions = (0..partitions).map(|partition| partition as f64 / partitions as f64);
    let weights: Vec<_> = positions.map(|position| skew(position, &mut rng)).collect();
    let scale = MEAN_BYTES * partitions as f64 / weights.iter().sum::<f64>();
    weights.iter().map(|weight| (weight * scale) as u64).collect()
}

/// The median time from sizes to the annotation's text.
fn measure_planning(partition_sizes: &[u64], consumers: usize) -> Duration {
    let mut times = [(); RUNS].map(|()| {
        let started = Instant::now();
        black_box(ranges::format_ranges(
            &PartitionSizes::new(black_box(partition_sizes)).balance_ranges(consumers),
        ));
        started.elapsed()
    });
    *times.select_nth_unstable(RUNS / 2).1
}

fn main() -> ExitCode {
    println!(
        "| Sizes | Partitions | Consumers | Tidemark | Equal widths | Lower bound | Planning |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let mut slowest = Duration::ZERO;
    for (name, skew) in SKEWS {
        for (partitions, consumers) in SHAPES {
            let partition_sizes = generate_sizes(skew, partitions);
            let sizes = PartitionSizes::new(&partition_sizes);
            // No consumer can have less than the mean, or than the partition that it holds.
            let mean = sizes.sum_range(&(0..partitions)).div_ceil(consumers as u64);
            let [balanced, equal, bound] = [
                sizes.find_largest(&sizes.balance_ranges(consumers)),
                sizes.find_largest(&ranges::split_evenly(partitions, consumers)),
                partition_sizes.iter().copied().fold(mean, u64::max),
            ]
            .map(|bytes| format!("{:.0} MiB", bytes as f64 / MIB));
            let elapsed = measure_planning(&partition_sizes, consumers);
            slowest = slowest.max(elapsed);
            let elapsed = format!("{:.2} ms", elapsed.as_secs_f64() * 1000.0);
            println!(
                "| {name} | {partitions} | {consumers} | {balanced} | {equal} | {bound} | {elapsed} |"
            );
        }
    }
    println!("\nThe slowest plan took {slowest:.1?}, of a budget of {BUDGET:?}.");
    if slowest < BUDGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
