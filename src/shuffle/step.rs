//! Computes a Shuffle's next status and the writes to its consumer from one snapshot of its Jobs.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::job::{BatchJob, JobResult};
use super::outcome::{ShuffleOutcome, ShuffleReason};
use super::policy::ShufflePolicy;
use super::release::{self, ProducerState};
use super::{decide, estimate, totals};
use crate::api::shuffle::{MAX_PRODUCERS, ProducerTotals, ShuffleDecision, ShuffleStatus};

/// The producers' state, as signalled to consumers.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Signal {
    Running,
    Done,
    Failed,
}

/// The ConfigMap that holds the signal.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SignalConfigMap {
    #[default]
    Absent,
    /// It does not belong to the consumer.
    Foreign,
    Owned(Option<Signal>),
}

pub fn format_signal_name(consumer: &str) -> String {
    format!("{consumer}-producers")
}

#[derive(Clone, Debug, Default)]
pub struct ShuffleSnapshot {
    /// By name. Missing Jobs are omitted.
    pub producers: BTreeMap<String, BatchJob>,
    /// The termination messages of the indexes from [`find_uncounted_indexes`], by Job and index.
    pub messages: BTreeMap<(String, u32), Vec<String>>,
    pub consumer: Option<BatchJob>,
    pub signal_map: SignalConfigMap,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConsumerWrite {
    /// Kubernetes changes completions only together with an equal parallelism, so the Job stays
    /// suspended until a later write.
    Size {
        consumers: u32,
        ranges: String,
    },
    Signal(Signal),
    /// Sets the parallelism, and the first time resumes the Job.
    Release {
        parallelism: u32,
        resume: bool,
    },
    Suspend,
    /// Adds or removes the Shuffle as an owner of the Job. While it is one, deleting the Shuffle
    /// stops the Job, which could not finish without it.
    SetDependent(bool),
}

/// Apply `writes` before storing `status`. They depend only on an already stored decision, and a
/// terminal outcome is true only after they succeed.
#[derive(Debug)]
pub struct ShuffleStep {
    pub writes: Vec<ConsumerWrite>,
    pub status: ShuffleStatus,
    pub outcome: ShuffleOutcome,
}

/// The succeeded indexes that are not counted yet, each with its Job's name.
pub fn find_uncounted_indexes<'a>(
    status: &'a ShuffleStatus,
    producers: &'a BTreeMap<String, BatchJob>,
) -> impl Iterator<Item = (&'a String, u32)> {
    let countable = check_producer_count(status, producers).is_ok();
    producers.iter().filter(move |_| countable).flat_map(|(name, job)| {
        let producer = status.producers.iter().find(|producer| producer.uid == job.uid);
        let is_new =
            move |&index: &u32| !producer.is_some_and(|producer| producer.has_counted(index));
        job.completed_indexes().filter(is_new).map(move |index| (name, index))
    })
}

fn check_producer_count(
    status: &ShuffleStatus,
    producers: &BTreeMap<String, BatchJob>,
) -> Result<(), ShuffleOutcome> {
    let deleted =
        status.producers.iter().filter(|producer| !producers.contains_key(&producer.name));
    let completions = deleted
        .map(|producer| producer.completions)
        .chain(producers.values().map(|job| job.completions));
    let count: u64 = completions.map(u64::from).sum();
    if count <= MAX_PRODUCERS {
        return Ok(());
    }
    let message = format!("The producers have {count} completions. The limit is {MAX_PRODUCERS}.");
    Err(ShuffleOutcome::new(ShuffleReason::TooManyProducers, message))
}

