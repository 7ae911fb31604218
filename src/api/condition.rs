//! Kubernetes' conditions.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// Keeps the transition time of the `previous` condition that has the same type and status.
pub fn build_condition(
    previous: &[Condition],
    (kind, is_true): (&str, bool),
    (reason, message): (&str, String),
    observed_generation: Option<i64>,
    now: Timestamp,
) -> Condition {
    let status = if is_true { "True" } else { "False" };
    let unchanged = previous.iter().find(|old| old.type_ == kind && old.status == status);
    let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation,
        last_transition_time: unchanged.map_or(now, |old| old.last_transition_time.clone()),
    }
}
