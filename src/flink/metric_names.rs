//! Parses a source's metric names: the metrics to query, and the assigned partitions.

use std::collections::BTreeSet;

use super::transport::encode_url_component;

pub const BUSY: &str = "accumulateBusyTimeMs";
pub const IDLE: &str = "accumulateIdleTimeMs";
pub const BACK_PRESSURED: &str = "accumulateBackPressuredTimeMs";
pub const RECORDS_OUT: &str = "numRecordsOut";

/// Flink returns 404 if the path and query exceed 4083 bytes. The rest is for the path and a
/// prefix.
const MAX_QUERY_BYTES: usize = 3500;

/// The metric names to query, out of a listing that may have tens of thousands.
#[derive(Default)]
pub struct SourceMetricNames {
    pub read: Vec<String>,
    pub emitted: Vec<String>,
    pub pending: Vec<String>,
    /// Gauges in milliseconds. Empty unless `pending` is empty.
    pub time_lag: Vec<String>,
    /// The connector registered a lag gauge of its own. Flink registers `currentEmitEventTimeLag`
    /// for every source, so that one does not count.
    pub has_connector_lag: bool,
}

impl SourceMetricNames {
    pub fn from_listing(listed: &[&str]) -> Self {
        let mut names = Self::default();
        let mut emit_lag = Vec::new();
        for (name, metric) in filter_source_metrics(listed) {
            let list = match (metric, metric.rsplit('.').next()) {
                ("numRecordsIn", _) => &mut names.read,
                ("numRecordsOut", _) => &mut names.emitted,
                ("currentEmitEventTimeLag", _) => &mut emit_lag,
                (_, Some("pendingRecords")) => &mut names.pending,
                (_, Some("millisBehindLatest")) => &mut names.time_lag,
                _ => continue,
            };
            list.push(name.into());
        }
        names.has_connector_lag = names.has_lag_gauge();
        // Kinesis's gauges exclude upstream delay, but there is one per shard.
        if !names.pending.is_empty() {
            names.time_lag.clear();
        } else if !emit_lag.is_empty()
            && (names.time_lag.is_empty() || names.build_queries().len() > 1)
        {
            names.time_lag = emit_lag;
        }
        for list in [&mut names.read, &mut names.emitted, &mut names.pending, &mut names.time_lag] {
            list.shrink_to_fit();
        }
        names
    }

    pub fn has_lag_gauge(&self) -> bool {
        !self.pending.is_empty() || !self.time_lag.is_empty()
    }

    /// The values of the `get` parameter, one per request. There is usually one.
    pub fn build_queries(&self) -> Vec<String> {
        let common = [BUSY, IDLE, BACK_PRESSURED, RECORDS_OUT].join(",");
        let mut queries = Vec::new();
        let mut query = common.clone();
        for name in [&self.read, &self.emitted, &self.pending, &self.time_lag].into_iter().flatten()
        {
            let name = encode_url_component(name);
            if query.len() + name.len() >= MAX_QUERY_BYTES {
                queries.push(std::mem::replace(&mut query, common.clone()));
            }
            query.extend([",", &name]);
        }
        queries.push(query);
        queries
    }
}

/// The partitions assigned to a source's subtasks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourcePartitions {
    pub count: u32,
    /// Sorted, and spelled as in metric names: with underscores for dots and colons.
    pub topics: Vec<String>,
}

impl SourcePartitions {
    pub fn from_listing(listed: &[&str]) -> Self {
        let partitions: BTreeSet<_> =
            filter_source_metrics(listed).filter_map(|(name, _)| parse_partition(name)).collect();
        let topics: BTreeSet<_> = partitions.iter().map(|&(_, topic, _)| topic).collect();
        Self {
            count: partitions.len().try_into().unwrap_or(u32::MAX),
            topics: topics.into_iter().map(Into::into).collect(),
        }
    }
}

/// Each source metric's full name, and its name without the operator prefix. In that prefix,
/// spaces, colons and dots are underscores.
fn filter_source_metrics<'a>(listed: &[&'a str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let names = listed.iter().filter(|name| name.starts_with("Source__"));
    names.filter_map(|&name| Some((name, name.split_once('.')?.1)))
}

/// Returns the reader (which names its cluster, if there are several), topic and partition number.
fn parse_partition(name: &str) -> Option<(&str, &str, &str)> {
    if let Some(name) = name.strip_suffix(".currentOffset") {
        let (reader, rest) = name.split_once(".KafkaSourceReader.topic.")?;
        let (topic, number) = rest.rsplit_once(".partition.")?;
        return Some((reader, topic, number));
    }
    let (reader, rest) = name.strip_suffix(".numMsgsReceived")?.split_once(".PulsarConsumer.")?;
    // A partition has a new consumer, and a new set of metrics, each time that it is assigned.
    let (partition, _consumer) = rest.rsplit_once('.')?;
    let numbered = partition.rsplit_once("-partition-").filter(|(_, n)| n.parse::<u32>().is_ok());
    let (topic, number) = numbered.unwrap_or((partition, ""));
    Some((reader, topic, number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_topic_on_two_clusters_counts_twice() {
        let listed = [
            "Source__in.kafkaCluster.east.KafkaSourceReader.topic.orders.partition.0.currentOffset",
            "Source__in.kafkaCluster.west.KafkaSourceReader.topic.orders.partition.0.currentOffset",
            "Source__in.kafkaCluster.west.KafkaSourceReader.topic.orders.partition.0.committedOffset",
        ];
        let expected = SourcePartitions { count: 2, topics: vec!["orders".into()] };
        assert_eq!(SourcePartitions::from_listing(&listed), expected);
    }

    #[test]
    fn a_pulsar_partition_counts_once_however_many_consumers_it_has_had() {
        let listed = [
            "Source__in.PulsarConsumer.persistent_//a/b/orders-partition-0.1f2e3.numMsgsReceived",
            "Source__in.PulsarConsumer.persistent_//a/b/orders-partition-0.9c8b7.numMsgsReceived",
            "Source__in.PulsarConsumer.persistent_//a/b/orders-partition-1.1f2e3.numMsgsReceived",
            "Source__in.PulsarConsumer.persistent_//a/b/orders-partition-2.1f2e3.numAcksSent",
            "Source__in.PulsarConsumer.persistent_//a/b/no-partition-here.1f2e3.numMsgsReceived",
        ];
        let SourcePartitions { count, topics } = SourcePartitions::from_listing(&listed);
        assert_eq!(count, 3);
        assert_eq!(topics, ["persistent_//a/b/no-partition-here", "persistent_//a/b/orders"]);
    }

    #[test]
    fn operators_chained_to_the_source_are_not_counted_as_reading() {
        let names = ["Source__in.numRecordsIn", "Source__in.x.numRecordsIn", "parse.numRecordsIn"];
        assert_eq!(SourceMetricNames::from_listing(&names).read, ["Source__in.numRecordsIn"]);
    }
}
