//! A resource's `spec.flinkConfiguration`, which may be flat, nested or both.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::patch::{FieldChange, set_field};
use crate::scaling::ParallelismMap;

pub const OVERRIDES: &str = "pipeline.jobvertex-parallelism-overrides";

/// Whether a flattened key is the overrides key, or one vertex's entry under it.
pub fn is_overrides_key(key: &str) -> bool {
    key.strip_prefix(OVERRIDES).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The changes that set `field`: a JSON pointer into the spec, or a configuration key. A key is set
/// at every path that flattens to it, or else flat, as Kubernetes would store a second form too.
pub fn build_field_changes(
    configuration: &Value,
    field: &str,
    value: impl Into<Value>,
) -> Vec<FieldChange> {
    if let Some(pointer) = field.strip_prefix('/') {
        return vec![FieldChange::new(&["spec"], &Vec::from_iter(pointer.split('/')), value)];
    }
    let paths = list_leaves(configuration).into_iter().map(|(path, _)| path);
    let mut paths: Vec<_> = paths.filter(|path| path.join(".") == field).collect();
    paths.extend(paths.is_empty().then(|| vec![field]));
    let (parents, value) = (["spec", "flinkConfiguration"], value.into());
    paths.iter().map(|path| FieldChange::new(&parents, path, value.clone())).collect()
}

/// Keys joined with dots and values as strings, as the Flink operator reads them.
pub fn flatten_configuration(configuration: &Value) -> BTreeMap<String, String> {
    list_leaves(configuration)
        .into_iter()
        .map(|(path, value)| (path.join("."), format_value(value)))
        .collect()
}

/// The keys that are set both flat and nested, with different values.
pub fn find_conflicting_keys(configuration: &Value) -> BTreeSet<String> {
    let flat = flatten_configuration(configuration);
    let entries = list_leaves(configuration)
        .into_iter()
        .map(|(path, value)| (path.join("."), format_value(value)));
    entries.filter(|(key, value)| flat[key] != *value).map(|(key, _)| key).collect()
}

/// A flattened key that is nested deeper under the overrides key than a vertex's entry.
pub fn find_malformed_override(configuration: &Value) -> Option<String> {
    let mut keys = list_leaves(configuration).into_iter().map(|(path, _)| path.join("."));
    keys.find(|key| is_overrides_key(key) && key[OVERRIDES.len()..].matches('.').count() > 1)
}

/// The parallelism in the overrides key. Entries that Flink could not parse are omitted.
pub fn parse_overrides(configuration: &Value) -> ParallelismMap {
    let mut parallelism = ParallelismMap::new();
    for (key, value) in flatten_configuration(configuration) {
        let entries = match key.strip_prefix(OVERRIDES) {
            Some("") => value,
            Some(id) if id.starts_with('.') => format!("{}:{value}", &id[1..]),
            _ => continue,
        };
        let trim_quotes = |text: &str| text.trim_matches(|c: char| !c.is_alphanumeric()).to_owned();
        parallelism.extend(entries.split(',').filter_map(|entry| {
            let (id, subtask_count) = entry.split_once(':')?;
            Some((trim_quotes(id), trim_quotes(subtask_count).parse().ok()?))
        }));
    }
    parallelism
}

/// The part of a configuration that sets the overrides key to `parallelism`.
///
/// It keeps the flat or nested form that `configuration` has. Kubernetes would store a second form
/// beside it, and then either the wrong one takes precedence or Flink 2 fails to start.
pub fn build_overrides_patch(configuration: &Value, parallelism: &ParallelismMap) -> Value {
    let assignments: Vec<_> =
        parallelism.iter().map(|(id, subtask_count)| format!("{id}:{subtask_count}")).collect();
    let mut patch = Value::Object(Map::new());
    let mut set_entry = |parents: &[&str], key: &str, value: String| {
        set_field(&mut patch, &[parents, &[key]].concat(), value.into());
    };
    let mut has_key = false;
    for (path, _) in list_leaves(configuration) {
        let Some((last, parents)) = path.split_last() else { continue };
        match path.join(".").strip_prefix(OVERRIDES) {
            Some("") => set_entry(parents, last, assignments.join(",")),
            Some(id) if id.rfind('.') == Some(0) => {
                let prefix = last.strip_suffix(&id[1..]).unwrap_or_default();
                for (id, subtask_count) in parallelism {
                    set_entry(parents, &format!("{prefix}{id}"), subtask_count.to_string());
                }
            }
            _ => continue,
        }
        has_key = true;
    }
    if !has_key {
        set_entry(&[], OVERRIDES, assignments.join(","));
    }
    patch
}

/// As [`build_overrides_patch`], but keeps a string that already parses to `parallelism`: the Flink
/// operator treats any other string as a change.
pub fn build_pinned_overrides_patch(configuration: &Value, parallelism: &ParallelismMap) -> Value {
    let mut pinned = build_overrides_patch(configuration, parallelism);
    if parse_overrides(configuration) == *parallelism {
        for (path, value) in list_leaves(configuration) {
            if path.join(".") == OVERRIDES {
                set_field(&mut pinned, &path, value.clone());
            }
        }
    }
    pinned
}

fn list_leaves(node: &Value) -> Vec<(Vec<&str>, &Value)> {
    let mut leaves = Vec::new();
    for (key, child) in node.as_object().into_iter().flatten() {
        match child {
            Value::Null => {}
            Value::Object(_) => {
                leaves.extend(list_leaves(child).into_iter().map(|(mut path, leaf)| {
                    path.insert(0, key.as_str());
                    (path, leaf)
                }))
            }
            leaf => leaves.push((vec![key.as_str()], leaf)),
        }
    }
    leaves
}

pub fn format_value(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(format_value).collect::<Vec<_>>().join(";"),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_parallelism(a: u32, b: u32) -> ParallelismMap {
        [("a".into(), a), ("b".into(), b)].into()
    }

    #[test]
    fn nested_keys_numbers_and_lists_flatten_to_strings() {
        let flat = flatten_configuration(
            &json!({"job": {"autoscaler.enabled": true}, "n": 2, "l": ["x", 1]}),
        );
        let expected = [("job.autoscaler.enabled", "true"), ("n", "2"), ("l", "x;1")];
        assert_eq!(flat, expected.map(|(key, value)| (key.into(), value.into())).into());
    }

    #[test]
    fn every_format_of_the_key_parses_to_the_same_parallelism() {
        for text in ["a:1,b:3", "b: 3, a: 1", "{a: 1, b: '3'}", r#"{"a":"1","b":3}"#] {
            assert_eq!(
                parse_overrides(&json!({OVERRIDES: text})),
                build_parallelism(1, 3),
                "{text}"
            );
        }
        assert_eq!(parse_overrides(&json!({OVERRIDES: "a:many,,b"})), ParallelismMap::new());
    }

    #[test]
    fn an_entry_that_is_nested_under_a_vertex_id_is_found_and_never_indexed() {
        let configuration = json!({OVERRIDES: {"a": 1, "b": {"x": 1}}});
        assert_eq!(find_malformed_override(&configuration), Some(format!("{OVERRIDES}.b.x")));
        assert_eq!(
            parse_overrides(&build_overrides_patch(&configuration, &build_parallelism(2, 4))),
            build_parallelism(2, 4)
        );
        assert_eq!(find_malformed_override(&json!({OVERRIDES: {"a": 1}, "a.b.c.d": 1})), None);
    }

    #[test]
    fn reordered_overrides_keep_their_string() {
        let configuration = json!({OVERRIDES: "b:4,a:2"});
        assert_eq!(
            build_pinned_overrides_patch(&configuration, &build_parallelism(2, 4)),
            configuration
        );
        assert_eq!(
            build_pinned_overrides_patch(&configuration, &build_parallelism(2, 5)),
            json!({OVERRIDES: "a:2,b:5"})
        );
    }

    #[test]
    fn overrides_are_written_in_the_existing_flat_or_nested_form() {
        let short = "jobvertex-parallelism-overrides";
        let (a, b) = (format!("{OVERRIDES}.a"), format!("{OVERRIDES}.b"));
        for (before, after) in [
            (Value::Null, json!({OVERRIDES: "a:2,b:4"})),
            (json!({"pipeline": {"name": "x"}}), json!({OVERRIDES: "a:2,b:4"})),
            (json!({"pipeline": {short: "a:1"}}), json!({"pipeline": {short: "a:2,b:4"}})),
            (json!({OVERRIDES: {"a": 1}}), json!({OVERRIDES: {"a": "2", "b": "4"}})),
            (json!({&a: "1"}), json!({&a: "2", &b: "4"})),
        ] {
            assert_eq!(build_overrides_patch(&before, &build_parallelism(2, 4)), after, "{before}");
            assert_eq!(parse_overrides(&after), build_parallelism(2, 4));
        }
    }
}
