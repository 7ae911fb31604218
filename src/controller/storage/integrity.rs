//! Invalid stored state: a resource that does not decode, or a status with impossible values.

use crate::api::{ScaleDownStatus, StreamJob, StreamJobStatus};
use crate::format::{convert_to_seconds, round_to_timestamp};
use crate::rescale::Mode;
use crate::rescale::RescaleOrigin;
use crate::rescale::verification::MAX_CLOCK_SKEW;
use crate::rescale::verification::VerificationStage;
use crate::scaling::{Hold, ParallelismMap, Reason, Seconds};

/// The hold of a job whose spec or status must not be modified.
pub fn find_unreadable_hold(job: &StreamJob) -> Option<Hold> {
    let Some(cause) = job.status.as_ref().and_then(|status| status.unreadable.as_ref()) else {
        let cause = job.spec.unreadable.as_ref()?;
        return Some(Hold::new(
            Reason::InvalidTarget,
            format!("The spec cannot be read: {cause}."),
        ));
    };
    let message = format!(
        "The status cannot be read, so it is kept and the job keeps its parallelism: {cause}. Run the \
         version that wrote it, or remove the status."
    );
    Some(Hold::new(Reason::StatusUnreadable, message))
}

/// Restarts from the running parallelism with no scale-down window open, as on a change to auto.
fn reset_rescale_state(status: &mut StreamJobStatus) {
    status.mode = Some(Mode::Advise.to_string());
    (status.rescale, status.verification) = (None, None);
    status.compared_parallelism.clear();
}

/// Drops invalid values, which can only delay a scale-down. Returns their descriptions.
pub fn repair_status(status: &mut StreamJobStatus, now: Seconds) -> Vec<String> {
    let mut dropped = Vec::new();
    for vertex in &mut status.vertices {
        if vertex.scale_down.take_if(|window| !is_valid_window(window, now)).is_some() {
            dropped.push(format!("the scale-down window of {}", vertex.id));
        }
    }
    let request = status.rescale.as_mut().and_then(|rescale| rescale.request.as_mut());
    for (name, at) in [
        ("lastScaleDownAt", status.last_scale_down_at.as_mut()),
        ("rescale.request.at", request.map(|request| &mut request.at)),
    ] {
        if let Some(at) = at.filter(|at| convert_to_seconds(**at) > now + MAX_CLOCK_SKEW) {
            *at = round_to_timestamp(now);
            dropped.push(name.into());
        }
    }
    let runnable = |parallelism: &ParallelismMap| {
        !parallelism.is_empty() && parallelism.values().all(|&subtask_count| subtask_count > 0)
    };
    let rescale = status.rescale.as_ref().is_none_or(|rescale| {
        runnable(&rescale.to) && RescaleOrigin::parse_name(&rescale.cause).is_some()
    });
    let verification = status.verification.as_ref().is_none_or(|verification| {
        runnable(&verification.good)
            && verification.good.keys().eq(verification.tried.keys())
            && verification.stage.parse::<VerificationStage>().is_ok()
            && verification.deadline_seconds > 0.0
            && verification.down_seconds
                <= (now - convert_to_seconds(verification.asked_at)).max(0.0) + MAX_CLOCK_SKEW
    });
    if !(rescale && verification) {
        reset_rescale_state(status);
        dropped.push("the rescale in progress".into());
    }
    dropped
}

fn is_valid_window(window: &ScaleDownStatus, now: Seconds) -> bool {
    let (triggered, observed) =
        (convert_to_seconds(window.triggered_at), convert_to_seconds(window.observed_at));
    // Time is counted by the job's clock, which may run slightly faster than the controller's.
    let age = 1.01 * (observed - triggered) + MAX_CLOCK_SKEW;
    (1..window.from).contains(&window.target)
        && triggered.max(observed) <= now + MAX_CLOCK_SKEW
        && (0.0..=age).contains(&window.counted_seconds)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::VertexStatus;
    use crate::controller::storage::status_codec::encode_window;
    use crate::scaling::WindowState;

    const NOW: Seconds = 1_800_000_000.0;

    #[test]
    fn an_invalid_scale_down_window_is_dropped() {
        let (triggered_at, observed_at) = (NOW - 1000.0, NOW - 100.0);
        let valid = WindowState { from: 8, triggered_at, target: 5, counted: 900.0, observed_at };
        for (window, kept) in [
            (valid.clone(), true),
            (WindowState { target: 0, ..valid }, false),
            (WindowState { target: 8, ..valid }, false),
            (WindowState { counted: 3600.0, ..valid }, false),
            (WindowState { counted: -1.0, ..valid }, false),
            (WindowState { observed_at: NOW + 3600.0, ..valid }, false),
            (WindowState { triggered_at: NOW + 3600.0, counted: 0.0, ..valid }, false),
        ] {
            let scale_down = Some(encode_window(&window, NOW));
            let vertices = vec![VertexStatus { scale_down, ..Default::default() }];
            let mut status = StreamJobStatus { vertices, ..Default::default() };
            let is_unchanged = repair_status(&mut status, NOW).is_empty();
            assert_eq!(
                (is_unchanged, status.vertices[0].scale_down.is_some()),
                (kept, kept),
                "{window:?}"
            );
        }
    }

    fn build_rescaling_status(to: u32) -> StreamJobStatus {
        let (at, parallelism) = (round_to_timestamp(NOW), json!({"a": to}));
        let status = json!({
            "mode": "auto",
            "restartBudgetFullAt": at,
            "avoided": {"until": at, "rollbacks": 1},
            "rescale": {
                "cause": "ScaleDown", "message": "", "to": parallelism, "attempts": 1,
                "checkpointWantedSince": at, "checkpointAskedAt": at,
                "request": {"at": at, "from": parallelism},
            },
        });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn a_rescale_to_zero_is_dropped_and_the_running_parallelism_adopted() {
        assert!(repair_status(&mut build_rescaling_status(2), NOW).is_empty());
        let mut status = build_rescaling_status(0);
        assert_eq!(repair_status(&mut status, NOW), ["the rescale in progress"]);
        assert_eq!((status.rescale, status.mode.as_deref()), (None, Some("advise")));
    }

    #[test]
    fn every_stored_deadline_shifts_with_the_clock() {
        let mut status = build_rescaling_status(2);
        let mut state = super::super::status_codec::decode_state(&status);
        state.shift_times(86_400.0);
        super::super::status_codec::encode_state(&state, &mut status);
        status.format_version = None;
        let (before, after) =
            (round_to_timestamp(NOW).to_string(), round_to_timestamp(NOW + 86_400.0).to_string());
        let expected = json!(build_rescaling_status(2)).to_string().replace(&before, &after);
        assert_eq!(json!(status).to_string(), expected);
    }
}
