//! Complete Shuffle lifecycles, on fake Jobs that apply every write.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{MIB, build_policy, format_report, format_sized_report};
use crate::api::shuffle::ShuffleStatus;
use crate::shuffle::job::{BatchJob, JobResult};
use crate::shuffle::outcome::{self, ShuffleReason};
use crate::shuffle::policy::ShufflePolicy;
use crate::shuffle::release::PRODUCER_WAIT_TIMEOUT;
use crate::shuffle::step::{
    self, ConsumerWrite, ShuffleSnapshot, ShuffleStep, Signal, SignalConfigMap,
};

struct ShuffleTestEnv {
    policy: ShufflePolicy,
    status: ShuffleStatus,
    snapshot: ShuffleSnapshot,
    now: Timestamp,
    /// What producers report from now on.
    report: String,
    events: Vec<&'static str>,
}

impl ShuffleTestEnv {
    fn new(fields: Value, completions: u32) -> Self {
        let (policy, report) = (build_policy(fields), format_report(100 * MIB));
        let job = |uid: &str| BatchJob { uid: uid.into(), indexed: true, ..BatchJob::default() };
        let producer = |name: &String| {
            let running = BatchJob { completions, parallelism: completions, ..job(name) };
            (name.clone(), BatchJob { ready: completions, ..running })
        };
        let snapshot = ShuffleSnapshot {
            producers: policy.producers.iter().map(producer).collect(),
            consumer: Some(BatchJob { suspended: true, ..job("reduce") }),
            ..ShuffleSnapshot::default()
        };
        let (status, now, events) = Default::default();
        Self { policy, status, snapshot, now, report, events }
    }

    /// Eight producers, of which three have finished, and two of eight consumers released.
    fn start_releasing() -> Self {
        let mut env = Self::new(json!({}), 8);
        assert_eq!(
            (env.finish_producers(3), env.consumer().parallelism),
            (ShuffleReason::Releasing, 2)
        );
        env
    }

    fn producer(&mut self) -> &mut BatchJob {
        self.snapshot.producers.get_mut("map").unwrap()
    }

    fn consumer(&mut self) -> &mut BatchJob {
        self.snapshot.consumer.as_mut().unwrap()
    }

    fn run_step(&mut self) -> ShuffleStep {
        let unread = step::find_uncounted_indexes(&self.status, &self.snapshot.producers);
        let read = unread.map(|(name, index)| ((name.clone(), index), vec![self.report.clone()]));
        self.snapshot.messages = read.collect();
        step::compute_step(&self.policy, "shuffle", &self.status, &self.snapshot, self.now)
    }

    fn write(&mut self, write: ConsumerWrite) {
        let job = self.snapshot.consumer.as_mut().unwrap();
        match write {
            ConsumerWrite::Size { consumers, ranges } => {
                assert!(job.suspended && !job.started);
                (job.completions, job.parallelism) = (consumers, consumers);
                (job.ranges, job.sized_by) = (Some(ranges), Some("shuffle".into()));
            }
            ConsumerWrite::Release { parallelism, resume } => {
                assert!(
                    matches!(self.snapshot.signal_map, SignalConfigMap::Owned(_)),
                    "pods mount it"
                );
                let is_done =
                    self.snapshot.signal_map == SignalConfigMap::Owned(Some(Signal::Done));
                assert!(job.is_dependent || is_done, "deleting the Shuffle would orphan the pods");
                (job.parallelism, job.released, job.started) =
                    (parallelism, Some(parallelism), true);
                job.suspended &= !resume;
            }
            ConsumerWrite::Suspend => job.suspended = true,
            ConsumerWrite::SetDependent(is_dependent) => job.is_dependent = is_dependent,
            ConsumerWrite::Signal(signal) => {
                self.snapshot.signal_map = SignalConfigMap::Owned(Some(signal))
            }
        }
    }

    /// Polls until nothing changes.
    fn poll_until_stable(&mut self) -> ShuffleReason {
        loop {
            let ShuffleStep { writes, mut status, outcome } = self.run_step();
            status.apply_outcome(&outcome, false, self.now);
            self.events.extend(
                outcome::build_events(&self.status, &status, &outcome)
                    .iter()
                    .map(|event| event.reason),
            );
            let is_stable = status.has_ended() || (writes.is_empty() && status == self.status);
            writes.into_iter().for_each(|write| self.write(write));
            self.status = serde_json::from_value(json!(status)).unwrap();
            if is_stable {
                return outcome.reason;
            }
        }
    }

    /// The first `count` producers of each Job have finished, and the others run.
    fn finish_producers(&mut self, count: u32) -> ShuffleReason {
        for job in self.snapshot.producers.values_mut() {
            (job.completed, job.ready) = (format!("0-{}", count - 1), job.completions - count);
        }
        self.poll_until_stable()
    }
}

