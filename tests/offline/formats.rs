//! Every released format round-trips: decoding its fixture and encoding it again gives the same
//! bytes. A fixture has every field that its release wrote, and is never edited.

use std::collections::BTreeSet;

use kube::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tidemark::api::StreamJob;
use tidemark::api::shuffle::Shuffle;
use tidemark::scaling::JobModel;

const HISTORY: &str = include_str!("../fixtures/history-v1.json");
const SEED: &str = include_str!("../fixtures/seed-v1.json");

#[test]
fn the_history_and_the_seed_round_trip() {
    for fixture in [HISTORY, SEED] {
        assert_eq!(JobModel::decode(fixture).unwrap().encode(), fixture.trim_end());
    }
    let (start, period) = (1_800_000_000.0, 86_400.0);
    // A bucket holds the mean of the samples at its ends: 100, then 200.
    let samples = [(start, 100.0), (start + 600.0, 100.0), (start + 1200.0, 300.0)];
    let seed = JobModel::from_demand([("a".repeat(32), &samples[..])], period, start + 1200.0);
    assert_eq!(seed.encode(), SEED.trim_end());
}

/// The paths of the properties in `schema` that `value` lacks.
fn list_missing_fields(schema: &Value, value: &Value, path: &str) -> BTreeSet<String> {
    match value {
        Value::Null => [path.into()].into(),
        Value::Array(items) => list_missing_fields(&schema["items"], &items[0], path),
        Value::Object(entries) if schema["additionalProperties"].is_object() => {
            let entry = entries.values().next().unwrap();
            list_missing_fields(&schema["additionalProperties"], entry, path)
        }
        _ => (schema["properties"].as_object().into_iter().flatten())
            .flat_map(|(key, schema)| {
                list_missing_fields(schema, &value[key], &format!("{path}.{key}"))
            })
            .collect(),
    }
}

/// `later_fields` are those that were added after the fixture's release.
fn assert_status_round_trips<K, S>(
    fixture: &str,
    get_status: fn(K) -> Option<S>,
    spec: Value,
    later_fields: &[&str],
) where
    K: CustomResourceExt + DeserializeOwned,
    S: Serialize,
{
    let status: Value = serde_json::from_str(fixture).unwrap();
    let object = serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status}));
    assert_eq!(serde_json::to_string(&get_status(object.unwrap())).unwrap(), fixture.trim_end());

    let schema = &json!(K::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        ["status"];
    assert_eq!(Vec::from_iter(list_missing_fields(schema, &status, "")), later_fields);
}

#[test]
fn the_stream_job_status_round_trips() {
    let fixture = include_str!("../fixtures/streamjob-status-v1.json");
    assert_status_round_trips(
        fixture,
        |job: StreamJob| job.status,
        json!({"flink": {}}),
        &[".verification.exception"],
    );
}

#[test]
fn the_shuffle_status_round_trips() {
    let spec = json!({"producers": ["map"], "consumer": "reduce", "partitions": 16});
    assert_status_round_trips(
        include_str!("../fixtures/shuffle-status-v1.json"),
        |shuffle: Shuffle| shuffle.status,
        spec,
        &[],
    );
}
