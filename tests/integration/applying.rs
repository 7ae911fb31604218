//! Rescale requests that fail or wait for a checkpoint.

use serde_json::{Value, json};

use crate::support::{
    Flink, KEYED, NO_RESCALE_SETTINGS, Proxy, Reply, SubmittedJob, TestHarness, Tidemark,
    get_ready_message, is_rescale, route_through, start_fake_job, wait_for_polls, wait_until,
};

#[test]
fn a_request_that_keeps_failing_is_abandoned_even_across_a_crash() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let (keyed, proxy) = (job.get_vertex_id(KEYED), Proxy::start(job.flink.url()));
    let rejection = Reply::Status(500, r#"{"errors": ["not now"]}"#.into());
    proxy.intercept(move |request| is_rescale(request).then(|| rejection.clone()));
    let tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&route_through(&proxy, job.build_stream_job("orders", &NO_RESCALE_SETTINGS)));
    cluster.wait_for_recommendation("orders");

    cluster.set_parallelism("orders", &keyed, 2);
    let failed = cluster
        .wait_for_job("orders", "it to give up", |j| get_ready_message(j).contains("Gave up"));
    assert!(get_ready_message(&failed).contains("not now"));
    tidemark.kill();
    let tidemark = Tidemark::start(&cluster, &[]);
    wait_for_polls(&tidemark, "RescaleFailed", 5);
    assert_eq!(proxy.server.take_requests().iter().filter(|r| is_rescale(r)).count(), 4);

    proxy.clear_fault();
    cluster.set_parallelism("orders", &keyed, 3);
    cluster.wait_for_rescale("orders", "ByHand", 3);
}

/// Makes Flink seem to have no checkpoint, or only a very old one.
fn fake_checkpoints(proxy: &Proxy, job: &SubmittedJob, any: bool) {
    let completed = any.then(|| json!({"latest_ack_timestamp": 1000, "state_size": 1000}));
    let response = json!({"counts": {"in_progress": 0}, "latest": {"completed": completed}});
    let path = format!("/jobs/{}/checkpoints", job.id);
    proxy.intercept(move |request| {
        (request.method == "GET" && request.target == path).then(|| Reply::Json(response.clone()))
    });
}

#[test]
fn a_scale_down_that_waits_for_a_checkpoint_is_withdrawn_when_load_rises() {
    let cluster = TestHarness::start();
    let job = start_fake_job(2);
    let (work, proxy) = (job.get_vertex_id("work"), Proxy::start(job.flink.url()));
    fake_checkpoints(&proxy, &job, true);
    let _tidemark = Tidemark::start(&cluster, &[]);
    let settings = [
        ("scale-down-interval", "4s"),
        ("scale-down-min-freed-slots", "0"),
        ("checkpoint-max-wait", "2s"),
        ("catch-up-duration", "0"),
        ("utilization-target", "0.7"),
    ];
    let mut stream_job = route_through(&proxy, job.build_stream_job("orders", &settings));
    stream_job["spec"]["vertices"] =
        json!([{"match": "*", "min": 2, "max": 2}, {"match": "*or*", "min": 1}]);
    cluster.apply(&stream_job);
    let waiting = cluster.wait_for_reason("orders", "CheckpointMissing");
    assert_eq!(waiting["spec"]["parallelism"][&work], 1);

    job.set_rate(130);
    cluster.wait_for_event("orders", "RescaleWithdrawn");
    let withdrawn = |job: &Value| job["spec"]["parallelism"][&work] == 2;
    cluster.wait_for_job("orders", "the spec to go back", withdrawn);
    let requests = proxy.server.take_requests();
    assert!(requests.iter().any(|request| request.method == "POST"), "no checkpoint was asked for");
    assert!(!requests.iter().any(is_rescale));
}

#[test]
fn a_scale_up_needs_some_checkpoint_but_not_a_fresh_one() {
    let cluster = TestHarness::start();
    let job = Flink::start_fake().submit(&["rate=0:150"]);
    let proxy = Proxy::start(job.flink.url());
    fake_checkpoints(&proxy, &job, false);
    let _tidemark = Tidemark::start(&cluster, &[]);
    let settings = [("checkpoint-max-wait", "2s"), ("vertex-max-parallelism", "3")];
    cluster.apply(&route_through(&proxy, job.build_stream_job("orders", &settings)));

    assert!(
        get_ready_message(&cluster.wait_for_reason("orders", "CheckpointMissing"))
            .contains("never")
    );
    let warning = cluster.wait_for_event("orders", "ScaleUpBlocked");
    assert!(warning["message"].as_str().unwrap().contains("CheckpointMissing"), "{warning}");
    assert!(!proxy.server.take_requests().iter().any(is_rescale));

    fake_checkpoints(&proxy, &job, true);
    assert_eq!(cluster.wait_for_event("orders", "StaleCheckpoint")["type"], "Warning");
    wait_until("work to scale up", || job.get_parallelism("work") > Some(1));
}
