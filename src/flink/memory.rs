//! The TaskManagers' memory layout and usage.

use serde::Deserialize;

use super::wire::AggregatedMetric;
use super::{Cluster, FlinkError, RequestStep};
use crate::memory::{MIB, MemoryLayout};
use crate::scaling::{MemoryBytes, MemoryUse};

const METRIC_NAMES: [&str; 5] = [
    "Status.JVM.GarbageCollector.All.TimeMsPerSecond",
    "Status.JVM.Memory.Heap.Max",
    "Status.JVM.Memory.Heap.Used",
    "Status.JVM.Memory.Metaspace.Used",
    "Status.Flink.Memory.Managed.Used",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskManager {
    #[serde(rename = "slotsNumber")]
    pub slots: u32,
    #[serde(default)]
    pub free_slots: u32,
    pub(super) memory_configuration: TaskManagerMemory,
}

/// In bytes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TaskManagerMemory {
    pub task_heap: u64,
    framework_heap: u64,
    framework_off_heap: u64,
    task_off_heap: u64,
    network_memory: u64,
    managed_memory: u64,
    jvm_metaspace: u64,
    jvm_overhead: u64,
    total_process_memory: u64,
}

impl TaskManager {
    /// In whole mebibytes. The heap absorbs the rounding error.
    pub fn to_layout(&self) -> Option<MemoryLayout> {
        let memory = &self.memory_configuration;
        // The bound prevents overflow in sums, whatever values the response has.
        let to_mebibytes = |bytes: u64| (bytes as f64 / MIB).round().min(u32::MAX.into()) as u64;
        let layout = MemoryLayout {
            heap: 0,
            framework_heap: to_mebibytes(memory.framework_heap),
            off_heap: to_mebibytes(memory.framework_off_heap) + to_mebibytes(memory.task_off_heap),
            network: to_mebibytes(memory.network_memory),
            managed: to_mebibytes(memory.managed_memory),
            metaspace: to_mebibytes(memory.jvm_metaspace),
            overhead: to_mebibytes(memory.jvm_overhead),
        };
        let heap = to_mebibytes(memory.total_process_memory).checked_sub(layout.total())?;
        (heap > 0).then_some(MemoryLayout { heap, ..layout })
    }
}

impl Cluster {
    /// The maximum over all TaskManagers, which are assumed to have equal heap sizes.
    pub async fn get_memory_use(&self) -> Result<MemoryUse, FlinkError> {
        let path = format!("/taskmanagers/metrics?agg=max&get={}", METRIC_NAMES.join(","));
        let response: Vec<AggregatedMetric> = self.get(RequestStep::ReadMemory, &path).await?;
        let get_max = |name| response.iter().find(|metric| metric.id == name)?.max.0;
        let [gc_millis, limit, heap, metaspace, managed] =
            METRIC_NAMES.map(|name| get_max(name).filter(|&value| value >= 0.0));
        let limit = limit.filter(|&limit| limit > 0.0);
        let bytes = || {
            let (heap_limit, heap, metaspace, managed) = (limit?, heap?, metaspace?, managed?);
            Some(MemoryBytes { heap_limit, heap, metaspace, managed })
        };
        Ok(MemoryUse {
            gc_pressure: gc_millis.map(|millis| (millis / 1000.0).min(1.0)),
            heap_usage: heap.zip(limit).map(|(heap, limit)| (heap / limit).min(1.0)),
            bytes: bytes(),
        })
    }

    pub async fn list_task_managers(&self) -> Result<Vec<TaskManager>, FlinkError> {
        #[derive(Deserialize)]
        struct TaskManagersResponse {
            taskmanagers: Vec<TaskManager>,
        }
        Ok(self
            .get::<TaskManagersResponse>(RequestStep::ReadMemory, "/taskmanagers")
            .await?
            .taskmanagers)
    }
}
