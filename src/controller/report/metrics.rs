//! Prometheus metrics. Label values are a job's name, its vertices and constants. A job's series
//! are removed with it.

use std::collections::HashMap;
use std::fmt;
use std::iter::repeat;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::ResourceExt;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{MetricType, family::Family};
use prometheus_client::registry::Registry;

use crate::api::VertexStatus;
use crate::api::{StreamJob, StreamJobStatus};
use crate::format::convert_to_seconds;
use crate::k8s::lock;
use crate::rescale::RescaleOrigin;
use crate::scaling::Evaluation;
use crate::scaling::Reason;

type GaugeDefinition<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

type JobGauge = (&'static str, &'static str, fn(&PolledJob) -> Option<f64>);

pub struct PolledJob<'a> {
    pub object: &'a StreamJob,
    pub status: &'a StreamJobStatus,
    pub evaluation: Option<&'a Evaluation>,
}

/// Name, help and value. A value that is unknown has no series.
const GAUGES: [JobGauge; 6] = [
    ("job_slots", "Task slots that the job takes.", |job| job.status.slots.map(f64::from)),
    ("job_recommended_slots", "Task slots that its load requires.", |job| {
        job.status.recommended_slots.map(f64::from)
    }),
    ("job_lag_seconds", "The largest backlog of its sources.", |job| {
        job.status.vertices.iter().filter_map(|v| v.lag.as_ref()?.seconds).reduce(f64::max)
    }),
    ("job_lagging", "1 while the job is not catching up.", |job| {
        job.evaluation.map(|evaluation| u8::from(evaluation.lagging).into())
    }),
    ("job_scale_down_timestamp_seconds", "The earliest end of its scale-down windows.", |job| {
        let ends =
            job.status.vertices.iter().filter_map(|v| Some(v.scale_down.as_ref()?.not_before));
        ends.min().map(convert_to_seconds)
    }),
    ("job_last_rescale_timestamp_seconds", "When its last rescale was confirmed.", |job| {
        job.status.last_rescale.as_ref().map(|rescale| convert_to_seconds(rescale.at))
    }),
];

const VERTEX_GAUGES: [GaugeDefinition<VertexStatus>; 7] = [
    ("vertex_parallelism", "Subtasks that are running.", |v| Some(v.parallelism.into())),
    ("vertex_recommended_parallelism", "Subtasks that its load requires.", |v| {
        v.recommended.map(f64::from)
    }),
    ("vertex_demand_records_per_second", "The rate that it must process to keep up.", |v| v.demand),
    ("vertex_forecast_records_per_second", "The demand that was forecast for now.", |v| v.forecast),
    (
        "vertex_capacity_records_per_second",
        "The rate that it can process at its parallelism.",
        |v| v.capacity,
    ),
    ("vertex_busy_ratio", "The mean share of time that its subtasks were busy.", |v| v.busy),
    ("vertex_lag_seconds", "The backlog of a source.", |v| v.lag.as_ref()?.seconds),
];

pub struct ControllerMetrics {
    per_vertex: bool,
    registry: Registry,
    jobs: Arc<JobCollector>,
    polls: Family<[(&'static str, &'static str); 1], Counter>,
    poll_duration: Histogram,
    pub status_writes: Counter,
}

/// By uid.
#[derive(Debug, Default)]
struct JobCollector(Mutex<HashMap<String, JobSeries>>);

#[derive(Debug, Default)]
struct JobSeries {
    namespace: String,
    name: String,
    reason: Option<Reason>,
    gauges: [Option<f64>; GAUGES.len()],
    /// By cause.
    rescales: Vec<(String, u64)>,
    vertices: Vec<VertexGauges>,
}

#[derive(Debug)]
struct VertexGauges {
    id: String,
    name: String,
    gauges: [Option<f64>; VERTEX_GAUGES.len()],
}

impl VertexGauges {
    fn new(vertex: &VertexStatus) -> Self {
        // The encoder does not escape, and one quote would invalidate the whole response.
        let label = |text: &str| {
            format!("{text:.80}").replace(|c: char| c.is_control() || c == '"' || c == '\\', "_")
        };
        let gauges = VERTEX_GAUGES.map(|(_, _, value)| value(vertex));
        Self { id: label(&vertex.id), name: label(&vertex.name), gauges }
    }
}

