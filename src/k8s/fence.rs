//! Write fencing: each of the controller's clients checks that this process is the leader.
//!
//! A fence is open until a deadline on the monotonic clock, which each renewal of the Lease
//! extends. So a process that was suspended or partitioned stops writing without being notified.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use http::Method;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("this instance of Tidemark does not hold its Lease")]
pub struct Fenced;

/// Initially closed. Clones share the deadline.
#[derive(Clone, Default)]
pub struct Fence(watch::Sender<Option<Instant>>);

impl Fence {
    pub fn open_until(&self, deadline: Instant) {
        self.0.send_replace(Some(deadline));
    }

    pub fn close(&self) {
        self.0.send_replace(None);
    }

    pub fn is_open(&self) -> bool {
        self.0.borrow().is_some_and(|deadline| Instant::now() < deadline)
    }

    pub async fn wait_until_open(&self) {
        let mut changes = self.0.subscribe();
        while !self.is_open() && changes.changed().await.is_ok() {}
    }

    async fn wait_until_closed(&self) {
        let mut changes = self.0.subscribe();
        loop {
            let Some(deadline) = *changes.borrow_and_update() else { return };
            if timeout_at(deadline, changes.changed()).await.is_err() {
                return;
            }
        }
    }

    /// Always runs a read. A write starts only while the fence is open, and is cancelled when it
    /// closes.
    pub async fn guard_request<T>(
        &self,
        method: &Method,
        request: impl Future<Output = T>,
    ) -> Result<T, Fenced> {
        let (mut request, mut closed) = (pin!(request), pin!(self.wait_until_closed()));
        // Check the clock before each poll of `request`. In a process that has just resumed, a
        // socket can be ready before the timer has fired.
        poll_fn(|context| {
            if !method.is_safe() && (!self.is_open() || closed.as_mut().poll(context).is_ready()) {
                return Poll::Ready(Err(Fenced));
            }
            request.as_mut().poll(context).map(Ok)
        })
        .await
    }

    /// Applies this fence to every request of `client`, including retries.
    pub fn wrap_client(&self, client: kube::Client) -> kube::Client {
        let (fence, namespace) = (self.clone(), client.default_namespace().to_owned());
        let send = move |request: http::Request<kube::client::Body>| {
            let (fence, client, method) = (fence.clone(), client.clone(), request.method().clone());
            async move {
                Ok::<_, tower::BoxError>(fence.guard_request(&method, client.send(request)).await??)
            }
        };
        kube::Client::new(tower::service_fn(send), namespace)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::time::Duration;

    use k8s_openapi::api::core::v1::ConfigMap;
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn build_open_fence(seconds: u32) -> Fence {
        let fence = Fence::default();
        fence.open_until(Instant::now() + seconds * SECOND);
        fence
    }

    #[tokio::test(start_paused = true)]
    async fn an_in_flight_write_is_cancelled_unless_the_lease_is_renewed() {
        let write = || sleep(15 * SECOND);
        assert_eq!(build_open_fence(10).guard_request(&Method::PUT, write()).await, Err(Fenced));

        let fence = build_open_fence(10);
        let renew = async {
            sleep(8 * SECOND).await;
            fence.open_until(Instant::now() + 10 * SECOND);
        };
        assert_eq!(tokio::join!(fence.guard_request(&Method::PUT, write()), renew).0, Ok(()));

        let fence = build_open_fence(100);
        let close = async { fence.close() };
        assert_eq!(tokio::join!(fence.guard_request(&Method::PUT, write()), close).0, Err(Fenced));
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_deadline_a_client_sends_reads_and_no_writes() {
        let sent = Arc::new(AtomicU32::new(0));
        let count = sent.clone();
        let server = tower::service_fn(move |_| {
            count.fetch_add(1, Ordering::Relaxed);
            let body = kube::client::Body::from(b"{}".to_vec());
            async { Ok::<_, tower::BoxError>(http::Response::new(body)) }
        });
        let client = build_open_fence(10).wrap_client(kube::Client::new(server, "default"));
        let api = kube::Api::<ConfigMap>::default_namespaced(client);
        let (params, map) = Default::default();
        api.create(&params, &map).await.unwrap();

        sleep(10 * SECOND).await;
        let error = api.create(&params, &map).await.unwrap_err();
        assert!(error.to_string().contains("does not hold its Lease"), "{error}");
        assert!(api.delete("map", &Default::default()).await.is_err());
        api.get("map").await.unwrap();
        assert_eq!(sent.load(Ordering::Relaxed), 2);
    }
}
