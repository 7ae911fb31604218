//! The parser for all CSV time series, in the formats that common tools export.
//!
//! An ambiguous value is resolved by the rest of its column or by a [`CsvFormat`]. Otherwise it is
//! rejected with its line, its value and the fix.

mod error;
mod number;
mod records;
mod time;
mod unit;

use std::collections::HashSet;

use csv::StringRecord;
use jiff::tz::TimeZone;

pub use error::CsvError;
pub use number::DecimalMark;
pub use time::DateOrder;

use crate::scaling::Seconds;
use error::{CellError, LineError};
use number::NumberFormat;
use records::{CsvRecord, MAX_ROW_BYTES, read_records};
use unit::RateUnit;

const MAX_ROWS: usize = 1_000_000;
/// Rows times requested columns. Short rows make this independent of the file's size.
const MAX_VALUES: usize = 10_000_000;
const MAX_COLUMNS: usize = 16_384;
const HEADER_SEARCH_ROWS: usize = 1000;
const HEADER_SEARCH_BYTES: usize = 2 * MAX_ROW_BYTES;
/// A column whose name has one of these words holds the time. Earlier words take precedence.
const TIME_WORDS: [&str; 6] = ["timestamp", "datetime", "time", "date", "epoch", "ts"];

/// The format options that the user specified.
#[derive(Clone, Debug, Default)]
pub struct CsvFormat {
    /// The zone of times that specify none. The default is UTC.
    pub zone: Option<TimeZone>,
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<DecimalMark>,
}

pub struct CsvTable<'a> {
    text: &'a str,
    delimiter: u8,
    header: CsvRecord,
    /// A row such as "(UTC),(1/s)" directly below the header.
    units: Option<CsvRecord>,
    /// One column, or a date's and a time of day's.
    time: Vec<usize>,
}

pub struct CsvRow {
    pub line: u64,
    /// A Unix time, unless the file holds elapsed times.
    pub time: Seconds,
    /// The time has no zone, so UTC was assumed.
    pub zone_assumed: bool,
    /// In the order of the requested columns. `None` in a gap.
    pub values: Vec<Option<f64>>,
}

/// The cells that are needed, stored by column so that a row costs no allocation.
struct Cells {
    lines: Vec<u64>,
    times: StringRecord,
    values: Vec<StringRecord>,
}

