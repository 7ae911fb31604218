//! Making the running job match `spec.parallelism`.
//!
//! Each poll calls, in order, [`RescaleState::adopt_running`], [`RescaleState::track_spec`],
//! [`RescaleState::revise_pending`] (unless [`RescaleState::is_paused`]) and [`RescaleState::select_step`]. What
//! was requested from Flink is read back and never remembered, so a request that was lost or undone is
//! made again, and only the running parallelism ends a rescale.

use super::guards::Route;
use super::origin::RescaleOrigin;
use super::state::{PendingRescale, RescaleRequest, RescaleState};
use super::verification::Verification;
use crate::scaling::{
    Cause, Decision, Evaluation, Graph, Hold, ParallelismMap, Reason, ReasonCategory, Seconds,
    check_parallelism, exceeds_parallelism,
};

/// Requests made in a row before giving up.
pub const MAX_ATTEMPTS: u32 = 4;
/// After giving up, the time between further requests.
const RETRY_DELAY: Seconds = 3600.0;

/// The parallelism for a new version of a job, given each vertex's predecessor's. Vertices that
/// scale as one take their highest, as far as that is safe. None goes below what it was deployed at.
pub fn inherit_parallelism(graph: &Graph, inherited: &[Option<u32>]) -> ParallelismMap {
    let mut parallelism = graph.get_parallelism();
    for (index, unit) in graph.units().iter().enumerate() {
        let desired = unit.iter().filter_map(|&v| inherited[v]).max().unwrap_or(0);
        let resized = |value| {
            let mut parallelism = parallelism.clone();
            unit.iter().for_each(|&v| parallelism[v] = value);
            parallelism
        };
        let mut larger = (graph.get_unit_parallelism(index) + 1..=desired).rev().map(resized);
        if let Some(safe) = larger.find(|parallelism| check_parallelism(graph, parallelism).is_ok())
        {
            parallelism = safe;
        }
    }
    graph.map_parallelism(&parallelism)
}

/// `to`, with no vertex below its running parallelism.
fn keep_scale_ups(to: &ParallelismMap, running: &ParallelismMap) -> ParallelismMap {
    let raised = |(id, &value): (&String, &u32)| (id.clone(), value.max(*to.get(id).unwrap_or(&0)));
    running.iter().map(raised).collect()
}

/// The job as this poll found it.
#[derive(Clone, Debug)]
pub struct ObservedState {
    pub running: ParallelismMap,
    /// The overrides key, if that is the job's route.
    pub overrides: Option<ParallelismMap>,
    /// The upper bounds of Flink's resource requirements, if its scheduler is adaptive.
    pub requirements: Option<ParallelismMap>,
    /// The pending change has memory settings that the job's resource still lacks.
    pub changes_memory: bool,
    /// How long a request may take to show in the running parallelism.
    pub rescale_timeout: Seconds,
    pub now: Seconds,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConvergenceStep {
    /// Nothing is pending.
    Idle,
    /// The job runs at the pending parallelism.
    Confirm,
    Request(Route),
    Wait(Hold),
}

impl RescaleState {
    /// The spec with the running parallelism of each vertex that it lacks or that someone else raised,
    /// and without vertices that the job does not have.
    pub fn adopt_running(&self, running: &ParallelismMap, spec: &ParallelismMap) -> ParallelismMap {
        let select = |id: &String, now: u32| {
            let rose = self.compared.get(id).is_some_and(|&before| now > before);
            spec.get(id).copied().filter(|&desired| !(rose && now > desired)).unwrap_or(now)
        };
        running.iter().map(|(id, &now)| (id.clone(), select(id, now))).collect()
    }

