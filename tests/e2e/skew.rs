//! Skew that more subtasks do not cure, on real Flink.

use serde_json::Value;

use crate::support::{
    Flink, FlinkVersion, KEYED, NO_RESCALE_SETTINGS, SubmittedJob, TestHarness, Tidemark,
    get_ready_message, get_vertex_status, wait_for, wait_for_polls,
};

const ASSIGNER: &str = "bucket_assigner";
const WRITER: &str = "stream_write: lake.orders -> sink: Writer";

fn find_finding<'a>(job: &'a Value, vertex: &str, kind: &str) -> Option<&'a str> {
    let findings = get_vertex_status(job, vertex)["findings"].as_array()?;
    findings.iter().find(|finding| finding["kind"] == kind)?["message"].as_str()
}

/// How many writers have had no records, once all together have had a thousand.
fn count_idle_writers(job: &SubmittedJob) -> usize {
    let path = format!("/jobs/{}/vertices/{}", job.id, job.get_vertex_id(WRITER));
    wait_for("the writers to get records", || {
        let vertex = job.flink.get(&path);
        let read = |subtask: &Value| subtask["metrics"]["read-records"].as_u64();
        let read: Vec<_> = vertex["subtasks"].as_array()?.iter().filter_map(read).collect();
        (read.iter().sum::<u64>() > 1000).then(|| read.iter().filter(|&&count| count == 0).count())
    })
}

#[test]
fn two_assigners_leave_two_of_four_writers_idle_until_they_are_aligned() {
    let cluster = TestHarness::start();
    let job = Flink::shared(FlinkVersion::V1_20).submit(&[
        "rate=0:200",
        "work-ms=1",
        "assigners=2",
        "writers=4",
    ]);
    job.wait_until_running();
    assert_eq!(count_idle_writers(&job), 2);

    let _tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(
        &job.build_stream_job(
            "orders",
            &[&NO_RESCALE_SETTINGS[..], &[("mode", "advise")]].concat(),
        ),
    );
    cluster.wait_for_job("orders", "the diagnosis", |now| {
        find_finding(now, WRITER, "GroupMismatch").is_some()
    });
    let explained = cluster.run_tidemark(&["explain", "orders"]).unwrap();
    assert!(explained.contains("GroupMismatch: \"bucket_assigner\" runs at 2"), "{explained}");
    assert!(explained.contains("It scales as one with \"bucket_assigner\"."), "{explained}");
    assert!(!explained.contains("TooFewKeys") && !explained.contains("HotKey"), "{explained}");

    cluster.set_annotation("streamjob/orders", "mode=auto");
    let aligned = cluster.wait_for_job("orders", "the alignment", |now| {
        now["status"]["lastRescale"]["cause"] == "Limits"
            && get_vertex_status(now, WRITER)["recommended"].is_u64()
    });
    assert_eq!([job.get_parallelism(ASSIGNER), job.get_parallelism(WRITER)], [Some(4); 2]);
    assert_eq!(count_idle_writers(&job), 0);
    assert_eq!(find_finding(&aligned, WRITER, "GroupMismatch"), None);

    cluster.set_parallelism("orders", &job.get_vertex_id(WRITER), 3);
    assert!(
        get_ready_message(&cluster.wait_for_reason("orders", "InvalidParallelism"))
            .contains("one group")
    );
}

#[test]
fn a_key_above_one_subtasks_capacity_stops_growth_within_two_rescales() {
    let cluster = TestHarness::start();
    // A subtask takes 100 records a second, and the key has 120.
    let load = ["rate=0:200", "work-ms=0", "keyed-ms=10", "hot-percent=60"];
    let job = Flink::shared(FlinkVersion::V2_3).submit(&load);
    let tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&job.build_stream_job("orders", &[("metrics-window", "12s")]));
    let is_stopped = |now: &Value| {
        get_vertex_status(now, KEYED)["limit"] == "HotKey"
            && get_ready_message(now).contains("HotKey")
    };
    cluster.wait_for_job("orders", "growth to stop", is_stopped);
    wait_for_polls(&tidemark, "AtLimit", 25);

    let stopped = cluster.wait_for_job("orders", "it to stay stopped", is_stopped);
    let found = find_finding(&stopped, KEYED, "HotKey").unwrap();
    assert!(found.starts_with("Subtask "), "{found}");
    assert!((1..=2).contains(&cluster.list_events("orders", "Rescaling").len()));
    assert!((2..=5).contains(&job.get_parallelism(KEYED).unwrap()));
    assert_eq!(cluster.wait_for_event("orders", "HotKey")["type"], "Warning");
}
