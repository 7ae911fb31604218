//! Feeding the caches from the API server, with a watch for each kind and namespace.

use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use kube::api::{Api, ApiResource, ListParams, PartialObjectMeta};
use kube::runtime::watcher::{self, Event};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::Caches;
use super::{StreamJobKind, WatchScope, WatchedKind, list_scopes};
use crate::api::{Shallow, StreamJob};
use crate::flink_operator::FlinkKind;
use crate::k8s::store::{ObjectKey, get_object_key};
use crate::k8s::{build_api, build_dynamic_api};

/// The retry interval of a failed watch, and so the delay until a new CRD is detected.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// A page is decoded completely before it is pruned, at about 100 kB per object.
const PAGE_SIZE: u32 = 50;

pub fn spawn_watches(
    namespaces: &BTreeSet<String>,
    tasks: &mut JoinSet<()>,
    client: &Client,
    caches: &Arc<Caches>,
) {
    for scope in list_scopes(namespaces) {
        for kind in FlinkKind::ALL {
            let api = build_dynamic_api(client, scope.as_deref(), &kind.to_api_resource());
            tasks.spawn(run_watch(kind, scope.clone(), api, caches.clone()));
        }
        let api = build_api(client, scope.as_deref());
        tasks.spawn(run_watch(StreamJobKind, scope, api, caches.clone()));
    }
}

/// Waits until every kind that a leader watches can be listed. A standby caches nothing, and this
/// keeps a rolling update from replacing the leader with one that could not work.
pub async fn wait_until_listable(client: Client, namespaces: BTreeSet<String>) {
    let kinds = FlinkKind::ALL.map(|kind| (kind.to_api_resource(), FlinkKind::OPTIONAL));
    let kinds =
        kinds.into_iter().chain([(ApiResource::erase::<StreamJob>(&()), StreamJobKind::OPTIONAL)]);
    for (resource, optional) in kinds {
        for scope in list_scopes(&namespaces) {
            let api = build_dynamic_api::<Shallow<PartialObjectMeta>>(
                &client,
                scope.as_deref(),
                &resource,
            );
            let mut error_log = WatchErrorLog::new(resource.kind.clone(), optional);
            while let Err(error) = api.list(&ListParams::default().limit(1)).await {
                if error_log.is_harmless(&watcher::Error::InitialListFailed(error)) {
                    break;
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }
}

/// Logs why one kind cannot be watched, once for each cause.
struct WatchErrorLog {
    kind: String,
    optional: bool,
    last: Option<String>,
}

impl WatchErrorLog {
    fn new(kind: String, optional: bool) -> Self {
        Self { kind, optional, last: None }
    }

    /// Logs the error. True if it only means that an optional CRD is not installed.
    fn is_harmless(&mut self, error: &watcher::Error) -> bool {
        let absent = matches!(
            error,
            watcher::Error::InitialListFailed(kube::Error::Api(status))
            | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                if status.code == 404
        );
        let (first, kind) = (self.last.replace(error.to_string()) != self.last, &self.kind);
        match (absent, self.optional) {
            _ if !first => {}
            (true, true) => info!(kind, "the CRD is not installed; watching for it"),
            (true, false) => warn!(kind, "the CRD is missing: tidemark crds | kubectl apply -f -"),
            (false, _) => warn!(kind, %error, "cannot watch"),
        }
        absent && self.optional
    }
}

async fn run_watch<W: WatchedKind>(
    watched: W,
    scope: WatchScope,
    api: Api<Shallow<W::WireObject>>,
    caches: Arc<Caches>,
) {
    let (list, store) = ((watched.get_kind(), scope.clone()), watched.get_store(&caches));
    let mut error_log = WatchErrorLog::new(watched.get_kind(), W::OPTIONAL);
    let mut events = pin!(watcher::watcher(api, watcher::Config::default().page_size(PAGE_SIZE)));
    let listed = || caches.unlisted.send_if_modified(|lists| lists.remove(&list));
    // An object whose pruning panics is treated as absent, so that the watch continues.
    let pruned = |Shallow(object)| {
        let key = get_object_key(&object);
        (key, catch_unwind(AssertUnwindSafe(|| Arc::new(watched.prune(object, &caches)))).ok())
    };
    let mut listing = HashMap::new();
    while let Some(event) = events.next().await {
        let updates = match event {
            Err(error) => {
                if error_log.is_harmless(&error) {
                    listed();
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
                continue;
            }
            Ok(Event::Init) => {
                listing.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                listing.extend([pruned(object)]);
                continue;
            }
            Ok(Event::InitDone) => {
                let in_scope = |key: &ObjectKey| scope.as_ref().is_none_or(|only| *only == key.0);
                let deleted = store.keys(|key| in_scope(key) && !listing.contains_key(key));
                deleted
                    .into_iter()
                    .map(|key| (key, None))
                    .chain(std::mem::take(&mut listing))
                    .collect()
            }
            Ok(Event::Apply(object)) => vec![pruned(object)],
            Ok(Event::Delete(object)) => vec![(get_object_key(&object), None)],
        };
        for (key, after) in updates {
            let versions = [store.replace(&key, after.clone()), after];
            let [before, after] =
                versions.map(|object| Some(watched.compute_digest(&*object?, &caches)));
            if before != after {
                watched.handle_change(&caches, &key, [before.as_ref(), after.as_ref()]);
                caches.changes.send_replace(());
            }
        }
        error_log.last = None;
        listed();
    }
}
