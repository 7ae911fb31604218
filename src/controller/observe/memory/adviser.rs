//! A job's recommended memory settings at a given parallelism, and whether Tidemark may apply them.

use std::collections::BTreeMap;

use kube::Client;

use super::hadoop::{self, HadoopError};
use super::state::{MemoryState, TaskManagerSummary};
use crate::api::Advice;
use crate::flink_operator::FlinkResource;
use crate::flink_operator::memory_fields::{self, MemoryFieldError};
use crate::flink_operator::target::Target;
use crate::format::{format_bytes, format_duration};
use crate::memory::{
    MemoryChanges, MemorySizing, NetworkBuffers, OrcEstimateError, OrcSettings, OrcWriters,
};
use crate::rescale::guards::{self, Route};
use crate::rescale::{Mode, ReconcileError};
use crate::scaling::{Graph, Hold, Packing, ParallelismMap, Reason};
use crate::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString)]
pub enum MemoryAdviceKind {
    OrcFits,
    OrcTooLoose,
    OrcNothingFits,
    OrcUnknown,
    TaskManagerResizable,
    GcPressure,
}

/// Why Tidemark does not apply advised memory settings.
#[derive(Debug, thiserror::Error)]
enum MemoryApplyError {
    #[error("Tidemark can apply this only to a job's own FlinkDeployment.")]
    NoOwnDeployment,
    #[error("Set {0} to have Tidemark apply this.")]
    Disabled(&'static str),
    #[error("It is applied only in auto mode.")]
    NotAuto,
    #[error("It is not applied, as upgradeMode stateless would discard the job's state.")]
    DiscardsState,
    #[error("It is not applied, as rescales do not go through the FlinkDeployment.")]
    OtherRoute,
    #[error("It is not applied for now, as the last change was rolled back.")]
    RolledBack,
    #[error(transparent)]
    Hadoop(#[from] HadoopError),
    #[error(transparent)]
    Field(#[from] MemoryFieldError),
}

pub struct MemoryAdviser<'a> {
    pub memory: &'a MemoryState,
    pub graph: &'a Graph,
    pub target: &'a Target,
    pub settings: &'a Settings,
    /// The last change of memory settings failed.
    pub rolled_back: bool,
    pub adaptive: bool,
}

fn build_advice(
    kind: MemoryAdviceKind,
    message: String,
    settings: BTreeMap<String, String>,
) -> (MemoryAdviceKind, Advice) {
    (kind, Advice { kind: <&str>::from(kind).into(), message, settings })
}

impl MemoryAdviser<'_> {
    pub fn list_advice(&self, parallelism: &[u32]) -> Vec<(MemoryAdviceKind, Advice)> {
        self.advise_on_orc(parallelism)
            .into_iter()
            .chain(self.advise_on_task_managers(parallelism))
            .collect()
    }

    /// The memory constraints on a scale-down: a packing bound, and a hold that blocks all.
    pub fn compute_limits(&self) -> (Option<Packing>, Option<Hold>) {
        let packing = self.compute_packing();
        let unknown_heap = (!self.memory.writers.is_empty() && packing.is_none()).then(|| {
            let message = "Nothing is scaled down, as Flink does not show the heap that the ORC \
                           writers would have to share.";
            Hold::new(Reason::MetricsMissing, message)
        });
        let pressure = self.get_gc_pressure().map(|share| {
            let message = format!(
                "A TaskManager spends {:.0}% of its time collecting garbage. It needs more memory \
                 rather than more subtasks, and nothing is scaled down. See status.memory.",
                100.0 * share
            );
            Hold::new(Reason::MemoryPressure, message)
        });
        (packing, unknown_heap.or(pressure))
    }

    /// Whether the ORC writers need tighter settings now, and Tidemark may apply them.
    pub fn must_tighten(&self) -> bool {
        self.select_orc_change(&self.graph.get_parallelism(), false).is_some()
    }

    /// The memory changes to deploy with a request for `to`. A ConfigMap that they name exists on
    /// return.
    pub async fn prepare_changes(
        &self,
        to: &ParallelismMap,
        client: &Client,
    ) -> Result<MemoryChanges, ReconcileError> {
        let parallelism = self.graph.order_parallelism(to);
        let rescales = parallelism != self.graph.get_parallelism();
        let mut changes =
            self.compute_tuning_changes(&parallelism).filter(|_| rescales).unwrap_or_default();
        if let (Some(orc), Some(resource)) =
            (self.select_orc_change(&parallelism, rescales), &self.target.resource)
        {
            changes.extend(hadoop::prepare_mount(resource, orc, client).await?);
        }
        Ok(changes)
    }

    fn get_gc_pressure(&self) -> Option<f64> {
        self.memory.get_gc_pressure(self.settings)
    }

    fn get_task_managers(&self) -> Option<TaskManagerSummary> {
        self.memory.task_managers?.1
    }

    /// The FlinkDeployment, if Tidemark may change it and the redeploy keeps the job's state.
    fn check_writable(
        &self,
        opted_in: bool,
        setting: &'static str,
    ) -> Result<&FlinkResource, MemoryApplyError> {
        let own = self.target.get_own_task_managers().and(self.target.resource.as_ref());
        let resource = own.ok_or(MemoryApplyError::NoOwnDeployment)?;
        let redeploy = self.target.describe_redeploy(self.settings);
        match guards::select_route(self.adaptive, redeploy) {
            _ if !opted_in => Err(MemoryApplyError::Disabled(setting)),
            _ if self.settings.mode != Mode::Auto => Err(MemoryApplyError::NotAuto),
            Ok(Route::Overrides) => Ok(resource),
            _ if resource.redeploy_discards_state() => Err(MemoryApplyError::DiscardsState),
            _ => Err(MemoryApplyError::OtherRoute),
        }
    }

    /// A scale-down is unbounded if tighter ORC settings would be deployed with it.
    fn compute_packing(&self) -> Option<Packing> {
        let mut packing = self.get_placement()?;
        if let Ok(writers) = self.estimate_writers(&self.graph.get_parallelism()) {
            let adapts =
                self.check_orc_writable().is_ok() && writers.recommend_settings().is_some();
            let max_subtasks = self
                .get_current_orc_settings()
                .map_or(0, |settings| writers.compute_max_subtasks(settings));
            packing.max_writers = if adapts { u32::MAX } else { max_subtasks };
        }
        Some(packing)
    }

    fn get_placement(&self) -> Option<Packing> {
        let writers = Some(self.memory.writers.clone()).filter(|writers| !writers.is_empty())?;
        Some(Packing {
            writers,
            slots_per_task_manager: self.get_task_managers()?.slot_count,
            max_writers: 0,
        })
    }

    fn get_current_orc_settings(&self) -> Result<OrcSettings, HadoopError> {
        self.memory.mounted.as_ref().ok_or(HadoopError::NotRead)?.settings.clone()
    }

    fn estimate_writers(&self, parallelism: &[u32]) -> Result<OrcWriters<'_>, OrcEstimateError> {
        let MemoryState { tracker: watch, writers, .. } = self.memory;
        let subtasks =
            self.get_placement().map(|placement| placement.count_max_colocated(parallelism));
        OrcWriters::estimate(&self.settings.orc, watch, (self.graph, writers), subtasks)
    }

