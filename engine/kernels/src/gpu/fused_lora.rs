//! LoRA in decoding, with no launch of its own: `A` is more rows of the base weight, and the next kernel adds `B`'s term.
//! Merging the adapter into bf16 weights would round the update away.

use std::sync::Arc;

use candle_core::DType::{BF16, F32};
use candle_core::{Tensor, bail};

use super::nf4_matmul::Nf4Matrix;
use super::rowwise::Projection;
use super::{Gpu, expect};
use crate::ops::{Activation, HeadNorms, Heads, Matrix, RmsNorm, Weights};
use crate::{Kernels, Result};

/// Each row reads all of `B`, without tensor cores. Past these limits, two small matmuls are the better way.
const MAX_RANK: usize = 64;
const MAX_ROWS_TIMES_RANK: usize = 4096;

/// One projection's adapter: `A` as `[rank, inputs]`, and the scaled `Bᵀ` as `[rank, outputs]`.
pub struct AdapterPart {
    pub down: Tensor,
    pub up: Tensor,
}

/// A linear layer of one or more projections, with their adapters.
pub struct FusedLora {
    gpu: Arc<Gpu>,
    base: Base,
    /// `rank` rows for each projection, and zeros up to a multiple of 8.
    down: Tensor,
    up: Tensor,
    bias: Option<Tensor>,
    widths: Arc<[usize]>,
}

enum Base {
    /// The weight and then `down`, in one tensor.
    Dense(Tensor),
    Nf4(Nf4Matrix),
}

impl FusedLora {
    /// With adapters of zeros, for projections of these `widths`. A dense `weight` moves, to make room below it.
    /// It gives nothing where the kernels, the weight or the rank do not allow it.
    pub fn new(
        kernels: &Kernels,
        weight: &mut Matrix,
        bias: Option<&Tensor>,
        widths: &[usize],
        rank: usize,
    ) -> Result<Option<Self>> {
        let Some(gpu) = kernels.gpu.clone().filter(|_| kernels.can_fuse_lora && rank <= MAX_RANK) else {
            return Ok(None);
        };
        let outputs = widths.iter().sum();
        let ranks = (rank * widths.len()).next_multiple_of(8);
        let zeros = |rows: usize, columns: usize| Tensor::zeros((rows, columns), BF16, &kernels.device);
        expect(bias, &[outputs], F32)?;
        let (base, down) = match &mut weight.0 {
            Weights::Dense(dense) => {
                expect([&*dense], &[outputs, dense.dim(1)?], BF16)?;
                let both = Tensor::cat(&[&*dense, &zeros(ranks, dense.dim(1)?)?], 0)?;
                *dense = both.narrow(0, 0, outputs)?;
                let down = both.narrow(0, outputs, ranks)?;
                (Base::Dense(both), down)
            }
            Weights::Stack(stack) => match Nf4Matrix::of(&gpu, stack).filter(|_| stack.shape[0] == outputs) {
                Some(matrix) => (Base::Nf4(matrix), zeros(ranks, stack.shape[1])?),
                None => return Ok(None),
            },
            Weights::Packed(_) | Weights::Banded(_) => return Ok(None),
        };
        Ok(Some(Self { gpu, base, down, up: zeros(rank, outputs)?, bias: bias.cloned(), widths: widths.into() }))
    }

    /// Replaces the adapter of one of the projections.
    pub fn set(&self, projection: usize, AdapterPart { down, up }: &AdapterPart) -> Result<()> {
        let rank = self.up.dim(0)?;
        expect([down], &[rank, self.down.dim(1)?], BF16)?;
        expect([up], &[rank, self.widths[projection]], BF16)?;
        self.down.slice_set(down, 0, projection * rank)?;
        self.up.slice_set(up, 1, self.widths[..projection].iter().sum())
    }

    /// It gives nothing for so many rows that separate matmuls are the better way.
    pub fn forward(&self, x: &Tensor) -> Result<Option<Projected>> {
        let rows = x.dim(0)?;
        let values = match &self.base {
            _ if rows * self.up.dim(0)? > MAX_ROWS_TIMES_RANK => return Ok(None),
            Base::Dense(both) => self.gpu.matmul(x, both, true, BF16, None)?,
            Base::Nf4(_) if rows > Nf4Matrix::MAX_ROWS => return Ok(None),
            Base::Nf4(matrix) => self.gpu.matmul_nf4(x, matrix, Some(&self.down))?,
        };
        Ok(Some(Projected::Deferred(Deferred {
            gpu: self.gpu.clone(),
            values,
            up: self.up.clone(),
            bias: self.bias.clone(),
            widths: self.widths.clone(),
        })))
    }
}

/// A linear layer's output, and the operations that can follow one.
pub enum Projected {
    Whole(Tensor),
    Deferred(Deferred),
}

/// An output that still lacks `B`'s term and the bias.
pub struct Deferred {
    gpu: Arc<Gpu>,
    values: Tensor,
    up: Tensor,
    bias: Option<Tensor>,
    widths: Arc<[usize]>,
}

impl Deferred {
    /// A kernel finds each projection's ranks by the `widths` that it expects.
    fn projection(&self, widths: &[usize]) -> Result<Projection<'_>> {
        if *self.widths != *widths {
            bail!("a kernel needs projections of {widths:?}, and got {:?}", self.widths);
        }
        let (rank, outputs) = self.up.dims2()?;
        let (rows, stride) = self.values.dims2()?;
        let bias = self.bias.as_ref();
        Ok(Projection { values: &self.values, up: Some(&self.up), bias, rows, outputs, stride, rank })
    }
}

impl Projected {
    /// For an operation that cannot add the missing terms itself.
    pub fn whole(&self) -> Result<Tensor> {
        match self {
            Self::Whole(output) => Ok(output.clone()),
            Self::Deferred(output) => output.gpu.complete(output.projection(&output.widths)?, &output.widths),
        }
    }

    /// [`crate::ops::Norm::forward`], with this as the branch.
    pub fn add_and_norm(&self, kernels: &Kernels, residual: &Tensor, norm: &RmsNorm) -> Result<(Tensor, Tensor)> {
        match self {
            Self::Whole(branch) => kernels.norm.forward(residual, Some(branch), norm),
            Self::Deferred(branch) => branch.gpu.norm(residual, Some(branch.projection(&[residual.dim(1)?])?), norm),
        }
    }

    pub fn rotary(
        &self,
        kernels: &Kernels,
        angles: &Tensor,
        heads: Heads,
        norms: Option<&HeadNorms>,
    ) -> Result<Tensor> {
        let widths = [heads.query_width(), heads.key_width(), heads.key_width()];
        match self {
            Self::Whole(qkv) => kernels.rotary.forward(qkv, angles, heads, norms),
            Self::Deferred(qkv) => qkv.gpu.rotary(qkv.projection(&widths)?, angles, heads, norms),
        }
    }

    pub fn swiglu(&self, kernels: &Kernels, activation: Activation) -> Result<Tensor> {
        match self {
            Self::Whole(gate_up) => kernels.swiglu.forward(gate_up, activation),
            Self::Deferred(gate_up) => {
                let parts = gate_up.widths.len().min(2);
                gate_up.gpu.swiglu(gate_up.projection(&[gate_up.widths[0]; 2][..parts])?, parts, activation)
            }
        }
    }
}
