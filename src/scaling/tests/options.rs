//! The options that come from the built-in autoscaler.

use super::harness::{EXACT_SETTINGS, HOUR, MINUTE, TestHarness, build_vertex};
use crate::scaling::model::{Alignment, Limit, MemoryUse, Reason, ShipStrategy};

#[test]
fn each_alignment_mode_selects_its_own_parallelism() {
    let scale_up = |alignment, max: u32| {
        let keyed = build_vertex("keyed", 16, 10.0).with_input(ShipStrategy::Hash);
        let mut harness = TestHarness::new(EXACT_SETTINGS, [build_vertex("source", 1, 1e6), keyed]);
        (harness.policy.alignment, harness.policy.vertex_max_parallelism) = (alignment, max);
        harness.run_constant(240.0, 5.0 * MINUTE).rescales[0].parallelism[1]
    };
    let modes = [Alignment::Balanced, Alignment::EvenlySpread, Alignment::Off];
    assert_eq!(modes.map(|mode| scale_up(mode, 200)), [26, 32, 24]);
    assert_eq!(scale_up(Alignment::EvenlySpread, 30), 26);
}

#[test]
fn a_quota_trims_a_scale_up() {
    let mut harness =
        TestHarness::new(EXACT_SETTINGS, [build_vertex("a", 2, 100.0), build_vertex("b", 2, 10.0)]);
    harness.constraints.max_slots = Some(12);
    harness.run_constant(300.0, 10.0 * MINUTE);
    assert_eq!(
        (harness.get_parallelism()[1], harness.get_hold_reason()),
        (12, Some(Reason::AtLimit))
    );
    assert_eq!(harness.evaluation().vertices[1].limit, Some(Limit::Slots));
}

#[test]
fn slot_sharing_groups_share_a_quota() {
    let separate =
        build_vertex("b", 2, 10.0).with(|stage| stage.vertex.slot_group = "other".into());
    let mut harness = TestHarness::new(EXACT_SETTINGS, [build_vertex("a", 2, 10.0), separate]);
    harness.constraints.max_slots = Some(12);
    harness.run_constant(300.0, 10.0 * MINUTE);
    assert_eq!((harness.get_parallelism(), harness.rescales.len()), (vec![6, 6], 1));
    assert_eq!(harness.get_hold_reason(), Some(Reason::AtLimit));
}

#[test]
fn memory_pressure_holds_the_job_and_its_time_does_not_count() {
    let mut harness = TestHarness::new(EXACT_SETTINGS, [build_vertex("v", 10, 10.0)]);
    (harness.policy.gc_pressure_threshold, harness.policy.heap_usage_threshold) =
        (Some(0.3), Some(0.9));
    harness.memory = Some(MemoryUse { gc_pressure: Some(0.5), heap_usage: Some(0.5), bytes: None });
    assert_eq!(
        harness.run_constant(30.0, 2.0 * HOUR).get_hold_reason(),
        Some(Reason::MemoryPressure)
    );
    harness.memory = Some(MemoryUse { gc_pressure: None, heap_usage: Some(0.95), bytes: None });
    assert_eq!(harness.run_constant(30.0, MINUTE).get_hold_reason(), Some(Reason::MemoryPressure));
    harness.memory = Some(MemoryUse { gc_pressure: Some(0.1), heap_usage: Some(0.5), bytes: None });
    assert_eq!(harness.run_constant(30.0, 55.0 * MINUTE).get_parallelism(), [10]);
    assert_eq!(harness.run_constant(30.0, 10.0 * MINUTE).get_parallelism(), [3]);
}
