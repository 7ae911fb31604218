//! Reads and triggers a job's checkpoints.

use http::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::wire::convert_millis_to_seconds;
use super::{FlinkError, FlinkJob, RequestStep};
use crate::rescale::guards::{Checkpoint, CheckpointStatus};
use crate::scaling::Seconds;

#[derive(Default, Deserialize)]
struct CheckpointStatistics {
    counts: CheckpointCounts,
    latest: LatestCheckpoints,
}

#[derive(Default, Deserialize)]
struct CheckpointCounts {
    in_progress: u32,
}

#[derive(Default, Deserialize)]
struct LatestCheckpoints {
    completed: Option<CompletedCheckpoint>,
    restored: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct CompletedCheckpoint {
    latest_ack_timestamp: f64,
    state_size: u64,
}

impl FlinkJob {
    /// Makes three requests: call it before a restart, not at every poll.
    pub async fn get_checkpoint_status(&self) -> Result<CheckpointStatus, FlinkError> {
        let interval = self.get_checkpoint_interval().await?;
        let CheckpointStatistics { counts, latest } = self.get_or_default("/checkpoints").await?;
        // Read last, so that a missing job is an error and not a job without checkpoints.
        let now = self.get_details().await?.now;
        Ok(CheckpointStatus {
            interval,
            last: latest.completed.map(|last| Checkpoint {
                age: convert_millis_to_seconds(now - last.latest_ack_timestamp).max(0.0),
                bytes: last.state_size,
            }),
            restored: latest.restored.is_some(),
            in_progress: counts.in_progress > 0,
        })
    }

    /// `None` if the job does not checkpoint periodically.
    pub async fn get_checkpoint_interval(&self) -> Result<Option<Seconds>, FlinkError> {
        #[derive(Default, Deserialize)]
        struct CheckpointIntervalConfig {
            interval: i64,
        }
        let CheckpointIntervalConfig { interval } =
            self.get_or_default("/checkpoints/config").await?;
        // A streaming job with checkpointing disabled reports `i64::MAX`.
        Ok((1..i64::MAX).contains(&interval).then(|| convert_millis_to_seconds(interval as f64)))
    }

    /// Triggers a checkpoint without waiting for it. On Flink 2 its completion also starts a
    /// pending rescale.
    pub async fn trigger_checkpoint(&self) -> Result<(), FlinkError> {
        self.send(RequestStep::TriggerCheckpoint, Method::POST, "/checkpoints", json!({})).await
    }

    pub(super) async fn get_checkpoint_bytes(&self) -> Result<Option<u64>, FlinkError> {
        let CheckpointStatistics { latest, .. } = self.get_or_default("/checkpoints").await?;
        Ok(latest.completed.map(|last| last.state_size))
    }

    /// Returns the default for a 404, which means that the job has no checkpoint coordinator.
    async fn get_or_default<T>(&self, path: &str) -> Result<T, FlinkError>
    where
        T: Default + serde::de::DeserializeOwned + Send + 'static,
    {
        match self.get(RequestStep::ReadCheckpoints, path).await {
            Err(error) if error.is_not_found() => Ok(T::default()),
            other => other,
        }
    }
}
