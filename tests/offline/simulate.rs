//! `tidemark simulate` as a user runs it, and the job model through its public interface.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tidemark::simulate::{self, Scenario, Scores};

/// 1,000 records a second into a vertex that takes 500 a subtask.
const STEADY: &str = "\
days: 2
restart_seconds: 60
vertices:
  - name: source
    records_per_second_per_subtask: 5000
    max_parallelism: 16
    initial_parallelism: 1
    partitions: 4
    arrival: {level: [[0, 1000]]}
  - name: work
    records_per_second_per_subtask: 500
    max_parallelism: 16
    initial_parallelism: 3
    inputs: [{from: source, ship: rebalance, selectivity: 1}]
";

fn get_examples_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/scenarios")
}

/// A directory with `job.yaml` and the files beside it.
struct ScenarioDirectory(TempDir);

impl ScenarioDirectory {
    fn new(scenario: &str) -> Self {
        Self(TempDir::new().unwrap()).with_file("job.yaml", scenario)
    }

    fn with_file(self, name: &str, text: &str) -> Self {
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn with_trace(trace: &str) -> Self {
        Self::new(&STEADY.replace("level: [[0, 1000]]", "trace: t.csv")).with_file("t.csv", trace)
    }

    fn load(&self) -> Scenario {
        Scenario::load(&self.0.path().join("job.yaml")).unwrap()
    }

    fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidemark"));
        command.current_dir(&self.0).args(["simulate", "job.yaml"]).args(arguments);
        command
    }

