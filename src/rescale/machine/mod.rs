//! One poll of one job, as a state machine without I/O or a clock.
//!
//! A poll runs through [`Phase`]s. A phase makes all of its reads before it changes anything: a
//! read that has no result yet suspends it, and it runs again from its start with that result. It
//! may then queue writes, and the next phase runs only if all of them succeed. So whatever a step
//! depends on is stored before the step is taken, and the process may be killed between any two.

mod adopt;
mod converge;
mod request;
mod rollback;

use std::borrow::Cow;
use std::collections::VecDeque;

use super::action::{Action, ActionResult, Outcome, ReconcileError};
use super::convergence::ObservedState;
use super::event::PendingEvent;
use super::guards::Route;
use super::input::{RescaleInput, RunningJob};
use super::origin::RescaleOrigin;
use super::state::{Mode, PendingRescale, RescaleState};
use super::verification::VerificationFailure;
use crate::format::round_to_timestamp;
use crate::scaling::{Autoscaler, Decision, Evaluation, Hold, ParallelismMap, Reason, Seconds};

/// The result of a read in this phase. Without one, suspends the phase and asks for `$action`.
macro_rules! read {
    ($machine:expr, $action:expr, $variant:ident) => {
        $machine
            .reads
            .iter()
            .find_map(|result| match result {
                ActionResult::$variant(value) => Some(value.clone()),
                _ => None,
            })
            .ok_or_else(|| Suspension::Read($action))?
    };
}
use read;

pub struct RescaleMachine<'a> {
    input: &'a RescaleInput<'a>,
    state: &'a mut RescaleState,
    autoscaler: &'a mut Autoscaler,
    report: &'a mut PollReport,
    /// `spec.parallelism`, as it is once the queued writes have succeeded.
    spec: ParallelismMap,
    now: Seconds,
    phase: Phase,
    reads: Vec<ActionResult>,
    writes: VecDeque<Action>,
    /// Reported once the queued writes have succeeded.
    deferred_events: Vec<PendingEvent>,
    /// Unset while the job runs at a parallelism that nobody chose.
    decision: Option<Decision>,
    /// `budget_full_at` before it was charged for a request that has not been made yet.
    refund: Option<Option<Seconds>>,
}

/// What a poll found, besides its [`Outcome`].
#[derive(Debug, Default)]
pub struct PollReport {
    pub evaluation: Option<Evaluation>,
    pub recommended_slots: Option<u32>,
    pub events: Vec<PendingEvent>,
    pub confirmed: Vec<ConfirmedRescale>,
}

/// A rescale that the job was first seen to have completed.
#[derive(Debug)]
pub struct ConfirmedRescale {
    pub at: Seconds,
    pub origin: RescaleOrigin,
    pub message: String,
}

/// What [`Action::PersistState`] stores.
#[derive(Clone, Copy)]
pub struct PollProgress<'a> {
    pub state: &'a RescaleState,
    pub autoscaler: &'a Autoscaler,
    pub report: &'a PollReport,
}

/// In the order in which they can run.
#[derive(Clone, Debug)]
enum Phase {
    Verify,
    BeginRollback(VerificationFailure),
    PatchRollback,
    RequestRollback,
    SelectMode,
    TakeControl,
    Inherit,
    ResetState,
    Adopt,
    /// With the pending rescale as it is after the adoption.
    Pin(Option<PendingRescale>),
    /// With the message of a pin that has changed the spec.
    Track(Option<&'static str>),
    SelectRoute,
    Evaluate(Result<Route, Hold>, ObservedState, Option<PendingRescale>),
    Converge(ObservedState),
    ReleaseRescale(Hold, ObservedState),
    CheckGuards(Route),
    /// The flag is true if the job restarts from an old checkpoint.
    ChargeBudget(Route, bool, u64),
    Request(Route, bool),
    /// The last queued write is the request.
    Requested,
    Finish(Hold),
}

enum Suspension {
    Read(Action),
    Stop(ReconcileError),
}

impl<E: Into<ReconcileError>> From<E> for Suspension {
    fn from(error: E) -> Self {
        Self::Stop(error.into())
    }
}

type Transition = Result<Phase, Suspension>;

impl<'a> RescaleMachine<'a> {
    pub fn new(
        input: &'a RescaleInput<'a>,
        spec: ParallelismMap,
        state: &'a mut RescaleState,
        autoscaler: &'a mut Autoscaler,
        report: &'a mut PollReport,
    ) -> Self {
        let (reads, writes, deferred_events, now, decision, refund) = Default::default();
        let phase = Phase::Verify;
        Self {
            input,
            state,
            autoscaler,
            report,
            spec,
            now,
            phase,
            reads,
            writes,
            deferred_events,
            decision,
            refund,
        }
    }