    fn check_orc_writable(&self) -> Result<(), MemoryApplyError> {
        let resource = self.check_writable(self.settings.orc.applies, "orc.apply")?;
        if self.rolled_back {
            return Err(MemoryApplyError::RolledBack);
        }
        match self.memory.mounted.as_ref().and_then(|mounted| mounted.blocker.clone()) {
            Some(blocker) => Err(blocker.into()),
            None => Ok(memory_fields::check_mountable(resource)?),
        }
    }

    /// The settings to deploy: tighter ones at any time, and looser ones only if the job `restarts`
    /// anyway, after a full `memory.window`.
    fn select_orc_change(&self, parallelism: &[u32], restarts: bool) -> Option<OrcSettings> {
        let writers = self.estimate_writers(parallelism).ok()?;
        self.check_orc_writable().ok()?;
        let (current, own) =
            (self.get_current_orc_settings().ok()?, self.memory.mounted.as_ref()?.user_settings);
        let tracked_seconds = self
            .memory
            .tracker
            .get_record_size()
            .map_or(self.memory.tracker.tracked_seconds, |(_, time)| time);
        let may_relax = restarts && tracked_seconds >= self.settings.memory_window;
        writers.select_change(current, own, may_relax)
    }

    fn advise_on_orc(&self, parallelism: &[u32]) -> Option<(MemoryAdviceKind, Advice)> {
        self.settings.orc.writers.first()?;
        let unknown =
            |message| Some(build_advice(MemoryAdviceKind::OrcUnknown, message, BTreeMap::new()));
        let (writers, current) =
            match (self.estimate_writers(parallelism), self.get_current_orc_settings()) {
                (Ok(writers), Ok(current)) => (writers, current),
                (Err(error), _) => return unknown(error.to_string()),
                (_, Err(error)) => return unknown(error.to_string()),
            };
        let summary = format!(
            "With records of {}, up to {} open ORC files share {} of a heap of {}.",
            format_bytes(writers.record_size),
            writers.count_files(),
            format_bytes(writers.heap * writers.orc.heap_share),
            format_bytes(writers.heap),
        );
        let Some(advised) = writers.recommend_settings() else {
            let message = format!(
                "{summary} No setting fits: batches of {} rows need a heap of {}. Give the \
                 TaskManagers more memory or fewer slots, or write fewer files at once.",
                writers.orc.batch_rows,
                format_bytes(writers.compute_min_heap()),
            );
            return Some(build_advice(MemoryAdviceKind::OrcNothingFits, message, BTreeMap::new()));
        };
        let own = self.memory.mounted.as_ref().map(|mounted| mounted.user_settings);
        let (advised, need) = (
            advised.tighten(own.unwrap_or_default()),
            format_bytes(writers.compute_peak_bytes(current)),
        );
        Some(match writers.can_fit(current) {
            true => build_advice(
                MemoryAdviceKind::OrcFits,
                format!("{summary} They take up to {need}."),
                advised.to_properties(),
            ),
            false => {
                let next_step = match self.check_orc_writable() {
                    Ok(()) => "Tidemark applies them as soon as it may restart the job.".into(),
                    Err(error) => error.to_string(),
                };
                let message = format!(
                    "{summary} They may take {need}, so core-site.xml needs these settings. {next_step}"
                );
                build_advice(MemoryAdviceKind::OrcTooLoose, message, advised.to_properties())
            }
        })
    }

