//! Finding how much state a job's slots can hold.

use super::task_managers::TaskManagerCache;
use crate::controller::resolve::ResolvedJob;
use crate::flink::FlinkJob;
use crate::rescale::RunningJob;
use crate::scaling::{Hold, Reason, StateCapacity};

/// Any slot can hold this many bytes, so the requests are skipped for a job with less state.
const NEGLIGIBLE_BYTES: u64 = 16 << 20;

/// The job's TaskManagers, and the run in which they were read: a redeploy may change them.
#[derive(Default)]
pub struct StateBound(Option<(u64, Vec<StateCapacity>)>);

impl StateBound {
    /// Checkpoint bytes per slot, by the smallest TaskManager. The hold blocks only scale-downs.
    pub async fn read_bytes_per_slot(
        &mut self,
        job: &RunningJob,
        flink: &FlinkJob,
        task_managers: &mut TaskManagerCache,
        ResolvedJob { target, settings, .. }: &ResolvedJob,
    ) -> Result<Option<f64>, Hold> {
        let limit = settings.state_per_task_manager;
        if let Ok(observation) = &job.observation
            && observation.checkpoint_bytes.is_some_and(|bytes| {
                bytes > limit.unwrap_or(NEGLIGIBLE_BYTES).min(NEGLIGIBLE_BYTES)
            })
            && self.0.as_ref().is_none_or(|(run, _)| *run != observation.run)
        {
            let read = async {
                flink
                    .get_state_capacity(
                        task_managers.list(flink.get_cluster(), observation.run).await?,
                    )
                    .await
            };
            let capacities = read.await.map_err(|error| {
                let message =
                    format!("Nothing is scaled down, as its state might not fit: {error}.");
                Hold::new(Reason::FlinkError, message)
            })?;
            self.0 = Some((observation.run, capacities));
        }
        let Some((_, capacities)) = &self.0 else { return Ok(None) };
        let (limit, disk) = (limit.map(|bytes| bytes as f64), target.get_disk_per_task_manager());
        Ok(capacities
            .iter()
            .map(|capacity| capacity.compute_bytes_per_slot(limit, disk))
            .reduce(f64::min))
    }
}
