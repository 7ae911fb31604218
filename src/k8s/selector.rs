//! Parses label selectors in the syntax of `kubectl --selector`.

use std::sync::LazyLock;

use kube::core::{Expression, Selector};
use regex::Regex;

/// One requirement, and the comma before the next.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let (key, value) = (r"[[:alnum:]][[:word:]./-]*", r"[[:word:].-]");
    let equality = format!(r"\s*(?<operator>==?|!=)\s*(?<value>{value}*)");
    let set = format!(r"\s+(?<set>in|notin)\s*\((?<values>\s*{value}+\s*(,\s*{value}+\s*)*)\)");
    let pattern = format!(r"^\s*(!\s*(?<absent>{key})|(?<key>{key})({equality}|{set})?)\s*(,|$)");
    Regex::new(&pattern).expect("the pattern is fixed")
});

#[derive(Debug, thiserror::Error)]
#[error("expected key=value, key!=value, key in (a,b), key notin (a,b), key or !key at {0:?}")]
pub struct SelectorError(String);

pub fn parse_selector(text: &str) -> Result<Selector, SelectorError> {
    let (mut expressions, mut rest) = (Vec::new(), text);
    loop {
        let captures = REQUIREMENT.captures(rest).ok_or_else(|| SelectorError(rest.into()))?;
        let get_group = |name| captures.name(name).map(|group| group.as_str());
        let key = get_group("key").or(get_group("absent")).unwrap_or_default().to_owned();
        let value = get_group("value").unwrap_or_default().to_owned();
        let values =
            get_group("values").unwrap_or_default().split(',').map(|v| v.trim().to_owned());
        expressions.push(match get_group("operator").or(get_group("set")) {
            Some("in") => Expression::In(key, values.collect()),
            Some("notin") => Expression::NotIn(key, values.collect()),
            Some("!=") => Expression::NotEqual(key, value),
            Some(_) => Expression::Equal(key, value),
            None if get_group("absent").is_some() => Expression::DoesNotExist(key),
            None => Expression::Exists(key),
        });
        if !captures[0].ends_with(',') {
            return Ok(expressions.into_iter().collect());
        }
        rest = &rest[captures[0].len()..];
    }
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn every_form_selects_as_kubectl_does() {
        let labels = [("example.com/shard", "a"), ("team", "shop")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        for (text, is_match) in [
            ("example.com/shard=a", true),
            ("team == shop, example.com/shard!=a", false),
            ("team in (search, shop),tier notin (1,2)", true),
            ("team notin (shop)", false),
            ("team,!tier", true),
            ("!team", false),
            ("tier!=1", true),
            ("tier=", false),
        ] {
            assert_eq!(parse_selector(text).unwrap().matches(&labels), is_match, "{text}");
        }
    }

    #[test]
    fn an_invalid_selector_is_rejected() {
        for text in ["", "a=b,", "a b", "a in ()", "a in (b", "!a=b", "=b", "a=b=c", "a: b"] {
            assert!(parse_selector(text).is_err(), "{text}");
        }
    }
}
