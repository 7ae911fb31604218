use std::fmt;

use super::{ANNOTATION_PREFIX, SettingOrigin};
use crate::format::QuantityError;
use crate::scaling::PeriodError;

/// Why a value cannot be parsed. The caller names the key and the value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ValueError {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("expected {range}{}", if *is_bare { " (a bare number is milliseconds here)" } else { "" })]
    OutOfRange { range: String, is_bare: bool },
    #[error("a duration needs a unit, such as {0}s, {0}m or {0}h")]
    MissingUnit(String),
    #[error("a comma in a number is ambiguous; write 1.5 or 1500")]
    AmbiguousComma,
    #[error("{0:?} is not a vertex id of 32 hex digits")]
    VertexId(String),
    #[error(transparent)]
    Quantity(#[from] QuantityError),
    #[error(transparent)]
    Period(#[from] PeriodError),
}

/// Why an entry is rejected.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EntryError {
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error("unknown setting, the nearest is {0}")]
    UnknownKey(String),
    #[error("an annotation for this is spelled {ANNOTATION_PREFIX}{0}")]
    WrongPrefix(String),
    #[error("this is a switch of the built-in autoscaler; set {prefix}mode")]
    BuiltInSwitch { prefix: &'static str },
    #[error("only the administrator sets this, as a default for the fleet")]
    FleetOnly,
    #[error("{key} is the same setting and says {value}")]
    Conflict { key: String, value: String },
    #[error("must be {relation} {other}")]
    OutOfOrder { relation: &'static str, other: String },
}

/// One invalid entry, with its original key and value. Long ones are truncated, so that the cause
/// fits in a condition.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{key:.200}={:?}: {cause}", format!("{value:.200}"))]
pub struct SettingError {
    pub origin: SettingOrigin,
    pub key: String,
    pub value: String,
    pub cause: EntryError,
}

/// The invalid entries of all layers. Never empty, and displayed on one line.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct SettingsErrors(pub Vec<SettingError>);

impl fmt::Display for SettingsErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages: Vec<_> = self.0.iter().map(ToString::to_string).collect();
        f.write_str(&messages.join("; "))
    }
}
