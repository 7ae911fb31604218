//! Parallelism computed from rates, and the values that are never chosen.

use super::harness::{EXACT_SETTINGS, HOUR, MINUTE, TestHarness, TestVertex, build_vertex};
use crate::scaling::estimation::edge::compute_flows;
use crate::scaling::metrics::rate_tracker::Rates;
use crate::scaling::model::{Cause, Graph, Input, Lag, Limit, Reason, ShipStrategy, VertexRule};
use crate::scaling::planner::limits::{UnsafeParallelism, check_parallelism};

/// A job that has been observed for five minutes at `rate`, without applying rescales.
fn run_in_advise_mode(
    settings: &str,
    rate: f64,
    stages: impl IntoIterator<Item = TestVertex>,
) -> TestHarness {
    let mut harness = TestHarness::new(&format!("{EXACT_SETTINGS} {settings}"), stages);
    harness.advise = true;
    harness.run_constant(rate, 5.0 * MINUTE);
    harness
}

fn get_recommendations(harness: &TestHarness) -> Vec<u32> {
    harness.evaluation().vertices.iter().map(|vertex| vertex.recommended.unwrap()).collect()
}

fn get_last_recommendation(harness: &TestHarness) -> (u32, Option<Limit>) {
    let report = harness.evaluation().vertices.last().unwrap();
    (report.recommended.unwrap(), report.limit)
}

fn build_source() -> TestVertex {
    build_vertex("source", 1, 1e6)
}

fn build_partitioned_source(parallelism: u32, partitions: u32) -> TestVertex {
    build_vertex("source", parallelism, 10.0)
        .with(|s| (s.vertex.partitions, s.vertex.max_parallelism) = (Some(partitions), 720))
}

#[test]
fn parallelism_is_the_rate_divided_by_the_target_within_the_step_factors() {
    assert_eq!(
        get_last_recommendation(&run_in_advise_mode(
            "utilization.target=0.5",
            100.0,
            [build_vertex("v", 2, 20.0)]
        )),
        (10, None)
    );
    let down = run_in_advise_mode("scale-down.max-factor=0.6", 10.0, [build_vertex("v", 10, 10.0)]);
    assert_eq!(get_last_recommendation(&down), (4, Some(Limit::ScaleDownFactor)));
    let up = run_in_advise_mode("scale-up.max-factor=0.5", 200.0, [build_vertex("v", 10, 1.0)]);
    assert_eq!(get_last_recommendation(&up), (15, Some(Limit::ScaleUpFactor)));
}

#[test]
fn the_whole_graph_scales_up_in_one_step_though_the_bottleneck_hides_its_load() {
    let doubling = build_vertex("double", 1, 100.0).with(|stage| stage.selectivity = 2.0);
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [build_vertex("source", 1, 500.0), doubling, build_vertex("sink", 1, 250.0)],
    );
    assert_eq!(harness.run_constant(1000.0, 10.0 * MINUTE).get_parallelism(), [2, 10, 8]);
    assert_eq!(harness.rescales.len(), 1);
}

#[test]
fn catch_up_capacity_covers_the_backlog_and_the_restart() {
    let stages =
        [build_source().with(|stage| stage.selectivity = 2.0), build_vertex("sink", 20, 10.0)];
    let mut harness = TestHarness::new(
        &format!("{EXACT_SETTINGS} catch-up.duration=10m restart.time=2m catch-up.max-factor=10"),
        stages,
    );
    (harness.advise, harness.backlog) = (true, 15_000.0);
    harness.run_constant(150.0, 5.0 * MINUTE);
    // Twice the 150 that arrive, the 30,000 that wait and the 18,000 of the restart, in 600 s.
    assert_eq!(
        harness.evaluation().vertices[0].lag,
        Some(Lag::Known { records: 30_000.0, seconds: 200.0 })
    );
    assert_eq!(get_last_recommendation(&harness).0, (300 + 100 + 60) / 10);
}

#[test]
fn a_vertex_scales_up_only_above_max_utilization() {
    let scales_up = |capacity: f64| {
        let band = "utilization.target=0.8 utilization.min=0.7 utilization.max=0.9";
        !run_in_advise_mode(band, 700.0, [build_vertex("v", 10, capacity / 10.0)])
            .rescales
            .is_empty()
    };
    assert!(scales_up(777.0) && !scales_up(778.0));
}

