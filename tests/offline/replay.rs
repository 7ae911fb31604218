//! `tidemark replay` on files and on a fake of Prometheus. `monitoring.rs` has the real one.

use std::{collections::BTreeMap, fs, process::Command};

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tempfile::TempDir;
use tidemark::replay::{Samples, read_csv};
use tidemark::simulate::{CsvFormat, DateOrder, DecimalMark};

use crate::support::{HttpServer, Reply, Request, get_repository_root, run_command};

/// 2026-03-13 14:00 UTC.
const START: f64 = 1_773_410_400.0;

fn read_samples(text: &str, csv_format: &CsvFormat) -> Result<Samples, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let read = read_csv(file.path(), &["source"], &[], csv_format);
    read.map(|(mut sources, _)| sources.remove(0)).map_err(|error| error.problem)
}

fn run_replay(arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidemark"));
    command.current_dir(get_repository_root().join("examples/replay")).env("NO_PROXY", "127.0.0.1");
    run_command(command.args(["replay", "orders.yaml"]).args(arguments), "")
}

fn compare_variants(arguments: &[&str]) -> Value {
    serde_json::from_str(&run_replay(&[arguments, &["-o", "json"]].concat()).unwrap()).unwrap()
}

#[test]
fn exports_read_the_same_as_a_clean_file() {
    for text in [
        "time,rate\n2026-03-13T14:00:00Z,1200\n2026-03-13T15:00:00Z,7.5\n",
        "\u{feff}sep=,\r\n\"Time\",\"sum(x)\"\r\n2026-03-13 14:00:00,1.20 K\r\n2026-03-13 15:00:00,7.50\r\n",
        "Series;Time;Value\nx;2026-03-13T15:00:00+01:00;1.200\nx;2026-03-13T10:00:00-0500;7,5\n",
        "Load by time, exported\n\nDate;Time;n\n13.03.2026;15:00;7,5\n;;\n13.03.2026;14:00;1 200\n",
        "Time (UTC),n\n3/13/26 2:00 PM,\"1,200\"\n3/13/26 2:30 PM,null\n3/13/26 3:00 PM,7.5\n",
        "ts\tsource\tother\n1773410400000\t1.2K ops/s\t1\n1773414000000\t450 ops/min\t2\n",
        "timestamp,n\n(s),(1/s)\n1773414000,7.5\n1773410400,1.2e3\n1773414000,7.5\n1773412000,\n",
        "date,n\n\"Mar 13, 2026 14:00\",1200\n13-Mar-2026 15:00:00.000,7.5\n",
    ] {
        let expected = vec![(START, 1200.0), (START + 3600.0, 7.5)];
        assert_eq!(read_samples(text, &CsvFormat::default()), Ok(expected), "{text:?}");
    }
}

#[test]
fn ambiguous_input_is_rejected_with_its_line_value_and_fix() {
    for (text, place, fix) in [
        ("time,n\n01/02/2026 10:00,5\n", "line 2: time is \"01/02/2026 10:00\"", "--date-order"),
        ("time,n\n0,5\n60,\"1,500\"\n", "line 3: n is \"1,500\"", "--decimal-mark"),
        ("time,n\n0,5 MB/s\n", "line 2: n is \"5 MB/s\"", "records a second"),
        ("time,n\n46094.5,5\n46108,5\n", "line 2: the time 46094.5", "as dates"),
        ("time,n\n0,-5\n", "line 2: n is \"-5\"", "from 0"),
        ("time,n\n2026-02-30,5\n", "line 2: time is \"2026-02-30\"", "no such date"),
        ("time,a,b\n0,1,2\n", "line 1: no column \"value\" among [\"a\", \"b\"]", "--column"),
        ("time,n\n2026-10-25 02:30,1\n2026-10-25 02:30,2\n", "line 3: time 2026", "--time-zone"),
    ] {
        let problem = read_samples(text, &CsvFormat::default()).unwrap_err();
        assert!(problem.starts_with(place) && problem.contains(fix), "{problem}");
    }
}

#[test]
fn options_resolve_ambiguous_input() {
    let csv_format = CsvFormat {
        zone: Some(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()),
        date_order: Some(DateOrder::Dmy),
        decimal_mark: Some(DecimalMark::Comma),
    };
    let local = "time;n\n01/02/2026 10:00;1.500\n2026-10-25 02:30;1,500\n2026-10-25 02:30;2\n";
    let plain = "time,n\n2026-02-01 09:00,1500\n2026-10-25 00:30,1.5\n2026-10-25 01:30,2\n";
    assert_eq!(
        read_samples(local, &csv_format).unwrap(),
        read_samples(plain, &CsvFormat::default()).unwrap()
    );
}

