//! Arrival rates from a CSV.

use std::path::Path;

use anyhow::{anyhow, bail};

use super::Samples;
use crate::input::{FileError, parse_file};
use crate::simulate::{CsvFormat, CsvTable};

/// The years 2009 to 2064.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 40_000.0..60_000.0;

/// Returns one series for each of `sources`, from `columns` if given, and whether UTC was assumed
/// for any time.
pub fn read_csv(
    path: &Path,
    sources: &[&str],
    columns: &[String],
    format: &CsvFormat,
) -> Result<(Vec<Samples>, bool), FileError> {
    parse_file(path, |text| {
        let table = CsvTable::parse(text)?;
        let hint = format!("give --column NAME once for each of the sources {sources:?}");
        let indices: Result<Vec<_>, _> = match (sources, columns) {
            ([only], []) => {
                table.find_column(only).or_else(|_| table.find_value_column()).map(|c| vec![c])
            }
            (_, []) => sources.iter().map(|source| table.find_column(source)).collect(),
            _ if columns.len() == sources.len() => {
                columns.iter().map(|column| table.find_column(column)).collect()
            }
            _ => bail!("{} columns are named for {} sources; {hint}", columns.len(), sources.len()),
        };
        let indices = indices.map_err(|error| anyhow!("{error}; {hint}"))?;
        let rows = table.read_rows(&indices, sources, format)?;
        if let [first, .., last] = &rows[..]
            && SPREADSHEET_DAYS.contains(&first.time)
            && last.time - first.time <= 366.0
        {
            bail!(
                "line {}: the time {} looks like a spreadsheet's count of days; format the column as dates",
                first.line,
                first.time
            );
        }
        let series = |s: usize| rows.iter().filter_map(|r| Some((r.time, r.values[s]?))).collect();
        Ok(((0..sources.len()).map(series).collect(), rows.iter().any(|row| row.zone_assumed)))
    })
}
