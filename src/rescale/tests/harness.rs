//! A Flink job and a StreamJob in memory, and the `execute_action` of a controller for them.

use std::sync::Arc;

use crate::rescale::guards::{Checkpoint, CheckpointStatus, Redeploy, Route};
use crate::rescale::{
    Action, ActionResult, Freeze, JobSnapshot, Mode, PollReport, ReconcileError, RescaleConfig,
    RescaleInput, RescaleMachine, RescaleState, RunConfiguration, RunningJob,
};
use crate::scaling::tests::harness::TestHarness;
use crate::scaling::{
    Autoscaler, Hold, JobModel, ParallelismMap, Reason, ScaleDownWindows, Seconds,
};
use crate::settings::Settings;

pub const CHECKPOINT_INTERVAL: Seconds = 60.0;
pub const ROOT_EXCEPTION: &str = "IllegalStateException: broken";

/// Everything outside the controller's process.
pub struct Environment {
    pub job: TestHarness,
    pub config: RescaleConfig,
    pub spec: ParallelismMap,
    pub status: (RescaleState, ScaleDownWindows),
    pub requirements: ParallelismMap,
    pub overrides: ParallelismMap,
    pub redeploy: Option<Redeploy>,
    pub run_configuration: RunConfiguration,
    /// `None` if no checkpoint has ever completed.
    pub checkpoint_age: Option<Seconds>,
    pub restart_count: u32,
    pub is_crash_looping: bool,
    pub freeze: Freeze,
    pub is_fleet_budget_spent: bool,
    pub is_paused: bool,
    /// The id of the process whose writes are accepted.
    pub leader: usize,
}

impl Environment {
    pub fn new(job: TestHarness) -> Self {
        Self {
            requirements: job.build_graph().get_parallelism_map(),
            job,
            config: Settings::default().rescale,
            spec: ParallelismMap::new(),
            status: Default::default(),
            overrides: ParallelismMap::new(),
            redeploy: None,
            run_configuration: RunConfiguration { adaptive: true, checkpoints: true },
            checkpoint_age: Some(0.0),
            restart_count: 0,
            is_crash_looping: false,
            freeze: Freeze::None,
            is_fleet_budget_spent: false,
            is_paused: false,
            leader: 0,
        }
    }

    pub fn get_required_parallelism(&self) -> Vec<u32> {
        self.job.build_graph().order_parallelism(&self.requirements)
    }

    pub fn restart_job(&mut self, parallelism: &[u32]) {
        self.job.restart(parallelism);
        self.restart_count += 1;
    }

    fn take_snapshot(&self, detail_ids: &[String]) -> JobSnapshot {
        let observation = self.job.observe(detail_ids).filter(|_| !self.is_crash_looping);
        let running =
            observation.map(|it| RunningJob { graph: Arc::clone(&it.graph), observation: Ok(it) });
        JobSnapshot::new(
            running.ok_or(ReconcileError::hold(Reason::JobRestarting, "")),
            false,
            false,
        )
    }

    fn read(&self, action: &Action) -> Option<ActionResult> {
        Some(match action {
            Action::ReadRunConfiguration => ActionResult::RunConfiguration(self.run_configuration),
            Action::ReadRequirements => ActionResult::Requirements(self.requirements.clone()),
            Action::ReadCheckpoints => ActionResult::Checkpoints(CheckpointStatus {
                interval: self.run_configuration.checkpoints.then_some(CHECKPOINT_INTERVAL),
                last: self.checkpoint_age.map(|age| Checkpoint { age, bytes: 0 }),
                ..CheckpointStatus::default()
            }),
            Action::ReadFreeze => ActionResult::Freeze(self.freeze),
            Action::ReadRestartCount => ActionResult::RestartCount(Some(self.restart_count)),
            Action::ReadRootException { .. } => {
                ActionResult::RootException(Some(ROOT_EXCEPTION.into()))
            }
            Action::AcquireFleetBudget(_) if self.is_fleet_budget_spent => {
                ActionResult::Failed(ReconcileError::hold(Reason::FleetBudget, ""))
            }
            Action::AcquireFleetBudget(_) | Action::TriggerCheckpoint => ActionResult::Done,
            Action::PrepareMemory(_) => ActionResult::Memory(Default::default()),
            _ => return None,
        })
    }
}

