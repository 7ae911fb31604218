//! A chain of vertices under an autoscaler, with every rescale carried out.

use std::sync::Arc;

use crate::scaling::Constraints;
use crate::scaling::autoscaler::Autoscaler;
use crate::scaling::estimation::job_model::JobModel;
use crate::scaling::model::{
    Cause, Counters, Decision, Evaluation, Graph, Input, MemoryUse, Observation, Policy, Reason,
    RecordDistribution, ScaleDownWindows, Seconds, ShipStrategy, SubtaskLoad, Vertex,
};
use crate::scaling::planner::limits::apply_declarations;
use crate::settings::{SettingLayers, Settings};

pub const MINUTE: Seconds = 60.0;
pub const HOUR: Seconds = 3600.0;
pub const DAY: Seconds = 86_400.0;

/// Settings under which parallelism is exactly the input rate divided by a subtask's rate.
pub const EXACT_SETTINGS: &str = "forecast.enabled=false utilization.target=1 catch-up.duration=0 \
    scale-down.max-factor=1 scale-down.min-freed-slots=0 stabilization.interval=0 metrics.window=1m";

/// Parses space-separated `key=value` pairs. Later ones take precedence.
pub fn parse_policy(settings: &str) -> Policy {
    let pairs = settings.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let fleet = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    Settings::resolve(&SettingLayers { fleet, ..SettingLayers::default() }).unwrap().policy
}

#[derive(Clone)]
pub struct TestVertex {
    pub vertex: Vertex,
    /// Records per second of one subtask.
    pub subtask_rate: f64,
    pub selectivity: f64,
    pub hot_share: f64,
    pub keys: u32,
    pub contention: f64,
    /// The records per second that an external system lets all subtasks take together.
    pub external_rate_limit: f64,
    /// The share of its real work that the vertex reports as busy time.
    pub reported_busy_share: f64,
}

pub fn build_vertex(name: &str, parallelism: u32, speed: f64) -> TestVertex {
    let vertex = Vertex {
        id: name.to_owned(),
        name: name.to_owned(),
        parallelism,
        max_parallelism: 128,
        slot_group: "default".to_owned(),
        inputs: vec![Input { from: 0, ship_strategy: ShipStrategy::Other }],
        ..Vertex::default()
    };
    TestVertex {
        vertex,
        subtask_rate: speed,
        selectivity: 1.0,
        hot_share: 0.0,
        keys: u32::MAX,
        contention: 0.0,
        external_rate_limit: f64::INFINITY,
        reported_busy_share: 1.0,
    }
}

impl TestVertex {
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn with_input(self, ship: ShipStrategy) -> Self {
        self.with(|stage| stage.vertex.inputs[0].ship_strategy = ship)
    }

    fn compute_subtask_rate(&self) -> f64 {
        let subtasks = f64::from(self.vertex.parallelism);
        (self.subtask_rate / (1.0 + self.contention * (subtasks - 1.0)))
            .min(self.external_rate_limit / subtasks)
    }

    fn capacity(&self) -> f64 {
        self.compute_subtask_rate() / self.compute_max_share()
    }

    fn spread(&self, records: f64) -> Option<RecordDistribution> {
        let empty = self.vertex.parallelism.saturating_sub(self.keys);
        let (records, share) = (records as f32, self.compute_max_share() as f32);
        (records > 0.0).then_some(RecordDistribution {
            records,
            busiest_subtask: 1,
            share,
            idle_subtasks: empty,
        })
    }

    fn compute_max_share(&self) -> f64 {
        let vertex = &self.vertex;
        let keyed = vertex.inputs.iter().any(|input| input.ship_strategy == ShipStrategy::Hash);
        let partition_count = vertex.partitions.or(keyed.then_some(vertex.max_parallelism));
        let partition_count = partition_count.unwrap_or(vertex.parallelism).min(self.keys);
        let even =
            f64::from(partition_count.div_ceil(vertex.parallelism)) / f64::from(partition_count);
        self.hot_share + (1.0 - self.hot_share) * even
    }
}

#[derive(Debug)]
pub struct RecordedRescale {
    pub at: Seconds,
    pub parallelism: Vec<u32>,
    pub cause: Cause,
}

