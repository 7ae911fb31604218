//! `tidemark check` as a user runs it.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{ORDERS_MANIFEST, assert_contains_all, check_manifest, run_check};

fn build_manifest(kind: &str, name: &str, annotations: Value, spec: Value) -> Value {
    let version = match kind {
        "StreamJob" => "tidemark.dev/v1alpha1",
        _ => "flink.apache.org/v1beta1",
    };
    let metadata = json!({"name": name, "annotations": annotations});
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn build_auto_annotations() -> Value {
    json!({"tidemark.dev/mode": "auto"})
}

fn build_job_spec(configuration: Value) -> Value {
    json!({"job": {"upgradeMode": "savepoint"}, "flinkConfiguration": configuration})
}

#[test]
fn the_examples_pass_without_a_warning() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let files: Vec<_> = files.map(|file| file.unwrap().path().display().to_string()).collect();
    let manifests = files.iter().map(String::as_str).filter(|file| file.ends_with(".yaml"));
    let outcome = run_check("", &manifests.chain(["--quiet"]).collect::<Vec<_>>(), Stdio::piped());
    assert_contains_all(
        &outcome.problems,
        &["ok (checked: ", "skipped: 0, errors: 0, warnings: 0)"],
    );
    assert!(outcome.passed && outcome.settings.is_empty());
}

#[test]
fn each_setting_shows_its_origin_and_a_superseded_option_is_a_note() {
    let outcome = run_check(ORDERS_MANIFEST, &["-", "--set", "poll.interval=30s"], Stdio::piped());
    assert!(outcome.passed, "{}", outcome.problems);
    assert_contains_all(
        &outcome.settings,
        &[
            "standard input: FlinkDeployment orders\n",
            "scale-down.interval 1d annotation tidemark.dev/scale-down-interval\n",
            "utilization.target 0.6 Flink configuration job.autoscaler.target.utilization\n",
            "excluded.periods * * 9,10 * * ?;1:00-2:00 Flink configuration",
            "poll.interval 30s fleet default\n",
            "metrics.window 15m default\n",
            "note: job.autoscaler.history.max.count is superseded.",
        ],
    );
}

#[test]
fn every_error_is_named_with_file_key_and_cause() {
    let text =
        ORDERS_MANIFEST.replace("24h", "24").replace("0.6", "60").replace("mode: auto", "mod: off");
    let outcome = run_check(text, &["absent.yaml", "job.yaml"], Stdio::piped());
    assert!(!outcome.passed);
    assert_contains_all(
        &outcome.problems,
        &[
            "error: absent.yaml: No such file",
            "error: job.yaml: FlinkDeployment orders: job.autoscaler.target.utilization=\"60\": exp",
            "scale-down-interval: must be a string, and YAML reads it as 24: quote it",
            "tidemark.dev/mod: must be a string, and YAML reads it as false",
            "a duration needs a unit",
            "the nearest is tidemark.dev/mode",
        ],
    );
}

#[test]
fn documents_lists_and_json_give_the_same_result() {
    let job: Value = serde_yaml::from_str(ORDERS_MANIFEST).unwrap();
    let other = json!({"apiVersion": "example.com/v1", "kind": "FlinkDeployment"});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [other, job]});
    for text in [
        format!("---\n# empty\n---\n{other}\n---\n{ORDERS_MANIFEST}---\n"),
        format!("\u{feff}{ORDERS_MANIFEST}---\n{other}").replace('\n', "\r\n"),
        format!("{list:#}").replace("  ", "\t"),
        json!([job, other]).to_string(),
        format!("{job:#}{other}\n"),
        format!("kind: ConfigMap\ndata: {{a: b, a: c}}\n---\n{ORDERS_MANIFEST}"),
    ] {
        let outcome = check_manifest(&text);
        assert_eq!(outcome.settings, check_manifest(ORDERS_MANIFEST).settings, "{text}");
        assert_contains_all(&outcome.problems, &["ok (checked: 1, skipped: 1,"]);
    }
}

