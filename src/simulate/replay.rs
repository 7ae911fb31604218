//! Strategies without an autoscaler: a list of rescales from a file, or none at all.

use std::iter::Peekable;
use std::path::Path;

use super::TICK;
use super::job::SimulatedJob;
use super::run::{
    ExecutedRescale, ScalingStrategy, SimulationError, SimulationResult, run_simulation,
};
use super::scenario::{DeployError, Scenario};
use super::table::{CsvError, CsvFormat, CsvRow, CsvTable};
use crate::input::parse_file;
use crate::scaling::Evaluation;

/// Executes the rescales of a CSV with a `time` column and one for each vertex.
pub fn replay_rescales(
    scenario: &Scenario,
    file: &Path,
    on_tick: impl FnMut(&SimulatedJob, Option<&Evaluation>),
) -> Result<SimulationResult, SimulationError> {
    let script = parse_file(file, |text| read_script(scenario, text))?;
    run_simulation(scenario, &scenario.get_initial_parallelism(), script, on_tick)
}

/// Runs the job at [`Scenario::compute_peak_parallelism`] throughout.
pub fn simulate_static_peak(scenario: &Scenario) -> Result<SimulationResult, SimulationError> {
    let script = ScriptedStrategy(Vec::new().into_iter().peekable());
    run_simulation(scenario, &scenario.compute_peak_parallelism()?, script, |_, _| {})
}

#[derive(Debug, thiserror::Error)]
enum ScriptError {
    #[error(transparent)]
    Csv(#[from] CsvError),
    #[error("line {0}: a vertex has no parallelism")]
    MissingParallelism(u64),
    #[error("line {0}: parallelism {1} is not a whole number")]
    FractionalParallelism(u64, f64),
    #[error("line {line}: time {time} is not a multiple of {TICK} from {TICK} to {last}")]
    InvalidTime { line: u64, time: f64, last: f64 },
    #[error("line {0}: {1}")]
    Deploy(u64, DeployError),
}

struct ScriptedStrategy(Peekable<std::vec::IntoIter<ExecutedRescale>>);

impl ScalingStrategy for ScriptedStrategy {
    fn decide(&mut self, job: &SimulatedJob) -> Result<Option<ExecutedRescale>, SimulationError> {
        let due = self.0.next_if(|next| next.time as f64 <= job.now());
        match due {
            Some(ExecutedRescale { time, .. }) if !job.is_running() => {
                Err(SimulationError::Rescale { time, cause: DeployError::Restarting })
            }
            _ => Ok(due),
        }
    }
}

fn read_script(scenario: &Scenario, text: &str) -> Result<ScriptedStrategy, ScriptError> {
    let table = CsvTable::parse(text)?;
    let names: Vec<_> = scenario.vertices.iter().map(|vertex| vertex.name.as_str()).collect();
    let columns = names.iter().map(|name| table.find_column(name));
    let rescales = table
        .read_rows(&columns.collect::<Result<Vec<_>, _>>()?, &names, &CsvFormat::default())?
        .iter()
        .map(|row| parse_rescale(scenario, row))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(ScriptedStrategy(rescales.into_iter().peekable()))
}

fn parse_rescale(scenario: &Scenario, row: &CsvRow) -> Result<ExecutedRescale, ScriptError> {
    let values: Option<Vec<f64>> = row.values.iter().copied().collect();
    let CsvRow { line, time, .. } = *row;
    let values = values.ok_or(ScriptError::MissingParallelism(line))?;
    let last = TICK * (scenario.tick_count() - 1) as f64;
    if time % TICK != 0.0 || !(TICK..=last).contains(&time) {
        return Err(ScriptError::InvalidTime { line, time, last });
    }
    if let Some(value) = values.iter().find(|value| value.fract() != 0.0) {
        return Err(ScriptError::FractionalParallelism(line, *value));
    }
    let parallelism: Vec<_> = values.iter().map(|&value| value as u32).collect();
    scenario
        .validate_parallelism(&parallelism)
        .map_err(|cause| ScriptError::Deploy(line, cause))?;
    Ok(ExecutedRescale {
        time: time as u64,
        parallelism,
        reason: "Replay".into(),
        message: format!("Line {line} of the replay file."),
    })
}
