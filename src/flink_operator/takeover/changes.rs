//! The field changes of a takeover and of its undo.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::Value;

use crate::api::StreamJobStatus;
use crate::flink_operator::configuration::{
    build_field_changes, build_pinned_overrides_patch, flatten_configuration, is_overrides_key,
    parse_overrides,
};
use crate::flink_operator::derived::MODE;
use crate::flink_operator::memory_fields::{KEY_PREFIX, SPEC_FIELDS};
use crate::flink_operator::patch::FieldChange;
use crate::flink_operator::resource::FlinkResource;
use crate::flink_operator::target::{BUILT_IN_ENABLED, Target};
use crate::rescale::Mode;
use crate::rescale::guards::Route;
use crate::scaling::ParallelismMap;

/// The key is set, never removed: without it, the operator uses the value that it last deployed.
pub fn set_built_in_enabled(deployed: &FlinkResource, enabled: bool) -> Vec<FieldChange> {
    let (configuration, value) =
        (flatten_configuration(deployed.configuration()), enabled.to_string());
    let written = BUILT_IN_ENABLED.into_iter().find(|key| configuration.contains_key(*key));
    let key = written.unwrap_or(BUILT_IN_ENABLED[0]);
    match configuration.get(key) {
        Some(current) if current.trim().eq_ignore_ascii_case(&value) => Vec::new(),
        _ => build_field_changes(deployed.configuration(), key, value),
    }
}

pub fn set_mode(named: &FlinkResource, mode: Mode) -> Option<FieldChange> {
    let current = named.object.annotations().get(MODE).and_then(|current| current.parse().ok());
    (current != Some(mode)).then(|| FieldChange::for_annotation(MODE, mode.to_string()))
}

/// The built-in autoscaler's in-memory additions to the spec, and its removals.
pub fn copy_live_values(deployed: &FlinkResource, reconciled: &Value) -> Vec<FieldChange> {
    let (written, live) = (
        flatten_configuration(deployed.configuration()),
        flatten_configuration(&reconciled["flinkConfiguration"]),
    );
    let keys: BTreeSet<_> = written.keys().chain(live.keys()).collect();
    let keys = keys.into_iter().filter(|key| is_overrides_key(key) || key.starts_with(KEY_PREFIX));
    let keys = keys.filter(|&key| written.get(key) != live.get(key));
    let fields = SPEC_FIELDS.into_iter().filter_map(|pointer| {
        let live = reconciled.pointer(pointer).filter(|live| !live.is_null())?;
        (Some(live) != deployed.get_spec_field(pointer)).then(|| (pointer, live.clone()))
    });
    let values = keys.map(|key| (key.as_str(), live.get(key).cloned().into())).chain(fields);
    values
        .flat_map(|(field, value)| build_field_changes(deployed.configuration(), field, value))
        .collect()
}

/// Updates the overrides key to a parallelism that was set through REST. `None` if the operator
/// could respond with a redeploy that loses state, or is certain to redeploy.
pub fn copy_running_parallelism(
    target: &Target,
    deployed: &FlinkResource,
    status: &StreamJobStatus,
) -> Option<Vec<FieldChange>> {
    let running: ParallelismMap =
        status.vertices.iter().map(|v| (v.id.clone(), v.parallelism)).collect();
    let written = parse_overrides(deployed.configuration());
    let in_place = status.route.as_ref().is_some_and(|route| route.parse() == Ok(Route::InPlace));
    if !in_place || running.iter().all(|(id, parallelism)| written.get(id) == Some(parallelism)) {
        return Some(Vec::new());
    }
    let is_stable = target.find_unsettled_hold().is_none() && status.rescale.is_none();
    let redeploys = deployed.is_standalone() || deployed.is_rolled_back();
    if !is_stable || redeploys || deployed.redeploy_discards_state() {
        return None;
    }
    let pinned =
        flatten_configuration(&build_pinned_overrides_patch(deployed.configuration(), &running));
    Some(
        pinned
            .into_iter()
            .flat_map(|(key, value)| build_field_changes(deployed.configuration(), &key, value))
            .collect(),
    )
}
