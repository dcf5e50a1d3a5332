//! From the `model` and `adapter` that a user gives to the weights that are meant.

use std::path::{Path, PathBuf};

use rollout_policy::{NewerUpload, SavedAdapter, adapter_given_as_model};

use super::saved_run::{has_4bit_base, trained_in_full};
use crate::config::PolicySettings;
use crate::storage::layout::adapter_folder;
use crate::storage::provenance::check_result_is_current;
use crate::{Config, Error, Result};

/// The trained weights that the settings give: the adapter, or else the model.
fn given_weights(settings: &PolicySettings) -> &Path {
    settings.adapter.as_deref().unwrap_or(Path::new(&settings.model))
}

/// The folder of a newer upload than the cached one, if there is one. A run that is ahead of its result is refused.
pub(super) fn newer_weights(weights: &Path) -> Result<Option<PathBuf>> {
    check_result_is_current(weights)?;
    Ok(NewerUpload::of(weights).map(NewerUpload::fetch).transpose()?)
}

pub(crate) fn use_newest_weights(settings: &mut PolicySettings) -> Result<()> {
    match newer_weights(given_weights(settings))? {
        Some(folder) if settings.adapter.is_some() => settings.adapter = Some(folder),
        Some(folder) => settings.model = folder.to_string_lossy().into_owned(),
        None => {}
    }
    Ok(())
}

/// A run takes the cached commit, on which it can resume. Gives a warning if that is not the newest.
pub(crate) fn check_starting_weights(settings: &PolicySettings) -> Result<Option<String>> {
    let weights = given_weights(settings);
    check_result_is_current(weights)?;
    let name = weights.display();
    let warning = format!("the hub has a newer {name} than the cache. To start from that, run `hf download {name}`");
    Ok(NewerUpload::of(weights).map(|_| warning))
}

/// A `model` that holds an adapter, as an uploaded run does, stands for that adapter on the model that it names.
pub(crate) fn use_base_model(settings: &mut PolicySettings) -> Result<()> {
    let Some(folder) = adapter_given_as_model(&settings.model)? else { return Ok(()) };
    let refused = |problem: &str| Error::Input(format!("the model {:?} is an adapter, {problem}", settings.model));
    if settings.adapter.is_some() {
        return Err(refused("and `adapter` gives another. Merge the first with `engine export`"));
    }
    let Some(model) = SavedAdapter::open(&folder)?.base_model else {
        return Err(refused("and names no base model. Give it as `adapter`, and its base as `model`"));
    };
    settings.load_in_4bit = settings.load_in_4bit || has_4bit_base(Path::new(&settings.model))?;
    // A folder named like the owner would hide the repository.
    let adapter = PathBuf::from(&settings.model);
    settings.adapter = Some(if adapter_folder(&adapter)? == folder { adapter } else { folder });
    settings.model = model;
    Ok(())
}

/// What an adapter was trained on.
pub struct AdapterBase {
    pub model: Option<String>,
    pub in_4bit: bool,
}

pub fn base_of(adapter: &Path) -> Result<AdapterBase> {
    check_result_is_current(adapter)?;
    if let Some(full) = trained_in_full(adapter)? {
        return Err(Error::Input(format!(
            "that run was trained in full, and has no adapter. Pass --model {}",
            full.display()
        )));
    }
    Ok(AdapterBase {
        model: SavedAdapter::open(&adapter_folder(adapter)?)?.base_model,
        in_4bit: has_4bit_base(adapter)?,
    })
}

/// For a model that is to be used as it is, though the settings start training from an adapter.
pub fn without_adapter(mut config: Config) -> Config {
    config.settings.policy.adapter = None;
    config
}
