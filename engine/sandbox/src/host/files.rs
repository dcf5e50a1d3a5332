//! The `files` import: reading below one folder. `cap-primitives` resolves each path, and refuses any that leaves it.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    path::{self, Path, PathBuf},
};

use cap_primitives::{
    ambient_authority,
    fs::{self, FollowSymlinks, OpenOptions},
};

use crate::{
    Failure, FailureKind, LoadError,
    bindings::rollout::plugin::{files, types},
    host::Host,
    limits::MIB,
};

const MAX_READ_BYTES: u64 = 64 * MIB;

/// Makes the path absolute, so that the grant does not move with the working directory.
pub(crate) fn checked_folder(path: PathBuf) -> Result<PathBuf, LoadError> {
    open_folder(&path).and_then(|_| path::absolute(&path)).map_err(|error| LoadError::Folder { path, error })
}

pub(crate) fn folder_lost(error: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Unavailable, format!("the folder granted with `files` cannot be opened: {error}"))
}

fn open_folder(path: &Path) -> io::Result<File> {
    fs::open_ambient_dir(path, ambient_authority())
}

impl Host {
    fn in_folder<T>(&self, path: &str, act: impl FnOnce(&File, &Path) -> io::Result<T>) -> Result<T, types::Failure> {
        let folder = self.grants.files.as_deref().ok_or_else(|| self.lacks("files"))?;
        let folder = open_folder(folder).map_err(folder_lost)?;
        act(&folder, Path::new(if path.is_empty() { "." } else { path })).map_err(|error| {
            let message = format!("cannot read `{path}` in the granted folder: {error}");
            match error.kind() {
                ErrorKind::PermissionDenied => self.deny(message).into(),
                _ => Failure::new(FailureKind::Plugin, message).into(),
            }
        })
    }
}

impl files::Host for Host {
    fn entries(&mut self, path: String) -> Result<Vec<String>, types::Failure> {
        self.in_folder(&path, |folder, path| {
            let entries = fs::read_dir(folder, path)?.collect::<io::Result<Vec<_>>>()?;
            // A name that is not UTF-8 could not be passed back to `read`.
            let mut names: Vec<_> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
            names.sort_unstable();
            Ok(names)
        })
    }

    fn size(&mut self, path: String) -> Result<u64, types::Failure> {
        self.in_folder(&path, file_size)
    }

    fn read(&mut self, path: String, offset: u64, length: u32) -> Result<Vec<u8>, types::Failure> {
        self.in_folder(&path, |folder, path| {
            let length = file_size(folder, path)?.saturating_sub(offset).min(length.into());
            if length > MAX_READ_BYTES {
                let limit = MAX_READ_BYTES / MIB;
                return Err(io::Error::other(format!("one read has a limit of {limit} MiB; read it in parts")));
            }
            let mut bytes = Vec::with_capacity(length as usize);
            if length > 0 {
                let mut file = fs::open(folder, path, &for_reading())?;
                file.seek(SeekFrom::Start(offset))?;
                file.take(length).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        })
    }
}

/// Refuses all but regular files: opening or reading a FIFO or a device could block for ever.
fn file_size(folder: &File, path: &Path) -> io::Result<u64> {
    let metadata = fs::stat(folder, path, FollowSymlinks::Yes)?;
    if metadata.is_file() { Ok(metadata.len()) } else { Err(io::Error::other("it is not a regular file")) }
}

fn for_reading() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true);
    // In case a FIFO has just taken the file's place.
    #[cfg(unix)]
    fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    options
}
