//! Offline validation of manifests.
//!
//! Each manifest is converted to the StreamJob that the controller would poll, and the controller's
//! own code resolves its target and its settings. The other manifests replace the cluster.

mod inventory;
mod read;
mod schema;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read};

use serde_json::json;

pub use self::inventory::CheckReport;
use self::inventory::{Inventory, ManifestObject, get_job_spec};
use crate::api::StreamJob;
use crate::flink_operator::configuration::{
    OVERRIDES, find_conflicting_keys, flatten_configuration, is_overrides_key,
};
use crate::flink_operator::derived::{MODE, derive_stream_job, get_setting_annotations};
use crate::flink_operator::target::{self, Target};
use crate::flink_operator::{FlinkKind, FlinkResource, ResourceName};
use crate::rescale::Mode;
use crate::settings::{FLINK_PREFIX, Settings, SettingsErrors};

type FleetDefaults = BTreeMap<String, String>;

/// Reads all files before it checks any: a manifest may refer to one in another file.
#[derive(Default)]
pub struct Checker(Inventory);

impl Checker {
    pub fn read_file(&mut self, file: &str, input: io::Result<impl Read>) {
        if let Err(cause) = read::visit_objects(input, |object, duplicate| {
            self.0.add_manifest(file, object, duplicate)
        }) {
            let report =
                CheckReport { errors: vec![cause.to_string()], ..CheckReport::new(file, None) };
            self.0.manifests.push((report, None));
        }
    }

    /// The number of objects that are irrelevant to Tidemark.
    pub fn get_skipped_count(&self) -> usize {
        self.0.skipped
    }

    pub fn build_reports(&self, fleet: &FleetDefaults) -> impl Iterator<Item = CheckReport> {
        self.0.manifests.iter().map(|(report, object)| {
            let mut report = report.clone();
            match object {
                Some(ManifestObject::Job(job)) => self.check_stream_job(job, fleet, &mut report),
                Some(ManifestObject::Flink(resource)) => {
                    self.check_resource(resource, fleet, &mut report)
                }
                None => {}
            }
            report
        })
    }

    fn check_stream_job(&self, job: &StreamJob, fleet: &FleetDefaults, report: &mut CheckReport) {
        if !job.spec.parallelism.is_empty() {
            let warning = "spec.parallelism is Tidemark's to write, and every deploy of this \
                           manifest restores this parallelism. Remove it.";
            report.warnings.push(warning.into());
        }
        self.resolve_job(job, true, fleet, report);
    }

    fn check_resource(
        &self,
        resource: &FlinkResource,
        fleet: &FleetDefaults,
        report: &mut CheckReport,
    ) {
        let spec = get_job_spec(resource);
        let configuration = &spec["flinkConfiguration"];
        if !configuration.is_object() && !configuration.is_null() {
            report.errors.push("flinkConfiguration: must be of type object".into());
        }
        if flatten_configuration(configuration).keys().any(|key| is_overrides_key(key)) {
            let keeps_state =
                matches!(spec["job"]["upgradeMode"].as_str(), Some("savepoint" | "last-state"));
            let caveat = match keeps_state {
                true => "",
                false => " Choose upgradeMode savepoint first, or that deploy discards its state.",
            };
            report.warnings.push(format!(
                "{OVERRIDES} is set in the manifest, so Tidemark leaves it alone and can rescale \
                 only in place, until the next deploy. Remove it when the job can restart: that \
                 deploy redeploys it at its own parallelism, and Tidemark then restores its overrides.\
                 {caveat}"
            ));
        }
        for key in find_conflicting_keys(configuration) {
            report.errors.push(format!(
                "{key} is set twice, flat and nested, to different values. Keep one."
            ));
        }
        report.warnings.extend(
            flatten_configuration(configuration).keys().filter_map(|key| detect_prefix_typo(key)),
        );

        let annotations = get_setting_annotations(&*resource.object);
        let findings =
            if annotations.is_empty() { &mut report.notes } else { &mut report.warnings };
        if self.0.targeted.contains(&resource.name()) {
            let finding =
                "A StreamJob names it, so that one's annotations count and its own do not.";
            return findings.push(finding.into());
        }
        let is_scaled = annotations.contains_key(MODE);
        let mut job = derive_stream_job(resource);
        job.metadata.namespace = Some(resource.name().namespace);
        if !is_scaled {
            findings.push(format!("It is not scaled until it has the annotation {}.", MODE));
            // A session cluster's options are checked too: its jobs inherit them.
            job.spec.flink.job_name = Some(String::new());
        }
        self.resolve_job(&job, is_scaled, fleet, report);
        if !is_scaled {
            report.effective.remove("mode");
        }
    }

