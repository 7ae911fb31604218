//! A fake of the Flink Kubernetes Operator. It runs the FlinkDeployment `orders` on a real
//! Flink, and chooses between nothing, a rescale in place and a redeploy by that operator's rules
//! for native mode. It reconciles only when a test calls it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{
    DEPLOYMENT, Flink, OVERRIDES, SubmittedJob, TestHarness, parse_overrides, send_request,
    set_status, wait_until,
};

pub const ENABLED: &str = "job.autoscaler.enabled";
const IGNORED: [&str; 3] = ["job.autoscaler", "kubernetes.operator", "parallelism.default"];

pub struct FakeOperator<'a> {
    cluster: &'a TestHarness,
    flink: &'a Flink,
    job: Option<SubmittedJob<'a>>,
    /// What its built-in autoscaler has decided. It is added to the spec in memory only.
    pub built_in: BTreeMap<String, u32>,
    reconciled: Value,
    status: Value,
    pub rescales: u32,
    pub deploys: u32,
}

impl<'a> FakeOperator<'a> {
    pub fn new(cluster: &'a TestHarness, flink: &'a Flink) -> Self {
        let (built_in, reconciled, status) = Default::default();
        Self { cluster, flink, job: None, built_in, reconciled, status, rescales: 0, deploys: 0 }
    }

    pub fn job(&self) -> &SubmittedJob<'a> {
        self.job.as_ref().unwrap()
    }

    /// Reconciles until the StreamJob satisfies `predicate`.
    #[track_caller]
    pub fn run_until(&mut self, description: &str, predicate: impl Fn(&Value) -> bool) {
        wait_until(description, || {
            self.reconcile();
            predicate(&self.cluster.get("streamjob/orders"))
        });
    }

    pub fn reconcile(&mut self) {
        let resource = self.cluster.get(DEPLOYMENT);
        let spec = self.with_built_in(resource["spec"].clone());
        let changed = list_changed_keys(&self.reconciled, &spec);
        let scales = changed.iter().all(|key| key == OVERRIDES);
        let done = changed.is_empty() || (scales && self.rescale_in_place(&spec));
        if !done {
            self.deploy(&spec);
        }
        let status = json!({
            "lifecycleState": "STABLE",
            "observedGeneration": resource["metadata"]["generation"],
            "jobStatus": {"state": "RUNNING", "jobId": self.job().id},
            "reconciliationStatus": {"lastReconciledSpec": json!({"spec": spec}).to_string()},
        });
        if status != self.status {
            set_status(self.cluster, DEPLOYMENT, status.clone());
        }
        (self.reconciled, self.status) = (spec, status);
    }

    fn with_built_in(&mut self, mut spec: Value) -> Value {
        let get_enabled =
            |spec: &Value| spec["flinkConfiguration"][ENABLED].as_str().map(str::to_owned);
        if get_enabled(&spec).or(get_enabled(&self.reconciled)).as_deref() != Some("true") {
            self.built_in.clear();
        }
        if !self.built_in.is_empty() {
            let mut merged = get_overrides(&spec);
            merged.extend(self.built_in.clone());
            // Not in Tidemark's order, so that a string that was built again shows as a change.
            let entries =
                merged.iter().rev().map(|(id, parallelism)| format!("{id}:{parallelism}"));
            spec["flinkConfiguration"][OVERRIDES] = entries.collect::<Vec<_>>().join(",").into();
        }
        spec
    }

    fn rescale_in_place(&mut self, spec: &Value) -> bool {
        let url = format!("{}/jobs/{}/resource-requirements", self.flink.url(), self.job().id);
        let Ok(before) = send_request("GET", &url, "") else { return false };
        let before: Value = serde_json::from_str(&before).unwrap();
        let (old, new, mut after) =
            (get_overrides(&self.reconciled), get_overrides(spec), before.clone());
        for (id, requirement) in after.as_object_mut().unwrap() {
            match new.get(id) {
                Some(&parallelism) => requirement["parallelism"]["upperBound"] = parallelism.into(),
                // A vertex that loses its override can only go back to the job's own by a redeploy.
                None if old.contains_key(id) => return false,
                None => {}
            }
        }
        self.rescales += u32::from(after != before);
        after == before || send_request("PUT", &url, &after.to_string()).is_ok()
    }

    /// The overrides key is not passed on: Flink 2 would ignore it.
    fn deploy(&mut self, spec: &Value) {
        set_status(self.cluster, DEPLOYMENT, json!({"lifecycleState": "UPGRADING"}));
        if let Some(id) = self.job.take().map(|job| job.id.clone()) {
            let status = format!("/jobs/{id}/status");
            wait_until("the old job to end", || self.flink.get(&status)["status"] == "CANCELED");
        }
        let arguments = spec["job"]["args"].as_array().unwrap().iter();
        let arguments: Vec<_> = arguments.filter_map(Value::as_str).collect();
        self.job.insert(self.flink.submit(&arguments)).wait_until_running();
        self.deploys += 1;
    }
}

fn get_overrides(spec: &Value) -> BTreeMap<String, u32> {
    parse_overrides(spec["flinkConfiguration"][OVERRIDES].as_str().unwrap_or_default())
}

/// The fields and configuration keys that differ, as text, less those that change nothing.
fn list_changed_keys(old: &Value, new: &Value) -> BTreeSet<String> {
    let differing = |old: &Value, new: &Value| -> Vec<String> {
        let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
        keys.filter(|&key| old[key] != new[key]).cloned().collect()
    };
    let configuration = "flinkConfiguration";
    let keys = [differing(old, new), differing(&old[configuration], &new[configuration])].concat();
    let counts = |key: &String| key != configuration && !IGNORED.iter().any(|i| key.starts_with(i));
    keys.into_iter().filter(counts).collect()
}
