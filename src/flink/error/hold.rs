//! Maps each Flink client error to a hold reason.

use super::{FlinkError, RequestFailure};
use crate::rescale::ReconcileError;
use crate::scaling::Reason;

impl From<FlinkError> for ReconcileError {
    fn from(error: FlinkError) -> Self {
        let reason = match &error {
            FlinkError::Request { failure, .. } => match failure {
                RequestFailure::Unreachable(_) => Reason::FlinkUnreachable,
                RequestFailure::TimedOut(_) => Reason::FlinkSlow,
                RequestFailure::TooLarge(_) => Reason::JobTooLarge,
                // Returned by a proxy whose JobManager is down, and by a JobManager without a
                // leader.
                RequestFailure::Refused { status, .. } if matches!(status.as_u16(), 502 | 503) => {
                    Reason::FlinkUnreachable
                }
                _ => Reason::FlinkError,
            },
            FlinkError::NoJob { .. } => Reason::JobNotFound,
            FlinkError::AmbiguousJob { .. } => {
                return Self::hold(Reason::InvalidTarget, format!("{error} in spec.flink.jobName"));
            }
            FlinkError::TooLarge { .. } => Reason::JobTooLarge,
            FlinkError::NotAdaptive => Reason::SchedulerNotAdaptive,
            _ => Reason::FlinkError,
        };
        Self::hold(reason, error.to_string())
    }
}
