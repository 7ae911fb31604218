//! The scale-down window's rules, the guards, pins, budgets and rollback, as Flink sees them while
//! everything else goes wrong. Any write may be lost, conflict, or be the process's last.

use proptest::prelude::*;

use super::harness::{CHECKPOINT_INTERVAL, ControllerProcess, Environment, PollTrace, WriteFault};
use crate::rescale::budget::JobBudget;
use crate::rescale::{Action, Freeze, RescaleOrigin};
use crate::scaling::tests::harness::{EXACT_SETTINGS, MINUTE, TestHarness, build_vertex};
use crate::scaling::tests::window_properties::build_seeded_config;
use crate::scaling::{Seconds, ShipStrategy, VertexRule, check_parallelism, exceeds_parallelism};

const INTERVAL: Seconds = 20.0 * MINUTE;
/// A load that lasts this many polls cannot hide in a gap.
const MIN_PEAK_POLLS: usize = 13;
/// Polls between a request and the restart, at most.
const MAX_FLINK_DELAY: usize = 2;
const BUDGET: JobBudget = JobBudget { restarts: 2, refill: Some(15.0 * MINUTE) };
/// The index of the vertex that is pinned, and that crash-loops at [`FATAL_PARALLELISM`] or above.
const FRAGILE_VERTEX: usize = 3;
const FATAL_PARALLELISM: u32 = 15;
/// Polls in a row without a fault within which a crash loop must end, and a pin take effect.
const MAX_REACTION_POLLS: usize = 12;

/// A number is a duration in polls, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Write(WriteFault),
    /// The leader is suspended, and resumes after the standby has taken over.
    Stall(u8),
    /// Flink does not answer, and the job is nearly at capacity meanwhile.
    Gap(u8),
    /// The job restarts by itself, and its counters with it.
    Failover,
    /// The leader's clock jumps by this many minutes.
    ClockJump(i16),
    FailingCheckpoints(u8),
    Freeze(Freeze, u8),
    /// With the pinned parallelism.
    Pin(u8, u32),
}

fn generate_fault() -> impl Strategy<Value = Fault> {
    prop_oneof![
        200 => Just(Fault::None),
        4 => (0..4_u8).prop_map(|index| Fault::Write(WriteFault::Crash(index))),
        8 => (0..4_u8).prop_map(|index| Fault::Write(WriteFault::Refused(index))),
        4 => (0..4_u8).prop_map(|index| Fault::Write(WriteFault::Unanswered(index))),
        4 => Just(Fault::Write(WriteFault::Conflict)),
        1 => (1..15_u8).prop_map(Fault::Stall),
        3 => (1..18_u8).prop_map(Fault::Gap),
        1 => Just(Fault::Failover),
        1 => (-90..90_i16).prop_map(Fault::ClockJump),
        2 => (1..30_u8).prop_map(Fault::FailingCheckpoints),
        1 => (1..20_u8).prop_map(|polls| Fault::Freeze(Freeze::All, polls)),
        1 => (1..30_u8).prop_map(|polls| Fault::Freeze(Freeze::ScaleDowns, polls)),
        2 => (1..40_u8, 1..FATAL_PARALLELISM).prop_map(|(polls, parallelism)| Fault::Pin(polls, parallelism)),
    ]
}

/// What really happened to the job.
struct Oracle {
    do_clocks_agree: bool,
    rates: Vec<f64>,
    changed_at: Vec<Seconds>,
    lowered_at: Seconds,
    /// Of the last request that reached Flink.
    origin: Option<RescaleOrigin>,
    /// When each restart that the budget limits was first requested.
    charged_at: Vec<Seconds>,
}

impl Oracle {
    /// Checks a poll against the state of the environment that it acted in.
    fn check_poll(
        &mut self,
        trace: &PollTrace,
        environment: &Environment,
    ) -> Result<(), TestCaseError> {
        for (index, action) in trace.actions.iter().enumerate() {
            if matches!(action, Action::PatchSpec(_) | Action::RequestRescale { .. }) {
                prop_assert_eq!(trace.actions[..index].last(), Some(&Action::PersistState));
            }
        }
        let Some(pending) = trace.requested_with.as_ref().and_then(|state| state.pending.as_ref())
        else {
            return Ok(());
        };
        self.origin = Some(pending.origin);
        let running = environment.job.build_graph().get_parallelism_map();
        if pending.to == running {
            return Ok(());
        }
        prop_assert_ne!(environment.freeze, Freeze::All);
        if pending.origin == RescaleOrigin::Rollback {
            return Ok(());
        }
        prop_assert!(
            environment.freeze == Freeze::None || !exceeds_parallelism(&running, &pending.to)
        );
        let age = environment.checkpoint_age.unwrap_or(Seconds::INFINITY);
        let now = environment.job.now;
        let is_cleared = pending.checkpoint.is_some_and(|wait| {
            let has_waited = now - wait.since >= environment.config.checkpoint_wait;
            wait.triggered_at <= now - age
                || (has_waited && exceeds_parallelism(&pending.to, &running))
        });
        let is_fresh = age <= 2.0 * CHECKPOINT_INTERVAL;
        prop_assert!(is_fresh || is_cleared || !self.do_clocks_agree, "a checkpoint of {age} s");

        if pending.origin.is_decided() && pending.attempts == 0 && self.do_clocks_agree {
            self.charged_at.push(environment.job.now);
            for (count, at) in (1..).zip(self.charged_at.iter().rev()) {
                let earned = (environment.job.now - at) / BUDGET.refill.unwrap();
                prop_assert!(
                    f64::from(count) <= f64::from(BUDGET.restarts) + earned,
                    "{:?}",
                    self.charged_at
                );
            }
        }
        Ok(())
    }

