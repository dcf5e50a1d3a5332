//! One key head's share of a run: the convolution and the norms before the delta rule, and the gated norm after it.

use std::ops::Range;

use super::rule::{self, CHUNK, Computed, Gradients, Tokens, flushed};
use super::vectors::{add_products, add_scaled, scale};
use crate::cpu::rowwise::{add_to, dot, inverse_rms, normalise, normalise_back, sigmoid};
use crate::cpu::simd::{LANES, Lanes};
use crate::cpu::storage::{Shared, row};
use crate::ops::{DeltaHeads, L2_EPSILON, Run};

pub struct Layer<'a> {
    pub heads: DeltaHeads,
    pub projected: &'a [f32],
    pub conv: &'a [f32],
    pub a_log: &'a [f32],
    pub dt_bias: &'a [f32],
    pub norm: &'a [f32],
    pub epsilon: f32,
}

/// One layer's states, or their gradients.
pub struct Pool<'a> {
    pub values: Shared<'a>,
    pub first: usize,
    pub stride: usize,
}

impl Pool<'_> {
    /// # Safety
    /// No other thread may write this part of the slot's state while the slice lives.
    unsafe fn view(&self, slot: u32, part: &Range<usize>) -> &[f32] {
        // SAFETY: the caller's promise.
        unsafe { self.values.view(self.first + slot as usize * self.stride + part.start, part.len()) }
    }

    /// # Safety
    /// No other thread may touch this part of the slot's state while the slice lives.
    #[allow(clippy::mut_from_ref)]
    unsafe fn part(&self, slot: u32, part: &Range<usize>) -> &mut [f32] {
        // SAFETY: the caller's promise.
        unsafe { self.values.part(self.first + slot as usize * self.stride + part.start, part.len()) }
    }

    /// A copy, or zeros where there is no slot.
    ///
    /// # Safety
    /// As for [`Self::view`].
    unsafe fn copy(&self, slot: Option<u32>, part: &Range<usize>) -> Vec<f32> {
        // SAFETY: the caller's promise.
        slot.map_or_else(|| vec![0.0; part.len()], |slot| unsafe { self.view(slot, part) }.to_vec())
    }
}

/// In the shapes of the weights.
pub struct WeightGradients {
    pub conv: Vec<f32>,
    pub a_log: Vec<f32>,
    pub dt_bias: Vec<f32>,
    pub norm: Vec<f32>,
}

impl WeightGradients {
    pub fn zeros(heads: DeltaHeads) -> Self {
        Self {
            conv: vec![0.0; heads.taps * heads.conv_width()],
            a_log: vec![0.0; heads.value],
            dt_bias: vec![0.0; heads.value],
            norm: vec![0.0; heads.value_dim],
        }
    }
}

/// One head's query, key or value over a run.
struct Convolved {
    columns: Range<usize>,
    /// The tail, and then the run's rows.
    window: Vec<f32>,
    before_silu: Vec<f32>,
    values: Vec<f32>,
}

/// A query or a key.
struct Normalised {
    convolved: Convolved,
    values: Vec<f32>,
    /// What each row was multiplied by to get unit length, and then all of them.
    inverse_lengths: Vec<f32>,
    gain: f32,
}

struct ValueHead {
    index: usize,
    v: Convolved,
    beta: Vec<f32>,
    g: Vec<f32>,
    decay: Vec<f32>,
    outputs: Vec<f32>,
    errors: Vec<f32>,
    /// The state before each chunk, if a backward pass follows.
    checkpoints: Vec<f32>,
}

/// A key head's forward pass over a run.
pub struct ComputedRun<'a> {
    run: &'a Run,
    q: Normalised,
    k: Normalised,
    value_heads: Vec<ValueHead>,
}

/// Each chunk's rows, counted from the run's first.
fn chunks(run: &Run) -> impl DoubleEndedIterator<Item = Range<usize>> {
    (0..run.rows.len()).step_by(CHUNK).map(|first| first..run.rows.len().min(first + CHUNK))
}

