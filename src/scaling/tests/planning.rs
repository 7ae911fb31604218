//! The planner at default settings.

use super::harness::{DAY, HOUR, MINUTE, TestHarness, TestVertex, build_daily_load, build_vertex};
use crate::scaling::model::{Cause, Limit, ShipStrategy};

pub fn build_two_vertex_job(settings: &str, work: TestVertex) -> TestHarness {
    let mut harness = TestHarness::new(settings, [build_vertex("source", 4, 5000.0), work]);
    harness.downtime = 30.0;
    harness
}

/// The longest lag, in seconds, over `seconds` of a load.
fn measure_max_lag(
    harness: &mut TestHarness,
    rate: impl Fn(f64) -> f64 + Copy,
    seconds: f64,
) -> f64 {
    let lags = (0..(seconds / MINUTE) as u32)
        .map(|_| harness.run_load(rate, MINUTE).backlog / rate(harness.now));
    lags.fold(0.0, f64::max)
}

#[test]
fn a_daily_cycle_is_met_with_one_step_up_ahead_of_the_peak_and_one_down() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 30, 100.0));
    harness.run_load(build_daily_load(5000.0), 3.0 * DAY);
    assert!(measure_max_lag(&mut harness, build_daily_load(5000.0), 2.0 * DAY) <= 30.0);
    let causes: Vec<_> =
        harness.rescales_since(3.0 * DAY).iter().map(|rescale| rescale.cause).collect();
    assert_eq!(causes, [Cause::Forecast, Cause::ScaleDown, Cause::Forecast, Cause::ScaleDown]);
}

#[test]
fn with_an_interval_of_a_day_the_job_settles_at_its_peak() {
    let mut harness =
        build_two_vertex_job("scale-down.interval=24h", build_vertex("work", 100, 100.0));
    harness.run_load(build_daily_load(5000.0), 14.0 * DAY);
    assert!(
        harness.rescales.len() <= 2 && (52..=60).contains(&harness.get_parallelism()[1]),
        "{:?}",
        harness.rescales
    );
}

#[test]
fn a_first_day_ramp_needs_few_scale_ups_and_causes_little_lag() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 20, 100.0));
    assert!(measure_max_lag(&mut harness, build_daily_load(5000.0), 12.0 * HOUR) <= 60.0);
    assert!(harness.rescales.len() <= 3, "{:?}", harness.rescales);
}

#[test]
fn a_surge_is_met_within_minutes_in_one_step() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 12, 100.0));
    harness.run_constant(1000.0, 2.0 * DAY);
    assert!(measure_max_lag(&mut harness, |_| 4000.0, 12.0 * HOUR) <= 150.0);
    let rescales = harness.rescales_since(2.0 * DAY);
    assert!(rescales[0].at <= 2.0 * DAY + 2.0 * MINUTE && rescales[0].cause == Cause::Overloaded);
    assert!(rescales[1..].iter().all(|rescale| rescale.cause == Cause::ScaleDown), "{rescales:?}");
}

#[test]
fn a_vertex_that_slows_down_scales_up_immediately_and_stays_up() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 12, 100.0));
    harness.run_constant(1000.0, DAY).vertices[1].subtask_rate = 40.0;
    assert!(measure_max_lag(&mut harness, |_| 1000.0, DAY) <= 180.0);
    assert!(harness.rescales_since(DAY).len() <= 2, "{:?}", harness.rescales);
}

#[test]
fn parallelism_accounts_for_a_hot_key_and_contention() {
    let hot = build_vertex("work", 8, 100.0)
        .with_input(ShipStrategy::Hash)
        .with(|stage| stage.hot_share = 0.04);
    let contended = build_vertex("work", 8, 100.0).with(|stage| stage.contention = 0.02);
    for work in [hot, contended] {
        let mut harness = build_two_vertex_job("", work);
        harness.run_load(build_daily_load(1500.0), 3.0 * DAY);
        assert!(measure_max_lag(&mut harness, build_daily_load(1500.0), DAY) <= 30.0);
        assert_eq!(harness.rescales_since(3.0 * DAY).len(), 2, "{:?}", harness.rescales);
    }
}

#[test]
fn scale_ups_stop_where_a_hot_key_makes_them_ineffective() {
    let mut harness = build_two_vertex_job(
        "",
        build_vertex("work", 2, 100.0)
            .with_input(ShipStrategy::Hash)
            .with(|stage| stage.hot_share = 0.5),
    );
    harness.run_constant(400.0, 6.0 * HOUR);
    assert!(
        harness.rescales.len() <= 2 && harness.get_parallelism()[1] < 12,
        "{:?}",
        harness.rescales
    );
    assert_eq!(harness.evaluation().vertices[1].limit, Some(Limit::HotKey));
}

#[test]
fn a_large_scale_down_stays_near_a_measured_parallelism() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 100, 100.0));
    harness.run_constant(550.0, 4.0 * HOUR);
    let parallelisms: Vec<u32> =
        harness.rescales.iter().map(|rescale| rescale.parallelism[1]).collect();
    assert_eq!(parallelisms, [40, 7]);
    harness.restart(&[1, 100]);
    assert_eq!(harness.run_constant(550.0, 70.0 * MINUTE).get_parallelism()[1], 7);
}

#[test]
fn a_restart_is_estimated_from_the_checkpoint_until_one_has_been_timed() {
    let restart_time = |bytes| {
        let mut harness = build_two_vertex_job("", build_vertex("work", 10, 100.0));
        harness.checkpoint_bytes = bytes;
        harness.run_constant(800.0, 10.0 * MINUTE).evaluation().restart_time
    };
    assert_eq!([Some(0), Some(100_000_000_000), None].map(restart_time), [10.0, 410.0, 60.0]);

    let mut harness = build_two_vertex_job("", build_vertex("work", 10, 100.0));
    harness.downtime = 200.0;
    assert_eq!(harness.run_constant(2000.0, 20.0 * MINUTE).evaluation().restart_time, 200.0);
}

#[test]
fn the_forecast_fills_a_gap_in_a_scale_down_window() {
    let mut harness = build_two_vertex_job(
        "scale-down.interval=24h scale-down.min-freed-slots=90",
        build_vertex("work", 100, 100.0),
    );
    let before =
        harness.run_load(build_daily_load(5000.0), 3.0 * DAY).autoscaler.get_windows().open["work"]
            .clone();
    let after = harness
        .run_without_metrics(1500.0, 2.0 * HOUR)
        .run_load(build_daily_load(5000.0), 5.0 * MINUTE)
        .autoscaler
        .get_windows();
    assert_eq!(after.open["work"].triggered_at, before.triggered_at);
}
