//! The chart's copies of generated files.

use std::fs;

use serde_json::Value;

use crate::support::get_repository_root;

#[test]
fn the_chart_carries_this_version_and_its_crd() {
    let read = |file| {
        fs::read_to_string(get_repository_root().join("deploy/helm/tidemark").join(file)).unwrap()
    };
    assert!(
        read("files/streamjobs.tidemark.dev.yaml") == tidemark::api::render_stream_job_crd(),
        "run `make crds`"
    );
    let shuffles = read("files/shuffles.tidemark.dev.yaml");
    assert!(shuffles == tidemark::api::render_shuffle_crd(), "run `make crds`");
    let chart: Value = serde_yaml::from_str(&read("Chart.yaml")).unwrap();
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}
