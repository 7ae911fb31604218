//! Input files of `simulate`, `replay` and `check`: encodings, units, limits and output escaping.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use tidemark::replay::{Samples, read_csv};
use tidemark::simulate::{CsvFormat, DecimalMark};

const SCENARIO: &str = "\
days: 1
restart_seconds: 60
vertices:
  - name: source
    records_per_second_per_subtask: 500
    max_parallelism: 16
    initial_parallelism: 1
    partitions: 16
    arrival: {level: [[0, 1000]]}
";
/// 2026-03-13 14:00 UTC.
const START: f64 = 1_773_410_400.0;

fn read_samples_with(bytes: impl AsRef<[u8]>, csv_format: &CsvFormat) -> Result<Samples, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let result = read_csv(file.path(), &["in/m"], &[], csv_format);
    result.map(|(mut sources, _)| sources.remove(0)).map_err(|error| error.problem)
}

fn read_samples(bytes: impl AsRef<[u8]>) -> Result<Samples, String> {
    read_samples_with(bytes, &CsvFormat::default())
}

#[track_caller]
fn assert_csv_error(bytes: impl AsRef<[u8]>, expected_parts: &[&str]) {
    let message = read_samples(bytes).map(|samples| samples.len()).unwrap_err();
    assert!(message.len() < 2048, "{message:.300}");
    assert!(expected_parts.iter().all(|part| message.contains(part)), "{message}");
}

fn encode_utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

/// Runs in a directory with `job.yaml` and `load.csv`. Returns stdout followed by any
/// `report.html`, or stderr on exit code 1.
fn run_tidemark(yaml: impl AsRef<[u8]>, command_line: &str) -> Result<String, String> {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("job.yaml"), yaml).unwrap();
    fs::write(directory.path().join("load.csv"), "time,rate\n0,1000\n3600,1000\n").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidemark"));
    let output = command.current_dir(&directory).args(command_line.split(' ')).output().unwrap();
    let report = fs::read_to_string(directory.path().join("report.html")).unwrap_or_default();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap() + &report),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{:.300}", String::from_utf8_lossy(&output.stderr)),
    }
}

#[track_caller]
fn assert_yaml_error(yaml: &str, command_line: &str, expected: &str) {
    let message = run_tidemark(yaml, command_line).unwrap_err();
    assert!(message.len() < 2048 && message.contains(expected), "{message:.300}");
}

#[test]
fn utf16_with_a_byte_order_mark_is_decoded() {
    let expected_output = run_tidemark(SCENARIO, "simulate job.yaml").unwrap();
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let csv = encode_utf16("\"Time\"\t\"Aufträge\"\r\n2026-03-13 14:00:00\t5\r\n", to_bytes);
        assert_eq!(read_samples(csv), Ok(vec![(START, 5.0)]));
        let output = run_tidemark(encode_utf16(SCENARIO, to_bytes), "simulate job.yaml");
        assert_eq!(output.unwrap(), expected_output);
        let json = encode_utf16(r#"{"kind": "Secret"} {"kind": "Secret"}"#, to_bytes);
        run_tidemark(json, "check job.yaml").unwrap();
    }
}

#[test]
fn another_encoding_is_rejected_with_its_line() {
    assert_csv_error(
        b"Export\r\nTime,Auftr\xe4ge\r\n0,5\r\n",
        &["line 2", "save the file as UTF-8"],
    );
    assert_csv_error(b"t\0i\0m\0e\0,\0n\0", &["line 1", "save the file as UTF-8"]);
}

#[test]
fn compact_dates_are_not_unix_times() {
    for (first, second, step) in [
        ("2026031314", "2026031315", 3600.0),
        ("202603131400", "202603131401", 60.0),
        ("20260313140000", "20260313140001", 1.0),
        ("20260313140000000", "20260313140000500", 0.5),
        ("20260313T140000Z", "20260313T160000+0100", 3600.0),
    ] {
        let samples = read_samples(format!("time,value\n{first},1\n{second},2\n"));
        assert_eq!(samples, Ok(vec![(START, 1.0), (START + step, 2.0)]), "{first}");
    }
    assert_eq!(read_samples("date,value\n20260313,1\n"), Ok(vec![(START - 14.0 * 3600.0, 1.0)]));
    assert_csv_error("time,n\n2026031324,1\n2026031401,2\n2026031402,3\n", &["line 2"]);
    assert_csv_error("time,n\n2603131400,1\n2603131500,2\n", &["line 2", "2603131400"]);
}

