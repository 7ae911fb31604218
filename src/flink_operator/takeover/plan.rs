//! Dividing a takeover's changes between patches and the user's manifest.

use serde_json::Value;

use crate::flink_operator::configuration::is_overrides_key;
use crate::flink_operator::manifest::{Manifest, build_ownership_release, is_imperative_manager};
use crate::flink_operator::patch::{FieldChange, extend_patch, set_field};
use crate::flink_operator::resource::{FlinkKind, FlinkResource};

const TEMPLATE_NOTE: &str = "Only the active child is changed. The next child is built from the \
    template, so change that with your next release: an edit of it may start a transition.";

#[derive(Default)]
pub struct TakeoverPlan {
    /// Merge patches, in order.
    pub patches: Vec<(FlinkResource, Value)>,
    /// The required change of the user's manifest, as a merge patch. `Null` if there is none.
    pub manifest: Value,
    /// The deploy tool that would revert the patches. The job then moves only through `manifest`.
    pub waits_for: Option<String>,
    /// Why the job is skipped.
    pub skipped: Option<SkipReason>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum SkipReason {
    #[strum(to_string = "its mode is off. --force takes it over anyway")]
    ModeOff,
    #[strum(to_string = "no autoscaler is detected on it. --force has Tidemark scale it")]
    NoAutoscaler,
    #[strum(to_string = "it has no record of a takeover")]
    NoRecord,
}

impl TakeoverPlan {
    pub fn is_empty(&self) -> bool {
        self.patches.is_empty() && self.manifest.is_null()
    }

    pub(super) fn skip(reason: SkipReason) -> Self {
        Self { skipped: Some(reason), ..Self::default() }
    }

    /// A resource gets one patch, since each patch requires the `resourceVersion` that was read.
    pub(super) fn add_patch<'a>(
        &mut self,
        resource: &FlinkResource,
        changes: impl Iterator<Item = &'a FieldChange>,
    ) {
        let index = self.patches.iter().position(|(other, _)| other.name() == resource.name());
        let previous = index.map_or(Value::Null, |index| self.patches.remove(index).1);
        let patch = extend_patch(previous, changes);
        self.patches.extend((!patch.is_null()).then(|| (resource.clone(), patch)));
    }

    /// Releases the ownership of the fields in `changes`, so that a manifest can set them.
    fn release_fields<'a>(
        &mut self,
        resource: &FlinkResource,
        changes: impl Iterator<Item = &'a FieldChange>,
    ) {
        let paths: Vec<_> = changes.map(|change| &change.path[..]).collect();
        let release = build_ownership_release(&resource.object, is_imperative_manager, &paths);
        if release.is_some() {
            self.add_patch(resource, release.iter());
        }
    }
}

/// Decides which changes are patched now, and which the manifest must make.
pub(super) fn build_plan(
    named: &FlinkResource,
    deployed: &FlinkResource,
    mut changes: Vec<FieldChange>,
    annotation: Option<FieldChange>,
) -> TakeoverPlan {
    let (mut plan, manifests) = (TakeoverPlan::default(), Manifest::list_for(&named.object));
    let owners = |change: &FieldChange| -> Vec<&Manifest> {
        let declares = |manifest: &&Manifest| match sets_overrides(change) {
            true => manifest.declares_overrides(),
            false => manifest.declares(&change.path),
        };
        manifests.iter().filter(declares).collect()
    };
    // Under server-side apply, a patched field conflicts once the manifest declares another value.
    let applier = manifests.iter().find(|m| m.server_side && m.declares(&["spec".into()]));
    let enforcer = |change: &FieldChange| {
        let owner = owners(change).into_iter().find(|owner| owner.enforced);
        owner.or(applier.filter(|_| !sets_overrides(change)))
    };

    if named.kind == FlinkKind::FlinkBlueGreenDeployment {
        plan.add_patch(deployed, changes.iter());
        plan.waits_for = annotation.iter().find_map(enforcer).map(|owner| owner.tool.clone());
        match plan.waits_for {
            Some(_) => plan.release_fields(named, annotation.iter()),
            None => plan.add_patch(named, annotation.iter()),
        }
        let persistent = changes.iter().filter(|change| !sets_overrides(change));
        let template = extend_patch(Value::Null, persistent);
        plan.manifest = extend_patch(Value::Null, annotation.iter());
        if !template.is_null() {
            set_field(&mut plan.manifest, &["spec", "template"], template);
            plan.notes.push(TEMPLATE_NOTE.into());
        }
        return plan;
    }

    changes.extend(annotation);
    plan.waits_for = changes.iter().find_map(enforcer).map(|owner| owner.tool.clone());
    let is_patched_now = |change: &&FieldChange| {
        plan.waits_for.is_none() || (sets_overrides(change) && owners(change).is_empty())
    };
    let patched: Vec<_> = changes.iter().filter(is_patched_now).collect();
    plan.add_patch(deployed, patched.into_iter());
    let persistent =
        changes.iter().filter(|change| !sets_overrides(change) || !owners(change).is_empty());
    if plan.waits_for.is_some() {
        plan.release_fields(named, persistent.clone());
    }
    plan.manifest = extend_patch(Value::Null, persistent);
    plan
}

fn sets_overrides(change: &FieldChange) -> bool {
    change.path[1] == "flinkConfiguration" && is_overrides_key(&change.path[2..].join("."))
}
