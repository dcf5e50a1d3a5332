//! Read-only files below the folder that the plugin's `files` setting grants. Paths are relative to it, with `/`.
//!
//! Declare them with [`Info::needs_files`](crate::Info::needs_files).

use crate::{Failure, Result, imports};

/// Well below what the host hands over in one call.
const CHUNK_BYTES: u32 = 1 << 20;

/// The names in a folder, sorted. `"."` is the granted folder itself.
pub fn entries(path: &str) -> Result<Vec<String>> {
    imports::entries(path)
}

/// A file's size in bytes.
pub fn size(path: &str) -> Result<u64> {
    imports::size(path)
}

/// Up to `length` bytes of a file, from `offset` on.
pub fn read_at(path: &str, offset: u64, length: u32) -> Result<Vec<u8>> {
    imports::read(path, offset, length)
}

/// A whole file.
pub fn read(path: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size(path)?.try_into()?);
    loop {
        let chunk = read_at(path, bytes.len() as u64, CHUNK_BYTES)?;
        if chunk.is_empty() {
            return Ok(bytes);
        }
        bytes.extend(chunk);
    }
}

/// A whole file of UTF-8 text.
pub fn read_text(path: &str) -> Result<String> {
    String::from_utf8(read(path)?).map_err(|error| Failure::plugin(format!("{path} is not UTF-8 text: {error}")))
}
