//! Dividing a TaskManager's memory, from its peak usage and the job's next parallelism.

use std::collections::BTreeMap;

use super::MIB;
use crate::format::parse_size;
use crate::scaling::{Graph, MemoryBytes, ShipStrategy};

/// No component is lowered below these mebibytes. The first is Flink's default.
const MIN_NETWORK: u64 = 64;
const MIN_METASPACE: u64 = 128;
const MIN_TASK_HEAP: u64 = 128;
/// Heap growth under GC pressure, where usage underestimates the required heap.
const GC_HEAP_FACTOR: f64 = 1.5;
/// A smaller relative change does not justify a redeploy.
const MIN_RELATIVE_CHANGE: f64 = 0.1;

/// The user's settings for TaskManager memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryTuning {
    pub enabled: bool,
    pub overhead: f64,
    pub maximize_managed: bool,
    pub compensates: bool,
    /// Bytes.
    pub max_size: Option<u64>,
}

/// In mebibytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryLayout {
    pub heap: u64,
    /// A part of `heap`.
    pub framework_heap: u64,
    /// Framework and task off-heap memory.
    pub off_heap: u64,
    pub network: u64,
    pub managed: u64,
    pub metaspace: u64,
    pub overhead: u64,
}

impl MemoryLayout {
    pub fn total(&self) -> u64 {
        self.heap + self.off_heap + self.network + self.managed + self.metaspace + self.overhead
    }

    /// Whether a change from `present` justifies a redeploy. A job fails without its network
    /// buffers.
    pub fn improves_on(&self, present: &Self) -> bool {
        let exceeds =
            |one: u64, other: u64| one as f64 > (1.0 + MIN_RELATIVE_CHANGE) * other as f64;
        self.network > present.network
            || exceeds(self.heap, present.heap)
            || exceeds(self.metaspace, present.metaspace)
            || exceeds(self.managed, present.managed)
            || exceeds(present.total(), self.total())
    }

