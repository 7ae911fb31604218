//! Scheduled events, pins and the timeline.

use super::harness::{
    DAY, EXACT_SETTINGS, HOUR, MINUTE, TestHarness, build_daily_load, build_vertex, parse_policy,
};
use super::planning::build_two_vertex_job;
use crate::scaling::estimation::job_model::JobModel;
use crate::scaling::model::{Cause, Limit, ScheduledEvent, ShipStrategy, VertexRule};
use crate::scaling::planner::limits::apply_pins;

/// Runs until `end`, with the event applied before every poll as the controller does.
fn run_with_event(
    harness: &mut TestHarness,
    event: &ScheduledEvent,
    rate: impl Fn(f64) -> f64 + Copy,
    end: f64,
) {
    while harness.now < end {
        (harness.policy, harness.constraints) = (parse_policy(""), Default::default());
        event.apply(&mut harness.policy, &mut harness.constraints, 0.5, harness.now);
        harness.run_load(rate, MINUTE);
    }
}

#[test]
fn an_event_factor_is_provisioned_in_one_early_restart_and_does_not_multiply_its_own_load() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 12, 100.0));
    let (from, until) = (2.0 * DAY, 2.0 * DAY + 10.0 * HOUR);
    let event = ScheduledEvent { from, until, factor: Some(4.0), floor: None };
    // The peak starts three hours late.
    let rate = |now| if (from + 3.0 * HOUR..until).contains(&now) { 4000.0 } else { 1000.0 };
    run_with_event(&mut harness, &event, rate, until);
    let rescales = harness.rescales_since(1.5 * DAY);
    assert!(
        matches!(rescales[..], [one] if one.cause == Cause::Event && one.at < from),
        "{rescales:?}"
    );
    assert!((42..=50).contains(&harness.get_parallelism()[1]), "{:?}", harness.get_parallelism());
    run_with_event(&mut harness, &event, rate, 5.0 * DAY);
    assert!(harness.get_parallelism()[1] < 20, "{:?}", harness.rescales);
}

#[test]
fn an_event_floor_triggers_a_restart_within_the_limits_and_expires() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 12, 100.0));
    harness.vertices[0].vertex.partitions = Some(8);
    let event = ScheduledEvent {
        from: 5.0 * HOUR,
        until: 9.0 * HOUR,
        factor: None,
        floor: Some(("*".into(), 40)),
    };
    run_with_event(&mut harness, &event, |_| 1000.0, 5.0 * HOUR);
    assert_eq!(harness.get_parallelism(), [8, 40]);
    run_with_event(&mut harness, &event, |_| 1000.0, 9.9 * HOUR);
    assert_eq!(harness.rescales.len(), 1);
    run_with_event(&mut harness, &event, |_| 1000.0, 2.0 * DAY);
    assert!(harness.get_parallelism()[1] < 15, "{:?}", harness.rescales);
}

#[test]
fn event_preparation_is_staggered_and_precedes_the_event() {
    let event = ScheduledEvent { from: DAY, until: 2.0 * DAY, factor: Some(2.0), floor: None };
    let lead =
        |stagger| (DAY - event.compute_preparation_time(&parse_policy(""), stagger)) / MINUTE;
    assert_eq!([0.0, 0.5, 1.0].map(lead), [15.0, 60.0, 105.0]);
}

#[test]
fn a_pin_applies_to_forward_neighbours_and_is_not_changed() {
    let stages = [
        build_vertex("source", 1, 1e6),
        build_vertex("a", 2, 10.0),
        build_vertex("b", 2, 1e6).with_input(ShipStrategy::Forward),
    ];
    let mut harness = TestHarness::new(EXACT_SETTINGS, stages);
    harness.policy.rules =
        vec![VertexRule { pattern: "b".into(), pin: Some(5), ..VertexRule::default() }];
    assert_eq!(
        apply_pins(&harness.build_graph(), &harness.policy, &harness.get_parallelism()),
        [1, 5, 5]
    );
    assert!(harness.run_constant(100.0, HOUR).rescales.is_empty());
    assert_eq!(harness.evaluation().vertices[1].limit, Some(Limit::Pinned));

    harness.policy.rules[0].pin = Some(32768);
    let max = harness.build_graph().vertices()[2].max_parallelism;
    assert_eq!(
        apply_pins(&harness.build_graph(), &harness.policy, &harness.get_parallelism()),
        [1, max, max]
    );
}

#[test]
fn the_stored_model_reconstructs_the_timeline() {
    let mut harness = build_two_vertex_job(
        "",
        build_vertex("work", 30, 100.0).with(|stage| stage.contention = 0.004),
    );
    harness.run_load(build_daily_load(5000.0), 4.0 * DAY);
    let model = JobModel::decode(&harness.autoscaler.model().encode()).unwrap();
    let timeline = model.timeline();

    let rescales = timeline.list_rescales();
    let causes: Vec<_> = rescales.iter().map(|rescale| rescale.cause.unwrap()).collect();
    assert_eq!(causes, harness.rescales.iter().map(|rescale| rescale.cause).collect::<Vec<_>>());
    let first = rescales[0].steps.last().unwrap();
    let expected = 100.0 * f64::from(first.to) / (1.0 + 0.004 * f64::from(first.to - 1));
    assert!((first.measured.unwrap() / expected - 1.0).abs() < 0.001, "{first:?}");
    assert!(first.predicted > first.measured, "contention was not yet known: {first:?}");

    let past = timeline.build_series(&harness.policy).unwrap();
    let noon = past.points[((3.5 * DAY - past.start) / past.step) as usize][1];
    assert!(
        [noon.demand, noon.forecast].iter().all(|rate| (rate.unwrap() / 5000.0 - 1.0).abs() < 0.03),
        "{noon:?}"
    );
    let times = harness.rescales.iter().map(|rescale| rescale.at).chain([4.0 * DAY]);
    let widths =
        [30].into_iter().chain(harness.rescales.iter().map(|rescale| rescale.parallelism[1]));
    let (slot_hours, _) = times.zip(widths).fold((0.0, 0.0), |(sum, since), (at, width)| {
        (sum + f64::from(width) * (at - since) / HOUR, at)
    });
    assert!((past.slot_hours / slot_hours - 1.0).abs() < 0.01, "{} {slot_hours}", past.slot_hours);
    assert_eq!(past.slot_hours_at_peak.map(|hours| (hours / 96.0).round()), Some(70.0));
}
