//! One job's life under the fake of the Flink operator, from the built-in autoscaler onwards.

use std::process::Command;

use serde_json::{Value, json};

use crate::fake_operator::{ENABLED, FakeOperator};
use crate::support::{
    DEPLOYMENT, Flink, FlinkVersion, KEYED, OVERRIDES, TestHarness, Tidemark, build_annotations,
    build_resource, get_condition, get_configuration, get_override, get_vertex_status,
    is_running_at, rescale_externally, run_command, set_status, wait_until,
};

const MODE: &str = "tidemark.dev/mode";

#[test]
fn a_job_moves_over_and_back_without_a_restart_and_keeps_its_parallelism() {
    let cluster = TestHarness::start_dedicated();
    cluster.install_flink_crds();
    let flink = Flink::start(FlinkVersion::V2_3, &[]);
    let _tidemark = Tidemark::start(&cluster, &[]);
    let spec = json!({
        "flinkVersion": "v2_3",
        "job": {"upgradeMode": "last-state", "args": ["rate=0:20"]},
        "flinkConfiguration": {
            "jobmanager.scheduler": "adaptive",
            ENABLED: "true",
            "job.autoscaler.target.utilization": "0.6",
        },
    });
    let mut manifest = build_resource("FlinkDeployment", "orders", json!({}), spec);
    manifest["metadata"]["labels"] = json!({"team": "shop"});
    cluster.apply(&manifest);
    let mut operator = FakeOperator::new(&cluster, &flink);
    operator.reconcile();
    manifest["metadata"]["annotations"] = build_annotations(operator.job(), "advise");
    cluster.apply(&manifest);

    let mut scenario = MigrationScenario { cluster: &cluster, operator, manifest };
    scenario.the_built_in_autoscaler_is_advised_on();
    scenario.takeover_and_undo_restart_nothing();
    scenario.under_gitops_the_overrides_go_first_and_a_commit_switches();
    scenario.a_rescale_goes_in_place_through_the_operator();
    scenario.parallelism_is_restored_after_a_replace_and_in_a_new_version();
    scenario.a_rolled_back_resource_is_not_touched();
    scenario.of_a_blue_green_deployment_the_active_child_is_scaled();
    scenario.an_export_accounts_for_every_job();
    assert_eq!(cluster.list_events("orders", "MetricsMissing"), Vec::<Value>::new());
}

struct MigrationScenario<'a> {
    cluster: &'a TestHarness,
    operator: FakeOperator<'a>,
    manifest: Value,
}