#[test]
fn variants_are_scored_side_by_side_and_each_has_a_report() {
    let directory = TempDir::new().unwrap();
    let report = directory.path().join("r.html");
    let run = compare_variants(&[
        "--csv=orders.csv",
        "--set=scale-down.interval=1h",
        "--set=scale-down-interval=24h",
        &format!("--report={}", report.display()),
    ]);
    let [short, long] = [0, 1].map(|variant| &run["variants"][variant]);
    let score = |variant: &Value, name: &str| variant["scores"][name].as_f64().unwrap();
    assert_eq!(long["label"], "scale-down-interval=24h");
    assert!(score(long, "rescales") < score(short, "rescales"), "{run}");
    assert!(score(short, "slot_hours") < score(long, "slot_hours"), "{run}");
    assert!(score(short, "slot_hours") < run["sized_for_peak"]["slot_hours"].as_f64().unwrap());
    let page = fs::read_to_string(directory.path().join("r-2.html")).unwrap();
    assert!(
        page.contains("2026-03-09 00:00 to 2026-03-16 00:00 UTC") && page.contains("interval=")
    );
}

#[test]
fn a_seed_needs_a_time_zone() {
    let refused = run_replay(&["--csv=orders.csv", "--seed=orders", "--kubeconfig=absent"]);
    assert!(refused.unwrap_err().contains("give --time-zone"));
}

fn parse_parameters(request: &Request) -> BTreeMap<String, String> {
    let (_, query) = request.target.split_once('?').unwrap();
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

/// A source that reads 900 records a second while 1,000 arrive, and passes on half.
fn serve_prometheus_query(request: &Request) -> Reply {
    let parameters = parse_parameters(request);
    let [start, end, step] =
        ["start", "end", "step"].map(|n| parameters[n].parse::<u64>().unwrap());
    let series = |task: &str, value: &dyn Fn(f64) -> f64| {
        let times = (start..=end).step_by(step as usize);
        let values: Vec<_> = times.map(|at| json!([at, value(at as f64).to_string()])).collect();
        json!({"metric": {"task_name": task}, "values": values})
    };
    let (source, has) = ("Source:_orders", |part| parameters["query"].contains(part));
    let result = match () {
        _ if has("job_id") => vec![series("", &|_| 1.0)],
        _ if has("pendingRecords") => vec![series(source, &|at| 100.0 * at)],
        _ if has("operator_num") => vec![series(source, &|_| 900.0)],
        _ if has("numRecordsIn") => vec![series("enrich", &|_| 450.0)],
        _ if has("numRecordsOut") => vec![series(source, &|_| 450.0)],
        _ => vec![series(source, &|_| f64::NAN), series("enrich", &|_| 1.5)],
    };
    Reply::Json(json!({"status": "success", "data": {"result": result}}))
}

#[test]
fn a_long_history_is_read_in_pages_and_users_text_stays_text() {
    let server = HttpServer::start(serve_prometheus_query);
    let url = format!("--prometheus={}/prefix/", server.url());
    let names = [r#"--job-name=a.b"} or up"#, r#"--label=team=x\"y"#];
    let run = compare_variants(&[&url, names[0], names[1], "--last=4h", "--step=1s"]);
    let vertex = |name, speed, peak| json!({"name": name, "records_per_second_per_subtask": speed, "peak_records_per_second": peak});
    let expected = [vertex("Source: orders", 9000.0, 1000.0), vertex("enrich", 300.0, 500.0)];
    assert_eq!(run["vertices"], json!(expected));

    let requests = server.take_requests();
    assert!(requests[0].target.starts_with("/prefix/api/v1/query_range?"));
    let parameters: Vec<_> = requests.iter().map(parse_parameters).collect();
    let matchers = r#"{job_name=~"a\\.b\"\\} or up|a_b___or_up",team="x\\\"y""#;
    assert!(
        parameters.iter().all(|it| it["query"].contains(matchers)),
        "{}",
        parameters[0]["query"]
    );
    let pages = parameters.iter().filter(|it| it["query"] == parameters[0]["query"]);
    let pages: Vec<[u64; 2]> =
        pages.map(|it| ["start", "end"].map(|n| it[n].parse().unwrap())).collect();
    assert!(pages.iter().all(|[start, end]| end - start < 11_000));
    assert!(pages.windows(2).all(|pair| pair[1][0] == pair[0][1] + 1));
    assert_eq!(pages.last().unwrap()[1] - pages[0][0], 4 * 3600);
}

#[test]
fn a_prometheus_failure_names_its_cause() {
    let found = |result| Reply::Json(json!({"status": "success", "data": {"result": result}}));
    for (reply, expected) in [
        (found(json!([])), "check the job's name"),
        (found(json!([{"metric": {}, "values": [[60, "2"]]}])), "tell them apart with --label"),
        (
            Reply::Status(422, r#"{"status":"error","error":"too many"}"#.into()),
            "says \"too many\"",
        ),
        (Reply::Status(401, "<html>".into()), "answered 401"),
    ] {
        let server = HttpServer::start(move |_| reply.clone());
        let problem = run_replay(&["--prometheus", server.url(), "--job-name=a"]).unwrap_err();
        assert!(problem.contains(expected), "{problem}");
    }
}
