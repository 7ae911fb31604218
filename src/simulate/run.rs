//! Runs the job model under a scaling strategy, and computes its scores.

use serde::Serialize;

use super::job::SimulatedJob;
use super::scenario::{DeployError, Scenario};
use super::score::{ScoreAccumulator, Scores};
use crate::input::FileError;
use crate::scaling::{Evaluation, GraphError, Seconds};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SimulationResult {
    pub scores: Scores,
    /// Every executed rescale, day one included.
    pub decisions: Vec<ExecutedRescale>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExecutedRescale {
    /// Whole seconds.
    pub time: u64,
    /// One entry per vertex.
    pub parallelism: Vec<u32>,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SimulationError {
    #[error(
        "the model moves in steps of 10s, so poll.interval must be a multiple of that, not {0}s"
    )]
    PollInterval(Seconds),
    #[error("the rescale at second {time} is impossible: {cause}")]
    Rescale { time: u64, cause: DeployError },
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error(transparent)]
    File(#[from] FileError),
}

/// Chooses the job's parallelism.
pub(super) trait ScalingStrategy {
    /// Called between every two ticks.
    fn decide(&mut self, job: &SimulatedJob) -> Result<Option<ExecutedRescale>, SimulationError>;

    /// The evaluation made by the last call of `decide`, if it made one.
    fn evaluation(&self) -> Option<&Evaluation> {
        None
    }
}

pub(super) fn run_simulation(
    scenario: &Scenario,
    parallelism: &[u32],
    mut strategy: impl ScalingStrategy,
    mut on_tick: impl FnMut(&SimulatedJob, Option<&Evaluation>),
) -> Result<SimulationResult, SimulationError> {
    let mut job = SimulatedJob::new(scenario, parallelism);
    let mut totals = ScoreAccumulator::new(scenario);
    let mut decisions = Vec::new();
    loop {
        job.tick();
        totals.record_tick(&job);
        if job.ticks() >= scenario.tick_count() {
            on_tick(&job, None);
            return Ok(SimulationResult { scores: totals.to_scores(), decisions });
        }
        let decision = strategy.decide(&job)?;
        on_tick(&job, strategy.evaluation());
        if let Some(decision) =
            decision.filter(|decision| decision.parallelism != job.parallelism())
        {
            let (time, parallelism) = (decision.time, &decision.parallelism);
            scenario
                .validate_parallelism(parallelism)
                .map_err(|cause| SimulationError::Rescale { time, cause })?;
            totals.record_rescale(&job, parallelism);
            job.restart(parallelism);
            decisions.push(decision);
        }
    }
}
