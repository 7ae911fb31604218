//! Vertices that must keep their parallelism, and the limits that a rollback leaves.

use std::sync::Arc;

use super::harness::{EXACT_SETTINGS, HOUR, MINUTE, TestHarness, TestVertex, build_vertex};
use crate::rescale::convergence::inherit_parallelism;
use crate::rescale::verification::AvoidedRange;
use crate::scaling::model::{
    FindingKind, Limit, Reason, ShipStrategy, VertexRule, match_operators,
};
use crate::scaling::planner::limits::{
    UnsafeParallelism, apply_declarations, apply_pins, check_parallelism,
};

const COMMITTER: &str = "Calc[2] -> StreamingFileWriter -> PartitionCommitter -> end: Writer";

/// Matches the operator names of a chain, as the Flink client does.
fn build_harness(settings: &str, stages: impl IntoIterator<Item = TestVertex>) -> TestHarness {
    let mut harness = TestHarness::new(&format!("{EXACT_SETTINGS} {settings}"), stages);
    let mut producer: Option<String> = None;
    for TestVertex { vertex, .. } in &mut harness.vertices {
        vertex.operator_rule = match_operators(&vertex.name, "", producer.as_deref().as_slice());
        producer = Some(vertex.name.clone());
    }
    harness
}

fn build_opaque_source(parallelism: u32, speed: f64) -> TestVertex {
    build_vertex("poll", parallelism, speed).with(|stage| stage.vertex.lacks_lag_metrics = true)
}

fn build_rule(pattern: &str) -> VertexRule {
    VertexRule { pattern: pattern.into(), ..VertexRule::default() }
}

fn get_finding(harness: &TestHarness, index: usize) -> Option<&str> {
    let mut findings = harness.evaluation().vertices[index].findings.iter();
    Some(&findings.find(|finding| finding.kind == FindingKind::NonParallelOperator)?.message)
}

#[test]
fn an_overloaded_chain_with_a_committer_or_coordinator_stays_at_one() {
    for name in [
        COMMITTER,
        "Calc[2] -> streaming-writer -> compact-coordinator",
        "Writer : orders -> Global Committer : orders -> end: Writer",
        "Writer : orders -> Compact Coordinator: orders",
        "lake-IcebergStreamWriter -> lake-IcebergFilesCommitter",
        "stream_write: orders -> (compact_plan_generate, Sink: clean_commits)",
        "compact_task -> Sink: compact_commit",
    ] {
        let mut harness =
            build_harness("", [build_vertex("source", 1, 1e6), build_vertex(name, 1, 100.0)]);
        assert_eq!(harness.run_constant(300.0, 10.0 * MINUTE).get_parallelism(), [1, 1], "{name}");
        assert_eq!(harness.get_hold_reason(), Some(Reason::AtLimit), "{name}");
        assert!(get_finding(&harness, 1).unwrap().contains("To unchain it"), "{name}");
    }
}

#[test]
fn similar_names_are_not_restricted() {
    for name in ["orders: Writer -> orders: Committer", "last_compact_commit", "fraud-Monitor"] {
        let mut harness =
            build_harness("", [build_vertex("source", 1, 1e6), build_vertex(name, 1, 100.0)]);
        assert_eq!(harness.run_constant(300.0, 10.0 * MINUTE).get_parallelism(), [1, 3], "{name}");
        assert_eq!(get_finding(&harness, 1), None, "{name}");
    }
}

#[test]
fn a_committer_with_max_parallelism_one_is_reported_only_if_it_binds_another_vertex() {
    for (ship, is_reported) in [(ShipStrategy::Forward, true), (ShipStrategy::Rebalance, false)] {
        let committer = build_vertex("PartitionCommitter", 1, 1e6).with_input(ship);
        let committer = committer.with(|stage| stage.vertex.max_parallelism = 1);
        let mut harness = build_harness("", [build_vertex("source", 1, 1e6), committer]);
        assert_eq!(get_finding(harness.run_constant(10.0, 5.0 * MINUTE), 1).is_some(), is_reported);
    }
}

