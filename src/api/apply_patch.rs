//! The body of a server-side apply.

use kube::api::Patch;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::format::serialize_printable_json;

/// The API server parses an apply as YAML, which rejects or folds some characters that JSON allows
/// unescaped. Text from Flink or from users may contain any of them.
pub fn build_apply_patch(object: &impl Serialize) -> kube::Result<Patch<Box<RawValue>>> {
    let json = serialize_printable_json(object).and_then(RawValue::from_string);
    json.map(Patch::Apply).map_err(kube::Error::SerdeError)
}
