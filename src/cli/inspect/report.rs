//! `tidemark report`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use kube::ResourceExt;

use super::{is_unmeasurable, read_job_model};
use crate::cli::jobs::JobArgs;
use crate::scaling::timeline::{PastRescale, Timeline, TimelineSeries};
use crate::settings::{SettingLayers, Settings};
use crate::simulate::{Clock, ExecutedRescale, HtmlReport, JobTimeSeries, VertexTimeSeries};

const METHOD: &str = "From the history that Tidemark stores, which is up to an hour behind. \
    Demand downstream of the sources is derived from the current selectivities. Sizing for the peak \
    means the static parallelism that would have met the highest demand shown, with no margin for a higher one. \
    A capacity far above any demand cannot be measured, and is left out.";

#[derive(Args)]
pub struct ReportArgs {
    #[command(flatten)]
    job: JobArgs,

    /// Where to write the page. The default is JOB.html
    #[arg(short, long, value_name = "FILE.html")]
    file: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(ReportArgs { job, file }: ReportArgs) -> anyhow::Result<()> {
    let (client, job) = job.find_job().await?;
    let name = job.name_any();
    let model = read_job_model(&client, &job).await.context("cannot read the job's history")?;
    let layers =
        SettingLayers { annotations: job.annotations().clone(), ..SettingLayers::default() };
    let (policy, timeline) = (Settings::resolve(&layers)?.policy, model.timeline());
    let past = timeline.build_series(&policy);
    let past =
        past.with_context(|| format!("{name} has no history yet; it is stored once an hour"))?;

    let series =
        build_series(format!("{}/{name}", job.namespace().unwrap_or_default()), &timeline, &past);
    let file = file.unwrap_or_else(|| format!("{name}.html").into());
    let page = HtmlReport::new(&series).to_string();
    std::fs::write(&file, page).with_context(|| format!("cannot write {}", file.display()))?;
    let mut out = io::stdout();
    series.statistics.iter().try_for_each(|(label, value)| writeln!(out, "{label}: {value}"))?;
    Ok(writeln!(out, "Wrote {}", file.display())?)
}

fn build_series(title: String, timeline: &Timeline, past: &TimelineSeries) -> JobTimeSeries {
    let names: Vec<_> = timeline.names().collect();
    let convert_rescale = |rescale: PastRescale| {
        let steps =
            rescale.steps.iter().map(|s| format!("{:?} {} -> {}", names[s.vertex], s.from, s.to));
        ExecutedRescale {
            time: rescale.at as u64,
            parallelism: timeline
                .get_parallelism_at(rescale.at)
                .into_iter()
                .map(Option::unwrap_or_default)
                .collect(),
            reason: rescale.cause_name().into(),
            message: steps.collect::<Vec<_>>().join(", "),
        }
    };
    let rescales = timeline.list_rescales().into_iter().filter(|rescale| rescale.at >= past.start);
    let rescales: Vec<_> = rescales.map(convert_rescale).collect();

    let mut statistics = vec![
        ("Rescales", rescales.len().to_string()),
        ("Slot-hours", format!("{:.1}", past.slot_hours)),
    ];
    if let Some(at_peak) = past.slot_hours_at_peak.filter(|&hours| hours > 0.0) {
        statistics.push(("Slot-hours if sized for the peak", format!("{at_peak:.1}")));
        statistics.push(("Slot-hours saved", format_saving(past.slot_hours, at_peak)));
    }
    // The page uses whole seconds, but the buckets of a shortened `forecast.period` are fractional.
    let step = past.step.ceil();
    let points = (past.points.len() as f64 * past.step / step) as usize;
    let vertex = |(index, name): (usize, &&str)| {
        let peak = past.points.iter().filter_map(|moment| moment[index].demand).fold(0.0, f64::max);
        let point = |point: usize| {
            let mut point = past.points[(point as f64 * step / past.step) as usize][index];
            point.capacity.take_if(|&mut capacity| is_unmeasurable(capacity, peak));
            point
        };
        VertexTimeSeries { name: (*name).into(), points: (0..points).map(point).collect() }
    };
    JobTimeSeries {
        title,
        notes: vec![METHOD.into()],
        statistics: statistics.into_iter().map(|(label, value)| (label.into(), value)).collect(),
        clock: Clock::Unix,
        start: past.start as u64,
        step: step as u64,
        vertices: names.iter().enumerate().map(vertex).collect(),
        rescales,
    }
}

fn format_saving(slot_hours: f64, at_peak: f64) -> String {
    let saved = at_peak - slot_hours;
    // Adding zero after rounding turns -0 into 0.
    let [tenths, percent] =
        [10.0 * saved, 100.0 * saved / at_peak].map(|value| value.round() + 0.0);
    format!("{:.1} ({percent}%)", tenths / 10.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_saving_that_rounds_to_zero_has_no_sign() {
        let savings = [10.01, 12.0, 7.5].map(|slot_hours| super::format_saving(slot_hours, 10.0));
        assert_eq!(savings, ["0.0 (0%)", "-2.0 (-20%)", "2.5 (25%)"]);
    }
}
