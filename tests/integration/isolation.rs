//! A StreamJob's content affects no other job and reaches no other namespace.

use serde_json::{Value, json};

use crate::support::{
    KEYED, NO_RESCALE_SETTINGS, TestHarness, Tidemark, build_resource, get_condition,
    get_ready_message, get_vertex_status, set_status, start_fake_job, wait_for, wait_for_polls,
};

#[test]
fn a_status_that_cannot_be_read_is_kept_and_one_that_cannot_be_true_lowers_nothing() {
    let cluster = TestHarness::start();
    let job = start_fake_job(2);
    let (keyed, started) = (job.get_vertex_id(KEYED), job.get_start_time());
    let mut orders = job.build_stream_job("orders", &NO_RESCALE_SETTINGS);
    orders["spec"]["parallelism"] = json!({&keyed: 1});
    cluster.apply(&orders);
    cluster.apply(&job.build_stream_job("garbled", &[("mode", "advise")]));
    set_status(&cluster, "streamjob/orders", json!({"formatVersion": 2, "slots": 77}));
    set_status(&cluster, "streamjob/garbled", json!({"slots": 1u64 << 40}));

    let tidemark = Tidemark::start(&cluster, &[]);
    assert!(
        get_ready_message(&cluster.wait_for_reason("garbled", "StatusUnreadable"))
            .contains("slots")
    );
    assert_eq!(cluster.wait_for_event("orders", "StatusUnreadable")["type"], "Warning");
    let kept = cluster.wait_for_reason("orders", "StatusUnreadable");
    assert_eq!(
        (&kept["status"]["formatVersion"], &kept["status"]["slots"]),
        (&json!(2), &json!(77))
    );

    set_status(&cluster, "streamjob/orders", Value::Null);
    let open = cluster.wait_for_reason("orders", "ScaleDownWindow");
    assert_eq!(open["spec"]["parallelism"][&keyed], 2);
    assert!(get_condition(&open, "Stalled").is_null());
    tidemark.kill();

    let mut vertices = open["status"]["vertices"].clone();
    for vertex in vertices.as_array_mut().unwrap().iter_mut().filter(|v| v["name"] == KEYED) {
        vertex["scaleDown"]["countedSeconds"] = 86_400.into();
    }
    set_status(&cluster, "streamjob/orders", json!({"vertices": vertices}));
    let tidemark = Tidemark::start(&cluster, &[]);
    assert_eq!(cluster.wait_for_event("orders", "StatusRepaired")["type"], "Warning");
    wait_for_polls(&tidemark, "ScaleDownWindow", 1);
    let window = |job: &Value| get_vertex_status(job, KEYED)["scaleDown"].clone();
    let again = cluster.wait_for_job("orders", "a new window", |job| window(job).is_object());
    assert_ne!(window(&again)["triggeredAt"], window(&open)["triggeredAt"]);
    assert_eq!(job.get_start_time(), started);
}

#[test]
fn a_namespace_neither_reaches_nor_learns_of_another_nor_sets_the_fleets_budget() {
    let cluster = TestHarness::start_dedicated();
    let job = start_fake_job(1);
    let _tidemark = Tidemark::start(&cluster, &["--allow-host", "granted.default.svc"]);
    let mut theirs = job.build_stream_job("confidential", &NO_RESCALE_SETTINGS);
    theirs["metadata"]["namespace"] = "kube-public".into();
    cluster.apply(&theirs);
    wait_for("the other namespace's claim", || {
        let path = "--output=jsonpath={.spec.parallelism}";
        cluster.kubectl(&["get", "streamjob/confidential", "-n=kube-public", path]).pop()
    });
    // Of two that are as old, the first by name would win.
    let mut ours = job.build_stream_job("ours", &NO_RESCALE_SETTINGS);
    ours["metadata"]["namespace"] = "kube-system".into();
    cluster.apply(&ours);
    let shown = wait_for("the duplicate's message", || {
        let shown = cluster.kubectl(&["get", "streamjob/ours", "-n=kube-system", "--output=json"]);
        Some(shown).filter(|shown| shown.contains("DuplicateTarget"))
    });
    assert!(!shown.contains("confidential") && !shown.contains("kube-public"), "{shown}");

    for (name, outcome) in [("bare", "has no selector"), ("granted", "cannot list the jobs")] {
        let (metadata, spec) = (json!({"name": name}), json!({"ports": [{"port": 8081}]}));
        cluster.apply(
            &json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
        );
        let mut stream_job = job.build_stream_job(name, &[]);
        stream_job["spec"]["flink"] = json!({"service": {"name": name}});
        cluster.apply(&stream_job);
        cluster.wait_for_job(name, outcome, |job| get_ready_message(job).contains(outcome));
    }

    cluster.set_annotation("streamjob/bare", "fleet-restarts-per-minute=1000");
    assert!(
        get_ready_message(&cluster.wait_for_reason("bare", "InvalidSettings"))
            .contains("administrator")
    );
}

#[test]
fn a_malformed_flink_resource_stops_no_other() {
    let cluster = TestHarness::start();
    let add = |name: &str, configuration: Value| {
        let spec = json!({"job": {}, "flinkConfiguration": configuration});
        let off = json!({"tidemark.dev/mode": "off"});
        cluster.apply(&build_resource("FlinkDeployment", name, off, spec));
    };
    // Deeper than a JSON parser goes by default.
    let nested = (0..200).fold(json!("value"), |inner, _| json!({"key": inner}));
    add("listed", nested.clone());
    let garbled = json!({"reconciliationStatus": {"lastReconciledSpec": r#"{"spec": 1}"#}});
    set_status(&cluster, "flinkdeployment/listed", garbled);

    let _tidemark = Tidemark::start(&cluster, &[]);
    add("watched", nested);
    add("plain", json!({}));
    for name in ["listed", "watched", "plain"] {
        cluster.wait_for_reason(name, "Off");
    }
}
