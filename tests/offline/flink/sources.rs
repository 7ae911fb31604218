//! Connectors other than Kafka's, by the metric names that their sources register, and memory.

use super::polling::{METRIC_VALUES_PATH, REFRESH_PATH, remove_busy_time};
use serde_json::{Value, json};
use tidemark::scaling::{MemoryBytes, MemoryUse};

use crate::support::{PENDING, ScriptedFlink};

const EMIT_LAG: &str = "Source__in.currentEmitEventTimeLag";

fn build_shard_metric(number: u32) -> String {
    format!(
        "Source__in.KinesisStreamSource.accountId.1.region.eu-west-1.stream.orders.shardId.\
         shardId-{number:012}.millisBehindLatest"
    )
}

fn start_with_gauges(gauges: impl IntoIterator<Item = (String, Value)>) -> ScriptedFlink {
    let fake = ScriptedFlink::start();
    fake.state().gauges = gauges.into_iter().collect();
    fake
}

/// The source's backlog and lag in time, at a poll that must be a steady one.
#[track_caller]
fn poll_steady_lag(fake: &ScriptedFlink) -> (Option<f64>, Option<f64>) {
    let mut client = fake.build_client();
    client.expect_observation();
    fake.take_paths();
    let source = client.expect_observation().counters.remove(0);
    assert_eq!(fake.take_paths(), [REFRESH_PATH, "J", METRIC_VALUES_PATH]);
    (source.backlog, source.time_lag)
}

#[test]
fn lag_in_time_is_the_slowest_subtasks() {
    let fake = start_with_gauges([(EMIT_LAG.into(), json!([2000, 45_000, -1]))]);
    assert_eq!(poll_steady_lag(&fake), (None, Some(45.0)));
}

#[test]
fn a_lag_that_flink_does_not_know_is_unknown() {
    for undefined in [json!([-1, -1]), json!("NaN"), json!(i64::MIN), json!(1_700_000_000_000_i64)]
    {
        assert_eq!(
            poll_steady_lag(&start_with_gauges([(EMIT_LAG.into(), undefined)])),
            (None, None)
        );
    }
}

#[test]
fn a_count_of_records_is_preferred_to_any_lag_in_time() {
    let gauges = [
        (EMIT_LAG.into(), json!(900)),
        (build_shard_metric(0), json!(5)),
        (PENDING.into(), json!(7)),
    ];
    assert_eq!(poll_steady_lag(&start_with_gauges(gauges)), (Some(7.0), None));
}

#[test]
fn kinesis_is_read_by_shard_while_one_request_holds_them_all() {
    let stream = |shards| {
        let behind =
            (0..shards).map(|n| (build_shard_metric(n), json!(1000 * i64::from(n) - 1000)));
        start_with_gauges(behind.chain([(EMIT_LAG.into(), json!(77_000))]))
    };
    assert_eq!(poll_steady_lag(&stream(5)), (None, Some(3.0)));
    assert_eq!(poll_steady_lag(&stream(500)), (None, Some(77.0)));
}

#[test]
fn a_legacy_source_costs_a_request_only_if_it_publishes_its_lag() {
    let kinesis = "Source__in.KinesisConsumer.stream.orders.shardId.shardId-0.millisBehindLatest";
    for (gauge, lag) in [
        (kinesis, (None, Some(8.0))),
        (PENDING, (Some(8000.0), None)),
        ("Source__in.other", (None, None)),
    ] {
        let fake = start_with_gauges([(gauge.into(), json!(8000))]);
        fake.edit_job(remove_busy_time);
        let mut client = fake.build_client();
        client.observe().unwrap();
        fake.advance(1.0);
        assert!(client.expect_observation().graph.vertices()[0].legacy_source);
        fake.take_paths();
        let source = client.expect_observation().counters.remove(0);
        assert_eq!((source.backlog, source.time_lag), lag);
        assert_eq!(fake.take_paths().len(), if lag == (None, None) { 2 } else { 3 });
    }
}

#[test]
fn a_backlog_gauge_that_comes_with_the_first_record_is_read_at_once() {
    let fake = start_with_gauges([]);
    let counts = ["Source__in.numRecordsIn", "Source__in.numRecordsOut", "numRecordsOut"];
    fake.state().gauges = counts.map(|name| (name.into(), json!(0))).into();
    let mut client = fake.build_client();
    assert_eq!(client.expect_observation().counters[0].backlog, None);
    fake.state().gauges = [(PENDING.into(), json!(7))].into();
    assert_eq!(client.expect_observation().counters[0].backlog, Some(7.0));
}

#[test]
fn a_snapshot_is_polled_until_it_ends() {
    let fake = start_with_gauges([]);
    let gauge = "Source__in.coordinator.enumerator.isSnapshotting";
    fake.state().enumerator.insert(gauge.into(), "1".into());
    let mut client = fake.build_client();
    assert!(client.expect_observation().counters[0].snapshotting);
    assert!(client.expect_observation().counters[0].snapshotting);
    fake.state().enumerator.insert(gauge.into(), "0".into());
    assert!(!client.expect_observation().counters[0].snapshotting);
    fake.take_paths();
    client.expect_observation();
    assert_eq!(fake.take_paths(), [REFRESH_PATH, "J", METRIC_VALUES_PATH]);
}

#[test]
fn memory_is_read_only_when_requested_and_is_never_zero_for_unknown() {
    let fake = ScriptedFlink::start();
    let mut client = fake.build_client();
    assert_eq!(client.expect_observation().memory, None);
    client.observer.set_reads_memory(true);
    assert_eq!(client.expect_observation().memory, Some(MemoryUse::default()));
    fake.state().memory = [
        ("Status.JVM.Memory.Heap.Used".into(), json!([100, 750])),
        ("Status.JVM.Memory.Heap.Max".into(), json!([1000, 1000])),
        ("Status.JVM.GarbageCollector.All.TimeMsPerSecond".into(), json!([250, 3])),
        ("Status.JVM.Memory.Metaspace.Used".into(), json!([60, 50])),
        ("Status.Flink.Memory.Managed.Used".into(), json!([0, 0])),
    ]
    .into();
    let bytes =
        Some(MemoryBytes { heap_limit: 1000.0, heap: 750.0, metaspace: 60.0, managed: 0.0 });
    let expected = MemoryUse { gc_pressure: Some(0.25), heap_usage: Some(0.75), bytes };
    assert_eq!(client.expect_observation().memory, Some(expected));
}
