//! `tidemark explain`

use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};

use clap::Args;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    SerializationFormat, find_ready_condition, format_age, format_relative_time, is_unmeasurable,
    read_job_model,
};
use crate::api::{Advice, Interventions, StreamJobStatus, VertexStatus};
use crate::cli::jobs::JobArgs;
use crate::format::sanitize_text;
use crate::scaling::timeline::PastRescale;
use crate::scaling::{JobModel, Limit};

const MAX_RESCALES: usize = 10;
const AVOIDED_REASON: &str = "a rescale beyond that was rolled back";

#[derive(Args)]
pub struct ExplainArgs {
    #[command(flatten)]
    job: JobArgs,

    #[arg(short, long)]
    output: Option<SerializationFormat>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    namespace: String,
    name: String,
    status: StreamJobStatus,
    interventions: Interventions,
    /// Newest first.
    rescales: Vec<RescaleSummary>,
    /// Why the rescales are not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    history_error: Option<String>,
    #[serde(skip)]
    now: Timestamp,
}

#[derive(Serialize)]
struct RescaleSummary {
    at: Timestamp,
    cause: &'static str,
    vertices: Vec<VertexChange>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct VertexChange {
    name: String,
    from: u32,
    to: u32,
    predicted_capacity: Option<f64>,
    measured_capacity: Option<f64>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(ExplainArgs { job, output }: ExplainArgs) -> anyhow::Result<()> {
    let (client, job) = job.find_job().await?;
    let (model, now) = (read_job_model(&client, &job).await, Timestamp::now());
    let explanation = Explanation {
        namespace: job.namespace().unwrap_or_default(),
        name: job.name_any(),
        interventions: job.spec.interventions.filter_active(now),
        status: job.status.unwrap_or_default(),
        rescales: model.as_ref().map(summarize_rescales).unwrap_or_default(),
        history_error: model.err().map(|error| error.to_string()),
        now,
    };
    match output {
        Some(format) => format.print(&explanation),
        None => Ok(io::stdout().write_all(explanation.to_string().as_bytes())?),
    }
}

fn summarize_rescales(model: &JobModel) -> Vec<RescaleSummary> {
    let timeline = model.timeline();
    let names: Vec<_> = timeline.names().collect();
    let summarize = |rescale: PastRescale| RescaleSummary {
        at: Timestamp::from_second(rescale.at as i64).unwrap_or_default(),
        cause: rescale.cause_name(),
        vertices: (rescale.steps.iter())
            .map(|step| VertexChange {
                name: names[step.vertex].into(),
                from: step.from,
                to: step.to,
                predicted_capacity: step.predicted.map(f64::round),
                measured_capacity: step.measured.map(f64::round),
            })
            .collect(),
    };
    timeline.list_rescales().into_iter().rev().take(MAX_RESCALES).map(summarize).collect()
}

fn format_rate(records: f64) -> String {
    if records < 10.0 { format!("{records:.1}") } else { format!("{records:.0}") }
}

fn quote_name(name: &str) -> String {
    format!("\"{}\"", sanitize_text(name, 120))
}

fn write_advice(f: &mut Formatter, indent: &str, advice: &Advice) -> fmt::Result {
    writeln!(
        f,
        "{indent}{}: {}",
        sanitize_text(&advice.kind, 60),
        sanitize_text(&advice.message, 1024)
    )?;
    let mut settings = advice.settings.iter();
    settings.try_for_each(|(key, to)| {
        writeln!(f, "{indent}  {}: {}", sanitize_text(key, 80), sanitize_text(to, 80))
    })
}

impl Explanation {
    fn format_time(&self, time: Timestamp) -> String {
        format!("{time:.0} ({})", format_relative_time(time, self.now))
    }

    fn format_until(&self, time: Option<Timestamp>) -> String {
        time.map(|time| format!(" until {}", self.format_time(time))).unwrap_or_default()
    }

    fn write_summary(&self, f: &mut Formatter) -> fmt::Result {
        let status = &self.status;
        write!(f, "{}/{}", self.namespace, self.name)?;
        let Some(ready) = find_ready_condition(status) else {
            let reason = status.unreadable.as_deref().unwrap_or("is the controller running?");
            return writeln!(f, " has no status: {}", sanitize_text(reason, 200));
        };
        writeln!(f, " is in {} mode.", sanitize_text(status.mode.as_deref().unwrap_or("no"), 20))?;
        writeln!(
            f,
            "{}: {}",
            sanitize_text(&ready.reason, 60),
            sanitize_text(&ready.message, 2048)
        )?;
        if let Some(slots) = status.slots {
            let advised = status
                .recommended_slots
                .map(|slots| format!(", and {slots} at the recommended parallelism"));
            writeln!(f, "Slots: {slots} now{}.", advised.unwrap_or_default())?;
        }
        if let Some(seconds) = status.restart_seconds {
            writeln!(f, "A restart is expected to cost {}.", format_age(seconds))?;
        }
        if let Some(at) = status.backlog_drained_at {
            writeln!(f, "The backlog will have drained at {}.", self.format_time(at))?;
        }
        if let Some(pause) = &self.interventions.pause {
            writeln!(f, "It is paused{}.", self.format_until(pause.until))?;
        }
        if let Some(avoided) = status.avoided.as_ref().filter(|it| it.until > self.now) {
            let until = self.format_until(Some(avoided.until));
            writeln!(f, "A change that was rolled back is avoided{until}.")?;
        }
        for (name, event) in &self.interventions.events {
            let factor = event.factor.map(|factor| format!("{factor} times the load"));
            let minimum =
                event.at_least.map(|parallelism| format!("at least {parallelism} subtasks"));
            let description = factor.into_iter().chain(minimum).collect::<Vec<_>>().join(" and ");
            let (from, until) =
                (self.format_time(event.from), self.format_until(Some(event.until)));
            writeln!(f, "It expects {}: {description} from {from}{until}.", quote_name(name))?;
        }
        for rule in &status.unmatched_rules {
            writeln!(f, "No vertex matches the rule {}.", quote_name(rule))?;
        }
        status.memory.iter().try_for_each(|it| write_advice(f, "", it))?;
        for note in &status.notes {
            writeln!(f, "Note: {}", sanitize_text(note, 512))?;
        }
        status
            .observed_at
            .map_or(Ok(()), |at| writeln!(f, "The metrics are from {}.", self.format_time(at)))
    }

    /// The autoscaler reports an avoided parallelism as an ordinary configured limit.
    fn is_avoiding(&self, vertex: &VertexStatus) -> bool {
        let Some(avoided) = self.status.avoided.as_ref().filter(|it| it.until > self.now) else {
            return false;
        };
        let bounds = match vertex.limit.as_deref().and_then(|limit| limit.parse().ok()) {
            Some(Limit::Maximum) => &avoided.above,
            Some(Limit::Minimum) => &avoided.below,
            _ => return false,
        };
        bounds.get(&vertex.id).copied() == vertex.recommended
    }

    fn write_vertex(&self, f: &mut Formatter, vertex: &VertexStatus) -> fmt::Result {
        writeln!(f, "\n{} runs at {}.", quote_name(&vertex.name), vertex.parallelism)?;
        if let Some(demand) = vertex.demand {
            write!(f, "  It gets {} records/s", format_rate(demand))?;
            if let Some(forecast) = vertex.forecast {
                write!(f, " (forecast: {})", format_rate(forecast))?;
            }
            match vertex.capacity {
                Some(capacity) if is_unmeasurable(capacity, demand) => {
                    write!(f, " and can process far more")?
                }
                Some(capacity) => write!(f, " and can process {}", format_rate(capacity))?,
                None => {}
            }
            let busy = vertex.busy.map(|busy| format!("; it is {:.0}% busy", 100.0 * busy));
            writeln!(f, "{}.", busy.unwrap_or_default())?;
        }
        match vertex.lag.as_ref().map(|lag| lag.seconds.zip(lag.records)) {
            Some(Some((seconds, records))) => writeln!(
                f,
                "  It is {} behind, with {records:.0} records waiting.",
                format_age(seconds)
            )?,
            Some(None) => writeln!(f, "  Its lag is unknown, as it publishes no backlog.")?,
            None => {}
        }
        let limit =
            vertex.limit.as_deref().and_then(|limit| limit.parse().ok()).map(Limit::describe);
        let limit = if self.is_avoiding(vertex) { Some(AVOIDED_REASON) } else { limit };
        match (vertex.recommended, limit) {
            (Some(parallelism), Some(reason)) => {
                writeln!(f, "  Recommended: {parallelism}, because {reason}.")?
            }
            (Some(parallelism), None) => writeln!(f, "  Recommended: {parallelism}.")?,
            (None, _) => writeln!(f, "  There is no recommendation for now.")?,
        }
        let is_same_unit = |other: &&VertexStatus| {
            other.unit.is_some() && other.unit == vertex.unit && other.id != vertex.id
        };
        let mut same_unit = self.status.vertices.iter().filter(is_same_unit);
        if let Some(first) = same_unit.next() {
            let more = Some(same_unit.count())
                .filter(|&more| more > 0)
                .map(|more| format!(" and {more} more"));
            writeln!(
                f,
                "  It scales as one with {}{}.",
                quote_name(&first.name),
                more.unwrap_or_default()
            )?;
        }
        vertex.findings.iter().try_for_each(|it| write_advice(f, "  ", it))?;
        if let Some(parallelism) = vertex.built_in {
            writeln!(f, "  The built-in autoscaler has chosen {parallelism}.")?;
        }
        if let Some(pin) = self.interventions.pins.get(&vertex.id) {
            writeln!(f, "  It is pinned at {}{}.", pin.parallelism, self.format_until(pin.until))?;
            if pin.parallelism != vertex.parallelism {
                writeln!(
                    f,
                    "  It gets there as far as its maxParallelism, partitions and slots allow, unless it is paused or that parallelism was rolled back."
                )?;
            }
        }
        vertex.scale_down.as_ref().map_or(Ok(()), |window| {
            writeln!(f, "  Its scale-down window has been open since {}.", self.format_time(window.triggered_at))?;
            let (target, earliest) = (window.target, self.format_time(window.not_before));
            writeln!(f, "  The highest recommendation in the last interval is {target}. It can scale down to that from {earliest}.")
        })
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write_summary(f)?;
        self.status.vertices.iter().try_for_each(|vertex| self.write_vertex(f, vertex))?;
        match (&self.history_error, self.rescales.is_empty()) {
            (Some(error), _) => {
                writeln!(f, "\nIts history cannot be read: {}", sanitize_text(error, 512))?
            }
            (None, true) => writeln!(f, "\nNo rescale is on record.")?,
            (None, false) => {
                writeln!(f, "\nRecent rescales, with each vertex's capacity in records/s:")?
            }
        }
        for rescale in &self.rescales {
            writeln!(f, "  {}, {}", self.format_time(rescale.at), rescale.cause)?;
            for VertexChange { name, from, to, predicted_capacity, measured_capacity } in
                &rescale.vertices
            {
                let [predicted, measured] = [predicted_capacity, measured_capacity]
                    .map(|known| known.map_or("unknown".into(), format_rate));
                writeln!(
                    f,
                    "    {} {from} -> {to}: predicted {predicted}, measured {measured}",
                    quote_name(name)
                )?;
            }
        }
        Ok(())
    }
}
