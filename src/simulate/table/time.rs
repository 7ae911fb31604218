//! A cell's time: a count of seconds, a Unix time in any unit, or a date in a common format.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use csv::StringRecord;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use regex::Regex;
use strum::EnumString;

use super::error::CellError;
use super::number::NumberFormat;
use super::unit::parse_elapsed_unit;
use crate::scaling::Seconds;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const NOT_A_TIME: CellError =
    CellError::Expected("a time such as 2026-03-01 14:30:00, or a Unix time");
/// A column with a smaller number holds elapsed times.
const MIN_UNIX_COUNT: f64 = 1e8;
/// The years 2001 to 2049. This excludes dates such as 2603011430.
const UNIX_SECONDS: Range<f64> = 1e9..2.5e9;

/// ISO 8601's basic format, from 20260301 to 20260301T143000.000+0100.
static COMPACT_DATE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^ (20[0-9]{2}) (0[1-9]|1[0-2]) (0[1-9]|[12][0-9]|3[01])
        (?: [T\s_-]? ([01][0-9]|2[0-3]) (?: :? ([0-5][0-9]) (?: :? ([0-5][0-9]) (?: \.? ([0-9]{3}) )? )? )?
            (Z|[+-][0-9:]{2,5})? )? $";
    Regex::new(pattern).expect("the pattern is valid")
});

static DATE_TIME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?ix) ^ (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?
        (?<a>[0-9]{1,4}|[a-z]{3,9}) (?<between>[-/.\s]) \s* (?<b>[0-9]{1,2}|[a-z]{3,9})
        [-/.,\s]+ (?<c>[0-9]{1,4})
        (?: [T,\s]+ (?<hour>[0-9]{1,2}) : (?<minute>[0-9]{2})
            (?: : (?<second>[0-9]{2}) (?:[.,](?<fraction>[0-9]+))? )? \s* (?<half>[ap]m)?
            \s* (?<utc>z|utc|gmt)?
            (?: (?<sign>[+-]) (?<east>[0-9]{1,2}) :? (?<east_minutes>[0-9]{2})? )? )? $";
    Regex::new(pattern).expect("the pattern is valid")
});

/// The field order of a date such as 01/02/2026.
#[derive(Clone, Copy, Debug, PartialEq, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum DateOrder {
    Dmy,
    Mdy,
}

/// Parses the cells of one column, in file order.
pub struct TimeParser {
    number_format: NumberFormat,
    /// The seconds per unit, if the column holds elapsed times.
    elapsed_unit: Option<Result<f64, CellError>>,
    has_compact_dates: bool,
    order: Option<DateOrder>,
    zone: Option<TimeZone>,
    /// The times already parsed in an hour that repeats when daylight saving time ends.
    ambiguous_times: HashSet<DateTime>,
}

impl TimeParser {
    pub fn new(
        cells: &StringRecord,
        header: &str,
        number_format: NumberFormat,
        order: Option<DateOrder>,
        zone: Option<TimeZone>,
    ) -> Self {
        let detect_order = |cell: &str| {
            if cell.bytes().take(3).all(|byte| byte.is_ascii_digit()) {
                return None;
            }
            // 26-03-01 may start with its year.
            let parts = DATE_TIME
                .captures(cell)
                .filter(|parts| &parts["between"] != "-" || parts["c"].len() == 4)?;
            match (parts["a"].parse::<u8>().ok()?, parts["b"].parse::<u8>().ok()?) {
                (13.., _) => Some(DateOrder::Dmy),
                (_, 13..) => Some(DateOrder::Mdy),
                _ => (&parts["between"] == ".").then_some(DateOrder::Dmy),
            }
        };
        let order = order.or_else(|| cells.iter().find_map(detect_order));
        // A majority decides, so that one invalid date is an error and not a column of Unix times.
        let compact_date_count = cells.iter().filter(|cell| COMPACT_DATE.is_match(cell)).count();
        let is_elapsed = cells
            .iter()
            .filter(|cell| !cell.contains([':', '-', '/']))
            .any(|cell| matches!(number_format.parse_number(cell), Ok(Some(..MIN_UNIX_COUNT))));
        Self {
            number_format,
            elapsed_unit: is_elapsed.then(|| parse_elapsed_unit(header)),
            has_compact_dates: 2 * compact_date_count > cells.len(),
            order,
            zone,
            ambiguous_times: HashSet::new(),
        }
    }

