//! Groups, diagnoses, and the bound that writers set on a scale-down.

use strum::IntoEnumIterator;

use super::harness::{EXACT_SETTINGS, HOUR, MINUTE, TestHarness, TestVertex, build_vertex};
use crate::scaling::model::FindingKind;
use crate::scaling::model::FindingKind::*;
use crate::scaling::model::{Cause, Limit, Packing, Reason, ShipStrategy, VertexRule};

fn build_source() -> TestVertex {
    build_vertex("source", 1, 1e6).with(|stage| stage.vertex.slot_group = "own".into())
}

fn build_keyed_vertex(name: &str, parallelism: u32, speed: f64) -> TestVertex {
    build_vertex(name, parallelism, speed).with_input(ShipStrategy::Hash)
}

fn build_hudi_vertices() -> [TestVertex; 3] {
    [
        build_source(),
        build_keyed_vertex("bucket_assigner", 2, 1000.0),
        build_keyed_vertex("stream_write: lake.t", 4, 100.0),
    ]
}

fn build_advise_harness(stages: impl IntoIterator<Item = TestVertex>) -> TestHarness {
    let mut harness = TestHarness::new(EXACT_SETTINGS, stages);
    harness.advise = true;
    harness
}

fn get_finding_kinds(harness: &TestHarness, v: usize) -> Vec<FindingKind> {
    harness.evaluation().vertices[v].findings.iter().map(|finding| finding.kind).collect()
}

fn finding_contains(harness: &TestHarness, v: usize, text: &str) -> bool {
    harness.evaluation().vertices[v].findings[0].message.contains(text)
}

fn build_group_rule(pattern: &str, name: &str) -> VertexRule {
    VertexRule { pattern: pattern.into(), group: Some(name.into()), ..VertexRule::default() }
}

#[test]
fn an_assigner_and_its_writer_are_aligned_and_then_scale_together() {
    let mut harness = TestHarness::new(EXACT_SETTINGS, build_hudi_vertices());
    harness.run_constant(350.0, 10.0 * MINUTE);
    assert_eq!(
        (harness.get_parallelism(), harness.rescales.len(), harness.rescales[0].cause),
        (vec![1, 4, 4], 1, Cause::Limits)
    );
    assert_eq!(harness.run_constant(750.0, 30.0 * MINUTE).get_parallelism(), [1, 8, 8]);
    assert_eq!(harness.run_constant(150.0, 4.0 * HOUR).get_parallelism(), [1, 2, 2]);
    assert!(
        harness.rescales.iter().all(|rescale| rescale.parallelism[1] == rescale.parallelism[2])
    );
}

#[test]
fn writers_idle_due_to_too_few_assigners_are_reported_only_as_a_mismatch() {
    let mut stages = build_hudi_vertices();
    (stages[2].keys, stages[2].vertex.max_parallelism) = (2, 256);
    let mut harness = build_advise_harness(stages);
    harness.run_constant(190.0, 10.0 * MINUTE);
    assert_eq!(get_finding_kinds(&harness, 2), [GroupMismatch, MaxParallelismMismatch]);
    assert_eq!(harness.rescales.last().unwrap().parallelism, [1, 4, 4]);
}

#[test]
fn groups_are_declared_or_declined_and_none_is_aligned_past_a_limit() {
    let parallelisms = |stages: [TestVertex; 3], rules: Vec<VertexRule>| {
        let mut harness = TestHarness::new(EXACT_SETTINGS, stages);
        harness.policy.rules = rules;
        (
            harness.run_constant(350.0, 10.0 * MINUTE).get_parallelism(),
            get_finding_kinds(&harness, 1),
        )
    };
    let plain = || {
        [
            build_source(),
            build_keyed_vertex("route", 2, 1000.0),
            build_keyed_vertex("write", 4, 100.0),
        ]
    };
    assert_eq!(parallelisms(plain(), vec![]), (vec![1, 2, 4], vec![]));
    assert_eq!(
        parallelisms(plain(), vec![build_group_rule("route", "a"), build_group_rule("write", "a")])
            .0,
        [1, 4, 4]
    );
    let misspelt = vec![build_group_rule("route", "a"), build_group_rule("write", "A")];
    assert_eq!(parallelisms(plain(), misspelt), (vec![1, 2, 4], vec![GroupMismatch]));
    assert_eq!(
        parallelisms(build_hudi_vertices(), vec![build_group_rule("stream_write*", "")]),
        (vec![1, 2, 4], vec![])
    );

    let mut narrow = build_hudi_vertices();
    narrow[1].vertex.max_parallelism = 2;
    assert_eq!(
        parallelisms(narrow, vec![]),
        (vec![1, 2, 4], vec![GroupMismatch, MaxParallelismMismatch])
    );
}

#[test]
fn a_hot_key_stops_scale_ups_within_two_rescales_at_any_share() {
    for share in [0.15, 0.3, 0.6, 0.9] {
        let hot = build_keyed_vertex("hot", 1, 100.0).with(|stage| stage.hot_share = share);
        let mut harness = TestHarness::new("", [build_source(), hot]);
        for hour in 0..6 {
            harness.vertices[1].hot_share = share * if hour % 2 == 0 { 1.0 } else { 0.95 };
            harness.run_constant(130.0 / share, HOUR);
        }
        assert!((1..=2).contains(&harness.rescales.len()), "{share}: {:?}", harness.rescales);
        assert_eq!(harness.evaluation().vertices[1].limit, Some(Limit::HotKey), "{share}");
        assert_eq!(get_finding_kinds(&harness, 1), [HotKey]);
        assert!(finding_contains(&harness, 1, "Subtask 1 gets"));
    }
}

