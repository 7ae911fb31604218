//! A fluid model of a Flink job in one slot sharing group. A tick allocates nothing.

use super::TICK;
use super::arrival::{Arrival, generate_noise};
use super::scenario::{Scenario, compute_load};
use crate::scaling::{Counters, Seconds, SubtaskLoad};

/// Flink's busy-time gauges average over a minute.
const GAUGE_TICKS: usize = 6;
/// The relative variation of a record's cost between ticks.
const COST_NOISE: f64 = 0.05;

pub struct SimulatedJob<'a> {
    scenario: &'a Scenario,
    parallelism: Vec<u32>,
    vertices: Vec<VertexState>,
    queues: Vec<SourceQueue<'a>>,
    /// Records per second that each source reads in this tick.
    read_rates: Vec<f64>,
    /// The vertex that backpressures each source in this tick.
    bottlenecks: Vec<Option<usize>>,
    ticks: u64,
    /// Ticks processed since the last restart.
    ticks_since_restart: usize,
    restarts: u64,
    stopped_until: Seconds,
    since_checkpoint: Seconds,
}

#[derive(Default)]
struct VertexState {
    gains: Vec<f64>,
    /// By vertex index, whether that vertex is strictly downstream of this one.
    is_upstream_of: Vec<bool>,
    outgoing_selectivity: f64,
    /// The index in `queues`, for a source.
    queue: Option<usize>,
    max_share: f64,
    subtask_speed: f64,
    /// `subtask_speed` with this tick's noise and cold caches.
    current_speed: f64,
    counters: Counters,
    /// The busiest and the mean subtask in each of the latest ticks.
    gauges: [(f64, f64); GAUGE_TICKS],
}

/// The backlog of one source.
struct SourceQueue<'a> {
    vertex: usize,
    arrival: &'a Arrival,
    /// The arrival rate in the last tick, in records per second.
    rate: f64,
    backlog: f64,
    /// The arrival tick of the oldest pending record, and the records that have arrived since its
    /// start.
    oldest_tick: u64,
    arrived_since_oldest: f64,
    read_since_checkpoint: f64,
}

impl SourceQueue<'_> {
    /// Moves `oldest_tick` to the latest tick from which the arrivals cover the backlog.
    fn update_oldest_tick(&mut self, ticks: u64) {
        // Half a record is the tolerance for rounding errors.
        let backlog = self.backlog - 0.5;
        if backlog <= 0.0 {
            (self.oldest_tick, self.arrived_since_oldest) = (ticks, 0.0);
            return;
        }
        let arrived = |tick| TICK * self.arrival.compute_rate(tick, self.vertex);
        self.arrived_since_oldest += TICK * self.rate;
        // It moves backwards only when records are reprocessed after a restart.
        while self.arrived_since_oldest < backlog && self.oldest_tick > 0 {
            self.oldest_tick -= 1;
            self.arrived_since_oldest += arrived(self.oldest_tick);
        }
        while self.oldest_tick < ticks {
            let remaining = self.arrived_since_oldest - arrived(self.oldest_tick);
            if remaining < backlog {
                break;
            }
            (self.oldest_tick, self.arrived_since_oldest) = (self.oldest_tick + 1, remaining);
        }
    }
}

impl<'a> SimulatedJob<'a> {
    pub(super) fn new(scenario: &'a Scenario, parallelism: &[u32]) -> Self {
        let count = scenario.vertices.len();
        let state = |gains| VertexState {
            gains,
            is_upstream_of: vec![false; count],
            ..VertexState::default()
        };
        let mut vertices: Vec<_> = scenario.compute_gains().into_iter().map(state).collect();
        for (to, vertex) in scenario.vertices.iter().enumerate() {
            for edge in &vertex.inputs {
                vertices[edge.from].outgoing_selectivity += edge.selectivity;
                for (index, state) in vertices.iter_mut().enumerate() {
                    state.is_upstream_of[to] |=
                        index == edge.from || state.is_upstream_of[edge.from];
                }
            }
        }
        let mut queues = Vec::new();
        for (vertex, arrival) in scenario.iter_sources() {
            vertices[vertex].queue = Some(queues.len());
            queues.push(SourceQueue {
                vertex,
                arrival,
                rate: 0.0,
                backlog: 0.0,
                oldest_tick: 0,
                arrived_since_oldest: 0.0,
                read_since_checkpoint: 0.0,
            });
        }
        let mut job = Self {
            scenario,
            parallelism: parallelism.into(),
            vertices,
            read_rates: vec![0.0; queues.len()],
            bottlenecks: vec![None; queues.len()],
            queues,
            ticks: 0,
            ticks_since_restart: 0,
            restarts: 0,
            stopped_until: 0.0,
            since_checkpoint: 0.0,
        };
        job.deploy(parallelism);
        job
    }

    fn deploy(&mut self, parallelism: &[u32]) {
        self.parallelism.copy_from_slice(parallelism);
        self.ticks_since_restart = 0;
        for (index, vertex) in self.scenario.vertices.iter().enumerate() {
            let state = &mut self.vertices[index];
            state.max_share = vertex.compute_max_share(parallelism[index]);
            state.subtask_speed = vertex.compute_subtask_speed(parallelism[index]);
            state.counters = Counters::default();
        }
    }

    pub(super) fn restart(&mut self, parallelism: &[u32]) {
        self.deploy(parallelism);
        self.restarts += 1;
        self.stopped_until = self.now() + self.scenario.restart_seconds;
        for queue in &mut self.queues {
            queue.backlog += queue.read_since_checkpoint;
        }
        self.take_checkpoint();
    }

    fn take_checkpoint(&mut self) {
        self.since_checkpoint = 0.0;
        for queue in &mut self.queues {
            queue.read_since_checkpoint = 0.0;
        }
    }

