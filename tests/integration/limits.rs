//! The largest job within the limits is stored, and one beyond them delays no other.

use serde_json::{Value, json};

use crate::support::{
    HttpServer, Kubernetes, Reply, ScriptedFlink, Tidemark, add_topics, get_condition,
    set_graph_shape,
};

#[test]
fn the_largest_job_is_stored_while_its_neighbours_hang_or_are_rejected() {
    let kubernetes = Kubernetes::create_namespace();
    let [largest, wide] = [1000, 1001].map(|vertices| {
        let fake = ScriptedFlink::start();
        set_graph_shape(&fake, vertices, 4, "n".repeat(2048));
        fake
    });
    add_topics(&largest, 2000);
    let [hung, endless] =
        [Reply::Hang, Reply::Flood].map(|reply| HttpServer::start(move |_| reply.clone()));
    for (name, server) in [
        ("hung", &hung),
        ("endless", &endless),
        ("wide", &wide.server),
        ("largest", &largest.server),
    ] {
        kubernetes.apply(&json!({
            "apiVersion": "tidemark.dev/v1alpha1",
            "kind": "StreamJob",
            "metadata": {"name": name},
            "spec": {"flink": {"url": server.url()}},
        }));
    }
    let settings = ["--set=flink.rest-client.timeout=10m", "--set=poll.interval=4s"];
    let tidemark = Tidemark::start(&kubernetes, &settings);

    for (name, limit) in [("wide", "at most 1000"), ("endless", "33554432 bytes")] {
        let job = kubernetes.wait_for_reason(name, "JobTooLarge");
        assert!(get_condition(&job, "Ready")["message"].as_str().unwrap().contains(limit));
    }
    let stored = kubernetes.wait_for_job("largest", "a recommendation", |job| {
        largest.advance(10.0);
        job["status"]["vertices"][0]["recommended"].is_number()
    });
    assert_eq!(stored["status"]["vertices"].as_array().unwrap().len(), 1000);
    assert_eq!(hung.take_requests().len(), 1);
    assert_eq!(kubernetes.get("streamjob/hung")["status"], Value::Null);

    drop(hung);
    assert!(tidemark.terminate().success());
    let uid = stored["metadata"]["uid"].as_str().unwrap();
    let history = kubernetes.get(&format!("configmap/tidemark-largest-{uid:.8}"));
    let learned: Value = history["data"]["learned"].as_str().unwrap().parse().unwrap();
    assert_eq!(learned["vertices"].as_array().unwrap().len(), 1000);
}
