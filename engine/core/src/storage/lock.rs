//! Whether a run may have a folder, the lock that keeps others out of it, and moving an earlier run aside.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use super::disk::{first_free, is_taken, move_files};
use super::layout::{ADAPTER, CHECKPOINTS, METRICS, MODEL, PLUGINS, result_name};
use super::own_files::{RECORDS, files_with_usual_names, result_files, run_files};
use super::records::has_own_settings;
use crate::config::Settings;
use crate::{Error, Remedy, Result};

/// The system frees its lock when the process ends, however that happens. The file stays.
const LOCK: &str = ".lock";
/// Gathers a run that is being moved aside. If a kill leaves it, the next start finishes the move.
const MOVING: &str = ".moving-aside";

/// Where a run starts from.
#[derive(Default)]
pub(crate) struct RunOrigin {
    pub earlier_run: EarlierRun,
    /// Another run's checkpoint.
    pub branch_from: Option<PathBuf>,
}

/// What becomes of a run that the folder holds already.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum EarlierRun {
    #[default]
    Resume,
    MoveAside,
}

pub(crate) struct RunDirLock {
    pub path: PathBuf,
    pub found: Found,
    file: Option<File>,
}

/// What the folder holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Found {
    NoRun,
    RunToResume,
    RunToMove,
}

impl RunDirLock {
    /// Fails if the run would overwrite what is no run's, or move what it needs. Makes no folder.
    pub fn check(settings: &Settings, origin: &RunOrigin) -> Result<Self> {
        let path = &settings.output.output_dir;
        let found = match holds_run(path) {
            _ if path.join(MOVING).is_dir() => Found::RunToMove,
            true if origin.earlier_run == EarlierRun::MoveAside => Found::RunToMove,
            true => Found::RunToResume,
            false => Found::NoRun,
        };
        let mut lock = Self { path: path.clone(), found, file: None };
        if let Some(taken) = lock.in_the_way(settings) {
            return Err(lock.refusal(&format!("holds `{taken}`, which a run would write to")));
        }
        if found != Found::NoRun {
            lock.acquire()?;
        }
        if found == Found::RunToMove {
            lock.check_move(settings, origin.branch_from.as_deref())?;
        }
        Ok(lock)
    }

    /// Something of the user's that has the name of one of the run's files.
    fn in_the_way(&self, settings: &Settings) -> Option<String> {
        if self.found == Found::NoRun {
            let mut names = RECORDS.into_iter().chain([ADAPTER, MODEL, PLUGINS, CHECKPOINTS]);
            return names.find(|name| is_taken(&self.path.join(name))).map(String::from);
        }
        let own = result_files(&self.path);
        if self.found == Found::RunToResume && !own.is_empty() {
            return None;
        }
        files_with_usual_names(&self.path, result_name(&settings.policy)).into_iter().find(|name| !own.contains(name))
    }

    fn check_move(&self, settings: &Settings, branch_from: Option<&Path>) -> Result<()> {
        let folder = self.path.canonicalize().map_err(Error::reading(&self.path))?;
        if Path::new(".").canonicalize().is_ok_and(|working| working.starts_with(&folder)) {
            return Err(self.refusal("holds the working folder, so a fresh start cannot move the run out of it"));
        }
        let moved: Vec<_> = run_files(&folder).iter().flat_map(|name| folder.join(name).canonicalize()).collect();
        let needed = [("the model", Path::new(&settings.policy.model))]
            .into_iter()
            .chain(
                settings.dataset.data.iter().chain(&settings.eval.eval_data).map(|file| ("the data", file.as_path())),
            )
            .chain(settings.policy.adapter.iter().map(|folder| ("the adapter to start from", folder.as_path())))
            .chain(branch_from.map(|checkpoint| ("the checkpoint to branch from", checkpoint)))
            .chain(settings.plugin_paths.iter().map(|plugin| ("a plugin", Path::new(plugin))))
            .chain(settings.plugins.values().filter_map(|plugin| Some(("a plugin's files", plugin.files.as_deref()?))));
        for (what, input) in needed {
            let Ok(input) = input.canonicalize() else { continue };
            let is_above_the_run = input != folder && folder.starts_with(&input);
            if !is_above_the_run && moved.iter().any(|file| file.starts_with(&input)) {
                return Err(self.refusal(&format!("holds {what}, so a fresh start cannot move it")));
            }
        }
        Ok(())
    }

    fn refusal(&self, problem: &str) -> Error {
        Error::bad_run_folder(format!("{} {problem}", self.path.display()))
            .with_path(&self.path)
            .with_remedies([Remedy::ChangeOutputDir])
    }

    /// Makes the folder if need be, so that a path that cannot be one is found before the long work.
    pub fn acquire(&mut self) -> Result<()> {
        if self.file.is_some() {
            return Ok(());
        }
        let path = self.path.display();
        let file = fs::create_dir_all(&self.path)
            .and_then(|()| File::options().create(true).append(true).open(self.path.join(LOCK)));
        let file = file.map_err(|cause| {
            Error::bad_run_folder(format!("cannot make the folder {path}: {cause}"))
                .with_path(&self.path)
                .with_remedies([Remedy::ChangeOutputDir])
        })?;
        // Some network file systems have no locks, and a run must still work there.
        let is_locked = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if is_locked || (self.found == Found::NoRun && holds_run(&self.path)) {
            return Err(Error::bad_run_folder(format!("another run is using {path}"))
                .with_path(&self.path)
                .with_remedies([Remedy::Other("stop it".into()), Remedy::ChangeOutputDir]));
        }
        self.file = Some(file);
        Ok(())
    }

    /// Moves the run's own files to the first free `NAME.old-N`, and returns that. The folder itself stays.
    pub fn move_aside(&self) -> Result<PathBuf> {
        let path: PathBuf = self.path.components().collect();
        let is_plain = !path.is_symlink() && path.file_name().is_some();
        let folder = if is_plain { path } else { path.canonicalize().map_err(Error::reading(&path))? };
        let gathered = folder.join(MOVING);
        move_files(&folder, &gathered, &run_files(&folder)).map_err(Error::writing(&gathered))?;
        let beside = first_free(|number| folder.with_added_extension(format!("old-{number}")));
        if fs::rename(&gathered, &beside).is_ok() {
            return Ok(beside);
        }
        // The folder is a mount point, or its parent is read-only.
        let inside = first_free(|number| folder.join(format!("old-{number}")));
        fs::rename(&gathered, &inside).map_err(Error::writing(&inside))?;
        Ok(inside)
    }
}

/// A copy of a run's settings alone is the user's file.
fn holds_run(path: &Path) -> bool {
    has_own_settings(path) && (path.join(LOCK).exists() || path.join(METRICS).exists())
}
