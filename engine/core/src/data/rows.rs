//! Reads a data file into rows that remember where they stood.

use std::fs;
use std::path::Path;

use rollout_sandbox::printable;
use serde_json::{Map, Value};

use super::{json, parquet, table};
use crate::config::TaskFormat;
use crate::{Error, Result};

pub(super) const MAX_ROW_BYTES: usize = 16 << 20;
/// Well within what the JSON parsers of plugins take.
const MAX_NESTING: usize = 64;
pub(super) const TOO_LARGE: &str = "this row is larger than the limit of 16 MiB. Give plugins large inputs as `files`";
pub(super) const TOO_DEEP: &str = "this row nests lists and objects deeper than the limit of 64";

#[derive(Debug)]
pub(crate) struct Row {
    /// Counted from 1. Parquet has no lines, so there it counts rows.
    pub line: usize,
    /// The row's number in a JSON file, if an earlier row began on the same line.
    pub item: Option<usize>,
    pub columns: Map<String, Value>,
}

impl Row {
    pub(super) fn new(path: &Path, line: usize, item: Option<usize>, value: Value) -> Result<Self> {
        let bad = |problem| Err(error_at(path, line, item, problem));
        match (text_bytes(&value, MAX_NESTING), value) {
            (None, _) => bad(TOO_DEEP),
            (Some(bytes), _) if bytes > MAX_ROW_BYTES => bad(TOO_LARGE),
            (_, Value::Object(columns)) => Ok(Self { line, item, columns }),
            _ => bad(r#"this is not an object, such as {"prompt": "..."}"#),
        }
    }

    pub(crate) fn error(&self, path: &Path, problem: &str) -> Error {
        error_at(path, self.line, self.item, problem)
    }

    /// Gives a column the letter case in which it is asked for.
    pub(crate) fn respell(&mut self, names: &[&str]) {
        for name in names {
            if self.columns.contains_key(*name) {
                continue;
            }
            let found = self.columns.keys().find(|key| same_name(key, name) && !names.contains(&key.as_str())).cloned();
            if let Some(value) = found.and_then(|key| self.columns.shift_remove(&key)) {
                self.columns.insert((*name).to_owned(), value);
            }
        }
    }
}

pub(super) fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The size of a value's strings. `None` if it nests deeper than `depth`.
fn text_bytes(value: &Value, depth: usize) -> Option<usize> {
    match value {
        Value::String(text) => Some(text.len()),
        Value::Array(_) | Value::Object(_) if depth == 0 => None,
        Value::Array(items) => items.iter().map(|item| text_bytes(item, depth - 1)).sum(),
        Value::Object(fields) => fields.values().map(|field| text_bytes(field, depth - 1)).sum(),
        _ => Some(1),
    }
}

pub(crate) fn read_rows(path: &Path) -> Result<Vec<Row>> {
    read_rows_with(path, None, TaskFormat::default())
}

/// The file's ending gives its format. A table's header must have the `required` column.
pub(crate) fn read_rows_with(path: &Path, required: Option<&str>, _format: TaskFormat) -> Result<Vec<Row>> {
    match ending(path).as_str() {
        "parquet" => parquet::read(path),
        "csv" => table::read(path, &read_text(path)?, b',', required),
        "tsv" => table::read(path, &read_text(path)?, b'\t', required),
        "json" => json::read_document(path, &read_text(path)?),
        other @ ("xlsx" | "xls" | "ods" | "arrow" | "gz" | "zst" | "zip") => Err(Error::Input(format!(
            "cannot read {}: .{other} is not supported. Give a .jsonl, .json, .csv, .tsv or .parquet file",
            path.display()
        ))),
        _ => json::read_lines(path, &read_text(path)?),
    }
}

fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn read_text(path: &Path) -> Result<String> {
    let mut text = String::from_utf8(fs::read(path).map_err(Error::reading(path))?).map_err(|error| {
        let line = 1 + newlines(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        row_error(path, line, "this is not UTF-8 text; save the file as UTF-8")
    })?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

pub(super) fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

pub(crate) fn row_error(path: &Path, line: usize, problem: &str) -> Error {
    error_at(path, line, None, problem)
}

fn error_at(path: &Path, line: usize, item: Option<usize>, problem: &str) -> Error {
    let unit = if ending(path) == "parquet" { "row" } else { "line" };
    let item = item.map(|item| format!(", row {item}")).unwrap_or_default();
    Error::Input(format!("{}, {unit} {line}{item}: {}", path.display(), printable(problem)))
}
