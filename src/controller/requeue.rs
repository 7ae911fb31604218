//! When a job is polled next.

use crate::k8s::backoff::Backoff;
use crate::rescale::budget::QUEUE_POLL_INTERVAL;
use crate::rescale::verification::VerificationStage;
use crate::rescale::{Outcome, ReconcileError, RescaleState, compute_rescale_timeout};
use crate::scaling::{Hold, Policy, Reason, Seconds};

/// During a rescale, so that its downtime is measured and its completion is detected.
const FAST_POLL_INTERVAL: Seconds = 3.0;
/// An edit wakes a job that is off, so it needs few other polls.
const OFF_POLL_INTERVAL: Seconds = 600.0;
/// After this many polls in a row that ended in a conflict, status reports it.
const MAX_SILENT_CONFLICTS: u32 = 3;
/// The maximum delay after a poll that was aborted by a conflict, or that panicked.
const MAX_RETRY_DELAY: Seconds = 60.0;

/// Returns the hold to report, and for an aborted poll the delay before it is retried.
pub fn classify_outcome(
    outcome: Outcome,
    conflict_backoff: &mut Backoff,
) -> (Option<Hold>, Option<Seconds>) {
    let cause = match outcome {
        Ok(hold) | Err(ReconcileError::Hold(hold)) => {
            *conflict_backoff = Backoff::default();
            return (Some(hold), None);
        }
        Err(ReconcileError::Conflict(message)) => message,
        Err(ReconcileError::Outdated) => "the StreamJob changed during each".into(),
    };
    let delay = conflict_backoff.record_failure(1.0, MAX_RETRY_DELAY);
    let hold = (conflict_backoff.get_failure_count() >= MAX_SILENT_CONFLICTS).then(|| {
        Hold::new(
            Reason::KubernetesError,
            format!("Several polls in a row ended in a conflict: {cause}"),
        )
    });
    (hold, Some(delay))
}

pub fn compute_poll_delay(
    reason: Reason,
    state: &RescaleState,
    policy: &Policy,
    now: Seconds,
) -> Seconds {
    let request = state.pending.as_ref().and_then(|pending| pending.request.as_ref());
    let is_in_flight =
        request.is_some_and(|request| now - request.at < compute_rescale_timeout(policy));
    let verifying = state.get_verification_at(VerificationStage::Verifying);
    let may_roll_back = verifying.is_some_and(|it| it.down_seconds < it.deadline);
    let fast = policy.poll_interval.min(FAST_POLL_INTERVAL);
    match reason {
        Reason::FleetBudget => policy.poll_interval.min(QUEUE_POLL_INTERVAL),
        Reason::JobRestarting if may_roll_back => fast,
        Reason::Off => OFF_POLL_INTERVAL,
        Reason::InternalError => MAX_RETRY_DELAY,
        Reason::Rescaling | Reason::WaitingForCheckpoint => fast,
        _ if is_in_flight => fast,
        _ => policy.poll_interval,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_conflicts_back_off_and_are_reported_until_a_poll_ends() {
        let mut backoff = Backoff::default();
        let mut classify = |outcome| {
            let (hold, delay) = classify_outcome(outcome, &mut backoff);
            (hold.map(|hold| hold.reason), delay)
        };
        let conflict = || Err(ReconcileError::Conflict("refused".into()));
        let expected =
            [(None, Some(1.0)), (None, Some(2.0)), (Some(Reason::KubernetesError), Some(4.0))];
        assert_eq!([conflict(), conflict(), conflict()].map(&mut classify), expected);
        assert_eq!(classify(Ok(Hold::new(Reason::Off, ""))), (Some(Reason::Off), None));
        assert_eq!(classify(conflict()), (None, Some(1.0)));
    }
}
