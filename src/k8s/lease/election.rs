//! The leader election algorithm. It does no I/O, and the caller supplies the time.
//!
//! The timestamps in a Lease are never read, so clocks need not be synchronized. A holder stops
//! writing two thirds of the duration after it *sent* its last renewal. Other candidates wait a
//! whole duration after *observing* that renewal. The remaining third covers in-flight requests.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// The fields of a Lease that the election uses.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseRecord {
    /// Changes with each write.
    pub version: String,
    /// `None` once it has been released.
    pub holder: Option<String>,
    /// The holder's duration, which may differ from this candidate's.
    pub duration: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ElectionAction {
    /// No other candidate has been the leader since this one's last write.
    Renew,
    /// Another candidate may have been the leader since then.
    Acquire,
    /// `lease`, this installation's or another's, may have an active holder.
    StandBy { lease: String },
}

pub struct Election {
    identity: String,
    lease: String,
    /// Each Lease as last observed, and until when its holder may write. Initially `None`.
    observed: Option<BTreeMap<String, (Option<LeaseRecord>, Instant)>>,
}

impl Election {
    /// `identity` must be unique to this process, including among earlier processes.
    pub fn new(identity: String, lease: String) -> Self {
        Self { identity, lease, observed: None }
    }

    /// `leases` are this candidate's, if it exists, and any to yield to, all read before `now`.
    pub fn next_action(
        &mut self,
        leases: &BTreeMap<String, LeaseRecord>,
        now: Instant,
    ) -> ElectionAction {
        let is_first_observation = self.observed.is_none();
        let observed = self.observed.get_or_insert_default();
        for (name, (record, busy_until)) in observed.iter_mut() {
            // Its holder may not know yet that it was deleted.
            if let Some(deleted) = record.take_if(|_| !leases.contains_key(name)) {
                *busy_until = now + deleted.duration;
            }
        }
        for (name, record) in leases {
            if observed.get(name).is_some_and(|(known, _)| known.as_ref() == Some(record)) {
                continue;
            }
            // Another installation's newly released Lease is about to be acquired by its standby.
            let is_free = record.holder.is_none() && (is_first_observation || *name == self.lease);
            let busy_until = if is_free { now } else { now + record.duration };
            observed.insert(name.clone(), (Some(record.clone()), busy_until));
        }

        let holder = leases.get(&self.lease).and_then(|record| record.holder.as_ref());
        let is_holder = holder == Some(&self.identity);
        let mut busy = observed.iter().filter(|(_, (_, until))| now < *until).map(|(name, _)| name);
        match busy.find(|name| !(is_holder && **name == self.lease)) {
            Some(lease) => ElectionAction::StandBy { lease: lease.clone() },
            None if is_holder => ElectionAction::Renew,
            None => ElectionAction::Acquire,
        }
    }
}

