//! A task for each job, which sleeps between its polls.
//!
//! kube's controller polls every in-flight reconcile whenever one of them makes progress. Polls
//! spend most of their time waiting, so that cost would be quadratic in the number of jobs.

use std::collections::HashMap;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::Notify;
use tokio::task::JoinSet;

const DELAY_AFTER_PANIC: Duration = Duration::from_secs(60);

/// Polls each key from `wakeups`, and again after the delay that `poll` returns, if any. A key is
/// never polled concurrently, and a wake-up during a poll causes one more poll.
pub async fn run_poller<K, F>(
    mut wakeups: impl Stream<Item = K> + Unpin,
    poll: impl Fn(K) -> F + Clone + Send + 'static,
) where
    K: Clone + Eq + Hash + Send + 'static,
    F: Future<Output = Option<Duration>> + Send + 'static,
{
    let mut notifiers = HashMap::<K, Arc<Notify>>::new();
    let mut tasks = JoinSet::new();
    let poll_key = |key: K, notifier: Arc<Notify>| {
        let poll = poll.clone();
        async move {
            // Boxed, so that a sleeping task does not hold the memory of a poll's future.
            while let Some(delay) = catch_panic(Box::pin(poll(key.clone()))).await {
                let _ = tokio::time::timeout(delay, notifier.notified()).await;
            }
            (key, notifier)
        }
    };
    loop {
        tokio::select! {
            wakeup = wakeups.next() => {
                let Some(key) = wakeup else { return };
                if let Some(notifier) = notifiers.get(&key) {
                    notifier.notify_one();
                } else {
                    tasks.spawn(poll_key(key.clone(), notifiers.entry(key).or_default().clone()));
                }
            }
            Some(ended) = tasks.join_next() => {
                let Ok((key, notifier)) = ended else { return };
                if std::pin::pin!(notifier.notified()).enable() {
                    tasks.spawn(poll_key(key, notifier.clone()));
                } else {
                    notifiers.remove(&key);
                }
            }
        }
    }
}

/// The panic hook has already logged the panic.
async fn catch_panic(poll: impl Future<Output = Option<Duration>>) -> Option<Duration> {
    AssertUnwindSafe(poll).catch_unwind().await.unwrap_or(Some(DELAY_AFTER_PANIC))
}

#[cfg(test)]
mod tests {
    use futures::channel::mpsc::unbounded;
    use tokio::time::{Instant, sleep, sleep_until};

    use super::*;

    /// Returns each poll's start time in seconds. A poll takes two seconds and returns `delay`.
    async fn record_poll_times(wakeup_times: &[u64], delay: Option<u64>) -> Vec<u64> {
        let ((sender, wakeups), (record, recorded), start) =
            (unbounded(), unbounded(), Instant::now());
        tokio::spawn(run_poller(wakeups, move |()| {
            record.unbounded_send(start.elapsed().as_secs()).unwrap();
            async move {
                sleep(Duration::from_secs(2)).await;
                delay.map(Duration::from_secs)
            }
        }));
        for &at in wakeup_times {
            sleep_until(start + Duration::from_secs(at)).await;
            sender.unbounded_send(()).unwrap();
        }
        sleep_until(start + Duration::from_secs(30)).await;
        drop(sender);
        recorded.collect().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_wake_up_triggers_a_poll_and_is_never_lost() {
        assert_eq!(record_poll_times(&[0], Some(10)).await, [0, 12, 24]);
        assert_eq!(record_poll_times(&[0, 5], Some(10)).await, [0, 5, 17, 29]);
        assert_eq!(record_poll_times(&[0, 1, 1], Some(20)).await, [0, 2, 24]);
        assert_eq!(record_poll_times(&[0, 1, 9], None).await, [0, 2, 9]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_whose_poll_panics_is_retried_and_stops_no_other() {
        let ((sender, wakeups), (record, recorded)) = (unbounded(), unbounded());
        tokio::spawn(run_poller(wakeups, move |key: &'static str| {
            record.unbounded_send(key).unwrap();
            async move {
                assert_ne!(key, "broken");
                Some(Duration::from_secs(25))
            }
        }));
        ["broken", "healthy"].into_iter().for_each(|key| sender.unbounded_send(key).unwrap());
        sleep(Duration::from_secs(70)).await;
        drop(sender);
        let polled: Vec<_> = recorded.collect().await;
        assert_eq!(polled, ["broken", "healthy", "healthy", "healthy", "broken"]);
    }
}
