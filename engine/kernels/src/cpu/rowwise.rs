//! The operations that treat each row on its own: norms, rotary embedding and SwiGLU.

use std::ops::Range;

use candle_core::{Device, Tensor};

use super::Cpu;
use super::simd::{LANES, Lanes, with_lanes};
use super::storage::{Shared, read, row, written};
use crate::Result;
use crate::ops::{Activation, HeadNorms, Heads, Norm, RmsNorm, Rotary, SwiGlu};

#[inline(always)]
pub(super) fn dot<V: Lanes>(a: &[f32], b: &[f32]) -> f32 {
    let mut sum = V::splat(0.0);
    for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
        sum = V::read(a).mul_add(V::read(b), sum);
    }
    sum.sum()
}

#[inline(always)]
pub(super) fn inverse_rms<V: Lanes>(x: &[f32], epsilon: f32) -> f32 {
    (dot::<V>(x, x) / x.len() as f32 + epsilon).sqrt().recip()
}

#[inline(always)]
pub(super) fn normalise<V: Lanes>(x: &mut [f32], weight: &[f32], epsilon: f32) {
    let inverse_rms = inverse_rms::<V>(x, epsilon);
    for (x, weight) in x.iter_mut().zip(weight) {
        *x = *x * inverse_rms * weight;
    }
}

/// Turns the gradient of the norm's output into that of its input `x`.
#[inline(always)]
pub(super) fn normalise_back<V: Lanes>(gradient: &mut [f32], x: &[f32], weight: &[f32], epsilon: f32) {
    for (gradient, weight) in gradient.iter_mut().zip(weight) {
        *gradient *= weight;
    }
    let inverse_rms = inverse_rms::<V>(x, epsilon);
    let along = dot::<V>(gradient, x) * inverse_rms * inverse_rms / x.len() as f32;
    for (gradient, x) in gradient.iter_mut().zip(x) {
        *gradient = (*gradient - x * along) * inverse_rms;
    }
}

pub(super) fn add_to(sum: &mut [f32], term: &[f32]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
}

impl Norm for Cpu {
    fn forward(&self, stream: &Tensor, branch: Option<&Tensor>, scale: &RmsNorm) -> Result<(Tensor, Tensor)> {
        let (rows, width) = stream.dims2()?;
        let x: &[f32] = &read(stream)?;
        let weight: &[f32] = &read(&scale.weight)?;
        let source = |index| row(x, width, index);
        let norm = |row: &mut [f32]| with_lanes!(self.isa, normalise(row, weight, scale.epsilon));
        let Some(branch) = branch else {
            return Ok((stream.clone(), self.map_copies([rows, width], source, |_, row| norm(row))?));
        };
        let branch: &[f32] = &read(branch)?;
        let mut normed = Ok(stream.clone());
        let both = |sums: &Shared| {
            normed = self.map_copies([rows, width], source, |index, sum| {
                add_to(sum, row(branch, width, index));
                // SAFETY: each row has one task.
                unsafe { sums.copy(index * width, sum) };
                norm(sum);
            });
        };
        // SAFETY: every row's sum is copied.
        let sums = unsafe { written(rows * width, both) };
        Ok((Tensor::from_vec(sums, (rows, width), &Device::Cpu)?, normed?))
    }

    fn backward(&self, sum: &Tensor, scale: &RmsNorm, d_normed: &Tensor, d_stream: Option<&Tensor>) -> Result<Tensor> {
        let (rows, width) = sum.dims2()?;
        let x: &[f32] = &read(sum)?;
        let weight: &[f32] = &read(&scale.weight)?;
        let dy: &[f32] = &read(d_normed)?;
        let d_stream = d_stream.map(read::<f32>).transpose()?;
        self.map_copies(
            [rows, width],
            |index| row(dy, width, index),
            |index, dx| {
                with_lanes!(self.isa, normalise_back(dx, row(x, width, index), weight, scale.epsilon));
                if let Some(d_stream) = &d_stream {
                    add_to(dx, row(d_stream, width, index));
                }
            },
        )
    }
}

/// Rotates each head forwards (`direction` 1) or back (-1).
#[inline(always)]
fn rotate<V: Lanes>(heads: &mut [f32], dim: usize, angles: &[f32], direction: f32) {
    let (cos, sin) = angles.split_at(angles.len() / 2);
    for head in heads.chunks_mut(dim) {
        let (low, high) = head[..angles.len()].split_at_mut(cos.len());
        for at in (0..cos.len()).step_by(LANES) {
            let cos = V::read(&cos[at..]);
            let sin = V::read(&sin[at..]).mul(V::splat(direction));
            let x = V::read(&low[at..]);
            let y = V::read(&high[at..]);
            x.mul(cos).sub(y.mul(sin)).write(&mut low[at..]);
            y.mul(cos).add(x.mul(sin)).write(&mut high[at..]);
        }
    }
}

/// Columns, with their norm's weight and epsilon.
type NormedColumns = (Range<usize>, Vec<f32>, f32);

/// Those of the queries and of the keys.
fn normed_columns(norms: &HeadNorms, heads: Heads) -> Result<Vec<NormedColumns>> {
    let queries = heads.query_width();
    let parts = [(0..queries, &norms.query), (queries..queries + heads.key_width(), &norms.key)];
    parts.into_iter().map(|(columns, norm)| Ok((columns, norm.weight.to_vec1()?, norm.epsilon))).collect()
}

