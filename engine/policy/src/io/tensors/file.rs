//! One safetensors file. It is read and not mapped, since a map's touched pages count as resident memory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use candle_core::safetensors::Load;
use candle_core::{Device, Tensor};
use safetensors::tensor::{Metadata, TensorInfo, TensorView};

use super::require_finite;
use crate::error::{Error, Result};

/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;

pub(super) struct TensorFile {
    pub path: PathBuf,
    pub header: Metadata,
    file: Mutex<File>,
    data_start: u64,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let read_header = || -> std::result::Result<Self, Box<dyn std::error::Error>> {
            let mut file = File::open(path)?;
            let mut prefix = [0; 8];
            file.read_exact(&mut prefix)?;
            let header_bytes = u64::from_le_bytes(prefix);
            let size = file.metadata()?.len();
            if header_bytes > LARGEST_HEADER.min(size) {
                return Err("it does not start with a safetensors header".into());
            }
            let mut header = vec![0; header_bytes as usize];
            file.read_exact(&mut header)?;
            let header: Metadata = serde_json::from_slice(&header)?;
            let data_start = 8 + header_bytes;
            let promised = data_start.saturating_add(header.data_len() as u64);
            if promised != size {
                return Err(format!("it has {size} bytes, where its header tells of {promised}").into());
            }
            Ok(Self { path: path.to_owned(), header, file: file.into(), data_start })
        };
        read_header().map_err(|error| Error::malformed(path, error))
    }

    pub fn bytes(&self, info: &TensorInfo) -> Result<Vec<u8>> {
        let (start, end) = info.data_offsets;
        let mut bytes = vec![0; end - start];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let read = file.seek(SeekFrom::Start(self.data_start + start as u64)).and_then(|_| file.read_exact(&mut bytes));
        read.map_err(Error::io(&self.path))?;
        Ok(bytes)
    }

    /// Some rows of a matrix that has them, in the host's memory.
    pub fn rows(&self, name: &str, info: &TensorInfo, rows: Range<usize>) -> Result<Tensor> {
        let (start, end) = info.data_offsets;
        let offset = |row: usize| start + row * ((end - start) / info.shape[0]);
        let shape = vec![rows.len(), info.shape[1]];
        let data_offsets = (offset(rows.start), offset(rows.end));
        self.tensor(name, &TensorInfo { dtype: info.dtype, shape, data_offsets }, &Device::Cpu)
    }

    /// Refuses one that is not finite.
    pub fn tensor(&self, name: &str, info: &TensorInfo, device: &Device) -> Result<Tensor> {
        let bytes = self.bytes(info)?;
        let view = TensorView::new(info.dtype, info.shape.clone(), &bytes);
        let view = view.map_err(|error| Error::malformed(&self.path, error))?;
        require_finite(&self.path, name, &view)?;
        view.load(device).map_err(|error| match error.into() {
            Error::Kernel(error) => Error::malformed(&self.path, error),
            other => other,
        })
    }
}
