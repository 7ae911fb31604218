//! Applying `spec.interventions` to a poll.

use crate::api::{KnownEvent, StreamJob};
use crate::controller::hash::hash_to_fraction;
use crate::format::{convert_to_seconds, round_to_timestamp};
use crate::scaling::{Constraints, Seconds};
use crate::scaling::{Hold, Policy, Reason, ScheduledEvent, VertexRule};

/// Adds the job's pins and known events to its policy. Returns a hold if it is paused.
pub fn apply_interventions(
    job: &StreamJob,
    policy: &mut Policy,
    constraints: &mut Constraints,
    now: Seconds,
) -> Option<Hold> {
    let active = job.spec.interventions.filter_active(round_to_timestamp(now));
    let pins = active.pins.into_iter().map(|(pattern, pin)| VertexRule {
        pattern,
        pin: Some(pin.parallelism),
        ..VertexRule::default()
    });
    policy.rules.extend(pins);
    for KnownEvent { from, until, factor, at_least, vertex } in active.events.into_values() {
        let floor = at_least.map(|parallelism| (vertex.unwrap_or_else(|| "*".into()), parallelism));
        let event = ScheduledEvent {
            from: convert_to_seconds(from),
            until: convert_to_seconds(until),
            factor,
            floor,
        };
        event.apply(policy, constraints, hash_to_fraction(&job.metadata.uid), now);
    }
    let until =
        active.pause?.until.map_or("`tidemark resume`".into(), |until| format!("{until:.0}"));
    Some(Hold::new(Reason::Paused, format!("The job is paused until {until}.")))
}
