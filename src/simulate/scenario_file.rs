//! The YAML format of a scenario, and its validation into a [`Scenario`].

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Options;

use super::arrival::{Arrival, Curve};
use super::harsh::HarshConditions;
use super::scenario::{DeployError, ModelEdge, ModelSource, ModelVertex, Scenario};
use super::table::{CsvError, CsvFormat, CsvTable};
use crate::input::{FileError, describe_yaml_error, parse_file, parse_yaml};
use crate::scaling::ShipStrategy;

pub(super) const MAX_DAYS: f64 = 366.0;
/// Keeps the noise streams of vertices and of arrivals apart.
pub(super) const MAX_VERTICES: usize = 100;
const MAX_INPUTS: usize = 100;
const MAX_NAME_BYTES: usize = 65_536;
const PARALLELISM: RangeInclusive<f64> = 1.0..=32_768.0;
pub(super) const RATE: RangeInclusive<f64> = 0.0..=1e12;
const SHARE: RangeInclusive<f64> = 0.0..=1.0;
const MAX_ONE_DAY: RangeInclusive<f64> = 0.0..=86_400.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a scenario with days, restart_seconds and vertices")]
struct ScenarioFile {
    name: Option<String>,
    #[serde(default)]
    description: String,
    days: Option<u32>,
    restart_seconds: f64,
    checkpoint_bytes: Option<u64>,
    #[serde(default)]
    harsh: HarshConditions,
    vertices: Vec<VertexEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a vertex")]
struct VertexEntry {
    name: String,
    records_per_second_per_subtask: f64,
    max_parallelism: u32,
    initial_parallelism: u32,
    #[serde(default)]
    contention: f64,
    #[serde(default)]
    hot_key_share: f64,
    partitions: Option<u32>,
    arrival: Option<ArrivalEntry>,
    #[serde(default)]
    inputs: Vec<InputEntry>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a trace or a level")]
struct ArrivalEntry {
    trace: Option<PathBuf>,
    scale: Option<f64>,
    level: Option<Vec<(f64, f64)>>,
    cycle: Option<Vec<(f64, f64)>>,
    wobble: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an input with from, ship and selectivity")]
struct InputEntry {
    from: String,
    ship: ShipEntry,
    selectivity: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ShipEntry {
    #[serde(alias = "FORWARD")]
    Forward,
    #[serde(alias = "HASH")]
    Hash,
    #[serde(alias = "REBALANCE")]
    Rebalance,
}

#[derive(Debug, thiserror::Error)]
enum ScenarioError {
    #[error("{}{excerpt}", describe_yaml_error(cause))]
    Yaml { cause: Box<serde_saphyr::Error>, excerpt: String },
    #[error("the file is empty; expected restart_seconds and vertices")]
    Empty,
    #[error("the file has several YAML documents; keep one scenario")]
    MultipleDocuments,
    #[error("missing field `days`")]
    MissingDays,
    #[error("{field}: {value} is not between {} and {}", range.start(), range.end())]
    OutOfRange { field: String, value: f64, range: RangeInclusive<f64> },
    /// The field, and the rule that it violates.
    #[error("{0}: {1}")]
    InvalidField(&'static str, &'static str),
    #[error("vertices: there are {0}; expected 1 to {MAX_VERTICES}")]
    VertexCount(usize),
    #[error("vertices[{0}].{1}")]
    Vertex(usize, Box<ScenarioError>),
    #[error("name: over the limit of {MAX_NAME_BYTES} bytes")]
    NameTooLong,
    #[error("name: {0:?} is used twice")]
    DuplicateName(String),
    #[error("inputs: over the limit of {MAX_INPUTS}")]
    TooManyInputs,
    #[error("inputs[{0}].from: no vertex above this one is named {1:?}")]
    UnknownInput(usize, String),
    #[error("initial_parallelism: {0}")]
    InitialParallelism(#[from] DeployError),
    #[error("arrival.trace: {0}")]
    Trace(#[from] FileError),
    #[error(transparent)]
    Csv(#[from] CsvError),
    #[error("there are no rows with a value below the header")]
    EmptyTrace,
    #[error(
        "line {line}: the earliest timestamp, {time}, is after the run ends; timestamps are seconds \
         from its start. tidemark replay reads dates"
    )]
    LateTrace { line: u64, time: f64 },
}

impl Scenario {
    /// Reads a scenario and the traces that it names, which are relative to its directory.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        parse_file(path, |text| ScenarioFile::parse(text)?.validate(path))
    }

