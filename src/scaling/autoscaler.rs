//! One job's autoscaler: keeps state between observations, and runs the stages in order.

use std::{collections::HashMap, sync::Arc};

use super::estimation::cost_model::CostModel;
use super::estimation::job_model::JobModel;
use super::estimation::load::JobLoad;
use super::metrics::detail_schedule::DetailSchedule;
use super::metrics::memory_pressure::MemoryPressure;
use super::metrics::rate_tracker::{self, CounterReading, MeanRates, RateTracker};
use super::model::Constraints;
use super::model::evaluation::round_to_timestamp;
use super::model::{
    Cause, Decision, Evaluation, Graph, Hold, Limit, Observation, Policy, Reason, ScaleDown,
    ScaleDownWindows, Seconds, VertexReport,
};
use super::planner::decide::DecisionContext;
use super::planner::diagnosis;
use super::planner::limits::{self, ParallelismBounds};
use super::planner::plan::{PlanningContext, ScalingPlan};
use super::planner::recommend::{compute_recommendations, update_windows};
use super::planner::window::ScaleDownWindow;

/// It evaluates the running parallelism, and does not assume that its decisions are applied.
#[derive(Debug)]
pub struct Autoscaler {
    model: JobModel,
    /// The restored scale-down windows, until the job is first observed.
    stored: ScaleDownWindows,
    job: Option<AutoscalerState>,
}

#[derive(Debug)]
struct AutoscalerState {
    graph: Arc<Graph>,
    policy: Policy,
    constraints: Constraints,
    bounds: Vec<ParallelismBounds>,
    unmatched_rules: Vec<String>,
    tracker: RateTracker,
    details: DetailSchedule,
    memory_pressure: MemoryPressure,
    windows: Vec<Option<ScaleDownWindow>>,
    plan: Option<ScalingPlan>,
    observed_seconds: Seconds,
    observed_at: Seconds,
    /// The last observed run, and its start time on the controller's clock.
    started: Option<(u64, Seconds)>,
    checkpoint_bytes: Option<u64>,
    /// The cause of the last rescale proposed since the parallelism changed.
    proposed: Option<Cause>,
    /// The last rescale began with no backlog, so all lag after it is due to the restart.
    clean_restart: bool,
}

impl Autoscaler {
    pub fn new(windows: ScaleDownWindows, model: JobModel) -> Self {
        Self { model, stored: windows, job: None }
    }

    /// Ids of the vertices whose per-subtask metrics the next observation should include.
    pub fn get_subtask_requests(&self) -> Vec<String> {
        let Some(job) = &self.job else { return Vec::new() };
        job.details.requested().iter().map(|&v| job.graph.vertices()[v].id.clone()).collect()
    }

    /// Marks a metrics gap: the next sample adds no counted time to any scale-down window.
    pub fn mark_metrics_gap(&mut self) {
        if let Some(job) = &mut self.job {
            job.tracker.mark_metrics_gap();
        }
    }

    /// Closes every scale-down window, and starts measuring again if any was open.
    pub fn clear_windows(&mut self) {
        let windows = self.get_windows();
        if !windows.open.is_empty() {
            (self.stored, self.job) =
                (ScaleDownWindows { open: Default::default(), ..windows }, None);
        }
    }

    pub fn model(&self) -> &JobModel {
        &self.model
    }

    pub fn get_windows(&self) -> ScaleDownWindows {
        let Some(job) = &self.job else { return self.stored.clone() };
        let open = job.graph.vertices().iter().zip(&job.windows).filter_map(|(vertex, window)| {
            Some((vertex.id.clone(), window.as_ref()?.to_state(job.policy.scale_down_interval)))
        });
        ScaleDownWindows {
            open: open.collect(),
            last_scale_down_at: self.stored.last_scale_down_at,
        }
    }

