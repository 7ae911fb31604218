//! `tidemark status`

use std::io::{self, Write};

use anstyle::AnsiColor;
use clap::Args;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use tabwriter::TabWriter;

use super::{SerializationFormat, find_ready_condition, format_age, format_relative_time};
use crate::api::{StreamJob, StreamJobStatus};
use crate::cli::jobs::JobSelection;
use crate::format::sanitize_text;
use crate::scaling::Reason;

const COLUMNS: [&str; 10] = [
    "NAMESPACE",
    "NAME",
    "MODE",
    "SLOTS",
    "ADVISED",
    "LAG",
    "AS OF",
    "LAST RESCALE",
    "REASON",
    "NEXT",
];

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    jobs: JobSelection,

    #[arg(short, long)]
    output: Option<SerializationFormat>,
}

/// An unknown value is null.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JobSummary {
    namespace: String,
    name: String,
    mode: Option<String>,
    ready: bool,
    slots: Option<u32>,
    advised_slots: Option<u32>,
    lag_seconds: Option<f64>,
    /// When the slots and the lag were read.
    observed_at: Option<Timestamp>,
    last_rescale_at: Option<Timestamp>,
    /// When the scale-down window ends for the vertex with the highest parallelism that has one.
    next_scale_down_at: Option<Timestamp>,
    reason: Option<String>,
    message: Option<String>,
}

impl JobSummary {
    fn from_job(job: &StreamJob) -> Self {
        let default_status = StreamJobStatus::default();
        let status = job.status.as_ref().unwrap_or(&default_status);
        let lags = status.vertices.iter().filter_map(|vertex| vertex.lag.as_ref()?.seconds);
        let windows = status.vertices.iter().filter_map(|vertex| vertex.scale_down.as_ref());
        let condition = find_ready_condition(status);
        Self {
            namespace: job.namespace().unwrap_or_default(),
            name: job.name_any(),
            mode: status.mode.clone(),
            ready: condition.is_some_and(|ready| ready.status == "True"),
            slots: status.slots,
            advised_slots: status.recommended_slots,
            lag_seconds: lags.reduce(f64::max),
            observed_at: status.observed_at,
            last_rescale_at: status.last_rescale.as_ref().map(|rescale| rescale.at),
            next_scale_down_at: windows
                .max_by_key(|window| window.from)
                .map(|window| window.not_before),
            reason: condition.map(|ready| ready.reason.clone()),
            message: status.unreadable.clone().or(condition.map(|ready| ready.message.clone())),
        }
    }

    fn format_row(&self, now: Timestamp) -> [String; COLUMNS.len()] {
        let cell = |text: Option<String>| sanitize_text(text.as_deref().unwrap_or("-"), 120);
        let reason = self.reason.as_deref().and_then(|reason| reason.parse().ok());
        let next = match (reason, self.next_scale_down_at) {
            (Some(Reason::ScaleDownWindow), Some(at)) if at > now => {
                Some(format!("may scale down {}", format_relative_time(at, now)))
            }
            (Some(Reason::WithinTarget), _) => None,
            _ => self.message.clone(),
        };
        let colour = if self.ready { AnsiColor::Green } else { AnsiColor::Red }.on_default();
        [
            cell(Some(self.namespace.clone())),
            self.name.clone(),
            cell(self.mode.clone()),
            cell(self.slots.map(|slots| slots.to_string())),
            cell(self.advised_slots.map(|slots| slots.to_string())),
            cell(self.lag_seconds.map(format_age)),
            cell(self.observed_at.map(|at| format_relative_time(at, now))),
            cell(self.last_rescale_at.map(|at| format_relative_time(at, now))),
            format!("{colour}{}{colour:#}", cell(self.reason.clone())),
            cell(next),
        ]
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(StatusArgs { jobs, output }: StatusArgs) -> anyhow::Result<()> {
    let summaries: Vec<_> = jobs.find_jobs().await?.1.iter().map(JobSummary::from_job).collect();
    if let Some(format) = output {
        return format.print(&summaries);
    }
    if summaries.is_empty() {
        return Ok(writeln!(io::stderr(), "No jobs found.")?);
    }
    let (first_column, now) = (usize::from(!jobs.all_namespaces), Timestamp::now());
    // `anstream` strips the colours unless standard output is a terminal.
    let mut table = TabWriter::new(anstream::stdout()).padding(3).ansi(true);
    writeln!(table, "{}", COLUMNS[first_column..].join("\t"))?;
    for summary in &summaries {
        writeln!(table, "{}", summary.format_row(now)[first_column..].join("\t"))?;
    }
    Ok(table.flush()?)
}