/// `uid` is the Shuffle's.
pub fn compute_step(
    policy: &ShufflePolicy,
    uid: &str,
    stored: &ShuffleStatus,
    snapshot: &ShuffleSnapshot,
    now: Timestamp,
) -> ShuffleStep {
    let (status, writes) = (stored.clone(), Vec::new());
    let mut stepper = ShuffleStepper { policy, uid, stored, snapshot, now, status, writes };
    let (Ok(outcome) | Err(outcome)) = stepper.compute_outcome();
    if outcome.reason.is_failure() {
        stepper.stop_consumers();
    }
    if outcome.reason.is_failure()
        || matches!(outcome.reason, ShuffleReason::Consuming | ShuffleReason::Completed)
    {
        stepper.set_dependent(false);
    }
    if stepper.status.decision.is_some() {
        stepper.status.producers.iter_mut().for_each(|producer| producer.sizes.0.clear());
    }
    ShuffleStep { writes: stepper.writes, status: stepper.status, outcome }
}

struct ShuffleStepper<'a> {
    policy: &'a ShufflePolicy,
    uid: &'a str,
    stored: &'a ShuffleStatus,
    snapshot: &'a ShuffleSnapshot,
    now: Timestamp,
    status: ShuffleStatus,
    writes: Vec<ConsumerWrite>,
}

impl<'a> ShuffleStepper<'a> {
    fn compute_outcome(&mut self) -> Result<ShuffleOutcome, ShuffleOutcome> {
        // Count reports before any other check, because their pods may be deleted.
        let caught_up = self.update_producers()?;
        let consumer = self.check_consumer()?;
        if let Some(decision) = &self.stored.decision {
            return self.reconcile_consumer(consumer, decision);
        }
        if !caught_up {
            return Ok(ShuffleOutcome::new(
                ShuffleReason::WaitingForProducers,
                "Reading the reports so far.",
            ));
        }
        let decision = decide::compute_decision(self.policy, &self.status.producers, self.now)?;
        let outcome = self.build_sizing_outcome(&decision);
        self.status.decision = Some(decision);
        self.update_final_error();
        Ok(outcome)
    }

    /// Returns whether every index that has succeeded is counted.
    fn update_producers(&mut self) -> Result<bool, ShuffleOutcome> {
        let countable = check_producer_count(self.stored, &self.snapshot.producers);
        let names = self.policy.producers.iter();
        let results: Vec<_> =
            names.map(|name| self.update_producer(name, countable.is_ok())).collect();
        let has_all = self.status.producers.len() == self.policy.producers.len();
        self.status.estimate = estimate::estimate_total(&self.status.producers).filter(|_| has_all);
        self.update_final_error();

        let caught_up = results.iter().all(|result| *result == Ok(true));
        let problems = results.into_iter().filter_map(Result::err).chain(countable.err());
        problems.min_by_key(|problem| !problem.reason.is_failure()).map_or(Ok(caught_up), Err)
    }

    fn update_producer(&mut self, name: &str, countable: bool) -> Result<bool, ShuffleOutcome> {
        let build_error = |reason, description: &str| {
            Err(ShuffleOutcome::new(reason, format!("Job {name} {description}.")))
        };
        let (totals, job) = (&mut self.status.producers, self.snapshot.producers.get(name));
        if let Some(index) = totals.iter().position(|producer| producer.name == name)
            && job.is_none_or(|job| job.uid != totals[index].uid)
        {
            let decided = self.stored.decision.is_some();
            match (job, decided) {
                (None, _) if totals[index].is_done() => return Ok(true),
                (None, true) => {
                    return build_error(
                        ShuffleReason::ProducerDeleted,
                        "was deleted before its completion was observed",
                    );
                }
                (Some(_), true) => {
                    return build_error(
                        ShuffleReason::ProducerReplaced,
                        "was recreated after the decision",
                    );
                }
                (_, false) => {}
            }
            // No decision depends on its reports yet, so a new Job of the same name starts from
            // zero.
            totals.remove(index);
        }
        let Some(job) = job else {
            return build_error(ShuffleReason::ProducerNotFound, "does not exist");
        };
        if !job.indexed {
            return build_error(ShuffleReason::ProducerNotIndexed, "needs completionMode: Indexed");
        }
        let mut caught_up = false;
        if countable {
            let index =
                totals.iter().position(|producer| producer.name == name).unwrap_or_else(|| {
                    totals.push(ProducerTotals::new(name, job));
                    totals.len() - 1
                });
            for ((_, pod_index), messages) in
                self.snapshot.messages.iter().filter(|(key, _)| key.0 == name)
            {
                totals[index].count_index(*pod_index, messages, self.policy.partitions);
            }
            caught_up = totals[index].update_progress(job);
            if let Some(partition_count) = totals[index].too_many_partitions {
                let description = format!(
                    "reports {partition_count} partitions, and consumers would read only the {} of spec.partitions",
                    self.policy.partitions
                );
                return build_error(ShuffleReason::TooManyPartitions, &description);
            }
        }
        match &job.end {
            Some(JobResult::Failed(cause)) => {
                build_error(ShuffleReason::ProducerFailed, &format!("failed: {cause}"))
            }
            _ => Ok(caught_up),
        }
    }

