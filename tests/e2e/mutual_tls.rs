//! The controller against a real Flink that requires a client certificate.

use std::fs;

use serde_json::json;

use crate::support::{
    Flink, FlinkVersion, HttpServer, Kubernetes, Reply, Tidemark, build_secret, build_secret_data,
    get_condition, get_vertex_status, wait_until,
};

#[test]
fn the_controller_rescales_a_job_behind_mutual_tls_with_a_secret_that_opts_in() {
    let kubernetes = Kubernetes::create_namespace();
    let tidemark = Tidemark::start(&kubernetes, &[]);
    let mutual =
        ["security.ssl.rest.enabled: true", "security.ssl.rest.authentication-enabled: true"];
    let flink = Flink::start(FlinkVersion::V2_3, &mutual);
    let job = flink.submit(&["rate=0:20"]);
    let wait_for_hold = |reason: &str, expected_text: &str| {
        kubernetes.wait_for_job("orders", expected_text, |job| {
            let ready = get_condition(job, "Ready");
            ready["reason"] == reason && ready["message"].as_str().unwrap().contains(expected_text)
        })
    };
    let store = |key: &str, file| (key.to_owned(), fs::read(flink.get_tls_path(file)).unwrap());
    let mut keys =
        build_secret_data(&[("keystore-password", "keystore-secret"), ("token", "t0ken")]);
    keys.extend([store("truststore.p12", "client.truststore")]);

    let mut metadata = json!({"name": "keys"});
    kubernetes.apply(&build_secret(&metadata, &keys));
    let mut manifest = job.build_stream_job("orders", &[("flink-rest-client-secret", "keys")]);
    kubernetes.apply(&manifest);
    wait_for_hold(
        "InvalidSettings",
        "no Secret keys with the label tidemark.dev/rest-credentials=true",
    );

    metadata["labels"] = json!({"tidemark.dev/rest-credentials": "true"});
    metadata["annotations"] = json!({"tidemark.dev/endpoints": "orders-rest"});
    kubernetes.apply(&build_secret(&metadata, &keys));
    wait_for_hold("AddressNotAllowed", "does not list 127.0.0.1");

    metadata["annotations"] = json!({"tidemark.dev/endpoints": "orders-rest, 127.0.0.*"});
    kubernetes.apply(&build_secret(&metadata, &keys));
    wait_for_hold("FlinkUnreachable", "cannot list the jobs");

    keys.extend([store("keystore.p12", "client.keystore")]);
    kubernetes.apply(&build_secret(&metadata, &keys));
    kubernetes.wait_for_job("orders", "a recommendation", |job| {
        get_vertex_status(job, "work")["recommended"].is_u64()
    });

    let count_secret_reads = || {
        let page = kubernetes.kubectl(&["get", "--raw", "/metrics"]);
        let parts = ["apiserver_request_total{", "resource=\"secrets\"", "verb=\"GET\""];
        let counts = page.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
        counts.map(str::to_owned).collect::<Vec<_>>()
    };
    let before = count_secret_reads();
    let sink = "keyed -> sink: Writer";
    let patch = json!({"spec": {"parallelism": {job.get_vertex_id(sink): 2}}}).to_string();
    kubernetes.kubectl(&["patch", "streamjob/orders", "--type=merge", "--patch", &patch]);
    wait_until("the rescale", || job.get_parallelism(sink) == Some(2));
    assert!(!before.is_empty());
    assert_eq!(count_secret_reads(), before, "a Secret that works was read again");

    let plain = HttpServer::start(|_| Reply::Hang);
    manifest["spec"]["flink"]["url"] = plain.url().into();
    kubernetes.apply(&manifest);
    wait_for_hold("InvalidSettings", "the address is plain HTTP");
    assert!(plain.take_requests().is_empty());

    kubernetes.kubectl(&["create", "service", "clusterip", "orders-rest", "--tcp=8081"]);
    manifest["spec"]["flink"] = json!({"service": {"name": "orders-rest"}});
    kubernetes.apply(&manifest);
    wait_for_hold("AddressNotAllowed", "the API server's proxy, which cannot carry");

    let output = format!("{}{}", tidemark.log(), kubernetes.get("events"));
    assert!(!output.contains("t0ken") && !output.contains("keystore-secret"), "{output}");
}
