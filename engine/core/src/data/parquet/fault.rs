//! Why a Parquet file cannot be read.

use std::path::Path;

use parquet::errors::ParquetError;

use crate::Error;
use crate::data::rows::row::row_error;

pub(super) enum Fault {
    Unreadable(String),
    /// A limit that was passed, or a value that JSON cannot hold.
    InRow(String),
}

impl Fault {
    pub fn damaged(cause: &str) -> Self {
        Self::Unreadable(format!("it is damaged ({cause})"))
    }

    pub fn at(self, path: &Path, row: usize) -> Error {
        match self {
            Self::Unreadable(cause) => unreadable(path, &cause),
            Self::InRow(problem) => row_error(path, row, &problem),
        }
    }
}

impl From<ParquetError> for Fault {
    fn from(error: ParquetError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

pub(crate) fn unreadable(path: &Path, cause: &str) -> Error {
    Error::bad_data(format!(
        "cannot read {} as Parquet: {}. Write it again with snappy, zstd or gzip, or as JSONL",
        path.display(),
        rollout_sandbox::printable(cause)
    ))
    .with_path(path)
}
