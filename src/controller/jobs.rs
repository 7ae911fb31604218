//! The jobs of one leader term. Each has its own task, so a slow JobManager delays no other job.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::channel::mpsc::UnboundedReceiver;
use futures::{StreamExt, future, stream};
use kube::ResourceExt;
use tokio::task::JoinSet;
use tracing::{Instrument, info, info_span};

use super::fleet::shim;
use super::fleet::watch::Triggers;
use super::reconcile::JobReconciler;
use super::services::Services;
use super::shard::Shard;
use crate::api::StreamJob;
use crate::k8s::store::ObjectKey;
use crate::k8s::{Fence, lock, poller};

/// How many jobs are flushed concurrently at shutdown.
const CONCURRENT_FLUSHES: usize = 32;

type SharedReconciler = Arc<tokio::sync::Mutex<JobReconciler>>;

pub struct Controller {
    pub fence: Fence,
    pub services: Services,
    shard: Option<Shard>,
    /// By the StreamJob's uid.
    jobs: Mutex<HashMap<String, SharedReconciler>>,
}

impl Controller {
    /// Spawns the controller's tasks, which run until aborted.
    pub fn start(
        fence: Fence,
        shard: Option<Shard>,
        services: Services,
        triggers: Triggers,
        tasks: &mut JoinSet<()>,
    ) -> Arc<Self> {
        tasks.spawn(shim::run(
            triggers.resources,
            services.client.clone(),
            services.caches.clone(),
        ));
        let controller = Arc::new(Self { fence, services, shard, jobs: Mutex::default() });
        tasks.spawn(controller.clone().poll_jobs(triggers.jobs));
        let owner = controller.clone();
        tasks.spawn(triggers.deletions.for_each(move |uid| {
            owner.remove_job(&uid);
            owner.shard.iter().for_each(|shard| shard.remove_job(&uid));
            future::ready(())
        }));
        controller
    }

    pub async fn flush(&self) {
        let jobs: Vec<_> = lock(&self.jobs).values().cloned().collect();
        let flush =
            |job: SharedReconciler| async move { job.lock().await.flush(&self.services).await };
        stream::iter(jobs).for_each_concurrent(CONCURRENT_FLUSHES, flush).await;
    }

    async fn poll_jobs(self: Arc<Self>, triggers: UnboundedReceiver<ObjectKey>) {
        self.services.caches.wait_until_ready().await;
        info!("watching StreamJobs");
        let poll = move |key| {
            let controller = self.clone();
            async move {
                controller.fence.wait_until_open().await;
                let object = controller.services.caches.jobs.get(&key)?;
                let span =
                    info_span!("job", namespace = object.namespace(), job = object.name_any());
                match &controller.shard {
                    Some(shard) => {
                        Box::pin(controller.poll_in_shard(shard, object)).instrument(span).await
                    }
                    None => controller.poll_job(object).instrument(span).await,
                }
            }
        };
        poller::run_poller(triggers, poll).await;
    }

    /// Polls the job for as long as it is this shard's.
    async fn poll_in_shard(&self, shard: &Shard, object: Arc<StreamJob>) -> Option<Duration> {
        let (caches, uid) = (&self.services.caches, object.uid()?);
        if !shard.owns_job(&object, caches) {
            self.hand_over(&uid).await;
        }
        if !shard.selects_job(&object, caches) {
            shard.remove_job(&uid);
            return None;
        }
        if let Some(delay) = shard.acquire_job(&object, &self.services.client).await {
            return Some(delay);
        }
        // The change that ends a poll here also wakes the job again, to be handed over.
        tokio::select! {
            biased;
            () = caches.wait_until(|| !shard.owns_job(&object, caches)) => None,
            delay = self.poll_job(object.clone()) => delay,
        }
    }

    /// Returns the time until the job's next poll, if any.
    async fn poll_job(&self, object: Arc<StreamJob>) -> Option<Duration> {
        let Services { caches, scheduler, fleet_settings, .. } = &self.services;
        let uid = object.uid().filter(|_| caches.contains_job(&object))?;
        let (job, is_known, job_count) = {
            let mut jobs = lock(&self.jobs);
            let is_known = jobs.contains_key(&uid);
            let create = || Arc::new(JobReconciler::new(object.clone()).into());
            (jobs.entry(uid.clone()).or_insert_with(create).clone(), is_known, jobs.len())
        };
        // A rescale in progress is not delayed by the staggering of first polls.
        if !is_known && object.status.as_ref().is_none_or(|status| status.rescale.is_none()) {
            return Some(scheduler.reserve_first_poll(
                caches.jobs.count_objects(),
                fleet_settings.policy.poll_interval,
            ));
        }
        scheduler.wait_for_admission().await;
        // Boxed, or a job that waits for admission would hold the memory of a whole poll.
        let delay =
            Box::pin(job.lock().await.reconcile(object.clone(), &self.services, job_count)).await;
        // A poll during the deletion may have left a claim or a series behind.
        if !caches.contains_job(&object) {
            self.remove_job(&uid);
        }
        Some(delay)
    }

    /// Flushes a job's state for its next shard, and removes the job.
    async fn hand_over(&self, uid: &str) {
        let Some(job) = lock(&self.jobs).get(uid).cloned() else { return };
        job.lock().await.flush(&self.services).await;
        self.remove_job(uid);
    }

    fn remove_job(&self, uid: &str) {
        lock(&self.jobs).remove(uid);
        self.services.claims.release_claim(uid);
        self.services.metrics.remove_series(uid);
    }
}
