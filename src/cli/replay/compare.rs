//! Compares several settings on one recorded history.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::Serialize;
use tabwriter::{Alignment, TabWriter};

use super::read::{ProgressReporter, RecordedHistory};
use crate::cli::set_args::SetArgs;
use crate::cli::simulate::{describe_conditions, write_report};
use crate::format::{format_duration, sanitize_text};
use crate::settings::Settings;
use crate::simulate::{self, Scores, SeriesRecorder, SimulationResult};

const MAX_VARIANTS: usize = 16;

pub struct Variant {
    /// The settings in which it differs from the others.
    label: String,
    pub settings: Settings,
}

/// Every combination of the values of the keys that are given more than once.
pub fn build_variants(set: &SetArgs) -> anyhow::Result<Vec<Variant>> {
    let mut choices = BTreeMap::<_, Vec<_>>::new();
    for pair in &set.pairs {
        choices.entry(pair.0.replace('-', ".")).or_default().push(pair);
    }
    let mut combinations = vec![(Vec::new(), SetArgs::default())];
    for pairs in choices.values() {
        let count = combinations.len() * pairs.len();
        ensure!(count <= MAX_VARIANTS, "--set gives over the limit of {MAX_VARIANTS} variants");
        for (mut labels, mut set) in std::mem::take(&mut combinations) {
            for (key, value) in pairs {
                set.pairs.push((key.clone(), value.clone()));
                labels.push((pairs.len() > 1).then(|| format!("{key}={value}")));
                combinations.push((labels.clone(), set.clone()));
                set.pairs.pop();
                labels.pop();
            }
        }
    }
    let variant = |(labels, set): (Vec<Option<String>>, SetArgs)| {
        let label = labels.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let label = if label.is_empty() { "Tidemark".into() } else { label };
        Ok(Variant { label, settings: set.resolve()?.1 })
    };
    combinations.into_iter().map(variant).collect()
}

#[derive(Serialize)]
pub struct Comparison {
    /// The Unix time that decisions count from, or 0.
    start: u64,
    notes: Vec<String>,
    vertices: Vec<VertexSummary>,
    variants: Vec<VariantResult>,
    sized_for_peak: Scores,
}

#[derive(Serialize)]
struct VertexSummary {
    name: String,
    records_per_second_per_subtask: f64,
    peak_records_per_second: f64,
}

#[derive(Serialize)]
struct VariantResult {
    label: String,
    #[serde(flatten)]
    result: SimulationResult,
    report: Option<PathBuf>,
}

pub fn compare_variants(
    history: &RecordedHistory,
    variants: &[Variant],
    report: Option<&Path>,
) -> anyhow::Result<Comparison> {
    let (job, mut progress) = (&history.job, ProgressReporter::new("Replaying"));
    let notes = build_notes(history);
    let mut runs = Vec::new();
    for (Variant { label, settings }, number) in variants.iter().zip(1..) {
        progress.update(number, variants.len());
        let mut recorder = SeriesRecorder::new(job);
        let result = simulate::simulate(job, settings, |job, evaluation| {
            recorder.record_tick(job, evaluation);
        })?;
        let report = report.map(|file| match variants.len() {
            1 => file.to_owned(),
            _ => {
                let stem = file.file_stem().unwrap_or_default().to_string_lossy();
                file.with_file_name(format!("{stem}-{number}.html"))
            }
        });
        if let Some(file) = &report {
            let mut series = recorder.finish(&result);
            series.notes.extend([notes.join(" "), describe_conditions(settings, job, false)]);
            write_report(file, &series)?;
        }
        runs.push(VariantResult { label: label.clone(), result, report });
    }
    let vertices =
        job.vertices.iter().zip(job.compute_peak_rates()).map(|(vertex, peak)| VertexSummary {
            name: vertex.name.clone(),
            records_per_second_per_subtask: vertex.speed,
            peak_records_per_second: peak,
        });
    Ok(Comparison {
        start: job.start(),
        notes,
        vertices: vertices.collect(),
        variants: runs,
        sized_for_peak: simulate::simulate_static_peak(job)?.scores,
    })
}

fn build_notes(
    RecordedHistory { job, arrivals, zone_assumed, notes }: &RecordedHistory,
) -> Vec<String> {
    let [from, to] = [job.start(), job.start() + job.duration_seconds()]
        .map(|time| job.clock().format_time(time));
    let zone = if job.start() > 0 { " UTC" } else { "" };
    let scored = match job.has_warm_up() {
        true => "The first day is warm-up, and is not scored.",
        false => "That is under two days, so all of it is scored, with no warm-up.",
    };
    let mut all_notes = vec![format!("The load is that of {from} to {to}{zone}. {scored}")];
    if *zone_assumed {
        all_notes.push(
            "The file's times have no zone and are read as UTC; --time-zone sets one.".into(),
        );
    }
    for (name, samples) in job.source_names().into_iter().zip(arrivals) {
        let steps = || samples.windows(2).map(|pair| pair[1].0 - pair[0].0);
        let max_gap = steps().fold(0.0, f64::max);
        if max_gap > (2.0 * steps().fold(f64::MAX, f64::min)).max(600.0) {
            let gap = format_duration(max_gap.round());
            all_notes.push(format!("{name:?} has gaps of up to {gap}, bridged by straight lines."));
        }
    }
    all_notes.extend(notes.iter().cloned());
    all_notes
}

impl Comparison {
    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{:>12}{:>16}  VERTEX", "PEAK/S", "PER SUBTASK/S")?;
        for vertex in &self.vertices {
            let (peak, speed) =
                (vertex.peak_records_per_second, vertex.records_per_second_per_subtask);
            writeln!(out, "{peak:>12.0} {speed:>15.0}  {}", sanitize_text(&vertex.name, 80))?;
        }
        let runs = self
            .variants
            .iter()
            .map(|run| (run.label.as_str(), run.result.scores.format_with_labels()));
        let columns: Vec<_> = runs
            .chain([("Sized for the peak", self.sized_for_peak.format_with_labels())])
            .collect();
        // One alignment applies to all columns, so a score's name is left-aligned by its own padding.
        let mut table =
            TabWriter::new(&mut *out).alignment(Alignment::Right).minwidth(12).padding(0);
        write!(table, "\n{:28}\t", "")?;
        for (label, _) in &columns {
            write!(table, "  {}\t", sanitize_text(label, label.len()))?;
        }
        for (row, (score, _)) in self.sized_for_peak.format_with_labels().iter().enumerate() {
            write!(table, "\n{score:28}\t")?;
            for (_, scores) in &columns {
                write!(table, "  {}\t", scores[row].1)?;
            }
        }
        writeln!(table)?;
        table.flush()?;
        writeln!(out, "\n{}", self.notes.join("\n"))?;
        for run in &self.variants {
            if let Some(file) = &run.report {
                writeln!(out, "Report of {}: {}", run.label, file.display())?;
            }
        }
        Ok(())
    }
}
