//! Scale-up, the scale-down window and scale-down, on both versions of Flink.
//!
//! A subtask of the job's vertex "work" handles 100 records a second, so 60 at the target below.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::start_controller;
use crate::support::{
    Flink, FlinkVersion, Proxy, Tidemark, get_vertex_status, on_both_versions, wait_for,
};

const INTERVAL: SignedDuration = SignedDuration::from_secs(60);

/// Records a second that need 4, 3 and 1 subtasks. A loaded machine makes a job look busier, so
/// each is at the low end of its range, apart from the peak, which the limit holds at 4.
const PEAK_RATE: u32 = 260;
const MEDIUM_RATE: u32 = 135;
const LOW_RATE: u32 = 20;

const SCALING_SETTINGS: [(&str, &str); 6] = [
    ("utilization-target", "0.6"),
    ("utilization-min", "0.5"),
    ("utilization-max", "0.75"),
    ("vertex-max-parallelism", "4"),
    ("catch-up-duration", "0"),
    ("scale-down-max-factor", "1"),
];

on_both_versions!(
    a_job_scales_up_keeps_its_window_through_a_crash_and_scales_down_to_its_peak,
    a_source_without_a_backlog_metric_scales_up_under_back_pressure,
    a_batch_job_is_skipped,
);

fn get_work_status(stream_job: &Value) -> &Value {
    get_vertex_status(stream_job, "work")
}

fn get_window(stream_job: &Value) -> &Value {
    &get_work_status(stream_job)["scaleDown"]
}

fn get_counted_seconds(stream_job: &Value) -> f64 {
    get_window(stream_job)["countedSeconds"].as_f64().unwrap_or(0.0)
}

fn a_job_scales_up_keeps_its_window_through_a_crash_and_scales_down_to_its_peak(
    version: FlinkVersion,
) {
    let (kubernetes, tidemark) = start_controller();
    let rate = format!("rate=0:{LOW_RATE}");
    let job = Flink::shared(version).submit(&[&rate, "keyed-ms=0", "legacy=true"]);
    let interval = format!("{}s", INTERVAL.as_secs());
    let settings = [SCALING_SETTINGS.as_slice(), &[("scale-down-interval", &interval)]].concat();
    kubernetes.apply(&job.build_stream_job("orders", &settings));
    // Every probe of the running job also checks what must never happen to it.
    let check_parallelism = || {
        let parallelisms = job.wait_until_running();
        assert_eq!(
            parallelisms["forward"], parallelisms["work"],
            "the ends of a FORWARD edge differ"
        );
        assert_eq!((parallelisms["Source: legacy"], parallelisms["drop: Writer"]), (1, 1));
        parallelisms["work"]
    };
    let wait_for_status = |description, predicate: &dyn Fn(&Value) -> bool| {
        kubernetes.wait_for_job("orders", description, |now| {
            check_parallelism();
            predicate(now)
        })
    };

    wait_for_status("the quiet job to be evaluated", &|now| {
        get_work_status(now)["recommended"] == 1
    });
    assert_eq!(check_parallelism(), 1);

    job.set_rate(PEAK_RATE);
    wait_for_status("the job to scale up", &|now| get_work_status(now)["parallelism"] == 4);
    assert_eq!(check_parallelism(), 4);
    let grown_at = job.get_start_time();

    job.set_rate(MEDIUM_RATE);
    wait_for_status("a window to open", &|now| {
        get_window(now)["target"] == 3 && get_counted_seconds(now) >= 5.0
    });
    job.set_rate(LOW_RATE);
    wait_for_status("the need to fall further", &|now| get_work_status(now)["recommended"] == 1);

    tidemark.kill();
    let stored = kubernetes.get("streamjob/orders");
    let triggered_at = &get_window(&stored)["triggeredAt"];
    assert_eq!(get_window(&stored)["target"], 3);
    assert_eq!(
        (check_parallelism(), job.get_start_time()),
        (4, grown_at),
        "it restarted inside the window"
    );
    let _successor = Tidemark::start(&kubernetes, &[]);

    let mut latest = stored.clone();
    let shrunk_to = wait_for("the job to scale down", || {
        let now = kubernetes.get("streamjob/orders");
        if get_window(&now)["from"] == 4 {
            assert_eq!(&get_window(&now)["triggeredAt"], triggered_at, "the window started again");
            assert!(
                get_counted_seconds(&now) >= get_counted_seconds(&latest),
                "the window lost counted time"
            );
            latest = now;
        }
        Some(check_parallelism()).filter(|&parallelism| parallelism != 4)
    });
    assert!(
        get_counted_seconds(&latest) > get_counted_seconds(&stored),
        "the successor did not carry the window on"
    );
    assert_eq!((shrunk_to, get_work_status(&latest)["recommended"].as_u64()), (3, Some(1)));
    let triggered_at: Timestamp = serde_json::from_value(triggered_at.clone()).unwrap();
    assert!(job.get_start_time() >= triggered_at + INTERVAL, "the scale-down was early");

    let settled = wait_for_status("the rescale to be confirmed", &|now| {
        get_work_status(now)["parallelism"] == 3 && now["status"]["rescale"].is_null()
    });
    assert_eq!(settled["spec"]["parallelism"][job.get_vertex_id("work")], 3);
    assert_eq!(settled["status"]["lastRescale"]["cause"], "ScaleDown");
}

fn a_source_without_a_backlog_metric_scales_up_under_back_pressure(version: FlinkVersion) {
    let (kubernetes, _tidemark) = start_controller();
    let job = Flink::shared(version).submit(&[&format!("rate=0:{PEAK_RATE}"), "pending=false"]);
    kubernetes.apply(&job.build_stream_job("orders", &SCALING_SETTINGS));

    // What the source reads is only what gets through, so nothing shows how much is waiting.
    let grown = kubernetes.wait_for_job("orders", "the job to outgrow its input", |now| {
        let has_lag = !get_vertex_status(now, "Source: log")["lag"].is_null();
        get_work_status(now)["parallelism"].as_u64() >= Some(3) && has_lag
    });
    assert_eq!(get_vertex_status(&grown, "Source: log")["lag"], json!({"state": "Unknown"}));
    assert!(job.wait_until_running()["work"] >= 3);
}

fn a_batch_job_is_skipped(version: FlinkVersion) {
    let (kubernetes, _tidemark) = start_controller();
    let job = Flink::shared(version).submit(&["batch=true", "limit=1000000"]);
    let proxy = Proxy::start(job.flink.url());
    let mut manifest = job.build_stream_job("nightly", &SCALING_SETTINGS);
    manifest["spec"]["flink"]["url"] = proxy.url().into();
    kubernetes.apply(&manifest);

    let held = kubernetes.wait_for_reason("nightly", "BatchJob");
    assert_eq!(held["spec"]["parallelism"], Value::Null);
    let requests = proxy.server.take_requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.method == "GET"));
    assert!(!["FAILED", "CANCELED"].contains(&job.get_details()["state"].as_str().unwrap()));
}
