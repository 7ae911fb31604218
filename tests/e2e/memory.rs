//! Memory settings on real TaskManagers. Each deploy starts a new Flink from the FlinkDeployment,
//! with Flink's own calculation of its memory and with the ConfigMap that it names.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    DEPLOYMENT, Flink, FlinkVersion, KEYED, OVERRIDES, SubmittedJob, TestHarness, Tidemark,
    build_annotated_resource, build_annotations, build_resource, find_free_port, get_configuration,
    get_installed_path, is_running_at, mark_reconciled, set_status, submit_idle_job, wait_for,
    wait_for_polls, wait_until,
};

const MOUNTED: &str = "kubernetes.hadoop.conf.config-map.name";
const ORC: &str = "orc -> sink: Writer";
/// Makes the JVM itself print the first `OutOfMemoryError`. Flink needs heap to log one while the
/// writer still holds all of it: that takes hundreds of full collections, which on a loaded machine
/// outlast `heartbeat.timeout`.
const EXIT_ON_OVERFLOW: &str = "env.java.opts.taskmanager: -XX:+ExitOnOutOfMemoryError";

fn start_controller() -> (TestHarness, Tidemark, String) {
    let cluster = TestHarness::start();
    let tidemark = Tidemark::start(&cluster, &[]);
    (cluster, tidemark, format!("rest.port: {}", find_free_port()))
}

fn deploy_flink(
    cluster: &TestHarness,
    version: FlinkVersion,
    spec: &Value,
    overrides: &[&str],
) -> Flink {
    let keys = spec["flinkConfiguration"].as_object().unwrap().iter();
    let mut lines: Vec<_> =
        keys.map(|(key, to)| format!("{key}: {}", to.as_str().unwrap())).collect();
    let total = spec["taskManager"]["resource"]["memory"].as_str().unwrap();
    lines.push(format!("taskmanager.memory.process.size: {total}"));
    lines.extend(overrides.iter().map(|&line| line.into()));
    if let Some(name) = spec["flinkConfiguration"][MOUNTED].as_str() {
        let directory = cluster.get_scratch_path(name);
        fs::create_dir_all(&directory).unwrap();
        for (file, text) in cluster.get(&format!("configmap/{name}"))["data"].as_object().unwrap() {
            fs::write(directory.join(file), text.as_str().unwrap()).unwrap();
        }
        lines.push(format!("env.hadoop.conf.dir: {}", directory.display()));
    }
    Flink::start(version, &lines.iter().map(String::as_str).collect::<Vec<_>>())
}

fn build_spec(version: &str, memory: &str, configuration: Value) -> Value {
    json!({
        "flinkVersion": version,
        "job": {"upgradeMode": "savepoint"},
        "taskManager": {"resource": {"memory": memory}},
        "flinkConfiguration": configuration,
    })
}

fn apply_deployment(cluster: &TestHarness, job: &SubmittedJob, spec: Value, more: &[(&str, &str)]) {
    let mut annotations = build_annotations(job, "auto");
    more.iter().for_each(|(key, value)| annotations[format!("tidemark.dev/{key}")] = json!(value));
    cluster.apply(&build_resource("FlinkDeployment", "orders", annotations, spec));
    mark_reconciled(cluster, DEPLOYMENT);
}

fn wait_for_advice(cluster: &TestHarness, kind: &str, expected_text: &str) -> Value {
    wait_for(&format!("{kind} to say {expected_text:?}"), || {
        let job = cluster.get("streamjob/orders");
        let advice =
            job["status"]["memory"].as_array()?.iter().find(|advice| advice["kind"] == kind)?;
        advice["message"].as_str()?.contains(expected_text).then(|| advice.clone())
    })
}

/// Waits for a key to change, and says so as the Flink operator would.
fn wait_for_spec_change(cluster: &TestHarness, key: &str, before: &Value) -> Value {
    wait_until(&format!("{key} to change"), || {
        get_configuration(cluster, DEPLOYMENT)[key] != before["flinkConfiguration"][key]
    });
    set_status(cluster, DEPLOYMENT, json!({"lifecycleState": "UPGRADING"}));
    cluster.get(DEPLOYMENT)["spec"].take()
}

fn submit_orc(flink: &Flink) -> SubmittedJob<'_> {
    let job = flink.submit_jar(&get_installed_path("orc.jar"), &["name=orders"]);
    job.wait_until_running();
    job
}

fn count_written_records(job: &SubmittedJob) -> u64 {
    let details = job.get_details();
    let mut vertices = details["vertices"].as_array().unwrap().iter();
    vertices.find(|vertex| vertex["name"] == ORC).unwrap()["metrics"]["read-records"]
        .as_u64()
        .unwrap()
}

