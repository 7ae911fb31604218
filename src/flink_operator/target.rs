//! Resolving `spec.flink` from cached resources.

use std::collections::BTreeMap;

use kube::ResourceExt;
use url::Url;

use super::configuration::{
    OVERRIDES, find_malformed_override, flatten_configuration, parse_overrides,
};
use super::quota::{self, TaskManagerSpec};
use super::resource::{FlinkKind, FlinkResource, ResourceName};
use crate::api::{FlinkTarget, ServiceRef, StreamJob};
use crate::flink::JobSelector;
use crate::rescale::guards::{self, OverrideBlocker, Redeploy, Route};
use crate::scaling::{Hold, ParallelismMap, Reason};
use crate::settings::{ApplyMethod, SettingLayers, Settings, SettingsErrors};

/// The keys that enable the built-in autoscaler, in order of precedence.
pub const BUILT_IN_ENABLED: [&str; 2] =
    ["job.autoscaler.enabled", "kubernetes.operator.job.autoscaler.enabled"];

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Service(ServiceRef),
    Url(Url),
}

pub struct Target {
    pub address: Address,
    pub selector: JobSelector,
    /// Flattened. A session job's configuration overrides its cluster's.
    pub configuration: BTreeMap<String, String>,
    /// The resource from which the Flink operator deploys the job: of a blue/green deployment,
    /// its active child.
    pub resource: Option<FlinkResource>,
    /// The FlinkDeployment that runs the JobManager, and its own configuration, flattened.
    cluster: Option<(FlinkResource, BTreeMap<String, String>)>,
}

impl Target {
    pub fn resolve(
        job: &StreamJob,
        lookup: impl Fn(&ResourceName) -> Option<FlinkResource>,
    ) -> Result<Self, Hold> {
        let flink = &job.spec.flink;
        let name_selector = flink.job_name.clone().map(JobSelector::Name);
        let Some(name) = ResourceName::from_stream_job(job) else {
            return Ok(Self {
                address: parse_direct_address(flink)?,
                selector: name_selector.unwrap_or(JobSelector::Only),
                configuration: BTreeMap::new(),
                resource: None,
                cluster: None,
            });
        };
        Self::from_resource(name, name_selector, lookup)
    }

    pub fn from_resource(
        name: ResourceName,
        name_selector: Option<JobSelector>,
        lookup: impl Fn(&ResourceName) -> Option<FlinkResource>,
    ) -> Result<Self, Hold> {
        let find = |name: &ResourceName| {
            lookup(name).ok_or_else(|| {
                let message = format!("There is no {} {} in this namespace.", name.kind, name.name);
                Hold::new(Reason::TargetNotFound, message)
            })
        };
        let resource = find(&name)?;
        let (cluster, selector) = match name.kind {
            FlinkKind::FlinkDeployment if name_selector.is_none() && !resource.has_job() => {
                return Err(build_invalid_hold(
                    "The FlinkDeployment has no spec.job, so it is a session cluster. Annotate \
                     its FlinkSessionJobs, or set spec.flink.jobName in a StreamJob.",
                ));
            }
            FlinkKind::FlinkDeployment => {
                (resource.clone(), name_selector.unwrap_or(JobSelector::Only))
            }
            FlinkKind::FlinkBlueGreenDeployment => {
                let child = resource.get_active_child()?;
                let child = ResourceName { kind: FlinkKind::FlinkDeployment, name: child, ..name };
                return Self::from_resource(child, name_selector, lookup);
            }
            FlinkKind::FlinkSessionJob => {
                let cluster = resource.get_string("/spec/deploymentName");
                let cluster = cluster.ok_or_else(|| {
                    build_invalid_hold("The FlinkSessionJob has no spec.deploymentName.")
                })?;
                let cluster =
                    ResourceName { kind: FlinkKind::FlinkDeployment, name: cluster.into(), ..name };
                let id = resource
                    .get_string("/status/jobStatus/jobId")
                    .map(|id| JobSelector::Id(id.into()));
                let selector = id.or(name_selector).ok_or_else(|| {
                    Hold::new(Reason::Deploying, "The Flink operator has not submitted the job.")
                })?;
                (find(&cluster)?, selector)
            }
        };

        if let Some(key) = find_malformed_override(resource.configuration()) {
            return Err(build_invalid_hold(&format!(
                "flinkConfiguration has the key {key}, but each entry of {OVERRIDES} must be a \
                 vertex id with a number."
            )));
        }
        let cluster_configuration = flatten_configuration(cluster.configuration());
        let mut configuration = cluster_configuration.clone();
        let port = match configuration.get("rest.port") {
            Some(port) => {
                port.parse().map_err(|_| build_invalid_hold("rest.port is not a port number."))?
            }
            None => ServiceRef::default_port(),
        };
        if resource.kind == FlinkKind::FlinkSessionJob {
            configuration.extend(flatten_configuration(resource.configuration()));
        }
        let service = ServiceRef { name: format!("{}-rest", cluster.object.name_any()), port };
        Ok(Self {
            address: Address::Service(service),
            selector,
            configuration,
            resource: Some(resource)
                .filter(|r| r.kind == FlinkKind::FlinkSessionJob || r.has_job()),
            cluster: Some((cluster, cluster_configuration)),
        })
    }