impl ControllerMetrics {
    pub fn new(per_vertex: bool) -> Self {
        let mut metrics = Self {
            per_vertex,
            registry: Registry::with_prefix("tidemark"),
            jobs: Arc::default(),
            polls: Family::default(),
            poll_duration: Histogram::new(exponential_buckets(0.125, 2.0, 10)),
            status_writes: Counter::default(),
        };
        let Self { registry, jobs, polls, poll_duration, status_writes, .. } = &mut metrics;
        registry.register("polls", "Polls, by the reason that they ended with", polls.clone());
        registry.register("poll_duration_seconds", "Time taken by a poll", poll_duration.clone());
        registry.register("status_writes", "Writes of a job's status", status_writes.clone());
        registry.register_collector(Box::new(jobs.clone()));
        metrics
    }

    pub fn record_poll(&self, job: &PolledJob, reason: Reason, duration: Duration) {
        self.polls.get_or_create(&[("reason", reason.into())]).inc();
        self.poll_duration.observe(duration.as_secs_f64());
        self.update_series(job.object, |series| {
            series.reason = Some(reason);
            series.gauges = GAUGES.map(|(_, _, value)| value(job));
            if self.per_vertex {
                series.vertices = job.status.vertices.iter().map(VertexGauges::new).collect();
            }
        });
    }

    pub fn record_rescale(&self, job: &StreamJob, origin: RescaleOrigin) {
        let cause = origin.to_string();
        self.update_series(job, |series| {
            match series.rescales.iter_mut().find(|(other, _)| *other == cause) {
                Some((_, count)) => *count += 1,
                None => series.rescales.push((cause, 1)),
            }
        });
    }

    pub fn remove_series(&self, uid: &str) {
        lock(&self.jobs.0).remove(uid);
    }

    pub fn encode(&self, output: &mut String) -> fmt::Result {
        text::encode(output, &self.registry)
    }

    fn update_series(&self, job: &StreamJob, change: impl FnOnce(&mut JobSeries)) {
        change(lock(&self.jobs.0).entry(job.uid().unwrap_or_default()).or_insert_with(|| {
            JobSeries {
                namespace: job.namespace().unwrap_or_default(),
                name: job.name_any(),
                // An alert detects a counter's increase only if the series already existed.
                rescales: [(RescaleOrigin::Rollback.to_string(), 0)].into(),
                ..JobSeries::default()
            }
        }));
    }
}

impl JobSeries {
    fn build_labels<'a>(&'a self, extra: Option<(&'a str, &'a str)>) -> Vec<(&'a str, &'a str)> {
        [("namespace", &*self.namespace), ("name", &self.name)].into_iter().chain(extra).collect()
    }
}

impl Collector for JobCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let jobs = lock(&self.0);
        let help = "1 for the reason that the job's last poll ended with.";
        let mut family = encoder.encode_descriptor("job_reason", help, None, MetricType::Gauge)?;
        for (job, reason) in jobs.values().filter_map(|job| Some((job, job.reason?))) {
            family
                .encode_family(&job.build_labels(Some(("reason", reason.into()))))?
                .encode_gauge(&1)?;
        }
        for (index, (name, help, _)) in GAUGES.iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (job, value) in jobs.values().filter_map(|job| Some((job, job.gauges[index]?))) {
                family.encode_family(&job.build_labels(None))?.encode_gauge(&value)?;
            }
        }
        for (index, (name, help, _)) in VERTEX_GAUGES.iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (job, vertex) in jobs.values().flat_map(|job| repeat(job).zip(&job.vertices)) {
                if let Some(value) = vertex.gauges[index] {
                    let mut labels = job.build_labels(Some(("vertex", &vertex.name)));
                    labels.push(("vertex_id", &vertex.id));
                    family.encode_family(&labels)?.encode_gauge(&value)?;
                }
            }
        }
        let help = "Rescales that were confirmed, by cause.";
        let mut family =
            encoder.encode_descriptor("job_rescales", help, None, MetricType::Counter)?;
        for job in jobs.values() {
            for (cause, count) in &job.rescales {
                let labels = job.build_labels(Some(("cause", cause)));
                ConstCounter::new(*count).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}