    /// The part of the controller's poll that needs no running job.
    fn resolve_job(
        &self,
        job: &StreamJob,
        is_scaled: bool,
        fleet: &FleetDefaults,
        report: &mut CheckReport,
    ) {
        let missing = RefCell::new(None);
        let lookup = |name: &ResourceName| {
            self.0.find_resource(&report.file, name).or_else(|| {
                missing.replace(Some(name.clone()));
                // A session job's own options are checked even without its cluster's.
                let placeholder = inventory::build_resource(name, json!({}));
                (name.kind == FlinkKind::FlinkDeployment).then_some(placeholder)
            })
        };
        let target = Target::resolve(job, lookup);
        let missing = missing.take();
        if let Some(ResourceName { kind, name, .. }) = &missing {
            let note =
                format!("{kind} {name} is not among the files, so its options are left out.");
            report.notes.push(note);
        }
        let settings = match target::resolve_settings(job, target.as_ref().ok(), fleet) {
            Ok(settings) => settings,
            Err(SettingsErrors(errors)) => {
                return report.errors.extend(errors.iter().map(|e| format!("{e} [{}]", e.origin)));
            }
        };
        for note in &settings.notes {
            let list =
                if note.kind.is_warning() { &mut report.warnings } else { &mut report.notes };
            list.push(note.to_string());
        }
        if settings.mode != Mode::Off && missing.is_none() && report.errors.is_empty() {
            report.errors.extend(target.iter().flat_map(|target| check_quotas(target, &settings)));
            match target.and_then(|target| target.compute_max_slots(&settings).map(|_| target)) {
                Err(hold) => report.errors.push(hold.message),
                Ok(target)
                    if is_scaled && settings.mode == Mode::Auto && target.resource.is_some() =>
                {
                    // Only a warning: the manifest is not the only source of configuration.
                    let hold = target.predict_route(&settings).err();
                    report.warnings.extend(hold.map(|hold| {
                        format!("Based on this manifest alone, it will be held. {}", hold.message)
                    }));
                }
                Ok(_) => {}
            }
        }
        report.effective = settings.effective;
    }
}

/// Neither autoscaler reads such a key, so nothing else would report it.
fn detect_prefix_typo(key: &str) -> Option<String> {
    let short = key.strip_prefix("kubernetes.operator.").unwrap_or(key);
    let (end, _) = short.match_indices('.').nth(1)?;
    let (prefix, name) = short.split_at(end + 1);
    let is_similar = prefix != FLINK_PREFIX && strsim::osa_distance(prefix, FLINK_PREFIX) <= 2;
    is_similar.then(|| format!("{key} has no effect. The nearest option is {FLINK_PREFIX}{name}."))
}

/// Returns an error for each quota that is smaller than one TaskManager.
fn check_quotas(target: &Target, settings: &Settings) -> Vec<String> {
    let Some(task_manager) = target.get_own_task_managers() else { return Vec::new() };
    let quotas = [
        ("cpu", "cores", settings.quota_cpu, task_manager.get_cpu()),
        (
            "memory",
            "bytes",
            settings.quota_memory.map(|bytes| bytes as f64),
            task_manager.get_memory(),
        ),
    ];
    let errors = quotas.into_iter().filter_map(|(name, unit, quota, required)| {
        let (quota, required) = quota.zip(required).filter(|(quota, required)| quota < required)?;
        Some(format!(
            "quota.{name} is {quota} {unit}, and one TaskManager takes {required}. Raise it."
        ))
    });
    errors.collect()
}
