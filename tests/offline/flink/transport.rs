//! Connecting to the job: addresses, selectors, and servers that do not answer as Flink does.

use std::time::Duration;

use serde_json::json;
use tidemark::flink::{FlinkError, JobSelector, Limits, RequestFailure, RequestStep};

use crate::support::{
    BlockingClient, HttpServer, JOB_ID, Proxy, Reply, ScriptedFlink, build_job_summary,
};

fn get_failure_at(url: &str, limits: Limits) -> RequestFailure {
    match BlockingClient::with(limits, JobSelector::Only, |to| to.connect_url(url.parse().unwrap()))
        .observe()
    {
        Err(FlinkError::Request { step: RequestStep::ListJobs, failure }) => failure,
        other => panic!("{other:?}"),
    }
}

fn get_failure_for(reply: Reply, limits: Limits) -> RequestFailure {
    get_failure_at(HttpServer::start(move |_| reply.clone()).url(), limits)
}

fn connect_via_proxy(url: &str) -> BlockingClient {
    connect_via_proxy_with(url, false)
}

fn connect_via_proxy_with(url: &str, tls: bool) -> BlockingClient {
    BlockingClient::with(Limits::default(), JobSelector::Only, |connector| {
        let mut config = kube::Config::new(url.parse().unwrap());
        config.default_retry = false;
        connector.connect_service(config.try_into().unwrap(), "shop", "orders-rest", 8081, tls)
    })
}

#[test]
fn a_base_url_may_have_a_path_prefix() {
    let fake = ScriptedFlink::start();
    fake.state().prefix = "/flink/shop".into();
    for ending in ["", "/", "/#/overview", "?tab=jobs"] {
        let url = format!("{}/flink/shop{ending}", fake.server.url());
        assert_eq!(
            BlockingClient::new(&url, JobSelector::Only)
                .expect_observation()
                .graph
                .get_parallelism(),
            [2, 2]
        );
    }
}

#[test]
fn a_service_is_reached_through_the_api_servers_proxy() {
    let fake = ScriptedFlink::start();
    fake.state().prefix = "/api/v1/namespaces/shop/services/orders-rest:8081/proxy".into();
    assert_eq!(
        connect_via_proxy(fake.server.url()).expect_observation().counters[0].backlog,
        Some(7.0)
    );
    fake.state().prefix = "/api/v1/namespaces/shop/services/https:orders-rest:8081/proxy".into();
    assert_eq!(
        connect_via_proxy_with(fake.server.url(), true)
            .expect_observation()
            .graph
            .get_parallelism(),
        [2, 2]
    );
}

#[test]
fn the_api_servers_own_refusal_is_passed_on() {
    let status = json!({"kind": "Status", "message": "no endpoints available"}).to_string();
    let server = HttpServer::start(move |_| Reply::Status(503, status.clone()));
    assert_eq!(
        connect_via_proxy(server.url()).observe().unwrap_err().to_string(),
        "cannot list the jobs: the response is 503 Service Unavailable: no endpoints available"
    );
}

#[test]
fn a_job_is_chosen_only_when_it_is_clear_which() {
    let fake = ScriptedFlink::start();
    let other = "e".repeat(32);
    let find = |selector| {
        let mut client = BlockingClient::new(fake.server.url(), selector);
        client.observe().map(|_| client.job().id().to_owned()).unwrap_or_else(|e| e.to_string())
    };
    fake.state().jobs = json!([
        build_job_summary(JOB_ID, "orders", "RUNNING"),
        build_job_summary(&other, "a\nb", "CREATED")
    ]);
    assert_eq!(find(JobSelector::Name("orders".into())), JOB_ID);
    assert_eq!(find(JobSelector::Id(JOB_ID.to_uppercase())), JOB_ID);
    let missing = |description| format!("Flink has no job {description}; it runs a b, orders");
    assert_eq!(find(JobSelector::Name("order".into())), missing("named \"order\""));
    assert_eq!(find(JobSelector::Id("../x".into())), missing("with the id ../x"));
    let several = "Flink runs 2 jobs that match (a b, orders); name exactly one";
    assert_eq!(find(JobSelector::Only), several);

    fake.state().jobs[1]["state"] = json!("FAILED");
    assert_eq!(find(JobSelector::Only), JOB_ID);
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = ScriptedFlink::start();
    let to = format!("{}/jobs/overview", elsewhere.server.url());
    let server = HttpServer::start(move |_| Reply::Redirect(to.clone()));
    assert!(matches!(
        get_failure_at(server.url(), Limits::default()),
        RequestFailure::Redirected(_)
    ));
    let error = connect_via_proxy(server.url()).observe().unwrap_err();
    assert!(matches!(error, FlinkError::Request { failure: RequestFailure::Redirected(_), .. }));
    assert_eq!(elsewhere.take_paths(), [""; 0]);
}

#[test]
fn a_slow_response_times_out() {
    let limits = Limits { timeout: Duration::from_millis(300), ..Limits::default() };
    for reply in [Reply::Hang, Reply::Stall] {
        assert_eq!(get_failure_for(reply, limits), RequestFailure::TimedOut(limits.timeout));
    }
}

#[test]
fn an_endless_response_is_truncated() {
    let limits = Limits { response_bytes: 1 << 20, ..Limits::default() };
    assert_eq!(get_failure_for(Reply::Flood, limits), RequestFailure::TooLarge(1 << 20));
}

#[test]
fn a_broken_connection_is_unreachable() {
    assert!(matches!(
        get_failure_for(Reply::Cut, Limits::default()),
        RequestFailure::Unreachable(_)
    ));
}

#[test]
fn garbage_is_an_error() {
    let bad_id =
        json!({"jobs": [build_job_summary("../../config", "orders", "RUNNING")]}).to_string();
    let nested = "[".repeat(100_000);
    for body in ["", "<html>Sign in</html>", "{\"jobs\": 3}", "{\"jobs\": [", &bad_id, &nested] {
        let failure = get_failure_for(Reply::Status(200, body.into()), Limits::default());
        assert!(matches!(failure, RequestFailure::Malformed(_)), "{failure}");
    }
}

#[test]
fn another_servers_error_page_is_not_quoted() {
    let failure = get_failure_for(Reply::Status(403, "<h1>Private</h1>".into()), Limits::default());
    assert_eq!(failure.to_string(), "the response is 403 Forbidden: not a Flink error message");
}

#[test]
fn an_invalid_graph_is_an_error() {
    let fake = ScriptedFlink::start();
    fake.edit_job(|job| job["plan"]["nodes"][0]["inputs"][0]["id"] = json!(JOB_ID));
    assert!(matches!(fake.build_client().observe(), Err(FlinkError::Graph(_))));
}

#[test]
fn a_failed_poll_names_its_step_and_loses_nothing() {
    let fake = ScriptedFlink::start();
    let proxy = Proxy::start(fake.server.url());
    let mut client = BlockingClient::new(proxy.url(), JobSelector::Only);
    let before = client.expect_observation();

    let rejection = json!({"errors": ["No leader."]}).to_string();
    proxy.intercept(move |request| {
        request.target.contains("/subtasks/").then(|| Reply::Status(503, rejection.clone()))
    });
    assert_eq!(
        client.observe().unwrap_err().to_string(),
        "cannot read a source's metrics: the response is 503 Service Unavailable: No leader."
    );

    proxy.clear_fault();
    assert_eq!(client.expect_observation(), before);
}
