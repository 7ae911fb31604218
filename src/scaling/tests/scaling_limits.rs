//! Rescales that would not help, or would do harm.

use super::harness::{
    DAY, EXACT_SETTINGS, HOUR, MINUTE, TestHarness, build_daily_load, build_vertex,
};
use super::planning::build_two_vertex_job;
use crate::scaling::model::{Limit, Reason, ShipStrategy};

#[test]
fn an_ineffective_scale_up_is_not_repeated_until_the_result_expires() {
    let mut harness = build_two_vertex_job(
        "",
        build_vertex("work", 10, 100.0).with(|stage| stage.external_rate_limit = 1000.0),
    );
    harness.run_constant(1500.0, 6.0 * HOUR);
    assert_eq!(
        (harness.rescales.len(), harness.get_hold_reason()),
        (1, Some(Reason::AtLimit)),
        "{:?}",
        harness.rescales
    );
    assert_eq!(harness.evaluation().vertices[1].limit, Some(Limit::Ineffective));
    assert_ne!(
        harness.run_constant(1500.0, HOUR).evaluation().vertices[1].limit,
        Some(Limit::Saturated)
    );
    assert!(harness.run_constant(1500.0, 5.0 * HOUR).rescales.len() <= 2, "{:?}", harness.rescales);

    harness.vertices[1].external_rate_limit = f64::INFINITY;
    assert_eq!(harness.run_constant(6000.0, DAY).backlog, 0.0);
}

#[test]
fn no_vertex_scales_beyond_the_throughput_of_a_bottleneck() {
    let capped = build_vertex("capped", 2, 50.0).with(|stage| stage.vertex.max_parallelism = 4);
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [build_vertex("source", 1, 100.0), capped, build_vertex("sink", 1, 40.0)],
    );
    harness.run_constant(1000.0, HOUR);
    assert_eq!((harness.get_parallelism(), harness.rescales.len()), (vec![2, 4, 5], 1));
    let limits: Vec<_> =
        harness.evaluation().vertices.iter().map(|vertex| vertex.limit.unwrap()).collect();
    assert_eq!(limits, [Limit::Bottleneck, Limit::KeyGroups, Limit::Bottleneck]);
}

#[test]
fn a_scale_down_leaves_enough_slots_for_the_state() {
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [
            build_vertex("source", 16, 100.0),
            build_vertex("keyed", 16, 100.0).with_input(ShipStrategy::Hash),
        ],
    );
    (harness.checkpoint_bytes, harness.constraints.max_state_per_slot) =
        (Some(70_000), Some(10_000.0));
    assert_eq!(harness.run_constant(100.0, 2.0 * HOUR).get_parallelism(), [1, 7]);
    assert_eq!(harness.evaluation().vertices[1].limit, Some(Limit::State));
}

#[test]
fn frozen_scale_downs_are_excluded_from_a_scale_up_and_keep_their_counted_time() {
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [build_vertex("idle", 8, 1000.0), build_vertex("work", 2, 100.0)],
    );
    harness.constraints.scale_downs_frozen = true;
    assert_eq!(
        harness.run_constant(200.0, 2.0 * HOUR).get_hold_reason(),
        Some(Reason::ScaleDownsFrozen)
    );
    assert_eq!(harness.run_constant(400.0, 5.0 * MINUTE).get_parallelism(), [8, 4]);
    (harness.constraints.scale_downs_frozen, harness.backlog) = (false, 0.0);
    assert_eq!(harness.run_constant(400.0, MINUTE).get_parallelism(), [1, 4]);
}

#[test]
fn nothing_is_rescaled_in_an_excluded_period_and_its_peak_is_provisioned_before() {
    let mut harness =
        build_two_vertex_job("excluded.periods=05:00:00-16:00:00", build_vertex("work", 30, 100.0));
    harness.run_load(build_daily_load(5000.0), 3.0 * DAY + 12.0 * HOUR);
    let excluded = |at: f64| (5.0..=16.0).contains(&(at % DAY / HOUR));
    assert!(
        harness.backlog == 0.0 && !harness.rescales.iter().any(|r| excluded(r.at)),
        "{:?}",
        harness.rescales
    );
    assert_eq!(
        harness.run_constant(20_000.0, 10.0 * MINUTE).get_hold_reason(),
        Some(Reason::ExcludedPeriod)
    );
}