fn elements(rows: &Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

fn tokens<'a>([q, k]: [&'a Normalised; 2], head: &'a ValueHead, rows: &Range<usize>) -> Tokens<'a> {
    let keys = elements(rows, k.convolved.columns.len());
    Tokens {
        q: &q.values[keys.clone()],
        k: &k.values[keys],
        v: &head.v.values[elements(rows, head.v.columns.len())],
        beta: &head.beta[rows.clone()],
        decay: &head.decay[rows.clone()],
    }
}

fn scalar_sigmoid(x: f32) -> f32 {
    (1.0 + (-x.max(-60.0)).exp()).recip()
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// `x *= silu(gate)`.
#[inline(always)]
fn times_silu<V: Lanes>(x: &mut [f32], gate: &[f32]) {
    for (x, gate) in x.chunks_mut(LANES).zip(gate.chunks(LANES)) {
        let gate = V::read(gate);
        V::read(x).mul(gate.mul(sigmoid(gate))).write(x);
    }
}

/// `gradient *= silu′(x)`.
#[inline(always)]
fn times_silu_slope<V: Lanes>(gradient: &mut [f32], x: &[f32]) {
    for (gradient, x) in gradient.chunks_mut(LANES).zip(x.chunks(LANES)) {
        let x = V::read(x);
        let sigmoid = sigmoid(x);
        V::read(gradient).mul(x.mul(sigmoid).mul_add(V::splat(1.0).sub(sigmoid), sigmoid)).write(gradient);
    }
}

/// Each unsafe method needs that no other thread has this key head of the run, or of any run that shares a slot with it
/// and writes that.
pub struct Head<'a> {
    pub layer: &'a Layer<'a>,
    pub index: usize,
}

