//! NF4 as bitsandbytes has it: each block of 64 values of the flattened weight is a scale times one of 16 levels.

use candle_core::{DType, Device, Tensor, bail};
use half::bf16;
use rayon::prelude::*;

use crate::Result;
use crate::cpu::read;

/// The values that share a scale.
pub const BLOCK: usize = 64;

/// Quantiles of the normal distribution, from the QLoRA paper.
pub const LEVELS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// An `[outputs, inputs]` weight in the host's memory.
pub struct Nf4 {
    pub(crate) shape: [usize; 2],
    /// Two to a byte, the first in the high half.
    pub(crate) codes: Vec<u8>,
    pub(crate) scales: Vec<f32>,
}

impl Nf4 {
    pub fn new(shape: [usize; 2], codes: Vec<u8>, scales: Vec<f32>) -> Result<Self> {
        let count = shape[0] * shape[1];
        let found = (codes.len(), scales.len());
        let needed = (count.div_ceil(2), count.div_ceil(BLOCK));
        if found != needed {
            bail!(
                "it has {} bytes and {} scales, where {shape:?} needs {} and {}",
                found.0,
                found.1,
                needed.0,
                needed.1
            );
        }
        if !scales.iter().all(|scale| scale.is_finite()) {
            bail!("it holds a value that is not finite");
        }
        Ok(Self { shape, codes, scales })
    }

    pub fn quantise(weight: &Tensor) -> Result<Self> {
        let shape = weight.dims2()?.into();
        let weight = weight.to_device(&Device::Cpu)?.contiguous()?;
        let (codes, scales) = match weight.dtype() {
            DType::BF16 => encode(&read(&weight)?, |value: bf16| f32::from_bits(u32::from(value.to_bits()) << 16)),
            _ => encode(&read(&weight.to_dtype(DType::F32)?)?, |value: f32| value),
        };
        Self::new(shape, codes, scales)
    }

    /// Adds rows below, which lets a large weight be quantised a strip at a time.
    pub fn append(&mut self, below: Self) -> Result<()> {
        if self.shape[1] != below.shape[1] || !(self.shape[0] * self.shape[1]).is_multiple_of(BLOCK) {
            bail!("{:?} cannot go below {:?} in 4 bits", below.shape, self.shape);
        }
        self.shape[0] += below.shape[0];
        self.codes.extend(below.codes);
        self.scales.extend(below.scales);
        Ok(())
    }

    /// Multiplies in f32, and rounds once.
    pub fn dequantise(&self, dtype: DType) -> Result<Tensor> {
        self.rows(0, self.shape[0])?.to_dtype(dtype)
    }

    pub(crate) fn rows(&self, first: usize, count: usize) -> Result<Tensor> {
        let inputs = self.shape[1];
        let value = |index: usize| {
            let code = self.codes[index / 2] >> (4 - index % 2 * 4) & 15;
            LEVELS[usize::from(code)] * self.scales[index / BLOCK]
        };
        let values: Vec<f32> = (first * inputs..(first + count) * inputs).into_par_iter().map(value).collect();
        Tensor::from_vec(values, (count, inputs), &Device::Cpu)
    }
}

/// Eight codes in a word, from their four bytes. Code `index` then lies at [`shift`].
pub(crate) fn words(codes: &[u8]) -> impl Iterator<Item = u32> {
    codes.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))
}

pub(crate) const fn shift(index: usize) -> u32 {
    4 * (index as u32 ^ 1)
}

fn encode<T: Copy + Sync>(values: &[T], widen: impl Fn(T) -> f32 + Sync) -> (Vec<u8>, Vec<f32>) {
    let mut codes = vec![0; values.len().div_ceil(2)];
    let blocks = values.par_chunks(BLOCK).zip(codes.par_chunks_mut(BLOCK / 2)).with_min_len(256);
    let encode = |(values, codes): (&[T], &mut [u8])| {
        let mut block = [0.0; BLOCK];
        block.iter_mut().zip(values).for_each(|(to, from)| *to = widen(*from));
        encode_block(block, values.len() == BLOCK, codes)
    };
    let scales = blocks.map(encode).collect();
    (codes, scales)
}

/// Returns the scale. Every rounding here is bitsandbytes', which decides the values that lie on a border.
fn encode_block(block: [f32; BLOCK], whole: bool, codes: &mut [u8]) -> f32 {
    // By their bits, so that a NaN is the largest and gets noticed.
    let scale = f32::from_bits(block.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)));
    let divisor = scale.max(1e-38);
    let scaled = if whole { block.map(|value| value * (1.0 / divisor)) } else { block.map(|value| value / divisor) };
    let borders: [f32; 15] = std::array::from_fn(|below| (LEVELS[below] + LEVELS[below + 1]) / 2.0);
    let mut nearest = [0u32; BLOCK];
    for border in borders {
        nearest.iter_mut().zip(&scaled).for_each(|(code, value)| *code += u32::from(*value > border));
    }
    for (byte, [first, second]) in codes.iter_mut().zip(nearest.as_chunks().0) {
        *byte = (first << 4 | second) as u8;
    }
    scale
}
