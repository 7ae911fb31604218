//! The Helm chart against a real API server. `make test-cluster` runs its pod.

use std::{
    collections::BTreeSet,
    fs,
    process::Command,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use serde_json::{Value, json};

use crate::support::{Kubernetes, Tidemark, get_repository_root, run_command, wait_until};

const CHART: &str = "deploy/helm/tidemark";
const CHART_CRD: &str = "files/streamjobs.tidemark.dev.yaml";
const CRD: &str = "crd/streamjobs.tidemark.dev";
const HELM_4: &str = "helm";
const HELM_3: &str = "helm3";
const JOB: &str = "{apiVersion: tidemark.dev/v1alpha1, kind: StreamJob, metadata: {name: orders}, \
                   spec: {flink: {deployment: orders}}}";

/// The release `tidemark`, in the default namespace. It has cluster-wide objects, so these tests
/// use one control plane in turn, and each deletes what the previous one left.
struct Release {
    kubernetes: MutexGuard<'static, Kubernetes>,
    helm: &'static str,
}

impl Release {
    fn new(helm: &'static str) -> Self {
        static CONTROL_PLANE: LazyLock<Mutex<Kubernetes>> =
            LazyLock::new(|| Mutex::new(Kubernetes::start()));
        let kubernetes = CONTROL_PLANE.lock().unwrap_or_else(PoisonError::into_inner);
        kubernetes.helm(&["uninstall", "tidemark", "--ignore-not-found"]);
        kubernetes.kubectl(&["delete", "crds,replicasets,pods,rolebindings", "--all"]);
        Self { kubernetes, helm }
    }

    fn run_helm(&self, verb: &str, arguments: &[&str]) -> Result<String, String> {
        run_command(
            self.kubernetes.build_command(self.helm).args([verb, "tidemark"]).args(arguments),
            "",
        )
    }

    /// Upgrades to a copy of the chart whose CRD has another short name.
    fn upgrade_to_newer_crd(&self, flags: &[&str]) -> String {
        let chart = self.kubernetes.get_scratch_path("newer");
        run_command(
            Command::new("cp").arg("-rT").arg(get_repository_root().join(CHART)).arg(&chart),
            "",
        )
        .unwrap();
        let mut crd: Value = serde_yaml::from_str(&tidemark::api::render_stream_job_crd()).unwrap();
        crd["spec"]["names"]["shortNames"] = json!(["newer"]);
        fs::write(chart.join(CHART_CRD), serde_yaml::to_string(&crd).unwrap()).unwrap();
        self.run_helm("upgrade", &[&[chart.to_str().unwrap()], flags].concat()).unwrap()
    }

    fn crd_is_newer(&self) -> bool {
        self.kubernetes.get(CRD)["spec"]["names"]["shortNames"] == json!(["newer"])
    }

    fn create_job(&self) {
        wait_until("the CRD to be served", || self.kubernetes.try_apply(JOB).is_ok());
    }

    fn uninstall_and_expect_the_job_to_stay(&self) {
        self.run_helm("uninstall", &["--wait"]).unwrap();
        assert_eq!(self.kubernetes.get("deployment/tidemark"), Value::Null);
        assert_eq!(self.kubernetes.get(CRD)["metadata"]["deletionTimestamp"], Value::Null);
        assert_eq!(self.kubernetes.get("streamjob/orders")["metadata"]["name"], "orders");
    }

    /// What `user` may do, as `RESOURCE.GROUP VERB`.
    fn list_permissions(&self, user: &str) -> BTreeSet<String> {
        let mut create = self.kubernetes.build_command("kubectl");
        create.args(["create", "--filename=-", "--output=json", "--validate=false", "--as", user]);
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectRulesReview",
            "spec": {"namespace": "default"},
        });
        let response = run_command(&mut create, &review.to_string()).unwrap();
        let response: Value = serde_json::from_str(&response).unwrap();
        let mut permissions = BTreeSet::new();
        for rule in response["status"]["resourceRules"].as_array().unwrap() {
            for group in to_strings(&rule["apiGroups"]) {
                for resource in to_strings(&rule["resources"]) {
                    let verbs = to_strings(&rule["verbs"]);
                    permissions
                        .extend(verbs.iter().map(|verb| format!("{resource}.{group} {verb}")));
                }
            }
        }
        permissions
    }
}

/// Resources with their verbs, in the form of [`Release::list_permissions`].
fn expand_permissions(permissions: &[(&str, &str)]) -> BTreeSet<String> {
    let each = permissions.iter().flat_map(|(resource, verbs)| {
        verbs.split(' ').map(move |verb| format!("{resource} {verb}"))
    });
    each.collect()
}

