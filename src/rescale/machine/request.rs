//! The last steps before a job restarts, strongest hold first: the freeze, the safety of the
//! parallelism, a checkpoint, the job's budget and the fleet's. Then the request itself.

use super::converge::describe_rescale;
use super::{Phase, RescaleMachine, Suspension, Transition, read};
use crate::format::format_duration;
use crate::memory::MemoryChanges;
use crate::rescale::action::{Action, ActionResult, Outcome, ReconcileError};
use crate::rescale::budget::Urgency;
use crate::rescale::event::PendingEvent;
use crate::rescale::guards::{CheckpointCheck, CheckpointWait, Route};
use crate::rescale::input::RunningJob;
use crate::rescale::origin::RescaleOrigin;
use crate::rescale::state::{PendingRescale, RescaleRequest};
use crate::rescale::verification::{Verification, VerificationStage, compute_deadline};
use crate::scaling::{
    Hold, ParallelismMap, Reason, Seconds, check_parallelism, exceeds_parallelism,
};

impl RescaleMachine<'_> {
    pub(super) fn check_guards(&mut self, route: Route) -> Transition {
        let (job, pending) = (self.get_running_job()?, self.get_pending()?);
        // The next poll requests it, in a phase of its own.
        if pending.origin == RescaleOrigin::Rollback {
            return Err(ReconcileError::Outdated.into());
        }
        let running = job.graph.get_parallelism_map();
        if !is_restart(&pending, &running) {
            return Ok(Phase::Request(route, false));
        }
        let freeze = read!(self, Action::ReadFreeze, Freeze);
        freeze
            .check_restart(exceeds_parallelism(&running, &pending.to))
            .inspect_err(|_| self.end_checkpoint_wait())?;
        check_request_parallelism(job, &pending)?;

        let checkpoints = read!(self, Action::ReadCheckpoints, Checkpoints);
        let is_urgent =
            exceeds_parallelism(&pending.to, &running) || pending.origin == RescaleOrigin::Memory;
        let max_wait = self.input.config.checkpoint_wait;
        let is_stale =
            match checkpoints.check_restart(pending.checkpoint, is_urgent, max_wait, self.now) {
                CheckpointCheck::Fresh => false,
                CheckpointCheck::Stale => true,
                CheckpointCheck::Wait { hold, should_trigger } => {
                    if should_trigger {
                        self.queue_checkpoint();
                    }
                    return Ok(Phase::Finish(hold));
                }
            };
        if let Some(urgency) = self.get_urgency(&pending, &running) {
            self.compute_budget_full_at(&pending, urgency)
                .inspect_err(|_| self.wait_for_budget(is_stale))?;
            self.writes.push_back(Action::AcquireFleetBudget(urgency));
        }
        let observed_bytes = job.observation.as_ref().ok().and_then(|it| it.checkpoint_bytes);
        let state_bytes = checkpoints.last.map(|last| last.bytes).max(observed_bytes);
        Ok(Phase::ChargeBudget(route, is_stale, state_bytes.unwrap_or(0)))
    }

    /// Both budgets allow the restart. Also begins its verification.
    pub(super) fn charge_budget(
        &mut self,
        route: Route,
        is_stale: bool,
        state_bytes: u64,
    ) -> Transition {
        let (job, pending) = (self.get_running_job()?, self.get_pending()?);
        let (input, running) = (self.input, job.graph.get_parallelism_map());
        let restart_count = read!(self, Action::ReadRestartCount, RestartCount);
        if let Some(urgency) = self.get_urgency(&pending, &running) {
            let full_at = self.compute_budget_full_at(&pending, urgency)?;
            self.refund = Some(std::mem::replace(&mut self.state.budget_full_at, full_at));
        }

        let verifying = self.state.get_verification_at(VerificationStage::Verifying);
        if verifying.is_none_or(|verification| verification.tried != pending.to) {
            if matches!(pending.origin, RescaleOrigin::ByHand | RescaleOrigin::Pin) {
                self.state.avoided = None;
            }
            let slots = [&running, &pending.to]
                .map(|it| job.graph.count_slots(&job.graph.order_parallelism(it)));
            let base = input.config.rollback.deadline + self.state.restart_time.unwrap_or(0.0);
            let deadline = compute_deadline(base, state_bytes, slots[0].min(slots[1])).ceil();
            let earlier = self.state.verification.as_ref();
            let verification = Verification::begin(
                earlier,
                (&running, &pending.to),
                deadline,
                input.policy,
                self.now,
            );
            self.state.verification.insert(verification).set_restart_baseline(restart_count);
        }
        Ok(Phase::Request(route, is_stale))
    }

    pub(super) fn request_rescale(&mut self, route: Route, is_stale: bool) -> Transition {
        let (graph, pending) = (&self.get_running_job()?.graph, self.get_pending()?);
        let running = graph.get_parallelism_map();
        let memory = match route == Route::Overrides && is_restart(&pending, &running) {
            true => read!(self, Action::PrepareMemory(pending.to.clone()), Memory),
            false => MemoryChanges::new(),
        };
        self.state
            .verification
            .iter_mut()
            .for_each(|verification| verification.add_memory_changes(&memory));

        if is_stale {
            let message = "No checkpoint completed in time. The job restarts from an older one, \
                           and reads the records since then again.";
            self.deferred_events.push(PendingEvent::warning("StaleCheckpoint", message));
        }
        if pending.to != running {
            let method = match route {
                Route::InPlace => "Asked Flink to rescale in place.",
                Route::Overrides => "Set the parallelism overrides.",
            };
            let message = format!("{method} {}", describe_rescale(graph, &pending, &running));
            self.deferred_events.push(PendingEvent::normal(Reason::Rescaling.into(), message));
        }
        if !memory.is_empty() {
            let fields = memory.iter().map(|(field, change)| {
                format!("{field}={}", change.to.as_deref().unwrap_or("(unset)"))
            });
            let message =
                format!("The job is redeployed with {}.", fields.collect::<Vec<_>>().join(", "));
            self.deferred_events.push(PendingEvent::normal("MemoryChanged", message));
        }
        // The key may be written after the job has its parallelism, with that rescale still to report.
        let earlier = pending.request.filter(|_| pending.to == running);
        self.queue_request(route, earlier.map_or(running, |earlier| earlier.from), memory)
    }

    /// Stores the request, then makes it.
    pub(super) fn queue_request(
        &mut self,
        route: Route,
        from: ParallelismMap,
        memory: MemoryChanges,
    ) -> Transition {
        let pending = self.state.pending.as_mut().ok_or(ReconcileError::Outdated)?;
        pending.request = Some(RescaleRequest { at: self.now, from, error: None });
        let mut parallelism = pending.to.clone();
        parallelism.retain(|id, _| route == Route::InPlace || !self.is_omitted_from_overrides(id));
        self.writes
            .extend([Action::PersistState, Action::RequestRescale { route, parallelism, memory }]);
        Ok(Phase::Requested)
    }

    /// Counts a request that was made, whether or not it was accepted.
    pub(super) fn record_attempt(&mut self, error: Option<String>) -> Outcome {
        let pending = self.state.pending.as_mut().ok_or(ReconcileError::Outdated)?;
        pending.attempts = pending.attempts.saturating_add(1);
        pending.request.iter_mut().for_each(|request| request.error.clone_from(&error));
        Ok(match error {
            Some(message) => Hold::new(Reason::RescaleFailed, message),
            None => Hold::new(Reason::Rescaling, &pending.message),
        })
    }

    /// Ends the poll after an action has failed.
    pub(super) fn handle_failure(&mut self, error: ReconcileError) -> Outcome {
        match (&self.phase, error) {
            (Phase::Requested, ReconcileError::Hold(hold)) if self.writes.is_empty() => {
                self.record_attempt(Some(hold.message))
            }
            (&Phase::ChargeBudget(_, is_stale, _), error) => {
                self.wait_for_budget(is_stale);
                Err(error)
            }
            (_, error) => {
                self.state.budget_full_at = self.refund.unwrap_or(self.state.budget_full_at);
                Err(error)
            }
        }
    }

    pub(super) fn queue_checkpoint(&mut self) {
        self.writes.push_back(Action::TriggerCheckpoint);
        if let Some(pending) = &mut self.state.pending {
            let since = pending.checkpoint.map_or(self.now, |wait| wait.since);
            pending.checkpoint = Some(CheckpointWait { since, triggered_at: self.now });
        }
    }

    /// Clears `pending.checkpoint`, so that the checkpoint's age is rechecked after another hold.
    fn end_checkpoint_wait(&mut self) {
        self.state.pending.iter_mut().for_each(|pending| pending.checkpoint = None);
    }

    /// A scale-up that has waited out `checkpoint.max-wait` does not wait for it again.
    fn wait_for_budget(&mut self, is_stale: bool) {
        if !is_stale {
            self.end_checkpoint_wait();
        }
    }

    /// `None` for a restart that no budget limits.
    fn get_urgency(&self, pending: &PendingRescale, running: &ParallelismMap) -> Option<Urgency> {
        let is_lagging =
            self.report.evaluation.as_ref().is_some_and(|evaluation| evaluation.lagging);
        Urgency::classify(pending.origin, exceeds_parallelism(&pending.to, running), is_lagging)
    }

    /// `budget_full_at` after this restart, or a hold while the job's budget does not allow it.
    fn compute_budget_full_at(
        &self,
        pending: &PendingRescale,
        urgency: Urgency,
    ) -> Result<Option<Seconds>, Hold> {
        let (input, full_at) = (self.input, self.state.budget_full_at);
        // A request that is made again is for the same restart.
        if pending.attempts > 0 {
            return Ok(full_at);
        }
        input.config.restart_budget.spend_restart(full_at, urgency, input.policy, self.now).map(Some).map_err(|wait| {
            let message = format!(
                "A rescale is due, but the job has used up restart.budget. It may restart in {}.",
                format_duration(wait.ceil())
            );
            Hold::new(Reason::RestartBudget, message)
        })
    }
}

fn is_restart(pending: &PendingRescale, running: &ParallelismMap) -> bool {
    pending.to != *running || pending.origin == RescaleOrigin::Memory
}

/// The autoscaler already enforces the same rules on its decisions.
fn check_request_parallelism(job: &RunningJob, pending: &PendingRescale) -> Result<(), Hold> {
    if pending.origin.is_decided() {
        return Ok(());
    }
    check_parallelism(&job.graph, &job.graph.order_parallelism(&pending.to)).map_err(|error| {
        match &job.observation {
            Ok(_) => Hold::new(Reason::InvalidParallelism, format!("spec.parallelism: {error}")),
            // Until it has metrics, any source may be one that cannot run in parallel.
            Err(hold) => hold.clone(),
        }
    })
}