    pub fn evaluate(
        &mut self,
        policy: &Policy,
        constraints: &Constraints,
        observation: &Observation,
        now: Seconds,
    ) -> Evaluation {
        let mut job = self.sync_job(policy, constraints, observation, now);
        job.checkpoint_bytes = observation.checkpoint_bytes.or(job.checkpoint_bytes);
        // Within a run, the job's uptime reveals a jump of the controller's clock.
        let started = (observation.run, now - rate_tracker::get_uptime(observation));
        if let Some((run, before)) = job.started.replace(started)
            && run == observation.run
            && (started.1 - before).abs() > rate_tracker::get_max_sample_duration(policy)
        {
            let last = &mut self.stored.last_scale_down_at;
            *last = last.map(|at| at + started.1 - before);
        }
        let slots = observation.graph.count_slots(&observation.graph.get_parallelism());
        let measured = || self.model.estimate_restart_time(job.checkpoint_bytes, slots);
        let cost_model = CostModel::new(policy, policy.restart_time.unwrap_or_else(measured));
        let evaluation = self.compute_evaluation(&mut job, &cost_model, observation, now);
        job.observed_at = now;
        self.job = Some(job);
        evaluation
    }

    fn compute_evaluation(
        &mut self,
        job: &mut AutoscalerState,
        cost_model: &CostModel,
        observation: &Observation,
        now: Seconds,
    ) -> Evaluation {
        let policy = &job.policy;
        let reading = job.tracker.read_counters(policy, observation, now);
        self.model.record_skew(observation);
        job.details.record_responses(observation, now);
        if matches!(reading, CounterReading::First) {
            let edges =
                self.model.vertices.iter_mut().flat_map(|vertex_model| &mut vertex_model.edges);
            edges.for_each(|edge| edge.mark_metrics_gap());
        }
        let counted = match reading {
            CounterReading::Fresh(mut sample, counted) => {
                job.memory_pressure.record_usage(policy, observation.memory, sample.seconds);
                sample.settled &= job.memory_pressure.find_hold(policy).is_none();
                self.model.record_sample(policy, observation, sample, &mut job.tracker);
                Some(counted)
            }
            CounterReading::Repeated(age)
                if age > rate_tracker::get_max_sample_duration(policy) =>
            {
                let hold = Hold::new(Reason::MetricsMissing, "Flink's counters no longer advance.");
                return job.build_evaluation(Decision::Hold(hold), cost_model);
            }
            CounterReading::Repeated(_) | CounterReading::First => None,
        };
        let stabilizing = rate_tracker::get_uptime(observation) < policy.stabilization_interval;
        let stable_at = now - rate_tracker::get_uptime(observation) + policy.stabilization_interval;
        let Some(means) = job.tracker.compute_means(policy) else {
            job.details.schedule_requests(policy, observation, false, now);
            let hold = if stabilizing {
                build_stabilizing_hold(stable_at)
            } else {
                build_collecting_hold()
            };
            return job.build_evaluation(Decision::Hold(hold), cost_model);
        };

        if counted.is_some() {
            self.model.update_estimates(policy, observation, &means, now);
            self.model.record_capacities(policy, now);
        }
        let demands =
            self.model.vertices.iter_mut().filter_map(|vertex_model| vertex_model.demand.as_mut());
        demands.for_each(|demand| demand.refresh_forecast(policy, cost_model.get_margin_costs()));
        let load = JobLoad::estimate(
            policy,
            cost_model,
            observation,
            &self.model,
            &means,
            &job.details.distributions,
        );
        job.clean_restart &= stabilizing;
        if job.clean_restart {
            self.model.record_restart_lag(load.get_max_lag());
        }
        let context = PlanningContext {
            policy,
            constraints: &job.constraints,
            cost_model,
            graph: &observation.graph,
            bounds: &job.bounds,
            model: &self.model,
            load: &load,
            checkpoint_bytes: job.checkpoint_bytes,
        };

        let is_overloaded = load.vertices.iter().any(|vertex| vertex.scale_up_cause.is_some());
        let cached =
            job.plan.take().filter(|plan| !is_overloaded && plan.is_current(now, policy, &load));
        let plan = job.plan.insert(cached.unwrap_or_else(|| ScalingPlan::new(now, context)));
        let recommended = compute_recommendations(context, plan, observation, &means);
        let memory_hold = job.memory_pressure.find_hold(policy);
        if let Some(counted) = counted {
            job.observed_seconds += counted;
            let counted = memory_hold.is_none().then_some(counted);
            let gap = job.tracker.take_gap(policy, observation, &means);
            update_windows(&mut job.windows, context, &recommended, counted, gap, now);
        }

        let decision_context = DecisionContext {
            context,
            plan,
            recommended: &recommended,
            windows: &job.windows,
            last_scale_down_at: self.stored.last_scale_down_at,
            observed_seconds: job.observed_seconds,
            now,
        };
        let decision = match (memory_hold, decision_context.decide()) {
            (Some(hold), _) => Decision::Hold(hold),
            (_, Decision::Hold(hold)) if hold.reason != Reason::WithinTarget => {
                Decision::Hold(hold)
            }
            _ if stabilizing => Decision::Hold(build_stabilizing_hold(stable_at)),
            (_, decision) => decision,
        };
        if let Decision::Rescale(rescale) = &decision {
            job.proposed = Some(rescale.cause);
        }
        job.details.schedule_requests(policy, observation, load.lagging, now);

        let mut evaluation = job.build_evaluation(decision, cost_model);
        evaluation.lagging = load.lagging;
        evaluation.drained_at = load.drains_in.map(|seconds| now + seconds);
        self.add_measurements(&mut evaluation.vertices, observation, &load, &means, &recommended);
        diagnosis::add_findings(
            &mut evaluation.vertices,
            observation,
            &load,
            &self.model,
            &mut job.details.was_hot,
        );
        evaluation
    }

