//! Errors of the CSV reader. Each message names the line and the fix, where there is one.

#[derive(Debug, thiserror::Error)]
pub enum CsvError {
    #[error(
        "no column \"timestamp\", \"time\" or \"date\" with times below it in the first {rows} rows \
         and {mebibytes} MiB; add a header such as \"time,value\""
    )]
    NoHeader { rows: usize, mebibytes: usize },
    #[error("line {0}: {1}")]
    Line(u64, LineError),
}

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error(transparent)]
    Syntax(csv::Error),
    #[error("a quote is not closed; close or remove it")]
    UnclosedQuote,
    #[error("the row exceeds the limit of {mebibytes} MiB, or has an unclosed quote")]
    TooLong { mebibytes: usize },
    #[error("over the limit of {0} columns")]
    TooManyColumns(usize),
    #[error("over the limit of {rows} rows or {values} values")]
    TooManyRows { rows: usize, values: usize },
    #[error("more values than the header has columns; quote those with a separator")]
    ExtraValues,
    #[error("no column {name:?} among [{}]", columns.join(", "))]
    MissingColumn { name: String, columns: Vec<String> },
    #[error("{count} columns are named {name:?}; give them distinct names")]
    DuplicateColumn { name: String, count: usize },
    #[error(
        "{column} {time} is also on line {first_line}, with another value; keep one{}",
        if *zone_assumed { ", or give --time-zone if the clocks went back then" } else { "" }
    )]
    DuplicateTime { column: String, time: String, first_line: u64, zone_assumed: bool },
    #[error("{column} is {text:?}; {cause}")]
    Cell { column: String, text: String, cause: CellError },
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum CellError {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error(
        "that may be thousands or decimals; write {thousands} or {decimal}, or give tidemark replay \
         --decimal-mark point or comma"
    )]
    AmbiguousNumber { thousands: f64, decimal: f64 },
    #[error(
        "the day or the month may come first; write 2026-03-01, or give tidemark replay \
         --date-order dmy or mdy"
    )]
    AmbiguousDate,
    #[error("there is no such date; write it as 2026-03-01")]
    InvalidDate,
    #[error("B may be bytes or billions; write the unit as (Bil), or remove it")]
    AmbiguousUnit,
    #[error("the header's unit is unknown; write time (ms), (s), (min), (h) or (d)")]
    UnknownTimeUnit,
}
