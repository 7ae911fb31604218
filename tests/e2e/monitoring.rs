//! The chart's alerts and dashboard, and `tidemark replay`, against a real Prometheus.

use std::{collections::BTreeMap, fs, process::Command};

use serde::Deserialize;
use serde_json::Value;

use crate::support::{
    Flink, FlinkVersion, Kubernetes, ServerProcess, Tidemark, find_free_port, get_installed_path,
    get_repository_root, run_command, send_request, wait_for, wait_until,
};

fn run_tool(program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(get_installed_path(&format!("bin/{program}")));
    run_command(command.current_dir(get_repository_root()).args(arguments), "").unwrap()
}

/// The chart's monitoring objects, by kind.
fn render_monitoring() -> BTreeMap<String, Value> {
    let values = "--set=serviceMonitor.enabled=true,dashboard.enabled=true,\
                  prometheusRule.enabled=true,prometheusRule.runbookUrl=runbook";
    let only = "--show-only=templates/monitoring.yaml";
    let text = run_tool("helm", &["template", "east", "deploy/helm/tidemark", only, values]);
    let objects = serde_yaml::Deserializer::from_str(&text).map(|o| Value::deserialize(o).unwrap());
    objects.map(|object| (object["kind"].as_str().unwrap().into(), object)).collect()
}

fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[test]
fn alerts_fire_when_they_should_and_not_before() {
    assert!(run_tool("promtool", &["test", "rules", "tests/e2e/alerts.yaml"]).contains("SUCCESS"));
}

#[test]
fn each_alert_is_about_its_own_release_and_has_a_runbook_entry() {
    let objects = render_monitoring();
    assert_eq!(objects["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"], "1");
    assert_eq!(objects["ServiceMonitor"]["spec"]["endpoints"][0]["honorLabels"], true);
    let manual = fs::read_to_string(get_repository_root().join("docs/monitoring.md")).unwrap();
    let rules = get_items(&objects["PrometheusRule"]["spec"]["groups"][0]["rules"]);
    assert_eq!(rules.len(), manual.matches("\n### Tidemark").count());
    for rule in rules {
        let [name, query] = ["alert", "expr"].map(|field| rule[field].as_str().unwrap());
        assert!(manual.contains(&format!("\n### {name}\n")), "{name}");
        assert_eq!(rule["annotations"]["runbook_url"], format!("runbook#{}", name.to_lowercase()));
        assert_eq!(query.matches('{').count(), query.matches("{job=\"east-tidemark\"").count());
    }
}

/// With its variables filled in, as Grafana would.
fn list_dashboard_queries(namespace: &str) -> Vec<String> {
    let text =
        render_monitoring()["ConfigMap"]["data"]["tidemark.json"].as_str().unwrap().to_owned();
    let variables = [
        ("$namespace", namespace),
        ("$name", ".*"),
        ("$__range", "1h"),
        ("$__rate_interval", "1m"),
    ];
    let text = variables.iter().fold(text, |text, (name, value)| text.replace(name, value));
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let targets =
        get_items(&dashboard["panels"]).iter().flat_map(|panel| get_items(&panel["targets"]));
    targets.map(|target| target["expr"].as_str().unwrap().into()).collect()
}

