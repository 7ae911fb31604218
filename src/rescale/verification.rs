//! Whether a job is healthy at its new parallelism, and avoiding one at which it was not.
//!
//! A verification runs on the time that the caller measures between polls, so neither a jump of
//! the clock nor a downtime of the controller shortens it.

use crate::memory::MemoryChanges;
use crate::scaling::{Graph, ParallelismMap, Policy, Seconds, VertexRule};

/// Restarts at the new parallelism that make a crash loop.
const CRASH_LOOP_RESTARTS: u32 = 3;
/// The bytes a second at which a slot is taken to restore: well below what object stores give.
const RESTORE_RATE: f64 = 5e6;
/// Each rollback in a row doubles the time for which a change is avoided, this many times at most.
const MAX_DOUBLINGS: u32 = 5;

/// How far the clocks of two nodes, or of a job and a node, may be apart.
pub const MAX_CLOCK_SKEW: Seconds = 60.0;

/// What users may choose about rollbacks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RollbackConfig {
    /// Whether a failed verification causes a rollback. A manual rollback is always allowed.
    pub enabled: bool,
    /// How long a job without state may be down after a rescale.
    pub deadline: Seconds,
    pub avoid_for: Seconds,
}

/// The last rescale that was asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Verification {
    /// Only identifies the rescale. No time is measured from it.
    pub asked_at: Seconds,
    /// The parallelism to roll back to.
    pub good: ParallelismMap,
    pub tried: ParallelismMap,
    /// The memory settings that changed along with it.
    pub memory: MemoryChanges,
    pub stage: VerificationStage,
    /// How long the job may be down continuously.
    pub deadline: Seconds,
    /// How long it has been.
    pub down_seconds: Seconds,
    pub restarts: u32,
    /// Flink's root exception, once the rescale has been rolled back for a failure.
    pub exception: Option<String>,
    pub progress: VerificationProgress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum VerificationStage {
    Verifying,
    Verified,
    RolledBack,
}

/// What is not stored. Losing it only prolongs a verification.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VerificationProgress {
    /// The parallelism and the run at which all tasks last ran.
    up: Option<(ParallelismMap, Option<u64>)>,
    was_down: bool,
    steady_seconds: Seconds,
    /// Unset until the first poll in this process.
    restarts: Option<RestartCounter>,
}

/// Counts the restarts that were failures, and not rescales.
#[derive(Clone, Debug, Default, PartialEq)]
struct RestartCounter {
    /// The last reading of Flink's `numRestarts`.
    metric: Option<u32>,
    /// Its increase during the verification, and how much of that is due to rescales.
    reported: u32,
    rescales: u32,
    /// New runs that polls saw. A JobManager that crashes shows only here, as its metric resets.
    observed: u32,
}

impl RestartCounter {
    fn starting_at(failures: u32, metric: Option<u32>) -> Self {
        Self { metric, reported: failures, rescales: 0, observed: failures }
    }

    /// Returns the increase since the last reading. A lower value is a new JobManager's.
    fn read_metric(&mut self, value: Option<u32>) -> u32 {
        let Some(value) = value else { return 0 };
        self.metric.replace(value).map_or(0, |last| value.checked_sub(last).unwrap_or(value))
    }

    /// The requested rescale is subtracted from the start, because the metric may show it before
    /// the new parallelism does.
    fn count_failures(&self) -> u32 {
        self.reported.saturating_sub(self.rescales.max(1)).max(self.observed)
    }
}

/// A job as one poll found it.
#[derive(Clone, Debug, PartialEq)]
pub enum JobHealth {
    /// All tasks run. The run is unknown until there are metrics.
    Up { parallelism: ParallelismMap, run: Option<u64> },
    /// Restarting, waiting for slots, or failed.
    Down,
    /// Not observable, which is no evidence of a failure.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum VerificationFailure {
    #[error("The job restarted {0} times at its new parallelism.")]
    CrashLoop(u32),
    #[error("The job was not running {0:.0} s after its rescale.")]
    Down(Seconds),
    #[error("A rollback was asked for by hand.")]
    ByHand,
}

/// How long a job may be down: `base`, and the time to restore `state_bytes` on `slots`.
pub fn compute_deadline(base: Seconds, state_bytes: u64, slots: u32) -> Seconds {
    base + state_bytes as f64 / f64::from(slots.max(1)) / RESTORE_RATE
}

/// How long a job must run without a restart for its parallelism to be verified.
fn compute_probation(policy: &Policy) -> Seconds {
    (2.0 * policy.stabilization_interval).max(10.0 * policy.poll_interval)
}

