//! `tidemark pause`, `resume`, `pin`, `unpin` and `expect`: edits of `spec.interventions`.

use std::io::{self, Write};

use anyhow::{Context, bail, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp, Zoned};
use kube::api::{Api, Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::error::describe_error;
use super::jobs::{JobArgs, JobSelection, parse_mode};
use super::time;
use crate::api::{Interventions, KnownEvent, Pause, Pin, StreamJob, VertexStatus};
use crate::format::sanitize_text;
use crate::rescale::Mode;

/// The default delay before an event starts, which gives the job time to scale up.
const DEFAULT_LEAD_TIME: SignedDuration = SignedDuration::from_mins(10);

#[derive(Args)]
pub struct Expiry {
    /// Expire after this duration, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = time::parse_positive_duration)]
    length: Option<SignedDuration>,

    /// Expire at this time, such as "monday 08:00" or "2027-01-11 08:00"
    #[arg(long, value_name = "TIME", conflicts_with = "length")]
    until: Option<String>,
}

#[derive(Args)]
pub struct PauseArgs {
    #[command(flatten)]
    jobs: JobSelection,
    #[command(flatten)]
    expiry: Expiry,
}

#[derive(Args)]
pub struct PinArgs {
    #[command(flatten)]
    job: JobArgs,
    /// A vertex's name, a glob over names or its id, and its parallelism
    #[arg(value_name = "VERTEX=N", required = true, value_parser = parse_pin)]
    pins: Vec<(String, u32)>,
    #[command(flatten)]
    expiry: Expiry,
}

#[derive(Args)]
pub struct UnpinArgs {
    #[command(flatten)]
    job: JobArgs,
    /// The default is every pinned vertex
    #[arg(value_name = "VERTEX")]
    vertices: Vec<String>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct ExpectArgs {
    #[command(flatten)]
    jobs: JobSelection,
    /// The load will be this many times the usual
    #[arg(long, group = "what", value_name = "N")]
    factor: Option<f64>,
    /// Run every vertex with at least this many subtasks, as far as its limits allow
    #[arg(long, group = "what", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=32768))]
    at_least: Option<u32>,
    /// Restricts --at-least to a vertex id, or a glob over vertex names
    #[arg(long, requires = "at_least")]
    vertex: Option<String>,
    /// When it begins, such as "friday 18:00". The default is in ten minutes
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    #[command(flatten)]
    expiry: Expiry,
    /// Events with different names add up; one with the same name replaces the earlier
    #[arg(long, default_value = "event")]
    name: String,
    /// Remove the event
    #[arg(long, group = "what", conflicts_with_all = ["factor", "at_least", "from", "length", "until"])]
    cancel: bool,
}

fn parse_pin(text: &str) -> anyhow::Result<(String, u32)> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(vertex, parallelism)| Some((vertex.into(), parallelism.trim().parse().ok()?)));
    parsed
        .filter(|(_, parallelism)| (1..=32768).contains(parallelism))
        .context("expected VERTEX=N, with N from 1 to 32768")
}

impl Expiry {
    fn resolve_end(&self, start: &Zoned) -> anyhow::Result<Option<Timestamp>> {
        let until = match (&self.until, self.length) {
            (Some(text), _) => time::parse_time(text, start)?,
            (None, Some(length)) => start.timestamp().checked_add(length)?,
            (None, None) => return Ok(None),
        };
        ensure!(until > start.timestamp(), "it would end at {until:.0}, before it begins");
        Ok(Some(until))
    }
}

fn format_expiry(until: Option<Timestamp>) -> String {
    until.map(|until| format!(" until {until:.0}")).unwrap_or_default()
}

#[tokio::main(flavor = "current_thread")]
pub async fn pause(PauseArgs { jobs, expiry }: PauseArgs) -> anyhow::Result<()> {
    let until = expiry.resolve_end(&Zoned::now())?;
    edit_jobs(&jobs, |_, interventions| {
        interventions.pause = Some(Pause { until });
        Ok(format!("paused{}", format_expiry(until)))
    })
    .await
}

#[tokio::main(flavor = "current_thread")]
pub async fn resume(jobs: JobSelection) -> anyhow::Result<()> {
    edit_jobs(&jobs, |_, interventions| {
        Ok(interventions.pause.take().map_or("was not paused", |_| "resumed").into())
    })
    .await
}

#[tokio::main(flavor = "current_thread")]
pub async fn pin(PinArgs { job, pins, expiry }: PinArgs) -> anyhow::Result<()> {
    let until = expiry.resolve_end(&Zoned::now())?;
    let (client, job) = job.find_job().await?;
    edit_job(&client, &job, |interventions| {
        let mut descriptions = Vec::new();
        for (pattern, parallelism) in pins {
            for vertex in find_vertices(&job, &pattern)? {
                interventions.pins.insert(vertex.id.clone(), Pin { parallelism, until });
                descriptions
                    .push(format!("{:?} at {parallelism}", sanitize_text(&vertex.name, 60)));
            }
        }
        let pause_note =
            if interventions.pause.is_some() { ", once its pause has ended" } else { "" };
        Ok(format!("pinned {}{}{pause_note}", descriptions.join(", "), format_expiry(until)))
    })
    .await
}