    /// Makes the pending change that from `running` to `spec`, which [`adopt`](Self::adopt_running) gave.
    pub fn track_spec(&mut self, running: &ParallelismMap, spec: &ParallelismMap) {
        let compared = std::mem::replace(&mut self.compared, running.clone());
        let fell = |(id, value)| running.get(id) == Some(value) || compared.get(id) == Some(value);
        self.pending = match self.pending.take() {
            Some(pending) if pending.to == *spec => Some(pending),
            Some(pending) if pending.replaces == *spec => {
                let origin = match pending.origin {
                    RescaleOrigin::Withdrawal => RescaleOrigin::Decided(Cause::ScaleDown),
                    decided => decided,
                };
                Some(PendingRescale {
                    origin,
                    to: spec.clone(),
                    replaces: ParallelismMap::new(),
                    ..pending
                })
            }
            None | Some(PendingRescale { request: None, .. }) if running == spec => None,
            None if spec.iter().all(fell) => Some(PendingRescale::new(
                RescaleOrigin::Restore,
                "The running parallelism fell.",
                spec.clone(),
            )),
            earlier => Some(PendingRescale {
                request: earlier.and_then(|earlier| earlier.request),
                ..PendingRescale::new(
                    RescaleOrigin::ByHand,
                    "spec.parallelism was edited.",
                    spec.clone(),
                )
            }),
        };
    }

    /// Replaces whatever is pending with a return to the last good parallelism. The job may be down.
    pub fn roll_back(
        &mut self,
        verification: &Verification,
        spec: &ParallelismMap,
        message: &str,
        now: Seconds,
    ) {
        // The requested parallelism may not have been observed yet, and must not be adopted when it is.
        self.compared = keep_scale_ups(&verification.tried, &verification.good);
        self.pending = Some(PendingRescale {
            replaces: spec.clone(),
            request: Some(RescaleRequest {
                at: now,
                from: verification.tried.clone(),
                error: None,
            }),
            ..PendingRescale::new(RescaleOrigin::Rollback, message, verification.good.clone())
        });
    }

    /// Whether the job runs at a parallelism that nobody chose, so that evaluation must wait.
    pub fn is_paused(&self, observed: &ObservedState) -> bool {
        self.pending.as_ref().is_some_and(|pending| {
            pending.to != observed.running
                && (pending.origin == RescaleOrigin::Restore || pending.is_degraded(observed))
        })
    }

    /// Whether the next request would lower a vertex based on an earlier poll's evaluation.
    pub fn is_unproven(&self, observed: &ObservedState) -> bool {
        self.pending.as_ref().is_some_and(|pending| {
            pending.origin.is_decided()
                && exceeds_parallelism(&observed.running, &pending.to)
                && matches!(self.select_step(observed), ConvergenceStep::Request(_))
        })
    }

    /// Follows the autoscaler, and returns the new spec if it changes.
    ///
    /// A decision that has not reached Flink stands only while the autoscaler repeats it. One
    /// that has is left to finish, unless the load has outgrown a parallelism that it lowers.
    pub fn revise_pending(
        &mut self,
        graph: &Graph,
        evaluation: &Evaluation,
        observed: &ObservedState,
    ) -> Option<ParallelismMap> {
        let running = &observed.running;
        let decided = match &evaluation.decision {
            Decision::Rescale(rescale) => {
                let origin = RescaleOrigin::Decided(rescale.cause);
                Ok(PendingRescale::new(
                    origin,
                    &rescale.message,
                    graph.map_parallelism(&rescale.parallelism),
                ))
            }
            Decision::Hold(hold) => Err(hold),
        };
        // Memory settings go along with any rescale.
        self.pending.take_if(|pending| pending.origin == RescaleOrigin::Memory && decided.is_ok());
        let Some(pending) = &self.pending else {
            self.pending = Some(decided.ok()?);
            return self.pending.as_ref().map(|pending| pending.to.clone());
        };
        if !pending.origin.is_decided() || pending.to == *running {
            return None;
        }

        let is_overtaken =
            graph.vertices().iter().zip(&evaluation.vertices).any(|(vertex, report)| {
                let to = pending.to.get(&vertex.id);
                to.is_some_and(|&to| to < vertex.parallelism && report.recommended > Some(to))
            });
        let is_requested =
            observed.list_requested().any(|(_, requested)| contains_all(requested, &pending.to));
        let is_stuck = pending.is_overdue(observed) && decided.is_ok();
        if is_requested && !is_overtaken && !is_stuck {
            return None;
        }

        let next = decided.unwrap_or_else(|hold| {
            // Missing metrics, as after a crash, are no reason to withdraw a scale-up.
            let lacks_metrics = matches!(
                hold.reason.get_category(),
                ReasonCategory::Measuring | ReasonCategory::Failing
            );
            let raises = keep_scale_ups(&pending.to, running);
            match (lacks_metrics || is_requested) && raises != *running {
                true => {
                    let message = format!("{} Nothing is lowered after all.", pending.message);
                    PendingRescale::new(pending.origin, &message, raises)
                }
                false => {
                    PendingRescale::new(RescaleOrigin::Withdrawal, &hold.message, running.clone())
                }
            }
        });
        if next.to == pending.to {
            return None;
        }
        let to = next.to.clone();
        // A recommendation that fluctuates must neither prolong the waits nor renew the retries.
        let is_new_attempt = is_requested || next.origin == RescaleOrigin::Withdrawal;
        self.pending = Some(PendingRescale {
            replaces: pending.to.clone(),
            checkpoint: pending.checkpoint,
            attempts: if is_new_attempt { 0 } else { pending.attempts },
            request: pending.request.clone(),
            ..next
        });
        Some(to)
    }

