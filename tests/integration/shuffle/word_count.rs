//! `examples/shuffle`, with its own manifests and commands.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::json;

use super::harness::{RANGES, ShuffleHarness, expect_str, get_items};
use super::kubelet::{Kubelet, Pod, PodBehavior};
use crate::support::{get_condition, get_repository_root, run_command, wait_until};

const EXAMPLE: &str = "examples/shuffle";
const KEEP_SUSPENDED: &str = "tests/integration/shuffle/keep-suspended.yaml";

/// Producers below `count` run to their end, and the others keep running.
fn run_first_producers(count: u32) -> impl Fn(&Pod) -> PodBehavior {
    move |pod| {
        if pod.job == "map" && pod.index >= count { PodBehavior::Busy } else { PodBehavior::Run }
    }
}

/// Runs all that is left, and compares the outcome with a count of the whole text.
fn finish_and_compare(cluster: &ShuffleHarness, kubelet: &mut Kubelet) {
    kubelet
        .run_until("the end", run_first_producers(8), || cluster.has_reason("words", "Completed"));
    let mut full_text = Command::new(get_repository_root().join(EXAMPLE).join("text.sh"));
    let full_text = run_command(full_text.args((0..8).map(|part| part.to_string())), "").unwrap();
    let mut counts = BTreeMap::<_, u32>::new();
    full_text.lines().for_each(|word| *counts.entry(word).or_default() += 1);
    let serial: Vec<_> = counts.iter().map(|(word, count)| format!("{word} {count}")).collect();

    let files = fs::read_dir(kubelet.get_volume_path("words").join("counts")).unwrap();
    let files: Vec<_> =
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let mut parallel: Vec<_> = files.iter().flat_map(|file| file.lines()).collect();
    parallel.sort_unstable();
    assert!(serial.len() > 1000 && parallel == serial, "the counts differ");

    let (shuffle, bytes) = (cluster.get_shuffle("words"), full_text.len() + 1);
    let (status, map) = (&shuffle["status"], &shuffle["status"]["producers"][0]);
    assert_eq!((&map["reports"], &map["bytes"]), (&json!(8), &json!(bytes)));
    assert_eq!(files.len(), bytes.div_ceil(128 << 10));
    assert_eq!(status["decision"]["consumers"], files.len());
    assert_eq!(cluster.get_job("reduce").pointer(RANGES), Some(&status["decision"]["ranges"]));
    assert!(status["finalErrorPercent"].as_f64().unwrap().abs() < 1.0);
    assert_eq!(get_condition(&shuffle, "ProducersDone")["status"], "True");
    assert_eq!(cluster.list_event_messages("Decided").len(), 1);
}

#[test]
fn consumers_start_gradually_and_the_count_equals_a_serial_one() {
    let cluster = ShuffleHarness::start();
    let (tidemark, mut kubelet) = (cluster.start_controller(), Kubelet::new(&cluster));
    cluster.kubectl(&["apply", "--kustomize", EXAMPLE]);
    let reports = || cluster.get_shuffle("words")["status"]["producers"][0]["reports"].clone();
    kubelet.run_until("a quarter to report", run_first_producers(2), || reports() == 2);
    assert!(cluster.has_reason("words", "WaitingForProducers"));
    assert_eq!(cluster.get_job("reduce")["metadata"]["generation"], 1);

    for (finished, released) in [(3, 2), (4, 3), (6, 6)] {
        let running = || cluster.get_job("reduce")["status"]["ready"].as_u64();
        kubelet.run_until("more consumers", run_first_producers(finished), || {
            running() >= Some(released)
        });
        assert_eq!(cluster.get_job("reduce")["spec"]["parallelism"], released);
    }
    assert!(
        !kubelet.get_volume_path("words").join("counts").exists(),
        "consumers wait for the producers"
    );
    finish_and_compare(&cluster, &mut kubelet);

    // "the" is in partition 1, so equal widths would give the first consumer far more.
    let decision = &cluster.get_shuffle("words")["status"]["decision"];
    let (first_range, _) = expect_str(&decision["ranges"]).split_once(',').unwrap();
    assert!(["0-1", "0-2"].contains(&first_range), "{decision}");
    assert!(!tidemark.log().contains("WARN"), "{}", tidemark.log());
}

#[test]
fn the_count_is_correct_with_a_retried_producer_and_a_controller_killed_between_its_patches() {
    let cluster = ShuffleHarness::start_dedicated();
    let (tidemark, mut kubelet) = (cluster.start_controller(), Kubelet::new(&cluster));
    cluster.kubectl(&["apply", "--filename", KEEP_SUSPENDED]);
    cluster.kubectl(&["apply", "--kustomize", EXAMPLE]);
    let resume = ["patch", "job/reduce", "--dry-run=server", "--patch=spec: {suspend: false}"];
    wait_until("the policy to hold", || cluster.try_kubectl(&resume).is_err());

    let flaky = |pod: &Pod| match pod.index == 1 && !pod.is_retry {
        true => PodBehavior::RunAndFail,
        false => run_first_producers(3)(pod),
    };
    kubelet.run_until("the second patch", flaky, || cluster.has_reason("words", "KubernetesError"));
    assert!(cluster.wait_for_message("words", "KubernetesError").contains("Jobs stay suspended"));
    tidemark.kill();
    let (sized, decision) =
        (cluster.get_job("reduce"), cluster.get_shuffle("words")["status"]["decision"].take());
    assert_eq!(sized["spec"]["suspend"], true);
    assert_eq!(sized["spec"]["completions"], decision["consumers"]);
    let failed =
        cluster.list_pods("map").into_iter().find(|pod| pod["status"]["phase"] == "Failed");
    let container = get_items(&failed.as_ref().unwrap()["status"]["containerStatuses"]);
    assert!(expect_str(&container[0]["state"]["terminated"]["message"]).contains("bytes"));

    // The successor has nothing but status to tell it of the first three.
    cluster.kubectl(&["delete", "pods", "--field-selector=status.phase=Succeeded"]);
    cluster.kubectl(&["delete", "--filename", KEEP_SUSPENDED]);
    let _successor = cluster.start_controller();
    finish_and_compare(&cluster, &mut kubelet);
    assert_eq!(cluster.get_shuffle("words")["status"]["decision"], decision);
}
