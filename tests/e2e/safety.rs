//! Crash loops, lost TaskManagers, disabled checkpoints and the heap bound.

use serde_json::json;
use tidemark::flink::{Connector, JobSelector, Limits};
use tidemark::scaling::StateCapacity;

use crate::support::{
    Flink, FlinkVersion, KEYED, NO_RESCALE_SETTINGS, Proxy, SubmittedJob, TestHarness, Tidemark,
    get_ready_message, get_verification_stage, on_both_versions, roll_back, route_through,
    set_freeze, start_fake_job, submit_idle_job, wait_for_polls, wait_until,
};

#[test]
fn a_scale_up_waits_for_the_freeze_and_is_rolled_back_permanently_when_the_job_crash_loops() {
    let cluster = TestHarness::start();
    let options = ["rate=0:130", "work-ms=1", "keyed-ms=10", "crash-at=2"];
    let job = Flink::shared(FlinkVersion::V1_20).submit(&options);
    let keyed = job.get_vertex_id(KEYED);
    set_freeze(&cluster, "all");
    let tidemark = Tidemark::start(&cluster, &[]);
    let settings = [("vertex-max-parallelism", "2"), ("checkpoint-max-wait", "2s")];
    cluster.apply(&job.build_stream_job("orders", &settings));
    cluster.wait_for_reason("orders", "Frozen");
    wait_for_polls(&tidemark, "Frozen", 2);
    assert_eq!(job.get_parallelism(KEYED), Some(1));

    set_freeze(&cluster, "scale-downs");
    let warning = cluster.wait_for_event("orders", "RollingBack");
    assert_eq!(warning["type"], "Warning");
    let exception = "IllegalStateException: cannot run at parallelism 2";
    for part in ["restarted 3 times", exception] {
        assert!(warning["message"].as_str().unwrap().contains(part), "{warning}");
    }
    let back = cluster.wait_for_rescale("orders", "Rollback", 1);
    assert!(back["status"]["verification"]["exception"].as_str().unwrap().contains(exception));
    assert_eq!(back["status"]["avoided"]["above"][&keyed], 1);

    tidemark.kill();
    let tidemark = Tidemark::start(&cluster, &[]);
    wait_for_polls(&tidemark, "AtLimit", 2);
    let held = cluster.wait_for_reason("orders", "AtLimit");
    assert!(get_ready_message(&held).contains("After a rollback"), "{}", get_ready_message(&held));
    assert_eq!(held["spec"], back["spec"]);
    assert_eq!(job.get_parallelism(KEYED), Some(1));
}

#[test]
fn a_job_without_checkpoints_is_held_until_it_is_declared_stateless() {
    let cluster = TestHarness::start();
    let flink = Flink::start(FlinkVersion::V2_3, &["execution.checkpointing.interval:"]);
    let job = flink.submit(&["rate=0:20"]);
    job.wait_until_running();
    let (started, tidemark) = (job.get_start_time(), Tidemark::start(&cluster, &[]));
    cluster.apply(&job.build_stream_job("orders", &NO_RESCALE_SETTINGS));
    cluster.wait_for_reason("orders", "CheckpointingDisabled");
    cluster.set_parallelism("orders", &job.get_vertex_id(KEYED), 2);
    wait_for_polls(&tidemark, "CheckpointingDisabled", 3);
    assert_eq!(job.get_start_time(), started);

    cluster.set_annotation("streamjob/orders", "stateless=true");
    cluster.wait_for_rescale("orders", "ByHand", 2);
    cluster.set_annotation("streamjob/orders", "stateless-");
    roll_back(&cluster, "orders").unwrap();
    cluster.wait_for_event("orders", "RollingBack");
    wait_for_polls(&tidemark, "CheckpointingDisabled", 3);
    assert_eq!(job.get_parallelism(KEYED), Some(2));
}

on_both_versions!(the_heap_backend_is_bounded_by_the_task_heap);

fn the_heap_backend_is_bounded_by_the_task_heap(version: FlinkVersion) {
    let job = submit_idle_job(version, 1);
    let capacities = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let cluster =
            Connector::new(Limits::default()).connect_url(job.flink.url().parse().unwrap());
        let task_managers = cluster.list_task_managers().await?;
        cluster
            .find_job(&JobSelector::Id(job.id.clone()))
            .await?
            .get_state_capacity(&task_managers)
            .await
    });
    assert_eq!(
        capacities.unwrap(),
        [StateCapacity { slots: 64, heap: Some(f64::from(256 << 20)) }]
    );
}

/// Rescales [`KEYED`] to 2, with a verification that outlasts the test.
fn start_verification(cluster: &TestHarness, job: &SubmittedJob, proxy: &Proxy, name: &str) {
    let settings =
        [("stabilization-interval", "1h"), ("rollback-deadline", "15s"), ("restart-time", "1s")];
    cluster.apply(&route_through(proxy, job.build_stream_job(name, &settings)));
    cluster.wait_for_job(name, "a restart time", |job| job["status"]["restartSeconds"].is_number());
    cluster.set_parallelism(name, &job.get_vertex_id(KEYED), 2);
    assert_eq!(get_verification_stage(&cluster.wait_for_rescale(name, "ByHand", 2)), "Verifying");
}

#[test]
fn a_job_that_stays_down_is_rolled_back_and_one_that_is_unreachable_is_not() {
    let cluster = TestHarness::start();
    let tidemark = Tidemark::start(&cluster, &[]);
    let unreachable_job = start_fake_job(1);
    let proxy = Proxy::start(unreachable_job.flink.url());
    start_verification(&cluster, &unreachable_job, &proxy, "unreachable");
    drop(proxy);
    let lost = cluster.wait_for_reason("unreachable", "FlinkUnreachable");

    let flink = Flink::start(FlinkVersion::V1_20, &["heartbeat.interval: 500ms"]);
    let (job, proxy) = (flink.submit(&["rate=0:20"]), Proxy::start(flink.url()));
    start_verification(&cluster, &job, &proxy, "down");
    let keyed = job.get_vertex_id(KEYED);
    flink.send_signal("taskmanager", "KILL");
    let warning = cluster.wait_for_event("down", "RollingBack");
    assert!(warning["message"].as_str().unwrap().contains("was not running"), "{warning}");
    wait_until("Flink to be asked for the old parallelism", || {
        let requirements = flink.get(&format!("/jobs/{}/resource-requirements", job.id));
        requirements[&keyed]["parallelism"]["upperBound"] == 1
    });
    assert_eq!(job.get_parallelisms(), None);
    assert_eq!(cluster.get("streamjob/down")["spec"]["parallelism"][&keyed], 1);

    wait_for_polls(&tidemark, "FlinkUnreachable", 1);
    let still_lost = cluster.get("streamjob/unreachable");
    assert_eq!(
        (get_verification_stage(&still_lost), &still_lost["spec"]),
        (&json!("Verifying"), &lost["spec"])
    );
}
