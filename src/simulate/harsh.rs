//! Adverse conditions of real jobs that the plain model omits. Each is disabled unless it is set.

use serde::Deserialize;

use super::arrival::generate_noise;
use crate::scaling::Seconds;

/// The busy ratio above which subtasks slow down.
const SATURATION_THRESHOLD: f64 = 0.85;
/// A noise stream that no vertex or arrival uses.
const DROP_STREAM: u64 = 255;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HarshConditions {
    /// The checkpoint interval. A restart reprocesses the records since the last checkpoint.
    pub checkpoint_seconds: Option<Seconds>,
    /// How long subtasks take to get from half speed to full speed after a restart.
    pub cold_seconds: Option<Seconds>,
    /// The fraction of its speed that a saturated vertex loses.
    pub sag: Option<f64>,
    /// The fraction of polls that get no response.
    pub dropped_samples: Option<f64>,
}

impl HarshConditions {
    /// Enables every condition that is not yet set.
    pub fn enable_all(&mut self) {
        self.checkpoint_seconds.get_or_insert(180.0);
        self.cold_seconds.get_or_insert(300.0);
        self.sag.get_or_insert(0.1);
        self.dropped_samples.get_or_insert(0.05);
    }

    /// The fraction of full speed `seconds` after a restart.
    pub(super) fn compute_cold_factor(&self, seconds: Seconds) -> f64 {
        match self.cold_seconds {
            Some(cold) if seconds < cold => 0.5 + 0.5 * seconds / cold,
            _ => 1.0,
        }
    }

    pub(super) fn get_saturated_speed(&self) -> f64 {
        1.0 - self.sag.unwrap_or(0.0)
    }

    /// The fraction of full speed at a load whose busy ratio, without the saturation penalty, is
    /// `busy`.
    pub(super) fn compute_saturation_factor(&self, busy: f64) -> f64 {
        match self.sag {
            Some(sag) if busy > SATURATION_THRESHOLD => {
                1.0 - sag * (busy - SATURATION_THRESHOLD)
                    / (self.get_saturated_speed() - SATURATION_THRESHOLD)
            }
            _ => 1.0,
        }
    }

    pub(super) fn drops_poll(&self, tick: u64) -> bool {
        self.dropped_samples
            .is_some_and(|share| (generate_noise(tick, DROP_STREAM) + 1.0) / 2.0 < share)
    }
}
