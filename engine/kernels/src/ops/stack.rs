//! Weights that are multiplied as one matrix, of which some or all are in 4 bits.

use candle_core::{DType, Device, Tensor, bail};

use crate::Result;
use crate::nf4::{BLOCK, LEVELS, Nf4};

/// Some rows of a matrix.
pub enum Part {
    Dense(Tensor),
    Nf4(Nf4),
}

impl Part {
    pub(crate) fn shape(&self) -> Result<[usize; 2]> {
        match self {
            Self::Dense(weight) => Ok(weight.dims2()?.into()),
            Self::Nf4(weight) => Ok(weight.shape),
        }
    }

    /// The shape of the parts, one below the other.
    pub(crate) fn stacked_shape(parts: &[Self]) -> Result<[usize; 2]> {
        let shapes = parts.iter().map(Self::shape).collect::<Result<Vec<_>>>()?;
        match shapes[..] {
            [[_, inputs], ..] if shapes.iter().all(|shape| shape[1] == inputs) => {
                Ok([shapes.iter().map(|shape| shape[0]).sum(), inputs])
            }
            _ => bail!("weights of {shapes:?} make no matrix"),
        }
    }
}

/// Parts in a device's memory.
pub(crate) struct Stack {
    pub shape: [usize; 2],
    pub dtype: DType,
    pub parts: Vec<DevicePart>,
}

pub(crate) enum DevicePart {
    Dense(Tensor),
    Nf4 { elements: usize, codes: Tensor, scales: Tensor },
}

impl Stack {
    /// `upload` puts a part's codes on the device, in the type that the version reads.
    pub fn new(
        parts: Vec<Part>,
        dtype: DType,
        device: &Device,
        upload: impl Fn(Vec<u8>) -> Result<Tensor>,
    ) -> Result<Self> {
        let shape = Part::stacked_shape(&parts)?;
        let on_device = |part| match part {
            Part::Dense(weight) => Ok(DevicePart::Dense(weight.to_dtype(dtype)?.to_device(device)?.contiguous()?)),
            Part::Nf4(Nf4 { shape: [outputs, inputs], codes, scales }) => {
                let codes = upload(codes)?;
                let scales = Tensor::new(scales, device)?;
                Ok(DevicePart::Nf4 { elements: outputs * inputs, codes, scales })
            }
        };
        Ok(Self { shape, dtype, parts: parts.into_iter().map(on_device).collect::<Result<_>>()? })
    }

    /// The reference: the whole matrix from codes in bytes, with plain candle operations.
    pub fn dequantised(&self) -> Result<Tensor> {
        let pairs = Vec::from_iter((0..256).flat_map(|byte| [LEVELS[byte >> 4], LEVELS[byte & 15]]));
        let flat = |part: &DevicePart| match part {
            DevicePart::Dense(weight) => weight.flatten_all(),
            DevicePart::Nf4 { elements, codes, scales } => {
                // As a u8, candle would take the index 255 for padding.
                let ids = codes.to_dtype(DType::U32)?;
                let blocks = scales.dim(0)?;
                let ids = ids.pad_with_zeros(0, 0, blocks * BLOCK / 2 - ids.dim(0)?)?;
                let levels = Tensor::from_slice(&pairs, (256, 2), ids.device())?.index_select(&ids, 0)?;
                let values = levels.reshape((blocks, BLOCK))?.broadcast_mul(&scales.unsqueeze(1)?)?;
                values.flatten_all()?.narrow(0, 0, *elements)?.to_dtype(self.dtype)
            }
        };
        Tensor::cat(&self.parts.iter().map(flat).collect::<Result<Vec<_>>>()?, 0)?.reshape(&self.shape)
    }
}