fn to_strings(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap()).collect()
}

#[test]
fn the_crd_is_installed_upgraded_and_kept() {
    for helm in [HELM_4, HELM_3] {
        let release = Release::new(helm);
        release.run_helm("install", &[CHART]).unwrap();
        release.create_job();
        release.upgrade_to_newer_crd(&[]);
        assert!(release.crd_is_newer(), "{helm}");
        release.uninstall_and_expect_the_job_to_stay();

        release.run_helm("install", &[CHART]).unwrap();
        assert!(!release.crd_is_newer(), "{helm}: a reinstall owns the CRD again");
    }
}

#[test]
fn a_crd_applied_earlier_is_not_upgraded_until_it_is_handed_over() {
    for (helm, force) in [(HELM_4, &["--force-conflicts"][..]), (HELM_3, &[])] {
        let release = Release::new(helm);
        release.kubernetes.install_crds();
        release.create_job();
        let notes = release.run_helm("install", &[CHART]).unwrap();
        assert!(notes.contains("will not upgrade it"), "{helm}: {notes}");
        release.upgrade_to_newer_crd(&[]);
        assert!(!release.crd_is_newer(), "{helm}");

        let hand_over = ["--reuse-values", "--set=crds.install=always", "--take-ownership"];
        let notes = release.upgrade_to_newer_crd(&[&hand_over, force].concat());
        assert!(release.crd_is_newer(), "{helm}");
        assert!(!notes.contains("will not upgrade it"), "{helm}: {notes}");
        release.run_helm("upgrade", &[CHART, "--reset-values"]).unwrap();
        assert!(!release.crd_is_newer(), "{helm}: later upgrades need no flags");
        release.uninstall_and_expect_the_job_to_stay();
    }
}

#[test]
fn the_controller_gets_the_least_permissions_and_editors_get_stream_jobs() {
    let release = Release::new(HELM_4);
    release.run_helm("install", &[CHART]).unwrap();
    let needed = [
        ("streamjobs.tidemark.dev", "list watch create patch delete"),
        ("streamjobs/status.tidemark.dev", "patch"),
        ("flinkdeployments.flink.apache.org", "list watch patch"),
        ("flinksessionjobs.flink.apache.org", "list watch patch"),
        ("flinkbluegreendeployments.flink.apache.org", "list watch"),
        ("configmaps.", "get create patch"),
        ("services.", "get"),
        ("secrets.", "get"),
        ("resourcequotas.", "list"),
        ("events.events.k8s.io", "create"),
        ("leases.coordination.k8s.io", "get create update"),
    ];
    let [controller_permissions, default_permissions] = ["tidemark", "default"].map(|account| {
        release.list_permissions(&format!("system:serviceaccount:default:{account}"))
    });
    assert_eq!(&controller_permissions - &default_permissions, expand_permissions(&needed));

    for role in ["view", "edit"] {
        let binding = ["create", "rolebinding", role, "--clusterrole", role, "--user", role];
        release.kubernetes.kubectl(&binding);
    }
    let may = |user, verb| {
        release.list_permissions(user).contains(&format!("streamjobs.tidemark.dev {verb}"))
    };
    wait_until("the roles to be aggregated", || may("edit", "patch") && may("edit", "list"));
    assert!(may("view", "list") && !may("view", "patch"));

    let may_read = |secret| {
        let review =
            ["auth", "can-i", "get", secret, "--as=system:serviceaccount:default:tidemark"];
        release.kubernetes.try_kubectl(&review).is_ok()
    };
    assert!(may_read("secret/tidemark-rest") && !may_read("secret/database"));
    release.run_helm("upgrade", &[CHART, "--set-json=rbac.secretNames=[]"]).unwrap();
    wait_until("no names to mean no Secrets", || !may_read("secret/tidemark-rest"));
}

