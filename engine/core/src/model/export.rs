//! Merges a run's result into one model.

use std::fs;
use std::path::{Path, PathBuf};

use rollout_policy::{BaseModel, ModelFiles, Precision, RetainedUpdate, SavedAdapter, Tokenizer, TrainedModel};

use super::saved_run::quantised_in;
use super::saved_run::{RunSettings, is_model, run_settings, trained_in_full};
use super::weights::newer_weights;
use crate::storage::layout::adapter_folder;
use crate::storage::provenance::Provenance;
use crate::{Error, Result};

pub struct Export {
    /// A run folder, or an adapter.
    pub source: PathBuf,
    pub out: PathBuf,
    /// In place of the one that the adapter names.
    pub model: Option<String>,
    pub in_f32: bool,
}

pub struct Exported {
    /// How much of the update it keeps, which is known only where the base model is.
    pub kept: Option<RetainedUpdate>,
    /// The run's settings that shaped its prompts, which a model's files do not hold.
    pub prompt_settings: Vec<&'static str>,
}

/// The folder appears whole or not at all.
pub fn export(Export { source, out, model, in_f32 }: Export) -> Result<Exported> {
    if out.exists() && !fs::read_dir(&out).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Error::Input(format!("{} exists already. Choose another folder with --out", out.display())));
    }
    let source = newer_weights(&source)?.unwrap_or(source);
    let precision = if in_f32 { Precision::F32 } else { Precision::Bf16 };
    let whole = if is_model(&source) { Some(source.clone()) } else { trained_in_full(&source)? };
    let RunSettings { system_prompt, prompt_template, chat_template_kwargs, .. } =
        run_settings(&source).unwrap_or_default();
    let prompt_settings = [
        system_prompt.map(|_| "system_prompt"),
        prompt_template.map(|_| "prompt_template"),
        (!chat_template_kwargs.is_empty()).then_some("chat_template_kwargs"),
    ];
    let kept = match (whole, model) {
        (Some(whole), Some(_)) => {
            Err(Error::Input(format!("{} is a whole model, so there is no base to give with --model", whole.display())))
        }
        (Some(whole), None) => convert(&whole, precision, &out),
        (None, model) => merge(&source, model, precision, &out).map(Some),
    }?;
    Ok(Exported { kept, prompt_settings: prompt_settings.into_iter().flatten().collect() })
}

fn merge(source: &Path, model: Option<String>, precision: Precision, out: &Path) -> Result<RetainedUpdate> {
    let adapter = SavedAdapter::open(&adapter_folder(source)?)?;
    let base = model.clone().or(adapter.base_model.clone());
    let base = base.ok_or_else(|| Error::Input("the adapter names no base model. Give it with --model".into()))?;
    let (files, weights) = locate(&base)?;
    let mut provenance = Provenance::of_adapter(source)?.unwrap_or_default();
    let recorded = provenance.base.take();
    if let Some(recorded) = recorded.as_ref().filter(|_| model.is_none())
        && !recorded.has_weights(&weights)?
    {
        return Err(Error::Input(format!(
            "{base} has other weights than the adapter was trained on. Give the right base with --model, or this one \
             to merge with it all the same"
        )));
    }
    let quantised_in = quantised_in(source, recorded)?;
    let base = BaseModel { files: &files, weights: &weights };
    write(&files, &provenance, out, |folder| Ok(base.merge(Some(&adapter), quantised_in, precision, folder)?))
}

fn convert(whole: &Path, precision: Precision, out: &Path) -> Result<Option<RetainedUpdate>> {
    let (files, weights) = locate(&whole.to_string_lossy())?;
    let base = if whole.ends_with("model") { run_settings(whole)?.model } else { None };
    // The result stands alone, so it is exported even if its base has gone.
    let base = base.and_then(|base| locate(&base).ok());
    let base = base.as_ref().map(|(files, weights)| BaseModel { files, weights });
    let trained = TrainedModel { files: &files, weights: &weights };
    let provenance = Provenance::of_model(whole)?.unwrap_or_default();
    let kept = write(&files, &provenance, out, |folder| Ok(trained.convert(base.as_ref(), precision, folder)?))?;
    Ok(base.and(Some(kept)))
}

fn locate(model: &str) -> Result<(ModelFiles, Vec<PathBuf>)> {
    let files = ModelFiles::locate(model)?;
    let weights = files.weights(&|_, _| ())?;
    Ok((files, weights))
}

/// Adds the tokenizer and the provenance to what `write_weights` writes, and only then names the folder `out`.
fn write(
    files: &ModelFiles,
    provenance: &Provenance,
    out: &Path,
    write_weights: impl FnOnce(&Path) -> Result<RetainedUpdate>,
) -> Result<RetainedUpdate> {
    let tokenizer = Tokenizer::load(files)?;
    let parent = out.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let partial =
        fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent)).map_err(Error::writing(parent))?;
    let folder = partial.path().join("model");
    let kept = write_weights(&folder)?;
    tokenizer.save(&folder)?;
    provenance.write(&folder)?;
    fs::rename(&folder, out).map_err(Error::writing(out))?;
    Ok(kept)
}
