//! How often one job may restart, and how many jobs may restart together.
//!
//! Both budgets keep a share back for what is more urgent, so a scale-up that cannot wait never
//! finds them spent by scale-downs.

use std::collections::{BTreeSet, HashMap};

use super::origin::RescaleOrigin;
use crate::scaling::{Cause, Policy, Seconds};

/// How long a restart counts against the fleet.
const FLEET_BUDGET_PERIOD: Seconds = 60.0;
/// A job that waits for the fleet must ask this often.
pub const QUEUE_POLL_INTERVAL: Seconds = 30.0;
/// After this it leaves the queue, so that one which hangs or is deleted blocks no other.
const QUEUE_TIMEOUT: Seconds = 3.0 * QUEUE_POLL_INTERVAL;

/// Most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The job is falling behind, or is about to.
    Urgent,
    Planned,
    ScaleDown,
}

impl Urgency {
    /// `None` for a restart that no budget limits. `grows` says that some vertex does.
    pub fn classify(origin: RescaleOrigin, grows: bool, lagging: bool) -> Option<Self> {
        use RescaleOrigin::*;
        Some(match origin {
            ByHand | Pin | Rollback => return None,
            Memory => Self::Urgent,
            Decided(Cause::ScaleDown) => Self::ScaleDown,
            _ if !grows => Self::ScaleDown,
            Decided(Cause::Forecast | Cause::Event | Cause::Limits) if !lagging => Self::Planned,
            _ => Self::Urgent,
        })
    }

    /// How much of a budget may be in use for a restart of this urgency to be refused.
    fn compute_share(self, budget: usize) -> usize {
        let quarters = match self {
            Self::Urgent => 4,
            Self::Planned => 3,
            Self::ScaleDown => 1,
        };
        (budget * quarters / 4).max(1)
    }
}

/// A bucket of restarts for one job. All its state is the time at which it will be full again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JobBudget {
    /// Zero is no limit.
    pub restarts: u32,
    /// The time in which one comes back. Unset, it follows `stabilization.interval` and `poll.interval`.
    pub refill: Option<Seconds>,
}

impl JobBudget {
    /// When the bucket will be full after one more restart, or else how long that must wait.
    pub fn spend_restart(
        self,
        full_at: Option<Seconds>,
        urgency: Urgency,
        policy: &Policy,
        now: Seconds,
    ) -> Result<Seconds, Seconds> {
        if self.restarts == 0 {
            return Ok(now);
        }
        let default_refill = (2.0 * policy.stabilization_interval).max(3.0 * policy.poll_interval);
        let refill = self.refill.unwrap_or(default_refill);
        let deficit = full_at.map_or(0.0, |at| at - now).max(0.0);
        // A job's scale-downs have their own cool-down, and need no smaller share than this.
        let share = urgency.min(Urgency::Planned).compute_share(self.restarts as usize);
        let wait = deficit - (share - 1) as f64 * refill;
        if wait > 0.0 { Err(wait) } else { Ok(now + deficit + refill) }
    }
}

/// How many of a fleet's `jobs` may restart in a minute, unless that is set.
pub fn compute_default_fleet_limit(jobs: usize) -> usize {
    (jobs / 50).max(20)
}

/// Urgency, then order of arrival.
type QueuePriority = (Urgency, u64);

/// The jobs that restarted in the last minute, and those that wait to. Give it a monotonic clock.
#[derive(Debug, Default)]
pub struct FleetBudget {
    admitted: HashMap<String, Seconds>,
    /// With when each last asked.
    waiting: HashMap<String, (QueuePriority, Seconds)>,
    queue: BTreeSet<QueuePriority>,
    arrivals: u64,
    swept_at: Seconds,
}

impl FleetBudget {
    /// Whether `job` may restart now. If not it stays queued for as long as it keeps asking.
    pub fn try_admit(&mut self, job: &str, urgency: Urgency, limit: usize, now: Seconds) -> bool {
        self.remove_expired(now);
        let arrival = self.waiting.get(job).map(|((_, arrival), _)| *arrival);
        self.leave_queue(job);
        self.arrivals += 1;
        let priority = (urgency, arrival.unwrap_or(self.arrivals));
        let available = urgency.compute_share(limit).saturating_sub(self.admitted.len());
        // The budget counts jobs: one that restarts again within the minute is still one.
        if self.admitted.contains_key(job)
            || self.queue.range(..priority).take(available).count() < available
        {
            self.admitted.entry(job.into()).or_insert(now);
            return true;
        }
        self.queue.insert(priority);
        self.waiting.insert(job.into(), (priority, now));
        false
    }

    /// Dequeues a job that no longer wants to restart.
    pub fn leave_queue(&mut self, job: &str) {
        if let Some((priority, _)) = self.waiting.remove(job) {
            self.queue.remove(&priority);
        }
    }

    pub fn get_waiting_count(&self) -> usize {
        self.queue.len()
    }