#[test]
fn a_scale_up_lowers_the_largest_subtask_share() {
    assert_eq!(
        get_last_recommendation(&run_in_advise_mode(
            "",
            240.0,
            [build_source(), build_vertex("keyed", 16, 10.0).with_input(ShipStrategy::Hash)]
        ))
        .0,
        26
    );
    assert_eq!(
        get_last_recommendation(&run_in_advise_mode(
            "",
            240.0,
            [build_source(), build_vertex("unkeyed", 16, 10.0)]
        ))
        .0,
        24
    );
    assert_eq!(
        get_last_recommendation(&run_in_advise_mode(
            "",
            960.0,
            [build_partitioned_source(24, 199)]
        ))
        .0,
        100
    );
    // From 18 subtasks to 34, one still has two of the 35 partitions.
    let limited =
        run_in_advise_mode("vertex.max-parallelism=30", 250.0, [build_partitioned_source(22, 35)]);
    assert_eq!(
        (get_last_recommendation(&limited), limited.get_hold_reason()),
        ((22, Some(Limit::Maximum)), Some(Reason::AtLimit))
    );
}

#[test]
fn a_source_stops_at_its_partition_count_and_reports_the_limit() {
    let mut harness = TestHarness::new(EXACT_SETTINGS, [build_partitioned_source(2, 6)]);
    harness.run_constant(500.0, 10.0 * MINUTE);
    assert_eq!(
        (harness.get_parallelism(), get_last_recommendation(&harness).1, harness.get_hold_reason()),
        (vec![6], Some(Limit::Partitions), Some(Reason::AtLimit))
    );
    assert!(harness.evaluation().lagging);
}

#[test]
fn vertices_on_a_forward_edge_scale_as_one() {
    let stages = [
        build_source(),
        build_vertex("slow", 2, 10.0),
        build_vertex("fast", 2, 1000.0).with_input(ShipStrategy::Forward),
    ];
    let mut harness = TestHarness::new(EXACT_SETTINGS, stages);
    assert_eq!(harness.run_constant(70.0, 10.0 * MINUTE).get_parallelism(), [1, 7, 7]);
    assert_eq!(harness.run_constant(30.0, 2.0 * HOUR).get_parallelism(), [1, 3, 3]);
    harness.restart(&[1, 5, 3]);
    assert_eq!(harness.run_constant(30.0, 5.0 * MINUTE).get_parallelism(), [1, 5, 5]);
    assert_eq!(harness.rescales.last().unwrap().cause, Cause::Limits);
}

#[test]
fn a_legacy_source_and_its_forward_consumers_stay_at_one() {
    let legacy = build_source().with(|stage| stage.vertex.legacy_source = true);
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [
            legacy,
            build_vertex("tied", 1, 90.0).with_input(ShipStrategy::Forward),
            build_vertex("free", 1, 10.0),
        ],
    );
    harness.publishes_backlog = false;
    harness.run_constant(100.0, HOUR);
    assert!(
        matches!(harness.get_parallelism()[..], [1, 1, 9..=20]),
        "{:?}",
        harness.get_parallelism()
    );
    assert_eq!(harness.evaluation().vertices[1].limit, Some(Limit::NonParallel));
}

#[test]
fn a_source_without_a_backlog_metric_scales_up_under_back_pressure() {
    let mut harness = TestHarness::new("", [build_source(), build_vertex("work", 2, 10.0)]);
    harness.publishes_backlog = false;
    harness.run_constant(80.0, 4.0 * HOUR);
    assert_eq!((harness.backlog, harness.evaluation().vertices[0].lag), (0.0, Some(Lag::Unknown)));
    assert!((9..=12).contains(&harness.get_parallelism()[1]), "{:?}", harness.rescales);
}

#[test]
fn a_lagging_source_is_measured_by_throughput_and_not_by_busy_time() {
    let mut harness = TestHarness::new(
        "",
        [build_vertex("source", 2, 10.0).with(|stage| stage.reported_busy_share = 0.3)],
    );
    harness.run_constant(60.0, 12.0 * HOUR);
    assert!(
        harness.backlog == 0.0 && harness.get_parallelism()[0] >= 7 && harness.rescales.len() <= 3,
        "{:?}",
        harness.rescales
    );
}

#[test]
fn limits_alone_trigger_no_rescale() {
    let above =
        run_in_advise_mode("vertex.max-parallelism=5", 100.0, [build_vertex("v", 10, 10.0)]);
    let below =
        run_in_advise_mode("vertex.min-parallelism=20", 50.0, [build_vertex("v", 10, 10.0)]);
    assert!(above.rescales.is_empty() && below.rescales.is_empty());
}

#[test]
fn rules_match_by_name_or_id_and_one_that_matches_nothing_is_reported() {
    let sink =
        build_vertex("Sink: orders", 1, 10.0).with(|stage| stage.vertex.id = "bc76".to_owned());
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [build_source(), build_vertex("map", 1, 50.0), build_vertex("left alone", 2, 40.0), sink],
    );
    let rule = |pattern: &str| VertexRule { pattern: pattern.to_owned(), ..VertexRule::default() };
    harness.policy.rules = vec![
        VertexRule { max: Some(4), ..rule("Sink*") },
        VertexRule { max: Some(6), ..rule("BC76") },
        VertexRule { min: Some(3), ..rule("m?p") },
        VertexRule { exclude: Some(true), ..rule("left alone") },
        rule("sink*"),
    ];
    assert_eq!(harness.run_constant(100.0, 10.0 * MINUTE).get_parallelism(), [1, 3, 2, 6]);
    assert_eq!(harness.evaluation().unmatched_rules, ["sink*"]);
}

