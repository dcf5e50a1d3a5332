//! CSV and TSV. Cells stay text: a guess at their types would turn the answer `007` into `7`.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{Read, Take};
use std::path::Path;

use csv::{Reader, ReaderBuilder, StringRecord};
use serde_json::{Map, Value};

use super::rows::limits::{MAX_ROW_BYTES, MAX_ROW_VALUES, TOO_LARGE, TOO_MANY};
use super::rows::row::{Row, Sink, row_error, same_name};
use super::rows::text::newlines;
use crate::Result;

const TITLE: &str = "The first row must be the header: remove any title above it";

/// Gives the messages of a cell that holds a chat.
type ChatParser = fn(&str) -> Option<Value>;

/// `usual` is the separator that the file's extension suggests.
pub(super) fn read(
    path: &Path,
    text: &str,
    usual: u8,
    required: Option<&str>,
    chat: ChatParser,
    sink: Sink,
) -> Result<()> {
    let text = if text.contains("\r\n") { Cow::Owned(text.replace("\r\n", "\n")) } else { Cow::Borrowed(text) };
    let (separator, text) = declared_separator(&text).unwrap_or_else(|| (separator(&text, usual), &text));
    let mut reader = reader(text, separator);
    let mut record = StringRecord::new();
    let mut header = None::<Header>;
    let mut start = 0;
    let mut next_line = 1;
    loop {
        let unread = text[start..].trim_start_matches(['\n', '\r']);
        let row_start = text.len() - unread.len();
        let line = next_line + newlines(&text.as_bytes()[start..row_start]);
        let bad = |problem: String| row_error(path, line, &problem);
        // The reader stops just past the limit, however long the row is.
        reader.get_mut().set_limit((row_start - start + MAX_ROW_BYTES + 1) as u64);
        let found = reader.read_record(&mut record);
        let end = reader.position().byte() as usize;
        if end > row_start + MAX_ROW_BYTES {
            return Err(bad(format!("{TOO_LARGE}, or close its open quote")));
        }
        if !found.map_err(|error| bad(error.to_string()))? {
            return Ok(());
        }
        if record.len() > MAX_ROW_VALUES {
            return Err(bad(TOO_MANY.into()));
        }
        let written = &text[row_start..end];
        start = end;
        next_line = line + newlines(written.as_bytes());
        check_quotes(written, &record).map_err(bad)?;
        match &header {
            _ if record.iter().all(is_blank) => {}
            None => header = Some(Header::new(&record, line, required).map_err(bad)?),
            Some(header) => sink(Row::new(path, line, None, header.columns(&record, chat).map_err(bad)?.into())?)?,
        }
    }
}

fn reader(text: &str, separator: u8) -> Reader<Take<&[u8]>> {
    let limited = text.as_bytes().take(MAX_ROW_BYTES as u64);
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(limited)
}

/// The separator that a first line such as Excel's `sep=;` names, and the text from that line's end.
fn declared_separator(text: &str) -> Option<(u8, &str)> {
    let (first, rest) = text.split_at(text.find(['\n', '\r'])?);
    let unquoted: Vec<u8> = first.bytes().filter(|byte| *byte != b'"').take(1024).collect();
    let (word, [separator, padding @ ..]) = unquoted.split_at_checked(4)? else { return None };
    // A spreadsheet that saves the line again adds empty cells.
    let is_alone = padding.iter().all(|byte| byte == separator || b",; ".contains(byte));
    (word.eq_ignore_ascii_case(b"sep=") && !separator.is_ascii_alphanumeric() && is_alone).then_some((*separator, rest))
}

/// The one that cuts the header into the most names.
fn separator(text: &str, usual: u8) -> u8 {
    let header = text.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let names = |separator: &u8| reader(header, *separator).records().flatten().next().map_or(0, |names| names.len());
    // The last wins a tie.
    [b'|', b'\t', b';', b',', usual].into_iter().max_by_key(names).unwrap_or(usual)
}

/// The csv crate accepts any quoting, so an open quote would swallow the rows that follow.
fn check_quotes(mut written: &str, record: &StringRecord) -> Result<(), String> {
    for (number, cell) in (1..).zip(record) {
        let rest = match written.strip_prefix('"') {
            Some(inner) => inner.strip_prefix(&cell.replace('"', "\"\"")).and_then(|rest| rest.strip_prefix('"')),
            None => written.strip_prefix(cell),
        };
        let rest = rest.ok_or_else(|| {
            format!(
                "cell {number} starts with a quote that does not close at its end. Put the whole cell in quotes, and \
                 double each quote inside it"
            )
        })?;
        written = rest.get(1..).unwrap_or_default();
    }
    Ok(())
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

struct Header {
    line: usize,
    /// In lower case.
    names: Vec<String>,
}

impl Header {
    fn new(record: &StringRecord, line: usize, required: Option<&str>) -> Result<Self, String> {
        let mut names: Vec<String> = record.iter().map(|name| name.trim().to_lowercase()).collect();
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        if let Some(column) = required.filter(|column| !names.iter().any(|name| same_name(name, column))) {
            let fix = if column == "completion" { "rename a column" } else { "set `prompt_column`" };
            return Err(format!("there is no column {column:?} among {names:?}. {TITLE}, or {fix}"));
        }
        let mut seen = BTreeSet::new();
        match names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            Some(name) => Err(format!("the header has the column {name:?} twice. Rename one")),
            None => Ok(Self { line, names }),
        }
    }

    fn columns(&self, record: &StringRecord, chat: ChatParser) -> Result<Map<String, Value>, String> {
        let Self { line, names } = self;
        if record.len() < names.len() || !record.iter().skip(names.len()).all(is_blank) {
            return Err(format!(
                "the header on line {line} has {} cells, but this row has {}. Put a cell that holds the separator or a \
                 line break in quotes. {TITLE}",
                names.len(),
                record.len()
            ));
        }
        let mut columns = Map::with_capacity(names.len());
        for ((number, name), cell) in (1..).zip(names).zip(record) {
            if !name.is_empty() {
                columns.insert(name.clone(), value(name, cell, chat));
            // pandas writes its index first, with no name.
            } else if number > 1 && !is_blank(cell) {
                return Err(format!("cell {number} has no name in the header on line {line}. {TITLE}"));
            }
        }
        Ok(columns)
    }
}

/// An empty cell is a missing value, though an empty reply is a reply. A chat is written as JSON.
fn value(name: &str, cell: &str, chat: ChatParser) -> Value {
    if cell.is_empty() && name != "completion" {
        return Value::Null;
    }
    cell.starts_with('[').then(|| chat(cell)).flatten().unwrap_or_else(|| cell.into())
}
