//! Polls one job, and keeps its state between polls.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};

use super::error::{JobSizeLimit, sanitize_message};
use super::freshness::{self, Freshness, MAX_SAMPLE_AGE, compute_next_read_time};
use super::source::SourceMetricsReader;
use super::subtask_tracker::SubtaskTracker;
use super::topology::Topology;
use super::wire::{FlinkId, JobDetails, VertexDetails, convert_millis_to_seconds};
use super::{Cluster, FlinkError, FlinkJob, JobSelector, JobState};
use crate::scaling::{Counters, Graph, Observation, Seconds, Vertex};

/// A JobManager serves REST on four threads by default.
const CONCURRENT_REQUESTS: usize = 4;
/// The number of sequential requests that justifies one more connection.
const REQUESTS_PER_CONNECTION: usize = 16;

/// The result of one poll.
#[derive(Clone, Debug, PartialEq)]
pub enum PollResult {
    Running(Observation),
    /// Every task runs at the parallelism in `graph`, but the metrics are unusable. A source whose
    /// kind is still unknown is marked as legacy.
    MetricsNotReady {
        graph: Arc<Graph>,
        message: String,
    },
    /// Starting, restarting, failed or cancelled. `state` is `Running` while tasks still start.
    NotRunning {
        state: JobState,
        message: String,
    },
    Finished,
    /// A batch job, in any state.
    Batch,
}

impl PollResult {
    /// The running graph: the only proof of a rescale.
    pub fn graph(&self) -> Option<&Arc<Graph>> {
        match self {
            Self::Running(Observation { graph, .. }) | Self::MetricsNotReady { graph, .. } => {
                Some(graph)
            }
            Self::NotRunning { .. } | Self::Finished | Self::Batch => None,
        }
    }
}

/// Tracks the job that a selector matches. Keep it between polls.
pub struct Observer {
    cluster: Cluster,
    selector: JobSelector,
    tracked: Option<TrackedJob>,
    reads_memory: bool,
}

impl Observer {
    pub fn new(cluster: Cluster, selector: JobSelector) -> Self {
        Self { cluster, selector, tracked: None, reads_memory: false }
    }

    /// Adopts the timeout and credentials of `cluster` and keeps all state. `cluster` must satisfy
    /// [`is_observing`](Self::is_observing).
    pub fn reconnect(&mut self, cluster: Cluster) {
        if let Some(tracked) = &mut self.tracked {
            tracked.job.cluster = cluster.clone();
        }
        self.cluster = cluster;
    }

    /// Sets whether observations include the TaskManagers' memory usage, at one request per poll.
    pub fn set_reads_memory(&mut self, enabled: bool) {
        self.reads_memory = enabled;
    }

    /// Whether this observer has the address of `cluster` and the same `selector`.
    pub fn is_observing(&self, cluster: &Cluster, selector: &JobSelector) -> bool {
        self.cluster == *cluster && self.selector == *selector
    }

    /// The job of the last successful poll.
    pub fn job(&self) -> Option<&FlinkJob> {
        self.tracked.as_ref().map(|tracked| &tracked.job)
    }

    /// Polls the job. Reads per-subtask metrics only for the vertices in `detail_vertex_ids`.
    ///
    /// Waits for Flink to refresh its metrics: usually under half a second, and at most four
    /// seconds.
    pub async fn observe(
        &mut self,
        detail_vertex_ids: &[String],
    ) -> Result<PollResult, FlinkError> {
        let mut result = self.poll_job(detail_vertex_ids).await?;
        if let PollResult::Running(observation) = &mut result
            && self.reads_memory
        {
            observation.memory = Some(self.cluster.get_memory_use().await?);
        }
        Ok(result)
    }

    async fn poll_job(&mut self, detail_vertex_ids: &[String]) -> Result<PollResult, FlinkError> {
        let mut ended = None;
        if let Some(tracked) = &mut self.tracked {
            match tracked.observe(detail_vertex_ids).await {
                Ok(result) if tracked.has_ended => ended = Some(result),
                Err(error) if error.is_not_found() => {}
                other => return other,
            }
        }
        // The job may have been resubmitted under a new id.
        let job = self.cluster.find_job(&self.selector).await?;
        if self.job().is_none_or(|known| known.id() != job.id()) {
            self.tracked = None;
        } else if let Some(result) = ended {
            return Ok(result);
        }
        self.tracked.get_or_insert_with(|| TrackedJob::new(job)).observe(detail_vertex_ids).await
    }
}

