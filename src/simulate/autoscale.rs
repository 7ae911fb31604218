//! The controller's state machine as a strategy. It is shown only what Flink would show it, and the
//! model stands in for the I/O: a job with checkpoints, under the adaptive scheduler.

use std::sync::Arc;

use super::TICK;
use super::job::SimulatedJob;
use super::run::{
    ExecutedRescale, ScalingStrategy, SimulationError, SimulationResult, run_simulation,
};
use super::scenario::Scenario;
use crate::rescale::guards::{Checkpoint, CheckpointStatus};
use crate::rescale::{
    Action, ActionResult, Freeze, JobSnapshot, Mode, PollReport, ReconcileError, RescaleConfig,
    RescaleInput, RescaleMachine, RescaleState, RunConfiguration, RunningJob,
};
use crate::scaling::{
    Autoscaler, Evaluation, Graph, JobModel, Observation, ParallelismMap, Policy, Reason,
    ScaleDownWindows,
};
use crate::settings::Settings;

/// Runs a scenario in auto mode. `watch` is called after every tick, before any rescale, with the
/// evaluation if one was made.
pub fn simulate(
    scenario: &Scenario,
    settings: &Settings,
    watch: impl FnMut(&SimulatedJob, Option<&Evaluation>),
) -> Result<SimulationResult, SimulationError> {
    let (policy, config) = (&settings.policy, &settings.rescale);
    if policy.poll_interval < TICK || policy.poll_interval % TICK != 0.0 {
        return Err(SimulationError::PollInterval(policy.poll_interval));
    }
    let parallelism = scenario.get_initial_parallelism();
    let strategy = AutoscalingStrategy {
        scenario,
        policy,
        config,
        autoscaler: Autoscaler::new(ScaleDownWindows::default(), JobModel::default()),
        state: RescaleState { mode: Some(Mode::Auto), ..RescaleState::default() },
        spec: ParallelismMap::new(),
        graph: (0, Arc::new(scenario.build_graph(&parallelism)?)),
        report: PollReport::default(),
    };
    run_simulation(scenario, &parallelism, strategy, watch)
}

struct AutoscalingStrategy<'a> {
    scenario: &'a Scenario,
    policy: &'a Policy,
    config: &'a RescaleConfig,
    autoscaler: Autoscaler,
    state: RescaleState,
    spec: ParallelismMap,
    /// With the run that it is of.
    graph: (u64, Arc<Graph>),
    report: PollReport,
}

impl AutoscalingStrategy<'_> {
    fn observe_job(&mut self, job: &SimulatedJob) -> Result<JobSnapshot, SimulationError> {
        let run = job.restarts();
        if self.graph.0 != run {
            self.graph = (run, Arc::new(self.scenario.build_graph(job.parallelism())?));
        }
        if !job.is_running() {
            let restarting = ReconcileError::hold(Reason::JobRestarting, "");
            return Ok(JobSnapshot::new(Err(restarting), false, false));
        }
        let (graph, detail_ids) = (self.graph.1.clone(), self.autoscaler.get_subtask_requests());
        let vertices = graph.vertices().iter().enumerate();
        let counters = vertices
            .map(|(index, it)| job.read_counters(index, detail_ids.contains(&it.id)))
            .collect();
        let checkpoint_bytes = self.scenario.checkpoint_bytes;
        let observation =
            Ok(Observation { graph: graph.clone(), run, counters, checkpoint_bytes, memory: None });
        Ok(JobSnapshot::new(Ok(RunningJob { graph, observation }), false, false))
    }
}

impl ScalingStrategy for AutoscalingStrategy<'_> {
    fn decide(&mut self, job: &SimulatedJob) -> Result<Option<ExecutedRescale>, SimulationError> {
        self.report = PollReport::default();
        let poll_ticks = (self.policy.poll_interval / TICK) as u64;
        if !job.ticks().is_multiple_of(poll_ticks) || self.scenario.harsh.drops_poll(job.ticks()) {
            return Ok(None);
        }
        let snapshot = self.observe_job(job)?;
        let input = RescaleInput::new(&snapshot, self.config, self.policy);
        let Self { state, autoscaler, report, spec, graph: (_, graph), .. } = self;
        let (now, mut executed) = (self.scenario.start() as f64 + job.now(), None);
        let machine = RescaleMachine::new(&input, spec.clone(), state, autoscaler, report);
        // The hold that ends a poll has no effect on the model.
        let _ = machine.run_to_outcome(now, |action, progress| match action {
            Action::ReadRunConfiguration => ActionResult::RunConfiguration(RunConfiguration {
                adaptive: true,
                checkpoints: true,
            }),
            Action::ReadRequirements => ActionResult::Requirements(graph.get_parallelism_map()),
            Action::ReadCheckpoints => ActionResult::Checkpoints(CheckpointStatus {
                interval: Some(TICK),
                last: Some(Checkpoint { age: 0.0, bytes: 0 }),
                ..CheckpointStatus::default()
            }),
            Action::ReadFreeze => ActionResult::Freeze(Freeze::None),
            Action::ReadRestartCount => ActionResult::RestartCount(None),
            Action::ReadRootException { .. } => ActionResult::RootException(None),
            Action::PatchSpec(parallelism) => {
                *spec = parallelism;
                ActionResult::Done
            }
            Action::RequestRescale { parallelism, .. } => {
                executed = progress.state.pending.as_ref().map(|pending| ExecutedRescale {
                    time: job.now() as u64,
                    parallelism: graph.order_parallelism(&parallelism),
                    reason: pending.origin.to_string(),
                    message: pending.message.clone(),
                });
                ActionResult::Done
            }
            _ => ActionResult::Done,
        });
        Ok(executed)
    }

    fn evaluation(&self) -> Option<&Evaluation> {
        self.report.evaluation.as_ref()
    }
}
