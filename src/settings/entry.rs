//! Applies single entries: each one sets a value, adds a note, or is an error.

use std::collections::BTreeMap;

use super::field::SettingType;
use super::table::{BuiltInLeniency, Setting};
use super::{
    ANNOTATION_PREFIX, BareNumber, EffectiveValue, EntryError, FLINK_PREFIX, NoteKind, SettingNote,
    SettingOrigin, Settings, ValueError, names,
};

/// The built-in autoscaler also reads its options with this prefix.
const OPERATOR_PREFIX: &str = "kubernetes.operator.";

pub(super) struct SettingEntry<'a> {
    pub origin: SettingOrigin,
    pub key: &'a str,
    pub value: &'a str,
    /// The key without its prefix.
    name: &'a str,
    setting: Option<&'static Setting>,
    /// In a Flink configuration, only the lowest-ranked alias of an option applies.
    rank: (bool, bool),
}

impl<'a> SettingEntry<'a> {
    /// Returns `None` if `key` is not an autoscaler key.
    pub fn new(origin: SettingOrigin, key: &'a str, value: &'a str) -> Option<Self> {
        let is_flink_option = origin == SettingOrigin::FlinkConfiguration;
        let short_key = key.strip_prefix(OPERATOR_PREFIX).filter(|_| is_flink_option);
        let name = match origin {
            SettingOrigin::Annotation => parse_annotation_key(key)?,
            SettingOrigin::Fleet => key.strip_prefix(ANNOTATION_PREFIX).unwrap_or(key),
            _ => short_key.unwrap_or(key).strip_prefix(get_key_prefix(origin))?,
        };
        let found = names::find_setting(name);
        let rank = (
            short_key.is_some(),
            is_flink_option && found.is_some_and(|(_, is_old_name)| is_old_name),
        );
        Some(Self { origin, key, value, name, setting: found.map(|(setting, _)| setting), rank })
    }

    /// The entries of one layer, in order of precedence.
    pub fn parse_layer(origin: SettingOrigin, layer: &'a BTreeMap<String, String>) -> Vec<Self> {
        let mut entries: Vec<_> =
            layer.iter().filter_map(|(key, value)| Self::new(origin, key, value)).collect();
        entries.sort_by_key(|entry| entry.rank);
        entries
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.setting.is_some_and(|setting| setting.key == key)
    }

    fn is_flink_option(&self) -> bool {
        self.origin == SettingOrigin::FlinkConfiguration
    }

    fn build_note(&self, kind: NoteKind, message: impl Into<String>) -> SettingNote {
        SettingNote { origin: self.origin, key: self.key.into(), kind, message: message.into() }
    }

    pub fn apply_to(&self, settings: &mut Settings) -> Result<(), EntryError> {
        let Some(setting) = self.setting else { return self.report_unknown_key(settings) };
        if self.origin == SettingOrigin::Annotation && !self.key.starts_with(ANNOTATION_PREFIX) {
            return Err(EntryError::WrongPrefix(names::normalize_key(setting.key)));
        }
        if let SettingType::NoteOnly(kind) = setting.field {
            // The user intends to switch Tidemark on or off, which a note would not do.
            if kind == NoteKind::BuiltInSwitch && !self.is_flink_option() {
                return Err(EntryError::BuiltInSwitch { prefix: get_key_prefix(self.origin) });
            }
            let is_flag = |flag| self.value.trim().eq_ignore_ascii_case(flag);
            if kind == NoteKind::BuiltInSwitch && !is_flag("true") && !is_flag("false") {
                return Err(ValueError::Expected("true or false").into());
            }
            settings.notes.push(self.build_note(kind, setting.description));
            return Ok(());
        }
        if setting.key.starts_with("fleet.") && self.origin > SettingOrigin::Fleet {
            return Err(EntryError::FleetOnly);
        }
        let existing = settings.effective.get(setting.key).filter(|e| e.origin == self.origin);
        let takes_precedence = |existing: &&EffectiveValue| {
            SettingEntry::new(self.origin, &existing.written_key, "")
                .is_some_and(|r| r.rank < self.rank)
        };
        if let Some(winner) = existing.filter(takes_precedence) {
            let message = format!("{} is the same option, and wins.", winner.written_key);
            settings.notes.push(self.build_note(NoteKind::Overridden, message));
            return Ok(());
        }
        // Removed first, so that an invalid value does not leave a lower layer's to be
        // cross-validated.
        let previous = settings.effective.remove(setting.key);
        let value = self.store_value(setting, settings)?;
        if let Some(other) = previous.filter(|e| e.origin == self.origin && *e.value != value) {
            let (key, value) = (other.written_key.to_string(), other.value.to_string());
            return Err(EntryError::Conflict { key, value });
        }
        let effective = EffectiveValue {
            origin: self.origin,
            written_key: self.key.into(),
            value: value.into(),
        };
        settings.effective.insert(setting.key, effective);
        Ok(())
    }

