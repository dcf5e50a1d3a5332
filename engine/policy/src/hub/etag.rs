//! An ETag names a file's blob in the cache. The hub's is a hash of the file; a mirror's need not be.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use sha1::Sha1;
use sha2::{Digest, Sha256};

#[derive(Debug)]
pub(super) struct Etag(String);

impl Etag {
    /// `None` unless it is safe as a file's name.
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim_start_matches("W/").trim_matches('"');
        super::is_plain_name(text).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_hash(&self) -> bool {
        [40, 64].contains(&self.0.len()) && self.0.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// Whether this is a hash, and not that of the file.
    pub fn rules_out(&self, path: &Path) -> io::Result<bool> {
        if !self.is_hash() {
            return Ok(false);
        }
        if self.0.len() == 64 {
            return Ok(!self.is_digest_of(Sha256::new(), path)?);
        }
        // Git hashes a header and then the file. Some mirrors hash the file alone.
        let git = Sha1::new_with_prefix(format!("blob {}\0", path.metadata()?.len()));
        Ok(!self.is_digest_of(git, path)? && !self.is_digest_of(Sha1::new(), path)?)
    }

    fn is_digest_of(&self, mut hasher: impl Digest + Write, path: &Path) -> io::Result<bool> {
        io::copy(&mut BufReader::with_capacity(1 << 20, File::open(path)?), &mut hasher)?;
        let digest: String = hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(digest.eq_ignore_ascii_case(&self.0))
    }
}
