//! Where the controller sends a Secret's credentials.

use serde_json::json;

use crate::support::{
    HttpServer, Kubernetes, Reply, Tidemark, TlsGateway, build_secret, build_secret_data,
    get_condition, wait_until,
};

#[test]
fn credentials_go_to_an_allowed_url_only_if_the_secret_lists_its_host() {
    let kubernetes = Kubernetes::create_namespace();
    let _tidemark = Tidemark::start(&kubernetes, &[]);
    let (plain, gateway) = (HttpServer::start(|_| Reply::Hang), TlsGateway::start(false));
    let trusted = ("ca.crt", "server.crt");
    let certificate = vec![trusted, ("tls.crt", "client.crt"), ("tls.key", "client.key")];
    let create_job = |name: &str, entries: &[(&str, &str)], url: &str, is_annotation: bool| {
        let metadata = json!({"name": name, "labels": {"tidemark.dev/rest-credentials": "true"}});
        kubernetes.apply(&build_secret(&metadata, &build_secret_data(entries)));
        let mut annotations = json!({
            "tidemark.dev/mode": "advise",
            "tidemark.dev/poll-interval": "1s",
            "tidemark.dev/flink-rest-client-secret": name,
        });
        let (api_version, kind, spec) = if is_annotation {
            annotations["tidemark.dev/url"] = url.into();
            ("flink.apache.org/v1beta1", "FlinkDeployment", json!({"job": {}}))
        } else {
            ("tidemark.dev/v1alpha1", "StreamJob", json!({"flink": {"url": url}}))
        };
        let metadata = json!({"name": name, "annotations": annotations});
        kubernetes.apply(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}),
        );
    };

    for (name, entries, url, is_annotation) in [
        ("token", vec![("token", "t0ken")], plain.url(), false),
        ("password", vec![("username", "ann"), ("password", "pw")], plain.url(), true),
        ("certificate", certificate, &gateway.url, false),
        ("bearer", vec![trusted, ("token", "t0ken")], &gateway.url, true),
    ] {
        create_job(name, &entries, url, is_annotation);
        kubernetes.wait_for_job(name, "the hold", |job| {
            assert!(plain.take_requests().is_empty(), "{name} was sent");
            assert_eq!(gateway.take_first_requests(), [""; 0], "{name} was sent");
            let ready = get_condition(job, "Ready");
            ready["reason"] == "AddressNotAllowed"
                && ready["message"].as_str().unwrap().contains("tidemark.dev/endpoints")
        });
    }

    // A trusted certificate alone is no credential.
    create_job("truststore", &[trusted], &gateway.url, false);
    wait_until("a request", || !gateway.take_first_requests().is_empty());

    kubernetes.kubectl(&["annotate", "secret/bearer", "tidemark.dev/endpoints=127.0.0.1"]);
    wait_until("the token to be sent", || gateway.take_first_requests().concat().contains("t0ken"));
}