pub struct TestHarness {
    pub vertices: Vec<TestVertex>,
    pub policy: Policy,
    pub constraints: Constraints,
    pub autoscaler: Autoscaler,
    pub now: Seconds,
    pub backlog: f64,
    pub publishes_backlog: bool,
    /// The source publishes its lag in time, with this constant delay in it.
    pub time_lag: Option<Seconds>,
    pub snapshotting: bool,
    pub memory: Option<MemoryUse>,
    pub checkpoint_bytes: Option<u64>,
    pub downtime: Seconds,
    /// The last stage gets its input only at multiples of this, all at once.
    pub burst_period: Option<Seconds>,
    /// Rescales are recorded but not applied.
    pub advise: bool,
    pub rescales: Vec<RecordedRescale>,
    pub last_evaluation: Option<Evaluation>,
    counters: Vec<Counters>,
    run: u64,
    rate: f64,
    down_until: Seconds,
    /// Records waiting for the next burst, and those of the present one.
    buffered: f64,
    released: f64,
}

impl TestHarness {
    pub fn new(settings: &str, stages: impl IntoIterator<Item = TestVertex>) -> Self {
        let mut stages: Vec<TestVertex> = stages.into_iter().collect();
        stages[0].vertex.inputs.clear();
        (1..stages.len()).for_each(|v| stages[v].vertex.inputs[0].from = v - 1);
        Self {
            counters: vec![Counters::default(); stages.len()],
            vertices: stages,
            policy: parse_policy(settings),
            constraints: Constraints::default(),
            autoscaler: Autoscaler::new(ScaleDownWindows::default(), JobModel::default()),
            now: 0.0,
            backlog: 0.0,
            publishes_backlog: true,
            time_lag: None,
            snapshotting: false,
            memory: None,
            rate: 0.0,
            checkpoint_bytes: Some(0),
            downtime: 0.0,
            burst_period: None,
            advise: false,
            rescales: Vec::new(),
            last_evaluation: None,
            run: 0,
            down_until: 0.0,
            buffered: 0.0,
            released: 0.0,
        }
    }

    pub fn get_parallelism(&self) -> Vec<u32> {
        self.vertices.iter().map(|stage| stage.vertex.parallelism).collect()
    }

    pub fn build_graph(&self) -> Graph {
        Graph::new(self.vertices.iter().map(|stage| stage.vertex.clone()).collect()).unwrap()
    }

    pub fn evaluation(&self) -> &Evaluation {
        self.last_evaluation.as_ref().unwrap()
    }

    pub fn get_hold_reason(&self) -> Option<Reason> {
        match &self.evaluation().decision {
            Decision::Hold(hold) => Some(hold.reason),
            Decision::Rescale(_) => None,
        }
    }

    pub fn rescales_since(&self, time: Seconds) -> Vec<&RecordedRescale> {
        self.rescales.iter().filter(|rescale| rescale.at > time).collect()
    }

    pub fn run_constant(&mut self, rate: f64, seconds: Seconds) -> &mut Self {
        self.run_load(|_| rate, seconds)
    }

    pub fn run_load(&mut self, rate: impl Fn(Seconds) -> f64, seconds: Seconds) -> &mut Self {
        let end = self.now + seconds;
        while self.now < end {
            self.process(rate(self.now));
            self.poll();
        }
        self
    }

    /// Runs the job while every poll fails.
    pub fn run_without_metrics(&mut self, rate: f64, seconds: Seconds) -> &mut Self {
        let end = self.now + seconds;
        while self.now < end {
            self.process(rate);
            self.autoscaler.mark_metrics_gap();
        }
        self
    }

    /// Starts a new controller from `windows` and the stored job model.
    pub fn restart_controller(&mut self, windows: ScaleDownWindows) -> &mut Self {
        let model = JobModel::decode(&self.autoscaler.model().encode()).unwrap();
        self.autoscaler = Autoscaler::new(windows, model);
        self
    }

    pub fn restart(&mut self, parallelisms: &[u32]) {
        self.vertices
            .iter_mut()
            .zip(parallelisms)
            .for_each(|(stage, &parallelism)| stage.vertex.parallelism = parallelism);
        self.counters.fill(Counters::default());
        (self.run, self.down_until) = (self.run + 1, self.now + self.downtime);
    }