    fn check_restart(
        &mut self,
        job: &TestHarness,
        parallelism: &[u32],
    ) -> Result<(), TestCaseError> {
        prop_assert_eq!(check_parallelism(&job.build_graph(), parallelism), Ok(()));
        let is_exempt = matches!(self.origin, Some(RescaleOrigin::Rollback | RescaleOrigin::Pin));
        let known = &self.rates[..self.rates.len().saturating_sub(MAX_FLINK_DELAY)];
        let last_interval = &known[known.len().saturating_sub((INTERVAL / MINUTE) as usize - 2)..];
        let floors = last_interval
            .windows(MIN_PEAK_POLLS)
            .map(|rates| rates.iter().copied().fold(f64::MAX, f64::min));
        let (peak, running) = (floors.fold(0.0, f64::max), job.get_parallelism());
        for (index, stage) in job
            .vertices
            .iter()
            .enumerate()
            .filter(|&(index, _)| parallelism[index] != running[index])
        {
            let is_requested = is_exempt
                && (index == FRAGILE_VERTEX || self.origin == Some(RescaleOrigin::Rollback));
            if parallelism[index] < running[index] && !is_requested {
                prop_assert!(
                    job.now - self.changed_at[index] >= INTERVAL,
                    "{index} is lowered early by {:?}",
                    self.origin
                );
                prop_assert!(
                    f64::from(parallelism[index]) * stage.subtask_rate >= peak,
                    "{index} is lowered below {peak} by {:?}",
                    self.origin
                );
            }
            self.changed_at[index] = job.now;
        }
        if !is_exempt && parallelism.iter().zip(&running).all(|(to, from)| to <= from) {
            let elapsed = job.now - std::mem::replace(&mut self.lowered_at, job.now);
            prop_assert!(
                elapsed >= INTERVAL || !self.do_clocks_agree,
                "a second scale-down after {elapsed} s"
            );
        }
        Ok(())
    }
}

/// The polls that each lasting fault has left.
#[derive(Default)]
struct Countdowns {
    gap: u8,
    checkpoints: u8,
    freeze: u8,
    pin: u8,
}

