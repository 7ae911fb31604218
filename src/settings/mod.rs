//! A job's settings, resolved from layers of text.
//!
//! An invalid entry in any layer is an error, even if a higher layer overrides it. Nothing falls
//! back to a default: a mistyped 24 h must not become 1 h. A value that the built-in autoscaler
//! accepts is not an error in a Flink configuration: if it is not applied exactly, a note says so.

mod entry;
mod error;
mod field;
mod names;
mod note;
mod reference;
mod relations;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use url::Url;

use self::entry::SettingEntry;
use self::table::TABLE;
pub use self::value::{BareNumber, is_object_name, is_vertex_id, parse_duration};
use crate::memory::{MemoryTuning, OrcConfig};
use crate::rescale::{Mode, RescaleConfig};
use crate::scaling::{Policy, Seconds};
pub use entry::parse_annotation_key;
pub use error::{EntryError, SettingError, SettingsErrors, ValueError};
pub use note::{NoteKind, SettingNote};
pub use reference::{render_built_in_page, render_reference_page};

pub const ANNOTATION_PREFIX: &str = "tidemark.dev/";
pub const FLINK_PREFIX: &str = "job.autoscaler.";

/// The sources of settings, from the lowest precedence to the highest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SettingLayers {
    /// Bare keys, as `--set` gives them.
    pub fleet: BTreeMap<String, String>,
    /// Already flattened. Only `job.autoscaler.*` counts, with or without `kubernetes.operator.`.
    pub flink_configuration: BTreeMap<String, String>,
    /// Only `tidemark.dev/*` counts.
    pub annotations: BTreeMap<String, String>,
}

/// The layer that a value came from, in ascending order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum SettingOrigin {
    #[strum(to_string = "default")]
    Default,
    #[strum(to_string = "fleet default")]
    Fleet,
    #[strum(to_string = "Flink configuration")]
    FlinkConfiguration,
    #[strum(to_string = "annotation")]
    Annotation,
}

/// How parallelism is applied to a job that the Flink operator deploys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum ApplyMethod {
    /// Through its resource where that is safe.
    Auto,
    /// Through the REST API only, leaving its resource unchanged.
    Rest,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub policy: Policy,
    pub mode: Mode,
    pub apply: ApplyMethod,
    /// Overrides a deployment's REST address.
    pub url: Option<Url>,
    pub rescale: RescaleConfig,
    /// How many jobs may restart in a minute. Only the fleet's defaults can set it.
    pub fleet_restarts: Option<u32>,
    /// Checkpointed bytes.
    pub state_per_task_manager: Option<u64>,
    pub memory_window: Seconds,
    pub tuning: MemoryTuning,
    pub orc: OrcConfig,
    pub rest_timeout: Seconds,
    /// A Secret in the job's namespace with TLS material, credentials or both.
    pub rest_secret: Option<String>,
    /// Unset, it follows the job's `security.ssl.rest.enabled`.
    pub rest_tls: Option<bool>,
    /// Cores, over all of the job's TaskManagers.
    pub quota_cpu: Option<f64>,
    /// Bytes, over all of the job's TaskManagers.
    pub quota_memory: Option<u64>,
    /// The settings that have a value, by their key in the reference page.
    pub effective: BTreeMap<&'static str, EffectiveValue>,
    /// One for each entry that is not applied exactly as written.
    pub notes: Vec<SettingNote>,
}

/// The effective value of one setting, and its origin.
#[derive(Clone, Debug, PartialEq)]
pub struct EffectiveValue {
    pub origin: SettingOrigin,
    /// The key as it was written, with its prefix.
    pub written_key: Arc<str>,
    /// The value in canonical form.
    pub value: Arc<str>,
}

/// Every poll starts from a copy.
static DEFAULTS: LazyLock<Settings> = LazyLock::new(|| {
    let mut settings = Settings::new_placeholder();
    let entries = TABLE
        .iter()
        .filter_map(|row| SettingEntry::new(SettingOrigin::Default, row.key, row.default?));
    for entry in entries {
        entry.apply_to(&mut settings).expect("the table's defaults are valid");
    }
    settings
});

impl Default for Settings {
    fn default() -> Self {
        Self::resolve(&SettingLayers::default()).expect("the table's defaults are valid")
    }
}

impl Settings {
    pub fn resolve(layers: &SettingLayers) -> Result<Self, SettingsErrors> {
        let entries = SettingEntry::parse_layer(SettingOrigin::Fleet, &layers.fleet)
            .into_iter()
            .chain(SettingEntry::parse_layer(
                SettingOrigin::FlinkConfiguration,
                &layers.flink_configuration,
            ))
            .chain(SettingEntry::parse_layer(SettingOrigin::Annotation, &layers.annotations));

        let mut settings = DEFAULTS.clone();
        let mut errors = Vec::new();
        for entry in entries {
            if let Err(cause) = entry.apply_to(&mut settings) {
                let SettingEntry { origin, key, value, .. } = entry;
                errors.push(SettingError { origin, key: key.into(), value: value.into(), cause });
            }
        }
        errors.extend(settings.cross_validate(layers));
        match errors.is_empty() {
            true => Ok(settings),
            false => Err(SettingsErrors(errors)),
        }
    }

    /// Placeholders, which the table's defaults replace.
    fn new_placeholder() -> Self {
        Self {
            policy: Policy::default(),
            mode: Mode::Off,
            apply: ApplyMethod::Auto,
            url: None,
            rescale: RescaleConfig::default(),
            fleet_restarts: None,
            state_per_task_manager: None,
            memory_window: 0.0,
            tuning: MemoryTuning::default(),
            orc: OrcConfig::default(),
            rest_timeout: 0.0,
            rest_secret: None,
            rest_tls: None,
            quota_cpu: None,
            quota_memory: None,
            effective: BTreeMap::new(),
            notes: Vec::new(),
        }
    }
}
