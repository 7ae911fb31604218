//! The commands that only read: `status`, `explain` and `report`.

pub mod explain;
pub mod report;
pub mod status;

use std::io::{self, Write};

use clap::ValueEnum;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Client;
use serde::Serialize;

use crate::api::{StreamJob, StreamJobStatus};
use crate::controller::read_stored_history;
use crate::scaling::JobModel;

#[derive(Clone, Copy, ValueEnum)]
pub enum SerializationFormat {
    Json,
    Yaml,
}

impl SerializationFormat {
    fn print(self, value: &impl Serialize) -> anyhow::Result<()> {
        let text = match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_yaml::to_string(value)?,
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

/// Flink counts busy time in milliseconds, so the capacity of a vertex this idle is unreliable.
fn is_unmeasurable(capacity: f64, demand: f64) -> bool {
    demand > 0.0 && capacity > 200.0 * demand
}

fn find_ready_condition(status: &StreamJobStatus) -> Option<&Condition> {
    status.conditions.iter().find(|condition| condition.type_ == "Ready")
}

/// Reads the job's stored model, which is empty if none has been stored yet.
async fn read_job_model(client: &Client, job: &StreamJob) -> anyhow::Result<JobModel> {
    let text = read_stored_history(client, job).await?;
    Ok(text.map(|text| JobModel::decode(&text)).transpose()?.unwrap_or_default())
}

/// Formats a duration in its two largest units, as kubectl formats ages.
fn format_age(seconds: f64) -> String {
    let seconds = seconds.abs().round() as u64;
    let units = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];
    let first = units.iter().position(|&(unit_seconds, _)| seconds >= unit_seconds).unwrap_or(3);
    let (unit_seconds, unit) = units[first];
    let rest = units
        .get(first + 1)
        .map(|&(next_unit_seconds, unit)| (seconds % unit_seconds / next_unit_seconds, unit));
    let rest = rest.filter(|&(count, _)| count > 0).map(|(count, unit)| format!("{count}{unit}"));
    format!("{}{unit}{}", seconds / unit_seconds, rest.unwrap_or_default())
}

fn format_relative_time(time: Timestamp, now: Timestamp) -> String {
    match time.duration_since(now).as_secs_f64() {
        ahead if ahead > 0.0 => format!("in {}", format_age(ahead)),
        behind => format!("{} ago", format_age(behind)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_age_shows_its_two_largest_units() {
        let ages = [0.2, 59.0, 61.0, 3600.0, 5430.0, 93_700.0].map(super::format_age);
        assert_eq!(ages, ["0s", "59s", "1m1s", "1h", "1h30m", "1d2h"]);
    }
}
