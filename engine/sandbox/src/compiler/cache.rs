//! Compiled components on disk, as files that can be mapped.
//!
//! wasmtime's own cache unpacks and copies its entries, which takes over 100 ms for JavaScript and Python.
//! An entry here is the code and then a CRC-32. That finds damage, but not forgery: like wasmtime's, this cache
//! trusts the user's cache folder, and what it holds runs as native code.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use wasmtime::Engine;

/// Past this, the entries that were used longest ago are deleted.
const MAX_BYTES: u64 = 1 << 30;
/// Small enough to stay in the processor's cache between being read and being summed.
const READ_BYTES: usize = 128 << 10;

/// The cache only saves time, so no fault in it is an error.
pub(super) struct Cache {
    folder: Option<PathBuf>,
    /// Stands for the compiler's version and settings, and the processor.
    compiler: u64,
    max_bytes: u64,
}

/// A file that was just written, or found whole.
pub(super) struct Entry(PathBuf);

impl Entry {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Cache {
    pub fn of_user(engine: &Engine) -> Self {
        let mut compiler = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        let folder = dirs::cache_dir().map(|all| all.join("rollout-engine/compiled"));
        Self { folder, compiler: compiler.finish(), max_bytes: MAX_BYTES }
    }

    pub fn find(&self, sha256: &str) -> Option<Entry> {
        let path = self.folder.as_ref()?.join(self.name(sha256));
        let file = File::open(&path).ok()?;
        if !self.is_whole(sha256, &file).ok()? {
            return None;
        }
        let _ = file.set_modified(SystemTime::now());
        Some(Entry(path))
    }

    pub fn store(&self, sha256: &str, code: &[u8]) -> Option<Entry> {
        let folder = self.folder.as_ref()?;
        fs::create_dir_all(folder).ok()?;
        let mut checksum = self.start_checksum(sha256);
        checksum.update(code);
        let mut file = tempfile::NamedTempFile::new_in(folder).ok()?;
        file.write_all(code).ok()?;
        file.write_all(&checksum.finalize().to_le_bytes()).ok()?;
        let path = folder.join(self.name(sha256));
        file.persist(&path).ok()?;
        let _ = self.evict(folder, &path);
        Some(Entry(path))
    }

    fn name(&self, sha256: &str) -> String {
        format!("{sha256}-{:016x}", self.compiler)
    }

    /// It covers the name, so that one component's code cannot pass for another's.
    fn start_checksum(&self, sha256: &str) -> crc32fast::Hasher {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(self.name(sha256).as_bytes());
        checksum
    }

    fn is_whole(&self, sha256: &str, mut file: &File) -> io::Result<bool> {
        let mut stored = [0; 4];
        let code_bytes = file.metadata()?.len().saturating_sub(stored.len() as u64);
        let mut code = BufReader::with_capacity(READ_BYTES, file.take(code_bytes));
        let mut checksum = self.start_checksum(sha256);
        while !code.fill_buf()?.is_empty() {
            checksum.update(code.buffer());
            code.consume(code.buffer().len());
        }
        file.read_exact(&mut stored)?;
        Ok(checksum.finalize() == u32::from_le_bytes(stored))
    }

    fn evict(&self, folder: &Path, spared: &Path) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
        entries.sort();
        let mut total = 0;
        for (_, size, entry) in entries.into_iter().rev() {
            total += size;
            if total > self.max_bytes && entry != spared {
                fs::remove_file(entry)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache_in(folder: &Path) -> Cache {
        Cache { folder: Some(folder.into()), compiler: 0, max_bytes: 1 }
    }

    #[test]
    fn an_entry_is_found_until_it_is_evicted() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache_in(folder.path());
        cache.store("first", b"code").unwrap();
        assert!(fs::read(cache.find("first").unwrap().path()).unwrap().starts_with(b"code"));
        cache.store("second", b"code").unwrap();
        assert!(cache.find("first").is_none() && cache.find("second").is_some());
    }

    #[test]
    fn an_entry_that_is_changed_cut_or_renamed_is_not_found() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache_in(folder.path());
        let entry = cache.store("first", b"some code").unwrap();
        let whole = fs::read(entry.path()).unwrap();
        for index in 0..whole.len() {
            let mut changed = whole.clone();
            changed[index] ^= 1;
            for damaged in [&changed, &whole[..index]] {
                fs::write(entry.path(), damaged).unwrap();
                assert!(cache.find("first").is_none(), "{damaged:?}");
            }
        }
        fs::write(folder.path().join(cache.name("second")), whole).unwrap();
        assert!(cache.find("second").is_none());
    }
}
