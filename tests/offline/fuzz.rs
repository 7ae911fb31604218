//! Seeded fuzzing of the parsers written here: mutated input may be refused, but nothing panics,
//! and what is accepted can be run with. `PROPTEST_CASES` makes a longer run.

use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tidemark::check::Checker;
use tidemark::format::parse_quantity;
use tidemark::settings::{self, SettingLayers, Settings};
use tidemark::simulate::Scenario;

const FRAGMENTS: &[&str] = &[
    "",
    " ",
    "0",
    "-1",
    "1e308",
    "NaN",
    "inf",
    "99999999999999999999",
    "4294967296",
    ".",
    ",",
    ";",
    ":",
    "-",
    "/",
    "*",
    "?",
    "#",
    "L",
    "W",
    "&&",
    "[",
    "]",
    "{",
    "}",
    "\"",
    "'",
    "\n",
    "%",
    "µ",
    "é",
    "PT",
    "null",
    "&a",
    "*a",
];

const VALUES: &[&str] = &[
    "24h",
    "1h30m",
    "PT24H",
    "P1DT2H",
    "1.5 days",
    "0.7",
    "70%",
    "true",
    "2 gb",
    "512Mi",
    "250m",
    "200",
    "advise",
    "EVENLY_SPREAD",
    "Europe/Berlin",
    "https://flink.example:8081/a",
    "[bc764cd8ddf7a0cff126f51c16239658]",
    "* * 9-11,22-2 ? * MON-FRI",
    "* 0/5 * L-3 * ? 2027-2030",
    "* * * ? JAN-MAR 6#3",
    "* * * 15W * ?",
    "9:30:00-10:50:00 && * * * ? * 2L; 23:00:00-01:00:00",
];

fn build_config(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Default::default()
    }
}

/// One of `samples`, with a few substrings replaced.
fn mutate_samples(samples: &'static [&'static str]) -> impl Strategy<Value = String> {
    let edits = prop::collection::vec((any::<Index>(), 0..4_usize, select(FRAGMENTS)), 0..4);
    (select(samples), edits).prop_map(|(sample, edits)| {
        let mut text: Vec<char> = sample.chars().collect();
        for (at, length, fragment) in edits {
            let start = at.index(text.len() + 1);
            text.splice(start..(start + length).min(text.len()), fragment.chars());
        }
        text.into_iter().collect()
    })
}

/// Every key that the reference pages name.
fn list_setting_keys() -> Vec<String> {
    let pages = settings::render_reference_page() + &settings::render_built_in_page();
    let rows = pages.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    rows.map(Into::into).collect()
}

proptest! {
    #![proptest_config(build_config(1500))]

    #[test]
    fn settings_are_rejected_or_within_their_ranges(value in mutate_samples(VALUES), key in select(list_setting_keys()), inherited: bool) {
        for key in [key.as_str(), "excluded.periods", "scale-down.interval", "quota.memory"] {
            let entry = |prefix| BTreeMap::from([(format!("{prefix}{key}"), value.clone())]);
            let layers = match inherited {
                true => SettingLayers { flink_configuration: entry("job.autoscaler."), ..SettingLayers::default() },
                false => SettingLayers { annotations: entry("tidemark.dev/"), ..SettingLayers::default() },
            };
            match Settings::resolve(&layers) {
                Ok(Settings { policy, .. }) => {
                    prop_assert!(policy.poll_interval > 0.0 && policy.metrics_window >= policy.poll_interval);
                    prop_assert!((0.0..1e9).contains(&policy.scale_down_interval));
                    prop_assert!(policy.utilization_target.is_none_or(|target| target > 0.0 && target <= 1.0));
                    policy.excluded_periods.contains(1_800_000_000.0);
                }
                Err(errors) => prop_assert!(errors.to_string().contains(key), "{errors}"),
            }
        }
        prop_assert!(parse_quantity(&value).ok().is_none_or(f64::is_finite));
    }

    #[test]
    fn each_fault_in_a_manifest_is_reported_with_its_file(
        text in mutate_samples(&[include_str!("../../examples/flinkdeployment.yaml"), include_str!("../../examples/streamjob.yaml")]),
    ) {
        let mut checker = Checker::default();
        checker.read_file("job.yaml", Ok(text.as_bytes()));
        prop_assert!(checker.build_reports(&BTreeMap::new()).count() + checker.get_skipped_count() > 0);

        // Whatever precedes it, a document without a spec must cause an error.
        let invalid = format!("{text}\n---\n{{apiVersion: tidemark.dev/v1alpha1, kind: StreamJob}}\n");
        let mut invalid_checker = Checker::default();
        invalid_checker.read_file("job.yaml", Ok(invalid.as_bytes()));
        let fleet = BTreeMap::new();
        prop_assert!(invalid_checker.build_reports(&fleet).any(|report| !report.errors.is_empty()));
        for report in checker.build_reports(&fleet).chain(invalid_checker.build_reports(&fleet)) {
            prop_assert!(report.file == "job.yaml" && report.errors.iter().all(|error| !error.is_empty()));
        }
    }

    #[test]
    fn a_scenario_is_rejected_or_has_positive_speeds(text in mutate_samples(&[include_str!("../../examples/scenarios/hot-key.yaml")])) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        if let Ok(scenario) = Scenario::load(Path::new(file.path())) {
            prop_assert!(!scenario.vertices.is_empty());
            prop_assert!(scenario.vertices.iter().all(|vertex| vertex.speed > 0.0 && vertex.speed.is_finite()));
        }
    }
}
