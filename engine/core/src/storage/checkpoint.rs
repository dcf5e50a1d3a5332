//! `checkpoints/step-N`: written whole or not at all, and checked when read. See `docs/reference/run-folder.md`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::disk::{Durability, files_below, first_free, move_files, names_in, remove_files, write_file, write_folder};
use super::identity::Identity;
use super::layout::{ADAPTER, CHECKPOINTS, DISCARDED, MODEL, OPTIMIZER, STATE};
use super::own_files::checkpoint_files;
use super::summary::Summary;
use crate::env::openenv::Paid;
use crate::plugins::swap::Version;
use crate::{Error, Result};

const FORMAT_VERSION: u64 = 2;

/// All of a run but its weights and its optimiser. Random draws and the order of tasks follow from the step.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct CheckpointState {
    pub summary: Summary,
    pub identity: Identity,
    pub tokens: f64,
    pub last_rewards: Vec<f64>,
    pub logs: LogPosition,
    /// The plugins that scored last, those that scored `eval.before`, and those that the tasks come from.
    pub plugins: Vec<Version>,
    pub before_plugins: Vec<Version>,
    pub task_plugins: Vec<Version>,
    /// Those that scored `eval.after_sft`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_sft_plugins: Vec<Version>,
    /// In a branch that began after the end of the supervised steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_start: Option<WarmStart>,
    /// What an OpenEnv server has been seen to pay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payments: Option<Paid>,
}

/// The checkpoint that a run's supervised steps ended with.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct WarmStart {
    pub path: PathBuf,
    /// Another run may have taken the folder since.
    pub run_id: String,
}

#[derive(Deserialize, Serialize)]
struct Contents {
    state: CheckpointState,
    /// The SHA-256 of every other file.
    files: BTreeMap<String, String>,
}

pub(crate) struct Checkpoint {
    pub path: PathBuf,
    contents: Contents,
}

pub(crate) enum Unusable {
    Damaged(String),
    /// It is whole, for all we know.
    Newer(Error),
}

impl Checkpoint {
    /// `fill` writes all files but the state.
    pub fn write(run: &Path, state: CheckpointState, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        let path = run.join(CHECKPOINTS).join(name_of(state.summary.steps));
        let mut contents = Contents { state, files: BTreeMap::new() };
        write_folder(&path, STATE, |partial| {
            fill(partial)?;
            for name in files_below(partial).map_err(Error::writing(partial))? {
                let file = partial.join(&name);
                contents.files.insert(name, hash_file(&file).map_err(Error::writing(&file))?);
            }
            contents.write(partial)
        })?;
        Ok(Self { path, contents })
    }

    /// For what has happened since, at the same step.
    pub fn update(&mut self, state: CheckpointState) -> Result<()> {
        self.contents.state = state;
        self.contents.write(&self.path)
    }

    pub fn open(path: &Path) -> Result<Self, Unusable> {
        let damaged = |file: &str, cause: &dyn std::fmt::Display| Unusable::Damaged(format!("{file}: {cause}"));
        let bytes = fs::read(path.join(STATE)).map_err(|cause| damaged(STATE, &cause))?;
        let json: Value = serde_json::from_slice(&bytes).map_err(|cause| damaged(STATE, &cause))?;
        if json["sha256"] != checksum(&json["format_version"], &json["contents"]) {
            return Err(damaged(STATE, &"its checksum is wrong"));
        }
        if json["format_version"].as_u64().is_none_or(|version| version > FORMAT_VERSION) {
            let path = path.display();
            let version = &json["format_version"];
            return Err(Unusable::Newer(Error::bad_run_folder(format!(
                "{path} has format version {version}. Upgrade the engine"
            ))));
        }
        let contents = Contents::deserialize(&json["contents"]).map_err(|cause| damaged(STATE, &cause))?;
        for (name, expected) in &contents.files {
            if hash_file(&path.join(name)).map_err(|cause| damaged(name, &cause))? != *expected {
                return Err(damaged(name, &"its checksum is wrong"));
            }
        }
        Ok(Self { path: path.to_owned(), contents })
    }

    pub fn state(&self) -> &CheckpointState {
        &self.contents.state
    }

    pub fn step(&self) -> u64 {
        self.state().summary.steps
    }