#[test]
fn an_orc_writer_overflows_its_heap_on_the_defaults_and_survives_on_the_generated_settings() {
    let (cluster, tidemark, port) = start_controller();
    let own = "<configuration>\n<property><name>lake.owner</name><value>shop</value></property>\n";
    let files = json!({"core-site.xml": format!("{own}</configuration>"), "hdfs-site.xml": "<configuration/>"});
    let mut own_files = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hadoop"}, "data": files});
    cluster.apply(&own_files);
    let keys = json!({MOUNTED: "hadoop", "taskmanager.memory.managed.size": "0m"});
    let default_spec = build_spec("v1_20", "900m", keys);
    let tuned_spec = {
        let flink =
            deploy_flink(&cluster, FlinkVersion::V1_20, &default_spec, &[&port, EXIT_ON_OVERFLOW]);
        let job = submit_orc(&flink);
        let writers = [("orc-writers", "orc*"), ("orc-open-files", "1"), ("metrics-window", "3s")];
        apply_deployment(&cluster, &job, default_spec.clone(), &writers);
        wait_for_advice(&cluster, "OrcNothingFits", "batches of 1024 rows");
        cluster.set_annotation(DEPLOYMENT, "orc-batch-rows=16");
        wait_for_advice(&cluster, "OrcTooLoose", "Set orc.apply");
        assert_eq!(cluster.get(DEPLOYMENT)["spec"], default_spec);

        cluster.set_annotation(DEPLOYMENT, "orc-apply=true");
        let tuned_spec = wait_for_spec_change(&cluster, MOUNTED, &default_spec);
        wait_for_polls(&tidemark, "Deploying", 12);
        assert_eq!(cluster.get("streamjob/orders")["status"]["verification"]["stage"], "Verifying");
        job.set_rate(400);
        wait_until("the heap to overflow", || {
            flink.read_log("taskmanager").contains("OutOfMemoryError: Java heap")
        });
        tuned_spec
    };
    let copy = format!("configmap/{}", tuned_spec["flinkConfiguration"][MOUNTED].as_str().unwrap());
    let copied = cluster.get(&copy);
    assert!(copied["data"]["core-site.xml"].as_str().unwrap().starts_with(own));
    assert_eq!(copied["data"]["hdfs-site.xml"], files["hdfs-site.xml"]);
    assert_eq!(copied["metadata"]["ownerReferences"][0]["kind"], "FlinkDeployment");

    let flink = deploy_flink(&cluster, FlinkVersion::V1_20, &tuned_spec, &[&port]);
    let job = submit_orc(&flink);
    let since = job.get_start_time();
    cluster.set_annotation(DEPLOYMENT, "vertex-max-parallelism=1");
    mark_reconciled(&cluster, DEPLOYMENT);
    job.set_rate(400);
    wait_until("more than ORC's 5,000 rows to be written", || count_written_records(&job) > 6000);
    assert_eq!(job.get_start_time(), since);
    assert!(!flink.read_log("taskmanager").contains("OutOfMemoryError"));
    wait_for_advice(&cluster, "OrcFits", "They take up to");
    assert_eq!(cluster.get(DEPLOYMENT)["spec"], tuned_spec);

    let shown = cluster.kubectl(&["get", DEPLOYMENT, "-o=yaml", "--show-managed-fields"]);
    assert!(!shown.contains("tidemark-memory"), "{shown}");

    cluster.kubectl(&["delete", &copy]);
    own_files["data"]["hive-site.xml"] = "<configuration/>".into();
    cluster.apply(&own_files);
    wait_until("the copy to be back, with the user's edit", || {
        cluster.get(&copy)["data"]["hive-site.xml"].is_string()
    });
}

#[test]
fn orc_settings_are_not_mounted_over_hadoop_files_that_the_spec_does_not_name() {
    let (cluster, _tidemark, port) = start_controller();
    let image_directory = cluster.get_scratch_path("image-hadoop");
    fs::create_dir(&image_directory).unwrap();
    let spec = build_spec("v1_20", "900m", json!({"taskmanager.memory.managed.size": "0m"}));
    let settings = [
        ("orc-writers", "keyed*"),
        ("orc-record-size", "100kb"),
        ("orc-batch-rows", "16"),
        ("orc-open-files", "1"),
        ("orc-apply", "true"),
    ];
    // The image or the Flink operator sets each of these, so the FlinkDeployment does not show it.
    for (setting, expected_message) in [
        (format!("env.hadoop.conf.dir: {}", image_directory.display()), "image-hadoop"),
        ("classloader.resolve-order: parent-first".into(), "parent-first"),
    ] {
        let flink = Flink::start(FlinkVersion::V1_20, &[&port, &setting]);
        let job = flink.submit(&["name=orders", "rate=0:20"]);
        apply_deployment(&cluster, &job, spec.clone(), &settings);
        wait_until("the advice to name the blocker", || {
            assert_eq!(cluster.get(DEPLOYMENT)["spec"], spec);
            let advice = cluster.get("streamjob/orders")["status"]["memory"].to_string();
            advice.contains("OrcTooLoose") && advice.contains(expected_message)
        });
        assert_eq!(cluster.get(DEPLOYMENT)["spec"], spec);
    }

    let flink = Flink::start(FlinkVersion::V1_20, &[&port]);
    let _job = flink.submit(&["name=orders", "rate=0:20"]);
    let applied = wait_for_spec_change(&cluster, MOUNTED, &spec);
    assert!(applied["flinkConfiguration"][MOUNTED].as_str().unwrap().starts_with("tidemark-orc-"));
}

