//! Blocking HTTP requests, in process.

use std::{sync::LazyLock, time::Duration};

use reqwest::{
    Certificate,
    blocking::{Client, RequestBuilder},
    header::CONTENT_TYPE,
};

/// Sends `body`, which is JSON or empty, to a server that the test started.
pub fn send_request(method: &str, url: &str, body: &str) -> Result<String, String> {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| build_client(None));
    let request = CLIENT.request(method.parse().unwrap(), url);
    execute_request(request.header(CONTENT_TYPE, "application/json").body(body.to_owned()))
}

/// A client that trusts only `authority`. Without one it keeps no idle connections, because tests
/// kill plain HTTP servers and reuse their ports.
pub fn build_client(authority: Option<Certificate>) -> Client {
    #[expect(deprecated, reason = "the only provider that the project builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let max_idle_connections = if authority.is_some() { usize::MAX } else { 0 };
    let builder = Client::builder().no_proxy().timeout(Duration::from_secs(30));
    let builder = builder.pool_max_idle_per_host(max_idle_connections).tls_certs_only(authority);
    run_outside_runtime(|| builder.build().unwrap())
}

/// Returns the response's body. An error status is an `Err` that includes the body.
pub fn execute_request(request: RequestBuilder) -> Result<String, String> {
    run_outside_runtime(|| {
        let response = request.send().map_err(|error| format!("{error:?}"))?;
        let (status, url) = (response.status(), response.url().clone());
        let body = response.text().map_err(|error| format!("{error:?}"))?;
        if status.is_success() { Ok(body) } else { Err(format!("{url}: {status}\n{body}")) }
    })
}

/// reqwest's blocking client panics on a Tokio thread, where proxies and benchmarks call it.
fn run_outside_runtime<T: Send>(function: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(function).join().unwrap())
}
