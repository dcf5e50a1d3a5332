//! The sigmoid gate on attention's output.

use candle_core::Tensor;

use super::Cpu;
use super::rowwise::sigmoid;
use super::simd::{LANES, Lanes, with_lanes};
use super::storage::{read, row};
use crate::Result;
use crate::ops::{AttentionGate, Heads};

#[inline(always)]
fn apply<V: Lanes>(x: &mut [f32], gate: &[f32]) {
    for (x, gate) in x.chunks_mut(LANES).zip(gate.chunks(LANES)) {
        V::read(x).mul(sigmoid(V::read(gate))).write(x);
    }
}

/// Turns the gradient of `x` into that of the gate.
#[inline(always)]
fn gate_gradient<V: Lanes>(dx: &mut [f32], x: &[f32], gate: &[f32]) {
    for ((dx, x), gate) in dx.chunks_mut(LANES).zip(x.chunks(LANES)).zip(gate.chunks(LANES)) {
        V::read(dx).mul(V::read(x)).mul(V::splat(1.0).sub(sigmoid(V::read(gate)))).write(dx);
    }
}

/// Copies the first or the second half of each of `both`'s heads.
fn take_halves(to: &mut [f32], both: &[f32], half: usize, dim: usize) {
    for (to, both) in to.chunks_mut(dim).zip(both.chunks(2 * dim)) {
        to.copy_from_slice(row(both, dim, half));
    }
}

impl AttentionGate for Cpu {
    fn split(&self, projected: &Tensor, heads: Heads) -> Result<(Tensor, Tensor)> {
        let (rows, width) = projected.dims2()?;
        let projected: &[f32] = &read(projected)?;
        let queries = heads.query_width();
        let qkv = self.map_rows(rows, heads.fused_width(), |index, qkv| {
            let (both, keys_and_values) = row(projected, width, index).split_at(2 * queries);
            take_halves(&mut qkv[..queries], both, 0, heads.dim);
            qkv[queries..].copy_from_slice(keys_and_values);
        })?;
        let gate =
            self.map_rows(rows, queries, |index, gate| take_halves(gate, row(projected, width, index), 1, heads.dim))?;
        Ok((qkv, gate))
    }

    fn join(&self, qkv: &Tensor, gate: &Tensor, heads: Heads) -> Result<Tensor> {
        let (rows, width) = qkv.dims2()?;
        let qkv: &[f32] = &read(qkv)?;
        let gate: &[f32] = &read(gate)?;
        let queries = heads.query_width();
        self.map_rows(rows, width + queries, |index, projected| {
            let qkv = row(qkv, width, index);
            let (both, keys_and_values) = projected.split_at_mut(2 * queries);
            for (head, both) in both.chunks_mut(2 * heads.dim).enumerate() {
                both[..heads.dim].copy_from_slice(row(qkv, heads.dim, head));
                both[heads.dim..].copy_from_slice(row(row(gate, queries, index), heads.dim, head));
            }
            keys_and_values.copy_from_slice(&qkv[queries..]);
        })
    }

    fn forward(&self, x: &Tensor, gate: &Tensor) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        let x: &[f32] = &read(x)?;
        let gate: &[f32] = &read(gate)?;
        self.map_copies(
            [rows, width],
            |index| row(x, width, index),
            |index, x| with_lanes!(self.isa, apply(x, row(gate, width, index))),
        )
    }

    fn backward(&self, x: &Tensor, gate: &Tensor, dy: &Tensor) -> Result<(Tensor, Tensor)> {
        let (rows, width) = x.dims2()?;
        let dx = self.forward(dy, gate)?;
        let x: &[f32] = &read(x)?;
        let gate: &[f32] = &read(gate)?;
        let dx_values: &[f32] = &read(&dx)?;
        let d_gate = self.map_copies(
            [rows, width],
            |index| row(dx_values, width, index),
            |index, dx| with_lanes!(self.isa, gate_gradient(dx, row(x, width, index), row(gate, width, index))),
        )?;
        Ok((dx.clone(), d_gate))
    }
}
