//! The type of a setting: its parser, its bounds and its setter.

use std::ops::RangeInclusive;

use super::value::{self, BareNumber, parse_duration};
use super::{NoteKind, Settings, ValueError};
use crate::format::format_duration;
use crate::scaling::Seconds;

type Setter<T> = fn(&mut Settings, T);

/// Bounds are inclusive.
pub(super) enum SettingType {
    Duration(Seconds, Seconds, Setter<Seconds>),
    Number(f64, f64, Setter<f64>),
    Count(u32, u32, Setter<u32>),
    Flag(Setter<bool>),
    /// A description of the valid values, and a setter that returns the canonical form.
    Text(&'static str, fn(&mut Settings, &str) -> Result<String, ValueError>),
    /// An option of the built-in autoscaler that sets nothing.
    NoteOnly(NoteKind),
}

impl SettingType {
    /// Stores the value and returns its canonical form.
    pub fn set_value(
        &self,
        settings: &mut Settings,
        text: &str,
        bare: BareNumber,
    ) -> Result<String, ValueError> {
        let text = text.trim();
        let is_bare = matches!(self, Self::Duration(..))
            && bare == BareNumber::Milliseconds
            && text.parse::<f64>().is_ok();
        let check_range = |n: f64, min: f64, max: f64| match (min..=max).contains(&n) {
            // Adding zero turns -0 into 0.
            true => Ok(n + 0.0),
            false => Err(ValueError::OutOfRange { range: self.describe_valid_values(), is_bare }),
        };
        let mut canonical = String::new();
        match *self {
            Self::Duration(min, max, set_value) => {
                let seconds = check_range(parse_duration(text, bare)?, min, max)?;
                canonical = format_duration(seconds);
                set_value(settings, seconds);
            }
            Self::Number(min, max, set_value) => set_value(
                settings,
                record_text(check_range(value::parse_number(text)?, min, max)?, &mut canonical),
            ),
            Self::Count(min, max, set_value) => {
                let count = check_range(value::parse_integer(text)?, min.into(), max.into())?;
                set_value(settings, record_text(count as u32, &mut canonical));
            }
            Self::Flag(set_value) => {
                set_value(settings, record_text(value::parse_flag(text)?, &mut canonical))
            }
            Self::Text(_, set) => canonical = set(settings, text)?,
            Self::NoteOnly(_) => {}
        }
        Ok(canonical)
    }

    /// Clamps a value from a Flink configuration to the bounds, if it is in `allowed`.
    pub fn clamp_value(&self, text: &str, allowed: RangeInclusive<f64>) -> Option<String> {
        let (parsed, min, max, format_value): (_, _, _, fn(f64) -> String) = match *self {
            Self::Duration(min, max, _) => {
                (parse_duration(text, BareNumber::Milliseconds), min, max, format_duration)
            }
            Self::Number(min, max, _) => (value::parse_number(text), min, max, |n| n.to_string()),
            Self::Count(min, max, _) => {
                (value::parse_integer(text), min.into(), max.into(), |n| n.to_string())
            }
            _ => return None,
        };
        parsed.ok().filter(|n| allowed.contains(n)).map(|n| format_value(n.clamp(min, max)))
    }

    pub fn describe_valid_values(&self) -> String {
        match *self {
            Self::Duration(min, max, _) => {
                format!("a duration from {} to {}", format_duration(min), format_duration(max))
            }
            Self::Number(min, 1.0, _) => {
                format!("a share from {min} to 1 ({}% to 100%)", min * 100.0)
            }
            Self::Number(min, max, _) => format!("a number from {min} to {max}"),
            Self::Count(min, max, _) => format!("a whole number from {min} to {max}"),
            Self::Flag(_) => "true or false".into(),
            Self::Text(accepts, _) => accepts.into(),
            Self::NoteOnly(_) => "anything".into(),
        }
    }
}

fn record_text<T: ToString>(value: T, canonical: &mut String) -> T {
    *canonical = value.to_string();
    value
}
