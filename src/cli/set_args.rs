//! The `--set` flag.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use clap::Args;

use crate::settings::{SettingLayers, Settings};

/// `--set KEY=VALUE`, for a command to take with `#[command(flatten)]`.
#[derive(Args, Clone, Debug, Default)]
pub struct SetArgs {
    /// A setting, such as scale-down.interval=24h; `tidemark settings` lists them
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_key_value)]
    pub pairs: Vec<(String, String)>,
}

impl SetArgs {
    /// Returns the pairs as a validated [`SettingLayers::fleet`], and the settings resolved from that
    /// layer.
    pub fn resolve(&self) -> anyhow::Result<(BTreeMap<String, String>, Settings)> {
        let mut layers = SettingLayers::default();
        for (key, value) in &self.pairs {
            let previous = layers.fleet.insert(key.clone(), value.clone());
            if let Some(previous) = previous.filter(|previous| previous != value) {
                bail!("--set {key} is given twice, as {previous:?} and as {value:?}");
            }
        }
        let settings = Settings::resolve(&layers)?;
        Ok((layers.fleet, settings))
    }
}

pub fn parse_key_value(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) =
        text.split_once('=').context("expected KEY=VALUE, such as scale-down.interval=24h")?;
    Ok((key.trim().into(), value.trim().into()))
}
