//! The gated delta rule for one value head.
//!
//! Forwards it goes token by token. The chunked form has as many multiplications, and gains only on matrix units, while
//! this way decoding and training give a token the same bits. Backwards it takes a chunk at a time, as matmuls, and so
//! needs no state but the one before each chunk.

use super::vectors::{Left, add_matmul, add_scaled, scale, transpose};
use crate::cpu::rowwise::dot;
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
    pub outputs: &'a [f32],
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

/// `a · bᵀ` from `b`'s transpose, times `decays` element by element.
#[inline(always)]
fn decayed_products<V: Lanes>(a: &[f32], transposed: &[f32], decays: &[f32], count: usize) -> Vec<f32> {
    let mut products = vec![0.0; count * count];
    add_matmul::<V>(&mut products, Left::plain(a, a.len() / count), transposed, count);
    products.iter_mut().zip(decays).for_each(|(product, decay)| *product *= decay);
    products
}

/// Turns `ds` from the gradient of the state after the chunk into that of the state before it.
///
/// With `u = β · error`, `γₜ` the decay from the chunk's start through token `t`, and `Dₜₛ = γₜ / γₛ` for `s ≤ t`, the
/// state after token `t` is `γₜ · S + Σₛ Dₜₛ · kₛ ⊗ uₛ`. Its gradient is the like sum over later tokens of
/// `q ⊗ d_output − k ⊗ dv`, so only `dv` takes a step for each token, and the rest are matmuls.
#[inline(always)]
pub fn advance_back<V: Lanes>(ds: &mut [f32], chunk: Computed, d_outputs: &[f32], d: Gradients) {
    let Computed { tokens, state_before, outputs, errors } = chunk;
    let Tokens { q, k, v, beta, decay } = tokens;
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

    let transposed_k = transpose(k, key_dim);
    let qk = decayed_products::<V>(q, &transposed_k, &decays, count);
    let kk = decayed_products::<V>(k, &transposed_k, &decays, count);
    add_matmul::<V>(d.v, Left::plain(&scaled_rows::<V>(k, to_end, 1.0), key_dim), ds, width);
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

    let u = scaled_rows::<V>(errors, beta, 1.0);
    let transposed_u = transpose(&u, width);
    let through_outputs = decayed_products::<V>(d_outputs, &transposed_u, &decays, count);
    let mut through_errors = decayed_products::<V>(dv, &transposed_u, &decays, count);
    for t in 0..count {
        // A token's error reads the state before its own update. Both keys of a pair get a gradient.
        through_errors[t * count + t] = 0.0;
        for s in 0..t {
            through_errors[t * count + s] *= -1.0;
            through_errors[s * count + t] = through_errors[t * count + s];
        }
    }
    let d_outputs_from_start = scaled_rows::<V>(d_outputs, &from_start, 1.0);
    let dv_from_start = scaled_rows::<V>(dv, &from_start, -1.0);
    let transposed_state = transpose(state_before, width);
    add_matmul::<V>(d.q, Left::plain(&d_outputs_from_start, width), &transposed_state, key_dim);
    add_matmul::<V>(d.q, Left::plain(&through_outputs, count), k, key_dim);
    add_matmul::<V>(d.k, Left::plain(&scaled_rows::<V>(&u, to_end, 1.0), width), &transpose(ds, width), key_dim);
    add_matmul::<V>(d.k, Left::plain(&dv_from_start, width), &transposed_state, key_dim);
    add_matmul::<V>(d.k, Left::transposed(&through_outputs, count), q, key_dim);
    add_matmul::<V>(d.k, Left::plain(&through_errors, count), k, key_dim);

    scale::<V>(ds, from_start[count - 1]);
    add_matmul::<V>(ds, Left::transposed(q, key_dim), &d_outputs_from_start, width);
    add_matmul::<V>(ds, Left::transposed(k, key_dim), &dv_from_start, width);

    // `g`'s gradient is the product of the state before its token with that state's gradient, which changes so.
    let mut dg = dot::<V>(ds, state_before);
    for t in 0..count {
        d.g[t] = dg;
        dg += dot::<V>(row(dv, width, t), row(v, width, t));
        dg -= dot::<V>(row(d_outputs, width, t), row(outputs, width, t));
    }
}
