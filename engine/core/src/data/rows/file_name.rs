//! What a file's name says of its content.

use std::path::Path;

use super::compressed::Codec;

pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(super) fn codec(path: &Path) -> Option<Codec> {
    match extension(path).as_str() {
        "gz" => Some(Codec::Gzip),
        "zst" => Some(Codec::Zstd),
        _ => None,
    }
}

/// The extension before that of any compression.
pub(super) fn format(path: &Path) -> String {
    if codec(path).is_some() { extension(&path.with_extension("")) } else { extension(path) }
}
