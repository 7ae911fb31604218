//! `tidemark export`

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::bail;
use serde_json::{Value, json};

use super::jobs::parse_mode;
use super::selection::ResourceSelection;
use crate::api::{StreamJob, StreamJobStatus};
use crate::flink_operator::configuration::build_pinned_overrides_patch;
use crate::flink_operator::takeover::find_latest_status;
use crate::flink_operator::{FlinkKind, FlinkResource, ResourceName};
use crate::format::sanitize_text;
use crate::rescale::Mode;

const MAX_LINE_BYTES: usize = 4096;

#[tokio::main(flavor = "current_thread")]
pub async fn run(selection: ResourceSelection) -> anyhow::Result<()> {
    let inventory = selection.find_resources().await?;
    // Kustomize cannot match a patch that has a namespace against a base that has none.
    let namespaces = inventory.selected.iter().map(|resource| resource.name().namespace);
    let with_namespace = namespaces.collect::<BTreeSet<_>>().len() > 1;
    let (mut documents, mut missing_count) = (Vec::new(), 0);
    for resource in &inventory.selected {
        let label = selection.format_label(resource);
        let Some(status) = find_latest_status(resource, &inventory.jobs) else {
            let name = Some(resource.name());
            let job = inventory.jobs.iter().find(|job| ResourceName::from_stream_job(job) == name);
            missing_count += usize::from(job.is_some() || !selection.is_unfiltered());
            let reason = sanitize_text(&explain_missing_status(job), MAX_LINE_BYTES);
            writeln!(io::stderr(), "{label}: left out, as Tidemark has not seen it run. {reason}")?;
            continue;
        };
        if parse_mode(status) == Some(Mode::Off) {
            writeln!(
                io::stderr(),
                "{label}: its mode is off, so this parallelism may be out of date"
            )?;
        }
        documents.push(serde_yaml::to_string(&build_patch(resource, status, with_namespace))?);
    }
    let written = write!(io::stdout(), "{}", documents.join("---\n"));
    if missing_count > 0 || documents.is_empty() {
        bail!("exported {} of {} jobs", documents.len(), inventory.selected.len());
    }
    Ok(written?)
}

fn explain_missing_status(job: Option<&StreamJob>) -> String {
    match job.map(|job| job.status.as_ref()) {
        Some(Some(status)) if parse_mode(status) != Some(Mode::Off) => {
            let failing = status.conditions.iter().find(|condition| condition.status == "False");
            failing.map_or("Try again soon.".into(), |c| format!("{}: {}", c.reason, c.message))
        }
        Some(None) => "Its StreamJob has no status: check that Tidemark is running.".into(),
        _ => "Set tidemark.dev/mode to advise or auto.".into(),
    }
}

/// A merge patch that names its resource, which both kustomize and `kubectl patch` accept.
fn build_patch(resource: &FlinkResource, status: &StreamJobStatus, with_namespace: bool) -> Value {
    let parallelism = status.vertices.iter().map(|vertex| (vertex.id.clone(), vertex.parallelism));
    let pinned = |configuration| json!({"flinkConfiguration": build_pinned_overrides_patch(configuration, &parallelism.clone().collect())});
    let ResourceName { kind, namespace, name } = resource.name();
    let spec = match kind {
        FlinkKind::FlinkBlueGreenDeployment => {
            let template = &resource.object.data["spec"]["template"]["spec"];
            json!({"template": {"spec": pinned(&template["flinkConfiguration"])}})
        }
        FlinkKind::FlinkDeployment | FlinkKind::FlinkSessionJob => pinned(resource.configuration()),
    };
    let mut metadata = json!({"name": name});
    if with_namespace {
        metadata["namespace"] = namespace.into();
    }
    json!({
        "apiVersion": kind.to_api_resource().api_version,
        "kind": kind.to_string(),
        "metadata": metadata,
        "spec": spec,
    })
}
