//! The Flink operator's resources. They are read as plain JSON: their schema varies between its
//! versions, and one malformed resource must not stop the watch for the others.

use std::sync::Arc;

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tracing::warn;

use super::patch::extend_patch;
use super::{configuration, manifest};
use crate::api::{Shallow, StreamJob, build_apply_patch};
use crate::k8s::MANAGER;
use crate::memory::MemoryChanges;
use crate::scaling::{Hold, ParallelismMap, Reason};

/// The key under which a cached resource keeps the owner of the overrides key, from pruned
/// metadata.
pub(super) const OVERRIDES_OWNER: &str = "overridesOwner";
pub(super) const RECONCILED_SPEC: &str = "/status/reconciliationStatus/lastReconciledSpec";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum FlinkKind {
    FlinkDeployment,
    FlinkSessionJob,
    FlinkBlueGreenDeployment,
}

impl FlinkKind {
    pub const ALL: [Self; 3] =
        [Self::FlinkDeployment, Self::FlinkSessionJob, Self::FlinkBlueGreenDeployment];

    pub fn to_api_resource(self) -> ApiResource {
        let kind = GroupVersionKind::gvk("flink.apache.org", "v1beta1", &self.to_string());
        ApiResource::from_gvk(&kind)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceName {
    pub kind: FlinkKind,
    pub namespace: String,
    pub name: String,
}

impl ResourceName {
    /// The resource that a StreamJob targets, if any.
    pub fn from_stream_job(job: &StreamJob) -> Option<Self> {
        let flink = &job.spec.flink;
        let deployment = flink.deployment.clone().map(|name| (FlinkKind::FlinkDeployment, name));
        let session_job = flink.session_job.clone().map(|name| (FlinkKind::FlinkSessionJob, name));
        let blue_green = flink.blue_green_deployment.clone();
        let blue_green = blue_green.map(|name| (FlinkKind::FlinkBlueGreenDeployment, name));
        let (kind, name) = deployment.or(session_job).or(blue_green)?;
        Some(Self { kind, namespace: job.namespace()?, name })
    }
}

#[derive(Clone)]
pub struct FlinkResource {
    pub kind: FlinkKind,
    pub object: Arc<DynamicObject>,
}

/// Unlike [`Value::pointer`], it does not allocate, and supports neither escapes nor arrays.
fn resolve_pointer<'a>(root: &'a Value, pointer: &str) -> &'a Value {
    pointer.split('/').skip(1).fold(root, |node, key| &node[key])
}

pub(super) fn parse_reconciled_spec(object: &DynamicObject) -> Value {
    let text = resolve_pointer(&object.data, RECONCILED_SPEC).as_str();
    let reconciled = text.and_then(|text| serde_json::from_str::<Value>(text).ok());
    reconciled.map_or(Value::Null, |json| json["spec"].clone())
}

impl FlinkResource {
    pub fn new(kind: FlinkKind, object: DynamicObject) -> Self {
        Self { kind, object: object.into() }
    }

    pub fn name(&self) -> ResourceName {
        let namespace = self.object.namespace().unwrap_or_default();
        ResourceName { kind: self.kind, namespace, name: self.object.name_any() }
    }

    pub fn build_api(&self, client: &Client) -> Api<Shallow<DynamicObject>> {
        Api::namespaced_with(client.clone(), &self.name().namespace, &self.kind.to_api_resource())
    }

    pub fn get_string(&self, pointer: &str) -> Option<&str> {
        resolve_pointer(&self.object.data, pointer).as_str()
    }

    pub fn get_spec_field(&self, pointer: &str) -> Option<&Value> {
        Some(resolve_pointer(&self.object.data["spec"], pointer)).filter(|value| !value.is_null())
    }

    pub fn configuration(&self) -> &Value {
        &self.object.data["spec"]["flinkConfiguration"]
    }

    /// The spec that the Flink operator last reconciled, with its autoscaler's in-memory changes. A
    /// cached resource keeps only its `flinkConfiguration`.
    pub fn get_reconciled_spec(&self) -> Value {
        parse_reconciled_spec(&self.object)
    }

    /// The tool whose manifest declares the overrides key. Set only on cached resources.
    pub fn get_overrides_owner(&self) -> Option<&str> {
        // A child's spec is written once for each version, by the Flink operator.
        self.object.data[OVERRIDES_OWNER].as_str().filter(|_| !self.is_blue_green_child())
    }

    pub fn is_blue_green_child(&self) -> bool {
        let parent = FlinkKind::FlinkBlueGreenDeployment.to_string();
        self.object.owner_references().iter().any(|owner| owner.kind == parent)
    }

