//! One writer at a time: leaders and standbys, an API server that restarts, Roles, and shards.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::{
    DEPLOYMENT, KEYED, NO_RESCALE_SETTINGS, Proxy, Reply, TestHarness, Tidemark,
    build_annotated_resource, get_installed_path, get_vertex_status, is_rescale, mark_reconciled,
    route_through, send_signal, start_fake_job, sum_metric, wait_until,
};

const SHORT_LEASE: &str = "--lease-duration=4s";
const ORDERS: &str = "streamjob/orders";

fn is_leader(tidemark: &Tidemark) -> bool {
    sum_metric(tidemark, "tidemark_leader ") == 1.0
}

fn is_polling(tidemark: &Tidemark) -> bool {
    sum_metric(tidemark, "tidemark_job_reason") > 0.0
}

fn get_window(job: &Value) -> &Value {
    &get_vertex_status(job, "work")["scaleDown"]
}

fn wait_for_window(cluster: &TestHarness) -> Value {
    cluster.wait_for_job("orders", "a window", |job| get_window(job).is_object())
}

/// Waits until the window of `earlier` has counted more time than it has now.
#[track_caller]
fn assert_window_continues(cluster: &TestHarness, earlier: &Value) {
    let counted = |job: &Value| get_window(job)["countedSeconds"].as_f64();
    let stored = counted(&cluster.get(ORDERS));
    assert!(stored >= counted(earlier));
    cluster.wait_for_job("orders", "the window to continue", |job| {
        assert_eq!(get_window(job)["triggeredAt"], get_window(earlier)["triggeredAt"]);
        counted(job) > stored
    });
}

#[test]
fn standbys_resume_a_window_and_finish_a_rescale() {
    let cluster = TestHarness::start();
    let job = start_fake_job(2);
    let proxy = Proxy::start(job.flink.url());
    // Longer than a test waits, so only its release lets another lead.
    let first = Tidemark::start(&cluster, &["--lease-duration=10m"]);
    let second = Tidemark::start(&cluster, &[SHORT_LEASE]);
    cluster.apply(&route_through(&proxy, job.build_stream_job("orders", &NO_RESCALE_SETTINGS)));
    let opened = wait_for_window(&cluster);
    assert!(is_leader(&first) && !is_leader(&second) && !is_polling(&second));

    assert!(first.terminate().success());
    wait_until("the second to poll", || is_polling(&second));
    let third = Tidemark::start(&cluster, &[SHORT_LEASE]);
    proxy.intercept(|request| is_rescale(request).then_some(Reply::Hang));
    cluster.set_parallelism("orders", &job.get_vertex_id(KEYED), 3);
    wait_until("it to ask Flink", || proxy.server.take_requests().iter().any(is_rescale));
    drop(second);

    proxy.clear_fault();
    cluster.wait_for_rescale("orders", "ByHand", 3);
    assert!(is_leader(&third));
    assert_eq!(proxy.server.take_requests().iter().filter(|r| is_rescale(r)).count(), 1);
    assert_window_continues(&cluster, &opened);
    assert_eq!(job.get_parallelism("work"), Some(2));
}

/// Installs the chart for two namespaces, and starts its container with its ServiceAccount's token.
fn start_with_roles(cluster: &TestHarness) -> Tidemark {
    install_with_roles(cluster);
    assert_eq!(cluster.get("clusterrolebinding/tidemark"), Value::Null);
    let path = cluster.create_kubeconfig("system", "tidemark");
    let path_to_arguments = "--output=jsonpath={.spec.template.spec.containers[0].args}";
    let arguments = cluster.kubectl(&["get", "deploy/tidemark", "-n=system", path_to_arguments]);
    let arguments: Vec<&str> = serde_json::from_str(&arguments).unwrap();
    Tidemark::start_as(&path, cluster, &[&arguments[2..], &[SHORT_LEASE]].concat())
}

fn install_with_roles(cluster: &TestHarness) {
    let (chart, values) = ("deploy/helm/tidemark", "--set=watchNamespaces={default,team}");
    cluster.helm(&["upgrade", "--install", "tidemark", chart, "--namespace=system", values]);
}

