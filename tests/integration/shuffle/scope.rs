//! When the reconciler is at work, and on which Shuffles.

use serde_json::json;

use super::harness::{CHART, ShuffleHarness, build_shuffle, merge_fields};
use crate::support::{Kubernetes, Tidemark, wait_until};

fn wait_for_log(tidemark: &Tidemark, line: &str) {
    wait_until(line, || tidemark.log().contains(line));
}

#[test]
fn it_is_quiet_without_its_permissions_and_starts_once_the_chart_grants_them() {
    let cluster = ShuffleHarness(Kubernetes::start());
    cluster.helm(&["install", "tidemark", CHART, "--set=replicas=0"]);
    let tidemark = cluster.start_controller();
    wait_for_log(&tidemark, "Shuffles are off until Tidemark may watch them");

    cluster.helm(&["upgrade", "tidemark", CHART, "--set=replicas=0,shuffle.enabled=true"]);
    cluster.wait_for_crd();
    cluster.create([build_shuffle("words", "map", "reduce")]);
    cluster.wait_for_message("words", "ProducerNotFound");
    let log = tidemark.log();
    let (before, _) = log.split_once("watching Shuffles").unwrap();
    assert_eq!(before.to_lowercase().matches("shuffles").count(), 1, "{log}");
}

#[test]
fn it_starts_with_its_crd_and_only_the_leader_takes_what_is_selected() {
    let cluster = ShuffleHarness(Kubernetes::start());
    cluster.kubectl(&["apply", "--filename=crds/streamjobs.tidemark.dev.yaml"]);
    let shard = ["--lease-name=tidemark", "--watch-namespace=default", "--selector=shard=a"];
    let leader = Tidemark::start(&cluster, &shard);
    wait_for_log(&leader, "Shuffles are off until their CRD is installed");
    // It would take every Shuffle, were it to lead.
    let _standby = Tidemark::start(&cluster, &[]);

    cluster.install_crds();
    let labelled = |name, namespace, shard| {
        let metadata = json!({"namespace": namespace, "labels": {"shard": shard}});
        merge_fields(build_shuffle(name, "map", "reduce"), "metadata", metadata)
    };
    cluster.create([
        labelled("elsewhere", "kube-public", "a"),
        labelled("other", "default", "b"),
        labelled("own", "default", "a"),
    ]);
    let list_reconciled = || {
        let with_status = "--output=jsonpath={.items[?(@.status)].metadata.name}";
        cluster.kubectl(&["get", "shuffles", "--all-namespaces", with_status])
    };
    cluster.wait_for_message("own", "ProducerNotFound");
    assert_eq!(list_reconciled(), "own");
    cluster.create([labelled("other", "default", "a")]);
    cluster.wait_for_message("other", "ProducerNotFound");
    assert_eq!(list_reconciled(), "other own");

    assert!(leader.terminate().success());
    wait_until("the standby to take over", || list_reconciled() == "other own elsewhere");
}
