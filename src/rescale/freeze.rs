//! The administrator's switch that stops the restarts of all jobs.

use crate::scaling::{Hold, Reason};

/// In Tidemark's own namespace, where no job's owner writes.
pub const FREEZE_CONFIG_MAP: &str = "tidemark-freeze";

#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Freeze {
    #[default]
    None,
    ScaleDowns,
    All,
}

impl Freeze {
    /// `lowers` is true if the restart lowers the parallelism of some vertex.
    pub fn check_restart(self, lowers: bool) -> Result<(), Hold> {
        let (reason, scope) = match self {
            Self::All => (Reason::Frozen, "all rescales"),
            Self::ScaleDowns if lowers => (Reason::ScaleDownsFrozen, "scale-downs"),
            _ => return Ok(()),
        };
        let message = format!(
            "A rescale is due, but the ConfigMap {FREEZE_CONFIG_MAP} in the controller's namespace \
             freezes {scope}."
        );
        Err(Hold::new(reason, message))
    }
}
