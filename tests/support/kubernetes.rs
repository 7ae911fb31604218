//! A real control plane, with no nodes.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use reqwest::{Certificate, blocking::Client, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{
    Permit, Semaphore, ServerProcess, get_installed_path, get_repository_root,
    http_client::build_client, http_client::execute_request, run_command, wait_for, wait_until,
};

static DEDICATED_CONTROL_PLANES: Semaphore = Semaphore::new(4);

/// The kinds that are read and written in process, with their API paths. Others go through kubectl.
const API_PATHS: [(&str, &str); 9] = [
    ("configmap", "api/v1"),
    ("event", "api/v1"),
    ("secret", "api/v1"),
    ("service", "api/v1"),
    ("streamjob", "apis/tidemark.dev/v1alpha1"),
    ("shuffle", "apis/tidemark.dev/v1alpha1"),
    ("flinkdeployment", "apis/flink.apache.org/v1beta1"),
    ("flinksessionjob", "apis/flink.apache.org/v1beta1"),
    ("flinkbluegreendeployment", "apis/flink.apache.org/v1beta1"),
];

struct ControlPlane {
    server: ServerProcess,
    client: Client,
    kubeconfig: Value,
}

/// A namespace of a control plane, accessed as its administrator. Create it before any Flink
/// cluster: both take permits, and one acquisition order prevents deadlock.
pub struct Kubernetes {
    control_plane: Arc<ControlPlane>,
    namespace: String,
    /// Holds this test's kubeconfig, logs and other files.
    directory: PathBuf,
    kubeconfig: PathBuf,
    /// `None` on the shared control plane.
    permit: Option<Permit>,
}

impl Kubernetes {
    /// The namespace `default` of a new control plane without CRDs, for a test that reads or
    /// changes cluster-wide state.
    pub fn start() -> Self {
        Self::launch(Some(DEDICATED_CONTROL_PLANES.take()))
    }

    /// A new namespace of the control plane that this binary's tests share. It has Tidemark's and
    /// the Flink operator's CRDs.
    pub fn create_namespace() -> Self {
        static NAMESPACE_COUNT: AtomicU32 = AtomicU32::new(0);
        static SHARED: LazyLock<Kubernetes> = LazyLock::new(|| {
            let kubernetes = Kubernetes::launch(None);
            kubernetes.install_crds();
            kubernetes.install_flink_crds();
            kubernetes
        });
        let namespace = format!("test-{}", NAMESPACE_COUNT.fetch_add(1, Ordering::Relaxed));
        let object = json!({"metadata": {"name": namespace}});
        expect_success(SHARED.request("POST", "/api/v1/namespaces", &object.to_string()));
        let directory = SHARED.get_scratch_path(&namespace);
        let (kubeconfig, mut config) =
            (directory.join("kubeconfig"), SHARED.control_plane.kubeconfig.clone());
        config["contexts"][0]["context"]["namespace"] = namespace.as_str().into();
        fs::create_dir(&directory).unwrap();
        fs::write(&kubeconfig, config.to_string()).unwrap();
        Self {
            control_plane: SHARED.control_plane.clone(),
            namespace,
            directory,
            kubeconfig,
            permit: None,
        }
    }

    fn launch(permit: Option<Permit>) -> Self {
        get_installed_path("bin/kube-apiserver");
        let server = ServerProcess::start("control-plane.sh", &[], &[]);
        let (directory, kubeconfig) = (server.state.clone(), PathBuf::from(&server.ready));
        let authority = Certificate::from_pem(&fs::read(directory.join("authority.crt")).unwrap());
        let control_plane = Arc::new(ControlPlane {
            server,
            client: build_client(Some(authority.unwrap())),
            kubeconfig: serde_yaml::from_slice(&fs::read(&kubeconfig).unwrap()).unwrap(),
        });
        Self { control_plane, namespace: "default".into(), directory, kubeconfig, permit }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The flags of `tidemark run` that confine it to this namespace, if the control plane is shared.
    pub fn get_scope_flags(&self) -> Vec<String> {
        let flags = ["watch", "lease"].map(|name| format!("--{name}-namespace={}", self.namespace));
        if self.permit.is_none() { flags.into() } else { Vec::new() }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A path for a file that is deleted with the control plane.
    pub fn get_scratch_path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// `kubectl`, `helm` or `helm3`, run in the checkout as this cluster's administrator.
    pub fn build_command(&self, name: &str) -> Command {
        let mut tool = Command::new(get_installed_path(&format!("bin/{name}")));
        tool.current_dir(get_repository_root()).env("KUBECONFIG", self.kubeconfig());
        tool.env("KUBECACHEDIR", self.control_plane.server.state.join("kubectl-cache"));
        for home in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            tool.env(home, self.get_scratch_path(home));
        }
        tool
    }

    pub fn try_kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        run_command(self.build_command("kubectl").args(arguments), "")
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        expect_success(self.try_kubectl(arguments))
    }

