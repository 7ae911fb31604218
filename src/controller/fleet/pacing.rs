//! Spreading a fleet's polls and writes over time.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::controller::hash::hash_to_fraction;
use crate::k8s::lock;
use crate::scaling::Seconds;

/// A small fleet need not take a whole poll interval to start.
const MAX_FIRST_POLL_GAP: Seconds = 0.02;
/// This many polls start together. A poll that runs alone has cold CPU caches at each step, and
/// takes twice the CPU time.
const BATCH_SIZE: usize = 16;
/// The minimum number of ticks per interval. Batching moves a poll by at most half a tick.
const MIN_TICKS: usize = 60;
/// After a pause or an edit of the whole fleet, all polls are due at once, and each takes about 60
/// kB while it runs. So after a short burst, they start this far apart.
const MIN_START_GAP: Duration = Duration::from_millis(1);
const BURST: Duration = Duration::from_millis(64);
/// Changes of measurements alone are written after this many polls. With the history's hourly
/// write, that is less than one write in ten polls.
const REFRESH_POLLS: std::ops::Range<f64> = 13.0..19.0;
/// A longer poll interval does not lengthen the refresh interval.
const MAX_REFRESH_POLL_INTERVAL: Seconds = 60.0;

/// Schedules polls. After its first poll, each job keeps its offset in the interval.
pub struct PollScheduler {
    next_first: Mutex<Instant>,
    next_start: Mutex<Instant>,
    first_tick: Instant,
}

impl Default for PollScheduler {
    fn default() -> Self {
        let now = Instant::now();
        Self { next_first: now.into(), next_start: now.into(), first_tick: now }
    }
}

/// Returns the time until `next`, and advances `next` by `gap`.
fn reserve_start(next: &Mutex<Instant>, gap: Duration) -> Duration {
    let (mut next, now) = (lock(next), Instant::now());
    let start = now.max(*next);
    *next = start + gap;
    start - now
}

impl PollScheduler {
    /// The delay before the first poll of the next job, in a fleet of `job_count`.
    pub fn reserve_first_poll(&self, job_count: usize, poll_interval: Seconds) -> Duration {
        let gap = (poll_interval / job_count.max(1) as f64).min(MAX_FIRST_POLL_GAP);
        reserve_start(&self.next_first, Duration::from_secs_f64(gap))
    }

    /// Waits until a due poll may start. A poll that hangs does not delay others.
    pub async fn wait_for_admission(&self) {
        if let Some(wait) = reserve_start(&self.next_start, MIN_START_GAP).checked_sub(BURST) {
            tokio::time::sleep(wait).await;
        }
    }

    /// The delay nearest to `delay` that ends on a tick, which a batch of jobs shares.
    pub fn align_to_tick(&self, delay: Seconds, job_count: usize, interval: Seconds) -> Duration {
        let tick = interval / (job_count / BATCH_SIZE).max(MIN_TICKS) as f64;
        let now = self.first_tick.elapsed().as_secs_f64();
        Duration::from_secs_f64(((now + delay) / tick).round() * tick - now)
    }
}

/// A per-job fraction from 0 to 1. It lengthens the intervals of the job's periodic writes, so that
/// jobs which started together drift apart.
#[derive(Clone, Copy)]
pub struct Stagger(f64);

impl Stagger {
    pub fn from_uid(uid: &str) -> Self {
        Self(hash_to_fraction(uid))
    }

    /// The interval at which measurements in status are rewritten.
    pub fn compute_refresh_interval(self, poll_interval: Seconds) -> Seconds {
        let polls = REFRESH_POLLS.start + self.0 * (REFRESH_POLLS.end - REFRESH_POLLS.start);
        polls * poll_interval.min(MAX_REFRESH_POLL_INTERVAL)
    }

    /// The delay of the history's periodic write: up to 1/96 of `forecast_period`.
    pub fn compute_history_delay(self, forecast_period: Seconds) -> Seconds {
        self.0 * forecast_period / 96.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn first_polls_are_spread_over_one_interval_at_most() {
        let last_wait = |scheduler: &PollScheduler, job_count| {
            let waits = (0..job_count).map(|_| scheduler.reserve_first_poll(job_count, 60.0));
            waits.max().unwrap().as_secs_f64().round()
        };
        let scheduler = PollScheduler::default();
        assert_eq!(last_wait(&scheduler, 10_000), 60.0);
        tokio::time::sleep(Duration::from_secs(61)).await;
        assert_eq!(scheduler.reserve_first_poll(10_001, 60.0), Duration::ZERO);
        assert_eq!(last_wait(&PollScheduler::default(), 100), 2.0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_fleet_that_is_due_at_once_starts_at_a_thousand_polls_a_second() {
        let (scheduler, due) = (PollScheduler::default(), Instant::now());
        let start = async |_| {
            scheduler.wait_for_admission().await;
            due.elapsed().as_millis()
        };
        let starts = futures::future::join_all((0..10_000).map(start)).await;
        assert_eq!([starts[3 * BATCH_SIZE], starts[9999]], [0, 9999 - BURST.as_millis()]);
    }

    #[tokio::test(start_paused = true)]
    async fn polls_start_in_small_groups_and_then_keep_their_interval() {
        for job_count in [1000, 10_000] {
            let (scheduler, mut groups) =
                (PollScheduler::default(), std::collections::BTreeMap::new());
            for job in 0..job_count {
                let due = 60.0 + 60.0 * job as f64 / job_count as f64;
                let first = scheduler.align_to_tick(due, job_count, 60.0);
                let second = scheduler.align_to_tick(first.as_secs_f64() + 60.003, job_count, 60.0);
                assert!((first.as_secs_f64() - due).abs() <= 0.5);
                assert!(((second - first).as_secs_f64() - 60.0).abs() < 1e-6);
                *groups.entry(first).or_insert(0) += 1;
            }
            assert!(groups.values().all(|&size| size <= BATCH_SIZE + 1), "{groups:?}");
            assert!(groups.len() <= job_count / BATCH_SIZE + 1);
        }
    }

    #[test]
    fn steady_jobs_write_less_than_once_in_ten_minutes_and_are_staggered() {
        let mut minutes = std::collections::BTreeSet::new();
        for stagger in (0..100).map(|uid| Stagger::from_uid(&uid.to_string())) {
            let (status, history) = (
                stagger.compute_refresh_interval(60.0),
                3600.0 + stagger.compute_history_delay(86_400.0),
            );
            assert!(600.0 / status + 600.0 / history < 1.0);
            minutes.insert((status / 60.0) as u32);
        }
        assert_eq!(minutes.len(), 6);
    }
}