/// What goes wrong with the writes of one poll, each given by its index in the poll.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteFault {
    /// The process dies before this write.
    Crash(u8),
    Refused(u8),
    /// The write succeeds, and its response is lost.
    Unanswered(u8),
    /// Someone else has changed the resource, so a patch of the spec fails.
    Conflict,
}

pub struct PollTrace {
    /// `None` for a poll that was void.
    pub reason: Option<Reason>,
    pub actions: Vec<Action>,
    pub report: PollReport,
    /// The state at the request that reached Flink or the resource, if one did.
    pub requested_with: Option<RescaleState>,
}

/// One run of the controller's process.
pub struct ControllerProcess {
    id: usize,
    pub state: RescaleState,
    pub autoscaler: Autoscaler,
    written: (RescaleState, ScaleDownWindows),
    pub clock_error: Seconds,
}

impl ControllerProcess {
    /// Takes the Lease, and starts from what is stored.
    pub fn start(environment: &mut Environment) -> Self {
        environment.leader += 1;
        let (written, (mut state, windows)) =
            (environment.status.clone(), environment.status.clone());
        state.verification.iter_mut().for_each(|it| it.progress = Default::default());
        state.enter_mode(Mode::Auto);
        let autoscaler = Autoscaler::new(windows, JobModel::default());
        Self { id: environment.leader, state, autoscaler, written, clock_error: 0.0 }
    }

    pub fn poll(&mut self, environment: &mut Environment, fault: Option<WriteFault>) -> PollTrace {
        let snapshot = environment.take_snapshot(&self.autoscaler.get_subtask_requests());
        let (policy, config) = (environment.job.policy.clone(), environment.config.clone());
        let mut input = RescaleInput::new(&snapshot, &config, &policy);
        input.resource.redeploy = environment.redeploy.clone();
        input.resource.overrides = environment.overrides.clone();
        input.pause = environment.is_paused.then(|| Hold::new(Reason::Paused, ""));

        let (mut write_count, id) = (0, self.id);
        // Returns whether the write takes effect, and what the process is told.
        let mut attempt_write = |is_patch: bool, leader: usize| {
            let index = write_count;
            write_count += 1;
            let failed =
                ActionResult::Failed(ReconcileError::hold(Reason::KubernetesError, "failed"));
            match fault {
                _ if leader != id => (false, failed),
                Some(WriteFault::Crash(at)) if index >= at => (false, failed),
                Some(WriteFault::Refused(at)) if index == at => (false, failed),
                Some(WriteFault::Unanswered(at)) if index == at => (true, failed),
                Some(WriteFault::Conflict) if is_patch => {
                    (false, ActionResult::Failed(ReconcileError::Outdated))
                }
                _ => (true, ActionResult::Done),
            }
        };
        let (mut report, mut actions, mut requested_with) =
            (PollReport::default(), Vec::new(), None);
        let (now, spec) = (environment.job.now + self.clock_error, environment.spec.clone());
        let machine =
            RescaleMachine::new(&input, spec, &mut self.state, &mut self.autoscaler, &mut report);
        let outcome = machine.run_to_outcome(now, |action, progress| {
            actions.push(action.clone());
            if let Some(result) = environment.read(&action) {
                return result;
            }
            let (takes_effect, result) =
                attempt_write(matches!(action, Action::PatchSpec(_)), environment.leader);
            match action {
                _ if !takes_effect => {}
                Action::PatchSpec(parallelism) => environment.spec = parallelism,
                Action::RequestRescale { route, parallelism, .. } => {
                    requested_with = Some(progress.state.clone());
                    match route {
                        Route::InPlace => environment.requirements = parallelism,
                        Route::Overrides => environment.overrides = parallelism,
                    }
                }
                _ => {
                    environment.status =
                        (progress.state.clone(), progress.autoscaler.get_windows());
                    if result == ActionResult::Done {
                        self.written = environment.status.clone();
                    }
                }
            }
            result
        });

        let status = (self.state.clone(), self.autoscaler.get_windows());
        if status.0 != self.written.0 || status.1.needs_write(&self.written.1, &policy) {
            let (takes_effect, result) = attempt_write(false, environment.leader);
            if takes_effect {
                environment.status = status.clone();
            }
            if result == ActionResult::Done {
                self.written = status;
            }
        }
        let reason = match outcome {
            Ok(hold) | Err(ReconcileError::Hold(hold)) => Some(hold.reason),
            Err(_) => None,
        };
        PollTrace { reason, actions, report, requested_with }
    }
}
