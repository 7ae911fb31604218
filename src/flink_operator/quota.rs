//! The maximum slot count of a job, by its quotas and by its cluster's capacity.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceQuota;
use serde_json::Value;

use super::configuration::{format_value, parse_overrides};
use super::resource::FlinkResource;
use crate::format::{parse_quantity, parse_size};
use crate::scaling::{Hold, Reason};
use crate::settings::Settings;

/// The TaskManagers of one FlinkDeployment.
pub struct TaskManagerSpec<'a> {
    pub cluster: &'a FlinkResource,
    /// The cluster's configuration, flattened.
    pub configuration: &'a BTreeMap<String, String>,
}

impl TaskManagerSpec<'_> {
    pub fn get_slot_count(&self) -> u32 {
        self.parse_count("taskmanager.numberOfTaskSlots").unwrap_or(1).max(1)
    }

    /// The cluster's maximum slot count, if configured. Standalone TaskManagers follow the
    /// overrides key, so their count is fixed while rescales are `in_place`.
    fn compute_cluster_limit(&self, in_place: bool) -> Option<u32> {
        if !self.cluster.is_standalone() {
            let cpu = self.get_configured("slotmanager.max-total-resource.cpu");
            let cpu = cpu.and_then(|cpu| cpu.parse().ok()).zip(self.get_cpu());
            let memory = self.get_configured("slotmanager.max-total-resource.memory");
            // That limit excludes JVM metaspace and overhead, so this underestimates.
            let memory = memory.and_then(parse_bytes).zip(self.get_memory());
            let totals = [cpu, memory]
                .into_iter()
                .flatten()
                .map(|(total, each)| self.count_fitting_slots(total, each));
            return totals.chain(self.parse_count("slotmanager.number-of-slots.max")).min();
        }
        let number = |pointer| u32::try_from(self.get_spec_field(pointer)?.as_u64()?).ok();
        let replicas = number("/taskManager/replicas").or_else(|| {
            let max_parallelism = parse_overrides(self.cluster.configuration()).into_values().max();
            let max_parallelism =
                max_parallelism.or(number("/job/parallelism")).filter(|_| in_place)?;
            Some(max_parallelism.div_ceil(self.get_slot_count()))
        })?;
        Some(replicas.saturating_mul(self.get_slot_count()))
    }

    /// The slot count that a job running on `slots` can reach with its namespace's unused quota. A
    /// quota with scopes is skipped, since it may not cover the job's pods.
    pub fn compute_namespace_limit(&self, quotas: &[ResourceQuota], slots: u32) -> Option<u32> {
        // Fixed replicas already run, and are counted as used.
        if self.cluster.is_standalone() && self.get_spec_field("/taskManager/replicas").is_some() {
            return None;
        }
        let scoped = |quota: &&ResourceQuota| {
            quota.spec.as_ref().is_some_and(|s| s.scopes.is_some() || s.scope_selector.is_some())
        };
        let statuses = quotas.iter().filter(|q| !scoped(q)).filter_map(|q| q.status.as_ref());
        let spare_counts = statuses.flat_map(|status| {
            status.hard.iter().flatten().filter_map(|(name, hard)| {
                let used = parse_quantity(&status.used.as_ref()?.get(name)?.0).ok()?;
                let unused = parse_quantity(&hard.0).ok()? - used;
                Some(
                    (unused / self.compute_quota_usage(name).filter(|&each| each > 0.0)? + 1e-9)
                        as u32,
                )
            })
        });
        let task_managers =
            slots.div_ceil(self.get_slot_count()).saturating_add(spare_counts.min()?);
        Some(task_managers.saturating_mul(self.get_slot_count()))
    }

    /// The amount of a ResourceQuota's `resource` that one more TaskManager uses.
    fn compute_quota_usage(&self, resource: &str) -> Option<f64> {
        let (bound, name) = resource.split_once('.').unwrap_or(("requests", resource));
        let requested = match name {
            "pods" | "count/pods" => 1.0,
            "cpu" => self.get_cpu()?,
            "memory" => self.get_memory()?,
            _ => return None,
        };
        if bound == "requests" {
            return Some(requested);
        }
        let declared = self.get_spec_field(&format!("/taskManager/resources/limits/{name}"));
        let factor = self.get_configured(&format!("kubernetes.taskmanager.{name}.limit-factor"));
        match declared {
            Some(limit) => parse_quantity(&format_value(limit)).ok(),
            None => Some(requested * factor.map_or(Ok(1.0), str::parse).ok()?),
        }
    }

    /// The slots of the TaskManagers that fit in `total`, and of at least one, which runs anyway.
    fn count_fitting_slots(&self, total: f64, each: f64) -> u32 {
        ((total / each + 1e-9) as u32).max(1).saturating_mul(self.get_slot_count())
    }

    /// Flink requests one core per slot by default.
    pub fn get_cpu(&self) -> Option<f64> {
        let keys = ["kubernetes.taskmanager.cpu.amount", "kubernetes.taskmanager.cpu"];
        let declared = self.get_resource("cpu").or_else(|| {
            keys.into_iter().find_map(|key| self.get_configured(key)).map(str::to_owned)
        });
        declared.map_or(Some(self.get_slot_count().into()), |cpu| parse_quantity(&cpu).ok())
    }

    /// In bytes. `resource.memory` is parsed in Flink's units, or else in Kubernetes' units.
    pub fn get_memory(&self) -> Option<f64> {
        match self.get_resource("memory") {
            Some(memory)
                if self.get_spec_field("/taskManager/resources/requests/memory").is_some() =>
            {
                parse_quantity(&memory).ok()
            }
            Some(memory) => parse_bytes(&memory).or(parse_quantity(&memory).ok()),
            None => self.get_configured("taskmanager.memory.process.size").and_then(parse_bytes),
        }
    }

    /// The ephemeral storage of one TaskManager, in bytes. A pod that exceeds its limit is evicted.
    pub fn get_disk(&self) -> Option<f64> {
        let limit = self
            .get_spec_field("/taskManager/resources/limits/ephemeral-storage")
            .map(format_value);
        let names = ["ephemeral-storage", "ephemeralStorage"];
        let declared = limit.or_else(|| names.into_iter().find_map(|name| self.get_resource(name)));
        parse_quantity(&declared?).ok()
    }

    fn get_resource(&self, name: &str) -> Option<String> {
        let declared = |parent| self.get_spec_field(&format!("/taskManager/{parent}/{name}"));
        ["resources/requests", "resource"].into_iter().find_map(declared).map(format_value)
    }

    fn get_spec_field(&self, pointer: &str) -> Option<&Value> {
        self.cluster.get_spec_field(pointer)
    }

    fn get_configured(&self, key: &str) -> Option<&str> {
        self.configuration.get(key).map(|value| value.trim())
    }

    fn parse_count(&self, key: &str) -> Option<u32> {
        self.get_configured(key)?.parse().ok()
    }
}