#[test]
fn a_real_prometheus_feeds_the_dashboard_a_replay_and_a_seed() {
    let port = find_free_port();
    // The JobManager and the TaskManager each take one port of the list.
    let ports =
        [port, wait_for("another port", || Some(find_free_port()).filter(|&it| it != port))];
    let reporter = [
        "metrics.reporter.prom.factory.class: org.apache.flink.metrics.prometheus.PrometheusReporterFactory",
        &format!("metrics.reporter.prom.port: {},{}", ports[0], ports[1]),
    ];
    let kubernetes = Kubernetes::create_namespace();
    let flink = Flink::start(FlinkVersion::V2_3, &reporter);
    let job = flink.submit(&["name=shop orders (v2)", "rate=0:50"]);
    let tidemark = Tidemark::start(&kubernetes, &["--vertex-metrics"]);
    let settings = [("mode", "advise"), ("forecast-enabled", "true"), ("forecast-period", "10m")];
    kubernetes.apply(&job.build_stream_job("orders", &settings));
    let [one, other] = ports.map(|port| format!("flink-{port}=127.0.0.1:{port}"));
    let targets = [&format!("tidemark={}", tidemark.address()), one.as_str(), &other];
    let prometheus = ServerProcess::start("prometheus.sh", &[], &targets);
    let has_data = |query: &str| {
        let query: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let response =
            send_request("GET", &format!("{}/api/v1/query?query={query}", prometheus.ready), "");
        let response: Value = serde_json::from_str(&response.unwrap()).unwrap();
        get_items(&response["data"]["result"]).iter().any(|series| series["value"][1] != "NaN")
    };

    let queries = list_dashboard_queries(kubernetes.namespace());
    assert!(queries.len() > 10);
    for query in queries {
        wait_until(&query, || has_data(&query));
    }

    let replay = |more: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidemark"));
        command.env("KUBECONFIG", kubernetes.kubeconfig()).env("NO_PROXY", "127.0.0.1");
        command.args(["replay", "--prometheus", &prometheus.ready, "--flink", flink.url()]);
        run_command(
            command.args(["--job-name", &job.name, "--last=5m", "--step=2s"]).args(more),
            "",
        )
    };
    let busy = "flink_taskmanager_job_task_busyTimeMsPerSecond{task_name=\"work\"}";
    // The first rate covers only a part of its window, and the model reads one every 10 s.
    wait_until("30 s of history", || has_data(&format!("{busy} offset 30s")));
    let replayed: Value = serde_json::from_str(&replay(&["-o", "json"]).unwrap()).unwrap();
    let work =
        get_items(&replayed["vertices"]).iter().find(|vertex| vertex["name"] == "work").unwrap();
    // It gets 50 records a second, and sleeps 10 ms for each. The ranges allow for a loaded machine.
    let get_measurement = |name: &str| work[name].as_f64().unwrap();
    assert!((40.0..400.0).contains(&get_measurement("peak_records_per_second")), "{replayed}");
    assert!(
        (30.0..300.0).contains(&get_measurement("records_per_second_per_subtask")),
        "{replayed}"
    );
    assert!(replayed["variants"][0]["scores"]["slot_hours"].as_f64().unwrap() > 0.0);
    assert!(replay(&["--seed=orders", "--set=forecast.period=10m"]).unwrap().contains("offered"));

    // Two hours from before the job existed, which the running controller must take and keep.
    let now = jiff::Timestamp::now().as_second();
    let rows = (0..=720).map(|ago| format!("{},50\n", now - 10 * ago));
    let file = kubernetes.get_scratch_path("load.csv");
    fs::write(&file, format!("time,rate\n{}", rows.collect::<String>())).unwrap();
    let mut seed = Command::new(env!("CARGO_BIN_EXE_tidemark"));
    seed.current_dir(get_repository_root()).env("KUBECONFIG", kubernetes.kubeconfig());
    seed.args([
        "replay",
        "examples/replay/orders.yaml",
        "--seed=orders",
        "--set=forecast.period=10m",
    ]);
    assert!(run_command(seed.arg("--csv").arg(&file), "").unwrap().contains("offered 2.0 hours"));
    wait_until("the seed to be in the stored history", || {
        get_items(&kubernetes.get("configmaps")["items"]).iter().any(|map| {
            let learned = map["data"]["learned"].as_str().map(tidemark::scaling::JobModel::decode);
            !map["metadata"]["name"].as_str().unwrap().ends_with("-seed")
                && learned
                    .is_some_and(|learned| learned.unwrap().get_history_duration(600.0) > 7000.0)
        })
    });
    wait_until("the event", || kubernetes.kubectl(&["get", "events"]).contains("HistorySeeded"));

    kubernetes.kubectl(&["delete", "streamjob/orders"]);
    wait_until("the job's series to be deleted", || {
        !has_data("{job=\"tidemark\", name=\"orders\"}")
    });
}