    /// Once a second at most, or a long queue would cost its square.
    fn remove_expired(&mut self, now: Seconds) {
        if now - self.swept_at < 1.0 {
            return;
        }
        self.swept_at = now;
        self.admitted.retain(|_, at| now - *at < FLEET_BUDGET_PERIOD);
        for (_, (priority, _)) in self.waiting.extract_if(|_, (_, at)| now - *at >= QUEUE_TIMEOUT) {
            self.queue.remove(&priority);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rescale::budget::Urgency::{Planned, ScaleDown, Urgent};
    use crate::settings::Settings;

    /// When each job is admitted, if it wants to restart from the given second on.
    fn simulate_admissions(jobs: &[(Urgency, u32)]) -> Vec<u32> {
        let (mut budget, limit) = (FleetBudget::default(), compute_default_fleet_limit(jobs.len()));
        let (mut admitted, every) = (vec![None; jobs.len()], QUEUE_POLL_INTERVAL as usize);
        let mut now = 0;
        while admitted.contains(&None) {
            for job in (now as usize % every..jobs.len()).step_by(every) {
                let (urgency, from) = jobs[job];
                if admitted[job].is_none()
                    && now >= from
                    && budget.try_admit(&job.to_string(), urgency, limit, now.into())
                {
                    admitted[job] = Some(now);
                }
            }
            now += 1;
            assert!(now < 86_400, "some job starves");
        }
        admitted.into_iter().flatten().collect()
    }

    fn count_max_per_minute(times: &[u32]) -> usize {
        let from = |start: &u32| times.iter().filter(|t| (*start..start + 60).contains(t)).count();
        times.iter().map(from).max().unwrap()
    }

    #[test]
    fn a_thousand_idle_jobs_shrink_five_a_minute_and_a_thousand_flooded_grow_twenty() {
        let shrinking = simulate_admissions(&[(ScaleDown, 0); 1000]);
        assert_eq!(count_max_per_minute(&shrinking), 5);
        let growing = simulate_admissions(&[(Urgent, 0); 1000]);
        assert_eq!(count_max_per_minute(&growing), 20);
        assert!(growing.iter().all(|&at| at < 75 * 60));
    }

    #[test]
    fn an_urgent_scale_up_does_not_wait_behind_a_thousand_others() {
        for majority in [ScaleDown, Planned] {
            let mut jobs = vec![(majority, 0); 1000];
            jobs[500] = (Urgent, 600);
            assert!(simulate_admissions(&jobs)[500] < 600 + QUEUE_POLL_INTERVAL as u32);
        }
    }

    #[test]
    fn after_an_outage_the_lagging_go_first_then_the_planned_then_the_rest() {
        let urgency = |job: usize| [ScaleDown, Planned, Urgent][job / 7 % 3];
        let times = simulate_admissions(&Vec::from_iter((0..1000).map(|job| (urgency(job), 0))));
        // In the first round of asking, the queue is still forming.
        let of = |expected| {
            let of_kind = (0..1000).filter(move |&job| urgency(job) == expected);
            of_kind.map(|job| times[job]).filter(|&at| at >= 60)
        };
        assert!(of(Urgent).max().unwrap() < of(Planned).min().unwrap() + 60);
        assert!(of(Planned).max().unwrap() < of(ScaleDown).min().unwrap() + 60);
    }

    #[test]
    fn a_job_that_stops_asking_leaves_the_queue() {
        let mut budget = FleetBudget::default();
        let mut admit = |job, urgency, now| budget.try_admit(job, urgency, 1, now);
        assert!(admit("first", Urgent, 0.0) && !admit("gone", Urgent, 1.0));
        assert!(!admit("patient", ScaleDown, 70.0));
        assert!(admit("patient", ScaleDown, 100.0));
    }

    /// Of restarts requested `every` so many seconds for an hour, how many the defaults allow.
    fn count_allowed(policy: &Policy, urgency: Urgency, every: usize) -> (usize, Option<Seconds>) {
        let (budget, mut fleet) =
            (Settings::default().rescale.restart_budget, FleetBudget::default());
        let mut full_at = None;
        let allowed = (0..3600).step_by(every).map(f64::from).filter(|&now| {
            let spent = budget.spend_restart(full_at, urgency, policy, now).ok();
            full_at = spent.or(full_at);
            spent.is_some() && fleet.try_admit("only", urgency, compute_default_fleet_limit(1), now)
        });
        (allowed.count(), full_at)
    }

    #[test]
    fn a_job_that_always_asks_gets_six_restarts_and_then_one_in_ten_minutes() {
        assert_eq!(count_allowed(&Settings::default().policy, Urgent, 60).0, 6 + 5);
    }

    #[test]
    fn planned_restarts_leave_a_job_some_for_when_it_lags() {
        let Settings { policy, rescale, .. } = Settings::default();
        let restart_budget = rescale.restart_budget;
        let (_, full_at) = count_allowed(&policy, Planned, 60);
        assert!(restart_budget.spend_restart(full_at, Planned, &policy, 3540.0).is_err());
        assert!(restart_budget.spend_restart(full_at, Urgent, &policy, 3540.0).is_ok());
    }

    #[test]
    fn a_job_with_one_second_polls_is_not_held_back() {
        let policy =
            Policy { poll_interval: 1.0, stabilization_interval: 3.0, ..Policy::default() };
        assert_eq!(count_allowed(&policy, ScaleDown, 6).0, 600);
    }

    #[test]
    fn what_a_person_or_a_rollback_asks_for_has_no_budget() {
        let decided = RescaleOrigin::Decided;
        for (origin, grows, lagging, expected) in [
            (RescaleOrigin::ByHand, true, false, None),
            (RescaleOrigin::Rollback, false, false, None),
            (RescaleOrigin::Restore, true, false, Some(Urgent)),
            (decided(Cause::Backlog), true, false, Some(Urgent)),
            (decided(Cause::Forecast), true, false, Some(Planned)),
            (decided(Cause::Forecast), true, true, Some(Urgent)),
            (decided(Cause::ScaleDown), true, true, Some(ScaleDown)),
        ] {
            assert_eq!(Urgency::classify(origin, grows, lagging), expected, "{origin}");
        }
    }
}
