//! Reducing watched objects to the fields that the controller reads.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::derived::{is_declared, is_setting};
use super::manifest::{LAST_APPLIED, Manifest};
use super::memory_fields;
use super::resource::{OVERRIDES_OWNER, RECONCILED_SPEC, parse_reconciled_spec};
use crate::api::StreamJob;

/// Drops the large parts that are never read, before a resource is cached.
pub fn prune_resource(object: &mut DynamicObject) {
    let manifests = Manifest::list_for(object);
    memory_fields::record_pruned_fields(object, &manifests);
    let owner = manifests.into_iter().find(Manifest::declares_overrides);
    object.data[OVERRIDES_OWNER] = owner.map(|manifest| manifest.tool).into();
    object.metadata.managed_fields = None;
    object.annotations_mut().retain(|key, _| is_setting(key));
    let configuration = parse_reconciled_spec(object)["flinkConfiguration"].clone();
    if let Some(text) = object.data.pointer_mut(RECONCILED_SPEC) {
        *text = json!({"spec": {"flinkConfiguration": configuration}}).to_string().into();
    }
    for (parent, key) in [
        ("/spec", "podTemplate"),
        ("/spec", "jobManager"),
        ("/spec", "template"),
        ("/spec/taskManager", "podTemplate"),
        ("/status/reconciliationStatus", "lastStableSpec"),
    ] {
        if let Some(Value::Object(parent)) = object.data.pointer_mut(parent) {
            parent.remove(key);
        }
    }
}

/// Drops the large parts of a StreamJob's metadata, preserving the result of [`is_declared`].
pub fn prune_stream_job(job: &mut StreamJob) {
    let declared = is_declared(job);
    job.metadata.managed_fields = None;
    job.annotations_mut().retain(|key, _| is_setting(key));
    job.annotations_mut().extend(declared.then(|| (LAST_APPLIED.into(), String::new())));
}