#[tokio::main(flavor = "current_thread")]
pub async fn unpin(UnpinArgs { job, vertices: patterns }: UnpinArgs) -> anyhow::Result<()> {
    let (client, job) = job.find_job().await?;
    edit_job(&client, &job, |interventions| {
        let before = interventions.pins.len();
        if patterns.is_empty() {
            interventions.pins.clear();
        }
        for pattern in &patterns {
            let matched = find_vertices(&job, pattern)?;
            interventions.pins.retain(|id, _| matched.iter().all(|vertex| vertex.id != *id));
        }
        Ok(format!("unpinned {} of {before}", before - interventions.pins.len()))
    })
    .await
}

#[tokio::main(flavor = "current_thread")]
pub async fn expect(args: ExpectArgs) -> anyhow::Result<()> {
    let ExpectArgs { jobs, factor, at_least, vertex, from, expiry, name, cancel } = args;
    if cancel {
        let outcome =
            |event: Option<_>| if event.is_some() { "no longer expects" } else { "did not expect" };
        return edit_jobs(&jobs, |_, interventions| {
            Ok(format!("{} {name:?}", outcome(interventions.events.remove(&name))))
        })
        .await;
    }
    ensure!(
        factor.is_none_or(|factor| (1.0..=1000.0).contains(&factor)),
        "--factor is from 1 to 1000"
    );
    let now = Zoned::now();
    let from = match from {
        Some(text) => time::parse_time(&text, &now)?,
        None => now.timestamp().checked_add(DEFAULT_LEAD_TIME)?,
    };
    ensure!(from > now.timestamp(), "--from is {from:.0}, which has passed");
    let until = expiry.resolve_end(&from.to_zoned(now.time_zone().clone()))?;
    let until = until.context("say when the event ends, with --until or --for")?;
    let event = KnownEvent { from, until, factor, at_least, vertex };
    edit_jobs(&jobs, |job, interventions| {
        if let Some(pattern) = &event.vertex {
            find_vertices(job, pattern)?;
        }
        interventions.events.insert(name.clone(), event.clone());
        Ok(format!("expects {name:?} from {from:.0} until {until:.0}"))
    })
    .await
}

/// An exact name or id takes precedence over a glob, because a name may contain a `*`.
fn find_vertices<'a>(job: &'a StreamJob, pattern: &str) -> anyhow::Result<Vec<&'a VertexStatus>> {
    let all = || job.status.iter().flat_map(|status| &status.vertices);
    let mut matched: Vec<_> =
        all().filter(|v| v.name == pattern || v.id.eq_ignore_ascii_case(pattern)).collect();
    if matched.is_empty() {
        matched =
            all().filter(|vertex| crate::scaling::matches_glob(pattern, &vertex.name)).collect();
    }
    if matched.is_empty() {
        let names: Vec<_> =
            all().take(20).map(|vertex| format!("{:?}", sanitize_text(&vertex.name, 60))).collect();
        ensure!(!names.is_empty(), "Tidemark has not yet seen the vertices of {}", job.name_any());
        bail!(
            "no vertex of {} matches {pattern:?}; there are {}",
            job.name_any(),
            names.join(", ")
        );
    }
    Ok(matched)
}

async fn edit_jobs(
    jobs: &JobSelection,
    change: impl Fn(&StreamJob, &mut Interventions) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let (client, jobs) = jobs.find_explicit_jobs().await?;
    let mut failed_count = 0;
    for job in &jobs {
        if let Err(error) = edit_job(&client, job, |interventions| change(job, interventions)).await
        {
            writeln!(io::stderr(), "{}", describe_error(&error))?;
            failed_count += 1;
        }
    }
    ensure!(failed_count == 0, "{failed_count} of {} jobs were not changed", jobs.len());
    Ok(())
}

/// Sends only what `change` changed, and drops what has expired.
async fn edit_job(
    client: &Client,
    job: &StreamJob,
    change: impl FnOnce(&mut Interventions) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let (name, namespace) = (job.name_any(), job.namespace().unwrap_or_default());
    let mut interventions = job.spec.interventions.filter_active(Timestamp::now());
    let outcome = change(&mut interventions)?;
    let changes = build_merge_patch(&json!(job.spec.interventions), &json!(interventions));
    let patch = json!({"metadata": {"uid": job.uid()}, "spec": {"interventions": changes}});
    let params =
        PatchParams { field_manager: Some("tidemark-cli".into()), ..PatchParams::default() };
    let api = Api::<StreamJob>::namespaced(client.clone(), &namespace);
    let patched = api.patch_metadata(&name, &params, &Patch::Merge(patch)).await;
    patched.with_context(|| format!("cannot patch {namespace}/{name}"))?;
    let mode = job.status.as_ref().and_then(parse_mode).filter(|&mode| mode != Mode::Auto);
    let mode_note =
        mode.map(|mode| format!(" (its mode is {mode}, so its parallelism is not changed)"));
    Ok(writeln!(io::stdout(), "{namespace}/{name}: {outcome}{}", mode_note.unwrap_or_default())?)
}

/// The merge patch from one JSON value to another.
fn build_merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (old, new) else { return new.clone() };
    let changed = before.keys().chain(after.keys()).filter(|&key| old[key] != new[key]);
    changed.map(|key| (key.clone(), build_merge_patch(&old[key], &new[key]))).collect()
}