/// The state of one job id.
struct TrackedJob {
    job: FlinkJob,
    has_ended: bool,
    topology: Topology,
    sources: HashMap<FlinkId, Box<(SourceKind, SourceMetricsReader)>>,
    checkpoint_bytes: Option<u64>,
    run: JobRunState,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum SourceKind {
    /// No busy time so far, which is also true of a task that was sampled while starting.
    #[default]
    Unknown,
    Legacy,
    Flip27,
}

/// State that is valid until the job's counters are reset.
#[derive(Default)]
struct JobRunState {
    fingerprint: u64,
    /// Restarts that the fingerprint missed, detected by decreasing counters.
    resets: u64,
    /// The JobManager's clock and the sample clock when all tasks were first observed running.
    first_observed: (f64, Option<Seconds>),
    freshness: Option<Freshness>,
    /// Each vertex's clock and records in the last sample.
    last: Vec<[f64; 3]>,
    /// By vertex index.
    subtasks: Vec<SubtaskTracker>,
    read_checkpoint_at: Seconds,
}

impl TrackedJob {
    fn new(job: FlinkJob) -> Self {
        Self {
            job,
            has_ended: false,
            topology: Topology::default(),
            sources: HashMap::new(),
            checkpoint_bytes: None,
            run: JobRunState::default(),
        }
    }

