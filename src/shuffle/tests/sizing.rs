//! The timing and content of the decision. Tests named `tez_` use the inputs of Tez's tests.

use proptest::prelude::*;
use serde_json::json;

use super::{
    MIB, build_policy, build_seeded_config, format_report, format_sized_report, try_build_policy,
    try_decide,
};
use crate::api::shuffle::ShuffleDecision;
use crate::shuffle::outcome::ShuffleReason;
use crate::shuffle::report::MAX_REPORT_BYTES;

fn list_oversized(decision: &ShuffleDecision) -> Vec<(&str, u64)> {
    decision.oversized.iter().map(|entry| (entry.partition.as_str(), entry.bytes / MIB)).collect()
}

#[test]
fn tez_equal_fractions_decide_as_soon_as_they_are_reached() {
    let policy = build_policy(json!({"partitions": 4, "minFraction": 0.5, "maxFraction": 0.5}));
    let one = [format_report(50 * MIB)];
    assert_eq!(
        try_decide(&policy, &[(2, &one), (2, &[])]),
        Err(ShuffleReason::WaitingForProducers)
    );
    assert_eq!(try_decide(&policy, &[(2, &one), (2, &one)]).unwrap().ranges, "0-1,2-3");
}

#[test]
fn tez_two_tiny_reports_are_not_enough_and_a_large_third_is() {
    let policy = build_policy(json!({"partitions": 4, "minFraction": 0.01}));
    let (tiny, more) = ([format_report(1)], [format_report(1), format_report(160 * MIB)]);
    assert_eq!(
        try_decide(&policy, &[(2, &tiny), (2, &tiny)]),
        Err(ShuffleReason::EstimateUncertain)
    );
    assert_eq!(try_decide(&policy, &[(2, &more), (2, &tiny)]).unwrap().consumers, 2);
}

/// Tez treats a Job without reports as empty, and gives 2 in both cases.
#[test]
fn tez_a_job_without_reports_is_extrapolated_and_not_treated_as_empty() {
    let policy = build_policy(json!({"partitions": 40, "minFraction": 0, "maxFraction": 0.2}));
    for (message, consumers) in [(format_report(0), 2), (String::new(), 4)] {
        let jobs = [(20, &vec![format_report(10 * MIB); 8][..]), (20, &vec![message; 4])];
        assert_eq!(try_decide(&policy, &jobs).unwrap().consumers, consumers);
    }
}

#[test]
fn tez_no_producers_need_one_consumer() {
    assert_eq!(
        try_decide(&build_policy(json!({"partitions": 4})), &[(0, &[])]).unwrap().ranges,
        "0-3"
    );
}

/// Tez's fair variant gives 3, by splitting the last partition and so its keys.
#[test]
fn tez_small_partitions_share_a_consumer_beside_an_oversized_one() {
    let policy = build_policy(json!({"partitions": 3, "targetSize": "1000Mi"}));
    let decision =
        try_decide(&policy, &[(300, &vec![format_sized_report(&[MIB, 2 * MIB, 5 * MIB]); 76])])
            .unwrap();
    assert_eq!(
        (decision.ranges.as_str(), list_oversized(&decision)),
        ("0-1,2-2", vec![("2", 1500)])
    );
}

/// Tez's fair variant splits them among 15,090.
#[test]
fn tez_huge_partitions_are_named_and_never_split() {
    let policy = build_policy(json!({"partitions": 3, "targetSize": "1000Mi"}));
    let reports = vec![format_sized_report(&[MIB, 2 * MIB, 500 * MIB]); 7501];
    let decision = try_decide(&policy, &[(30_000, &reports)]).unwrap();
    assert_eq!(decision.estimate.unwrap().bytes.div_ceil(1000 * MIB), 15_090);
    assert_eq!(decision.ranges, "0-0,1-1,2-2");
    assert_eq!(list_oversized(&decision), [("2", 15_000_000), ("1", 60_000), ("0", 30_000)]);
}

