//! The scale-down window against a reference model that keeps every recommendation.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::harness::{EXACT_SETTINGS, MINUTE, TestHarness, build_vertex, parse_policy};
use crate::scaling::model::{Cause, ScaleDownWindows, Seconds};
use crate::scaling::planner::window::{Recommendation, ScaleDownWindow};

const RUNNING: u32 = 12;

pub fn build_seeded_config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(36535),
        failure_persistence: None,
        ..Default::default()
    }
}

#[derive(Clone, Debug)]
struct WindowStep {
    parallelism: u32,
    counted: Seconds,
    gap: Seconds,
    crash: bool,
}

fn generate_steps() -> impl Strategy<Value = Vec<WindowStep>> {
    let parallelism = prop_oneof![40 => 1..RUNNING, 1 => RUNNING..RUNNING + 3];
    let gap = prop_oneof![30 => Just(0), 3 => 1..600, 1 => 590..2000];
    let step = (parallelism, 1..200, gap, prop::bool::weighted(0.05)).prop_map(
        |(parallelism, counted, gap, crash)| WindowStep {
            parallelism,
            counted: f64::from(counted),
            gap: f64::from(gap),
            crash,
        },
    );
    prop::collection::vec(step, 1..200)
}

/// Every recommendation since the trigger, with the counted time at which it came.
#[derive(Default)]
struct ReferenceWindow(Vec<(Seconds, u32)>);

impl ReferenceWindow {
    fn compute_target(&mut self, step: &WindowStep, interval: Seconds) -> Option<u32> {
        if step.parallelism >= RUNNING || step.gap > 600.0 {
            self.0.clear();
        }
        if step.parallelism >= RUNNING {
            return None;
        }
        let counted = self.0.last().map_or(0.0, |(before, _)| before + step.counted);
        self.0.push((counted, step.parallelism));
        let last_interval = self.0.iter().filter(|(at, _)| counted - at <= interval);
        last_interval.map(|&(_, parallelism)| parallelism).max().filter(|_| counted >= interval)
    }
}

/// Applies `steps` to a scale-down window and to the reference, and returns both targets for each.
fn run_both_models(
    steps: &[WindowStep],
    interval: Seconds,
    crashes: bool,
) -> Vec<(Option<u32>, Option<u32>)> {
    let policy = parse_policy(&format!("scale-down.interval={interval}s"));
    let (mut reference, mut window, mut stored, mut at) =
        (ReferenceWindow::default(), None, ScaleDownWindows::default(), 0.0);
    let compute_targets = |step: &WindowStep| {
        if crashes && step.crash {
            window = stored.open.get("v").map(ScaleDownWindow::restore);
        }
        at += step.gap + step.counted;
        let next = Recommendation { parallelism: step.parallelism, at, counted: step.counted };
        window = ScaleDownWindow::advance(window.take(), RUNNING, next, |_| None);
        let open = window.iter().map(|open| ("v".to_owned(), open.to_state(interval))).collect();
        let windows = ScaleDownWindows { open, last_scale_down_at: None };
        if windows.needs_write(&stored, &policy) {
            stored = windows;
        }
        let ready = window.as_ref().filter(|open| open.get_remaining_time(interval, at) == 0.0);
        (ready.map(|open| open.get_target(interval)), reference.compute_target(step, interval))
    };
    steps.iter().map(compute_targets).collect()
}

proptest! {
    #![proptest_config(build_seeded_config(1000))]

    #[test]
    fn the_window_matches_the_reference_model(steps in generate_steps(), interval in 0..5000) {
        for (window, reference) in run_both_models(&steps, f64::from(interval), false) {
            prop_assert_eq!(window, reference);
        }
    }

    #[test]
    fn crashes_only_delay_a_scale_down_or_leave_it_higher(steps in generate_steps(), interval in 0..5000) {
        for (window, reference) in run_both_models(&steps, f64::from(interval), true) {
            prop_assert!(window.is_none() || (reference.is_some() && window >= reference), "{window:?} {reference:?}");
        }
    }
}

proptest! {
    #![proptest_config(build_seeded_config(60))]

    /// The externally observable rules, with the planner on or off.
    #[test]
    fn a_whole_job_keeps_the_rules(
        loads in prop::collection::vec((10..2000, 1..90, 0..12), 5..25),
        parallelisms in prop::array::uniform3(1_u32..40),
        planner in any::<bool>(),
    ) {
        let interval = 40.0 * MINUTE;
        let settings = format!("{} scale-down.interval=40m", if planner { "" } else { EXACT_SETTINGS });
        let stages = [build_vertex("a", parallelisms[0], 300.0), build_vertex("b", parallelisms[1], 50.0), build_vertex("c", parallelisms[2], 120.0)];
        let mut harness = TestHarness::new(&settings, stages);
        harness.downtime = 70.0;
        // For each vertex: its recommendations since its last rescale or cancellation.
        let mut lower: [Vec<(Seconds, u32)>; 3] = Default::default();
        let mut lowered_alone_at = f64::NEG_INFINITY;
        for (rate, minutes, fault) in loads {
            match fault {
                0 => { harness.run_without_metrics(f64::from(rate), 3.0 * MINUTE); }
                1 => { harness.restart_controller(harness.autoscaler.get_windows()); }
                _ => {}
            }
            for _ in 0..minutes {
                let (before, rescales) = (harness.get_parallelism(), harness.rescales.len());
                harness.last_evaluation = None;
                let now = harness.run_constant(f64::from(rate), MINUTE).now;
                let Some(evaluation) = &harness.last_evaluation else { continue };
                for (v, parallelism) in harness.get_parallelism().into_iter().enumerate() {
                    let report = &evaluation.vertices[v];
                    match (&report.scale_down, report.recommended) {
                        (None, _) => lower[v].clear(),
                        (Some(open), Some(parallelism)) if open.state.observed_at == now => lower[v].push((now, parallelism)),
                        _ => {}
                    }
                    if parallelism < before[v] {
                        prop_assert!(now - lower[v][0].0 >= interval);
                        prop_assert!(lower[v].iter().all(|&(at, recommended)| now - at > interval || parallelism >= recommended));
                    }
                    if parallelism != before[v] {
                        lower[v].clear();
                    }
                }
                if harness.rescales.get(rescales).is_some_and(|rescale| rescale.cause == Cause::ScaleDown) {
                    prop_assert!(now - std::mem::replace(&mut lowered_alone_at, now) >= interval);
                    prop_assert!(!planner || harness.get_parallelism().iter().max() < before.iter().max());
                }
            }
        }
    }
}
