//! Sources that are not Kafka, and new versions of a job.

use super::harness::{
    DAY, EXACT_SETTINGS, HOUR, MINUTE, TestHarness, build_daily_load, build_vertex,
};
use super::planning::build_two_vertex_job;
use crate::scaling::model::{Cause, Lag, Limit, VertexIdentity, find_predecessors};

#[test]
fn a_time_lag_gives_the_arrival_rate_and_a_constant_delay_is_not_backlog() {
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [build_vertex("source", 1, 1e6), build_vertex("work", 2, 100.0)],
    );
    (harness.publishes_backlog, harness.time_lag) = (false, Some(600.0));
    harness.run_constant(150.0, HOUR);
    assert_eq!(
        harness.evaluation().vertices[0].lag,
        Some(Lag::Known { records: 0.0, seconds: 0.0 })
    );
    assert_eq!(harness.run_constant(800.0, 4.0 * MINUTE).get_parallelism(), [1, 8]);
    assert_eq!(harness.rescales.len(), 1);
}

#[test]
fn declared_splits_bound_a_source_that_shows_no_partitions() {
    let mut harness = TestHarness::new(EXACT_SETTINGS, [build_vertex("source", 1, 10.0)]);
    harness.policy.source_splits = Some(4);
    assert_eq!(harness.run_constant(100.0, 10.0 * MINUTE).get_parallelism(), [4]);
    assert_eq!(harness.evaluation().vertices[0].limit, Some(Limit::Partitions));
}

#[test]
fn a_snapshot_phase_is_a_bounded_backfill_and_not_persistent_demand() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 10, 100.0));
    (harness.publishes_backlog, harness.snapshotting, harness.backlog) = (false, true, 1e9);
    harness.run_constant(200.0, 6.0 * HOUR);
    assert!(
        harness.rescales.len() == 1 && (18..=24).contains(&harness.get_parallelism()[1]),
        "{:?}",
        harness.rescales
    );
    (harness.snapshotting, harness.backlog) = (false, 0.0);
    assert!(
        harness.run_constant(200.0, 2.0 * DAY).get_parallelism()[1] <= 4,
        "{:?}",
        harness.rescales
    );
}

#[test]
fn vertices_are_matched_by_id_then_by_name_then_by_topic() {
    let identity = |(id, name, topic): (&str, &str, &str)| VertexIdentity {
        id: id.into(),
        name: name.into(),
        topics: topic.split_terminator(',').map(Into::into).collect(),
    };
    let old = [
        ("a", "Source: in[1]", "orders"),
        ("b", "Calc[2] -> Join[9]", ""),
        ("c", "Map", ""),
        ("d", "Map", ""),
        ("e", "Sink", ""),
    ];
    let new = [
        ("v", "Source: renamed[3]", "orders"),
        ("w", "Calc[14] -> Join[15]", ""),
        ("x", "Map", ""),
        ("e", "Renamed sink", ""),
        ("y", "Sink", ""),
    ];
    let stages = new.map(identity).map(|VertexIdentity { id, name, topics }| {
        build_vertex(&name, 1, 1.0)
            .with(|stage| (stage.vertex.id, stage.vertex.topics) = (id, topics))
    });
    let predecessors =
        find_predecessors(&old.map(identity), &TestHarness::new("", stages).build_graph());
    assert_eq!(predecessors, [Some(0), Some(1), None, Some(4), None]);
}

#[test]
fn a_new_version_keeps_its_history_though_its_source_shows_its_topics_late() {
    let mut harness = build_two_vertex_job("", build_vertex("Calc[2]", 30, 100.0));
    harness.vertices[0].vertex.topics = vec!["orders".into()];
    harness.run_load(build_daily_load(5000.0), 3.0 * DAY);
    let [source, work] = &mut harness.vertices[..] else { unreachable!() };
    (source.vertex.id, source.vertex.name) = ("1".into(), "renamed".into());
    (work.vertex.id, work.vertex.name) = ("2".into(), "Calc[7]".into());
    let topics = std::mem::take(&mut source.vertex.topics);
    harness.restart(&harness.get_parallelism());
    harness.run_load(build_daily_load(5000.0), 2.0 * MINUTE).vertices[0].vertex.topics = topics;

    assert!(
        harness.run_load(build_daily_load(5000.0), 20.0 * MINUTE).evaluation().vertices[1]
            .forecast
            .is_some()
    );
    let rescales =
        harness.run_load(build_daily_load(5000.0), 14.0 * HOUR).rescales_since(3.0 * DAY);
    assert!(matches!(rescales[..], [rescale] if rescale.cause == Cause::Forecast), "{rescales:?}");
}
