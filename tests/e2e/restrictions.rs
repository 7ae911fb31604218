//! Operators that must not be rescaled, on real Flink.

use std::{fs, path::Path};

use serde_json::Value;

use crate::support::{
    Flink, FlinkVersion, KEYED, NO_RESCALE_SETTINGS, SubmittedJob, TestHarness, Tidemark,
    get_ready_message, is_running_at, wait_for_polls,
};

/// Submits a job that reads 150 rows a second, of which one subtask can write 50.
fn submit_partitioned_sink<'a>(
    flink: &'a Flink,
    directory: &Path,
    parallelism: u32,
) -> SubmittedJob<'a> {
    let script = format!(
        "CREATE TABLE archive (id BIGINT, shard BIGINT) PARTITIONED BY (shard) WITH (
           'connector' = 'filesystem', 'path' = 'file://{}/archive', 'format' = 'csv',
           'sink.partition-commit.policy.kind' = 'success-file');
         INSERT INTO archive SELECT delay(id, 20), MOD(id, 2) FROM events;",
        directory.display()
    );
    let script_path = directory.join("job.sql");
    fs::write(&script_path, script).unwrap();
    let jar = FlinkVersion::V2_3.get_library_directory().with_file_name("sql.jar");
    let script_option = format!("script={}", script_path.display());
    flink.submit_jar(&jar, &[&script_option, "rate=0:150", &format!("parallelism={parallelism}")])
}

fn find_restriction_message(stream_job: &Value) -> Option<&str> {
    let vertices = stream_job["status"]["vertices"].as_array()?;
    let mut findings = vertices.iter().filter_map(|vertex| vertex["findings"].as_array()).flatten();
    findings.find(|finding| finding["kind"] == "NonParallelOperator")?["message"].as_str()
}

#[test]
fn an_overloaded_sink_with_a_chained_committer_never_restarts_and_scales_once_unchained() {
    let cluster = TestHarness::start();
    let flink = Flink::start(FlinkVersion::V2_3, &["table.local-time-zone: UTC"]);
    let directory = tempfile::tempdir().unwrap();
    let chained = submit_partitioned_sink(&flink, directory.path(), 1);
    let (name, _) = chained.wait_until_running().pop_first().unwrap();
    assert!(name.contains("StreamingFileWriter -> PartitionCommitter"), "{name}");
    assert_eq!(chained.get_details()["vertices"][0]["maxParallelism"], 128);
    let started_at = chained.get_start_time();

    let settings = [("mode", "auto")];
    let tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&chained.build_stream_job("chained", &settings));
    let overloaded = cluster.wait_for_reason("chained", "AtLimit");
    assert!(
        get_ready_message(&overloaded).contains("NonParallelOperator"),
        "{}",
        get_ready_message(&overloaded)
    );
    let finding = find_restriction_message(&overloaded).unwrap();
    assert!(finding.contains("PartitionCommitter") && finding.contains("parallelism.default"));
    wait_for_polls(&tidemark, "AtLimit", 15);

    cluster.set_parallelism("chained", &chained.get_vertex_id(&name), 3);
    let refused = cluster.wait_for_reason("chained", "InvalidParallelism");
    assert!(
        get_ready_message(&refused).contains("PartitionCommitter\" must run as a single subtask")
    );
    assert_eq!((chained.get_parallelism(&name), chained.get_start_time()), (Some(1), started_at));
    assert!(cluster.list_events("chained", "Rescaling").is_empty());
    drop(chained);

    // The remedy that the finding names.
    let unchained = submit_partitioned_sink(&flink, directory.path(), 2);
    let parallelisms = unchained.wait_until_running();
    let writer = parallelisms.keys().find(|name| name.ends_with("StreamingFileWriter")).unwrap();
    cluster.apply(&unchained.build_stream_job("unchained", &settings));
    let scaled = cluster.wait_for_job("unchained", "a scale-up", |stream_job| {
        stream_job["status"]["lastRescale"].is_object()
    });
    assert_eq!(find_restriction_message(&scaled), None);
    let parallelisms = unchained.wait_until_running();
    assert!(
        parallelisms[writer] > 2 && parallelisms["PartitionCommitter -> end: Writer"] == 1,
        "{parallelisms:?}"
    );
}

#[test]
fn the_consumer_of_a_fixed_modulus_keeps_the_parallelism_of_each_deployment() {
    let cluster = TestHarness::start();
    let deploy = |parallelism: u32| {
        let [parallelism, modulus] =
            ["parallelism", "modulus"].map(|key| format!("{key}={parallelism}"));
        Flink::shared(FlinkVersion::V1_20).submit(&[
            "name=fixed-modulus",
            "rate=0:20",
            &parallelism,
            &modulus,
        ])
    };
    let job = deploy(3);
    let _tidemark = Tidemark::start(&cluster, &[]);
    let settings = [("scale-down-interval", "10s"), ("scale-down-min-freed-slots", "0")];
    cluster.apply(&job.build_stream_job("orders", &settings));
    let lowered = cluster.wait_for_rescale("orders", "ScaleDown", 3);
    assert!(find_restriction_message(&lowered).unwrap().contains("custom partitioner"));
    assert!(job.wait_until_running()["work"] < 3);

    let keyed_id = job.get_vertex_id(KEYED);
    drop(job);
    let job = deploy(2);
    cluster.wait_for_job("orders", "the deployed parallelism in the spec", |stream_job| {
        stream_job["spec"]["parallelism"][&keyed_id] == 2 && is_running_at(stream_job, 2)
    });
    assert_eq!(job.wait_until_running()[KEYED], 2);
}

#[test]
fn jobs_that_cannot_be_scaled_are_skipped_with_a_reason() {
    let cluster = TestHarness::start();
    let flink = Flink::shared(FlinkVersion::V1_20);
    let finite = flink.submit(&["limit=5", "rate=0:500"]);
    let batch = flink.submit(&["batch=true", "limit=5", "rate=0:500"]);
    let _tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&finite.build_stream_job("finite", &NO_RESCALE_SETTINGS));
    cluster.apply(&batch.build_stream_job("batch", &[]));
    let mut misnamed = batch.build_stream_job("misnamed", &[]);
    misnamed["spec"]["flink"]["jobName"] = "no such job".into();
    cluster.apply(&misnamed);

    cluster.wait_for_reason("finite", "JobFinished");
    cluster.wait_for_reason("misnamed", "JobNotFound");
    assert!(cluster.wait_for_reason("batch", "BatchJob")["spec"]["parallelism"].is_null());
}
