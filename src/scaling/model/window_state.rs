//! The scale-down window state that must survive a controller restart.

use std::collections::BTreeMap;

use super::Seconds;
use super::policy::Policy;

/// The longest metrics gap that a scale-down window may include without a demand estimate for it.
pub const MAX_UNACCOUNTED_GAP: Seconds = 600.0;

/// One vertex's scale-down window, in its stored form.
#[derive(Clone, Debug, PartialEq)]
pub struct WindowState {
    /// The parallelism at which the window was opened. It is invalid at any other.
    pub from: u32,
    pub triggered_at: Seconds,
    /// The highest recommendation of the last interval.
    pub target: u32,
    /// Time with valid metrics since the trigger, up to one interval.
    pub counted: Seconds,
    /// The time of the last recommendation.
    pub observed_at: Seconds,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScaleDownWindows {
    /// Open scale-down windows, by vertex id.
    pub open: BTreeMap<String, WindowState>,
    /// When the job last restarted for scale-downs alone.
    pub last_scale_down_at: Option<Seconds>,
}

impl ScaleDownWindows {
    /// Whether these scale-down windows must be written now, given the `stored` ones.
    ///
    /// A trigger, a cancellation and a new maximum cannot wait. Progress can, because losing it
    /// only delays a scale-down.
    pub fn needs_write(&self, stored: &ScaleDownWindows, policy: &Policy) -> bool {
        let interval = policy.scale_down_interval;
        // Half the gap limit, so that a short crash never looks like a long gap.
        let progress = (interval / 10.0).min(MAX_UNACCOUNTED_GAP / 2.0);
        self.last_scale_down_at != stored.last_scale_down_at
            || !self.open.keys().eq(stored.open.keys())
            || self.open.values().zip(stored.open.values()).any(|(current, previous)| {
                current.from != previous.from
                    || current.target > previous.target
                    || current.counted < previous.counted
                    || (current.triggered_at - previous.triggered_at).abs() >= 1.0
                    || current.observed_at - previous.observed_at >= progress
            })
    }
}