#[test]
fn consumers_are_sized_once_and_released_as_producers_finish() {
    let mut env = ShuffleTestEnv::new(json!({}), 8);
    let mut released = Vec::new();
    for finished in 1..=8 {
        assert_ne!(env.snapshot.signal_map, SignalConfigMap::Owned(Some(Signal::Done)));
        env.report = format_report(if finished <= 3 { 100 * MIB } else { 260 * MIB });
        env.finish_producers(finished);
        released.push(env.consumer().released);
    }
    assert_eq!(released, [0, 0, 2, 4, 6, 8, 8, 8].map(|count| (count > 0).then_some(count)));
    assert_eq!(env.snapshot.signal_map, SignalConfigMap::Owned(Some(Signal::Done)));
    assert_eq!((env.consumer().completions, env.status.final_error_percent), (8, Some(-50.0)));
    env.snapshot.producers.clear();
    env.consumer().end = Some(JobResult::Complete);
    assert_eq!(env.poll_until_stable(), ShuffleReason::Completed);
    let events = ["WaitingForProducers", "Decided", "Releasing", "Consuming", "Completed"];
    assert_eq!(env.events, events);
}

#[test]
fn the_final_error_is_unknown_if_any_report_is_missing() {
    let mut env = ShuffleTestEnv::start_releasing();
    env.report.clear();
    assert_eq!(
        (env.finish_producers(8), env.status.final_error_percent),
        (ShuffleReason::Consuming, None)
    );
    assert_eq!(env.events.iter().filter(|&&event| event == "UnusableReport").count(), 1);
}

#[test]
fn a_crash_before_any_write_converges_to_the_same_state() {
    let expected = ShuffleTestEnv::start_releasing().snapshot;
    for writes_before_crash in 0..=6 {
        let (mut env, mut remaining) = (ShuffleTestEnv::new(json!({}), 8), writes_before_crash);
        (env.producer().completed, env.producer().ready) = ("0-2".into(), 5);
        while remaining > 0 {
            let ShuffleStep { writes, status, .. } = env.run_step();
            let applied_count = writes.len().min(remaining);
            writes.into_iter().take(applied_count).for_each(|write| env.write(write));
            remaining -= applied_count;
            if remaining > 0 {
                (env.status, remaining) = (status, remaining - 1);
            }
        }
        env.poll_until_stable();
        assert_eq!(
            (env.snapshot.consumer, env.snapshot.signal_map),
            (expected.consumer.clone(), expected.signal_map)
        );
    }
}

#[test]
fn consumers_are_withdrawn_after_a_producer_is_pending_for_the_timeout() {
    let mut env = ShuffleTestEnv::start_releasing();
    (env.producer().completed, env.producer().ready) = ("0-5".into(), 1);
    let mut after = |time| {
        env.now += time;
        env.poll_until_stable();
        env.consumer().parallelism
    };
    let second = SignedDuration::from_secs(1);
    assert_eq!([second, PRODUCER_WAIT_TIMEOUT - second, second].map(&mut after), [2, 2, 0]);
    assert_eq!(env.events.last(), Some(&"ConsumersWithdrawn"));
    env.finish_producers(6);
    assert_eq!(env.consumer().parallelism, 8);
}

type EnvMutation = fn(&mut ShuffleTestEnv);

#[test]
fn a_failure_stops_the_consumers() {
    let cases: [(EnvMutation, _); 5] = [
        (
            |env| {
                (env.report, env.producer().completed) =
                    (format_sized_report(&[1; 33]), "0-3".into())
            },
            ShuffleReason::TooManyPartitions,
        ),
        (
            |env| env.producer().end = Some(JobResult::Failed("why".into())),
            ShuffleReason::ProducerFailed,
        ),
        (|env| env.snapshot.producers.clear(), ShuffleReason::ProducerDeleted),
        (|env| env.producer().uid = "newer".into(), ShuffleReason::ProducerReplaced),
        (|env| env.consumer().completions = 2, ShuffleReason::ConsumerChanged),
    ];
    for (mutate, reason) in cases {
        let mut env = ShuffleTestEnv::start_releasing();
        mutate(&mut env);
        assert_eq!(env.poll_until_stable(), reason);
        assert!(env.status.has_ended() && env.consumer().suspended);
        assert!(!env.consumer().is_dependent);
        assert_eq!(env.snapshot.signal_map, SignalConfigMap::Owned(Some(Signal::Failed)));
    }
}

