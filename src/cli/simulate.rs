//! `tidemark simulate`: a scenario under the scaling core, with no cluster.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, ValueEnum};
use tabwriter::{Alignment, TabWriter};

use super::set_args::SetArgs;
use crate::format::{sanitize_text, serialize_printable_json};
use crate::scaling::Evaluation;
use crate::settings::{SettingOrigin, Settings};
use crate::simulate::{
    self, Clock, HtmlReport, JobTimeSeries, Scenario, SeriesRecorder, SimulatedJob,
    SimulationResult,
};

const MAX_NAME_BYTES: usize = 80;

#[derive(Args)]
pub struct SimulateArgs {
    /// A YAML file that describes the job and its load
    #[arg(value_name = "SCENARIO.yaml")]
    scenario: PathBuf,
    #[command(flatten)]
    set: SetArgs,
    /// How to print the rescales and the scores
    #[arg(long, short, value_enum, default_value_t, ignore_case = true)]
    output: OutputFormat,
    /// Also write charts of the run to this self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Execute the rescales listed in this file instead of deciding
    #[arg(long, value_name = "FILE.csv", conflicts_with = "pairs")]
    replay: Option<PathBuf>,
    /// Add replay from a checkpoint taken every 3 min, 5 min of cold caches after a restart, 10%
    /// less capacity when saturated and 5% dropped samples, unless the scenario has its own values
    #[arg(long)]
    harsh: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum OutputFormat {
    #[default]
    Table,
    Json,
}

pub fn run(args: SimulateArgs) -> anyhow::Result<()> {
    let (_, settings) = args.set.resolve()?;
    let mut scenario = Scenario::load(&args.scenario)?;
    if args.harsh {
        scenario.harsh.enable_all();
    }
    let mut report = args.report.map(|file| (file, SeriesRecorder::new(&scenario)));
    let on_tick = |job: &SimulatedJob, evaluation: Option<&Evaluation>| {
        if let Some((_, recorder)) = &mut report {
            recorder.record_tick(job, evaluation);
        }
    };
    let result = match &args.replay {
        Some(file) => simulate::replay_rescales(&scenario, file, on_tick)?,
        None => simulate::simulate(&scenario, &settings, on_tick)?,
    };
    if let Some((file, recorder)) = report {
        let mut series = recorder.finish(&result);
        series.notes.push(describe_conditions(&settings, &scenario, args.replay.is_some()));
        write_report(&file, &series)?;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match args.output {
        OutputFormat::Table => write_table(&mut out, &scenario, &result)?,
        OutputFormat::Json => writeln!(out, "{}", serialize_printable_json(&result)?)?,
    }
    Ok(out.flush()?)
}

pub fn write_report(file: &Path, series: &JobTimeSeries) -> anyhow::Result<()> {
    std::fs::write(file, HtmlReport::new(series).to_string())
        .with_context(|| format!("cannot write the report to {}", file.display()))
}

/// Describes the settings and the model, which distinguish runs of the same scenario.
pub fn describe_conditions(settings: &Settings, scenario: &Scenario, replayed: bool) -> String {
    let changed: Vec<_> = settings
        .effective
        .iter()
        .filter(|(_, effective)| effective.origin != SettingOrigin::Default)
        .map(|(key, effective)| format!("{key}={}", effective.value))
        .collect();
    let policy = match (replayed, changed.is_empty()) {
        (true, _) => "Rescales replayed from a file".into(),
        (false, true) => "Default settings".into(),
        (false, false) => format!("Settings {}", changed.join(", ")),
    };
    let plain = scenario.harsh == Default::default();
    format!("{policy}; {} model.", if plain { "plain" } else { "harsh" })
}

fn write_table(
    out: &mut impl Write,
    scenario: &Scenario,
    result: &SimulationResult,
) -> io::Result<()> {
    let names: Vec<_> = scenario
        .vertices
        .iter()
        .map(|vertex| sanitize_text(&vertex.name, MAX_NAME_BYTES))
        .collect();
    // One alignment applies to all columns, so the time is left-aligned by its own padding.
    let mut table = TabWriter::new(&mut *out).alignment(Alignment::Right).minwidth(7).padding(0);
    let mut row = |time: &str, cells: Vec<String>, reason: &str| {
        writeln!(table, "{time:<14}\t{}  \t{reason}", cells.join("  \t"))
    };
    let cells = |parallelism: &[u32]| parallelism.iter().map(u32::to_string).collect();
    row("TIME", names, "REASON")?;
    row(&Clock::Elapsed.format_time(0), cells(&scenario.get_initial_parallelism()), "Start")?;
    for decision in &result.decisions {
        row(
            &Clock::Elapsed.format_time(decision.time),
            cells(&decision.parallelism),
            &decision.reason,
        )?;
    }
    table.flush()?;
    let scored_period = match scenario.has_warm_up() {
        true => format!("after day 1 of {}, which is warm-up", scenario.days),
        false => "over its only day, with no warm-up".into(),
    };
    writeln!(out, "\nScores of {} {scored_period}", sanitize_text(&scenario.name, MAX_NAME_BYTES))?;
    for (label, value) in result.scores.format_with_labels() {
        writeln!(out, "{label:<28}{value:>10}")?;
    }
    Ok(())
}