    /// A value that the built-in autoscaler accepts must not hold a job that migrates to Tidemark.
    fn store_value(
        &self,
        setting: &Setting,
        settings: &mut Settings,
    ) -> Result<String, ValueError> {
        let Setting { field, built_in, .. } = setting;
        if !self.is_flink_option() {
            return field.set_value(settings, self.value, BareNumber::Ambiguous);
        }
        field.set_value(settings, self.value, BareNumber::Milliseconds).or_else(|cause| {
            let (kind, substitute, reason) = match *built_in {
                Some((_, BuiltInLeniency::Within(low, high))) => {
                    let nearest = field.clamp_value(self.value, low..=high).ok_or(cause)?;
                    (
                        NoteKind::Adjusted,
                        nearest,
                        format!("Tidemark takes {}", field.describe_valid_values()),
                    )
                }
                Some((_, BuiltInLeniency::Anything(kind, reason, substitute))) => {
                    (kind, substitute(self.value), reason.into())
                }
                _ => return Err(cause),
            };
            let value = field.set_value(settings, &substitute, BareNumber::Milliseconds)?;
            let used = if value.is_empty() { "nothing" } else { &value };
            settings.notes.push(self.build_note(kind, format!("{reason}, so {used} is used.")));
            Ok(value)
        })
    }

    /// The built-in autoscaler ignores unknown keys, so in a Flink configuration this is only a
    /// note.
    fn report_unknown_key(&self, settings: &mut Settings) -> Result<(), EntryError> {
        let has_effect = |setting: &Setting| !matches!(setting.field, SettingType::NoteOnly(_));
        let nearest = names::find_nearest_key(self.name, |setting| {
            self.is_flink_option() || has_effect(setting)
        });
        let nearest = match self.origin {
            SettingOrigin::Annotation => {
                format!("{ANNOTATION_PREFIX}{}", names::normalize_key(nearest))
            }
            origin => format!("{}{nearest}", get_key_prefix(origin)),
        };
        if !self.is_flink_option() {
            return Err(EntryError::UnknownKey(nearest));
        }
        let message = format!("It has no effect. The nearest option is {nearest}.");
        settings.notes.push(self.build_note(NoteKind::Unknown, message));
        Ok(())
    }
}

/// The setting name in an annotation's key. A known setting with a misspelled prefix also counts:
/// ignoring `tidemark.io/mode: advise` would leave the job in auto mode.
pub fn parse_annotation_key(key: &str) -> Option<&str> {
    key.strip_prefix(ANNOTATION_PREFIX).or_else(|| {
        let is_similar = |domain: &str| {
            let (first, rest) = domain.split_once('.').unwrap_or((domain, ""));
            strsim::osa_distance(first, "tidemark") <= 1 && !rest.contains('.')
        };
        let near =
            key.split_once('/').filter(|(domain, _)| is_similar(domain)).map(|(_, name)| name);
        near.or(key.strip_prefix(FLINK_PREFIX)).filter(|name| names::find_setting(name).is_some())
    })
}

fn get_key_prefix(origin: SettingOrigin) -> &'static str {
    match origin {
        SettingOrigin::Default | SettingOrigin::Fleet => "",
        SettingOrigin::FlinkConfiguration => FLINK_PREFIX,
        SettingOrigin::Annotation => ANNOTATION_PREFIX,
    }
}
