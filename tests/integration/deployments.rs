//! Jobs that the Flink operator deploys. These tests write its status themselves, and
//! nothing passes the overrides key on to Flink, as on Flink 2.

use serde_json::{Value, json};

use crate::support::{
    DEPLOYMENT, KEYED, OVERRIDES, TestHarness, Tidemark, build_annotated_resource, build_resource,
    get_configuration, get_ready_message, mark_reconciled, run_command, set_status, start_fake_job,
    wait_for, wait_for_polls, wait_until,
};

#[test]
fn an_annotation_keeps_a_stream_job_until_the_user_brings_their_own() {
    let cluster = TestHarness::start_dedicated();
    let _tidemark = Tidemark::start(&cluster, &[]);
    cluster.install_flink_crds();
    let annotations = json!({"tidemark.dev/mode": "off", "team": "shop"});
    cluster.apply(&build_resource("FlinkDeployment", "orders", annotations, json!({"job": {}})));
    cluster.apply(&build_resource("FlinkDeployment", "plain", json!({}), json!({"job": {}})));
    let derived = cluster.wait_for_reason("orders", "Off");
    assert_eq!(derived["spec"], json!({"flink": {"deployment": "orders"}}));
    assert_eq!(derived["metadata"]["annotations"], json!({"tidemark.dev/mode": "off"}));
    assert_eq!(derived["metadata"]["labels"], json!({"tidemark.dev/derived": "1"}));
    assert!(cluster.get("streamjob/plain").is_null());

    cluster.set_annotation(DEPLOYMENT, "scale-down-interval=soon");
    cluster.wait_for_reason("orders", "InvalidSettings");
    cluster.set_annotation(DEPLOYMENT, "scale-down-interval-");
    cluster.wait_for_reason("orders", "Off");

    let own = |name: &str, deployment: &str| {
        json!({
            "apiVersion": "tidemark.dev/v1alpha1",
            "kind": "StreamJob",
            "metadata": {"name": name, "annotations": {"tidemark.dev/mode": "advise"}},
            "spec": {"flink": {"deployment": deployment}},
        })
    };
    let wait_for_deletion =
        || wait_until("the StreamJob to be deleted", || cluster.get("streamjob/orders").is_null());
    cluster.apply(&own("mine", "orders"));
    wait_for_deletion();
    cluster.kubectl(&["delete", "streamjob/mine"]);
    cluster.wait_for_reason("orders", "Off");

    cluster.set_annotation(DEPLOYMENT, "mode-");
    cluster.wait_for_job("orders", "detachment", |job| {
        get_ready_message(job).contains("has no tidemark")
    });
    cluster.kubectl(&["delete", "streamjob/orders"]);
    cluster.apply(&own("orders", "plain"));
    cluster.set_annotation(DEPLOYMENT, "mode=off");
    cluster.wait_for_event("orders", "NameTaken");
    cluster.kubectl(&["delete", "streamjob/orders"]);
    cluster.wait_for_reason("orders", "Off");

    cluster.apply(&own("orders", "orders"));
    let released = cluster.wait_for_job("orders", "it to become the user's", |job| {
        job["metadata"]["labels"].is_null()
    });
    assert_eq!(released["metadata"]["annotations"]["tidemark.dev/mode"], "advise");
}

#[test]
fn the_overrides_key_is_owned_alone_and_flink_2_is_repaired_in_place() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let keyed = job.get_vertex_id(KEYED);
    let tidemark = Tidemark::start(&cluster, &[]);
    let spec = json!({
        "flinkVersion": "v2_3",
        "job": {"upgradeMode": "last-state"},
        "flinkConfiguration": {"pipeline": {"name": "orders"}, "job.autoscaler.enabled": true},
    });
    let mut manifest = build_annotated_resource("FlinkDeployment", &job, spec);
    let deploy = |manifest: &Value| {
        let mut kubectl = cluster.build_command("kubectl");
        run_command(kubectl.args(["apply", "--server-side", "-f", "-"]), &manifest.to_string())
            .unwrap();
    };
    deploy(&manifest);
    mark_reconciled(&cluster, DEPLOYMENT);
    cluster.wait_for_reason("orders", "BuiltInAutoscaler");
    let advised = cluster.wait_for_recommendation("orders");
    assert_eq!(advised["status"]["mode"], "advise");
    assert!(advised["spec"]["parallelism"].is_null());

    manifest["spec"]["flinkConfiguration"]["job.autoscaler.enabled"] = false.into();
    deploy(&manifest);
    mark_reconciled(&cluster, DEPLOYMENT);
    cluster.wait_for_job("orders", "adoption", |job| job["status"]["mode"] == "auto");

    set_status(&cluster, DEPLOYMENT, json!({"lifecycleState": "UPGRADING"}));
    cluster.wait_for_reason("orders", "Deploying");
    cluster.set_parallelism("orders", &keyed, 2);
    wait_for_polls(&tidemark, "Deploying", 3);
    assert!(get_configuration(&cluster, DEPLOYMENT)[OVERRIDES].is_null());

    mark_reconciled(&cluster, DEPLOYMENT);
    let written = wait_for("the key", || {
        get_configuration(&cluster, DEPLOYMENT)[OVERRIDES].as_str().map(str::to_owned)
    });
    assert_eq!(written.split(',').count(), 4);
    assert!(written.contains(&format!("{keyed}:2")), "{written}");
    let shown = cluster.kubectl(&["get", DEPLOYMENT, "-o=json", "--show-managed-fields"]);
    let shown: Value = serde_json::from_str(&shown).unwrap();
    let mut managers = shown["metadata"]["managedFields"].as_array().unwrap().iter();
    let ours = managers.find(|entry| entry["manager"] == "tidemark").unwrap();
    let only_the_key = json!({"f:spec": {"f:flinkConfiguration": {format!("f:{OVERRIDES}"): {}}}});
    assert_eq!(ours["fieldsV1"], only_the_key);

    // The user's next deploy keeps the key (FLINK-32589), and the same map in another order is
    // left as it is (FLINK-33710).
    deploy(&manifest);
    assert_eq!(get_configuration(&cluster, DEPLOYMENT)[OVERRIDES], written);
    let reordered = written.rsplit(',').collect::<Vec<_>>().join(",");
    cluster.patch(DEPLOYMENT, json!({"spec": {"flinkConfiguration": {OVERRIDES: reordered}}}));
    assert_eq!(job.get_parallelism(KEYED), Some(1));
    mark_reconciled(&cluster, DEPLOYMENT);
    cluster.wait_for_rescale("orders", "ByHand", 2);
    assert_eq!(get_configuration(&cluster, DEPLOYMENT)[OVERRIDES], reordered);
}
