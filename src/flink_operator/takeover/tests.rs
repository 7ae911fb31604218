use serde_json::json;

use super::*;
use crate::flink_operator::FlinkKind;
use crate::flink_operator::manifest::LAST_APPLIED;

const ENABLED: &str = "job.autoscaler.enabled";
const TAKEOVER_RECORD: &str = r#"{"builtIn":true,"mode":"advise","version":1}"#;

/// Stable, and last reconciled with `live` as its spec.
fn build_deployment(metadata: Value, mut spec: Value, live: Value) -> FlinkResource {
    spec["job"] = json!({"upgradeMode": "last-state"});
    let reconciled = json!({"lastReconciledSpec": json!({"spec": live}).to_string()});
    let status = json!({"lifecycleState": "STABLE", "reconciliationStatus": reconciled});
    let object = json!({"metadata": metadata, "spec": spec, "status": status});
    FlinkResource::new(FlinkKind::FlinkDeployment, serde_json::from_value(object).unwrap())
}

fn plan_forced(resource: &FlinkResource) -> Result<TakeoverPlan, TakeoverError> {
    plan_takeover(resource, TakeoverScope::Any, &[], |_| Some(resource.clone()))
}

fn list_patches(plan: &TakeoverPlan) -> Vec<Value> {
    plan.patches.iter().map(|(_, patch)| patch.clone()).collect()
}

fn build_live_spec() -> Value {
    json!({"flinkConfiguration": {ENABLED: "true", OVERRIDES: "b:3,a:2"}})
}

#[test]
fn one_patch_takes_over_and_keeps_the_live_strings_in_the_users_key_form() {
    let spec = json!({
        "taskManager": {"resource": {"memory": "4g"}},
        "flinkConfiguration": {
            "job": {"autoscaler": {"enabled": true}},
            "taskmanager": {"memory.managed.size": "1g", "memory.network.min": "64m"},
        },
    });
    let mut live = build_live_spec();
    live["taskManager"]["resource"]["memory"] = "2147483648".into();
    live["flinkConfiguration"]["taskmanager.memory.network.min"] = "64m".into();
    live["flinkConfiguration"]["taskmanager.memory.managed.fraction"] = "0.25".into();
    let plan = plan_forced(&build_deployment(json!({}), spec, live)).unwrap();
    let expected = json!({
        "metadata": {"annotations": {MODE: "auto", RECORD_ANNOTATION: TAKEOVER_RECORD}},
        "spec": {
            "taskManager": {"resource": {"memory": "2147483648"}},
            "flinkConfiguration": {
                "job": {"autoscaler": {"enabled": "false"}},
                "taskmanager": {"memory.managed.size": null},
                "taskmanager.memory.managed.fraction": "0.25",
                OVERRIDES: "b:3,a:2",
            },
        },
    });
    assert_eq!(list_patches(&plan), [expected]);
    assert!(!plan.manifest.to_string().contains(OVERRIDES));
}

#[test]
fn an_enabled_key_that_git_owns_waits_for_a_commit_and_only_overrides_are_patched() {
    let fields = json!({"f:spec": {"f:flinkConfiguration": {format!("f:{ENABLED}"): {}}}});
    let flux = json!({"manager": "kustomize-controller", "operation": "Apply", "fieldsV1": fields});
    let spec = json!({"flinkConfiguration": {ENABLED: "true"}});
    let plan =
        plan_forced(&build_deployment(json!({"managedFields": [flux]}), spec, build_live_spec()))
            .unwrap();
    assert_eq!(plan.waits_for.as_deref(), Some("kustomize-controller"));
    let expected = json!({
        "metadata": {"annotations": {RECORD_ANNOTATION: TAKEOVER_RECORD}},
        "spec": {"flinkConfiguration": {OVERRIDES: "b:3,a:2"}},
    });
    assert_eq!(list_patches(&plan), [expected]);
    assert_eq!(plan.manifest["spec"], json!({"flinkConfiguration": {ENABLED: "false"}}));
}

#[test]
fn an_autoscaler_that_the_operators_defaults_enable_is_taken_over_too() {
    let live = json!({"flinkConfiguration": {OVERRIDES: "a:2"}});
    let plan = plan_forced(&build_deployment(json!({}), json!({}), live)).unwrap();
    let expected = json!({ENABLED: "false", OVERRIDES: "a:2"});
    assert_eq!(list_patches(&plan)[0]["spec"]["flinkConfiguration"], expected);
}

