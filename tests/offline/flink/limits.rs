//! A job beyond a limit is rejected.

use tidemark::flink::{FlinkError, JobSelector, RequestFailure};

use crate::support::{
    BlockingClient, HttpServer, Reply, ScriptedFlink, add_gauges, add_topics, set_graph_shape,
};

fn expect_rejection(fake: &ScriptedFlink) -> String {
    fake.build_client().observe().unwrap_err().to_string()
}

#[test]
fn a_graph_that_is_too_large_is_rejected_on_the_first_poll() {
    let fake = ScriptedFlink::start();
    set_graph_shape(&fake, 1001, 1, "work".into());
    assert_eq!(
        expect_rejection(&fake),
        "the job has 1001 vertices, and Tidemark handles at most 1000"
    );
    assert_eq!(fake.take_paths(), ["/jobs/overview", "J/metrics?", "J"]);
    set_graph_shape(&fake, 2, 4001, "work".into());
    assert_eq!(
        expect_rejection(&fake),
        "the job has 4001 edges, and Tidemark handles at most 4000"
    );
}

#[test]
fn a_source_with_too_many_metric_names_is_rejected() {
    let names = format!("[{}]", vec![r#"{"id":"x"}"#; 250_001].join(","));
    let fake = ScriptedFlink::start();
    let flink = fake.server.url().to_owned();
    let gateway = HttpServer::start(move |request| match request.target.ends_with("/metrics") {
        true => Reply::Status(200, names.clone()),
        false => Reply::Forward(flink.clone()),
    });
    let mut client = BlockingClient::new(gateway.url(), JobSelector::Only);
    assert_eq!(
        client.observe().unwrap_err().to_string(),
        "the job has 250001 metric names in one source, and Tidemark handles at most 250000"
    );
}

#[test]
fn a_source_that_takes_too_many_requests_is_rejected_before_they_are_made() {
    let fake = ScriptedFlink::start();
    add_gauges(&fake, 150, |n| format!("{n:02000}.pendingRecords"));
    assert!(expect_rejection(&fake).ends_with("for one source, and Tidemark handles at most 100"));
    assert_eq!(fake.take_paths().len(), 4);
}

#[test]
fn too_many_topics_to_store_are_rejected() {
    let fake = ScriptedFlink::start();
    add_topics(&fake, 2001);
    assert!(expect_rejection(&fake).starts_with("the job has 200100 bytes of topic names"));
}

#[test]
fn a_response_that_should_be_short_has_a_lower_limit() {
    let fake = ScriptedFlink::start();
    fake.state().edit = Box::new(|path, response| {
        if path.ends_with("numRestarts") {
            *response = " ".repeat(1 << 20).into();
        }
    });
    let error = fake.build_client().observe().unwrap_err();
    assert!(matches!(
        error,
        FlinkError::Request { failure: RequestFailure::TooLarge(0x10_0000), .. }
    ));
}
