//! The parsed manifests that are relevant to Tidemark, indexed by name as in a cluster.

use std::collections::{BTreeMap, HashMap, HashSet};

use kube::Resource;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::schema::Validator;
use crate::api::StreamJob;
use crate::flink_operator::configuration::format_value;
use crate::flink_operator::derived::is_setting;
use crate::flink_operator::{FlinkKind, FlinkResource, ResourceName};
use crate::settings::{ANNOTATION_PREFIX, EffectiveValue, is_object_name};

/// The diagnostics for one manifest, or for a file that cannot be read.
#[derive(Clone, Debug, Default)]
pub struct CheckReport {
    pub file: String,
    /// Kind and name. A file has none.
    pub subject: Option<String>,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    /// Empty if a setting is invalid.
    pub effective: BTreeMap<&'static str, EffectiveValue>,
}

impl CheckReport {
    pub(super) fn new(file: &str, subject: impl Into<Option<String>>) -> Self {
        Self { file: file.into(), subject: subject.into(), ..Self::default() }
    }
}

pub enum ManifestObject {
    Job(Box<StreamJob>),
    Flink(FlinkResource),
}

#[derive(Default)]
pub struct Inventory {
    /// A manifest that cannot be parsed has only its report.
    pub manifests: Vec<(CheckReport, Option<ManifestObject>)>,
    pub skipped: usize,
    /// The resources that StreamJobs refer to.
    pub targeted: HashSet<ResourceName>,
    /// Keyed by file and name. The last resource of each name is also keyed with no file.
    running: HashMap<(Option<String>, ResourceName), FlinkResource>,
    validator: Validator,
}

impl Inventory {
    pub fn add_manifest(&mut self, file: &str, mut manifest: Value, duplicate: Option<&str>) {
        let field = |key: &str| manifest[key].as_str().unwrap_or_default().to_owned();
        let (kind, version) = (field("kind"), field("apiVersion"));
        let flink_kind = FlinkKind::ALL.into_iter().find(|known| known.to_string() == kind);
        let expected = flink_kind
            .map_or(StreamJob::api_version(&()).into(), |kind| kind.to_api_resource().api_version);
        let known = flink_kind.is_some() || kind == StreamJob::kind(&());
        let group = |version: &str| version.split('/').next().map(str::to_owned);
        let mut annotations = manifest["metadata"]["annotations"].as_object().into_iter().flatten();
        let is_similar = |known: FlinkKind| {
            let distance =
                strsim::osa_distance(&known.to_string().to_lowercase(), &kind.to_lowercase());
            distance <= 2 && group(&version) == group(&known.to_api_resource().api_version)
        };
        // Other operators have kinds of these names. Settings show that a manifest is meant for
        // Tidemark even where its kind or its group is mistyped.
        let is_relevant = group(&version) == group(&expected)
            || FlinkKind::ALL.into_iter().any(is_similar)
            || (known && version.is_empty())
            || annotations.any(|(key, _)| is_setting(key));
        if !is_relevant {
            self.skipped += 1;
            return;
        }

        let mut report = CheckReport::new(file, format_subject(&kind, &manifest["metadata"]));
        report.errors.extend(duplicate.map(Into::into));
        let object = if !known {
            let kinds = FlinkKind::ALL.map(|kind| kind.to_string()).join(", ");
            report.errors.push(format!("kind: Tidemark reads only {kinds} and StreamJob"));
            None
        } else if version != expected {
            report.errors.push(format!("apiVersion: expected {expected}"));
            None
        } else {
            self.check_metadata(&mut manifest, &mut report);
            self.parse(flink_kind, manifest, &mut report)
        };
        match &object {
            Some(ManifestObject::Job(job)) => {
                self.targeted.extend(ResourceName::from_stream_job(job))
            }
            Some(ManifestObject::Flink(resource)) => {
                for resource in build_running_resources(resource) {
                    self.running.insert((Some(file.into()), resource.name()), resource.clone());
                    self.running.insert((None, resource.name()), resource);
                }
            }
            None => {}
        }
        self.manifests.push((report, object));
    }

    /// One name may be in several files, one for each environment, so `file` is searched first.
    pub fn find_resource(&self, file: &str, name: &ResourceName) -> Option<FlinkResource> {
        let find_in = |file| self.running.get(&(file, name.clone())).cloned();
        find_in(Some(file.into())).or_else(|| find_in(None))
    }

