//! The operations that treat each row on its own: here the norm and SwiGLU.

mod attention_gate;
mod rotary;

use candle_core::DType::{BF16, F32};
use candle_core::{Tensor, bail};

pub(super) use self::rotary::{ROTATIONS_SERVED, serves_rotation};
use super::{Gpu, expect, threads_for};
use crate::Result;
use crate::ops::{Activation, Norm, RmsNorm, SwiGlu};

/// How the chunks of 8 elements in a row are shared out.
pub(super) struct Chunks {
    /// For one block that loops over the row.
    pub threads: usize,
    count: usize,
}

const SMALL_BLOCK: usize = 256;

pub(super) fn chunks(width: usize) -> Result<Chunks> {
    if !width.is_multiple_of(8) {
        bail!("a kernel needs a width that is a multiple of 8, and got {width}");
    }
    Ok(Chunks { threads: threads_for(width / 8), count: width / 8 })
}

/// The grid of a kernel that has a thread for each chunk.
fn thread_for_each_chunk(rows: usize, width: usize) -> Result<[usize; 2]> {
    Ok([rows, chunks(width)?.count.div_ceil(SMALL_BLOCK)])
}

/// That of one whose blocks take 32 chunks of several rows.
fn warp_for_each_row(rows: usize, chunks: usize) -> [usize; 2] {
    [rows.div_ceil(SMALL_BLOCK / 32), chunks.div_ceil(32)]
}

/// A linear layer's output, as `projection.cuh` reads it.
#[derive(Clone, Copy)]
pub(super) struct Projection<'a> {
    pub values: &'a Tensor,
    pub up: Option<&'a Tensor>,
    pub bias: Option<&'a Tensor>,
    pub rows: usize,
    pub outputs: usize,
    pub stride: usize,
    pub rank: usize,
}

impl<'a> Projection<'a> {
    /// One that has nothing left to add.
    fn whole(values: &'a Tensor) -> Result<Self> {
        let (rows, outputs) = values.dims2()?;
        expect([values], &[rows, outputs], BF16)?;
        Ok(Self { values, up: None, bias: None, rows, outputs, stride: outputs, rank: 0 })
    }

    fn expect(&self, rows: usize, outputs: usize) -> Result<()> {
        if (self.rows, self.outputs) != (rows, outputs) {
            bail!("a kernel needs {rows} rows of {outputs}, and got {} of {}", self.rows, self.outputs);
        }
        Ok(())
    }
}

impl Gpu {
    pub(super) fn norm(
        &self,
        residual: &Tensor,
        branch: Option<Projection>,
        norm: &RmsNorm,
    ) -> Result<(Tensor, Tensor)> {
        let (rows, width) = residual.dims2()?;
        let RmsNorm { weight, epsilon } = norm;
        expect([residual], &[rows, width], BF16)?;
        expect([weight], &[width], F32)?;
        let projection @ Projection { up, bias, stride, rank, .. } = branch.unwrap_or(Projection::whole(residual)?);
        projection.expect(rows, width)?;
        let branch = branch.map(|branch| branch.values);
        let sum = if branch.is_some() { self.activation(rows, width)? } else { residual.clone() };
        let normed = self.activation(rows, width)?;
        // SAFETY: the shapes were checked above.
        unsafe {
            launch!(
                self,
                "norm_forward",
                [rows, 1],
                chunks(width)?.threads,
                [&sum, &normed, residual, branch, up, bias, weight, stride, rank, *epsilon, width]
            )
        }?;
        Ok((sum, normed))
    }

    /// Gate and up are two `parts`, each with its adapter, or one.
    pub(super) fn swiglu(&self, gate_up: Projection, parts: usize, activation: Activation) -> Result<Tensor> {
        let Projection { values, up, bias, rows, outputs, stride, rank } = gate_up;
        let width = outputs / 2;
        gate_up.expect(rows, 2 * width)?;
        let [linear, cubic] = activation.coefficients();
        let output = self.activation(rows, width)?;
        let grid = warp_for_each_row(rows, chunks(width)?.count);
        // SAFETY: the shape was checked above.
        unsafe {
            launch!(
                self,
                "swiglu_forward",
                grid,
                SMALL_BLOCK,
                [&output, values, up, bias, stride, rank, parts, linear, cubic, rows, width]
            )
        }?;
        Ok(output)
    }

    /// Adds the missing terms to the output of projections of these `widths`.
    pub(super) fn complete(&self, projection: Projection, widths: &[usize]) -> Result<Tensor> {
        let Projection { values, up, bias, rows, outputs, stride, rank } = projection;
        if widths.len() > 4 {
            bail!("a kernel completes up to four projections, and got {widths:?}");
        }
        let [second, third, fourth] = [1, 2, 3].map(|part| widths.iter().take(part).sum::<usize>());
        let output = self.activation(rows, outputs)?;
        // SAFETY: a projection's tensors fit its sizes, and it has ranks for each of its parts.
        unsafe {
            launch!(
                self,
                "complete_projection",
                warp_for_each_row(rows, outputs.div_ceil(8)),
                SMALL_BLOCK,
                [&output, values, up, bias, stride, rank, second, third, fourth, rows, outputs]
            )
        }?;
        Ok(output)
    }
}

impl Norm for Gpu {
    fn forward(&self, residual: &Tensor, branch: Option<&Tensor>, norm: &RmsNorm) -> Result<(Tensor, Tensor)> {
        self.norm(residual, branch.map(Projection::whole).transpose()?, norm)
    }

    fn backward(&self, sum: &Tensor, norm: &RmsNorm, d_normed: &Tensor, d_residual: Option<&Tensor>) -> Result<Tensor> {
        let (rows, width) = sum.dims2()?;
        let RmsNorm { weight, epsilon } = norm;
        expect(d_residual.into_iter().chain([sum, d_normed]), &[rows, width], BF16)?;
        expect([weight], &[width], F32)?;
        let d_sum = self.activation(rows, width)?;
        let threads = chunks(width)?.threads;
        // SAFETY: the shapes were checked above.
        unsafe {
            launch!(
                self,
                "norm_backward",
                [rows, 1],
                threads,
                [&d_sum, sum, d_normed, d_residual, weight, *epsilon, width]
            )
        }?;
        Ok(d_sum)
    }
}

impl SwiGlu for Gpu {
    fn forward(&self, gate_up: &Tensor, activation: Activation) -> Result<Tensor> {
        self.swiglu(Projection::whole(gate_up)?, 1, activation)
    }

    fn backward(&self, gate_up: &Tensor, activation: Activation, dy: &Tensor) -> Result<Tensor> {
        let (rows, width) = dy.dims2()?;
        expect([gate_up], &[rows, 2 * width], BF16)?;
        expect([dy], &[rows, width], BF16)?;
        let d_gate_up = self.activation(rows, 2 * width)?;
        let [linear, cubic] = activation.coefficients();
        let grid = thread_for_each_chunk(rows, width)?;
        // SAFETY: the shapes were checked above.
        unsafe {
            launch!(self, "swiglu_backward", grid, SMALL_BLOCK, [&d_gate_up, gate_up, dy, linear, cubic, width])
        }?;
        Ok(d_gate_up)
    }
}
