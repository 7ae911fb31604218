//! Converting the core's state to and from status.

use crate::api::{
    AvoidedStatus, RequestStatus, RescaleStatus, ScaleDownStatus, StreamJobStatus,
    VerificationStatus,
};
use crate::api::{FormerVertex, STATUS_FORMAT};
use crate::format::{convert_to_seconds, round_to_timestamp};
use crate::rescale::Mode;
use crate::rescale::guards::CheckpointWait;
use crate::rescale::verification::{AvoidedRange, Verification};
use crate::rescale::{PendingRescale, RescaleOrigin, RescaleRequest, RescaleState};
use crate::scaling::VertexIdentity;
use crate::scaling::{ScaleDownWindows, Seconds, WindowState};

pub fn decode_windows(status: &StreamJobStatus) -> ScaleDownWindows {
    let open = status.vertices.iter().filter_map(|vertex| {
        let stored = vertex.scale_down.as_ref()?;
        let window = WindowState {
            from: stored.from,
            triggered_at: convert_to_seconds(stored.triggered_at),
            target: stored.target,
            counted: stored.counted_seconds,
            observed_at: convert_to_seconds(stored.observed_at),
        };
        Some((vertex.id.clone(), window))
    });
    ScaleDownWindows {
        open: open.collect(),
        last_scale_down_at: status.last_scale_down_at.map(convert_to_seconds),
    }
}

pub fn encode_window(window: &WindowState, not_before: Seconds) -> Box<ScaleDownStatus> {
    Box::new(ScaleDownStatus {
        triggered_at: round_to_timestamp(window.triggered_at),
        not_before: round_to_timestamp(not_before),
        target: window.target,
        from: window.from,
        counted_seconds: (window.counted * 1000.0).floor() / 1000.0,
        observed_at: round_to_timestamp(window.observed_at),
    })
}

/// Decodes a status that [`repair_status`](super::integrity::repair_status) has validated.
pub fn decode_state(status: &StreamJobStatus) -> RescaleState {
    let former_vertices = status.former_vertices.iter().cloned();
    RescaleState {
        mode: status.mode.as_ref().map(|mode| mode.parse().unwrap_or(Mode::Advise)),
        route: status.route.as_ref().and_then(|route| route.parse().ok()),
        compared: status.compared_parallelism.clone(),
        pending: status.rescale.as_deref().cloned().and_then(decode_rescale),
        verification: decode_verification(status),
        avoided: status.avoided.clone().map(Into::into),
        budget_full_at: status.restart_budget_full_at.map(convert_to_seconds),
        former_vertices: former_vertices
            .map(|FormerVertex { id, name, topics }| VertexIdentity { id, name, topics })
            .collect(),
        restart_time: status.restart_seconds,
    }
}

/// `restartSeconds` is set from the evaluation instead.
pub fn encode_state(state: &RescaleState, status: &mut StreamJobStatus) {
    let former_vertices = state.former_vertices.iter().cloned();
    status.format_version = Some(STATUS_FORMAT);
    status.mode = state.mode.map(|mode| mode.to_string());
    status.route = state.route.map(|route| route.to_string());
    status.compared_parallelism.clone_from(&state.compared);
    status.rescale = state.pending.clone().map(encode_rescale);
    status.verification = state.verification.as_ref().map(encode_verification);
    status.avoided = state.avoided.clone().map(Into::into);
    status.restart_budget_full_at = state.budget_full_at.map(round_to_timestamp);
    status.former_vertices = former_vertices
        .map(|VertexIdentity { id, name, topics }| FormerVertex { id, name, topics })
        .collect();
}

fn decode_rescale(stored: RescaleStatus) -> Option<PendingRescale> {
    let wait = stored.checkpoint_wanted_since.zip(stored.checkpoint_asked_at);
    Some(PendingRescale {
        origin: RescaleOrigin::parse_name(&stored.cause)?,
        message: stored.message,
        to: stored.to,
        replaces: stored.replaces,
        checkpoint: wait.map(|(since, asked_at)| CheckpointWait {
            since: convert_to_seconds(since),
            triggered_at: convert_to_seconds(asked_at),
        }),
        attempts: stored.attempts,
        request: stored.request.map(|request| RescaleRequest {
            at: convert_to_seconds(request.at),
            from: request.from,
            error: request.error,
        }),
    })
}

fn encode_rescale(pending: PendingRescale) -> Box<RescaleStatus> {
    Box::new(RescaleStatus {
        cause: pending.origin.to_string(),
        message: pending.message,
        to: pending.to,
        replaces: pending.replaces,
        checkpoint_wanted_since: pending.checkpoint.map(|wait| round_to_timestamp(wait.since)),
        checkpoint_asked_at: pending.checkpoint.map(|wait| round_to_timestamp(wait.triggered_at)),
        attempts: pending.attempts,
        request: pending.request.map(|request| RequestStatus {
            at: round_to_timestamp(request.at),
            from: request.from,
            error: request.error,
        }),
    })
}