impl Verification {
    /// A parallelism whose own verification is young, or has had restarts, is no rollback target.
    pub fn begin(
        earlier: Option<&Self>,
        (running, tried): (&ParallelismMap, &ParallelismMap),
        deadline: Seconds,
        policy: &Policy,
        now: Seconds,
    ) -> Self {
        let unproven = earlier.filter(|earlier| {
            earlier.stage == VerificationStage::Verifying
                && earlier.good.keys().eq(running.keys())
                && earlier.good != *tried
                && (earlier.restarts > 0
                    || earlier.progress.steady_seconds < compute_probation(policy) / 2.0)
        });
        Self {
            asked_at: now,
            good: unproven.map_or(running, |earlier| &earlier.good).clone(),
            tried: tried.clone(),
            memory: unproven.map(|earlier| earlier.memory.clone()).unwrap_or_default(),
            stage: VerificationStage::Verifying,
            deadline,
            down_seconds: 0.0,
            restarts: 0,
            exception: None,
            progress: VerificationProgress::default(),
        }
    }

    /// Sets Flink's `numRestarts` as it was before the request.
    pub fn set_restart_baseline(&mut self, restart_count: Option<u32>) {
        self.progress.restarts = Some(RestartCounter::starting_at(0, restart_count));
    }

    /// Adds settings that change. Each goes back to the value that it had first.
    pub fn add_memory_changes(&mut self, changes: &MemoryChanges) {
        for (field, change) in changes {
            self.memory.entry(field.clone()).or_insert(change.clone()).to = change.to.clone();
        }
    }

    /// Whether there is nothing left to verify or to undo: the job has other vertices now, or the
    /// rescale was withdrawn.
    pub fn is_void(&self, health: &JobHealth, spec: &ParallelismMap) -> bool {
        let JobHealth::Up { parallelism, .. } = health else { return false };
        let withdrawn = self.stage == VerificationStage::Verifying
            && *parallelism == self.good
            && spec == parallelism;
        (withdrawn && self.memory.is_empty()) || !parallelism.keys().eq(self.good.keys())
    }

    /// Records a poll that came `elapsed` after the last. `restart_count` is Flink's `numRestarts`.
    pub fn record_poll(
        &mut self,
        health: &JobHealth,
        restart_count: Option<u32>,
        elapsed: Seconds,
        policy: &Policy,
    ) {
        if self.stage != VerificationStage::Verifying {
            return;
        }
        let progress = &mut self.progress;
        let counter = progress
            .restarts
            .get_or_insert_with(|| RestartCounter::starting_at(self.restarts, None));
        let increase = counter.read_metric(restart_count);
        let (parallelism, run) = match health {
            JobHealth::Unknown => return,
            JobHealth::Down => {
                counter.reported = counter.reported.saturating_add(increase);
                self.restarts = counter.count_failures();
                self.down_seconds += if progress.was_down { elapsed } else { 0.0 };
                (progress.was_down, progress.steady_seconds) = (true, 0.0);
                return;
            }
            JobHealth::Up { parallelism, run } => (parallelism, *run),
        };
        let was_down = std::mem::take(&mut progress.was_down);
        let was_rescaled =
            *parallelism != *progress.up.as_ref().map_or(&self.good, |(before, _)| before);
        // A restart that changes the parallelism is the rescale itself, or slots that came or went.
        let before =
            progress.up.take().filter(|(before, _)| before == parallelism).map(|(_, run)| run);
        let restarted = before.is_some_and(|before| {
            was_down || before.zip(run).is_some_and(|(before, run)| before != run)
        });
        let same_run = before.filter(|_| !restarted);
        progress.steady_seconds =
            if same_run.is_some() { progress.steady_seconds + elapsed } else { 0.0 };
        progress.up = Some((parallelism.clone(), run.or(same_run.flatten())));
        self.down_seconds = 0.0;
        counter.rescales += u32::from(was_rescaled);
        if *parallelism != self.good || !self.memory.is_empty() {
            // While slots still arrive, the job may rescale several times between two polls.
            let is_growing = was_rescaled && *parallelism != self.tried;
            let increase = if is_growing { increase.min(1) } else { increase };
            counter.reported = counter.reported.saturating_add(increase);
            counter.observed = counter.observed.saturating_add(restarted.into());
        }
        self.restarts = counter.count_failures();
        if progress.steady_seconds >= compute_probation(policy) {
            (self.restarts, *counter) = (0, RestartCounter::starting_at(0, counter.metric));
            match *parallelism == self.tried {
                true => self.stage = VerificationStage::Verified,
                // The rest of its slots may come at any time, and the verification goes on until then.
                false => (self.good, self.memory) = (parallelism.clone(), MemoryChanges::new()),
            }
        }
    }

