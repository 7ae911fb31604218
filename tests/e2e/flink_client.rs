//! Real Flink's responses, on both versions.

use std::{collections::BTreeMap, process::Command, sync::Arc, time::Duration};

use tidemark::flink::{FlinkError, JobSelector, JobState, PollResult};
use tidemark::scaling::{Counters, Observation, ShipStrategy};

use crate::support::{
    BlockingClient, Flink, FlinkVersion, Proxy, SubmittedJob, find_vertex, get_repository_root,
    on_both_versions, run_command, wait_for, wait_until,
};

const SOURCE: &str = "Source: log";
const KEYED: &str = "keyed -> sink: Writer";

on_both_versions!(
    a_running_job_is_read_as_it_was_built,
    a_hot_key_shows_in_the_detail_and_in_the_backlog,
    an_oddly_named_source_that_counts_nothing_is_read,
    a_rescale_starts_a_new_run_and_keeps_forward_edges,
    a_job_that_ends_is_followed_by_its_successor,
    a_batch_job_is_recognised,
    a_snapshot_its_lag_in_time_and_memory_are_read,
    a_cluster_with_flinks_defaults_is_read_correctly_and_cannot_rescale,
);

fn build_client(job: &SubmittedJob) -> BlockingClient {
    BlockingClient::new(job.flink.url(), JobSelector::Name(job.name.clone()))
}

/// Two observations of one run, at least `seconds` apart by the sample clock.
struct ObservationPair(Observation, Observation);

impl ObservationPair {
    fn measure(client: &mut BlockingClient, seconds: f64) -> Self {
        let clock = |observation: &Observation| find_vertex(observation, SOURCE).1.clock;
        let first = client
            .wait_for_observation("the job to settle", |observation| clock(observation) > 3.0);
        let last = client.wait_for_observation("time to pass", |observation| {
            clock(observation) > clock(&first) + seconds
        });
        assert_eq!(first.run, last.run);
        Self(first, last)
    }

    fn compute_rate(&self, vertex: &str, total: impl Fn(&Counters) -> f64) -> f64 {
        let (first, last) = (find_vertex(&self.0, vertex).1, find_vertex(&self.1, vertex).1);
        (total(last) - total(first)) / (last.clock - first.clock)
    }

    fn compute_arrival_rate(&self) -> f64 {
        self.compute_rate(SOURCE, |source| source.records_in + source.backlog.unwrap())
    }
}

#[track_caller]
fn assert_near(measured: f64, expected: f64, tolerance: f64) {
    assert!((measured / expected - 1.0).abs() <= tolerance, "{measured} is not about {expected}");
}

fn a_running_job_is_read_as_it_was_built(version: FlinkVersion) {
    let job = Flink::shared(version).submit(&["parallelism=2", "rate=0:100", "legacy=true"]);
    let proxy = Proxy::start(job.flink.url());
    let mut client = BlockingClient::new(proxy.url(), JobSelector::Id(job.id.clone()));
    client.wait_for_observation("partitions and a checkpoint", |observation| {
        find_vertex(observation, SOURCE).0.partitions == Some(6)
            && observation.checkpoint_bytes > Some(0)
    });
    let pair = ObservationPair::measure(&mut client, 12.0);
    let ObservationPair(first, observation) = &pair;

    assert!(Arc::ptr_eq(&first.graph, &observation.graph));
    let vertices = observation.graph.vertices();
    let input = |name| {
        let input = &find_vertex(observation, name).0.inputs[0];
        (vertices[input.from].name.as_str(), input.ship_strategy)
    };
    assert_eq!(input("work"), (SOURCE, ShipStrategy::Rebalance));
    assert_eq!(input("forward"), ("work", ShipStrategy::Forward));
    assert_eq!(input(KEYED), ("forward", ShipStrategy::Hash));
    assert_eq!(find_vertex(observation, "work").0.max_parallelism, 120);
    assert_eq!(find_vertex(observation, SOURCE).0.topics, ["events"]);
    assert_eq!(observation.graph.count_slots(&observation.graph.get_parallelism()), 3);

    assert_near(pair.compute_arrival_rate(), 100.0, 0.05);
    assert_near(pair.compute_rate("work", |work| work.records_in), 100.0, 0.15);
    assert_near(pair.compute_rate("work", |work| work.records_out), 100.0, 0.15);
    // 100 records of 10 ms keep one subtask's worth busy.
    assert_near(pair.compute_rate("work", |work| work.busy.unwrap()), 1.0, 0.35);

    let legacy: Vec<_> = vertices.iter().filter(|v| v.legacy_source).map(|v| &v.name).collect();
    assert_eq!(legacy, ["Source: legacy"]);
    let (_, counters) = find_vertex(observation, "Source: legacy");
    assert_eq!((counters.busy, counters.backlog), (None, None));
    assert_near(pair.compute_rate("Source: legacy", |legacy| legacy.records_in), 10.0, 0.3);

    wait_until("a poll of two requests, and one for the modern source", || {
        proxy.server.take_requests();
        client.observe().unwrap();
        proxy.server.take_requests().len() == 3
    });
}

