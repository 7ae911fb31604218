//! Writes to a StreamJob.

use std::collections::BTreeMap;

use kube::api::{Api, Patch};
use kube::{Client, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::build_patch_params;
use crate::api::{LenientJob, Shallow, StreamJob};

pub fn get_stream_job_api(client: &Client, job: &StreamJob) -> Api<Shallow<LenientJob>> {
    Api::namespaced(client.clone(), &job.namespace().unwrap_or_default())
}

/// Applies a merge patch, unless `job` has changed since it was read.
pub async fn patch_stream_job(
    client: &Client,
    job: &StreamJob,
    mut patch: Value,
) -> kube::Result<StreamJob> {
    patch["metadata"]["resourceVersion"] = job.resource_version().into();
    let (api, patch) = (get_stream_job_api(client, job), Patch::Merge(patch));
    Ok(api.patch(&job.name_any(), &build_patch_params(), &patch).await?.0.into())
}

/// The merge patch that turns `old` into `new`.
pub fn build_map_patch<T: Serialize>(
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
) -> Value {
    old.keys().chain(new.keys()).map(|key| (key.clone(), json!(new.get(key)))).collect()
}