    pub fn find_failure(&self) -> Option<VerificationFailure> {
        match self.stage {
            VerificationStage::Verifying if self.restarts >= CRASH_LOOP_RESTARTS => {
                Some(VerificationFailure::CrashLoop(self.restarts))
            }
            VerificationStage::Verifying if self.down_seconds >= self.deadline => {
                Some(VerificationFailure::Down(self.deadline))
            }
            _ => None,
        }
    }

    /// Ends the verification, and returns what to avoid for `duration`, or longer if `earlier` failed too.
    pub fn mark_rolled_back(
        &mut self,
        earlier: Option<&AvoidedRange>,
        duration: Seconds,
        now: Seconds,
    ) -> AvoidedRange {
        self.stage = VerificationStage::RolledBack;
        let rollbacks = earlier.map_or(0, |earlier| earlier.rollbacks);
        let mut avoided = AvoidedRange {
            until: now + duration * f64::from(1 << rollbacks.min(MAX_DOUBLINGS)),
            rollbacks: rollbacks.saturating_add(1),
            ..earlier.filter(|earlier| now < earlier.until).cloned().unwrap_or_default()
        };
        avoided.memory |= !self.memory.is_empty();
        for (id, &good) in &self.good {
            match self.tried.get(id) {
                Some(&tried) if tried > good => avoided.above.insert(id.clone(), good),
                Some(&tried) if tried < good => avoided.below.insert(id.clone(), good),
                _ => None,
            };
        }
        avoided
    }
}

/// The direction of a failed rescale. Values in between are avoided as well: trying them one by
/// one would be a loop of failures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AvoidedRange {
    /// Vertices that do not grow above this parallelism.
    pub above: ParallelismMap,
    /// Vertices that do not shrink below this one.
    pub below: ParallelismMap,
    /// Memory settings were rolled back too.
    pub memory: bool,
    pub until: Seconds,
    /// Since a rescale was last verified.
    pub rollbacks: u32,
}

