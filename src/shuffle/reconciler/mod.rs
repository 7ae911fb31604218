//! The Shuffle reconciler's Kubernetes I/O.
//!
//! Nothing is cached. A watch of metadata finds the Shuffles, and each that has not ended polls its
//! own Jobs, so the other Jobs and pods of the cluster cost nothing.

mod orphans;
mod poll;
mod read;
mod write;

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{StreamExt, future};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Api, ListParams, PartialObjectMeta};
use kube::core::Selector;
use kube::runtime::watcher::{self, Event};
use kube::{Client, Resource, ResourceExt};
use tokio::sync::{Notify, Semaphore};
use tracing::{Instrument, info, info_span, warn};

use crate::api::Shallow;
use crate::api::shuffle::Shuffle;
use crate::k8s::store::{ObjectKey, get_object_key};
use crate::k8s::{Fence, poller};

/// The delay before a failed watch is retried, and so before a new CRD is detected.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// The delay after a 403. A release without Shuffles always gets one, and audit logs record each.
const FORBIDDEN_RETRY_DELAY: Duration = Duration::from_secs(30);
/// Bounds the memory of reports being read, and leaves most of the client's queue to StreamJobs.
const CONCURRENT_POLLS: usize = 4;

/// The client and the resources of one leadership term.
pub struct ShuffleContext {
    /// Fenced by `fence`.
    pub client: Client,
    pub fence: Fence,
    /// If empty, all namespaces are watched.
    pub namespaces: BTreeSet<String>,
    /// Selects everything unless this is a shard.
    pub selector: Selector,
}

type ShuffleMetadataApi = Api<Shallow<PartialObjectMeta<Shuffle>>>;

/// Reconciles until it is dropped.
pub async fn run(context: ShuffleContext) {
    let (context, (wakeup_sender, wakeups)) = (Arc::new(context), unbounded());
    let build_namespaced_api =
        |namespace: &String| Api::namespaced(context.client.clone(), namespace);
    let mut scopes: Vec<ShuffleMetadataApi> =
        context.namespaces.iter().map(build_namespaced_api).collect();
    if scopes.is_empty() {
        scopes.push(Api::all(context.client.clone()));
    }
    let watches = future::join_all(
        scopes.iter().map(|api| watch_with_retries(api, &context, &wakeup_sender)),
    );

    let (context, permits) = (context.clone(), Arc::new(Semaphore::new(CONCURRENT_POLLS)));
    let polls = poller::run_poller(wakeups, move |(namespace, name): ObjectKey| {
        let (context, permits) = (context.clone(), permits.clone());
        let span = info_span!("shuffle", namespace, shuffle = name);
        async move {
            context.fence.wait_until_open().await;
            let _permit = permits.acquire().await;
            poll::poll_shuffle(&context, &namespace, &name).await
        }
        .instrument(span)
    });
    tokio::select! {
        _ = watches => {}
        () = polls => {}
    }
}

/// Watches one scope, and retries after errors. A missing CRD or permission is normal for a
/// Tidemark that only scales Flink.
async fn watch_with_retries(
    api: &ShuffleMetadataApi,
    context: &ShuffleContext,
    wakeup_sender: &UnboundedSender<ObjectKey>,
) {
    let (mut last_code, namespace) = (None, api.namespace());
    loop {
        // List first, because the watcher would log a warning for each rejected request.
        let error = match api.list(&ListParams::default().limit(1)).await {
            Ok(_) => {
                if last_code.take().is_some() {
                    info!(namespace, "watching Shuffles");
                }
                let deletions = Notify::new();
                tokio::select! {
                    error = watch_shuffles(api, &context.selector, wakeup_sender, &deletions) => error,
                    never = orphans::scan_forever(context, namespace, &deletions) => never,
                }
            }
            Err(error) => Some(error),
        };
        let code = match &error {
            Some(kube::Error::Api(status)) => status.code,
            _ => 0,
        };
        match (error, code) {
            (None, _) => {}
            _ if last_code.replace(code) == Some(code) => {}
            (_, 404) => info!(namespace, "Shuffles are off until their CRD is installed"),
            (_, 403) => info!(namespace, "Shuffles are off until Tidemark may watch them"),
            (Some(error), _) => warn!(namespace, %error, "cannot watch Shuffles"),
        }
        tokio::time::sleep(if code == 403 { FORBIDDEN_RETRY_DELAY } else { RETRY_DELAY }).await;
    }
}

/// Wakes each Shuffle that is created or edited, but not for a status update. Returns when the
/// watch must be restarted, with the request's error if one failed.
async fn watch_shuffles(
    api: &ShuffleMetadataApi,
    selector: &Selector,
    wakeup_sender: &UnboundedSender<ObjectKey>,
    deletions: &Notify,
) -> Option<kube::Error> {
    let config = watcher::Config::default().labels_from(selector);
    let (mut events, mut generations) =
        (pin!(watcher::watcher(api.clone(), config)), HashMap::new());
    loop {
        match events.next().await? {
            Ok(Event::Apply(shuffle) | Event::InitApply(shuffle)) => {
                if shuffle.0.metadata.deletion_timestamp.is_some() {
                    deletions.notify_one();
                }
                let generation = shuffle.0.metadata.generation;
                if generations.insert(shuffle.uid(), generation) != Some(generation) {
                    wakeup_sender.unbounded_send(get_object_key(&shuffle)).ok()?;
                }
            }
            Ok(Event::Delete(shuffle)) => {
                generations.remove(&shuffle.uid());
                deletions.notify_one();
            }
            Ok(Event::Init | Event::InitDone) => {}
            Err(watcher::Error::InitialListFailed(error))
            | Err(watcher::Error::WatchStartFailed(error)) => return Some(error),
            Err(_) => return None,
        }
    }
}

impl Shuffle {
    fn build_reference(name: &str, uid: &str) -> OwnerReference {
        OwnerReference {
            api_version: Self::api_version(&()).into(),
            kind: Self::kind(&()).into(),
            name: name.into(),
            uid: uid.into(),
            ..OwnerReference::default()
        }
    }
}
