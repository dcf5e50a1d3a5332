//! The gated delta rule for one value head.
//!
//! Forwards it goes token by token. The chunked form has as many multiplications, and gains only on matrix units, while
//! this way decoding and training give a token the same bits. Backwards it takes a chunk at a time, as matmuls, and so
//! needs no state but the one before each chunk.

use super::vectors::{Left, add_matmul, add_scaled, scale, transpose};
use crate::cpu::rowwise::{add_to, dot};
use crate::cpu::simd::{LANES, Lanes};
use crate::cpu::storage::row;

pub const CHUNK: usize = 32;

/// A smaller decay counts as 0, which keeps products clear of the slow subnormal numbers.
pub fn flushed(decay: f32) -> f32 {
    if decay < 1e-15 { 0.0 } else { decay }
}

/// Consecutive tokens, a row or a number each.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    pub q: &'a [f32],
    pub k: &'a [f32],
    pub v: &'a [f32],
    pub beta: &'a [f32],
    /// `eᵍ`.
    pub decay: &'a [f32],
}

impl Tokens<'_> {
    fn key_dim(&self) -> usize {
        self.k.len() / self.beta.len()
    }

    fn value_dim(&self) -> usize {
        self.v.len() / self.beta.len()
    }
}

/// `recalled += Sᵀk` and `output += Sᵀq` for some rows of `S`, which are read once and in the order of memory.
#[inline(always)]
fn read_rows<V: Lanes, const ROWS: usize>(s: &[f32], [q, k]: [&[f32]; 2], recalled: &mut [f32], output: &mut [f32]) {
    let width = output.len();
    assert!(s.len() == ROWS * width && q.len() == ROWS && k.len() == ROWS);
    for (vector, (recalled, output)) in recalled.chunks_mut(LANES).zip(output.chunks_mut(LANES)).enumerate() {
        let mut by_key = V::read(recalled);
        let mut by_query = V::read(output);
        for index in 0..ROWS {
            // SAFETY: as many columns as this part of `output` has, of a row that exists.
            let term = unsafe { V::load(s.as_ptr().add(index * width + vector * LANES), output.len()) };
            by_key = term.mul_add(V::splat(k[index]), by_key);
            by_query = term.mul_add(V::splat(q[index]), by_query);
        }
        by_key.write(recalled);
        by_query.write(output);
    }
}

/// Moves `s` on. For each token it writes `Sᵀq` to `outputs` and `v − Sᵀk` to `errors`, which must hold zeros.
#[inline(always)]
pub fn advance<V: Lanes>(s: &mut [f32], tokens: Tokens, outputs: &mut [f32], errors: &mut [f32]) {
    const ROWS: usize = 8;
    let key_dim = tokens.key_dim();
    let width = tokens.value_dim();
    let whole = key_dim / ROWS * ROWS;
    for (token, (output, error)) in outputs.chunks_mut(width).zip(errors.chunks_mut(width)).enumerate() {
        let q = row(tokens.q, key_dim, token);
        let k = row(tokens.k, key_dim, token);
        let beta = tokens.beta[token];
        let decay = tokens.decay[token];
        for at in (0..whole).step_by(ROWS) {
            read_rows::<V, ROWS>(&s[at * width..][..ROWS * width], [&q[at..][..ROWS], &k[at..][..ROWS]], error, output);
        }
        for at in whole..key_dim {
            read_rows::<V, 1>(row(s, width, at), [&q[at..=at], &k[at..=at]], error, output);
        }
        scale::<V>(error, -decay);
        add_scaled::<V>(error, 1.0, row(tokens.v, width, token));
        // The new state's output, from the old one's.
        scale::<V>(output, decay);
        add_scaled::<V>(output, beta * dot::<V>(q, k), error);

        let (whole_error, last_error) = error.as_chunks::<LANES>();
        for (s, &k) in s.chunks_exact_mut(width).zip(k) {
            let factor = V::splat(beta * k);
            let (whole_s, last_s) = s.as_chunks_mut::<LANES>();
            for (s, error) in whole_s.iter_mut().zip(whole_error) {
                V::read(s).mul_add(V::splat(decay), V::read(error).mul(factor)).write(s);
            }
            if !last_s.is_empty() {
                V::read(last_s).mul_add(V::splat(decay), V::read(last_error).mul(factor)).write(last_s);
            }
        }
    }
}

/// A chunk, with what [`advance`] found for it.
pub struct Computed<'a> {
    pub tokens: Tokens<'a>,
    pub state_before: &'a [f32],
    pub errors: &'a [f32],
}

/// Those of queries and keys are added to, since several value heads share them. `v` must hold zeros.
pub struct Gradients<'a> {
    pub q: &'a mut [f32],
    pub k: &'a mut [f32],
    pub v: &'a mut [f32],
    pub beta: &'a mut [f32],
    pub g: &'a mut [f32],
}

/// A copy of a matrix, with each row times its factor.
#[inline(always)]
fn scaled_rows<V: Lanes>(matrix: &[f32], factors: &[f32], sign: f32) -> Vec<f32> {
    let mut scaled = matrix.to_vec();
    for (row, factor) in scaled.chunks_mut(matrix.len() / factors.len()).zip(factors) {
        scale::<V>(row, sign * factor);
    }
    scaled
}

/// `left · right`, whose rows are `width` wide.
#[inline(always)]
fn matmul<V: Lanes>(left: &[f32], right: &[f32], width: usize) -> Vec<f32> {
    let depth = right.len() / width;
    let mut product = vec![0.0; left.len() / depth * width];
    add_matmul::<V>(&mut product, Left::plain(left, depth), right, width);
    product
}

