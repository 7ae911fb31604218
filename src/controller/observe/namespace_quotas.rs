//! Listing a namespace's ResourceQuotas. An empty list is cached for all of its jobs.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Api, Client};
use tokio::time::Instant;

use crate::k8s::lock;
use crate::rescale::ReconcileError;
use crate::scaling::Seconds;

/// How long an empty list is cached, unless the poll interval is shorter.
const CACHE_TTL: Seconds = 10.0;

/// When each namespace was found to have no quota. Usage changes with every rescale, so an existing
/// quota is never cached.
#[derive(Default)]
pub struct NamespaceQuotas(Mutex<HashMap<String, Instant>>);

impl NamespaceQuotas {
    pub async fn list(
        &self,
        client: &Client,
        namespace: &str,
        poll_interval: Seconds,
    ) -> Result<Vec<ResourceQuota>, ReconcileError> {
        let (requested_at, ttl) =
            (Instant::now(), Duration::from_secs_f64(poll_interval.min(CACHE_TTL)));
        if lock(&self.0).get(namespace).is_some_and(|at| at.elapsed() < ttl) {
            return Ok(Vec::new());
        }
        let quotas = Api::namespaced(client.clone(), namespace).list(&Default::default()).await;
        let quotas = quotas.map_err(ReconcileError::kubernetes("list ResourceQuotas"))?.items;
        let mut empty_namespaces = lock(&self.0);
        // Evicts before the map grows, so that deleted namespaces do not accumulate.
        if empty_namespaces.len() == empty_namespaces.capacity() {
            empty_namespaces.retain(|_, at| at.elapsed().as_secs_f64() < CACHE_TTL);
        }
        match quotas.is_empty() {
            true => empty_namespaces.insert(namespace.into(), requested_at),
            false => empty_namespaces.remove(namespace),
        };
        Ok(quotas)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_an_empty_quota_list_is_cached_and_it_expires() {
        static LIST_COUNT: AtomicU32 = AtomicU32::new(0);
        let server = tower::service_fn(|request: http::Request<_>| async move {
            LIST_COUNT.fetch_add(1, Ordering::Relaxed);
            let items = if request.uri().path().contains("limited") { "{}" } else { "" };
            let list = format!(r#"{{"metadata": {{}}, "items": [{items}]}}"#).into_bytes();
            Ok::<_, tower::BoxError>(http::Response::new(kube::client::Body::from(list)))
        });
        let (client, quotas) = (Client::new(server, "default"), NamespaceQuotas::default());
        let list = async |namespace| {
            let found = quotas.list(&client, namespace, 60.0).await.unwrap();
            (found.len(), LIST_COUNT.load(Ordering::Relaxed))
        };
        assert_eq!([list("free").await, list("free").await], [(0, 1), (0, 1)]);
        assert_eq!([list("limited").await, list("limited").await], [(1, 2), (1, 3)]);
        tokio::time::sleep(Duration::from_secs_f64(CACHE_TTL)).await;
        assert_eq!(list("free").await, (0, 4));
    }
}