impl<'a> CsvTable<'a> {
    /// Finds the delimiter and the header of `text`, whose lines end in `\n`.
    pub fn parse(text: &'a str) -> Result<Self, CsvError> {
        let mut first_error = None;
        for &delimiter in b";\t,|" {
            match Self::find_header(text, delimiter) {
                Ok(Some(table)) => return Ok(table),
                Ok(None) => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        let (rows, mebibytes) = (HEADER_SEARCH_ROWS, HEADER_SEARCH_BYTES >> 20);
        Err(first_error.unwrap_or(CsvError::NoHeader { rows, mebibytes }))
    }

    /// The header is the first row that names a time and has a digit below that name. Exports
    /// often put a title above it.
    fn find_header(text: &'a str, delimiter: u8) -> Result<Option<Self>, CsvError> {
        let prefix = &text[..text.floor_char_boundary(HEADER_SEARCH_BYTES)];
        let mut records = read_records(prefix, delimiter).peekable();
        for _ in 0..HEADER_SEARCH_ROWS {
            let Some(header) = records.next().transpose()? else { break };
            if header.iter_cells().nth(MAX_COLUMNS).is_some() {
                return Err(CsvError::Line(header.line, LineError::TooManyColumns(MAX_COLUMNS)));
            }
            let Some(time) = find_time_columns(&header) else { continue };
            let is_data = |record: &CsvRecord| {
                record.get_cell(time[0]).contains(char::is_numeric)
                    || record.iter_cells().any(|cell| cell.parse::<f64>().is_ok())
            };
            let is_units =
                |record: &CsvRecord| !is_data(record) && find_time_columns(record).is_none();
            let units = records.next_if(|next| next.as_ref().is_ok_and(is_units)).transpose()?;
            // `read_cells` reports a malformed row.
            if records.peek().is_none_or(|next| next.as_ref().map_or(true, is_data)) {
                return Ok(Some(Self { text, delimiter, header, units, time }));
            }
        }
        Ok(None)
    }

    /// An exact match comes first, as two vertices' names may differ only in case.
    pub fn find_column(&self, name: &str) -> Result<usize, CsvError> {
        let find_columns = |is_match: fn(&str, &str) -> bool| -> Vec<_> {
            self.iter_value_columns()
                .filter(|&column| is_match(self.header.get_cell(column), name))
                .collect()
        };
        let mut matches = find_columns(|cell, name| cell == name);
        if matches.is_empty() {
            matches = find_columns(str::eq_ignore_ascii_case);
        }
        let cause = match matches[..] {
            [column] => return Ok(column),
            [] => {
                let format_name = |column| format!("{:?}", truncate(self.header.get_cell(column)));
                let mut names: Vec<_> =
                    self.iter_value_columns().take(11).map(format_name).collect();
                names.iter_mut().skip(10).for_each(|name| *name = "...".into());
                LineError::MissingColumn { name: name.into(), columns: names }
            }
            _ => LineError::DuplicateColumn { name: name.into(), count: matches.len() },
        };
        Err(CsvError::Line(self.header.line, cause))
    }

    /// The column of a file that holds one series: "rate", "value", or the only one that is not text.
    pub fn find_value_column(&self) -> Result<usize, CsvError> {
        let mut candidates: Vec<_> = self.iter_value_columns().collect();
        self.find_column("rate").or_else(|_| self.find_column("value")).or_else(|error| {
            if candidates.len() > 1 {
                let text_columns = self.find_text_columns();
                candidates.retain(|column| !text_columns.contains(column));
            }
            if let [only] = candidates[..] { Ok(only) } else { Err(error) }
        })
    }

    /// The columns that have text and no number in the file's first `HEADER_SEARCH_BYTES`.
    fn find_text_columns(&self) -> HashSet<usize> {
        let prefix = &self.text[..self.text.floor_char_boundary(HEADER_SEARCH_BYTES)];
        let (mut with_text, mut with_number) = (HashSet::new(), HashSet::new());
        let records = read_records(prefix, self.delimiter).map_while(Result::ok);
        for record in records.filter(|record| record.line > self.get_last_header_line()) {
            for (column, cell) in record.iter_cells().enumerate() {
                if cell.starts_with(char::is_numeric) {
                    with_number.insert(column);
                } else if !number::is_gap(cell) {
                    with_text.insert(column);
                }
            }
        }
        &with_text - &with_number
    }

    fn get_last_header_line(&self) -> u64 {
        self.units.as_ref().unwrap_or(&self.header).line
    }

    fn iter_value_columns(&self) -> impl Iterator<Item = usize> {
        let named = self.header.iter_cells().enumerate().filter(|(_, name)| !name.is_empty());
        named.map(|(column, _)| column).filter(|column| !self.time.contains(column))
    }

    /// Returns the rows sorted by time, without duplicates. Values are converted from the header's
    /// unit to a rate per second, unless the header is one of `vertex_names`.
    pub fn read_rows(
        &self,
        columns: &[usize],
        vertex_names: &[&str],
        csv_format: &CsvFormat,
    ) -> Result<Vec<CsvRow>, CsvError> {
        let Cells { lines, times, values } = self.read_cells(columns)?;
        let infer_format = |cells: &StringRecord| {
            NumberFormat::infer(cells.iter(), csv_format.decimal_mark, self.delimiter)
        };
        let time_header = self.get_unit_text(self.time[0], &[]);
        let (order, zone) = (csv_format.date_order, csv_format.zone.clone());
        let mut time_parser =
            time::TimeParser::new(&times, &time_header, infer_format(&times), order, zone);
        let mut rows = Vec::with_capacity(lines.len());
        for (&line, cell) in lines.iter().zip(&times) {
            let (time, zone_assumed) = time_parser
                .parse_cell(cell)
                .map_err(|cause| self.build_cell_error(line, self.time[0], cell, cause))?;
            rows.push(CsvRow {
                line,
                time,
                zone_assumed,
                values: Vec::with_capacity(columns.len()),
            });
        }
        for (&column, cells) in columns.iter().zip(&values) {
            let header = self.get_unit_text(column, vertex_names);
            let unit = RateUnit::parse_header(&header).map_err(|cause| {
                let (column, text) = ("the header".into(), truncate(&header).into());
                CsvError::Line(self.header.line, LineError::Cell { column, text, cause })
            })?;
            let format = infer_format(cells);
            for (row, cell) in rows.iter_mut().zip(cells) {
                let rate = format.parse_rate(cell, unit);
                let rate =
                    rate.map_err(|cause| self.build_cell_error(row.line, column, cell, cause))?;
                row.values.push(rate);
            }
        }
        rows.sort_by(|a, b| a.time.total_cmp(&b.time));
        rows.dedup_by(|a, b| a.time == b.time && a.values == b.values);
        if let Some([first, second]) = rows.windows(2).find(|pair| pair[0].time == pair[1].time) {
            let cause = LineError::DuplicateTime {
                column: truncate(self.header.get_cell(self.time[0])).into(),
                time: truncate(&times[lines.partition_point(|&line| line < second.line)]).into(),
                first_line: first.line,
                zone_assumed: second.zone_assumed,
            };
            return Err(CsvError::Line(second.line, cause));
        }
        Ok(rows)
    }

    fn read_cells(&self, columns: &[usize]) -> Result<Cells, CsvError> {
        let header_line = self.get_last_header_line();
        let column_count = self.header.iter_cells().count();
        let max_rows = MAX_ROWS.min(MAX_VALUES / columns.len().max(1));
        let values = vec![StringRecord::new(); columns.len()];
        let mut cells = Cells { lines: Vec::new(), times: StringRecord::new(), values };
        for record in read_records(self.text, self.delimiter) {
            let record = record?;
            let line = record.line;
            if line <= header_line {
                continue;
            }
            if cells.lines.len() == max_rows {
                let cause = LineError::TooManyRows { rows: MAX_ROWS, values: MAX_VALUES };
                return Err(CsvError::Line(line, cause));
            }
            if record.iter_cells().skip(column_count).any(|cell| !cell.is_empty()) {
                return Err(CsvError::Line(line, LineError::ExtraValues));
            }
            let time_parts: Vec<_> =
                self.time.iter().map(|&index| record.get_cell(index)).collect();
            cells.lines.push(line);
            cells.times.push_field(time_parts.join(" ").trim_end());
            for (values, &column) in cells.values.iter_mut().zip(columns) {
                values.push_field(record.get_cell(column));
            }
        }
        Ok(cells)
    }

    /// The text that may state the unit of `column`: its name and its cell in the row of units.
    fn get_unit_text(&self, column: usize, vertex_names: &[&str]) -> String {
        let name = self.header.get_cell(column);
        let is_vertex_name = vertex_names.iter().any(|vertex| vertex.eq_ignore_ascii_case(name));
        let unit = self.units.as_ref().map_or("", |units| units.get_cell(column));
        format!("{} {unit}", if is_vertex_name { "" } else { name }).trim().into()
    }

    fn build_cell_error(&self, line: u64, column: usize, cell: &str, cause: CellError) -> CsvError {
        let column = truncate(self.header.get_cell(column)).into();
        CsvError::Line(line, LineError::Cell { column, text: truncate(cell).into(), cause })
    }
}

fn find_time_columns(header: &CsvRecord) -> Option<Vec<usize>> {
    let names = || header.iter_cells();
    let find_exact = |word: &str| names().position(|name| name.eq_ignore_ascii_case(word));
    let find_word = |word: &str| {
        names().position(|name| {
            name.split(|c: char| !c.is_alphabetic()).any(|part| part.eq_ignore_ascii_case(word))
        })
    };
    let named_column_count = names().filter(|name| !name.is_empty()).count();
    if named_column_count < 2 {
        return None;
    }
    if let (Some(date), Some(time), 3..) =
        (find_exact("date"), find_exact("time"), named_column_count)
    {
        return Some(vec![date, time]);
    }
    let words = || TIME_WORDS.into_iter();
    Some(vec![words().find_map(find_exact).or_else(|| words().find_map(find_word))?])
}

/// Shortens a cell so that an error message has room for its fix.
fn truncate(cell: &str) -> &str {
    &cell[..cell.floor_char_boundary(120)]
}