fn decode_verification(status: &StreamJobStatus) -> Option<Verification> {
    let stored = status.verification.clone()?;
    Some(Verification {
        asked_at: convert_to_seconds(stored.asked_at),
        good: stored.good,
        tried: stored.tried,
        memory: stored.memory,
        stage: stored.stage.parse().ok()?,
        deadline: stored.deadline_seconds,
        down_seconds: stored.down_seconds,
        restarts: stored.restarts,
        exception: stored.exception,
        progress: Default::default(),
    })
}

fn encode_verification(verification: &Verification) -> Box<VerificationStatus> {
    Box::new(VerificationStatus {
        asked_at: round_to_timestamp(verification.asked_at),
        stage: verification.stage.to_string(),
        good: verification.good.clone(),
        tried: verification.tried.clone(),
        memory: verification.memory.clone(),
        deadline_seconds: verification.deadline,
        down_seconds: verification.down_seconds.floor(),
        restarts: verification.restarts,
        exception: verification.exception.clone(),
    })
}

impl From<AvoidedStatus> for AvoidedRange {
    fn from(AvoidedStatus { above, below, memory, until, rollbacks }: AvoidedStatus) -> Self {
        Self { above, below, memory, until: convert_to_seconds(until), rollbacks }
    }
}

impl From<AvoidedRange> for AvoidedStatus {
    fn from(AvoidedRange { above, below, memory, until, rollbacks }: AvoidedRange) -> Self {
        Self { above, below, memory, until: round_to_timestamp(until), rollbacks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::VertexStatus;
    use crate::scaling::ParallelismMap;

    #[test]
    fn scale_down_windows_and_a_pending_rescale_round_trip() {
        let build_parallelism = |parallelism| ParallelismMap::from([("a".into(), parallelism)]);
        let at = 1_800_000_000.25;
        let window = WindowState {
            from: 8,
            triggered_at: at,
            target: 5,
            counted: 7.5,
            observed_at: at + 9.0,
        };
        let pending = PendingRescale {
            origin: RescaleOrigin::Decided(crate::scaling::Cause::Backlog),
            message: "why".into(),
            to: build_parallelism(9),
            replaces: build_parallelism(5),
            checkpoint: Some(CheckpointWait { since: at + 1.0, triggered_at: at + 2.0 }),
            attempts: 2,
            request: Some(RescaleRequest {
                at,
                from: build_parallelism(8),
                error: Some("refused".into()),
            }),
        };
        let scale_down = Some(encode_window(&window, f64::INFINITY));
        let written = StreamJobStatus {
            vertices: vec![VertexStatus { id: "a".into(), scale_down, ..Default::default() }],
            last_scale_down_at: Some(round_to_timestamp(at)),
            rescale: Some(encode_rescale(pending.clone())),
            compared_parallelism: build_parallelism(8),
            ..Default::default()
        };
        let mut read = written.clone();
        read.pack();
        assert!(read.vertices.is_empty() && read.rescale.is_some());
        read.unpack();
        assert_eq!(read, written);

        let open = [("a".into(), window)].into();
        assert_eq!(decode_windows(&read), ScaleDownWindows { open, last_scale_down_at: Some(at) });
        let expected = RescaleState {
            compared: build_parallelism(8),
            pending: Some(pending),
            ..Default::default()
        };
        assert_eq!(decode_state(&read), expected);
    }

    #[test]
    fn a_released_status_round_trips_through_the_state() {
        let fixture = include_str!("../../../tests/fixtures/streamjob-status-v1.json");
        let mut released: StreamJobStatus = serde_json::from_str(fixture).unwrap();
        let causes = "Overloaded Backlog Forecast Event Limits ScaleDown ByHand Pin Restore Withdrawal Rollback Memory";
        let stages = ["Verifying", "Verified", "RolledBack"].iter().cycle();
        let modes =
            [("auto", "Overrides"), ("advise", "InPlace"), ("off", "InPlace")].iter().cycle();
        for ((cause, stage), (mode, route)) in causes.split(' ').zip(stages).zip(modes) {
            released.rescale.as_mut().unwrap().cause = cause.into();
            released.verification.as_mut().unwrap().stage = stage.to_string();
            (released.mode, released.route) = (Some(mode.to_string()), Some(route.to_string()));
            let mut encoded = released.clone();
            encode_state(&RescaleState::default(), &mut encoded);
            encode_state(&decode_state(&released), &mut encoded);
            assert_eq!(encoded, released);
        }
    }
}