    /// `None` unless steps of GRPO have followed supervised ones.
    pub fn warm_start(&self) -> Option<WarmStart> {
        let CheckpointState { summary, warm_start, .. } = self.state();
        let sft = summary.sft.as_ref().filter(|sft| sft.steps < summary.steps)?;
        let own = || WarmStart { path: self.path.with_file_name(name_of(sft.steps)), run_id: summary.run_id.clone() };
        Some(warm_start.clone().unwrap_or_else(own))
    }
}

impl Contents {
    fn write(&self, folder: &Path) -> Result<()> {
        let version = json!(FORMAT_VERSION);
        let contents = json!(self);
        let json = json!({"format_version": version, "sha256": checksum(&version, &contents), "contents": contents});
        write_file(&folder.join(STATE), format!("{json:#}\n").as_bytes(), Durability::Synced)
    }
}

pub(crate) fn checksum(version: &Value, contents: &Value) -> String {
    format!("{:x}", Sha256::digest(format!("{version}{contents}")))
}

fn hash_file(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

/// The folders named `step-N`, by step.
fn step_folders(run: &Path) -> BTreeMap<u64, PathBuf> {
    let folder = run.join(CHECKPOINTS);
    let names = names_in(&folder).into_iter();
    names.filter_map(|name| Some((step_of(&name)?, folder.join(name)))).collect()
}

fn name_of(step: u64) -> String {
    format!("step-{step}")
}

fn step_of(name: &str) -> Option<u64> {
    name.strip_prefix("step-")?.parse().ok().filter(|step| name == name_of(*step))
}

/// A run's checkpoints by step, whether or not they are whole. A folder with only a user's files left is none.
pub(crate) fn list(run: &Path) -> BTreeMap<u64, PathBuf> {
    let mut folders = step_folders(run);
    folders.retain(|_, path| {
        !path.join(DISCARDED).exists() && [STATE, OPTIMIZER].iter().any(|name| path.join(name).exists())
    });
    folders
}

/// Moves a checkpoint's own files to `step-N.damaged`, or the next free name.
pub(crate) fn set_aside(path: &Path) -> Result<()> {
    let aside = first_free(|number| match number {
        1 => path.with_added_extension("damaged"),
        _ => path.with_added_extension(format!("damaged-{number}")),
    });
    if path.is_symlink() {
        return fs::rename(path, &aside).map_err(Error::writing(&aside));
    }
    move_files(path, &aside, &checkpoint_files(path)).map_err(Error::writing(&aside))?;
    // It stays if it holds a user's files.
    drop(fs::remove_dir(path));
    Ok(())
}

/// Deletes all but the `last` few and the `best`, and what a killed run left half-written.
pub(crate) fn prune(run: &Path, last: usize, best: &[u64]) -> Result<()> {
    let old = list(run).into_iter().rev().skip(last).filter(|(step, _)| !best.contains(step));
    for (_, path) in old.filter(|(_, path)| !is_linked(path) && path.join(STATE).exists()) {
        fs::rename(path.join(STATE), path.join(DISCARDED)).map_err(Error::writing(&path))?;
    }
    for path in step_folders(run).values() {
        if path.join(DISCARDED).exists() {
            remove_files(path, &checkpoint_files(path)).map_err(Error::writing(path))?;
        }
        // Only one that is empty goes.
        drop(fs::remove_dir(path));
    }
    let folder = run.join(CHECKPOINTS);
    let partials = names_in(&folder).into_iter().filter(|name| {
        name.strip_suffix(".partial").is_some_and(|name| step_of(name.trim_start_matches('.')).is_some())
    });
    partials.map(|name| folder.join(name)).try_for_each(|path| fs::remove_dir_all(&path).map_err(Error::writing(&path)))
}

/// Whether the user has moved it, or its weights, to somewhere else to keep.
fn is_linked(checkpoint: &Path) -> bool {
    checkpoint.is_symlink() || [ADAPTER, MODEL].iter().any(|name| checkpoint.join(name).is_symlink())
}

/// How far the logs had come at a checkpoint.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct LogPosition {
    pub metrics_bytes: u64,
    pub samples_bytes: u64,
    pub plugin_settings: Value,
}
