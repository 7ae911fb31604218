//! What the API server accepts, and which addresses the controller then follows.

use serde_json::{Value, json};

use crate::support::{HttpServer, Reply, TestHarness, Tidemark, get_condition, get_ready_message};

fn build_manifest(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "tidemark.dev/v1alpha1",
        "kind": "StreamJob",
        "metadata": {"name": name},
        "spec": spec,
    })
}

#[test]
fn the_schema_rejects_invalid_specs_and_accepts_the_examples() {
    let cluster = TestHarness::start();
    let flink = json!({"deployment": "orders"});
    for (spec, error_text) in [
        (json!({"flink": {}}), "exactly one"),
        (json!({"flink": {"deployment": "a", "sessionJob": "b"}}), "exactly one"),
        (json!({"flink": {"url": "ftp://flink.example"}}), "spec.flink.url"),
        (json!({"flink": {"service": {"name": "rest.elsewhere"}}}), "spec.flink.service.name"),
        (json!({"flink": flink, "vertices": [{"match": "*", "min": 3, "max": 2}]}), "not exceed"),
        (json!({"flink": flink, "parallelism": {"enrich": 2}}), "vertex ids"),
        (json!({"flink": flink, "parallelism": {"a".repeat(32): 0}}), "greater than or equal to 1"),
    ] {
        let rejection = cluster.try_apply(&build_manifest("orders", spec)).unwrap_err();
        assert!(rejection.contains(error_text), "{rejection}");
    }

    let _tidemark = Tidemark::start(&cluster, &[]);
    for example in ["flinkdeployment", "streamjob"] {
        cluster.kubectl(&["apply", "--filename", &format!("examples/{example}.yaml")]);
    }
    // Their settings are valid, so the first error is that no Flink runs here.
    for name in ["orders", "payments"] {
        let job = cluster.wait_for_reason(name, "TargetNotFound");
        assert!(get_ready_message(&job).contains("no Service"), "{}", get_ready_message(&job));
    }
    let table = cluster.kubectl(&["get", "sj", "orders", "--no-headers"]);
    let row: Vec<_> = table.split_whitespace().take(5).collect();
    assert_eq!(row, ["orders", "deployment/orders", "advise", "False", "TargetNotFound"]);
}

#[test]
fn a_job_reaches_only_its_namespaces_services_and_allowed_hosts() {
    let cluster = TestHarness::start();
    let elsewhere = HttpServer::start(|_| Reply::Status(500, String::new()));
    let port: u16 = elsewhere.url().rsplit(':').next().unwrap().parse().unwrap();
    let target = elsewhere.url().to_owned();
    let redirecting = HttpServer::start(move |_| Reply::Redirect(target.clone()));
    cluster.kubectl(&["create", "service", "externalname", "alias", "--external-name=localhost"]);
    cluster.kubectl(&["create", "service", "clusterip", "empty", "--tcp=8081"]);
    cluster.kubectl(&["create", "service", "clusterip", "other", "--tcp=8081", "-n=kube-public"]);
    let _tidemark = Tidemark::start(&cluster, &[]);

    let unlisted = format!("http://localhost:{port}");
    for (name, flink, reason, expected_text) in [
        ("host", json!({"url": unlisted}), "AddressNotAllowed", "--allow-host localhost"),
        (
            "alias",
            json!({"service": {"name": "alias", "port": port}}),
            "AddressNotAllowed",
            "alias",
        ),
        ("other", json!({"service": {"name": "other"}}), "TargetNotFound", "no Service other"),
        ("empty", json!({"service": {"name": "empty"}}), "FlinkUnreachable", "no endpoints"),
        ("moved", json!({"url": redirecting.url()}), "FlinkError", "redirect"),
        ("absent", json!({"deployment": "absent"}), "TargetNotFound", "no FlinkDeployment"),
    ] {
        cluster.apply(&build_manifest(name, json!({"flink": flink})));
        let job = cluster.wait_for_reason(name, reason);
        assert!(get_ready_message(&job).contains(expected_text), "{}", get_ready_message(&job));
        assert_eq!(get_condition(&job, "Ready")["status"], "False");
    }
    cluster.set_annotation("streamjob/empty", &format!("url={unlisted}"));
    cluster.wait_for_reason("empty", "AddressNotAllowed");
    assert!(elsewhere.take_requests().is_empty());
}
