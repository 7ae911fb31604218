//! Decodes a resource of any nesting depth. The API server accepts far deeper nesting than the JSON
//! parser does, and one such object would fail the whole list request.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error};
use serde_json::{Value, from_str, from_value, value::RawValue};

/// Far deeper than any field that Tidemark reads.
const MAX_DEPTH: usize = 64;

/// If the object is too deep to decode, containers below `MAX_DEPTH` are decoded as empty.
#[derive(Clone, Debug)]
pub struct Shallow<K>(pub K);

impl<'de, K: DeserializeOwned> Deserialize<'de> for Shallow<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?;
        let decoded = from_str(raw.get()).or_else(|_| from_value(truncate_depth(raw, MAX_DEPTH)?));
        decoded.map(Self).map_err(D::Error::custom)
    }
}

fn truncate_depth(raw: &RawValue, depth: usize) -> serde_json::Result<Value> {
    let (text, max_items) = (raw.get(), if depth == 0 { 0 } else { usize::MAX });
    if text.starts_with('{') {
        let fields = from_str::<BTreeMap<String, &RawValue>>(text)?.into_iter().take(max_items);
        fields.map(|(key, field)| Ok((key, truncate_depth(field, depth - 1)?))).collect()
    } else if text.starts_with('[') {
        let items = from_str::<Vec<&RawValue>>(text)?.into_iter().take(max_items);
        items.map(|item| truncate_depth(item, depth - 1)).collect()
    } else {
        from_str(text)
    }
}

impl<K: Resource> Resource for Shallow<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic_type: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic_type)
    }

    fn group(dynamic_type: &K::DynamicType) -> Cow<'_, str> {
        K::group(dynamic_type)
    }

    fn version(dynamic_type: &K::DynamicType) -> Cow<'_, str> {
        K::version(dynamic_type)
    }

    fn plural(dynamic_type: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic_type)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}

#[cfg(test)]
mod tests {
    use kube::api::{DynamicObject, WatchEvent};

    use super::*;

    #[test]
    fn only_values_below_the_maximum_depth_are_dropped() {
        let deep = format!("{}1{}", r#"{"a": ["#.repeat(5000), "]}".repeat(5000));
        let object = format!(r#"{{"metadata": {{"name": "x"}}, "deep": {deep}, "n": [1.5]}}"#);
        let event = from_str(&format!(r#"{{"type": "ADDED", "object": {object}}}"#)).unwrap();
        let WatchEvent::<Shallow<DynamicObject>>::Added(Shallow(read)) = event else { panic!() };
        assert_eq!(read.metadata.name.as_deref(), Some("x"));
        assert_eq!(read.data["n"][0], 1.5);
        assert_eq!(read.data["deep"].to_string().matches(['{', '[']).count(), MAX_DEPTH);
    }
}
