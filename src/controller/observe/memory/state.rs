//! What is read of a job's memory, and kept between polls.

use std::collections::BTreeSet;

use kube::Client;
use tracing::debug;

use super::hadoop::HadoopMount;
use crate::controller::observe::task_managers::TaskManagerCache;
use crate::controller::resolve::ResolvedJob;
use crate::flink::{Cluster, TaskManager};
use crate::flink_operator::target::Target;
use crate::memory::{MemoryLayout, MemoryTracker};
use crate::rescale::RunningJob;
use crate::scaling::{Graph, Observation, Seconds, find_matching_vertices};
use crate::settings::{SettingOrigin, Settings};

/// Memory usage is read once in this many polls while it is needed only for advice.
const POLLS_PER_READ: f64 = 5.0;
/// The share of time in garbage collection above which a job is under memory pressure.
const DEFAULT_GC_THRESHOLD: f64 = 0.25;

#[derive(Default)]
pub struct MemoryState {
    pub(super) tracker: MemoryTracker,
    /// The time since memory usage was last read. `None` before the first read.
    since_last_read: Option<Seconds>,
    /// With the run in which they were read: a redeploy may change them.
    pub(super) task_managers: Option<(u64, Option<TaskManagerSummary>)>,
    /// The indexes of the vertices that write ORC files.
    pub(super) writers: Vec<usize>,
    pub(super) mounted: Option<Box<HadoopMount>>,
}

/// The job's TaskManagers, represented by the one with the smallest heap.
#[derive(Clone, Copy)]
pub(super) struct TaskManagerSummary {
    pub(super) slot_count: u32,
    pub(super) layout: MemoryLayout,
    /// No other job runs on them.
    pub(super) exclusive: bool,
}

impl TaskManagerSummary {
    fn new(task_manager_list: &[TaskManager], graph: &Graph, target: &Target) -> Option<Self> {
        let known = task_manager_list.iter().filter_map(|task_manager| {
            Some((task_manager.to_layout()?, task_manager.slots.max(1)))
        });
        let (layout, slots_each) = known.min_by_key(|(layout, _)| layout.heap)?;
        let used_slots: u64 = task_manager_list
            .iter()
            .map(|task_manager| {
                u64::from(task_manager.slots.saturating_sub(task_manager.free_slots))
            })
            .sum();
        let exclusive = match &target.resource {
            Some(_) => target.get_own_task_managers().is_some(),
            None => used_slots <= graph.count_slots(&graph.get_parallelism()).into(),
        };
        Some(Self { slot_count: slots_each, layout, exclusive })
    }
}

impl MemoryState {
    /// Records this poll's measurements. A failure here does not prevent the job's evaluation.
    pub async fn read_memory(
        &mut self,
        job: &RunningJob,
        (cluster, task_managers): (&Cluster, &mut TaskManagerCache),
        ResolvedJob { target, settings, .. }: &ResolvedJob,
        client: &Client,
        elapsed: Seconds,
    ) {
        let matches =
            settings.orc.writers.iter().flat_map(|glob| find_matching_vertices(&job.graph, glob));
        self.writers = Vec::from_iter(matches.collect::<BTreeSet<_>>());
        let Ok(observation) = &job.observation else { return };
        self.read_usage(observation, cluster, settings, elapsed).await;
        if self.task_managers.is_none_or(|(run, _)| run != observation.run)
            && self.tracker.get_peaks().is_some()
        {
            let task_manager_list = task_managers.list(cluster, observation.run).await;
            let task_manager_list = task_manager_list
                .inspect_err(|error| debug!(%error, "cannot list the TaskManagers"));
            self.task_managers = task_manager_list.ok().map(|task_manager_list| {
                (observation.run, TaskManagerSummary::new(task_manager_list, &job.graph, target))
            });
        }
        if settings.orc.writers.is_empty() {
            self.mounted = None;
        } else {
            self.tracker.measure_record_size(
                observation,
                &self.writers,
                elapsed,
                settings.memory_window,
            );
            HadoopMount::refresh(
                &mut self.mounted,
                (cluster, observation.run),
                target,
                settings,
                client,
            )
            .await;
        }
    }

    async fn read_usage(
        &mut self,
        observation: &Observation,
        cluster: &Cluster,
        settings: &Settings,
        elapsed: Seconds,
    ) {
        let policy = &settings.policy;
        let reads_every_poll = settings.tuning.enabled
            || !self.writers.is_empty()
            || self.tracker.gc_pressure > DEFAULT_GC_THRESHOLD / 10.0;
        let since_last_read = self.since_last_read.map(|before| before + elapsed);
        let is_due = since_last_read
            .is_none_or(|time| time >= (POLLS_PER_READ - 0.5) * policy.poll_interval);
        self.since_last_read = since_last_read;
        let usage = match observation.memory {
            Some(usage) => Ok(usage),
            None if reads_every_poll || is_due => cluster.get_memory_use().await,
            None => return,
        };
        self.since_last_read = Some(0.0);
        let seconds = since_last_read.unwrap_or(0.0);
        match usage {
            Ok(usage) => self.tracker.record_usage(
                usage,
                seconds,
                policy.metrics_window,
                settings.memory_window,
            ),
            Err(error) => debug!(%error, "cannot read the TaskManagers' memory"),
        }
    }

    /// The GC pressure, if it exceeds the user's threshold or else the default.
    pub(super) fn get_gc_pressure(&self, settings: &Settings) -> Option<f64> {
        let written = settings.effective.get("memory.gc-pressure.threshold");
        let threshold = match written.is_some_and(|value| value.origin != SettingOrigin::Default) {
            true => settings.policy.gc_pressure_threshold?,
            false => DEFAULT_GC_THRESHOLD,
        };
        Some(self.tracker.gc_pressure).filter(|&share| share > threshold)
    }
}
