//! The YAML parser and its budgets, which apply to each document.

use serde::de::DeserializeOwned;
use serde_saphyr::budget::{Budget, BudgetBreach, EnforcingPolicy};
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, Options, UserMessageFormatter};

const MAX_DEPTH: usize = 64;
/// Keys, values and collections, with aliases expanded.
const MAX_NODES: usize = 2_000_000;
const MAX_SCALAR_MEBIBYTES: usize = 64;
/// Parser events that anchors record, and that aliases replay. A collection is two events.
const MAX_ALIAS_EVENTS: usize = 250_000;

/// Parses the non-empty documents of `text`. `options` selects the dialect; its limits are replaced.
pub fn parse_yaml<'a, T: DeserializeOwned + 'a>(
    text: &'a str,
    mut options: Options,
) -> impl Iterator<Item = Result<T, Error>> + 'a {
    let mut budget = Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.flow_nesting_limit = MAX_DEPTH;
    budget.max_nodes = MAX_NODES;
    budget.max_total_scalar_bytes = MAX_SCALAR_MEBIBYTES << 20;
    budget.max_recorded_anchor_bytes = MAX_SCALAR_MEBIBYTES << 20;
    budget.max_recorded_anchor_events = MAX_ALIAS_EVENTS;
    // The limits above bound these counts too.
    budget.max_events = usize::MAX;
    budget.max_aliases = usize::MAX;
    budget.max_anchors = usize::MAX;
    budget.max_merge_keys = usize::MAX;
    budget.enforce_alias_anchor_ratio = false;
    options.budget = Some(budget);
    options.budget_scope = EnforcingPolicy::PerDocument;
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    // A snippet could copy a Secret into a CI log.
    options.with_snippet = false;
    serde_saphyr::iter_from_str_with_options(text, options)
}

/// Formats `error` with its position, and with the value of any limit that was exceeded.
pub fn describe_yaml_error(error: &Error) -> String {
    let Some(limit) = describe_exceeded_limit(error) else {
        return error.render_with_formatter(&UserMessageFormatter);
    };
    let position = error.location().map(|location| format!("line {}: ", location.line()));
    format!("{}the document exceeds the limit of {limit}", position.unwrap_or_default())
}

fn describe_exceeded_limit(error: &Error) -> Option<String> {
    let depth_limit = || format!("{MAX_DEPTH} levels of nesting");
    let alias_limit = || format!("{MAX_ALIAS_EVENTS} values in anchors or repeated by aliases");
    match error.original_error() {
        Error::AliasReplayLimitExceeded { .. } => Some(alias_limit()),
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => Some(depth_limit()),
            BudgetBreach::RecordedAnchorEvents { .. } => Some(alias_limit()),
            BudgetBreach::Nodes { .. } => Some(format!("{MAX_NODES} keys and values")),
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                Some(format!("{MAX_SCALAR_MEBIBYTES} MiB with aliases expanded"))
            }
            _ => None,
        },
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(cause) => {
                matches!(cause.kind(), ErrorKind::RecursionLimitExceeded).then(depth_limit)
            }
            _ => None,
        },
        _ => None,
    }
}