    /// Flink's keys except the total. The heap is the remainder, so they are valid for a larger
    /// total.
    pub fn list_components(&self) -> [(&'static str, u64); 6] {
        [
            ("taskmanager.memory.network.min", self.network),
            ("taskmanager.memory.network.max", self.network),
            ("taskmanager.memory.managed.size", self.managed),
            ("taskmanager.memory.jvm-metaspace.size", self.metaspace),
            ("taskmanager.memory.jvm-overhead.min", self.overhead),
            ("taskmanager.memory.jvm-overhead.max", self.overhead),
        ]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NetworkBuffers {
    pub per_channel: u32,
    pub floating: u32,
    pub segment_bytes: u64,
}

impl NetworkBuffers {
    /// A key that is missing or invalid has Flink's default.
    pub fn from_configuration(configuration: &BTreeMap<String, String>) -> Self {
        let get_text = |key: &str| configuration.get(key).map(|text| text.trim());
        let get_count = |key| get_text(key)?.parse().ok();
        let segment_size = get_text("taskmanager.memory.segment-size");
        Self {
            per_channel: get_count("taskmanager.network.memory.buffers-per-channel").unwrap_or(2),
            floating: get_count("taskmanager.network.memory.floating-buffers-per-gate")
                .unwrap_or(8),
            segment_bytes: segment_size
                .and_then(|subtask_count| parse_size(subtask_count).ok())
                .unwrap_or(32 << 10),
        }
    }

    /// The bytes of one slot that holds a subtask of every vertex.
    pub fn compute_bytes_per_slot(self, graph: &Graph, parallelism: &[u32]) -> f64 {
        let end = |ship: ShipStrategy, own: u32, peer: u32| {
            let pointwise = matches!(ship, ShipStrategy::Forward | ShipStrategy::Rescale);
            let channels = if pointwise { peer.div_ceil(own.max(1)) } else { peer };
            f64::from(channels) * f64::from(self.per_channel) + f64::from(self.floating)
        };
        let edges = graph.vertices().iter().zip(parallelism).flat_map(|(vertex, &to)| {
            vertex
                .inputs
                .iter()
                .map(move |input| (input.ship_strategy, parallelism[input.from], to))
        });
        let buffers = edges.map(|(ship, from, to)| end(ship, from, to) + end(ship, to, from));
        buffers.sum::<f64>() * self.segment_bytes as f64
    }
}

/// The inputs for sizing the TaskManagers of a job that is about to run at `parallelism`.
#[derive(Clone, Copy)]
pub struct MemorySizing<'a> {
    pub tuning: MemoryTuning,
    pub graph: &'a Graph,
    pub parallelism: &'a [u32],
    pub slots_per_task_manager: u32,
    pub buffers: NetworkBuffers,
    pub current: MemoryLayout,
    pub peaks: MemoryBytes,
    pub under_gc_pressure: bool,
    /// The job's ORC writers were configured for the current heap.
    pub keeps_heap: bool,
    /// The peaks have not been tracked long enough to lower any component.
    pub keeps_all: bool,
}

impl MemorySizing<'_> {
    pub fn count_task_managers(&self, parallelism: &[u32]) -> u32 {
        self.graph.count_task_managers(parallelism, self.slots_per_task_manager)
    }

    /// In mebibytes: `tuning.max_size` or else `deployed_total`, within the job's quota.
    pub fn compute_max_total(&self, deployed_total: u64, quota_bytes: Option<u64>) -> u64 {
        let to_mebibytes = |bytes: u64| bytes / MIB as u64;
        let share =
            |quota| to_mebibytes(quota) / u64::from(self.count_task_managers(self.parallelism));
        let max_total = self.tuning.max_size.map_or(deployed_total, to_mebibytes);
        max_total.min(quota_bytes.map_or(u64::MAX, share))
    }

    /// The factor by which the load on one TaskManager will grow.
    fn compute_load_factor(&self) -> f64 {
        let running = self.graph.get_parallelism();
        let [before, after] = [&running[..], self.parallelism].map(|parallelism| {
            let subtasks = parallelism
                .iter()
                .map(|&subtask_count| f64::from(subtask_count.min(self.slots_per_task_manager)));
            (f64::from(self.count_task_managers(parallelism)), subtasks.sum::<f64>())
        });
        let shrink_factor = if self.tuning.compensates { before.0 / after.0 } else { 1.0 };
        shrink_factor.max(after.1 / before.1).max(1.0)
    }

    /// The required size of each component, regardless of the total.
    pub fn compute_desired(&self) -> MemoryLayout {
        let Self { current: present, peaks, .. } = *self;
        let to_mebibytes = |bytes: f64| (bytes / MIB).ceil().min(u32::MAX.into()) as u64;
        let padded = |bytes: f64| to_mebibytes(bytes * (1.0 + self.tuning.overhead));
        let floor =
            |min: u64, current: u64| if self.keeps_all { current } else { min.min(current) };
        let slots = self.slots_per_task_manager.min(self.graph.count_slots(self.parallelism));
        let network = to_mebibytes(
            self.buffers.compute_bytes_per_slot(self.graph, self.parallelism) * f64::from(slots),
        );
        let min_heap = match self.under_gc_pressure {
            true => (GC_HEAP_FACTOR * present.heap as f64) as u64,
            false if self.keeps_heap => present.heap,
            false => floor(present.framework_heap + MIN_TASK_HEAP, present.heap),
        };
        // The heap limit that the JVM reports excludes a part of the configured heap.
        let unusable = (present.heap as f64 * MIB / peaks.heap_limit).max(1.0);
        MemoryLayout {
            network: network.max(floor(MIN_NETWORK, present.network)),
            metaspace: padded(peaks.metaspace).max(floor(MIN_METASPACE, present.metaspace)),
            heap: padded(peaks.heap * unusable * self.compute_load_factor()).max(min_heap),
            managed: if peaks.managed > 0.0 { present.managed } else { floor(0, present.managed) },
            ..present
        }
    }

    /// The best layout within `ceiling`, or the current total if that is higher. A component grows
    /// only into unused memory: network first, then metaspace, then heap.
    pub fn fit_within(&self, ceiling: u64) -> MemoryLayout {
        let (desired, present) = (self.compute_desired(), self.current);
        let mut layout = MemoryLayout {
            network: desired.network.min(present.network),
            metaspace: desired.metaspace.min(present.metaspace),
            heap: desired.heap.min(present.heap),
            ..desired
        };
        let mut unused = ceiling.max(present.total()) - layout.total();
        let maximizes = self.tuning.maximize_managed && self.peaks.managed > 0.0;
        for (component, desired) in [
            (&mut layout.network, desired.network),
            (&mut layout.metaspace, desired.metaspace),
            (&mut layout.heap, desired.heap),
            (&mut layout.managed, if maximizes { u64::MAX } else { 0 }),
        ] {
            let increase = desired.saturating_sub(*component).min(unused);
            (*component, unused) = (*component + increase, unused - increase);
        }
        layout
    }

    /// The best layout with the current total. Freed memory goes to the heap.
    pub fn fit_current_total(&self) -> MemoryLayout {
        let layout = self.fit_within(0);
        MemoryLayout { heap: layout.heap + self.current.total() - layout.total(), ..layout }
    }
}
