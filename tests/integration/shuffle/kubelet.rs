//! A fake kubelet: runs pods' commands as plain processes, and writes their status.
//!
//! Mounting takes root. Instead, an argument or a variable that is a path in one of the container's
//! volumes is replaced by a path in the test's scratch directory.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::harness::{build_pods_path, expect_str, fetch_json, get_items};
use crate::support::{Kubernetes, wait_until};

/// What the kubelet does with a pod at this sync.
#[derive(Clone, PartialEq)]
pub enum PodBehavior {
    /// It is unschedulable.
    Pending,
    /// It keeps running.
    Busy,
    /// Its command is run.
    Run,
    /// The same, but it fails after all of its work.
    RunAndFail,
    /// It ends at once, with an exit code and a termination message.
    Exit(i32, String),
}

pub struct Pod<'a> {
    pub job: &'a str,
    pub index: u32,
    /// Whether a pod for this index has failed.
    pub is_retry: bool,
}

pub struct Kubelet<'a> {
    kubernetes: &'a Kubernetes,
    /// By the pod's name.
    processes: HashMap<String, PodProcess>,
}

struct PodProcess(Child);

impl Drop for PodProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn get_job_and_index(pod: &Value) -> (&str, u32) {
    let label =
        |name| expect_str(&pod["metadata"]["labels"][format!("batch.kubernetes.io/{name}")]);
    (label("job-name"), label("job-completion-index").parse().unwrap())
}

impl<'a> Kubelet<'a> {
    pub fn new(kubernetes: &'a Kubernetes) -> Self {
        Self { kubernetes, processes: HashMap::new() }
    }

    /// The directory of a PersistentVolumeClaim or a ConfigMap.
    pub fn get_volume_path(&self, name: &str) -> PathBuf {
        let directory = self.kubernetes.get_scratch_path("volumes").join(name);
        fs::create_dir_all(&directory).unwrap();
        directory
    }

    /// Syncs the pods until `predicate`.
    #[track_caller]
    pub fn run_until(
        &mut self,
        description: &str,
        behavior: impl Fn(&Pod) -> PodBehavior,
        predicate: impl Fn() -> bool,
    ) {
        wait_until(description, || {
            self.sync_pods(&behavior);
            predicate()
        });
    }

    fn sync_pods(&mut self, behavior: &impl Fn(&Pod) -> PodBehavior) {
        let pods = fetch_json(self.kubernetes, &build_pods_path(self.kubernetes));
        let pods = get_items(&pods["items"]);
        self.project_config_maps();
        self.processes.retain(|name, _| pods.iter().any(|pod| pod["metadata"]["name"] == *name));
        for pod in pods {
            let phase = expect_str(&pod["status"]["phase"]);
            if matches!(phase, "Succeeded" | "Failed") {
                continue;
            }
            let (job, index) = get_job_and_index(pod);
            let failed = |old: &Value| {
                old["status"]["phase"] == "Failed" && get_job_and_index(old) == (job, index)
            };
            let behavior = behavior(&Pod { job, index, is_retry: pods.iter().any(failed) });
            let end = match &behavior {
                PodBehavior::Pending => continue,
                PodBehavior::Busy => None,
                PodBehavior::Exit(code, message) => Some((*code, message.clone())),
                PodBehavior::Run => self.run_pod(pod),
                PodBehavior::RunAndFail => self.run_pod(pod).map(|(_, message)| (1, message)),
            };
            if end.is_some() || phase == "Pending" {
                self.write_pod_status(pod, end);
            }
        }
    }

    fn project_config_maps(&self) {
        let maps = self.kubernetes.get("configmaps");
        for map in get_items(&maps["items"]) {
            let directory = self.get_volume_path(expect_str(&map["metadata"]["name"]));
            for (key, value) in map["data"].as_object().into_iter().flatten() {
                fs::write(directory.join(".next"), expect_str(value)).unwrap();
                fs::rename(directory.join(".next"), directory.join(key)).unwrap();
            }
        }
    }

    /// Starts the pod's command if need be. Returns its exit code and message once it has ended.
    fn run_pod(&mut self, pod: &Value) -> Option<(i32, String)> {
        let name = expect_str(&pod["metadata"]["name"]);
        let message = self.get_volume_path("messages").join(name);
        if !self.processes.contains_key(name) {
            let child =
                self.build_pod_command(pod, message.clone()).stdout(Stdio::null()).spawn().unwrap();
            self.processes.insert(name.into(), PodProcess(child));
        }
        let status = self.processes.get_mut(name)?.0.try_wait().unwrap()?;
        Some((status.code().unwrap(), fs::read_to_string(message).unwrap_or_default()))
    }

    fn build_pod_command(&self, pod: &Value, message: PathBuf) -> Command {
        let container = &pod["spec"]["containers"][0];
        let mut mounts = vec![(expect_str(&container["terminationMessagePath"]), message)];
        for mount in get_items(&container["volumeMounts"]) {
            let mut volumes = get_items(&pod["spec"]["volumes"]).iter();
            let volume = volumes.find(|volume| volume["name"] == mount["name"]).unwrap();
            let claim = volume["persistentVolumeClaim"]["claimName"].as_str();
            let source = volume["configMap"]["name"].as_str().or(claim);
            mounts.extend(
                source
                    .map(|source| (expect_str(&mount["mountPath"]), self.get_volume_path(source))),
            );
        }
        let mounted = |value: &Value| {
            let within = |(path, source): &(&str, PathBuf)| {
                Some(format!("{}{}", source.display(), expect_str(value).strip_prefix(path)?))
            };
            mounts.iter().find_map(within).unwrap_or(expect_str(value).into())
        };

        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "KILL"])
            .args(get_items(&container["command"]).iter().map(mounted));
        for variable in get_items(&container["env"]) {
            // Such as metadata.labels['key'].
            let field = variable["valueFrom"]["fieldRef"]["fieldPath"].as_str();
            let value = field.map_or(&variable["value"], |field| {
                let parts: Vec<_> =
                    field.trim_start_matches("metadata.").split(['[', '\'']).collect();
                &pod["metadata"][parts[0]][parts[2]]
            });
            command.env(expect_str(&variable["name"]), mounted(value));
        }
        command
    }

    fn write_pod_status(&self, pod: &Value, end: Option<(i32, String)>) {
        let (phase, state) = match &end {
            None => ("Running", json!({"running": {}})),
            Some((code, message)) => (
                if *code == 0 { "Succeeded" } else { "Failed" },
                json!({"terminated": {"exitCode": code, "message": message}}),
            ),
        };
        let (mut pod, ready) = (pod.clone(), end.is_none());
        let name = pod["spec"]["containers"][0]["name"].clone();
        pod["status"]["phase"] = phase.into();
        pod["status"]["conditions"] =
            json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
        pod["status"]["containerStatuses"] =
            json!([{"name": name, "ready": ready, "state": state}]);
        let path = format!(
            "{}/{}/status",
            build_pods_path(self.kubernetes),
            expect_str(&pod["metadata"]["name"])
        );
        // The Job controller may have changed or deleted the pod. The next sync handles that.
        if let Err(error) = self.kubernetes.request("PUT", &path, &pod.to_string()) {
            assert!(error.contains("\"Conflict\"") || error.contains("\"NotFound\""), "{error}");
        }
    }
}