    /// Replaces the metadata with valid metadata, so that the settings are checked in the same run.
    fn check_metadata(&mut self, manifest: &mut Value, report: &mut CheckReport) {
        report.errors.extend(self.validator.validate_metadata(manifest));
        let metadata = &manifest["metadata"];
        let name = metadata["name"].as_str();
        if name.map_or(metadata["generateName"].is_null(), |name| !is_object_name(name)) {
            let cause = "expected a name of lower-case letters, digits, dashes and dots";
            report.errors.push(format!("metadata.name: {cause}"));
        }
        let entries = |field| metadata[field].as_object().into_iter().flatten();
        for field in ["annotations", "labels"] {
            let is_read = |key: &str| field == "annotations" && is_setting(key);
            let has_tidemark_prefix = |key: &str| key.to_lowercase().starts_with("tidemark");
            for (key, _) in
                entries(field).filter(|(key, _)| has_tidemark_prefix(key) && !is_read(key))
            {
                report.warnings.push(format!(
                    "metadata.{field}.{key} is no setting. Settings are annotations that begin \
                     with {ANNOTATION_PREFIX}."
                ));
            }
        }
        let annotations: HashMap<_, _> = entries("annotations")
            .map(|(key, value)| {
                (key, if value.is_null() { String::new() } else { format_value(value) })
            })
            .collect();
        manifest["metadata"] = json!({
            "name": name.or(metadata["generateName"].as_str()),
            "namespace": metadata["namespace"].as_str().unwrap_or_default(),
            "annotations": annotations,
        });
    }

    fn parse(
        &mut self,
        flink_kind: Option<FlinkKind>,
        mut manifest: Value,
        report: &mut CheckReport,
    ) -> Option<ManifestObject> {
        if flink_kind.is_none() {
            normalize(&mut manifest);
            let errors = self.validator.validate_stream_job(&manifest);
            if !errors.is_empty() {
                report.errors.extend(errors);
                // Its annotations can still be checked.
                manifest["spec"] = json!({"flink": {}});
            }
            manifest["status"] = Value::Null;
        }
        let parsed = match flink_kind {
            Some(kind) => serde_path_to_error::deserialize(manifest)
                .map(|object| ManifestObject::Flink(FlinkResource::new(kind, object))),
            None => serde_path_to_error::deserialize(manifest).map(ManifestObject::Job),
        };
        parsed.map_err(|error| report.errors.push(error.to_string())).ok()
    }
}

fn format_subject(kind: &str, metadata: &Value) -> String {
    let parts = ["namespace", "name"].iter().filter_map(|key| metadata[key].as_str());
    format!("{kind} {}", parts.collect::<Vec<_>>().join("/")).trim().into()
}

/// The API server drops null fields, and accepts `2.0` as an integer.
fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(normalize);
        }
        Value::Array(items) => items.iter_mut().for_each(normalize),
        _ => {
            if let Some(integer) = value.as_f64().filter(|number| number.fract() == 0.0) {
                *value = (integer as i64).into();
            }
        }
    }
}

/// The spec of the job itself: a blue/green deployment has it in a template.
pub fn get_job_spec(resource: &FlinkResource) -> &Value {
    let spec = &resource.object.data["spec"];
    if resource.kind == FlinkKind::FlinkBlueGreenDeployment {
        &spec["template"]["spec"]
    } else {
        spec
    }
}

/// The resources that the Flink operator creates from a manifest, with the fields that `Target`
/// needs.
fn build_running_resources(resource: &FlinkResource) -> Vec<FlinkResource> {
    let name = resource.name();
    let status = json!({"jobStatus": {"jobId": ""}, "blueGreenState": "ACTIVE_BLUE"});
    let running =
        build_resource(&name, json!({"spec": resource.object.data["spec"], "status": status}));
    let child = (name.kind == FlinkKind::FlinkBlueGreenDeployment).then(|| {
        let child = running.get_active_child().unwrap_or_default();
        let name = ResourceName { kind: FlinkKind::FlinkDeployment, name: child, ..name };
        build_resource(&name, json!({"spec": get_job_spec(resource)}))
    });
    child.into_iter().chain([running]).collect()
}

pub fn build_resource(name: &ResourceName, data: Value) -> FlinkResource {
    let object = DynamicObject::new(&name.name, &name.kind.to_api_resource());
    FlinkResource::new(name.kind, object.within(&name.namespace).data(data))
}
