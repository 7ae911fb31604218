//! The caches, and which changes wake which reconciler.
//!
//! Only a change of the user's spec or settings wakes a job. A write of its status does not, or
//! each poll would trigger the next.

mod feed;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use kube::api::DynamicObject;
use kube::core::{Selector, SelectorExt};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use self::feed::{spawn_watches, wait_until_listable};
use crate::api::packed::Packed;
use crate::api::{LenientJob, StreamJob, StreamJobStatus};
use crate::flink_operator::derived::{
    get_expiry, get_setting_annotations, is_declared, is_derived,
};
use crate::flink_operator::prune::{prune_resource, prune_stream_job};
use crate::flink_operator::{FlinkKind, FlinkResource, ResourceName};
use crate::k8s::lock;
use crate::k8s::store::{ObjectKey, ObjectStore, get_object_key};

/// The name of the shard that polls a StreamJob.
pub const SHARD_LABEL: &str = "tidemark.dev/shard";

pub fn get_shard_name(object: &impl Resource) -> Option<&String> {
    object.labels().get(SHARD_LABEL)
}

/// The user-controlled part of a resource.
#[derive(Clone, Debug, PartialEq)]
pub struct SpecFingerprint {
    uid: Option<String>,
    generation: Option<i64>,
    settings: Vec<(String, String)>,
    shard: Option<String>,
}

impl SpecFingerprint {
    pub fn new(object: &impl Resource) -> Self {
        let (generation, shard) = (object.meta().generation, get_shard_name(object).cloned());
        Self {
            uid: object.uid(),
            generation,
            settings: Vec::from_iter(get_setting_annotations(object)),
            shard,
        }
    }
}

/// One of the Flink operator's resources. A JSON tree would take several times the memory.
struct CachedResource {
    object: Packed<DynamicObject>,
    fingerprint: SpecFingerprint,
    is_stable: bool,
    is_terminating: bool,
    /// Whether this shard's selector matches it.
    selected: bool,
}

pub struct Caches {
    pub jobs: ObjectStore<StreamJob>,
    resources: HashMap<FlinkKind, ObjectStore<CachedResource>>,
    /// The names of the StreamJobs that target each resource.
    targeting: Mutex<HashMap<ResourceName, Vec<String>>>,
    /// The kinds that have not yet been listed in a scope, or found to have no CRD.
    unlisted: watch::Sender<BTreeSet<(String, WatchScope)>>,
    /// Notified of each change of a digest.
    changes: watch::Sender<()>,
    /// The labels of this shard's jobs.
    selector: Option<Selector>,
    deletions: UnboundedSender<String>,
    wake_job: UnboundedSender<ObjectKey>,
    wake_shim: UnboundedSender<ResourceName>,
}

/// A namespace, or all of them.
type WatchScope = Option<String>;

pub struct Triggers {
    /// The uid of each StreamJob that is deleted.
    pub deletions: UnboundedReceiver<String>,
    pub jobs: UnboundedReceiver<ObjectKey>,
    pub resources: UnboundedReceiver<ResourceName>,
}

fn list_scopes(namespaces: &BTreeSet<String>) -> Vec<WatchScope> {
    match namespaces.is_empty() {
        true => vec![None],
        false => namespaces.iter().cloned().map(Some).collect(),
    }
}

pub fn create_caches(
    namespaces: &BTreeSet<String>,
    selector: Option<Selector>,
) -> (Caches, Triggers) {
    let ((wake_job, jobs), (wake_shim, resources)) = (unbounded(), unbounded());
    let (deleted, deletions) = unbounded();
    let kinds = FlinkKind::ALL.iter().map(FlinkKind::to_string).chain([StreamJobKind.get_kind()]);
    let lists =
        kinds.flat_map(|kind| list_scopes(namespaces).into_iter().map(move |s| (kind.clone(), s)));
    let caches = Caches {
        jobs: ObjectStore::default(),
        resources: FlinkKind::ALL.map(|kind| (kind, ObjectStore::default())).into(),
        targeting: Mutex::default(),
        unlisted: watch::Sender::new(lists.collect()),
        changes: watch::Sender::default(),
        selector,
        deletions: deleted,
        wake_job,
        wake_shim,
    };
    (caches, Triggers { deletions, jobs, resources })
}

impl Caches {
    /// Whether an object that is not cached can be assumed not to exist.
    pub fn is_ready(&self) -> bool {
        self.unlisted.borrow().is_empty()
    }