#[test]
fn a_job_in_a_session_cluster_is_evaluated_with_the_files_that_the_cluster_mounts() {
    let (cluster, _tidemark, _) = start_controller();
    let job = submit_idle_job(FlinkVersion::V1_20, 1);
    let rows = "<property><name>orc.rows.between.memory.checks</name><value>1</value></property>";
    let stripe = "<property><name>orc.stripe.size</name><value>1048576</value></property>";
    let files = json!({"core-site.xml": format!("<configuration>{rows}{stripe}</configuration>")});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hadoop"}, "data": files}));
    let session = json!({"flinkConfiguration": {MOUNTED: "hadoop"}});
    cluster.apply(&build_resource("FlinkDeployment", "session", json!({}), session));
    cluster.apply(&build_annotated_resource(
        "FlinkSessionJob",
        &job,
        json!({"deploymentName": "session", "job": {}}),
    ));
    set_status(&cluster, "flinksessionjob/orders", json!({"jobStatus": {"jobId": job.id}}));
    for setting in [
        &format!("orc-writers={}", job.get_vertex_id(KEYED)),
        "orc-record-size=100kb",
        "orc-batch-rows=16",
        "orc-open-files=1",
    ] {
        cluster.set_annotation("flinksessionjob/orders", setting);
    }
    wait_for_advice(&cluster, "OrcFits", "They take up to");

    cluster
        .patch("flinkdeployment/session", json!({"spec": {"flinkConfiguration": {MOUNTED: null}}}));
    wait_for_advice(&cluster, "OrcTooLoose", "only to a job's own FlinkDeployment");
}

#[test]
fn tuned_memory_is_applied_with_a_rescale_starts_a_task_manager_and_is_rolled_back() {
    let (cluster, _tidemark, port) = start_controller();
    let total = "taskmanager.memory.process.size";
    let oversized_spec =
        build_spec("v2_3", "2048m", json!({"taskmanager.memory.managed.fraction": "0.5"}));
    let tuned = {
        let flink = deploy_flink(&cluster, FlinkVersion::V2_3, &oversized_spec, &[&port]);
        let job = flink.submit(&["rate=0:20"]);
        let mut stateless = oversized_spec.clone();
        stateless["job"]["upgradeMode"] = "stateless".into();
        apply_deployment(&cluster, &job, stateless, &[("memory-window", "8s")]);
        let advice = wait_for_advice(&cluster, "TaskManagerResizable", "Set memory.tuning.enabled");
        assert_eq!(advice["settings"]["taskmanager.memory.managed.size"], "0m");
        cluster.set_annotation(DEPLOYMENT, "memory-tuning-enabled=true");
        wait_for_advice(&cluster, "TaskManagerResizable", "would discard the job's state");

        apply_deployment(&cluster, &job, oversized_spec.clone(), &[("memory-window", "8s")]);
        wait_for_advice(&cluster, "TaskManagerResizable", "goes along with the next rescale");
        assert_eq!(cluster.get(DEPLOYMENT)["spec"], oversized_spec);
        cluster.set_parallelism("orders", &job.get_vertex_id(KEYED), 2);
        wait_for_spec_change(&cluster, total, &oversized_spec)
    };
    let memory_size = tuned["taskManager"]["resource"]["memory"].as_str().unwrap();
    let memory_size: u64 = memory_size.trim_end_matches('m').parse().unwrap();
    assert!(memory_size < 1500, "{tuned}");

    let flink = deploy_flink(&cluster, FlinkVersion::V2_3, &tuned, &[&port]);
    let job = flink.submit(&["rate=0:20"]);
    mark_reconciled(&cluster, DEPLOYMENT);
    cluster.wait_for_job("orders", "the rescale to be verified", |now| {
        is_running_at(now, 2) && now["status"]["verification"]["stage"] == "Verified"
    });
    let memory = &flink.get("/taskmanagers")["taskmanagers"][0]["memoryConfiguration"];
    assert_eq!([&memory["totalProcessMemory"], &memory["managedMemory"]], [memory_size << 20, 0]);
    assert_eq!(job.get_parallelism(KEYED), Some(2));

    cluster.run_tidemark(&["rollback", "orders"]).unwrap();
    let mut restored = wait_for_spec_change(&cluster, total, &tuned);
    let keys = restored["flinkConfiguration"].as_object_mut().unwrap();
    assert!(keys.remove(OVERRIDES).is_some());
    assert_eq!(restored, oversized_spec);
}