/// The time until which a holder may write, after a successful renewal sent at `sent`.
pub fn compute_write_deadline(sent: Instant, duration: Duration) -> Instant {
    sent + duration * 2 / 3
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    /// A time in seconds, and the name, version and holder of each Lease observed then.
    type LeaseObservation<'a> = (u64, &'a [(&'a str, u32, &'a str)]);

    /// The actions of the candidate `me`, whose Lease is `ours`.
    fn run_steps(observations: &[LeaseObservation]) -> Vec<String> {
        let (mut election, start) = (Election::new("me".into(), "ours".into()), Instant::now());
        let observe = |&(second, leases): &LeaseObservation| {
            let leases = leases.iter().map(|&(name, version, holder)| {
                let holder = (!holder.is_empty()).then(|| holder.into());
                (
                    name.into(),
                    LeaseRecord { version: version.to_string(), holder, duration: DURATION },
                )
            });
            match election.next_action(&leases.collect(), start + Duration::from_secs(second)) {
                ElectionAction::StandBy { lease } => lease,
                other => format!("{other:?}"),
            }
        };
        observations.iter().map(observe).collect()
    }

    #[test]
    fn a_lease_is_acquired_after_it_is_unchanged_for_its_duration() {
        let [first, renewed] = [1, 2].map(|version| [("ours", version, "other")]);
        let observations = [(0, &first[..]), (14, &renewed), (28, &renewed), (29, &renewed)];
        assert_eq!(run_steps(&observations), ["ours", "ours", "ours", "Acquire"]);
    }

    #[test]
    fn a_new_or_released_lease_is_acquired_immediately_and_a_deleted_one_is_not() {
        assert_eq!(run_steps(&[(0, &[])]), ["Acquire"]);
        let held = &[("ours", 1, "other")][..];
        assert_eq!(run_steps(&[(0, held), (1, &[("ours", 2, "")])]), ["ours", "Acquire"]);
        assert_eq!(
            run_steps(&[(0, held), (9, &[]), (23, &[]), (24, &[])])[2..],
            ["ours", "Acquire"]
        );
    }

    #[test]
    fn a_term_continues_after_any_pause_unless_the_holder_changed() {
        let held = &[("ours", 1, "me")][..];
        assert_eq!(run_steps(&[(0, held), (500, held)]), ["Renew", "Renew"]);
        assert_eq!(run_steps(&[(0, held), (500, &[("ours", 9, "")])]), ["Renew", "Acquire"]);
        assert_eq!(run_steps(&[(0, held), (500, &[("ours", 9, "other")])]), ["Renew", "ours"]);
    }

    #[test]
    fn a_candidate_yields_to_another_installation_even_during_its_failover() {
        let ours = ("ours", 1, "me");
        let (held, released) = ([ours, ("rival", 1, "pod")], [ours, ("rival", 2, "")]);
        let observations = [(0, &[ours][..]), (1, &held), (2, &released), (17, &released)];
        assert_eq!(run_steps(&observations), ["Renew", "rival", "rival", "Renew"]);
        assert_eq!(run_steps(&[(0, &[("rival", 2, "")])]), ["Acquire"]);
    }

    struct SimulatedCandidate {
        election: Election,
        /// The clock's arbitrary origin, and its rate as a percentage of real time.
        clock: (Instant, u32),
        /// The version that it read, and when it sent its write.
        sent: Option<(Option<String>, Instant)>,
        deadline: Option<Instant>,
    }

    proptest! {
        /// Each step is a pause, and then one candidate's read, or the arrival of its write.
        #[test]
        fn at_most_one_candidate_may_write_at_a_time(
            clocks in prop::array::uniform3((0..100_000u64, 85..115u32)),
            steps in prop::collection::vec((0..3usize, 0..9_000u64, prop::bool::weighted(0.2)), 200),
        ) {
            let mut candidates = [0, 1, 2].map(|index| SimulatedCandidate {
                election: Election::new(index.to_string(), "ours".into()),
                clock: (Instant::now() + Duration::from_secs(clocks[index].0), clocks[index].1),
                sent: None,
                deadline: None,
            });
            let (mut leases, mut elapsed) = (BTreeMap::<String, LeaseRecord>::new(), Duration::ZERO);
            for (step, (index, pause, is_response_lost)) in steps.into_iter().enumerate() {
                elapsed += Duration::from_millis(pause);
                let now = |candidate: &SimulatedCandidate| candidate.clock.0 + elapsed * candidate.clock.1 / 100;
                let candidate = &mut candidates[index];
                let version = leases.get("ours").map(|record| record.version.clone());
                match candidate.sent.take() {
                    None => match candidate.election.next_action(&leases, now(candidate)) {
                        ElectionAction::StandBy { .. } => {}
                        _ => candidate.sent = Some((version, now(candidate))),
                    },
                    Some((read, sent)) if read == version => {
                        let (version, holder) = (step.to_string(), Some(index.to_string()));
                        leases.insert("ours".into(), LeaseRecord { version, holder, duration: DURATION });
                        if !is_response_lost {
                            candidate.deadline = Some(compute_write_deadline(sent, DURATION));
                        }
                    }
                    Some(_) => {}
                }
                let writers = candidates.iter().filter(|c| c.deadline.is_some_and(|at| now(c) < at));
                prop_assert!(writers.count() <= 1);
            }
        }
    }
}
