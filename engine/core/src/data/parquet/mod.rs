//! Parquet, row by row. Lists, structs and maps become those of JSON.
//!
//! The parquet crate reads the footer and decodes values. Its own row reader is not used: it builds a whole row before
//! anything can be measured, and knows neither JSON columns nor times.

mod column;
mod fault;
mod levels;
mod pages;
mod record;
mod scalar;
mod schema;

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use parquet::file::metadata::ParquetMetaDataReader;

use self::column::Column;
pub(super) use self::fault::unreadable;
use self::pages::Budget;
use self::record::Records;
use super::rows::row::{Row, Sink};
use crate::{Error, Result};

pub(super) fn read(path: &Path, file: &File, file_bytes: usize, sink: Sink) -> Result<()> {
    let file = Arc::new(file.try_clone().map_err(Error::reading(path))?);
    catching_panics(path, || {
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&*file);
        let metadata = metadata.map_err(|error| unreadable(path, &error.to_string()))?;
        let fields = schema::fields(metadata.file_metadata().schema_descr()).map_err(|fault| fault.at(path, 1))?;
        let mut budget = Budget::new(file_bytes);
        let mut number = 1;
        for group in metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
            let columns = group.columns().iter().map(|chunk| Column::open(&file, chunk)).collect::<Result<_, _>>();
            let mut records = Records::new(columns.map_err(|fault| fault.at(path, number))?, &mut budget);
            for _ in 0..group.num_rows() {
                let mut columns = records.read(&fields).map_err(|fault| fault.at(path, number))?;
                // pandas' index, where it has no name.
                columns.shift_remove("__index_level_0__");
                sink(Row::new(path, number, None, columns.into())?)?;
                number += 1;
            }
            records.finish().map_err(|fault| fault.at(path, number))?;
        }
        Ok(())
    })
}

/// The crate's decoders panic on some damage.
pub(super) fn catching_panics(path: &Path, read: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(unreadable(path, "it is damaged")))
}