#[test]
fn each_kind_gets_the_flink_configuration_that_the_controller_would_read() {
    let window = |time: &str| json!({"job.autoscaler.metrics.window": time});
    let session = |cluster: &str| {
        let mut spec = build_job_spec(json!({"job.autoscaler.restart.time": "7m"}));
        spec["deploymentName"] = cluster.into();
        build_manifest("FlinkSessionJob", "a", build_auto_annotations(), spec)
    };
    let cluster = json!({"flinkConfiguration": window("11m")});
    let template = json!({"template": {"spec": build_job_spec(window("12m"))}});
    let naming = |flink| build_manifest("StreamJob", "a", json!({}), json!({"flink": flink}));
    for (manifests, expected) in [
        (
            vec![
                session("shared"),
                build_manifest("FlinkDeployment", "shared", json!({}), cluster),
            ],
            ["window 11m Flink", "time 7m Flink"],
        ),
        (
            vec![naming(json!({"service": {"name": "b", "port": 80.0}}))],
            ["StreamJob a", "mode auto"],
        ),
        (vec![session("absent")], ["absent is not among the files", "time 7m Flink"]),
        (
            vec![build_manifest(
                "FlinkBlueGreenDeployment",
                "a",
                build_auto_annotations(),
                template,
            )],
            ["window 12m Flink", "mode auto annotation"],
        ),
        (
            vec![
                naming(json!({"deployment": "b"})),
                build_manifest("FlinkDeployment", "b", json!({}), build_job_spec(window("13m"))),
            ],
            ["window 13m Flink", "A StreamJob names it"],
        ),
        (vec![naming(json!({"deployment": "b"}))], ["b is not among the files", "mode auto"]),
    ] {
        let outcome = check_manifest(json!(manifests).to_string());
        assert!(outcome.passed, "{}", outcome.problems);
        assert_contains_all(&outcome.settings, &expected);
    }
}

#[test]
fn what_the_api_server_or_the_controller_would_refuse_fails() {
    let job = |spec| build_manifest("StreamJob", "a", json!({}), spec);
    let with = |key: &str, value| job(json!({"flink": {"deployment": "a"}, key: value}));
    let quota = build_job_spec(json!({"job.autoscaler.quota.memory": "8g"}));
    let configured = |options| {
        build_manifest("FlinkDeployment", "a", build_auto_annotations(), build_job_spec(options))
    };
    let twice =
        json!({"job.autoscaler.restart.time": "1m", "job.autoscaler": {"restart.time": "2m"}});
    for (manifest, cause) in [
        (configured(json!({"job.autoscaler.enabled": "ture"})), "expected true or false"),
        (configured(json!({"job.autoscaler.quota.cpu": 0.5})), "one TaskManager takes 1"),
        (configured(twice), "job.autoscaler.restart.time is set twice"),
        (build_manifest("Flinkdeployment", "a", json!({}), json!({})), "kind: Tidemark reads only"),
        (job(json!({"flink": {"deploymnet": "a"}})), "unknown field, the nearest is deployment"),
        (job(json!({"flink": {"deployment": "a", "sessionJob": "b"}})), "spec.flink: set exactly"),
        (job(json!({"flink": {"url": "ftp://a"}})), "spec.flink.url: must match"),
        (job(json!({"flink": {"service": {"name": "a", "port": 70000}}})), "at most 65535"),
        (
            build_manifest("FlinkDeploymnet", "a", build_auto_annotations(), json!({})),
            "kind: Tidemark reads only",
        ),
        (Value::Null, "the input is empty"),
        (job(Value::Null), "spec: is required"),
        (with("vertices", json!([{"match": "*", "min": 3, "max": 2}])), "[0]: min must not"),
        (with("vertices", json!([{"match": "*", "max": "2"}])), "max: must be of type integer"),
        (with("parallelism", json!({"enrich": 2})), "keys must be vertex ids"),
        (build_manifest("StreamJob", "A_b", json!({}), json!({})), "metadata.name: expected"),
        (json!({"apiVersion": "tidemark.dev/v1", "kind": "StreamJob"}), "apiVersion: expected"),
        (json!({"apiVersion": "tidemark.dev/v1alpha1", "kind": "Streamjob"}), "reads only"),
        (
            build_manifest("FlinkDeployment", "a", build_auto_annotations(), json!({})),
            "it is a session cluster",
        ),
        (
            build_manifest("FlinkDeployment", "a", build_auto_annotations(), quota),
            "quota.memory is set",
        ),
        (
            build_manifest(
                "FlinkDeployment",
                "a",
                build_auto_annotations(),
                build_job_spec("a: b".into()),
            ),
            "of type object",
        ),
    ] {
        let outcome = check_manifest(manifest.to_string());
        assert!(!outcome.passed, "{manifest}");
        assert_contains_all(&outcome.problems, &[cause]);
    }
}