#[test]
fn with_roles_alone_a_leader_works_and_once_frozen_past_its_lease_writes_nothing() {
    let cluster = TestHarness::start_dedicated();
    cluster.install_flink_crds();
    let job = start_fake_job(1);
    let proxy = Proxy::start(job.flink.url());
    for namespace in ["system", "team", "unwatched"] {
        cluster.kubectl(&["create", "namespace", namespace]);
        let mut idle = job.build_stream_job("idle", &[("mode", "off")]);
        idle["metadata"]["namespace"] = namespace.into();
        cluster.apply(&idle);
    }
    let leader = start_with_roles(&cluster);
    let long_timeout = [&NO_RESCALE_SETTINGS[..], &[("flink-rest-client-timeout", "5m")]].concat();
    cluster.apply(&route_through(&proxy, job.build_stream_job("orders", &long_timeout)));
    cluster.wait_for_recommendation("orders");
    let reported = "--output=jsonpath={.items[?(@.status)].metadata.namespace}";
    assert_eq!(cluster.kubectl(&["get", "streamjobs", "-A", reported]), "default team");
    assert!(!leader.log().contains("forbidden"));

    // It is frozen as it reads that the last checkpoint is old, so its next step is a write to
    // Flink, and the one after that a write of status.
    let (pid, rescaling) = (leader.id().to_string(), AtomicBool::new(false));
    let old = json!({"latest_ack_timestamp": 1000, "state_size": 1000});
    let old = Reply::Json(json!({"counts": {"in_progress": 0}, "latest": {"completed": old}}));
    proxy.intercept(move |request| {
        rescaling.fetch_or(request.target.ends_with("/resource-requirements"), Ordering::Relaxed);
        (request.target.ends_with("/checkpoints") && rescaling.swap(false, Ordering::Relaxed)).then(
            || {
                send_signal(&pid, "STOP");
                old.clone()
            },
        )
    });
    // It selects no job, so any write is the frozen one's.
    let same_lease = ["--lease-name=tidemark", "--lease-namespace=system", "--selector=nothing"];
    let successor = Tidemark::start(&cluster, &same_lease);
    cluster.set_parallelism("orders", &job.get_vertex_id(KEYED), 2);
    wait_until("the takeover", || is_leader(&successor));
    // Nor can it learn of the takeover: only its own clock can stop it.
    cluster.kubectl(&["delete", "rolebinding/tidemark-own", "--namespace=system"]);
    proxy.clear_fault();
    let before = [cluster.get(ORDERS), cluster.get("configmaps")];
    send_signal(&leader.id().to_string(), "CONT");
    wait_until("its writes to be refused", || {
        let log = leader.log();
        let refused = |write: &str| {
            log.lines().any(|line| line.contains(write) && line.contains("not hold its Lease"))
        };
        refused("cannot trigger a checkpoint") && refused("cannot write status")
    });
    assert!(!is_leader(&leader));

    install_with_roles(&cluster);
    wait_until("it to stand by", || !is_polling(&leader) && leader.get("/readyz").is_ok());
    assert!(proxy.server.take_requests().iter().all(|request| request.method == "GET"));
    assert_eq!([cluster.get(ORDERS), cluster.get("configmaps")], before);

    assert!(successor.terminate().success());
    cluster.wait_for_rescale("orders", "ByHand", 2);
}

/// The test environment's API server, as a test has started it again.
struct ApiServer(Child);

impl ApiServer {
    fn restart(cluster: &TestHarness, while_down: impl FnOnce()) -> Self {
        let pid = fs::read_to_string(cluster.get_scratch_path("kube-apiserver.pid")).unwrap();
        let command = fs::read_to_string(format!("/proc/{}/cmdline", pid.trim())).unwrap();
        send_signal(pid.trim(), "KILL");
        while_down();
        let mut again = Command::new("setpriv");
        again.args(["--pdeathsig", "KILL"]).arg(get_installed_path("bin/kube-apiserver"));
        again
            .args(command.split_terminator('\0').skip(1))
            .current_dir(cluster.get_scratch_path(""));
        let server = Self(again.stderr(Stdio::null()).spawn().unwrap());
        wait_until("the API server", || cluster.try_kubectl(&["get", ORDERS]).is_ok());
        server
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_leader_pauses_while_the_api_server_restarts_and_then_resumes() {
    let cluster = TestHarness::start_dedicated();
    let job = start_fake_job(2);
    let tidemark = Tidemark::start(&cluster, &[SHORT_LEASE]);
    cluster.apply(&job.build_stream_job("orders", &NO_RESCALE_SETTINGS));
    let opened = wait_for_window(&cluster);

    let lapse = || wait_until("its Lease to lapse", || !is_leader(&tidemark));
    let _api_server = ApiServer::restart(&cluster, lapse);
    cluster.set_parallelism("orders", &job.get_vertex_id(KEYED), 3);
    cluster.wait_for_rescale("orders", "ByHand", 3);
    assert_window_continues(&cluster, &opened);
    assert!(!tidemark.log().contains("no longer leading"), "it forgot what it had not stored");
}

#[test]
fn a_run_without_flags_yields_to_a_tidemark_in_another_namespace() {
    let cluster = TestHarness::start_dedicated();
    let unscoped = Tidemark::start(&cluster, &[SHORT_LEASE]);
    assert!(is_leader(&unscoped));
    let installed = Tidemark::start(&cluster, &[SHORT_LEASE, "--lease-namespace=kube-public"]);
    wait_until("the unscoped controller to yield", || !is_leader(&unscoped));
    assert!(is_leader(&installed));
    assert!(installed.terminate().success());
    wait_until("the unscoped controller to lead again", || is_leader(&unscoped));
}

#[test]
fn a_job_follows_its_resource_from_shard_to_shard_with_its_window() {
    let cluster = TestHarness::start();
    let job = start_fake_job(2);
    let shard = |name: &str, selector: &str| {
        let lease = [SHORT_LEASE, "--lease-name", name];
        Tidemark::start(&cluster, &[&lease[..], &["--selector", selector]].concat())
    };
    let (big, rest) = (shard("big", "size=big"), shard("rest", "size!=big"));
    assert!(is_leader(&big) && is_leader(&rest));
    let mut resource = build_annotated_resource("FlinkDeployment", &job, json!({"job": {}}));
    resource["metadata"]["labels"] = json!({"size": "big"});
    cluster.apply(&resource);
    mark_reconciled(&cluster, DEPLOYMENT);
    let opened = wait_for_window(&cluster);
    assert_eq!(opened["metadata"]["labels"]["tidemark.dev/shard"], "big");
    assert!(is_polling(&big) && !is_polling(&rest));

    cluster.kubectl(&["label", DEPLOYMENT, "size-"]);
    wait_until("the job to move", || is_polling(&rest));
    assert!(!is_polling(&big));
    let moved = cluster.get(ORDERS);
    assert_eq!(moved["metadata"]["uid"], opened["metadata"]["uid"]);
    assert_eq!(moved["metadata"]["labels"]["tidemark.dev/shard"], "rest");
    assert!(
        cluster.get("configmaps").to_string().contains("learned"),
        "its history was not stored"
    );
    assert_window_continues(&cluster, &opened);

    let _overlapping = shard("greedy", "!size");
    assert_eq!(cluster.wait_for_event("orders", "ShardsOverlap")["type"], "Warning");
}