    #[track_caller]
    pub fn helm(&self, arguments: &[&str]) -> String {
        expect_success(run_command(self.build_command("helm").args(arguments), ""))
    }

    /// `manifest` is YAML or JSON text, or a `serde_json::Value`.
    pub fn try_apply(&self, manifest: &(impl ToString + ?Sized)) -> Result<String, String> {
        run_command(
            self.build_command("kubectl").args(["apply", "--filename", "-"]),
            &manifest.to_string(),
        )
    }

    /// `kubectl apply`. A new JSON object is created in process, with kubectl's field manager and
    /// annotation. An update needs kubectl's three-way merge.
    #[track_caller]
    pub fn apply(&self, manifest: &(impl ToString + ?Sized)) {
        if self.create_as_kubectl(&manifest.to_string()).is_none() {
            expect_success(self.try_apply(manifest));
        }
    }

    fn create_as_kubectl(&self, manifest: &str) -> Option<String> {
        let mut object: Value = serde_json::from_str(manifest).ok()?;
        let path = self.build_api_path(&format!("{}s", object["kind"].as_str()?.to_lowercase()))?;
        object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] =
            manifest.into();
        let query = "fieldManager=kubectl-client-side-apply&fieldValidation=Strict";
        self.request("POST", &format!("{path}?{query}"), &object.to_string()).ok()
    }

    /// A JSON merge patch of an object such as `streamjob/orders`, or of `streamjob/orders/status`.
    #[track_caller]
    pub fn patch(&self, resource: &str, patch: Value) {
        self.patch_as("kubectl-patch", resource, &patch);
    }

    /// Sets the annotation of a setting: `key=value`, or `key-` to remove it.
    #[track_caller]
    pub fn set_annotation(&self, resource: &str, setting: &str) {
        let (key, value) = match setting.split_once('=') {
            Some((key, value)) => (key, Some(value)),
            None => (setting.strip_suffix('-').unwrap(), None),
        };
        let patch = json!({"metadata": {"annotations": {format!("tidemark.dev/{key}"): value}}});
        self.patch_as("kubectl-annotate", resource, &patch);
    }

    #[track_caller]
    fn patch_as(&self, field_manager: &str, resource: &str, patch: &Value) {
        let path =
            format!("{}?fieldManager={field_manager}", self.build_api_path(resource).unwrap());
        expect_success(self.request("PATCH", &path, &patch.to_string()));
    }

    /// `resource` is `KIND/NAME` or `KINDs`, in lower case. `None` if the kind is not in [`API_PATHS`].
    pub fn build_api_path(&self, resource: &str) -> Option<String> {
        let (kind, name) = match resource.find('/') {
            Some(index) => resource.split_at(index),
            None => (resource.strip_suffix('s')?, ""),
        };
        let (_, api_path) = API_PATHS.iter().find(|(known_kind, _)| *known_kind == kind)?;
        Some(format!("/{api_path}/namespaces/{}/{kind}s{name}", self.namespace))
    }

    /// Tidemark's CRDs, from `crds/`.
    pub fn install_crds(&self) {
        self.install("crds", &["streamjobs", "shuffles"]);
    }

    /// The minimal copies of the Flink operator's CRDs.
    pub fn install_flink_crds(&self) {
        self.install(
            "tests/testenv/flinkdeployment-crd.yaml",
            &["flinkdeployments", "flinksessionjobs", "flinkbluegreendeployments"],
        );
    }

    fn install(&self, path: &str, resources: &[&str]) {
        self.kubectl(&["apply", "--filename", path]);
        let resources = resources.join(",");
        wait_until("the CRDs to be served", || self.try_kubectl(&["get", &resources]).is_ok());
    }

    /// An object such as `streamjob/orders`, or a list such as `events`, in this namespace.
    /// `Null` if there is no such object.
    #[track_caller]
    pub fn get(&self, resource: &str) -> Value {
        if let Some(path) = self.build_api_path(resource) {
            let mut object: Value = match self.request("GET", &path, "") {
                Err(error) if error.contains("404 Not Found") => return Value::Null,
                response => serde_json::from_str(&expect_success(response)).unwrap(),
            };
            // A list's resourceVersion changes with any write in the cluster.
            if object["items"].is_array() {
                object["metadata"].take();
            }
            return object;
        }
        match self.kubectl(&["get", resource, "--output=json", "--ignore-not-found"]).as_str() {
            "" => Value::Null,
            json => serde_json::from_str(json).unwrap(),
        }
    }

    fn read_kubeconfig(&self) -> Value {
        serde_yaml::from_str(&std::fs::read_to_string(self.kubeconfig()).unwrap()).unwrap()
    }

    /// A kubeconfig with the permissions of a ServiceAccount.
    pub fn create_kubeconfig(&self, namespace: &str, account: &str) -> PathBuf {
        let (mut config, path) =
            (self.read_kubeconfig(), self.get_scratch_path(&format!("{namespace}.{account}")));
        config["users"][0]["user"]["token"] =
            self.kubectl(&["create", "token", account, "--namespace", namespace]).into();
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// One request to the API server, as the administrator.
    pub fn request(&self, method: &str, path: &str, body: &str) -> Result<String, String> {
        let ControlPlane { client, kubeconfig, .. } = &*self.control_plane;
        let get_string = |pointer| kubeconfig.pointer(pointer).and_then(Value::as_str).unwrap();
        let url = format!("{}{path}", get_string("/clusters/0/cluster/server"));
        let media_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = client
            .request(method.parse().unwrap(), url)
            .bearer_auth(get_string("/users/0/user/token"));
        execute_request(request.header(CONTENT_TYPE, media_type).body(body.to_owned()))
    }

    /// Waits until the StreamJob satisfies `predicate`, and returns it as it was then.
    #[track_caller]
    pub fn wait_for_job(
        &self,
        name: &str,
        resource: &str,
        predicate: impl Fn(&Value) -> bool,
    ) -> Value {
        wait_for(resource, || Some(self.get(&format!("streamjob/{name}"))).filter(&predicate))
    }

    /// Waits until the StreamJob's `Ready` condition has this reason.
    #[track_caller]
    pub fn wait_for_reason(&self, name: &str, reason: &str) -> Value {
        self.wait_for_job(name, reason, |job| get_condition(job, "Ready")["reason"] == reason)
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for get in [
                ["streamjobs", "-o=yaml"],
                ["shuffles", "-o=wide"],
                ["events", "--sort-by=.eventTime"],
            ] {
                let scope = format!("--all-namespaces={}", self.permit.is_some());
                let output =
                    self.try_kubectl(&["get", &scope, "--request-timeout=5s", get[0], get[1]]);
                eprintln!("--- {}\n{}", get[0], output.unwrap_or_else(|error| error));
            }
        }
    }
}

#[track_caller]
fn expect_success(result: Result<String, String>) -> String {
    match result {
        Ok(stdout) => stdout,
        Err(error) => panic!("{error}"),
    }
}

/// An object's condition of this type, or `Null`.
pub fn get_condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    find_entry(&object["status"]["conditions"], "type", kind)
}

/// A StreamJob's status for the vertex of this name, or `Null`.
pub fn get_vertex_status<'a>(job: &'a Value, name: &str) -> &'a Value {
    find_entry(&job["status"]["vertices"], "name", name)
}

fn find_entry<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let mut entries = list.as_array().into_iter().flatten();
    entries.find(|entry| entry[key] == value).unwrap_or(&Value::Null)
}
