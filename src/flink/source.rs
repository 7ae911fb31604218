//! Reads a source's own metrics: records read, lag, partitions and the snapshot phase.

use std::collections::HashMap;

use serde::Deserialize;

use super::error::JobSizeLimit;
use super::freshness::compute_next_read_time;
use super::metric_names::{
    BACK_PRESSURED, BUSY, IDLE, RECORDS_OUT, SourceMetricNames, SourcePartitions,
};
use super::transport::encode_url_component;
use super::wire::{AggregatedMetric, FlinkId, VertexDetails, convert_millis_to_seconds};
use super::{FlinkError, FlinkJob, RequestStep};
use crate::scaling::{Counters, Seconds, Vertex};

/// Some splits may be unassigned until a run is this old.
const SPLIT_ASSIGNMENT_PERIOD: Seconds = 60.0;

/// The delay before listing the names again after a backlog metric has disappeared.
const MISSING_BACKLOG_RETRY: Seconds = 30.0;

/// Thirty years. A larger lag comes from a record whose timestamp is the placeholder 0.
const MAX_TIME_LAG: Seconds = 1e9;

/// The state of one source's metrics, kept across the runs of a job.
#[derive(Default)]
pub struct SourceMetricsReader {
    names: SourceMetricNames,
    /// The sample clock at which to list the names again.
    next_listing_at: Seconds,
    had_backlog: bool,
    /// Whether any run published a connector's own lag gauge or a CDC snapshot gauge.
    has_lag_metrics: bool,
    /// The names were listed before the source had read anything.
    listed_before_first_record: bool,
    partitions: SourcePartitions,
    /// The name of the enumerator's `isSnapshotting` gauge, while its value is 1.
    snapshot_gauge: Option<String>,
}

impl SourceMetricsReader {
    pub fn update_vertex(&self, vertex: &mut Vertex) {
        vertex.partitions = Some(self.partitions.count).filter(|&count| count > 0);
        vertex.topics = self.partitions.topics.clone();
        vertex.lacks_lag_metrics = !self.has_lag_metrics;
    }

    pub fn start_run(&mut self) {
        self.next_listing_at = 0.0;
    }

    /// Returns the values of a single fetch with that fetch's clock, since another fetch may have
    /// completed after the job was read. `None` if Flink has no consistent set of values.
    pub async fn read_counters(
        &mut self,
        job: &FlinkJob,
        vertex: &VertexDetails,
        clock: Seconds,
    ) -> Result<Option<Counters>, FlinkError> {
        let running_count = vertex.tasks.running;
        let mut counters = None;
        if clock < self.next_listing_at {
            let values = SourceMetricValues::read(job, &vertex.id, &self.names).await?;
            // Kafka's reader has no backlog gauge before its first record.
            let is_outdated =
                |read: &Counters| self.listed_before_first_record && read.records_in > 0.0;
            counters =
                values.to_counters(&self.names, running_count).filter(|read| !is_outdated(read));
        }
        if counters.is_none() {
            self.list_metrics(job, &vertex.id, clock).await?;
            if self.partitions.count == 0 {
                self.snapshot_gauge = find_snapshot_gauge(job, &vertex.id).await?;
            }
            let values = SourceMetricValues::read(job, &vertex.id, &self.names).await?;
            counters = values.to_counters(&self.names, running_count);
            self.listed_before_first_record = self.names.pending.is_empty()
                && counters.as_ref().is_some_and(|read| read.records_in == 0.0);
        }
        self.has_lag_metrics |= self.snapshot_gauge.is_some();
        let snapshotting = self.is_snapshotting(job, &vertex.id).await?;
        Ok(counters.map(|counters| Counters { snapshotting, ..counters }))
    }

    /// Adds a legacy source's lag to `summed`, the counters from the job's details. Most legacy
    /// sources publish no lag.
    pub async fn read_legacy(
        &mut self,
        job: &FlinkJob,
        vertex: &FlinkId,
        summed: Counters,
    ) -> Result<Counters, FlinkError> {
        if summed.clock >= self.next_listing_at {
            self.list_metrics(job, vertex, summed.clock).await?;
        }
        if !self.names.has_lag_gauge() {
            return Ok(summed);
        }
        let values = SourceMetricValues::read(job, vertex, &self.names).await?;
        if values.0.is_empty() {
            self.next_listing_at = 0.0;
        }
        Ok(values.with_lag(&self.names, summed))
    }

    async fn list_metrics(
        &mut self,
        job: &FlinkJob,
        vertex: &FlinkId,
        clock: Seconds,
    ) -> Result<(), FlinkError> {
        let listing: MetricListing =
            job.get(RequestStep::ListMetrics, &build_subtasks_path(vertex)).await?;
        JobSizeLimit::MetricNames.check_count(listing.count)?;
        JobSizeLimit::SourceRequests.check_count(listing.names.build_queries().len())?;
        self.apply_listing(listing, clock);
        Ok(())
    }

