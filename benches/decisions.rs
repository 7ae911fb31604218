//! The quality of decisions: every scenario in a directory, as ratios to a baseline.
//!
//! The directory is the first argument, or `$SCENARIOS`, or `examples/scenarios`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use tidemark::settings::{SettingLayers, Settings};
use tidemark::simulate::{self, Scenario, Scores};

/// Each scale-down interval, and the policy in `incumbent.csv` that it is compared with.
const BASELINES: [(&str, &str); 2] = [("1h", "incumbent-default"), ("24h", "incumbent-tuned")];
const STATIC: &str = "static-peak";

struct BaselineResult<'a> {
    scenario: &'a Scenario,
    baseline: &'static str,
    scores: Scores,
    baseline_scores: Scores,
    wall_seconds: f64,
}

fn main() -> anyhow::Result<()> {
    // Cargo adds `--bench` to the arguments.
    let directory: PathBuf = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with("--"))
        .or_else(|| std::env::var("SCENARIOS").ok())
        .unwrap_or_else(|| "examples/scenarios".into())
        .into();
    let scenarios = load_scenarios(&directory)?;
    let mut out = io::stdout().lock();
    for harsh in [false, true] {
        for (interval, incumbent) in BASELINES {
            let model = if harsh { "harsh" } else { "plain" };
            writeln!(out, "Scale-down interval {interval}, {model} model")?;
            let comparisons = scenarios
                .iter()
                .map(|scenario| compare_scenario(&directory, scenario, interval, incumbent, harsh))
                .collect::<anyhow::Result<Vec<_>>>()?;
            write_table(&mut out, &comparisons)?;
        }
    }
    writeln!(
        out,
        "Rescales and late minutes are ours / the baseline's, and their ratios are total over total.\n\
         Slot-hours and subtask-hours are geometric means of ratios.\n\
         Rows of incumbent.csv are from the plain model, in the harsh tables too."
    )?;
    Ok(())
}

fn load_scenarios(directory: &Path) -> anyhow::Result<Vec<Scenario>> {
    let mut paths = Vec::new();
    for entry in directory.read_dir().with_context(|| directory.display().to_string())? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|e| e == "yaml" || e == "yml"));
    paths.sort();
    ensure!(!paths.is_empty(), "{}: no scenario files", directory.display());
    paths.iter().map(|path| Ok(Scenario::load(path)?)).collect()
}

fn compare_scenario<'a>(
    directory: &Path,
    scenario: &'a Scenario,
    interval: &str,
    incumbent: &'static str,
    harsh: bool,
) -> anyhow::Result<BaselineResult<'a>> {
    let fleet = [("scale-down.interval".into(), interval.into())].into();
    let settings = Settings::resolve(&SettingLayers { fleet, ..SettingLayers::default() })?;
    let mut model = scenario.clone();
    if harsh {
        model.harsh.enable_all();
    }
    let started = Instant::now();
    let outcome = simulate::simulate(&model, &settings, |_, _| {});
    let wall_seconds = started.elapsed().as_secs_f64();
    let scores = outcome.with_context(|| scenario.name.clone())?.scores;
    let recorded = Scores::read_baseline(
        &directory.join("incumbent.csv"),
        [&scenario.name, incumbent, interval],
    )?;
    let (baseline, baseline_scores) = match recorded {
        Some(scores) => (incumbent, scores),
        None => (STATIC, simulate::simulate_static_peak(&model)?.scores),
    };
    Ok(BaselineResult { scenario, baseline, scores, baseline_scores, wall_seconds })
}

/// One block for each baseline, as a total over different baselines would mean nothing.
fn write_table(out: &mut impl Write, comparisons: &[BaselineResult]) -> io::Result<()> {
    let mut sorted: Vec<_> = comparisons.iter().collect();
    sorted.sort_by_key(|comparison| comparison.baseline);
    for block in sorted.chunk_by(|a, b| a.baseline == b.baseline) {
        writeln!(
            out,
            "{:<26}{:>20}{:>22}{:>12}{:>15}{:>9}",
            format!("against {}", block[0].baseline),
            "rescales",
            "late minutes",
            "slot-hours",
            "subtask-hours",
            "s/month"
        )?;
        for comparison in block {
            write_row(out, &comparison.scenario.name, &[comparison])?;
        }
        write_row(out, "TOTAL", block)?;
        writeln!(out)?;
    }
    Ok(())
}

fn write_row(out: &mut impl Write, name: &str, rows: &[&BaselineResult]) -> io::Result<()> {
    let sum =
        |value: &dyn Fn(&BaselineResult) -> f64| rows.iter().map(|row| value(row)).sum::<f64>();
    let totals = |score: fn(&Scores) -> f64| {
        let (scores, baseline_scores) =
            (sum(&|row| score(&row.scores)), sum(&|row| score(&row.baseline_scores)));
        format!("{scores:.0} / {baseline_scores:.0} {:>5}", format_ratio(scores / baseline_scores))
    };
    let geometric_mean = |score: fn(&Scores) -> f64| {
        let logs = sum(&|row| (score(&row.scores) / score(&row.baseline_scores)).ln());
        format_ratio((logs / rows.len() as f64).exp())
    };
    writeln!(
        out,
        "  {name:<24}{:>20}{:>22}{:>12}{:>15}{:>9.2}",
        totals(|scores| scores.rescales.into()),
        totals(|scores| scores.late_60s_minutes),
        geometric_mean(|scores| scores.slot_hours),
        geometric_mean(|scores| scores.subtask_hours),
        30.0 * sum(&|row| row.wall_seconds) / sum(&|row| row.scenario.days.into()),
    )
}

fn format_ratio(value: f64) -> String {
    match value.is_finite() {
        true => format!("{value:.3}"),
        false => "-".into(),
    }
}