#[test]
fn elapsed_times_use_the_unit_of_the_header() {
    for text in [
        "time (min),value\n0,1\n120,2\n",
        "time_hours,value\n0,1\n2,2\n",
        "Time [ms],value\n0,1\n7200000,2\n",
        "time,value\n(min),(1/s)\n0,1\n120,2\n",
    ] {
        assert_eq!(read_samples(text), Ok(vec![(0.0, 1.0), (7200.0, 2.0)]), "{text}");
    }
    assert_eq!(read_samples("timestamp_hour,n\n1773410400,1\n"), Ok(vec![(START, 1.0)]));
    assert_csv_error("time (ticks),value\n0,1\n2,2\n", &["line 2", "ticks", "unit"]);
}

#[test]
fn a_thousands_separator_is_not_a_decimal_mark() {
    let text = "time,value\n\"0\",1\n\"3,600\",2\n";
    assert_csv_error(text, &["line 3", "\"3,600\"", "--decimal-mark"]);
    let csv_format = CsvFormat { decimal_mark: Some(DecimalMark::Point), ..CsvFormat::default() };
    assert_eq!(read_samples_with(text, &csv_format), Ok(vec![(0.0, 1.0), (3600.0, 2.0)]));
    let samples = read_samples(format!("{text}\"1,080,000\",3\n"));
    assert_eq!(samples, Ok(vec![(0.0, 1.0), (3600.0, 2.0), (1_080_000.0, 3.0)]));
    assert_csv_error("time\tvalue\n0\t9.000\n", &["line 2", "\"9.000\"", "--decimal-mark"]);
}

#[test]
fn rates_use_the_unit_of_the_header() {
    for (header, cell) in [
        ("records/min", "72000"),
        ("records/min", "72 K"),
        ("records/min", "72 K ops/min"),
        ("recordsPerMinute", "72000"),
        ("orders_per_hour", "4320000"),
        ("Orders per 5 min", "360000"),
        ("rpm", "72000"),
        ("K records/s", "1.2"),
        ("B", "1200"),
        ("orders (thousands)", "1.2"),
        ("orders (K ops/min)", "72"),
        ("orders\n,(1/min)", "72000"),
        ("sum(rate(orders_total[5m]))", "1200"),
        // The name of the source has no unit.
        ("in/m", "1200"),
    ] {
        let samples = read_samples(format!("time,{header}\n0,{cell}\n"));
        assert_eq!(samples, Ok(vec![(0.0, 1200.0)]), "{header}");
    }
    assert_csv_error("time,MB/s\n0,5\n", &["line 1", "MB/s", "records per second"]);
}

#[test]
fn an_unclosed_quote_does_not_drop_rows() {
    assert_csv_error("time,value,note\n0,1,\"late\n60,2,\n120,3,\n", &["line 2", "quote"]);
}

#[test]
fn a_duplicate_column_name_is_rejected() {
    assert_csv_error("time,value,value\n0,1,2\n", &["line 1", "2 columns", "\"value\""]);
}

#[test]
fn a_text_column_is_not_a_value_column() {
    let samples = read_samples("time,remarks,orders\n0,,1\n60,deploy 2,3\n");
    assert_eq!(samples, Ok(vec![(0.0, 1.0), (60.0, 3.0)]));
    assert_csv_error("time,orders,id\n0,,1\n60,n/a,2\n", &["--column"]);
}

#[test]
fn scenario_scalars_are_not_misread() {
    let expected_output = run_tidemark(SCENARIO, "simulate job.yaml");
    for (from, to) in [("500", "\"500\""), ("days", "description:\ndays"), ("1000", "01000")] {
        let output = run_tidemark(SCENARIO.replace(from, to), "simulate job.yaml");
        assert_eq!(output, expected_output, "{to}");
    }
    assert_yaml_error(&SCENARIO.replace("1000", "1,000"), "simulate job.yaml", "line 9");
    assert_yaml_error(&format!("{SCENARIO}---\n{SCENARIO}"), "simulate job.yaml", "several");
}