    pub fn cluster(&self) -> Option<&FlinkResource> {
        self.cluster.as_ref().map(|(cluster, _)| cluster)
    }

    /// Set when the job has TaskManagers of its own.
    pub fn get_slots_per_task_manager(&self) -> Option<u32> {
        Some(self.get_own_task_managers()?.get_slot_count())
    }

    pub fn get_disk_per_task_manager(&self) -> Option<f64> {
        self.get_task_managers()?.get_disk()
    }

    /// The TaskManagers, if they serve no other job.
    pub fn get_own_task_managers(&self) -> Option<TaskManagerSpec<'_>> {
        self.resource.as_ref().filter(|resource| resource.kind == FlinkKind::FlinkDeployment)?;
        self.get_task_managers()
    }

    pub fn compute_max_slots(&self, settings: &Settings) -> Result<Option<u32>, Hold> {
        let in_place =
            guards::select_route(true, self.describe_redeploy(settings)) == Ok(Route::InPlace);
        quota::compute_max_slots(self.get_task_managers().as_ref(), settings, in_place)
    }

    fn get_task_managers(&self) -> Option<TaskManagerSpec<'_>> {
        self.cluster
            .as_ref()
            .map(|(cluster, configuration)| TaskManagerSpec { cluster, configuration })
    }

    pub fn describe_redeploy(&self, settings: &Settings) -> Option<Redeploy> {
        let (cluster, resource) = (self.cluster()?, self.resource.as_ref()?);
        let version = cluster.get_string("/spec/flinkVersion").unwrap_or_default();
        let old_session =
            resource.kind == FlinkKind::FlinkSessionJob && ("v1_13"..="v1_17").contains(&version);
        let blockers = [
            (settings.apply == ApplyMethod::Rest).then_some(OverrideBlocker::RestOnly),
            resource.get_overrides_owner().map(|tool| OverrideBlocker::Manifest(tool.into())),
            resource.is_rolled_back().then_some(OverrideBlocker::RolledBack),
        ];
        Some(Redeploy {
            discards_state: resource.redeploy_discards_state(),
            takes_savepoint: resource.get_string("/spec/job/upgradeMode") == Some("savepoint"),
            declared_stateless: settings.rescale.stateless,
            ignores_overrides: version.starts_with("v2_") || old_session,
            adds_slots: resource.is_standalone(),
            blocker: blockers.into_iter().flatten().next(),
        })
    }

    /// Whether the resource's own configuration selects the adaptive scheduler.
    pub fn declares_adaptive_scheduler(&self) -> bool {
        let scheduler = self.configuration.get("jobmanager.scheduler");
        scheduler.is_some_and(|name| name.trim().eq_ignore_ascii_case("adaptive"))
    }

    /// The route by the resource's configuration alone. The job's code and the Flink operator's
    /// defaults can also enable checkpoints or select the scheduler.
    pub fn predict_route(&self, settings: &Settings) -> Result<Route, Hold> {
        let interval = self.configuration.get("execution.checkpointing.interval");
        let checkpoints = interval.is_some_and(|it| it.contains(|c| matches!(c, '1'..='9')));
        let adaptive = self.declares_adaptive_scheduler();
        guards::select_safe_route(
            adaptive,
            checkpoints || settings.rescale.stateless,
            self.describe_redeploy(settings),
        )
    }

    pub fn find_unsettled_hold(&self) -> Option<Hold> {
        self.resource.iter().chain(self.cluster()).find_map(FlinkResource::find_unsettled_hold)
    }

    /// The parallelism that the Flink operator's autoscaler has chosen, if it is enabled. It
    /// overrides Tidemark's even while it only advises, and it stays enabled if its key is only
    /// removed.
    pub fn get_built_in_parallelism(&self) -> Option<ParallelismMap> {
        let get_enabled = |configuration: &BTreeMap<String, String>| {
            let value = BUILT_IN_ENABLED.iter().find_map(|key| configuration.get(*key))?;
            Some(value.trim().eq_ignore_ascii_case("true"))
        };
        let resource = self.resource.as_ref()?;
        let reconciled = &resource.get_reconciled_spec()["flinkConfiguration"];
        let parallelism = parse_overrides(reconciled);
        // If the operator's defaults enable it, it is detectable only by overrides that no spec
        // has.
        let is_enabled_by_default = || {
            let foreign =
                !parallelism.is_empty() && parallelism != parse_overrides(resource.configuration());
            foreign && resource.find_unsettled_hold().is_none() && !resource.is_rolled_back()
        };
        let enabled = get_enabled(&self.configuration)
            .or_else(|| get_enabled(&flatten_configuration(reconciled)));
        enabled.unwrap_or_else(is_enabled_by_default).then_some(parallelism)
    }
}