    fn apply_listing(
        &mut self,
        MetricListing { names, partitions, .. }: MetricListing,
        clock: Seconds,
    ) {
        let min_count = if clock < SPLIT_ASSIGNMENT_PERIOD { self.partitions.count } else { 0 };
        if partitions.count >= min_count.max(1) {
            self.partitions = partitions;
        }
        self.has_lag_metrics |= names.has_connector_lag;
        self.names = names;
        self.next_listing_at = compute_next_read_time(clock);
        if self.had_backlog && self.names.pending.is_empty() {
            self.next_listing_at = self.next_listing_at.min(clock + MISSING_BACKLOG_RETRY);
        }
        self.had_backlog |= !self.names.pending.is_empty();
    }

    /// Costs one request per poll until the snapshot ends.
    async fn is_snapshotting(
        &mut self,
        job: &FlinkJob,
        vertex: &FlinkId,
    ) -> Result<bool, FlinkError> {
        let Some(gauge) = &self.snapshot_gauge else { return Ok(false) };
        let path = format!("{}?get={}", build_enumerator_path(vertex), encode_url_component(gauge));
        let response: Vec<GaugeValue> = job.get(RequestStep::ReadMetrics, &path).await?;
        self.snapshot_gauge.take_if(|_| !response.iter().any(|gauge| gauge.value == "1"));
        Ok(self.snapshot_gauge.is_some())
    }
}

/// A source's metric names, filtered during decoding because there can be very many.
#[derive(Deserialize)]
#[serde(from = "Vec<ListedMetric>")]
struct MetricListing {
    count: usize,
    names: SourceMetricNames,
    partitions: SourcePartitions,
}

#[derive(Deserialize)]
struct ListedMetric {
    id: Box<str>,
}

impl From<Vec<ListedMetric>> for MetricListing {
    fn from(listed: Vec<ListedMetric>) -> Self {
        let read = listed.iter().take(JobSizeLimit::MetricNames.get_max());
        let read: Vec<_> = read.map(|metric| &*metric.id).collect();
        let (names, partitions) =
            (SourceMetricNames::from_listing(&read), SourcePartitions::from_listing(&read));
        Self { count: listed.len(), names, partitions }
    }
}

#[derive(Deserialize)]
struct GaugeValue {
    id: String,
    #[serde(default)]
    value: String,
}

/// Flink CDC publishes the gauge on the JobManager, so it is not among the subtasks' metrics.
async fn find_snapshot_gauge(
    job: &FlinkJob,
    vertex: &FlinkId,
) -> Result<Option<String>, FlinkError> {
    let listed: Vec<GaugeValue> =
        job.get(RequestStep::ListMetrics, &build_enumerator_path(vertex)).await?;
    Ok(listed
        .into_iter()
        .map(|gauge| gauge.id)
        .find(|id| id.ends_with(".enumerator.isSnapshotting")))
}

fn build_subtasks_path(vertex: &FlinkId) -> String {
    format!("/vertices/{vertex}/subtasks/metrics")
}

fn build_enumerator_path(vertex: &FlinkId) -> String {
    format!("/vertices/{vertex}/jm-operator-metrics")
}

/// The metric values of one fetch by name. Empty if no consistent set was read.
#[derive(Default)]
struct SourceMetricValues(HashMap<String, AggregatedMetric>);

impl SourceMetricValues {
    async fn read(
        job: &FlinkJob,
        vertex: &FlinkId,
        names: &SourceMetricNames,
    ) -> Result<Self, FlinkError> {
        let mut values = HashMap::new();
        for query in names.build_queries() {
            let path = format!("{}?agg=sum,max&get={query}", build_subtasks_path(vertex));
            let response: Vec<AggregatedMetric> = job.get(RequestStep::ReadMetrics, &path).await?;
            // Flink returns an empty list if any requested name no longer exists.
            if response.is_empty() {
                return Ok(Self::default());
            }
            for metric in response {
                // Each query includes the clock. A change means that a fetch completed in between.
                let sum = metric.sum;
                if values.insert(metric.id.clone(), metric).is_some_and(|old| old.sum != sum) {
                    return Ok(Self::default());
                }
            }
        }
        Ok(Self(values))
    }

    fn get_sum(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.sum.0
    }

    fn sum_metrics(&self, names: &[String]) -> Option<f64> {
        names.iter().map(|name| self.get_sum(name)).sum()
    }

