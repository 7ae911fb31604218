//! Parsers for command-line times and durations.

use anyhow::Context;
use jiff::civil::{DateTime, Time, Weekday};
use jiff::{SignedDuration, Timestamp, Zoned};

use crate::settings::{BareNumber, parse_duration};

const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Parses a positive duration.
pub fn parse_positive_duration(text: &str) -> anyhow::Result<SignedDuration> {
    let seconds = parse_duration(text, BareNumber::Ambiguous)?;
    let duration = SignedDuration::try_from_secs_f64(seconds).ok();
    let valid = duration.filter(|&length| length.is_positive() && length.as_hours() <= 24 * 3660);
    valid.context("expected more than 0 and at most ten years")
}

/// Parses `text` in the zone of `after`, unless it has an offset. A weekday, a time of day or both
/// resolve to their next occurrence after `after`.
pub fn parse_time(text: &str, after: &Zoned) -> anyhow::Result<Timestamp> {
    let text = text.trim();
    let local = || text.parse::<DateTime>().ok()?.to_zoned(after.time_zone().clone()).ok();
    let timestamp = text
        .parse::<Timestamp>()
        .ok()
        .or_else(|| Some(local().or_else(|| find_next_occurrence(text, after))?.timestamp()));
    timestamp.with_context(|| {
        format!("cannot read the time {text:?}; write 2027-01-08 18:00, friday 18:00, monday, 18:00 or 2027-01-08T18:00Z")
    })
}

fn find_next_occurrence(text: &str, after: &Zoned) -> Option<Zoned> {
    let text = text.to_lowercase();
    let (day, time_of_day) =
        text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
    let weekday = match day.trim_matches([' ', ',']) {
        "" if !time_of_day.is_empty() => None,
        day => {
            let index = WEEKDAYS.iter().position(|name| day.len() >= 3 && name.starts_with(day))?;
            Some(Weekday::from_monday_zero_offset(index as i8).ok()?)
        }
    };
    let time = match time_of_day {
        "" => Time::midnight(),
        _ => Time::strptime("%H:%M", time_of_day).ok()?,
    };
    let days = after.date().series(jiff::Span::new().days(1)).take(8);
    let days = days.filter(|date| weekday.is_none_or(|weekday| date.weekday() == weekday));
    let mut times =
        days.filter_map(|date| date.to_datetime(time).to_zoned(after.time_zone().clone()).ok());
    times.find(|time| time > after)
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    #[test]
    fn each_format_resolves_to_the_next_occurrence_in_the_local_zone() {
        let friday_evening: Timestamp = "2027-01-08T18:30:00+02".parse().unwrap();
        let after = friday_evening.to_zoned(TimeZone::fixed(offset(2)));
        for (text, expected) in [
            ("2027-02-01T06:00Z", "2027-02-01T06:00:00Z"),
            ("2027-02-01 06:00", "2027-02-01T04:00:00Z"),
            ("2027-02-01", "2027-01-31T22:00:00Z"),
            ("Friday 19:00", "2027-01-08T17:00:00Z"),
            ("fri 18:00", "2027-01-15T16:00:00Z"),
            ("monday", "2027-01-10T22:00:00Z"),
            ("9:15", "2027-01-09T07:15:00Z"),
        ] {
            assert_eq!(parse_time(text, &after).unwrap().to_string(), expected, "{text}");
        }
        for text in ["", "01/02/2027", "friday 6pm", "18", "soon"] {
            assert!(parse_time(text, &after).is_err(), "{text}");
        }
    }
}