#[test]
fn line_numbers_count_blank_lines_and_every_line_ending() {
    for line_ending in ["\n", "\r\n", "\r"] {
        assert_csv_error("time,n\n0,1\n\n60,x\n".replace('\n', line_ending), &["line 4:"]);
    }
}

#[test]
fn a_csv_without_a_header_is_rejected_at_the_search_limit() {
    assert_csv_error("0,5\n".repeat(2000) + "time,value\n0,5\n", &["first 1000 rows"]);
}

#[test]
fn an_oversized_csv_row_is_rejected() {
    let header = format!("time,value{}\n0,5\n", ",a".repeat(1 << 20));
    assert_csv_error(header, &["line 1", "limit of 1 MiB"]);
    let multiline_row = format!("time,value\n0,5\n60,5{}\n", ",\"\n\"".repeat(1 << 19));
    assert_csv_error(multiline_row, &["line 3", "limit of 1 MiB"]);
}

#[test]
fn yaml_alias_expansion_is_limited() {
    let points = "[0, 1], ".repeat(1000);
    let vertex = SCENARIO.replace("  - name", "  - &v\n    name").replace("[0, 1000]", &points);
    let yaml = vertex + &"  - *v\n".repeat(300);
    for command_line in ["simulate job.yaml", "check job.yaml"] {
        assert_yaml_error(&yaml, command_line, "limit of 250000");
    }
}

#[test]
fn yaml_nesting_is_limited() {
    for nested in ["[".repeat(80_000), "{a: ".repeat(20_000), "\n ".to_owned() + &"- ".repeat(999)]
    {
        assert_yaml_error(&format!("days: {nested}"), "check job.yaml", "limit of 64 levels");
    }
    let yaml = format!("days: {}", "[".repeat(80_000));
    assert_yaml_error(&yaml, "simulate job.yaml", "limit of 64 levels");
}

#[test]
fn vertex_name_length_and_input_count_are_limited() {
    let long_name = SCENARIO.replace("source", &"x".repeat(70_000));
    assert_yaml_error(&long_name, "simulate job.yaml", "limit of 65536 bytes");
    let inputs = "{from: source, ship: hash, selectivity: 0}, ".repeat(101);
    let yaml = format!(
        "{SCENARIO}  - {{name: b, records_per_second_per_subtask: 1, max_parallelism: 1, \
         initial_parallelism: 1, inputs: [{inputs}]}}"
    );
    assert_yaml_error(&yaml, "simulate job.yaml", "limit of 100");
}

#[test]
fn control_characters_are_never_printed() {
    let name = r#""a\e[2J\u009b2J\u202e\x7f\rb""#;
    let scenario =
        format!("name: {name}\ndescription: {name}\n{}", SCENARIO.replace("source", name));
    let unknown_field = format!("{name}: 1\n{SCENARIO}");
    let missing_trace = SCENARIO.replace("level: [[0, 1000]]", &format!("trace: {name}"));
    for output in [
        run_tidemark(&scenario, "simulate job.yaml --report report.html").unwrap(),
        run_tidemark(&scenario, "simulate job.yaml --output json").unwrap(),
        run_tidemark(&scenario, "replay job.yaml --csv load.csv --report report.html").unwrap(),
        run_tidemark(&scenario, "replay job.yaml --csv load.csv --output json").unwrap(),
        run_tidemark(unknown_field, "simulate job.yaml").unwrap_err(),
        run_tidemark(missing_trace, "simulate job.yaml").unwrap_err(),
    ] {
        assert!(!output.contains(['\x1b', '\u{9b}', '\u{202e}', '\x7f', '\r']), "{output:.500?}");
    }
    let json = run_tidemark(&scenario, "replay job.yaml --csv load.csv --output json").unwrap();
    let comparison: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(comparison["vertices"][0]["name"], "a\x1b[2J\u{9b}2J\u{202e}\x7f\rb");
}

#[test]
fn a_one_day_scenario_is_scored() {
    let json = run_tidemark(SCENARIO, "simulate job.yaml --output json").unwrap();
    let outcome: Value = serde_json::from_str(&json).unwrap();
    assert!(outcome["scores"]["slot_hours"].as_f64().unwrap() >= 48.0, "{json}");
}
