//! Writes that a kill or a full disk cannot leave half done. Only files that are named are moved or deleted.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::{Error, Result};

/// Where a file or folder is put together. It is hidden, so that no user's name is taken.
pub(crate) fn partial(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.partial", path.file_name().unwrap_or_default().display()))
}

/// Also true of a link that leads nowhere.
pub(crate) fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub(crate) fn is_file_or_link(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| !found.is_dir())
}

/// The first of `name(1)`, `name(2)` and so on that is not taken.
pub(crate) fn first_free(name: impl Fn(u64) -> PathBuf) -> PathBuf {
    (1..=u64::MAX).map(name).find(|path| !is_taken(path)).expect("a folder has fewer entries than there are numbers")
}

/// What a written file outlasts.
#[derive(PartialEq)]
pub(crate) enum Durability {
    /// A kill of the process.
    Cached,
    /// A loss of power too.
    Synced,
}

pub(crate) fn write_file(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    replace_file(path, durability, |mut file| file.write_all(bytes))
}

/// As [`write_file`], without holding the text in memory.
pub(crate) fn write_json(path: &Path, value: &impl Serialize, durability: Durability) -> Result<()> {
    replace_file(path, durability, |file| {
        let mut writer = BufWriter::new(file);
        serde_json::to_writer(&mut writer, value)?;
        writer.flush()
    })
}

fn replace_file(path: &Path, durability: Durability, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
    let partial = partial(path);
    let write = || {
        let file = File::create(&partial)?;
        fill(&file)?;
        if durability == Durability::Synced {
            file.sync_all()?;
        }
        fs::rename(&partial, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&partial))).map_err(Error::writing(path))
}

/// `fill` writes the new files. Those of the same names stay until all are on the disk, and any other stays for good.
///
/// `index` is the file that a reader starts from. It is gone while the others are a mix of old and new.
pub(crate) fn write_folder(path: &Path, index: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let exists = path.is_dir();
    // Inside, since the folder may be a link or a mount point.
    let partial = if exists { path.join(".partial") } else { partial(path) };
    let publish = || {
        let mut names = files_below(&partial)?;
        names.iter().try_for_each(|name| File::options().write(true).open(partial.join(name))?.sync_all())?;
        if !exists {
            return fs::rename(&partial, path).map(|()| sync_folder(path.parent().unwrap_or(path)));
        }
        names.sort_by_key(|name| name == index);
        remove_files(path, &[index.to_owned()])?;
        move_files(&partial, path, &names)?;
        sync_folder(path);
        Ok(())
    };
    remove_partial(&partial).and_then(|()| fs::create_dir_all(&partial)).map_err(Error::writing(path))?;
    let written = fill(&partial).and_then(|()| publish().map_err(Error::writing(path)));
    // What a failed write has left would keep the disk full.
    written.and(remove_partial(&partial).map_err(Error::writing(&partial)))
}

fn sync_folder(folder: &Path) {
    // Not every system can.
    drop(File::open(folder).and_then(|folder| folder.sync_all()));
}

fn remove_partial(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}

/// Moves those of the files that exist, in order, and removes the folders that this empties.
pub(crate) fn move_files(from: &Path, to: &Path, names: &[String]) -> io::Result<()> {
    for name in names.iter().filter(|name| is_file_or_link(&from.join(name))) {
        let source = from.join(name);
        let target = to.join(name);
        fs::create_dir_all(target.parent().unwrap_or(to))?;
        match fs::rename(&source, &target) {
            // A subfolder is a link to another disk.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                fs::copy(&source, &target)?;
                File::open(&target)?.sync_all()?;
                fs::remove_file(&source)?;
            }
            renamed => renamed?,
        }
        remove_emptied(from, name);
    }
    Ok(())
}

/// Deletes those of the files that exist, in order, and the folders that this empties.
pub(crate) fn remove_files(folder: &Path, names: &[String]) -> io::Result<()> {
    for name in names {
        if folder.join(name).is_file() {
            fs::remove_file(folder.join(name))?;
        }
        remove_emptied(folder, name);
    }
    Ok(())
}

fn remove_emptied(folder: &Path, name: &str) {
    for (slash, _) in name.rmatch_indices('/') {
        // It fails on a folder that holds anything, and on a link.
        drop(fs::remove_dir(folder.join(&name[..slash])));
    }
}

/// The names in a folder, or none if it cannot be read.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Relative paths, joined by `/`.
pub(crate) fn files_below(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let name = entry.file_name().to_string_lossy().into_owned();
        if path.is_dir() {
            names.extend(files_below(&path)?.into_iter().map(|inner| format!("{name}/{inner}")));
        } else {
            names.push(name);
        }
    }
    Ok(names)
}
