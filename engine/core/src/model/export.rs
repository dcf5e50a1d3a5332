//! Merges a run's result into one model.

use std::fs;
use std::path::{Path, PathBuf};

use rollout_policy::{BaseModel, ModelFiles, Precision, RetainedUpdate, SavedAdapter, Tokenizer, TrainedModel};

use super::saved_run::{is_model, quantised_in, run_settings, trained_in_full};
use super::weights::newer_weights;
use crate::config::Dtype;
use crate::hardware::precision;
use crate::storage::layout::{CHECKPOINTS, adapter_folder};
use crate::storage::provenance::Provenance;
use crate::{Error, Remedy, Result};

/// Writes what a run has trained as one model, which Transformers and vLLM load. An adapter is merged into its base.
///
/// ```no_run
/// let report = rollout_engine::Export::new("runs/default").output_dir("my-model").run()?;
/// println!("wrote {}", report.output_dir.display());
/// # Ok::<(), rollout_engine::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Export {
    source: PathBuf,
    output_dir: Option<PathBuf>,
    base_model: Option<String>,
    dtype: Dtype,
}

/// What an [`Export`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportReport {
    /// The folder of the model.
    pub output_dir: PathBuf,
    /// How much of the update survives rounding. It is unknown for a fully trained model whose base has gone.
    pub retained_update: Option<RetainedUpdate>,
    /// The run's settings that shaped its prompts. A model's files do not hold them, so each request must apply them.
    pub prompt_settings: Vec<&'static str>,
}

impl Export {
    /// `source` is a run folder, a checkpoint, or an adapter's folder or name on the hub.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), output_dir: None, base_model: None, dtype: Dtype::Bfloat16 }
    }

    /// A new or empty folder. The default is `RUN/merged`, `RUN/merged-step-N` for a checkpoint, and `NAME-merged` for
    /// `OWNER/NAME`.
    pub fn output_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.output_dir = Some(folder.into());
        self
    }

    /// Merges into this model, in place of the one that the adapter names.
    pub fn base_model(mut self, model: impl Into<String>) -> Self {
        self.base_model = Some(model.into());
        self
    }

    /// The default is bfloat16. float32 is exact, but only for a program that loads it in float32.
    pub fn dtype(mut self, dtype: Dtype) -> Self {
        self.dtype = dtype;
        self
    }

    /// The folder appears whole or not at all.
    pub fn run(self) -> Result<ExportReport> {
        let out = self.output_dir.unwrap_or_else(|| default_output_dir(&self.source));
        if out.exists() && !fs::read_dir(&out).is_ok_and(|mut entries| entries.next().is_none()) {
            return Err(Error::bad_input(format!("{} exists already", out.display()))
                .with_path(out)
                .with_remedies([Remedy::ChangeDestination]));
        }
        let source = newer_weights(&self.source)?.unwrap_or(self.source);
        let precision = precision(self.dtype);
        let whole = if is_model(&source) { Some(source.clone()) } else { trained_in_full(&source)? };
        let prompt_settings = run_settings(&source).unwrap_or_default().prompt_settings();
        let retained_update = match whole {
            Some(whole) if self.base_model.is_some() => {
                let whole = whole.display();
                return Err(Error::bad_model(format!("{whole} is a whole model, so there is no base to merge into"))
                    .with_remedies([Remedy::LeaveOutBaseModel]));
            }
            Some(whole) => convert(&whole, precision, &out)?,
            None => Some(merge(&source, self.base_model, precision, &out)?),
        };
        Ok(ExportReport { output_dir: out, retained_update, prompt_settings })
    }
}

/// Never inside a checkpoint, which its run may delete.
fn default_output_dir(source: &Path) -> PathBuf {
    // A folder OWNER/NAME would hide the repository of that name.
    if let Some(name) = source.file_name().filter(|_| !source.exists()) {
        return format!("{}-merged", name.display()).into();
    }
    let is_checkpoint = |path: &&Path| path.parent().is_some_and(|parent| parent.ends_with(CHECKPOINTS));
    let checkpoint = source.ancestors().take(2).find(is_checkpoint);
    match checkpoint.and_then(|path| Some((path.parent()?.parent()?, path.file_name()?))) {
        Some((run, step)) => run.join(format!("merged-{}", step.display())),
        None => source.join("merged"),
    }
}

fn merge(source: &Path, model: Option<String>, precision: Precision, out: &Path) -> Result<RetainedUpdate> {
    let adapter = SavedAdapter::open(&adapter_folder(source)?)?;
    let base = model.clone().or(adapter.base_model.clone());
    let base = base.ok_or_else(|| {
        Error::bad_model("the adapter names no base model".into()).with_remedies([Remedy::GiveBaseModel])
    })?;
    let (files, weights) = locate(&base)?;
    let mut provenance = Provenance::of_adapter(source)?.unwrap_or_default();
    let recorded = provenance.base.take();
    if let Some(recorded) = recorded.as_ref().filter(|_| model.is_none())
        && !recorded.has_weights(&weights)?
    {
        return Err(Error::bad_model(format!(
            "{base} has other weights than the adapter was trained on, so it is not the right base"
        ))
        .with_remedies([Remedy::GiveBaseModel, Remedy::Other("name this one to merge all the same".into())]));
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
    let retained = write(&files, &provenance, out, |folder| Ok(trained.convert(base.as_ref(), precision, folder)?))?;
    Ok(base.and(Some(retained)))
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
    let retained = write_weights(&folder)?;
    tokenizer.save(&folder)?;
    provenance.write(&folder)?;
    fs::rename(&folder, out).map_err(Error::writing(out))?;
    Ok(retained)
}
