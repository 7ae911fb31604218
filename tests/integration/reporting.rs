//! Status, metrics, health and logs.

use serde_json::{Value, json};

use crate::support::{
    Flink, Kubernetes, NO_RESCALE_SETTINGS, TestHarness, Tidemark, get_condition,
    get_ready_message, get_vertex_status, set_status, start_fake_job, sum_metric, wait_for_polls,
    wait_until,
};

#[test]
fn a_steady_job_is_rarely_written_and_its_series_are_deleted_with_it() {
    let cluster = TestHarness::start();
    let job = start_fake_job(1);
    let tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&job.build_stream_job("orders", &NO_RESCALE_SETTINGS));
    cluster.wait_for_recommendation("orders");
    let steady = cluster.wait_for_reason("orders", "WithinTarget");
    assert_eq!(get_vertex_status(&steady, "Source: log")["lag"]["state"], "Known");
    assert!(get_vertex_status(&steady, "work")["capacity"].as_f64() > Some(20.0));

    let writes = || sum_metric(&tidemark, "tidemark_status_writes_total");
    let before = writes();
    wait_until("the measurements to be refreshed", || writes() > before);
    // How often depends on the machine's pace, but polls without a write must come in a row.
    wait_until("five polls without a write", || {
        let before = writes();
        wait_for_polls(&tidemark, "WithinTarget", 5);
        writes() == before
    });

    let labels = format!(r#"{{namespace="{}",name="orders""#, cluster.namespace());
    assert_eq!(sum_metric(&tidemark, &format!("tidemark_job_slots{labels}")), 1.0);
    assert_eq!(sum_metric(&tidemark, &format!("tidemark_job_reason{labels}")), 1.0);

    // With polls an hour apart, each further one needs a cause. Writes of status are none.
    cluster.set_annotation("streamjob/orders", "poll-interval=1h");
    cluster.set_annotation("streamjob/orders", "metrics-window=2h");
    cluster.set_annotation("streamjob/orders", "mode=advise");
    cluster.wait_for_job("orders", "the edit", |job| job["status"]["mode"] == "advise");
    let polls = sum_metric(&tidemark, "tidemark_polls_total");
    for slots in 2..12 {
        set_status(&cluster, "streamjob/orders", json!({"slots": slots}));
    }
    assert!(sum_metric(&tidemark, "tidemark_polls_total") <= polls + 2.0);

    cluster.kubectl(&["delete", "streamjob/orders"]);
    wait_until("its series to be deleted", || {
        !tidemark.get("/metrics").unwrap().contains("orders")
    });
    let lines = tidemark.log();
    let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["reason"] == "Adopted" && line["span"]["job"] == "orders")
    );
}

#[test]
fn status_names_an_unknown_lag_an_unmatched_rule_and_the_limit_that_binds() {
    let cluster = TestHarness::start();
    let job = Flink::start_fake().submit(&["rate=0:150", "pending=false"]);
    let _tidemark = Tidemark::start(&cluster, &[]);
    let mut stream_job = job.build_stream_job("orders", &[]);
    stream_job["spec"]["vertices"] =
        json!([{"match": "*", "max": 1}, {"match": "Snik*", "max": 2}]);
    cluster.apply(&stream_job);

    let limited = cluster.wait_for_reason("orders", "AtLimit");
    assert!(get_ready_message(&limited).contains("work"), "{}", get_ready_message(&limited));
    assert_eq!(get_condition(&limited, "ScalingLimited")["status"], "True");
    assert_eq!(get_vertex_status(&limited, "work")["limit"], "Maximum");
    assert_eq!(get_vertex_status(&limited, "Source: log")["lag"], json!({"state": "Unknown"}));
    assert_eq!(limited["status"]["unmatchedRules"], json!(["Snik*"]));
    cluster.wait_for_event("orders", "ScaleUpBlocked");
    assert_eq!(cluster.list_events("orders", "UnmatchedRule").len(), 1);
}

#[test]
fn status_says_when_a_backlog_will_have_drained() {
    let cluster = TestHarness::start();
    let job = Flink::start_fake().submit(&["rate=0:2000,3:10"]);
    let _tidemark = Tidemark::start(&cluster, &[]);
    cluster.apply(&job.build_stream_job("orders", &[("mode", "advise")]));
    let draining = cluster
        .wait_for_job("orders", "an estimate", |job| job["status"]["backlogDrainedAt"].is_string());
    let time = |field: &str| -> jiff::Timestamp {
        draining["status"][field].as_str().unwrap().parse().unwrap()
    };
    assert!(time("backlogDrainedAt") > time("observedAt"));
    assert!(get_vertex_status(&draining, "Source: log")["lag"]["records"].as_f64() > Some(0.0));
}

#[test]
fn without_its_crd_the_controller_is_alive_but_not_ready() {
    let kubernetes = Kubernetes::start();
    let tidemark = Tidemark::spawn(&kubernetes, &["--log-format=text"]);
    wait_until("the log to say what to do", || tidemark.log().contains("tidemark crds"));
    assert!(tidemark.get("/healthz").is_ok() && tidemark.get("/readyz").is_err());

    let crds = std::process::Command::new(env!("CARGO_BIN_EXE_tidemark")).arg("crds").output();
    kubernetes.apply(&String::from_utf8(crds.unwrap().stdout).unwrap());
    wait_until("it to be ready", || tidemark.get("/readyz").is_ok());
    assert!(tidemark.terminate().success());
}
