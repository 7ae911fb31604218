//! Sharing a FlinkDeployment with whatever deploys it. Nothing plays the Flink operator here, so
//! Tidemark follows each write of the overrides key with a request to Flink.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    DEPLOYMENT, KEYED, NO_RESCALE_SETTINGS, OVERRIDES, SubmittedJob, TestHarness, Tidemark,
    build_resource, get_configuration, get_override, get_vertex_status, rescale_externally,
    run_command, start_fake_job, wait_until,
};

/// The first deploy, each later one, and whether a later one keeps a key that its manifest lacks.
const TOOLS: [(&str, &str, bool); 10] = [
    ("kubectl apply", "kubectl apply", true),
    ("kubectl apply --server-side", "kubectl apply --server-side", true),
    ("kubectl apply --server-side", "kubectl apply --server-side --force-conflicts", true),
    ("kubectl create", "kubectl replace", false),
    ("helm install", "helm upgrade", true),
    ("helm install", "helm upgrade --force-conflicts", true),
    ("helm install --server-side=false", "helm upgrade --server-side=false", true),
    ("helm install --server-side=false", "helm upgrade --server-side=false --force-replace", false),
    ("helm3 install", "helm3 upgrade", true),
    ("helm3 install", "helm3 upgrade --force", false),
];

#[test]
fn no_deploy_fails_and_the_parallelism_survives_it_or_is_restored() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let keyed = job.get_vertex_id(KEYED);
    let _tidemark = Tidemark::start(&cluster, &[]);
    let settings = [&NO_RESCALE_SETTINGS[..], &[("url", job.flink.url())]].concat();
    let mut stream_job = job.build_stream_job("orders", &settings);
    stream_job["spec"]["flink"] = json!({"deployment": "orders", "jobName": job.name});
    cluster.apply(&stream_job);
    let route = |route: &str| {
        cluster.wait_for_job("orders", route, |job| job["status"]["route"] == route);
    };
    let rescale_and_wait = |parallelism| {
        cluster.set_parallelism("orders", &keyed, parallelism);
        cluster.wait_for_rescale("orders", "ByHand", parallelism);
    };
    let key = || get_override(&cluster, DEPLOYMENT, &keyed);

    for (round, (first, later, keeps)) in TOOLS.into_iter().enumerate() {
        eprintln!("{later}");
        let deploy = |command, image: &str, configuration: Value| {
            let job = json!({"upgradeMode": "savepoint"});
            let spec = json!({"image": image, "job": job, "flinkConfiguration": configuration});
            deploy_manifest(
                &cluster,
                command,
                round,
                &build_resource("FlinkDeployment", "orders", json!({}), spec),
            );
        };
        let pinned = json!({"pipeline.name": "orders", OVERRIDES: format!("{keyed}:1")});
        cluster.kubectl(&["delete", DEPLOYMENT, "--ignore-not-found"]);
        deploy(first, "v1", pinned.clone());
        route("InPlace");
        // The route is the same for every tool, so one of those that would conflict tries it.
        if later == "helm upgrade" {
            rescale_and_wait(1);
        }
        deploy(later, "v2", pinned.clone());
        assert_eq!(get_configuration(&cluster, DEPLOYMENT), pinned);

        deploy(later, "v3", json!({"pipeline.name": "orders"}));
        route("Overrides");
        let parallelism = 2 + round as u32;
        cluster.set_parallelism("orders", &keyed, parallelism);
        wait_until("the key", || key() == Some(parallelism));
        if !keeps {
            cluster.wait_for_rescale("orders", "ByHand", parallelism);
        }
        deploy(later, "v4", json!({"pipeline.name": "orders"}));
        assert_eq!(key(), keeps.then_some(parallelism));
        if !keeps {
            // As the Flink operator's redeploy would.
            rescale_externally(&job, 1);
            cluster.wait_for_rescale("orders", "Restore", parallelism);
            assert_eq!(key(), Some(parallelism));
        }
    }

    cluster.set_annotation("streamjob/orders", "apply=rest");
    route("InPlace");
    let before = cluster.get(DEPLOYMENT);
    rescale_and_wait(1);
    assert_eq!(cluster.get(DEPLOYMENT), before);
    cluster.set_annotation("streamjob/orders", "apply-");

    a_scale_up_is_trimmed_to_the_namespace_and_to_standalone_replicas(&cluster, &job);
}

fn a_scale_up_is_trimmed_to_the_namespace_and_to_standalone_replicas(
    cluster: &TestHarness,
    job: &SubmittedJob,
) {
    cluster.kubectl(&["create", "quota", "full", "--hard=pods=0"]);
    wait_until("the quota to count", || cluster.get("quota/full")["status"]["used"]["pods"] == "0");
    job.set_rate(600);
    let held = cluster.wait_for_reason("orders", "AtLimit");
    assert_eq!(held["status"]["slots"], 1);

    let standalone = json!({"mode": "standalone", "taskManager": {"replicas": 2}});
    cluster.patch(DEPLOYMENT, json!({"spec": standalone}));
    let limited = cluster.wait_for_job("orders", "work to reach its limit", |job| {
        let work = get_vertex_status(job, "work");
        work["parallelism"].as_u64() > Some(1) && work["limit"].is_string()
    });
    assert_eq!(limited["status"]["slots"], 2);
    let work = job.get_vertex_id("work");
    wait_until("the key", || get_override(cluster, DEPLOYMENT, &work) == Some(2));
}

fn deploy_manifest(cluster: &TestHarness, command: &str, round: usize, manifest: &Value) {
    let chart = cluster.get_scratch_path("chart");
    let file = chart.join("templates/orders.yaml");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: orders, version: 1.0.0}").unwrap();
    fs::write(&file, serde_yaml::to_string(manifest).unwrap()).unwrap();
    let (name, arguments) = command.split_once(' ').unwrap();
    let mut tool = cluster.build_command(name);
    tool.args(arguments.split(' '));
    match name {
        "kubectl" => tool.arg("--filename").arg(file),
        _ => tool.arg(format!("release-{round}")).arg(chart),
    };
    run_command(&mut tool, "").unwrap();
}