/// A job's settings. Without a `target`, the Flink configuration layer is empty.
pub fn resolve_settings(
    job: &StreamJob,
    target: Option<&Target>,
    fleet: &BTreeMap<String, String>,
) -> Result<Settings, SettingsErrors> {
    Settings::resolve(&SettingLayers {
        fleet: fleet.clone(),
        flink_configuration: target.map(|t| t.configuration.clone()).unwrap_or_default(),
        annotations: job.annotations().clone(),
    })
}

/// `spec.flink` for a table column.
pub fn describe_target(flink: &FlinkTarget) -> Option<String> {
    let url = flink.url.as_ref().and_then(|url| url::Url::parse(url).ok());
    [
        flink.deployment.as_ref().map(|name| format!("deployment/{name}")),
        flink.session_job.as_ref().map(|name| format!("sessionjob/{name}")),
        flink.blue_green_deployment.as_ref().map(|name| format!("bluegreen/{name}")),
        flink.service.as_ref().map(|service| format!("service/{}", service.name)),
        url.map(|url| url.origin().ascii_serialization()),
    ]
    .into_iter()
    .flatten()
    .next()
}

fn parse_direct_address(flink: &FlinkTarget) -> Result<Address, Hold> {
    match (&flink.service, &flink.url) {
        (Some(service), _) => Ok(Address::Service(service.clone())),
        (None, Some(url)) => url
            .parse()
            .map(Address::Url)
            .map_err(|error| build_invalid_hold(&format!("spec.flink.url is not a URL: {error}."))),
        (None, None) => Err(build_invalid_hold("spec.flink is empty.")),
    }
}

fn build_invalid_hold(message: &str) -> Hold {
    Hold::new(Reason::InvalidTarget, message)
}
