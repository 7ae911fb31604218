//! A pool of idle sockets, which never exceeds the peak number of concurrent requests.
//!
//! Every job holds a connection, so only the socket is stored. A general-purpose pool also keeps a
//! task and 30 kB of buffers per connection, and opens a second while the first is about to become
//! idle.

use std::{
    pin::{Pin, pin},
    sync::Mutex,
    task::{Context, Waker},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Uri, header, uri::Scheme};
use http_body_util::Full;
use hyper::{
    client::conn::http1,
    rt::{Read, ReadBuf, Write},
};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use tokio::time::Instant;
use tower::ServiceExt;

use super::response::{BufferedResponse, convert_transport_error};
use crate::flink::{Credentials, RequestFailure, tls};
use crate::k8s::lock;

/// Flink closes a connection after five idle minutes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(240);

trait SocketStream: Read + Write + Send + Unpin {}
impl<T: Read + Write + Send + Unpin> SocketStream for T {}

/// Boxed, so that a plain socket does not take the kilobyte that a TLS stream needs.
type Socket = Box<dyn SocketStream>;

pub struct ConnectionPool {
    pub credentials: Credentials,
    /// The names accepted in a server's certificate, in addition to the URL's host.
    aliases: Vec<String>,
    idle: Mutex<Vec<IdleSocket>>,
}

struct IdleSocket {
    origin: String,
    socket: Socket,
    since: Instant,
}

impl ConnectionPool {
    pub fn new(credentials: Credentials, aliases: Vec<String>) -> Self {
        Self { credentials, aliases, idle: Mutex::new(Vec::with_capacity(1)) }
    }

