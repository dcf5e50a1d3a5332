//! What the run that trained some weights says of them.

use std::fs;
use std::path::{Path, PathBuf};

use rollout_policy::Precision;
use serde::Deserialize;

use crate::config::Dtype;
use crate::storage::provenance::Base;
use crate::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RunSettings {
    pub model: Option<String>,
    pub use_peft: bool,
    pub load_in_4bit: bool,
    pub dtype: Option<Dtype>,
    pub system_prompt: Option<String>,
    pub prompt_template: Option<String>,
    pub chat_template_kwargs: toml::Table,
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
    settings.map_err(|error| Error::Input(format!("{}: {error}", path.display())))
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
    Ok(dtype.map(|dtype| if dtype == Dtype::Float32 { Precision::F32 } else { Precision::Bf16 }))
}