    pub async fn wait_until_ready(&self) {
        // `self` owns the sender, so the wait cannot fail.
        let _ = self.unlisted.subscribe().wait_for(BTreeSet::is_empty).await;
    }

    /// Waits until `condition` is true. It may depend on spec fingerprints and shard labels.
    pub async fn wait_until(&self, condition: impl Fn() -> bool) {
        let mut changes = self.changes.subscribe();
        while !condition() && changes.changed().await.is_ok() {}
    }

    pub fn get_resource(&self, name: &ResourceName) -> Option<FlinkResource> {
        Some(FlinkResource::new(name.kind, self.get_cached(name)?.object.unpack()?))
    }

    /// Whether a resource is this shard's, if it exists.
    pub fn selects_resource(&self, name: &ResourceName) -> Option<bool> {
        Some(self.get_cached(name)?.selected)
    }

    fn get_cached(&self, name: &ResourceName) -> Option<Arc<CachedResource>> {
        self.resources[&name.kind].get(&(name.namespace.clone(), name.name.clone()))
    }

    /// Whether the object's own labels are this shard's.
    pub fn is_selected(&self, object: &impl Resource) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(object.labels()))
    }

    /// Whether an object with this uid, and not only this name, is cached.
    pub fn contains_job(&self, object: &StreamJob) -> bool {
        self.jobs
            .get(&get_object_key(object))
            .is_some_and(|cached| cached.metadata.uid == object.metadata.uid)
    }

    pub fn get_job(&self, namespace: &str, name: &str) -> Option<Arc<StreamJob>> {
        self.jobs.get(&(namespace.into(), name.into()))
    }

    pub fn list_jobs_targeting(&self, resource: &ResourceName) -> Vec<Arc<StreamJob>> {
        let names = lock(&self.targeting).get(resource).cloned().unwrap_or_default();
        names.iter().filter_map(|name| self.get_job(&resource.namespace, name)).collect()
    }

    // A send fails only at shutdown.
    fn wake_job(&self, job: ObjectKey) {
        let _ = self.wake_job.unbounded_send(job);
    }

    /// No job is polled until all kinds are listed. A second wake-up would skip its first delay.
    fn wake_jobs_targeting(&self, resource: &ResourceName) {
        if self.is_ready() {
            self.list_jobs_targeting(resource)
                .iter()
                .for_each(|job| self.wake_job(get_object_key(&**job)));
        }
    }

    fn wake_shim(&self, name: ResourceName) {
        // Without the resource, only a derived StreamJob of its name needs reconciling.
        let has_derived_job =
            || self.get_job(&name.namespace, &name.name).is_some_and(|job| is_derived(&job));
        if self.selects_resource(&name).unwrap_or_else(has_derived_job) {
            let _ = self.wake_shim.unbounded_send(name);
        }
    }
}

/// A watched kind, and how a change of one of its objects is handled.
trait WatchedKind {
    /// The type that it is decoded as, which must not fail for any object.
    type WireObject: Resource + Clone + Debug + DeserializeOwned + Send + 'static;
    type Cached;
    /// The part of an object whose change triggers a reconcile.
    type Digest: PartialEq;
    /// Whether the controller can work without its CRD.
    const OPTIONAL: bool;

    fn get_kind(&self) -> String;
    fn get_store<'a>(&self, caches: &'a Caches) -> &'a ObjectStore<Self::Cached>;
    fn prune(&self, object: Self::WireObject, caches: &Caches) -> Self::Cached;
    fn compute_digest(&self, object: &Self::Cached, caches: &Caches) -> Self::Digest;
    fn handle_change(&self, caches: &Caches, key: &ObjectKey, digests: [Option<&Self::Digest>; 2]);
}

struct StreamJobKind;

#[derive(PartialEq)]
struct JobDigest {
    fingerprint: SpecFingerprint,
    target: Option<ResourceName>,
    derived: bool,
    expiry: Option<jiff::Timestamp>,
    declared: bool,
    selected: bool,
}

impl WatchedKind for StreamJobKind {
    type WireObject = LenientJob;
    type Cached = StreamJob;
    type Digest = JobDigest;
    const OPTIONAL: bool = false;

    fn get_kind(&self) -> String {
        StreamJob::kind(&()).into()
    }

