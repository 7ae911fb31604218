//! Moving a job from the Flink operator's autoscaler to Tidemark and back, with no restart.
//!
//! That autoscaler keeps its parallelism and tuned memory out of the spec: they appear only in
//! `lastReconciledSpec`. Once disabled, it stops adding them, and the operator redeploys the job
//! for the difference. So they are written to the spec when it is disabled or before, as the exact
//! strings that the operator will compare. Nothing here does I/O.

mod changes;
mod plan;
mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::Value;

use self::changes::{copy_live_values, copy_running_parallelism, set_built_in_enabled, set_mode};
pub use self::plan::TakeoverPlan;
use self::plan::{SkipReason, build_plan};
use self::record::{RECORD_ANNOTATION, TakeoverRecord, TakeoverRecordError};
use super::configuration::{OVERRIDES, build_field_changes};
use super::derived::{MODE, derive_stream_job, is_derived};
use super::manifest::Manifest;
use super::patch::FieldChange;
use super::resource::{FlinkResource, ResourceName};
use super::target::{self, BUILT_IN_ENABLED, Target};
use crate::api::{StreamJob, StreamJobStatus};
use crate::rescale::Mode;
use crate::scaling::Hold;
use crate::settings::{Settings, SettingsErrors};

/// Differs from the controller's, whose next apply would drop every field but the overrides key.
pub const FIELD_MANAGER: &str = "tidemark-takeover";

/// Which jobs a takeover moves.
#[derive(Clone, Copy, PartialEq)]
pub enum TakeoverScope {
    /// Those on which the built-in autoscaler is detected, unless their mode is off.
    Autoscaled,
    Any,
}

#[derive(Debug, thiserror::Error)]
pub enum TakeoverError {
    #[error(transparent)]
    Record(#[from] TakeoverRecordError),
    #[error("{}", .0.message)]
    Held(Hold),
    #[error("{} Try again once it is stable.", .0.message)]
    Unsettled(Hold),
    #[error("Tidemark would hold the job: {0}")]
    InvalidSettings(SettingsErrors),
    #[error("Nothing would scale it: first set {MODE}=auto on StreamJob {0}.")]
    StreamJobNotAuto(String),
    #[error("It is suspended. Set spec.job.state to running, and try again once it runs.")]
    Suspended,
    #[error(
        "It is rolled back, so its live parallelism is unknown. Deploy a spec that works first."
    )]
    RolledBack,
    #[error(
        "The Flink operator has not deployed it. Check that the operator watches this namespace, \
         and try again once the job runs."
    )]
    NotDeployed,
    #[error("It belongs to a FlinkBlueGreenDeployment: name that instead.")]
    BlueGreenChild,
    #[error("It runs no job.")]
    NoJob,
}

