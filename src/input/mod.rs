//! Input files: [`read_text`] reads and decodes each one, and [`parse_yaml`] parses all YAML.

mod yaml;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use yaml::{describe_yaml_error, parse_yaml};

use crate::format::sanitize_text;

const MAX_FILE_MEBIBYTES: u64 = 64;
const MAX_MESSAGE_BYTES: usize = 2048;

/// An error in a file. `problem` is one printable line that starts with the field or the line
/// number, where there is one.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", sanitize_text(&file.to_string_lossy(), MAX_MESSAGE_BYTES))]
pub struct FileError {
    pub file: PathBuf,
    pub problem: String,
}

impl FileError {
    pub fn new(file: &Path, problem: impl Display) -> Self {
        Self { file: file.into(), problem: sanitize_text(&problem.to_string(), MAX_MESSAGE_BYTES) }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file exceeds the limit of {MAX_FILE_MEBIBYTES} MiB")]
    TooLarge,
    #[error("line {line}: \"{excerpt}\" is not {encoding} text; save the file as UTF-8")]
    Encoding { line: usize, excerpt: String, encoding: &'static str },
}

/// Reads a text file and parses it, naming the file in any error.
pub fn parse_file<T, E: Display>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, FileError> {
    let text = read_text(File::open(path)).map_err(|error| FileError::new(path, error))?;
    parse(&text).map_err(|error| FileError::new(path, error))
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Every line ending becomes `\n`.
pub fn read_text(input: io::Result<impl Read>) -> Result<String, TextError> {
    let max_bytes = MAX_FILE_MEBIBYTES << 20;
    let mut bytes = Vec::new();
    let byte_count = input.and_then(|input| input.take(max_bytes + 1).read_to_end(&mut bytes));
    if byte_count? as u64 > max_bytes {
        return Err(TextError::TooLarge);
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let invalid_character = if is_malformed { char::REPLACEMENT_CHARACTER } else { '\0' };
    if let Some(offset) = text.find(invalid_character) {
        let (prefix, rest) = text.split_at(offset);
        let line_prefix = prefix.rsplit(['\r', '\n']).next().unwrap_or_default();
        let context_start = line_prefix.ceil_char_boundary(line_prefix.len().saturating_sub(40));
        let (context, invalid) =
            (&line_prefix[context_start..], &rest[..invalid_character.len_utf8()]);
        return Err(TextError::Encoding {
            line: normalize_line_endings(prefix).matches('\n').count() + 1,
            excerpt: format!("{}{}", context.escape_debug(), invalid.escape_debug()),
            encoding: encoding.name(),
        });
    }
    Ok(normalize_line_endings(&text))
}

fn normalize_line_endings(text: &str) -> String {
    match text.contains('\r') {
        true => text.replace("\r\n", "\n").replace('\r', "\n"),
        false => text.into(),
    }
}