    pub fn select_step(&self, observed: &ObservedState) -> ConvergenceStep {
        let Some(pending) = &self.pending else {
            return ConvergenceStep::Idle;
        };
        let missing_route =
            observed.list_requested().find(|(_, requested)| !contains_all(requested, &pending.to));
        let missing_route = observed
            .changes_memory
            .then_some(Route::Overrides)
            .or(missing_route.map(|(route, _)| route));
        let is_unrequested = pending.request.is_none() && !observed.changes_memory;
        if pending.to == observed.running && (missing_route.is_none() || is_unrequested) {
            return ConvergenceStep::Confirm;
        }
        let wait = |reason, message: &str| ConvergenceStep::Wait(Hold::new(reason, message));
        if pending.is_degraded(observed) {
            return wait(
                Reason::Degraded,
                "The job runs below spec.parallelism, because Flink has too few slots. Scale-down \
                 windows and learning are paused until it gets them or the spec is lowered.",
            );
        }
        let rescaling = wait(Reason::Rescaling, &pending.message);
        let Some(route) = missing_route else {
            return match pending.is_overdue(observed) {
                true => wait(
                    Reason::RescaleFailed,
                    "The new parallelism was accepted, but the job still runs at another.",
                ),
                false => rescaling,
            };
        };
        let Some(request) = pending.request.as_ref().filter(|_| pending.attempts > 0) else {
            return ConvergenceStep::Request(route);
        };
        let gave_up = pending.attempts >= MAX_ATTEMPTS;
        let delay = if gave_up { RETRY_DELAY } else { observed.rescale_timeout / 10.0 };
        match (gave_up, request.error.as_deref()) {
            _ if observed.now - request.at >= delay => ConvergenceStep::Request(route),
            (false, None) => rescaling,
            (false, Some(error)) => wait(Reason::RescaleFailed, error),
            (true, error) => {
                let error = error.unwrap_or("The request is undone each time.");
                let message = format!(
                    "Gave up after {MAX_ATTEMPTS} attempts; trying again hourly, or when \
                     spec.parallelism is edited. {error}"
                );
                wait(Reason::RescaleFailed, &message)
            }
        }
    }
}

impl PendingRescale {
    fn is_overdue(&self, observed: &ObservedState) -> bool {
        self.request
            .as_ref()
            .is_none_or(|request| observed.now - request.at >= observed.rescale_timeout)
    }

    /// Flink has the request and has had time to apply it, but runs below it.
    fn is_degraded(&self, observed: &ObservedState) -> bool {
        let running = &observed.running;
        let restarted = self.request.as_ref().is_some_and(|request| request.from != *running);
        observed.requirements.as_ref().is_some_and(|requested| contains_all(requested, &self.to))
            && exceeds_parallelism(&self.to, running)
            && !exceeds_parallelism(running, &self.to)
            && (restarted || self.is_overdue(observed))
    }
}

impl ObservedState {
    /// The key comes first. Where the operator or Flink 2 then fails to pass it on, the
    /// requirements are set as well.
    fn list_requested(&self) -> impl Iterator<Item = (Route, &ParallelismMap)> {
        [(Route::Overrides, &self.overrides), (Route::InPlace, &self.requirements)]
            .into_iter()
            .filter_map(|(route, requested)| Some((route, requested.as_ref()?)))
    }
}

/// Ids that the job no longer has are ignored, as Flink ignores them.
fn contains_all(requested: &ParallelismMap, desired: &ParallelismMap) -> bool {
    desired.iter().all(|(id, value)| requested.get(id) == Some(value))
}
