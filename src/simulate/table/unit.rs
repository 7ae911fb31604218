//! Units of rates and of elapsed time, in a cell or in a column's header.

use std::sync::LazyLock;

use regex::Regex;

use super::error::CellError;

/// A prefix comes after any longer one that starts with it.
const MULTIPLIERS: [(&str, f64); 7] =
    [("Mil", 1e6), ("Bil", 1e9), ("K", 1e3), ("k", 1e3), ("M", 1e6), ("B", 1e9), ("G", 1e9)];
const COUNT_UNITS: [&str; 13] =
    ["", "c", "ops", "io", "rd", "req", "rec", "records", "evt", "events", "msg", "msgs", "rows"];

/// Matches "/min", "per 5 minutes", "_per_hour" and "PerMinute".
static PERIOD: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"(?:/|(?:^|[^A-Za-z])(?i:per)|Per)[\s_-]*([0-9]*)[\s_-]*([A-Za-zµ]+)(?:$|[\s)\].,])";
    Regex::new(pattern).expect("the pattern is valid")
});

/// A part that the text does not state is `None`.
#[derive(Clone, Copy, Default)]
pub struct RateUnit {
    multiplier: Option<f64>,
    period_seconds: Option<f64>,
}

impl RateUnit {
    /// Parses the suffix of a cell, such as "K" or "M ops/min".
    pub fn parse_suffix(suffix: &str) -> Option<Self> {
        let prefixed = MULTIPLIERS.iter().filter_map(|&(prefix, multiplier)| {
            let rest = suffix.strip_prefix(prefix)?.trim_start();
            // "B/s" is bytes.
            (prefix != "B" || rest.is_empty()).then_some((Some(multiplier), rest))
        });
        prefixed.chain([(None, suffix)]).find_map(|(multiplier, rest)| {
            let period_seconds = match rest.split_once('/') {
                Some((count_unit, period)) if COUNT_UNITS.contains(&count_unit) => {
                    Some(parse_time_unit(period)?)
                }
                None if COUNT_UNITS.contains(&rest) => None,
                _ => Some(parse_rate_abbreviation(rest)?),
            };
            Some(Self { multiplier, period_seconds })
        })
    }

    /// Finds the unit in a header such as "records/min" or "orders (thousands)".
    pub fn parse_header(header: &str) -> Result<Self, CellError> {
        // A header that is only "B" or "K" is a name, such as that of a Grafana query.
        let suffix = find_bracketed_text(header).or(header.contains(['/', ' ']).then_some(header));
        if suffix == Some("B") {
            return Err(CellError::AmbiguousUnit);
        }
        let mut unit = suffix.and_then(Self::parse_suffix).unwrap_or_default();
        for word in split_words(header) {
            match word.as_str() {
                "thousand" | "thousands" => unit.multiplier = Some(1e3),
                "million" | "millions" => unit.multiplier = Some(1e6),
                "hourly" => unit.period_seconds = Some(3600.0),
                "bytes" | "kb" | "mb" | "gb" | "kib" | "mib" | "gib" | "cumulative"
                | "increase" => {
                    return Err(CellError::Expected(
                        "records per second; export a rate, or rename the \
                                column if it holds one",
                    ));
                }
                word => unit.period_seconds = parse_rate_abbreviation(word).or(unit.period_seconds),
            }
        }
        let period_seconds = PERIOD.captures_iter(header).find_map(|parts| {
            Some(parts[1].parse().unwrap_or(1.0) * parse_time_unit(&parts[2].to_lowercase())?)
        });
        Ok(Self { period_seconds: period_seconds.or(unit.period_seconds), ..unit })
    }

    pub fn with_defaults(self, defaults: Self) -> Self {
        Self {
            multiplier: self.multiplier.or(defaults.multiplier),
            period_seconds: self.period_seconds.or(defaults.period_seconds),
        }
    }

    pub fn to_records_per_second(self, value: f64) -> f64 {
        value * self.multiplier.unwrap_or(1.0) / self.period_seconds.unwrap_or(1.0)
    }
}

/// The seconds per unit of an elapsed time under a header such as "time (min)".
pub fn parse_elapsed_unit(header: &str) -> Result<f64, CellError> {
    let mut units = split_words(header).filter_map(|word| parse_time_unit(&word));
    match units.next() {
        Some(seconds) if units.all(|other| other == seconds) => Ok(seconds),
        None if find_bracketed_text(header).is_none() => Ok(1.0),
        _ => Err(CellError::UnknownTimeUnit),
    }
}

fn parse_time_unit(word: &str) -> Option<f64> {
    Some(match word {
        "ns" | "nanos" | "nanoseconds" => 1e-9,
        "us" | "µs" | "micros" | "microseconds" => 1e-6,
        "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        "week" | "weeks" => 604_800.0,
        _ => return None,
    })
}

fn parse_rate_abbreviation(word: &str) -> Option<f64> {
    match word {
        "rps" | "cps" | "eps" | "mps" => Some(1.0),
        "rpm" | "cpm" | "opm" => Some(60.0),
        _ => None,
    }
}

/// Lowercase words, split at non-letters and at the capitals of camelCase.
fn split_words(header: &str) -> impl Iterator<Item = String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[KMG]iB|kB|\p{Lu}+\p{Ll}*|\p{Ll}+").expect("the pattern is valid")
    });
    WORD.find_iter(header).map(|word| word.as_str().to_lowercase())
}

fn find_bracketed_text(header: &str) -> Option<&str> {
    let (_, rest) = header.rsplit_once(['(', '['])?;
    Some(rest.split_once([')', ']'])?.0.trim())
}