/// Fails if the job cannot be moved now. If a user's StreamJob among `jobs` targets the resource,
/// its settings replace the resource's annotations.
pub fn plan_takeover(
    named: &FlinkResource,
    scope: TakeoverScope,
    jobs: &[StreamJob],
    lookup: impl Fn(&ResourceName) -> Option<FlinkResource>,
) -> Result<TakeoverPlan, TakeoverError> {
    let (target, deployed) = resolve_target(named, lookup)?;
    let name = Some(named.name());
    let user_job = jobs.iter().find(|j| !is_derived(j) && ResourceName::from_stream_job(j) == name);
    let job = user_job.cloned().unwrap_or_else(|| derive_stream_job(named));
    let settings = target::resolve_settings(&job, Some(&target), &BTreeMap::new());
    let is_off = settings.as_ref().is_ok_and(|settings| settings.mode == Mode::Off);

    let mut changes = set_built_in_enabled(&deployed, false);
    let annotation = set_mode(named, Mode::Auto).filter(|_| user_job.is_none());
    let moves = !changes.is_empty() || annotation.is_some();
    let previous = TakeoverRecord::from_resource(named)?;
    let was_enabled = previous.as_ref().is_some_and(|record| record.built_in == Some(true));
    // If the operator's defaults enable it, it is undetectable once its overrides are in the spec.
    let is_enabled =
        target.get_built_in_parallelism().is_some() || (was_enabled && !changes.is_empty());
    if scope == TakeoverScope::Autoscaled && is_off {
        return Ok(TakeoverPlan::skip(SkipReason::ModeOff));
    }
    if scope == TakeoverScope::Autoscaled && moves && !is_enabled {
        return Ok(TakeoverPlan::skip(SkipReason::NoAutoscaler));
    }

    let reconciled = get_live_spec(&deployed)?;
    let settings = settings.map_err(TakeoverError::InvalidSettings)?;
    if user_job.is_some() && settings.mode != Mode::Auto {
        return Err(TakeoverError::StreamJobNotAuto(job.name_any()));
    }
    target.compute_max_slots(&settings).map_err(TakeoverError::Held)?;

    let as_written = changes.is_empty().then_some(false);
    // Tidemark keeps advising a job that had no mode, which preserves its history.
    let former_mode = if is_off { Mode::Off } else { Mode::Advise };
    let record = TakeoverRecord {
        built_in: is_enabled
            .then_some(true)
            .or(previous.as_ref().map_or(as_written, |e| e.built_in)),
        mode: match annotation {
            Some(_) => Some(former_mode.to_string()),
            None => previous.as_ref().and_then(|previous| previous.mode.clone()),
        },
    };
    let live = if is_enabled { copy_live_values(&deployed, &reconciled) } else { Vec::new() };
    let copies = !live.is_empty();
    changes.extend(live);
    let mut plan = build_plan(named, &deployed, changes, annotation);
    if moves && previous.as_ref() != Some(&record) {
        plan.add_patch(
            named,
            [FieldChange::for_annotation(RECORD_ANNOTATION, record.encode())].iter(),
        );
    }
    // With nothing left to write, the unreconciled change may be the takeover itself.
    if let Some(hold) = target.find_unsettled_hold().filter(|_| copies || !plan.patches.is_empty())
    {
        return Err(TakeoverError::Unsettled(hold));
    }
    if !plan.is_empty() {
        plan.notes.extend(is_off.then(|| "Its mode was off, and becomes auto.".into()));
        plan.notes.extend(
            declares_overrides(named)
                .then(|| format!("Your manifest sets {OVERRIDES}. {OWNED_NOTE}")),
        );
        plan.notes.extend(list_behaviour_notes(&target, &settings));
    }
    Ok(plan)
}

/// Reverts the changes in the job's takeover record. The overrides stay in the spec, as removing
/// them would redeploy the job.
pub fn plan_undo(
    named: &FlinkResource,
    jobs: &[StreamJob],
    lookup: impl Fn(&ResourceName) -> Option<FlinkResource>,
) -> Result<TakeoverPlan, TakeoverError> {
    let Some(record) = TakeoverRecord::from_resource(named)? else {
        return Ok(TakeoverPlan::skip(SkipReason::NoRecord));
    };
    let (target, deployed) = resolve_target(named, lookup)?;
    let is_enabled = target.get_built_in_parallelism().is_some();
    let mut changes = match record.built_in {
        Some(enabled) => {
            set_built_in_enabled(&deployed, enabled).into_iter().filter(|_| enabled).collect()
        }
        None if is_enabled || !set_built_in_enabled(&deployed, false).is_empty() => Vec::new(),
        None => build_field_changes(deployed.configuration(), BUILT_IN_ENABLED[0], Value::Null),
    };
    let status = find_latest_status(named, jobs).filter(|_| !is_enabled);
    let override_changes = status
        .map_or(Some(Vec::new()), |status| copy_running_parallelism(&target, &deployed, status));
    let warning = override_changes.is_none().then(|| format!(
        "The job runs at a parallelism that {OVERRIDES} does not have, and writing it now could \
         redeploy the job. Its next redeploy loses it, unless you deploy what tidemark export \
         prints."
    ));
    changes.extend(override_changes.into_iter().flatten());

    let former_mode = record.mode.and_then(|mode| mode.parse().ok());
    let is_auto = set_mode(named, Mode::Auto).is_none();
    let annotation = former_mode.filter(|_| is_auto).and_then(|former| set_mode(named, former));
    let mut plan = build_plan(named, &deployed, changes, annotation);
    if plan.waits_for.is_none() {
        plan.add_patch(named, [FieldChange::for_annotation(RECORD_ANNOTATION, Value::Null)].iter());
    }
    plan.notes.extend(warning);
    Ok(plan)
}

