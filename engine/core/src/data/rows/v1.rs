//! Rows as runs of format 1 read them. Such a run resumes only if its tasks hash as they did, so nothing here may
//! change.

use std::fs::{self, File};
use std::path::Path;

use serde_json::Value;

use super::file_name::extension;
use super::row::Sink;
use super::text::decode;
use crate::data::{json, parquet, table};
use crate::{Error, Result};

pub(super) fn read(path: &Path, required: Option<&str>, sink: Sink) -> Result<()> {
    let text = || decode(path, fs::read(path).map_err(Error::reading(path))?);
    let chat = |cell: &str| serde_json::from_str::<Value>(cell).ok().filter(|list| list[0]["role"].is_string());
    match extension(path).as_str() {
        #[cfg(feature = "parquet")]
        "parquet" => parquet::catching_panics(path, || read_parquet(path, sink)),
        #[cfg(not(feature = "parquet"))]
        "parquet" => parquet::read(path, &File::open(path).map_err(Error::reading(path))?, 0, sink),
        "csv" => table::read(path, &text()?, b',', required, chat, sink),
        "tsv" => table::read(path, &text()?, b'\t', required, chat, sink),
        "json" => json::read_document(path, &text()?, sink),
        _ => json::read_lines(path, &text()?, sink),
    }
}

#[cfg(feature = "parquet")]
fn read_parquet(path: &Path, sink: Sink) -> Result<()> {
    use ::parquet::errors::ParquetError;
    use ::parquet::file::reader::{FileReader, SerializedFileReader};

    use super::row::Row;

    let bad = |error: ParquetError| parquet::unreadable(path, &error.to_string());
    let reader = SerializedFileReader::new(File::open(path).map_err(Error::reading(path))?).map_err(bad)?;
    let mut records = (1..).zip(reader.get_row_iter(None).map_err(bad)?);
    records.try_for_each(|(number, record)| sink(Row::new(path, number, None, record.map_err(bad)?.to_json_value())?))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config::TaskFormat;
    use crate::data::for_each_row;

    fn first_row_of(path: &Path) -> Value {
        let mut rows = Vec::new();
        let mut keep = |row| {
            rows.push(row);
            Ok(())
        };
        for_each_row(path, None, TaskFormat::V1, &mut keep).unwrap();
        rows.remove(0).columns.into()
    }

    fn first_row(name: &str) -> Value {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/data").join(name);
        first_row_of(&path)
    }

    #[test]
    fn parquet_keeps_its_encoded_json_and_its_null_keys() {
        assert_eq!(first_row("mixed.parquet")["answer"], r#""Paris""#);
        assert_eq!(first_row("parquet-null-keys.parquet")["prompt"][0].get("tool_calls"), Some(&Value::Null));
    }

    #[test]
    fn json_is_neither_filled_nor_tidied_and_long_integers_are_rounded() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let first = r#"{"prompt": [{"role": "user", "name": null}], "n": 100000000000000000001}"#;
        fs::write(&file, format!("{first}\n{{\"other\": 1}}")).unwrap();
        let row = first_row_of(file.path());
        assert_eq!(row, json!({"prompt": [{"role": "user", "name": null}], "n": 1e20}));
    }
}
