//! The stored form of the job model.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::Value;

use super::harness::{DAY, HOUR, MINUTE, build_daily_load, build_vertex};
use super::planning::build_two_vertex_job;
use super::window_properties::build_seeded_config;
use crate::scaling::autoscaler::Autoscaler;
use crate::scaling::estimation::job_model::{JobModel, JobModelError};
use crate::scaling::model::{Cause, ScaleDownWindows};

#[test]
fn a_restarted_controller_still_scales_up_ahead_of_the_peak() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 30, 100.0));
    harness
        .run_load(build_daily_load(5000.0), 3.0 * DAY)
        .restart_controller(ScaleDownWindows::default());
    let rescales =
        harness.run_load(build_daily_load(5000.0), 14.0 * HOUR).rescales_since(3.0 * DAY);
    assert!(matches!(rescales[..], [rescale] if rescale.cause == Cause::Forecast), "{rescales:?}");
}

#[test]
fn a_stored_history_gives_its_forecast_and_capacity() {
    let text = include_str!("two-days.json").trim();
    let model = JobModel::decode(text).unwrap();
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let (stored, reencoded) = (json(text), json(&model.encode()));
    assert_eq!(
        reencoded["vertices"][0]["demand"]["history"],
        stored["vertices"][0]["demand"]["history"]
    );

    let mut harness = build_two_vertex_job("", build_vertex("work", 30, 100.0));
    (harness.autoscaler, harness.now) =
        (Autoscaler::new(ScaleDownWindows::default(), model), 2.0 * DAY);
    let evaluation = harness.run_load(build_daily_load(5000.0), 4.0 * MINUTE).evaluation();
    let (forecast, capacity) =
        (evaluation.vertices[1].forecast.unwrap(), evaluation.vertices[1].capacity.unwrap());
    assert!((forecast / 1500.0 - 1.0).abs() < 0.05 && capacity.round() == 3000.0, "{evaluation:?}");
    assert_eq!(evaluation.restart_time, 30.0);
}

#[test]
fn another_version_and_corrupt_json_are_rejected() {
    assert!(matches!(
        JobModel::decode(r#"{"version":2,"vertices":7}"#),
        Err(JobModelError::Version(2))
    ));
    for text in ["", "{}", r#"{"version":1}"#, r#"{"version":1,"vertices":[{"id""#] {
        assert!(matches!(JobModel::decode(text), Err(JobModelError::Corrupt(_))), "{text}");
    }
}

#[test]
fn the_stored_form_fits_a_config_map_however_many_sources_there_are() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 12, 100.0));
    let mut model = harness.run_constant(1000.0, 15.0 * DAY).autoscaler.model().clone();
    assert!(model.encode().len() < 12_000);
    model.vertices = vec![model.vertices[0].clone(); 300];
    let text = model.encode();
    let bucket_count =
        JobModel::decode(&text).unwrap().vertices[299].demand.as_ref().unwrap().history.len();
    assert!(
        text.len() <= 900_000 && bucket_count > 400,
        "{} bytes, {bucket_count} buckets",
        text.len()
    );
}

#[test]
fn the_model_is_written_hourly_and_after_a_rescale() {
    let mut harness = build_two_vertex_job("", build_vertex("work", 12, 100.0));
    harness.run_constant(1000.0, 30.0 * MINUTE);
    let due = |harness: &super::harness::TestHarness, now| {
        harness.autoscaler.model().needs_write(0.0, now, &harness.policy)
    };
    assert!(!due(&harness, harness.now) && due(&harness, HOUR));
    harness.run_constant(3000.0, 10.0 * MINUTE);
    assert!(due(&harness, harness.now));
}

proptest! {
    #![proptest_config(build_seeded_config(300))]

    /// Anyone who may edit ConfigMaps can change what is stored.
    #[test]
    fn extreme_stored_numbers_cause_no_unsafe_parallelism(
        edits in prop::collection::vec((any::<Index>(), select(&["0", "-1", "1e300", "-1e300", "4294967295", "1e-300"][..])), 1..6),
    ) {
        let mut stored: Value = serde_json::from_str(include_str!("two-days.json")).unwrap();
        let mut fields = collect_numbers(&mut stored);
        for (at, number) in edits {
            **at.get_mut(&mut fields) = number.parse().unwrap();
        }
        let Ok(model) = JobModel::decode(&stored.to_string()) else { return Ok(()) };
        let mut harness = build_two_vertex_job("", build_vertex("work", 30, 100.0));
        (harness.autoscaler, harness.now) = (Autoscaler::new(ScaleDownWindows::default(), model), 2.0 * DAY);
        harness.run_load(build_daily_load(5000.0), 30.0 * MINUTE);
        prop_assert!(harness.get_parallelism()[1] >= 30, "{:?}", harness.rescales);
        prop_assert!(JobModel::decode(&harness.autoscaler.model().encode()).is_ok());
    }
}

/// Every number, apart from the history's buckets.
fn collect_numbers(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Object(fields) => fields.values_mut().flat_map(collect_numbers).collect(),
        Value::Array(items) => {
            let short = items.len() < 20;
            items.iter_mut().filter(|_| short).flat_map(collect_numbers).collect()
        }
        Value::Number(_) => vec![value],
        _ => Vec::new(),
    }
}