    fn add_measurements(
        &self,
        reports: &mut [VertexReport],
        observation: &Observation,
        load: &JobLoad,
        means: &MeanRates,
        recommended: &[(u32, Option<Limit>)],
    ) {
        let expected = self.model.vertices.iter().map(|vertex_model| match &vertex_model.demand {
            Some(demand) => demand.get_expected_rate().unwrap_or(f64::NAN),
            None => 0.0,
        });
        let expected = crate::scaling::estimation::load::propagate_rates(
            &observation.graph,
            &self.model,
            expected.collect(),
        );
        for (members, &(parallelism, limit)) in observation.graph.units().iter().zip(recommended) {
            for &v in members {
                let (report, load) = (&mut reports[v], &load.vertices[v]);
                let subtasks = f64::from(observation.graph.vertices()[v].parallelism);
                report.demand = Some(load.demand);
                report.forecast = Some(expected[v]).filter(|rate| !rate.is_nan());
                report.capacity = load.capacity;
                report.busy = observation.counters[v]
                    .busy
                    .map(|_| (means.latest[v].busy / subtasks).min(1.0));
                let is_fixed = limit.is_some_and(Limit::fixes_parallelism);
                let parallelism = if is_fixed {
                    observation.graph.vertices()[v].parallelism
                } else {
                    parallelism
                };
                (report.lag, report.recommended, report.limit) =
                    (load.lag, Some(parallelism), limit);
            }
        }
    }

