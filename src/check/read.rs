//! Parses a file into objects, with limits far above any real manifest.

use std::io::{self, Read};

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Options};

use crate::input::{TextError, describe_yaml_error, parse_yaml, read_text};

const MIB: usize = 1 << 20;
/// With aliases and nested keys expanded, the limit is this plus `MAX_EXPANSION_FACTOR` times the
/// file's size.
const BASE_LIMIT_BYTES: usize = 16 * MIB;
const MAX_EXPANSION_FACTOR: usize = 8;
/// The approximate memory overhead of one value.
const VALUE_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    Text(#[from] TextError),
    #[error("{}", describe_yaml_error(.0))]
    Yaml(Box<Error>),
    #[error(
        "{}. If its {{{{ }}}} are a template's, render it first, as with helm template",
        describe_yaml_error(.0)
    )]
    Template(Box<Error>),
    #[error("with aliases and nested keys written out, it exceeds {mebibytes} MiB")]
    TooLarge { mebibytes: usize },
}

/// Calls `visit` for each object of each document, with lists flattened. Stops at the first error,
/// except that a duplicate key is passed to `visit` with its document's objects, which may be
/// irrelevant.
pub fn visit_objects(
    input: io::Result<impl Read>,
    mut visit: impl FnMut(Value, Option<&str>),
) -> Result<(), ManifestError> {
    let text = read_text(input)?;
    let (mut expanded, limit) = (0, BASE_LIMIT_BYTES + MAX_EXPANSION_FACTOR * text.len());
    let text = separate_json(&text).unwrap_or(text);
    let parse_documents =
        |policy| parse_yaml::<Value>(&text, build_kubectl_options(policy)).enumerate();
    let mut lenient = parse_documents(DuplicateKeyPolicy::LastWins);
    for (index, document) in parse_documents(DuplicateKeyPolicy::Error) {
        let (document, duplicate) = match document {
            Err(error @ Error::DuplicateMappingKey { .. }) => {
                let reparsed = lenient
                    .find(|(other_index, _)| *other_index == index)
                    .and_then(|(_, d)| d.ok());
                let duplicate = describe_yaml_error(&error);
                (reparsed.ok_or_else(|| classify_error(error, &text))?, Some(duplicate))
            }
            read => (read.map_err(|error| classify_error(error, &text))?, None),
        };
        expanded += compute_expanded_bytes(&document, 0);
        if expanded > limit {
            return Err(ManifestError::TooLarge { mebibytes: limit / MIB });
        }
        flatten_lists(document, &mut |object| visit(object, duplicate.as_deref()));
    }
    Ok(())
}

fn classify_error(error: Error, text: &str) -> ManifestError {
    match text.contains("{{") {
        true => ManifestError::Template(error.into()),
        false => ManifestError::Yaml(error.into()),
    }
}

/// Converts concatenated JSON values, which `jq` writes and kubectl reads, to YAML documents.
fn separate_json(text: &str) -> Option<String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut documents, mut start) = (String::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        documents.extend([&text[start..values.byte_offset()], "\n---\n"]);
        start = values.byte_offset();
    }
    Some(documents)
}

/// kubectl reads YAML 1.1.
fn build_kubectl_options(duplicate_keys: DuplicateKeyPolicy) -> Options {
    let mut options = Options::default();
    options.duplicate_keys = duplicate_keys;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.legacy_octal_numbers = true;
    options
}

fn compute_expanded_bytes(value: &Value, path_bytes: usize) -> usize {
    VALUE_BYTES
        + match value {
            Value::Object(map) => {
                map.iter().map(|(key, v)| compute_expanded_bytes(v, path_bytes + key.len())).sum()
            }
            Value::Array(items) => {
                items.iter().map(|item| compute_expanded_bytes(item, path_bytes)).sum()
            }
            leaf => path_bytes + leaf.as_str().map_or(0, str::len),
        }
}

fn flatten_lists(mut value: Value, visit: &mut impl FnMut(Value)) {
    if value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
        && value["items"].is_array()
    {
        value = value["items"].take();
    }
    match value {
        Value::Array(items) => items.into_iter().for_each(|item| flatten_lists(item, visit)),
        object => visit(object),
    }
}