impl Head<'_> {
    fn input(&self, index: usize) -> &[f32] {
        row(self.layer.projected, self.layer.heads.fused_width(), index)
    }

    /// The columns of a value head's `z`, `b` and `a`.
    fn gate_columns(&self, value_head: usize) -> (Range<usize>, usize, usize) {
        let heads = self.layer.heads;
        let z = heads.conv_width() + value_head * heads.value_dim;
        let b = heads.conv_width() + heads.value_width() + value_head;
        (z..z + heads.value_dim, b, b + heads.value)
    }

    /// Where a state has a value head's `S`.
    fn matrix_part(&self, value_head: usize) -> Range<usize> {
        let heads = self.layer.heads;
        let len = heads.key_dim * heads.value_dim;
        heads.tail_len() + value_head * len..heads.tail_len() + (value_head + 1) * len
    }

    /// Where the convolution's weights, or a state's tail, have some columns of one tap.
    fn tap_part(&self, tap: usize, columns: &Range<usize>) -> Range<usize> {
        let first = tap * self.layer.heads.conv_width();
        first + columns.start..first + columns.end
    }

    #[inline(always)]
    unsafe fn convolve<V: Lanes>(&self, run: &Run, states: &Pool, first: usize, width: usize) -> Convolved {
        let columns = first..first + width;
        let tail_rows = self.layer.heads.taps - 1;
        let count = run.rows.len();
        let mut window = Vec::with_capacity((tail_rows + count) * width);
        for tap in 0..tail_rows {
            match run.from {
                // SAFETY: the columns are this head's.
                Some(slot) => window.extend_from_slice(unsafe { states.view(slot, &self.tap_part(tap, &columns)) }),
                None => window.resize(window.len() + width, 0.0),
            }
        }
        for index in run.rows.clone() {
            window.extend_from_slice(&self.input(index)[columns.clone()]);
        }
        if let Some(slot) = run.to {
            for (tap, last) in window[count * width..].chunks(width).enumerate() {
                // SAFETY: the columns are this head's.
                unsafe { states.part(slot, &self.tap_part(tap, &columns)) }.copy_from_slice(last);
            }
        }

        let mut before_silu = vec![0.0; count * width];
        for (index, sum) in before_silu.chunks_mut(width).enumerate() {
            for tap in 0..=tail_rows {
                add_products::<V>(
                    sum,
                    &self.layer.conv[self.tap_part(tap, &columns)],
                    row(&window, width, index + tap),
                );
            }
        }
        let mut values = vec![1.0; count * width];
        times_silu::<V>(&mut values, &before_silu);
        Convolved { columns, window, before_silu, values }
    }

    /// From the gradient of the convolution's `values`.
    #[inline(always)]
    unsafe fn convolve_back<V: Lanes>(&self, convolved: &Convolved, mut gradient: Vec<f32>, to: &mut Outputs) {
        let Convolved { columns, window, before_silu, .. } = convolved;
        let width = columns.len();
        let tail_rows = self.layer.heads.taps - 1;
        times_silu_slope::<V>(&mut gradient, before_silu);
        let mut d_window = vec![0.0; window.len()];
        for (index, gradient) in gradient.chunks(width).enumerate() {
            for tap in 0..=tail_rows {
                let part = self.tap_part(tap, columns);
                add_products::<V>(
                    &mut d_window[(index + tap) * width..][..width],
                    gradient,
                    &self.layer.conv[part.clone()],
                );
                add_products::<V>(&mut to.d_weights.conv[part], gradient, row(window, width, index + tap));
            }
        }
        // A short run hands part of the tail before it on to the state after it, so this comes first.
        if let Some(slot) = to.run.to {
            for (tap, last) in d_window[gradient.len()..].chunks_mut(width).enumerate() {
                // SAFETY: the columns are this head's.
                add_to(last, unsafe { to.d_states.view(slot, &self.tap_part(tap, columns)) });
            }
        }
        let (d_tail, d_rows) = d_window.split_at(tail_rows * width);
        if let Some(slot) = to.run.from {
            for (tap, d_tail) in d_tail.chunks(width).enumerate() {
                // SAFETY: the columns are this head's.
                add_to(unsafe { to.d_states.part(slot, &self.tap_part(tap, columns)) }, d_tail);
            }
        }
        for (index, d_row) in to.run.rows.clone().zip(d_rows.chunks(width)) {
            // SAFETY: the columns are this head's.
            unsafe { to.d_projected.copy(index * self.layer.heads.fused_width() + columns.start, d_row) };
        }
    }

    /// Moves the run's state on.
    #[inline(always)]
    pub unsafe fn forward<'a, V: Lanes>(
        &self,
        run: &'a Run,
        states: &Pool,
        keeps_checkpoints: bool,
    ) -> ComputedRun<'a> {
        let heads = self.layer.heads;
        let DeltaHeads { key_dim, value_dim, .. } = heads;
        let first = self.index * key_dim;
        // SAFETY: the caller's promise.
        let q = Normalised::new::<V>(
            unsafe { self.convolve::<V>(run, states, first, key_dim) },
            (key_dim as f32).sqrt().recip(),
        );
        // SAFETY: the same.
        let k =
            Normalised::new::<V>(unsafe { self.convolve::<V>(run, states, heads.key_width() + first, key_dim) }, 1.0);

        let mut value_heads = Vec::new();
        for index in self.index * heads.group()..(self.index + 1) * heads.group() {
            // SAFETY: the caller's promise.
            let v = unsafe { self.convolve::<V>(run, states, 2 * heads.key_width() + index * value_dim, value_dim) };
            let mut head = self.value_head(run, index, v);
            let part = self.matrix_part(index);
            let mut own = Vec::new();
            // SAFETY: the part is this head's.
            let state = unsafe {
                match run.to {
                    Some(slot) if run.from == run.to => states.part(slot, &part),
                    _ => {
                        own = states.copy(run.from, &part);
                        &mut own[..]
                    }
                }
            };
            let mut outputs = vec![0.0; run.rows.len() * value_dim];
            let mut errors = outputs.clone();
            for rows in chunks(run) {
                if keeps_checkpoints {
                    head.checkpoints.extend_from_slice(state);
                }
                let range = elements(&rows, value_dim);
                rule::advance::<V>(
                    state,
                    tokens([&q, &k], &head, &rows),
                    &mut outputs[range.clone()],
                    &mut errors[range],
                );
            }
            if let Some(slot) = run.to.filter(|_| run.from != run.to) {
                // SAFETY: the part is this head's.
                unsafe { states.part(slot, &part) }.copy_from_slice(&own);
            }
            value_heads.push(ValueHead { outputs, errors, ..head });
        }
        ComputedRun { run, q, k, value_heads }
    }

    /// With its gates, and nothing computed yet.
    fn value_head(&self, run: &Run, index: usize, v: Convolved) -> ValueHead {
        let (_, b, a) = self.gate_columns(index);
        let rate = self.layer.a_log[index].exp();
        let inputs = run.rows.clone().map(|row| self.input(row));
        let beta = inputs.clone().map(|input| scalar_sigmoid(input[b])).collect();
        let g = Vec::from_iter(inputs.map(|input| -rate * softplus(input[a] + self.layer.dt_bias[index])));
        let decay = g.iter().map(|g| flushed(g.exp())).collect();
        ValueHead { index, v, beta, g, decay, outputs: Vec::new(), errors: Vec::new(), checkpoints: Vec::new() }
    }

    /// The gated norm.
    #[inline(always)]
    pub unsafe fn write_output<V: Lanes>(&self, computed: &ComputedRun, output: &Shared) {
        let Layer { heads, norm, epsilon, .. } = *self.layer;
        for head in &computed.value_heads {
            let (z, ..) = self.gate_columns(head.index);
            for (index, own) in computed.run.rows.clone().zip(head.outputs.chunks(heads.value_dim)) {
                // SAFETY: the columns are this head's.
                let gated = unsafe { output.copy(index * heads.value_width() + head.index * heads.value_dim, own) };
                normalise::<V>(gated, norm, epsilon);
                times_silu::<V>(gated, &self.input(index)[z.clone()]);
            }
        }
    }

    /// Back through the gated norm: writes the gradient of `z`, and returns that of the delta rule's outputs.
    #[inline(always)]
    unsafe fn gated_norm_back<V: Lanes>(&self, head: &ValueHead, dy: &[f32], to: &mut Outputs) -> Vec<f32> {
        let Layer { heads, norm, epsilon, .. } = *self.layer;
        let width = heads.value_dim;
        let (z_columns, ..) = self.gate_columns(head.index);
        let mut d_outputs = Vec::with_capacity(head.outputs.len());
        let mut unit = vec![0.0; width];
        for (index, output) in to.run.rows.clone().zip(head.outputs.chunks(width)) {
            let z = &self.input(index)[z_columns.clone()];
            let dy = row(row(dy, heads.value_width(), index), width, head.index);
            unit.copy_from_slice(output);
            scale::<V>(&mut unit, inverse_rms::<V>(output, epsilon));
            // SAFETY: the columns are this head's.
            let dz = unsafe { to.d_projected.copy(index * heads.fused_width() + z_columns.start, dy) };
            dz.iter_mut().zip(&unit).zip(norm).for_each(|((dz, unit), weight)| *dz *= unit * weight);
            times_silu_slope::<V>(dz, z);

            let first = d_outputs.len();
            d_outputs.extend_from_slice(dy);
            let d_output = &mut d_outputs[first..];
            times_silu::<V>(d_output, z);
            add_products::<V>(&mut to.d_weights.norm, d_output, &unit);
            normalise_back::<V>(d_output, output, norm, epsilon);
        }
        d_outputs
    }

    /// Writes the gradients of `b` and `a`.
    unsafe fn gates_back(&self, head: &ValueHead, d_beta: &[f32], dg: &[f32], to: &mut Outputs) {
        let (_, b, a) = self.gate_columns(head.index);
        let rate = self.layer.a_log[head.index].exp();
        for (token, index) in to.run.rows.clone().enumerate() {
            let beta = head.beta[token];
            let dg = dg[token];
            let da = -dg * rate * scalar_sigmoid(self.input(index)[a] + self.layer.dt_bias[head.index]);
            to.d_weights.a_log[head.index] += dg * head.g[token];
            to.d_weights.dt_bias[head.index] += da;
            for (column, gradient) in [(b, d_beta[token] * beta * (1.0 - beta)), (a, da)] {
                // SAFETY: the columns are this head's.
                unsafe { to.d_projected.copy(index * self.layer.heads.fused_width() + column, &[gradient]) };
            }
        }
    }

    /// All runs that start from this one's state must have had theirs.
    #[inline(always)]
    pub unsafe fn backward<V: Lanes>(
        &self,
        computed: &ComputedRun,
        dy: &[f32],
        d_states: &Pool,
        d_projected: &Shared,
        d_weights: &mut WeightGradients,
    ) {
        let ComputedRun { run, q, k, value_heads } = computed;
        let DeltaHeads { key_dim, value_dim, .. } = self.layer.heads;
        let to = &mut Outputs { run, d_states, d_projected, d_weights };
        let mut dq = vec![0.0; q.values.len()];
        let mut dk = vec![0.0; k.values.len()];
        for head in value_heads {
            let part = self.matrix_part(head.index);
            // SAFETY: the caller's promise.
            let d_outputs = unsafe { self.gated_norm_back::<V>(head, dy, to) };
            // SAFETY: the part is this head's.
            let mut ds = unsafe { d_states.copy(run.to, &part) };
            let mut dv = vec![0.0; head.outputs.len()];
            let mut d_beta = vec![0.0; run.rows.len()];
            let mut dg = vec![0.0; run.rows.len()];
            for rows in chunks(run).rev() {
                let keys = elements(&rows, key_dim);
                let values = elements(&rows, value_dim);
                let chunk = Computed {
                    tokens: tokens([q, k], head, &rows),
                    state_before: row(&head.checkpoints, part.len(), rows.start / CHUNK),
                    errors: &head.errors[values.clone()],
                };
                let gradients = Gradients {
                    q: &mut dq[keys.clone()],
                    k: &mut dk[keys],
                    v: &mut dv[values.clone()],
                    beta: &mut d_beta[rows.clone()],
                    g: &mut dg[rows],
                };
                rule::advance_back::<V>(&mut ds, chunk, &d_outputs[values], gradients);
            }
            // SAFETY: the part is this head's, and the rest is the caller's promise.
            unsafe {
                if let Some(slot) = run.from {
                    add_to(d_states.part(slot, &part), &ds);
                }
                self.gates_back(head, &d_beta, &dg, to);
                self.convolve_back::<V>(&head.v, dv, to);
            }
        }
        for (normalised, mut gradient) in [(q, dq), (k, dk)] {
            normalised.backward::<V>(&mut gradient);
            // SAFETY: the caller's promise.
            unsafe { self.convolve_back::<V>(&normalised.convolved, gradient, to) };
        }
    }
}