    /// Takes the result of the last action, or `Done` at first. The poll ends with `Finish`.
    pub fn next_action(&mut self, result: ActionResult, now: Seconds) -> Action {
        self.now = now;
        match result {
            ActionResult::Done => {}
            ActionResult::Failed(error) => {
                let outcome = self.handle_failure(error);
                return self.finish(outcome);
            }
            read => self.reads.push(read),
        }
        loop {
            if let Some(write) = self.writes.pop_front() {
                return write;
            }
            self.report.events.append(&mut self.deferred_events);
            match self.run_phase() {
                Ok(next) => (self.phase, self.reads) = (next, Vec::new()),
                Err(Suspension::Read(action)) => return action,
                Err(Suspension::Stop(ReconcileError::Hold(hold))) => return self.finish(Ok(hold)),
                Err(Suspension::Stop(error)) => return self.finish(Err(error)),
            }
        }
    }

    /// Runs the whole poll at one time, with an `execute_action` that does not wait.
    pub fn run_to_outcome(
        mut self,
        now: Seconds,
        mut execute_action: impl FnMut(Action, PollProgress) -> ActionResult,
    ) -> Outcome {
        let mut result = ActionResult::Done;
        loop {
            match self.next_action(result, now) {
                Action::Finish(outcome) => return outcome,
                action => result = execute_action(action, self.get_progress()),
            }
        }
    }

    pub fn get_progress(&self) -> PollProgress<'_> {
        PollProgress { state: self.state, autoscaler: self.autoscaler, report: self.report }
    }

    fn run_phase(&mut self) -> Transition {
        match self.phase.clone() {
            Phase::Verify => self.verify_rescale(),
            Phase::BeginRollback(failure) => self.begin_rollback(&failure),
            Phase::PatchRollback => self.patch_rollback(),
            Phase::RequestRollback => self.request_rollback(),
            Phase::SelectMode => self.select_mode(),
            Phase::TakeControl => self.take_control(),
            Phase::Inherit => self.inherit_parallelism(),
            Phase::ResetState => self.reset_state(),
            Phase::Adopt => self.adopt_parallelism(),
            Phase::Pin(pending) => self.apply_pins(pending),
            Phase::Track(pin_message) => self.track_spec(pin_message),
            Phase::SelectRoute => self.select_route(),
            Phase::Evaluate(route, observed, pending) => {
                self.revise_decision(route, observed, pending)
            }
            Phase::Converge(observed) => self.converge_to_spec(observed),
            Phase::ReleaseRescale(hold, observed) => self.release_rescale(hold, &observed),
            Phase::CheckGuards(route) => self.check_guards(route),
            Phase::ChargeBudget(route, is_stale, state_bytes) => {
                self.charge_budget(route, is_stale, state_bytes)
            }
            Phase::Request(route, is_stale) => self.request_rescale(route, is_stale),
            Phase::Requested => Err(self.record_attempt(None)?.into()),
            Phase::Finish(hold) => Err(hold.into()),
        }
    }

