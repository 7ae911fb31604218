//! Failures, invalid specs, and the limits.

use serde_json::json;

use super::harness::{
    RANGES, ShuffleHarness, build_consumer, build_job, build_shuffle, expect_str, merge_fields,
};
use super::kubelet::{Kubelet, Pod, PodBehavior};
use crate::support::{get_condition, wait_for, wait_until};

fn report_bytes(mebibytes: u64) -> PodBehavior {
    PodBehavior::Exit(0, json!({"bytes": mebibytes << 20}).to_string())
}

#[test]
fn a_failed_producer_stops_the_consumers_and_bad_reports_count_as_unknown() {
    let cluster = ShuffleHarness::start();
    let (tidemark, mut kubelet) = (cluster.start_controller(), Kubelet::new(&cluster));
    cluster.create([
        build_shuffle("words", "map", "reduce"),
        build_job("map", 8),
        build_consumer("reduce"),
    ]);
    let behavior = |pod: &Pod| match (pod.job, pod.index) {
        ("map", 0) => PodBehavior::Exit(0, "{\"bytes\": 1\u{1b}[2J\nsecret".into()),
        ("map", 1) => PodBehavior::Exit(0, String::new()),
        ("map", 2..5) => report_bytes(50),
        _ => PodBehavior::Busy,
    };
    kubelet.run_until("consumers to run", behavior, || {
        cluster.get_job("reduce")["status"]["ready"] == 3
    });
    assert_eq!(cluster.get_job("reduce").pointer(RANGES).unwrap(), "0-7,8-15,16-23,24-31");
    let status = &cluster.get_shuffle("words")["status"];
    assert_eq!([&status["producers"][0]["finished"], &status["producers"][0]["reports"]], [5, 3]);
    assert_eq!(cluster.list_event_messages("UnusableReport").len(), 1);
    assert!(!format!("{status}{}", tidemark.log()).contains("secret"));

    let behavior = |pod: &Pod| {
        if pod.index == 7 { PodBehavior::Exit(1, String::new()) } else { PodBehavior::Busy }
    };
    kubelet.run_until("the failure", behavior, || cluster.has_reason("words", "ProducerFailed"));
    let failed = get_condition(&cluster.get_shuffle("words"), "Failed").clone();
    assert!(
        expect_str(&failed["message"]).starts_with("Job map failed: BackoffLimitExceeded"),
        "{failed}"
    );
    assert_eq!(cluster.get("configmap/reduce-producers")["data"]["state"], "failed");
    wait_until("the consumers' pods to be deleted", || cluster.list_pods("reduce").is_empty());
}

#[test]
fn consumers_yield_to_a_producer_that_is_unschedulable_and_resume() {
    let cluster = ShuffleHarness::start();
    let (_tidemark, mut kubelet) = (cluster.start_controller(), Kubelet::new(&cluster));
    let map = merge_fields(build_job("map", 8), "spec", json!({"parallelism": 4}));
    cluster.create([build_shuffle("words", "map", "reduce"), map, build_consumer("reduce")]);
    let schedule_seven_pods = |finished: u32| {
        move |pod: &Pod| match pod.index {
            7 => PodBehavior::Pending,
            index if pod.job == "map" && index < finished => report_bytes(50),
            _ => PodBehavior::Busy,
        }
    };
    kubelet
        .run_until("a consumer", schedule_seven_pods(3), || cluster.list_pods("reduce").len() == 1);
    kubelet.run_until("the last producer to be stuck", schedule_seven_pods(7), || {
        let status = &cluster.get_shuffle("words")["status"];
        status["producers"][0]["finished"] == 7 && status["producersStuckSince"].is_string()
    });
    assert_eq!(cluster.get_job("reduce")["spec"]["parallelism"], 1);
    // This spares the test a minute.
    cluster.patch_status("words", &json!({"producersStuckSince": "2020-01-01T00:00:00Z"}));
    wait_until("the consumer to yield", || cluster.list_pods("reduce").is_empty());

    // With its backoffLimit of 0, the Job would not get here had that pod counted as failed.
    kubelet.run_until("the end", |_| report_bytes(50), || cluster.has_reason("words", "Completed"));
    assert_eq!(cluster.list_event_messages("ConsumersWithdrawn").len(), 1);
}

