//! One job's status and events, and when they are written.

use std::time::Duration;

use kube::api::{PatchParams, TypeMeta};
use kube::{Client, Resource, ResourceExt};
use serde::Serialize;
use tracing::{debug, warn};

use super::events::EventDeduplicator;
use super::metrics::{ControllerMetrics, PolledJob};
use super::status::{self, MAX_MESSAGE_LENGTH, StatusDigest};
use crate::api::{Advice, LastRescale, StreamJob, StreamJobStatus, build_apply_patch};
use crate::controller::fleet::pacing::Stagger;
use crate::controller::fleet::watch::{Caches, SpecFingerprint};
use crate::controller::observe::memory::adviser::MemoryAdviceKind;
use crate::controller::storage::{integrity, status_codec};
use crate::flink_operator::target;
use crate::format::{convert_to_seconds, round_to_timestamp, sanitize_text};
use crate::k8s::backoff::WriteFailure;
use crate::k8s::stream_job::get_stream_job_api;
use crate::k8s::{MANAGER, describe_api_error, publish_event};
use crate::rescale::{Mode, PendingEvent, PollProgress, RescaleState, compute_rescale_timeout};
use crate::scaling::{Decision, Hold, Policy, Reason, ScaleDownWindows, Seconds};

pub struct StatusWriter {
    /// May be newer than the stored status, and is packed between polls. No decision reads it.
    pub status: StreamJobStatus,
    /// Published at the end of the poll.
    pub events: Vec<PendingEvent>,
    deduplicator: EventDeduplicator,
    written: LastWrite,
    failure: Option<Box<WriteFailure>>,
    /// Set while the stored status is unreadable and must be preserved: whether that was reported.
    foreign_status: Option<bool>,
}

struct LastWrite {
    status: StatusDigest,
    windows: ScaleDownWindows,
    /// The spec that the conditions refer to. `None` for a status of an earlier process.
    fingerprint: Option<SpecFingerprint>,
}

#[derive(Clone, Copy)]
pub struct ReportClients<'a> {
    pub client: &'a Client,
    pub metrics: &'a ControllerMetrics,
    pub caches: &'a Caches,
}

#[derive(Debug, Serialize)]
struct StatusPatch<'a> {
    #[serde(flatten)]
    types: TypeMeta,
    metadata: StatusOwner<'a>,
    status: &'a StreamJobStatus,
}

#[derive(Debug, Serialize)]
struct StatusOwner<'a> {
    name: &'a str,
    uid: Option<&'a str>,
}

impl StatusWriter {
    /// Decodes the stored status, and drops its invalid values.
    pub fn restore(object: &StreamJob, now: Seconds) -> (Self, RescaleState, ScaleDownWindows) {
        let mut status = object.status.clone().unwrap_or_default();
        status.unpack();
        let written = LastWrite {
            status: StatusDigest::new(&status),
            windows: status_codec::decode_windows(&status),
            fingerprint: None,
        };
        let dropped = integrity::repair_status(&mut status, now).join(", ");
        let repaired = (!dropped.is_empty()).then(|| {
            let message = format!("Status had invalid values. Dropped {dropped}.");
            PendingEvent::warning("StatusRepaired", message)
        });
        let (state, windows) =
            (status_codec::decode_state(&status), status_codec::decode_windows(&status));
        let deduplicator = EventDeduplicator::new(status::get_reported_hold(&status));
        let events = Vec::from_iter(repaired);
        (
            Self { status, events, deduplicator, written, failure: None, foreign_status: None },
            state,
            windows,
        )
    }

    /// Whether the last poll found a status that it could not read.
    pub fn has_foreign_status(&self) -> bool {
        self.foreign_status.is_some()
    }

    pub fn set_memory_advice(&mut self, advice: Vec<(MemoryAdviceKind, Advice)>, now: Seconds) {
        let new_advice = status::replace_advice(&mut self.status.memory, advice);
        let events = new_advice.into_iter().map(|(kind, message)| match kind {
            MemoryAdviceKind::OrcFits => PendingEvent::normal(kind.into(), message),
            _ => PendingEvent::warning(kind.into(), message),
        });
        self.add_rate_limited_events(events, now);
    }

