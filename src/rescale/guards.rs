//! What must be true before a job is restarted, and by which route a new parallelism may reach it.

use crate::scaling::{Hold, Reason, Seconds};

/// How a new parallelism reaches a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Route {
    /// Flink's resource requirements.
    InPlace,
    /// The overrides key of the job's FlinkDeployment or FlinkSessionJob.
    Overrides,
}

/// What a redeploy by the Flink operator would do to a job.
#[derive(Clone, Debug, Default)]
pub struct Redeploy {
    /// `upgradeMode` is `stateless`.
    pub discards_state: bool,
    /// `upgradeMode` is `savepoint`.
    pub takes_savepoint: bool,
    /// The user says that the job has no state to lose.
    pub declared_stateless: bool,
    /// The job's Flink does not read the overrides key when the job is submitted.
    pub ignores_overrides: bool,
    /// In standalone mode, nothing else brings more TaskManagers.
    pub adds_slots: bool,
    pub blocker: Option<OverrideBlocker>,
}

/// Why the overrides key is not to be written.
#[derive(Clone, Debug)]
pub enum OverrideBlocker {
    /// The setting `apply` is `rest`.
    RestOnly,
    /// The manifest that this tool deploys declares it.
    Manifest(String),
    /// Any change of the resource would deploy the spec that failed once more.
    RolledBack,
}

/// `redeploy` is set for a job that the Flink operator manages. That operator may answer any
/// change of the overrides key with a redeploy, even where it could have scaled in place.
pub fn select_route(adaptive: bool, redeploy: Option<Redeploy>) -> Result<Route, Hold> {
    let blocker = match redeploy {
        Some(redeploy) => redeploy.find_blocker(adaptive),
        None => Some(build_scheduler_hold("The job has no resource to redeploy it from")),
    };
    match blocker {
        None => Ok(Route::Overrides),
        Some(_) if adaptive => Ok(Route::InPlace),
        Some(hold) => Err(hold),
    }
}

/// As [`select_route`], but never one that discards state. `is_recoverable` is true if the job takes
/// checkpoints or is declared stateless. Any other job needs a redeploy from a savepoint, and under
/// the adaptive scheduler the Flink operator applies the overrides key in place instead.
pub fn select_safe_route(
    adaptive: bool,
    is_recoverable: bool,
    redeploy: Option<Redeploy>,
) -> Result<Route, Hold> {
    let restores_savepoint = !adaptive && redeploy.as_ref().is_some_and(|it| it.takes_savepoint);
    match select_route(adaptive, redeploy) {
        selected if is_recoverable => selected,
        Ok(selected) if restores_savepoint => Ok(selected),
        Ok(_) => Err(Hold::new(
            Reason::CheckpointingDisabled,
            "The job takes no checkpoints, so a rescale would discard its state. Set \
             execution.checkpointing.interval, or annotate with tidemark.dev/stateless: \"true\" if \
             it has no state.",
        )),
        Err(Hold { reason, message }) => Err(Hold::new(
            reason,
            format!(
                "{message} Also set execution.checkpointing.interval: without checkpoints, a \
                 rescale in place would discard the job's state."
            ),
        )),
    }
}

fn build_scheduler_hold(cause: &str) -> Hold {
    let message = format!(
        "{cause}, and only the adaptive scheduler rescales a job in place. Set \
         jobmanager.scheduler: adaptive."
    );
    Hold::new(Reason::SchedulerNotAdaptive, message)
}

