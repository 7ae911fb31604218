//! From `spec.parallelism` to the running job, in place.

use serde_json::json;

use crate::support::{
    Flink, FlinkVersion, KEYED, NO_RESCALE_SETTINGS, Proxy, TestHarness, Tidemark,
    get_ready_message, get_vertex_status, is_rescale, on_both_versions, rescale_externally,
    route_through, submit_idle_job, sum_metric, wait_for_polls,
};

on_both_versions!(a_parallelism_is_applied_adopted_when_raised_and_restored_when_it_falls);

fn a_parallelism_is_applied_adopted_when_raised_and_restored_when_it_falls(version: FlinkVersion) {
    let cluster = TestHarness::start();
    let job = submit_idle_job(version, 1);
    let (keyed, work) = (job.get_vertex_id(KEYED), job.get_vertex_id("work"));
    let tidemark = Tidemark::start(&cluster, &[]);
    let mut stream_job = job.build_stream_job("orders", &NO_RESCALE_SETTINGS);
    stream_job["spec"]["parallelism"] = json!({&keyed: 2});
    cluster.apply(&stream_job);
    let applied = cluster.wait_for_rescale("orders", "ByHand", 2);
    assert_eq!(applied["spec"]["parallelism"].as_object().unwrap().len(), 4);
    assert_eq!(job.wait_until_running()[KEYED], 2);
    let event = cluster.wait_for_event("orders", "Rescaled");
    assert!(event["message"].as_str().unwrap().contains("1 -> 2"), "{event}");

    rescale_externally(&job, 4);
    cluster.wait_for_job("orders", "adoption", |job| job["spec"]["parallelism"][&keyed] == 4);

    rescale_externally(&job, 3);
    let restored = cluster.wait_for_rescale("orders", "Restore", 4);
    assert_eq!(restored["spec"]["parallelism"][&keyed], 4);
    assert_eq!(job.wait_until_running()[KEYED], 4);
    assert_eq!(sum_metric(&tidemark, "tidemark_job_rescales_total"), 2.0);

    let since = job.get_start_time();
    cluster.set_parallelism("orders", &work, 2);
    assert!(
        get_ready_message(&cluster.wait_for_reason("orders", "InvalidParallelism"))
            .contains("FORWARD")
    );
    cluster.set_parallelism("orders", &work, 1);
    cluster.wait_for_recommendation("orders");
    assert_eq!(job.get_start_time(), since);
}

#[test]
fn a_job_short_of_slots_is_degraded_and_not_asked_again() {
    let cluster = TestHarness::start();
    let flink = Flink::start(FlinkVersion::V1_20, &["taskmanager.numberOfTaskSlots: 2"]);
    let job = flink.submit(&["rate=0:20"]);
    let (keyed, proxy) = (job.get_vertex_id(KEYED), Proxy::start(flink.url()));
    let tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&route_through(&proxy, job.build_stream_job("orders", &NO_RESCALE_SETTINGS)));
    cluster.wait_for_recommendation("orders");

    cluster.set_parallelism("orders", &keyed, 4);
    let degraded = cluster.wait_for_job("orders", "it to run degraded", |job| {
        get_ready_message(job).contains("too few slots")
            && get_vertex_status(job, KEYED)["parallelism"] == 2
    });
    assert_eq!(degraded["spec"]["parallelism"][&keyed], 4);
    assert!(
        get_ready_message(&degraded).contains("waits for 2 more"),
        "{}",
        get_ready_message(&degraded)
    );
    assert!(get_vertex_status(&degraded, KEYED)["recommended"].is_null());
    wait_for_polls(&tidemark, "Degraded", 5);
    assert_eq!(proxy.server.take_requests().iter().filter(|r| is_rescale(r)).count(), 1);

    cluster.set_parallelism("orders", &keyed, 2);
    cluster.wait_for_recommendation("orders");
    let requirements = flink.get(&format!("/jobs/{}/resource-requirements", job.id));
    assert_eq!(requirements[&keyed]["parallelism"]["upperBound"], 2);
}

#[test]
fn flink_2_is_not_left_waiting_for_its_next_periodic_checkpoint() {
    let cluster = TestHarness::start();
    let flink = Flink::start(FlinkVersion::V2_3, &["execution.checkpointing.interval: 10h"]);
    let (job, proxy) = (flink.submit(&["rate=0:20"]), Proxy::start(flink.url()));
    let _tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&route_through(&proxy, job.build_stream_job("orders", &NO_RESCALE_SETTINGS)));
    cluster.wait_for_recommendation("orders");

    cluster.set_parallelism("orders", &job.get_vertex_id(KEYED), 2);
    cluster.wait_for_rescale("orders", "ByHand", 2);
    let requests = proxy.server.take_requests();
    let mut later = requests.iter().skip_while(|request| !is_rescale(request));
    assert!(later.any(|request| request.method == "POST"), "no checkpoint released the rescale");
}
