//! The rows that a plugin is tried on.

use std::path::{Path, PathBuf};

use crate::data::{Row, read_rows};
use crate::types::JsonObject;
use crate::{Error, Result};

/// A row of a file, to try a [`Plugin`](crate::Plugin) on.
#[derive(Debug)]
pub struct Case {
    pub(super) path: PathBuf,
    pub(super) row: Row,
}

impl Case {
    /// Reads a file in any of the formats of `data`. Each row keeps only the columns that it was written with.
    pub fn read_all(path: impl AsRef<Path>) -> Result<Vec<Self>> {
        let path = path.as_ref();
        Ok(read_rows(path)?.into_iter().map(|row| Self { path: path.to_owned(), row }).collect())
    }

    /// Its line in the file, counted from 1.
    pub fn line(&self) -> usize {
        self.row.line
    }

    /// The row as it was written.
    pub fn columns(&self) -> &JsonObject {
        &self.row.columns
    }

    /// Take out the columns that are your own, such as an expected score, so that the plugin does not see them.
    pub fn columns_mut(&mut self) -> &mut JsonObject {
        &mut self.row.columns
    }

    /// An input error that names the file and the line.
    pub fn error(&self, problem: &str) -> Error {
        self.row.error(&self.path, problem)
    }
}
