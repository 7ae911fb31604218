//! Seeded fuzzing of what one job controls: its Flink resource, its status and its vertex names.
//! Any of them may hold the job, but none may panic or make a write fail.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::report::status;
use super::storage::{integrity, status_codec};
use crate::api::{STATUS_FORMAT, StreamJobStatus, build_apply_patch, decode_status};
use crate::flink_operator::configuration::{self, OVERRIDES};
use crate::flink_operator::derived::derive_stream_job;
use crate::flink_operator::prune::prune_resource;
use crate::flink_operator::target::{self, Target};
use crate::flink_operator::{FlinkKind, FlinkResource};
use crate::memory::MemoryChange;
use crate::rescale::convergence::ObservedState;
use crate::rescale::verification::JobHealth;
use crate::scaling::tests::harness::{EXACT_SETTINGS, TestHarness, build_vertex};
use crate::scaling::tests::window_properties::build_seeded_config;
use crate::scaling::{Autoscaler, JobModel, ParallelismMap};

const KEYS: &[&str] = &[
    "a",
    "b",
    "",
    "a.b",
    "pipeline",
    "jobvertex-parallelism-overrides",
    "jobvertex-parallelism-overrides.a",
    OVERRIDES,
    "pipeline.jobvertex-parallelism-overrides.b",
    "taskmanager",
    "memory.process.size",
    "taskmanager.memory.process.size",
    "taskmanager.numberOfTaskSlots",
    "slotmanager.number-of-slots.max",
    "job.autoscaler.enabled",
    "job.autoscaler.quota.cpu",
    "rest.port",
];

fn generate_json() -> impl Strategy<Value = Value> {
    let scalars = json!([
        null,
        true,
        0,
        1,
        -1,
        0.5,
        4_294_967_295_u32,
        1e308,
        "",
        "0",
        "a:1",
        "é:é",
        "1e999",
        "2g",
        "true",
        [],
        [1, {}],
        "0001-01-01T00:00:00Z",
        "9999-12-30T00:00:00Z",
        "Rollback",
        "RolledBack",
    ]);
    select(scalars.as_array().unwrap().clone()).prop_recursive(3, 12, 4, |child| {
        let entries = prop::collection::vec((select(KEYS), child), 0..4);
        entries.prop_map(|entries| entries.into_iter().collect())
    })
}

