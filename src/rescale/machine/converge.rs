//! Following the autoscaler, and choosing the next step towards `spec.parallelism`.

use super::{ConfirmedRescale, Phase, RescaleMachine, Suspension, Transition, read};
use crate::format::sanitize_text;
use crate::rescale::action::{Action, ActionResult, ReconcileError};
use crate::rescale::convergence::{ConvergenceStep, ObservedState};
use crate::rescale::event::PendingEvent;
use crate::rescale::guards::{Route, select_safe_route};
use crate::rescale::input::{RunConfiguration, compute_rescale_timeout};
use crate::rescale::origin::RescaleOrigin;
use crate::rescale::state::PendingRescale;
use crate::rescale::verification::VerificationStage;
use crate::scaling::{Decision, Graph, Hold, ParallelismMap, Reason, reset_restricted};

impl RescaleMachine<'_> {
    pub(super) fn select_route(&mut self) -> Transition {
        let job = self.get_running_job()?;
        let configuration = read!(self, Action::ReadRunConfiguration, RunConfiguration);
        let running = job.graph.get_parallelism_map();
        // With nothing pending they need not be read: a new decision will differ from them.
        let requirements = match (configuration.adaptive, &self.state.pending) {
            (true, Some(_)) => Some(read!(self, Action::ReadRequirements, Requirements)),
            (true, None) => Some(running.clone()),
            (false, _) => None,
        };
        let route = self.compute_route(configuration);
        self.state.route = route.as_ref().ok().copied();
        let observed = self.build_observed_state(&route, running, requirements);

        // A restricted vertex that a redeploy lowered cannot be restored. Its deployed parallelism
        // replaces that in the spec, so that the other vertices can be. Flink's requirements do not
        // fall when a TaskManager is lost. Without metrics, every source at 1 appears restricted.
        let mut pending = self.state.pending.clone();
        let is_restore = |it: &&mut PendingRescale| {
            it.origin == RescaleOrigin::Restore && job.observation.is_ok()
        };
        if let Some(pending) = pending.as_mut().filter(is_restore) {
            let deployed = observed.requirements.as_ref().unwrap_or(&observed.running);
            let [desired, deployed] =
                [&pending.to, deployed].map(|it| job.graph.order_parallelism(it));
            let restorable =
                job.graph.map_parallelism(&reset_restricted(&job.graph, &desired, &deployed));
            if restorable != pending.to {
                pending.to = restorable.clone();
                self.queue_spec_patch(restorable);
            }
        }
        Ok(Phase::Evaluate(route, observed, pending))
    }

    pub(super) fn revise_decision(
        &mut self,
        route: Result<Route, Hold>,
        observed: ObservedState,
        pending: Option<PendingRescale>,
    ) -> Transition {
        self.state.pending = pending;
        let job = self.get_running_job()?;
        if self.state.select_step(&observed) == ConvergenceStep::Confirm {
            self.confirm_rescale(&job.graph);
        }
        self.decision = (!self.state.is_paused(&observed)).then(|| self.evaluate_job(job));
        route?;
        let revised = match (&self.report.evaluation, &self.decision) {
            (Some(evaluation), _) => self.state.revise_pending(&job.graph, evaluation, &observed),
            // Without metrics, a scale-down that was decided earlier cannot be checked.
            (None, Some(Decision::Hold(hold))) if self.state.is_unproven(&observed) => {
                return Ok(Phase::Finish(hold.clone()));
            }
            (None, _) => None,
        };
        if let Some(parallelism) = revised {
            self.queue_spec_patch(parallelism);
            let withdrawal =
                self.state.pending.iter().filter(|it| it.origin == RescaleOrigin::Withdrawal);
            self.deferred_events.extend(withdrawal.map(|pending| {
                PendingEvent::normal(
                    "RescaleWithdrawn",
                    format!("Took back a rescale. {}", pending.message),
                )
            }));
        }
        Ok(Phase::Converge(observed))
    }

    pub(super) fn converge_to_spec(&mut self, observed: ObservedState) -> Transition {
        let graph = &self.get_running_job()?.graph;
        if self.state.pending.is_none() && self.must_tighten() {
            let cause = "The ORC writers need tighter settings";
            if self.input.policy.excluded_periods.contains(self.now) {
                let message = format!("{cause}, but this time is in excluded.periods.");
                return Ok(Phase::Finish(Hold::new(Reason::ExcludedPeriod, message)));
            }
            let pending = PendingRescale::new(
                RescaleOrigin::Memory,
                &format!("{cause}."),
                observed.running.clone(),
            );
            self.state.pending = Some(pending);
        }
        let retunes = self.changes_memory(observed.overrides.is_some());
        let observed = ObservedState { changes_memory: retunes, now: self.now, ..observed };
        match self.state.select_step(&observed) {
            ConvergenceStep::Request(route) => return Ok(Phase::CheckGuards(route)),
            ConvergenceStep::Wait(hold) if hold.reason == Reason::Rescaling => {
                return Ok(Phase::ReleaseRescale(hold, observed));
            }
            ConvergenceStep::Wait(hold) => {
                return Ok(Phase::Finish(self.add_slot_count(graph, hold)));
            }
            ConvergenceStep::Confirm => self.confirm_rescale(graph),
            ConvergenceStep::Idle => {}
        }
        match self.decision.take() {
            Some(Decision::Hold(hold)) => Ok(Phase::Finish(hold)),
            _ => Err(ReconcileError::Outdated.into()),
        }
    }

    /// Flink 2 defers a rescale until the next checkpoint, which may be many minutes away.
    pub(super) fn release_rescale(&mut self, hold: Hold, observed: &ObservedState) -> Transition {
        if let Some(PendingRescale { to, request: Some(request), checkpoint, .. }) =
            &self.state.pending
            && observed.requirements.as_ref() == Some(to)
            && checkpoint.is_none_or(|wait| {
                wait.triggered_at <= request.at
                    || self.now - wait.triggered_at >= observed.rescale_timeout / 10.0
            })
            && read!(self, Action::ReadRunConfiguration, RunConfiguration).checkpoints
        {
            self.queue_checkpoint();
        }
        Ok(Phase::Finish(hold))
    }

    pub(super) fn compute_route(&self, configuration: RunConfiguration) -> Result<Route, Hold> {
        let is_recoverable = configuration.checkpoints || self.input.config.stateless;
        select_safe_route(
            configuration.adaptive,
            is_recoverable,
            self.input.resource.redeploy.clone(),
        )
    }

    pub(super) fn build_observed_state(
        &self,
        route: &Result<Route, Hold>,
        running: ParallelismMap,
        requirements: Option<ParallelismMap>,
    ) -> ObservedState {
        let uses_overrides = *route == Ok(Route::Overrides);
        ObservedState {
            running,
            overrides: uses_overrides.then(|| self.get_effective_overrides()),
            requirements,
            changes_memory: self.changes_memory(uses_overrides),
            rescale_timeout: compute_rescale_timeout(self.input.policy),
            now: self.now,
        }
    }

    /// Whether the overrides key leaves a vertex out. An entry for one whose partitioner has a fixed
    /// channel count would outlive a redeploy with another count, and then break the job.
    pub(super) fn is_omitted_from_overrides(&self, id: &str) -> bool {
        let overrides = &self.input.resource.overrides;
        match &self.input.snapshot.running {
            Ok(job) => {
                job.graph.vertices().iter().any(|it| it.id == id && it.has_fixed_channel_count())
            }
            // Without a graph, the last write of the key shows which vertices those are.
            Err(_) => !overrides.is_empty() && !overrides.contains_key(id),
        }
    }

    /// The key, with the spec's parallelism for the vertices that it leaves out.
    fn get_effective_overrides(&self) -> ParallelismMap {
        let mut overrides = self.input.resource.overrides.clone();
        let specified = self.state.pending.iter().flat_map(|pending| &pending.to);
        let omitted = specified.filter(|(id, _)| self.is_omitted_from_overrides(id));
        overrides.extend(omitted.map(|(id, &parallelism)| (id.clone(), parallelism)));
        overrides
    }

    /// Whether the pending rescale has memory settings that the resource still lacks.
    fn changes_memory(&self, uses_overrides: bool) -> bool {
        match self.state.get_pending_origin() {
            Some(RescaleOrigin::Memory) => self.must_tighten(),
            Some(RescaleOrigin::Rollback) => {
                let rolled_back = self.state.get_verification_at(VerificationStage::RolledBack);
                uses_overrides
                    && rolled_back.is_some_and(|it| !it.memory.is_empty())
                    && !self.input.resource.memory_undo.is_empty()
            }
            _ => false,
        }
    }

    fn must_tighten(&self) -> bool {
        self.input.resource.must_tighten && !self.state.avoids_memory_changes(self.now)
    }

    fn confirm_rescale(&mut self, graph: &Graph) {
        let Some(pending) = self.state.pending.take() else { return };
        if let Some(request) = pending.request.as_ref().filter(|request| request.from != pending.to)
        {
            let message = describe_rescale(graph, &pending, &request.from);
            self.report.events.push(PendingEvent::normal("Rescaled", &message));
            self.report.confirmed.push(ConfirmedRescale {
                at: self.now,
                origin: pending.origin,
                message,
            });
        }
    }

    /// Adds how many slots a degraded job waits for.
    fn add_slot_count(&self, graph: &Graph, mut hold: Hold) -> Hold {
        if let (Reason::Degraded, Some(pending)) = (hold.reason, &self.state.pending) {
            let running = graph.count_slots(&graph.get_parallelism());
            let desired = graph.count_slots(&graph.order_parallelism(&pending.to));
            let missing = desired.saturating_sub(running);
            hold.message +=
                &format!(" It has {running} of {desired} slots, and waits for {missing} more.");
        }
        hold
    }
}

/// The cause, and the vertices that change. The autoscaler's own messages have both.
pub(super) fn describe_rescale(
    graph: &Graph,
    pending: &PendingRescale,
    from: &ParallelismMap,
) -> String {
    if pending.origin.is_decided() {
        return pending.message.clone();
    }
    let changes = graph.vertices().iter().filter_map(|vertex| {
        let (from, to) = (from.get(&vertex.id)?, pending.to.get(&vertex.id)?);
        (from != to).then(|| format!("{:?} {from} -> {to}", sanitize_text(&vertex.name, 48)))
    });
    format!("{} {}.", pending.message, changes.collect::<Vec<_>>().join(", "))
}
