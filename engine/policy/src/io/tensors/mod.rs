//! Tensors by name, from safetensors files.

mod bitsandbytes;
mod file;
mod finite;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use rollout_kernels::Kernels;
use rollout_kernels::nf4::{BLOCK, Nf4};
use rollout_kernels::ops::{Matrix, Part};
use safetensors::tensor::TensorInfo;

use self::file::TensorFile;
pub(crate) use self::finite::require_finite;
use crate::error::{Error, Result};
use crate::threads::in_a_pool;

/// What becomes of a dense checkpoint's weight as it is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Quantisation {
    AsStored,
    Nf4,
}

pub(crate) struct TensorFiles {
    files: Vec<TensorFile>,
    device: Device,
    /// Whoever saved such a checkpoint chose what to leave dense, and that is kept.
    stored_in_4bit: bool,
}

impl TensorFiles {
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let files = paths.iter().map(|path| TensorFile::open(path.as_ref())).collect::<Result<_>>()?;
        let files = Self { files, device: Device::Cpu, stored_in_4bit: false };
        let stored_in_4bit = files.names().any(|name| name.contains(bitsandbytes::STATE));
        Ok(Self { stored_in_4bit, ..files })
    }

    /// Reads into this device's memory, and not the host's.
    pub fn onto(self, device: &Device) -> Self {
        Self { device: device.clone(), ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.files.iter().flat_map(|file| file.header.offset_keys())
    }

    /// The name that the files have for one of the decoder's tensors. A text tower's may lie one level deeper,
    /// in either of the ways that transformers has nested it.
    pub fn stored_name(&self, name: &str) -> String {
        let nested = [name.replacen("model.", "model.language_model.", 1), format!("language_model.{name}")];
        nested.into_iter().find(|nested| self.has(nested)).unwrap_or_else(|| name.to_owned())
    }

    /// The weights of these names and shapes, one below the other. Those stored in 4 bits stay so.
    pub fn fused<'a>(
        &self,
        kernels: &Kernels,
        parts: impl IntoIterator<Item = (&'a str, &'a [usize])>,
        quantisation: Quantisation,
    ) -> Result<Matrix> {
        let dtype = kernels.precision.dtype();
        let parts = parts.into_iter().map(|(name, shape)| self.part(name, shape, dtype, quantisation));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let dense = |part: &Part| if let Part::Dense(weight) = part { Some(weight.clone()) } else { None };
        Ok(match parts.iter().map(dense).collect::<Option<Vec<_>>>() {
            Some(weights) => kernels.linear.prepare(&Tensor::cat(&weights, 0)?)?,
            None => kernels.linear.prepare_4bit(parts, dtype)?,
        })
    }

    /// A weight that is stored in 4 bits comes dequantised.
    pub fn read(&self, name: &str, shape: &[usize], dtype: DType) -> Result<Tensor> {
        self.values(self.part(name, shape, dtype, Quantisation::AsStored)?, dtype)
    }

    /// The values that [`Self::fused`] multiplies by with [`Quantisation::Nf4`], in the precision of `dtype`.
    pub fn read_as_quantised(&self, name: &str, shape: &[usize], dtype: DType) -> Result<Tensor> {
        self.values(self.part(name, shape, dtype, Quantisation::Nf4)?, dtype)
    }

    fn values(&self, part: Part, dtype: DType) -> Result<Tensor> {
        match part {
            Part::Dense(weight) => Ok(weight),
            Part::Nf4(weight) => Ok(in_a_pool(|| weight.dequantise(dtype))??.to_device(&self.device)?),
        }
    }

    fn part(&self, name: &str, shape: &[usize], dtype: DType, quantisation: Quantisation) -> Result<Part> {
        let name = &self.stored_name(name);
        if let Some(weight) = self.stored_nf4(name, shape)? {
            return Ok(Part::Nf4(weight));
        }
        if quantisation == Quantisation::AsStored || self.stored_in_4bit {
            return self.dense(name, shape, dtype, &self.device).map(Part::Dense);
        }
        in_a_pool(|| self.quantised(name, shape, dtype))?.map(Part::Nf4)
    }

    /// From `dtype`, as transformers converts a weight before bitsandbytes sees it.
    fn quantised(&self, name: &str, shape: &[usize], dtype: DType) -> Result<Nf4> {
        /// Whole blocks at any width, and few enough to stay in the cache.
        const STRIP_ROWS: usize = 2 * BLOCK;
        let (file, info) = self.floats(name, shape)?;
        let &[outputs, inputs] = shape else { return Err(Error::Input(format!("{name} is no matrix to quantise"))) };
        let mut weight = Nf4::new([0, inputs], Vec::new(), Vec::new())?;
        for first in (0..outputs).step_by(STRIP_ROWS) {
            let strip = file.rows(name, info, first..outputs.min(first + STRIP_ROWS))?.to_dtype(dtype)?;
            weight.append(
                Nf4::quantise(&strip).map_err(|error| Error::malformed(&file.path, format!("{name}: {error}")))?,
            )?;
        }
        Ok(weight)
    }

    fn dense(&self, name: &str, shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        let (file, info) = self.floats(name, shape)?;
        Ok(file.tensor(name, info, device)?.to_dtype(dtype)?)
    }

    pub fn require_floats(&self, name: &str, shape: &[usize]) -> Result<()> {
        self.floats(name, shape).map(drop)
    }

    fn floats(&self, name: &str, shape: &[usize]) -> Result<(&TensorFile, &TensorInfo)> {
        let (file, info) = self.find(name)?;
        let found = &info.shape;
        let kind = info.dtype;
        if found != shape || !DType::try_from(kind).is_ok_and(|kind| kind.is_float()) {
            return Err(Error::malformed(
                &file.path,
                format!("{name} holds {found:?} of {kind:?}, where {shape:?} floats belong"),
            ));
        }
        Ok((file, info))
    }

    /// Some rows of a dense matrix of that shape, in the host's memory.
    pub fn rows(&self, name: &str, shape: &[usize], rows: Range<usize>) -> Result<Tensor> {
        let (file, info) = self.floats(name, shape)?;
        file.rows(name, info, rows)
    }

    /// The file that holds a tensor.
    pub fn path_of(&self, name: &str) -> Result<&Path> {
        let (file, _) = self.find(name)?;
        Ok(&file.path)
    }

    /// Whether this is a vector in f32 in a checkpoint in bf16, as Qwen3.5's decay rates are.
    pub fn keeps_in_f32(&self, name: &str) -> bool {
        let dtype_of = |name: &str| self.find(name).ok().and_then(|(_, info)| DType::try_from(info.dtype).ok());
        self.find(name).is_ok_and(|(_, info)| info.shape.len() == 1)
            && dtype_of(name) == Some(DType::F32)
            && self.names().any(|other| dtype_of(&other) == Some(DType::BF16))
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_ok()
    }

    fn find(&self, name: &str) -> Result<(&TensorFile, &TensorInfo)> {
        self.files.iter().find_map(|file| Some((file, file.header.info(name)?))).ok_or_else(|| {
            let path = self.files.first().map_or(Path::new("the list of weight files"), |file| &file.path);
            Error::malformed(path, format!("it has no tensor {name}"))
        })
    }
}

/// Writes a safetensors file. `metadata` lands in its header.
pub(crate) fn write_tensors(path: &Path, tensors: Vec<(String, Tensor)>, metadata: (&str, &str)) -> Result<()> {
    let metadata = [(metadata.0.to_owned(), metadata.1.to_owned())].into();
    let bytes = safetensors::serialize(tensors, Some(metadata)).map_err(rollout_kernels::Error::from)?;
    std::fs::write(path, bytes).map_err(Error::io(path))
}
