//! A job's settings, parsed once for each change of their text.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::api::StreamJob;
use crate::controller::hash::compute_hash;
use crate::flink_operator::target::{self, Target};
use crate::scaling::Policy;
use crate::scaling::{Hold, Reason};
use crate::settings::{SettingOrigin, Settings};

/// Keyed by the hash of the text. The fleet's defaults do not change while the process runs.
#[derive(Default)]
pub struct SettingsCache(Option<(u64, Result<Settings, Hold>)>);

impl SettingsCache {
    /// `None` while the settings are invalid.
    pub fn get_policy(&self) -> Option<&Policy> {
        Some(&self.0.as_ref()?.1.as_ref().ok()?.policy)
    }

    /// `Settings::effective` lacks the built-in defaults, which would take kilobytes for each job.
    pub fn resolve(
        &mut self,
        job: &StreamJob,
        target: Option<&Target>,
        fleet: &BTreeMap<String, String>,
    ) -> Result<Settings, Hold> {
        let text = (job.annotations(), target.map(|target| &target.configuration));
        let hash = compute_hash(text);
        self.0.take_if(|(cached_hash, _)| *cached_hash != hash);
        let parse = || {
            let mut settings = target::resolve_settings(job, target, fleet)
                .map_err(|errors| Hold::new(Reason::InvalidSettings, errors.to_string()))?;
            settings.effective.retain(|_, value| value.origin != SettingOrigin::Default);
            Ok(settings)
        };
        self.0.get_or_insert_with(|| (hash, parse())).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_parsed_again_only_when_their_text_changes() {
        let (mut cache, mut job) =
            (SettingsCache::default(), StreamJob::new("a", Default::default()));
        // Each call passes another fleet default, so the result shows whether it parsed again.
        let mut resolve = |job: &StreamJob, interval: &str| {
            let fleet = [("scale-down.interval".into(), interval.into())].into();
            cache.resolve(job, None, &fleet).unwrap().policy.scale_down_interval
        };
        assert_eq!([resolve(&job, "1s"), resolve(&job, "2s")], [1.0, 1.0]);
        job.annotations_mut().insert("tidemark.dev/excluded-periods".into(), "1:00-2:00".into());
        assert_eq!([resolve(&job, "3s"), resolve(&job, "4s")], [3.0, 3.0]);
    }
}
