//! Responses that are well formed, but old, partial or misleading.

use serde_json::{Value, json};
use tidemark::flink::{JobState, PollResult};
use tidemark::rescale::guards::{Checkpoint, CheckpointStatus};
use tidemark::scaling::{RecordDistribution, ShipStrategy, SubtaskLoad};

use crate::support::{BlockingClient, PENDING, RATE, ScriptedFlink, WORK_ID, build_job_summary};

pub const REFRESH_PATH: &str = "J/metrics?";
const METRIC_NAMES_PATH: &str = "J/vertices/source/subtasks/metrics";
pub const METRIC_VALUES_PATH: &str = "J/vertices/source/subtasks/metrics?";

/// A job that has been polled once.
fn start_and_poll() -> (ScriptedFlink, BlockingClient) {
    let fake = ScriptedFlink::start();
    let mut client = fake.build_client();
    client.expect_observation();
    fake.take_paths();
    (fake, client)
}

#[track_caller]
fn expect_not_ready(client: &mut BlockingClient) -> String {
    match client.observe().unwrap() {
        PollResult::MetricsNotReady { graph, message } if graph.get_parallelism() == [2, 2] => {
            message
        }
        other => panic!("{other:?}"),
    }
}

pub fn remove_busy_time(job: &mut Value) {
    job["vertices"][0]["metrics"]["accumulated-busy-time"] = json!("NaN");
}

#[test]
fn a_steady_poll_is_three_requests_on_one_connection() {
    let (fake, mut client) = start_and_poll();
    fake.advance(60.0);
    client.expect_observation();
    assert_eq!(fake.take_paths(), [REFRESH_PATH, "J", METRIC_VALUES_PATH]);

    client.expect_observation();
    client.expect_observation();
    let requests = fake.server.take_requests();
    assert!(requests.iter().all(|request| request.peer == requests[0].peer));
}

#[test]
fn names_and_checkpoint_size_are_read_again_after_ten_minutes() {
    let (fake, mut client) = start_and_poll();
    let partition = "Source__in.KafkaSourceReader.topic.t.partition.0.currentOffset";
    fake.state().gauges.insert(partition.into(), json!(1));
    fake.advance(600.0);
    let observation = client.expect_observation();
    assert_eq!(
        fake.take_paths(),
        [REFRESH_PATH, "J", METRIC_NAMES_PATH, METRIC_VALUES_PATH, "J/checkpoints"]
    );
    assert_eq!(
        (observation.graph.vertices()[0].partitions, observation.checkpoint_bytes),
        (Some(1), Some(5000))
    );
}

#[test]
fn detail_is_read_only_where_it_is_requested() {
    let (fake, mut client) = start_and_poll();
    client.detail_vertex_ids = vec![WORK_ID.into(), "no such vertex".into()];
    let details: Vec<_> =
        client.expect_observation().counters.iter().map(|vertex| vertex.subtask_load).collect();
    let spread = Some(RecordDistribution {
        records: 360_000.0,
        busiest_subtask: 0,
        share: 1.0,
        idle_subtasks: 0,
    });
    assert_eq!(details, [None, Some(SubtaskLoad { busiest: 0.25, mean: 0.25, spread })]);
    assert_eq!(fake.take_paths(), [REFRESH_PATH, "J", METRIC_VALUES_PATH, "J/vertices/work"]);
}

#[test]
fn a_stale_response_is_retried() {
    let (fake, mut client) = start_and_poll();
    fake.state().now += 60.0;
    fake.state().pending_sample = Some((3, 3660.0));
    assert_eq!(client.expect_observation().counters[1].clock, 3660.0);
    assert_eq!(fake.take_paths(), [REFRESH_PATH, "J", "J", "J", METRIC_VALUES_PATH]);
}

#[test]
fn the_very_first_response_is_checked_for_staleness_too() {
    let fake = ScriptedFlink::start();
    fake.state().sampled = 1000.0;
    fake.state().pending_sample = Some((3, 3600.0));
    assert_eq!(fake.build_client().expect_observation().counters[1].clock, 3600.0);
}

#[test]
fn a_sample_that_flink_will_not_renew_yet_is_given_again_without_retries() {
    let (fake, mut client) = start_and_poll();
    fake.state().now += 9.0;
    assert_eq!(client.expect_observation().counters[1].clock, 3600.0);
    assert_eq!(fake.take_paths(), [REFRESH_PATH, "J", METRIC_VALUES_PATH]);
}

