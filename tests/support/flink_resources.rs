//! The Flink operator's resources, as the tests write and read them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{NO_RESCALE_SETTINGS, SubmittedJob, TestHarness};

pub const OVERRIDES: &str = "pipeline.jobvertex-parallelism-overrides";
pub const DEPLOYMENT: &str = "flinkdeployment/orders";

pub fn build_resource(kind: &str, name: &str, annotations: Value, spec: Value) -> Value {
    json!({
        "apiVersion": "flink.apache.org/v1beta1",
        "kind": kind,
        "metadata": {"name": name, "annotations": annotations},
        "spec": spec,
    })
}

/// The annotations that have Tidemark reach `job` in this mode, and change no parallelism by itself.
pub fn build_annotations(job: &SubmittedJob, mode: &str) -> Value {
    let settings = [&NO_RESCALE_SETTINGS[..], &[("mode", mode), ("url", job.flink.url())]].concat();
    job.build_stream_job("orders", &settings)["metadata"]["annotations"].take()
}

/// A resource named `orders` that is annotated to scale `job`.
pub fn build_annotated_resource(kind: &str, job: &SubmittedJob, spec: Value) -> Value {
    build_resource(kind, "orders", build_annotations(job, "auto"), spec)
}

pub fn set_status(cluster: &TestHarness, resource: &str, status: Value) {
    cluster.patch(&format!("{resource}/status"), json!({"status": status}));
}

/// What the Flink operator reports once it has dealt with the latest spec.
pub fn mark_reconciled(cluster: &TestHarness, resource: &str) {
    let generation = &cluster.get(resource)["metadata"]["generation"];
    set_status(
        cluster,
        resource,
        json!({"lifecycleState": "STABLE", "observedGeneration": generation}),
    );
}

pub fn get_configuration(cluster: &TestHarness, resource: &str) -> Value {
    cluster.get(resource)["spec"]["flinkConfiguration"].take()
}

/// The parallelism that the resource's overrides key gives a vertex.
pub fn get_override(cluster: &TestHarness, resource: &str, vertex_id: &str) -> Option<u32> {
    parse_overrides(get_configuration(cluster, resource)[OVERRIDES].as_str()?).remove(vertex_id)
}

pub fn parse_overrides(overrides: &str) -> BTreeMap<String, u32> {
    let entries = overrides.split(',').filter_map(|entry| entry.split_once(':'));
    entries.map(|(id, parallelism)| (id.into(), parallelism.parse().unwrap())).collect()
}
