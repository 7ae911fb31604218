//! A model of a Flink job, driven by the core that the controller runs. `docs/simulate.md` states
//! the model.
//!
//! Runs are deterministic.

mod arrival;
mod autoscale;
mod clock;
mod harsh;
mod job;
mod recorded;
mod replay;
mod report;
mod run;
mod scenario;
mod scenario_file;
mod score;
mod series;
mod table;

pub use self::series::{JobTimeSeries, SeriesRecorder, VertexTimeSeries};
pub use crate::scaling::timeline::TimelinePoint;
pub use autoscale::simulate;
pub use clock::Clock;
pub use harsh::HarshConditions;
pub use job::SimulatedJob;
pub use replay::{replay_rescales, simulate_static_peak};
pub use report::HtmlReport;
pub use run::{ExecutedRescale, SimulationError, SimulationResult};
pub use scenario::Scenario;
pub use score::Scores;
pub use table::{CsvFormat, CsvTable, DateOrder, DecimalMark};

/// The seconds in one step of the model.
const TICK: f64 = 10.0;
const TICKS_PER_DAY: u64 = 8640;
