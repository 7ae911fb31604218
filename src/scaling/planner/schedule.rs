//! The minimum-cost schedule of slots for one day, where each change costs a restart.

use crate::scaling::estimation::cost_model::CostModel;

/// A restart has a fixed cost even for a small job, so this many slots are added to its cost.
const BASE_SLOTS: f64 = 5.0;

/// Costs are in slot-hours.
#[derive(Clone, Debug)]
pub struct RestartSchedule {
    cost_model: CostModel,
    step_hours: f64,
    /// Steps in a scale-down interval.
    interval: usize,
    /// The job's typical slot count, which is the unit of restart costs.
    typical_slots: f64,
    /// The slots that the job would keep busy now.
    busy_now: f64,
    /// The minimum cost of the rest of the day, with a restart at each step. Zero at the end.
    remaining_costs: Vec<f32>,
    /// The slots that such a restart takes, and the step at which they end.
    slots: Vec<u32>,
    ends: Vec<u8>,
    pub peak: u32,
}

impl RestartSchedule {
    /// `desired` has the slots for each step of a day, with a `margin` on top of the forecast.
    pub fn new(desired: &[u32], margin: f64, interval: usize, cost_model: CostModel) -> Self {
        let (steps, busy) = (desired.len(), cost_model.target_utilization / (1.0 + margin));
        let mean = desired.iter().copied().map(f64::from).sum::<f64>() / steps as f64;
        let peak = desired.iter().copied().max().unwrap_or(0);
        let mut schedule = Self {
            cost_model,
            step_hours: 24.0 / steps as f64,
            interval: interval.clamp(1, steps),
            typical_slots: mean.midpoint(f64::from(peak)) + BASE_SLOTS,
            busy_now: busy * f64::from(desired[0]),
            remaining_costs: vec![0.0; steps + 1],
            slots: vec![0; steps],
            ends: vec![0; steps],
            peak,
        };
        for start in (0..steps).rev() {
            let earliest_end = (start + schedule.interval).min(steps);
            // The scale-down window allows only the maximum of the preceding interval.
            let covered = &desired[start.saturating_sub(schedule.interval)..earliest_end];
            let mut slots = covered.iter().copied().max().unwrap_or(0);
            let restart =
                |slots| schedule.compute_restart_cost(busy * f64::from(desired[start]), slots);
            let (mut restart_cost, mut best) =
                (restart(slots), (f64::INFINITY, (slots, steps as u8)));
            for end in earliest_end..=steps {
                if desired[end - 1] > slots {
                    slots = desired[end - 1];
                    restart_cost = restart(slots);
                }
                let cost = restart_cost + schedule.compute_holding_cost(slots, start, end);
                if cost < best.0 {
                    best = (cost, (slots, end as u8));
                }
            }
            schedule.remaining_costs[start] = best.0 as f32;
            (schedule.slots[start], schedule.ends[start]) = best.1;
        }
        schedule
    }

    pub fn step_count(&self) -> usize {
        self.remaining_costs.len() - 1
    }

    /// The cost of the day if the job keeps `slots` to its end. Infinite if they do not suffice.
    pub fn compute_cost_without_restart(&self, slots: u32, sufficient_steps: usize) -> f64 {
        if sufficient_steps < self.step_count() {
            f64::INFINITY
        } else {
            self.compute_holding_cost(slots, 0, self.step_count())
        }
    }

    /// The cost of the day if the job restarts at the best later step. `floor` returns the minimum
    /// slots that its scale-down windows and limits allow at a step.
    pub fn compute_later_restart_cost(
        &self,
        slots: u32,
        sufficient_steps: usize,
        mut floor: impl FnMut(usize) -> u32,
    ) -> f64 {
        let cost = |step: usize| {
            let (planned, end) = (self.slots[step], self.ends[step]);
            let extra_slots = floor(step).saturating_sub(planned);
            self.compute_holding_cost(slots, 0, step)
                + f64::from(extra_slots) * (usize::from(end) - step) as f64 * self.step_hours
        };
        (1..=sufficient_steps.max(1).min(self.step_count() - 1))
            .map(cost)
            .fold(f64::INFINITY, f64::min)
    }

    /// The cost of the day if the job restarts now with `slots`, which suffice for `sufficient_steps` steps.
    pub fn compute_immediate_restart_cost(&self, slots: u32, sufficient_steps: usize) -> f64 {
        let latest = sufficient_steps.clamp(1, self.step_count());
        let costs = (self.interval.min(latest)..=latest)
            .map(|end| self.compute_holding_cost(slots, 0, end));
        self.compute_restart_cost(self.busy_now, slots) + costs.fold(f64::INFINITY, f64::min)
    }

    /// The number of steps until the second restart of the best plan that restarts now.
    pub fn count_first_steps(&self) -> usize {
        usize::from(self.ends[0])
    }

    fn compute_holding_cost(&self, slots: u32, start: usize, end: usize) -> f64 {
        f64::from(slots) * (end - start) as f64 * self.step_hours
            + f64::from(self.remaining_costs[end])
    }

    fn compute_restart_cost(&self, busy_slots: f64, slots: u32) -> f64 {
        self.typical_slots
            * self.cost_model.compute_restart_cost(busy_slots / f64::from(slots.max(1)))
    }
}
