//! A whole model as a folder that transformers loads, and in `peft` an adapter as one that PEFT loads.

mod folder;
mod peft;
mod rounding;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use rollout_kernels::Precision;

use self::folder::{copy_side_files, fetch_processor_files, write_model};
pub use self::peft::SavedAdapter;
pub use self::rounding::RetainedUpdate;
use self::rounding::round;
use crate::error::{Error, Result};
use crate::io::model_files::ModelFiles;
use crate::io::tensors::TensorFiles;
use crate::model::architecture::Architecture;
use crate::model::checkpoint::open_checkpoint;
use crate::model::decoder::Decoder;
use crate::params::projection::Projection;
use crate::params::trained::Layout;
use crate::policy::Policy;
use crate::threads::in_a_pool;

/// The model that training started from.
pub struct BaseModel<'a> {
    pub files: &'a ModelFiles,
    pub weights: &'a [PathBuf],
}

impl BaseModel<'_> {
    /// The root mean square of the last matrix in the middle layer's MLP. The other projections are of a like size.
    pub fn weight_size(&self) -> Result<f32> {
        let decoder = Decoder::new(&Architecture::read(self.files)?);
        let projections = decoder.declared.parameters.projections();
        let mut last_in_mlp =
            projections.filter(|spec| matches!(spec.projection, Projection::Down | Projection::OutputLinear));
        let weight = &last_in_mlp.nth(decoder.architecture.layers.len() / 2).expect("each layer has an MLP").weight;
        let values = open_checkpoint(self.weights, &decoder)?.read(&weight.name, &weight.shape, DType::F32)?;
        // candle's arithmetic would start its pool of threads in the embedding program.
        let values: Vec<f32> = values.flatten_all()?.to_vec1()?;
        let squares: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
        Ok((squares / values.len() as f64).sqrt() as f32)
    }

    /// Writes the weights plus the adapter's term. If it was trained on a base that was `quantised_in` some precision,
    /// those are the rounded ones.
    pub fn merge(
        &self,
        adapter: Option<&SavedAdapter>,
        quantised_in: Option<Precision>,
        precision: Precision,
        folder: &Path,
    ) -> Result<RetainedUpdate> {
        let decoder = Decoder::new(&Architecture::read(self.files)?);
        let stored = open_checkpoint(self.weights, &decoder)?;
        if let Some(adapter) = adapter {
            adapter.check_fits(&decoder)?;
        }
        fetch_processor_files(self.files)?;
        let projections: BTreeMap<_, _> = decoder
            .declared
            .parameters
            .projections()
            .map(|spec| (stored.stored_name(&spec.weight.name), spec))
            .collect();
        let dtype = precision.dtype();
        let mut retained = RetainedUpdate::default();
        write_model(self.files, &stored, dtype, folder, |name, shape| {
            let Some(spec) = projections.get(name) else {
                return stored.read(name, shape, if stored.keeps_in_f32(name) { DType::F32 } else { dtype });
            };
            // In `dtype` before the term is added, as when the adapter is applied to a base that was loaded in it.
            let start = match quantised_in {
                Some(precision) => stored.read_as_quantised(name, shape, precision.dtype())?.to_dtype(dtype)?,
                None => stored.read(name, shape, dtype)?,
            };
            let Some(adapter) = adapter.filter(|adapter| adapter.lora.targets.contains(&spec.projection)) else {
                return Ok(start);
            };
            let [a, b] = adapter.matrices(&spec.module, [spec.outputs(), spec.inputs()])?;
            let term = values(in_a_pool(|| (b * f64::from(adapter.lora.scale()))?.matmul(&a))??)?;
            rounded(name, start, |index, start| start + f64::from(term[index]), precision, &mut retained)
        })?;
        copy_side_files(self.files, folder)?;
        Ok(retained)
    }
}

/// The result of full fine-tuning.
pub struct TrainedModel<'a> {
    pub files: &'a ModelFiles,
    pub weights: &'a [PathBuf],
}

impl TrainedModel<'_> {
    /// Writes it in `precision`. Without its `base`, the update is taken to be all that bf16 cannot hold.
    pub fn convert(&self, base: Option<&BaseModel>, precision: Precision, folder: &Path) -> Result<RetainedUpdate> {
        let decoder = Decoder::new(&Architecture::read(self.files)?);
        let trained = open_checkpoint(self.weights, &decoder)?;
        let started_from = base.map(|base| open_checkpoint(base.weights, &decoder)).transpose()?;
        let sources = Vec::from_iter(base.map(|base| base.files).into_iter().chain([self.files]));
        sources.iter().try_for_each(|files| fetch_processor_files(files))?;
        let mut retained = RetainedUpdate::default();
        write_model(self.files, &trained, precision.dtype(), folder, |name, shape| {
            let end = trained.read(name, shape, DType::F32)?;
            let start = match &started_from {
                Some(base) => base.read(name, shape, DType::F32)?,
                None => end.to_dtype(DType::BF16)?,
            };
            let end = values(end)?;
            let keeps_f32 = started_from.as_ref().is_some_and(|base| base.keeps_in_f32(name));
            let precision = if keeps_f32 { Precision::F32 } else { precision };
            rounded(name, start, |index, _| end[index].into(), precision, &mut retained)
        })?;
        sources.iter().try_for_each(|files| copy_side_files(files, folder))?;
        Ok(retained)
    }
}

fn values(tensor: Tensor) -> Result<Vec<f32>> {
    Ok(tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
}

/// [`round`] for a tensor, which adds to `retained`.
fn rounded(
    name: &str,
    start: Tensor,
    end: impl Fn(usize, f64) -> f64 + Send + Sync,
    precision: Precision,
    retained: &mut RetainedUpdate,
) -> Result<Tensor> {
    let shape = start.shape().clone();
    let mut weights = values(start)?;
    *retained = *retained + in_a_pool(|| round(&mut weights, end, precision))?;
    if !weights.iter().all(|weight| weight.is_finite()) {
        return Err(Error::Input(format!("the update makes {name} overflow. Export an earlier checkpoint")));
    }
    Ok(Tensor::from_vec(weights, shape, &Device::Cpu)?.to_dtype(precision.dtype())?)
}

impl Policy {
    /// Takes up what [`Self::save_model`] wrote.
    pub fn load_model(&mut self, folder: &Path) -> Result<()> {
        let Layout::Full(layout) = &self.trained.layout else {
            return Err(Error::Input("a whole model can be taken up only in full fine-tuning".into()));
        };
        let weights = ModelFiles::locate(&folder.to_string_lossy())?.weights(&|_, _| ())?;
        layout.fill(&self.trained.parameters, &open_checkpoint(&weights, &self.decoder)?)?;
        self.prepare_weights()
    }

    /// After full fine-tuning. The master weights as they are, in f32, so that a run resumes exactly. What was not
    /// trained is carried over, such as an image tower.
    pub fn save_model(&self, base: &BaseModel, folder: &Path) -> Result<()> {
        let stored = TensorFiles::open(base.weights)?;
        let trained = self.trained.named(&self.trained.parameters)?;
        let by_name: BTreeMap<_, _> =
            trained.into_iter().map(|(name, view)| (stored.stored_name(&name), view)).collect();
        write_model(base.files, &stored, DType::F32, folder, |name, shape| match by_name.get(name) {
            // A view would take the whole buffer to the host.
            Some(view) => Ok(view.force_contiguous()?),
            None => stored.read(name, shape, DType::F32),
        })?;
        // A hub that is out of reach must not cost a run its weights. An export asks for these files again.
        let _ = fetch_processor_files(base.files);
        copy_side_files(base.files, folder)
    }
}
