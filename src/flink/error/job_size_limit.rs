//! Limits on the size of a job. They bound the work of a poll and the state stored for each job.

use super::FlinkError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum JobSizeLimit {
    #[strum(to_string = "vertices")]
    Vertices,
    #[strum(to_string = "edges")]
    Edges,
    #[strum(to_string = "metric names in one source")]
    MetricNames,
    #[strum(to_string = "metric requests for one source")]
    SourceRequests,
    #[strum(to_string = "bytes of topic names")]
    TopicBytes,
}

impl JobSizeLimit {
    pub fn get_max(self) -> usize {
        match self {
            Self::Vertices => 1000,
            Self::Edges => 4000,
            Self::MetricNames => 250_000,
            Self::SourceRequests => 100,
            Self::TopicBytes => 200_000,
        }
    }

    pub(in crate::flink) fn check_count(self, count: usize) -> Result<(), FlinkError> {
        if count > self.get_max() {
            Err(FlinkError::TooLarge { limit: self, count })
        } else {
            Ok(())
        }
    }
}
