//! One poll of one job, as a sequence of stages:
//!
//! ```text
//! resolve_job ─▶ observe_job ─▶ derive_constraints ─▶ next_action ⇄ execute_action ─▶ report_outcome
//! ```

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use kube::ResourceExt;

use super::execute::Executor;
use super::fleet::pacing::Stagger;
use super::observe::session::{FlinkSession, ObservedJob};
use super::report::status;
use super::report::writer::StatusWriter;
use super::requeue::{classify_outcome, compute_poll_delay};
use super::resolve::{ModeChange, ResolvedJob, SettingsCache, resolve_job};
use super::services::Services;
use super::storage::history::HistoryStore;
use super::storage::integrity;
use super::storage::seed::SeedReader;
use crate::api::StreamJob;
use crate::flink_operator::{configuration, memory_fields};
use crate::format::convert_to_seconds;
use crate::k8s::backoff::Backoff;
use crate::k8s::clock::Stopwatch;
use crate::k8s::read_wall_clock;
use crate::k8s::store::get_object_key;
use crate::rescale::budget::compute_default_fleet_limit;
use crate::rescale::{
    Action, ActionResult, Freeze, JobSnapshot, Mode, ObservedLimits, Outcome, PollProgress,
    PollReport, ReconcileError, RescaleInput, RescaleMachine, RescaleState, ResourceState,
    derive_constraints,
};
use crate::scaling::{Autoscaler, Decision, Hold, JobModel, Reason, Seconds};

/// A longer time beyond the poll interval means that this process was suspended.
const MAX_POLL_DURATION: Seconds = 60.0;

/// What the controller keeps of one job between polls.
pub struct JobReconciler {
    object: Arc<StreamJob>,
    settings: SettingsCache,
    session: FlinkSession,
    state: RescaleState,
    autoscaler: Autoscaler,
    history: HistoryStore,
    seed: SeedReader,
    writer: StatusWriter,
    stopwatch: Stopwatch,
    conflict_backoff: Backoff,
}

impl JobReconciler {
    pub fn new(object: Arc<StreamJob>) -> Self {
        let (writer, state, windows) = StatusWriter::restore(&object, read_wall_clock());
        let (autoscaler, stopwatch) =
            (Autoscaler::new(windows, JobModel::default()), Stopwatch::start());
        let (settings, session, history, seed, conflict_backoff) = Default::default();
        Self {
            object,
            settings,
            session,
            state,
            autoscaler,
            history,
            seed,
            writer,
            stopwatch,
            conflict_backoff,
        }
    }

    /// Returns the time until the next poll. `job_count` is the number of jobs of this process.
    pub async fn reconcile(
        &mut self,
        cached: Arc<StreamJob>,
        services: &Services,
        job_count: usize,
    ) -> Duration {
        let (started, mut report) = (Instant::now(), PollReport::default());
        self.writer.status.unpack();
        let outcome = match self.refresh_object(cached, services) {
            Err(hold) => Ok(hold),
            Ok(()) => {
                let stages = AssertUnwindSafe(self.run_stages(services, job_count, &mut report));
                stages
                    .catch_unwind()
                    .await
                    .unwrap_or_else(|_| self.recover_from_panic(services, &mut report))
            }
        };
        let delay = self.report_outcome(outcome, report, services, started).await;
        self.writer.status.pack();
        let remaining = (delay - started.elapsed().as_secs_f64()).max(delay / 4.0);
        services.scheduler.align_to_tick(remaining, services.caches.jobs.count_objects(), delay)
    }

    /// At shutdown or a handover: stores the unwritten status and history.
    pub async fn flush(&mut self, services: &Services) {
        self.writer
            .flush(&self.object, self.autoscaler.get_windows(), services.get_report_clients())
            .await;
        self.history
            .store(&services.client, &self.object, self.autoscaler.model(), read_wall_clock())
            .await;
    }