impl Rotary for Cpu {
    fn forward(&self, qkv: &Tensor, angles: &Tensor, heads: Heads, norms: Option<&HeadNorms>) -> Result<Tensor> {
        let (rows, width) = qkv.dims2()?;
        let rope_width = heads.query_width() + heads.key_width();
        let rotated = angles.dim(1)?;
        let qkv: &[f32] = &read(qkv)?;
        let angles: &[f32] = &read(angles)?;
        let norms = match norms {
            Some(norms) => normed_columns(norms, heads)?,
            None => Vec::new(),
        };
        self.map_copies(
            [rows, width],
            |index| row(qkv, width, index),
            |index, qkv_rope| {
                for (columns, weight, epsilon) in &norms {
                    for part in qkv_rope[columns.clone()].chunks_mut(weight.len()) {
                        with_lanes!(self.isa, normalise(part, weight, *epsilon));
                    }
                }
                with_lanes!(self.isa, rotate(&mut qkv_rope[..rope_width], heads.dim, row(angles, rotated, index), 1.0));
            },
        )
    }

    fn backward(
        &self,
        d_qkv_rope: &Tensor,
        angles: &Tensor,
        heads: Heads,
        norms: Option<(&HeadNorms, &Tensor)>,
    ) -> Result<Tensor> {
        let (rows, width) = d_qkv_rope.dims2()?;
        let rope_width = heads.query_width() + heads.key_width();
        let rotated = angles.dim(1)?;
        let dy: &[f32] = &read(d_qkv_rope)?;
        let angles: &[f32] = &read(angles)?;
        let norms = match norms {
            Some((norms, qkv)) => Some((normed_columns(norms, heads)?, read::<f32>(qkv)?)),
            None => None,
        };
        self.map_copies(
            [rows, width],
            |index| row(dy, width, index),
            |index, dx| {
                with_lanes!(self.isa, rotate(&mut dx[..rope_width], heads.dim, row(angles, rotated, index), -1.0));
                let Some((norms, qkv)) = &norms else { return };
                for (columns, weight, epsilon) in norms {
                    let inputs = row(qkv, width, index)[columns.clone()].chunks(weight.len());
                    for (dx, x) in dx[columns.clone()].chunks_mut(weight.len()).zip(inputs) {
                        with_lanes!(self.isa, normalise_back(dx, x, weight, *epsilon));
                    }
                }
            },
        )
    }
}

#[inline(always)]
pub(super) fn sigmoid<V: Lanes>(x: V) -> V {
    // The bound keeps `exp` in its range, and the quotient clear of the slow subnormal numbers.
    let one = V::splat(1.0);
    one.div(one.add(V::splat(0.0).sub(V::splat(-60.0).max(x)).exp()))
}

/// `a + b·x²`.
#[inline(always)]
fn quadratic<V: Lanes>(x: V, [a, b]: [f32; 2]) -> V {
    x.mul(V::splat(b)).mul_add(x, V::splat(a))
}

#[inline(always)]
fn gate<V: Lanes>(gate_up: &[f32], coefficients: [f32; 2], output: &mut [f32]) {
    let (gate, up) = gate_up.split_at(output.len());
    for ((gate, up), output) in gate.chunks(LANES).zip(up.chunks(LANES)).zip(output.chunks_mut(LANES)) {
        let gate = V::read(gate);
        gate.mul(sigmoid(gate.mul(quadratic(gate, coefficients)))).mul(V::read(up)).write(output);
    }
}

#[inline(always)]
fn gate_back<V: Lanes>(gate_up: &[f32], [a, b]: [f32; 2], dy: &[f32], d_gate_up: &mut [f32]) {
    let (gate, up) = gate_up.split_at(dy.len());
    let (d_gate, d_up) = d_gate_up.split_at_mut(dy.len());
    for at in (0..dy.len()).step_by(LANES) {
        let gate = V::read(&gate[at..]);
        let dy = V::read(&dy[at..]);
        let sigmoid = sigmoid(gate.mul(quadratic(gate, [a, b])));
        let activated = gate.mul(sigmoid);
        let slope = activated.mul(quadratic(gate, [a, 3.0 * b])).mul_add(V::splat(1.0).sub(sigmoid), sigmoid);
        dy.mul(V::read(&up[at..])).mul(slope).write(&mut d_gate[at..]);
        dy.mul(activated).write(&mut d_up[at..]);
    }
}

impl SwiGlu for Cpu {
    fn forward(&self, gate_up: &Tensor, activation: Activation) -> Result<Tensor> {
        let (rows, width) = gate_up.dims2()?;
        let gate_up: &[f32] = &read(gate_up)?;
        let coefficients = activation.coefficients();
        self.map_rows(rows, width / 2, |index, output| {
            with_lanes!(self.isa, gate(row(gate_up, width, index), coefficients, output));
        })
    }

    fn backward(&self, gate_up: &Tensor, activation: Activation, dy: &Tensor) -> Result<Tensor> {
        let (rows, width) = gate_up.dims2()?;
        let gate_up: &[f32] = &read(gate_up)?;
        let dy: &[f32] = &read(dy)?;
        let coefficients = activation.coefficients();
        self.map_rows(rows, width, |index, dx| {
            with_lanes!(self.isa, gate_back(row(gate_up, width, index), coefficients, row(dy, width / 2, index), dx));
        })
    }
}
