//! Merges a run's result into one model.

use std::fs;
use std::path::{Path, PathBuf};

use rollout_policy::{BaseModel, ModelFiles, Precision, SavedAdapter, Tokenizer};
use serde::Deserialize;

use super::adapter_folder;
use crate::config::Dtype;
use crate::{Error, Result};

pub struct Export {
    /// A run folder, or an adapter.
    pub source: PathBuf,
    pub out: PathBuf,
    /// In place of the one that the adapter names.
    pub model: Option<String>,
    pub in_f32: bool,
}

#[derive(Deserialize)]
struct RunSettings {
    #[serde(default)]
    load_in_4bit: bool,
    dtype: Option<Dtype>,
}

/// The folder appears whole or not at all.
pub fn export(Export { source, out, model, in_f32 }: Export) -> Result<()> {
    if out.exists() && !fs::read_dir(&out).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Error::Input(format!("{} exists already. Choose another folder with --out", out.display())));
    }
    let full = if source.join("config.json").is_file() { source.clone() } else { source.join("model") };
    if full.is_dir() && model.is_some() {
        return Err(Error::Input(format!(
            "{} is a whole model, so there is no base to give with --model",
            full.display()
        )));
    }
    let adapter = adapter_folder(&source)?;
    let adapter = (!full.is_dir()).then(|| SavedAdapter::open(&adapter)).transpose()?;
    let base = match &adapter {
        Some(adapter) => model.or(adapter.base_model.clone()),
        None => Some(full.to_string_lossy().into_owned()),
    };
    let base = base.ok_or_else(|| Error::Input("the adapter names no base model. Give it with --model".into()))?;
    let files = ModelFiles::locate(&base)?;
    let (tokenizer, weights) = (Tokenizer::load(&files)?, files.weights(&|_, _| ())?);
    let precision = if in_f32 { Precision::F32 } else { Precision::Bf16 };

    let parent = out.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let partial =
        fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent)).map_err(Error::writing(parent))?;
    let folder = partial.path().join("model");
    BaseModel { files: &files, weights: &weights }.merge(
        adapter.as_ref(),
        quantised_in(&source)?,
        precision,
        &folder,
    )?;
    tokenizer.save(&folder)?;
    fs::rename(&folder, &out).map_err(Error::writing(&out))
}

/// Only a run folder tells.
pub(super) fn quantised_in(source: &Path) -> Result<Option<Precision>> {
    let Some(path) =
        [source.join("config.toml"), source.join("../config.toml")].into_iter().find(|path| path.is_file())
    else {
        return Ok(None);
    };
    let settings = toml::from_str::<RunSettings>(&fs::read_to_string(&path).map_err(Error::reading(&path))?);
    let settings = settings.map_err(|error| Error::Input(format!("{}: {error}", path.display())))?;
    Ok(settings.load_in_4bit.then_some(if settings.dtype == Some(Dtype::Float32) {
        Precision::F32
    } else {
        Precision::Bf16
    }))
}
