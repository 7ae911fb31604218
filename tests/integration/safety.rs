//! The freeze, budgets, the state bound and rollback.

use serde_json::json;

use crate::support::{
    DEPLOYMENT, KEYED, NO_RESCALE_SETTINGS, Proxy, Reply, TestHarness, Tidemark, build_resource,
    get_override, get_verification_stage, get_vertex_status, mark_reconciled, roll_back,
    set_freeze, start_fake_job, wait_until,
};

#[test]
fn a_scale_down_waits_for_state_capacity_for_the_freeze_and_its_budget_and_is_rolled_back_manually()
{
    let cluster = TestHarness::start();
    let job = start_fake_job(2);
    let tidemark = Tidemark::start(&cluster, &[]);
    set_freeze(&cluster, "scale-downs");
    let settings = [
        ("scale-down-interval", "1s"),
        ("scale-down-min-freed-slots", "0"),
        ("catch-up-duration", "0"),
        ("state-max-per-task-manager", "100b"),
        ("restart-budget", "1"),
        ("restart-budget-refill", "1h"),
    ];
    cluster.apply(&job.build_stream_job("orders", &settings));
    cluster.wait_for_job("orders", "the state bound", |job| {
        get_vertex_status(job, KEYED)["limit"] == "State"
    });
    cluster.wait_for_reason("orders", "ScaleDownsFrozen");
    assert!(roll_back(&cluster, "orders").unwrap_err().contains("no rescale to roll back"));

    set_freeze(&cluster, "none");
    let lowered = cluster.wait_for_job("orders", "a verified parallelism", |j| {
        get_verification_stage(j) == "Verified"
    });
    assert_eq!(get_vertex_status(&lowered, "work")["parallelism"], 1);
    assert_eq!(get_vertex_status(&lowered, KEYED)["parallelism"], 2);

    tidemark.kill();
    cluster.set_annotation("streamjob/orders", "state-max-per-task-manager-");
    let _tidemark = Tidemark::start(&cluster, &[]);
    cluster.wait_for_reason("orders", "RestartBudget");

    assert!(roll_back(&cluster, "orders").unwrap().contains("work: 1 -> 2"));
    let back = cluster.wait_for_rescale("orders", "Rollback", 2);
    assert_eq!(back["status"]["avoided"]["below"][job.get_vertex_id("work")], 2);
    assert_eq!(job.wait_until_running()["work"], 2);
    assert!(roll_back(&cluster, "orders").unwrap_err().contains("already"));
}

#[test]
fn a_redeploy_whose_job_manager_never_answers_is_rolled_back_through_the_overrides_key() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let (keyed, proxy) = (job.get_vertex_id(KEYED), Proxy::start(job.flink.url()));
    let _tidemark = Tidemark::start(&cluster, &["--set", "rollback.deadline=1s"]);
    let spec = json!({"flinkVersion": "v1_20", "job": {"upgradeMode": "last-state"}});
    let settings = json!({"tidemark.dev/url": proxy.url(), "tidemark.dev/restart-time": "1s"});
    cluster.apply(&build_resource("FlinkDeployment", "orders", json!({}), spec));
    mark_reconciled(&cluster, DEPLOYMENT);
    let mut stream_job = job.build_stream_job("orders", &NO_RESCALE_SETTINGS);
    stream_job["spec"]["flink"] = json!({"deployment": "orders", "jobName": job.name});
    cluster.apply(&stream_job);
    cluster.patch("streamjob/orders", json!({"metadata": {"annotations": settings}}));
    cluster.wait_for_recommendation("orders");

    cluster.set_parallelism("orders", &keyed, 2);
    wait_until("the key to be set", || get_override(&cluster, DEPLOYMENT, &keyed) == Some(2));
    proxy.fail(Reply::Cut);
    cluster.wait_for_event("orders", "RollingBack");
    wait_until("the key to go back", || get_override(&cluster, DEPLOYMENT, &keyed) == Some(1));

    proxy.clear_fault();
    mark_reconciled(&cluster, DEPLOYMENT);
    assert_eq!(
        get_verification_stage(&cluster.wait_for_rescale("orders", "Rollback", 1)),
        "RolledBack"
    );
}
