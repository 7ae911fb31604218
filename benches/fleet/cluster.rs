//! Creates the jobs in the API server, and counts its requests.

use std::path::Path;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};

use crate::{
    fake_flink::FakeFleet,
    job::{JobShape, PARALLELISM, format_vertex_id},
    parse_samples,
};

const NAMESPACE: &str = "namespaces/default";
/// Resources that an idle control plane does not request. Leases are not per job.
const RESOURCES: [&str; 7] = [
    "streamjobs",
    "flinkdeployments",
    "configmaps",
    "events",
    "services",
    "secrets",
    "resourcequotas",
];

pub struct ClusterClient(Client);

#[derive(Clone, Copy)]
pub struct ApiRequestCounts {
    pub reads: f64,
    pub writes: f64,
}

/// What all jobs have in common.
pub struct JobTemplate {
    pub shape: JobShape,
    pub history: String,
    /// Each StreamJob targets a FlinkDeployment, and not a bare URL.
    pub deployed: bool,
}

impl ClusterClient {
    pub async fn connect(kubeconfig: &Path) -> anyhow::Result<Self> {
        let (file, options) = (Kubeconfig::read_from(kubeconfig)?, KubeConfigOptions::default());
        Ok(Self(Config::from_custom_kubeconfig(file, &options).await?.try_into()?))
    }

    /// Creates each job with its stored history, but without a status.
    pub async fn add_jobs(
        &self,
        count: u32,
        job: &JobTemplate,
        flink: &FakeFleet,
    ) -> anyhow::Result<()> {
        let added =
            stream::iter(0..count).map(|number| self.add_job(number, job, flink.get_url(number)));
        added.buffer_unordered(8).try_collect().await
    }

    async fn add_job(&self, number: u32, job: &JobTemplate, url: String) -> anyhow::Result<()> {
        let name = format!("job-{number}");
        let (mut annotations, mut flink) = (json!({}), json!({"url": url}));
        if job.deployed {
            let deployments =
                format!("/apis/flink.apache.org/v1beta1/{NAMESPACE}/flinkdeployments");
            let deployment = build_deployment(&name);
            let status = json!({"status": build_status(&deployment["spec"])}).to_string();
            self.create(&deployments, deployment).await?;
            let patch = http::Request::patch(format!("{deployments}/{name}/status"))
                .header("Content-Type", "application/merge-patch+json");
            self.0.request_text(patch.body(status.into_bytes())?).await?;
            (annotations, flink) = (json!({"tidemark.dev/url": url}), json!({"deployment": name}));
        }
        let parallelism =
            (0..job.shape.vertices).map(|index| (format_vertex_id(index), PARALLELISM));
        let stream_job = json!({
            "apiVersion": "tidemark.dev/v1alpha1",
            "kind": "StreamJob",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"flink": flink, "parallelism": parallelism.collect::<Value>()},
        });
        let stream_jobs = format!("/apis/tidemark.dev/v1alpha1/{NAMESPACE}/streamjobs");
        let created = self.create(&stream_jobs, stream_job).await?;
        let uid = created["metadata"]["uid"].as_str().context("a StreamJob has no uid")?;
        let history = json!({
            "metadata": {"name": format!("tidemark-{name}-{uid:.8}")},
            "data": {"learned": job.history},
        });
        self.create(&format!("/api/v1/{NAMESPACE}/configmaps"), history).await.map(drop)
    }

    async fn create(&self, path: &str, object: Value) -> anyhow::Result<Value> {
        let request = http::Request::post(path)
            .header("Content-Type", "application/json")
            .header("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
        Ok(self.0.request(request.body(object.to_string().into_bytes())?).await?)
    }

    /// By the API server's own count, since it started. Watches are left out.
    pub async fn count_requests(&self) -> anyhow::Result<ApiRequestCounts> {
        let page = self.0.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let count = |verbs: &[&str]| {
            let counted = parse_samples(&page, "apiserver_request_total").filter(|(labels, _)| {
                let has = |label, value| labels.contains(&format!(",{label}=\"{value}\""));
                verbs.iter().any(|verb| has("verb", verb))
                    && RESOURCES.iter().any(|resource| has("resource", resource))
            });
            counted.map(|(_, count)| count).sum()
        };
        let writes = count(&["POST", "PUT", "PATCH", "APPLY", "DELETE"]);
        Ok(ApiRequestCounts { reads: count(&["GET", "LIST"]), writes })
    }
}

fn build_deployment(name: &str) -> Value {
    let resource = json!({"cpu": 2, "memory": "4096m"});
    json!({
        "apiVersion": "flink.apache.org/v1beta1",
        "kind": "FlinkDeployment",
        "metadata": {"name": name},
        "spec": {
            "image": "flink:1.20",
            "flinkVersion": "v1_20",
            "flinkConfiguration": {
                "taskmanager.numberOfTaskSlots": "2",
                "jobmanager.scheduler": "adaptive",
                "execution.checkpointing.interval": "1m",
                "state.backend.type": "rocksdb",
                "state.checkpoints.dir": "s3://checkpoints/orders",
                "high-availability.type": "kubernetes",
                "high-availability.storageDir": "s3://recovery/orders",
            },
            "podTemplate": {"spec": {"containers": [{
                "name": "flink-main-container",
                "env": [{"name": "ENABLE_BUILT_IN_PLUGINS", "value": "flink-s3-fs-presto.jar"}],
                "envFrom": [{"secretRef": {"name": "kafka-credentials"}}],
            }]}},
            "jobManager": {"resource": resource},
            "taskManager": {"resource": resource},
            "job": {"jarURI": "local:///orders.jar", "upgradeMode": "last-state"},
        },
    })
}

/// The status that the Flink operator reports for a running job.
fn build_status(spec: &Value) -> Value {
    let reconciled = json!({"spec": spec, "resource_metadata": {"firstDeployment": true}});
    json!({
        "lifecycleState": "STABLE",
        "observedGeneration": 1,
        "jobManagerDeploymentStatus": "READY",
        "clusterInfo": {"flink-version": "1.20.1", "total-cpu": "10.0"},
        "jobStatus": {"jobName": "orders", "jobId": format_vertex_id(0), "state": "RUNNING"},
        "reconciliationStatus": {
            "state": "DEPLOYED",
            "lastReconciledSpec": reconciled.to_string(),
            "lastStableSpec": reconciled.to_string(),
        },
        "taskManager": {"labelSelector": "component=taskmanager,app=orders", "replicas": 4},
    })
}
