//! Tidemark's resource usage: a release binary, a real API server, and a fake Flink.
//!
//! Arguments: the binary, then the names of cases, or none for all. `NAME:JOBS` changes a case's
//! number of jobs. `docs/cost.md` describes the method.

mod cluster;
mod fake_flink;
mod job;
mod responses;
mod run;
#[path = "../../tests/support/mod.rs"]
#[allow(unused_macros, reason = "the benchmark uses a part of the harness")]
mod support;

use std::path::Path;

use anyhow::{Context, ensure};
use fake_flink::JobManagerFault::{self, Huge, Hung, Slow};
use job::JobShape;
use tidemark::scaling::Seconds;

const MAX_JOBS: u32 = 50_000;

#[derive(Clone, Copy)]
struct BenchCase {
    name: &'static str,
    jobs: u32,
    shape: JobShape,
    deployed: bool,
    faults: &'static [JobManagerFault],
    /// The time compression factor.
    speed: f64,
    /// Poll intervals from when every job is steady until measuring begins, and then until it ends.
    warm_up: f64,
    polls: f64,
}

/// Once the metrics window is full, an hour: the longest cycle of a steady job's writes.
const STEADY: BenchCase = BenchCase {
    name: "steady",
    jobs: 1000,
    shape: JobShape::DEFAULT,
    deployed: false,
    faults: &[],
    speed: 30.0,
    warm_up: 18.0,
    polls: 60.0,
};
/// Ten minutes: the cycle of planning, and of listing metric names.
const SCALE: BenchCase =
    BenchCase { name: "scale", jobs: 10_000, speed: 1.0, warm_up: 14.0, polls: 10.0, ..STEADY };
const SMALL_FLEET: BenchCase =
    BenchCase { jobs: 10, speed: 60.0, warm_up: 5.0, polls: 30.0, ..STEADY };

const CASES: [BenchCase; 7] = [
    STEADY,
    BenchCase { name: "deployments", deployed: true, ..STEADY },
    BenchCase {
        name: "vertices",
        shape: JobShape { vertices: 500, ..JobShape::DEFAULT },
        ..SMALL_FLEET
    },
    BenchCase {
        name: "partitions",
        shape: JobShape { partitions: 5000, ..JobShape::DEFAULT },
        ..SMALL_FLEET
    },
    BenchCase {
        name: "faults",
        jobs: 109,
        faults: &[Hung, Hung, Hung, Slow, Slow, Slow, Huge, Huge, Huge],
        speed: 20.0,
        polls: 10.0,
        ..SMALL_FLEET
    },
    SCALE,
    BenchCase { name: "scale-deployments", jobs: 1000, deployed: true, ..SCALE },
];

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let binary = arguments.next().context("run this with `make bench-fleet`")?;
    let selected = arguments.map(|name| parse_case(&name)).collect::<Result<Vec<_>, _>>()?;
    for case in if selected.is_empty() { &CASES[..] } else { &selected } {
        let (BenchCase { name, jobs, speed, .. }, JobShape { vertices, partitions }) =
            (case, case.shape);
        println!(
            "{name}: {jobs} jobs of {vertices} vertices, {partitions} partitions per source, \
             time at {speed}x"
        );
        run::run_case(case, Path::new(&binary)).await?;
    }
    Ok(())
}

fn parse_case(argument: &str) -> anyhow::Result<BenchCase> {
    let (name, jobs) = argument.split_once(':').map_or((argument, None), |(a, b)| (a, Some(b)));
    let case = CASES.into_iter().find(|case| case.name == name);
    let names = CASES.map(|case| case.name).join(", ");
    let case = case.with_context(|| format!("there is no case {name}; there are {names}"))?;
    let jobs = jobs.map_or(Ok(case.jobs), str::parse).context("JOBS is not a number")?;
    let allowed = case.faults.len() as u32 + 1..=MAX_JOBS;
    ensure!(allowed.contains(&jobs), "the jobs of {name} must be within {allowed:?}");
    Ok(BenchCase { jobs, ..case })
}

fn get_unix_time() -> Seconds {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

/// The labels and the value of each series of one metric on a Prometheus page.
fn parse_samples<'a>(page: &'a str, metric: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    page.lines().filter_map(move |line| {
        let (labels, value) = line.strip_prefix(metric)?.strip_prefix('{')?.rsplit_once("} ")?;
        Some((labels, value.parse().ok()?))
    })
}
