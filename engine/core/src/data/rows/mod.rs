//! Reads a data file into rows.

pub(super) mod compressed;
mod file_name;
pub(super) mod limits;
pub(super) mod nulls;
pub(super) mod row;
pub(super) mod text;
pub(super) mod tokens;
mod v1;

use std::fs::{self, File};
use std::path::Path;

use serde_json::Value;

use self::compressed::Codec;
use self::file_name::{codec, extension, format};
use self::limits::Expansion;
use self::row::{Row, Sink};
use self::text::decode;
use super::{json, parquet, table};
use crate::config::TaskFormat;
use crate::{Error, Result};

/// The rows, each with the columns that it was written with.
#[cfg(feature = "train")]
pub(crate) fn read_rows(path: &Path) -> Result<Vec<Row>> {
    Ok(read(path, None)?.0)
}

/// The rows of a data set, which all have the same columns. A table's header must have the `required` one.
pub(crate) fn read_rows_with(path: &Path, required: Option<&str>, format: TaskFormat) -> Result<Vec<Row>> {
    if format == TaskFormat::V1 {
        // No such run began with a compressed file, but it may be evaluated on one.
        return if codec(path).is_some() { Ok(read(path, required)?.0) } else { v1::read(path, required) };
    }
    let (mut rows, file_bytes) = read(path, required)?;
    nulls::fill_columns(path, &mut rows, required, Expansion::unpacked(file_bytes))?;
    Ok(rows)
}

/// The file's extension gives its format. Gives the file's size too.
fn read(path: &Path, required: Option<&str>) -> Result<(Vec<Row>, usize)> {
    if extension(path) == "parquet" {
        let file = File::open(path).map_err(Error::reading(path))?;
        let size = file.metadata().map_err(Error::reading(path))?.len() as usize;
        let reader = |sink: Sink| parquet::read(path, &file, size, sink);
        return Ok((check_then_collect(path, size, &reader)?, size));
    }
    let is_compressed = codec(path).is_some();
    let format = format(path);
    if ["xlsx", "xls", "ods", "arrow", "parquet", "tar", "zip", "bz2", "xz"].contains(&format.as_str()) {
        let name = if is_compressed { format!("{format}.{}", extension(path)) } else { format };
        return Err(Error::bad_data(format!(
            "cannot read {}: .{name} is not supported. Give a .parquet file, or a .jsonl, .json, .csv or .tsv file, \
             which may be compressed as .gz or .zst",
            path.display()
        ))
        .with_path(path));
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
    let unreadable =
        |cause: String| Error::bad_data(format!("cannot decompress {}: {cause}", path.display())).with_path(path);
    let limit = Expansion::unpacked(bytes.len());
    let text = codec.decompress(bytes, limit.left()).map_err(|error| unreadable(error.to_string()))?;
    text.ok_or_else(|| unreadable(limit.exceeded()))
}
