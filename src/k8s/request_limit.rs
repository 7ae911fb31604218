//! Limits on concurrent API server requests and on open files.

use kube::{Client, client::Body};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tower::{Layer, limit::ConcurrencyLimitLayer};
use tracing::warn;

/// Each in-flight request uses its own TLS connection.
const CONCURRENT_REQUESTS: usize = 16;

/// Queues the requests of `client` beyond `CONCURRENT_REQUESTS`. A watch holds its permit only
/// until its response headers arrive.
pub fn limit_concurrency(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = tower::service_fn(move |request: http::Request<Body>| {
        let client = client.clone();
        async move { client.send(request).await }
    });
    Client::new(ConcurrencyLimitLayer::new(CONCURRENT_REQUESTS).layer(send), namespace)
}

/// Each JobManager needs a socket, and some container runtimes start with a limit of 1,024.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        warn!(%error, "cannot raise the limit on open files");
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_beyond_the_concurrency_limit_wait() {
        let server = tower::service_fn(|_| async {
            sleep(Duration::from_secs(1)).await;
            Ok::<_, tower::BoxError>(http::Response::new(Body::empty()))
        });
        let (client, started) = (limit_concurrency(Client::new(server, "default")), Instant::now());
        let response_times = ["/api/v1/configmaps"; CONCURRENT_REQUESTS + 1].map(async |path| {
            client.send(http::Request::get(path).body(Body::empty()).unwrap()).await.unwrap();
            started.elapsed().as_secs()
        });
        assert_eq!(join_all(response_times).await[CONCURRENT_REQUESTS - 1..], [1, 2]);
    }
}
