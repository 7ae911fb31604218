//! A job's state backend, and the state capacity of its TaskManagers.

use serde::Deserialize;

use super::memory::TaskManager;
use super::{FlinkError, FlinkJob, RequestStep};
use crate::scaling::StateCapacity;

#[derive(Deserialize)]
struct CheckpointConfig {
    state_backend: String,
}

impl FlinkJob {
    /// The capacity of each of `task_managers`, for a job that has a checkpoint.
    pub async fn get_state_capacity(
        &self,
        task_managers: &[TaskManager],
    ) -> Result<Vec<StateCapacity>, FlinkError> {
        let CheckpointConfig { state_backend } =
            self.get(RequestStep::ReadCheckpoints, "/checkpoints/config").await?;
        let on_heap = ["HashMap", "Memory", "FsState"].iter().any(|n| state_backend.contains(n));
        let to_capacity = |task_manager: &TaskManager| StateCapacity {
            slots: task_manager.slots,
            heap: on_heap.then_some(task_manager.memory_configuration.task_heap as f64),
        };
        Ok(task_managers.iter().map(to_capacity).collect())
    }
}
