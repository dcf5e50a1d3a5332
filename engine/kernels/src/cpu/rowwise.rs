//! The operations that treat each row on its own: norms, rotary embedding and SwiGLU.

use candle_core::{Device, Tensor};

use super::Cpu;
use super::simd::{LANES, Lanes, with_lanes};
use super::storage::{Shared, read, row, written};
use crate::Result;
use crate::ops::{HeadNorms, Heads, Norm, RmsNorm, Rotary, SwiGlu};

#[inline(always)]
pub(super) fn dot<V: Lanes>(a: &[f32], b: &[f32]) -> f32 {
    let mut sum = V::splat(0.0);
    for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
        sum = V::read(a).mul_add(V::read(b), sum);
    }
    sum.sum()
}

#[inline(always)]
fn inverse_rms<V: Lanes>(x: &[f32], epsilon: f32) -> f32 {
    (dot::<V>(x, x) / x.len() as f32 + epsilon).sqrt().recip()
}

#[inline(always)]
fn normalise<V: Lanes>(x: &mut [f32], weight: &[f32], epsilon: f32) {
    let inverse_rms = inverse_rms::<V>(x, epsilon);
    for (x, weight) in x.iter_mut().zip(weight) {
        *x = *x * inverse_rms * weight;
    }
}

/// Turns the gradient of the norm's output into that of its input `x`.
#[inline(always)]
fn normalise_back<V: Lanes>(gradient: &mut [f32], x: &[f32], weight: &[f32], epsilon: f32) {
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
fn rotate<V: Lanes>(heads: &mut [f32], angles: &[f32], direction: f32) {
    let (cos, sin) = angles.split_at(angles.len() / 2);
    for head in heads.chunks_mut(angles.len()) {
        let (low, high) = head.split_at_mut(cos.len());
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

/// The norm's weight and epsilon for each query and key head in turn.
fn norm_of_each_head(norms: &HeadNorms, heads: Heads) -> Result<Vec<(Vec<f32>, f32)>> {
    let repeated =
        |scale: &RmsNorm, count| Ok::<_, crate::Error>(vec![(scale.weight.to_vec1()?, scale.epsilon); count]);
    Ok([repeated(&norms.query, heads.query)?, repeated(&norms.key, heads.key_value)?].concat())
}

impl Rotary for Cpu {
    fn forward(&self, qkv: &Tensor, angles: &Tensor, heads: Heads, norms: Option<&HeadNorms>) -> Result<Tensor> {
        let (rows, width) = qkv.dims2()?;
        let rope_width = heads.query_width() + heads.key_width();
        let qkv: &[f32] = &read(qkv)?;
        let angles: &[f32] = &read(angles)?;
        let norms = match norms {
            Some(norms) => norm_of_each_head(norms, heads)?,
            None => Vec::new(),
        };
        self.map_copies(
            [rows, width],
            |index| row(qkv, width, index),
            |index, qkv_rope| {
                for (head, (weight, epsilon)) in qkv_rope.chunks_mut(heads.dim).zip(&norms) {
                    with_lanes!(self.isa, normalise(head, weight, *epsilon));
                }
                with_lanes!(self.isa, rotate(&mut qkv_rope[..rope_width], row(angles, heads.dim, index), 1.0));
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
        let dy: &[f32] = &read(d_qkv_rope)?;
        let angles: &[f32] = &read(angles)?;
        let norms = match norms {
            Some((norms, qkv)) => Some((norm_of_each_head(norms, heads)?, read::<f32>(qkv)?)),
            None => None,
        };
        self.map_copies(
            [rows, width],
            |index| row(dy, width, index),
            |index, dx| {
                with_lanes!(self.isa, rotate(&mut dx[..rope_width], row(angles, heads.dim, index), -1.0));
                let Some((norms, qkv)) = &norms else { return };
                let inputs = row(qkv, width, index).chunks(heads.dim);
                for ((dx, x), (weight, epsilon)) in dx.chunks_mut(heads.dim).zip(inputs).zip(norms) {
                    with_lanes!(self.isa, normalise_back(dx, x, weight, *epsilon));
                }
            },
        )
    }
}

#[inline(always)]
fn sigmoid<V: Lanes>(x: V) -> V {
    // The bound keeps `exp` in its range, and the quotient clear of the slow subnormal numbers.
    let one = V::splat(1.0);
    one.div(one.add(V::splat(0.0).sub(V::splat(-60.0).max(x)).exp()))
}

#[inline(always)]
fn gate<V: Lanes>(gate_up: &[f32], output: &mut [f32]) {
    let (gate, up) = gate_up.split_at(output.len());
    for ((gate, up), output) in gate.chunks(LANES).zip(up.chunks(LANES)).zip(output.chunks_mut(LANES)) {
        let gate = V::read(gate);
        gate.mul(sigmoid(gate)).mul(V::read(up)).write(output);
    }
}

#[inline(always)]
fn gate_back<V: Lanes>(gate_up: &[f32], dy: &[f32], d_gate_up: &mut [f32]) {
    let (gate, up) = gate_up.split_at(dy.len());
    let (d_gate, d_up) = d_gate_up.split_at_mut(dy.len());
    for at in (0..dy.len()).step_by(LANES) {
        let gate = V::read(&gate[at..]);
        let dy = V::read(&dy[at..]);
        let sigmoid = sigmoid(gate);
        let silu = gate.mul(sigmoid);
        let d_silu = silu.mul_add(V::splat(1.0).sub(sigmoid), sigmoid);
        dy.mul(V::read(&up[at..])).mul(d_silu).write(&mut d_gate[at..]);
        dy.mul(silu).write(&mut d_up[at..]);
    }
}

impl SwiGlu for Cpu {
    fn forward(&self, gate_up: &Tensor) -> Result<Tensor> {
        let (rows, width) = gate_up.dims2()?;
        let gate_up: &[f32] = &read(gate_up)?;
        self.map_rows(rows, width / 2, |index, output| with_lanes!(self.isa, gate(row(gate_up, width, index), output)))
    }

    fn backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let (rows, width) = gate_up.dims2()?;
        let gate_up: &[f32] = &read(gate_up)?;
        let dy: &[f32] = &read(dy)?;
        self.map_rows(rows, width, |index, dx| {
            with_lanes!(self.isa, gate_back(row(gate_up, width, index), row(dy, width / 2, index), dx));
        })
    }
}
