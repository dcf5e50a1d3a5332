//! Finds an adapter's files, and the provenance of a run's result: in a folder, in the hub's cache, or on the hub.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::hub::{Failure, Kind, Patience, Repository, Snapshot, is_hub_name};
use crate::io::model_files::{self, ModelFiles, download_error};

pub(crate) const CONFIG: &str = "adapter_config.json";
pub(crate) const WEIGHTS: &str = "adapter_model.safetensors";
/// The engine's record, beside weights that it trained.
pub const PROVENANCE: &str = "rollout-provenance.json";

/// `adapter` is an adapter's folder, a folder with one in `adapter`, such as a run's, or OWNER/NAME on the hub.
pub fn locate_adapter(adapter: &Path) -> Result<PathBuf> {
    let Some(name) = hub_name(adapter) else { return Ok(inner_adapter(adapter)) };
    let refused = |reason: &str| Error::Input(format!("cannot use the adapter {name}: {reason}"));
    match download(name) {
        Ok(Some(folder)) => Ok(folder),
        Ok(None) | Err(Failure::Refused) => Err(Error::AdapterNotFound { adapter: name.to_owned() }),
        Err(failure @ Failure::Offline) => Err(refused(&format!("there is no such folder, {failure}"))),
        Err(failure) => Err(download_error(name, "the adapter", failure)),
    }
}

/// The adapter's folder, if `model` is a folder or a repository that holds an adapter and no model.
pub fn adapter_given_as_model(model: &str) -> Result<Option<PathBuf>> {
    let path = Path::new(model);
    if path.exists() || !is_hub_name(model) {
        let folder = inner_adapter(path);
        return Ok((!path.join(model_files::CONFIG).is_file() && holds_adapter(&folder)).then_some(folder));
    }
    let repository = Repository::new(Kind::Model, model);
    let look = || {
        let is_model = repository.cached(model_files::CONFIG).is_some()
            || repository.cached(CONFIG).is_none() && repository.newest(model_files::CONFIG)?.is_some();
        if is_model { Ok(None) } else { download(model) }
    };
    match look() {
        // The search for the model says so.
        Err(Failure::Refused) => Ok(None),
        found => found.map_err(|failure| download_error(model, model_files::CONFIG, failure)),
    }
}

/// The file, if the model has one. A cached model needs no hub, so one that does not answer counts as having none.
pub fn model_provenance(model: &str) -> Option<PathBuf> {
    let path = Path::new(model);
    if path.exists() || !is_hub_name(model) {
        return Some(path.join(PROVENANCE)).filter(|file| file.is_file());
    }
    provenance_if_reachable(&Repository::new(Kind::Model, model).cached(model_files::CONFIG)?)
}

fn provenance_if_reachable(snapshot: &Snapshot) -> Option<PathBuf> {
    if !snapshot.knows(PROVENANCE) {
        snapshot.is_on_hub(PROVENANCE, Patience::Brief).ok()?;
    }
    snapshot.optional(PROVENANCE, &|_, _| ()).ok()?
}

/// A commit on the hub that is newer than the cached one, of an adapter or of a model that the engine trained.
pub struct NewerUpload {
    name: String,
    snapshot: Snapshot,
    is_adapter: bool,
}

impl NewerUpload {
    /// `None` also if the hub does not answer, since the cache will do.
    pub fn of(weights: &Path) -> Option<Self> {
        let name = hub_name(weights)?;
        let repository = Repository::new(Kind::Model, name);
        let is_adapter = repository.cached(CONFIG).is_some();
        let file = if is_adapter { CONFIG } else { PROVENANCE };
        let cached = repository.cached(file)?;
        let snapshot = repository.peek(file).filter(|newest| newest.folder() != cached.folder())?;
        Some(Self { name: name.to_owned(), snapshot, is_adapter })
    }

    /// Gives its folder. The cache's main branch stays where it is, since a run may have to resume on that.
    pub fn fetch(self) -> Result<PathBuf> {
        let failed = |failure| download_error(&self.name, "its newest upload", failure);
        if self.is_adapter {
            fetch_adapter(&self.snapshot).map_err(failed)?;
        } else {
            ModelFiles::fetch_all(&self.name, &self.snapshot)?;
            self.snapshot.optional(PROVENANCE, &|_, _| ()).map_err(failed)?;
        }
        Ok(self.snapshot.folder())
    }
}

/// A slip such as `runs/defualt` is not sent to the hub.
fn hub_name(path: &Path) -> Option<&str> {
    let is_local = path.parent().is_none_or(|parent| parent == Path::new("") || parent.is_dir());
    path.to_str().filter(|name| !is_local && is_hub_name(name))
}

pub(crate) fn holds_adapter(folder: &Path) -> bool {
    folder.join(CONFIG).is_file()
}

fn inner_adapter(folder: &Path) -> PathBuf {
    Some(folder.join("adapter")).filter(|inner| holds_adapter(inner)).unwrap_or_else(|| folder.to_owned())
}

/// `None` if the repository holds no adapter.
fn download(name: &str) -> std::result::Result<Option<PathBuf>, Failure> {
    let repository = Repository::new(Kind::Model, name);
    let snapshot = match repository.cached(CONFIG) {
        Some(snapshot) => Some(snapshot),
        None => repository.newest(CONFIG)?,
    };
    let Some(snapshot) = snapshot else { return Ok(None) };
    fetch_adapter(&snapshot)?;
    Ok(Some(snapshot.folder()))
}

fn fetch_adapter(snapshot: &Snapshot) -> std::result::Result<(), Failure> {
    if snapshot.holds(WEIGHTS) {
        provenance_if_reachable(snapshot);
    } else {
        snapshot.optional(PROVENANCE, &|_, _| ())?;
    }
    [CONFIG, WEIGHTS].into_iter().try_for_each(|file| snapshot.required(file, &|_, _| ()).map(drop))
}
