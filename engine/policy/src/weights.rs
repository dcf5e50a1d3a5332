//! Tensors by name, from safetensors files.

use std::path::{Path, PathBuf};

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};

use crate::error::{Error, Result};

pub(crate) struct TensorFiles {
    files: Vec<(PathBuf, MmapedSafetensors)>,
    device: Device,
}

impl TensorFiles {
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let open = |path: &Path| {
            #[allow(unsafe_code)]
            // SAFETY: the map is only read, and only while loading. We do not guard against a file that changes meanwhile.
            let file = unsafe { MmapedSafetensors::new(path) }.map_err(|error| Error::malformed(path, error))?;
            Ok((path.to_owned(), file))
        };
        Ok(Self { files: paths.iter().map(|path| open(path.as_ref())).collect::<Result<_>>()?, device: Device::Cpu })
    }

    /// Reads into this device's memory, and not the host's.
    pub fn onto(self, device: &Device) -> Self {
        Self { device: device.clone(), ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.files.iter().flat_map(|(_, file)| file.tensors()).map(|(name, _)| name)
    }

    pub fn read(&self, name: &str, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let Some((path, file)) = self.files.iter().find(|(_, file)| file.get(name).is_ok()) else {
            let path = self.files.first().map_or(Path::new("the list of weight files"), |(path, _)| path);
            return Err(Error::malformed(path, format!("it has no tensor {name}")));
        };
        let tensor = file.load(name, &self.device).map_err(|error| match Error::from(error) {
            Error::Kernel(error) => Error::malformed(path, error),
            other => other,
        })?;
        if tensor.dims() != shape || !tensor.dtype().is_float() {
            let (found, kind) = (tensor.dims(), tensor.dtype());
            return Err(Error::malformed(
                path,
                format!("{name} holds {found:?} of {kind:?}, where {shape:?} floats belong"),
            ));
        }
        Ok(tensor.to_dtype(dtype)?)
    }
}

/// Writes a safetensors file. `metadata` lands in its header.
pub(crate) fn write_tensors(path: &Path, tensors: Vec<(String, Tensor)>, metadata: (&str, &str)) -> Result<()> {
    let metadata = [(metadata.0.to_owned(), metadata.1.to_owned())].into();
    let bytes = safetensors::serialize(tensors, Some(metadata)).map_err(rollout_kernels::Error::from)?;
    std::fs::write(path, bytes).map_err(Error::io(path))
}
