//! Who may change a job: the modes, and two StreamJobs for one job.

use serde_json::json;

use crate::support::{
    Flink, KEYED, NO_RESCALE_SETTINGS, Proxy, TestHarness, Tidemark, get_condition,
    get_ready_message, get_vertex_status, is_rescale, route_through, start_fake_job,
    wait_for_polls, wait_until,
};

#[test]
fn advise_and_off_change_nothing_and_auto_starts_from_the_running_parallelism() {
    let cluster = TestHarness::start();
    let job = Flink::start_fake().submit(&["rate=0:150"]);
    let (keyed, proxy) = (job.get_vertex_id(KEYED), Proxy::start(job.flink.url()));
    let tidemark = Tidemark::start(&cluster, &[]);
    let settings = [("mode", "advise"), ("vertex-max-parallelism", "3")];
    let mut stream_job = route_through(&proxy, job.build_stream_job("orders", &settings));
    stream_job["spec"]["parallelism"] = json!({&keyed: 9});
    cluster.apply(&stream_job);

    let advised = cluster.wait_for_reason("orders", "Advising");
    assert!(get_vertex_status(&advised, "work")["recommended"].as_u64() > Some(1));
    assert_eq!(get_condition(&advised, "AbleToScale")["status"], "False");
    wait_for_polls(&tidemark, "Advising", 3);
    cluster.set_annotation("streamjob/orders", "mode=off");
    assert_eq!(cluster.wait_for_reason("orders", "Off")["spec"], stream_job["spec"]);
    assert!(proxy.server.take_requests().iter().all(|request| request.method == "GET"));

    // Nothing polls a job that is off, so only the edit itself can wake it.
    cluster.set_annotation("streamjob/orders", "mode=auto");
    wait_until("work to scale up", || job.get_parallelism("work") > Some(1));
    let request = proxy.server.take_requests().into_iter().find(is_rescale).unwrap();
    let request: serde_json::Value = serde_json::from_str(&request.body).unwrap();
    assert!(request[&keyed]["parallelism"]["upperBound"].as_u64().unwrap() <= 3, "{request}");
}

#[test]
fn the_second_stream_job_for_a_job_only_advises_until_the_first_is_gone() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let (keyed, proxy) = (job.get_vertex_id(KEYED), Proxy::start(job.flink.url()));
    let tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&job.build_stream_job("first", &NO_RESCALE_SETTINGS));
    cluster.wait_for_recommendation("first");
    cluster.apply(&route_through(&proxy, job.build_stream_job("second", &NO_RESCALE_SETTINGS)));
    assert!(
        get_ready_message(&cluster.wait_for_reason("second", "DuplicateTarget"))
            .contains(&format!("{}/first", cluster.namespace()))
    );

    cluster.set_parallelism("second", &keyed, 3);
    cluster.set_parallelism("first", &keyed, 2);
    cluster.wait_for_rescale("first", "ByHand", 2);
    wait_for_polls(&tidemark, "DuplicateTarget", 3);

    cluster.kubectl(&["delete", "streamjob/first"]);
    let successor =
        cluster.wait_for_job("second", "it to take over", |j| j["status"]["mode"] == "auto");
    assert_eq!(successor["spec"]["parallelism"][&keyed], 2);
    assert!(!proxy.server.take_requests().iter().any(is_rescale));
}