    async fn run_stages(
        &mut self,
        services: &Services,
        job_count: usize,
        report: &mut PollReport,
    ) -> Outcome {
        let elapsed = self.measure_elapsed(services);
        let job = self.resolve_job(services)?;
        self.load_history(&job, services).await?;

        let (clients, detail_ids) =
            (services.get_observe_clients(), self.autoscaler.get_subtask_requests());
        let observed = self
            .session
            .observe_job(&self.object, &job, clients, &detail_ids, (elapsed, read_wall_clock()))
            .await;
        let input = self.build_input(&job, &observed, services, elapsed).await;

        let spec = self.object.spec.parallelism.clone();
        let mut machine =
            RescaleMachine::new(&input, spec, &mut self.state, &mut self.autoscaler, report);
        let fleet_restarts = services.fleet_settings.fleet_restarts;
        let mut executor = Executor {
            object: &mut self.object,
            job: &job,
            running: observed.snapshot.running.as_ref().ok(),
            session: &mut self.session,
            writer: &mut self.writer,
            clients: services.get_report_clients(),
            fleet_limits: &services.fleet_limits,
            fleet_restart_limit: fleet_restarts
                .map_or(compute_default_fleet_limit(job_count), |it| it as usize),
        };
        let mut result = ActionResult::Done;
        let outcome = loop {
            let now = read_wall_clock();
            match machine.next_action(result, now) {
                Action::Finish(outcome) => break outcome,
                action => {
                    let executed =
                        executor.execute_action(action, machine.get_progress(), now).await;
                    result = executed.unwrap_or_else(ActionResult::Failed);
                }
            }
        };
        self.advise_on_memory(&job, &input, report);
        outcome
    }

    /// Fails with a hold if the StreamJob must not be modified.
    fn refresh_object(&mut self, cached: Arc<StreamJob>, services: &Services) -> Result<(), Hold> {
        // The cache may not yet contain the controller's last patch of the spec.
        if cached.metadata.generation >= self.object.metadata.generation {
            if cached.spec.flink != self.object.spec.flink {
                services.claims.release_claim(&self.get_uid());
            }
            self.object = cached;
        }
        let unreadable = integrity::find_unreadable_hold(&self.object);
        let is_foreign =
            unreadable.as_ref().is_some_and(|hold| hold.reason == Reason::StatusUnreadable);
        if self.writer.has_foreign_status() && !is_foreign {
            // Starts from the running parallelism with no scale-down window, as on a change to
            // auto.
            *self = Self::new(self.object.clone());
            self.state.enter_mode(Mode::Advise);
        }
        unreadable.map_or(Ok(()), Err)
    }

    /// The time since the last poll, capped at the poll interval plus `MAX_POLL_DURATION`.
    fn measure_elapsed(&mut self, services: &Services) -> Seconds {
        let (elapsed, jump) = self.stopwatch.measure_lap();
        self.state.shift_times(jump.unwrap_or(0.0));
        let policy = self.settings.get_policy().unwrap_or(&services.fleet_settings.policy);
        elapsed.min(policy.poll_interval + MAX_POLL_DURATION)
    }

    fn resolve_job(&mut self, services: &Services) -> Result<ResolvedJob, Hold> {
        let (mode, job) = resolve_job(
            &self.object,
            &services.caches,
            &services.fleet_defaults,
            &mut self.settings,
            read_wall_clock(),
        );
        let is_off = job.as_ref().is_err_and(|hold| hold.reason == Reason::Off);
        if is_off {
            self.session.disconnect();
        }
        if is_off || mode == ModeChange::Enter(Mode::Advise) {
            services.claims.release_claim(&self.get_uid());
        }
        match mode {
            ModeChange::Enter(mode) => self.state.enter_mode(mode),
            ModeChange::Suspend => self.state.suspend(),
            ModeChange::Keep => {}
        }
        let job = job?;
        self.writer.events.extend(status::set_notes(&mut self.writer.status, &job.settings.notes));
        Ok(job)
    }