/// Element by element.
fn times(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

/// What one token's decay scales, which is the gradient of its `g`: all that passes from before it to it or beyond.
///
/// `pairs[t][s]` is what token `s` adds to the loss through a later token `t`. The others are the same for the state
/// before the chunk through each token, for each token through the state after the chunk, and for state through state.
/// Summing only these, and no differences, keeps the precision of a head that forgets quickly.
fn decay_gradient(dg: &mut [f32], pairs: &[f32], [from_state, to_state]: [&[f32]; 2], state_to_state: f32) {
    let count = dg.len();
    let mut to_later = to_state.to_vec();
    let mut from_before = state_to_state;
    for t in (0..count).rev() {
        from_before += from_state[t];
        add_to(&mut to_later[..t], row(pairs, count, t));
        dg[t] = from_before + to_later[..t].iter().sum::<f32>();
    }
}

/// Turns `ds` from the gradient of the state after the chunk into that of the state before it.
///
/// With `u = β · error`, `γₜ` the decay from the chunk's start through token `t`, and `Dₜₛ = γₜ / γₛ` for `s ≤ t`, the
/// state after token `t` is `γₜ · S + Σₛ Dₜₛ · kₛ ⊗ uₛ`. Its gradient is the like sum over later tokens of
/// `q ⊗ d_output − k ⊗ dv`, so only `dv` takes a step for each token, and the rest are matmuls.
#[inline(always)]
pub fn advance_back<V: Lanes>(ds: &mut [f32], chunk: Computed, d_outputs: &[f32], d: Gradients) {
    let Computed { tokens, state_before, errors } = chunk;
    let Tokens { q, k, beta, decay, .. } = tokens;
    let count = beta.len();
    let key_dim = tokens.key_dim();
    let width = tokens.value_dim();

    let mut from_start = vec![0.0; count];
    let mut decays = vec![0.0; count * count];
    for t in 0..count {
        from_start[t] = flushed(decay[t] * if t == 0 { 1.0 } else { from_start[t - 1] });
        for s in 0..t {
            decays[t * count + s] = flushed(decay[t] * decays[(t - 1) * count + s]);
        }
        decays[t * count + t] = 1.0;
    }
    let to_end = row(&decays, count, count - 1);

    let u = scaled_rows::<V>(errors, beta, 1.0);
    let transposed_k = transpose(k, key_dim);
    let qk = times(&matmul::<V>(q, &transposed_k, count), &decays);
    let kk = times(&matmul::<V>(k, &transposed_k, count), &decays);
    add_matmul::<V>(d.v, Left::plain(&scaled_rows::<V>(k, to_end, 1.0), key_dim), ds, width);
    let mut to_state = vec![0.0; count];
    for (t, share) in to_state.iter_mut().enumerate() {
        *share = dot::<V>(row(d.v, width, t), row(&u, width, t));
    }
    add_matmul::<V>(d.v, Left::transposed(&qk, count), d_outputs, width);
    for t in (0..count).rev() {
        // Row `t` holds the gradient of `u` by now.
        let (earlier, rest) = d.v.split_at_mut(t * width);
        let own = &mut rest[..width];
        d.beta[t] = dot::<V>(own, row(errors, width, t));
        scale::<V>(own, beta[t]);
        for (s, earlier) in earlier.chunks_mut(width).enumerate() {
            add_scaled::<V>(earlier, -kk[t * count + s], own);
        }
    }
    let dv = &*d.v;

    let transposed_u = transpose(&u, width);
    let outputs_by_u = matmul::<V>(d_outputs, &transposed_u, count);
    let dv_by_u = matmul::<V>(dv, &transposed_u, count);
    let through_outputs = times(&outputs_by_u, &decays);
    let mut through_errors = vec![0.0; count * count];
    let mut pairs = vec![0.0; count * count];
    // A token's error reads the state before its own update. Both keys of a pair get a gradient.
    for t in 0..count {
        for s in 0..t {
            let at = t * count + s;
            through_errors[at] = -dv_by_u[at] * decays[at];
            through_errors[s * count + t] = through_errors[at];
            pairs[at] = outputs_by_u[at] * qk[at] - dv_by_u[at] * kk[at];
        }
    }
    let d_outputs_from_start = scaled_rows::<V>(d_outputs, &from_start, 1.0);
    let dv_from_start = scaled_rows::<V>(dv, &from_start, -1.0);
    let transposed_state = transpose(state_before, width);
    let dq_from_state = matmul::<V>(&d_outputs_from_start, &transposed_state, key_dim);
    let dk_from_state = matmul::<V>(&dv_from_start, &transposed_state, key_dim);
    add_to(d.q, &dq_from_state);
    add_to(d.k, &dk_from_state);
    add_matmul::<V>(d.q, Left::plain(&through_outputs, count), k, key_dim);
    add_matmul::<V>(d.k, Left::plain(&scaled_rows::<V>(&u, to_end, 1.0), width), &transpose(ds, width), key_dim);
    add_matmul::<V>(d.k, Left::transposed(&through_outputs, count), q, key_dim);
    add_matmul::<V>(d.k, Left::plain(&through_errors, count), k, key_dim);

    scale::<V>(ds, from_start[count - 1]);
    let mut from_state = vec![0.0; count];
    for (t, share) in from_state.iter_mut().enumerate() {
        *share = dot::<V>(row(q, key_dim, t), row(&dq_from_state, key_dim, t))
            + dot::<V>(row(k, key_dim, t), row(&dk_from_state, key_dim, t));
    }
    decay_gradient(d.g, &pairs, [&from_state, &to_state], dot::<V>(ds, state_before));
    add_matmul::<V>(ds, Left::transposed(q, key_dim), &d_outputs_from_start, width);
    add_matmul::<V>(ds, Left::transposed(k, key_dim), &dv_from_start, width);
}