#[test]
fn a_long_restore_is_not_taken_for_staleness_at_every_poll() {
    let fake = ScriptedFlink::start();
    fake.state().now += 900.0;
    let mut client = fake.build_client();
    client.expect_observation();
    fake.take_paths();
    fake.advance(60.0);
    client.expect_observation();
    assert_eq!(fake.take_paths(), [REFRESH_PATH, "J", METRIC_VALUES_PATH]);
}

#[test]
fn metrics_that_stall_are_not_ready_until_they_move() {
    let (fake, mut client) = start_and_poll();
    fake.state().now += 60.0;
    assert_eq!(expect_not_ready(&mut client), "Flink's metrics have stopped changing");
    fake.state().sampled += 60.0;
    assert_eq!(client.expect_observation().counters[1].clock, 3660.0);
}

#[test]
fn a_source_is_timed_by_the_fetch_that_its_records_came_from() {
    let (fake, mut client) = start_and_poll();
    fake.state().now += 10.0;
    fake.state().pending_sample = Some((2, 3610.0));
    let counters = client.expect_observation().counters;
    assert_eq!((counters[0].clock, counters[0].records_in), (3610.0, 3610.0 * RATE));
    assert_eq!((counters[1].clock, counters[1].records_in), (3600.0, 3600.0 * RATE));
}

#[test]
fn a_sources_values_from_another_run_are_rejected() {
    for other_run in [5.0, 90_000.0] {
        let (fake, mut client) = start_and_poll();
        fake.state().pending_sample = Some((2, other_run));
        assert_eq!(expect_not_ready(&mut client), "Flink has no metrics yet for \"Source: in\"");
    }
}

#[test]
fn a_backlog_that_is_missing_is_unknown_and_comes_back() {
    let (fake, mut client) = start_and_poll();
    fake.state().gauges.insert(PENDING.into(), json!("NaN"));
    assert_eq!(client.expect_observation().counters[0].backlog, None);
    fake.state().gauges.clear();
    assert_eq!(client.expect_observation().counters[0].backlog, None);
    fake.state().gauges.insert(PENDING.into(), json!(0));
    fake.advance(60.0);
    assert_eq!(client.expect_observation().counters[0].backlog, Some(0.0));
}

#[test]
fn backlogs_too_many_for_one_url_are_summed_from_one_fetch() {
    let fake = ScriptedFlink::start();
    let name = |n| format!("Source__in.kafkaCluster.a+b é%{n}.KafkaSourceReader.pendingRecords");
    fake.state().gauges = (0..150).map(|n| (name(n), json!(2))).collect();
    let mut client = fake.build_client();
    assert_eq!(client.expect_observation().counters[0].backlog, Some(300.0));
    assert!(fake.take_paths().iter().filter(|&path| path == METRIC_VALUES_PATH).count() > 2);

    // A fetch lands after the first query, so the source is read anew.
    fake.state().now += 10.0;
    fake.state().pending_sample = Some((3, 3610.0));
    let source = &client.expect_observation().counters[0];
    assert_eq!((source.clock, source.records_in), (3610.0, 3610.0 * RATE));
}

#[test]
fn zeros_that_were_not_fetched_are_not_an_observation() {
    let (fake, mut client) = start_and_poll();
    fake.edit_job(|job| job["vertices"][1]["metrics"]["read-records-complete"] = json!(false));
    assert_eq!(expect_not_ready(&mut client), "Flink has no metrics yet for \"work\"");
}

#[test]
fn a_source_sampled_while_it_started_is_not_taken_for_a_legacy_one() {
    let fake = ScriptedFlink::start();
    fake.edit_job(remove_busy_time);
    let mut client = fake.build_client();
    expect_not_ready(&mut client);
    expect_not_ready(&mut client);
    fake.edit_job(|_| {});
    assert!(!client.expect_observation().graph.vertices()[0].legacy_source);
    fake.edit_job(remove_busy_time);
    fake.advance(60.0);
    expect_not_ready(&mut client);
}

#[test]
fn a_source_that_runs_without_busy_time_is_legacy_and_borrows_a_clock() {
    let fake = ScriptedFlink::start();
    fake.edit_job(remove_busy_time);
    let mut client = fake.build_client();
    expect_not_ready(&mut client);
    fake.advance(1.0);
    let observation = client.expect_observation();
    assert!(observation.graph.vertices()[0].legacy_source);
    assert_eq!((observation.counters[0].busy, observation.counters[0].clock), (None, 3601.0));
}

