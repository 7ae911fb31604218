//! The first stage of a poll: the job's target and settings, from the caches alone.

mod interventions;
mod settings_cache;

use std::collections::BTreeMap;

pub use self::settings_cache::SettingsCache;
use super::fleet::watch::Caches;
use crate::api::StreamJob;
use crate::flink_operator::derived::{describe_deleted_resource, describe_detachment, lacks_mode};
use crate::flink_operator::target::Target;
use crate::rescale::Mode;
use crate::scaling::{Constraints, Hold, Reason, Seconds};
use crate::settings::Settings;

pub struct ResolvedJob {
    pub target: Target,
    /// With the rules and pins of the spec.
    pub settings: Settings,
    /// From quota settings and known events.
    pub constraints: Constraints,
    pub pause: Option<Hold>,
}

/// How a poll changes the current mode.
#[derive(PartialEq)]
pub enum ModeChange {
    Enter(Mode),
    /// The resource has lost its mode annotation.
    Suspend,
    /// The settings are invalid, or the resource was deleted and may be created again.
    Keep,
}

/// The hold says why the job is not polled.
pub fn resolve_job(
    object: &StreamJob,
    caches: &Caches,
    fleet_defaults: &BTreeMap<String, String>,
    cache: &mut SettingsCache,
    now: Seconds,
) -> (ModeChange, Result<ResolvedJob, Hold>) {
    let target = Target::resolve(object, |name| caches.get_resource(name));
    let mut settings = match cache.resolve(object, target.as_ref().ok(), fleet_defaults) {
        Ok(settings) => settings,
        Err(hold) => return (ModeChange::Keep, Err(hold)),
    };
    if let Some(hold) = describe_deleted_resource(object, target.as_ref().err()) {
        return (ModeChange::Keep, Err(hold));
    }
    let mode = settings.mode;
    if mode == Mode::Off || lacks_mode(object) {
        let detached = describe_detachment(object, "has no tidemark.dev/mode");
        let hold = detached.unwrap_or(Hold::new(Reason::Off, "tidemark.dev/mode is off."));
        let change = if lacks_mode(object) { ModeChange::Suspend } else { ModeChange::Enter(mode) };
        return (change, Err(hold));
    }
    let target = match target {
        Ok(target) => target,
        Err(hold) => return (ModeChange::Enter(mode), Err(hold)),
    };
    let mut constraints = match target.compute_max_slots(&settings) {
        Ok(max_slots) => Constraints { max_slots, ..Constraints::default() },
        Err(hold) => return (ModeChange::Keep, Err(hold)),
    };
    settings.policy.rules.extend(object.spec.vertices.iter().map(Into::into));
    settings.policy.slots_per_task_manager = target.get_slots_per_task_manager();
    let pause =
        interventions::apply_interventions(object, &mut settings.policy, &mut constraints, now);
    (ModeChange::Enter(mode), Ok(ResolvedJob { target, settings, constraints, pause }))
}
