//! Writes that the API server refuses are reported and retried with backoff, and no job's input
//! makes one fail.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{
    KEYED, NO_RESCALE_SETTINGS, OVERRIDES, Proxy, Reply, Request, TestHarness, Tidemark,
    build_resource, find_free_port, get_ready_message, route_through, send_request, start_fake_job,
    wait_for_polls, wait_until,
};

#[test]
fn refused_writes_of_history_spec_and_status_are_reported_and_retried_with_backoff() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let port = find_free_port();
    let mut kubectl = cluster.build_command("kubectl");
    let mut kubectl =
        kubectl.args(["proxy", &format!("--port={port}")]).stdout(Stdio::null()).spawn().unwrap();
    let api_server = Proxy::start(&format!("http://127.0.0.1:{port}"));
    wait_until("kubectl proxy", || {
        send_request("GET", &format!("{}/version", api_server.url()), "").is_ok()
    });
    let kubeconfig = cluster.get_scratch_path("proxied");
    let configuration = json!({
        "current-context": "proxied",
        "clusters": [{"name": "proxied", "cluster": {"server": api_server.url()}}],
        "contexts": [{"name": "proxied", "context": {"cluster": "proxied"}}],
    });
    std::fs::write(&kubeconfig, configuration.to_string()).unwrap();
    let is_patch =
        |request: &Request, path: &str| request.method == "PATCH" && request.target.contains(path);
    let refuse = |path: &'static str, code: u16, reason: &str| {
        let status =
            json!({"status": "Failure", "code": code, "reason": reason, "message": "refused"});
        api_server.intercept(move |request| {
            is_patch(request, path).then(|| Reply::Status(code, status.to_string()))
        });
    };
    let count_patches =
        |path| api_server.server.take_requests().iter().filter(|it| is_patch(it, path)).count();

    refuse("/streamjobs/orders?", 409, "Conflict");
    let tidemark = Tidemark::start_as(&kubeconfig, &cluster, &["--set", "forecast.period=24s"]);
    cluster.apply(&job.build_stream_job("orders", &NO_RESCALE_SETTINGS));
    let held = cluster.wait_for_reason("orders", "KubernetesError");
    assert!(get_ready_message(&held).contains("conflict: cannot patch spec.parallelism"), "{held}");

    refuse("/configmaps/", 403, "Forbidden");
    assert!(
        get_ready_message(&cluster.wait_for_reason("orders", "HistoryNotStored"))
            .contains("refused")
    );
    assert_eq!(cluster.wait_for_event("orders", "HistoryNotStored")["type"], "Warning");
    count_patches("/configmaps/");
    wait_for_polls(&tidemark, "HistoryNotStored", 8);
    assert!(count_patches("/configmaps/") <= 3);

    refuse("/status", 403, "Forbidden");
    cluster.wait_for_event("orders", "StatusNotStored");
    api_server.clear_fault();
    cluster.wait_for_reason("orders", "WithinTarget");
    kubectl.kill().unwrap();
    kubectl.wait().unwrap();
}

#[test]
fn a_job_scales_whatever_its_vertex_names_hold_and_a_malformed_neighbour_is_held_alone() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let name = "work \u{7f}\u{85}\u{9f}\u{ffff}";
    let (proxy, url) = (Proxy::start(job.flink.url()), job.flink.url().to_owned());
    let path = format!("/jobs/{}", job.id);
    proxy.intercept(move |request| {
        let details =
            (request.target == path).then(|| send_request("GET", &format!("{url}{path}"), ""))?;
        Some(Reply::Status(200, details.ok()?.replace("\"forward\"", &json!(name).to_string())))
    });
    let tidemark = Tidemark::start(&cluster, &[]);
    let configuration =
        json!({OVERRIDES: {job.get_vertex_id("work"): 1, job.get_vertex_id(KEYED): {"x": 1}}});
    let spec = json!({"job": {"upgradeMode": "savepoint"}, "flinkConfiguration": configuration});
    cluster.apply(&build_resource(
        "FlinkDeployment",
        "malformed",
        json!({"tidemark.dev/mode": "auto"}),
        spec,
    ));
    assert!(
        get_ready_message(&cluster.wait_for_reason("malformed", "InvalidTarget")).contains(".x")
    );

    cluster.apply(&route_through(&proxy, job.build_stream_job("orders", &NO_RESCALE_SETTINGS)));
    cluster.wait_for_recommendation("orders");
    cluster.set_parallelism("orders", &job.get_vertex_id(KEYED), 2);
    let scaled = cluster.wait_for_rescale("orders", "ByHand", 2);
    let has_name = |vertex: &Value| vertex["fullName"] == name;
    assert!(scaled["status"]["vertices"].as_array().unwrap().iter().any(has_name));

    assert!(tidemark.terminate().success());
    let maps = cluster.get("configmaps")["items"].take();
    let has_name =
        |map: &Value| map["data"]["learned"].as_str().is_some_and(|it| it.contains(name));
    assert!(maps.as_array().unwrap().iter().any(has_name));
}