#[test]
fn an_always_busy_source_stays_at_one_while_its_consumer_scales_down() {
    // At 20 records per second, one subtask is busy all the time.
    let monitor = build_vertex("Source: orders-Monitor", 1, 20.0);
    let reader = build_vertex("orders-Reader", 8, 10.0).with_input(ShipStrategy::Custom);
    for stages in [[build_opaque_source(1, 20.0), build_vertex("work", 8, 10.0)], [monitor, reader]]
    {
        let mut harness = build_harness("scale-down.interval=10m", stages);
        harness.publishes_backlog = false;
        assert_eq!(harness.run_constant(20.0, HOUR).get_parallelism(), [1, 2]);
        assert_eq!(
            (harness.rescales.len(), harness.get_hold_reason()),
            (1, Some(Reason::WithinTarget))
        );
        assert!(!harness.evaluation().lagging && get_finding(&harness, 0).is_some());
    }
}

#[test]
fn the_consumer_of_an_opaque_source_still_scales_up() {
    let mut harness =
        build_harness("", [build_opaque_source(1, 1e6), build_vertex("work", 1, 100.0)]);
    harness.publishes_backlog = false;
    assert!(harness.run_constant(300.0, 20.0 * MINUTE).get_parallelism()[1] >= 3);
}

#[test]
fn declared_splits_or_rescalable_let_an_opaque_source_scale() {
    for rule in [
        VertexRule { splits: Some(4), ..build_rule("poll") },
        VertexRule { rescalable: Some(true), max: Some(4), ..build_rule("poll") },
    ] {
        let mut harness = build_harness("", [build_opaque_source(1, 10.0)]);
        (harness.publishes_backlog, harness.policy.rules) = (false, vec![rule]);
        assert_eq!(harness.run_constant(100.0, HOUR).get_parallelism(), [4]);
        assert_eq!(get_finding(&harness, 0), None);
    }
}

#[test]
fn an_opaque_source_is_not_lowered_to_one_because_it_could_not_be_raised_again() {
    let mut harness = build_harness("scale-down.interval=10m", [build_opaque_source(8, 100.0)]);
    harness.publishes_backlog = false;
    assert_eq!(harness.run_constant(10.0, HOUR).get_parallelism(), [2]);
    assert_eq!(harness.evaluation().vertices[0].limit, Some(Limit::UnknownSplits));
}

#[test]
fn the_consumer_of_a_custom_partitioner_is_neither_lowered_nor_raised() {
    let held = ["split_reader", "PostPartition -> Sink Writer: doris", "map -> bucket_write: t"];
    let exempt = ["bucket_write: t", "[vertex-1]Writer : t"];
    for name in held.into_iter().chain(exempt) {
        for (rate, needed) in [(100.0, 1), (800.0, 8)] {
            let consumer = build_vertex(name, 4, 100.0).with_input(ShipStrategy::Custom);
            let mut harness =
                build_harness("scale-down.interval=10m", [build_vertex("in", 1, 1e6), consumer]);
            let expected = if held.contains(&name) { 4 } else { needed };
            assert_eq!(harness.run_constant(rate, HOUR).get_parallelism()[1], expected, "{name}");
            assert_eq!(get_finding(&harness, 1).is_some(), held.contains(&name), "{name}");
        }
    }
}

#[test]
fn the_setting_makes_a_vertex_rescalable_unless_a_rule_says_otherwise() {
    let id = "a".repeat(32);
    for (rescalable, expected) in [(None, 8), (Some(false), 4)] {
        let consumer = build_vertex("work", 4, 100.0).with_input(ShipStrategy::Custom);
        let consumer = consumer.with(|stage| stage.vertex.id.clone_from(&id));
        let setting = format!("vertex.rescalable.ids={id}");
        let mut harness = build_harness(&setting, [build_vertex("source", 1, 1e6), consumer]);
        harness.policy.rules.push(VertexRule { rescalable, ..build_rule("work") });
        assert_eq!(harness.run_constant(800.0, 10.0 * MINUTE).get_parallelism()[1], expected);
    }
}

