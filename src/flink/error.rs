//! The errors of the Flink client. Every message is one line of bounded length.

mod hold;
mod job_size_limit;

use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;

pub use self::job_size_limit::JobSizeLimit;
use super::JobSelector;
use crate::format::sanitize_text;
use crate::scaling::GraphError;

const MAX_MESSAGE_CHARS: usize = 300;

#[derive(Debug, thiserror::Error)]
pub enum FlinkError {
    #[error("cannot {step}: {failure}")]
    Request { step: RequestStep, failure: RequestFailure },

    #[error("Flink has no {selector}{}{others}", if others.is_empty() { "" } else { "; it runs " })]
    NoJob { selector: JobSelector, others: String },
    #[error("Flink runs {count} jobs that match ({names}); name exactly one")]
    AmbiguousJob { count: usize, names: String },
    #[error("the job does not use the adaptive scheduler, so it cannot be rescaled in place")]
    NotAdaptive,
    #[error("the job has {count} {limit}, and Tidemark handles at most {}", limit.get_max())]
    TooLarge { limit: JobSizeLimit, count: usize },
    #[error("cannot use the job's graph: {0}")]
    Graph(#[from] GraphError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum RequestStep {
    #[strum(to_string = "list the jobs")]
    ListJobs,
    #[strum(to_string = "read the cluster's features")]
    ReadFeatures,
    #[strum(to_string = "refresh the metrics")]
    RefreshMetrics,
    #[strum(to_string = "read the job")]
    ReadJob,
    #[strum(to_string = "list a source's metrics")]
    ListMetrics,
    #[strum(to_string = "read a source's metrics")]
    ReadMetrics,
    #[strum(to_string = "read a vertex's subtasks")]
    ReadSubtasks,
    #[strum(to_string = "read the TaskManagers' memory")]
    ReadMemory,
    #[strum(to_string = "read the JobManager's class path")]
    ReadClassPath,
    #[strum(to_string = "read the checkpoints")]
    ReadCheckpoints,
    #[strum(to_string = "read the job's exceptions")]
    ReadExceptions,
    #[strum(to_string = "trigger a checkpoint")]
    TriggerCheckpoint,
    #[strum(to_string = "read the resource requirements")]
    ReadRequirements,
    #[strum(to_string = "set the resource requirements")]
    SetRequirements,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RequestFailure {
    #[error("Flink is unreachable: {0}")]
    Unreachable(String),
    #[error("no response within {0:?}")]
    TimedOut(Duration),
    #[error("the response is larger than {0} bytes")]
    TooLarge(usize),
    #[error("the response is a redirect ({0}), and redirects are not followed")]
    Redirected(StatusCode),
    #[error("the response is {status}: {message}")]
    Refused { status: StatusCode, message: String },
    #[error("the response is malformed: {0}")]
    Malformed(String),
    #[error(transparent)]
    Fenced(#[from] crate::k8s::Fenced),
}

impl FlinkError {
    /// The status code and the message of an error response.
    pub(super) fn get_error_response(&self) -> Option<(StatusCode, &str)> {
        match self {
            Self::Request { failure: RequestFailure::Refused { status, message }, .. } => {
                Some((*status, message))
            }
            _ => None,
        }
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.get_error_response().is_some_and(|(status, _)| status == StatusCode::NOT_FOUND)
    }
}

impl RequestFailure {
    /// Keeps only the innermost cause: the outer errors only say that a request was being sent.
    pub(super) fn from_transport_error(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last();
        Self::Unreachable(sanitize_message(&cause.unwrap_or(error).to_string()))
    }

    pub(super) fn from_error_response(status: StatusCode, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum ErrorBody {
            Flink { errors: Vec<String> },
            Kubernetes { message: String },
        }
        let message = match serde_json::from_slice(body) {
            Ok(ErrorBody::Flink { errors }) => {
                sanitize_message(find_root_cause(&errors.join("\n")))
            }
            Ok(ErrorBody::Kubernetes { message }) => sanitize_message(&message),
            // The body may come from another server, and must not be copied into a job's status.
            Err(_) => "not a Flink error message".into(),
        };
        Self::Refused { status, message }
    }
}

/// The innermost exception of a Java stack trace, without its package.
pub(super) fn find_root_cause(trace: &str) -> &str {
    let exception = trace.lines().rev().find_map(|line| {
        let line = line.strip_prefix("Caused by: ").unwrap_or(line);
        let class = line.split(':').next()?;
        let (package, name) = class.rsplit_once('.')?;
        let is_throwable = name.ends_with("Exception") || name.ends_with("Error");
        (is_throwable && !class.contains(char::is_whitespace)).then(|| &line[package.len() + 1..])
    });
    exception.or(trace.lines().next()).unwrap_or("no reason given")
}

/// Sanitizes and truncates untrusted `text` for a condition, an event or a log line.
pub(super) fn sanitize_message(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(MAX_MESSAGE_CHARS) {
        Some((end, _)) => sanitize_text(text, end) + "…",
        None => sanitize_text(text, text.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_trace_is_reduced_to_its_root_cause() {
        let trace = "Internal server error.\n<Exception on server side:\n\
            java.util.concurrent.CompletionException: wrapped\n\tat a.B.c(B.java:1)\n\
            Caused by: java.lang.IllegalStateException: no slots: 0 of 4\n\tat a.B.d(B.java:2)\n\
            \t... 12 more\n\nEnd of exception on server side>";
        assert_eq!(find_root_cause(trace), "IllegalStateException: no slots: 0 of 4");
    }

    #[test]
    fn a_plain_message_is_kept() {
        assert_eq!(find_root_cause("No leader. Please refresh."), "No leader. Please refresh.");
    }

    #[test]
    fn untrusted_text_is_sanitized_and_truncated() {
        assert_eq!(sanitize_message(" a\nb\u{1b}[2J "), "a b [2J");
        assert_eq!(sanitize_message(&"é".repeat(9000)).chars().count(), MAX_MESSAGE_CHARS + 1);
    }
}