impl MigrationScenario<'_> {
    fn the_built_in_autoscaler_is_advised_on(&mut self) {
        let job = self.operator.job();
        self.operator.built_in =
            [(job.get_vertex_id(KEYED), 2), (job.get_vertex_id("work"), 1)].into();
        self.operator.run_until("advice beside the built-in's parallelism", |job| {
            let keyed = get_vertex_status(job, KEYED);
            keyed["builtIn"] == 2 && keyed["parallelism"] == 2 && keyed["recommended"] == 1
        });
    }

    fn takeover_and_undo_restart_nothing(&mut self) {
        let before = (self.get_restart_markers(), self.cluster.get(DEPLOYMENT));
        let preview =
            self.run_tidemark(&["takeover", "-A", "-l", "team=shop", "--dry-run"]).unwrap();
        assert!(preview.contains("default flinkdeployment/orders: taken over (dry run)"));
        assert!(preview.contains("target.utilization is 0.6, and replaces"), "{preview}");
        assert_eq!(self.cluster.get(DEPLOYMENT), before.1);
        let missing = self.run_tidemark(&["takeover", "orders", "-n", "kube-public"]).unwrap_err();
        assert!(missing.contains("no Flink resource \"orders\" in namespace kube-public"));

        eprintln!("{}", self.run_tidemark(&["takeover", "orders"]).unwrap());
        self.operator.run_until("Tidemark to control the job", is_in_control);
        let again = self.run_tidemark(&["takeover", DEPLOYMENT]).unwrap();
        assert_eq!(again, "flinkdeployment/orders: already taken over");

        self.run_tidemark(&["takeover", "--undo", "orders"]).unwrap();
        self.operator.run_until("advice", |job| job["status"]["mode"] == "advise");
        assert_eq!(get_configuration(self.cluster, DEPLOYMENT)[ENABLED], "true");
        assert_eq!(self.get_restart_markers(), before.0);
    }

    fn under_gitops_the_overrides_go_first_and_a_commit_switches(&mut self) {
        self.apply_as_gitops(&["--force-conflicts"]);
        self.cluster.kubectl(&["annotate", "--overwrite", DEPLOYMENT, "tidemark.dev/mode=Advise"]);
        self.operator.built_in = [(self.get_keyed_id(), 3)].into();
        self.operator.run_until("the built-in's rescale", |job| is_running_at(job, 3));
        let before = self.get_restart_markers();

        let output = self.run_tidemark(&["takeover", "orders"]).unwrap();
        eprintln!("{output}");
        assert!(output.contains("waits for your commit, as kustomize-controller"), "{output}");
        assert_eq!(get_configuration(self.cluster, DEPLOYMENT)[ENABLED], "true");
        self.operator.reconcile();
        let commit = output.lines().skip_while(|line| !line.contains("Commit this")).skip(1);
        let commit: Vec<_> = commit.map_while(|line| line.strip_prefix("    ")).collect();
        let expected = json!({
            "metadata": {"annotations": {MODE: "auto"}},
            "spec": {"flinkConfiguration": {ENABLED: "false"}},
        });
        assert_eq!(serde_yaml::from_str::<Value>(&commit.join("\n")).unwrap(), expected);

        self.manifest["metadata"]["annotations"][MODE] = "auto".into();
        self.manifest["spec"]["flinkConfiguration"][ENABLED] = "false".into();
        self.apply_as_gitops(&[]);
        self.operator.run_until("Tidemark to control the job", is_in_control);
        assert_eq!(self.get_restart_markers(), before);
    }

    fn a_rescale_goes_in_place_through_the_operator(&mut self) {
        let rescales = self.operator.rescales;
        self.cluster.set_parallelism("orders", &self.get_keyed_id(), 4);
        self.operator.run_until("the rescale", |job| is_running_at(job, 4));
        assert_eq!((self.operator.rescales, self.operator.deploys), (rescales + 1, 1));

        let exported: Value =
            serde_yaml::from_str(&self.run_tidemark(&["export"]).unwrap()).unwrap();
        let key = &get_configuration(self.cluster, DEPLOYMENT)[OVERRIDES];
        assert_eq!(exported["spec"], json!({"flinkConfiguration": {OVERRIDES: key}}));
        assert_eq!(exported["metadata"], json!({"name": "orders"}));
    }

    fn parallelism_is_restored_after_a_replace_and_in_a_new_version(&mut self) {
        let mut replace = self.cluster.build_command("kubectl");
        run_command(replace.args(["replace", "-f", "-"]), &self.manifest.to_string()).unwrap();
        self.wait_for_redeploy_and_restore(2);

        // A second source shifts the ids of all that follows the first.
        let old_id = self.get_keyed_id();
        let version = json!({"spec": {"job": {"args": ["rate=0:20", "legacy=true"]}}});
        self.cluster.patch(DEPLOYMENT, version);
        self.wait_for_redeploy_and_restore(3);
        assert_ne!(self.get_keyed_id(), old_id);
        assert_eq!(get_override(self.cluster, DEPLOYMENT, &old_id), None);
        self.cluster.wait_for_event("orders", "NewVersion");
    }

    fn a_rolled_back_resource_is_not_touched(&mut self) {
        set_status(self.cluster, DEPLOYMENT, json!({"lifecycleState": "ROLLED_BACK"}));
        self.cluster.wait_for_job("orders", "REST", |job| job["status"]["route"] == "InPlace");
        let before = self.cluster.get(DEPLOYMENT);
        self.cluster.set_parallelism("orders", &self.get_keyed_id(), 2);
        self.cluster.wait_for_rescale("orders", "ByHand", 2);
        assert_eq!(self.cluster.get(DEPLOYMENT), before);
        assert!(self.run_tidemark(&["takeover", "orders"]).unwrap_err().contains("1 of 1 jobs"));
    }

    /// Both children stand for the job that still runs, and the test writes the parent's status.
    fn of_a_blue_green_deployment_the_active_child_is_scaled(&mut self) {
        let (cluster, job, keyed) = (self.cluster, self.operator.job(), self.get_keyed_id());
        let (kind, parent) = ("FlinkBlueGreenDeployment", "flinkbluegreendeployment/shop");
        cluster.kubectl(&["delete", DEPLOYMENT]);
        let spec = json!({"template": {"spec": self.manifest["spec"]}});
        cluster.apply(&build_resource(kind, "shop", build_annotations(job, "auto"), spec.clone()));
        let owner = json!({
            "apiVersion": "flink.apache.org/v1beta1",
            "kind": kind,
            "name": "shop",
            "uid": cluster.get(parent)["metadata"]["uid"],
        });
        for name in ["shop-blue", "shop-green"] {
            let spec = self.manifest["spec"].clone();
            let mut child =
                build_resource("FlinkDeployment", name, build_annotations(job, "auto"), spec);
            child["metadata"]["ownerReferences"] = json!([owner]);
            cluster.apply(&child);
        }
        let enter = |state: &str| set_status(cluster, parent, json!({"blueGreenState": state}));
        let parallelism =
            |child: &str| get_override(cluster, &format!("flinkdeployment/{child}"), &keyed);
        enter("ACTIVE_BLUE");
        cluster.wait_for_job("shop", "it to be adopted", |job| {
            job["spec"]["parallelism"][&keyed] == 2
        });
        cluster.set_parallelism("shop", &keyed, 3);
        cluster.wait_for_rescale("shop", "ByHand", 3);
        assert_eq!((parallelism("shop-blue"), parallelism("shop-green")), (Some(3), None));

        enter("TRANSITIONING_TO_GREEN");
        cluster.wait_for_reason("shop", "Deploying");
        rescale_externally(job, 1);
        wait_until("the template's parallelism", || job.get_parallelism(KEYED) == Some(1));
        enter("ACTIVE_GREEN");
        cluster.wait_for_rescale("shop", "Restore", 3);
        assert_eq!(parallelism("shop-green"), Some(3));
        assert_eq!(cluster.get(parent)["spec"], spec);
        assert!(cluster.get("streamjob/shop-blue").is_null());
    }

    fn an_export_accounts_for_every_job(&self) {
        let (cluster, spec) = (self.cluster, &self.manifest["spec"]);
        cluster.apply(&build_resource("FlinkDeployment", "plain", json!({}), spec.clone()));
        assert!(self.run_tidemark(&["export"]).unwrap().contains("name: shop"));
        let lost = json!({"deploymentName": "absent"});
        cluster.apply(&build_resource("FlinkSessionJob", "lost", json!({MODE: "auto"}), lost));
        cluster.wait_for_reason("lost", "Deploying");
        let stderr = self.run_tidemark(&["export"]).unwrap_err();
        for part in ["plain: left out", "Deploying: The Flink operator", "exported 1 of 3"] {
            assert!(stderr.contains(part), "{stderr}");
        }
        cluster.kubectl(&["delete", "flinksessionjob/lost"]);
        let mut elsewhere = build_resource("FlinkDeployment", "far", json!({}), spec.clone());
        elsewhere["metadata"]["namespace"] = "kube-public".into();
        cluster.apply(&elsewhere);
        assert!(self.run_tidemark(&["export", "-A"]).unwrap().contains("namespace: default"));
    }

    #[track_caller]
    fn wait_for_redeploy_and_restore(&mut self, deploys: u32) {
        self.operator.reconcile();
        assert_eq!(self.operator.deploys, deploys);
        let id = self.operator.job().id.clone();
        self.operator.run_until("the parallelism to be restored", |job| {
            let status = &job["status"];
            status["jobId"] == id
                && status["lastRescale"]["cause"] == "Restore"
                && is_running_at(job, 4)
        });
        assert_eq!(get_override(self.cluster, DEPLOYMENT, &self.get_keyed_id()), Some(4));
    }

    fn apply_as_gitops(&self, flags: &[&str]) {
        let mut kubectl = self.cluster.build_command("kubectl");
        kubectl.args(["apply", "--server-side", "-f", "-"]).args(flags);
        run_command(
            kubectl.arg("--field-manager=kustomize-controller"),
            &self.manifest.to_string(),
        )
        .unwrap();
    }

    fn run_tidemark(&self, arguments: &[&str]) -> Result<String, String> {
        let mut tidemark = Command::new(env!("CARGO_BIN_EXE_tidemark"));
        run_command(tidemark.env("KUBECONFIG", self.cluster.kubeconfig()).args(arguments), "")
    }

    fn get_keyed_id(&self) -> String {
        self.operator.job().get_vertex_id(KEYED)
    }

    /// Changes with any restart of the job, and with any request for one by the operator.
    fn get_restart_markers(&self) -> (jiff::Timestamp, u32, u32) {
        (self.operator.job().get_start_time(), self.operator.rescales, self.operator.deploys)
    }
}

fn is_in_control(job: &Value) -> bool {
    get_condition(job, "AbleToScale")["status"] == "True"
}
