//! Compiled components on disk, as files that can be mapped.
//!
//! wasmtime's own cache unpacks and copies its entries, which takes over 100 ms for JavaScript and Python.
//! Like that one, this trusts the user's cache folder: what it holds runs as native code.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    path::{Path, PathBuf},
    time::SystemTime,
};

use wasmtime::{Engine, component::Component};

/// Past this, the entries that were used longest ago are deleted.
const MAX_BYTES: u64 = 1 << 30;

/// The cache only saves time, so no fault in it is an error.
pub(crate) struct Cache {
    folder: Option<PathBuf>,
    max_bytes: u64,
}

impl Cache {
    pub fn of_user() -> Self {
        Self { folder: dirs::cache_dir().map(|all| all.join("rollout-engine/compiled")), max_bytes: MAX_BYTES }
    }

    /// `sha256` must be that of `bytes`.
    #[allow(unsafe_code)]
    pub fn compile(&self, engine: &Engine, bytes: &[u8], sha256: &str) -> wasmtime::Result<Component> {
        let Some(folder) = &self.folder else { return Component::from_binary(engine, bytes) };
        let mut compiler = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        let path = folder.join(format!("{sha256}-{:016x}", compiler.finish()));
        // SAFETY: only `store` writes this name, with wasmtime's own output, and never changes a file in place.
        if let Ok(component) = unsafe { Component::deserialize_file(engine, &path) } {
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            return Ok(component);
        }
        let component = Component::from_binary(engine, bytes)?;
        let _ = self.store(folder, &path, &component);
        Ok(component)
    }

    fn store(&self, folder: &Path, path: &Path, component: &Component) -> wasmtime::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&component.serialize()?)?;
        // A crash must not leave half of the code under its final name.
        file.as_file().sync_all()?;
        file.persist(path)?;

        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
        entries.sort();
        let mut total = 0;
        for (_, size, entry) in entries.into_iter().rev() {
            total += size;
            if total > self.max_bytes && entry != path {
                fs::remove_file(entry)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_reused_repaired_and_evicted() {
        let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::default());
        let cache = Cache { folder: Some(folder.path().into()), max_bytes: 1 };
        let entries = || fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
        let bytes = wat::parse_str("(component)").unwrap();

        cache.compile(&engine, &bytes, "first").unwrap();
        assert!(cache.compile(&engine, b"not compiled again", "first").is_ok());

        fs::write(&entries()[0], "damaged").unwrap();
        assert!(cache.compile(&engine, b"not a component", "first").is_err());
        cache.compile(&engine, &bytes, "first").unwrap();
        assert!(cache.compile(&engine, b"not compiled again", "first").is_ok());

        cache.compile(&engine, &bytes, "second").unwrap();
        assert!(matches!(&entries()[..], [only] if only.to_string_lossy().contains("second")));
    }
}