    fn to_counters(&self, names: &SourceMetricNames, running_count: u32) -> Option<Counters> {
        let busy = convert_millis_to_seconds(self.get_sum(BUSY)?);
        let back_pressured = convert_millis_to_seconds(self.get_sum(BACK_PRESSURED)?);
        let records_out = self.get_sum(RECORDS_OUT)?;
        // It is up to the connector to count what it reads, and some do not.
        let counts =
            [self.sum_metrics(&names.read)?, self.sum_metrics(&names.emitted)?, records_out];
        let counters = Counters {
            clock: (busy + convert_millis_to_seconds(self.get_sum(IDLE)?) + back_pressured)
                / f64::from(running_count),
            records_in: counts.into_iter().find(|&count| count > 0.0).unwrap_or(0.0),
            records_out,
            busy: Some(busy),
            back_pressured,
            ..Counters::default()
        };
        Some(self.with_lag(names, counters))
    }

    /// A gauge that has no value yet reads -1.
    fn with_lag(&self, names: &SourceMetricNames, counters: Counters) -> Counters {
        let backlog = self.sum_metrics(&names.pending).filter(|_| !names.pending.is_empty());
        let lags = names
            .time_lag
            .iter()
            .filter_map(|name| self.0.get(name)?.max.0.map(convert_millis_to_seconds));
        Counters {
            backlog: backlog.filter(|&records| records >= 0.0),
            time_lag: lags.filter(|lag| (0.0..MAX_TIME_LAG).contains(lag)).reduce(f64::max),
            ..counters
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::client::Body;
    use serde_json::json;

    use super::*;
    use crate::flink::{Connector, JobSelector, Limits};

    /// Polls a source whose only gauge has the value 250.
    async fn poll_source(gauge: &'static str) -> (Counters, Vertex) {
        let id = "0123456789abcdef0123456789abcdef";
        let server = tower::service_fn(move |request: http::Request<Body>| async move {
            let metric = |name| json!({"id": name, "sum": 250, "max": 250});
            let body = match request.uri().path().rsplit('/').next() {
                Some("overview") => {
                    json!({"jobs": [{"jid": id, "name": "", "state": "RUNNING", "start-time": 0}]})
                }
                Some("metrics") => {
                    json!([BUSY, IDLE, BACK_PRESSURED, RECORDS_OUT, gauge].map(metric))
                }
                _ => json!([]),
            };
            Ok::<_, tower::BoxError>(http::Response::new(Body::from(body.to_string().into_bytes())))
        });
        let client = kube::Client::new(server, "default");
        let cluster =
            Connector::new(Limits::default()).connect_service(client, "ns", "rest", 8081, false);
        let job = cluster.find_job(&JobSelector::Only).await.unwrap();
        let details = serde_json::from_value(json!({
            "id": id, "name": "", "parallelism": 1, "maxParallelism": 128, "start-time": 0,
            "tasks": {"RUNNING": 1},
            "metrics": {
                "read-records": 0, "read-records-complete": true, "write-records": 0,
                "write-records-complete": true, "accumulated-busy-time": 0,
                "accumulated-idle-time": 0, "accumulated-backpressured-time": 0,
            },
        }));
        let (mut source, mut vertex) = (SourceMetricsReader::default(), Vertex::default());
        let counters = source.read_counters(&job, &details.unwrap(), 1.0).await.unwrap().unwrap();
        source.update_vertex(&mut vertex);
        (counters, vertex)
    }

    #[tokio::test]
    async fn emit_lag_is_read_but_is_no_evidence_of_splits() {
        let (counters, vertex) = poll_source("Source__in.currentEmitEventTimeLag").await;
        assert_eq!((counters.time_lag, vertex.is_opaque_source()), (Some(0.25), true));
        for gauge in ["Source__in.pendingRecords", "Source__in.shardId.0.millisBehindLatest"] {
            assert!(!poll_source(gauge).await.1.is_opaque_source(), "{gauge}");
        }
    }

    #[test]
    fn splits_not_yet_assigned_do_not_lower_the_partition_count() {
        let mut source = SourceMetricsReader::default();
        let mut apply_listing = |count: u32, clock| {
            let name =
                |n| format!("Source__in.KafkaSourceReader.topic.t.partition.{n}.currentOffset");
            let listed: Vec<_> = (0..count).map(|n| ListedMetric { id: name(n).into() }).collect();
            source.apply_listing(listed.into(), clock);
            source.partitions.count
        };
        assert_eq!(apply_listing(0, 1.0), 0);
        assert_eq!(apply_listing(8, 900.0), 8);
        assert_eq!(apply_listing(2, 1.0), 8);
        assert_eq!(apply_listing(6, 900.0), 6);
        assert_eq!(apply_listing(0, 900.0), 6);
    }
}
