//! Kubernetes events: one for each change, none for a poll that repeats the last.

use std::collections::HashMap;

use crate::controller::hash::compute_hash;
use crate::rescale::PendingEvent;
use crate::scaling::{Hold, Reason, ReasonCategory, Seconds};

/// A flapping reason is published at most this often.
const DEDUPLICATION_INTERVAL: Seconds = 600.0;
/// A restart that takes this long is abnormal.
const LONG_RESTART_THRESHOLD: Seconds = 300.0;
/// Half the time for which the API server keeps an event.
const REMINDER_INTERVAL: Seconds = 1800.0;
/// The event of an indefinite hold is repeated at this interval.
const LONG_HOLD_INTERVAL: Seconds = 6.0 * 3600.0;

/// Decides which of one job's holds are published as events.
#[derive(Default)]
pub struct EventDeduplicator {
    current: Option<Hold>,
    /// The message and time of the last event for each reason.
    published: HashMap<Reason, (String, Seconds)>,
    /// The hash of the parallelism in the last published advice.
    advised_parallelism: u64,
    /// The time of the last event for each kind of advice.
    advised: Vec<(&'static str, Seconds)>,
    /// Set while a restart is in progress that has not been published.
    restarting_since: Option<Seconds>,
    blocked_since: Option<Seconds>,
    reminded_at: Option<Seconds>,
    /// When an indefinite hold began, or was last repeated.
    long_hold_since: Option<Seconds>,
}

impl EventDeduplicator {
    /// `current` is the hold in status when the controller started.
    pub fn new(current: Option<Hold>) -> Self {
        Self { current, ..Self::default() }
    }

    /// Messages contain changing measurements, so a new message alone is published only if the user
    /// has `edited` the job since the last poll. `advised` is the parallelism of an advised
    /// rescale.
    pub fn report_hold(
        &mut self,
        hold: &Hold,
        advised: &[u32],
        edited: bool,
        now: Seconds,
    ) -> Option<PendingEvent> {
        let before = self.current.replace(hold.clone());
        let before = before.as_ref();
        let is_reworded = edited && before.is_some_and(|before| before.message != hold.message);
        let changed = before.is_none_or(|before| before.reason != hold.reason);
        let recovered = before.is_some_and(|before| is_warning(before.reason));
        if changed {
            self.restarting_since = (hold.reason == Reason::JobRestarting).then_some(now);
        }
        if self.restarting_since.take_if(|since| now - *since >= LONG_RESTART_THRESHOLD).is_some() {
            return Some(PendingEvent::warning(hold.reason.into(), &hold.message));
        }
        let is_new = match hold.reason {
            // These have their own events, or normally follow a rescale.
            Reason::Rescaling | Reason::JobRestarting => false,
            Reason::WithinTarget | Reason::CollectingMetrics | Reason::Stabilizing => recovered,
            Reason::Advising => changed || before.is_some_and(|b| b.message != hold.message),
            reason => changed || (is_reworded && reason.get_category() == ReasonCategory::Stalled),
        };
        let advised = compute_hash(advised);
        let repeats = self.published.get(&hold.reason).is_some_and(|(message, at)| {
            // Advice for another parallelism is new, and users assess advise mode by its events.
            let revised = hold.reason == Reason::Advising && advised != self.advised_parallelism;
            now - at < if revised { DEDUPLICATION_INTERVAL / 20.0 } else { DEDUPLICATION_INTERVAL }
                && (*message == hold.message || !edited)
        });
        if !is_new || repeats {
            return None;
        }
        if hold.reason == Reason::Advising {
            self.advised_parallelism = advised;
        }
        self.published.insert(hold.reason, (hold.message.clone(), now));
        let event =
            if is_warning(hold.reason) { PendingEvent::warning } else { PendingEvent::normal };
        Some(event(hold.reason.into(), hold.message.clone()))
    }

    /// Whether advice of this `kind` has not been published recently. If so, marks it as published.
    pub fn is_due(&mut self, kind: &'static str, now: Seconds) -> bool {
        self.advised.retain(|(_, at)| (now - at).abs() < LONG_HOLD_INTERVAL);
        let is_due = self.advised.iter().all(|(known, _)| *known != kind);
        self.advised.extend(is_due.then_some((kind, now)));
        is_due
    }

    /// Events expire, so a long hold such as a forgotten freeze is published again.
    pub fn report_long_hold(&mut self, hold: &Hold, now: Seconds) -> Option<PendingEvent> {
        if hold.reason.get_category() == ReasonCategory::Steady
            && hold.reason != Reason::ScaleDownsFrozen
        {
            self.long_hold_since = None;
            return None;
        }
        self.long_hold_since.get_or_insert(now);
        self.long_hold_since.take_if(|since| now - *since >= LONG_HOLD_INTERVAL)?;
        let (reason, detail) = (<&str>::from(hold.reason), &hold.message);
        Some(PendingEvent::warning(
            "StillHeld",
            format!("The job has been held for hours: {reason}. {detail}"),
        ))
    }

