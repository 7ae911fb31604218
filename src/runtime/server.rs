//! `/healthz`, `/readyz` and `/metrics`.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Router, routing::get};
use http::{StatusCode, header};
use prometheus_client::encoding::text;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tracing::error;

use crate::controller::Controller;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the process is doing.
#[derive(Clone, Default)]
pub enum ProcessState {
    #[default]
    Starting,
    /// It has read the Lease, and could list what a leader watches.
    StandingBy,
    Leading(Arc<Controller>),
}

pub async fn serve(listener: TcpListener, state: watch::Receiver<ProcessState>) {
    // The process exits when one of its tasks ends, so any response proves health.
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(get_readiness))
        .route("/metrics", get(get_metrics))
        .with_state(state);
    if let Err(error) = axum::serve(listener, routes).await {
        error!(%error, "cannot serve health and metrics");
    }
}

async fn get_readiness(State(state): State<watch::Receiver<ProcessState>>) -> impl IntoResponse {
    match &*state.borrow() {
        ProcessState::StandingBy => (StatusCode::OK, "ok\n"),
        ProcessState::Leading(controller) if controller.services.caches.is_ready() => {
            (StatusCode::OK, "ok\n")
        }
        _ => (StatusCode::SERVICE_UNAVAILABLE, "resources are not listed yet; see the log\n"),
    }
}

async fn get_metrics(State(state): State<watch::Receiver<ProcessState>>) -> impl IntoResponse {
    let state = state.borrow().clone();
    let body = encode_metrics(&state).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    body.map(|body| ([(header::CONTENT_TYPE, OPEN_METRICS)], body))
}

/// All series but `tidemark_leader` belong to the leader term, and are removed with it.
fn encode_metrics(state: &ProcessState) -> Result<String, fmt::Error> {
    let is_leader =
        matches!(state, ProcessState::Leading(controller) if controller.fence.is_open());
    let mut registry = Registry::with_prefix("tidemark");
    let help = "1 while this instance holds its Lease";
    registry.register("leader", help, ConstGauge::new(i64::from(is_leader)));
    let mut body = String::new();
    text::encode_registry(&mut body, &registry)?;
    match state {
        ProcessState::Leading(controller) => controller.services.metrics.encode(&mut body)?,
        _ => text::encode_eof(&mut body)?,
    }
    Ok(body)
}
