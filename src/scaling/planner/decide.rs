//! Decides whether to restart now, and with which parallelism.

use super::limits;
use super::plan::{PlanningContext, ScalingPlan, UnitPlan};
use super::window::ScaleDownWindow;
use crate::scaling::estimation::load::VertexLoad;
use crate::scaling::model::evaluation::round_to_timestamp;
use crate::scaling::model::{Cause, Decision, Hold, Limit, Reason, Rescale, Seconds};

/// Slots unused even at the daily peak are credited to a restart, divided by this, so a scale-down
/// that does not offset its restart cost within a day is delayed, but not dropped.
const WASTE_DISCOUNT: f64 = 4.0;

/// The share of that credit that also counts against postponing the restart.
const DELAY_PENALTY: f64 = 0.1;

pub struct DecisionContext<'a> {
    pub context: PlanningContext<'a>,
    pub plan: &'a ScalingPlan,
    /// For each unit.
    pub recommended: &'a [(u32, Option<Limit>)],
    /// For each vertex.
    pub windows: &'a [Option<ScaleDownWindow>],
    pub last_scale_down_at: Option<Seconds>,
    /// The time with valid metrics since this process first observed the job.
    pub observed_seconds: Seconds,
    pub now: Seconds,
}

impl DecisionContext<'_> {
    pub fn decide(&self) -> Decision {
        let running = self.context.graph.get_parallelism();
        let mut parallelisms = self.compute_parallelism(&running);
        let writer_hold = self.enforce_writer_limit(&mut parallelisms);
        let outcome = match self.find_scale_up_cause(&running, &parallelisms) {
            Some(scale_up) => Ok(scale_up),
            None => writer_hold.map_or_else(|| self.check_scale_down(&running, &parallelisms), Err),
        };
        match outcome {
            Ok(_) if self.context.policy.excluded_periods.contains(self.now) => {
                let message = "A rescale is due, but this time is in excluded.periods.";
                Decision::Hold(Hold::new(Reason::ExcludedPeriod, message))
            }
            Ok((cause, explanation)) => {
                let message =
                    format!("{explanation}: {}.", self.describe_changes(&running, &parallelisms));
                Decision::Rescale(Rescale { parallelism: parallelisms, cause, message })
            }
            Err(hold) => Decision::Hold(self.find_priority_hold().unwrap_or(hold)),
        }
    }

    /// The parallelism after a restart now: every scale-up, and every scale-down that is ready.
    fn compute_parallelism(&self, running: &[u32]) -> Vec<u32> {
        let PlanningContext { graph, bounds, .. } = self.context;
        let free_units =
            || graph.units().iter().enumerate().filter(|(u, _)| bounds[*u].fixed.is_none());
        let mut parallelisms = running.to_vec();
        for (unit, members) in free_units() {
            let lowered = members
                .iter()
                .map(|&v| self.get_scale_down_target(v))
                .try_fold(0, |max, to| Some(to?.max(max)));
            let parallelism =
                lowered.unwrap_or(graph.get_unit_parallelism(unit)).max(self.recommended[unit].0);
            members.iter().for_each(|&v| parallelisms[v] = parallelism);
        }

        let max = self.context.constraints.max_slots.unwrap_or(u32::MAX);
        limits::trim_to_slots(graph, &mut parallelisms, max);
        let mut group_slots = graph.count_group_slots(&parallelisms);
        if graph.slot_groups().len() == 1 {
            group_slots.fill(self.context.count_allocated_slots(&parallelisms).min(max));
        }
        for (unit, members) in free_units() {
            let padded = members
                .iter()
                .map(|&v| group_slots[v])
                .fold(self.plan.units[unit].padded_parallelism, u32::min);
            members.iter().for_each(|&v| parallelisms[v] = parallelisms[v].max(padded));
        }
        parallelisms
    }

    /// Reverts the scale-downs in `parallelisms` if they would exceed a heap, and returns the hold.
    fn enforce_writer_limit(&self, parallelisms: &mut [u32]) -> Option<Hold> {
        let PlanningContext { graph, .. } = self.context;
        self.context
            .constraints
            .packing
            .as_ref()
            .filter(|packing| packing.exceeds_limit(graph, parallelisms))?;
        let desired = parallelisms.to_vec();
        for (unit, members) in graph.units().iter().enumerate() {
            if members.iter().any(|&v| parallelisms[v] < graph.vertices()[v].parallelism) {
                members.iter().for_each(|&v| parallelisms[v] = graph.get_unit_parallelism(unit));
            }
        }
        let message = format!(
            "A scale-down is ready ({}), but it would put more ORC writers on a TaskManager than \
             its heap can hold. See status.memory.",
            self.describe_changes(&graph.get_parallelism(), &desired)
        );
        (desired != parallelisms).then(|| Hold::new(Reason::WritersWouldNotFit, message))
    }

    /// The parallelism that a vertex may be lowered to now.
    fn get_scale_down_target(&self, v: usize) -> Option<u32> {
        let load = &self.context.load.vertices[v];
        let window = self.find_elapsed_window(v).filter(|_| {
            !(load.backlog_stalled
                || load.outage
                || load.snapshot
                || self.context.constraints.scale_downs_frozen)
        })?;
        Some(window.get_target(self.context.policy.scale_down_interval))
    }

    fn find_elapsed_window(&self, v: usize) -> Option<&ScaleDownWindow> {
        let policy = self.context.policy;
        self.windows[v].as_ref().filter(|window| {
            let has_full_window =
                self.observed_seconds.max(window.counted()) >= policy.metrics_window;
            has_full_window
                && window.get_remaining_time(policy.scale_down_interval, self.now) == 0.0
        })
    }

    fn find_scale_up_cause(
        &self,
        running: &[u32],
        parallelisms: &[u32],
    ) -> Option<(Cause, String)> {
        let PlanningContext { graph, load, .. } = self.context;
        let scales_up = |v: usize| parallelisms[v] > running[v];
        if !(0..parallelisms.len()).any(scales_up) {
            return None;
        }
        let overloaded = |v: usize| {
            let VertexLoad { curve, capacity, scale_up_cause: pressure, .. } = &load.vertices[v];
            let helps = curve
                .zip(*capacity)
                .is_some_and(|(curve, now)| curve.compute_capacity(parallelisms[v]) > 1.01 * now);
            Some((pressure.filter(|_| scales_up(v) && helps)?, self.describe_overload(v)))
        };
        if let Some(overloaded) = (0..parallelisms.len()).find_map(overloaded) {
            return Some(overloaded);
        }
        let split = |unit: &&Vec<usize>| {
            unit.iter().any(|&v| scales_up(v))
                && unit.iter().any(|&v| running[v] != running[unit[0]])
        };
        if let Some(unit) = graph.units().iter().find(split) {
            let explanation = format!(
                "GroupMismatch: {} must match the vertices that it scales with",
                self.quote_name(unit[0])
            );
            return Some((Cause::Limits, explanation));
        }

        let is_unprepared = |(unit, plan): (usize, &UnitPlan)| {
            plan.event_parallelism > graph.get_unit_parallelism(unit)
                && scales_up(graph.units()[unit][0])
        };
        if self.plan.units.iter().enumerate().any(is_unprepared) {
            return Some((Cause::Event, "A known event is coming".to_owned()));
        }

        let schedule = &self.plan.schedule;
        let ((steps, limiting_vertex), (new_steps, _)) = (
            self.plan.count_sufficient_steps(running, load),
            self.plan.count_sufficient_steps(parallelisms, load),
        );
        let (slots, new_slots) = (
            self.context.count_allocated_slots(running),
            self.context.count_allocated_slots(parallelisms),
        );
        // Catching up is faster while load is still low, which may justify an early restart.
        let cheaper_now = || {
            let waiting = schedule.compute_later_restart_cost(slots, steps, |_| 0);
            new_slots >= slots
                && schedule.compute_immediate_restart_cost(new_slots, new_steps) < waiting
        };
        (new_steps > steps && (steps < self.plan.lead_steps || cheaper_now())).then(|| {
            (
                Cause::Forecast,
                format!("{} is forecast to be overloaded", self.quote_name(limiting_vertex)),
            )
        })
    }

    fn check_scale_down(
        &self,
        running: &[u32],
        parallelisms: &[u32],
    ) -> Result<(Cause, String), Hold> {
        let PlanningContext { policy, load, .. } = self.context;
        let lowered = || (0..parallelisms.len()).filter(|&v| parallelisms[v] < running[v]);
        if lowered().next().is_none() {
            return Err(self.build_idle_hold());
        }
        let hold = |reason, explanation: &str| {
            Err(Hold::new(
                reason,
                format!(
                    "A scale-down is ready ({}), but {explanation}.",
                    self.describe_changes(running, parallelisms)
                ),
            ))
        };
        let freed = self
            .context
            .count_allocated_slots(running)
            .saturating_sub(self.context.count_allocated_slots(parallelisms));
        let min_freed = policy.scale_down_min_freed_slots;
        if freed < min_freed {
            let explanation = format!(
                "it frees fewer slots than scale-down.min-freed-slots ({min_freed}); it will be applied at the next restart"
            );
            return hold(Reason::NoSlotsFreed, &explanation);
        }
        let allowed_at = self.last_scale_down_at.map(|at| at + policy.scale_down_interval);
        if let Some(at) = allowed_at.filter(|&at| self.now < at) {
            let explanation = format!(
                "the last one is less than an interval ago until {}",
                round_to_timestamp(at)
            );
            return hold(Reason::ScaleDownCooldown, &explanation);
        }
        match policy.utilization_min {
            _ if min_freed == 0 => {}
            Some(min) => {
                let idle = |v: usize| {
                    load.vertices[v].demand <= min * load.vertices[v].capacity.unwrap_or(0.0)
                };
                if !lowered().any(idle) {
                    return hold(
                        Reason::NotWorthRestart,
                        "no vertex in it is less busy than utilization.min",
                    );
                }
            }
            None if !self.is_worth_restart(running, parallelisms) => {
                return hold(
                    Reason::NotWorthRestart,
                    "the slots that it frees do not yet offset the cost of a restart",
                );
            }
            None => {}
        }
        let capped =
            self.recommended.iter().any(|(_, limit)| *limit == Some(Limit::ScaleDownFactor));
        let step = if capped { ", and scale-down.max-factor bounds the step" } else { "" };
        Ok((Cause::ScaleDown, format!("The scale-down interval has passed{step}")))
    }

    fn is_worth_restart(&self, running: &[u32], parallelisms: &[u32]) -> bool {
        let PlanningContext { policy, graph, load, .. } = self.context;
        let schedule = &self.plan.schedule;
        let (slots, new_slots) = (
            self.context.count_allocated_slots(running),
            self.context.count_allocated_slots(parallelisms),
        );
        let widest = graph.slot_groups().iter().flat_map(|group| {
            let group_slots = graph.get_highest_parallelism(group, running);
            group
                .iter()
                .filter(move |&&v| running[v] == group_slots && parallelisms[v] < group_slots)
        });
        let elapsed =
            widest.filter_map(|&v| Some(self.now - self.windows[v].as_ref()?.triggered_at()));
        let hours = 24.0 * elapsed.reduce(f64::min).unwrap_or(0.0) / policy.forecast_period;
        let wasted = f64::from(slots.saturating_sub(schedule.peak).max(1)) * hours;

        let restarted = schedule.compute_immediate_restart_cost(
            new_slots,
            self.plan.count_sufficient_steps(parallelisms, load).0,
        );
        let (steps, credit) =
            (self.plan.count_sufficient_steps(running, load).0, wasted / WASTE_DISCOUNT);
        if restarted - credit >= schedule.compute_cost_without_restart(slots, steps) {
            return false;
        }
        let mut limited = vec![0; parallelisms.len()];
        for (members, &(parallelism, limit)) in graph.units().iter().zip(self.recommended) {
            members.iter().for_each(|&v| limited[v] = limit.map_or(0, |_| parallelism));
        }
        let limited = self.context.count_allocated_slots(&limited);
        // An old maximum may soon leave the scale-down window, and one restart then replaces two.
        let mut later = parallelisms.to_vec();
        let floor = |step: usize| {
            let elapsed = policy.forecast_period * step as f64 / schedule.step_count() as f64;
            let remaining = policy.scale_down_interval - elapsed;
            if remaining <= 0.0 {
                return limited;
            }
            for (lowered, window) in later.iter_mut().zip(self.windows) {
                *lowered = window
                    .as_ref()
                    .map_or(*lowered, |window| window.get_target(remaining).min(*lowered));
            }
            self.context.count_allocated_slots(&later)
        };
        restarted - DELAY_PENALTY * credit
            < schedule.compute_later_restart_cost(slots, steps, floor)
    }

    fn build_idle_hold(&self) -> Hold {
        let PlanningContext { policy, graph, load, .. } = self.context;
        let open = || {
            self.windows.iter().enumerate().filter_map(|(v, window)| Some((v, window.as_ref()?)))
        };
        let has_elapsed =
            |&(v, _): &(usize, &ScaleDownWindow)| self.find_elapsed_window(v).is_some();
        if let Some((v, _)) =
            open().filter(has_elapsed).find(|&(v, _)| load.vertices[v].backlog_stalled)
        {
            let message = format!(
                "{} is not lowered while a backlog on its path is not draining.",
                self.quote_name(v)
            );
            return Hold::new(Reason::BacklogNotDraining, message);
        }
        if self.context.constraints.scale_downs_frozen && open().any(|open| has_elapsed(&open)) {
            return Hold::new(
                Reason::ScaleDownsFrozen,
                "A scale-down is ready, but scale-downs are frozen.",
            );
        }
        // The vertex with the highest parallelism is the one whose scale-down frees slots.
        if let Some((v, window)) =
            open().filter(|open| !has_elapsed(open)).max_by_key(|(_, window)| window.from())
        {
            let interval = policy.scale_down_interval;
            let message = format!(
                "{} can go from {} to {} at {} at the earliest.",
                self.quote_name(v),
                window.from(),
                window.get_target(interval),
                round_to_timestamp(window.get_earliest_time(interval)),
            );
            return Hold::new(Reason::ScaleDownWindow, message);
        }
        let below = |&(unit, &(parallelism, limit)): &(usize, &(u32, Option<Limit>))| {
            limit == Some(Limit::Minimum) && parallelism > graph.get_unit_parallelism(unit)
        };
        let mut message = "The job's parallelism matches its load.".to_owned();
        if let Some((unit, (parallelism, _))) = self.recommended.iter().enumerate().find(below) {
            let name = self.quote_name(graph.units()[unit][0]);
            message += &format!(
                " {name} goes to its minimum of {parallelism} at the next restart; to raise it now, edit spec.parallelism."
            );
        }
        Hold::new(Reason::WithinTarget, message)
    }

    /// An overload or an outage, which takes precedence over holds about scale-downs.
    fn find_priority_hold(&self) -> Option<Hold> {
        let PlanningContext { graph, load, .. } = self.context;
        let limited =
            graph.units().iter().zip(self.recommended).find_map(|(members, (_, limit))| {
                let limit = limit.filter(|limit| limit.blocks_scale_up())?;
                Some((
                    *members.iter().find(|&&v| load.vertices[v].scale_up_cause.is_some())?,
                    limit,
                ))
            });
        if let Some((v, limit)) = limited {
            let parallelism = graph.vertices()[v].parallelism;
            let message = format!(
                "{}, and stays at {parallelism}: {}.",
                self.describe_overload(v),
                limit.describe()
            );
            return Some(Hold::new(Reason::AtLimit, message));
        }
        let source = (0..load.vertices.len())
            .find(|&v| load.vertices[v].outage && graph.vertices()[v].is_source())?;
        let message = format!(
            "Input to {} has dropped sharply. For up to outage.max-duration, nothing that it feeds is lowered.",
            self.quote_name(source)
        );
        Some(Hold::new(Reason::SuspectedOutage, message))
    }

    fn describe_overload(&self, v: usize) -> String {
        let (name, load) = (self.quote_name(v), &self.context.load.vertices[v]);
        let (demand, capacity) = (load.demand, load.capacity.unwrap_or(0.0));
        match load.scale_up_cause {
            Some(Cause::Backlog) => format!("{name} would take too long to drain the backlog"),
            _ => format!("{name} gets {demand:.0} records/s and can process {capacity:.0}"),
        }
    }

    fn quote_name(&self, v: usize) -> String {
        self.context.graph.vertices()[v].quote_name()
    }

    fn describe_changes(&self, running: &[u32], parallelisms: &[u32]) -> String {
        const MAX_LISTED: usize = 6;
        let changed = || (0..parallelisms.len()).filter(|&v| parallelisms[v] != running[v]);
        let describe =
            |v: usize| format!("{} {} -> {}", self.quote_name(v), running[v], parallelisms[v]);
        let mut parts: Vec<String> = changed().take(MAX_LISTED).map(describe).collect();
        parts.extend(
            (changed().count() > MAX_LISTED)
                .then(|| format!("and {} more", changed().count() - MAX_LISTED)),
        );
        parts.join(", ")
    }
}