    /// Warns of a hold that blocks a lagging job's scale-up. A transient hold gets `timeout` first.
    pub fn report_blocked_scale_up(
        &mut self,
        hold: &Hold,
        lagging: bool,
        timeout: Seconds,
        now: Seconds,
    ) -> Option<PendingEvent> {
        let blocks = match hold.reason {
            Reason::ExcludedPeriod => true,
            Reason::Rescaling => false,
            reason => reason.get_category() != ReasonCategory::Steady,
        };
        if !(lagging && blocks) {
            self.blocked_since = None;
            return None;
        }
        let since = *self.blocked_since.get_or_insert(now);
        let due = is_warning(hold.reason) || now - since >= timeout;
        if !due || self.reminded_at.is_some_and(|at| now - at < REMINDER_INTERVAL) {
            return None;
        }
        self.reminded_at = Some(now);
        let (reason, detail) = (<&str>::from(hold.reason), &hold.message);
        let message =
            format!("The job is falling behind, and {reason} blocks its scale-up. {detail}");
        Some(PendingEvent::warning("ScaleUpBlocked", message))
    }
}

fn is_warning(reason: Reason) -> bool {
    matches!(
        reason.get_category(),
        ReasonCategory::Limited | ReasonCategory::Failing | ReasonCategory::Stalled
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::sanitize_text;
    use crate::rescale::Severity;

    #[test]
    fn a_flapping_hold_is_published_once() {
        let (unreachable, healthy) = (Reason::FlinkUnreachable, Reason::WithinTarget);
        let mut deduplicator = EventDeduplicator::default();
        let polls = [
            (0, healthy),
            (1, unreachable),
            (2, unreachable),
            (3, healthy),
            (4, unreachable),
            (5, healthy),
            (700, unreachable),
        ];
        let published: Vec<_> = polls
            .into_iter()
            .filter_map(|(at, reason)| {
                let event = deduplicator.report_hold(
                    &Hold::new(reason, at.to_string()),
                    &[],
                    false,
                    at.into(),
                )?;
                Some((at, event.severity))
            })
            .collect();
        let expected = [(1, Severity::Warning), (3, Severity::Normal), (700, Severity::Warning)];
        assert_eq!(published, expected);
    }

    #[test]
    fn only_a_long_restart_is_published() {
        let (mut deduplicator, hold) =
            (EventDeduplicator::default(), Hold::new(Reason::JobRestarting, ""));
        let warned = [0.0, 299.0, 300.0, 900.0]
            .map(|now| deduplicator.report_hold(&hold, &[], false, now).is_some());
        assert_eq!(warned, [false, false, true, false]);
    }

    #[test]
    fn a_second_settings_error_is_published_too() {
        let mut deduplicator = EventDeduplicator::default();
        for message in ["first", "second"] {
            let event = deduplicator.report_hold(
                &Hold::new(Reason::InvalidSettings, message),
                &[],
                true,
                0.0,
            );
            assert_eq!(event, Some(PendingEvent::warning("InvalidSettings", message)));
        }
    }

    #[test]
    fn a_transient_hold_on_a_lagging_job_warns_after_the_timeout_and_then_repeats() {
        let (mut deduplicator, hold) =
            (EventDeduplicator::default(), Hold::new(Reason::Deploying, ""));
        let warned: Vec<_> = [0.0, 299.0, 300.0, 400.0, 2100.0]
            .into_iter()
            .filter(|&now| deduplicator.report_blocked_scale_up(&hold, true, 300.0, now).is_some())
            .collect();
        assert_eq!(warned, [300.0, 2100.0]);
    }

    #[test]
    fn a_freeze_is_published_again_and_an_open_scale_down_window_is_not() {
        for (reason, expected) in [(Reason::ScaleDownsFrozen, 3), (Reason::ScaleDownWindow, 0)] {
            let (mut deduplicator, hold) = (EventDeduplicator::default(), Hold::new(reason, ""));
            let day = (0..86_400).step_by(60).map(f64::from);
            assert_eq!(
                day.filter_map(|now| deduplicator.report_long_hold(&hold, now)).count(),
                expected
            );
        }
    }

    #[test]
    fn sanitize_text_truncates_at_a_character_boundary_and_replaces_control_characters() {
        assert_eq!(sanitize_text("a\n\u{1b}éé", 6), "a  é");
        assert_eq!(sanitize_text("a\u{202e}b\u{2028}c\u{9b}", 99), "a b c ");
    }
}
