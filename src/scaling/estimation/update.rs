//! Updates the job's demand, edge ratios and capacity from each new sample.

use super::capacity::BusyTimeTotals;
use super::edge::{self, EdgeModel};
use super::job_model::{JobModel, compute_burst_periods, compute_stall_durations};
use super::journal::ParallelismChange;
use super::source_load::{SourceBacklog, SourceMetrics};
use crate::scaling::forecast::history::{BUCKETS_PER_DAY, BUCKETS_PER_HOUR, MAX_BUCKETS};
use crate::scaling::metrics::rate_tracker::{MeanRates, RateSample, RateTracker, Rates};
use crate::scaling::model::{
    Cause, Counters, Graph, Observation, Policy, Seconds, VertexIdentity, find_predecessors,
};

/// A source with this much lag is saturated, even if its backlog is shrinking.
const SATURATED_LAG: Seconds = 300.0;

/// The history holds the rate that would have kept each burst's lag within this.
const BURST_LAG_TOLERANCE: Seconds = 30.0;

impl JobModel {
    /// Aligns the vertex models with the vertices of `graph`, which may be a new job version.
    pub(in crate::scaling) fn align_to_graph(&mut self, graph: &Graph) {
        let mut known = std::mem::take(&mut self.vertices);
        self.vertices.reserve_exact(graph.vertices().len());
        let identities: Vec<_> =
            known.iter().map(|vertex_model| vertex_model.identity.clone()).collect();
        for (vertex, predecessor) in
            graph.vertices().iter().zip(find_predecessors(&identities, graph))
        {
            let mut vertex_model =
                predecessor.map(|old| std::mem::take(&mut known[old])).unwrap_or_default();
            let topics = std::mem::take(&mut vertex_model.identity.topics);
            vertex_model.identity = VertexIdentity::from_vertex(vertex);
            // A source reports its topics only after its splits are assigned.
            if vertex.topics.is_empty() {
                vertex_model.identity.topics = topics;
            }
            if vertex_model.edges.len() != vertex.inputs.len() {
                vertex_model.edges = vec![EdgeModel::default(); vertex.inputs.len()];
            }
            vertex_model.demand =
                vertex.is_source().then(|| vertex_model.demand.take().unwrap_or_default());
            vertex_model.edges.shrink_to_fit();
            self.vertices.push(vertex_model);
        }
        // A source that is renamed may be recognised later, by its topics.
        let unclaimed =
            known.into_iter().filter(|old| old.demand.is_some() && !old.identity.topics.is_empty());
        self.orphans.extend(unclaimed);
        for (vertex, vertex_model) in graph.vertices().iter().zip(&mut self.vertices) {
            let is_unique = || {
                graph.vertices().iter().filter(|other| other.topics == vertex.topics).count() == 1
            };
            let fresh = vertex_model
                .demand
                .as_ref()
                .is_some_and(|demand| demand.history.len() < BUCKETS_PER_HOUR);
            let orphan = self.orphans.iter().position(|old| old.identity.topics == vertex.topics);
            if let Some(at) = orphan.filter(|_| fresh && is_unique()) {
                vertex_model.demand = self.orphans.swap_remove(at).demand;
            }
        }
        if graph.vertices().iter().all(|vertex| !vertex.is_source() || !vertex.topics.is_empty()) {
            self.orphans.clear();
        }
    }

    /// Records `sample`, and passes it to `tracker` with only its persistent arrivals.
    pub(in crate::scaling) fn record_sample(
        &mut self,
        policy: &Policy,
        observation: &Observation,
        mut sample: RateSample,
        tracker: &mut RateTracker,
    ) {
        self.record_edge_flows(policy, observation, &sample);
        self.record_costs(policy, observation, &sample);

        let (end, seconds) = (sample.end, sample.seconds);
        let mut arrivals = Vec::new();
        for (v, (vertex_model, rates)) in
            self.vertices.iter_mut().zip(&mut sample.rates).enumerate()
        {
            if let Some(demand) = &mut vertex_model.demand {
                let (vertex, counters) =
                    (&observation.graph.vertices()[v], &observation.counters[v]);
                let arrival = rates.arrival;
                rates.arrival = match counters.snapshotting {
                    true => demand.filter_snapshot(),
                    false => demand.filter_arrivals(policy, rates, seconds),
                };
                if let Some(lag) = counters.time_lag {
                    demand.delay = if rates.is_idle(vertex) { lag } else { demand.delay.min(lag) };
                }
                // A source that is never idle and reports no backlog reads at the job's throughput,
                // not at its arrival rate.
                let is_saturated =
                    rates.busy + rates.back_pressured >= 0.95 * f64::from(vertex.parallelism);
                let known = counters.backlog.or(counters.time_lag).is_some() || !is_saturated;
                arrivals.push((v, demand, known.then_some(arrival)));
            }
        }
        tracker.push_sample(policy, sample);
        let tolerance = BURST_LAG_TOLERANCE * policy.forecast_period / 86_400.0;
        let bucket = policy.forecast_period / BUCKETS_PER_DAY as f64;
        for (v, demand, arrival) in arrivals {
            let rates =
                arrival.map(|mean| (mean, tracker.compute_burst_rate(v, bucket, tolerance)));
            demand.record(policy, end, seconds, rates);
        }
    }