/// The latest status that has the parallelism of the resource's job.
pub fn find_latest_status<'a>(
    resource: &FlinkResource,
    jobs: &'a [StreamJob],
) -> Option<&'a StreamJobStatus> {
    let name = Some(resource.name());
    let jobs = jobs.iter().filter(|job| ResourceName::from_stream_job(job) == name);
    let statuses = jobs.filter_map(|job| job.status.as_ref());
    statuses.filter(|status| !status.vertices.is_empty()).max_by_key(|status| status.observed_at)
}

/// The spec that the job runs on.
fn get_live_spec(deployed: &FlinkResource) -> Result<Value, TakeoverError> {
    let reconciled = deployed.get_reconciled_spec();
    if deployed.is_suspended() {
        Err(TakeoverError::Suspended)
    } else if deployed.is_rolled_back() {
        Err(TakeoverError::RolledBack)
    } else if reconciled.is_null() {
        Err(TakeoverError::NotDeployed)
    } else {
        Ok(reconciled)
    }
}

fn declares_overrides(resource: &FlinkResource) -> bool {
    Manifest::list_for(&resource.object).iter().any(Manifest::declares_overrides)
}

fn resolve_target(
    named: &FlinkResource,
    lookup: impl Fn(&ResourceName) -> Option<FlinkResource>,
) -> Result<(Target, FlinkResource), TakeoverError> {
    if named.is_blue_green_child() {
        return Err(TakeoverError::BlueGreenChild);
    }
    let target = Target::from_resource(named.name(), None, lookup).map_err(TakeoverError::Held)?;
    let deployed = target.resource.clone().ok_or(TakeoverError::NoJob)?;
    Ok((target, deployed))
}

const OWNED_NOTE: &str = "Keep it at the live parallelism for the takeover, or the job is rescaled. While \
    it is there, Tidemark rescales only through REST. Removing it later redeploys the job once.";

/// Notes on behaviour under Tidemark that the user may not expect.
fn list_behaviour_notes(target: &Target, settings: &Settings) -> Vec<String> {
    let has_value = |configuration: &BTreeMap<String, String>, key: &str, value: &str| {
        configuration.get(key).is_some_and(|text| text.trim().eq_ignore_ascii_case(value))
    };
    let fixed_target = settings.effective.get("utilization.target").map(|target| {
        format!(
            "{} is {}, and replaces the planner's own headroom and forecast margin. Remove it to \
             let Tidemark choose them.",
            target.written_key, target.value
        )
    });
    let only_advised = has_value(&target.configuration, "job.autoscaler.scaling.enabled", "false")
        .then(|| "The built-in autoscaler only advised. Tidemark will rescale the job.".into());
    let adaptive = target.declares_adaptive_scheduler();
    let held = target.predict_route(settings).err().map(|hold| {
        format!("Based on its resource alone, Tidemark will hold the job. {}", hold.message)
    });
    let ignored = target.describe_redeploy(settings).filter(|r| r.ignores_overrides && adaptive).map(|_| {
        "This version of Flink ignores the overrides when the job is submitted. After each redeploy, \
         Tidemark restores them with one more restart."
            .into()
    });
    [fixed_target, only_advised, held, ignored].into_iter().flatten().collect()
}
