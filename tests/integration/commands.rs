//! The on-call commands, through the kubectl plugin.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{
    KEYED, NO_RESCALE_SETTINGS, TestHarness, Tidemark, get_vertex_status, is_running_at,
    run_command, start_fake_job, wait_for, wait_for_polls,
};

/// `kubectl tidemark`, with the arguments between spaces.
fn run_plugin(cluster: &TestHarness, arguments: &str) -> Result<String, String> {
    let directory = Path::new(env!("CARGO_BIN_EXE_kubectl-tidemark")).parent().unwrap();
    let mut kubectl = cluster.build_command("kubectl");
    run_command(kubectl.env("PATH", directory).arg("tidemark").args(arguments.split(' ')), "")
}

#[test]
fn a_job_is_paused_pinned_prepared_and_explained() {
    let cluster = TestHarness::start_dedicated();
    let job = start_fake_job(1);
    let tidemark = Tidemark::start(&cluster, &[]);
    let settings =
        [NO_RESCALE_SETTINGS.as_slice(), &[("forecast-period", "144s"), ("restart-budget", "100")]]
            .concat();
    let mut manifest = job.build_stream_job("orders", &settings);
    manifest["metadata"]["labels"] = json!({"team": "shop"});
    cluster.apply(&manifest);
    cluster.wait_for_recommendation("orders");
    let run = |arguments: &str| run_plugin(&cluster, arguments).unwrap();
    let rejection = |arguments: &str| run_plugin(&cluster, arguments).unwrap_err();

    assert!(rejection("explain order").contains("there is no job \"order\""));
    assert!(rejection("pause").contains("name a job"));
    assert!(rejection("pin orders wrk=2").contains("there are \"Source: log\", \"work\""));
    assert!(rejection("expect orders --factor 4").contains("--until or --for"));

    // A pause outranks a pin, and both outlast a deploy tool that reapplies the manifest.
    assert_eq!(run("pause -l team=shop").trim(), "default/orders: paused");
    cluster.wait_for_reason("orders", "Paused");
    run("pin orders work=2");
    let file = cluster.get_scratch_path("orders.json");
    std::fs::write(&file, manifest.to_string()).unwrap();
    cluster.apply(&manifest);
    cluster.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", file.to_str().unwrap()]);
    wait_for_polls(&tidemark, "Paused", 3);
    assert_eq!(job.get_parallelism("work"), Some(1));
    run("pause orders --for 2s");
    let pinned = cluster.wait_for_job("orders", "the pause to end and the pin to hold", |now| {
        let work = get_vertex_status(now, "work");
        work["parallelism"] == 2 && work["limit"] == "Pinned"
    });
    assert_eq!(get_vertex_status(&pinned, "forward")["parallelism"], 2);
    assert_eq!(pinned["status"]["lastRescale"]["cause"], "Pin");
    assert!(run("explain orders").contains("Recommended: 2, because it is pinned."));

    run("unpin orders");
    run("expect orders --at-least 3 --vertex keyed* --for 1h --from 2999-01-01");
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(10);
    run(&format!("expect orders --at-least 2 --vertex keyed* --for 1h --name sale --from {soon}"));
    cluster.wait_for_rescale("orders", "Event", 2);

    let explained: Value = wait_for("the rescale to be measured and stored", || {
        let explained: Value = serde_json::from_str(&run("explain sj/orders -o json")).unwrap();
        let step = &explained["rescales"][0]["vertices"][0];
        (step["name"] == KEYED && step["measuredCapacity"].is_f64()).then_some(explained)
    });
    let causes = explained["rescales"].as_array().unwrap().iter().map(|rescale| &rescale["cause"]);
    assert_eq!(causes.collect::<Vec<_>>(), ["Event", "Other"]);
    assert!(is_running_at(&explained, 2));
    let text = run("explain orders");
    assert!(
        text.contains("It expects \"sale\": at least 2 subtasks")
            && text.contains("1 -> 2: predicted "),
        "{text}"
    );

    let table = run("status -A");
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..5], ["default", "orders", "auto", "2", "2"], "{table}");
    assert!(table.starts_with("NAMESPACE") && !table.contains('\x1b'));
    assert_eq!(run("status -l team=other -o json").trim(), "[]");

    let page = cluster.get_scratch_path("orders.html");
    assert!(run(&format!("report orders -f {}", page.display())).contains("Slot-hours saved"));
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("keyed -&#62; sink: Writer") && page.contains("Event"));
    assert!(run("completions bash").contains("--at-least"));
}