    fn update_final_error(&mut self) {
        let used = self.status.decision.as_ref().and_then(|decision| decision.estimate);
        self.status.final_error_percent = used
            .and_then(|used| estimate::compute_final_error_percent(&used, &self.status.producers));
    }

    fn has_sized(&self, job: &BatchJob) -> bool {
        job.sized_by.as_deref() == Some(self.uid)
    }

    fn report_consumer(&self, reason: ShuffleReason, description: &str) -> ShuffleOutcome {
        ShuffleOutcome::new(reason, format!("Job {} {description}.", self.policy.consumer))
    }

    /// The consumer, if this Shuffle may modify it.
    fn check_consumer(&self) -> Result<&'a BatchJob, ShuffleOutcome> {
        let (reason, description) = match &self.snapshot.consumer {
            None => (ShuffleReason::ConsumerNotFound, "does not exist".into()),
            Some(job) if !job.indexed => {
                (ShuffleReason::ConsumerNotIndexed, "needs completionMode: Indexed".into())
            }
            Some(job) if job.sized_by.is_some() && !self.has_sized(job) => {
                (ShuffleReason::ConsumerTaken, "was sized by another Shuffle. Recreate it".into())
            }
            Some(job) if !self.has_sized(job) && (job.started || !job.suspended) => {
                let description = "has already started. Recreate it with suspend: true";
                (ShuffleReason::ConsumerAlreadyStarted, description.into())
            }
            Some(_) if self.snapshot.signal_map == SignalConfigMap::Foreign => {
                let name = format_signal_name(&self.policy.consumer);
                let description = format!(
                    "does not own the ConfigMap {name}, whose name Tidemark needs. Delete that, or rename the Job"
                );
                (ShuffleReason::ConfigMapTaken, description)
            }
            Some(job) => return Ok(job),
        };
        Err(self.report_consumer(reason, &description))
    }

    fn build_sizing_outcome(&self, decision: &ShuffleDecision) -> ShuffleOutcome {
        self.report_consumer(
            ShuffleReason::Sizing,
            &format!("gets completions: {}", decision.consumers),
        )
    }

    fn reconcile_consumer(
        &mut self,
        job: &BatchJob,
        decision: &ShuffleDecision,
    ) -> Result<ShuffleOutcome, ShuffleOutcome> {
        let ShuffleDecision { consumers, ranges, .. } = decision.clone();
        let is_sized = job.completions == consumers && job.ranges.as_ref() == Some(&ranges);
        if !(is_sized && self.has_sized(job)) {
            if job.started || !job.suspended {
                let description =
                    format!("no longer has its {consumers} completions and their ranges");
                return Err(self.report_consumer(ShuffleReason::ConsumerChanged, &description));
            }
            self.writes.push(ConsumerWrite::Size { consumers, ranges });
            self.status.released = None;
            return Ok(self.build_sizing_outcome(decision));
        }
        let producers = self.update_producer_state();
        let done = producers == ProducerState::Done;
        if !done && job.end.is_none() {
            self.set_dependent(true);
        }
        self.write_signal(if done { Signal::Done } else { Signal::Running });
        match &job.end {
            Some(JobResult::Failed(cause)) => {
                return Err(self
                    .report_consumer(ShuffleReason::ConsumerFailed, &format!("failed: {cause}")));
            }
            Some(JobResult::Complete) if done => {
                return Ok(self.report_consumer(ShuffleReason::Completed, "is complete"));
            }
            Some(JobResult::Complete) => {
                let description =
                    "finished before the producers, so it may have missed some of their output";
                return Err(self.report_consumer(ShuffleReason::ConsumerFinishedEarly, description));
            }
            None if job.suspended && job.released.is_some() => {
                let description = "was suspended externally, and Tidemark does not resume it";
                return Err(self.report_consumer(ShuffleReason::ConsumerSuspended, description));
            }
            None => {}
        }
        let released = job.released.unwrap_or(0);
        let parallelism =
            release::compute_released_count(self.policy, consumers, released, producers);
        if parallelism != released {
            self.writes
                .push(ConsumerWrite::Release { parallelism, resume: job.released.is_none() });
        }
        self.status.released = Some(parallelism);
        let (reason, cause) = match producers {
            ProducerState::Done => (ShuffleReason::Consuming, "All producers are done"),
            ProducerState::Running(_) => (ShuffleReason::Releasing, "Producers are running"),
            ProducerState::Waiting(_) => {
                (ShuffleReason::Releasing, "A producer is waiting to run, or has failed")
            }
        };
        Ok(ShuffleOutcome::new(
            reason,
            format!("{cause}. Consumers released: {parallelism} of {consumers}."),
        ))
    }

    fn update_producer_state(&mut self) -> ProducerState {
        let totals = &self.status.producers;
        let is_waiting = totals.iter().any(|producer| {
            let lacks_ready_pods = |job: &BatchJob| {
                job.ready < job.parallelism.max(1).min(producer.count_unfinished())
            };
            self.snapshot.producers.get(&producer.name).is_some_and(lacks_ready_pods)
        });
        let finished =
            |totals: &[ProducerTotals]| totals.iter().map(|job| job.finished).collect::<Vec<_>>();
        let has_progressed = finished(totals) != finished(&self.stored.producers);
        let since =
            self.stored.producers_stuck_since.filter(|_| !has_progressed).unwrap_or(self.now);
        self.status.producers_stuck_since = is_waiting.then_some(since);
        match is_waiting {
            _ if self.status.producers_are_done(self.policy.producers.len()) => ProducerState::Done,
            true => ProducerState::Waiting(self.now.duration_since(since)),
            false => ProducerState::Running(totals::compute_progress(totals)),
        }
    }

    fn write_signal(&mut self, signal: Signal) {
        self.writes.extend(get_signal_write(self.snapshot.signal_map, signal));
    }

    fn set_dependent(&mut self, is_dependent: bool) {
        let consumer = self.snapshot.consumer.as_ref();
        if consumer.is_some_and(|job| self.has_sized(job) && job.is_dependent != is_dependent) {
            self.writes.push(ConsumerWrite::SetDependent(is_dependent));
        }
    }

    fn stop_consumers(&mut self) {
        self.status.released = None;
        if let Some(job) = self.snapshot.consumer.as_ref().filter(|job| self.has_sized(job)) {
            self.writes.extend(get_stop_writes(job, self.snapshot.signal_map));
        }
    }
}

fn get_signal_write(signal_map: SignalConfigMap, signal: Signal) -> Option<ConsumerWrite> {
    let is_needed =
        ![SignalConfigMap::Foreign, SignalConfigMap::Owned(Some(signal))].contains(&signal_map);
    is_needed.then_some(ConsumerWrite::Signal(signal))
}

/// The writes that suspend `consumer` and signal `failed` to it, unless it has ended.
pub fn get_stop_writes(consumer: &BatchJob, signal_map: SignalConfigMap) -> Vec<ConsumerWrite> {
    let suspend = (!consumer.suspended).then_some(ConsumerWrite::Suspend);
    let writes = suspend.into_iter().chain(get_signal_write(signal_map, Signal::Failed));
    writes.filter(|_| consumer.end.is_none()).collect()
}
