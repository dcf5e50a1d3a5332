//! Notices that a plugin's file has changed, mostly without reading it.

use std::fs::{self, Metadata};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crate::plugins::python_files::is_python;
use crate::plugins::sources::read_plugin;

/// The coarsest timestamps in common use, FAT's. Within this time, a rewrite may leave the metadata as it was.
const TIMESTAMP_GRAIN: Duration = Duration::from_secs(2);

/// Half a Python file is often valid, so a change counts once it has stood for this long.
const QUIET: Duration = Duration::from_millis(50);

#[derive(Clone, PartialEq)]
pub(super) enum Content {
    Bytes(Arc<[u8]>),
    Missing,
    Unreadable(String),
}

pub(super) struct WatchedFile {
    path: PathBuf,
    last: Option<(Option<Stamp>, Content)>,
    stamp_since: Instant,
    /// Whether the file was read so long after it got its stamp that any later write must give it another.
    settled: bool,
}

impl WatchedFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, last: None, stamp_since: Instant::now(), settled: false }
    }

    /// What the file holds, if it was written, replaced or removed since the last call.
    pub fn poll(&mut self) -> Option<Content> {
        let stamp = fs::metadata(&self.path).ok().map(|metadata| Stamp::of(&metadata));
        if self.last.as_ref().is_none_or(|(last, _)| *last != stamp) {
            self.stamp_since = Instant::now();
        } else if self.settled {
            return None;
        }
        let old_enough = self.stamp_since.elapsed() > TIMESTAMP_GRAIN;
        let content = self.read();
        let is_python = is_python(&self.path);
        // The stamp says nothing of a Python file's neighbours.
        self.settled = old_enough && matches!(content, Content::Bytes(_)) && !is_python;
        let now = Some((stamp, content.clone()));
        if is_python && now != self.last {
            thread::sleep(QUIET);
            if self.read() != content {
                return None;
            }
        }
        (now != self.last).then(|| {
            self.last = now;
            content
        })
    }

    fn read(&self) -> Content {
        match read_plugin(&self.path) {
            Ok(bytes) => Content::Bytes(bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Content::Missing,
            Err(error) => Content::Unreadable(error.to_string()),
        }
    }
}

#[derive(PartialEq)]
struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    /// The inode and its time of change: `mv` and `cp -p` keep the time of modification, and cannot keep these.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            size: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_rewrite_is_missed_though_size_and_time_stay_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.wasm");
        let beside = folder.path().join("b");
        let mut file = WatchedFile::new(path.clone());
        assert!(file.poll() == Some(Content::Missing) && file.poll().is_none());
        for version in 0..200 {
            let written = if version % 10 == 0 { &beside } else { &path };
            fs::write(written, [version]).unwrap();
            fs::File::options().write(true).open(written).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            fs::rename(written, &path).unwrap();
            assert!(file.poll() == Some(Content::Bytes([version].into())) && file.poll().is_none());
        }
    }
}
