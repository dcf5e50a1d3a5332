//! Reads a data file, a row at a time.
//!
//! A first pass keeps no row, so that a file past a limit is refused before it takes the memory.

pub(super) mod compressed;
mod file;
mod file_name;
pub(super) mod limits;
pub(super) mod nulls;
pub(super) mod row;
pub(super) mod text;
pub(super) mod tokens;
mod v1;

use std::path::Path;

use self::file::DataFile;
use self::file_name::codec;
use self::limits::Expansion;
use self::nulls::AllColumns;
use self::row::Sink;
use crate::Result;
use crate::config::TaskFormat;

/// The rows, each with the columns that it was written with.
#[cfg(feature = "train")]
pub(crate) fn read_rows(path: &Path) -> Result<Vec<row::Row>> {
    let mut rows = Vec::new();
    read_as_written(path, None, &mut |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

/// Gives `sink` the rows of a data set, which all have the same columns. A table's header must have the `required` one.
pub(crate) fn for_each_row(path: &Path, required: Option<&str>, format: TaskFormat, sink: Sink) -> Result<()> {
    if format == TaskFormat::V1 {
        // No such run began with a compressed file, but it may be evaluated on one.
        let read = if codec(path).is_some() { read_as_written } else { v1::read };
        return read(path, required, sink);
    }
    let file = DataFile::open(path)?;
    let mut columns = AllColumns::default();
    file.read(required, &mut |row| {
        columns.add(&row);
        Ok(())
    })?;
    columns.check_filling(path, Expansion::unpacked(file.size))?;
    file.read(required, &mut |mut row| {
        columns.fill(&mut row, required);
        sink(row)
    })
}

fn read_as_written(path: &Path, required: Option<&str>, sink: Sink) -> Result<()> {
    let file = DataFile::open(path)?;
    file.read(required, &mut |_| Ok(()))?;
    file.read(required, sink)
}
