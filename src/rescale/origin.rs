//! Who asked for a rescale.

use std::fmt;
use std::str::FromStr;

use crate::scaling::Cause;

/// Its name is stored in status, as `rescale.cause`.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString)]
pub enum RescaleOrigin {
    ByHand,
    /// A pin was set, or ended before the job had its parallelism.
    Pin,
    /// The running parallelism fell.
    Restore,
    /// A decision was withdrawn, and its request must be undone.
    Withdrawal,
    /// The last rescale failed, or a user asked to undo it.
    Rollback,
    /// The parallelism stays, and the job is redeployed with other memory settings.
    Memory,
    /// The autoscaler.
    #[strum(disabled)]
    Decided(Cause),
}

impl RescaleOrigin {
    pub fn parse_name(name: &str) -> Option<Self> {
        Self::from_str(name).ok().or_else(|| name.parse().ok().map(Self::Decided))
    }

    pub fn is_decided(self) -> bool {
        matches!(self, Self::Decided(_))
    }
}

impl fmt::Display for RescaleOrigin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Decided(cause) => cause.into(),
            other => other.into(),
        })
    }
}