#[test]
fn a_job_without_input_may_scale_down() {
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [build_vertex("source", 4, 10.0), build_vertex("sink", 4, 10.0)],
    );
    assert_eq!(harness.run_constant(0.0, 70.0 * MINUTE).get_parallelism(), [1, 1]);
}

#[test]
fn finished_and_global_vertices_are_not_rescaled() {
    let finished = build_vertex("done", 3, 1e9).with(|stage| stage.vertex.finished = true);
    let harness = run_in_advise_mode(
        "",
        100.0,
        [build_source(), build_vertex("all", 1, 10.0).with_input(ShipStrategy::Global), finished],
    );
    assert_eq!(get_recommendations(&harness), [1, 1, 3]);
}

#[test]
fn nothing_is_lowered_on_the_path_of_a_backlog_that_is_not_draining() {
    let mut harness = TestHarness::new(
        &format!("{EXACT_SETTINGS} vertex.max-parallelism=4"),
        [build_vertex("source", 4, 1000.0), build_vertex("slow", 4, 10.0)],
    );
    assert_eq!(harness.run_constant(50.0, 3.0 * HOUR).get_parallelism(), [4, 4]);
    // The saturated vertex stays while the backlog drains.
    assert_eq!(harness.run_constant(10.0, 10.0 * MINUTE).get_parallelism(), [1, 4]);
    assert_eq!(get_last_recommendation(&harness), (4, Some(Limit::Saturated)));
}

#[test]
fn nothing_is_rescaled_while_the_job_stabilizes_or_its_counters_are_stale() {
    let mut harness = TestHarness::new(
        &format!("{EXACT_SETTINGS} stabilization.interval=10m"),
        [build_vertex("v", 1, 10.0)],
    );
    assert_eq!(
        harness.run_constant(50.0, 9.0 * MINUTE).get_hold_reason(),
        Some(Reason::Stabilizing)
    );
    assert_eq!(harness.run_constant(50.0, 15.0 * MINUTE).get_parallelism(), [5]);
    harness.now += 5.0 * MINUTE;
    harness.poll();
    assert_eq!(harness.get_hold_reason(), Some(Reason::MetricsMissing));
}

#[test]
fn each_edge_of_a_branching_graph_has_its_own_flow() {
    // 0 feeds 2 and 3; 1 feeds only 3; 3 is broadcast to 4.
    let inputs: [&[usize]; 5] = [&[], &[], &[0], &[0, 1], &[3]];
    let vertices = inputs.map(|from| {
        let inputs =
            from.iter().map(|&from| Input { from, ship_strategy: ShipStrategy::Other }).collect();
        build_vertex("v", 1, 1.0).with(|stage| stage.vertex.inputs = inputs).vertex
    });
    let rates = [(100.0, 100.0), (10.0, 20.0), (30.0, 0.0), (90.0, 9.0), (27.0, 0.0)];
    let rates = rates.map(|(input, output)| Rates { input, output, ..Rates::default() });
    let flows = compute_flows(&Graph::new(vertices.into()).unwrap(), &rates);
    let ratios: Vec<f64> = flows.iter().flatten().map(|flow| flow.ratio().unwrap()).collect();
    assert_eq!(ratios, [0.3, 0.7, 2.0, 0.3]);
}

#[test]
fn manual_parallelism_is_checked_by_the_same_guards() {
    let legacy = build_source().with(|stage| stage.vertex.legacy_source = true);
    let graph = TestHarness::new(
        "",
        [
            legacy,
            build_vertex("a", 2, 1.0),
            build_vertex("b", 2, 1.0).with_input(ShipStrategy::Forward),
        ],
    )
    .build_graph();
    assert_eq!(check_parallelism(&graph, &[1, 9, 9]), Ok(()));
    let hazard = graph.vertices()[0].find_restriction().unwrap().describe();
    assert_eq!(
        check_parallelism(&graph, &[2, 2, 2]),
        Err(UnsafeParallelism::NonParallel("source".into(), hazard))
    );
    assert_eq!(
        check_parallelism(&graph, &[1, 2, 3]),
        Err(UnsafeParallelism::Forward("a".into(), "b".into()))
    );
    assert_eq!(
        check_parallelism(&graph, &[1, 129, 129]),
        Err(UnsafeParallelism::KeyGroups("a".into(), 128))
    );
    let graph = TestHarness::new("", [build_partitioned_source(2, 6)]).build_graph();
    assert_eq!(
        check_parallelism(&graph, &[7]),
        Err(UnsafeParallelism::Partitions("source".into(), 6))
    );
}
