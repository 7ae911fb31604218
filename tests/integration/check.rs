//! `tidemark check` agrees with the API server and the controller.

use crate::support::{
    Kubernetes, ORDERS_MANIFEST, Tidemark, assert_contains_all, check_manifest, wait_for,
};

#[test]
fn a_cluster_gives_the_same_results_and_the_same_notes() {
    let kubernetes = Kubernetes::create_namespace();
    let flink = "flink: {deployment: b}";
    for (annotation, spec, valid) in [
        ("'off'", flink, true),
        ("off", flink, false),
        ("0.5", flink, false),
        ("x", "flink: {service: {name: b, port: 80.0}, url: null}", true),
        ("x", "flink: {service: {name: b, port: 0}}", false),
        ("x", "flink: {jobName: b}", false),
        ("x", "flink: {deployment: b, jobname: c}", false),
        ("x", &format!("{flink}, vertices: [{{match: a, exclude: yes, min: 2, max: 2}}]"), true),
        ("x", &format!("{flink}, vertices: [{{max: 2}}]"), false),
        ("x", &format!("{flink}, parallelism: {{{}: 2}}", "A".repeat(32)), false),
    ] {
        let text = format!(
            "apiVersion: tidemark.dev/v1alpha1\nkind: StreamJob\n\
             metadata: {{name: a, annotations: {{team: {annotation}}}}}\nspec: {{{spec}}}"
        );
        let results = (check_manifest(&text).passed, kubernetes.try_apply(&text).is_ok());
        assert_eq!(results, (valid, valid), "{text}");
    }

    let _tidemark = Tidemark::start(&kubernetes, &[]);
    kubernetes.apply(ORDERS_MANIFEST);
    let job = kubernetes.wait_for_job("orders", "notes", |job| job["status"]["notes"].is_array());
    assert_contains_all(
        &check_manifest(ORDERS_MANIFEST).settings,
        &[job["status"]["notes"][0].as_str().unwrap()],
    );
    let events = ["get", "events", "--field-selector=reason=SettingsNoted", "--output=name"];
    wait_for("one event", || (kubernetes.kubectl(&events).lines().count() == 1).then_some(()));
}
