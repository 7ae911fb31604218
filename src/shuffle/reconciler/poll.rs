//! One poll of one Shuffle: read, step, write, and store the status.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject};
use kube::core::SelectorExt;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tracing::warn;

use super::{ShuffleContext, read, write};
use crate::api::shuffle::{STATUS_FORMAT, Shuffle, ShuffleStatus};
use crate::api::{decode, decode_status};
use crate::format::sanitize_text;
use crate::k8s::{ApiRequestError, build_dynamic_api, build_post_params, publish_event};
use crate::shuffle::outcome::{self, ShuffleOutcome, ShuffleReason};
use crate::shuffle::policy::ShufflePolicy;
use crate::shuffle::step::{ConsumerWrite, ShuffleStep, compute_step};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(10);
/// A hung poll holds one of only a few permits.
const POLL_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the delay before the next poll, or `None` to stop polling.
pub async fn poll_shuffle(
    context: &ShuffleContext,
    namespace: &str,
    name: &str,
) -> Option<Duration> {
    let message = match tokio::time::timeout(POLL_TIMEOUT, try_poll(context, namespace, name)).await
    {
        Ok(Ok(delay)) => return delay,
        Ok(Err(error)) if error.has_status(StatusCode::CONFLICT) => return Some(MIN_INTERVAL),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the poll timed out waiting for the API server".into(),
    };
    log_warning(&message);
    Some(MAX_INTERVAL)
}

fn log_warning(message: &str) {
    warn!("{}", sanitize_text(message, 1024));
}

async fn try_poll(
    context: &ShuffleContext,
    namespace: &str,
    name: &str,
) -> Result<Option<Duration>, ApiRequestError> {
    // Read as plain JSON, so that an invalid spec can still be reported in the status.
    let resource = ApiResource::erase::<Shuffle>(&());
    let api = build_dynamic_api::<DynamicObject>(&context.client, Some(namespace), &resource);
    let found = api.get_opt(name).await.map_err(ApiRequestError::with_step("read the Shuffle"))?;
    // The consumer of a Shuffle that is being deleted is left to `orphans`.
    let found = found.filter(|found| found.metadata.deletion_timestamp.is_none());
    let Some(mut shuffle) = found.filter(|found| context.selector.matches(found.labels())) else {
        return Ok(None);
    };
    let stored = decode_status::<Option<ShuffleStatus>>(&shuffle.data["status"], STATUS_FORMAT);
    let stored = match stored.map(Option::unwrap_or_default) {
        Ok(stored) if stored.has_ended() => return Ok(None),
        Ok(stored) => stored,
        Err(error) => {
            log_warning(&format!(
                "the Shuffle is skipped, because its status cannot be read: {error}"
            ));
            return Ok(None);
        }
    };

    let policy = parse_policy(&shuffle.data["spec"], &stored);
    let (mut status, outcome) = match &policy {
        Ok(policy) => execute_step(context, &shuffle, policy, &stored).await?,
        Err(error) => {
            (stored.clone(), ShuffleOutcome::new(ShuffleReason::InvalidSpec, error.to_string()))
        }
    };
    let count = shuffle.data["spec"]["producers"].as_array().map(Vec::len);
    let (done, now) =
        (count.is_some_and(|count| status.producers_are_done(count)), Timestamp::now());
    status.observed_generation = shuffle.metadata.generation;
    status.apply_outcome(&outcome, done, now);
    if status != stored {
        status.changed_at = Some(now);
        shuffle.data["status"] = json!(status);
        // The resourceVersion precondition prevents a second decision and double-counted reports.
        let written = api.replace_status(name, &build_post_params(), &shuffle).await;
        written.map_err(ApiRequestError::with_step("write the Shuffle's status"))?;
        for event in outcome::build_events(&stored, &status, &outcome) {
            publish_event(&context.client, &shuffle.object_ref(&resource), event).await;
        }
    }
    // Poll less often as the time since the last change grows.
    let unchanged_for = now.duration_since(status.changed_at.unwrap_or(now)).unsigned_abs();
    Ok((policy.is_ok() && !status.has_ended())
        .then(|| (unchanged_for / 5).clamp(MIN_INTERVAL, MAX_INTERVAL)))
}

fn parse_policy(spec: &Value, stored: &ShuffleStatus) -> anyhow::Result<ShufflePolicy> {
    Ok(match stored.decision {
        Some(_) => ShufflePolicy::from_spec_or_defaults(decode(spec)?)?,
        None => ShufflePolicy::from_spec(&decode(spec)?)?,
    })
}

async fn execute_step(
    context: &ShuffleContext,
    shuffle: &DynamicObject,
    policy: &ShufflePolicy,
    stored: &ShuffleStatus,
) -> Result<(ShuffleStatus, ShuffleOutcome), ApiRequestError> {
    let (client, uid) = (&context.client, shuffle.uid().unwrap_or_default());
    let namespace = shuffle.namespace().unwrap_or_default();
    let to_outcome = |error: ApiRequestError| {
        ShuffleOutcome::new(ShuffleReason::KubernetesError, error.to_string())
    };
    let (snapshot, consumer) = match read::read_snapshot(client, &namespace, policy, stored).await {
        Ok(found) => found,
        Err(error) => return Ok((stored.clone(), to_outcome(error))),
    };
    let ShuffleStep { writes, status, outcome } =
        compute_step(policy, &uid, stored, &snapshot, Timestamp::now());
    let Some(job) = consumer else { return Ok((status, outcome)) };
    let shuffle = &Shuffle::build_reference(&shuffle.name_any(), &uid);
    let consumer =
        write::ConsumerWriter { client, job: &job, signal_map: snapshot.signal_map, shuffle };
    for change in writes {
        let is_size = matches!(change, ConsumerWrite::Size { .. });
        match consumer.write(change).await {
            Ok(()) => {}
            Err(error) if error.has_status(StatusCode::CONFLICT) => return Err(error),
            Err(error) => {
                let status = ShuffleStatus { released: stored.released, ..status };
                let is_rejected = is_size && error.has_status(StatusCode::UNPROCESSABLE_ENTITY);
                let mut outcome = to_outcome(error);
                if is_rejected {
                    outcome.reason = ShuffleReason::ConsumerRefused;
                }
                return Ok((status, outcome));
            }
        }
    }
    Ok((status, outcome))
}
