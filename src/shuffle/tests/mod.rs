//! Tests of the pure modules. The integration tests run the reconciler against a real API server.

mod lifecycle;
mod ranges;
mod reports;
mod sizing;

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::decide;
use super::job::BatchJob;
use super::outcome::ShuffleReason;
use super::policy::{ShufflePolicy, ShuffleSpecError};
use crate::api::shuffle::{ProducerTotals, ShuffleDecision};

const MIB: u64 = 1 << 20;

fn build_seeded_config(cases: u32) -> Config {
    Config { rng_seed: RngSeed::Fixed(338), failure_persistence: None, ..Config::with_cases(cases) }
}

/// From `map` to `reduce` over 32 partitions, unless `fields` overrides them.
fn try_build_policy(fields: Value) -> Result<ShufflePolicy, ShuffleSpecError> {
    let mut spec = json!({"producers": ["map"], "consumer": "reduce", "partitions": 32});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    ShufflePolicy::from_spec(&serde_json::from_value(spec).unwrap())
}

fn build_policy(fields: Value) -> ShufflePolicy {
    try_build_policy(fields).unwrap()
}

fn format_report(bytes: u64) -> String {
    json!({"bytes": bytes}).to_string()
}

fn format_sized_report(sizes: &[u64]) -> String {
    json!({"bytes": sizes.iter().sum::<u64>(), "sizes": sizes}).to_string()
}

/// A Job whose first indexes have finished, with these messages.
fn build_totals(policy: &ShufflePolicy, completions: u32, messages: &[String]) -> ProducerTotals {
    let mut producer = ProducerTotals::new("map", &BatchJob { completions, ..BatchJob::default() });
    for message in messages {
        producer.count_index(producer.finished, std::slice::from_ref(message), policy.partitions);
        producer.finished += 1;
    }
    producer
}

/// Each entry of `jobs` has a Job's completions and its messages so far.
fn try_decide(
    policy: &ShufflePolicy,
    jobs: &[(u32, &[String])],
) -> Result<ShuffleDecision, ShuffleReason> {
    let totals: Vec<_> = jobs
        .iter()
        .map(|(completions, messages)| build_totals(policy, *completions, messages))
        .collect();
    decide::compute_decision(policy, &totals, Timestamp::UNIX_EPOCH)
        .map_err(|outcome| outcome.reason)
}
