//! The planner on real Flink, with its day compressed to a minute or so.
//!
//! A subtask of the job's vertex "work" handles 100 records a second.

use jiff::Timestamp;
use serde_json::Value;

use super::start_controller;
use crate::support::{Flink, FlinkVersion, Tidemark, get_vertex_status, wait_for};

#[test]
fn a_job_under_a_repeating_load_scales_up_before_its_peak_even_with_a_new_controller() {
    let (kubernetes, tidemark) = start_controller();
    let load = ["rate=0:40,15:280,35:40", "period=72", "keyed-ms=0"];
    let job = Flink::shared(FlinkVersion::V2_3).submit(&load);
    // The job's schedule runs from its submission.
    let submitted = job.get_details()["start-time"].as_i64().unwrap();
    let submitted = Timestamp::from_millisecond(submitted).unwrap();
    let settings = [
        ("forecast-enabled", "true"),
        ("forecast-period", "72s"),
        ("scale-down-interval", "4s"),
        ("scale-down-max-factor", "1"),
        // So short a night may or may not repay a restart, and the morning needs a small job.
        ("scale-down-min-freed-slots", "0"),
        ("restart-time", "8s"),
        ("catch-up-duration", "1m"),
        ("vertex-max-parallelism", "5"),
    ];
    kubernetes.apply(&job.build_stream_job("orders", &settings));
    let elapsed = |at: Timestamp| at.duration_since(submitted).as_secs_f64();

    // After the first day the controller is replaced, so what follows comes from stored history.
    wait_for("a day and its second peak to pass", || {
        (elapsed(Timestamp::now()) > 112.0).then_some(())
    });
    assert!(tidemark.terminate().success());
    let _successor = Tidemark::start(&kubernetes, &[]);
    wait_for("the night's scale-down", || {
        job.get_parallelism("work").filter(|&parallelism| parallelism <= 2)
    });
    wait_for("the morning's scale-up", || {
        job.get_parallelism("work").filter(|&parallelism| parallelism >= 3)
    });

    let time_of_day = elapsed(job.get_start_time()) % 72.0;
    assert!(!(15.0..45.0).contains(&time_of_day), "it grew {time_of_day} s into the day");
    kubernetes.wait_for_job("orders", "the forecast to be named as the cause", |now| {
        now["status"]["lastRescale"]["cause"] == "Forecast"
    });
}

#[test]
fn a_vertex_behind_a_window_keeps_its_parallelism_between_bursts_and_in_them() {
    let (kubernetes, _tidemark) = start_controller();
    // Every 24 s, 2,400 records keep both subtasks of "burst" saturated for 6 s.
    let shape = ["rate=0:100", "parallelism=2", "work-ms=14", "window=24", "burst-ms=5"];
    let job = Flink::shared(FlinkVersion::V1_20).submit(&shape);
    let settings = [("scale-down-interval", "5s"), ("scale-down-min-freed-slots", "0")];
    kubernetes.apply(&job.build_stream_job("orders", &settings));

    let burst = |now: &Value| get_vertex_status(now, "burst -> sink: Writer").clone();
    let wait_for_burst = |description, predicate: &dyn Fn(&Value) -> bool| {
        burst(&kubernetes.wait_for_job("orders", description, |now| {
            assert!(
                job.get_parallelism("burst -> sink: Writer")
                    .is_none_or(|parallelism| parallelism == 2)
            );
            predicate(&burst(now))
        }))
    };
    wait_for_burst("a whole period to be measured", &|burst| burst["demand"].as_f64() > Some(80.0));
    let since = Timestamp::now();
    let held = wait_for_burst("two more periods", &|burst| {
        burst["limit"] == "Bursts" && Timestamp::now().duration_since(since).as_secs() > 48
    });
    let demand = held["demand"].as_f64().unwrap();
    assert!((75.0..130.0).contains(&demand) && held["scaleDown"].is_null(), "{held}");
}
