//! A real broker and the real connector, on both versions of Flink. `make test-kafka` runs these.

use std::{
    fs,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use tidemark::flink::JobSelector;
use tidemark::scaling::Observation;

use crate::support::{
    BlockingClient, Flink, FlinkVersion, Kubernetes, ServerProcess, SubmittedJob, Tidemark,
    get_condition, get_installed_path, get_vertex_status, on_both_versions, wait_until,
};

/// The job's only vertex.
const SOURCE: &str = "Source: topic -> work -> sink: Writer";

static BROKER: LazyLock<ServerProcess> =
    LazyLock::new(|| ServerProcess::start("kafka.sh", &[], &[]));

on_both_versions!(
    #[ignore = "needs a Kafka broker: run `make test-kafka`"]:
    idle_partitions_count_and_a_backlog_shows_with_the_first_record,
    a_topic_that_gains_partitions_is_counted_again,
    the_controller_scales_up_a_source_to_its_partitions_and_no_further,
);

/// Dropping it stops its records.
struct Topic {
    name: String,
    partitions: u32,
}

impl Topic {
    fn create(partitions: u32) -> Self {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("shop.orders-{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let mut topic = Self { name, partitions };
        topic.set_partition_count(partitions);
        topic
    }

    /// Adds partitions, and stops the records.
    fn set_partition_count(&mut self, partitions: u32) {
        self.partitions = partitions;
        self.produce_records(1, 0);
        let done = BROKER.state.join(format!("topics/{}.partitions", self.name));
        wait_until("the partitions to exist", || {
            fs::read_to_string(&done).is_ok_and(|count| count == partitions.to_string())
        });
    }

    /// Writes `rate` records a second, in all, to the first `fed` partitions.
    fn produce_records(&self, fed: u32, rate: u32) {
        let temporary_file = BROKER.state.join(&self.name);
        fs::write(&temporary_file, format!("{} {fed} {rate}", self.partitions)).unwrap();
        fs::rename(temporary_file, BROKER.state.join(format!("topics/{}.feed", self.name)))
            .unwrap();
    }

    /// A subtask reads 100 records a second.
    fn submit_consumer(&self, version: FlinkVersion, parallelism: u32) -> SubmittedJob<'static> {
        let jar = get_installed_path(&format!("kafka/flink-{}.jar", version.as_str()));
        let options = [
            &format!("brokers={}", BROKER.ready),
            &format!("topic={}", self.name),
            &format!("parallelism={parallelism}"),
            "work-ms=10",
        ];
        Flink::shared(version).submit_jar(&jar, &options)
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        self.produce_records(1, 0);
    }
}

fn build_client(job: &SubmittedJob) -> BlockingClient {
    BlockingClient::new(job.flink.url(), JobSelector::Id(job.id.clone()))
}

fn get_partition_count(observation: &Observation) -> Option<u32> {
    observation.graph.vertices()[0].partitions
}

/// The subtasks that publish `pendingRecords`, without Tidemark's client.
fn count_backlog_gauges(job: &SubmittedJob) -> usize {
    let path = format!("/jobs/{}/vertices/{}/metrics", job.id, job.get_vertex_id(SOURCE));
    job.flink.get(&path).to_string().matches(".pendingRecords\"").count()
}

fn idle_partitions_count_and_a_backlog_shows_with_the_first_record(version: FlinkVersion) {
    let topic = Topic::create(3);
    // One subtask has no partition at all.
    let job = topic.submit_consumer(version, 4);
    let mut client = build_client(&job);
    let empty = client.wait_for_observation("three partitions", |observation| {
        get_partition_count(observation) == Some(3)
    });
    assert_eq!(empty.graph.vertices()[0].topics, [topic.name.replace('.', "_")]);
    let source = &empty.counters[0];
    assert_eq!((source.records_in, source.backlog, source.time_lag), (0.0, None, None));

    topic.produce_records(1, 400);
    let first = client
        .wait_for_observation("records", |observation| observation.counters[0].records_in > 10.0);
    assert!(first.counters[0].backlog.is_some(), "{first:?}");
    let behind = client.wait_for_observation("a backlog", |observation| {
        observation.counters[0].backlog > Some(1000.0)
    });
    assert_eq!((get_partition_count(&behind), behind.counters[0].time_lag), (Some(3), None));
    assert_eq!(count_backlog_gauges(&job), 1);

    // What was waiting is then really read.
    topic.produce_records(1, 0);
    let expected_records = behind.counters[0].records_in + behind.counters[0].backlog.unwrap();
    client.wait_for_observation("the backlog to drain", |observation| {
        observation.counters[0].records_in >= expected_records
            && observation.counters[0].backlog == Some(0.0)
    });
}

fn a_topic_that_gains_partitions_is_counted_again(version: FlinkVersion) {
    let mut topic = Topic::create(2);
    topic.produce_records(2, 20);
    let job = topic.submit_consumer(version, 2);
    let mut client = build_client(&job);
    let before = client.wait_for_observation("two partitions", |observation| {
        get_partition_count(observation) == Some(2)
    });
    topic.set_partition_count(5);
    let after = client.wait_for_observation("five partitions", |observation| {
        get_partition_count(observation) == Some(5)
    });
    assert_eq!(after.run, before.run);
}

fn the_controller_scales_up_a_source_to_its_partitions_and_no_further(version: FlinkVersion) {
    let kubernetes = Kubernetes::create_namespace();
    let _tidemark = Tidemark::start(&kubernetes, &[]);
    let mut topic = Topic::create(3);
    let job = topic.submit_consumer(version, 1);
    job.wait_until_running();
    kubernetes.apply(&job.build_stream_job("orders", &[]));

    // This would keep seven subtasks busy.
    for partitions in [3, 4] {
        topic.set_partition_count(partitions);
        topic.produce_records(partitions, 700);
        kubernetes.wait_for_job("orders", "the source to be held at its partitions", |now| {
            let parallelism = job.wait_until_running()[SOURCE];
            assert!(
                parallelism <= partitions,
                "{parallelism} subtasks for {partitions} partitions"
            );
            let source = get_vertex_status(now, SOURCE);
            get_condition(now, "Ready")["reason"] == "AtLimit"
                && (parallelism, &source["parallelism"]) == (partitions, &partitions.into())
        });
    }
}