#[test]
fn edits_pins_and_inherited_parallelism_obey_the_restrictions() {
    let mut harness = build_harness(
        "",
        [
            build_opaque_source(1, 1.0),
            build_vertex("split_reader", 4, 1.0).with_input(ShipStrategy::Custom),
            build_vertex("tied", 4, 1.0).with_input(ShipStrategy::Forward),
            build_vertex("total", 1, 1.0).with_input(ShipStrategy::Global),
            build_vertex(COMMITTER, 1, 1.0),
        ],
    );
    let (graph, running) = (harness.build_graph(), harness.get_parallelism());
    for parallelisms in
        [[2, 4, 4, 1, 1], [1, 3, 3, 1, 1], [1, 5, 5, 1, 1], [1, 4, 4, 2, 1], [1, 4, 4, 1, 2]]
    {
        let result = check_parallelism(&graph, &parallelisms);
        assert!(
            matches!(result, Err(UnsafeParallelism::NonParallel(..))),
            "{parallelisms:?}: {result:?}"
        );
    }
    for pin in [1, 9] {
        harness.policy.rules = vec![VertexRule { pin: Some(pin), ..build_rule("*") }];
        assert_eq!(apply_pins(&graph, &harness.policy, &running), running);
    }
    assert_eq!(inherit_parallelism(&graph, &[Some(9); 5]), graph.map_parallelism(&running));

    harness.policy.rules[0].rescalable = Some(true);
    let allowed = apply_declarations(&Arc::new(graph), &harness.policy);
    assert_eq!(apply_pins(&allowed, &harness.policy, &running), [9; 5]);
}

#[test]
fn a_committer_that_already_runs_in_parallel_can_be_lowered_manually() {
    let graph = build_harness("", [build_vertex(COMMITTER, 3, 1.0)]).build_graph();
    assert_eq!(check_parallelism(&graph, &[1]), Ok(()));
}

#[test]
fn a_group_does_not_align_a_restricted_member() {
    let assigner = build_vertex("bucket_assigner", 4, 1e6).with_input(ShipStrategy::Hash);
    let writer = build_vertex("stream_write: t -> compact_plan_generate", 1, 1e6)
        .with_input(ShipStrategy::Hash);
    let mut harness = build_harness("", [build_vertex("source", 1, 1e6), assigner, writer]);
    assert_eq!(harness.build_graph().groups()[0].blocker, Some(2));
    assert_eq!(harness.run_constant(100.0, 10.0 * MINUTE).get_parallelism(), [1, 4, 1]);
}

#[test]
fn the_users_limits_hold_after_a_rollback() {
    // Rolled back to 8: from 4 if `was_scale_down`, else from 16.
    for (was_scale_down, (min, max), rate, expected) in [
        (true, (Some(12), None), 100.0, 12),
        (true, (None, Some(6)), 100.0, 6),
        (true, (Some(2), None), 100.0, 8),
        (false, (Some(12), None), 2000.0, 12),
        (false, (None, Some(20)), 2000.0, 8),
    ] {
        for is_setting in [false, true] {
            let mut harness =
                build_harness("", [build_vertex("source", 1, 1e6), build_vertex("work", 8, 100.0)]);
            let mut avoided = AvoidedRange { until: HOUR, ..AvoidedRange::default() };
            let parallelisms = if was_scale_down { &mut avoided.below } else { &mut avoided.above };
            parallelisms.insert("work".into(), 8);
            if is_setting {
                harness.policy.vertex_min_parallelism = min.unwrap_or(1);
                harness.policy.vertex_max_parallelism = max.unwrap_or(200);
            } else {
                harness.policy.rules.push(VertexRule { min, max, ..build_rule("work") });
            }
            let rules = avoided.build_rules(&harness.build_graph(), 0.0);
            harness.policy.rules.extend(rules);
            harness.advise = true;
            let report = &harness.run_constant(rate, 10.0 * MINUTE).evaluation().vertices[1];
            assert_eq!(report.recommended, Some(expected), "min {min:?}, max {max:?}");
        }
    }
}
