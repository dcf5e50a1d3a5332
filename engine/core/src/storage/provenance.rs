//! `rollout-provenance.json`: what travels with weights when they leave their run folder.

use std::fs;
use std::path::{Path, PathBuf};

use rollout_policy::{PROVENANCE, adapter_given_as_model, model_provenance};
use serde::{Deserialize, Serialize};

use super::checkpoint;
use super::disk::{Durability, write_json};
use super::identity::sample_of;
use super::inputs::{self, Inputs};
use super::layout::{ADAPTER, MODEL, adapter_folder};
use super::own_files::is_export;
use super::records::{has_own_settings, read_summary};
use crate::config::{Dtype, PolicySettings, TaskFormat};
use crate::events::RunStatus;
use crate::tasks::repeats::TrainedOn;
use crate::{Error, Result};

const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
pub(crate) struct Provenance {
    format_version: u32,
    /// The steps of their run that the weights had made. Run folder format 1 did not record them.
    step: Option<u64>,
    /// Only an adapter has one.
    pub base: Option<Base>,
    pub(crate) task_format: TaskFormat,
    pub(crate) trained_on: TrainedOn,
}

/// What an adapter was trained on top of.
#[derive(Deserialize, Serialize)]
pub(crate) struct Base {
    weights: String,
    /// The type that it was loaded in before it was quantised, if `load_in_4bit` was set.
    pub quantised_in: Option<Dtype>,
}

impl Default for Provenance {
    fn default() -> Self {
        let task_format = TaskFormat::default();
        Self { format_version: FORMAT_VERSION, step: None, base: None, task_format, trained_on: TrainedOn::default() }
    }
}

impl Base {
    pub fn of(adapter: &Path) -> Result<Option<Self>> {
        Ok(Provenance::in_adapter(adapter)?.and_then(|provenance| provenance.base))
    }

    pub fn has_weights(&self, files: &[PathBuf]) -> Result<bool> {
        Ok(sample_of(files)? == self.weights)
    }
}

impl Provenance {
    /// For the weights that a run has at this step. Without `samples`, it lacks the tasks that plugins made.
    pub(crate) fn of_run(run: &Path, settings: &PolicySettings, step: u64, samples: Option<&Path>) -> Result<Self> {
        let Some(inputs) = Inputs::read(run)? else { return Ok(Self::default()) };
        let quantised_in = settings.load_in_4bit.then_some(settings.dtype);
        let base = settings.use_peft.then(|| Base { weights: inputs.identity.model.clone(), quantised_in });
        let task_format = inputs.task_format;
        Ok(Self {
            step: Some(step),
            base,
            task_format,
            trained_on: inputs.into_trained_on(samples)?,
            ..Self::default()
        })
    }

    /// By its folder or its name on the hub.
    pub fn of_model(model: &Path) -> Result<Option<Self>> {
        let own = model_provenance(&model.to_string_lossy()).as_deref().map(Self::read).transpose()?;
        Self::with_records_of_run(own, model)
    }

    pub fn of_adapter(adapter: &Path) -> Result<Option<Self>> {
        Self::with_records_of_run(Self::in_adapter(adapter)?, adapter)
    }

    /// Those of `model` and `adapter`, in that order.
    pub(crate) fn behind(settings: &PolicySettings) -> Result<Vec<Self>> {
        let model = match adapter_given_as_model(&settings.model)? {
            Some(_) => Self::of_adapter(Path::new(&settings.model))?,
            None => Self::of_model(Path::new(&settings.model))?,
        };
        let adapter = settings.adapter.as_deref().map(Self::of_adapter).transpose()?;
        Ok(model.into_iter().chain(adapter.flatten()).collect())
    }

    /// Where the weights lie in a run, its records come before their `own` file.
    fn with_records_of_run(own: Option<Self>, weights: &Path) -> Result<Option<Self>> {
        let Some(run) = run_behind(weights) else { return Ok(own) };
        let mut provenance = own.unwrap_or_default();
        let (task_format, trained_on) = inputs::task_format_and_trained_on(&run)?;
        provenance.task_format = task_format;
        provenance.trained_on.merge(trained_on);
        Ok(Some(provenance))
    }

    fn in_adapter(adapter: &Path) -> Result<Option<Self>> {
        let path = adapter_folder(adapter)?.join(PROVENANCE);
        path.is_file().then(|| Self::read(&path)).transpose()
    }

    fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Heading {
            #[serde(default)]
            format_version: serde_json::Value,
        }
        let bytes = fs::read(path).map_err(Error::reading(path))?;
        let heading: Heading = serde_json::from_slice(&bytes).map_err(Into::into).map_err(Error::reading(path))?;
        if let Some(version) = heading.format_version.as_u64().filter(|version| *version > FORMAT_VERSION.into()) {
            return Err(Error::bad_run_folder(format!(
                "{} has format version {version}. Upgrade the engine",
                path.display()
            ))
            .with_path(path));
        }
        serde_json::from_slice(&bytes)
            .map_err(|error| Error::bad_run_folder(format!("cannot read {}: {error}", path.display())))
    }

    pub fn write(&self, weights: &Path) -> Result<()> {
        write_json(&weights.join(PROVENANCE), self, Durability::Cached)
    }
}

/// Refuses a run folder whose result is behind its checkpoints, since the run is going on or was killed.
pub(crate) fn check_result_is_current(run: &Path) -> Result<()> {
    let is_unfinished = read_summary(run)?.is_some_and(|summary| summary.status == RunStatus::Running);
    let Some((step, newest)) = checkpoint::list(run).pop_last().filter(|_| is_unfinished) else { return Ok(()) };
    let file = [ADAPTER, MODEL].map(|result| run.join(result).join(PROVENANCE)).into_iter().find(|file| file.is_file());
    if file.as_deref().map(Provenance::read).transpose()?.is_some_and(|result| result.step >= Some(step)) {
        return Ok(());
    }
    Err(Error::bad_run_folder(format!(
        "{} is still running or was killed, so its newest weights are in {}. Give that folder",
        run.display(),
        newest.display()
    )))
}

/// The run or the checkpoint that the weights lie in.
fn run_behind(weights: &Path) -> Option<PathBuf> {
    let is_run = |folder: &&Path| has_own_settings(folder);
    // The path may be a link into a run, and a run's `adapter` a link out of it.
    [std::path::absolute(weights), weights.canonicalize()].into_iter().flatten().find_map(|path| {
        let name = path.file_name()?.to_str()?;
        let outer = path.parent().filter(|run| name == ADAPTER || name == MODEL || is_export(run, name));
        [path.as_path()].into_iter().chain(outer).find(is_run).map(Path::to_owned)
    })
}
