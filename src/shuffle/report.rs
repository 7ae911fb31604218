//! Parses the report in a producer's termination message.

use serde::Deserialize;
use serde_json::Value;

/// At one character each, these leave space for the rest of a 4,096-byte message.
const MAX_SIZE_ENTRIES: u32 = 4000;
/// 64 TiB. The sum over all producers then fits Kubernetes' signed 64 bits.
pub const MAX_REPORT_BYTES: u64 = 1 << 46;
/// A logarithmic scale: the first character means zero, and the weight doubles every
/// [`STEPS_PER_DOUBLING`] characters.
const WEIGHT_ALPHABET: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const STEPS_PER_DOUBLING: f64 = 4.0;

#[derive(Debug, PartialEq)]
pub struct ProducerReport {
    pub bytes: u64,
    /// The bytes of each group of [`compute_group_width`] partitions, if the report has sizes.
    pub sizes: Result<Option<Vec<f64>>, SizesError>,
}

/// Never quotes the termination message, which is untrusted text.
#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("the termination message is truncated at {0} bytes")]
    Truncated(usize),
    #[error("the termination message is not JSON: {0}")]
    InvalidJson(serde_json::Error),
    #[error("bytes must be a number from 0 to {MAX_REPORT_BYTES}")]
    InvalidBytes,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SizesError {
    #[error("sizes must be a list of numbers, or base64 characters")]
    Malformed,
    #[error("sizes has {0} entries, and needs {1}")]
    Count(usize, usize),
    /// No consumer would read the partitions beyond the spec's.
    #[error("sizes has {0} entries, more than there are partitions")]
    TooMany(u32),
    #[error("sizes are all zero, and bytes is not")]
    Zero,
}

/// How many consecutive partitions share one size. The last group may have fewer.
pub fn compute_group_width(partitions: u32) -> u32 {
    partitions.div_ceil(MAX_SIZE_ENTRIES)
}

pub fn count_groups(partitions: u32) -> usize {
    partitions.div_ceil(compute_group_width(partitions)) as usize
}

#[derive(Deserialize)]
struct RawReport {
    #[serde(default)]
    bytes: Value,
    #[serde(default)]
    sizes: Value,
}

pub fn parse_report(message: &str, partitions: u32) -> Result<ProducerReport, ReportError> {
    let raw: RawReport = serde_json::from_str(message).map_err(|error| match error.is_eof() {
        true => ReportError::Truncated(message.len()),
        false => ReportError::InvalidJson(error),
    })?;
    let bytes = parse_number(&raw.bytes).map(|bytes| bytes.round() as u64);
    let bytes = bytes.ok_or(ReportError::InvalidBytes)?;
    Ok(ProducerReport { bytes, sizes: parse_sizes(&raw.sizes, bytes, partitions) })
}

/// Also accepts `700.0`, `1.2e+09` and `"700"`, which scripts produce.
fn parse_number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| (0.0..=MAX_REPORT_BYTES as f64).contains(number))
}

fn parse_sizes(value: &Value, bytes: u64, partitions: u32) -> Result<Option<Vec<f64>>, SizesError> {
    let weights: Option<Vec<f64>> = match value {
        Value::Null => Some(Vec::new()),
        Value::Array(sizes) => sizes.iter().map(parse_number).collect(),
        Value::String(letters) => letters.chars().map(decode_weight).collect(),
        _ => None,
    };
    let weights = weights.ok_or(SizesError::Malformed)?;
    let (entry_count, sum) = (weights.len(), weights.iter().sum::<f64>());
    match entry_count {
        0 => Ok(None),
        _ if entry_count > partitions as usize => Err(SizesError::TooMany(entry_count as u32)),
        _ if entry_count != count_groups(partitions) => {
            Err(SizesError::Count(entry_count, count_groups(partitions)))
        }
        _ if sum == 0.0 && bytes > 0 => Err(SizesError::Zero),
        _ if sum == 0.0 => Ok(Some(weights)),
        _ => Ok(Some(weights.iter().map(|weight| weight / sum * bytes as f64).collect())),
    }
}

fn decode_weight(letter: char) -> Option<f64> {
    WEIGHT_ALPHABET
        .find(letter)
        .map(|step| if step == 0 { 0.0 } else { (step as f64 / STEPS_PER_DOUBLING).exp2() })
}
