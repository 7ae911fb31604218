//! What is stored of a job's rescales between two polls.

use super::guards::{CheckpointWait, Route};
use super::origin::RescaleOrigin;
use super::verification::{AvoidedRange, JobHealth, Verification, VerificationStage};
use crate::scaling::{ParallelismMap, Seconds, VertexIdentity};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Mode {
    Auto,
    /// Decide and report, change nothing.
    Advise,
    Off,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RescaleState {
    /// The mode in force. From another mode, it becomes `Auto` only once the running parallelism
    /// has been adopted.
    pub mode: Option<Mode>,
    pub route: Option<Route>,
    /// The running parallelism when it was last compared with the spec.
    pub compared: ParallelismMap,
    pub pending: Option<PendingRescale>,
    pub verification: Option<Verification>,
    pub avoided: Option<AvoidedRange>,
    /// When the job's restart budget is full again.
    pub budget_full_at: Option<Seconds>,
    /// Vertices of the job's last version, until their parallelism has been inherited.
    pub former_vertices: Vec<VertexIdentity>,
    /// The expected downtime of a restart, as last evaluated.
    pub restart_time: Option<Seconds>,
}

/// A change of parallelism that the job does not show yet.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingRescale {
    pub origin: RescaleOrigin,
    pub message: String,
    pub to: ParallelismMap,
    /// The `to` of a decision that this one superseded. The state is stored before the spec is
    /// patched, so after a crash the spec may still hold it.
    pub replaces: ParallelismMap,
    pub checkpoint: Option<CheckpointWait>,
    pub attempts: u32,
    /// Outlives a change of `to`, because its effect may still have to be undone.
    pub request: Option<RescaleRequest>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RescaleRequest {
    pub at: Seconds,
    /// The parallelism that was running.
    pub from: ParallelismMap,
    pub error: Option<String>,
}

impl PendingRescale {
    pub fn new(origin: RescaleOrigin, message: &str, to: ParallelismMap) -> Self {
        let (message, replaces) = (message.into(), ParallelismMap::new());
        Self { origin, message, to, replaces, checkpoint: None, attempts: 0, request: None }
    }
}

impl RescaleState {
    /// Follows the mode setting. Call it at each poll, also if the job cannot be observed.
    pub fn enter_mode(&mut self, mode: Mode) {
        if mode == Mode::Auto {
            self.mode.get_or_insert(mode);
            return;
        }
        (self.mode, self.route) = (Some(mode), None);
        (self.pending, self.verification) = (None, None);
        self.compared.clear();
    }

    /// Switches off, but keeps all else: the job has lost its mode annotation, perhaps by mistake.
    pub fn suspend(&mut self) {
        self.mode = Some(Mode::Off);
    }

    /// Ends a suspension, unless the job now runs at a parallelism that someone else chose. That
    /// is adopted, as on any switch to auto.
    pub fn resume(&mut self, health: &JobHealth, spec: &ParallelismMap) {
        let is_suspended = self.mode == Some(Mode::Off) && !self.compared.is_empty();
        match health {
            JobHealth::Unknown => {}
            _ if !is_suspended => {}
            JobHealth::Up { parallelism, .. }
                if *parallelism != self.compared && parallelism != spec =>
            {
                self.enter_mode(Mode::Off)
            }
            JobHealth::Up { .. } | JobHealth::Down => self.mode = Some(Mode::Auto),
        }
    }

    pub fn get_pending_origin(&self) -> Option<RescaleOrigin> {
        self.pending.as_ref().map(|pending| pending.origin)
    }

    pub fn get_verification_at(&self, stage: VerificationStage) -> Option<&Verification> {
        self.verification.as_ref().filter(|verification| verification.stage == stage)
    }

    /// The range that a rollback excluded, unless that has expired.
    pub fn get_avoided(&self, now: Seconds) -> Option<&AvoidedRange> {
        self.avoided.as_ref().filter(|avoided| now < avoided.until)
    }

    /// Whether a change of memory settings was rolled back, and is not to be repeated yet.
    pub fn avoids_memory_changes(&self, now: Seconds) -> bool {
        self.get_avoided(now).is_some_and(|avoided| avoided.memory)
    }

    /// Moves every deadline along with a jump of the wall clock. Scale-down windows and their
    /// cool-down are the autoscaler's, which follows the job's own clock.
    pub fn shift_times(&mut self, jump: Seconds) {
        if let Some(PendingRescale { checkpoint, request, .. }) = &mut self.pending {
            request.iter_mut().for_each(|request| request.at += jump);
            if let Some(wait) = checkpoint {
                (wait.since, wait.triggered_at) = (wait.since + jump, wait.triggered_at + jump);
            }
        }
        let avoided_until = self.avoided.as_mut().map(|avoided| &mut avoided.until);
        avoided_until.into_iter().chain(&mut self.budget_full_at).for_each(|at| *at += jump);
    }
}
