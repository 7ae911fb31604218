//! One read of `/taskmanagers` for each run, shared by memory advice and the state bound.

use crate::flink::{self, Cluster, TaskManager};

/// Keyed by the run in which they were read, as a redeploy may change them.
#[derive(Default)]
pub struct TaskManagerCache(Option<(u64, Box<[TaskManager]>)>);

impl TaskManagerCache {
    pub async fn list(
        &mut self,
        cluster: &Cluster,
        run: u64,
    ) -> Result<&[TaskManager], flink::FlinkError> {
        let entry = match self.0.take().filter(|(cached_run, _)| *cached_run == run) {
            Some(entry) => entry,
            None => (run, cluster.list_task_managers().await?.into()),
        };
        Ok(&self.0.insert(entry).1)
    }
}
