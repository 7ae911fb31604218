//! Decodes any StreamJob. Otherwise one invalid object would fail the whole list request.

use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{STATUS_FORMAT, StreamJob, StreamJobSpec, StreamJobStatus};

/// A StreamJob whose spec or status, if invalid, decodes as empty with the error in `unreadable`.
#[derive(Resource, Deserialize, Clone, Debug)]
#[resource(inherit = StreamJob)]
pub struct LenientJob {
    metadata: ObjectMeta,
    #[serde(default, deserialize_with = "deserialize_spec")]
    spec: StreamJobSpec,
    #[serde(default, deserialize_with = "deserialize_status")]
    status: Option<StreamJobStatus>,
}

impl From<LenientJob> for StreamJob {
    fn from(LenientJob { metadata, spec, status }: LenientJob) -> Self {
        Self { metadata, spec, status }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ResourceDecodeError {
    /// Includes the path of the field.
    #[error(transparent)]
    InvalidField(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error("a newer Tidemark wrote it, in format {0}")]
    NewerFormat(u64),
}

pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, ResourceDecodeError> {
    Ok(serde_path_to_error::deserialize(value)?)
}

/// Rejects a status whose `formatVersion` exceeds `max_format`.
pub fn decode_status<T: DeserializeOwned>(
    status: &Value,
    max_format: u32,
) -> Result<T, ResourceDecodeError> {
    match status["formatVersion"].as_u64() {
        Some(format) if format > max_format.into() => Err(ResourceDecodeError::NewerFormat(format)),
        _ => decode(status),
    }
}

fn deserialize_spec<'de, D: Deserializer<'de>>(input: D) -> Result<StreamJobSpec, D::Error> {
    Ok(decode(&Value::deserialize(input)?).unwrap_or_else(|error| StreamJobSpec {
        unreadable: Some(error.to_string()),
        ..Default::default()
    }))
}

fn deserialize_status<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<StreamJobStatus>, D::Error> {
    Ok(decode_status(&Value::deserialize(input)?, STATUS_FORMAT).unwrap_or_else(|error| {
        Some(StreamJobStatus { unreadable: Some(error.to_string()), ..Default::default() })
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_invalid_spec_or_status_records_its_error() {
        let read = |spec: Value, status: Value| {
            let job = json!({"metadata": {"name": "a"}, "spec": spec, "status": status});
            let job = StreamJob::from(serde_json::from_value::<LenientJob>(job).unwrap());
            (job.spec.unreadable, job.status.and_then(|status| status.unreadable))
        };
        let spec = json!({"flink": {"deployment": "a"}});
        assert_eq!(read(spec.clone(), Value::Null), (None, None));
        assert_eq!(read(spec.clone(), json!({"formatVersion": 1, "slots": 2})), (None, None));
        assert!(read(spec.clone(), json!({"formatVersion": 2})).1.unwrap().contains("newer"));
        assert!(read(spec, json!({"slots": 1u64 << 40})).1.unwrap().contains("slots"));
        assert!(read(json!({"flink": 1}), json!({})).0.unwrap().contains("flink"));
    }
}
