//! `tidemark takeover`

use std::io::{self, Write};

use anyhow::{anyhow, bail};
use clap::Args;
use kube::api::{Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::Value;

use super::error::describe_error;
use super::selection::ResourceSelection;
use crate::flink_operator::ResourceName;
use crate::flink_operator::takeover::{self, TakeoverPlan, TakeoverScope};
use crate::format::sanitize_text;

const MAX_LINE_BYTES: usize = 4096;

#[derive(Args)]
pub struct TakeoverArgs {
    #[command(flatten)]
    selection: ResourceSelection,

    /// Show the patches and have the API server check them, but change nothing
    #[arg(long)]
    dry_run: bool,

    /// Give the jobs back to the Flink operator's autoscaler
    #[arg(long)]
    undo: bool,

    /// Also take over jobs that have no autoscaler on, or whose mode is off
    #[arg(long, conflicts_with = "undo")]
    force: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: TakeoverArgs) -> anyhow::Result<()> {
    if args.selection.is_unfiltered() {
        bail!("name a resource, or select some with -l");
    }
    let inventory = args.selection.find_resources().await?;
    let reach = if args.force { TakeoverScope::Any } else { TakeoverScope::Autoscaled };
    // The report is printed last, so that a closed pipe cannot leave a fleet partly migrated.
    let (mut report, mut failed_count) = (Vec::new(), 0);
    for resource in &inventory.selected {
        let (label, lookup) = (args.selection.format_label(resource), |name: &ResourceName| {
            inventory.find_resource(name)
        });
        let plan = match args.undo {
            true => takeover::plan_undo(resource, &inventory.jobs, lookup),
            false => takeover::plan_takeover(resource, reach, &inventory.jobs, lookup),
        };
        let outcome = match plan {
            Ok(plan) => args.apply_plan(&plan, &inventory.client).await.map(|()| plan),
            Err(error) => Err(anyhow!(error)),
        };
        match outcome {
            Ok(plan) => args.write_plan(&label, &plan, &mut report)?,
            Err(error) => {
                failed_count += 1;
                let cause = describe_error(&error);
                let _ =
                    writeln!(io::stderr(), "{label}: {}", sanitize_text(&cause, MAX_LINE_BYTES));
            }
        }
    }
    let written = io::stdout().write_all(&report);
    if failed_count > 0 {
        bail!("{failed_count} of {} jobs could not be moved", inventory.selected.len());
    }
    Ok(written?)
}

impl TakeoverArgs {
    async fn apply_plan(&self, plan: &TakeoverPlan, client: &Client) -> anyhow::Result<()> {
        let field_manager = Some(takeover::FIELD_MANAGER.into());
        let params = PatchParams { field_manager, dry_run: self.dry_run, ..PatchParams::default() };
        for (resource, patch) in &plan.patches {
            // The built-in autoscaler may have rescaled the job since its parallelism was read.
            let mut patch = patch.clone();
            patch["metadata"]["resourceVersion"] = resource.object.resource_version().into();
            let name = resource.object.name_any();
            match resource.build_api(client).patch(&name, &params, &Patch::Merge(patch)).await {
                Ok(_) => {}
                Err(kube::Error::Api(status)) if status.is_conflict() => {
                    bail!("It changed while it was read. Run the command again.");
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn write_plan(
        &self,
        label: &str,
        plan: &TakeoverPlan,
        out: &mut impl Write,
    ) -> anyhow::Result<()> {
        if let Some(reason) = plan.skipped {
            return Ok(writeln!(out, "{label}: skipped, as {reason}")?);
        }
        let outcome = match (&plan.waits_for, self.undo) {
            (Some(tool), _) => format!("waits for your commit, as {tool} deploys it"),
            (None, false) if plan.is_empty() => "already taken over".into(),
            (None, _) if plan.patches.is_empty() => "waits for your commit".into(),
            (None, true) => "given back".into(),
            (None, false) => "taken over".into(),
        };
        let dry_run_note = if self.dry_run { " (dry run)" } else { "" };
        writeln!(out, "{label}: {}{dry_run_note}", sanitize_text(&outcome, MAX_LINE_BYTES))?;
        let verb = if self.dry_run { "Would patch" } else { "Patched" };
        for (resource, patch) in &plan.patches {
            let mut patch = patch.clone();
            if let Some(fields) = patch.pointer_mut("/metadata/managedFields") {
                *fields = "(earlier edits give up the fields that you are to commit)".into();
            }
            write_section(
                out,
                &format!("{verb} {} {}:", resource.kind, resource.name().name),
                &patch,
            )?;
        }
        let request = match plan.waits_for {
            Some(_) => "Commit this change to its manifest, all at once:",
            None => "Make its manifest say the same, or a later deploy may undo this:",
        };
        if !plan.manifest.is_null() {
            write_section(out, request, &plan.manifest)?;
        }
        let rerun_note = plan
            .waits_for
            .as_ref()
            .map(|_| "If the job is rescaled in the meantime, run this again before you merge.");
        for note in rerun_note.into_iter().chain(plan.notes.iter().map(String::as_str)) {
            writeln!(out, "  Note: {}", sanitize_text(note, MAX_LINE_BYTES))?;
        }
        Ok(())
    }
}

fn write_section(out: &mut impl Write, title: &str, patch: &Value) -> anyhow::Result<()> {
    writeln!(out, "  {title}")?;
    for line in serde_yaml::to_string(patch)?.lines() {
        writeln!(out, "    {line}")?;
    }
    Ok(())
}
