//! The writes to a consumer Job, and to the ConfigMap that signals the producers' state to its
//! pods.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Api, ObjectMeta, Patch};
use kube::{Client, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::k8s::{ApiRequestError, build_patch_params, build_post_params};
use crate::shuffle::step::{ConsumerWrite, Signal, SignalConfigMap, format_signal_name};

/// On the pod template.
pub const RANGES_ANNOTATION: &str = "tidemark.dev/partition-ranges";
/// On the Job, each written with the change that it records.
pub const SIZED_BY_ANNOTATION: &str = "tidemark.dev/shuffle-uid";
pub const RELEASED_ANNOTATION: &str = "tidemark.dev/released";
/// On a dependent Job. The label makes it listable. The annotation has the Shuffle's name, which
/// may exceed a label's length, and outlives the owner reference.
pub const DEPENDENT_LABEL: &str = "tidemark.dev/awaits-producers";
pub const SHUFFLE_NAME_ANNOTATION: &str = "tidemark.dev/shuffle";
pub const SIGNAL_KEY: &str = "state";

pub struct ConsumerWriter<'a> {
    pub client: &'a Client,
    pub job: &'a Job,
    pub signal_map: SignalConfigMap,
    pub shuffle: &'a OwnerReference,
}

impl ConsumerWriter<'_> {
    pub async fn write(&self, write: ConsumerWrite) -> Result<(), ApiRequestError> {
        match write {
            ConsumerWrite::Size { consumers, ranges } => {
                let patch = json!({
                    "metadata": {
                        // It may have been started, or sized by another Shuffle, since it was read.
                        "resourceVersion": self.job.resource_version(),
                        "annotations": {SIZED_BY_ANNOTATION: self.shuffle.uid, RELEASED_ANNOTATION: null},
                    },
                    "spec": {
                        "completions": consumers,
                        "parallelism": consumers,
                        "template": {"metadata": {"annotations": {RANGES_ANNOTATION: ranges}}},
                    },
                });
                self.patch_job("size", patch).await
            }
            ConsumerWrite::Release { parallelism, resume } => {
                let mut patch = json!({
                    "metadata": {"annotations": {RELEASED_ANNOTATION: parallelism.to_string()}},
                    "spec": {"parallelism": parallelism},
                });
                if resume {
                    patch["spec"]["suspend"] = false.into();
                }
                self.patch_job("release", patch).await
            }
            ConsumerWrite::Suspend => {
                self.patch_job("suspend", json!({"spec": {"suspend": true}})).await
            }
            ConsumerWrite::Signal(signal) => self.write_signal(signal).await,
            ConsumerWrite::SetDependent(true) => {
                let metadata = json!({
                    "ownerReferences": [self.shuffle],
                    "labels": {DEPENDENT_LABEL: "true"},
                    "annotations": {SHUFFLE_NAME_ANNOTATION: self.shuffle.name},
                });
                self.patch_job("add an owner to", json!({"metadata": metadata})).await
            }
            ConsumerWrite::SetDependent(false) => {
                let metadata = json!({
                    "ownerReferences": [{"$patch": "delete", "uid": self.shuffle.uid}],
                    "labels": {DEPENDENT_LABEL: null},
                });
                self.patch_job("remove an owner from", json!({"metadata": metadata})).await
            }
        }
    }

    pub async fn remove_dependent_label(&self) -> Result<(), ApiRequestError> {
        let patch = json!({"metadata": {"labels": {DEPENDENT_LABEL: null}}});
        self.patch_job("remove a label from", patch).await
    }

    fn namespace(&self) -> &str {
        self.job.metadata.namespace.as_deref().unwrap_or_default()
    }

    async fn patch_job(&self, verb: &str, mut patch: Value) -> Result<(), ApiRequestError> {
        // A uid is immutable, so the patch fails on a newer Job of the same name.
        patch["metadata"]["uid"] = self.job.uid().into();
        let jobs = Api::<Job>::namespaced(self.client.clone(), self.namespace());
        let name = self.job.name_any();
        // A strategic merge patch keeps the Job's other owner references.
        let patched = jobs.patch(&name, &build_patch_params(), &Patch::Strategic(patch)).await;
        patched.map(drop).map_err(ApiRequestError::with_step(format!("{verb} Job {name}")))
    }

    async fn write_signal(&self, signal: Signal) -> Result<(), ApiRequestError> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), self.namespace());
        let name = format_signal_name(&self.job.name_any());
        let data = Some([(SIGNAL_KEY.into(), <&str>::from(signal).into())].into());
        let mut map = ConfigMap { data, ..ConfigMap::default() };
        let written = if self.signal_map == SignalConfigMap::Absent {
            // The Job's pods mount it, so the Job owns it, not the Shuffle. A create, unlike the
            // forced apply in `k8s::config_map`, never takes over another owner's ConfigMap.
            let owner_references = self.job.owner_ref(&()).map(|owner| vec![owner]);
            map.metadata =
                ObjectMeta { name: Some(name.clone()), owner_references, ..ObjectMeta::default() };
            maps.create(&build_post_params(), &map).await
        } else {
            maps.patch(&name, &build_patch_params(), &Patch::Merge(map)).await
        };
        written.map(drop).map_err(ApiRequestError::with_step(format!("write ConfigMap {name}")))
    }
}
