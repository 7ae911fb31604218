//! Verifying the last rescale, and undoing one that fails. All of it works while the job is down.

use super::{Phase, RescaleMachine, Suspension, Transition, read};
use crate::format::round_to_timestamp;
use crate::rescale::action::{Action, ActionResult};
use crate::rescale::convergence::ConvergenceStep;
use crate::rescale::event::PendingEvent;
use crate::rescale::guards::Route;
use crate::rescale::input::RunConfiguration;
use crate::rescale::origin::RescaleOrigin;
use crate::rescale::state::{Mode, RescaleState};
use crate::rescale::verification::{
    JobHealth, MAX_CLOCK_SKEW, VerificationFailure, VerificationStage,
};
use crate::scaling::ParallelismMap;

impl RescaleMachine<'_> {
    pub(super) fn verify_rescale(&mut self) -> Transition {
        let (input, health) = (self.input, &self.input.snapshot.health);
        self.state.resume(health, &self.spec);
        if self.state.mode != Some(Mode::Auto)
            || input.other_writer.is_some()
            || input.pause.is_some()
        {
            return Ok(Phase::SelectMode);
        }
        let is_verifying = self.state.get_verification_at(VerificationStage::Verifying).is_some();
        let restart_count = match is_verifying && input.snapshot.is_reachable {
            true => read!(self, Action::ReadRestartCount, RestartCount),
            false => None,
        };

        let RescaleState { verification, avoided, .. } = &mut *self.state;
        verification.take_if(|verification| verification.is_void(health, &self.spec));
        let Some(verification) = verification else { return Ok(Phase::PatchRollback) };
        // The parallelism does not show whether new memory settings run yet. The Flink operator does.
        let may_be_old = matches!(health, JobHealth::Up { .. })
            && !verification.memory.is_empty()
            && input.resource.unsettled.is_some();
        let health = if may_be_old { &JobHealth::Unknown } else { health };
        verification.record_poll(health, restart_count, input.elapsed, input.policy);
        if verification.stage == VerificationStage::Verified {
            avoided.take_if(|avoided| avoided.until <= self.now);
        }
        let is_requested = verification.stage != VerificationStage::RolledBack
            && input.rollback_request.map(round_to_timestamp)
                == Some(round_to_timestamp(verification.asked_at));
        let detected = verification.find_failure().filter(|_| input.config.rollback.enabled);
        let failure = is_requested.then_some(VerificationFailure::ByHand).or(detected);
        Ok(failure.map_or(Phase::PatchRollback, Phase::BeginRollback))
    }

    pub(super) fn begin_rollback(&mut self, failure: &VerificationFailure) -> Transition {
        // Only a freeze of everything outranks a rollback.
        read!(self, Action::ReadFreeze, Freeze).check_restart(false)?;
        let Some(mut verification) = self.state.verification.clone() else {
            return Ok(Phase::PatchRollback);
        };
        if *failure != VerificationFailure::ByHand {
            let since = verification.asked_at - MAX_CLOCK_SKEW;
            verification.exception =
                read!(self, Action::ReadRootException { since }, RootException);
        }

        let avoid_for = self.input.config.rollback.avoid_for;
        let avoided =
            verification.mark_rolled_back(self.state.avoided.as_ref(), avoid_for, self.now);
        let cause =
            verification.exception.as_ref().map(|text| format!(" Flink's root exception: {text}."));
        let restored = if verification.memory.is_empty() { "" } else { " and the memory settings" };
        let message = format!(
            "{failure}{} It goes back to the parallelism{restored} that it had.",
            cause.unwrap_or_default()
        );
        let until = round_to_timestamp(avoided.until.ceil());
        let warning = format!("{message} That change is not tried again before {until}.");
        self.report.events.push(PendingEvent::warning("RollingBack", warning));
        self.state.roll_back(&verification, &self.spec, &message, self.now);
        (self.state.verification, self.state.avoided) = (Some(verification), Some(avoided));
        Ok(Phase::PatchRollback)
    }

    /// The state is stored before the spec is patched, so this also recovers from a crash between.
    pub(super) fn patch_rollback(&mut self) -> Transition {
        let pending = self.state.pending.as_ref().filter(|it| it.origin == RescaleOrigin::Rollback);
        let Some(pending) = pending else { return Ok(Phase::SelectMode) };
        if self.spec == pending.replaces {
            self.queue_spec_patch(pending.to.clone());
        }
        Ok(Phase::RequestRollback)
    }

    pub(super) fn request_rollback(&mut self) -> Transition {
        let (snapshot, mut pending) = (self.input.snapshot, self.get_pending()?);
        pending.replaces.clear();
        self.state.pending = Some(pending.clone());
        let running = match &snapshot.health {
            JobHealth::Up { parallelism, .. } => Some(parallelism),
            JobHealth::Down | JobHealth::Unknown => None,
        };
        // A new version of the job, with other vertices, inherits its parallelism instead.
        if self.spec != pending.to || running.is_some_and(|it| !it.keys().eq(pending.to.keys())) {
            return Ok(Phase::SelectMode);
        }

        let mut configuration = match snapshot.is_reachable {
            true => read!(self, Action::ReadRunConfiguration, RunConfiguration),
            false => RunConfiguration { adaptive: false, checkpoints: true },
        };
        // A job that is down has no state left that a restart could discard.
        configuration.checkpoints |= running.is_none();
        let requirements = match configuration.adaptive {
            true => Some(read!(self, Action::ReadRequirements, Requirements)),
            false => None,
        };
        let route = self.compute_route(configuration);
        if !configuration.checkpoints {
            route.clone()?;
        }
        let running = running.cloned().unwrap_or_else(ParallelismMap::new);
        let observed = self.build_observed_state(&route, running, requirements);
        let ConvergenceStep::Request(route) = self.state.select_step(&observed) else {
            return Ok(Phase::SelectMode);
        };
        read!(self, Action::ReadFreeze, Freeze).check_restart(false)?;

        let from = pending.request.map(|earlier| earlier.from).unwrap_or_default();
        let memory = (route == Route::Overrides && observed.changes_memory)
            .then(|| self.input.resource.memory_undo.clone());
        self.queue_request(route, from, memory.unwrap_or_default())
    }
}
