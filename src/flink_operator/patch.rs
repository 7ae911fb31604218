//! Building JSON merge patches.

use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

/// The new value of one field of a resource. `Null` removes the field.
pub struct FieldChange {
    pub path: Vec<String>,
    pub value: Value,
}

impl FieldChange {
    pub fn new(parents: &[&str], rest: &[&str], value: impl Into<Value>) -> Self {
        let path = parents.iter().chain(rest).map(|&key| key.into()).collect();
        Self { path, value: value.into() }
    }

    pub fn for_annotation(key: &str, value: impl Into<Value>) -> Self {
        Self::new(&["metadata", "annotations"], &[key], value)
    }
}

/// Sets the field at `path`. A parent that is missing or not an object becomes an object.
pub fn set_field(root: &mut Value, path: &[impl AsRef<str>], value: Value) {
    // `assign` alone would create an array for a key such as "0", and `merge` alone drops `Null`.
    let parents =
        path.iter().rev().skip(1).fold(json!({}), |child, key| json!({key.as_ref(): child}));
    json_patch::merge(root, &parents);
    // Only an array index can fail, and every parent is now an object.
    let _ = PointerBuf::from_tokens(path.iter().map(AsRef::as_ref)).assign(root, value);
}

pub fn extend_patch<'a>(
    mut patch: Value,
    changes: impl IntoIterator<Item = &'a FieldChange>,
) -> Value {
    for FieldChange { path, value } in changes {
        set_field(&mut patch, path, value.clone());
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_field_replaces_non_object_parents_and_keeps_null() {
        let mut root = json!({"a": "scalar", "b": [1], "c": {"kept": null}});
        for path in [["a", "x"], ["b", "0"], ["c", "~/"], ["d", "-"]] {
            set_field(&mut root, &path, Value::Null);
        }
        let expected = json!({"a": {"x": null}, "b": {"0": null}, "c": {"kept": null, "~/": null}, "d": {"-": null}});
        assert_eq!(root, expected);
    }
}
