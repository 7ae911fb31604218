//! Reads a recent sample from Flink's metric cache, and tracks its age.
//!
//! Flink serves a request from the cache, and only then starts a fetch from the TaskManagers, if
//! the last one is old enough. So a poll first makes a small request, waits, and reads the job.

use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::time::sleep;

use super::failures::RESTART_COUNT_PATH;
use super::wire::{JobDetails, convert_millis_to_seconds};
use super::{FlinkError, FlinkJob, JobState, RequestStep};
use crate::scaling::Seconds;

/// Flink's default `metrics.fetcher.update-interval` plus a margin. Flink may not refresh a younger
/// sample, so it is not requested again.
pub const MAX_SAMPLE_AGE: Seconds = 12.0;

/// The delays before each attempt to read a fetch's result.
const INITIAL_DELAY: Duration = Duration::from_millis(400);
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];

/// Ages are accumulated at slightly under real time, so that clock drift cannot add up.
const DRIFT_ALLOWANCE: f64 = 0.99;

/// Each vertex's sample clock and sample age at the last poll of a run.
pub struct Freshness {
    now: f64,
    samples: Vec<Option<SampleAge>>,
}

#[derive(Clone, Copy)]
struct SampleAge {
    clock: Seconds,
    age: Seconds,
}

impl Freshness {
    /// `previous` must be from the same run. A run's first sample has age 0: the clock excludes the
    /// restore time, which is indistinguishable from age.
    pub fn new(previous: Option<&Self>, job: &JobDetails) -> Self {
        let samples = job.vertices.iter().enumerate().map(|(index, vertex)| {
            let clock = vertex.get_sample_clock()?;
            let age = previous.and_then(|previous| previous.compute_age(index, clock, job.now));
            Some(SampleAge { clock, age: age.unwrap_or(0.0) })
        });
        Self { now: job.now, samples: samples.collect() }
    }

    /// The age of the oldest sample that is both stale and unchanged since `previous`.
    pub fn find_stalled_age(&self, previous: &Self) -> Option<Seconds> {
        let pairs = self.samples.iter().zip(&previous.samples);
        let stalled = pairs.filter_map(|(new, old)| {
            let (new, old) = ((*new)?, (*old)?);
            (new.clock == old.clock && new.age > MAX_SAMPLE_AGE).then_some(new.age)
        });
        stalled.reduce(f64::max)
    }

    fn compute_age(&self, index: usize, clock: Seconds, now: f64) -> Option<Seconds> {
        let last = (*self.samples.get(index)?)?;
        let elapsed = convert_millis_to_seconds(now - self.now) * DRIFT_ALLOWANCE;
        Some((last.age + elapsed - (clock - last.clock)).max(0.0))
    }
}

/// Reads the job, and retries a few times while its samples are stale. `previous` returns the last
/// poll's clocks, if that poll was in the same run as the response.
pub async fn read_fresh_details<'a>(
    job: &FlinkJob,
    previous: impl Fn(&JobDetails) -> Option<&'a Freshness>,
) -> Result<JobDetails, FlinkError> {
    let IgnoredAny = job.get(RequestStep::RefreshMetrics, RESTART_COUNT_PATH).await?;
    sleep(INITIAL_DELAY).await;
    let mut details = job.get_details().await?;
    let first: Vec<_> = details.vertices.iter().map(|vertex| vertex.get_sample_clock()).collect();
    for delay in RETRY_DELAYS {
        if !is_stale(&details, previous(&details), &first) {
            break;
        }
        sleep(delay).await;
        details = job.get_details().await?;
    }
    Ok(details)
}

/// A sample whose clock differs from its value in `first`, this poll's first response, is fresh.
fn is_stale(job: &JobDetails, previous: Option<&Freshness>, first: &[Option<Seconds>]) -> bool {
    let mut vertices = job.vertices.iter().zip(first).enumerate();
    job.state == JobState::Running
        && !job.is_batch()
        && vertices.any(|(index, (vertex, &first))| {
            let age = |clock| {
                let age = previous.and_then(|previous| previous.compute_age(index, clock, job.now));
                age.unwrap_or(vertex.get_time_since_deployment(job.now) - clock)
            };
            match vertex.get_sample_clock() {
                Some(clock) => first == Some(clock) && age(clock) > MAX_SAMPLE_AGE,
                None => {
                    let all_running = vertex.tasks.running == vertex.get_parallelism();
                    all_running && !vertex.metrics.is_complete() && age(0.0) > MAX_SAMPLE_AGE
                }
            }
        })
}

/// The sample clock at which to reread a value that seldom changes, given the current `clock`. The
/// interval is short early in a run, when splits are being assigned and no checkpoint is complete.
pub fn compute_next_read_time(clock: Seconds) -> Seconds {
    clock + clock.clamp(5.0, 600.0)
}
