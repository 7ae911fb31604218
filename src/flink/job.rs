//! Finds a job, and reads and sets its resource requirements.

use std::{collections::BTreeMap, fmt};

use http::Method;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::error::{JobSizeLimit, sanitize_message};
use super::wire::{FlinkId, JobDetails};
use super::{Cluster, FlinkError, JobState, RequestStep};

/// Selects one of a cluster's jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobSelector {
    Id(String),
    Name(String),
    Only,
}

impl fmt::Display for JobSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "job with the id {}", sanitize_message(id)),
            Self::Name(name) => write!(f, "job named \"{}\"", sanitize_message(name)),
            Self::Only => f.write_str("job"),
        }
    }
}

#[derive(Deserialize)]
struct ListedJob {
    jid: FlinkId,
    name: String,
    state: JobState,
    #[serde(rename = "start-time")]
    start_time: i64,
}

impl Cluster {
    /// The only matching job that has not ended, or else the most recent one that has.
    pub async fn find_job(&self, selector: &JobSelector) -> Result<FlinkJob, FlinkError> {
        #[derive(Deserialize)]
        struct JobsOverview {
            jobs: Vec<ListedJob>,
        }
        let JobsOverview { mut jobs } = self.get(RequestStep::ListJobs, "/jobs/overview").await?;
        let summarize_active = |jobs: &[ListedJob]| {
            let active = jobs.iter().filter(|job| !job.state.has_ended());
            let mut names: Vec<_> = active.map(|job| job.name.as_str()).collect();
            names.sort_unstable();
            (names.len(), sanitize_message(&names.join(", ")))
        };
        let (_, others) = summarize_active(&jobs);
        jobs.retain(|job| match selector {
            JobSelector::Id(id) => job.jid.as_str().eq_ignore_ascii_case(id),
            JobSelector::Name(name) => job.name == *name,
            JobSelector::Only => true,
        });
        if let (count @ 2.., names) = summarize_active(&jobs) {
            return Err(FlinkError::AmbiguousJob { count, names });
        }
        let found = jobs.into_iter().max_by_key(|job| (!job.state.has_ended(), job.start_time));
        let found =
            found.ok_or_else(|| FlinkError::NoJob { selector: selector.clone(), others })?;
        Ok(FlinkJob { cluster: self.clone(), id: found.jid })
    }
}

/// One submission of a job. It keeps its id through restarts and in-place rescales.
#[derive(Clone)]
pub struct FlinkJob {
    pub(super) cluster: Cluster,
    id: FlinkId,
}

impl FlinkJob {
    pub fn get_cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// Whether the job runs under the adaptive scheduler, and so can be rescaled in place.
    pub async fn is_adaptive(&self) -> Result<bool, FlinkError> {
        let config: Value = self.cluster.get(RequestStep::ReadFeatures, "/config").await?;
        if config["features"]["web-rescale"] == true {
            return Ok(true);
        }
        // `web.rescale.enable: false` hides the feature, but leaves the scheduler as it is.
        match self.get_requirements().await {
            Err(FlinkError::NotAdaptive) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// The last requested upper bound by vertex id. The running parallelism may be lower.
    pub async fn get_requirements(&self) -> Result<BTreeMap<String, u32>, FlinkError> {
        #[derive(Deserialize)]
        struct VertexRequirement {
            parallelism: RequirementBounds,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct RequirementBounds {
            upper_bound: u32,
        }
        let requirements: BTreeMap<String, VertexRequirement> = self
            .get(RequestStep::ReadRequirements, "/resource-requirements")
            .await
            .map_err(map_scheduler_error)?;
        Ok(requirements
            .into_iter()
            .map(|(id, vertex)| (id, vertex.parallelism.upper_bound))
            .collect())
    }

    /// Requests `parallelisms`, which must include every vertex. Success means only that Flink
    /// accepted the request.
    pub async fn set_requirements(
        &self,
        parallelisms: &BTreeMap<String, u32>,
    ) -> Result<(), FlinkError> {
        // With a higher lower bound, a job that loses a TaskManager fails instead of scaling down.
        let bounds =
            |parallelism| json!({"parallelism": {"lowerBound": 1, "upperBound": parallelism}});
        let body = parallelisms
            .iter()
            .map(|(id, parallelism)| (id.clone(), bounds(parallelism)))
            .collect();
        let path = "/resource-requirements";
        self.send(RequestStep::SetRequirements, Method::PUT, path, body)
            .await
            .map_err(map_scheduler_error)
    }

    pub(super) async fn get_details(&self) -> Result<JobDetails, FlinkError> {
        let details: JobDetails = self.get(RequestStep::ReadJob, "").await?;
        JobSizeLimit::Vertices.check_count(details.vertices.len().max(details.nodes().len()))?;
        JobSizeLimit::Edges
            .check_count(details.nodes().iter().map(|node| node.inputs.len()).sum())?;
        Ok(details)
    }

    pub(super) async fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        step: RequestStep,
        path: &str,
    ) -> Result<T, FlinkError> {
        self.cluster.get(step, &self.build_path(path)).await
    }

    pub(super) async fn send(
        &self,
        step: RequestStep,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<(), FlinkError> {
        let body = body.to_string().into_bytes();
        self.cluster.call(step, method, &self.build_path(path), body).await.map(|IgnoredAny| ())
    }

    fn build_path(&self, rest: &str) -> String {
        format!("/jobs/{}{rest}", self.id)
    }
}

/// Maps the default scheduler's 500 response to `NotAdaptive`.
fn map_scheduler_error(error: FlinkError) -> FlinkError {
    match error.get_error_response() {
        Some((_, message)) if message.contains("UnsupportedOperationException") => {
            FlinkError::NotAdaptive
        }
        _ => error,
    }
}