    /// Reads only the job of a scenario: `days` and `arrival` are optional, and it has no load.
    pub fn load_job(path: &Path) -> Result<Self, FileError> {
        parse_file(path, |text| {
            let mut file = ScenarioFile::parse(text)?;
            file.days = Some(1);
            for source in file.vertices.iter_mut().filter(|vertex| vertex.inputs.is_empty()) {
                source.partitions.get_or_insert(source.max_parallelism);
                let level = Some(vec![(0.0, 0.0)]);
                source.arrival = Some(ArrivalEntry { level, ..ArrivalEntry::default() });
            }
            file.validate(path)
        })
    }
}

fn check_range(
    field: &str,
    value: impl Into<f64>,
    range: RangeInclusive<f64>,
) -> Result<f64, ScenarioError> {
    let value = value.into();
    match range.contains(&value) {
        true => Ok(value),
        false => Err(ScenarioError::OutOfRange { field: field.into(), value, range }),
    }
}

impl ScenarioFile {
    fn parse(text: &str) -> Result<Self, ScenarioError> {
        let mut options = Options::default();
        // An empty `description:` or `inputs:` is an empty value.
        options.null_as_string = true;
        options.coerce_quoted_scalars = true;
        // This pass allocates no values, and reports an exceeded limit before any type error.
        let documents: Result<Vec<IgnoredAny>, _> =
            parse_yaml(text, options.clone()).take(2).collect();
        let build_error = |error, excerpt| ScenarioError::Yaml { cause: Box::new(error), excerpt };
        if documents.map_err(|error| build_error(error, String::new()))?.len() > 1 {
            return Err(ScenarioError::MultipleDocuments);
        }
        let document = parse_yaml(text, options).next();
        document.ok_or(ScenarioError::Empty)?.map_err(|error| {
            let line_index = error.location().and_then(|location| location.line().checked_sub(1));
            let source_line = line_index.and_then(|index| text.lines().nth(index as usize));
            let excerpt = source_line.map(|line| format!(": {:.200}", line.trim()));
            build_error(error, excerpt.unwrap_or_default())
        })
    }