    /// Returns the job's state, updated for a changed graph, policy or constraints.
    fn sync_job(
        &mut self,
        policy: &Policy,
        constraints: &Constraints,
        observation: &Observation,
        now: Seconds,
    ) -> AutoscalerState {
        let graph = &observation.graph;
        let cause = self.job.as_ref().and_then(|job| job.proposed);
        let mut job = match self.job.take() {
            Some(job)
                if job.graph == *graph
                    && job.policy == *policy
                    && job.constraints == *constraints =>
            {
                return job;
            }
            Some(mut job) => {
                let ids = job.graph.vertices().iter().map(|vertex| vertex.id.clone());
                let open =
                    ids.zip(job.windows.drain(..)).filter_map(|(id, window)| Some((id, window?)));
                job.windows = self.retain_windows(open.collect(), graph, job.proposed, now);
                let same_ids = job
                    .graph
                    .vertices()
                    .iter()
                    .map(|v| &v.id)
                    .eq(graph.vertices().iter().map(|v| &v.id));
                if !same_ids {
                    (job.tracker, job.observed_seconds) = (RateTracker::default(), 0.0);
                }
                if job.graph.get_parallelism() != graph.get_parallelism() {
                    job.proposed = None;
                    job.clean_restart =
                        matches!(cause, Some(Cause::Forecast | Cause::Event | Cause::ScaleDown));
                    if cause.is_some() {
                        self.model.record_restart(
                            now - rate_tracker::get_uptime(observation) - job.observed_at,
                            now,
                        );
                    }
                }
                if job.graph != *graph {
                    job.details = DetailSchedule::new(graph);
                }
                AutoscalerState {
                    graph: graph.clone(),
                    policy: policy.clone(),
                    constraints: constraints.clone(),
                    plan: None,
                    ..job
                }
            }
            None => {
                let stored = std::mem::take(&mut self.stored.open);
                let open =
                    stored.into_iter().map(|(id, state)| (id, ScaleDownWindow::restore(&state)));
                AutoscalerState {
                    graph: graph.clone(),
                    policy: policy.clone(),
                    constraints: constraints.clone(),
                    bounds: Vec::new(),
                    unmatched_rules: Vec::new(),
                    tracker: RateTracker::default(),
                    memory_pressure: MemoryPressure::default(),
                    details: DetailSchedule::new(graph),
                    windows: self.retain_windows(open.collect(), graph, None, now),
                    plan: None,
                    observed_seconds: 0.0,
                    observed_at: now,
                    started: None,
                    checkpoint_bytes: None,
                    proposed: None,
                    clean_restart: false,
                }
            }
        };
        (job.bounds, job.unmatched_rules) = limits::compute_bounds(graph, policy, constraints);
        self.model.align_to_graph(graph);
        self.model.record_parallelism(policy, graph, cause, now);
        job
    }

    /// Keeps the scale-down windows of vertices whose parallelism is unchanged. A lowered vertex
    /// starts the scale-down cooldown, unless it is known to have been part of a scale-up.
    fn retain_windows(
        &mut self,
        mut open: HashMap<String, ScaleDownWindow>,
        graph: &Graph,
        proposed: Option<Cause>,
        now: Seconds,
    ) -> Vec<Option<ScaleDownWindow>> {
        let is_part_of_scale_up = proposed.is_some_and(|cause| cause != Cause::ScaleDown);
        let windows = graph.vertices().iter().map(|vertex| {
            let window = open.remove(&vertex.id)?;
            if vertex.parallelism < window.from() && !is_part_of_scale_up {
                self.stored.last_scale_down_at = Some(now);
            }
            (vertex.parallelism == window.from()).then_some(window)
        });
        windows.collect()
    }
}

impl AutoscalerState {
    /// An evaluation with the scale-down windows, and no measurements.
    fn build_evaluation(&self, decision: Decision, cost_model: &CostModel) -> Evaluation {
        let interval = self.policy.scale_down_interval;
        let scale_down = |window: &ScaleDownWindow| ScaleDown {
            not_before: window.get_earliest_time(interval),
            state: window.to_state(interval),
        };
        let vertex = |window: &Option<ScaleDownWindow>| VertexReport {
            scale_down: window.as_ref().map(scale_down),
            ..VertexReport::default()
        };
        Evaluation {
            decision,
            vertices: self.windows.iter().map(vertex).collect(),
            unmatched_rules: self.unmatched_rules.clone(),
            lagging: false,
            drained_at: None,
            restart_time: cost_model.restart_time,
        }
    }
}

fn build_stabilizing_hold(until: Seconds) -> Hold {
    Hold::new(
        Reason::Stabilizing,
        format!(
            "The job has just started, and is stabilizing until {}.",
            round_to_timestamp(until)
        ),
    )
}

fn build_collecting_hold() -> Hold {
    Hold::new(Reason::CollectingMetrics, "Waiting for enough samples to measure rates.")
}
