//! Publishing Kubernetes events.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder};
use tracing::{info, warn};

use super::MANAGER;
use crate::format::sanitize_text;
use crate::rescale::{PendingEvent, Severity};

/// The API server rejects a longer message.
const MAX_MESSAGE_BYTES: usize = 1024;

/// Logs the event too. A failure is only logged: no decision depends on an event.
pub async fn publish_event(client: &Client, regarding: &ObjectReference, event: PendingEvent) {
    let PendingEvent { severity, reason, message } = event;
    let message = sanitize_text(&message, MAX_MESSAGE_BYTES);
    let type_ = match severity {
        Severity::Normal => {
            info!(reason, "{message}");
            EventType::Normal
        }
        Severity::Warning => {
            warn!(reason, "{message}");
            EventType::Warning
        }
    };
    let (note, action) = (Some(message), "Autoscale".into());
    let event = Event { type_, reason: reason.into(), note, action, secondary: None };
    // A shared recorder would merge two rescales into one event with the first one's message.
    let recorder = Recorder::new(client.clone(), MANAGER.into());
    if let Err(error) = recorder.publish(&event, regarding).await {
        warn!(%error, "cannot publish an event");
    }
}