    fn finish(&mut self, outcome: Outcome) -> Action {
        if self.report.evaluation.is_none() {
            self.autoscaler.mark_metrics_gap();
        }
        Action::Finish(outcome)
    }

    /// Advises, waits or proceeds to act, as the mode and other writers allow.
    fn select_mode(&mut self) -> Transition {
        let (input, job) = (self.input, self.get_running_job()?);
        if input.mode != Mode::Auto {
            return Ok(Phase::Finish(self.compute_advice(job)));
        }
        if let Some(Hold { reason, message }) = &input.other_writer {
            self.state.enter_mode(Mode::Advise);
            let advice = self.compute_advice(job).message;
            return Ok(Phase::Finish(Hold::new(*reason, format!("{message} {advice}"))));
        }
        let running = job.graph.get_parallelism_map();
        if self.state.mode != Some(Mode::Auto) && input.resource.unsettled.is_none() {
            if self.spec != running {
                self.queue_spec_patch(running);
            }
            return Ok(Phase::TakeControl);
        }
        let Some(hold) = input.pause.as_ref().or(input.resource.unsettled.as_ref()) else {
            return Ok(Phase::Inherit);
        };
        // At another parallelism the job may be about to be restored, and its windows must last.
        // Before its adoption there is none to restore.
        if self.state.compared.is_empty() || running == self.state.compared {
            self.evaluate_job(job);
        }
        Ok(Phase::Finish(hold.clone()))
    }

    /// While the Flink operator is reconciling, its hold replaces any other error.
    fn get_running_job(&self) -> Result<&'a RunningJob, ReconcileError> {
        let RescaleInput { snapshot, resource, .. } = self.input;
        let explain =
            |error: &ReconcileError| resource.unsettled.clone().map_or(error.clone(), Into::into);
        snapshot.running.as_ref().map_err(explain)
    }

    fn compute_advice(&mut self, job: &RunningJob) -> Hold {
        match self.evaluate_job(job) {
            Decision::Hold(hold) => hold,
            Decision::Rescale(rescale) => {
                Hold::new(Reason::Advising, format!("Would rescale: {}", rescale.message))
            }
        }
    }

    /// Asks the autoscaler, within the range that a rollback has left.
    fn evaluate_job(&mut self, job: &RunningJob) -> Decision {
        let observation = match &job.observation {
            Ok(observation) => observation,
            Err(hold) => return Decision::Hold(hold.clone()),
        };
        let (input, avoided) = (self.input, self.state.get_avoided(self.now));
        let mut policy = Cow::Borrowed(input.policy);
        if let Some(avoided) = avoided {
            policy.to_mut().rules.extend(avoided.build_rules(&job.graph, self.now));
        }
        let mut evaluation =
            self.autoscaler.evaluate(&policy, &input.constraints, observation, self.now);
        if let Decision::Hold(hold) = &mut evaluation.decision {
            if let Some(scale_down_hold) = &input.scale_down_hold {
                *hold = scale_down_hold.clone();
            } else if let (Reason::AtLimit, Some(avoided)) = (hold.reason, avoided) {
                let until = round_to_timestamp(avoided.until.ceil());
                hold.message += &format!(" After a rollback, status.avoided holds until {until}.");
            }
        }
        let recommended: Option<Vec<_>> =
            evaluation.vertices.iter().map(|vertex| vertex.recommended).collect();
        self.report.recommended_slots =
            recommended.map(|parallelism| job.graph.count_slots(&parallelism));
        self.state.restart_time = Some(evaluation.restart_time);
        self.report.evaluation.insert(evaluation).decision.clone()
    }

    fn queue_spec_patch(&mut self, parallelism: ParallelismMap) {
        self.writes.extend([Action::PersistState, Action::PatchSpec(parallelism.clone())]);
        self.spec = parallelism;
    }

    fn get_pending(&self) -> Result<PendingRescale, ReconcileError> {
        self.state.pending.clone().ok_or(ReconcileError::Outdated)
    }
}