    /// Updates the estimates that need means over several samples.
    pub(in crate::scaling) fn update_estimates(
        &mut self,
        policy: &Policy,
        observation: &Observation,
        means: &MeanRates,
        now: Seconds,
    ) {
        let graph = &observation.graph;
        let subtasks = graph.vertices().iter().map(|vertex| vertex.parallelism).sum();
        let flows = edge::compute_flows(graph, &means.window);
        let stall_durations = compute_stall_durations(graph, self);
        for (v, vertex_model) in self.vertices.iter_mut().enumerate() {
            vertex_model
                .edges
                .iter_mut()
                .zip(&flows[v])
                .for_each(|(edge, &mean)| edge.update_steady_ratio(mean));
            let intervals = [&means.latest[v], &means.previous[v]];
            let busy_totals = |rates: &Rates, busy: f64| BusyTimeTotals {
                records: rates.input * means.interval,
                busy: busy * means.interval,
                seconds: means.interval,
            };
            let measurable = means.settled && observation.counters[v].busy.is_some();
            // In a burst, busy time and records come at different moments.
            if measurable && vertex_model.peak.is_none() {
                let intervals = intervals.map(|rates| busy_totals(rates, rates.busy));
                vertex_model.capacity.detect_cost_change(intervals, policy.metrics_window, now);
            }

            let Some(demand) = &mut vertex_model.demand else { continue };
            let backlog =
                SourceMetrics::new(v, &observation.counters[v], demand, means, stall_durations[v])
                    .estimate_backlog(policy);
            vertex_model.journal.record_lag(
                policy,
                backlog.map_or(0.0, |backlog| backlog.seconds),
                now,
            );
            let behind = backlog.filter(|backlog| backlog.behind);
            demand.track_backlog(
                behind.is_some() || observation.counters[v].snapshotting,
                means.latest[v].input,
                subtasks,
            );
            let growing = |rates: &Rates| rates.backlog_growth > 0.02 * rates.arrival;
            let is_falling_behind = growing(&means.window[v]) && intervals.into_iter().all(growing);
            let (latest, subtasks) = (&means.latest[v], f64::from(graph.vertices()[v].parallelism));
            let spans_interval = |backlog: &SourceBacklog| {
                backlog.records > 1.5 * latest.backlog_growth * means.interval
                    && (is_falling_behind || backlog.seconds > SATURATED_LAG)
            };
            // A back-pressured source is not the bottleneck, and its remaining time is mostly
            // noise.
            let is_unthrottled =
                intervals.into_iter().all(|rates| rates.back_pressured < 0.1 * subtasks);
            if measurable && is_unthrottled && behind.as_ref().is_some_and(spans_interval) {
                let working = subtasks - latest.back_pressured;
                vertex_model.capacity.record_saturated_cost(
                    busy_totals(latest, working),
                    policy.metrics_window,
                    now,
                );
            }
        }
    }

    pub(in crate::scaling) fn record_skew(&mut self, observation: &Observation) {
        let vertices = observation.graph.vertices().iter().zip(&observation.counters);
        for (v, (vertex_model, (vertex, counters))) in
            self.vertices.iter_mut().zip(vertices).enumerate()
        {
            // Skew that aligning a group will remove must not be recorded as a hot key.
            if let Some(detail) =
                counters.subtask_load.filter(|_| !observation.graph.is_mismatched(v))
            {
                vertex_model.capacity.record_skew(vertex.parallelism, detail);
            }
        }
    }