#[test]
fn a_job_that_tidemark_would_hold_for_its_settings_is_not_taken() {
    let spec = json!({"flinkConfiguration": {"job.autoscaler.scale-down.interval": "soon"}});
    let error = plan_forced(&build_deployment(json!({}), spec, build_live_spec()))
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("job.autoscaler.scale-down.interval"), "{error}");
}

#[test]
fn takeover_fails_if_the_users_stream_job_only_advises() {
    let metadata = json!({"name": "orders", "namespace": "shop"});
    let resource = build_deployment(metadata, json!({}), build_live_spec());
    let take_with = |mode| {
        let metadata = json!({"name": "mine", "namespace": "shop", "annotations": {MODE: mode}});
        let own = json!({"metadata": metadata, "spec": {"flink": {"deployment": "orders"}}});
        plan_takeover(
            &resource,
            TakeoverScope::Any,
            &[serde_json::from_value(own).unwrap()],
            |_| Some(resource.clone()),
        )
    };
    assert!(take_with("advise").err().unwrap().to_string().contains("StreamJob mine"));
    assert!(
        list_patches(&take_with("auto").unwrap())[0]["metadata"]["annotations"][MODE].is_null()
    );
}

#[test]
fn blue_green_takeover_patches_the_child_and_not_the_template() {
    let spec = json!({"flinkConfiguration": {ENABLED: "true"}});
    let child = build_deployment(json!({"name": "orders-green"}), spec, build_live_spec());
    let parent =
        json!({"metadata": {"name": "orders"}, "status": {"blueGreenState": "ACTIVE_GREEN"}});
    let parent = FlinkResource::new(
        FlinkKind::FlinkBlueGreenDeployment,
        serde_json::from_value(parent).unwrap(),
    );
    let lookup =
        |name: &ResourceName| [&parent, &child].into_iter().find(|r| r.name() == *name).cloned();
    let plan = plan_takeover(&parent, TakeoverScope::Any, &[], lookup).unwrap();
    let switched =
        json!({"spec": {"flinkConfiguration": {ENABLED: "false", OVERRIDES: "b:3,a:2"}}});
    assert_eq!(
        list_patches(&plan),
        [
            switched,
            json!({"metadata": {"annotations": {MODE: "auto", RECORD_ANNOTATION: TAKEOVER_RECORD}}})
        ]
    );
    assert_eq!(plan.patches[0].0.name(), child.name());
    assert_eq!(plan.manifest["spec"]["template"]["spec"]["flinkConfiguration"][ENABLED], "false");
}

fn build_configured(annotations: Value, configuration: Value) -> FlinkResource {
    let metadata = json!({"name": "orders", "namespace": "shop", "annotations": annotations});
    let spec = json!({"flinkConfiguration": configuration});
    build_deployment(metadata, spec.clone(), spec)
}

fn edit_resource(resource: &FlinkResource, edit: impl Fn(&mut Value)) -> FlinkResource {
    let mut object = json!(*resource.object);
    edit(&mut object);
    FlinkResource::new(resource.kind, serde_json::from_value(object).unwrap())
}

fn plan_undo_of(
    resource: &FlinkResource,
    jobs: &[StreamJob],
) -> Result<TakeoverPlan, TakeoverError> {
    plan_undo(resource, jobs, |_| Some(resource.clone()))
}

#[test]
fn under_server_side_apply_the_enabled_key_is_not_patched_and_a_manual_annotation_is_released() {
    let mode = json!({"f:metadata": {"f:annotations": {format!("f:{MODE}"): {}, "f:team": {}}}});
    let managed = json!([
        {"manager": "helm", "operation": "Apply", "fieldsV1": {"f:spec": {"f:job": {}}}},
        {"manager": "kubectl-annotate", "operation": "Update", "fieldsV1": mode},
    ]);
    let metadata = json!({"annotations": {MODE: "advise"}, "managedFields": managed});
    let live = json!({"flinkConfiguration": {OVERRIDES: "a:2"}});
    let plan = plan_forced(&build_deployment(metadata, json!({}), live.clone())).unwrap();
    assert_eq!(plan.waits_for.as_deref(), Some("helm"));
    let patch = &list_patches(&plan)[0];
    assert_eq!(patch["spec"], live);
    assert_eq!(patch["metadata"]["annotations"], json!({RECORD_ANNOTATION: TAKEOVER_RECORD}));
    let remaining = &patch["metadata"]["managedFields"];
    assert_eq!(remaining[0], managed[0]);
    assert_eq!(remaining[1]["fieldsV1"], json!({"f:metadata": {"f:annotations": {"f:team": {}}}}));
}