    pub(super) fn tick(&mut self) {
        for queue in &mut self.queues {
            queue.rate = queue.arrival.compute_rate(self.ticks, queue.vertex);
        }
        if self.now() < self.stopped_until {
            for queue in &mut self.queues {
                queue.backlog += TICK * queue.rate;
            }
        } else {
            self.throttle_sources();
            self.read_sources();
            self.update_counters();
        }
        self.ticks += 1;
        for queue in &mut self.queues {
            queue.update_oldest_tick(self.ticks);
        }
    }

    /// Sources offer their whole backlog, and each vertex in turn throttles those that overload it.
    fn throttle_sources(&mut self) {
        let harsh = &self.scenario.harsh;
        let cold_factor = match self.restarts {
            0 => 1.0,
            _ => harsh.compute_cold_factor(TICK * self.ticks_since_restart as f64),
        };
        self.bottlenecks.fill(None);
        for (rate, queue) in self.read_rates.iter_mut().zip(&self.queues) {
            *rate = queue.rate + queue.backlog / TICK;
        }
        for (index, state) in self.vertices.iter_mut().enumerate() {
            let cost = 1.0 + COST_NOISE * generate_noise(self.ticks, index as u64);
            state.current_speed = cold_factor * state.subtask_speed / cost;
            let capacity = harsh.get_saturated_speed() * state.current_speed / state.max_share;
            let offered = compute_load(&state.gains, &self.read_rates);
            if offered > capacity {
                for (source_index, _) in
                    state.gains.iter().enumerate().filter(|(_, gain)| **gain > 0.0)
                {
                    self.read_rates[source_index] *= capacity / offered;
                    self.bottlenecks[source_index] = Some(index);
                }
            }
        }
    }

    fn read_sources(&mut self) {
        for (rate, queue) in self.read_rates.iter().zip(&mut self.queues) {
            queue.backlog = TICK * (queue.rate + queue.backlog / TICK - rate);
            queue.read_since_checkpoint += TICK * rate;
        }
        self.since_checkpoint += TICK;
        if self.since_checkpoint >= self.scenario.harsh.checkpoint_seconds.unwrap_or(0.0) {
            self.take_checkpoint();
        }
    }

    fn update_counters(&mut self) {
        for (state, &parallelism) in self.vertices.iter_mut().zip(&self.parallelism) {
            let load = compute_load(&state.gains, &self.read_rates);
            let ideal_busy = load / state.current_speed;
            let busy_subtasks = ideal_busy
                / self.scenario.harsh.compute_saturation_factor(ideal_busy * state.max_share);
            let parallelism = f64::from(parallelism);
            state.gauges[self.ticks_since_restart % GAUGE_TICKS] =
                (busy_subtasks * state.max_share, busy_subtasks / parallelism);
            let counters = &mut state.counters;
            counters.clock += TICK;
            counters.records_in += TICK * load;
            counters.records_out += TICK * load * state.outgoing_selectivity;
            *counters.busy.get_or_insert(0.0) += TICK * busy_subtasks;
            if self.bottlenecks.iter().flatten().any(|&bottleneck| state.is_upstream_of[bottleneck])
            {
                counters.back_pressured += TICK * (parallelism - busy_subtasks);
            }
        }
        self.ticks_since_restart += 1;
    }

    /// What Flink would report for a vertex of a running job.
    pub(super) fn read_counters(&self, index: usize, with_detail: bool) -> Counters {
        let state = &self.vertices[index];
        let detail = || {
            let gauges = &state.gauges[..self.ticks_since_restart.min(GAUGE_TICKS)];
            let mean = |select: fn(&(f64, f64)) -> f64| {
                (gauges.iter().map(select).sum::<f64>() / gauges.len() as f64).min(1.0)
            };
            SubtaskLoad {
                busiest: mean(|gauge| gauge.0),
                mean: mean(|gauge| gauge.1),
                spread: None,
            }
        };
        Counters {
            backlog: state.queue.map(|source_index| self.queues[source_index].backlog),
            subtask_load: with_detail.then(detail),
            ..state.counters.clone()
        }
    }

    pub(super) fn ticks(&self) -> u64 {
        self.ticks
    }

    pub(super) fn restarts(&self) -> u64 {
        self.restarts
    }

    pub fn now(&self) -> Seconds {
        TICK * self.ticks as f64
    }

    /// Whether the tick that just ended was processed.
    pub fn is_running(&self) -> bool {
        self.ticks_since_restart > 0
    }

    pub fn parallelism(&self) -> &[u32] {
        &self.parallelism
    }

    /// The input rate of a vertex that the last tick's arrivals imply, in records per second.
    pub fn compute_demand(&self, index: usize) -> f64 {
        let gains = self.vertices[index].gains.iter();
        gains.zip(&self.queues).map(|(gain, queue)| gain * queue.rate).sum()
    }

    /// Records per second that a vertex can process at its parallelism, with warm caches and no
    /// noise.
    pub fn compute_capacity(&self, index: usize) -> f64 {
        let state = &self.vertices[index];
        self.scenario.harsh.get_saturated_speed() * state.subtask_speed / state.max_share
    }

    /// The age of a source's oldest pending record.
    pub fn compute_source_lag(&self, index: usize) -> Option<Seconds> {
        Some(self.compute_lag(&self.queues[self.vertices[index].queue?]))
    }

    /// The highest lag of any source.
    pub fn compute_max_lag(&self) -> Seconds {
        self.queues.iter().map(|queue| self.compute_lag(queue)).fold(0.0, f64::max)
    }

    fn compute_lag(&self, queue: &SourceQueue) -> Seconds {
        TICK * (self.ticks - queue.oldest_tick) as f64
    }
}
