//! JSONL, and JSON files that hold a list of rows.

use std::path::Path;

use serde_json::{Deserializer, Value};

use super::rows::limits::{MAX_ROW_BYTES, TOO_DEEP, TOO_LARGE};
use super::rows::row::{Row, Sink, row_error};
use super::rows::text::{lines, newlines};
use crate::Result;

const LINES: &str = "JSONL has one object such as {\"prompt\": \"...\"} on each line, and the name of a file in \
    another format must end in .json, .csv, .tsv or .parquet";

/// One object on each line that is not blank.
pub(super) fn read_lines(path: &Path, text: &str, sink: Sink) -> Result<()> {
    for (line, text) in (1..).zip(lines(text)).filter(|(_, text)| !text.trim().is_empty()) {
        if text.len() > MAX_ROW_BYTES {
            return Err(row_error(path, line, TOO_LARGE));
        }
        let bad = |error| row_error(path, line, &format!("{}; {LINES}", cause(&error)));
        sink(Row::new(path, line, None, serde_json::from_str(text).map_err(bad)?)?)?;
    }
    Ok(())
}

/// A list of objects, or objects one after another, as `datasets` writes them to `.json`.
///
/// The list is taken apart here, so that each row knows its line.
pub(super) fn read_document(path: &Path, text: &str, sink: Sink) -> Result<()> {
    let mut cursor = Cursor { rest: text.as_bytes(), line: 1 };
    let is_list = cursor.take(b'[');
    let mut count = 0;
    let mut last_line = None;
    while if is_list { !cursor.take(b']') } else { !cursor.is_at_end() } {
        if is_list && count > 0 && !cursor.take(b',') {
            return Err(row_error(path, cursor.line, "expected `,` or `]` after a row"));
        }
        if cursor.is_at_end() {
            return Err(row_error(path, cursor.line, "the file ends before its list does"));
        }
        if is_list && cursor.take(b']') {
            return Err(row_error(path, cursor.line, "JSON allows no comma after the last row. Remove it"));
        }
        let line = cursor.line;
        let window = &cursor.rest[..cursor.rest.len().min(MAX_ROW_BYTES)];
        let mut values = Deserializer::from_slice(window).into_iter::<Value>();
        let value = values.next().unwrap_or(Ok(Value::Null)).map_err(|error| {
            if error.is_eof() && window.len() < cursor.rest.len() {
                return row_error(path, line, TOO_LARGE);
            }
            row_error(path, line + error.line().saturating_sub(1), &format!("this is not JSON: {}", cause(&error)))
        })?;
        cursor.advance(values.byte_offset());
        count += 1;
        let item = (last_line == Some(line)).then_some(count);
        last_line = Some(line);
        sink(Row::new(path, line, item, value)?)?;
    }
    if !cursor.is_at_end() {
        return Err(row_error(path, cursor.line, "there is more after the list of rows"));
    }
    Ok(())
}

struct Cursor<'a> {
    rest: &'a [u8],
    line: usize,
}

impl Cursor<'_> {
    fn advance(&mut self, bytes: usize) {
        self.line += newlines(&self.rest[..bytes]);
        self.rest = &self.rest[bytes..];
    }

    /// Passes over white space first.
    fn is_at_end(&mut self) -> bool {
        self.advance(self.rest.len() - self.rest.trim_ascii_start().len());
        self.rest.is_empty()
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = !self.is_at_end() && self.rest[0] == byte;
        self.advance(usize::from(found));
        found
    }
}

/// Without serde's line, which counts from the row's start.
fn cause(error: &serde_json::Error) -> String {
    match error.to_string() {
        message if message.starts_with("recursion limit") => TOO_DEEP.to_owned(),
        message => message.replace(&format!(" line {} ", error.line()), " "),
    }
}
