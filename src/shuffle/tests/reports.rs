use proptest::prelude::*;
use serde_json::json;

use super::{build_policy, build_seeded_config, build_totals, format_report, format_sized_report};
use crate::shuffle::estimate;
use crate::shuffle::report::{MAX_REPORT_BYTES, count_groups, parse_report};

#[test]
fn sizes_are_weights_given_as_numbers_or_characters() {
    for sizes in [json!([0, 10, 20, 40]), json!([0, 1, 2, 4]), json!("ABFJ"), json!("A37/")] {
        let report = parse_report(&json!({"bytes": 700, "sizes": sizes}).to_string(), 4).unwrap();
        let sizes: Vec<_> =
            report.sizes.unwrap().unwrap().iter().map(|size| size.round()).collect();
        assert_eq!(sizes, [0.0, 100.0, 200.0, 400.0]);
    }
    assert_eq!(parse_report(" {\"bytes\": 0, \"rows\": 0}\n", 4).unwrap().sizes, Ok(None));
    for value in ["700.0", "7e+02", "\"700\"", "700, \"sizes\": []"] {
        let report = parse_report(&format!("{{\"bytes\": {value}}}"), 4).unwrap();
        assert_eq!((report.bytes, report.sizes), (700, Ok(None)), "{value}");
    }
}

#[test]
fn a_report_of_any_number_of_partitions_fits_a_termination_message() {
    for (partitions, entries) in [(4000, 4000), (4001, 2001), (99_999, 4000), (100_000, 4000)] {
        assert_eq!(count_groups(partitions), entries);
        let message =
            format!("{{\"bytes\": {MAX_REPORT_BYTES}, \"sizes\": \"{}\"}}\n", "/".repeat(entries));
        assert!(message.len() <= 4096 && parse_report(&message, partitions).unwrap().sizes.is_ok());
    }
}

#[test]
fn an_invalid_report_is_rejected_with_its_cause_and_is_not_quoted() {
    for (message, cause) in [
        ("", "not a JSON object"),
        ("[5]", "not a JSON object"),
        ("secret\"}", "not a JSON object"),
        (r#"{"bytes": 12"#, "truncated"),
        (r#"{"bytes": 12} secret"#, "not JSON"),
        ("{}", "bytes must"),
        (r#"{"bytes": -1}"#, "bytes must"),
        (r#"{"bytes": "secret"}"#, "bytes must"),
        (r#"{"bytes": 70368744177665}"#, "bytes must"),
        (r#"{"bytes": 1, "sizes": [1, -1]}"#, "sizes must"),
        (r#"{"bytes": 1, "sizes": "Bé"}"#, "sizes must"),
        (r#"{"bytes": 1, "sizes": "secret"}"#, "6 entries, and needs 8"),
        (r#"{"bytes": 1, "sizes": "AAAAAAAA"}"#, "all zero"),
    ] {
        let producer = build_totals(&build_policy(json!({"partitions": 8})), 1, &[message.into()]);
        assert_eq!(producer.reports, u32::from(message.contains("sizes")), "{message}");
        let problem = producer.problem.unwrap();
        assert!(problem.contains(cause) && !problem.contains("secret"), "{message}: {problem}");
    }
}

#[test]
fn an_index_counts_once_and_only_if_its_reports_agree() {
    let mut producer = build_totals(&build_policy(json!({})), 8, &[]);
    producer.count_index(
        5,
        &["a sidecar's message".into(), format_report(10), format_report(10)],
        32,
    );
    producer.count_index(5, &[format_report(40)], 32);
    assert_eq!((producer.reports, producer.bytes, &producer.problem), (1, 10, &None));
    producer.count_index(6, &[format_report(3), format_report(700)], 32);
    assert!(producer.reports == 1 && producer.problem.unwrap().contains("several reports"));
}

#[test]
fn an_unusable_report_is_unknown_and_not_zero() {
    let producer = build_totals(
        &build_policy(json!({})),
        4,
        &[format_report(10), "{\"bytes\": 1".into(), "".into()],
    );
    assert_eq!(estimate::estimate_total(std::slice::from_ref(&producer)).unwrap().bytes, 40);
    assert!(producer.problem.unwrap().starts_with("index 1: the termination message is truncated"));
}

#[test]
fn jobs_are_extrapolated_separately_and_output_without_sizes_is_distributed_evenly() {
    let policy = build_policy(json!({"partitions": 2}));
    let totals = [
        build_totals(&policy, 10, &[format_sized_report(&[30, 10]), format_report(40)]),
        build_totals(&policy, 2, &[format_sized_report(&[0, 500])]),
        build_totals(&policy, 3, &[format_report(2)]),
    ];
    assert_eq!(estimate::estimate_partition_sizes(&totals, 2), Some(vec![303, 1103]));
    let mostly_unsized =
        build_totals(&policy, 2, &[format_sized_report(&[1, 0]), format_report(1000)]);
    assert_eq!(estimate::estimate_partition_sizes(&[mostly_unsized], 2), None);
}

proptest! {
    #![proptest_config(build_seeded_config(300))]

    #[test]
    fn a_truncated_report_is_rejected(sizes in [0..99u64, 0..99, 0..99], offset in 1..20usize) {
        let message = format_sized_report(&sizes);
        prop_assert!(parse_report(&message, 3).is_ok());
        prop_assert!(parse_report(&message[..offset], 3).is_err() && parse_report(&message[offset..], 3).is_err());
    }
}
