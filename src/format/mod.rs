//! Parsing and formatting of byte sizes, times and untrusted text.

mod size;
mod text;
mod time;

pub use size::{QuantityError, format_bytes, format_size, parse_quantity, parse_size};
pub use text::{is_formatting, sanitize_text, serialize_printable_json};
pub use time::{convert_to_seconds, format_duration, round_to_timestamp};
