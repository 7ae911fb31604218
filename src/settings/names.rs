//! Looks up keys in the settings table.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::table::{Setting, TABLE};

/// Far above the length of any valid key. The comparison takes quadratic time.
const MAX_COMPARED_BYTES: usize = 100;

/// Every name, dashed, with its row and whether it is an old name.
static NAMES: LazyLock<BTreeMap<String, (&Setting, bool)>> = LazyLock::new(|| {
    let mut names = BTreeMap::new();
    for setting in TABLE {
        names.insert(normalize_key(setting.key), (setting, false));
        names.extend(setting.old_names.iter().map(|name| (normalize_key(name), (setting, true))));
    }
    names
});

/// Dots and dashes in a key are equivalent.
pub(super) fn normalize_key(key: &str) -> String {
    key.trim().replace('.', "-")
}

/// The row, and whether `key` is an old name of it. A row that ends in `*` matches any suffix.
pub(super) fn find_setting(key: &str) -> Option<(&'static Setting, bool)> {
    let key = normalize_key(key);
    let matches_wildcard =
        |name: &str| name.strip_suffix('*').is_some_and(|start| key.starts_with(start));
    NAMES
        .get(&key)
        .or_else(|| Some(NAMES.iter().find(|(name, _)| matches_wildcard(name))?.1))
        .copied()
}

pub(super) fn find_nearest_key(key: &str, is_candidate: impl Fn(&Setting) -> bool) -> &'static str {
    let key = normalize_key(&key[..key.floor_char_boundary(MAX_COMPARED_BYTES)]).to_lowercase();
    let key = key.strip_prefix("job-autoscaler-").unwrap_or(&key);
    let similarity = |name: &str| {
        strsim::sorensen_dice(key, name) + strsim::normalized_damerau_levenshtein(key, name)
    };
    NAMES
        .iter()
        .filter(|(_, (setting, _))| is_candidate(setting))
        .map(|(name, (setting, _))| (similarity(name), setting.key))
        .max_by(|(a, _), (b, _)| a.total_cmp(b))
        .map_or(TABLE[0].key, |(_, key)| key)
}