    fn read_output(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.build_command(arguments).output().unwrap();
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn read_json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.read_output(&[arguments, &["--output", "json"]].concat()))
            .unwrap()
    }

    #[track_caller]
    fn assert_rejected(&self, arguments: &[&str], expected: &str) {
        let output = self.build_command(arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn replays_and_static_sizing_give_the_recorded_scores() {
    let replays: Vec<_> = get_examples_directory().join("replay").read_dir().unwrap().collect();
    assert_eq!(replays.len(), 6);
    for replay in replays {
        let replay = replay.unwrap().path();
        let name = replay.file_stem().unwrap().to_str().unwrap();
        let scenario =
            Scenario::load(&get_examples_directory().join(format!("{name}.yaml"))).unwrap();
        for (row, outcome) in [
            (
                [name, "incumbent-default", "1h"],
                simulate::replay_rescales(&scenario, &replay, |_, _| {}),
            ),
            ([name, "static-peak", ""], simulate::simulate_static_peak(&scenario)),
        ] {
            let recorded =
                Scores::read_baseline(&get_examples_directory().join("incumbent.csv"), row)
                    .unwrap()
                    .unwrap();
            assert_eq!(
                outcome.unwrap().scores.format_with_labels(),
                recorded.format_with_labels(),
                "{row:?}"
            );
        }
    }
}

#[test]
fn every_example_loads_under_its_file_name() {
    for directory in [get_examples_directory(), get_examples_directory().join("held-out")] {
        let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some_and(|e| e == "yaml")) {
            assert_eq!(*path.file_stem().unwrap(), *Scenario::load(&path).unwrap().name);
        }
    }
}

#[test]
fn an_undersized_job_scales_up_and_its_decisions_replay_to_the_same_scores() {
    let directory =
        ScenarioDirectory::new(&STEADY.replace("[[0, 1000]]", "[[30, 1000], [30.1, 4000]]"));
    let run = directory.read_json(&[]);
    let decisions = run["decisions"].as_array().unwrap();
    assert!(decisions.last().unwrap()["parallelism"][1].as_u64().unwrap() > 8);
    let mut script = String::from("time,source,work\n");
    for decision in decisions {
        let parallelisms = &decision["parallelism"];
        script += &format!(
            "{},{},{}\n",
            decision["time"].as_u64().unwrap(),
            parallelisms[0],
            parallelisms[1]
        );
    }
    let replayed = directory.with_file("r.csv", &script).read_json(&["--replay", "r.csv"]);
    assert_eq!(replayed["scores"], run["scores"]);
}

#[test]
fn settings_reach_the_core() {
    let directory = ScenarioDirectory::new(
        &STEADY.replace("initial_parallelism: 3", "initial_parallelism: 16"),
    );
    let first = |interval| {
        directory.read_json(&["--set", interval])["decisions"][0]["time"].as_u64().unwrap()
    };
    assert!(first("scale-down.interval=1h") < 86_400);
    assert!(first("scale-down-interval=1 Day") >= 86_400);
}

#[test]
fn vertices_joined_by_a_forward_edge_keep_equal_parallelism() {
    let scenario = STEADY.replace("rebalance", "forward");
    ScenarioDirectory::new(&scenario)
        .assert_rejected(&[], "must be equal, as a forward edge joins them");
    let run = ScenarioDirectory::new(
        &scenario.replace("initial_parallelism: 3", "initial_parallelism: 1"),
    )
    .read_json(&[]);
    let parallelisms = &run["decisions"][0]["parallelism"];
    assert!(
        parallelisms[0] == parallelisms[1] && parallelisms[0].as_u64() > Some(1),
        "{parallelisms}"
    );
}

#[test]
fn each_fault_of_the_harsh_model_makes_a_restart_cost_more() {
    let late_minutes = |harsh: &str| {
        let scenario = format!(
            "harsh: {{{harsh}}}\n{}",
            STEADY.replace("restart_seconds: 60", "restart_seconds: 120")
        );
        let directory =
            ScenarioDirectory::new(&scenario).with_file("r.csv", "time,source,work\n90120,2,3\n");
        directory.read_json(&["--replay", "r.csv"])["scores"]["late_60s_minutes"].as_f64().unwrap()
    };
    let plain = late_minutes("");
    for condition in ["checkpoint_seconds: 180", "cold_seconds: 300", "sag: 0.1"] {
        assert!(late_minutes(condition) > plain, "{condition}");
    }
}

#[test]
fn dropped_samples_never_reach_the_core() {
    let scenario =
        ScenarioDirectory::new(&format!("harsh: {{dropped_samples: 0.25}}\n{STEADY}")).load();
    let settings = tidemark::settings::Settings::default();
    let mut sample_count = 0;
    simulate::simulate(&scenario, &settings, |_, evaluation| {
        sample_count += u32::from(evaluation.is_some())
    })
    .unwrap();
    assert!((2060..2260).contains(&sample_count), "{sample_count} of 2,879 polls");
}

#[test]
fn a_bad_scenario_is_rejected_by_file_field_and_cause() {
    for (from, to, expected) in [
        ("days: 2", "days: 400", "job.yaml: days: 400 is not between 1 and 366"),
        ("partitions", "partitons", "at line 8, column 5: partitons: 4"),
        ("    partitions: 4\n", "", "or both partitions and arrival"),
        ("from: source", "from: work", "vertices[1].inputs[0].from: no vertex above"),
        ("name: work", "name: source", "vertices[1].name: \"source\" is used twice"),
        ("subtask: 500\n", "subtask: .nan\n", "records_per_second_per_subtask: NaN"),
        ("initial_parallelism: 3", "initial_parallelism: 17", "allows 1 to 16"),
        ("[[0, 1000]]", "[[5, 1], [4, 1]]", "level[1] (hours must not fall)"),
        ("[[0, 1000]]", "[[0, 1]], cycle: [[0, 1]]", "the cycle's length"),
        ("level: [[0, 1000]]", "trace: absent.csv", "arrival.trace: absent.csv: "),
    ] {
        ScenarioDirectory::new(&STEADY.replace(from, to)).assert_rejected(&[], expected);
    }
}

#[test]
fn a_bad_trace_is_rejected_by_line_and_cause() {
    for (trace, expected) in [
        ("timestamp,value\n", "t.csv: there are no rows"),
        ("0,5\n60,6\n", "t.csv: no column \"timestamp\""),
        ("timestamp;value\n0;1.500\n", "line 2: value is \"1.500\"; that may be thousands"),
        ("timestamp,value\n0,5\n60,many\n", "line 3: value is \"many\""),
        ("timestamp,value\n0,1,500\n", "line 2: more values than"),
        ("timestamp,value\n0,5\n0,6\n", "line 3: timestamp 0 is also on line 2"),
        ("timestamp,value\n1700000000,5\n", "seconds from its start"),
    ] {
        ScenarioDirectory::with_trace(trace).assert_rejected(&[], expected);
    }
}

#[test]
fn a_trace_reads_the_same_as_a_spreadsheet_saves_it() {
    let clean = ScenarioDirectory::with_trace("timestamp,value\n0,5\n60,7.5\n").load();
    for trace in [
        "\u{feff}Timestamp, Value\r\n\"0\", 5\r\n,\r\n60,7.5\r\n\r\n",
        "Exported load\n\nvalue;timestamp;note\n7,5;60;late\n5;0;\n",
        "timestamp\tvalue\n0\t5\n60\t7.5",
    ] {
        assert_eq!(ScenarioDirectory::with_trace(trace).load(), clean, "{trace:?}");
    }
}

#[test]
fn a_replay_that_cannot_happen_is_rejected() {
    for (rows, expected) in [
        ("65,1,4", "r.csv: line 2: time 65 is not a multiple of 10"),
        ("60,1,0", "r.csv: line 2: \"work\" cannot run at 0"),
        ("60,1,4\n120,1,5", "second 120 is impossible: the job is still restarting"),
    ] {
        let directory = ScenarioDirectory::new(STEADY)
            .with_file("r.csv", &format!("time,source,work\n{rows}\n"));
        directory.assert_rejected(&["--replay", "r.csv"], expected);
    }
}

#[test]
fn bad_settings_are_rejected() {
    let directory = ScenarioDirectory::new(STEADY);
    directory
        .assert_rejected(&["--set", "scale-down.intervl=24h"], "nearest is scale-down.interval");
    directory.assert_rejected(&["--set", "poll.interval=15s"], "must be a multiple");
    directory.assert_rejected(&["--set", "mode=off", "--set", "mode=auto"], "given twice");
}

#[test]
fn the_report_is_self_contained_and_keeps_users_text_as_text() {
    let scenario = STEADY.replace("name: work", "name: <img src='x'>");
    let directory = ScenarioDirectory::new(&format!("name: </title><script>\n{scenario}"))
        .with_file("r.csv", "time,source,<img src='x'>\n90000,1,5\n");
    let table = directory.read_output(&["--replay", "r.csv", "--report", "report.html"]);
    let page = fs::read_to_string(directory.0.path().join("report.html")).unwrap();
    assert!(table.contains("day 2 01:00") && page.contains("day 2 01:00"));
    assert!(page.contains("<h2 class=text>&#60;img src=&#39;x&#39;&#62;</h2>"));
    assert_eq!(page.matches("<path class=demand").count(), 2);
    for foreign in ["<script", "<img", "<link", "://", "url("] {
        assert!(!page.contains(foreign), "{foreign}");
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let directory = ScenarioDirectory::new(STEADY);
    let output = directory.build_command(&[]).stdout(Stdio::from(writer)).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn the_restart_budget_spaces_the_rescales_of_a_ramp() {
    let directory =
        ScenarioDirectory::new(&STEADY.replace("[[0, 1000]]", "[[0, 1000], [1, 1000], [4, 6000]]"));
    let compute_shortest_gap = |budget: &str| {
        let run = directory.read_json(&["--set", budget, "--set", "restart.budget-refill=6h"]);
        let decisions = run["decisions"].as_array().unwrap();
        let times: Vec<_> = decisions.iter().map(|it| it["time"].as_u64().unwrap()).collect();
        times.array_windows().map(|[earlier, later]| later - earlier).min().unwrap()
    };
    assert!(compute_shortest_gap("restart.budget=0") < 3 * 3600);
    assert!(compute_shortest_gap("restart.budget=1") >= 6 * 3600);
}
