//! A safetensors file of large flat buffers, written and read without a second copy of them in memory.

use std::borrow::Cow;
use std::ops::Deref;
use std::path::Path;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{CpuStorage, DType, Device, Storage, Tensor};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError};

use crate::error::{Error, Result};

/// A buffer is filled this many bytes at a time.
const PIECE_BYTES: usize = 1 << 20;

/// A tensor that lends its bytes to the writer. Candle's own view copies them.
struct BorrowedView<'a, Guard> {
    tensor: &'a Tensor,
    storage: Guard,
}

impl<Guard: Deref<Target = Storage>> safetensors::View for BorrowedView<'_, Guard> {
    fn dtype(&self) -> Dtype {
        self.tensor.dtype().into()
    }

    fn shape(&self) -> &[usize] {
        self.tensor.dims()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        match (&*self.storage, self.tensor.layout().contiguous_offsets()) {
            (Storage::Cpu(CpuStorage::U8(bytes)), Some((start, end))) => bytes[start..end].into(),
            (Storage::Cpu(CpuStorage::F32(floats)), Some((start, end))) => {
                bytemuck::cast_slice(&floats[start..end]).into()
            }
            _ => safetensors::View::data(self.tensor),
        }
    }

    fn data_len(&self) -> usize {
        safetensors::View::data_len(self.tensor)
    }
}

/// `metadata` lands in the header. Buffers on a GPU are first copied to the host.
pub(crate) fn write(
    path: &Path,
    numbers: &[(&str, f64)],
    buffers: &[(&str, &Tensor)],
    metadata: (&str, &str),
) -> Result<()> {
    let numbers = numbers.iter().map(|&(name, number)| Ok((name, Tensor::new(number, &Device::Cpu)?)));
    let buffers = buffers.iter().map(|&(name, buffer)| Ok((name, buffer.to_device(&Device::Cpu)?)));
    let tensors: Vec<_> = numbers.chain(buffers).collect::<Result<_>>()?;
    let views =
        tensors.iter().map(|(name, tensor)| (name, BorrowedView { tensor, storage: tensor.storage_and_layout().0 }));
    let metadata = [(metadata.0.to_owned(), metadata.1.to_owned())].into();
    safetensors::serialize_to_file(views, Some(metadata), path).map_err(|error| match error {
        SafeTensorError::IoError(error) => Error::io(path)(error),
        other => Error::Kernel(other.into()),
    })
}

pub(crate) struct StateFile<'a> {
    path: &'a Path,
    file: MmapedSafetensors,
}

impl<'a> StateFile<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        #[allow(unsafe_code)]
        // SAFETY: the map is only read, and `write` replaces a file and never changes one.
        let file = unsafe { MmapedSafetensors::new(path) }.map_err(|error| Error::malformed(path, error))?;
        Ok(Self { path, file })
    }

    fn view(&self, name: &str, shape: &[usize], dtype: DType) -> Result<TensorView<'_>> {
        let view = self.file.get(name).map_err(|_| Error::malformed(self.path, format!("it has no tensor {name}")))?;
        let found = view.shape();
        let kind = view.dtype();
        if found != shape || kind != dtype.into() {
            let reason = format!("{name} holds {found:?} of {kind:?}, where {shape:?} of {dtype:?} belong");
            return Err(Error::malformed(self.path, reason));
        }
        Ok(view)
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        let view = self.view(name, &[], DType::F64)?;
        Ok(Tensor::from_raw_buffer(view.data(), DType::F64, &[], &Device::Cpu)?.to_scalar()?)
    }

    /// Overwrites the buffers. If the file lacks any of them in its size and type, none changes.
    pub fn fill(&self, buffers: &[(&str, &Tensor)]) -> Result<()> {
        let views = buffers.iter().map(|(name, buffer)| self.view(name, buffer.dims(), buffer.dtype()));
        for (view, (_, buffer)) in views.collect::<Result<Vec<_>>>()?.iter().zip(buffers) {
            let width = buffer.dtype().size_in_bytes();
            for (index, bytes) in view.data().chunks(PIECE_BYTES).enumerate() {
                let piece = Tensor::from_raw_buffer(bytes, buffer.dtype(), &[bytes.len() / width], buffer.device())?;
                buffer.slice_set(&piece, 0, index * PIECE_BYTES / width)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_of_several_pieces_come_back_whole() -> Result<()> {
        let folder = tempfile::TempDir::new().unwrap();
        let path = folder.path().join("state.safetensors");
        let floats = Tensor::arange(0f32, 300_000.0, &Device::Cpu)?.narrow(0, 7, 299_000)?;
        let bytes = Tensor::from_iter((0..PIECE_BYTES + 5).map(|index| (index % 251) as u8), &Device::Cpu)?;
        write(&path, &[("number", 0.1)], &[("floats", &floats), ("bytes", &bytes)], ("kind", "test"))?;

        let file = StateFile::open(&path)?;
        let new_floats = floats.zeros_like()?;
        let new_bytes = bytes.zeros_like()?;
        file.fill(&[("floats", &new_floats), ("bytes", &new_bytes)])?;
        assert_eq!(file.number("number")?, 0.1);
        assert!(new_floats.to_vec1::<f32>()? == floats.to_vec1::<f32>()?);
        assert!(new_bytes.to_vec1::<u8>()? == bytes.to_vec1::<u8>()?);
        Ok(())
    }
}