#[test]
fn the_minimum_fraction_must_be_passed_by_every_job() {
    let (policy, reports) = (build_policy(json!({})), vec![format_report(50 * MIB); 8]);
    assert_eq!(
        try_decide(&policy, &[(12, &reports[..3])]),
        Err(ShuffleReason::WaitingForProducers)
    );
    let jobs = [(8, &reports[..]), (8, &reports[..2])];
    assert_eq!(try_decide(&policy, &jobs), Err(ShuffleReason::WaitingForProducers));
    assert_eq!(try_decide(&policy, &[(8, &reports[..3])]).unwrap().ranges, "0-7,8-15,16-23,24-31");
}

#[test]
fn high_variance_or_empty_reports_wait_for_the_maximum_fraction() {
    for reports in [[1, 90, 30, 5, 60, 20], [0; 6]] {
        let reports = reports.map(|size| format_report(size * MIB));
        let after = |count| try_decide(&build_policy(json!({})), &[(8, &reports[..count])]).err();
        let uncertain = Some(ShuffleReason::EstimateUncertain);
        assert_eq!([3, 4, 5, 6].map(after), [uncertain, uncertain, uncertain, None]);
    }
}

#[test]
fn without_any_report_there_are_as_many_consumers_as_allowed() {
    for (fields, consumers) in [(json!({}), 32), (json!({"partitions": 5000}), 1000)] {
        let decision = try_decide(&build_policy(fields), &[(4, &vec![String::new(); 3])]).unwrap();
        assert_eq!((decision.consumers, decision.estimate), (consumers, None));
    }
}

#[test]
fn any_count_is_possible_within_the_bounds() {
    for report in [format_report(6000 * MIB), format_sized_report(&[60 * MIB; 100])] {
        for (mut fields, consumers) in [
            (json!({}), 60),
            (json!({"minConsumers": 77}), 77),
            (json!({"maxConsumers": 7}), 7),
            (json!({"targetSize": 1}), 100),
        ] {
            fields["partitions"] = 100.into();
            let decision =
                try_decide(&build_policy(fields), &[(1, std::slice::from_ref(&report))]).unwrap();
            assert_eq!(decision.consumers, consumers);
        }
    }
}

#[test]
fn among_very_many_partitions_a_hot_group_is_named() {
    let mut sizes = vec![0; 4000];
    sizes[2] = 5000 * MIB;
    let decision = try_decide(
        &build_policy(json!({"partitions": 100_000})),
        &[(1, &[format_sized_report(&sizes)])],
    );
    assert_eq!(list_oversized(&decision.unwrap()), [("50-74", 5000)]);
}

#[test]
fn the_largest_output_allowed_does_not_overflow() {
    let policy = build_policy(json!({"minFraction": 0}));
    let decision =
        try_decide(&policy, &[(100_000, &vec![format_report(MAX_REPORT_BYTES); 3])]).unwrap();
    assert_eq!(i64::try_from(decision.estimate.unwrap().bytes), Ok(100_000 << 46));
}

#[test]
fn every_invalid_field_is_named() {
    let invalid = json!({
        "producers": ["reduce", "reduce", "a/b"],
        "targetSize": "100MB",
        "maxFraction": 0.1,
        "minConsumers": 33,
        "maxConsumers": 2,
    });
    let message = try_build_policy(invalid).unwrap_err().to_string();
    let fields: Vec<_> = message.split("; ").filter_map(|error| error.split(' ').next()).collect();
    let expected = "producers producers consumer targetSize maxFraction minConsumers maxConsumers";
    assert_eq!(fields.join(" ").replace("spec.", ""), expected);
}

proptest! {
    #![proptest_config(build_seeded_config(300))]

    #[test]
    fn three_reports_within_ten_percent_are_sufficient(
        largest in 10..MAX_REPORT_BYTES,
        shares in [0.9..=1.0, 0.9..=1.0],
        completions in 5..100_000u32,
    ) {
        let report = |share: f64| format_report((largest as f64 * share).ceil() as u64);
        let reports = [1.0, shares[0], shares[1]].map(report);
        let policy = build_policy(json!({"minFraction": 0}));
        prop_assert!(try_decide(&policy, &[(completions, &reports)]).is_ok());
    }
}
