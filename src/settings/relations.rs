//! Cross-validation of related settings, after all layers have been applied.

use super::entry::SettingEntry;
use super::{
    BareNumber, EffectiveValue, NoteKind, SettingError, SettingLayers, SettingNote, SettingOrigin,
    Settings,
};
use super::{EntryError, names, value};

/// The center of the built-in autoscaler's utilization range if no target is set.
const BUILT_IN_TARGET: f64 = 0.7;

type Operand = (&'static str, fn(&Settings) -> Option<f64>);

/// Two settings whose first may not exceed the second.
struct OrderConstraint {
    pair: [Operand; 2],
    /// The operand to adjust if a value that the built-in autoscaler accepts violates the order.
    adjusted_index: usize,
    /// The built-in autoscaler enforces this constraint too.
    built_in_checks: bool,
}

const ORDER_CONSTRAINTS: &[OrderConstraint] = {
    const MIN: Operand = ("utilization.min", |s| s.policy.utilization_min);
    const TARGET: Operand = ("utilization.target", |s| s.policy.utilization_target);
    const MAX: Operand = ("utilization.max", |s| s.policy.utilization_max);
    const POLL: Operand = ("poll.interval", |s| Some(s.policy.poll_interval));
    const WINDOW: Operand = ("metrics.window", |s| Some(s.policy.metrics_window));
    const MIN_PARALLELISM: Operand =
        ("vertex.min-parallelism", |s| Some(s.policy.vertex_min_parallelism.into()));
    const MAX_PARALLELISM: Operand =
        ("vertex.max-parallelism", |s| Some(s.policy.vertex_max_parallelism.into()));
    &[
        OrderConstraint { pair: [MIN, TARGET], adjusted_index: 0, built_in_checks: true },
        OrderConstraint { pair: [TARGET, MAX], adjusted_index: 1, built_in_checks: true },
        OrderConstraint { pair: [MIN, MAX], adjusted_index: 0, built_in_checks: true },
        OrderConstraint { pair: [POLL, WINDOW], adjusted_index: 1, built_in_checks: false },
        OrderConstraint {
            pair: [MIN_PARALLELISM, MAX_PARALLELISM],
            adjusted_index: 0,
            built_in_checks: false,
        },
    ]
};

impl Settings {
    pub(super) fn cross_validate(&mut self, layers: &SettingLayers) -> Vec<SettingError> {
        let errors =
            ORDER_CONSTRAINTS.iter().filter_map(|order| self.enforce_order(order)).collect();
        self.apply_boundary();
        self.apply_restart_tracking(layers);
        if self.policy.excluded_periods.skips_seconds() {
            let message = "An expression excludes only the seconds that it matches. Write * for \
                           its first field to exclude whole minutes.";
            self.add_note("excluded.periods", NoteKind::Doubtful, message.into());
        }
        errors
    }

    /// If the pair is out of order, the error is attributed to the value from the higher layer.
    fn enforce_order(&mut self, order: &OrderConstraint) -> Option<SettingError> {
        let [(low_key, low), (high_key, high)] = order.pair;
        if low(self)? <= high(self)? {
            return None;
        }
        let (low, high) = (self.effective.get(low_key)?, self.effective.get(high_key)?);
        let (invalid, relation, other) = match low.origin > high.origin {
            true => (low, "at most", high),
            false => (high, "at least", low),
        };
        let built_in_rejects = order.built_in_checks && low.origin == high.origin;
        if invalid.origin != SettingOrigin::FlinkConfiguration || built_in_rejects {
            return Some(SettingError {
                origin: invalid.origin,
                key: invalid.written_key.to_string(),
                value: invalid.value.to_string(),
                cause: EntryError::OutOfOrder { relation, other: other.describe_value() },
            });
        }
        let (adjusted_key, _) = order.pair[order.adjusted_index];
        let (relation, kept) = [("at most", high), ("at least", low)][order.adjusted_index];
        let message = format!("It must be {relation} {}, so that is used.", kept.describe_value());
        let value = kept.value.clone();
        self.add_note(adjusted_key, NoteKind::Adjusted, message);
        self.derive_value(adjusted_key, &value, adjusted_key)?;
        None
    }

    /// Derives `utilization.min` and `utilization.max` from the boundary, unless they are set.
    fn apply_boundary(&mut self) -> Option<()> {
        const KEY: &str = "target.utilization.boundary";
        let boundary = value::parse_number(&self.effective.get(KEY)?.value).ok()?;
        let (min, max) = (self.policy.utilization_min, self.policy.utilization_max);
        let target = self.policy.utilization_target;
        let center = target.unwrap_or(BUILT_IN_TARGET);
        let format_share = |share: f64| ((share * 1e6).round() / 1e6).to_string();
        if min.is_none() {
            let min = (center - boundary).max(0.0).min(max.unwrap_or(1.0));
            self.derive_value("utilization.min", &format_share(min), KEY)?;
        }
        if max.is_none() {
            let max = (center + boundary).min(1.0).max(min.unwrap_or(0.0));
            self.derive_value("utilization.max", &format_share(max), KEY)?;
        }
        if target.is_none() && (min.is_none() || max.is_none()) {
            let message = format!(
                "With no utilization.target, the range is centered on {BUILT_IN_TARGET} and the \
                 planner chooses its own target."
            );
            self.add_note(KEY, NoteKind::Adjusted, message);
        }
        Some(())
    }

    /// With tracking on, the built-in autoscaler's `restart.time` is only an initial estimate.
    fn apply_restart_tracking(&mut self, layers: &SettingLayers) {
        const KEY: &str = "restart.time";
        let origin = SettingOrigin::FlinkConfiguration;
        if self.effective.get(KEY).is_some_and(|time| time.origin == origin)
            && SettingEntry::parse_layer(origin, &layers.flink_configuration)
                .iter()
                .find(|entry| entry.has_key("restart.time-tracking.enabled"))
                .is_some_and(|tracking| value::parse_flag(tracking.value.trim()) == Ok(true))
        {
            let message = "Tracking is on, so the time is measured.";
            self.add_note(KEY, NoteKind::Superseded, message.into());
            self.effective.remove(KEY);
            self.policy.restart_time = None;
        }
    }

    /// Sets `key`, and attributes the value to the entry that set `source`.
    fn derive_value(&mut self, key: &'static str, text: &str, source: &str) -> Option<()> {
        let source = self.effective.get(source)?.clone();
        let value =
            names::find_setting(key)?.0.field.set_value(self, text, BareNumber::Ambiguous).ok()?;
        self.effective.insert(key, EffectiveValue { value: value.into(), ..source });
        Some(())
    }

    fn add_note(&mut self, key: &str, kind: NoteKind, message: String) {
        let entry = self.effective.get(key);
        let note = |e: &EffectiveValue| SettingNote {
            origin: e.origin,
            key: e.written_key.to_string(),
            kind,
            message,
        };
        self.notes.extend(entry.map(note));
    }
}

impl EffectiveValue {
    fn describe_value(&self) -> String {
        format!("{}, which is {} ({})", self.written_key, self.value, self.origin)
    }
}
