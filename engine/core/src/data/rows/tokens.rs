//! A pass over JSON text before serde_json's, which would round a long integer, refuse the `NaN` that Python writes,
//! and build a row of any number of values.

use std::borrow::Cow;
use std::path::Path;

use serde_json::Value;

use super::file_name::format;
use super::limits::{MAX_ROW_VALUES, TOO_MANY};
use super::row::row_error;
use super::text::newlines;
use crate::Result;

/// The JSON in one cell.
pub fn parse(text: &str) -> Result<Value, String> {
    let text = prepare(text, 0).map_err(|_| TOO_MANY)?;
    serde_json::from_str(&text).map_err(|error| format!("this is not JSON: {error}"))
}

/// Rows one after another, or a list of them. Every line keeps its number.
pub(super) fn prepare_file<'a>(path: &Path, text: &'a str) -> Result<Cow<'a, str>> {
    let is_list = format(path) == "json" && text.trim_start().starts_with('[');
    prepare(text, usize::from(is_list)).map_err(|start| {
        row_error(path, 1 + newlines(&text.as_bytes()[..start]), &format!("{TOO_MANY}, or close its open bracket"))
    })
}

/// `row_depth` is the number of brackets around a row. The error is the start of a row with too many values.
fn prepare(text: &str, row_depth: usize) -> Result<Cow<'_, str>, usize> {
    let bytes = text.as_bytes();
    let mut prepared = String::new();
    let mut copied = 0;
    let mut depth = 0_usize;
    let mut row_start = 0;
    let mut values = 0;
    let mut start = 0;
    while let Some(&byte) = bytes.get(start) {
        let mut end = start + 1;
        if depth <= row_depth {
            row_start = start;
            values = 0;
        }
        match byte {
            b'[' | b'{' => {
                depth += 1;
                values += 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                end = string_end(bytes, end);
                let is_key = bytes[end..].trim_ascii_start().starts_with(b":");
                values += usize::from(!is_key);
            }
            _ if is_in_word(byte) => {
                end += bytes[end..].iter().take_while(|byte| is_in_word(**byte)).count();
                values += 1;
                if let Some(replacement) = replacement(&text[start..end]) {
                    prepared.extend([&text[copied..start], &replacement]);
                    copied = end;
                }
            }
            _ => {}
        }
        if values > MAX_ROW_VALUES {
            return Err(row_start);
        }
        start = end;
    }
    Ok(if copied == 0 { text.into() } else { (prepared + &text[copied..]).into() })
}

/// Just past the closing quote. A string that is left open ends with its line.
fn string_end(bytes: &[u8], mut position: usize) -> usize {
    while let Some(byte) = bytes.get(position) {
        match byte {
            b'"' | b'\n' => return position + 1,
            b'\\' => position += 2,
            _ => position += 1,
        }
    }
    bytes.len()
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

fn replacement(word: &str) -> Option<String> {
    let digits = word.strip_prefix('-').unwrap_or(word);
    let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let is_too_long = is_integer && word.parse::<i64>().is_err() && word.parse::<u64>().is_err();
    match word {
        "NaN" => Some("null".into()),
        _ => (is_too_long || digits == "Infinity").then(|| format!("\"{word}\"")),
    }
}