    /// Records the graph, and each parallelism that differs from the last recorded one.
    pub(in crate::scaling) fn record_parallelism(
        &mut self,
        policy: &Policy,
        graph: &Graph,
        cause: Option<Cause>,
        now: Seconds,
    ) {
        for (slot_group, members) in graph.slot_groups().iter().enumerate() {
            for &v in members {
                let (vertex, vertex_model) = (&graph.vertices()[v], &mut self.vertices[v]);
                let (parallelism, journal) = (vertex.parallelism, &mut vertex_model.journal);
                journal.inputs = vertex.inputs.iter().map(|input| input.from).collect();
                (journal.partition_count, journal.slot_group) =
                    (graph.get_partition_count(v), slot_group);
                if journal.changes.last().is_some_and(|last| last.parallelism == parallelism) {
                    continue;
                }
                if !journal.changes.is_empty() {
                    self.changed_at = Some(now);
                }
                let curve = vertex_model.capacity.build_curve(journal.partition_count, policy);
                let predicted = curve
                    .map(|curve| curve.compute_capacity(parallelism) as f32)
                    .filter(|rate| rate.is_finite());
                journal.changes.push(ParallelismChange {
                    at: now as u32,
                    parallelism,
                    cause,
                    predicted,
                    measured: None,
                });
                journal.retain_newest(MAX_BUCKETS);
            }
        }
        self.vertices
            .iter_mut()
            .for_each(|vertex_model| vertex_model.journal.changes.shrink_to_fit());
    }

    /// Records the capacity of each vertex that has just been measured at a new parallelism.
    pub(in crate::scaling) fn record_capacities(&mut self, policy: &Policy, now: Seconds) {
        for vertex_model in &mut self.vertices {
            let journal = &mut vertex_model.journal;
            if let Some(last) = journal.changes.last_mut()
                && last.measured.is_none()
                && vertex_model.capacity.is_measured_at(last.parallelism, policy.metrics_window)
            {
                let curve = vertex_model.capacity.build_curve(journal.partition_count, policy);
                last.measured = curve
                    .map(|curve| curve.compute_capacity(last.parallelism) as f32)
                    .filter(|rate| rate.is_finite());
                if last.cause.is_some() && last.measured.is_some() {
                    self.changed_at = Some(now);
                }
            }
        }
    }

    fn record_costs(&mut self, policy: &Policy, observation: &Observation, sample: &RateSample) {
        for (v, vertex_model) in self.vertices.iter_mut().enumerate() {
            if sample.settled && observation.counters[v].busy.is_some() {
                let Rates { input, busy, .. } = sample.rates[v];
                let seconds = sample.seconds;
                let busy_totals =
                    BusyTimeTotals { records: input * seconds, busy: busy * seconds, seconds };
                let parallelism = observation.graph.vertices()[v].parallelism;
                vertex_model.capacity.record_sample(
                    parallelism,
                    busy_totals,
                    policy.metrics_window,
                    sample.end,
                );
            }
        }
    }

    fn record_edge_flows(
        &mut self,
        policy: &Policy,
        observation: &Observation,
        sample: &RateSample,
    ) {
        let graph = &observation.graph;
        let start = Counters::default();
        let totals = graph.vertices().iter().zip(&observation.counters);
        let lifetime: Vec<Rates> =
            totals.map(|(vertex, now)| Rates::between(vertex, &start, now)).collect();
        let (flows, lifetime) =
            (edge::compute_flows(graph, &sample.rates), edge::compute_flows(graph, &lifetime));
        for (v, vertex_model) in self.vertices.iter_mut().enumerate() {
            for (e, edge) in vertex_model.edges.iter_mut().enumerate() {
                edge.record_sample(policy, flows[v][e], sample.seconds, lifetime[v][e]);
            }
        }

        let periods = compute_burst_periods(graph, self);
        for ((vertex_model, rates), period) in
            self.vertices.iter_mut().zip(&sample.rates).zip(periods)
        {
            let busiest = rates.busy * vertex_model.capacity.skew();
            vertex_model.peak = period.map(|period| {
                let mut peak = vertex_model.peak.take().unwrap_or_default();
                peak.record(busiest, sample.seconds, 1.5 * period);
                peak
            });
        }
    }
}