    fn build_sizing<'a>(&'a self, parallelism: &'a [u32]) -> Option<MemorySizing<'a>> {
        let hosts = self.get_task_managers().filter(|hosts| hosts.exclusive)?;
        Some(MemorySizing {
            tuning: self.settings.tuning,
            graph: self.graph,
            parallelism,
            slots_per_task_manager: hosts.slot_count,
            buffers: NetworkBuffers::from_configuration(&self.target.configuration),
            current: hosts.layout,
            peaks: self.memory.tracker.get_peaks()?,
            under_gc_pressure: self.get_gc_pressure().is_some(),
            keeps_heap: !self.memory.writers.is_empty(),
            keeps_all: false,
        })
    }

    /// The maximum size of one TaskManager, in mebibytes.
    fn compute_max_total(&self, resize: &MemorySizing) -> u64 {
        let deployed =
            memory_fields::get_deployed_total(&self.target.configuration, resize.current.total());
        resize.compute_max_total(deployed, self.settings.quota_memory)
    }

    /// The memory changes to deploy with a rescale to `parallelism`.
    fn compute_tuning_changes(&self, parallelism: &[u32]) -> Option<MemoryChanges> {
        let resource = self.check_writable(self.settings.tuning.enabled, "").ok()?;
        let keeps_all =
            self.rolled_back || self.memory.tracker.tracked_seconds < self.settings.memory_window;
        let resize = MemorySizing { keeps_all, ..self.build_sizing(parallelism)? };
        let (layout, changes) =
            memory_fields::compute_tuning(resource, &resize, self.compute_max_total(&resize))
                .ok()?;
        layout.improves_on(&resize.current).then_some(changes)
    }

    fn advise_on_task_managers(&self, parallelism: &[u32]) -> Option<(MemoryAdviceKind, Advice)> {
        let tracked_seconds = self.memory.tracker.tracked_seconds;
        let resize = self
            .build_sizing(parallelism)
            .filter(|_| tracked_seconds >= self.settings.policy.metrics_window);
        if let Some(share) = self.get_gc_pressure() {
            let message = format!(
                "A TaskManager spends {:.0}% of its time collecting garbage. Give it more heap \
                 before you give the job more subtasks.",
                100.0 * share
            );
            let settings =
                resize.map(|resize| memory_fields::format_layout(&resize.compute_desired()));
            return Some(build_advice(
                MemoryAdviceKind::GcPressure,
                message,
                settings.unwrap_or_default(),
            ));
        }
        let resize = resize?;
        let (present, max_total) = (resize.current, self.compute_max_total(&resize));
        let layout =
            Some(resize.fit_within(max_total)).filter(|layout| layout.improves_on(&present))?;
        let window = self.settings.memory_window;
        let next_step = self.check_writable(self.settings.tuning.enabled, "memory.tuning.enabled");
        let next_step = match next_step
            .and_then(|resource| Ok(memory_fields::compute_tuning(resource, &resize, max_total)?))
        {
            Ok((tuned, _)) if tuned.total() != layout.total() => {
                "Your manifest sets the total, so only its parts are tuned.".into()
            }
            Ok(_) if tracked_seconds < window => "Nothing is lowered until then.".into(),
            Ok(_) => "It goes along with the next rescale.".into(),
            Err(error) => error.to_string(),
        };
        let caveat = if tracked_seconds < window {
            "Higher peaks may come before memory.window has passed. "
        } else {
            ""
        };
        let message = format!(
            "By the peaks of the last {}, a TaskManager needs {} MiB with a heap of {}. It has {} \
             with {}. {caveat}{next_step}",
            format_duration(tracked_seconds.min(window).ceil()),
            layout.total(),
            layout.heap,
            present.total(),
            present.heap,
        );
        Some(build_advice(
            MemoryAdviceKind::TaskManagerResizable,
            message,
            memory_fields::format_layout(&layout),
        ))
    }
}
