//! `tidemark rollback`

use std::io::{self, Write};

use anyhow::{Context, bail};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;

use super::jobs::{JobArgs, parse_mode};
use crate::api::StreamJob;
use crate::format::sanitize_text;
use crate::rescale::Mode;
use crate::rescale::verification::VerificationStage;

#[tokio::main(flavor = "current_thread")]
pub async fn run(job: JobArgs) -> anyhow::Result<()> {
    let (client, job) = job.find_job().await?;
    let name = job.name_any();
    let jobs = Api::<StreamJob>::namespaced(client, &job.namespace().unwrap_or_default());
    let status = job.status.clone().unwrap_or_default();
    if parse_mode(&status) != Some(Mode::Auto) {
        bail!("{name} is not in auto mode, so Tidemark does not change its parallelism");
    }
    let Some(verification) = &status.verification else {
        bail!("{name} has no rescale to roll back");
    };
    if verification.stage.parse() == Ok(VerificationStage::RolledBack) {
        bail!("the last rescale of {name} has been rolled back already");
    }

    if job.spec.interventions.filter_active(Timestamp::now()).pause.is_some() {
        bail!("{name} is paused, which holds a rollback too: run `tidemark resume {name}` first");
    }

    let patch =
        json!({"metadata": {"uid": job.uid()}, "spec": {"rollback": verification.asked_at}});
    let patched = jobs.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await;
    patched.context("cannot patch the StreamJob")?;
    let mut out = io::stdout();
    writeln!(
        out,
        "streamjob/{name}: asked to roll back the rescale of {:.0}",
        verification.asked_at
    )?;
    for vertex in &status.vertices {
        let change = verification.tried.get(&vertex.id).zip(verification.good.get(&vertex.id));
        if let Some((tried, good)) = change.filter(|(tried, good)| tried != good) {
            writeln!(out, "  {}: {tried} -> {good}", sanitize_text(&vertex.name, 80))?;
        }
    }
    Ok(())
}
