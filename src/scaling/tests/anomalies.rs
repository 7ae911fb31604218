//! Outages, backfills, spikes and bursts, at default settings.

use super::harness::{DAY, HOUR, MINUTE, TestHarness, build_daily_load, build_vertex};
use super::planning::build_two_vertex_job;
use crate::scaling::model::{Limit, Reason};

/// A job that has run at a constant rate for two days.
fn build_steady_job() -> TestHarness {
    let mut harness = build_two_vertex_job("", build_vertex("work", 12, 100.0));
    harness.run_constant(1000.0, 2.0 * DAY).rescales.clear();
    harness
}

fn get_peak_parallelism(harness: &TestHarness) -> u32 {
    harness.rescales.iter().map(|rescale| rescale.parallelism[1]).max().unwrap()
}

#[test]
fn an_input_drop_is_an_outage_for_a_bounded_time_that_is_not_counted() {
    let mut harness = build_steady_job();
    assert_eq!(
        harness.run_constant(0.0, 3.9 * HOUR).get_hold_reason(),
        Some(Reason::SuspectedOutage)
    );
    assert!(harness.run_constant(0.0, HOUR).rescales.is_empty());
    assert!(
        harness.run_constant(0.0, 24.0 * HOUR).get_parallelism()[1] < 6,
        "{:?}",
        harness.rescales
    );
}

#[test]
fn recovery_from_an_outage_scales_up_by_a_bounded_factor() {
    let mut harness = build_steady_job();
    harness
        .run_constant(0.0, 3.0 * HOUR)
        .run_constant(19_000.0, 10.0 * MINUTE)
        .run_constant(1000.0, 12.0 * HOUR);
    assert!(
        (18..=26).contains(&get_peak_parallelism(&harness)) && harness.backlog == 0.0,
        "{:?}",
        harness.rescales
    );
    assert!(harness.run_constant(1000.0, 2.0 * DAY).rescales_since(3.0 * DAY).is_empty());
}

#[test]
fn a_backfill_scales_up_once_reports_its_end_and_is_excluded_from_the_forecast() {
    let mut harness = build_steady_job();
    harness.backlog = 30e6;
    let drained_at = harness.run_constant(1000.0, HOUR).evaluation().drained_at.unwrap();
    assert!(
        harness.rescales.len() == 1 && (18..=26).contains(&get_peak_parallelism(&harness)),
        "{:?}",
        harness.rescales
    );
    assert!(harness.run_constant(1000.0, drained_at - harness.now - 2.0 * MINUTE).backlog > 0.0);
    assert_eq!(harness.run_constant(1000.0, 3.0 * MINUTE).backlog, 0.0);
    assert!(
        harness.run_constant(1000.0, 3.0 * DAY).rescales.len() == 2
            && harness.get_parallelism()[1] <= 13,
        "{:?}",
        harness.rescales
    );
}

#[test]
fn a_one_off_spike_is_not_expected_again() {
    for day in [0.0, 1.0, 4.0] {
        let mut harness = build_two_vertex_job("", build_vertex("work", 60, 100.0));
        let spike = day * DAY + 12.0 * HOUR;
        harness
            .run_load(build_daily_load(5000.0), spike)
            .run_constant(15_000.0, 25.0 * MINUTE)
            .run_load(build_daily_load(5000.0), 9.0 * DAY);
        let later = harness.rescales_since(spike + 12.0 * HOUR);
        assert!(later.iter().all(|rescale| rescale.parallelism[1] <= 70), "day {day}: {later:?}");
    }
}

/// An hourly window whose results take its consumer five minutes.
fn build_windowed_job(settings: &str) -> TestHarness {
    let mut harness = TestHarness::new(
        settings,
        [
            build_vertex("source", 2, 700.0),
            build_vertex("window", 4, 350.0),
            build_vertex("after", 12, 1000.0),
        ],
    );
    harness.burst_period = Some(HOUR);
    harness
}

#[test]
fn a_vertex_behind_a_window_is_not_rescaled_between_or_during_bursts() {
    for interval in ["10m", "1h"] {
        let mut harness = build_windowed_job(&format!("scale-down.interval={interval}"));
        harness.run_constant(1000.0, 30.0 * HOUR + 40.0 * MINUTE);
        assert!(harness.rescales.is_empty(), "{:?}", harness.rescales);
        let after = &harness.evaluation().vertices[2];
        assert_eq!(
            (after.limit, after.demand.map(f64::round)),
            (Some(Limit::Bursts), Some(1000.0))
        );
    }
}

#[test]
fn a_burst_at_the_start_of_observation_causes_no_scale_up() {
    let mut harness = build_windowed_job("");
    harness.vertices[2].subtask_rate = 400.0;
    harness.vertices[0].subtask_rate = 2000.0;
    harness.vertices[1].subtask_rate = 1000.0;
    harness.run_without_metrics(1000.0, 5.0 * HOUR).run_constant(1000.0, 5.0 * HOUR);
    assert!(harness.rescales.is_empty(), "{:?}", harness.rescales);
}

#[test]
fn a_long_first_burst_after_a_restart_causes_no_scale_up() {
    let mut harness = build_windowed_job("metrics.window=2m stabilization.interval=1m");
    harness.run_constant(1000.0, 59.0 * MINUTE).restart(&[2, 4, 12]);
    assert!(harness.run_constant(1000.0, 3.0 * HOUR).rescales.is_empty(), "{:?}", harness.rescales);
}

#[test]
fn a_metrics_gap_between_bursts_does_not_inflate_the_demand_behind_a_window() {
    let mut harness = build_windowed_job("");
    harness
        .run_constant(1000.0, 5.5 * HOUR)
        .run_without_metrics(1000.0, 20.0 * MINUTE)
        .run_constant(1000.0, 50.0 * MINUTE);
    assert_eq!(harness.evaluation().vertices[2].demand.map(f64::round), Some(1000.0));
}

#[test]
fn a_job_with_bursts_still_scales_up_with_its_input() {
    let mut harness = build_windowed_job("");
    harness.run_constant(1000.0, 5.0 * HOUR).run_constant(2500.0, 5.9 * HOUR);
    assert!(harness.backlog == 0.0 && harness.get_parallelism()[1] >= 8, "{:?}", harness.rescales);
}

#[test]
fn a_vertex_without_input_is_scaled_down_after_a_day() {
    let filter = build_vertex("filter", 2, 1000.0).with(|stage| stage.selectivity = 0.0);
    let mut harness = TestHarness::new("", [filter, build_vertex("dead letters", 10, 1000.0)]);
    assert_eq!(harness.run_constant(1500.0, DAY).get_parallelism(), [2, 10]);
    assert_eq!(harness.run_constant(1500.0, 8.0 * HOUR).get_parallelism(), [2, 2]);
}
