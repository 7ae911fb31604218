//! Each fault holds one job with a reason of its own, and loses nothing.

use serde_json::Value;

use crate::support::{
    KEYED, NO_RESCALE_SETTINGS, Proxy, Reply, TestHarness, Tidemark, get_condition,
    get_ready_message, get_vertex_status, route_through, start_fake_job, sum_metric, wait_for,
    wait_for_polls, wait_until,
};

fn get_window(job: &Value) -> &Value {
    &get_vertex_status(job, KEYED)["scaleDown"]
}

#[test]
fn a_window_survives_every_fault_and_a_crash_during_one() {
    let cluster = TestHarness::start();
    let job = start_fake_job(2);
    let (started, proxy) = (job.get_start_time(), Proxy::start(job.flink.url()));
    let tidemark = Tidemark::start(&cluster, &["--set", "flink.rest-client.timeout=3s"]);
    cluster.apply(&route_through(&proxy, job.build_stream_job("orders", &NO_RESCALE_SETTINGS)));
    let open = |job: &Value| {
        get_window(job).is_object() && get_condition(job, "Ready")["reason"] == "ScaleDownWindow"
    };
    let first = cluster.wait_for_job("orders", "a window", open);
    let assert_same_window = |job: &Value| {
        assert_eq!(get_window(job)["triggeredAt"], get_window(&first)["triggeredAt"]);
        assert!(
            get_window(job)["countedSeconds"].as_f64()
                >= get_window(&first)["countedSeconds"].as_f64()
        );
        assert_eq!(job["spec"], first["spec"]);
    };
    let wait_for_hold = |reason: &str| {
        let job = cluster.wait_for_reason("orders", reason);
        assert_eq!(get_condition(&job, "Ready")["status"], "False");
        assert_eq!(get_condition(&job, "ScalingActive")["status"], "False");
        assert_same_window(&job);
        job
    };

    for (fault, reason) in [
        (Reply::Status(500, r#"{"errors": ["out of heap"]}"#.into()), "FlinkError"),
        (Reply::Hang, "FlinkSlow"),
        (Reply::Cut, "FlinkUnreachable"),
    ] {
        proxy.fail(fault);
        wait_for_hold(reason);
        assert_eq!(cluster.wait_for_event("orders", reason)["type"], "Warning");
    }
    wait_for_polls(&tidemark, "FlinkUnreachable", 3);
    assert_eq!(cluster.list_events("orders", "FlinkUnreachable").len(), 1);

    let (mut restarting, path) = (job.get_details(), format!("/jobs/{}", job.id));
    restarting["state"] = "RESTARTING".into();
    proxy.intercept(move |request| {
        (request.target == path).then(|| Reply::Json(restarting.clone()))
    });
    assert_eq!(get_condition(&wait_for_hold("JobRestarting"), "Reconciling")["status"], "True");

    cluster.set_annotation("streamjob/orders", "scale-down-interval=24");
    let invalid = wait_for_hold("InvalidSettings");
    assert!(get_ready_message(&invalid).contains("tidemark.dev/scale-down-interval"));
    assert_eq!(get_condition(&invalid, "Stalled")["status"], "True");

    tidemark.kill();
    proxy.clear_fault();
    let _tidemark = Tidemark::start(&cluster, &[]);
    cluster.set_annotation("streamjob/orders", "scale-down-intervall=1h");
    let names_the_nearest = "the nearest is tidemark.dev/scale-down-interval";
    assert_same_window(
        &cluster
            .wait_for_job("orders", "a hint", |j| get_ready_message(j).contains(names_the_nearest)),
    );
    wait_until("an event with the hint", || {
        let events = cluster.list_events("orders", "InvalidSettings");
        events.iter().any(|event| event["message"].as_str().unwrap().contains(names_the_nearest))
    });

    cluster.set_annotation("streamjob/orders", "scale-down-intervall-");
    cluster.set_annotation("streamjob/orders", "scale-down-interval=1h");
    let recovered = cluster.wait_for_job("orders", "the window again", open);
    assert_same_window(&recovered);
    assert!(get_condition(&recovered, "Stalled").is_null());
    assert_eq!(job.get_start_time(), started);
}

#[test]
fn a_hung_flink_delays_no_other_job_and_no_shutdown() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let proxy = Proxy::start(job.flink.url());
    proxy.fail(Reply::Hang);
    let tidemark = Tidemark::start(&cluster, &[]);
    // Longer than a test waits for anything.
    let long_timeout = [("flink-rest-client-timeout", "5m")];
    for number in 0..8 {
        cluster.apply(&route_through(
            &proxy,
            job.build_stream_job(&format!("hung-{number}"), &long_timeout),
        ));
    }
    let mut hanging = 0;
    wait_until("all of them to hang", || {
        hanging += proxy.server.take_requests().len();
        hanging >= 8
    });

    cluster.apply(&job.build_stream_job("orders", &NO_RESCALE_SETTINGS));
    cluster.wait_for_recommendation("orders");
    assert_eq!(sum_metric(&tidemark, "tidemark_polls_total{reason=\"FlinkSlow\""), 0.0);
    assert!(tidemark.terminate().success());
}

#[test]
fn history_is_stored_at_shutdown_and_an_unreadable_one_is_kept_and_lowers_nothing() {
    let cluster = TestHarness::start();
    let job = start_fake_job(2);
    let tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&job.build_stream_job("orders", &NO_RESCALE_SETTINGS));
    let stream_job = cluster.wait_for_recommendation("orders");
    assert!(tidemark.terminate().success());

    let stored = wait_for("the history", || {
        let maps = cluster.get("configmaps")["items"].as_array().cloned()?;
        maps.into_iter().find(|map| map["data"]["learned"].is_string())
    });
    assert_eq!(stored["metadata"]["ownerReferences"][0]["uid"], stream_job["metadata"]["uid"]);
    tidemark::scaling::JobModel::decode(stored["data"]["learned"].as_str().unwrap()).unwrap();

    let map = format!("configmap/{}", stored["metadata"]["name"].as_str().unwrap());
    let newer = r#"{"version": 999, "content": {}}"#;
    cluster.patch(&map, serde_json::json!({"data": {"learned": newer}}));
    cluster.set_annotation("streamjob/orders", "scale-down-interval=0");
    cluster.set_annotation("streamjob/orders", "scale-down-min-freed-slots=0");
    let tidemark = Tidemark::start(&cluster, &[]);
    cluster.wait_for_reason("orders", "HistoryUnreadable");
    cluster.wait_for_recommendation("orders");
    wait_for_polls(&tidemark, "HistoryUnreadable", 10);
    assert!(tidemark.terminate().success());
    assert_eq!(cluster.get(&map)["data"]["learned"], newer);
    assert_eq!(job.get_parallelism(KEYED), Some(2));

    let tidemark = Tidemark::start(&cluster, &[]);
    wait_for_polls(&tidemark, "HistoryUnreadable", 1);
    cluster.kubectl(&["delete", &map]);
    cluster.wait_for_rescale("orders", "ScaleDown", 1);
}