    /// Returns the time, and whether UTC was assumed because it has no zone.
    pub fn parse_cell(&mut self, cell: &str) -> Result<(Seconds, bool), CellError> {
        if self.has_compact_dates {
            let parts = COMPACT_DATE.captures(cell).ok_or(CellError::Expected(
                "a date such as 20260301 or 202603011430, as in the rest of the column",
            ))?;
            let [year, month, day, hour, minute, second, fraction] =
                [1, 2, 3, 4, 5, 6, 7].map(|index| parts.get(index).map_or("00", |m| m.as_str()));
            let offset = parts.get(8).map_or("", |part| part.as_str());
            return self.parse_date_time(&format!(
                "{year}-{month}-{day} {hour}:{minute}:{second}.{fraction}{offset}"
            ));
        }
        if !cell.contains(':')
            && let Some(count) = self.number_format.parse_number(cell)?
        {
            return Ok((self.convert_to_seconds(count)?, false));
        }
        self.parse_date_time(cell)
    }

    fn convert_to_seconds(&self, count: f64) -> Result<Seconds, CellError> {
        match self.elapsed_unit {
            Some(unit) => Some(count * unit?).filter(|&seconds| seconds < UNIX_SECONDS.end),
            None => [1.0, 1e3, 1e6, 1e9]
                .into_iter()
                .map(|units_per_second| count / units_per_second)
                .find(|seconds| UNIX_SECONDS.contains(seconds)),
        }
        .ok_or(CellError::Expected(
            "a Unix time from 2001 to 2049; write a date as 2026-03-01 14:30:00",
        ))
    }

    fn parse_date_time(&mut self, cell: &str) -> Result<(Seconds, bool), CellError> {
        let parts = DATE_TIME.captures(cell).ok_or(NOT_A_TIME)?;
        let text = |name| parts.name(name).map_or("", |part| part.as_str());
        let number = |name| text(name).parse::<i8>().unwrap_or(0);
        let hour = match text("half").to_ascii_lowercase().as_str() {
            "am" if number("hour") > 12 => return Err(NOT_A_TIME),
            "am" => number("hour") % 12,
            "pm" => number("hour") % 12 + 12,
            _ => number("hour"),
        };
        let time = Time::new(hour, number("minute"), number("second"), 0).or(Err(NOT_A_TIME))?;
        let civil = self.parse_date([text("a"), text("b"), text("c")])?.to_datetime(time);

        let offset_seconds =
            3600 * i32::from(number("east")) + 60 * i32::from(number("east_minutes"));
        let zone = match (text("sign"), text("utc")) {
            ("", "") => self.zone.clone(),
            (sign, _) => {
                let offset = Offset::from_seconds(if sign == "-" {
                    -offset_seconds
                } else {
                    offset_seconds
                });
                Some(offset.or(Err(NOT_A_TIME))?.to_time_zone())
            }
        };
        let zone_assumed = zone.is_none();
        let instant = zone.unwrap_or(TimeZone::UTC).to_ambiguous_timestamp(civil);
        let is_repeated = instant.is_ambiguous() && !self.ambiguous_times.insert(civil);
        let instant = if is_repeated { instant.later() } else { instant.compatible() };
        let fraction: f64 = format!("0.{}", text("fraction")).parse().unwrap_or(0.0);
        let second =
            instant.ok().map(|timestamp| timestamp.as_second()).filter(|&second| second >= 0);
        Ok((second.ok_or(NOT_A_TIME)? as f64 + fraction, zone_assumed))
    }

    fn parse_date(&self, [a, b, c]: [&str; 3]) -> Result<Date, CellError> {
        let is_word = |part: &str| part.starts_with(char::is_alphabetic);
        let (year, month, day) = match self.order {
            _ if is_word(a) => (c, a, b),
            _ if a.len() == 4 => (a, b, c),
            _ if is_word(b) => (c, b, a),
            Some(DateOrder::Dmy) => (c, b, a),
            Some(DateOrder::Mdy) => (c, a, b),
            None => return Err(CellError::AmbiguousDate),
        };
        let month = month.to_ascii_lowercase();
        let named = MONTHS.iter().zip(1..).find(|(name, _)| month.starts_with(**name));
        let date = || {
            let year = year.parse::<i16>().ok()? + if year.len() == 2 { 2000 } else { 0 };
            let month = named.map(|(_, number)| number).or_else(|| month.parse().ok())?;
            Date::new(year, month, day.parse().ok()?).ok()
        };
        date().ok_or(CellError::InvalidDate)
    }
}
