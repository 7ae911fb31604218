//! The scale-down window's eight rules, one scenario each.

use super::harness::{EXACT_SETTINGS, HOUR, MINUTE, TestHarness, build_vertex, parse_policy};
use crate::scaling::model::{Cause, Reason, Seconds};
use crate::scaling::planner::window::{Recommendation, ScaleDownWindow};

/// What a vertex at 100 may be lowered to after each (second, recommendation).
fn compute_targets(interval: Seconds, recommendations: &[(u32, u32)]) -> Vec<Option<u32>> {
    let (mut window, mut before) = (None, 0.0);
    let compute_target = |&(second, parallelism): &(u32, u32)| {
        let at = f64::from(second);
        let next =
            Recommendation { parallelism, at, counted: at - std::mem::replace(&mut before, at) };
        window = ScaleDownWindow::advance(window.take(), 100, next, |_| None);
        window
            .as_ref()
            .filter(|open| open.get_remaining_time(interval, at) == 0.0)
            .map(|open| open.get_target(interval))
    };
    recommendations.iter().map(compute_target).collect()
}

/// One vertex at 10 whose subtasks take 10 records per second each, running at capacity.
fn build_job(settings: &str) -> TestHarness {
    let mut harness =
        TestHarness::new(&format!("{EXACT_SETTINGS} {settings}"), [build_vertex("only", 10, 10.0)]);
    harness.run_constant(100.0, 5.0 * MINUTE);
    harness
}

#[test]
fn a_vertex_goes_to_its_highest_recommendation_after_the_interval() {
    let targets = compute_targets(60.0, &[(0, 80), (10, 90), (40, 72), (59, 64), (60, 70)]);
    assert_eq!(targets, [None, None, None, None, Some(90)]);
    assert_eq!(compute_targets(60.0, &[(0, 50), (30, 60), (65, 60)]), [None, None, Some(60)]);
}

#[test]
fn a_recommendation_at_or_above_the_running_size_cancels() {
    for parallelism in [100, 170] {
        let targets = compute_targets(
            60.0,
            &[(0, 80), (10, 90), (12, parallelism), (65, 80), (124, 80), (125, 80)],
        );
        assert_eq!(targets, [None, None, None, None, None, Some(80)]);
    }
}

#[test]
fn a_high_recommendation_expires_after_the_interval() {
    let parallelisms: Vec<_> = (0..).zip([5, 8, 6, 4, 3, 3, 3, 3]).collect();
    assert_eq!(compute_targets(3.0, &parallelisms)[3..], [8, 8, 6, 4, 3].map(Some));
}

#[test]
fn the_job_drops_to_the_windows_maximum_and_not_to_its_latest_need() {
    let mut harness = build_job("");
    harness
        .run_constant(30.0, 20.0 * MINUTE)
        .run_constant(70.0, 5.0 * MINUTE)
        .run_constant(20.0, 35.0 * MINUTE);
    assert_eq!(
        (harness.get_parallelism(), harness.get_hold_reason()),
        (vec![10], Some(Reason::ScaleDownWindow))
    );
    let window = harness.evaluation().vertices[0].scale_down.clone().unwrap();
    assert_eq!((window.state.triggered_at, window.not_before), (6.0 * MINUTE, 66.0 * MINUTE));
    assert_eq!(harness.run_constant(20.0, MINUTE).get_parallelism(), [7]);
}

#[test]
fn a_scale_up_neither_includes_an_unready_scale_down_nor_clears_its_window() {
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [build_vertex("wide", 10, 100.0), build_vertex("narrow", 2, 100.0)],
    );
    harness.run_constant(150.0, 30.0 * MINUTE).run_constant(400.0, 10.0 * MINUTE);
    assert_eq!(harness.get_parallelism(), [10, 4]);
    harness.backlog = 0.0;
    harness.run_constant(390.0, 30.0 * MINUTE);
    assert_eq!(harness.get_parallelism(), [4, 4]);
    assert!(harness.rescales[1].at < 70.0 * MINUTE, "{:?}", harness.rescales);
}

#[test]
fn a_gap_is_not_counted_and_a_long_one_without_counters_starts_the_window_again() {
    let lowered_at = |gap: Seconds, restarts: bool| {
        let mut harness = build_job("");
        harness.run_constant(30.0, 30.0 * MINUTE).run_without_metrics(30.0, gap);
        if restarts {
            harness.restart(&[10]);
        }
        harness.run_constant(30.0, 2.0 * HOUR).rescales[0].at / MINUTE
    };
    assert_eq!(lowered_at(0.0, false), 66.0);
    assert_eq!(lowered_at(5.0 * MINUTE, false), 72.0);
    assert!(lowered_at(11.0 * MINUTE, false) < 35.0 + 11.0 + 60.0);
    assert!(lowered_at(11.0 * MINUTE, true) >= 35.0 + 11.0 + 60.0);
    assert!(lowered_at(61.0 * MINUTE, false) >= 35.0 + 61.0 + 60.0);
}