    async fn observe(&mut self, detail_vertex_ids: &[String]) -> Result<PollResult, FlinkError> {
        let same_run =
            |details: &JobDetails| self.run.fingerprint == compute_fingerprint(&self.job, details);
        let previous =
            |details: &JobDetails| self.run.freshness.as_ref().filter(|_| same_run(details));
        let details = freshness::read_fresh_details(&self.job, previous).await?;
        self.has_ended = details.state.has_ended();
        if let Some(result) = classify_not_running(&details) {
            return Ok(result);
        }
        let Some(mut vertices) = self.topology.build_vertices(&details)? else {
            let message = "the job has no plan yet".into();
            return Ok(PollResult::NotRunning { state: details.state, message });
        };
        self.track_run(&details);
        self.classify_sources(&details, &vertices);
        let counters = match self.check_metrics(&details) {
            Some(gap) => Err(gap),
            None => self.read_counters(&details, &vertices).await?,
        };
        for (vertex, details) in vertices.iter_mut().zip(&details.vertices) {
            if let Some((kind, source)) = self.sources.get(&details.id).map(Box::as_ref) {
                source.update_vertex(vertex);
                vertex.legacy_source = *kind != SourceKind::Flip27;
            }
        }
        let topics = vertices.iter().flat_map(|vertex| &vertex.topics);
        JobSizeLimit::TopicBytes
            .check_count(topics.map(|topic| topic.len() + r#""","#.len()).sum())?;
        let graph = self.topology.build_graph(vertices)?;
        let mut counters = match counters {
            Ok(counters) => counters,
            Err(gap) => return Ok(PollResult::MetricsNotReady { graph, message: gap.to_string() }),
        };
        self.run.detect_reset(&counters);
        self.read_detail(&details, detail_vertex_ids, &mut counters).await?;
        self.read_checkpoint_size(&counters).await;
        let run = self.run.fingerprint.wrapping_add(self.run.resets);
        let checkpoint_bytes = self.checkpoint_bytes;
        Ok(PollResult::Running(Observation {
            graph,
            run,
            counters,
            checkpoint_bytes,
            memory: None,
        }))
    }

    fn track_run(&mut self, details: &JobDetails) {
        let fingerprint = compute_fingerprint(&self.job, details);
        if fingerprint != self.run.fingerprint {
            let first_observed = (details.now, find_job_clock(details));
            self.run = JobRunState { fingerprint, first_observed, ..JobRunState::default() };
            self.sources.values_mut().for_each(|source| source.1.start_run());
        }
    }

    /// A source is legacy if it has no busy time in a sample taken after it started running.
    fn classify_sources(&mut self, details: &JobDetails, vertices: &[Vertex]) {
        let (first_now, first_clock) = self.run.first_observed;
        let sampled_since = match find_job_clock(details) {
            Some(clock) => first_clock != Some(clock),
            None => convert_millis_to_seconds(details.now - first_now) > MAX_SAMPLE_AGE,
        };
        let sources = details.vertices.iter().zip(vertices).filter(|(_, v)| v.is_source());
        for (source, _) in sources.filter(|(source, _)| !source.is_finished()) {
            let kind = &mut self.sources.entry(source.id.clone()).or_default().0;
            match (*kind, source.get_sample_clock()) {
                (SourceKind::Flip27, _) | (_, Some(_)) => *kind = SourceKind::Flip27,
                _ if sampled_since && source.metrics.is_complete() => *kind = SourceKind::Legacy,
                _ => {}
            }
        }
    }

    /// Updates the samples' ages, and returns the reason if the metrics in `details` are unusable.
    fn check_metrics(&mut self, details: &JobDetails) -> Option<MetricsUnavailable> {
        let previous = self.run.freshness.take();
        let current = self.run.freshness.insert(Freshness::new(previous.as_ref(), details));
        if previous.is_some_and(|previous| current.find_stalled_age(&previous).is_some()) {
            return Some(MetricsUnavailable::Stalled);
        }
        let unsampled = details.vertices.iter().find(|vertex| {
            match self.sources.get(&vertex.id).map(|source| source.0) {
                _ if vertex.is_finished() => false,
                Some(SourceKind::Legacy) => !vertex.metrics.is_complete(),
                _ => vertex.get_sample_clock().is_none(),
            }
        });
        unsampled.map(|vertex| MetricsUnavailable::Unsampled(vertex.name.clone()))
    }

    /// The inner error means that a source's own metrics are not ready.
    async fn read_counters(
        &mut self,
        details: &JobDetails,
        vertices: &[Vertex],
    ) -> Result<Result<Vec<Counters>, MetricsUnavailable>, FlinkError> {
        let indexes = 0..vertices.len();
        let mut counters: Vec<_> = indexes.map(|v| build_counters(details, vertices, v)).collect();
        let indexes: HashMap<_, _> = details.vertices.iter().map(|v| &v.id).zip(0..).collect();
        let job = &self.job;
        let mut reads = Vec::new();
        for (id, source) in &mut self.sources {
            let (kind, source) = &mut **source;
            let index = indexes.get(id).filter(|&&v: &&usize| !vertices[v].finished);
            let Some(&index) = index else { continue };
            let (vertex, summed) = (&details.vertices[index], counters[index].clone());
            reads.push(async move {
                let read = if *kind == SourceKind::Legacy {
                    Some(source.read_legacy(job, id, summed).await?)
                } else {
                    let read = source.read_counters(job, vertex, summed.clock).await?;
                    read.filter(|read| is_from_current_run(read, vertex, details.now))
                };
                Ok((index, read))
            });
        }
        for (index, read) in run_concurrently(reads).await? {
            match read {
                Some(read) => counters[index] = read,
                None => {
                    return Ok(Err(MetricsUnavailable::Unsampled(vertices[index].name.clone())));
                }
            }
        }
        Ok(Ok(counters))
    }

    async fn read_detail(
        &mut self,
        details: &JobDetails,
        vertex_ids: &[String],
        counters: &mut [Counters],
    ) -> Result<(), FlinkError> {
        let vertex_ids: HashSet<_> = vertex_ids.iter().map(String::as_str).collect();
        let (job, subtasks) = (&self.job, &mut self.run.subtasks);
        subtasks.resize_with(counters.len(), SubtaskTracker::default);
        let mut reads = Vec::new();
        for ((vertex, counters), subtasks) in details.vertices.iter().zip(counters).zip(subtasks) {
            if vertex.get_sample_clock().is_some() && vertex_ids.contains(vertex.id.as_str()) {
                reads.push(async move {
                    subtasks
                        .read_detail(job, &vertex.id)
                        .await
                        .map(|detail| counters.subtask_load = detail)
                });
            }
        }
        run_concurrently(reads).await.map(drop)
    }

    /// The size only refines the restart cost, so an error here does not fail the observation.
    async fn read_checkpoint_size(&mut self, counters: &[Counters]) {
        let clock = counters.iter().map(|counters| counters.clock).fold(0.0, f64::max);
        if clock >= self.run.read_checkpoint_at {
            self.run.read_checkpoint_at = compute_next_read_time(clock);
            match self.job.get_checkpoint_bytes().await {
                Ok(bytes) => self.checkpoint_bytes = bytes.or(self.checkpoint_bytes),
                Err(error) => tracing::debug!(%error, "cannot update the checkpoint size"),
            }
        }
    }
}

impl JobRunState {
    /// Busy time is excluded: it decreases whenever Flink accounts for a wait that was in progress.
    fn detect_reset(&mut self, counters: &[Counters]) {
        let totals: Vec<_> =
            counters.iter().map(|now| [now.clock, now.records_in, now.records_out]).collect();
        let has_decreased =
            totals.iter().flatten().zip(self.last.iter().flatten()).any(|(now, last)| now < last);
        if has_decreased {
            self.resets += 1;
            self.subtasks.clear();
        }
        self.last = totals;
    }
}

async fn run_concurrently<T>(
    reads: Vec<impl Future<Output = Result<T, FlinkError>>>,
) -> Result<Vec<T>, FlinkError> {
    let connections = reads.len().div_ceil(REQUESTS_PER_CONNECTION).clamp(1, CONCURRENT_REQUESTS);
    stream::iter(reads).buffer_unordered(connections).try_collect().await
}

fn classify_not_running(job: &JobDetails) -> Option<PollResult> {
    let state = job.state;
    let message = match state {
        _ if job.is_batch() => return Some(PollResult::Batch),
        JobState::Finished => return Some(PollResult::Finished),
        // The job and its vertices report RUNNING as soon as the first task is being deployed.
        JobState::Running => {
            let started = |v: &VertexDetails| v.tasks.running.saturating_add(v.tasks.finished);
            let starting = job.vertices.iter().find(|v| started(v) != v.get_parallelism())?;
            let name = sanitize_message(&starting.name);
            format!(
                "{} of {} subtasks of \"{name}\" are running",
                started(starting),
                starting.get_parallelism()
            )
        }
        JobState::Created => "the job is CREATED, and may be waiting for slots".into(),
        _ => format!("the job is {state}"),
    };
    Some(PollResult::NotRunning { state, message })
}

#[derive(Debug, thiserror::Error)]
enum MetricsUnavailable {
    #[error("Flink's metrics have stopped changing")]
    Stalled,
    #[error("Flink has no metrics yet for \"{}\"", sanitize_message(.0))]
    Unsampled(String),
}

/// Changes at every restart. Counters are insufficient: they may exceed their old values between
/// polls. A vertex's start time is its earliest subtask's, so only the job's timestamp shows a
/// regional failover.
fn compute_fingerprint(job: &FlinkJob, details: &JobDetails) -> u64 {
    let mut hasher = DefaultHasher::new();
    (job.id(), details.timestamps.running).hash(&mut hasher);
    for vertex in &details.vertices {
        (&vertex.id, vertex.start_time, vertex.tasks).hash(&mut hasher);
    }
    hasher.finish()
}

fn find_job_clock(details: &JobDetails) -> Option<Seconds> {
    details.vertices.iter().find_map(VertexDetails::get_sample_clock)
}

/// A vertex's counters from the job's details. They are incomplete for a FLIP-27 source.
fn build_counters(details: &JobDetails, vertices: &[Vertex], index: usize) -> Counters {
    let vertex = &details.vertices[index];
    if vertex.is_finished() {
        return Counters::default();
    }
    // A legacy source has no clock, and does not count what it reads.
    let fallback = || {
        let is_consumer = |other: &Vertex| other.inputs.iter().any(|input| input.from == index);
        let consumer = vertices.iter().position(is_consumer);
        consumer
            .and_then(|consumer| details.vertices[consumer].get_sample_clock())
            .or(find_job_clock(details))
    };
    let metrics = &vertex.metrics;
    let is_source = vertices[index].is_source();
    Counters {
        clock: vertex
            .get_sample_clock()
            .or_else(fallback)
            .unwrap_or(vertex.get_time_since_deployment(details.now)),
        records_in: if is_source { metrics.write_records } else { metrics.read_records },
        records_out: metrics.write_records,
        bytes_in: metrics.read_bytes,
        busy: metrics.busy(),
        back_pressured: metrics.back_pressured(),
        backlog: None,
        ..Counters::default()
    }
}

/// A source's metrics are not tied to a run: around a restart they may be another run's, or include
/// removed subtasks. The current run's clock is between the job's sample and `now`.
fn is_from_current_run(read: &Counters, vertex: &VertexDetails, now: f64) -> bool {
    let earliest = vertex.get_sample_clock().unwrap_or(0.0) - 1.0;
    let latest = vertex.get_time_since_deployment(now) + MAX_SAMPLE_AGE;
    // The two endpoints disagree about the final values of subtasks that have finished.
    vertex.tasks.finished > 0 || (earliest..=latest).contains(&read.clock)
}