fn parse_bytes(size: &str) -> Option<f64> {
    parse_size(size).ok().map(|bytes| bytes as f64)
}

/// A quota that cannot be converted to slots holds the job, so that it is never silently exceeded.
pub fn compute_max_slots(
    task_managers: Option<&TaskManagerSpec>,
    settings: &Settings,
    in_place: bool,
) -> Result<Option<u32>, Hold> {
    let within = |name: &str, quota: f64, each: Option<f64>| {
        let known = task_managers.zip(each.filter(|&each| each > 0.0));
        known.map(|(task_managers, each)| task_managers.count_fitting_slots(quota, each)).ok_or_else(|| {
            let message = format!(
                "quota.{name} is set, but no FlinkDeployment says how much {name} a TaskManager \
                 takes. Set its spec.taskManager.resource.{name}, or use vertex.max-parallelism."
            );
            Hold::new(Reason::InvalidSettings, message)
        })
    };
    let (cpu, memory) = (
        task_managers.and_then(TaskManagerSpec::get_cpu),
        task_managers.and_then(TaskManagerSpec::get_memory),
    );
    let limits = [
        settings.quota_cpu.map(|quota| within("cpu", quota, cpu)).transpose()?,
        settings.quota_memory.map(|quota| within("memory", quota as f64, memory)).transpose()?,
        task_managers.and_then(|task_managers| task_managers.compute_cluster_limit(in_place)),
    ];
    Ok(limits.into_iter().flatten().min())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::flink_operator::configuration::{OVERRIDES, flatten_configuration};
    use crate::flink_operator::resource::FlinkKind;

    /// With four slots per TaskManager.
    fn with_task_managers<T>(mut spec: Value, query: impl Fn(&TaskManagerSpec) -> T) -> T {
        spec["flinkConfiguration"]["taskmanager.numberOfTaskSlots"] = 4.into();
        let object = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let cluster = FlinkResource::new(FlinkKind::FlinkDeployment, object);
        let configuration = flatten_configuration(cluster.configuration());
        query(&TaskManagerSpec { cluster: &cluster, configuration: &configuration })
    }

    fn compute_slots(
        spec: Value,
        settings: &Settings,
        in_place: bool,
    ) -> Result<Option<u32>, Reason> {
        let slots = with_task_managers(spec, |managers| {
            compute_max_slots(Some(managers), settings, in_place)
        });
        slots.map_err(|hold| hold.reason)
    }

    #[test]
    fn the_scarcest_quota_resource_limits_the_slots() {
        let spec = json!({
            "taskManager": {"resource": {"cpu": 1, "memory": "2g"}},
            "flinkConfiguration": {"kubernetes.taskmanager.cpu.limit-factor": 2},
        });
        for (name, hard, used, expected) in [
            ("requests.memory", "10Gi", "5Gi", Some(16)),
            ("limits.cpu", "8", "4500m", Some(12)),
            ("pods", "3", "7", Some(8)),
            ("requests.storage", "1", "1", None),
        ] {
            let status = json!({"hard": {name: hard}, "used": {name: used}});
            let quotas = [serde_json::from_value(json!({"status": status})).unwrap()];
            let slots = with_task_managers(spec.clone(), |managers| {
                managers.compute_namespace_limit(&quotas, 5)
            });
            assert_eq!(slots, expected, "{name}");
        }
    }

    #[test]
    fn the_lower_quota_is_rounded_down_to_whole_task_managers() {
        let quotas =
            Settings { quota_cpu: Some(4.9), quota_memory: Some(21 << 30), ..Settings::default() };
        let requests = json!({"requests": {"cpu": "700m", "memory": "1Gi"}});
        for (task_manager, expected) in [
            (json!({"resource": {"cpu": 2, "memory": "2048m"}}), Ok(Some(8))),
            (json!({"resource": {"cpu": 0.5, "memory": "4Gi"}}), Ok(Some(20))),
            (json!({"resources": requests}), Ok(Some(28))),
            (json!({"resource": {"memory": "1g"}}), Ok(Some(4))),
            (json!({"resource": {"cpu": 1}}), Err(Reason::InvalidSettings)),
        ] {
            let spec = json!({"taskManager": task_manager});
            assert_eq!(compute_slots(spec.clone(), &quotas, false), expected, "{spec}");
        }
        assert!(compute_max_slots(None, &quotas, true).is_err());
    }

    #[test]
    fn ephemeral_storage_is_read_from_both_fields_and_a_limit_takes_precedence() {
        let (less, more) = (json!({"ephemeral-storage": "1k"}), json!({"ephemeral-storage": "2k"}));
        for (task_manager, expected) in [
            (json!({"resource": {"ephemeralStorage": "2Ki"}}), Some(2048.0)),
            (json!({"resources": {"requests": less, "limits": more}}), Some(2000.0)),
            (json!({"resource": {"cpu": 1}}), None),
        ] {
            let spec = json!({"taskManager": task_manager});
            assert_eq!(with_task_managers(spec, |managers| managers.get_disk()), expected);
        }
    }

    #[test]
    fn a_cluster_that_cannot_grow_is_a_limit_too() {
        let sized = json!({"mode": "standalone", "flinkConfiguration": {OVERRIDES: "a:2,b:5"}});
        for (spec, in_place, expected) in [
            (json!({"mode": "standalone", "taskManager": {"replicas": 3}}), false, Some(12)),
            (json!({"taskManager": {"replicas": 3}}), false, None),
            (json!({"flinkConfiguration": {"slotmanager.number-of-slots.max": 9}}), true, Some(9)),
            (sized.clone(), false, None),
            (sized, true, Some(8)),
        ] {
            assert_eq!(
                compute_slots(spec.clone(), &Settings::default(), in_place),
                Ok(expected),
                "{spec}"
            );
        }
    }
}
