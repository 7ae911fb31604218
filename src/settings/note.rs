//! Non-fatal diagnostics for entries, which do not hold the job.

use std::fmt;

use super::SettingOrigin;

#[derive(Clone, Debug, PartialEq)]
pub struct SettingNote {
    pub origin: SettingOrigin,
    /// The original key. The value is omitted: a plugin's parameter may be a password.
    pub key: String,
    pub kind: NoteKind,
    /// What Tidemark does instead, in whole sentences.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum NoteKind {
    /// Applied with a modified value.
    Adjusted,
    /// An alias of the same option takes precedence.
    Overridden,
    Superseded,
    #[strum(to_string = "for the built-in autoscaler")]
    BuiltInSwitch,

    Unsupported,
    Unknown,
    /// Applied, but probably not what the user intended.
    Doubtful,
}

impl NoteKind {
    /// Whether behaviour that the user requested is missing.
    pub fn is_warning(self) -> bool {
        matches!(self, Self::Unsupported | Self::Unknown | Self::Doubtful)
    }
}

impl fmt::Display for SettingNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}. {}", self.key, self.kind, self.message)
    }
}
