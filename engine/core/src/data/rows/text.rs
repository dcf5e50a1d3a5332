//! From a file's bytes to text, without byte order marks.

use std::path::Path;

use super::row::row_error;
use crate::Result;

pub(super) fn decode(path: &Path, bytes: Vec<u8>) -> Result<String> {
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let line = 1 + newlines(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        row_error(path, line, "this is not UTF-8 text; save the file as UTF-8")
    })?;
    text.drain(..text.len() - without_bom(&text).len());
    Ok(text)
}

pub(crate) fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

/// Files that were joined have a BOM where each began.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(without_bom)
}

fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
