//! One repository's folder in the cache, in huggingface_hub's layout. The engine's own records go in a folder beside
//! `blobs` and `snapshots`, which other programs pass over.

use std::fs::{self, File, Permissions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use std::{io, thread};

use super::etag::Etag;
use super::{environment, is_plain_name};

const RECORDS: &str = "rollout-engine";
/// A larger file is hashed only if the result can be kept, or each start from a read-only cache would be slow.
const QUICKLY_HASHED_BYTES: u64 = 32 << 20;
const LOCK_POLL: Duration = Duration::from_millis(100);
const ABSENCE_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
const CONFIRMED: &str = "confirmed";
/// In a container, every process may have the same id.
static THIS_PROCESS: LazyLock<String> = LazyLock::new(|| RandomState::new().hash_one(()).to_string());

/// What the cache knows of a file.
#[derive(PartialEq)]
pub(super) enum FileStatus {
    Sound,
    /// It is there, but only the hub can tell whether it is right.
    Unchecked,
    Damaged,
    /// The repository has no such file.
    Absent,
    /// So said a 404 that may have been a proxy's mistake, and it is time to ask again.
    SaidAbsent,
    Unknown,
}

#[derive(Debug)]
pub(super) struct Cache {
    pub folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    /// `name` is the folder's, such as `models--OWNER--NAME`.
    pub fn new(name: &str) -> Self {
        let root = environment::cache();
        Self { folder: root.join(name), locks: root.join(".locks").join(name) }
    }

    pub fn main_commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_plain_name(commit))
    }

    pub fn set_main_commit(&self, commit: &str) -> io::Result<()> {
        if self.main_commit().as_deref() == Some(commit) {
            return Ok(());
        }
        self.put(&self.folder.join("refs/main"), |path| fs::write(path, commit))
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, etag: &Etag) -> PathBuf {
        self.folder.join("blobs").join(etag.as_str())
    }

    /// Hashes a file that has not been seen in its present size and age.
    pub fn status(&self, commit: &str, file: &str) -> FileStatus {
        let path = self.snapshot(commit).join(file);
        let Ok(found) = path.metadata() else {
            return if path.is_symlink() { FileStatus::Damaged } else { self.absence(commit, file) };
        };
        let record = format!("{commit}/{file}.checked");
        if fs::read_to_string(self.record(&record)).is_ok_and(|recorded| recorded == stamp(&found)) {
            return FileStatus::Sound;
        }
        if found.len() > QUICKLY_HASHED_BYTES && self.write_record(&record, "").is_err() {
            return FileStatus::Sound;
        }
        let etag = fs::read_link(&path).ok().and_then(|blob| Etag::new(blob.file_name()?.to_str()?));
        match etag.filter(Etag::is_hash).map(|etag| etag.rules_out(&path)) {
            None => FileStatus::Unchecked,
            Some(Ok(true) | Err(_)) => FileStatus::Damaged,
            Some(Ok(false)) => {
                self.mark_sound(commit, file);
                FileStatus::Sound
            }
        }
    }

    fn absence(&self, commit: &str, file: &str) -> FileStatus {
        if self.no_exist(commit, file).is_file() {
            return FileStatus::Absent;
        }
        let mark = self.record(&format!("{commit}/{file}.absent"));
        let Ok(witness) = fs::read_to_string(&mark) else { return FileStatus::Unknown };
        let age = mark.metadata().and_then(|mark| mark.modified()).ok().and_then(|time| time.elapsed().ok());
        let is_believed = witness == CONFIRMED || witness == *THIS_PROCESS;
        if is_believed && age.is_none_or(|age| age < ABSENCE_LIFETIME) {
            FileStatus::Absent
        } else {
            FileStatus::SaidAbsent
        }
    }

    /// Marks only save time, so a cache that cannot be written does without.
    pub fn mark_sound(&self, commit: &str, file: &str) {
        if let Ok(found) = self.snapshot(commit).join(file).metadata() {
            let _ = self.write_record(&format!("{commit}/{file}.checked"), &stamp(&found));
        }
    }

    /// For every program that shares the cache.
    pub fn mark_absent(&self, commit: &str, file: &str) {
        let _ = self.put(&self.no_exist(commit, file), |path| fs::write(path, ""));
    }

    /// For the engine alone, after a 404 that did not name the commit. The next process asks again.
    pub fn mark_absent_privately(&self, commit: &str, file: &str) {
        let name = format!("{commit}/{file}.absent");
        let is_second = fs::read_to_string(self.record(&name)).is_ok_and(|witness| witness != *THIS_PROCESS);
        let _ = self.write_record(&name, if is_second { CONFIRMED } else { &THIS_PROCESS });
    }

    pub fn record(&self, name: &str) -> PathBuf {
        self.folder.join(RECORDS).join(name)
    }

    pub fn write_record(&self, name: &str, text: &str) -> io::Result<()> {
        self.put(&self.record(name), |path| fs::write(path, text))
    }

    /// Puts a blob in a snapshot.
    pub fn link(&self, commit: &str, file: &str, etag: &Etag) -> io::Result<()> {
        let target = format!("{}blobs/{}", "../".repeat(1 + file.split('/').count()), etag.as_str());
        self.put(&self.snapshot(commit).join(file), |path| symlink(&target, path))
    }

    /// Takes the lock that huggingface_hub takes to download this blob, and calls `waiting` while another holds it.
    pub fn lock(&self, etag: &Etag, waiting: impl Fn()) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let path = self.locks.join(format!("{}.lock", etag.as_str()));
        loop {
            let lock = File::options().create(true).append(true).open(&path)?;
            // A group may share the cache. Only the lock's owner can set this.
            let _ = lock.set_permissions(Permissions::from_mode(0o664));
            let inode = lock.metadata()?.ino();
            match lock.try_lock() {
                Ok(()) if path.metadata().is_ok_and(|now| now.ino() == inode) => return Ok(lock),
                // Its last holder has deleted it.
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    waiting();
                    thread::sleep(LOCK_POLL);
                }
                // Some network file systems have no locks. A download is checked all the same.
                Err(TryLockError::Error(_)) => return Ok(lock),
            }
        }
    }

    fn no_exist(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    /// Replaces `path` in one step, since other processes may be reading it.
    fn put(&self, path: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
        let records = self.folder.join(RECORDS);
        fs::create_dir_all(&records)?;
        let new = tempfile::Builder::new().make_in(records, make)?;
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        Ok(new.persist(path)?)
    }
}

fn stamp(file: &fs::Metadata) -> String {
    format!("{} {}.{:09}", file.len(), file.mtime(), file.mtime_nsec())
}
