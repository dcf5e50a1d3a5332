//! Stands in for the Parquet reader in a build without it.

use std::fs::File;
use std::path::Path;

use super::rows::row::Sink;
use crate::{Error, Result};

pub(super) fn read(path: &Path, _file: &File, _file_bytes: usize, _sink: Sink) -> Result<()> {
    Err(Error::bad_data(format!(
        "this build cannot read {}: Parquet needs rollout-engine's `parquet` feature",
        path.display()
    ))
    .with_path(path))
}