#[test]
fn an_unforced_takeover_skips_a_job_with_no_autoscaler_or_in_mode_off() {
    let off = build_configured(json!({MODE: "off"}), json!({ENABLED: "true"}));
    for (job, reason) in
        [(&build_configured(json!({}), json!({})), "no autoscaler"), (&off, "is off")]
    {
        let plan =
            plan_takeover(job, TakeoverScope::Autoscaled, &[], |_| Some(job.clone())).unwrap();
        assert!(plan.is_empty() && plan.skipped.unwrap().to_string().contains(reason));
    }
    assert!(plan_forced(&off).unwrap().notes[0].contains("mode was off"));
}

#[test]
fn undo_skips_a_job_that_was_not_taken_over() {
    let job = build_configured(json!({MODE: "auto"}), json!({ENABLED: "false"}));
    let plan = plan_undo_of(&job, &[]).unwrap();
    assert!(plan.is_empty() && plan.skipped.is_some());
}

#[test]
fn undo_restores_the_recorded_state() {
    for (mode, before, switched) in [
        ("advise", json!({ENABLED: "true"}), json!({"flinkConfiguration": {ENABLED: "true"}})),
        ("off", json!({ENABLED: "false"}), Value::Null),
        ("advise", json!({}), json!({"flinkConfiguration": {ENABLED: null}})),
    ] {
        let patch =
            &list_patches(&plan_forced(&build_configured(json!({MODE: mode}), before)).unwrap())[0];
        let taken =
            build_configured(patch["metadata"]["annotations"].clone(), json!({ENABLED: "false"}));
        let patch = &list_patches(&plan_undo_of(&taken, &[]).unwrap())[0];
        assert_eq!(patch["metadata"]["annotations"], json!({MODE: mode, RECORD_ANNOTATION: null}));
        assert_eq!(patch["spec"], switched);
    }
}

#[test]
fn undo_writes_the_parallelism_set_through_rest_unless_state_is_at_risk() {
    let configuration = json!({ENABLED: "false", OVERRIDES: "a:2"});
    let taken =
        build_configured(json!({MODE: "auto", RECORD_ANNOTATION: TAKEOVER_RECORD}), configuration);
    let mut job = derive_stream_job(&taken);
    job.metadata.namespace = Some("shop".into());
    let vertices = json!([{"id": "a", "name": "a", "parallelism": 4}]);
    job.status = serde_json::from_value(json!({"route": "InPlace", "vertices": vertices})).unwrap();
    let jobs = [job];
    let key = |plan: &TakeoverPlan| {
        list_patches(plan)[0]["spec"]["flinkConfiguration"][OVERRIDES].clone()
    };
    assert_eq!(key(&plan_undo_of(&taken, &jobs).unwrap()), "a:4");

    let stateless = edit_resource(&taken, |object| object["spec"]["job"] = json!({}));
    let plan = plan_undo_of(&stateless, &jobs).unwrap();
    assert!(key(&plan).is_null() && plan.notes[0].contains("tidemark export"));
}

#[test]
fn an_unreconciled_takeover_is_complete_and_any_other_unreconciled_change_fails() {
    let build_unreconciled = |enabled: &str| {
        edit_resource(
            &build_configured(json!({MODE: "auto"}), json!({ENABLED: enabled})),
            |object| {
                object["metadata"]["generation"] = 2.into();
                object["status"]["observedGeneration"] = 1.into();
            },
        )
    };
    assert!(plan_forced(&build_unreconciled("false")).unwrap().is_empty());
    assert!(
        plan_forced(&build_unreconciled("true")).err().unwrap().to_string().contains("Try again")
    );
}

#[test]
fn an_error_names_the_remedy() {
    let job = build_configured(json!({}), json!({ENABLED: "true"}));
    let suspended =
        edit_resource(&job, |object| object["spec"]["job"]["state"] = "suspended".into());
    assert!(plan_forced(&suspended).err().unwrap().to_string().contains("spec.job.state"));
    let fresh = edit_resource(&job, |object| object["status"] = Value::Null);
    assert!(plan_forced(&fresh).err().unwrap().to_string().contains("watches this namespace"));
}

#[test]
fn notes_cover_flink_2_and_overrides_that_the_manifest_sets() {
    let written = json!({ENABLED: "true", OVERRIDES: "a:1", "jobmanager.scheduler": "adaptive"});
    let applied = json!({"spec": {"flinkConfiguration": written}}).to_string();
    let job = build_configured(json!({LAST_APPLIED: applied}), written);
    let job = edit_resource(&job, |object| object["spec"]["flinkVersion"] = "v2_0".into());
    let notes = plan_forced(&job).unwrap().notes.concat();
    assert!(notes.contains("redeploys the job once") && notes.contains("ignores the overrides"));
}