#[test]
fn what_works_but_not_as_meant_is_a_warning() {
    let overrides = json!({"pipeline": {"jobvertex-parallelism-overrides": "a:2"}});
    for (annotations, spec, warning) in [
        (build_auto_annotations(), build_job_spec(overrides), "overrides is set in the manifest"),
        (
            build_auto_annotations(),
            build_job_spec(json!({"job.autoscaler.quota.cpus": 4})),
            "option is job.autoscaler.quota.cpu.",
        ),
        (
            build_auto_annotations(),
            build_job_spec(json!({"job.autoscalar.enabled": true})),
            "is job.autoscaler.enabled",
        ),
        (build_auto_annotations(), json!({"job": {}}), "stateless"),
        (json!({"tidemark.dev/stateless": "true"}), build_job_spec(json!({})), "It is not scaled"),
        (json!({"tidemark-mode": "auto"}), build_job_spec(json!({})), "is no setting"),
    ] {
        let outcome =
            check_manifest(build_manifest("FlinkDeployment", "a", annotations, spec).to_string());
        assert_contains_all(&outcome.problems, &[warning, "errors: 0, warnings: 1"]);
    }
}

#[test]
fn a_duplicate_key_of_ours_fails_and_so_does_a_template() {
    let twice = check_manifest(format!("kind: Secret\n---\n---\n{ORDERS_MANIFEST}  job: {{}}\n"));
    assert_contains_all(&twice.problems, &["error: job.yaml: FlinkDeployment orders: duplicate"]);
    assert_contains_all(
        &check_manifest(ORDERS_MANIFEST.replace("3 h", "{{ .Values.w }}")).problems,
        &["render it first"],
    );
}

#[test]
fn a_resource_without_a_mode_shows_none() {
    let outcome = check_manifest(ORDERS_MANIFEST.replace("    tidemark.dev/mode: auto\n", ""));
    assert!(outcome.passed && !outcome.settings.contains("\n mode "), "{}", outcome.settings);
}

#[test]
fn files_beyond_the_limits_are_rejected() {
    let mut bomb = String::from("a0: &a0 [x, x]\n");
    for level in 1..30 {
        bomb += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(10_000));
    let keys: String = (0..10_000).map(|key| format!("  k{key}: 1\n")).collect();
    let wide = format!("? {}\n:\n{keys}", "k".repeat(100_000));
    for text in [bomb, long, wide, "[".repeat(100_000)] {
        let outcome = check_manifest(&text);
        assert!(!outcome.passed && outcome.problems.len() < 1000, "{}", &text[..9]);
        assert_contains_all(&outcome.problems, &["error: job.yaml: "]);
    }
}

#[test]
fn a_manifest_cannot_write_to_the_terminal() {
    let spec = build_job_spec(json!({"job.autoscaler.\u{1b}[2J\nok": 1}));
    let outcome = check_manifest(
        build_manifest("FlinkDeployment", "a\u{1b}[2J", build_auto_annotations(), spec).to_string(),
    );
    assert_contains_all(&outcome.problems, &["job.autoscaler. [2J ok is unknown"]);
    assert!(!(outcome.settings + &outcome.problems).contains('\u{1b}'));
}

#[test]
fn a_closed_pipe_does_not_hide_a_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(
        !run_check(ORDERS_MANIFEST.replace("24h", "soon"), &["job.yaml"], writer.into()).passed
    );
}

#[test]
fn a_job_without_checkpoints_gets_a_warning_and_no_advice_that_discards_its_state() {
    let find_problems = |annotations: Value, configuration: Value| {
        let spec =
            json!({"job": {"upgradeMode": "stateless"}, "flinkConfiguration": configuration});
        check_manifest(build_manifest("FlinkDeployment", "orders", annotations, spec).to_string())
            .problems
    };
    let adaptive = json!({"jobmanager.scheduler": "adaptive"});
    assert_contains_all(
        &find_problems(build_auto_annotations(), adaptive.clone()),
        &["warning", "takes no checkpoints"],
    );
    assert_contains_all(
        &find_problems(build_auto_annotations(), json!({})),
        &["adaptive", "Also set execution.checkpointing"],
    );

    let stateless = json!({"tidemark.dev/mode": "auto", "tidemark.dev/stateless": "true"});
    assert!(find_problems(stateless, adaptive).starts_with("ok"));
    let checkpoints =
        json!({"jobmanager.scheduler": "adaptive", "execution.checkpointing.interval": "1m"});
    assert!(find_problems(build_auto_annotations(), checkpoints).starts_with("ok"));
}
