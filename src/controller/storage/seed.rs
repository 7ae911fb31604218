//! Demand history that `tidemark replay --seed` provides to a job.
//!
//! The controller keeps a job's history in memory and overwrites the stored one, so a seed has its
//! own ConfigMap. A label on the StreamJob changes when there is a new seed.

use kube::api::{Api, Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::json;

use super::history;
use crate::api::StreamJob;
use crate::rescale::PendingEvent;
use crate::scaling::{Autoscaler, JobModel, Seconds};

const SEED_LABEL: &str = "tidemark.dev/seeded-at";

fn build_seed_name(job: &StreamJob) -> String {
    format!("{}-seed", history::build_history_name(job))
}

pub async fn write_seed(client: &Client, job: &StreamJob, seed: &JobModel) -> kube::Result<()> {
    history::write_model(client, job, &build_seed_name(job), seed).await?;
    let labels = json!({SEED_LABEL: jiff::Timestamp::now().as_millisecond().to_string()});
    let patch = Patch::Merge(json!({"metadata": {"uid": job.uid(), "labels": labels}}));
    let jobs = Api::<StreamJob>::namespaced(client.clone(), &job.namespace().unwrap_or_default());
    jobs.patch_metadata(&job.name_any(), &PatchParams::default(), &patch).await.map(drop)
}

/// The label of the last seed that this process read.
#[derive(Default)]
pub struct SeedReader(Option<String>);

impl SeedReader {
    /// Adds a new seed to the autoscaler's history, but not before the job's sources are known.
    pub async fn apply_seed(
        &mut self,
        client: &Client,
        job: &StreamJob,
        autoscaler: &mut Autoscaler,
        period: Seconds,
        now: Seconds,
    ) -> Option<PendingEvent> {
        let offered = job.labels().get(SEED_LABEL).filter(|&label| Some(label) != self.0.as_ref());
        let offered = offered.filter(|_| autoscaler.model().has_vertices())?;
        let text = history::read_model_text(client, job, &build_seed_name(job)).await;
        let text =
            text.inspect_err(|error| tracing::warn!(%error, "cannot read the job's seed")).ok()?;
        self.0 = Some(offered.clone());
        let (seed, mut model) = (JobModel::decode(&text?).ok(), autoscaler.model().clone());
        let Some(has_grown) = seed.and_then(|seed| model.apply_seed(seed, period, now)) else {
            let message =
                "The seed is damaged, or was made for other sources or another forecast.period.";
            return Some(PendingEvent::warning("SeedUnusable", message));
        };
        has_grown.then(|| {
            let hours = model.get_history_duration(period) / 3600.0;
            *autoscaler = Autoscaler::new(autoscaler.get_windows(), model);
            let message = format!("With the seed, the history has {hours:.1} hours of demand.");
            PendingEvent::normal("HistorySeeded", message)
        })
    }
}
