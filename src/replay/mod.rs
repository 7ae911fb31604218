//! Converts a job's recorded history to a [`Scenario`](crate::simulate::Scenario). `docs/replay.md`
//! lists the metrics that are read and the values derived from them.

mod file;
mod measure;
mod prometheus;

pub use file::read_csv;
pub use measure::{LabelMatchers, TaskMetrics};
pub use prometheus::{Prometheus, QueryRange};

use crate::scaling::Seconds;

/// Pairs of time and value, sorted by time.
pub type Samples = Vec<(Seconds, f64)>;

/// Escapes a name as Flink's Prometheus reporter does in label values by default.
pub fn escape_label_value(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == ':' { c } else { '_' }).collect()
}