    /// The name of a blue/green deployment's active child, or a hold during a transition.
    pub fn get_active_child(&self) -> Result<String, Hold> {
        let name = self.object.name_any();
        match self.get_string("/status/blueGreenState") {
            Some("ACTIVE_BLUE") => Ok(format!("{name}-blue")),
            Some("ACTIVE_GREEN") => Ok(format!("{name}-green")),
            state => {
                let message = format!("{} {name} is {}.", self.kind, state.unwrap_or("starting"));
                Err(Hold::new(Reason::Deploying, message))
            }
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.get_string("/spec/job/state") == Some("suspended")
    }

    pub fn is_standalone(&self) -> bool {
        self.get_string("/spec/mode") == Some("standalone")
    }

    /// The job runs on its last stable spec, and the resource still holds the one that failed.
    pub fn is_rolled_back(&self) -> bool {
        self.get_string("/status/lifecycleState") == Some("ROLLED_BACK")
    }

    /// False for a session cluster.
    pub fn has_job(&self) -> bool {
        self.object.data["spec"]["job"].is_object()
    }

    pub fn redeploy_discards_state(&self) -> bool {
        !matches!(self.get_string("/spec/job/upgradeMode"), Some("savepoint" | "last-state"))
    }

    /// A hold, if the Flink operator reports that the resource is not stable.
    pub fn find_unsettled_hold(&self) -> Option<Hold> {
        let subject = format!("{} {}", self.kind, self.object.name_any());
        if self.is_suspended() {
            return Some(Hold::new(Reason::JobFinished, format!("{subject} is suspended.")));
        }
        let observed = self.object.data["status"]["observedGeneration"].as_i64();
        let message = match self.get_string("/status/lifecycleState") {
            Some("FAILED") => {
                return Some(Hold::new(Reason::JobFinished, format!("{subject} has failed.")));
            }
            Some(state) if state != "STABLE" && !self.is_rolled_back() => {
                format!("{subject} is {state}, not STABLE.")
            }
            _ if observed.is_some() && observed != self.object.metadata.generation => {
                format!("The Flink operator has not reconciled the last change of {subject}.")
            }
            _ => return None,
        };
        Some(Hold::new(Reason::Deploying, message))
    }

    pub fn build_memory_patch(
        &self,
        parallelism: &ParallelismMap,
        memory: &MemoryChanges,
    ) -> Value {
        let patch = json!({
            "metadata": {"resourceVersion": self.object.resource_version()},
            "spec": {"flinkConfiguration": configuration::build_pinned_overrides_patch(self.configuration(), parallelism)},
        });
        let changes = memory.iter().flat_map(|(field, change)| {
            configuration::build_field_changes(self.configuration(), field, change.to.clone())
        });
        extend_patch(patch, &Vec::from_iter(changes))
    }

    /// Sets the overrides key and memory settings in one patch, and so with one redeploy. It is a
    /// merge patch, as the next server-side apply of the key alone would remove applied settings.
    pub async fn set_overrides_and_memory(
        &self,
        client: &Client,
        parallelism: &ParallelismMap,
        memory: &MemoryChanges,
    ) -> kube::Result<()> {
        let patch = self.build_memory_patch(parallelism, memory);
        let (api, name, manager) =
            (self.build_api(client), self.object.name_any(), format!("{MANAGER}-memory"));
        let params = PatchParams { field_manager: Some(manager.clone()), ..Default::default() };
        let Shallow(patched) = api.patch(&name, &params, &Patch::Merge(patch)).await?;

        // Otherwise a manifest that later sets one of these fields would fail with a conflict.
        let is_own = |other: &str| other == manager;
        let Some(release) =
            manifest::build_ownership_release(&patched, is_own, &[&["spec".into()]])
        else {
            return Ok(());
        };
        let release = extend_patch(
            json!({"metadata": {"resourceVersion": patched.resource_version()}}),
            [&release],
        );
        if let Err(error) = api.patch(&name, &params, &Patch::Merge(release)).await {
            warn!(%error, "cannot release the ownership of the memory settings");
        }
        Ok(())
    }

    /// Sets the overrides key and nothing else, unless the resource has changed since it was read.
    pub async fn set_overrides(
        &self,
        client: &Client,
        parallelism: &ParallelismMap,
    ) -> kube::Result<()> {
        let (name, kind) = (self.object.name_any(), self.kind.to_api_resource());
        let patch = json!({
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": {
                "name": name,
                // Without it, an apply recreates a deleted resource as a stub.
                "uid": self.object.uid(),
                "resourceVersion": self.object.resource_version(),
            },
            "spec": {
                "flinkConfiguration": configuration::build_overrides_patch(self.configuration(), parallelism),
            },
        });
        let params = PatchParams::apply(MANAGER).force();
        self.build_api(client).patch(&name, &params, &build_apply_patch(&patch)?).await?;
        Ok(())
    }
}