#[test]
fn a_peak_inside_a_gap_is_never_missed_however_long_the_interval() {
    // The minutes of the gap before the peak, of the peak, and whether the job restarts in it.
    for (quiet, peak, restarts) in
        [(0.0, 11.0, false), (0.0, 11.0, true), (40.0, 11.0, false), (6.0, 2.0, false)]
    {
        let settings = format!("{EXACT_SETTINGS} scale-down.interval=24h");
        let mut harness = TestHarness::new(&settings, [build_vertex("only", 8, 10.0)]);
        harness
            .run_constant(40.0, 23.0 * HOUR)
            .run_without_metrics(40.0, quiet * MINUTE)
            .run_without_metrics(80.0, peak * MINUTE);
        harness.run_without_metrics(40.0, MINUTE);
        if restarts {
            harness.restart(&[8]);
        }
        assert_eq!(
            harness.run_constant(40.0, 23.0 * HOUR).get_parallelism(),
            [8],
            "{quiet} {peak} {restarts}"
        );
        assert_eq!(
            harness.run_constant(40.0, 2.0 * HOUR).get_parallelism(),
            [4],
            "{quiet} {peak} {restarts}"
        );
    }
}

#[test]
fn a_restarted_controller_keeps_the_trigger_and_the_maximum() {
    let mut harness = build_job("");
    harness.run_constant(70.0, 5.0 * MINUTE).run_constant(20.0, 35.0 * MINUTE);
    let stored = harness.autoscaler.get_windows();
    harness.restart_controller(stored.clone());
    assert_eq!(harness.autoscaler.get_windows(), stored);
    harness.run_constant(20.0, 20.0 * MINUTE);
    assert_eq!(harness.get_parallelism(), [10]);
    assert_eq!(harness.run_constant(20.0, 4.0 * MINUTE).get_parallelism(), [7]);
}

#[test]
fn a_lengthened_interval_includes_an_older_maximum() {
    let mut harness = build_job("scale-down.min-freed-slots=9");
    harness.run_constant(70.0, 5.0 * MINUTE).run_constant(20.0, 90.0 * MINUTE);
    assert_eq!(harness.autoscaler.get_windows().open["only"].target, 2);
    harness.policy = parse_policy(&format!("{EXACT_SETTINGS} scale-down.interval=2h"));
    assert_eq!(harness.run_constant(20.0, 26.0 * MINUTE).get_parallelism(), [7]);
}

#[test]
fn a_clock_that_jumps_ahead_shortens_no_window() {
    let mut harness = build_job("scale-down.interval=24h");
    harness.run_constant(30.0, HOUR).now += 48.0 * HOUR;
    assert_eq!(harness.run_constant(30.0, 22.0 * HOUR).get_parallelism(), [10]);
}

#[test]
fn a_scale_down_that_frees_no_slot_waits_for_the_next_restart() {
    let settings = format!("{EXACT_SETTINGS} scale-down.min-freed-slots=1 utilization.target=0.5");
    let mut harness = TestHarness::new(
        &settings,
        [build_vertex("idle", 8, 1000.0), build_vertex("widest", 10, 10.0)],
    );
    harness.run_constant(50.0, 3.0 * HOUR);
    assert_eq!(
        (harness.get_parallelism(), harness.get_hold_reason()),
        (vec![8, 10], Some(Reason::NoSlotsFreed))
    );
    assert_eq!(harness.run_constant(90.0, 5.0 * MINUTE).get_parallelism(), [1, 18]);
    assert_eq!(harness.rescales.len(), 1);
}

#[test]
fn only_whole_task_managers_count_as_freed() {
    let mut harness = build_job("scale-down.min-freed-slots=1");
    harness.policy.slots_per_task_manager = Some(6);
    assert_eq!(
        harness.run_constant(70.0, 3.0 * HOUR).get_hold_reason(),
        Some(Reason::NoSlotsFreed)
    );
    assert_eq!(harness.run_constant(60.0, 2.0 * HOUR).get_parallelism(), [6]);
}

#[test]
fn scale_downs_alone_restart_a_job_at_most_once_an_interval() {
    let mut harness = TestHarness::new(
        EXACT_SETTINGS,
        [build_vertex("a", 10, 20.0), build_vertex("b", 10, 10.0)],
    );
    harness.run_constant(100.0, 30.0 * MINUTE).run_constant(90.0, 70.0 * MINUTE);
    assert_eq!(
        (harness.get_parallelism(), harness.get_hold_reason()),
        (vec![5, 10], Some(Reason::ScaleDownCooldown))
    );
    harness.now += HOUR;
    assert_eq!(harness.run_constant(90.0, 2.0 * HOUR).get_parallelism(), [5, 9]);
    assert!(harness.rescales[1].at - harness.rescales[0].at >= 2.0 * HOUR);
}

#[test]
fn a_small_saving_is_delayed_but_not_dropped() {
    let settings = format!("{EXACT_SETTINGS} scale-down.min-freed-slots=1 utilization.target=0.5");
    let mut harness = TestHarness::new(&settings, [build_vertex("only", 50, 10.0)]);
    assert_eq!(
        harness.run_constant(240.0, 12.0 * HOUR).get_hold_reason(),
        Some(Reason::NotWorthRestart)
    );
    assert_eq!(harness.run_constant(240.0, 240.0 * HOUR).get_parallelism(), [48]);
    assert_eq!(harness.rescales[0].cause, Cause::ScaleDown);
}

#[test]
fn utilization_min_replaces_the_restart_cost() {
    let mut harness = build_job("scale-down.min-freed-slots=1 utilization.min=0.5");
    assert_eq!(
        harness.run_constant(60.0, 48.0 * HOUR).get_hold_reason(),
        Some(Reason::NotWorthRestart)
    );
    assert_eq!(harness.run_constant(45.0, 2.0 * MINUTE).get_parallelism(), [6]);
}
