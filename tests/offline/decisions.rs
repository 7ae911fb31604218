//! What the core decides for whole workloads, in the job model.

use std::path::Path;

use tidemark::settings::{SettingLayers, Settings};
use tidemark::simulate::{self, Scenario, Scores, SimulationResult};

const DAY: u64 = 86_400;

fn simulate_scenario(file: &str, settings: &[(&str, &str)]) -> SimulationResult {
    let fleet = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let settings = Settings::resolve(&SettingLayers { fleet, ..SettingLayers::default() }).unwrap();
    let scenario = Scenario::load(&Path::new("examples/scenarios").join(file)).unwrap();
    simulate::simulate(&scenario, &settings, |_, _| {}).unwrap()
}

#[test]
fn sources_that_peak_at_different_hours_cause_no_restart_once_each_peak_has_been_met() {
    let a_day = ("scale-down.interval", "24h");
    let flat = [a_day, ("forecast.enabled", "false"), ("utilization.target", "0.7")];
    let list_reasons_after_first_day = |settings| {
        let decisions = simulate_scenario("three-peaks.yaml", settings).decisions;
        assert!(
            decisions.iter().any(|decision| decision.time <= DAY),
            "no rescale on the first day"
        );
        let later = decisions.into_iter().filter(|decision| decision.time > DAY);
        later.map(|decision| decision.reason).collect::<Vec<_>>()
    };
    assert_eq!(list_reasons_after_first_day(&flat), [""; 0]);
    // The planner gives back the extra margin of its first day, once.
    let planned = [a_day];
    assert_eq!(list_reasons_after_first_day(&planned), ["ScaleDown"]);
}

#[test]
fn a_daily_cycle_takes_under_half_the_built_in_autoscalers_restarts_on_fewer_slots() {
    let row = ["contention", "incumbent-default", "1h"];
    let built_in_scores = Scores::read_baseline(Path::new("examples/scenarios/incumbent.csv"), row);
    let (scores, built_in_scores) =
        (simulate_scenario("contention.yaml", &[]).scores, built_in_scores.unwrap().unwrap());
    assert!(2 * scores.rescales < built_in_scores.rescales, "{scores:?}");
    assert!(scores.late_60s_minutes < built_in_scores.late_60s_minutes, "{scores:?}");
    assert!(scores.slot_hours < built_in_scores.slot_hours, "{scores:?}");
}

#[test]
fn short_bursts_every_two_hours_are_not_followed_up_and_down() {
    let decisions = simulate_scenario("batch-bursts.yaml", &[]).decisions;
    assert!(!decisions.is_empty());
    assert!(
        decisions.iter().filter(|decision| decision.time > DAY / 2).count() <= 4,
        "{decisions:#?}"
    );
}