#[test]
fn shuffles_are_opt_in_and_bring_their_own_crd_and_permissions() {
    let (release, crd) = (Release::new(HELM_4), "crd/shuffles.tidemark.dev");
    let permissions = || release.list_permissions("system:serviceaccount:default:tidemark");
    release.run_helm("install", &[CHART]).unwrap();
    assert_eq!(release.kubernetes.get(crd), Value::Null);
    let without = permissions();

    release.run_helm("upgrade", &[CHART, "--set=shuffle.enabled=true"]).unwrap();
    let added = [
        ("shuffles.tidemark.dev", "get list watch"),
        ("shuffles/status.tidemark.dev", "update"),
        ("jobs.batch", "get list patch delete"),
        ("pods.", "list"),
    ];
    assert_eq!(&permissions() - &without, expand_permissions(&added));
    let editors = release.kubernetes.get("clusterrole/tidemark-edit");
    assert_eq!(editors["rules"][0]["resources"], json!(["streamjobs", "shuffles"]));

    release.run_helm("upgrade", &[CHART, "--reset-values"]).unwrap();
    wait_until("the permissions to be deleted", || permissions() == without);
    assert_eq!(release.kubernetes.get(crd)["spec"]["names"]["kind"], "Shuffle");
}

#[test]
fn two_restricted_pods_have_a_budget_and_the_binary_accepts_their_arguments() {
    let release = Release::new(HELM_4);
    let kubernetes = &release.kubernetes;
    let restricted = "pod-security.kubernetes.io/enforce=restricted";
    kubernetes.kubectl(&["label", "namespace/default", restricted]);
    let values = [
        CHART,
        r#"--set-json=defaults={"scale-down.interval": "24 h", "scale-up.max-factor": 1000000}"#,
        "--set=defaults.forecast-enabled=false,allowHosts={*.example.com},nodeSelector.pool=a",
        "--set-string=shardSelector=shard notin (b),watchNamespaces={default}",
    ];
    release.run_helm("install", &values).unwrap();

    wait_until("the budget to cover two admitted pods", || {
        kubernetes.get("poddisruptionbudget/tidemark")["status"]["expectedPods"] == 2
            && kubernetes.get("pods")["items"][1].is_object()
    });
    let pod = &kubernetes.get("pods")["items"][0]["spec"];
    assert_eq!(pod["nodeSelector"], json!({"pool": "a"}));
    assert_eq!(pod["topologySpreadConstraints"][0]["whenUnsatisfiable"], "ScheduleAnyway");
    let arguments = to_strings(&pod["containers"][0]["args"]);
    assert_eq!(
        arguments,
        [
            "run",
            "--listen=0.0.0.0:8080",
            "--log-format=json",
            "--lease-name=tidemark",
            "--lease-namespace=default",
            "--watch-namespace=default",
            "--selector=shard notin (b)",
            "--allow-host=*.example.com",
            "--set=forecast-enabled=false",
            "--set=scale-down.interval=24 h",
            "--set=scale-up.max-factor=1000000",
        ]
    );

    // The harness supplies the command and an address of its own.
    let tidemark = Tidemark::start(kubernetes, &arguments[2..]);
    for probe in ["livenessProbe", "readinessProbe"] {
        tidemark.get(pod["containers"][0][probe]["httpGet"]["path"].as_str().unwrap()).unwrap();
    }
}

#[test]
fn values_are_checked_and_can_leave_parts_out() {
    let release = Release::new(HELM_4);
    for (value, named) in [
        ("allowedHosts={a}", "allowedHosts"),
        ("log.format=xml", "/log/format"),
        ("defaults.scale-down.interval=24h", "/defaults/scale-down"),
    ] {
        let error = release.run_helm("install", &[CHART, "--set", value]).unwrap_err();
        assert!(
            error.split_once("schema").is_some_and(|(_, cause)| cause.contains(named)),
            "{error}"
        );
    }

    let bare = "crds.install=never,rbac.create=false,serviceAccount.create=false,replicas=1";
    release.run_helm("install", &[CHART, "--set", bare]).unwrap();
    for absent in [CRD, "clusterrole/tidemark", "role/tidemark-own", "sa/tidemark", "pdb/tidemark"]
    {
        assert_eq!(release.kubernetes.get(absent), Value::Null);
    }
}

#[test]
fn the_packaged_chart_installs_and_upgrades() {
    let release = Release::new(HELM_4);
    let directory = release.kubernetes.get_scratch_path("packages");
    for (verb, version) in [("install", "1.0.0"), ("upgrade", "1.0.1")] {
        let versions = ["--version", version, "--app-version", version];
        let package = ["package", CHART, "--destination", directory.to_str().unwrap()];
        release.kubernetes.helm(&[&package[..], &versions].concat());
        let archive = directory.join(format!("tidemark-{version}.tgz"));
        release.run_helm(verb, &[archive.to_str().unwrap()]).unwrap();
        release.create_job();
        let pod = &release.kubernetes.get("deployment/tidemark")["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["image"], format!("localhost/tidemark:{version}"));
    }
}