    pub fn process(&mut self, rate: f64) {
        let step = self.policy.poll_interval;
        let seconds = (self.now + step - self.down_until).clamp(0.0, step);
        if self.burst_period.is_some_and(|period| self.now % period < step) {
            self.released += std::mem::take(&mut self.buffered);
        }
        (self.now, self.rate) = (self.now + step, rate);
        self.backlog += rate * step;

        let gain =
            |v: usize| self.vertices[..v].iter().map(|stage| stage.selectivity).product::<f64>();
        let last = self.vertices.len() - 1;
        let streaming = if self.burst_period.is_some() { last } else { last + 1 };
        // A burst back-pressures every upstream vertex.
        let burst = self.released.min(self.vertices[last].capacity() * seconds);
        let stalled = burst / self.vertices[last].capacity();
        let max_records = |v: usize| self.vertices[v].capacity() * (seconds - stalled) / gain(v);
        let read = (0..streaming).map(max_records).fold(self.backlog, f64::min).max(0.0);
        let limiter = (0..streaming).find(|&v| max_records(v) <= read).unwrap_or(0);
        let mut processed: Vec<f64> = (0..=last).map(|v| read * gain(v)).collect();
        if self.burst_period.is_some() {
            self.buffered += std::mem::replace(&mut processed[last], burst);
            self.released -= burst;
        }
        self.backlog -= read;

        for (v, (stage, counters)) in self.vertices.iter().zip(&mut self.counters).enumerate() {
            let (subtasks, busy) =
                (f64::from(stage.vertex.parallelism), processed[v] / stage.compute_subtask_rate());
            counters.clock += seconds;
            counters.records_in += processed[v];
            counters.bytes_in += 100.0 * processed[v];
            counters.records_out += processed.get(v + 1).unwrap_or(&0.0);
            counters.busy = Some(counters.busy.unwrap_or(0.0) + busy * stage.reported_busy_share);
            counters.back_pressured +=
                if v < limiter { subtasks * seconds - busy } else { subtasks * stalled };
            let share = |work: f64| stage.reported_busy_share * work / step;
            counters.subtask_load = Some(SubtaskLoad {
                busiest: share(processed[v] / stage.capacity()),
                mean: share(busy / subtasks),
                spread: stage.spread(processed[v]),
            });
        }
    }

    /// The observation that Flink would return, or `None` while the job restarts.
    pub fn observe(&self, requested_ids: &[String]) -> Option<Observation> {
        let report_counters = |(stage, counters): (&TestVertex, &Counters)| Counters {
            busy: counters.busy.filter(|_| !stage.vertex.legacy_source),
            backlog: (stage.vertex.is_source() && self.publishes_backlog).then_some(self.backlog),
            time_lag: self
                .time_lag
                .filter(|_| stage.vertex.is_source())
                .map(|delay| delay + self.backlog / self.rate),
            snapshotting: self.snapshotting && stage.vertex.is_source(),
            subtask_load: counters
                .subtask_load
                .filter(|_| requested_ids.contains(&stage.vertex.id)),
            ..counters.clone()
        };
        (self.now > self.down_until).then(|| Observation {
            graph: apply_declarations(&Arc::new(self.build_graph()), &self.policy),
            run: self.run,
            counters: self.vertices.iter().zip(&self.counters).map(report_counters).collect(),
            checkpoint_bytes: self.checkpoint_bytes,
            memory: self.memory,
        })
    }

    pub fn poll(&mut self) {
        let Some(observation) = self.observe(&self.autoscaler.get_subtask_requests()) else {
            return self.autoscaler.mark_metrics_gap();
        };
        let evaluation =
            self.autoscaler.evaluate(&self.policy, &self.constraints, &observation, self.now);
        if let Decision::Rescale(rescale) = &evaluation.decision {
            crate::scaling::planner::limits::check_parallelism(
                &observation.graph,
                &rescale.parallelism,
            )
            .unwrap();
            self.rescales.push(RecordedRescale {
                at: self.now,
                parallelism: rescale.parallelism.clone(),
                cause: rescale.cause,
            });
            if !self.advise {
                self.restart(&rescale.parallelism);
            }
        }
        self.last_evaluation = Some(evaluation);
    }
}

/// A day that runs from 30% of `peak` at midnight to all of it at noon.
pub fn build_daily_load(peak: f64) -> impl Fn(Seconds) -> f64 + Copy {
    move |now| peak * (0.65 - 0.35 * (now / DAY * std::f64::consts::TAU).cos())
}
