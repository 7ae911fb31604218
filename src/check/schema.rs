//! Validates objects against the schemas that the API server uses.

use std::collections::HashMap;
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::CustomResourceExt;
use regex::Regex;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::api::StreamJob;

static METADATA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<ObjectMeta>().to_value()
});

/// Without the status, which the API server drops from a manifest.
static STREAM_JOB: LazyLock<Value> = LazyLock::new(|| {
    let mut schema =
        json!(StreamJob::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    for field in ["apiVersion", "kind", "metadata", "status"] {
        schema["properties"][field] = json!({});
    }
    schema
});

type CelRule = fn(&Map<String, Value>) -> bool;

/// The schema's CEL rules, keyed by the prefix of their message. A test keeps the list complete.
const RULES: [(&str, CelRule); 3] = [
    ("set exactly one of", |flink| {
        flink.iter().filter(|(key, value)| *key != "jobName" && !value.is_null()).count() == 1
    }),
    ("min must not exceed max", |rule| {
        let bound = |key| rule.get(key).and_then(Value::as_i64);
        bound("min").zip(bound("max")).is_none_or(|(min, max)| min <= max)
    }),
    ("keys must be vertex ids", |overrides| {
        overrides.keys().all(|id| crate::settings::is_vertex_id(id) && *id == id.to_lowercase())
    }),
];

#[derive(Default)]
pub struct Validator {
    patterns: HashMap<&'static str, Option<Regex>>,
    /// Each as `path: cause`.
    errors: Vec<String>,
}

impl Validator {
    pub fn validate_metadata(&mut self, object: &Value) -> Vec<String> {
        self.visit(&object["metadata"], &METADATA, "metadata");
        std::mem::take(&mut self.errors)
    }

    pub fn validate_stream_job(&mut self, object: &Value) -> Vec<String> {
        self.visit(object, &STREAM_JOB, "");
        std::mem::take(&mut self.errors)
    }

    fn add_error(&mut self, path: &str, cause: impl AsRef<str>) {
        self.errors.push(format!("{}: {}", path.trim_start_matches('.'), cause.as_ref()));
    }

    fn visit(&mut self, value: &Value, schema: &'static Value, path: &str) {
        match (schema["type"].as_str(), value) {
            (None, _) | (_, Value::Null) | (Some("boolean"), Value::Bool(_)) => {}
            (Some("object"), Value::Object(fields)) => self.visit_fields(fields, schema, path),
            (Some("array"), Value::Array(items)) => {
                self.check_bounds(
                    items.len() as f64,
                    ["minItems", "maxItems"],
                    " items",
                    schema,
                    path,
                );
                for (index, item) in items.iter().enumerate() {
                    self.visit(item, &schema["items"], &format!("{path}[{index}]"));
                }
            }
            (Some("string"), Value::String(text)) => {
                let length = text.chars().count() as f64;
                self.check_bounds(length, ["minLength", "maxLength"], " characters", schema, path);
                if let Some(pattern) = schema["pattern"].as_str() {
                    let regex =
                        self.patterns.entry(pattern).or_insert_with(|| pattern.parse().ok());
                    if regex.as_ref().is_some_and(|regex| !regex.is_match(text)) {
                        self.add_error(path, format!("must match {pattern}"));
                    }
                }
            }
            (Some("integer"), Value::Number(number)) if !number.is_f64() => {
                let number = number.as_f64().unwrap_or_default();
                self.check_bounds(number, ["minimum", "maximum"], "", schema, path);
            }
            (Some("string"), Value::Number(_) | Value::Bool(_)) => self.add_error(
                path,
                format!("must be a string, and YAML reads it as {value}: quote it"),
            ),
            (Some(expected), _) => self.add_error(path, format!("must be of type {expected}")),
        }
    }

    fn visit_fields(&mut self, fields: &Map<String, Value>, schema: &'static Value, path: &str) {
        self.check_bounds(
            fields.len() as f64,
            ["minProperties", "maxProperties"],
            " keys",
            schema,
            path,
        );
        let mut has_unknown_field = false;
        for (key, value) in fields {
            let path = format!("{path}.{key}");
            match schema["properties"].as_object() {
                None => self.visit(value, &schema["additionalProperties"], &path),
                Some(known) if known.contains_key(key) => self.visit(value, &known[key], &path),
                Some(known) => {
                    let similarity = |name| strsim::jaro_winkler(name, key);
                    let nearest =
                        known.keys().max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
                    let nearest = nearest.map_or("", String::as_str);
                    self.add_error(&path, format!("unknown field, the nearest is {nearest}"));
                    has_unknown_field = true;
                }
            }
        }
        // Other errors in this object are probably caused by the unknown field.
        if has_unknown_field {
            return;
        }
        let get_array = |key| schema[key].as_array().into_iter().flatten();
        for key in get_array("required").filter_map(Value::as_str) {
            if fields.get(key).is_none_or(Value::is_null) {
                self.add_error(&format!("{path}.{key}"), "is required");
            }
        }
        for message in get_array("x-kubernetes-validations").filter_map(|v| v["message"].as_str()) {
            if find_rule(message).is_some_and(|is_satisfied| !is_satisfied(fields)) {
                self.add_error(path, message);
            }
        }
    }

    fn check_bounds(
        &mut self,
        value: f64,
        keys: [&str; 2],
        unit: &str,
        schema: &Value,
        path: &str,
    ) {
        let [min, max] = keys.map(|key| schema[key].as_f64());
        if let Some(min) = min.filter(|&min| value < min) {
            self.add_error(path, format!("expected at least {min}{unit}"));
        }
        if let Some(max) = max.filter(|&max| value > max) {
            self.add_error(path, format!("expected at most {max}{unit}"));
        }
    }
}

fn find_rule(message: &str) -> Option<CelRule> {
    RULES.iter().find(|(start, _)| message.starts_with(start)).map(|(_, rule)| *rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_supported(schema: &Value) {
        let plain_keywords = "title description type format nullable default required maxProperties \
                       maxItems minLength maxLength minimum maximum";
        for (keyword, value) in schema.as_object().unwrap() {
            match keyword.as_str() {
                "properties" => value.as_object().unwrap().values().for_each(assert_supported),
                "items" | "additionalProperties" => assert_supported(value),
                "pattern" => assert!(Regex::new(value.as_str().unwrap()).is_ok(), "{value}"),
                "x-kubernetes-validations" => {
                    for cel in value.as_array().unwrap() {
                        assert!(find_rule(cel["message"].as_str().unwrap()).is_some(), "{cel}");
                    }
                }
                other => assert!(plain_keywords.split(' ').any(|known| known == other), "{other}"),
            }
        }
    }

    #[test]
    fn every_rule_and_keyword_of_the_schema_is_checked() {
        assert_supported(&STREAM_JOB);
    }
}
