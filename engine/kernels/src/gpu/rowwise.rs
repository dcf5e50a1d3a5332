//! The operations that treat each row on its own: the norm, the rotary embedding and SwiGLU.

use candle_core::DType::{BF16, F32};
use candle_core::{Tensor, bail};

use super::attention::fused_rows;
use super::{Gpu, expect, threads_for};
use crate::Result;
use crate::ops::{HeadNorms, Heads, Norm, RmsNorm, Rotary, SwiGlu};

/// How the chunks of 8 elements in a row are shared out.
pub(super) struct Chunks {
    /// For one block that loops over the row.
    pub threads: usize,
    /// How many blocks of [`SMALL_BLOCK`] threads take a chunk each.
    blocks: usize,
}

const SMALL_BLOCK: usize = 256;

pub(super) fn chunks(width: usize) -> Result<Chunks> {
    if !width.is_multiple_of(8) {
        bail!("a kernel needs a width that is a multiple of 8, and got {width}");
    }
    Ok(Chunks { threads: threads_for(width / 8), blocks: (width / 8).div_ceil(SMALL_BLOCK) })
}

impl Norm for Gpu {
    fn forward(&self, residual: &Tensor, branch: Option<&Tensor>, norm: &RmsNorm) -> Result<(Tensor, Tensor)> {
        let (rows, width) = residual.dims2()?;
        let RmsNorm { weight, epsilon } = norm;
        expect(branch.into_iter().chain([residual]), &[rows, width], BF16)?;
        expect([weight], &[width], F32)?;
        let sum = if branch.is_some() { self.activation(rows, width)? } else { residual.clone() };
        let normed = self.activation(rows, width)?;
        let threads = chunks(width)?.threads;
        // SAFETY: the shapes were checked above.
        unsafe {
            launch!(
                self,
                "norm_forward",
                [rows, 1],
                threads,
                [&sum, &normed, residual, branch, weight, *epsilon, width]
            )
        }?;
        Ok((sum, normed))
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
    fn forward(&self, gate_up: &Tensor) -> Result<Tensor> {
        let rows = gate_up.dim(0)?;
        let width = gate_up.dim(1)? / 2;
        expect([gate_up], &[rows, 2 * width], BF16)?;
        let output = self.activation(rows, width)?;
        let grid = [rows, chunks(width)?.blocks];
        // SAFETY: the shape was checked above.
        unsafe { launch!(self, "swiglu_forward", grid, SMALL_BLOCK, [&output, gate_up, width]) }?;
        Ok(output)
    }

    fn backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let (rows, width) = dy.dims2()?;
        expect([gate_up], &[rows, 2 * width], BF16)?;
        expect([dy], &[rows, width], BF16)?;
        let d_gate_up = self.activation(rows, 2 * width)?;
        let grid = [rows, chunks(width)?.blocks];
        // SAFETY: the shapes were checked above.
        unsafe { launch!(self, "swiglu_backward", grid, SMALL_BLOCK, [&d_gate_up, gate_up, dy, width]) }?;
        Ok(d_gate_up)
    }
}

#[derive(Clone, Copy)]
enum Direction<'a> {
    Forward,
    /// Through norms, this needs the input of the forward pass.
    Backward {
        qkv: Option<&'a Tensor>,
    },
}

impl Gpu {
    fn rotate(
        &self,
        x: &Tensor,
        angles: &Tensor,
        heads: Heads,
        norms: Option<&HeadNorms>,
        direction: Direction,
    ) -> Result<Tensor> {
        let rows = fused_rows(x, heads)?;
        let (query, key) = norms.map(|norms| (&norms.query.weight, &norms.key.weight)).unzip();
        let (query_epsilon, key_epsilon) = norms.map_or((0.0, 0.0), |norms| (norms.query.epsilon, norms.key.epsilon));
        expect([angles], &[rows, heads.dim], F32)?;
        expect(query.into_iter().chain(key), &[heads.dim], F32)?;
        if let Direction::Backward { qkv } = direction {
            expect(qkv, x.dims(), BF16)?;
        }
        let output = self.activation(rows, heads.fused_width())?;
        let grid = [rows, (heads.query + 2 * heads.key_value).div_ceil(SMALL_BLOCK / 32)];
        let Heads { query: queries, key_value: keys, dim } = heads;
        // SAFETY: the shapes were checked above.
        unsafe {
            match direction {
                Direction::Forward => launch!(
                    self,
                    "rotary_forward",
                    grid,
                    SMALL_BLOCK,
                    [&output, x, angles, query, key, query_epsilon, key_epsilon, queries, keys, dim]
                ),
                Direction::Backward { qkv } => launch!(
                    self,
                    "rotary_backward",
                    grid,
                    SMALL_BLOCK,
                    [&output, x, qkv, angles, query, key, query_epsilon, key_epsilon, queries, keys, dim]
                ),
            }
        }?;
        Ok(output)
    }
}

impl Rotary for Gpu {
    fn forward(&self, qkv: &Tensor, angles: &Tensor, heads: Heads, norms: Option<&HeadNorms>) -> Result<Tensor> {
        self.rotate(qkv, angles, heads, norms, Direction::Forward)
    }

    fn backward(
        &self,
        d_qkv_rope: &Tensor,
        angles: &Tensor,
        heads: Heads,
        norms: Option<(&HeadNorms, &Tensor)>,
    ) -> Result<Tensor> {
        let (norms, qkv) = norms.unzip();
        self.rotate(d_qkv_rope, angles, heads, norms, Direction::Backward { qkv })
    }
}
