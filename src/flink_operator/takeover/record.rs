//! A job's state before its takeover, stored on its resource so that an undo reverts only that.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::flink_operator::resource::FlinkResource;

/// Not under `tidemark.dev/`, where every annotation is a setting.
pub const RECORD_ANNOTATION: &str = "takeover.tidemark.dev/before";

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum TakeoverRecordError {
    #[error(
        "the annotation {RECORD_ANNOTATION} is in format {0}, and this version of Tidemark reads format {VERSION}"
    )]
    Version(u64),
    #[error("the annotation {RECORD_ANNOTATION} is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TakeoverRecord {
    /// Whether the built-in autoscaler was enabled. `None` if unknown.
    pub built_in: Option<bool>,
    /// Tidemark's previous mode, if the takeover changed it.
    pub mode: Option<String>,
}

impl TakeoverRecord {
    pub fn from_resource(resource: &FlinkResource) -> Result<Option<Self>, TakeoverRecordError> {
        resource
            .object
            .annotations()
            .get(RECORD_ANNOTATION)
            .map(|text| Self::decode(text))
            .transpose()
    }

    /// A record without a version has the fields of version 1.
    fn decode(text: &str) -> Result<Self, TakeoverRecordError> {
        let record: Value = serde_json::from_str(text)?;
        match record["version"].as_u64().filter(|&version| version != u64::from(VERSION)) {
            Some(version) => Err(TakeoverRecordError::Version(version)),
            None => Ok(serde_json::from_value(record)?),
        }
    }

    pub fn encode(&self) -> String {
        let mut record = json!(self);
        record["version"] = VERSION.into();
        record.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_record_decodes_completely_and_a_later_version_is_rejected() {
        for (released, built_in, mode) in [
            (r#"{"builtIn":true,"mode":"advise"}"#, Some(true), Some("advise")),
            (r#"{"builtIn":null,"mode":null}"#, None, None),
        ] {
            let record = TakeoverRecord::decode(released).unwrap();
            assert_eq!(record, TakeoverRecord { built_in, mode: mode.map(Into::into) });
            assert_eq!(record.encode(), released.replace('}', r#","version":1}"#));
        }
        assert!(matches!(
            TakeoverRecord::decode(r#"{"version":2}"#),
            Err(TakeoverRecordError::Version(2))
        ));
    }
}
