//! A cell's number, with the grouping and the units that Grafana and spreadsheets add.

use strum::EnumString;

use super::error::CellError;
use super::unit::RateUnit;

const GAP_MARKERS: [&str; 9] = ["", "-", "null", "nan", "na", "n/a", "#n/a", "none", "undefined"];
const NOT_A_NUMBER: CellError =
    CellError::Expected("records a second from 0, such as 1500, 1.5 or 1.2 K");

#[derive(Clone, Copy, Debug, PartialEq, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum DecimalMark {
    Point,
    Comma,
}

/// The number format of one column.
#[derive(Clone, Copy)]
pub struct NumberFormat {
    decimal_mark: Option<DecimalMark>,
    delimiter: u8,
}

impl NumberFormat {
    /// Without `decimal_mark`, uses the mark of the unambiguous `cells` if they agree.
    pub fn infer<'a>(
        cells: impl Iterator<Item = &'a str>,
        decimal_mark: Option<DecimalMark>,
        delimiter: u8,
    ) -> Self {
        let mut marks = cells.filter_map(|cell| detect_decimal_mark(split_unit(cell).0));
        let decimal_mark =
            decimal_mark.or_else(|| marks.next().filter(|&first| marks.all(|mark| mark == first)));
        Self { decimal_mark, delimiter }
    }

    /// Records per second, or `None` for a gap. The cell's own unit overrides `header_unit`.
    pub fn parse_rate(self, cell: &str, header_unit: RateUnit) -> Result<Option<f64>, CellError> {
        if is_gap(cell) {
            return Ok(None);
        }
        let (digits, suffix) = split_unit(cell);
        let unit = match suffix {
            "" => header_unit,
            _ => RateUnit::parse_suffix(suffix).ok_or(NOT_A_NUMBER)?.with_defaults(header_unit),
        };
        let rate = self.parse_number(digits)?.map(|number| unit.to_records_per_second(number));
        rate.filter(|rate| rate.is_finite()).map(Some).ok_or(NOT_A_NUMBER)
    }

    /// `None` unless `digits` is a finite, non-negative number, and an error if it is ambiguous.
    pub fn parse_number(self, digits: &str) -> Result<Option<f64>, CellError> {
        if let Ok(integer) = digits.parse::<u64>() {
            return Ok(Some(integer as f64));
        }
        let parse_with = |mark| parse_decimal(digits, mark);
        match detect_decimal_mark(digits).or(self.decimal_mark) {
            Some(DecimalMark::Comma) => Ok(parse_with(',')),
            Some(DecimalMark::Point) => Ok(parse_with('.')),
            // Only a comma as the delimiter excludes the locales in which 1.500 is 1500.
            None if self.delimiter == b',' && !digits.contains(',') => Ok(parse_with('.')),
            None => match (parse_with('.'), parse_with(',')) {
                (Some(first), Some(second)) if first != second => Err(CellError::AmbiguousNumber {
                    thousands: first.max(second),
                    decimal: first.min(second),
                }),
                (first, second) => Ok(first.or(second)),
            },
        }
    }
}

pub fn is_gap(cell: &str) -> bool {
    GAP_MARKERS.iter().any(|gap| gap.eq_ignore_ascii_case(cell))
}

fn parse_decimal(digits: &str, decimal_mark: char) -> Option<f64> {
    let (whole, fraction) = digits.split_once(decimal_mark).unwrap_or((digits, ""));
    let groups: Vec<_> = whole.split(is_separator).collect();
    if groups.iter().skip(1).any(|group| group.len() != 3) {
        return None;
    }
    let point = if fraction.is_empty() { "" } else { "." };
    let number = format!("{}{point}{fraction}", groups.concat()).parse::<f64>().ok();
    number.filter(|number| number.is_finite() && *number >= 0.0)
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || ".,'’".contains(c)
}

/// The number and its unit.
fn split_unit(cell: &str) -> (&str, &str) {
    let (digits, unit) =
        cell.split_at(cell.rfind(|c: char| c.is_ascii_digit()).map_or(0, |i| i + 1));
    (digits, unit.trim())
}

/// `None` if there is no mark, or if the only one could be a thousands separator.
fn detect_decimal_mark(digits: &str) -> Option<DecimalMark> {
    let index = digits.rfind(['.', ','])?;
    let (whole, last, after) = (&digits[..index], &digits[index..=index], &digits[index + 1..]);
    let may_group = after.len() == 3
        && after.bytes().all(|byte| byte.is_ascii_digit())
        && (1..=3).contains(&whole.len())
        && whole != "0";
    let is_decimal = !whole.contains(last);
    (!may_group).then_some(match (last == ",") == is_decimal {
        true => DecimalMark::Comma,
        false => DecimalMark::Point,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_ambiguous_number_is_reported_with_both_of_its_values() {
        let format = super::NumberFormat { decimal_mark: None, delimiter: b';' };
        for cell in ["3,600", "3.600"] {
            let message = format.parse_number(cell).unwrap_err().to_string();
            assert!(message.contains("write 3600 or 3.6,"), "{message}");
        }
    }
}
