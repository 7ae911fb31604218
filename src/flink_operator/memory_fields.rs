//! The fields of a FlinkDeployment that hold its memory settings.

use std::collections::BTreeMap;

use kube::api::DynamicObject;

use super::configuration::{flatten_configuration, format_value};
use super::manifest::Manifest;
use super::resource::FlinkResource;
use crate::format::{parse_quantity, parse_size};
use crate::memory::{MIB, MemoryChange, MemoryChanges, MemoryLayout, MemorySizing};

/// The ConfigMap that Flink mounts as Hadoop's configuration.
pub const HADOOP_CONFIG_MAP_KEY: &str = "kubernetes.hadoop.conf.config-map.name";
/// The user's ConfigMap, while Tidemark's copy of it is mounted.
pub const ORC_SOURCE_KEY: &str = "tidemark.orc.source";
/// The total process size before it was first tuned.
const DEPLOYED_SIZE_KEY: &str = "tidemark.memory.deployed-size";
const TOTAL_SIZE_KEY: &str = "taskmanager.memory.process.size";
/// Keys that would conflict with the total and its components.
const CONFLICTING_KEYS: [&str; 2] =
    ["taskmanager.memory.flink.size", "taskmanager.memory.task.heap.size"];
const RESOURCE_POINTER: &str = "/taskManager/resource/memory";
const REQUEST_POINTER: &str = "/taskManager/resources/requests/memory";
const LIMIT_POINTER: &str = "/taskManager/resources/limits/memory";
pub(super) const SPEC_FIELDS: [&str; 3] = [RESOURCE_POINTER, REQUEST_POINTER, LIMIT_POINTER];
pub(super) const KEY_PREFIX: &str = "taskmanager.memory.";

/// Keys under which a cached resource keeps what was extracted from its pruned fields.
const ENFORCED_FIELDS: &str = "enforcedMemoryFields";
const HAS_HADOOP_DIR: &str = "hasHadoopDirectory";
/// A spec can set these for the TaskManagers only, whose class path Flink does not report.
const HADOOP_DIRECTORY_MARKERS: [&str; 5] =
    ["HADOOP_CONF_DIR", "HADOOP_HOME", "YARN_CONF_DIR", "env.hadoop.conf.dir", "/etc/hadoop"];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MemoryFieldError {
    #[error("It is not applied, as your manifest sets {0}.")]
    Declared(String),
    #[error(
        "It is not applied, as it would hide any Hadoop files in {0}. Put them in a ConfigMap, \
         empty if there are none, and name it in {HADOOP_CONFIG_MAP_KEY}."
    )]
    HidesHadoopFiles(String),
}

/// Whether Tidemark may change `field`, a Flink configuration key or a pointer into the spec.
fn is_managed_field(field: &str) -> bool {
    [
        HADOOP_CONFIG_MAP_KEY,
        ORC_SOURCE_KEY,
        DEPLOYED_SIZE_KEY,
        RESOURCE_POINTER,
        REQUEST_POINTER,
        LIMIT_POINTER,
    ]
    .contains(&field)
        || field.starts_with(KEY_PREFIX)
}

/// Must be called before the metadata and the pod templates are pruned.
pub fn record_pruned_fields(object: &mut DynamicObject, manifests: &[Manifest]) {
    let declared = manifests.iter().flat_map(|manifest| {
        let spec = manifest.get_spec();
        let pointers = SPEC_FIELDS.into_iter().filter(|pointer| spec.pointer(pointer).is_some());
        let fields = flatten_configuration(&spec["flinkConfiguration"])
            .into_keys()
            .chain(pointers.map(String::from));
        // A component that the next `kubectl apply` restored would conflict with the others.
        let is_part = |field: &str| field.starts_with(KEY_PREFIX) && field != TOTAL_SIZE_KEY;
        fields.filter(move |field| manifest.enforced || is_part(field))
    });
    let declared: Vec<_> = declared.filter(|field| is_managed_field(field)).collect();
    let spec = object.data["spec"].to_string();
    if !declared.is_empty() {
        object.data[ENFORCED_FIELDS] = declared.into();
    }
    if HADOOP_DIRECTORY_MARKERS.iter().any(|name| spec.contains(name)) {
        object.data[HAS_HADOOP_DIR] = true.into();
    }
}

pub fn get_field_value(resource: &FlinkResource, field: &str) -> Option<String> {
    match field.starts_with('/') {
        true => resource.get_spec_field(field).map(format_value),
        false => flatten_configuration(resource.configuration()).remove(field),
    }
}

/// The entries of `values` that differ from the resource.
pub fn compute_changes(
    resource: &FlinkResource,
    values: impl IntoIterator<Item = (String, Option<String>)>,
) -> MemoryChanges {
    let change = |(field, to): (String, _)| {
        (MemoryChange { from: get_field_value(resource, &field), to }, field)
    };
    let changes = values.into_iter().map(change).filter(|(change, _)| change.from != change.to);
    changes.map(|(change, field)| (field, change)).collect()
}