    fn get_store<'a>(&self, caches: &'a Caches) -> &'a ObjectStore<StreamJob> {
        &caches.jobs
    }

    fn prune(&self, job: LenientJob, _: &Caches) -> StreamJob {
        let mut job = StreamJob::from(job);
        prune_stream_job(&mut job);
        job.status.iter_mut().for_each(StreamJobStatus::pack);
        job
    }

    fn compute_digest(&self, job: &StreamJob, caches: &Caches) -> JobDigest {
        JobDigest {
            fingerprint: SpecFingerprint::new(job),
            target: ResourceName::from_stream_job(job),
            derived: is_derived(job),
            expiry: get_expiry(job),
            declared: is_declared(job),
            selected: caches.is_selected(job),
        }
    }

    fn handle_change(
        &self,
        caches: &Caches,
        key: &ObjectKey,
        [before, after]: [Option<&JobDigest>; 2],
    ) {
        let (namespace, name) = key;
        let mut targeting = lock(&caches.targeting);
        if let Some(target) = before.and_then(|digest| digest.target.as_ref()) {
            let names = targeting.entry(target.clone()).or_default();
            names.retain(|other| other != name);
            if names.is_empty() {
                targeting.remove(target);
            }
        }
        if let Some(target) = after.and_then(|digest| digest.target.clone()) {
            targeting.entry(target).or_default().push(name.clone());
        }
        drop(targeting);

        let [previous, present] = [before, after].map(|digest| digest?.fingerprint.uid.as_deref());
        if let Some(uid) = previous.filter(|_| previous != present) {
            let _ = caches.deletions.unbounded_send(uid.into());
        }
        caches.wake_job(key.clone());
        let targets = [before, after].into_iter().filter_map(|digest| digest?.target.clone());
        // A resource of the same name may have been waiting for that name.
        let same_name_resources = FlinkKind::ALL.map(|kind| ResourceName {
            kind,
            namespace: namespace.clone(),
            name: name.clone(),
        });
        targets.chain(same_name_resources).for_each(|resource| caches.wake_shim(resource));
    }
}

impl WatchedKind for FlinkKind {
    type WireObject = DynamicObject;
    type Cached = CachedResource;
    type Digest = (SpecFingerprint, [bool; 3]);
    const OPTIONAL: bool = true;

    fn get_kind(&self) -> String {
        self.to_string()
    }

    fn get_store<'a>(&self, caches: &'a Caches) -> &'a ObjectStore<CachedResource> {
        &caches.resources[self]
    }

    fn prune(&self, mut object: DynamicObject, caches: &Caches) -> CachedResource {
        prune_resource(&mut object);
        CachedResource {
            object: Packed::new(&object),
            fingerprint: SpecFingerprint::new(&object),
            is_terminating: object.metadata.deletion_timestamp.is_some(),
            selected: caches.is_selected(&object),
            is_stable: FlinkResource::new(*self, object).find_unsettled_hold().is_none(),
        }
    }

    fn compute_digest(&self, cached: &CachedResource, _: &Caches) -> Self::Digest {
        (cached.fingerprint.clone(), [cached.is_stable, cached.is_terminating, cached.selected])
    }

    fn handle_change(
        &self,
        caches: &Caches,
        (namespace, name): &ObjectKey,
        _: [Option<&Self::Digest>; 2],
    ) {
        let resource =
            ResourceName { kind: *self, namespace: namespace.clone(), name: name.clone() };
        caches.wake_jobs_targeting(&resource);
        caches.wake_shim(resource);
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;

    #[test]
    fn a_resource_wakes_its_job_only_once_everything_is_listed() {
        let (caches, mut triggers) = create_caches(&BTreeSet::new(), None);
        let (namespace, name) = build_job_key();
        let mut job = StreamJob::new(&name, Default::default());
        job.metadata.namespace = Some(namespace.clone());
        caches.jobs.replace(&get_object_key(&job), Some(job.into()));
        let resource =
            ResourceName { kind: FlinkKind::FlinkDeployment, namespace, name: name.clone() };
        lock(&caches.targeting).insert(resource.clone(), [name].into());
        let mut take_wakeup = || {
            caches.wake_jobs_targeting(&resource);
            triggers.jobs.next().now_or_never().flatten()
        };
        assert_eq!(take_wakeup(), None);
        caches.unlisted.send_modify(BTreeSet::clear);
        assert_eq!(take_wakeup(), Some(build_job_key()));
    }

    fn build_job_key() -> ObjectKey {
        ("shop".into(), "orders".into())
    }
}