#[test]
fn a_job_that_is_one_legacy_chain_is_timed_by_the_jobmanager() {
    let fake = ScriptedFlink::start();
    fake.edit_job(|job| {
        remove_busy_time(job);
        job["vertices"].as_array_mut().unwrap().pop();
    });
    let mut client = fake.build_client();
    assert!(matches!(client.observe().unwrap(), PollResult::MetricsNotReady { .. }));
    fake.advance(60.0);
    assert_eq!(client.expect_observation().counters[0].clock, 3660.0);
}

#[test]
fn every_kind_of_restart_starts_a_new_run() {
    let (fake, mut client) = start_and_poll();
    let mut runs = vec![client.expect_observation().run];
    fake.advance(60.0);
    assert_eq!(client.expect_observation().run, runs[0]);

    // Counters fall, and nothing else shows it.
    fake.state().sampled -= 5.0;
    runs.push(client.expect_observation().run);
    // A vertex restarts, and its counters have passed their old values.
    fake.advance(60.0);
    fake.edit_job(|job| job["vertices"][1]["start-time"] = json!(1_700_000_000_500_i64));
    runs.push(client.expect_observation().run);
    // One region fails over.
    fake.edit_job(|job| job["timestamps"]["RUNNING"] = json!(1));
    runs.push(client.expect_observation().run);
    // The job is submitted again.
    fake.state().jobs = json!([build_job_summary(&"f".repeat(32), "orders", "RUNNING")]);
    runs.push(client.expect_observation().run);

    assert_eq!(runs.iter().collect::<std::collections::HashSet<_>>().len(), 5);
}

#[test]
fn busy_time_that_falls_is_no_restart() {
    let (fake, mut client) = start_and_poll();
    let before = client.expect_observation();
    fake.advance(1.0);
    fake.edit_job(|job| {
        let metrics = &mut job["vertices"][1]["metrics"];
        metrics["accumulated-busy-time"] = json!(1_799_000);
        metrics["accumulated-idle-time"] = json!(5_403_000);
    });
    let after = client.expect_observation();
    assert!(after.counters[1].busy < before.counters[1].busy);
    assert_eq!(after.run, before.run);
}

#[test]
fn an_edge_once_forward_stays_forward() {
    let (fake, mut client) = start_and_poll();
    fake.edit_job(|job| job["plan"]["nodes"][0]["inputs"][0]["ship_strategy"] = json!("REBALANCE"));
    assert_eq!(
        client.expect_observation().graph.vertices()[1].inputs[0].ship_strategy,
        ShipStrategy::Forward
    );
    assert_eq!(
        fake.build_client().expect_observation().graph.vertices()[1].inputs[0].ship_strategy,
        ShipStrategy::Rebalance
    );
}

#[test]
fn a_job_is_not_running_until_all_its_tasks_are() {
    let (fake, mut client) = start_and_poll();
    let mut expect = |state, message: &str| {
        assert_eq!(
            client.observe().unwrap(),
            PollResult::NotRunning { state, message: message.into() }
        );
    };
    fake.edit_job(|job| job["vertices"][1]["tasks"]["RUNNING"] = json!(1));
    expect(JobState::Running, "1 of 2 subtasks of \"work\" are running");
    fake.edit_job(|job| job["plan"] = json!({}));
    expect(JobState::Running, "the job has no plan yet");
    fake.edit_job(|job| job["state"] = json!("RESTARTING"));
    expect(JobState::Restarting, "the job is RESTARTING");
}

#[test]
fn a_finished_source_is_marked_and_not_queried() {
    let (fake, mut client) = start_and_poll();
    fake.edit_job(|job| job["vertices"][0]["tasks"] = json!({"RUNNING": 0, "FINISHED": 2}));
    assert!(client.expect_observation().graph.vertices()[0].finished);
    assert_eq!(fake.take_paths(), [REFRESH_PATH, "J", "J/checkpoints"]);
}

#[test]
fn a_checkpoints_age_is_by_flinks_clock() {
    let (_fake, client) = start_and_poll();
    let last = Some(Checkpoint { age: 3000.0, bytes: 5000 });
    assert_eq!(
        client.query_job(async |job| job.get_checkpoint_status().await).unwrap(),
        CheckpointStatus { interval: Some(60.0), last, restored: false, in_progress: true }
    );
}
