//! CSV records with their line numbers, each within a size limit.

use std::io::Read;

use csv::StringRecord;

use super::error::{CsvError, LineError};

const MAX_ROW_MEBIBYTES: usize = 1;
pub const MAX_ROW_BYTES: usize = MAX_ROW_MEBIBYTES << 20;
const BUFFER_BYTES: usize = 8192;

pub struct CsvRecord {
    pub line: u64,
    cells: StringRecord,
}

impl CsvRecord {
    /// Trimmed, and empty past the end of a short row.
    pub fn get_cell(&self, index: usize) -> &str {
        self.cells.get(index).unwrap_or_default().trim()
    }

    pub fn iter_cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim)
    }
}

/// Skips records whose cells are all empty. Callers must stop at the first error.
pub fn read_records(
    text: &str,
    delimiter: u8,
) -> impl Iterator<Item = Result<CsvRecord, CsvError>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(BUFFER_BYTES)
        .from_reader(text.as_bytes().take(0));
    let mut cells = StringRecord::new();
    std::iter::from_fn(move || {
        loop {
            // The reader sees the end of input after the limit, so it never buffers a larger row.
            reader.get_mut().set_limit((MAX_ROW_BYTES + BUFFER_BYTES) as u64);
            let start = reader.position().clone();
            let result = reader.read_record(&mut cells);
            let consumed =
                &text.as_bytes()[start.byte() as usize..reader.position().byte() as usize];
            // The reader's position is before the blank lines that it skips.
            let blank_line_count = consumed.iter().take_while(|&&byte| byte == b'\n').count();
            let line = start.line() + blank_line_count as u64;
            let has_unclosed_quote = || {
                cells.as_slice().contains('\n')
                    && consumed.iter().filter(|&&byte| byte == b'"').count() % 2 == 1
            };
            let cause = match result {
                _ if consumed.len() > MAX_ROW_BYTES => {
                    LineError::TooLong { mebibytes: MAX_ROW_MEBIBYTES }
                }
                Err(error) => LineError::Syntax(error),
                Ok(false) => return None,
                Ok(true) if has_unclosed_quote() => LineError::UnclosedQuote,
                Ok(true) if cells.as_slice().trim().is_empty() => continue,
                Ok(true) => return Some(Ok(CsvRecord { line, cells: cells.clone() })),
            };
            return Some(Err(CsvError::Line(line, cause)));
        }
    })
}
