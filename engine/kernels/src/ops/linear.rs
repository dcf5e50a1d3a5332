//! Products with a frozen matrix and its low-rank adapter.

use std::ops::Range;

use candle_core::{Tensor, bail};

use super::{Reference, wide};
use crate::Result;
use crate::cpu::PackedMatrix;

/// An `[outputs, inputs]` weight, in the form that suits the version that prepared it.
pub struct Matrix(pub(crate) Weights);

pub(crate) enum Weights {
    Dense(Tensor),
    Packed(PackedMatrix),
}

impl Matrix {
    pub(crate) fn dense(&self) -> Result<&Tensor> {
        match &self.0 {
            Weights::Dense(tensor) => Ok(tensor),
            Weights::Packed(_) => bail!("this matrix was packed for the CPU kernels"),
        }
    }
}

/// Adds `x · downᵀ · upᵀ` to a product.
pub struct Adapter {
    pub down: Matrix,
    pub up: Matrix,
}

/// A product in either direction, and with an adapter the value between its two halves.
pub struct Projected {
    pub output: Tensor,
    pub low_rank: Option<Tensor>,
}

/// Some columns of an activation.
pub struct Columns<'a>(pub &'a Tensor, pub Range<usize>);

pub trait Linear: Send + Sync {
    /// Takes a weight that already has the precision's type, from any device.
    fn prepare(&self, weight: &Tensor) -> Result<Matrix>;

    /// The rows of `table` at the u32 `ids`.
    fn lookup(&self, table: &Matrix, ids: &Tensor) -> Result<Tensor>;

    /// `x · weightᵀ`, plus the adapter's term.
    fn forward(&self, x: &Tensor, weight: &Matrix, adapter: Option<&Adapter>) -> Result<Projected>;

    /// `x · weightᵀ` in f32, whatever the activations' type.
    fn logits(&self, x: &Tensor, weight: &Matrix) -> Result<Tensor>;

    /// The gradients of `x` and of the low-rank value. The frozen weight gets none.
    fn backward(&self, dy: &Tensor, weight: &Matrix, adapter: Option<&Adapter>) -> Result<Projected>;

    /// Adds `scale · leftᵀ · right` to the flat f32 `gradient` from `offset` on: the gradient of a trained weight.
    fn add_outer(&self, gradient: &Tensor, offset: usize, scale: f32, left: Columns, right: Columns) -> Result<()>;
}

impl Reference {
    /// `x · whole + (x · first) · second`.
    fn adapted(&self, x: &Tensor, whole: Tensor, halves: Option<(Tensor, Tensor)>) -> Result<Projected> {
        let product = |x: &Tensor, weight: &Tensor| x.matmul(&weight.to_dtype(x.dtype())?);
        let output = product(x, &whole)?;
        let Some((first, second)) = halves else { return Ok(Projected { output, low_rank: None }) };
        let low_rank = product(x, &first)?;
        Ok(Projected { output: (output + product(&low_rank, &second)?)?, low_rank: Some(low_rank) })
    }
}

impl Linear for Reference {
    fn prepare(&self, weight: &Tensor) -> Result<Matrix> {
        Ok(Matrix(Weights::Dense(weight.to_device(&self.device)?.contiguous()?)))
    }

    fn lookup(&self, table: &Matrix, ids: &Tensor) -> Result<Tensor> {
        self.rounded(&table.dense()?.index_select(ids, 0)?)
    }

    fn forward(&self, x: &Tensor, weight: &Matrix, adapter: Option<&Adapter>) -> Result<Projected> {
        let halves = match adapter {
            Some(Adapter { down, up }) => Some((down.dense()?.t()?, up.dense()?.t()?)),
            None => None,
        };
        self.adapted(x, weight.dense()?.t()?, halves)
    }

    fn logits(&self, x: &Tensor, weight: &Matrix) -> Result<Tensor> {
        wide(x)?.matmul(&wide(weight.dense()?)?.t()?)
    }

    fn backward(&self, dy: &Tensor, weight: &Matrix, adapter: Option<&Adapter>) -> Result<Projected> {
        let halves = match adapter {
            Some(Adapter { down, up }) => Some((up.dense()?.clone(), down.dense()?.clone())),
            None => None,
        };
        self.adapted(dy, weight.dense()?.clone(), halves)
    }

    fn add_outer(&self, gradient: &Tensor, offset: usize, scale: f32, left: Columns, right: Columns) -> Result<()> {
        let take = |Columns(tensor, range): Columns| wide(&tensor.narrow(1, range.start, range.len())?)?.contiguous();
        let outer = (take(left)?.t()?.matmul(&take(right)?)?.flatten_all()? * f64::from(scale))?;
        gradient.slice_set(&(gradient.narrow(0, offset, outer.elem_count())? + outer)?, 0, offset)
    }
}
