//! What the client reads to decide that a vertex must keep its parallelism.

use serde_json::{Value, json};

use crate::support::{PENDING, ScriptedFlink};

const EMIT_LAG: &str = "Source__in.currentEmitEventTimeLag";

fn set_parallelism_to_one(job: &mut Value) {
    for vertex in job["vertices"].as_array_mut().unwrap() {
        (vertex["parallelism"], vertex["tasks"]["RUNNING"]) = (json!(1), json!(1));
    }
}

/// The subtask totals of the fake are those of two subtasks, so the sample must be half as old.
fn start_at_parallelism_one(gauge: &str, value: i64) -> ScriptedFlink {
    let fake = ScriptedFlink::start();
    fake.edit_job(set_parallelism_to_one);
    fake.state().sampled /= 2.0;
    fake.state().gauges = [(gauge.into(), json!(value))].into();
    fake
}

#[test]
fn a_source_at_one_is_restricted_unless_it_shows_splits_or_a_backlog() {
    for (gauge, value, is_restricted) in [
        (EMIT_LAG, -1, true),
        (EMIT_LAG, 250, true),
        (PENDING, 0, false),
        ("Source__in.KafkaSourceReader.topic.t.partition.0.currentOffset", -1, false),
        ("Source__in.KinesisStreamSource.shardId.shardId-0.millisBehindLatest", -1, false),
    ] {
        let graph =
            start_at_parallelism_one(gauge, value).build_client().expect_observation().graph;
        assert_eq!(graph.vertices()[0].find_restriction().is_some(), is_restricted, "{gauge}");
    }
}

#[test]
fn a_cdc_source_at_one_is_not_restricted_before_or_after_its_snapshot() {
    for is_snapshotting in ["1", "0"] {
        let fake = start_at_parallelism_one(EMIT_LAG, -1);
        let gauge = "Source__in.coordinator.enumerator.isSnapshotting";
        fake.state().enumerator.insert(gauge.into(), is_snapshotting.into());
        assert_eq!(
            fake.build_client().expect_observation().graph.vertices()[0].find_restriction(),
            None
        );
    }
}

#[test]
fn a_source_that_has_shown_a_backlog_once_stays_unrestricted() {
    let fake = start_at_parallelism_one(PENDING, 250);
    let mut client = fake.build_client();
    client.expect_observation();
    fake.state().gauges = [(EMIT_LAG.into(), json!(-1))].into();
    assert_eq!(client.expect_observation().graph.vertices()[0].find_restriction(), None);
}

#[test]
fn a_committer_is_found_in_the_description_when_the_name_hides_it() {
    let fake = ScriptedFlink::start();
    fake.edit_job(|job| {
        job["plan"]["nodes"][0]["description"] = json!(
            "[2]:Calc(select=[id])<br/>+- StreamingFileWriter<br/>   +- PartitionCommitter<br/>"
        );
    });
    let graph = fake.build_client().expect_observation().graph;
    assert!(
        graph.vertices()[1].find_restriction().unwrap().describe().contains("PartitionCommitter")
    );
}

#[test]
fn any_partitioner_that_flink_does_not_ship_restricts_its_consumer() {
    for (strategy, is_restricted) in [
        ("CUSTOM", true),
        ("com.example.ShardPartitioner@1f2e3d", true),
        ("BROADCAST", false),
        ("SHUFFLE", false),
        ("HASH[id]", false),
    ] {
        let fake = ScriptedFlink::start();
        fake.edit_job(move |job| {
            job["plan"]["nodes"][0]["inputs"][0]["ship_strategy"] = json!(strategy)
        });
        let graph = fake.build_client().expect_observation().graph;
        assert_eq!(graph.vertices()[1].find_restriction().is_some(), is_restricted, "{strategy}");
    }
}