impl Redeploy {
    /// Why the overrides key must not be written, if it must not.
    fn find_blocker(&self, adaptive: bool) -> Option<Hold> {
        let needed = !adaptive || self.adds_slots;
        Some(match &self.blocker {
            _ if self.ignores_overrides && !adaptive => build_scheduler_hold(
                "This version of Flink ignores parallelism overrides when the job is submitted",
            ),
            Some(OverrideBlocker::RestOnly) => build_scheduler_hold("The setting apply is rest"),
            Some(OverrideBlocker::Manifest(tool)) => Hold::new(
                Reason::OverridesInManifest,
                format!(
                    "Your manifest ({tool}) sets pipeline.jobvertex-parallelism-overrides, so its \
                     next deploy would fail or undo a rescale. Remove that key from the manifest, \
                     or set jobmanager.scheduler: adaptive."
                ),
            ),
            Some(OverrideBlocker::RolledBack) => Hold::new(
                Reason::RolledBack,
                "The Flink operator rolled the job back, and a rescale would deploy the spec that \
                 failed again. Deploy one that works, or lower the parallelism overrides in the \
                 resource if they are what failed.",
            ),
            None if self.discards_state && !(self.declared_stateless && needed) => Hold::new(
                Reason::StatelessUpgrade,
                "A rescale would redeploy the job, and upgradeMode stateless would discard its \
                 state. Set jobmanager.scheduler: adaptive, choose another upgradeMode, or \
                 annotate with tidemark.dev/stateless: \"true\" if it has no state.",
            ),
            None => return None,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckpointStatus {
    /// `None` if the job does not checkpoint periodically.
    pub interval: Option<Seconds>,
    /// The last completed checkpoint that Flink still has statistics for.
    pub last: Option<Checkpoint>,
    /// The job started from a checkpoint or savepoint, so it has one even while `last` is `None`.
    pub restored: bool,
    pub in_progress: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint {
    /// Since it completed, by the JobManager's clock.
    pub age: Seconds,
    /// The full size, also of an incremental checkpoint.
    pub bytes: u64,
}

/// A rescale's wait for a fresh checkpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CheckpointWait {
    pub since: Seconds,
    pub triggered_at: Seconds,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CheckpointCheck {
    Fresh,
    /// Restart from an old checkpoint, with a warning.
    Stale,
    /// With `should_trigger`, trigger a checkpoint.
    Wait {
        hold: Hold,
        should_trigger: bool,
    },
}

impl CheckpointStatus {
    /// Whether the job may restart. Back-pressure makes checkpoints fail, so a rescale that
    /// `grows` the job waits no longer than `limit`; any other waits indefinitely.
    pub fn check_restart(
        &self,
        wait: Option<CheckpointWait>,
        grows: bool,
        limit: Seconds,
        now: Seconds,
    ) -> CheckpointCheck {
        // The route keeps the state of a job without checkpoints.
        let Some(interval) = self.interval else { return CheckpointCheck::Fresh };
        // The checkpoint that a job was restored from is one of unknown age.
        let restored_at = self.restored.then_some(Seconds::NEG_INFINITY);
        let last_completed_at = self.last.map(|last| now - last.age).or(restored_at);
        let oldest = (now - 2.0 * interval).min(wait.map_or(now, |wait| wait.triggered_at));
        let overdue = wait.is_some_and(|wait| now - wait.since >= limit);
        let (reason, message) = match last_completed_at {
            Some(at) if at >= oldest => return CheckpointCheck::Fresh,
            Some(_) if overdue && grows => return CheckpointCheck::Stale,
            _ if !overdue => {
                (Reason::WaitingForCheckpoint, "Asked for a checkpoint before restarting the job.")
            }
            Some(_) => (
                Reason::CheckpointMissing,
                "The last checkpoint is older than two checkpoint intervals, and new ones do not \
                 complete. The scale-down waits for one.",
            ),
            None => (
                Reason::CheckpointMissing,
                "The job has never completed a checkpoint, so a restart would lose its progress. \
                 The rescale waits for one.",
            ),
        };
        let should_trigger = wait.is_none_or(|wait| now - wait.triggered_at >= limit.max(interval));
        CheckpointCheck::Wait { hold: Hold::new(reason, message), should_trigger }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_route_can_discard_state_or_redeploy_in_vain() {
        let managed = |discards_state, declared_stateless, ignores_overrides| {
            Some(Redeploy {
                discards_state,
                declared_stateless,
                ignores_overrides,
                ..Redeploy::default()
            })
        };
        for (adaptive, redeploy, expected) in [
            (true, None, Ok(Route::InPlace)),
            (false, None, Err(Reason::SchedulerNotAdaptive)),
            (true, managed(false, false, true), Ok(Route::Overrides)),
            (true, managed(true, false, false), Ok(Route::InPlace)),
            (false, managed(false, false, false), Ok(Route::Overrides)),
            (false, managed(true, false, false), Err(Reason::StatelessUpgrade)),
            (false, managed(true, true, false), Ok(Route::Overrides)),
            (false, managed(false, false, true), Err(Reason::SchedulerNotAdaptive)),
        ] {
            let chosen = select_route(adaptive, redeploy.clone()).map_err(|hold| hold.reason);
            assert_eq!(chosen, expected, "adaptive {adaptive}, {redeploy:?}");
        }
    }

    #[test]
    fn a_job_without_checkpoints_is_rescaled_only_through_a_savepoint() {
        let upgrade = |discards_state, takes_savepoint| {
            Some(Redeploy { discards_state, takes_savepoint, ..Redeploy::default() })
        };
        let (savepoint, last_state) = (upgrade(false, true), upgrade(false, false));
        for (adaptive, redeploy, expected) in [
            (true, None, Err(Reason::CheckpointingDisabled)),
            (true, savepoint.clone(), Err(Reason::CheckpointingDisabled)),
            (true, upgrade(true, false), Err(Reason::CheckpointingDisabled)),
            (false, last_state, Err(Reason::CheckpointingDisabled)),
            (false, upgrade(true, false), Err(Reason::StatelessUpgrade)),
            (false, savepoint, Ok(Route::Overrides)),
        ] {
            let selected = select_safe_route(adaptive, false, redeploy.clone());
            if let Err(hold) = &selected {
                assert!(hold.message.contains("execution.checkpointing.interval"), "{hold:?}");
            }
            assert_eq!(selected.map_err(|hold| hold.reason), expected, "{adaptive} {redeploy:?}");
        }
    }

    #[test]
    fn a_key_that_is_not_ours_to_write_leaves_rest_or_a_hold() {
        for (bar, reason) in [
            (OverrideBlocker::RestOnly, Reason::SchedulerNotAdaptive),
            (OverrideBlocker::Manifest("helm".into()), Reason::OverridesInManifest),
            (OverrideBlocker::RolledBack, Reason::RolledBack),
        ] {
            let barred = Some(Redeploy { blocker: Some(bar), ..Redeploy::default() });
            assert_eq!(select_route(true, barred.clone()), Ok(Route::InPlace));
            assert_eq!(select_route(false, barred).map_err(|hold| hold.reason), Err(reason));
        }
    }

    #[test]
    fn a_standalone_job_is_redeployed_for_its_slots_unless_that_loses_state() {
        for (declared_stateless, expected) in [(true, Route::Overrides), (false, Route::InPlace)] {
            let stateless = Redeploy { discards_state: true, ..Redeploy::default() };
            let standalone = Redeploy { adds_slots: true, declared_stateless, ..stateless };
            assert_eq!(select_route(true, Some(standalone)), Ok(expected));
        }
    }

    /// At second 1000, with checkpoints every 10 s and a limit of 60 s.
    fn check_checkpoint(
        last: Option<Seconds>,
        asked_at: Option<Seconds>,
        grows: bool,
    ) -> CheckpointCheck {
        let wait = asked_at.map(|at| CheckpointWait { since: at, triggered_at: at });
        let last = last.map(|at| Checkpoint { age: 1000.0 - at, bytes: 0 });
        CheckpointStatus { interval: Some(10.0), last, ..Default::default() }
            .check_restart(wait, grows, 60.0, 1000.0)
    }

    fn unwrap_wait(check: CheckpointCheck) -> (Reason, bool) {
        match check {
            CheckpointCheck::Wait { hold, should_trigger } => (hold.reason, should_trigger),
            other => panic!("expected a wait, got {other:?}"),
        }
    }

    #[test]
    fn a_checkpoint_within_two_intervals_or_since_the_request_clears_a_restart() {
        assert_eq!(check_checkpoint(Some(980.0), None, false), CheckpointCheck::Fresh);
        assert_eq!(check_checkpoint(Some(960.0), Some(950.0), false), CheckpointCheck::Fresh);
    }

    #[test]
    fn an_old_checkpoint_is_renewed_once_and_waited_for() {
        let waiting = Reason::WaitingForCheckpoint;
        assert_eq!(unwrap_wait(check_checkpoint(Some(979.0), None, true)), (waiting, true));
        assert_eq!(unwrap_wait(check_checkpoint(Some(900.0), Some(950.0), true)), (waiting, false));
    }

    #[test]
    fn after_the_wait_only_a_scale_up_with_some_checkpoint_goes_ahead() {
        let missing = (Reason::CheckpointMissing, true);
        assert_eq!(check_checkpoint(Some(900.0), Some(940.0), true), CheckpointCheck::Stale);
        assert_eq!(unwrap_wait(check_checkpoint(Some(900.0), Some(940.0), false)), missing);
        assert_eq!(unwrap_wait(check_checkpoint(None, Some(940.0), true)), missing);
    }
}