#[test]
fn a_hot_key_is_reported_only_once_it_matters() {
    let mut harness = build_advise_harness([
        build_source(),
        build_keyed_vertex("hot", 4, 100.0).with(|stage| stage.hot_share = 0.5),
    ]);
    assert_eq!(get_finding_kinds(harness.run_constant(20.0, 10.0 * MINUTE), 1), []);
    assert_eq!(get_finding_kinds(harness.run_constant(120.0, 10.0 * MINUTE), 1), [HotKey]);
    assert_eq!(get_finding_kinds(harness.run_constant(70.0, 10.0 * MINUTE), 1), [HotKey]);
}

#[test]
fn a_vertex_with_too_few_keys_is_not_scaled_up() {
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [build_source(), build_keyed_vertex("few", 8, 100.0).with(|stage| stage.keys = 5)],
    );
    harness.run_constant(600.0, HOUR);
    assert_eq!(
        (harness.get_parallelism(), harness.get_hold_reason()),
        (vec![1, 8], Some(Reason::AtLimit))
    );
    assert_eq!(harness.evaluation().vertices[1].limit, Some(Limit::TooFewKeys));
    assert_eq!(get_finding_kinds(&harness, 1), [TooFewKeys]);
    assert!(finding_contains(&harness, 1, "3 of its 8"));
}

#[test]
fn uneven_key_groups_are_not_reported_as_a_hot_key() {
    let mut harness = build_advise_harness([
        build_source(),
        build_keyed_vertex("uneven", 100, 100.0),
        build_keyed_vertex("even", 64, 100.0),
    ]);
    harness.run_constant(6000.0, 10.0 * MINUTE);
    assert_eq!(
        [get_finding_kinds(&harness, 1), get_finding_kinds(&harness, 2)],
        [vec![UnevenKeyGroups], vec![]]
    );
    assert!(finding_contains(&harness, 1, "64 or 128"));
}

#[test]
fn a_source_has_too_few_partitions_for_its_subtasks_or_for_its_load() {
    for (parallelism, rate, expected) in
        [(4, 100.0, &[TooFewPartitions][..]), (3, 400.0, &[TooFewPartitions]), (3, 250.0, &[])]
    {
        let mut harness = build_advise_harness([build_vertex("source", parallelism, 100.0)
            .with(|stage| stage.vertex.partitions = Some(3))]);
        assert_eq!(
            get_finding_kinds(harness.run_constant(rate, 10.0 * MINUTE), 0),
            expected,
            "{parallelism} at {rate}"
        );
    }
}

#[test]
fn an_ineffective_scale_up_without_skew_indicates_an_external_system() {
    let sink = build_keyed_vertex("sink", 4, 100.0).with(|stage| stage.external_rate_limit = 400.0);
    let mut harness = TestHarness::new("", [build_source(), sink]);
    assert_eq!(get_finding_kinds(harness.run_constant(600.0, 2.0 * HOUR), 1), [SlowExternalSystem]);
}

#[test]
fn only_a_rebalance_between_equal_and_even_vertices_is_called_needless() {
    let evaluate = |ship, parallelism, hot_share| {
        let producer =
            build_keyed_vertex("parse", 4, 1000.0).with(|stage| stage.hot_share = hot_share);
        let mut harness = build_advise_harness([
            build_source(),
            producer,
            build_vertex("write", parallelism, 1000.0).with_input(ship),
        ]);
        harness.run_constant(1024.0, 10.0 * MINUTE);
        harness
    };
    let needless = evaluate(ShipStrategy::Rebalance, 4, 0.0);
    assert_eq!(get_finding_kinds(&needless, 2), [NeedlessRebalance]);
    assert!(finding_contains(&needless, 2, "100 KiB/s"));
    assert_eq!(
        get_finding_kinds(&evaluate(ShipStrategy::Custom, 4, 0.0), 2),
        [NonParallelOperator]
    );
    for (ship, parallelism, hot_share) in [
        (ShipStrategy::Hash, 4, 0.0),
        (ShipStrategy::Rebalance, 3, 0.0),
        (ShipStrategy::Rebalance, 4, 0.3),
    ] {
        assert_eq!(get_finding_kinds(&evaluate(ship, parallelism, hot_share), 2), [], "{ship:?}");
    }
}

#[test]
fn a_scale_down_does_not_pack_more_writers_into_a_heap_than_it_holds() {
    for (max_writers, parallelisms, reason) in
        [(2, [16, 4], Reason::WritersWouldNotFit), (4, [4, 4], Reason::WithinTarget)]
    {
        let mut harness = TestHarness::new(
            EXACT_SETTINGS,
            [build_vertex("source", 16, 100.0), build_vertex("orc", 4, 100.0)],
        );
        harness.constraints.packing =
            Some(Packing { writers: vec![1], slots_per_task_manager: 4, max_writers });
        harness.run_constant(390.0, 3.0 * HOUR);
        assert_eq!(
            (harness.get_parallelism(), harness.get_hold_reason()),
            (parallelisms.into(), Some(reason))
        );
    }
}

#[test]
fn the_manual_documents_every_finding_kind() {
    for kind in FindingKind::iter().map(<&str>::from) {
        assert!(include_str!("../../../docs/skew.md").contains(&format!("| `{kind}` |")), "{kind}");
    }
}
