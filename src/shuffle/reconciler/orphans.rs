//! Stops the dependent consumers of deleted Shuffles that the garbage collector does not delete:
//! Jobs that have a second owner, and Jobs whose Shuffle was deleted with `--cascade=orphan`.

use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::{info, warn};

use super::write::{ConsumerWriter, DEPENDENT_LABEL};
use super::{FORBIDDEN_RETRY_DELAY, ShuffleContext, ShuffleMetadataApi, read};
use crate::k8s::{ApiRequestError, build_api};
use crate::shuffle::step::get_stop_writes;

/// Covers a deletion whose event was missed, or that raced with the write of the label.
const SCAN_INTERVAL: Duration = Duration::from_secs(300);
const SCAN_TIMEOUT: Duration = Duration::from_secs(60);

/// Scans `namespace`, or all namespaces, at once and after each notification of `deletions`.
pub async fn scan_forever(
    context: &ShuffleContext,
    namespace: Option<&str>,
    deletions: &Notify,
) -> ! {
    loop {
        context.fence.wait_until_open().await;
        let error = match timeout(SCAN_TIMEOUT, stop_orphans(context, namespace)).await {
            Ok(result) => result.err().map(|error| error.to_string()),
            Err(_) => Some(format!("the scan exceeded its timeout of {SCAN_TIMEOUT:?}")),
        };
        if let Some(error) = &error {
            warn!(namespace, error, "cannot stop the consumers of deleted Shuffles");
        }
        let delay = if error.is_some() { FORBIDDEN_RETRY_DELAY } else { SCAN_INTERVAL };
        let _ = timeout(delay, deletions.notified()).await;
    }
}

/// A failure on one Job does not skip the others. Returns the first failure.
async fn stop_orphans(
    context: &ShuffleContext,
    namespace: Option<&str>,
) -> Result<(), ApiRequestError> {
    let jobs = build_api::<Job>(&context.client, namespace);
    let listed = jobs.list(&ListParams::default().labels(DEPENDENT_LABEL)).await;
    let mut result = Ok(());
    for job in listed.map_err(ApiRequestError::with_step("list the dependent Jobs"))? {
        result = result.and(stop_if_orphaned(context, &job).await);
    }
    result
}

async fn stop_if_orphaned(context: &ShuffleContext, job: &Job) -> Result<(), ApiRequestError> {
    let (client, namespace) = (&context.client, job.namespace().unwrap_or_default());
    let summary = read::summarize_job(job);
    let Some(shuffle) = read::get_shuffle_reference(job) else { return Ok(()) };
    // Read by name and without the shard's selector: a relabelled Shuffle is not a deleted one.
    let found =
        ShuffleMetadataApi::namespaced(client.clone(), &namespace).get_opt(&shuffle.name).await;
    let shuffle_exists =
        found.map_err(ApiRequestError::with_step("read the Shuffle"))?.is_some_and(|found| {
            found.uid().as_ref() == Some(&shuffle.uid)
                && found.0.metadata.deletion_timestamp.is_none()
        });
    if shuffle_exists || job.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let signal_map = read::read_signal(&Api::namespaced(client.clone(), &namespace), job).await?;
    let consumer = ConsumerWriter { client, job, signal_map, shuffle: &shuffle };
    let writes = get_stop_writes(&summary, signal_map).into_iter();
    // Removing the owner reference would race with the garbage collector, so only the label goes.
    let stopped = async {
        for write in writes {
            consumer.write(write).await?;
        }
        consumer.remove_dependent_label().await
    };
    match stopped.await {
        Err(error) if error.has_status(StatusCode::NOT_FOUND) => return Ok(()),
        result => result?,
    }
    info!(namespace, job = job.name_any(), "stopped the consumer of a deleted Shuffle");
    Ok(())
}
