//! Bounded JSON requests to a JobManager, directly or through the Kubernetes API server.

mod pool;
mod response;

use std::{fmt, sync::Arc, time::Duration};

use http::{Method, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use url::Url;

use self::pool::ConnectionPool;
use self::response::{BufferedResponse, convert_transport_error};
use super::{Credentials, FlinkError, RequestFailure, RequestStep};
use crate::k8s::Fence;

/// Bounds on a single request.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// From connecting to the last byte of the response.
    pub timeout: Duration,
    pub response_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        // The largest response is a source's metric names: about 1 KB per partition on Flink 2.
        Self { timeout: Duration::from_secs(10), response_bytes: 32 << 20 }
    }
}

/// A connection pool, and the credentials sent with each request. Clones share the pool.
#[derive(Clone)]
pub struct Connector {
    pool: Arc<ConnectionPool>,
    limits: Limits,
}

impl Connector {
    /// Sends no credentials, and trusts the system's certificate authorities.
    pub fn new(limits: Limits) -> Self {
        Self::with_credentials(limits, Credentials::default(), Vec::new())
    }

    /// A server's certificate may name one of `aliases` instead of the host in its URL.
    pub fn with_credentials(
        limits: Limits,
        credentials: Credentials,
        aliases: Vec<String>,
    ) -> Self {
        Self { pool: ConnectionPool::new(credentials, aliases).into(), limits }
    }

    /// Shares the pool, and applies `timeout` to each request.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { limits: Limits { timeout, ..self.limits }, ..self }
    }

    /// The cluster at `base`, which may have a path prefix. Its query and fragment are dropped.
    pub fn connect_url(&self, base: Url) -> Cluster {
        let base = base[..url::Position::AfterPath].trim_end_matches('/').to_owned();
        Cluster {
            route: ClusterRoute::Direct(self.pool.clone()),
            base,
            limits: self.limits,
            fence: None,
        }
    }

    /// The cluster behind a Service, through the API server's proxy. `port` is a number or a name.
    /// With `tls` the API server connects over TLS without verifying the certificate. No
    /// credentials are sent.
    ///
    /// Build `client` with `default_retry` off. Otherwise it retries the 503 of a Service that has
    /// no endpoints, and the failure is reported late, as a timeout.
    pub fn connect_service(
        &self,
        client: kube::Client,
        namespace: &str,
        name: &str,
        port: impl fmt::Display,
        tls: bool,
    ) -> Cluster {
        let [namespace, name, port] =
            [namespace, name, &port.to_string()].map(encode_url_component);
        let scheme = if tls { "https:" } else { "" };
        let base = format!("/api/v1/namespaces/{namespace}/services/{scheme}{name}:{port}/proxy");
        Cluster {
            route: ClusterRoute::ApiServer(client.into()),
            base,
            limits: self.limits,
            fence: None,
        }
    }
}

/// A JobManager's REST endpoint. Two are equal if they have the same address.
#[derive(Clone)]
pub struct Cluster {
    route: ClusterRoute,
    base: String,
    limits: Limits,
    fence: Option<Fence>,
}

#[derive(Clone)]
enum ClusterRoute {
    Direct(Arc<ConnectionPool>),
    ApiServer(Arc<kube::Client>),
}

impl PartialEq for Cluster {
    fn eq(&self, other: &Self) -> bool {
        self.base == other.base
    }
}

impl Cluster {
    /// Rejects writes to this endpoint while `fence` is closed.
    pub fn with_fence(self, fence: &Fence) -> Self {
        Self { fence: Some(fence.clone()), ..self }
    }

    pub(super) async fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        step: RequestStep,
        path: &str,
    ) -> Result<T, FlinkError> {
        self.call(step, Method::GET, path, Vec::new()).await
    }

    pub(super) async fn call<T: DeserializeOwned + Send + 'static>(
        &self,
        step: RequestStep,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<T, FlinkError> {
        let Limits { timeout, response_bytes } = self.limits;
        let limit = match step {
            RequestStep::ReadFeatures | RequestStep::RefreshMetrics | RequestStep::ReadMetrics => {
                response::MAX_SMALL_RESPONSE_BYTES
            }
            _ => response_bytes,
        };
        let exchange = self.send_fenced(method, path, body, limit.min(response_bytes));
        // Boxed, so that a poll's future does not include a request's state for every call site.
        let response = tokio::time::timeout(timeout, Box::pin(exchange)).await;
        let decoded =
            async { response.unwrap_or(Err(RequestFailure::TimedOut(timeout)))?.decode().await };
        decoded.await.map_err(|failure| FlinkError::Request { step, failure })
    }

    async fn send_fenced(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        limit: usize,
    ) -> Result<BufferedResponse, RequestFailure> {
        let send = self.send(method.clone(), path, body, limit);
        let mut response = match &self.fence {
            Some(fence) => fence.guard_request(&method, send).await??,
            None => send.await?,
        };
        if !response.status.is_success() {
            response.body = self.redact(response.body);
        }
        Ok(response)
    }

    /// A gateway's error body may quote the rejected header, and is copied into a job's status.
    fn redact(&self, body: Vec<u8>) -> Vec<u8> {
        let ClusterRoute::Direct(pool) = &self.route else { return body };
        let Some(header) = &pool.credentials.authorization else { return body };
        let header = String::from_utf8_lossy(header.as_bytes());
        let secret = header.rsplit(' ').next().unwrap_or(&header);
        // Some JSON writers escape slashes, which base64 has.
        String::from_utf8_lossy(&body).replace("\\/", "/").replace(secret, "[hidden]").into()
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        limit: usize,
    ) -> Result<BufferedResponse, RequestFailure> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base))
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "*/*")
            .body(body)
            .map_err(convert_transport_error)?;
        match &self.route {
            ClusterRoute::Direct(pool) => pool.send_request(request, limit).await,
            ClusterRoute::ApiServer(client) => {
                let response =
                    client.send(request.map(Into::into)).await.map_err(convert_transport_error)?;
                BufferedResponse::read(response, limit).await
            }
        }
    }
}

/// Escapes text for a path segment or a query value.
pub(super) fn encode_url_component(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}
