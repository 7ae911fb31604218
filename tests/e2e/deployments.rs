//! Jobs that the Flink operator deploys. These tests write its status themselves.

use serde_json::json;

use crate::support::{
    DEPLOYMENT, Flink, FlinkVersion, KEYED, NO_RESCALE_SETTINGS, OVERRIDES, TestHarness, Tidemark,
    build_annotated_resource, build_resource, get_configuration, get_ready_message,
    mark_reconciled, set_status, submit_idle_job, wait_for, wait_for_polls,
};

#[test]
fn a_stateless_session_job_is_scaled_in_place_and_a_nested_key_stays_nested() {
    let cluster = TestHarness::start();
    let job = submit_idle_job(FlinkVersion::V1_20, 1);
    let (keyed, session_job) = (job.get_vertex_id(KEYED), "flinksessionjob/orders");
    let _tidemark = Tidemark::start(&cluster, &[]);
    let nested = json!({"pipeline": {"jobvertex-parallelism-overrides": format!("{keyed}:1")}});
    let spec = json!({"deploymentName": "session", "job": {}});
    cluster.apply(&build_resource("FlinkDeployment", "session", json!({}), json!({})));
    cluster.apply(&build_annotated_resource("FlinkSessionJob", &job, spec));
    cluster.patch(session_job, json!({"spec": {"flinkConfiguration": nested}}));
    cluster.wait_for_reason("orders", "Deploying");
    set_status(&cluster, session_job, json!({"jobStatus": {"jobId": job.id}}));
    cluster.wait_for_recommendation("orders");

    cluster.set_parallelism("orders", &keyed, 2);
    cluster.wait_for_rescale("orders", "ByHand", 2);
    assert_eq!(get_configuration(&cluster, session_job), nested);

    cluster.patch(session_job, json!({"spec": {"job": {"upgradeMode": "savepoint"}}}));
    cluster.set_parallelism("orders", &keyed, 3);
    cluster.wait_for_rescale("orders", "ByHand", 3);
    let after = get_configuration(&cluster, session_job);
    let key = after["pipeline"]["jobvertex-parallelism-overrides"].as_str().unwrap();
    assert!(key.contains(&format!("{keyed}:3")) && after[OVERRIDES].is_null(), "{after}");
}

#[test]
fn under_the_default_scheduler_only_a_safe_redeploy_is_caused() {
    let cluster = TestHarness::start();
    let flink = Flink::start(FlinkVersion::V1_20, &["jobmanager.scheduler:"]);
    let job = flink.submit(&["rate=0:20"]);
    let keyed = job.get_vertex_id(KEYED);
    let tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&job.build_stream_job("direct", &NO_RESCALE_SETTINGS));
    cluster.wait_for_reason("direct", "SchedulerNotAdaptive");
    cluster.kubectl(&["delete", "streamjob/direct"]);

    cluster.apply(&build_annotated_resource("FlinkDeployment", &job, json!({"job": {}})));
    let held = cluster.wait_for_reason("orders", "StatelessUpgrade");
    assert!(get_ready_message(&held).contains("tidemark.dev/stateless"));
    cluster.set_parallelism("orders", &keyed, 2);
    wait_for_polls(&tidemark, "StatelessUpgrade", 3);
    assert!(get_configuration(&cluster, DEPLOYMENT).is_null());

    let pinned = json!({"job": {}, "flinkConfiguration": {OVERRIDES: format!("{keyed}:1")}});
    cluster.apply(&build_annotated_resource("FlinkDeployment", &job, pinned));
    let held = cluster.wait_for_reason("orders", "OverridesInManifest");
    assert!(get_ready_message(&held).contains("(kubectl apply)"), "{held}");
    cluster.apply(&build_annotated_resource("FlinkDeployment", &job, json!({"job": {}})));

    cluster.set_annotation(DEPLOYMENT, "stateless=true");
    let parallelisms = wait_for("the key", || {
        get_configuration(&cluster, DEPLOYMENT)[OVERRIDES].as_str().map(str::to_owned)
    });
    assert!(parallelisms.contains(&format!("{keyed}:2")), "{parallelisms}");
    cluster.wait_for_reason("orders", "Rescaling");

    // A redeploy that comes back at another parallelism is no proof, whatever the operator says.
    drop(job);
    let _redeployed = flink.submit(&["rate=0:20"]);
    mark_reconciled(&cluster, DEPLOYMENT);
    let failed = cluster.wait_for_reason("orders", "RescaleFailed");
    assert!(failed["status"]["lastRescale"].is_null());
}
