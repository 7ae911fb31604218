//! Scheduled load that the forecast cannot predict: a sale, a launch, a migration.

use super::Seconds;
use super::constraints::Constraints;
use super::policy::{Policy, VertexRule};

/// Jobs scale up over this many polls, so that a fleet does not restart all at once.
const SPREAD_POLLS: f64 = 90.0;
/// The last job has this many polls to spare, on top of its stabilization interval.
const SPARE_POLLS: f64 = 10.0;

#[derive(Clone, Debug, PartialEq)]
pub struct ScheduledEvent {
    pub from: Seconds,
    pub until: Seconds,
    /// The load will be this many times the usual.
    pub factor: Option<f64>,
    /// The vertices that match need at least this many subtasks.
    pub floor: Option<(String, u32)>,
}

impl ScheduledEvent {
    /// `stagger`, from 0 to 1, is the job's offset among the jobs that prepare for the same event.
    pub fn compute_preparation_time(&self, policy: &Policy, stagger: f64) -> Seconds {
        self.from
            - policy.stabilization_interval
            - (SPARE_POLLS + SPREAD_POLLS * stagger) * policy.poll_interval
    }

    /// Adds the event's rules and constraints that apply at `now`.
    ///
    /// A factor is provisioned before the event, and during it the parallelism is only retained.
    /// Applied during the event, it would multiply the load that it predicted.
    pub fn apply(
        &self,
        policy: &mut Policy,
        constraints: &mut Constraints,
        stagger: f64,
        now: Seconds,
    ) {
        if !(self.compute_preparation_time(policy, stagger)..self.until).contains(&now) {
            return;
        }
        if let Some((pattern, floor)) = self.floor.clone() {
            policy.rules.push(VertexRule { pattern, floor: Some(floor), ..VertexRule::default() });
        }
        if let Some(factor) = self.factor {
            constraints.keep_parallelism = true;
            if now < self.from && constraints.prepare_for.is_none_or(|(other, _)| factor > other) {
                constraints.prepare_for = Some((factor, self.until));
            }
        }
    }
}