/// The changes that revert `applied`, except for fields that have been changed since.
pub fn compute_revert(resource: &FlinkResource, applied: &MemoryChanges) -> MemoryChanges {
    let intact = applied.iter().filter(|(field, applied)| {
        is_managed_field(field) && get_field_value(resource, field) == applied.to
    });
    compute_changes(resource, intact.map(|(field, applied)| (field.clone(), applied.from.clone())))
}

/// A deploy tool would fail on a change of a field that it owns, or revert it.
fn check_ownership<'a>(
    resource: &FlinkResource,
    fields: impl IntoIterator<Item = &'a str>,
) -> Result<(), MemoryFieldError> {
    let enforced = resource.object.data[ENFORCED_FIELDS].as_array().map_or(&[][..], Vec::as_slice);
    match fields.into_iter().find(|field| enforced.iter().any(|other| other == field)) {
        Some(field) => Err(MemoryFieldError::Declared(field.into())),
        None => Ok(()),
    }
}

pub fn check_mountable(resource: &FlinkResource) -> Result<(), MemoryFieldError> {
    if resource.object.data[HAS_HADOOP_DIR] == true
        && get_field_value(resource, HADOOP_CONFIG_MAP_KEY).is_none()
    {
        return Err(MemoryFieldError::HidesHadoopFiles("the directory that the spec names".into()));
    }
    check_ownership(resource, [HADOOP_CONFIG_MAP_KEY])
}

/// The mebibytes that the user configured for a TaskManager, which currently has `total`.
pub fn get_deployed_total(configuration: &BTreeMap<String, String>, total: u64) -> u64 {
    let size = |key| Some(parse_size(configuration.get(key)?).ok()? / MIB as u64);
    // A `total` that differs from the one that Tidemark wrote is the user's new value.
    size(DEPLOYED_SIZE_KEY).filter(|_| size(TOTAL_SIZE_KEY) == Some(total)).unwrap_or(total)
}

fn format_components(layout: &MemoryLayout) -> impl Iterator<Item = (String, String)> {
    layout.list_components().into_iter().map(|(key, size)| (key.into(), format!("{size}m")))
}

pub fn format_layout(layout: &MemoryLayout) -> BTreeMap<String, String> {
    format_components(layout)
        .chain([(TOTAL_SIZE_KEY.into(), format!("{}m", layout.total()))])
        .collect()
}