fn list_pointers(value: &Value, prefix: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => (0..).map(|index: u32| index.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let pointers = children.into_iter().flat_map(|(key, child)| {
        let pointer = format!("{prefix}/{key}");
        list_pointers(child, &pointer).into_iter().chain([pointer])
    });
    pointers.collect()
}

/// `sample`, with a few of its values replaced.
fn mutate_json(sample: Value) -> impl Strategy<Value = Value> {
    prop::collection::vec((any::<Index>(), generate_json()), 1..4).prop_map(move |edits| {
        let mut mutated = sample.clone();
        for (index, value) in edits {
            let pointer = index.get(&list_pointers(&mutated, "")).clone();
            *mutated.pointer_mut(&pointer).unwrap() = value;
        }
        mutated
    })
}

fn build_resource_sample() -> Value {
    json!({
        "spec": {
            "flinkVersion": "v1_20",
            "mode": "standalone",
            "flinkConfiguration": {OVERRIDES: {"a": 1, "b": 1}, "taskmanager.numberOfTaskSlots": "2"},
            "taskManager": {"replicas": 2, "resource": {"cpu": 1, "memory": "2g", "ephemeralStorage": "9g"}},
            "job": {"upgradeMode": "savepoint", "parallelism": 2},
        },
        "status": {"lifecycleState": "STABLE", "reconciliationStatus": {"lastReconciledSpec": "{}"}},
    })
}

fn build_status_sample() -> Value {
    let (at, parallelism) = ("1970-01-01T00:00:00Z", json!({"a": 8}));
    let window = json!({
        "triggeredAt": at, "notBefore": at, "observedAt": at, "target": 4, "from": 8, "countedSeconds": 1,
    });
    json!({
        "vertices": [{"id": "a", "name": "a", "parallelism": 8, "scaleDown": window}],
        "lastScaleDownAt": at,
        "comparedParallelism": parallelism,
        "rescale": {
            "cause": "ScaleDown", "message": "", "to": {"a": 4}, "attempts": 1,
            "request": {"at": at, "from": parallelism},
        },
        "verification": {
            "askedAt": at, "stage": "Verifying", "good": {"a": 2}, "tried": parallelism,
            "deadlineSeconds": 600, "downSeconds": 0, "restarts": 0,
        },
        "avoided": {"until": at, "rollbacks": 1, "above": parallelism},
    })
}

/// Parses the patch as the API server does.
fn parse_as_yaml(status: &StreamJobStatus) -> StreamJobStatus {
    let Ok(kube::api::Patch::Apply(body)) = build_apply_patch(status) else { panic!("no apply") };
    serde_yaml::from_str(body.get()).unwrap()
}

proptest! {
    #![proptest_config(build_seeded_config(1500))]

    #[test]
    fn any_configuration_is_held_or_accepts_the_written_parallelism(
        mut object in mutate_json(build_resource_sample()),
    ) {
        object["metadata"] = json!({"name": "orders", "namespace": "shop"});
        let mut object = serde_json::from_value(object).unwrap();
        prune_resource(&mut object);
        let resource = FlinkResource::new(FlinkKind::FlinkDeployment, object);
        let mut job = derive_stream_job(&resource);
        job.metadata.namespace = Some("shop".into());
        let Ok(target) = Target::resolve(&job, |_| Some(resource.clone())) else { return Ok(()) };
        if let Ok(settings) = target::resolve_settings(&job, Some(&target), &BTreeMap::new()) {
            let _ = (target.compute_max_slots(&settings), target.predict_route(&settings));
        }
        prop_assert_ne!(target.get_slots_per_task_manager(), Some(0));
        let _ = (target.get_built_in_parallelism(), target.find_unsettled_hold(), target.get_disk_per_task_manager());

        let parallelism = ParallelismMap::from([("a".into(), 2), ("b".into(), 4)]);
        let patch = configuration::build_pinned_overrides_patch(resource.configuration(), &parallelism);
        prop_assert_eq!(&configuration::parse_overrides(&patch), &parallelism);
        let change = MemoryChange { from: None, to: Some("1g".into()) };
        let changes = [("taskmanager.memory.process.size".into(), change)].into();
        resource.build_memory_patch(&parallelism, &changes);
    }

    #[test]
    fn any_status_is_rejected_or_repaired_and_causes_no_early_scale_down(
        stored_status in mutate_json(build_status_sample()),
    ) {
        let Ok(mut status) = decode_status::<StreamJobStatus>(&stored_status, STATUS_FORMAT) else {
            return Ok(());
        };
        integrity::repair_status(&mut status, 0.0);
        let mut harness = TestHarness::new(EXACT_SETTINGS, [build_vertex("a", 8, 10.0)]);
        harness.autoscaler = Autoscaler::new(status_codec::decode_windows(&status), JobModel::default());
        prop_assert_eq!(harness.run_constant(40.0, 300.0).get_parallelism(), [8]);

        let (mut state, running) = (status_codec::decode_state(&status), harness.build_graph().map_parallelism(&[8]));
        state.track_spec(&running, &ParallelismMap::from([("a".into(), 4)]));
        let requirements = Some(running.clone());
        let observed = ObservedState { running, overrides: None, requirements, changes_memory: false, rescale_timeout: 30.0, now: 300.0 };
        state.revise_pending(&harness.build_graph(), harness.evaluation(), &observed);
        state.select_step(&observed);
        if let Some(mut verification) = state.verification {
            for (run, health) in (0..).zip([true, true, false, true]) {
                let up = JobHealth::Up { parallelism: observed.running.clone(), run: Some(run) };
                verification.record_poll(if health { &up } else { &JobHealth::Down }, Some(u32::MAX), 1.0, &harness.policy);
            }
            verification.mark_rolled_back(status.avoided.clone().map(Into::into).as_ref(), 3600.0, 300.0);
        }
        status::set_windows(&mut status, &harness.autoscaler.get_windows(), Some((3600.0, 300.0)));
        prop_assert_eq!(parse_as_yaml(&status), status);
    }

    #[test]
    fn any_vertex_name_round_trips_through_status(
        characters in prop::collection::vec(
            prop_oneof![any::<char>(), prop::char::range('\0', '\u{a0}'), prop::char::range('\u{fff0}', '\u{ffff}')],
            0..12,
        ),
    ) {
        let name = String::from_iter(characters);
        let graph = Arc::new(TestHarness::new("", [build_vertex(&name, 1, 1.0)]).build_graph());
        let mut status = StreamJobStatus::default();
        status::set_graph(&mut status, &graph, &ParallelismMap::new(), None, &mut Vec::new());
        let vertex = parse_as_yaml(&status).vertices.remove(0);
        prop_assert_eq!(vertex.full_name.unwrap_or(vertex.name), name);
    }
}