/// Where a run's backward pass puts its results.
struct Outputs<'a> {
    run: &'a Run,
    d_states: &'a Pool<'a>,
    d_projected: &'a Shared<'a>,
    d_weights: &'a mut WeightGradients,
}

impl Normalised {
    #[inline(always)]
    fn new<V: Lanes>(convolved: Convolved, gain: f32) -> Self {
        let mut values = convolved.values.clone();
        let mut inverse_lengths = Vec::new();
        for x in values.chunks_mut(convolved.columns.len()) {
            let inverse_length = (dot::<V>(x, x) + L2_EPSILON).sqrt().recip();
            scale::<V>(x, inverse_length * gain);
            inverse_lengths.push(inverse_length);
        }
        Self { convolved, values, inverse_lengths, gain }
    }

    /// Turns the gradient of its `values` into that of the convolution's.
    #[inline(always)]
    fn backward<V: Lanes>(&self, gradient: &mut [f32]) {
        let width = self.convolved.columns.len();
        for (index, gradient) in gradient.chunks_mut(width).enumerate() {
            let x = row(&self.convolved.values, width, index);
            let inverse_length = self.inverse_lengths[index];
            let along = dot::<V>(gradient, x) * inverse_length * inverse_length;
            add_scaled::<V>(gradient, -along, x);
            scale::<V>(gradient, inverse_length * self.gain);
        }
    }
}
