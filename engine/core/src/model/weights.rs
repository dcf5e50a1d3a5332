//! From the `model` and `adapter` that a user gives to the weights that are meant.

use std::path::{Path, PathBuf};

use rollout_policy::{NewerUpload, SavedAdapter, adapter_given_as_model};

use super::saved_run::{has_4bit_base, is_model, trained_in_full};
use crate::config::PolicySettings;
use crate::storage::layout::adapter_folder;
use crate::storage::provenance::check_result_is_current;
use crate::{Error, Remedy, Result};

/// The trained weights that the settings give: the adapter, or else the model.
fn given_weights(settings: &PolicySettings) -> &Path {
    settings.adapter.as_deref().unwrap_or(Path::new(&settings.model))
}

/// The folder of a newer upload than the cached one, if there is one. A run that is ahead of its result is refused.
pub(super) fn newer_weights(weights: &Path) -> Result<Option<PathBuf>> {
    check_result_is_current(weights)?;
    Ok(NewerUpload::of(weights).map(NewerUpload::fetch).transpose()?)
}

fn use_newest_weights(settings: &mut PolicySettings) -> Result<()> {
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
    let refused = |problem: &str| {
        Error::bad_model(format!("the model {:?} is an adapter, {problem}", settings.model)).with_setting("model")
    };
    if settings.adapter.is_some() {
        return Err(refused("and `adapter` gives another").with_remedies([Remedy::MergeAdapter]));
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

/// Weights to use as they are, in place of those that the settings would start training from.
#[derive(Default)]
pub(crate) struct WeightOverrides {
    pub model: Option<String>,
    pub adapter: Option<PathBuf>,
}

impl WeightOverrides {
    /// A model alone gets no adapter, and an adapter alone gets the base that it was trained on.
    pub fn apply(&self, settings: &mut PolicySettings) -> Result<()> {
        if let Some(model) = &self.model {
            if model.is_empty() {
                let problem = "`model` is empty: it must be a name on the Hugging Face hub, or a folder";
                return Err(Error::bad_setting(problem.into()).with_setting("model"));
            }
            settings.model = model.clone();
            settings.adapter = None;
        }
        if let Some(adapter) = &self.adapter {
            settings.adapter = Some(adapter.clone());
        }
        use_newest_weights(settings)?;

        let model = Path::new(&settings.model);
        if !is_model(model)
            && let Some(trained) = trained_in_full(model)?
        {
            settings.model = trained.to_string_lossy().into_owned();
        }
        let Some(adapter) = settings.adapter.as_deref().filter(|_| self.adapter.is_some()) else { return Ok(()) };
        if let Some(trained) = trained_in_full(adapter)? {
            let error = Error::bad_model("that run was trained in full, and has no adapter".into()).with_path(adapter);
            return Err(error.with_remedies([Remedy::UseAsModel { model: trained }]));
        }
        if self.model.is_none() {
            if let Some(base) = SavedAdapter::open(&adapter_folder(adapter)?)?.base_model {
                settings.model = base;
            }
            settings.load_in_4bit = settings.load_in_4bit || has_4bit_base(adapter)?;
        }
        Ok(())
    }
}
