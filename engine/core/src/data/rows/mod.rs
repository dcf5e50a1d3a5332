//! Reads a data file into rows that remember where they stood.

pub(super) mod compressed;
pub(super) mod limits;
mod nulls;
pub(super) mod tokens;
mod v1;

use std::fs::{self, File};
use std::path::Path;

use rollout_sandbox::printable;
use serde_json::{Map, Value};

use self::compressed::Codec;
use self::limits::{Expansion, MAX_NESTING, MAX_ROW_BYTES, TOO_DEEP, TOO_LARGE};
pub(super) use self::nulls::remove_nulls;
use super::{json, parquet, table};
use crate::config::TaskFormat;
use crate::{Error, Result};

/// Takes each row as it is read.
pub(super) type Sink<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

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

/// The rows, each with the columns that it was written with.
pub(crate) fn read_rows(path: &Path) -> Result<Vec<Row>> {
    Ok(read(path, None)?.0)
}

/// The rows of a data set, which all have the same columns. A table's header must have the `required` one.
pub(crate) fn read_rows_with(path: &Path, required: Option<&str>, format: TaskFormat) -> Result<Vec<Row>> {
    if format == TaskFormat::V1 {
        return v1::read(path, required);
    }
    let (mut rows, file_bytes) = read(path, required)?;
    nulls::fill_columns(path, &mut rows, required, Expansion::unpacked(file_bytes))?;
    Ok(rows)
}

/// The file's ending gives its format. Gives the file's size too.
fn read(path: &Path, required: Option<&str>) -> Result<(Vec<Row>, usize)> {
    if ending(path) == "parquet" {
        let file = File::open(path).map_err(Error::reading(path))?;
        let size = file.metadata().map_err(Error::reading(path))?.len() as usize;
        let reader = |sink: Sink| parquet::read(path, &file, size, sink);
        return Ok((check_then_collect(path, size, &reader)?, size));
    }
    let is_compressed = codec(path).is_some();
    let format = format(path);
    if ["xlsx", "xls", "ods", "arrow", "parquet", "tar", "zip", "bz2", "xz"].contains(&format.as_str()) {
        let name = if is_compressed { format!("{format}.{}", ending(path)) } else { format };
        return Err(Error::Input(format!(
            "cannot read {}: .{name} is not supported. Give a .parquet file, or a .jsonl, .json, .csv or .tsv file, \
             which may be compressed as .gz or .zst",
            path.display()
        )));
    }
    let bytes = fs::read(path).map_err(Error::reading(path))?;
    let size = bytes.len();
    let text = match codec(path) {
        Some(codec) => decode(path, decompress(path, codec, &bytes)?)?,
        None => decode(path, bytes)?,
    };
    let reader = |sink: Sink| match format.as_str() {
        "csv" => table::read(path, &text, b',', required, chat_in_cell, sink),
        "tsv" => table::read(path, &text, b'\t', required, chat_in_cell, sink),
        "json" => json::read_document(path, &tokens::prepare_file(path, &text)?, sink),
        _ => json::read_lines(path, &tokens::prepare_file(path, &text)?, sink),
    };
    let rows = if is_compressed { check_then_collect(path, size, &reader)? } else { collect(path, size, &reader)? };
    Ok((rows, size))
}

fn chat_in_cell(cell: &str) -> Option<Value> {
    tokens::parse(cell).ok().filter(|list| nulls::is_message(&list[0]))
}

type Reader<'a> = &'a dyn Fn(Sink) -> Result<()>;

/// A first pass keeps no row, so that a file past the limit is refused before it takes the memory.
fn check_then_collect(path: &Path, file_bytes: usize, reader: Reader) -> Result<Vec<Row>> {
    within_limit(path, file_bytes, reader, drop)?;
    collect(path, file_bytes, reader)
}

fn collect(path: &Path, file_bytes: usize, reader: Reader) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    within_limit(path, file_bytes, reader, |mut row| {
        row.columns.values_mut().for_each(nulls::tidy_chat);
        rows.push(row);
    })?;
    Ok(rows)
}

fn within_limit(path: &Path, file_bytes: usize, reader: Reader, mut take: impl FnMut(Row)) -> Result<()> {
    let mut expansion = Expansion::rows(file_bytes);
    reader(&mut |row| {
        expansion
            .add(limits::Size::of_object(&row.columns).in_memory())
            .map_err(|problem| row.error(path, &problem))?;
        take(row);
        Ok(())
    })
}

fn decompress(path: &Path, codec: Codec, bytes: &[u8]) -> Result<Vec<u8>> {
    let unreadable = |cause: String| Error::Input(format!("cannot decompress {}: {cause}", path.display()));
    let limit = Expansion::unpacked(bytes.len());
    let text = codec.decompress(bytes, limit.left()).map_err(|error| unreadable(error.to_string()))?;
    text.ok_or_else(|| unreadable(limit.exceeded()))
}

fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn codec(path: &Path) -> Option<Codec> {
    match ending(path).as_str() {
        "gz" => Some(Codec::Gzip),
        "zst" => Some(Codec::Zstd),
        _ => None,
    }
}

/// The ending before that of any compression.
fn format(path: &Path) -> String {
    if codec(path).is_some() { ending(&path.with_extension("")) } else { ending(path) }
}

fn decode(path: &Path, bytes: Vec<u8>) -> Result<String> {
    let mut text = String::from_utf8(bytes).map_err(|error| {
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
