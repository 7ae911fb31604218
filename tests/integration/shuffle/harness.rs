//! Making Shuffles and Jobs, and reading them back.

use serde_json::{Value, json};

use crate::support::{Kubernetes, Tidemark, get_condition, run_command, wait_for};

pub const CHART: &str = "deploy/helm/tidemark";
pub const RANGES: &str = "/spec/template/metadata/annotations/tidemark.dev~1partition-ranges";

pub fn expect_str(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub fn get_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn fetch_json(kubernetes: &Kubernetes, path: &str) -> Value {
    serde_json::from_str(&kubernetes.request("GET", path, "").unwrap()).unwrap()
}

pub fn build_pods_path(kubernetes: &Kubernetes) -> String {
    format!("/api/v1/namespaces/{}/pods", kubernetes.namespace())
}

pub fn build_shuffle(name: &str, producer: &str, consumer: &str) -> Value {
    json!({
        "apiVersion": "tidemark.dev/v1alpha1",
        "kind": "Shuffle",
        "metadata": {"name": name},
        "spec": {"producers": [producer], "consumer": consumer, "partitions": 32},
    })
}

/// An Indexed Job whose pods all run at once, and which fails with the first that does.
pub fn build_job(name: &str, completions: u32) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {
            "completionMode": "Indexed",
            "completions": completions,
            "parallelism": completions,
            "backoffLimit": 0,
            "template": {"spec": pod},
        },
    })
}

pub fn build_consumer(name: &str) -> Value {
    merge_fields(build_job(name, 1), "spec", json!({"suspend": true}))
}

/// The same object with more fields in one of its parts.
pub fn merge_fields(mut object: Value, part: &str, fields: Value) -> Value {
    object[part].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

pub struct ShuffleHarness(pub Kubernetes);

impl std::ops::Deref for ShuffleHarness {
    type Target = Kubernetes;

    fn deref(&self) -> &Kubernetes {
        &self.0
    }
}

impl ShuffleHarness {
    /// A new namespace of the shared control plane, with the chart's Roles for it. The chart's pods
    /// are left out: [`Self::start_controller`] replaces them.
    pub fn start() -> Self {
        let cluster = Self(Kubernetes::create_namespace());
        let namespace = cluster.namespace();
        let values = format!(
            "--set=shuffle.enabled=true,replicas=0,crds.install=never,watchNamespaces={{{namespace}}}"
        );
        let manifests = cluster.helm(&["template", "tidemark", CHART, &values]);
        let mut kubectl = cluster.build_command("kubectl");
        run_command(kubectl.args(["apply", "--server-side", "--filename=-"]), &manifests).unwrap();
        cluster
    }

    /// A new control plane, with the chart's CRDs and ClusterRoles.
    pub fn start_dedicated() -> Self {
        let cluster = Self(Kubernetes::start());
        cluster.helm(&["install", "tidemark", CHART, "--set=shuffle.enabled=true,replicas=0"]);
        cluster.wait_for_crd();
        cluster
    }

    pub fn wait_for_crd(&self) {
        wait_for("the CRD to be served", || self.try_kubectl(&["get", "shuffles"]).ok());
    }

    /// It has the chart's permissions and no more.
    pub fn start_controller(&self) -> Tidemark {
        let kubeconfig = self.create_kubeconfig(self.namespace(), "tidemark");
        // On the shared control plane, the scope flags include it.
        let lease_flag = self.get_scope_flags().is_empty().then_some("--lease-namespace=default");
        Tidemark::start_as(&kubeconfig, self, lease_flag.as_slice())
    }

    pub fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let objects: Vec<_> = objects.into_iter().collect();
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}));
    }

    pub fn get_shuffle(&self, name: &str) -> Value {
        fetch_json(self, &self.build_api_path(&format!("shuffle/{name}")).unwrap())
    }

    pub fn patch_status(&self, name: &str, status: &Value) {
        self.patch(&format!("shuffle/{name}/status"), json!({"status": status}));
    }

    pub fn get_job(&self, name: &str) -> Value {
        fetch_json(self, &format!("/apis/batch/v1/namespaces/{}/jobs/{name}", self.namespace()))
    }

    pub fn list_pods(&self, job: &str) -> Vec<Value> {
        get_items(
            &fetch_json(self, &format!("{}?labelSelector=job-name%3D{job}", build_pods_path(self)))
                ["items"],
        )
        .into()
    }

    pub fn has_reason(&self, name: &str, reason: &str) -> bool {
        get_condition(&self.get_shuffle(name), "Ready")["reason"] == reason
    }

    /// Waits until the `Ready` condition has this reason, and returns its message.
    #[track_caller]
    pub fn wait_for_message(&self, name: &str, reason: &str) -> String {
        wait_for(reason, || {
            let ready = get_condition(&self.get_shuffle(name), "Ready").clone();
            (ready["reason"] == reason).then(|| expect_str(&ready["message"]).into())
        })
    }

    /// The messages of the events with this reason.
    pub fn list_event_messages(&self, reason: &str) -> Vec<String> {
        let events = fetch_json(
            self,
            &format!(
                "/api/v1/namespaces/{}/events?fieldSelector=reason%3D{reason}",
                self.namespace()
            ),
        );
        get_items(&events["items"])
            .iter()
            .map(|event| expect_str(&event["message"]).into())
            .collect()
    }
}