    fn validate(self, path: &Path) -> Result<Scenario, ScenarioError> {
        let days = self.days.ok_or(ScenarioError::MissingDays)?;
        let seconds = check_range("days", days, 1.0..=MAX_DAYS)? * 86_400.0;
        check_range("restart_seconds", self.restart_seconds, MAX_ONE_DAY)?;
        for (field, value, range) in [
            ("harsh.checkpoint_seconds", self.harsh.checkpoint_seconds, MAX_ONE_DAY),
            ("harsh.cold_seconds", self.harsh.cold_seconds, MAX_ONE_DAY),
            ("harsh.sag", self.harsh.sag, 0.0..=0.14),
            ("harsh.dropped_samples", self.harsh.dropped_samples, SHARE),
        ] {
            check_range(field, value.unwrap_or(0.0), range)?;
        }
        let count = self.vertices.len();
        if !(1..=MAX_VERTICES).contains(&count) {
            return Err(ScenarioError::VertexCount(count));
        }
        let directory = path.parent().unwrap_or(path);
        let mut vertices = Vec::new();
        for (index, entry) in self.vertices.into_iter().enumerate() {
            let vertex = entry.validate(&vertices, directory, seconds);
            vertices.push(vertex.map_err(|cause| ScenarioError::Vertex(index, cause.into()))?);
        }
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into();
        let scenario = Scenario {
            name: self.name.unwrap_or_else(stem),
            description: self.description,
            days,
            recorded: None,
            restart_seconds: self.restart_seconds,
            checkpoint_bytes: self.checkpoint_bytes,
            harsh: self.harsh,
            vertices,
        };
        scenario.validate_parallelism(&scenario.get_initial_parallelism())?;
        for (index, gains) in scenario.compute_gains().into_iter().enumerate() {
            let field =
                format!("vertices[{index}]: the product of the selectivities that lead here");
            check_range(&field, gains.into_iter().fold(0.0, f64::max), RATE)?;
        }
        Ok(scenario)
    }
}

impl VertexEntry {
    fn validate(
        self,
        upstream: &[ModelVertex],
        directory: &Path,
        seconds: f64,
    ) -> Result<ModelVertex, ScenarioError> {
        if self.name.len() > MAX_NAME_BYTES {
            return Err(ScenarioError::NameTooLong);
        }
        if self.inputs.len() > MAX_INPUTS {
            return Err(ScenarioError::TooManyInputs);
        }
        let find_index = |name: &str| upstream.iter().position(|vertex| vertex.name == name);
        if find_index(&self.name).is_some() {
            return Err(ScenarioError::DuplicateName(self.name));
        }
        check_range("max_parallelism", self.max_parallelism, PARALLELISM)?;
        let source = match (self.partitions, self.arrival, self.inputs.is_empty()) {
            (None, None, false) => None,
            (Some(partitions), Some(arrival), true) => {
                check_range("partitions", partitions, 1.0..=1e6)?;
                let arrival = arrival.validate(directory, seconds)?;
                Some(ModelSource { partitions, arrival })
            }
            _ => {
                return Err(ScenarioError::InvalidField(
                    "inputs",
                    "a vertex has either inputs, or both partitions and arrival",
                ));
            }
        };
        let edge = |(i, input): (usize, InputEntry)| -> Result<ModelEdge, ScenarioError> {
            Ok(ModelEdge {
                from: find_index(&input.from).ok_or(ScenarioError::UnknownInput(i, input.from))?,
                ship: match input.ship {
                    ShipEntry::Forward => ShipStrategy::Forward,
                    ShipEntry::Hash => ShipStrategy::Hash,
                    ShipEntry::Rebalance => ShipStrategy::Rebalance,
                },
                selectivity: check_range(
                    &format!("inputs[{i}].selectivity"),
                    input.selectivity,
                    0.0..=1e6,
                )?,
            })
        };
        let speed = self.records_per_second_per_subtask;
        Ok(ModelVertex {
            name: self.name,
            speed: check_range("records_per_second_per_subtask", speed, 0.001..=*RATE.end())?,
            max_parallelism: self.max_parallelism,
            initial_parallelism: self.initial_parallelism,
            contention: check_range("contention", self.contention, 0.0..=10.0)?,
            hot_key_share: check_range("hot_key_share", self.hot_key_share, SHARE)?,
            source,
            inputs: self.inputs.into_iter().enumerate().map(edge).collect::<Result<_, _>>()?,
        })
    }
}

impl ArrivalEntry {
    fn validate(self, directory: &Path, seconds: f64) -> Result<Arrival, ScenarioError> {
        match self {
            Self { trace: Some(trace), scale, level: None, cycle: None, wobble: None } => {
                let trace = parse_file(&directory.join(trace), |text| read_trace(text, seconds));
                Ok(Arrival::Trace {
                    trace: trace?,
                    scale: check_range("arrival.scale", scale.unwrap_or(1.0), RATE)?,
                })
            }
            Self { trace: None, scale: None, level: Some(level), cycle, wobble } => {
                let cycle = cycle.map(|cycle| build_curve("arrival.cycle", cycle)).transpose()?;
                if cycle.as_ref().is_some_and(|cycle| cycle.end() == 0.0) {
                    return Err(ScenarioError::InvalidField(
                        "arrival.cycle",
                        "the last hour is the cycle's length, so it cannot be 0",
                    ));
                }
                Ok(Arrival::Shape {
                    level: build_curve("arrival.level", level)?,
                    cycle,
                    wobble: check_range("arrival.wobble", wobble.unwrap_or(0.0), SHARE)?,
                })
            }
            _ => Err(ScenarioError::InvalidField(
                "arrival",
                "give either trace (and scale), or level (and cycle and wobble)",
            )),
        }
    }
}

fn build_curve(field: &'static str, points: Vec<(f64, f64)>) -> Result<Curve, ScenarioError> {
    if points.is_empty() {
        return Err(ScenarioError::InvalidField(field, "expected at least one [hour, value]"));
    }
    let mut previous = 0.0;
    for (i, &(hour, value)) in points.iter().enumerate() {
        previous =
            check_range(&format!("{field}[{i}] (hours must not fall)"), hour, previous..=1e6)?;
        check_range(&format!("{field}[{i}]"), value, RATE)?;
    }
    Ok(Curve(points))
}

fn read_trace(text: &str, seconds: f64) -> Result<Curve, ScenarioError> {
    let table = CsvTable::parse(text)?;
    let rows = table.read_rows(&[table.find_value_column()?], &[], &CsvFormat::default())?;
    let rows: Vec<_> = rows.iter().filter_map(|row| Some((row, row.values[0]?))).collect();
    let (first, _) = rows.first().ok_or(ScenarioError::EmptyTrace)?;
    // Unix times would look like a trace that has not begun, and yield a constant load.
    if first.time >= seconds {
        return Err(ScenarioError::LateTrace { line: first.line, time: first.time });
    }
    let mut points = Vec::new();
    for (row, value) in rows {
        let value = check_range(&format!("line {}: value", row.line), value, RATE)?;
        points.push((row.time, value));
    }
    Ok(Curve(points))
}