#[test]
fn no_shuffle_completes_whose_consumers_may_have_missed_output() {
    let mut early = ShuffleTestEnv::start_releasing();
    early.consumer().end = Some(JobResult::Complete);
    assert_eq!(early.poll_until_stable(), ShuffleReason::ConsumerFinishedEarly);

    let mut rerun = ShuffleTestEnv::start_releasing();
    rerun.finish_producers(8);
    rerun.producer().uid = "newer".into();
    assert_eq!(
        (rerun.poll_until_stable(), rerun.status.released),
        (ShuffleReason::ProducerReplaced, None)
    );
}

#[test]
fn an_invalid_edit_after_the_decision_falls_back_to_the_defaults() {
    let spec =
        json!({"producers": ["map"], "consumer": "reduce", "partitions": 32, "targetSize": "1GB"});
    let spec = serde_json::from_value(spec).unwrap();
    assert!(ShufflePolicy::from_spec(&spec).is_err());
    assert_eq!(ShufflePolicy::from_spec_or_defaults(spec), Ok(build_policy(json!({}))));
}

#[test]
fn a_failed_consumer_fails_the_shuffle_and_a_suspended_one_is_not_resumed() {
    let mut env = ShuffleTestEnv::start_releasing();
    env.consumer().suspended = true;
    assert_eq!(
        (env.finish_producers(8), env.consumer().suspended),
        (ShuffleReason::ConsumerSuspended, true)
    );
    env.consumer().end = Some(JobResult::Failed("a\nb".into()));
    assert_eq!(env.poll_until_stable(), ShuffleReason::ConsumerFailed);
    assert_eq!(env.status.conditions[0].message, "Job reduce failed: a b.");
}

#[test]
fn an_invalid_job_is_reported_and_the_consumer_is_not_modified() {
    let cases: [(EnvMutation, _); 10] = [
        (|env| env.snapshot.consumer = None, ShuffleReason::ConsumerNotFound),
        (|env| env.consumer().indexed = false, ShuffleReason::ConsumerNotIndexed),
        (|env| env.consumer().started = true, ShuffleReason::ConsumerAlreadyStarted),
        (|env| env.consumer().suspended = false, ShuffleReason::ConsumerAlreadyStarted),
        (|env| env.consumer().sized_by = Some("other".into()), ShuffleReason::ConsumerTaken),
        (|env| env.snapshot.signal_map = SignalConfigMap::Foreign, ShuffleReason::ConfigMapTaken),
        (|env| env.snapshot.producers.clear(), ShuffleReason::ProducerNotFound),
        (|env| env.producer().indexed = false, ShuffleReason::ProducerNotIndexed),
        (|env| env.producer().completions = 100_001, ShuffleReason::TooManyProducers),
        (
            |env| env.producer().end = Some(JobResult::Failed("why".into())),
            ShuffleReason::ProducerFailed,
        ),
    ];
    for (mutate, reason) in cases {
        let mut env = ShuffleTestEnv::new(json!({}), 8);
        mutate(&mut env);
        let before = env.snapshot.clone();
        assert_eq!(env.finish_producers(7), reason);
        assert_eq!(
            (env.snapshot.consumer, env.snapshot.signal_map),
            (before.consumer, before.signal_map)
        );
    }
}

#[test]
fn before_the_decision_a_producer_job_can_be_replaced() {
    let mut env = ShuffleTestEnv::new(json!({}), 8);
    env.finish_producers(2);
    (env.producer().uid, env.report) = ("newer".into(), format_report(50 * MIB));
    env.finish_producers(3);
    assert_eq!(env.consumer().completions, 4);
}

#[test]
fn a_job_that_succeeds_without_all_its_indexes_is_done() {
    let mut env = ShuffleTestEnv::start_releasing();
    env.producer().end = Some(JobResult::Complete);
    assert_eq!(env.poll_until_stable(), ShuffleReason::Consuming);
}

#[test]
fn status_is_small_at_every_limit() {
    let names: Vec<_> = (0..8).map(|number| format!("{number:063}")).collect();
    let fields = json!({"producers": names, "partitions": 100_000, "maxConsumers": 10_000});
    let mut env = ShuffleTestEnv::new(fields, 12_500);
    let size = |env: &ShuffleTestEnv| json!(env.status).to_string().len();
    env.report = json!({"bytes": 1u64 << 40, "sizes": "x".repeat(4000)}).to_string();
    env.snapshot.producers.values_mut().for_each(|job| job.completed = "0,12499".into());
    assert_eq!(env.poll_until_stable(), ShuffleReason::WaitingForProducers);
    assert!(size(&env) < 200_000, "{}", size(&env));

    env.report = format_report(1 << 40);
    assert_eq!(
        (env.finish_producers(3200), env.consumer().completions),
        (ShuffleReason::Releasing, 10_000)
    );
    assert!(size(&env) < 150_000, "{}", size(&env));
    assert!(env.consumer().ranges.as_ref().unwrap().len() < 128 * 1024 - 256);
}
