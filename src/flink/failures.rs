//! A job's restart count and its last failure.

use serde::Deserialize;

use super::error::{find_root_cause, sanitize_message};
use super::wire::convert_millis_to_seconds;
use super::{FlinkError, FlinkJob, RequestStep};
use crate::scaling::Seconds;

pub(super) const RESTART_COUNT_PATH: &str = "/metrics?get=numRestarts";

#[derive(Deserialize)]
struct MetricValue {
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exceptions {
    exception_history: ExceptionHistory,
}

#[derive(Deserialize)]
struct ExceptionHistory {
    /// Newest first.
    entries: Vec<ExceptionEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExceptionEntry {
    stacktrace: String,
    timestamp: Option<f64>,
    task_name: Option<String>,
}

impl FlinkJob {
    /// Flink's `numRestarts`, which includes in-place rescales. `None` before its first fetch.
    pub async fn get_restart_count(&self) -> Result<Option<u32>, FlinkError> {
        let values: Vec<MetricValue> =
            self.get(RequestStep::ReadMetrics, RESTART_COUNT_PATH).await?;
        Ok(values.first().and_then(|metric| metric.value.parse().ok()))
    }

    /// The root cause of the job's last failure and the task that threw it, on one line, unless
    /// that failure was before `since`.
    pub async fn get_root_exception(&self, since: Seconds) -> Result<Option<String>, FlinkError> {
        let Exceptions { exception_history } =
            self.get(RequestStep::ReadExceptions, "/exceptions?maxExceptions=1").await?;
        let newest = exception_history.entries.into_iter().next();
        let recent = newest.filter(|entry| {
            entry.timestamp.is_none_or(|at| convert_millis_to_seconds(at) >= since)
        });
        Ok(recent.map(|entry| {
            let exception = describe_exception(&entry.stacktrace);
            match entry.task_name {
                Some(task) => format!("{exception}, in task {:?}", format!("{task:.100}")),
                None => exception,
            }
        }))
    }
}

/// The root cause in `trace`. One without a message also gets its first frame outside `java.`.
fn describe_exception(trace: &str) -> String {
    let cause = find_root_cause(trace);
    let frames = trace.rsplit_once(&format!("{cause}\n")).map_or("", |(_, frames)| frames);
    let mut frames = frames.lines().map_while(|line| line.trim_start().strip_prefix("at "));
    match frames.find(|frame| !frame.starts_with("java.")) {
        Some(frame) if !cause.contains(':') => sanitize_message(&format!("{cause} at {frame}")),
        _ => sanitize_message(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_root_cause_without_a_message_names_its_first_frame_outside_java() {
        let cause = "java.util.NoSuchElementException";
        let jdk = "\tat java.base/java.util.ArrayList$Itr.next(ArrayList.java:1053)\n";
        let frames = format!("{jdk}\tat a.Trigger.<init>(Trigger.java:66)\n\tat a.B.c(B.java:1)\n");
        let wrapper =
            format!("a.TaskException: {cause}\n\tat a.Task.run(Task.java:9)\nCaused by: ");
        let located = "NoSuchElementException at a.Trigger.<init>(Trigger.java:66)";
        for (trace, expected) in [
            (format!("{cause}\n{frames}"), located),
            (format!("{wrapper}{cause}\n{frames}"), located),
            (format!("{wrapper}{cause}\n{jdk}\t... 1 more\n"), "NoSuchElementException"),
            (format!("{cause}: empty\n{frames}"), "NoSuchElementException: empty"),
        ] {
            assert_eq!(describe_exception(&trace), expected);
        }
    }
}
