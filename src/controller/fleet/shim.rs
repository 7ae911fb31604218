//! Keeps a StreamJob for each of the Flink operator's resources that has `tidemark.dev/mode`.
//!
//! The StreamJob has the resource's name and its `tidemark.dev/` annotations. It has no owner
//! reference, because it holds the job's history and interventions and must outlive a resource that
//! is deleted and created again. Without its resource or the mode it is detached, and is deleted
//! after [`RETENTION`]. A StreamJob that was not derived is never changed.

use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::UnboundedReceiver;
use jiff::Timestamp;
use kube::api::{Api, DeleteParams, PostParams, Preconditions};
use kube::{Client, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::Semaphore;
use tracing::{info, warn};

use super::watch::Caches;
use crate::api::{FlinkTarget, StreamJob};
use crate::flink_operator::ResourceName;
use crate::flink_operator::derived::{
    DERIVED_LABEL, DETACHED_LABEL, MODE, RETENTION, derive_stream_job, get_expiry,
    get_setting_annotations, is_declared, is_derived, remove_derived_marks,
};
use crate::k8s::{MANAGER, build_map_patch, patch_stream_job, poller, publish_event};
use crate::rescale::PendingEvent;

/// Leaves API request capacity for jobs that scale when a whole fleet is annotated at once.
const CONCURRENT_SYNCS: usize = 8;

pub async fn run(triggers: UnboundedReceiver<ResourceName>, client: Client, caches: Arc<Caches>) {
    caches.wait_until_ready().await;
    let permits = Arc::new(Semaphore::new(CONCURRENT_SYNCS));
    let reconcile = move |target: ResourceName| {
        let (client, caches, permits) = (client.clone(), caches.clone(), permits.clone());
        async move {
            let _permit = permits.acquire().await;
            let error = match Box::pin(sync_stream_job(&target, &client, &caches)).await {
                Ok(requeue_delay) => return requeue_delay,
                Err(error) => error,
            };
            // These only mean that the cache was stale.
            if matches!(&error, kube::Error::Api(status) if matches!(status.code, 404 | 409)) {
                return Some(Duration::from_secs(2));
            }
            let ResourceName { kind, namespace, name } = target;
            warn!(%kind, namespace, name, %error, "cannot sync the resource's StreamJob");
            Some(Duration::from_secs(30))
        }
    };
    poller::run_poller(triggers, reconcile).await;
}

/// Returns the time until a detached StreamJob expires.
async fn sync_stream_job(
    target: &ResourceName,
    client: &Client,
    caches: &Caches,
) -> kube::Result<Option<Duration>> {
    let ResourceName { kind, namespace, name } = target;
    let api = Api::<StreamJob>::namespaced(client.clone(), namespace);
    let resource = caches.get_resource(target);
    let resource = resource.filter(|it| it.object.metadata.deletion_timestamp.is_none());
    let replaced = caches.list_jobs_targeting(target).iter().any(|job| !is_derived(job));
    let annotated = resource.as_ref().filter(|resource| {
        resource.object.annotations().contains_key(MODE)
            && !replaced
            && !resource.is_blue_green_child()
    });

    let Some(job) = caches.get_job(namespace, name) else {
        if let Some(resource) = annotated {
            let params = PostParams { field_manager: Some(MANAGER.into()), dry_run: false };
            api.create(&params, &derive_stream_job(resource)).await?;
            info!(%kind, namespace, name, "created a StreamJob");
        }
        return Ok(None);
    };
    if is_derived(&job) && is_declared(&job) {
        return release_declared(&job, client).await.map(|()| None);
    }
    let is_targeted = ResourceName::from_stream_job(&job).as_ref() == Some(target);
    let expiry = get_expiry(&job);
    // A resource of another kind takes over a detached StreamJob of its name.
    if !(is_derived(&job) && (is_targeted || (annotated.is_some() && expiry.is_some()))) {
        if let Some(resource) = annotated {
            let message = format!(
                "A StreamJob named {name} exists for another job. To scale this one, create a \
                 StreamJob for it under another name."
            );
            let regarding = resource.object.object_ref(&kind.to_api_resource());
            publish_event(client, &regarding, PendingEvent::warning("NameTaken", message)).await;
        }
        return Ok(None);
    }

    let now = Timestamp::now();
    if replaced || (annotated.is_none() && expiry.is_some_and(|expiry| expiry <= now)) {
        let unchanged = Preconditions { uid: job.uid(), resource_version: job.resource_version() };
        api.delete(name, &DeleteParams::default().preconditions(unchanged)).await?;
        info!(%kind, namespace, name, "deleted a StreamJob");
        return Ok(None);
    }
    let mut desired = StreamJob::clone(&job);
    remove_derived_marks(&mut desired);
    if let Some(resource) = annotated {
        desired.spec.flink = derive_stream_job(resource).spec.flink;
    } else {
        let detached_at = expiry.map_or(now, |expiry| expiry - RETENTION).as_second();
        desired.labels_mut().insert(DETACHED_LABEL.into(), detached_at.to_string());
    }
    desired.labels_mut().insert(DERIVED_LABEL.into(), "1".into());
    if let Some(resource) = &resource {
        *desired.annotations_mut() = get_setting_annotations(&*resource.object);
    }
    patch_changes(&job, &desired, client).await?;
    Ok(get_expiry(&desired).and_then(|expiry| expiry.duration_since(now).try_into().ok()))
}

/// Releases a derived StreamJob to the user who has applied a manifest for it.
async fn release_declared(job: &StreamJob, client: &Client) -> kube::Result<()> {
    let mut released = job.clone();
    remove_derived_marks(&mut released);
    info!(
        namespace = job.namespace(),
        name = job.name_any(),
        "leaving a StreamJob to the user who applied it"
    );
    patch_changes(job, &released, client).await
}

/// Patches the fields that the shim manages, if any of them differs.
async fn patch_changes(job: &StreamJob, desired: &StreamJob, client: &Client) -> kube::Result<()> {
    let get_fields = |job: &StreamJob| {
        let FlinkTarget { deployment, session_job, blue_green_deployment, .. } = &job.spec.flink;
        let owners = Some(job.owner_references()).filter(|owners| !owners.is_empty());
        json!({
            "metadata": {"ownerReferences": owners, "labels": job.labels(), "annotations": get_setting_annotations(job)},
            "spec": {"flink": {
                "deployment": deployment,
                "sessionJob": session_job,
                "blueGreenDeployment": blue_green_deployment,
            }},
        })
    };
    let mut patch = get_fields(desired);
    if patch != get_fields(job) {
        patch["metadata"]["labels"] = build_map_patch(job.labels(), desired.labels());
        patch["metadata"]["annotations"] =
            build_map_patch(&get_setting_annotations(job), &get_setting_annotations(desired));
        patch_stream_job(client, job, patch).await?;
    }
    Ok(())
}