    /// Stores a poll's progress immediately. Returns the updated StreamJob.
    pub async fn persist_progress(
        &mut self,
        object: &StreamJob,
        progress: PollProgress<'_>,
        policy: &Policy,
        clients: ReportClients<'_>,
        now: Seconds,
    ) -> kube::Result<StreamJob> {
        self.update_status(progress, Some(policy), now);
        self.write_status(object, progress.autoscaler.get_windows(), clients).await
    }

    /// Reports the hold that ended a poll in status, events and metrics. `policy` is the job's, if
    /// its settings are valid. Otherwise `fleet_policy` sets the write interval.
    pub async fn report_outcome(
        &mut self,
        object: &StreamJob,
        (hold, progress): (&Hold, PollProgress<'_>),
        (policy, fleet_policy): (Option<&Policy>, &Policy),
        clients: ReportClients<'_>,
        (duration, now): (Duration, Seconds),
    ) {
        debug!(reason = <&str>::from(hold.reason), "{}", sanitize_text(&hold.message, 512));
        let evaluation = progress.report.evaluation.as_ref();
        if hold.reason == Reason::StatusUnreadable {
            self.report_foreign_status(object, hold, clients, now).await;
        } else {
            self.status.observed_generation = object.metadata.generation;
            self.status.target = target::describe_target(&object.spec.flink);
            self.update_status(progress, policy, now);
            let is_auto = progress.state.mode == Some(Mode::Auto);
            status::set_conditions(&mut self.status, hold, evaluation.is_some(), is_auto, now);

            let policy = policy.unwrap_or(fleet_policy);
            let is_edited = Some(SpecFingerprint::new(object)) != self.written.fingerprint;
            let advised = match evaluation.map(|evaluation| &evaluation.decision) {
                Some(Decision::Rescale(rescale)) => &rescale.parallelism[..],
                _ => &[],
            };
            let is_lagging = evaluation.is_some_and(|evaluation| evaluation.lagging);
            self.events.extend(self.deduplicator.report_hold(hold, advised, is_edited, now));
            self.events.extend(self.deduplicator.report_long_hold(hold, now));
            self.events.extend(self.deduplicator.report_blocked_scale_up(
                hold,
                is_lagging,
                compute_rescale_timeout(policy),
                now,
            ));
            self.write_if_changed(object, progress.autoscaler.get_windows(), policy, clients, now)
                .await;
        }
        clients.metrics.record_poll(
            &PolledJob { object, status: &self.status, evaluation },
            hold.reason,
            duration,
        );
    }

    pub async fn publish_events(&mut self, object: &StreamJob, client: &Client) {
        for event in std::mem::take(&mut self.events) {
            publish_event(client, &object.object_ref(&()), event).await;
        }
    }

    /// At shutdown: stores the unwritten progress of scale-down windows.
    pub async fn flush(
        &mut self,
        object: &StreamJob,
        windows: ScaleDownWindows,
        clients: ReportClients<'_>,
    ) {
        if self.foreign_status.is_none() && windows != self.written.windows {
            self.status.unpack();
            status::set_windows(&mut self.status, &windows, None);
            if let Err(error) = self.write_status(object, windows, clients).await {
                warn!(job = object.name_any(), %error, "cannot write status");
            }
        }
    }

    pub fn update_status(&mut self, progress: PollProgress, policy: Option<&Policy>, now: Seconds) {
        let (report, evaluation) = (progress.report, progress.report.evaluation.as_ref());
        if let Some(evaluation) = evaluation {
            let findings = status::set_findings(&mut self.status, evaluation);
            self.add_rate_limited_events(findings, now);
            let unmatched = &evaluation.unmatched_rules;
            if !unmatched.is_empty() && *unmatched != self.status.unmatched_rules {
                let message = format!("No vertex matches {}.", unmatched.join(", "));
                self.events.push(PendingEvent::warning("UnmatchedRule", message));
            }
        }
        let status = &mut self.status;
        status::set_measurements(status, evaluation);
        status.recommended_slots = report.recommended_slots;
        let gap =
            policy.filter(|_| evaluation.is_none()).map(|policy| (policy.scale_down_interval, now));
        status::set_windows(status, &progress.autoscaler.get_windows(), gap);
        status.observed_at = Some(round_to_timestamp(now));
        if let Some(confirmed) = report.confirmed.last() {
            status.last_rescale = Some(LastRescale {
                at: round_to_timestamp(confirmed.at.floor()),
                cause: confirmed.origin.to_string(),
                message: sanitize_text(&confirmed.message, MAX_MESSAGE_LENGTH),
            });
        }
        status_codec::encode_state(progress.state, status);
    }

    /// For advice that may flap with the load.
    fn add_rate_limited_events(
        &mut self,
        events: impl IntoIterator<Item = PendingEvent>,
        now: Seconds,
    ) {
        self.events
            .extend(events.into_iter().filter(|event| self.deduplicator.is_due(event.reason, now)));
    }

    /// Writes only the `Ready` condition, as another field manager, to preserve the other fields.
    async fn report_foreign_status(
        &mut self,
        object: &StreamJob,
        hold: &Hold,
        clients: ReportClients<'_>,
        now: Seconds,
    ) {
        self.events.extend(self.deduplicator.report_hold(hold, &[], false, now));
        self.events.extend(self.deduplicator.report_long_hold(hold, now));
        if self.foreign_status != Some(true) {
            let mut status = StreamJobStatus::default();
            status::set_conditions(&mut status, hold, false, false, now);
            status.conditions.truncate(1);
            let written = apply_status(object, &status, "tidemark-bystander", clients).await;
            let written = written.inspect_err(|error| warn!(%error, "cannot write status"));
            self.foreign_status = Some(written.is_ok());
        }
    }

    async fn write_if_changed(
        &mut self,
        object: &StreamJob,
        windows: ScaleDownWindows,
        policy: &Policy,
        clients: ReportClients<'_>,
        now: Seconds,
    ) {
        let (written, fingerprint) = (&self.written, Some(SpecFingerprint::new(object)));
        let age = now - written.status.observed_at.map_or(0.0, convert_to_seconds);
        let stagger = Stagger::from_uid(object.metadata.uid.as_deref().unwrap_or_default());
        let is_due = age.abs() >= stagger.compute_refresh_interval(policy.poll_interval)
            || fingerprint != written.fingerprint;
        let must_write = written.status.differs_from(&self.status)
            || windows.needs_write(&written.windows, policy)
            || (is_due && !written.status.has_same_measurements(&self.status));
        if !must_write {
            self.written.fingerprint = fingerprint;
        } else if self.failure.as_ref().is_none_or(|failure| failure.is_retry_due(now)) {
            match self.write_status(object, windows, clients).await {
                Ok(_) => self.written.fingerprint = fingerprint,
                Err(error) if clients.caches.contains_job(object) => {
                    self.record_failure(&error, now)
                }
                Err(_) => {}
            }
        }
    }

    fn record_failure(&mut self, error: &kube::Error, now: Seconds) {
        warn!(%error, "cannot write status");
        let cause = describe_api_error(error);
        // One failure may be a restart of the API server.
        if self.failure.is_some() {
            let message = format!("Cannot write status, so the job is not rescaled: {cause}");
            self.add_rate_limited_events([PendingEvent::warning("StatusNotStored", message)], now);
        }
        WriteFailure::record(&mut self.failure, cause, now);
    }

    async fn write_status(
        &mut self,
        object: &StreamJob,
        windows: ScaleDownWindows,
        clients: ReportClients<'_>,
    ) -> kube::Result<StreamJob> {
        let stored = apply_status(object, &self.status, MANAGER, clients).await?;
        (self.failure, self.written.windows) = (None, windows);
        self.written.status = StatusDigest::new(&self.status);
        Ok(stored)
    }
}

async fn apply_status(
    object: &StreamJob,
    status: &StreamJobStatus,
    manager: &str,
    clients: ReportClients<'_>,
) -> kube::Result<StreamJob> {
    let name = object.name_any();
    let metadata = StatusOwner { name: &name, uid: object.metadata.uid.as_deref() };
    let patch = build_apply_patch(&StatusPatch {
        types: TypeMeta::resource::<StreamJob>(),
        metadata,
        status,
    })?;
    let params = PatchParams::apply(manager).force();
    let stored =
        get_stream_job_api(clients.client, object).patch_status(&name, &params, &patch).await?;
    clients.metrics.status_writes.inc();
    Ok(stored.0.into())
}