fn a_hot_key_shows_in_the_detail_and_in_the_backlog(version: FlinkVersion) {
    let options = ["parallelism=3", "rate=0:300", "work-ms=0", "keyed-ms=10", "hot-percent=90"];
    let job = Flink::shared(version).submit(&options);
    let mut client = build_client(&job);
    client.detail_vertex_ids = vec![job.get_vertex_id(KEYED)];
    client.wait_for_observation("a backlog", |observation| {
        find_vertex(observation, SOURCE).1.backlog > Some(500.0)
    });
    let pair = ObservationPair::measure(&mut client, 10.0);

    let detail = find_vertex(&pair.1, KEYED).1.subtask_load.unwrap();
    assert!(detail.busiest > 0.85 && detail.mean < 0.6, "{detail:?}");
    assert_eq!(find_vertex(&pair.1, "work").1.subtask_load, None);
    assert!(pair.compute_rate(SOURCE, |source| source.records_in) < 200.0);
    assert!(pair.compute_rate(SOURCE, |source| source.back_pressured) > 1.5);
    assert_near(pair.compute_arrival_rate(), 300.0, 0.05);
}

fn an_oddly_named_source_that_counts_nothing_is_read(version: FlinkVersion) {
    let build = tempfile::tempdir().unwrap();
    let mut javac = Command::new("javac");
    javac.args(["-encoding", "UTF-8", "-proc:none", "-d", ".", "-cp"]);
    javac
        .arg(version.get_library_directory().join("*"))
        .arg(get_repository_root().join("tests/e2e/OddNames.java"));
    run_command(javac.current_dir(&build), "").unwrap();
    let pack = ["cfe", "odd.jar", "OddNames", "OddNames.class"];
    run_command(Command::new("jar").args(pack).current_dir(&build), "").unwrap();

    let job = Flink::shared(version).submit_jar(&build.path().join("odd.jar"), &[]);
    let mut client = BlockingClient::new(job.flink.url(), JobSelector::Id(job.id.clone()));
    let observation = client.wait_for_observation("records to be read", |observation| {
        observation.counters[0].records_in > 100.0
    });

    let ([source], [counters]) = (observation.graph.vertices(), observation.counters.as_slice())
    else {
        panic!("not one vertex: {observation:?}");
    };
    assert!(source.name.starts_with("Source: a.b, c:d \"q\" (x/y)+50%&é[0]?#="), "{source:?}");
    assert_eq!((source.legacy_source, source.partitions), (false, None));
    assert_eq!((counters.records_out, counters.backlog), (0.0, None));
}

fn a_rescale_starts_a_new_run_and_keeps_forward_edges(version: FlinkVersion) {
    let job = Flink::shared(version).submit(&["parallelism=3", "rate=0:60"]);
    let mut client = build_client(&job);
    let before = client
        .wait_for_observation("a checkpoint", |observation| observation.checkpoint_bytes.is_some());
    assert!(client.query_job(async |job| job.is_adaptive().await).unwrap());

    let checkpoints = client.query_job(async |job| job.get_checkpoint_status().await).unwrap();
    assert_eq!((checkpoints.interval, checkpoints.restored), (Some(2.0), false));
    assert!(checkpoints.last.unwrap().bytes > 0);

    let partial = BTreeMap::from([(job.get_vertex_id("work"), 2)]);
    let refused = client.query_job(async |job| job.set_requirements(&partial).await).unwrap_err();
    let message = refused.to_string();
    assert!(message.starts_with("cannot set the resource requirements: the response is 400"));
    assert!(message.contains("missing job vertex") && message.len() < 300, "{message}");

    let parallelism = |name: &str| if name == SOURCE || name == "work" { 2 } else { 3 };
    let parallelisms =
        before.graph.vertices().iter().map(|v| (v.id.clone(), parallelism(&v.name))).collect();
    client.query_job(async |job| job.set_requirements(&parallelisms).await).unwrap();
    assert_eq!(client.query_job(async |job| job.get_requirements().await).unwrap(), parallelisms);
    let requirements = job.flink.get(&format!("/jobs/{}/resource-requirements", job.id));
    assert_eq!(requirements[job.get_vertex_id(KEYED)]["parallelism"]["lowerBound"], 1);

    let after = client.wait_for_observation("the new parallelism", |observation| {
        find_vertex(observation, "work").0.parallelism == 2
    });
    assert_ne!(after.run, before.run);
    assert_eq!(find_vertex(&after, "forward").0.inputs[0].ship_strategy, ShipStrategy::Forward);
    assert_eq!(find_vertex(&after, SOURCE).0.partitions, Some(6));
    assert!(!find_vertex(&after, SOURCE).0.legacy_source);
    assert_near(ObservationPair::measure(&mut client, 8.0).compute_arrival_rate(), 60.0, 0.05);
    assert!(client.query_job(async |job| job.get_checkpoint_status().await).unwrap().restored);
}

