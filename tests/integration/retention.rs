//! A derived StreamJob outlives its annotation and its resource, for seven days.

use serde_json::{Value, json};

use crate::support::{
    DEPLOYMENT, KEYED, TestHarness, Tidemark, build_annotated_resource, build_resource,
    get_condition, get_ready_message, rescale_externally, run_command, start_fake_job, wait_for,
    wait_until,
};

const DETACHED_AT: &str = "tidemark.dev/detached-at";

fn find_history(cluster: &TestHarness) -> Option<Value> {
    let maps = cluster.get("configmaps")["items"].as_array().cloned()?;
    let history = maps.into_iter().find(|map| map["data"]["learned"].is_string())?;
    Some(history["metadata"]["uid"].clone())
}

#[test]
fn history_a_pause_and_the_parallelism_survive_a_removed_annotation_and_a_replaced_resource() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let _tidemark = Tidemark::start(&cluster, &["--set", "forecast.period=24s"]);
    let manifest = build_annotated_resource("FlinkDeployment", &job, json!({"job": {}}));
    cluster.apply(&manifest);
    cluster.wait_for_recommendation("orders");
    let history = wait_for("the history", || find_history(&cluster));
    cluster.run_tidemark(&["pause", "orders"]).unwrap();
    let uid = cluster.wait_for_reason("orders", "Paused")["metadata"]["uid"].clone();
    let assert_intact = || {
        // Between a delete and a create, the label is set while status still says Paused.
        let job = cluster.wait_for_job("orders", "a paused job that is not detached", |job| {
            get_condition(job, "Ready")["reason"] == "Paused"
                && job["metadata"]["labels"][DETACHED_AT].is_null()
        });
        assert_eq!(
            (&job["metadata"]["uid"], find_history(&cluster)),
            (&uid, Some(history.clone()))
        );
        job
    };

    cluster.set_annotation(DEPLOYMENT, "mode-");
    let detached = cluster.wait_for_reason("orders", "Off");
    assert!(
        get_ready_message(&detached).contains("keeps its history"),
        "{}",
        get_ready_message(&detached)
    );
    cluster.set_annotation(DEPLOYMENT, "mode=auto");
    assert_intact();

    let mut replace = cluster.build_command("kubectl");
    run_command(replace.args(["replace", "--force", "-f", "-"]), &manifest.to_string()).unwrap();
    assert_intact();

    // It stands for a job that is recreated below the parallelism that it had.
    cluster.run_tidemark(&["resume", "orders"]).unwrap();
    cluster.set_parallelism("orders", &job.get_vertex_id(KEYED), 2);
    cluster.wait_for_rescale("orders", "ByHand", 2);
    cluster.kubectl(&["delete", DEPLOYMENT]);
    assert!(get_ready_message(&cluster.wait_for_reason("orders", "Off")).contains("was deleted"));
    rescale_externally(&job, 1);
    wait_until("the job to run at 1", || job.get_parallelism(KEYED) == Some(1));
    cluster.apply(&manifest);
    assert_eq!(cluster.wait_for_rescale("orders", "Restore", 2)["metadata"]["uid"], uid);
}

#[test]
fn a_stream_job_with_an_owner_reference_is_migrated_and_is_deleted_seven_days_after_its_resource() {
    let cluster = TestHarness::start();
    let annotations = json!({"tidemark.dev/mode": "off"});
    cluster.apply(&build_resource(
        "FlinkDeployment",
        "orders",
        annotations.clone(),
        json!({"job": {}}),
    ));
    let owner = json!({
        "apiVersion": "flink.apache.org/v1beta1", "kind": "FlinkDeployment", "name": "orders",
        "uid": cluster.get(DEPLOYMENT)["metadata"]["uid"], "controller": true,
    });
    let stored = json!({
        "apiVersion": "tidemark.dev/v1alpha1", "kind": "StreamJob",
        "metadata": {"name": "orders", "annotations": annotations, "ownerReferences": [owner]},
        "spec": {"flink": {"deployment": "orders"}, "interventions": {"pause": {}}},
    });
    run_command(cluster.build_command("kubectl").args(["create", "-f", "-"]), &stored.to_string())
        .unwrap();
    let _tidemark = Tidemark::start(&cluster, &[]);
    let migrated = cluster
        .wait_for_job("orders", "no owner", |job| job["metadata"]["ownerReferences"].is_null());
    assert_eq!(migrated["spec"], stored["spec"]);
    let wait_until_detached = || {
        cluster.wait_for_job("orders", "detachment", |job| {
            job["metadata"]["labels"][DETACHED_AT].is_string()
        })
    };

    cluster.kubectl(&["delete", DEPLOYMENT]);
    wait_until_detached();
    cluster.apply(&build_resource("FlinkSessionJob", "orders", annotations, json!({})));
    let moved = cluster.wait_for_job("orders", "the other kind", |job| {
        job["spec"]["flink"] == json!({"sessionJob": "orders"})
    });
    assert_eq!(moved["metadata"]["uid"], migrated["metadata"]["uid"]);

    cluster.kubectl(&["delete", "flinksessionjob/orders"]);
    wait_until_detached();
    let expiry = jiff::Timestamp::now().as_second() + 3;
    let label = format!("{DETACHED_AT}={}", expiry - 7 * 86_400);
    cluster.kubectl(&["label", "--overwrite", "streamjob/orders", &label]);
    wait_until("the StreamJob to expire", || cluster.get("streamjob/orders").is_null());
    assert!(jiff::Timestamp::now().as_second() >= expiry);
}
