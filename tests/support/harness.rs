//! Operations that the tests of the controller share.

use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};

use super::{
    Flink, FlinkVersion, Kubernetes, Proxy, Request, SubmittedJob, Tidemark, get_condition,
    get_vertex_status, run_command, send_request, wait_for, wait_until,
};

/// The one vertex of the test job that is neither a source nor on a FORWARD edge.
pub const KEYED: &str = "keyed -> sink: Writer";

/// Keeps the autoscaler from changing a parallelism, so that every restart is the test's doing.
pub const NO_RESCALE_SETTINGS: [(&str, &str); 2] =
    [("scale-down-interval", "1h"), ("catch-up-duration", "0")];

/// A Kubernetes namespace with Tidemark's CRDs.
pub struct TestHarness(Kubernetes);

impl Deref for TestHarness {
    type Target = Kubernetes;

    fn deref(&self) -> &Kubernetes {
        &self.0
    }
}

impl TestHarness {
    /// A new namespace of the shared control plane, which also has the Flink operator's CRDs.
    pub fn start() -> Self {
        Self(Kubernetes::create_namespace())
    }

    /// A new control plane, for a test that reads or changes cluster-wide state.
    pub fn start_dedicated() -> Self {
        let kubernetes = Kubernetes::start();
        kubernetes.install_crds();
        Self(kubernetes)
    }

    /// Runs a command of `tidemark` against this cluster.
    pub fn run_tidemark(&self, arguments: &[&str]) -> Result<String, String> {
        let mut tidemark = Command::new(env!("CARGO_BIN_EXE_tidemark"));
        run_command(tidemark.env("KUBECONFIG", self.kubeconfig()).args(arguments), "")
    }

    pub fn set_parallelism(&self, name: &str, vertex_id: &str, parallelism: u32) {
        let patch = json!({"spec": {"parallelism": {vertex_id: parallelism}}});
        self.patch(&format!("streamjob/{name}"), patch);
    }

    /// Waits until the spec has been adopted and the autoscaler has evaluated the job.
    pub fn wait_for_recommendation(&self, name: &str) -> Value {
        self.wait_for_job(name, "a recommendation", |job| {
            get_vertex_status(job, "work")["recommended"].is_u64()
                && job["status"]["rescale"].is_null()
        })
    }

    /// Waits until the job is confirmed to run [`KEYED`] at `parallelism`, for this cause.
    pub fn wait_for_rescale(&self, name: &str, cause: &str, parallelism: u32) -> Value {
        self.wait_for_job(name, &format!("a {cause} rescale to {parallelism}"), |job| {
            job["status"]["lastRescale"]["cause"] == cause && is_running_at(job, parallelism)
        })
    }

    /// The events about objects of this name that have this reason.
    pub fn list_events(&self, name: &str, reason: &str) -> Vec<Value> {
        let mut events = self.get("events")["items"].as_array().cloned().unwrap_or_default();
        events.retain(|event| event["involvedObject"]["name"] == name && event["reason"] == reason);
        events
    }

    pub fn wait_for_event(&self, name: &str, reason: &str) -> Value {
        wait_for(&format!("a {reason} event"), || self.list_events(name, reason).pop())
    }
}

/// A nearly idle job, with all of its tasks running.
pub fn submit_idle_job(version: FlinkVersion, parallelism: u32) -> SubmittedJob<'static> {
    let job = Flink::shared(version).submit(&["rate=0:20", &format!("parallelism={parallelism}")]);
    job.wait_until_running();
    job
}

/// A nearly idle job on a fake Flink of its own.
pub fn start_fake_job(parallelism: u32) -> SubmittedJob<'static> {
    Flink::start_fake().submit(&["rate=0:20", &format!("parallelism={parallelism}")])
}

/// The same StreamJob, reaching Flink through a proxy.
pub fn route_through(proxy: &Proxy, mut stream_job: Value) -> Value {
    stream_job["spec"]["flink"]["url"] = proxy.url().into();
    stream_job
}

/// Whether a StreamJob shows [`KEYED`] at `parallelism`, with no rescale under way.
pub fn is_running_at(job: &Value, parallelism: u32) -> bool {
    job["status"]["rescale"].is_null()
        && get_vertex_status(job, KEYED)["parallelism"] == parallelism
}

pub fn get_ready_message(job: &Value) -> &str {
    get_condition(job, "Ready")["message"].as_str().unwrap_or_default()
}

pub fn is_rescale(request: &Request) -> bool {
    request.method == "PUT"
}

/// Rescales [`KEYED`] as someone other than Tidemark would.
pub fn rescale_externally(job: &SubmittedJob, parallelism: u32) {
    let path = format!("/jobs/{}/resource-requirements", job.id);
    let mut requirements = job.flink.get(&path);
    requirements[job.get_vertex_id(KEYED)]["parallelism"]["upperBound"] = parallelism.into();
    let url = format!("{}{path}", job.flink.url());
    send_request("PUT", &url, &requirements.to_string()).unwrap();
}

/// The sum of the series whose name and labels start so.
pub fn sum_metric(tidemark: &Tidemark, start: &str) -> f64 {
    let page = tidemark.get("/metrics").unwrap();
    let series = page.lines().filter(|line| line.starts_with(start));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Waits for more polls that end with this reason: how a test shows that nothing happens.
pub fn wait_for_polls(tidemark: &Tidemark, reason: &str, count: u32) {
    let polls = || sum_metric(tidemark, &format!("tidemark_polls_total{{reason=\"{reason}\""));
    let expected_count = polls() + f64::from(count);
    wait_until(&format!("{count} polls that end with {reason}"), || polls() >= expected_count);
}

pub fn set_freeze(cluster: &TestHarness, scope: &str) {
    let (metadata, data) = (json!({"name": "tidemark-freeze"}), json!({"freeze": scope}));
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
    );
}

pub fn roll_back(cluster: &TestHarness, name: &str) -> Result<String, String> {
    cluster.run_tidemark(&["rollback", name])
}

pub fn get_verification_stage(job: &Value) -> &Value {
    &job["status"]["verification"]["stage"]
}
