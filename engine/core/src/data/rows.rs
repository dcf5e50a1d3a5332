//! Reads a data file into rows that remember where they stood.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::{Map, Value};

use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Row {
    /// Counted from 1.
    pub line: usize,
    pub columns: Map<String, Value>,
}

/// Reads JSONL: one object on each line that is not blank.
pub(crate) fn read_rows(path: &Path) -> Result<Vec<Row>> {
    let file = File::open(path).map_err(Error::reading(path))?;
    let mut rows = Vec::new();
    for (line, bytes) in (1..).zip(BufReader::new(file).split(b'\n')) {
        let bytes = bytes.map_err(Error::reading(path))?;
        let bad = |problem: &str| row_error(path, line, problem);
        let text = str::from_utf8(&bytes).map_err(|_| bad("this is not UTF-8 text; save the file as UTF-8 JSONL"))?;
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            continue;
        }
        match serde_json::from_str(text) {
            Ok(Value::Object(columns)) => rows.push(Row { line, columns }),
            Ok(_) => return Err(bad(&format!("this is not an object; {EXPECTED}"))),
            Err(error) => return Err(bad(&format!("{}; {EXPECTED}", error.to_string().replace(" line 1 ", " ")))),
        }
    }
    Ok(rows)
}

const EXPECTED: &str = r#"the file must be JSONL, with one object such as {"prompt": "..."} on each line"#;

pub(crate) fn row_error(path: &Path, line: usize, problem: &str) -> Error {
    Error::Input(format!("{}, line {line}: {problem}", path.display()))
}
