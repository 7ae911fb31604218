//! Which jobs belong to this shard, and how a job moves between shards.
//!
//! A job is selected by the labels of the Flink resource that it targets, or else by its own. So
//! all StreamJobs for one resource are in one shard. Each shard caches all resources, so that they
//! agree.
//!
//! A shard polls only jobs that have its name in [`SHARD_LABEL`], which it writes by
//! compare-and-swap. The label is part of the spec fingerprint, which is read back before each
//! action: a shard that has not yet observed that it lost a job still cannot rescale it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use kube::{Client, Resource, ResourceExt};
use serde_json::json;
use tracing::{info, warn};

use super::fleet::watch::{Caches, SHARD_LABEL, get_shard_name};
use crate::api::StreamJob;
use crate::flink_operator::ResourceName;
use crate::k8s::{lock, patch_stream_job, publish_event};
use crate::rescale::PendingEvent;

pub struct Shard {
    /// The name of its Lease.
    name: String,
    /// How long a job's previous shard is given to flush and release it.
    handover: Duration,
    /// When each job was acquired from another shard, by uid, until it is polled.
    acquired_at: Mutex<HashMap<String, Instant>>,
}

impl Shard {
    pub fn new(name: String, handover: Duration) -> Self {
        Self { name, handover, acquired_at: Mutex::default() }
    }

    /// Whether the job should belong to this shard.
    pub fn selects_job(&self, job: &StreamJob, caches: &Caches) -> bool {
        let resource =
            ResourceName::from_stream_job(job).and_then(|name| caches.selects_resource(&name));
        resource.unwrap_or_else(|| caches.is_selected(job))
    }

    /// Whether the job belongs to this shard, according to the cache.
    pub fn owns_job(&self, job: &StreamJob, caches: &Caches) -> bool {
        let job = caches.get_job(&job.namespace().unwrap_or_default(), &job.name_any());
        job.is_some_and(|job| {
            get_shard_name(&*job) == Some(&self.name) && self.selects_job(&job, caches)
        })
    }

    /// Acquires a selected job. Returns the delay before the next attempt, or `None` to poll it.
    pub async fn acquire_job(&self, job: &StreamJob, client: &Client) -> Option<Duration> {
        let uid = job.uid().unwrap_or_default();
        let acquired_at = lock(&self.acquired_at).get(&uid).copied();
        if let Some(remaining) = acquired_at.and_then(|at| self.handover.checked_sub(at.elapsed()))
        {
            return Some(remaining);
        }
        self.remove_job(&uid);
        let other = get_shard_name(job);
        if other == Some(&self.name) {
            return None;
        }
        if let (Some(_), Some(other)) = (acquired_at, other) {
            let message = format!(
                "Shards {} and {other} both select this job, so it is not scaled reliably. Make \
                 their selectors exclude each other.",
                self.name
            );
            let event = PendingEvent::warning("ShardsOverlap", message);
            publish_event(client, &job.object_ref(&()), event).await;
        }
        let patch = json!({"metadata": {"labels": {SHARD_LABEL: self.name}}});
        match patch_stream_job(client, job, patch).await {
            Ok(_) if other.is_some() => {
                info!(from = other, "acquired the job from another shard");
                lock(&self.acquired_at).insert(uid, Instant::now());
            }
            Ok(_) => {}
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            Err(error) => warn!(%error, "cannot acquire the job for this shard"),
        }
        // The new label wakes the job sooner.
        Some(self.handover)
    }

    pub fn remove_job(&self, uid: &str) {
        lock(&self.acquired_at).remove(uid);
    }
}
