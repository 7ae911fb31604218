//! Deleting a Shuffle leaves no consumer waiting, and deletes none that can finish without it.

use serde_json::{Value, json};

use super::harness::{ShuffleHarness, build_consumer, build_job, build_shuffle, merge_fields};
use super::kubelet::{Kubelet, Pod, PodBehavior};
use crate::support::wait_until;

/// The first `finished_count` producers report, and every other pod keeps running.
fn finish_producers(finished_count: u32) -> impl Fn(&Pod) -> PodBehavior {
    move |pod| match pod.job == "map" && pod.index < finished_count {
        true => PodBehavior::Exit(0, json!({"bytes": 50 << 20}).to_string()),
        false => PodBehavior::Busy,
    }
}

/// Creates a Shuffle named as each consumer, and waits until its pods run before the producers end.
fn start_consumers(cluster: &ShuffleHarness, consumers: &[Value]) {
    let names: Vec<_> = consumers.iter().flat_map(|job| job["metadata"]["name"].as_str()).collect();
    let shuffles = names.iter().map(|name| build_shuffle(name, "map", name));
    cluster.create(shuffles.chain([build_job("map", 8)]).chain(consumers.iter().cloned()));
    Kubelet::new(cluster).run_until("the consumers to run", finish_producers(5), || {
        names.iter().all(|name| cluster.get_job(name)["status"]["ready"] == 3)
    });
}

fn get_producer_state(cluster: &ShuffleHarness, consumer: &str) -> Value {
    cluster.get(&format!("configmap/{consumer}-producers"))["data"]["state"].take()
}

#[test]
fn consumers_are_deleted_with_a_running_shuffle_while_no_controller_runs() {
    let cluster = ShuffleHarness::start();
    let tidemark = cluster.start_controller();
    start_consumers(&cluster, &[build_consumer("reduce"), build_consumer("upgraded")]);

    // Earlier releases wrote no owner reference and no label.
    tidemark.kill();
    let patch = r#"--patch={"metadata": {"ownerReferences": null, "labels": null}}"#;
    cluster.kubectl(&["patch", "job/upgraded", "--type=merge", patch]);
    let tidemark = cluster.start_controller();
    Kubelet::new(&cluster).run_until("the last consumer to run", finish_producers(6), || {
        cluster.get_job("upgraded")["status"]["ready"] == 4
    });

    tidemark.kill();
    cluster.kubectl(&["delete", "shuffles", "--all", "--timeout=60s"]);
    wait_until("the consumers' pods to be deleted", || {
        cluster.list_pods("reduce").is_empty() && cluster.list_pods("upgraded").is_empty()
    });
    assert!(cluster.get("job/reduce").is_null());
    assert_eq!(cluster.get_job("map")["status"]["active"], 2);
}

#[test]
fn consumers_that_the_garbage_collector_keeps_are_suspended_and_told_failed() {
    let cluster = ShuffleHarness::start();
    let tidemark = cluster.start_controller();
    cluster.kubectl(&["create", "configmap", "workflow"]);
    let uid = cluster.get("configmap/workflow")["metadata"]["uid"].take();
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "workflow", "uid": uid}]);
    let owned =
        |name| merge_fields(build_consumer(name), "metadata", json!({"ownerReferences": owners}));
    let consumers = [owned("online"), owned("offline"), owned("kept"), build_consumer("orphan")];
    start_consumers(&cluster, &consumers);
    let wait_until_stopped = |name: &str| {
        wait_until(&format!("consumer {name} to stop"), || {
            get_producer_state(&cluster, name) == "failed" && cluster.list_pods(name).is_empty()
        });
        assert_eq!(cluster.get_job(name)["spec"]["suspend"], true);
    };

    cluster.kubectl(&["delete", "shuffle/online"]);
    wait_until_stopped("online");
    cluster.kubectl(&["delete", "shuffle/orphan", "--cascade=orphan"]);
    wait_until_stopped("orphan");

    tidemark.kill();
    cluster.kubectl(&["delete", "shuffle/offline"]);
    cluster.create([build_shuffle("offline", "map", "offline")]);
    let _tidemark = cluster.start_controller();
    wait_until_stopped("offline");
    assert_eq!(get_producer_state(&cluster, "kept"), "running");
    assert_eq!(cluster.list_pods("kept").len(), 3);
}

#[test]
fn consumers_outlive_a_shuffle_whose_producers_are_done() {
    let cluster = ShuffleHarness::start();
    let _tidemark = cluster.start_controller();
    start_consumers(&cluster, &[build_consumer("reduce")]);
    Kubelet::new(&cluster).run_until("the producers to finish", finish_producers(8), || {
        cluster.has_reason("reduce", "Consuming")
            && cluster.get_job("reduce")["status"]["ready"] == 4
    });

    // Foreground deletion returns only after the garbage collector has processed the dependents.
    cluster.kubectl(&["delete", "shuffle/reduce", "--cascade=foreground"]);
    assert!(cluster.get_job("reduce")["metadata"]["ownerReferences"].is_null());
    assert_eq!(get_producer_state(&cluster, "reduce"), "done");
    assert_eq!(cluster.list_pods("reduce").len(), 4);
}
