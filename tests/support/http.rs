//! Loopback HTTP servers that misbehave on request.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::ConnectInfo,
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::oneshot;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// The path and the query, as they were sent.
    pub target: String,
    pub content_type: Option<HeaderValue>,
    pub body: String,
    /// Tells connections apart.
    pub peer: SocketAddr,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Json(Value),
    Status(u16, String),
    Redirect(String),
    /// Never responds.
    Hang,
    /// Starts a body, and never ends it.
    Stall,
    /// Starts a body, and breaks the connection.
    Cut,
    /// A body without end.
    Flood,
    /// Passes the request on to this base URL.
    Forward(String),
}

/// Serves on a thread of its own until it is dropped.
pub struct HttpServer {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    stop: Option<(oneshot::Sender<()>, std::thread::JoinHandle<()>)>,
}

impl HttpServer {
    pub fn start(responder: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (log, responder) = (requests.clone(), Arc::new(responder));
        let handler = move |ConnectInfo(peer), method, uri: Uri, headers: HeaderMap, body| {
            let content_type = headers.get(header::CONTENT_TYPE).cloned();
            let request = Request { method, target: uri.to_string(), content_type, body, peer };
            log.lock().unwrap().push(request.clone());
            build_response(responder(&request), request)
        };
        let app =
            Router::new().fallback(handler).into_make_service_with_connect_info::<SocketAddr>();
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::spawn(axum::serve(listener, app).into_future());
                let _ = stopped.await;
            });
        });
        Self { url, requests, stop: Some((stop, thread)) }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The requests that have arrived since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn build_response(reply: Reply, request: Request) -> Response {
    let first_chunk = stream::iter([io::Result::Ok(Bytes::from("{"))]);
    match reply {
        Reply::Json(value) => value.to_string().into_response(),
        Reply::Status(code, body) => (StatusCode::from_u16(code).unwrap(), body).into_response(),
        Reply::Redirect(to) => (StatusCode::FOUND, [(header::LOCATION, to)]).into_response(),
        Reply::Hang => std::future::pending().await,
        Reply::Stall => Body::from_stream(first_chunk.chain(stream::pending())).into_response(),
        Reply::Cut => {
            let cut = stream::iter([Err(io::Error::other("cut"))]);
            Body::from_stream(first_chunk.chain(cut)).into_response()
        }
        Reply::Flood => {
            let spaces = stream::repeat_with(|| Ok(Bytes::from_static(&[b' '; 1 << 16])));
            Body::from_stream(first_chunk.chain(spaces)).into_response()
        }
        Reply::Forward(base) => {
            forward_request(&base, request).await.unwrap_or(StatusCode::BAD_GATEWAY.into_response())
        }
    }
}

async fn forward_request(base: &str, request: Request) -> reqwest::Result<Response> {
    #[expect(deprecated, reason = "the only provider that the project builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build()?;
    let sent = client.request(request.method, format!("{base}{}", request.target));
    let content_type = request.content_type.unwrap_or(HeaderValue::from_static("application/json"));
    let responder =
        sent.header(header::CONTENT_TYPE, content_type).body(request.body).send().await?;
    let status = responder.status();
    // Streamed, for the API server's watches.
    let chunks = stream::try_unfold(responder, async |mut responder| {
        reqwest::Result::Ok(responder.chunk().await?.map(|chunk| (chunk, responder)))
    });
    Ok((status, Body::from_stream(chunks)).into_response())
}

type Interceptor = Box<dyn Fn(&Request) -> Option<Reply> + Send>;

/// A reverse proxy for a real server, such as Flink, and passes on what no fault intercepts.
pub struct Proxy {
    pub server: HttpServer,
    fault: Arc<Mutex<Interceptor>>,
}

impl Proxy {
    pub fn start(upstream: &str) -> Self {
        let fault: Arc<Mutex<Interceptor>> = Arc::new(Mutex::new(Box::new(|_| None)));
        let (current, upstream) = (fault.clone(), upstream.to_owned());
        let server = HttpServer::start(move |request| {
            current.lock().unwrap()(request).unwrap_or_else(|| Reply::Forward(upstream.clone()))
        });
        Self { server, fault }
    }

    pub fn url(&self) -> &str {
        self.server.url()
    }

    /// From now on, responds to the requests for which `fault` has a reply.
    pub fn intercept(&self, fault: impl Fn(&Request) -> Option<Reply> + Send + 'static) {
        *self.fault.lock().unwrap() = Box::new(fault);
    }

    /// From now on, responds to every request with `reply`.
    pub fn fail(&self, reply: Reply) {
        self.intercept(move |_| Some(reply.clone()));
    }

    pub fn clear_fault(&self) {
        self.intercept(|_| None);
    }
}
