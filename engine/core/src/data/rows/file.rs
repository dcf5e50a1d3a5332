//! A data file that is open, and can give its rows more than once.

use std::borrow::Cow;
use std::fs::{self, File};
use std::path::Path;

use serde_json::Value;

use super::compressed::Codec;
use super::file_name::{codec, extension, format};
use super::limits::{Expansion, Size};
use super::row::Sink;
use super::text::decode;
use super::{nulls, tokens};
use crate::data::{json, parquet, table};
use crate::{Error, Result};

pub(super) struct DataFile<'a> {
    path: &'a Path,
    /// In bytes, as it is on the disk.
    pub size: usize,
    content: Content,
}

enum Content {
    Parquet(File),
    Table { text: String, separator: u8 },
    JsonDocument(String),
    JsonLines(String),
}

impl<'a> DataFile<'a> {
    /// The file's extension gives its format.
    pub fn open(path: &'a Path) -> Result<Self> {
        if extension(path) == "parquet" {
            let file = File::open(path).map_err(Error::reading(path))?;
            let size = file.metadata().map_err(Error::reading(path))?.len() as usize;
            return Ok(Self { path, size, content: Content::Parquet(file) });
        }
        let format = format(path);
        if ["xlsx", "xls", "ods", "arrow", "parquet", "tar", "zip", "bz2", "xz"].contains(&format.as_str()) {
            let name = if codec(path).is_some() { format!("{format}.{}", extension(path)) } else { format };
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
        let content = match format.as_str() {
            "csv" => Content::Table { text, separator: b',' },
            "tsv" => Content::Table { text, separator: b'\t' },
            "json" => Content::JsonDocument(prepare_json(path, text)?),
            _ => Content::JsonLines(prepare_json(path, text)?),
        };
        Ok(Self { path, size, content })
    }

    /// Gives `sink` each row, with the columns that it was written with. A table's header must have the `required` one.
    pub fn read(&self, required: Option<&str>, sink: Sink) -> Result<()> {
        let path = self.path;
        let mut expansion = Expansion::rows(self.size);
        let sink: Sink = &mut |mut row| {
            expansion.add(Size::of_object(&row.columns).in_memory()).map_err(|problem| row.error(path, &problem))?;
            row.columns.values_mut().for_each(nulls::tidy_chat);
            sink(row)
        };
        match &self.content {
            Content::Parquet(file) => parquet::read(path, file, self.size, sink),
            Content::Table { text, separator } => table::read(path, text, *separator, required, chat_in_cell, sink),
            Content::JsonDocument(text) => json::read_document(path, text, sink),
            Content::JsonLines(text) => json::read_lines(path, text, sink),
        }
    }
}

fn prepare_json(path: &Path, text: String) -> Result<String> {
    match tokens::prepare_file(path, &text)? {
        Cow::Owned(prepared) => Ok(prepared),
        Cow::Borrowed(_) => Ok(text),
    }
}

fn chat_in_cell(cell: &str) -> Option<Value> {
    tokens::parse(cell).ok().filter(|list| nulls::is_message(&list[0]))
}

fn decompress(path: &Path, codec: Codec, bytes: &[u8]) -> Result<Vec<u8>> {
    let unreadable =
        |cause: String| Error::bad_data(format!("cannot decompress {}: {cause}", path.display())).with_path(path);
    let limit = Expansion::unpacked(bytes.len());
    let text = codec.decompress(bytes, limit.left()).map_err(|error| unreadable(error.to_string()))?;
    text.ok_or_else(|| unreadable(limit.exceeded()))
}
