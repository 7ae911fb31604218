//! The outcome of a Shuffle's poll, and its conditions and events.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::release::PRODUCER_WAIT_TIMEOUT;
use crate::api;
use crate::api::shuffle::{ProducerTotals, STATUS_FORMAT, ShuffleDecision, ShuffleStatus};
use crate::format::{format_bytes, sanitize_text};
use crate::rescale::PendingEvent;

const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum ShuffleReason {
    WaitingForProducers,
    EstimateUncertain,
    Sizing,
    Releasing,
    Consuming,
    Completed,

    InvalidSpec,
    ProducerNotFound,
    ProducerNotIndexed,
    TooManyProducers,
    ConsumerNotFound,
    ConsumerNotIndexed,
    ConsumerAlreadyStarted,
    ConsumerTaken,
    ConsumerSuspended,
    ConsumerRefused,
    ConfigMapTaken,
    KubernetesError,

    ProducerFailed,
    ProducerDeleted,
    ProducerReplaced,
    TooManyPartitions,
    ConsumerFinishedEarly,
    ConsumerFailed,
    ConsumerChanged,
}

/// The type of the condition that is true for a reason, and absent otherwise.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
enum ShufflePhase {
    Reconciling,
    Complete,
    Failed,
    Stalled,
}

impl ShuffleReason {
    fn get_phase(self) -> ShufflePhase {
        use ShuffleReason::*;
        match self {
            WaitingForProducers | EstimateUncertain | Sizing | Releasing | Consuming => {
                ShufflePhase::Reconciling
            }
            // It may be transient, and deploy tools treat a stalled resource as failed.
            KubernetesError => ShufflePhase::Reconciling,
            Completed => ShufflePhase::Complete,
            ProducerFailed
            | ProducerDeleted
            | ProducerReplaced
            | TooManyPartitions
            | ConsumerFinishedEarly
            | ConsumerFailed
            | ConsumerChanged => ShufflePhase::Failed,
            _ => ShufflePhase::Stalled,
        }
    }

    pub fn is_failure(self) -> bool {
        self.get_phase() == ShufflePhase::Failed
    }

    fn is_healthy(self) -> bool {
        matches!(self.get_phase(), ShufflePhase::Reconciling | ShufflePhase::Complete)
            && self != Self::KubernetesError
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ShuffleOutcome {
    pub reason: ShuffleReason,
    pub message: String,
}

impl ShuffleOutcome {
    /// The message may quote a Job's own text.
    pub fn new(reason: ShuffleReason, message: impl AsRef<str>) -> Self {
        Self { reason, message: sanitize_text(message.as_ref(), MAX_MESSAGE_BYTES) }
    }
}

impl ShuffleStatus {
    fn find_condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    pub fn has_ended(&self) -> bool {
        self.find_condition("Complete").or(self.find_condition("Failed")).is_some()
    }

    /// Whether all `job_count` producer Jobs have been observed to finish.
    pub fn producers_are_done(&self, job_count: usize) -> bool {
        self.producers.len() == job_count && self.producers.iter().all(ProducerTotals::is_done)
    }

    /// Sets the conditions. `producers_done` is the value of `ProducersDone`.
    pub fn apply_outcome(
        &mut self,
        outcome: &ShuffleOutcome,
        producers_done: bool,
        now: Timestamp,
    ) {
        let ShuffleOutcome { reason, message } = outcome;
        let desired = [
            ("Ready", reason.is_healthy(), message.as_str()),
            ("ProducersDone", producers_done, ""),
            (reason.get_phase().into(), true, message),
        ];
        let (previous, generation) = (&self.conditions, self.observed_generation);
        let conditions = desired.map(|(kind, is_true, message)| {
            api::build_condition(
                previous,
                (kind, is_true),
                (reason.into(), message.into()),
                generation,
                now,
            )
        });
        self.conditions = conditions.into();
        self.format_version = Some(STATUS_FORMAT);
        if self.has_ended() {
            self.producers_stuck_since = None;
            for producer in &mut self.producers {
                (producer.counted, producer.sizes) = Default::default();
            }
        }
    }
}

/// The events for a change of status.
pub fn build_events(
    before: &ShuffleStatus,
    after: &ShuffleStatus,
    outcome: &ShuffleOutcome,
) -> Vec<PendingEvent> {
    let mut events = Vec::new();
    for ProducerTotals { name, uid, problem, .. } in &after.producers {
        let is_reported =
            before.producers.iter().any(|old| old.uid == *uid && old.problem.is_some());
        events.extend(problem.as_ref().filter(|_| !is_reported).map(|problem| {
            let message = format!("Job {name}, {problem}.");
            PendingEvent::warning("UnusableReport", message)
        }));
    }
    if let (None, Some(decision)) = (&before.decision, &after.decision) {
        events.extend(build_decision_events(decision));
    }
    if before.released > Some(0) && after.released == Some(0) {
        let message = format!(
            "A producer has waited for {PRODUCER_WAIT_TIMEOUT:#}, so the consumers are withdrawn."
        );
        events.push(PendingEvent::warning("ConsumersWithdrawn", message));
    }
    let reason = outcome.reason.into();
    let is_new = before.find_condition("Ready").is_none_or(|ready| ready.reason != reason);
    // The decision has an event of its own.
    if is_new && outcome.reason != ShuffleReason::Sizing {
        let build_event =
            if outcome.reason.is_healthy() { PendingEvent::normal } else { PendingEvent::warning };
        events.push(build_event(reason, outcome.message.clone()));
    }
    events
}

fn build_decision_events(decision: &ShuffleDecision) -> Vec<PendingEvent> {
    let ShuffleDecision { consumers, estimate, largest_input_bytes, oversized, .. } = decision;
    let mut events = vec![match estimate.zip(*largest_input_bytes) {
        Some((estimate, largest)) => {
            let (total, margin) = (format_bytes(estimate.bytes as f64), estimate.margin_percent);
            let message = format!(
                "Expecting {total}, within {margin}%. Consumers: {consumers}, with up to {} each.",
                format_bytes(largest as f64)
            );
            PendingEvent::normal("Decided", message)
        }
        None => {
            let message = format!(
                "No producer has left a usable report. Consumers: {consumers}, the maximum."
            );
            PendingEvent::warning("Decided", message)
        }
    }];
    if !oversized.is_empty() {
        let partitions = oversized
            .iter()
            .map(|entry| format!("{} ({})", entry.partition, format_bytes(entry.bytes as f64)));
        let partitions = partitions.collect::<Vec<_>>().join(", ");
        let message = format!("Partitions that alone exceed the target: {partitions}.");
        events.push(PendingEvent::warning("PartitionOversized", message));
    }
    events
}
