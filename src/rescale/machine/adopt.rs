//! Bringing `spec.parallelism` in line with the job, before any decision.

use super::{Phase, RescaleMachine, Transition};
use crate::rescale::convergence::inherit_parallelism;
use crate::rescale::event::PendingEvent;
use crate::rescale::origin::RescaleOrigin;
use crate::rescale::state::{Mode, PendingRescale};
use crate::rescale::verification::VerificationStage;
use crate::scaling::{Hold, VertexIdentity, apply_pins, find_predecessors};

impl RescaleMachine<'_> {
    /// Starts with no scale-down window open: a switch to auto restarts nothing.
    pub(super) fn take_control(&mut self) -> Transition {
        self.autoscaler.clear_windows();
        (self.state.mode, self.state.compared) = (Some(Mode::Auto), self.spec.clone());
        let message = "Took control of the job at its running parallelism.";
        self.report.events.push(PendingEvent::normal("Adopted", message));
        Ok(Phase::SelectMode)
    }

    /// Gives the spec the vertex ids of a new version of the job, whose parallelism is then restored.
    pub(super) fn inherit_parallelism(&mut self) -> Transition {
        let (job, spec) = (self.get_running_job()?, &self.spec);
        let former = self.state.former_vertices.iter().filter(|it| spec.contains_key(&it.id));
        let mut old: Vec<_> = former.cloned().collect();
        if old.is_empty() {
            return Ok(Phase::Adopt);
        }
        // Topics, partitions and whether a source can run in parallel all come from metrics.
        job.observation.as_ref().map_err(Hold::clone)?;
        let kept = job.graph.vertices().iter().filter(|vertex| spec.contains_key(&vertex.id));
        old.extend(kept.map(VertexIdentity::from_vertex));
        let get_parallelism = |predecessor: Option<usize>| spec.get(&old[predecessor?].id).copied();
        let inherited: Vec<_> =
            find_predecessors(&old, &job.graph).into_iter().map(get_parallelism).collect();

        self.queue_spec_patch(inherit_parallelism(&job.graph, &inherited));
        let (known, all) = (inherited.iter().flatten().count(), inherited.len());
        let message = format!("The job's vertices changed. Recognised {known} of its {all}.");
        self.deferred_events.push(PendingEvent::normal("NewVersion", message));
        Ok(Phase::ResetState)
    }

    pub(super) fn reset_state(&mut self) -> Transition {
        (self.state.compared, self.state.pending) = (self.spec.clone(), None);
        self.state.former_vertices.clear();
        Ok(Phase::Adopt)
    }

    /// The pending rescale changes only after the spec has, or a parallelism that someone else
    /// raised would look like a scale-down.
    pub(super) fn adopt_parallelism(&mut self) -> Transition {
        let running = self.get_running_job()?.graph.get_parallelism_map();
        let adopted = self.state.adopt_running(&running, &self.spec);
        let mut pending = self.state.pending.clone();
        if adopted == self.spec {
            return Ok(Phase::Pin(pending));
        }
        if let Some(pending) = pending.as_mut().filter(|pending| pending.to == self.spec) {
            pending.to = adopted.clone();
        }
        let unknown: Vec<_> =
            self.spec.keys().filter(|id| !running.contains_key(*id)).cloned().collect();
        self.deferred_events.push(match unknown.is_empty() {
            true => PendingEvent::normal(
                "Adopted",
                "Took the running parallelism into spec.parallelism.",
            ),
            false => PendingEvent::warning(
                "UnknownVertex",
                format!(
                    "Removed from spec.parallelism, as not in the job: {}.",
                    unknown.join(", ")
                ),
            ),
        });
        self.queue_spec_patch(adopted);
        Ok(Phase::Pin(pending))
    }

    /// A pin goes into the spec, and is then applied like an edit of it.
    pub(super) fn apply_pins(&mut self, pending: Option<PendingRescale>) -> Transition {
        self.state.pending = pending;
        let (job, policy) = (self.get_running_job()?, self.input.policy);
        let (specified, running) =
            (job.graph.order_parallelism(&self.spec), job.graph.get_parallelism());
        let is_pin = |it: &PendingRescale| it.origin == RescaleOrigin::Pin && it.to == self.spec;
        let has_ended = self.state.pending.as_ref().is_some_and(is_pin)
            && apply_pins(&job.graph, policy, &running) == running;
        let (desired, message) = match has_ended {
            true => (running, "The pin ended before the job had its parallelism."),
            false => (apply_pins(&job.graph, policy, &specified), "A vertex was pinned."),
        };
        if desired == specified {
            return Ok(Phase::Track(None));
        }
        // A pin that was rolled back is not applied, or the two would restart the job in turn.
        let desired = job.graph.map_parallelism(&desired);
        let rolled_back = self.state.get_verification_at(VerificationStage::RolledBack);
        if self.state.get_avoided(self.now).is_some()
            && rolled_back.is_some_and(|it| it.tried == desired)
        {
            return Ok(Phase::Track(None));
        }
        // Until it has metrics, any source may be one that cannot run in parallel.
        job.observation.as_ref().map_err(Hold::clone)?;
        self.queue_spec_patch(desired);
        Ok(Phase::Track(Some(message)))
    }

    pub(super) fn track_spec(&mut self, pin_message: Option<&str>) -> Transition {
        let running = self.get_running_job()?.graph.get_parallelism_map();
        self.state.track_spec(&running, &self.spec);
        if let Some((pending, message)) = self.state.pending.as_mut().zip(pin_message) {
            (pending.origin, pending.message) = (RescaleOrigin::Pin, message.into());
        }
        Ok(Phase::SelectRoute)
    }
}
