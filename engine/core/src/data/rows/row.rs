//! A row of a data file, which remembers where it stood.

use std::path::Path;

use rollout_sandbox::printable;
use serde_json::{Map, Value};

use super::file_name::extension;
use super::limits::{MAX_NESTING, MAX_ROW_BYTES, TOO_DEEP, TOO_LARGE};
use crate::{Error, Result};

/// Takes each row as it is read.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

#[derive(Debug)]
pub(crate) struct Row {
    /// Counted from 1. Parquet has no lines, so there it counts rows.
    pub line: usize,
    /// The row's number in a JSON file, if an earlier row began on the same line.
    pub item: Option<usize>,
    pub columns: Map<String, Value>,
}

impl Row {
    pub(crate) fn new(path: &Path, line: usize, item: Option<usize>, value: Value) -> Result<Self> {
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
    pub(crate) fn match_case(&mut self, names: &[&str]) {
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

pub(crate) fn same_name(a: &str, b: &str) -> bool {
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

pub(crate) fn row_error(path: &Path, line: usize, problem: &str) -> Error {
    error_at(path, line, None, problem)
}

fn error_at(path: &Path, line: usize, item: Option<usize>, problem: &str) -> Error {
    let unit = if extension(path) == "parquet" { "row" } else { "line" };
    let item = item.map(|item| format!(", row {item}")).unwrap_or_default();
    Error::bad_data(format!("{}, {unit} {line}{item}: {}", path.display(), printable(problem))).with_path(path)
}