fn run_history(loads: &[(u32, usize)], faults: Vec<(Fault, usize)>) -> Result<(), TestCaseError> {
    let legacy = build_vertex("legacy", 1, 1e9).with(|stage| stage.vertex.legacy_source = true);
    let stages = [
        legacy,
        build_vertex("a", 12, 100.0),
        build_vertex("tied", 12, 900.0).with_input(ShipStrategy::Forward),
        build_vertex("b", 9, 250.0),
    ];
    let mut environment = Environment::new(TestHarness::new(
        &format!("{EXACT_SETTINGS} scale-down.interval=20m utilization.max=1"),
        stages,
    ));
    (environment.job.downtime, environment.config.restart_budget) = (70.0, BUDGET);
    let mut leader = ControllerProcess::start(&mut environment);
    let mut oracle = Oracle {
        do_clocks_agree: !faults.iter().any(|(fault, _)| matches!(fault, Fault::ClockJump(_))),
        rates: Vec::new(),
        changed_at: vec![0.0; 4],
        lowered_at: f64::MIN,
        origin: None,
        charged_at: Vec::new(),
    };

    let rates =
        loads.iter().flat_map(|&(hundreds, polls)| vec![f64::from(hundreds) * 100.0 - 30.0; polls]);
    let (fault_count, fault_free_polls) =
        (faults.len(), std::iter::repeat_n((470.0, (Fault::None, 0)), 600));
    let (mut stalled, mut left, mut waited) = (None, Countdowns::default(), 0);
    let (mut crash_loop_polls, mut unpinned_polls) = (0, 0);
    for (poll_index, (rate, (fault, delay))) in
        rates.cycle().zip(faults).chain(fault_free_polls).enumerate()
    {
        let capacities = environment
            .job
            .vertices
            .iter()
            .map(|stage| f64::from(stage.vertex.parallelism) * stage.subtask_rate);
        let rate = if left.gap > 0 { 0.9 * capacities.fold(f64::MAX, f64::min) } else { rate };
        environment.job.process(rate);
        oracle.rates.push(rate);
        match fault {
            Fault::None | Fault::Write(_) => {}
            Fault::Gap(polls) => left.gap = polls,
            Fault::Failover => environment.restart_job(&environment.job.get_parallelism()),
            Fault::ClockJump(minutes) => {
                leader.clock_error += f64::from(minutes) * MINUTE;
                leader.state.shift_times(f64::from(minutes) * MINUTE);
            }
            Fault::Stall(polls) => {
                let successor = ControllerProcess::start(&mut environment);
                stalled = Some((std::mem::replace(&mut leader, successor), polls));
            }
            Fault::FailingCheckpoints(polls) => left.checkpoints = polls,
            Fault::Freeze(freeze, polls) => (environment.freeze, left.freeze) = (freeze, polls),
            Fault::Pin(polls, parallelism) => {
                environment.job.policy.rules = vec![VertexRule {
                    pattern: "b".into(),
                    pin: Some(parallelism),
                    ..Default::default()
                }];
                left.pin = polls;
            }
        }
        environment.checkpoint_age = environment
            .checkpoint_age
            .map(|age| if left.checkpoints > 0 { age + MINUTE } else { 0.0 });
        environment.is_crash_looping =
            environment.job.get_parallelism()[FRAGILE_VERTEX] >= FATAL_PARALLELISM;
        environment.restart_count += if environment.is_crash_looping { 5 } else { 0 };

        if let Some((former, polls)) = &mut stalled {
            *polls = polls.saturating_sub(1);
            if *polls == 0 {
                prop_assert!(former.poll(&mut environment, None).requested_with.is_none());
                stalled = None;
            }
        }
        let write_fault = if let Fault::Write(fault) = fault { Some(fault) } else { None };
        if left.gap > 0 {
            leader.autoscaler.mark_metrics_gap();
        } else {
            oracle.check_poll(&leader.poll(&mut environment, write_fault), &environment)?;
        }
        if let Some(WriteFault::Crash(_)) = write_fault {
            leader = ControllerProcess::start(&mut environment);
        }

        let required = environment.get_required_parallelism();
        waited = if required == environment.job.get_parallelism() { 0 } else { waited + 1 };
        if waited > delay {
            oracle.check_restart(&environment.job, &required)?;
            environment.restart_job(&required);
        }

        let is_fault_free = fault == Fault::None && left.gap == 0 && left.freeze == 0;
        crash_loop_polls =
            if is_fault_free && environment.is_crash_looping { crash_loop_polls + 1 } else { 0 };
        prop_assert!(
            crash_loop_polls < MAX_REACTION_POLLS,
            "the crash loop goes on: {:?}",
            leader.state
        );
        let pin = environment.job.policy.rules.first().and_then(|rule| rule.pin);
        let is_pin_due = is_fault_free
            && left.checkpoints == 0
            && leader.state.avoided.is_none()
            && oracle.do_clocks_agree;
        let is_unpinned =
            pin.is_some_and(|pin| pin != environment.job.get_parallelism()[FRAGILE_VERTEX]);
        unpinned_polls = if is_pin_due && is_unpinned { unpinned_polls + 1 } else { 0 };
        prop_assert!(
            unpinned_polls < MAX_REACTION_POLLS,
            "the pin has no effect: {:?}",
            leader.state
        );

        for polls in [&mut left.gap, &mut left.checkpoints, &mut left.freeze, &mut left.pin] {
            *polls = polls.saturating_sub(1);
        }
        environment.job.policy.rules.retain(|_| left.pin > 0);
        if left.freeze == 0 {
            environment.freeze = Freeze::None;
        }
        if poll_index >= fault_count && environment.job.get_parallelism() == [1, 5, 5, 2] {
            return Ok(());
        }
    }
    Err(TestCaseError::fail(format!(
        "the job is left at {:?}: {:?}",
        environment.job.get_parallelism(),
        leader.state
    )))
}

proptest! {
    #![proptest_config(build_seeded_config(if std::env::var_os("CI").is_some() { 2000 } else { 200 }))]

    #[test]
    fn no_fault_breaks_a_rule_and_the_job_ends_at_its_parallelism(
        loads in prop::collection::vec((1..40_u32, 2..40_usize), 5),
        faults in prop::collection::vec((generate_fault(), 0..=MAX_FLINK_DELAY), 100),
    ) {
        run_history(&loads, faults)?;
    }
}