    /// Connections are long-lived, so neither the TLS configuration nor the session is cached.
    async fn connect(&self, uri: Uri) -> Result<Socket, RequestFailure> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        if uri.scheme() == Some(&Scheme::HTTP) {
            return Ok(Box::new(tcp.oneshot(uri).await.map_err(convert_transport_error)?));
        }
        tcp.enforce_http(false);
        let mut tls = tls::build_client_config(&self.credentials, &self.aliases)
            .map_err(convert_transport_error)?;
        tls.resumption = rustls::client::Resumption::disabled();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
        let connector = connector.enable_http1().wrap_connector(tcp);
        Ok(Box::new(connector.oneshot(uri).await.map_err(convert_transport_error)?))
    }

    /// Dropping the future closes its socket.
    pub async fn send_request(
        &self,
        request: Request<Vec<u8>>,
        limit: usize,
    ) -> Result<BufferedResponse, RequestFailure> {
        let mut request = request.map(Full::<Bytes>::from);
        let uri = std::mem::take(request.uri_mut());
        *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let host = uri
            .authority()
            .and_then(|authority| authority.as_str().rsplit('@').next())
            .unwrap_or("");
        request
            .headers_mut()
            .insert(header::HOST, host.try_into().map_err(convert_transport_error)?);
        let authorization = self.credentials.authorization.clone();
        request.headers_mut().extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        let origin = format!("{}://{host}", uri.scheme_str().unwrap_or_default());

        if let Some(socket) = self.take_idle_socket(&origin) {
            // The server, or a gateway, may have dropped the connection while it was idle.
            match self.send(socket, &origin, request.clone(), limit).await {
                Err(RequestFailure::Unreachable(_)) if request.method().is_idempotent() => {}
                result => return result,
            }
        }
        let socket = Box::pin(self.connect(uri)).await?;
        self.send(socket, &origin, request, limit).await
    }

    async fn send(
        &self,
        socket: Socket,
        origin: &str,
        request: Request<Full<Bytes>>,
        limit: usize,
    ) -> Result<BufferedResponse, RequestFailure> {
        let (mut sender, mut connection) =
            http1::handshake(socket).await.map_err(convert_transport_error)?;
        let mut exchange = pin!(async {
            let response = BufferedResponse::read(
                sender.send_request(request).await.map_err(convert_transport_error)?,
                limit,
            );
            Ok((response.await?, sender.ready().await.is_ok()))
        });
        let (response, is_reusable) = tokio::select! {
            biased;
            done = &mut exchange => done?,
            // Data received before the connection closed must still be read.
            _ = &mut connection => {
                drop(connection);
                return exchange.await.map(|(response, _)| response);
            }
        };
        let http1::Parts { io: socket, read_buf: unread, .. } = connection.into_parts();
        if is_reusable && unread.is_empty() {
            lock(&self.idle).push(IdleSocket {
                origin: origin.into(),
                socket,
                since: Instant::now(),
            });
        }
        Ok(response)
    }

    fn take_idle_socket(&self, origin: &str) -> Option<Socket> {
        let mut idle = lock(&self.idle);
        idle.retain(|entry| entry.since.elapsed() < IDLE_TIMEOUT);
        loop {
            let index = idle.iter().rposition(|entry| entry.origin == origin)?;
            let mut socket = idle.remove(index).socket;
            // An idle socket is readable only if the peer has closed it.
            let (mut byte, mut context) = ([0], Context::from_waker(Waker::noop()));
            let mut buffer = ReadBuf::new(&mut byte);
            if Pin::new(&mut socket).poll_read(&mut context, buffer.unfilled()).is_pending() {
                return Some(socket);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufStream},
        net::{TcpListener, TcpStream},
    };

    use super::*;

    async fn serve_request(socket: &mut BufStream<TcpStream>, headers: &str) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(socket.read_line(&mut head).await.unwrap(), 0);
        }
        assert!(head.starts_with("GET /path?query HTTP/1.1\r\nhost: 127.0.0.1:"), "{head}");
        let response = format!("HTTP/1.1 200 OK\r\n{headers}content-length: 2\r\n\r\n{{}}");
        socket.write_all(response.as_bytes()).await.unwrap();
        socket.flush().await.unwrap();
    }

    #[tokio::test]
    async fn a_socket_is_reused_until_the_server_closes_it_or_sends_connection_close() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/path?query", listener.local_addr().unwrap());
        let pool = ConnectionPool::new(Credentials::default(), Vec::new());
        let get = async || {
            let request = Request::get(&url).body(Vec::new()).unwrap();
            assert_eq!(pool.send_request(request, 2).await.unwrap().body, b"{}");
        };
        let accept = async |headers| {
            let mut socket = BufStream::new(listener.accept().await.unwrap().0);
            serve_request(&mut socket, headers).await;
            socket
        };
        let ((), mut first) = tokio::join!(get(), accept(""));
        tokio::join!(get(), serve_request(&mut first, ""));
        drop(first);
        // The runtime polls its sockets during the sleep.
        tokio::time::sleep(Duration::from_millis(50)).await;
        let _second = tokio::join!(get(), accept("connection: close\r\n"));
        assert!(lock(&pool.idle).is_empty());
    }

    #[tokio::test]
    async fn an_idempotent_request_is_retried_once_if_its_reused_connection_is_reset() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/path?query", listener.local_addr().unwrap());
        let pool = ConnectionPool::new(Credentials::default(), Vec::new());
        let send = async |method| {
            let request = Request::builder().method(method).uri(&url).body(Vec::new()).unwrap();
            pool.send_request(request, 2).await.is_ok()
        };
        let accept = async || BufStream::new(listener.accept().await.unwrap().0);
        let serve = async || {
            let mut socket = accept().await;
            serve_request(&mut socket, "").await;
            socket
        };
        // Closing a socket with unread data resets the connection.
        let reset = async |socket: BufStream<TcpStream>| socket.get_ref().readable().await.unwrap();

        let (_, first) = tokio::join!(send("GET"), serve());
        let (succeeded, second) = tokio::join!(send("GET"), async {
            reset(first).await;
            serve().await
        });
        assert!(succeeded);
        assert!(!tokio::join!(send("POST"), reset(second)).0);

        let (_, third) = tokio::join!(send("GET"), serve());
        let reset_twice = async {
            reset(third).await;
            reset(accept().await).await;
        };
        assert!(!tokio::join!(send("GET"), reset_twice).0);
    }
}
