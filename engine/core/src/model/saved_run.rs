//! What the run that trained some weights says of them.

use std::fs;
use std::path::{Path, PathBuf};

use rollout_policy::Precision;
use serde::Deserialize;

use crate::config::Dtype;
use crate::hardware::precision;
use crate::storage::provenance::Base;
use crate::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RunSettings {
    pub model: Option<String>,
    pub use_peft: bool,
    pub load_in_4bit: bool,
    pub dtype: Option<Dtype>,
    system_prompt: Option<String>,
    prompt_template: Option<String>,
    chat_template_kwargs: toml::Table,
}

impl RunSettings {
    /// The names of those that shaped the run's prompts.
    pub fn prompt_settings(&self) -> Vec<&'static str> {
        let names = [
            self.system_prompt.is_some().then_some("system_prompt"),
            self.prompt_template.is_some().then_some("prompt_template"),
            (!self.chat_template_kwargs.is_empty()).then_some("chat_template_kwargs"),
        ];
        names.into_iter().flatten().collect()
    }
}

pub(super) fn is_model(folder: &Path) -> bool {
    folder.join("config.json").is_file()
}

/// The `model` folder of a run or a checkpoint. In a run that trained an adapter, such a folder is the user's.
pub(super) fn trained_in_full(run: &Path) -> Result<Option<PathBuf>> {
    let model = run.join("model");
    Ok((is_model(&model) && !run_settings(run)?.use_peft).then_some(model))
}

/// Those of the run or checkpoint that `source` is, or lies in.
pub(super) fn run_settings(source: &Path) -> Result<RunSettings> {
    let Some(path) =
        [source.join("config.toml"), source.join("../config.toml")].into_iter().find(|path| path.is_file())
    else {
        return Ok(RunSettings::default());
    };
    let settings = toml::from_str(&fs::read_to_string(&path).map_err(Error::reading(&path))?);
    settings.map_err(|error| Error::bad_model(format!("{}: {error}", path.display())))
}

pub(super) fn has_4bit_base(adapter: &Path) -> Result<bool> {
    Ok(quantised_in(adapter, Base::of(adapter)?)?.is_some())
}

/// An adapter of run folder format 1 has no provenance, so only its run's settings tell.
pub(super) fn quantised_in(source: &Path, recorded: Option<Base>) -> Result<Option<Precision>> {
    let dtype = match recorded {
        Some(base) => base.quantised_in,
        None => {
            let settings = run_settings(source)?;
            settings.load_in_4bit.then_some(settings.dtype.unwrap_or(Dtype::Bfloat16))
        }
    };
    Ok(dtype.map(precision))
}