/// The best layout that may be written, and its changes. A total that a deploy tool owns is kept.
pub fn compute_tuning(
    resource: &FlinkResource,
    resize: &MemorySizing,
    max_total: u64,
) -> Result<(MemoryLayout, MemoryChanges), MemoryFieldError> {
    let try_layout = |layout: MemoryLayout, extra_fields: Vec<(&str, String)>| {
        let set = format_components(&layout)
            .chain(extra_fields.into_iter().map(|(field, to)| (field.into(), to)));
        let unset = CONFLICTING_KEYS.map(|key| (key.into(), None));
        let changes =
            compute_changes(resource, set.map(|(field, to)| (field, Some(to))).chain(unset));
        check_ownership(resource, changes.keys().map(String::as_str)).map(|()| (layout, changes))
    };
    let list_total_fields = |total: u64| {
        let (get_field, present) =
            (|field| get_field_value(resource, field), resize.current.total());
        let limit = get_field(LIMIT_POINTER).and_then(|limit| parse_quantity(&limit).ok());
        let limit = limit
            .map(|bytes| (bytes / MIB * total as f64 / present as f64).ceil().max(total as f64));
        let deployed =
            get_deployed_total(&flatten_configuration(resource.configuration()), present);
        let spec_fields = [
            get_field(RESOURCE_POINTER).map(|_| (RESOURCE_POINTER, format!("{total}m"))),
            get_field(REQUEST_POINTER).map(|_| (REQUEST_POINTER, format!("{total}Mi"))),
            limit.map(|limit| (LIMIT_POINTER, format!("{limit}Mi"))),
        ];
        let keys =
            [(TOTAL_SIZE_KEY, format!("{total}m")), (DEPLOYED_SIZE_KEY, format!("{deployed}m"))];
        spec_fields.into_iter().flatten().chain(keys).collect()
    };
    let resized = resize.fit_within(max_total);
    // A resource without a total has one of `CONFLICTING_KEYS`, which a total must replace.
    let has_total = [TOTAL_SIZE_KEY, RESOURCE_POINTER, REQUEST_POINTER]
        .iter()
        .any(|field| get_field_value(resource, field).is_some());
    try_layout(resized, list_total_fields(resized.total())).or_else(|error| {
        if has_total { try_layout(resize.fit_current_total(), Vec::new()) } else { Err(error) }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use serde_json::json;

    use super::*;
    use crate::flink_operator::prune::prune_resource;
    use crate::flink_operator::resource::FlinkKind;
    use crate::memory::tests::{build_idle_sizing, build_two_vertex_graph};

    fn build_deployment(manager: &str, spec: Value) -> FlinkResource {
        fn build_field_set(node: &Value) -> Value {
            let children = node.as_object().into_iter().flatten();
            children.map(|(key, child)| (format!("f:{key}"), build_field_set(child))).collect()
        }
        let owned = json!({"manager": manager, "operation": "Update", "fieldsV1": {"f:spec": build_field_set(&spec)}});
        let object = json!({"metadata": {"managedFields": [owned]}, "spec": spec});
        let mut object = serde_json::from_value(object).unwrap();
        prune_resource(&mut object);
        FlinkResource::new(FlinkKind::FlinkDeployment, object)
    }

    fn build_tuning_patch(resource: &FlinkResource) -> Result<Value, MemoryFieldError> {
        let graph = build_two_vertex_graph([2, 2]);
        let (_, changes) = compute_tuning(resource, &build_idle_sizing(&graph, &[2, 2]), 4096)?;
        Ok(resource.build_memory_patch(&Default::default(), &changes)["spec"].take())
    }

    #[test]
    fn the_total_is_written_where_the_spec_has_it_and_a_limit_keeps_its_proportion() {
        let resources = json!({"requests": {"memory": "4Gi"}, "limits": {"memory": "8Gi"}});
        let nested =
            json!({"taskmanager": {"memory": {"task.heap.size": "1g", "managed.size": "1g"}}});
        let spec = json!({"taskManager": {"resources": resources}, "flinkConfiguration": nested});
        let reapplied =
            build_tuning_patch(&build_deployment("kubectl-client-side-apply", spec.clone()));
        assert!(
            reapplied.unwrap_err().to_string().contains("your manifest sets taskmanager.memory.")
        );
        let patch = build_tuning_patch(&build_deployment("kubectl-edit", spec)).unwrap();
        let halved = json!({"requests": {"memory": "1330Mi"}, "limits": {"memory": "2660Mi"}});
        assert_eq!(patch["taskManager"], json!({"resources": halved}));
        let written = &patch["flinkConfiguration"];
        assert_eq!(
            written["taskmanager"]["memory"],
            json!({"task.heap.size": null, "managed.size": "0m"})
        );
        assert_eq!([&written[TOTAL_SIZE_KEY], &written[DEPLOYED_SIZE_KEY]], ["1330m", "4096m"]);
        assert_eq!(get_deployed_total(&flatten_configuration(written), 1330), 4096);
        assert_eq!(get_deployed_total(&flatten_configuration(written), 2048), 2048);
    }

    #[test]
    fn a_deploy_tool_keeps_its_total_and_any_other_owned_field_blocks_the_change() {
        let mut spec = json!({"taskManager": {"resource": {"memory": "4g"}}});
        let patch = build_tuning_patch(&build_deployment("helm", spec.clone())).unwrap();
        assert!(
            patch["taskManager"].is_null() && patch["flinkConfiguration"][TOTAL_SIZE_KEY].is_null()
        );
        assert_eq!(patch["flinkConfiguration"]["taskmanager.memory.network.max"], "64m");

        spec["flinkConfiguration"] =
            json!({"taskmanager.memory.managed.size": "1g", HADOOP_CONFIG_MAP_KEY: "own"});
        let resource = build_deployment("helm", spec);
        assert!(
            build_tuning_patch(&resource)
                .unwrap_err()
                .to_string()
                .contains("taskmanager.memory.managed.size")
        );
        assert!(
            check_mountable(&resource).unwrap_err().to_string().contains(HADOOP_CONFIG_MAP_KEY)
        );
    }

    #[test]
    fn a_hadoop_directory_in_a_pod_template_is_not_hidden() {
        let template = json!({"spec": {"containers": [{"env": [{"name": "HADOOP_CONF_DIR"}]}]}});
        assert!(
            check_mountable(&build_deployment("kubectl", json!({"podTemplate": template})))
                .is_err()
        );
        assert!(check_mountable(&build_deployment("kubectl", json!({}))).is_ok());
    }

    #[test]
    fn only_memory_fields_that_are_unchanged_since_are_reverted() {
        let now = json!({TOTAL_SIZE_KEY: "1g", DEPLOYED_SIZE_KEY: "9g", "env.java.opts": "new"});
        let resource = build_deployment("kubectl", json!({"flinkConfiguration": now}));
        let applied = [(TOTAL_SIZE_KEY, "1g"), (DEPLOYED_SIZE_KEY, "4g"), ("env.java.opts", "new")];
        let applied =
            applied.map(|(key, to)| (key.into(), MemoryChange { from: None, to: Some(to.into()) }));
        let undone = MemoryChanges::from([(
            TOTAL_SIZE_KEY.into(),
            MemoryChange { from: Some("1g".into()), to: None },
        )]);
        assert_eq!(compute_revert(&resource, &applied.into()), undone);
    }
}