    async fn load_history(
        &mut self,
        job: &ResolvedJob,
        services: &Services,
    ) -> Result<(), ReconcileError> {
        let (client, period, now) =
            (&services.client, job.settings.policy.forecast_period, read_wall_clock());
        if let Some(model) = self.history.load(client, &self.object, now).await? {
            self.autoscaler = Autoscaler::new(self.autoscaler.get_windows(), model);
        }
        self.writer.events.extend(
            self.seed.apply_seed(client, &self.object, &mut self.autoscaler, period, now).await,
        );
        Ok(())
    }

    /// Derives the constraints, and collects the state machine's other inputs.
    async fn build_input<'a>(
        &mut self,
        job: &'a ResolvedJob,
        observed: &'a ObservedJob,
        services: &Services,
        elapsed: Seconds,
    ) -> RescaleInput<'a> {
        let (ResolvedJob { target, settings, .. }, snapshot) = (job, &observed.snapshot);
        let other_writer = self.record_snapshot(job, snapshot, services);
        let freeze = match settings.mode == Mode::Auto && snapshot.running.is_ok() {
            true => services.fleet_limits.get_cached_freeze(&services.client).await,
            false => Freeze::None,
        };
        let rolled_back = self.state.avoids_memory_changes(read_wall_clock());
        let graph = snapshot.running.as_ref().ok().map(|running| &running.graph);
        let adviser = graph.map(|graph| self.session.get_memory_adviser(graph, job, rolled_back));
        let (packing, memory_hold) =
            adviser.as_ref().map(|it| it.compute_limits()).unwrap_or_default();
        let limits = ObservedLimits {
            namespace_slots: observed.namespace_slots,
            state_per_slot: observed.state_per_slot.clone(),
            packing,
            memory_hold,
            history_hold: self.history.get_unreadable_hold(),
            freeze,
        };
        let (constraints, scale_down_hold) =
            derive_constraints(job.constraints.clone(), settings.mode, limits);

        let last_changes = target.resource.as_ref().zip(self.state.verification.as_ref());
        let resource = ResourceState {
            redeploy: target.describe_redeploy(settings),
            unsettled: target.find_unsettled_hold(),
            overrides: target
                .resource
                .as_ref()
                .map(|it| configuration::parse_overrides(it.configuration()))
                .unwrap_or_default(),
            memory_undo: last_changes
                .map(|(resource, last)| memory_fields::compute_revert(resource, &last.memory))
                .unwrap_or_default(),
            must_tighten: adviser.is_some_and(|adviser| adviser.must_tighten()),
        };
        RescaleInput {
            snapshot,
            mode: settings.mode,
            config: &settings.rescale,
            policy: &settings.policy,
            constraints,
            scale_down_hold,
            resource,
            other_writer,
            pause: job.pause.clone(),
            rollback_request: self.object.spec.rollback.map(convert_to_seconds),
            elapsed,
        }
    }

    /// Puts a running job's vertices into status and claims it. Returns a hold if another writer
    /// controls the job.
    fn record_snapshot(
        &mut self,
        job: &ResolvedJob,
        snapshot: &JobSnapshot,
        services: &Services,
    ) -> Option<Hold> {
        let built_in = job.target.get_built_in_parallelism();
        let mut duplicate = None;
        if let (Ok(running), Some(flink)) = (&snapshot.running, self.session.get_job()) {
            let (status, spec) = (&mut self.writer.status, &self.object.spec.parallelism);
            status::set_graph(
                status,
                &running.graph,
                spec,
                built_in.as_ref(),
                &mut self.state.former_vertices,
            );
            status.job_id = Some(flink.id().into());
            if job.settings.mode == Mode::Auto {
                duplicate = services.claims.claim_job(
                    &self.object,
                    flink.id(),
                    flink.get_cluster(),
                    running.get_run(),
                );
            }
        }
        let message = "The Flink operator's autoscaler controls this job, so Tidemark only advises. \
                       `tidemark takeover` moves it without a restart.";
        built_in.map(|_| Hold::new(Reason::BuiltInAutoscaler, message)).or(duplicate)
    }

    /// For the parallelism that the job is about to have.
    fn advise_on_memory(&mut self, job: &ResolvedJob, input: &RescaleInput, report: &PollReport) {
        // During a redeploy, the resource's settings differ from the running job's.
        let running =
            input.snapshot.running.as_ref().ok().filter(|_| input.resource.unsettled.is_none());
        let Some(graph) = running.filter(|it| it.observation.is_ok()).map(|it| &it.graph) else {
            return;
        };
        let parallelism =
            match (&self.state.pending, report.evaluation.as_ref().map(|it| &it.decision)) {
                (Some(pending), _) => graph.order_parallelism(&pending.to),
                (None, Some(Decision::Rescale(rescale))) => rescale.parallelism.clone(),
                (None, _) => graph.get_parallelism(),
            };
        let now = read_wall_clock();
        let adviser =
            self.session.get_memory_adviser(graph, job, self.state.avoids_memory_changes(now));
        self.writer.set_memory_advice(adviser.list_advice(&parallelism), now);
    }

    /// The job's in-memory state may be inconsistent, so it is restored from the stored state.
    fn recover_from_panic(&mut self, services: &Services, report: &mut PollReport) -> Outcome {
        let stored = services.caches.jobs.get(&get_object_key(&*self.object));
        (*self, *report) =
            (Self::new(stored.unwrap_or(self.object.clone())), PollReport::default());
        let message = "Polling this job panicked, so it is left as it is. The controller's log has \
                       the location. Please report it.";
        Ok(Hold::new(Reason::InternalError, message))
    }

    /// Returns the interval until the next poll.
    async fn report_outcome(
        &mut self,
        outcome: Outcome,
        mut report: PollReport,
        services: &Services,
        started: Instant,
    ) -> Seconds {
        let (clients, uid, now) =
            (services.get_report_clients(), self.get_uid(), read_wall_clock());
        // A poll that ended before the state machine ran is a metrics gap too.
        if report.evaluation.is_none() {
            self.autoscaler.mark_metrics_gap();
        }
        self.writer.events.append(&mut report.events);
        report
            .confirmed
            .iter()
            .for_each(|it| services.metrics.record_rescale(&self.object, it.origin));
        let (hold, retry_delay) = classify_outcome(outcome, &mut self.conflict_backoff);
        let (policy, fleet_policy) = (self.settings.get_policy(), &services.fleet_settings.policy);
        let progress =
            PollProgress { state: &self.state, autoscaler: &self.autoscaler, report: &report };
        let mut delay = 0.0;
        if let Some(hold) = hold {
            let hold = self.history.add_failure(&self.object, hold);
            self.writer
                .report_outcome(
                    &self.object,
                    (&hold, progress),
                    (policy, fleet_policy),
                    clients,
                    (started.elapsed(), now),
                )
                .await;
            if hold.reason != Reason::FleetBudget {
                services.fleet_limits.leave_queue(&uid);
            }
            delay =
                compute_poll_delay(hold.reason, &self.state, policy.unwrap_or(fleet_policy), now);
        } else {
            // Kept for the next write.
            self.writer.update_status(progress, policy, now);
        }
        if let Some(policy) = policy.filter(|_| report.evaluation.is_some()) {
            let (model, stagger) = (
                self.autoscaler.model(),
                Stagger::from_uid(&uid).compute_history_delay(policy.forecast_period),
            );
            if self.history.is_write_due(model, policy, stagger, now) {
                self.history.store(&services.client, &self.object, model, now).await;
            }
        }
        self.writer.publish_events(&self.object, &services.client).await;
        retry_delay.unwrap_or(delay)
    }

    fn get_uid(&self) -> String {
        self.object.uid().unwrap_or_default()
    }
}
