//! The operations that treat each row on its own: the norm, the rotary embedding and SwiGLU.

use candle_core::DType::{BF16, F32};
use candle_core::{Device, Tensor, bail};

use super::attention::{check_heads, fused_rows, sized};
use super::{Gpu, expect, threads_for};
use crate::Result;
use crate::ops::{Activation, HeadNorms, Heads, Norm, RmsNorm, Rotary, SwiGlu};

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

/// The heads' norms, as the rotary kernels take them.
#[derive(Default)]
struct NormArguments<'a> {
    query: Option<&'a Tensor>,
    key: Option<&'a Tensor>,
    query_epsilon: f32,
    key_epsilon: f32,
}

impl<'a> NormArguments<'a> {
    fn of(norms: Option<&'a HeadNorms>, heads: Heads) -> Result<Self> {
        let Some(HeadNorms { query, key }) = norms else { return Ok(Self::default()) };
        expect([&query.weight, &key.weight], &[heads.dim], F32)?;
        let [query_epsilon, key_epsilon] = [query.epsilon, key.epsilon];
        Ok(Self { query: Some(&query.weight), key: Some(&key.weight), query_epsilon, key_epsilon })
    }
}

/// A warp for each head.
fn rotary_grid(rows: usize, heads: Heads) -> [usize; 2] {
    [rows, (heads.query + 2 * heads.key_value).div_ceil(SMALL_BLOCK / 32)]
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

    pub(super) fn swiglu(&self, gate_up: Projection) -> Result<Tensor> {
        let Projection { values, up, bias, rows, outputs, stride, rank } = gate_up;
        let width = outputs / 2;
        gate_up.expect(rows, 2 * width)?;
        let output = self.activation(rows, width)?;
        let grid = [rows.div_ceil(SMALL_BLOCK / 32), chunks(width)?.count.div_ceil(32)];
        // SAFETY: the shape was checked above.
        unsafe {
            launch!(self, "swiglu_forward", grid, SMALL_BLOCK, [&output, values, up, bias, stride, rank, rows, width])
        }?;
        Ok(output)
    }

    pub(super) fn rotary(
        &self,
        qkv: Projection,
        angles: &Tensor,
        heads: Heads,
        norms: Option<&HeadNorms>,
    ) -> Result<Tensor> {
        check_heads(heads)?;
        let Projection { values, up, bias, rows, stride, rank, .. } = qkv;
        qkv.expect(rows, heads.fused_width())?;
        expect([angles], &[rows, heads.dim], F32)?;
        let NormArguments { query, key, query_epsilon, key_epsilon } = NormArguments::of(norms, heads)?;
        let Heads { query: queries, key_value: keys, dim } = heads;
        let output = self.activation(rows, heads.fused_width())?;
        // SAFETY: the shapes were checked above.
        unsafe {
            launch!(
                self,
                &sized("rotary_forward", heads),
                rotary_grid(rows, heads),
                SMALL_BLOCK,
                [
                    &output,
                    values,
                    up,
                    bias,
                    angles,
                    query,
                    key,
                    stride,
                    rank,
                    query_epsilon,
                    key_epsilon,
                    queries,
                    keys,
                    dim
                ]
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
    fn forward(&self, gate_up: &Tensor, _: Activation) -> Result<Tensor> {
        self.swiglu(Projection::whole(gate_up)?)
    }

    fn backward(&self, gate_up: &Tensor, _: Activation, dy: &Tensor) -> Result<Tensor> {
        let (rows, width) = dy.dims2()?;
        expect([gate_up], &[rows, 2 * width], BF16)?;
        expect([dy], &[rows, width], BF16)?;
        let d_gate_up = self.activation(rows, 2 * width)?;
        let grid = [rows, chunks(width)?.count.div_ceil(SMALL_BLOCK)];
        // SAFETY: the shapes were checked above.
        unsafe { launch!(self, "swiglu_backward", grid, SMALL_BLOCK, [&d_gate_up, gate_up, dy, width]) }?;
        Ok(d_gate_up)
    }
}

impl Rotary for Gpu {
    fn angles(&self, positions: &[u32], frequencies: &[f32], scale: f32, device: &Device) -> Result<Tensor> {
        let grid = [positions.len(), 1];
        let pairs = frequencies.len();
        let angles = self.output(&[positions.len(), 2 * pairs], F32)?;
        let positions = Tensor::new(positions, device)?;
        let frequencies = Tensor::new(frequencies, device)?;
        // SAFETY: the tensors were made with these sizes.
        unsafe { launch!(self, "rotary_angles", grid, 64, [&angles, &positions, &frequencies, scale, pairs]) }?;
        Ok(angles)
    }

    fn forward(&self, qkv: &Tensor, angles: &Tensor, heads: Heads, norms: Option<&HeadNorms>) -> Result<Tensor> {
        self.rotary(Projection::whole(qkv)?, angles, heads, norms)
    }

    fn backward(
        &self,
        d_qkv_rope: &Tensor,
        angles: &Tensor,
        heads: Heads,
        norms: Option<(&HeadNorms, &Tensor)>,
    ) -> Result<Tensor> {
        let (norms, qkv) = norms.unzip();
        let rows = fused_rows(d_qkv_rope, heads)?;
        expect([angles], &[rows, heads.dim], F32)?;
        expect(qkv, d_qkv_rope.dims(), BF16)?;
        let NormArguments { query, key, query_epsilon, key_epsilon } = NormArguments::of(norms, heads)?;
        let Heads { query: queries, key_value: keys, dim } = heads;
        let d_qkv = self.activation(rows, heads.fused_width())?;
        // SAFETY: the shapes were checked above.
        unsafe {
            launch!(
                self,
                &sized("rotary_backward", heads),
                rotary_grid(rows, heads),
                SMALL_BLOCK,
                [&d_qkv, d_qkv_rope, qkv, angles, query, key, query_epsilon, key_epsilon, queries, keys, dim]
            )
        }?;
        Ok(d_qkv)
    }
}
