//! Matmuls with a frozen matrix and its low-rank adapter.

use std::ops::Range;

use candle_core::{DType, Tensor, bail};

use super::{Part, Reference, Stack, to_f32};
use crate::Result;
use crate::cpu::{BandedMatrix, PackedMatrix};

/// An `[outputs, inputs]` weight, in the form that suits the version that prepared it.
pub struct Matrix(pub(crate) Weights);

pub(crate) enum Weights {
    Dense(Tensor),
    Packed(PackedMatrix),
    /// With parts in 4 bits: for the reference and the GPU, and for the CPU.
    Stack(Stack),
    Banded(BandedMatrix),
}

impl Matrix {
    pub(crate) fn dense(&self) -> Result<&Tensor> {
        match &self.0 {
            Weights::Dense(tensor) => Ok(tensor),
            Weights::Packed(_) => bail!("this matrix was packed for the CPU kernels"),
            Weights::Stack(_) | Weights::Banded(_) => bail!("a 4-bit matrix serves only a projection"),
        }
    }

    fn dequantised(&self) -> Result<Tensor> {
        match &self.0 {
            Weights::Stack(stack) => stack.dequantised(),
            _ => self.dense().cloned(),
        }
    }
}

/// Adds `x · downᵀ · upᵀ` to a matmul.
pub struct LoraWeights {
    pub down: Matrix,
    pub up: Matrix,
}

/// A matmul in either direction, and with an adapter the value between its two halves.
pub struct LinearOutput {
    pub output: Tensor,
    pub low_rank: Option<Tensor>,
}

/// Some columns of an activation.
pub struct Columns<'a>(pub &'a Tensor, pub Range<usize>);

pub trait Linear: Send + Sync {
    /// Takes a weight that already has the precision's type, from any device.
    fn prepare(&self, weight: &Tensor) -> Result<Matrix>;

    /// The parts, one below the other, for [`Self::forward`] and [`Self::backward`] alone. Those in 4 bits stay so,
    /// and are multiplied as `dtype`, the precision's type.
    fn prepare_4bit(&self, parts: Vec<Part>, dtype: DType) -> Result<Matrix>;

    /// The rows of `table` at the u32 `ids`, times `scale`.
    fn lookup(&self, table: &Matrix, ids: &Tensor, scale: f32) -> Result<Tensor>;

    /// `x · weightᵀ`, plus the adapter's term.
    fn forward(&self, x: &Tensor, weight: &Matrix, adapter: Option<&LoraWeights>) -> Result<LinearOutput>;

    /// `x · weightᵀ` in f32, whatever the activations' type.
    fn logits(&self, x: &Tensor, weight: &Matrix) -> Result<Tensor>;

    /// The gradients of `x` and of the low-rank value. The frozen weight gets none.
    fn backward(&self, dy: &Tensor, weight: &Matrix, adapter: Option<&LoraWeights>) -> Result<LinearOutput>;

    /// Adds `scale · leftᵀ · right` to the flat f32 `gradient` from `offset` on: the gradient of a trained weight.
    fn add_outer(&self, gradient: &Tensor, offset: usize, scale: f32, left: Columns, right: Columns) -> Result<()>;
}

impl Reference {
    /// `x · whole + (x · first) · second`.
    fn adapted(&self, x: &Tensor, whole: Tensor, halves: Option<(Tensor, Tensor)>) -> Result<LinearOutput> {
        let matmul = |x: &Tensor, weight: &Tensor| x.matmul(&weight.to_dtype(x.dtype())?);
        let output = matmul(x, &whole)?;
        let Some((first, second)) = halves else { return Ok(LinearOutput { output, low_rank: None }) };
        let low_rank = matmul(x, &first)?;
        Ok(LinearOutput { output: (output + matmul(&low_rank, &second)?)?, low_rank: Some(low_rank) })
    }
}

impl Linear for Reference {
    fn prepare(&self, weight: &Tensor) -> Result<Matrix> {
        Ok(Matrix(Weights::Dense(weight.to_device(&self.device)?.contiguous()?)))
    }

    fn prepare_4bit(&self, parts: Vec<Part>, dtype: DType) -> Result<Matrix> {
        Ok(Matrix(Weights::Stack(Stack::new(parts, dtype, &self.device, |codes| Tensor::new(codes, &self.device))?)))
    }

    fn lookup(&self, table: &Matrix, ids: &Tensor, scale: f32) -> Result<Tensor> {
        self.rounded(&(to_f32(&table.dense()?.index_select(ids, 0)?)? * f64::from(scale))?)
    }

    fn forward(&self, x: &Tensor, weight: &Matrix, adapter: Option<&LoraWeights>) -> Result<LinearOutput> {
        let halves = match adapter {
            Some(LoraWeights { down, up }) => Some((down.dense()?.t()?, up.dense()?.t()?)),
            None => None,
        };
        self.adapted(x, weight.dequantised()?.t()?, halves)
    }

    fn logits(&self, x: &Tensor, weight: &Matrix) -> Result<Tensor> {
        to_f32(x)?.matmul(&to_f32(weight.dense()?)?.t()?)
    }

    fn backward(&self, dy: &Tensor, weight: &Matrix, adapter: Option<&LoraWeights>) -> Result<LinearOutput> {
        let halves = match adapter {
            Some(LoraWeights { down, up }) => Some((up.dense()?.clone(), down.dense()?.clone())),
            None => None,
        };
        self.adapted(dy, weight.dequantised()?, halves)
    }

    fn add_outer(&self, gradient: &Tensor, offset: usize, scale: f32, left: Columns, right: Columns) -> Result<()> {
        let take = |Columns(tensor, range): Columns| to_f32(&tensor.narrow(1, range.start, range.len())?)?.contiguous();
        let outer = (take(left)?.t()?.matmul(&take(right)?)?.flatten_all()? * f64::from(scale))?;
        gradient.slice_set(&(gradient.narrow(0, offset, outer.elem_count())? + outer)?, 0, offset)
    }
}