#[test]
fn each_error_is_named_touches_no_job_and_stops_no_other_shuffle() {
    let cluster = ShuffleHarness::start();
    let spec = |name, fields| merge_fields(build_shuffle(name, "map", "idle"), "spec", fields);
    for (fields, error_text) in [
        (json!({"partitions": 100_001}), "less than or equal to 100000"),
        (json!({"maxConsumers": 10_001}), "less than or equal to 10000"),
        (json!({"minFraction": 1.5}), "spec.minFraction"),
        (json!({"producers": ["a", "b", "c", "d", "e", "f", "g", "h", "i"]}), "at most 8"),
    ] {
        let rejection = cluster.try_apply(&spec("refused", fields)).unwrap_err();
        assert!(rejection.contains(error_text), "{rejection}");
    }
    cluster.create([
        build_job("map", 1),
        merge_fields(build_job("vast", 100_001), "spec", json!({"parallelism": 0})),
        build_consumer("idle"),
        build_consumer("reduce"),
        build_consumer("blocked"),
        build_job("running", 1),
        merge_fields(build_consumer("plain"), "spec", json!({"completionMode": "NonIndexed"})),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "blocked-producers"}}),
        merge_fields(
            build_consumer("strict"),
            "spec",
            json!({"completions": 8, "backoffLimitPerIndex": 1, "maxFailedIndexes": 5}),
        ),
        build_shuffle("strict", "map", "strict"),
        spec("newer", json!({})),
        spec("garbled", json!({})),
        spec("typo", json!({"targetSize": "100MB", "consumer": "reduce"})),
        spec("many", json!({"producers": ["vast"]})),
        build_shuffle("early", "map", "late"),
        build_shuffle("plain", "map", "plain"),
        build_shuffle("running", "map", "running"),
        build_shuffle("blocked", "map", "blocked"),
    ]);
    let unreadable =
        [("newer", json!({"formatVersion": 2})), ("garbled", json!({"released": 1u64 << 40}))];
    for (name, status) in &unreadable {
        cluster.patch_status(name, status);
    }
    let rejection = cluster.try_apply(&spec("newer", json!({"partitions": 8}))).unwrap_err();
    assert!(rejection.contains("cannot be changed"), "{rejection}");

    let tidemark = cluster.start_controller();
    let behavior = |pod: &Pod| if pod.job == "map" { report_bytes(200) } else { PodBehavior::Busy };
    let counted =
        || get_condition(&cluster.get_shuffle("early"), "ProducersDone")["status"] == "True";
    Kubelet::new(&cluster).run_until("the report", behavior, counted);
    for (name, reason, says) in [
        ("typo", "InvalidSpec", "spec.targetSize must be a quantity"),
        ("many", "TooManyProducers", "The limit is 100000"),
        ("early", "ConsumerNotFound", "Job late does not exist"),
        ("plain", "ConsumerNotIndexed", "completionMode: Indexed"),
        ("running", "ConsumerAlreadyStarted", "suspend: true"),
        ("strict", "ConsumerRefused", "maxFailedIndexes"),
        ("blocked", "ConfigMapTaken", "blocked-producers"),
    ] {
        assert!(cluster.wait_for_message(name, reason).contains(says), "{name}");
        assert_eq!(get_condition(&cluster.get_shuffle(name), "Stalled")["status"], "True");
    }

    cluster.create([spec("typo", json!({"targetSize": 50 << 20, "consumer": "reduce"}))]);
    cluster.wait_for_message("typo", "Consuming");
    cluster.create([build_shuffle("rival", "map", "reduce")]);
    cluster.wait_for_message("rival", "ConsumerTaken");
    assert_eq!(cluster.get_job("reduce")["spec"]["completions"], 4);

    // The report outlives its pod and its Job.
    cluster.kubectl(&["delete", "job/map"]);
    cluster.create([build_consumer("late")]);
    cluster.wait_for_message("early", "Consuming");
    assert_eq!(cluster.get_job("late").pointer(RANGES).unwrap(), "0-15,16-31");

    for job in ["idle", "plain", "running", "blocked"] {
        assert_eq!(cluster.get_job(job)["metadata"]["generation"], 1, "{job}");
    }
    for (name, status) in unreadable {
        assert_eq!(cluster.get_shuffle(name)["status"], status);
    }
    assert_eq!(tidemark.log().matches("its status cannot be read").count(), 2);
}

#[test]
fn the_most_partitions_and_consumers_fit_and_none_starts_while_a_producer_waits() {
    // Its 111 pods would use up the request rate of a shared Job controller.
    let cluster = ShuffleHarness::start_dedicated();
    let most = json!({"partitions": 100_000, "maxConsumers": 10_000, "targetSize": "1Mi"});
    let shuffle = merge_fields(build_shuffle("wide", "map", "reduce"), "spec", most);
    cluster.create([shuffle, build_job("map", 111), build_consumer("reduce")]);
    let sizes = format!("{}/", "w".repeat(3999));
    let report = PodBehavior::Exit(0, json!({"bytes": 1 << 28, "sizes": sizes}).to_string());
    let behavior = |pod: &Pod| if pod.index < 110 { report.clone() } else { PodBehavior::Pending };
    let all_but_one = || cluster.get_job("map")["status"]["succeeded"] == 110;
    Kubelet::new(&cluster).run_until("the producers", behavior, all_but_one);

    let _tidemark = cluster.start_controller();
    assert!(cluster.wait_for_message("wide", "Releasing").contains("0 of 10000"));
    let (status, consumer) = (&cluster.get_shuffle("wide")["status"], cluster.get_job("reduce"));
    assert_eq!(status["producers"][0]["reports"], 110);
    assert_eq!(expect_str(consumer.pointer(RANGES).unwrap()).split(',').count(), 10_000);
    assert_eq!(consumer["spec"]["suspend"], true);
    let warning = wait_for("a warning", || cluster.list_event_messages("PartitionOversized").pop());
    assert!(warning.contains("99975-99999"), "{warning}");
}
