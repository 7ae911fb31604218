//! The StreamJob that is derived from an annotated Flink resource, and how it is distinguished from
//! a user's StreamJob.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, OwnerReference};
use kube::{Resource, ResourceExt};

use super::manifest::LAST_APPLIED;
use super::resource::{FlinkKind, FlinkResource, ResourceName};
use crate::api::{FlinkTarget, StreamJob, StreamJobSpec};
use crate::scaling::{Hold, Reason};
use crate::settings::parse_annotation_key;

pub const MODE: &str = "tidemark.dev/mode";

/// Marks a derived StreamJob. Its value is the version of this convention.
pub const DERIVED_LABEL: &str = "tidemark.dev/derived";
/// When a derived StreamJob lost its resource or its mode annotation, in Unix seconds.
pub const DETACHED_LABEL: &str = "tidemark.dev/detached-at";
pub const RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

pub fn is_setting(annotation: &str) -> bool {
    parse_annotation_key(annotation).is_some()
}

pub fn get_setting_annotations(object: &impl Resource) -> BTreeMap<String, String> {
    let annotations = object.annotations().iter().filter(|(key, _)| is_setting(key));
    annotations.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Whether the shim created the StreamJob, and still manages it.
pub fn is_derived(job: &StreamJob) -> bool {
    job.labels().contains_key(DERIVED_LABEL)
        || job.owner_references().iter().any(|owner| is_flink_owner(job, owner))
}

/// An earlier format marks a derived StreamJob by this owner reference. The shim migrates it.
fn is_flink_owner(job: &StreamJob, owner: &OwnerReference) -> bool {
    owner.controller == Some(true)
        && owner.name == job.name_any()
        && FlinkKind::ALL.iter().any(|kind| kind.to_string() == owner.kind)
}

/// A derived StreamJob without a mode is off, whereas a user's StreamJob defaults to auto.
pub fn lacks_mode(job: &StreamJob) -> bool {
    is_derived(job) && !job.annotations().contains_key(MODE)
}

/// When a detached StreamJob is deleted.
pub fn get_expiry(job: &StreamJob) -> Option<Timestamp> {
    let detached_at = job.labels().get(DETACHED_LABEL)?.parse().ok()?;
    Timestamp::from_second(detached_at).ok()?.checked_add(RETENTION).ok()
}

/// The hold of a detached StreamJob. `problem` follows its resource's name in the message.
pub fn describe_detachment(job: &StreamJob, problem: &str) -> Option<Hold> {
    let (ResourceName { kind, name, .. }, expiry) =
        (ResourceName::from_stream_job(job)?, get_expiry(job)?);
    let message = format!(
        "{kind} {name} {problem}. This StreamJob keeps its history and interventions until \
         {expiry}, and is then deleted."
    );
    Some(Hold::new(Reason::Off, message))
}

/// The hold of a derived StreamJob whose resource is deleted. `failure` is from resolving its
/// target.
pub fn describe_deleted_resource(job: &StreamJob, failure: Option<&Hold>) -> Option<Hold> {
    failure.filter(|hold| hold.reason == Reason::TargetNotFound && !lacks_mode(job))?;
    describe_detachment(job, "was deleted")
}

/// Whether a user has applied a manifest for this StreamJob. A manifest with the name of a derived
/// StreamJob is merged into that object, and must still replace it.
pub fn is_declared(job: &StreamJob) -> bool {
    job.annotations().contains_key(LAST_APPLIED) || job.managed_fields().iter().any(declares_target)
}

fn declares_target(entry: &ManagedFieldsEntry) -> bool {
    entry.operation.as_deref() == Some("Apply")
        && entry.fields_v1.as_ref().is_some_and(|set| set.0.pointer("/f:spec/f:flink").is_some())
}

pub fn derive_stream_job(resource: &FlinkResource) -> StreamJob {
    let name = resource.object.name_any();
    let mut flink = FlinkTarget::default();
    match resource.kind {
        FlinkKind::FlinkDeployment => flink.deployment = Some(name.clone()),
        FlinkKind::FlinkSessionJob => flink.session_job = Some(name.clone()),
        FlinkKind::FlinkBlueGreenDeployment => flink.blue_green_deployment = Some(name.clone()),
    }
    let mut job = StreamJob::new(&name, StreamJobSpec { flink, ..StreamJobSpec::default() });
    *job.annotations_mut() = get_setting_annotations(&*resource.object);
    job.labels_mut().insert(DERIVED_LABEL.into(), "1".into());
    job
}

pub fn remove_derived_marks(job: &mut StreamJob) {
    let mut owners = job.owner_references().to_vec();
    owners.retain(|owner| !is_flink_owner(job, owner));
    *job.owner_references_mut() = owners;
    job.labels_mut().retain(|key, _| key != DERIVED_LABEL && key != DETACHED_LABEL);
}
