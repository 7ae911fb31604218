//! Times and durations, between seconds and their stored or printed forms.

use jiff::Timestamp;

/// The last second of the year 9999, less a margin: the latest time that a schema's date allows.
const MAX_SECONDS: f64 = 253_402_000_000.0;

pub fn convert_to_seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

/// To the millisecond, and within the range that a schema allows.
pub fn round_to_timestamp(seconds: f64) -> Timestamp {
    let millis = (seconds.clamp(0.0, MAX_SECONDS) * 1000.0).round();
    Timestamp::from_millisecond(millis as i64).unwrap_or_default()
}

/// Formats a duration, such as `1h30m`, so that `settings::parse_duration` parses it.
pub fn format_duration(seconds: f64) -> String {
    let mut rest = (seconds * 1000.0).round() as u64;
    let mut text = String::new();
    for (unit, millis) in
        [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)]
    {
        if rest >= millis {
            text += &format!("{}{unit}", rest / millis);
            rest %= millis;
        }
    }
    if text.is_empty() { "0".into() } else { text }
}