impl AvoidedRange {
    /// Rules that narrow the range between the user's `min` and `max`.
    pub fn build_rules(&self, graph: &Graph, now: Seconds) -> Vec<VertexRule> {
        let rules = graph.vertices().iter().filter(|_| now < self.until).map(|vertex| VertexRule {
            pattern: vertex.id.clone(),
            rollback_min: self.below.get(&vertex.id).copied(),
            rollback_max: self.above.get(&vertex.id).copied(),
            ..VertexRule::default()
        });
        rules.filter(|rule| rule.rollback_min.or(rule.rollback_max).is_some()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_map(a: u32) -> ParallelismMap {
        [("a".into(), a)].into()
    }

    fn report_up(parallelism: u32, run: u64) -> JobHealth {
        JobHealth::Up { parallelism: build_map(parallelism), run: Some(run) }
    }

    fn get_policy() -> Policy {
        crate::settings::Settings::default().policy
    }

    fn begin_verification(earlier: Option<&Verification>, from: u32, to: u32) -> Verification {
        Verification::begin(earlier, (&build_map(from), &build_map(to)), 600.0, &get_policy(), 0.0)
    }

    /// From 2 to 8, polled once a minute.
    fn observe_polls(polls: impl IntoIterator<Item = JobHealth>) -> Verification {
        let mut verification = begin_verification(None, 2, 8);
        polls
            .into_iter()
            .for_each(|health| verification.record_poll(&health, None, 60.0, &get_policy()));
        verification
    }

    #[test]
    fn a_parallelism_is_verified_after_ten_minutes_in_one_run() {
        assert_eq!(observe_polls(vec![report_up(8, 1); 10]).stage, VerificationStage::Verifying);
        assert_eq!(observe_polls(vec![report_up(8, 1); 11]).stage, VerificationStage::Verified);
        let one_restart = [vec![report_up(8, 1); 9], vec![report_up(8, 2); 9]].concat();
        assert_eq!(observe_polls(one_restart).stage, VerificationStage::Verifying);
    }

    #[test]
    fn a_crash_loop_shows_in_new_runs_or_in_gaps_and_each_restart_counts_once() {
        let starting = || JobHealth::Up { parallelism: build_map(8), run: None };
        assert_eq!(observe_polls((1..=3).map(|run| report_up(8, run))).find_failure(), None);
        assert_eq!(
            observe_polls((1..=4).map(|run| report_up(8, run))).find_failure(),
            Some(VerificationFailure::CrashLoop(3))
        );
        let seen_down = (1..=4).flat_map(|run| [JobHealth::Down, starting(), report_up(8, run)]);
        assert_eq!(
            observe_polls(seen_down).find_failure(),
            Some(VerificationFailure::CrashLoop(3))
        );
    }

    /// From 2 to 8 with `numRestarts` at 40, and then these polls with their `numRestarts`.
    fn count_restarts(polls: &[(JobHealth, u32)]) -> Vec<u32> {
        let mut verification = begin_verification(None, 2, 8);
        verification.set_restart_baseline(Some(40));
        let observe = |(health, restart_count): &(JobHealth, u32)| {
            verification.record_poll(health, Some(*restart_count), 3.0, &get_policy());
            verification.restarts
        };
        polls.iter().map(observe).collect()
    }

    #[test]
    fn restarts_between_polls_count_even_if_the_job_is_never_seen_running() {
        let down = [41, 43, 44, 172].map(|restart_count| (JobHealth::Down, restart_count));
        assert_eq!(count_restarts(&down), [0, 2, 3, 131]);
        assert_eq!(count_restarts(&[(report_up(8, 1), 41), (report_up(8, 2), 44)]), [0, 3]);
        // After a redeploy, the metric starts again.
        assert_eq!(count_restarts(&[(report_up(8, 1), 0), (JobHealth::Down, 5)]), [0, 4]);
    }

    #[test]
    fn rescales_and_failures_at_the_old_parallelism_are_not_counted() {
        let polls = [
            (report_up(2, 1), 45),
            (report_up(3, 2), 46),
            (report_up(6, 3), 49),
            (report_up(7, 4), 49),
            (report_up(7, 4), 50),
        ];
        assert_eq!(count_restarts(&polls), [0; 5]);
    }

    #[test]
    fn slots_that_arrive_one_by_one_are_no_crash_loop() {
        let verification =
            observe_polls((3..=8).flat_map(|parallelism| {
                [JobHealth::Down, report_up(parallelism, parallelism.into())]
            }));
        assert_eq!(verification.restarts, 0);
    }

    #[test]
    fn a_job_short_of_slots_is_not_rolled_back_and_the_parallelism_that_it_got_becomes_good() {
        let verification = observe_polls(vec![report_up(5, 1); 1000]);
        assert_eq!(
            (verification.find_failure(), verification.stage, verification.good),
            (None, VerificationStage::Verifying, build_map(5))
        );
    }

    #[test]
    fn only_time_that_the_job_is_seen_down_counts_towards_the_deadline() {
        assert_eq!(observe_polls(vec![JobHealth::Down; 10]).find_failure(), None);
        assert_eq!(
            observe_polls(vec![JobHealth::Down; 11]).find_failure(),
            Some(VerificationFailure::Down(600.0))
        );
        let unseen = [vec![JobHealth::Down], vec![JobHealth::Unknown; 1000], vec![JobHealth::Down]];
        assert_eq!(observe_polls(unseen.concat()).find_failure(), None);
    }

    #[test]
    fn the_deadline_grows_with_the_state_that_each_slot_restores() {
        assert_eq!(compute_deadline(600.0, 0, 10), 600.0);
        assert_eq!(compute_deadline(600.0, 100_000_000_000, 10), 2600.0);
    }

    #[test]
    fn a_failure_after_the_verification_causes_no_rollback() {
        let verification =
            observe_polls([vec![report_up(8, 1); 11], vec![JobHealth::Down; 100]].concat());
        assert_eq!(verification.find_failure(), None);
    }

    #[test]
    fn a_second_rescale_goes_back_past_a_first_that_is_unproven() {
        assert_eq!(
            begin_verification(Some(&observe_polls(vec![report_up(8, 1); 2])), 8, 9).good,
            build_map(2)
        );
        assert_eq!(
            begin_verification(Some(&observe_polls(vec![report_up(8, 1); 7])), 8, 9).good,
            build_map(8)
        );
    }

    #[test]
    fn a_verification_is_void_once_it_is_withdrawn_or_the_job_is_another() {
        let verification = observe_polls([]);
        assert!(!verification.is_void(&report_up(2, 1), &build_map(8)));
        assert!(verification.is_void(&report_up(2, 1), &build_map(2)));
        let other = JobHealth::Up { parallelism: [("b".into(), 8)].into(), run: None };
        assert!(verification.is_void(&other, &build_map(8)));
    }

    #[test]
    fn each_rollback_in_a_row_is_remembered_twice_as_long() {
        let first = begin_verification(None, 2, 8).mark_rolled_back(None, 100.0, 0.0);
        assert_eq!((&first.above, first.below.len(), first.until), (&build_map(2), 0, 100.0));
        let second = begin_verification(None, 2, 1).mark_rolled_back(Some(&first), 100.0, 500.0);
        assert_eq!((second.above.len(), &second.below, second.until), (0, &build_map(2), 700.0));
    }
}
