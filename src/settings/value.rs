//! Parsers for setting values.

use std::collections::BTreeSet;

use super::ApplyMethod;
use super::error::ValueError::{self, Expected};
use crate::format::{parse_quantity, parse_size};
use crate::rescale::Mode;
use crate::scaling::{Alignment, Seconds};
use jiff::{Span, SpanRelativeTo, Unit};
use url::Url;

/// What a duration without a unit means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BareNumber {
    /// Any value but 0 is rejected: the user may have meant hours, while Flink assumes
    /// milliseconds.
    Ambiguous,
    Milliseconds,
}

/// Parses `24h`, `24 hour`, `1d`, `1h30m` or `PT24H`, case-insensitively.
pub fn parse_duration(text: &str, bare: BareNumber) -> Result<Seconds, ValueError> {
    let text = text.trim().to_lowercase();
    if let Some(number) = parse_finite(&text) {
        return if number == 0.0 || bare == BareNumber::Milliseconds {
            Ok(number / 1000.0)
        } else {
            Err(ValueError::MissingUnit(text))
        };
    }
    // jiff treats a comma as a decimal point, which would turn 1,800s into 1.8 s.
    let comma_in_number =
        text.split(',').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    if comma_in_number {
        return Err(ValueError::AmbiguousComma);
    }
    text.parse::<Span>()
        .and_then(|span| span.total((Unit::Second, SpanRelativeTo::days_are_24_hours())))
        .map_err(|_| Expected("a duration such as 90s, 15m, 1h30m, 1d or PT24H"))
}

fn parse_finite(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|n: &f64| n.is_finite())
}

pub(super) fn parse_number(text: &str) -> Result<f64, ValueError> {
    match text.strip_suffix('%') {
        Some(percent) => parse_finite(percent).map(|n| n / 100.0),
        None => parse_finite(text),
    }
    .ok_or_else(|| match text.contains(',') {
        true => ValueError::AmbiguousComma,
        false => Expected("a number such as 0.7 or 70%"),
    })
}

pub(super) fn parse_integer(text: &str) -> Result<f64, ValueError> {
    parse_finite(text).filter(|n| n.fract() == 0.0).ok_or(Expected("a whole number"))
}

pub(super) fn parse_flag(text: &str) -> Result<bool, ValueError> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(Expected("true or false")),
    }
}

pub(super) fn parse_mode(text: &str) -> Result<Mode, ValueError> {
    // Helm and other YAML 1.1 readers turn an unquoted `off` into `false`.
    if text.eq_ignore_ascii_case("false") {
        return Ok(Mode::Off);
    }
    text.parse().map_err(|_| Expected("auto, advise or off"))
}

pub(super) fn parse_apply_method(text: &str) -> Result<ApplyMethod, ValueError> {
    text.parse().map_err(|_| Expected("auto or rest"))
}

/// Also returns the canonical name.
pub(super) fn parse_alignment(text: &str) -> Result<(Alignment, &'static str), ValueError> {
    match text.to_lowercase().replace('-', "_").as_str() {
        "balanced" | "maximize_utilisation" => Ok((Alignment::Balanced, "BALANCED")),
        "evenly_spread" => Ok((Alignment::EvenlySpread, "EVENLY_SPREAD")),
        // An unquoted `OFF` is `false` in YAML 1.1.
        "off" | "false" => Ok((Alignment::Off, "OFF")),
        _ => Err(Expected("BALANCED, EVENLY_SPREAD or OFF")),
    }
}

/// Parses Flink's format, or a Kubernetes quantity with a binary unit, which is unambiguous.
pub(super) fn parse_bytes(text: &str) -> Result<u64, ValueError> {
    Ok(if text.ends_with('i') { parse_quantity(text)? as u64 } else { parse_size(text)? })
}

/// Whether `text` is a valid `metadata.name`.
pub fn is_object_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

pub(super) fn parse_secret_name(text: &str) -> Result<String, ValueError> {
    match is_object_name(text) {
        true => Ok(text.into()),
        false => Err(Expected("the name of a Secret in the job's namespace")),
    }
}

pub(super) fn parse_url(text: &str) -> Result<Url, ValueError> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or(Expected("an http or https address such as http://flink:8081"))
}

/// Parses Flink's two list formats, `a;b` and `[a, b]`. Quotes escape a separator.
pub(super) fn parse_list(text: &str) -> Vec<String> {
    let text = text.trim();
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let separator = if bracketed.is_some() { ',' } else { ';' };
    let mut quote = None;
    let is_separator = |c: char| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => {}
        }
        quote.is_none() && c == separator
    };
    let items = bracketed.unwrap_or(text).split(is_separator);
    let bare = items.map(|item| item.trim().trim_matches(['"', '\'']).trim());
    bare.filter(|item| !item.is_empty()).map(Into::into).collect()
}

/// An id contains no comma or whitespace, so these are separators too.
fn split_ids(text: &str) -> impl Iterator<Item = String> {
    parse_list(text).into_iter().flat_map(|item| {
        let words = item.split(|c: char| c == ',' || c.is_whitespace());
        words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect::<Vec<_>>()
    })
}

pub fn is_vertex_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|b| b.is_ascii_hexdigit())
}

pub(super) fn parse_vertex_ids(text: &str) -> Result<BTreeSet<String>, ValueError> {
    let validate_id = |id: String| match is_vertex_id(&id) {
        true => Ok(id),
        false => Err(ValueError::VertexId(id)),
    };
    split_ids(text).map(validate_id).collect()
}

pub(super) fn filter_vertex_ids(text: &str) -> String {
    split_ids(text).filter(|id| is_vertex_id(id)).collect::<Vec<_>>().join(";")
}