fn a_job_that_ends_is_followed_by_its_successor(version: FlinkVersion) {
    let flink = Flink::shared(version);
    let bounded = flink.submit(&["name=twice", "limit=5"]);
    let mut client = build_client(&bounded);
    wait_until("the job to finish", || client.observe().unwrap() == PollResult::Finished);

    let successor = flink.submit(&["name=twice"]);
    client.wait_for_observation("its successor", |_| true);
    assert_eq!(client.job().id(), successor.id);

    drop(successor);
    wait_until("the cancellation", || {
        matches!(
            client.observe().unwrap(),
            PollResult::NotRunning { state: JobState::Canceled, .. }
        )
    });
}

fn a_snapshot_its_lag_in_time_and_memory_are_read(version: FlinkVersion) {
    let job = Flink::shared(version).submit(&["snapshot=3600", "pending=false"]);
    let mut client = build_client(&job);
    client.observer.set_reads_memory(true);
    let observation =
        client.wait_for_observation("a snapshot whose records grow old", |observation| {
            let (_, source) = find_vertex(observation, SOURCE);
            source.snapshotting && source.time_lag > Some(1.0)
        });
    let (vertex, source) = find_vertex(&observation, SOURCE);
    assert_eq!((vertex.partitions, source.backlog), (None, None));
    assert!(source.time_lag < Some(3600.0), "{source:?}");
    let memory = observation.memory.unwrap();
    assert!(memory.heap_usage > Some(0.01) && memory.heap_usage < Some(1.0), "{memory:?}");
    assert!(memory.gc_pressure.is_some());
}

fn a_batch_job_is_recognised(version: FlinkVersion) {
    let job = Flink::shared(version).submit(&["batch=true", "limit=1000000"]);
    let mut client = build_client(&job);
    wait_until("the job to run", || job.get_details()["state"] == "RUNNING");
    assert_eq!(client.observe().unwrap(), PollResult::Batch);
}

fn a_cluster_with_flinks_defaults_is_read_correctly_and_cannot_rescale(version: FlinkVersion) {
    let unset = [
        "jobmanager.scheduler:",
        "execution.checkpointing.interval:",
        "metrics.fetcher.update-interval:",
        "web.refresh-interval:",
    ];
    let flink = Flink::start(version, &unset);
    let mut client = BlockingClient::new(flink.url(), JobSelector::Only);
    assert_eq!(client.observe().unwrap_err().to_string(), "Flink has no job");
    let _job = flink.submit(&["rate=0:80"]);

    // Flink takes a sample every ten seconds, and it is polled every second.
    let pair = ObservationPair::measure(&mut client, 5.0);
    assert_near(pair.compute_arrival_rate(), 80.0, 0.05);

    assert!(!client.query_job(async |job| job.is_adaptive().await).unwrap());
    let parallelisms =
        pair.1.graph.vertices().iter().map(|vertex| (vertex.id.clone(), 2)).collect();
    let refused = client.query_job(async |job| job.set_requirements(&parallelisms).await);
    assert!(matches!(refused, Err(FlinkError::NotAdaptive)), "{refused:?}");

    let checkpoints = client.query_job(async |job| job.get_checkpoint_status().await).unwrap();
    assert_eq!((checkpoints.interval, checkpoints.last), (None, None));
    client.query_job(async |job| job.trigger_checkpoint().await).unwrap();
    let last = wait_for("the checkpoint that was asked for", || {
        client.query_job(async |job| job.get_checkpoint_status().await).unwrap().last
    });
    assert!(last.bytes > 0);

    // After a pause, Flink's first response is from before it.
    let clock = |observation: &Observation| find_vertex(observation, "work").1.clock;
    let before = client.wait_for_observation("a sample", |_| true);
    std::thread::sleep(Duration::from_secs(14));
    assert!(
        clock(&client.wait_for_observation("a sample after the pause", |_| true)) > clock(&before)
    );

    // Flink goes on calling a frozen TaskManager's tasks running, and its metrics complete.
    flink.send_signal("taskmanager", "STOP");
    wait_until("the standstill to be noticed", || {
        let observation = client.observe().unwrap();
        matches!(observation, PollResult::MetricsNotReady { message, .. } if message.contains("stopped changing"))
    });
}
