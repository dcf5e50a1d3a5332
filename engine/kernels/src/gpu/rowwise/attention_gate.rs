//! The sigmoid gate on attention's output.

use candle_core::DType::BF16;
use candle_core::Tensor;

use super::{SMALL_BLOCK, chunks, thread_for_each_chunk};
use crate::Result;
use crate::gpu::{Gpu, expect};
use crate::ops::{AttentionGate, Heads};

/// The widths of the queries and of a plain fused projection. No chunk may lie in two heads.
fn widths(heads: Heads) -> Result<[usize; 2]> {
    chunks(heads.dim)?;
    Ok([heads.query_width(), heads.fused_width()])
}

impl AttentionGate for Gpu {
    fn split(&self, projected: &Tensor, heads: Heads) -> Result<(Tensor, Tensor)> {
        let rows = projected.dim(0)?;
        let [queries, fused] = widths(heads)?;
        expect([projected], &[rows, fused + queries], BF16)?;
        let qkv = self.activation(rows, fused)?;
        let gate = self.activation(rows, queries)?;
        let grid = thread_for_each_chunk(rows, fused + queries)?;
        // SAFETY: the shapes were checked above.
        unsafe {
            launch!(self, "split_gates", grid, SMALL_BLOCK, [&qkv, &gate, projected, queries, fused, heads.dim])
        }?;
        Ok((qkv, gate))
    }

    fn join(&self, qkv: &Tensor, gate: &Tensor, heads: Heads) -> Result<Tensor> {
        let rows = qkv.dim(0)?;
        let [queries, fused] = widths(heads)?;
        expect([qkv], &[rows, fused], BF16)?;
        expect([gate], &[rows, queries], BF16)?;
        let projected = self.activation(rows, fused + queries)?;
        let grid = thread_for_each_chunk(rows, fused + queries)?;
        // SAFETY: the shapes were checked above.
        unsafe { launch!(self, "join_gates", grid, SMALL_BLOCK, [&projected, qkv, gate, queries, fused, heads.dim]) }?;
        Ok(projected)
    }

    fn forward(&self, x: &Tensor, gate: &Tensor) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        expect([x, gate], &[rows, width], BF16)?;
        let output = self.activation(rows, width)?;
        let grid = thread_for_each_chunk(rows, width)?;
        // SAFETY: the shapes were checked above.
        unsafe { launch!(self, "gate_forward", grid, SMALL_BLOCK, [&output, x, gate, width]) }?;
        Ok(output)
    }

    fn backward(&self, x: &Tensor, gate: &Tensor, dy: &Tensor) -> Result<(Tensor, Tensor)> {
        let (rows, width) = x.dims2()?;
        expect([x, gate, dy], &[rows, width], BF16)?;
        let dx = self.activation(rows, width)?;
        let d_gate = self.activation(rows, width)?;
        let grid = thread_for_each_chunk(rows, width)?;
        // SAFETY: the shapes were checked above.
        unsafe { launch!(self, "gate_backward", grid, SMALL_BLOCK, [&dx, &d_gate, x, gate, dy, width]) }?;
        Ok((dx, d_gate))
    }
}
