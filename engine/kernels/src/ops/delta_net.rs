//! Gated DeltaNet (arXiv 2412.06464): all that lies between its input and its output projections.
//!
//! Queries, keys and values go through a causal depthwise convolution and SiLU. Queries and keys get unit length, and
//! queries are divided by `√key_dim`. Each value head has a state `S` of `[key_dim, value_dim]`, and for each token
//!
//! ```text
//! β = sigmoid(b)      g = −exp(A_log) · softplus(a + dt_bias)
//! S ← eᵍ · S          S ← S + k ⊗ β · (v − Sᵀk)          output = RMSNorm(Sᵀq) · SiLU(z)
//! ```

use std::ops::Range;

use candle_core::{D, DType, Tensor, Var, bail};

use super::{Paging, Reference, RmsNorm, Run, Runs, States, to_f32};
use crate::Result;

/// Under the root that gives queries and keys unit length.
pub(crate) const L2_EPSILON: f32 = 1e-6;

/// The shape of a fused projection's row: `q`, `k`, `v` and `z` for each head, and then `b` and `a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaHeads {
    /// There are as many query heads. Each serves `value / key` consecutive value heads.
    pub key: usize,
    pub value: usize,
    pub key_dim: usize,
    pub value_dim: usize,
    /// How many tokens the convolution reads.
    pub taps: usize,
}

impl DeltaHeads {
    pub fn key_width(self) -> usize {
        self.key * self.key_dim
    }

    pub fn value_width(self) -> usize {
        self.value * self.value_dim
    }

    /// That of `q`, `k` and `v`.
    pub fn conv_width(self) -> usize {
        2 * self.key_width() + self.value_width()
    }

    pub fn fused_width(self) -> usize {
        self.conv_width() + self.value_width() + 2 * self.value
    }

    /// The convolution's last `taps − 1` inputs, oldest first.
    pub(crate) fn tail_len(self) -> usize {
        (self.taps - 1) * self.conv_width()
    }

    /// A sequence's state is that tail, and then each value head's `S`.
    pub fn state_len(self) -> usize {
        self.tail_len() + self.key_dim * self.value_width()
    }

    pub(crate) fn group(self) -> usize {
        self.value / self.key
    }
}

/// The parameters, or their gradient, in f32.
#[derive(Clone)]
pub struct DeltaWeights {
    /// `[taps, conv width]`. The last row weighs the token itself.
    pub conv: Tensor,
    /// These two have a number for each value head.
    pub a_log: Tensor,
    pub dt_bias: Tensor,
    /// `[value_dim]`.
    pub norm: RmsNorm,
}

#[derive(Clone, Copy)]
pub struct DeltaInput<'a> {
    /// `[rows, fused width]`.
    pub projected: &'a Tensor,
    pub weights: &'a DeltaWeights,
    pub heads: DeltaHeads,
}

impl DeltaInput<'_> {
    /// Checks the shapes, and gives the number of rows.
    pub(crate) fn rows(&self) -> Result<usize> {
        let heads = self.heads;
        let DeltaWeights { conv, a_log, dt_bias, norm } = self.weights;
        let (rows, width) = self.projected.dims2()?;
        let found = [conv.dims(), a_log.dims(), dt_bias.dims(), norm.weight.dims()];
        let expected: [&[usize]; 4] =
            [&[heads.taps, heads.conv_width()], &[heads.value], &[heads.value], &[heads.value_dim]];
        if width != heads.fused_width() || found != expected {
            bail!("rows of {width} and weights of {found:?} do not fit {heads:?}");
        }
        Ok(rows)
    }
}

/// What a backward pass starts from.
#[derive(Clone, Copy)]
pub struct DeltaBackward<'a> {
    pub runs: &'a Runs,
    /// As before the forward pass. The slots that runs write serve as scratch.
    pub states: States<'a>,
    pub dy: &'a Tensor,
    /// For a slot that a run writes, its gradient from outside the pass; afterwards it holds scratch. To any other
    /// slot, the gradient from the runs that read it is added.
    pub d_states: States<'a>,
    /// Whether [`DeltaGradient::weights`] is wanted.
    pub trains_weights: bool,
}

pub struct DeltaGradient {
    pub projected: Tensor,
    pub weights: Option<DeltaWeights>,
}

pub trait DeltaNet: Send + Sync {
    /// `[rows, value width]`. It writes the states that the runs name.
    fn forward(&self, input: DeltaInput, runs: &Runs, states: States) -> Result<Tensor>;

    /// The same for the next tokens of sequences that are in the cache.
    fn forward_paged(&self, input: DeltaInput, paging: &Paging, states: States) -> Result<Tensor> {
        self.forward(input, &Runs::of_paging(paging), states)
    }

    /// It computes the forward pass again, and keeps the states of one layer alone, at the start of each chunk.
    fn backward(&self, input: DeltaInput, from: DeltaBackward) -> Result<DeltaGradient>;

    /// All layers of one slot of a pool.
    fn copy_state(&self, pool: &Tensor, from: u32, to: u32) -> Result<()> {
        pool.slice_set(&pool.narrow(0, from as usize, 1)?.force_contiguous()?, 0, to as usize)
    }
}

fn sigmoid(x: &Tensor) -> Result<Tensor> {
    // By way of `exp`, a large input would give autograd infinity over infinity.
    (x * 0.5)?.tanh()?.affine(0.5, 0.5)
}

fn silu(x: &Tensor) -> Result<Tensor> {
    x * sigmoid(x)?
}

fn softplus(x: &Tensor) -> Result<Tensor> {
    x.relu()? + (x.abs()?.neg()?.exp()? + 1.0)?.log()?
}

/// The output of consecutive tokens, and the state after them, in operations that autograd can follow.
fn advance(input: DeltaInput, state: &Tensor) -> Result<(Tensor, Tensor)> {
    let DeltaInput { projected, weights, heads } = input;
    let rows = projected.dim(0)?;
    let conv_width = heads.conv_width();

    let mut window = projected.narrow(1, 0, conv_width)?;
    if heads.taps > 1 {
        let tail = state.narrow(0, 0, heads.tail_len())?.reshape((heads.taps - 1, conv_width))?;
        window = Tensor::cat(&[tail, window], 0)?;
    }
    let terms = (0..heads.taps).map(|tap| window.narrow(0, tap, rows)?.broadcast_mul(&weights.conv.get(tap)?));
    let mixed = silu(&Tensor::stack(&terms.collect::<Result<Vec<_>>>()?, 0)?.sum(0)?)?;

    // `[rows, value heads, key_dim, 1]`.
    let unit = |first: usize| {
        let x = mixed.narrow(1, first, heads.key_width())?.reshape((rows, heads.key, 1, heads.key_dim))?;
        let length = (x.sqr()?.sum_keepdim(D::Minus1)? + f64::from(L2_EPSILON))?.sqrt()?;
        let repeated = x.broadcast_div(&length)?.expand((rows, heads.key, heads.group(), heads.key_dim))?;
        repeated.reshape((rows, heads.value, heads.key_dim, 1))
    };
    let q = (unit(0)? / (heads.key_dim as f64).sqrt())?;
    let k = unit(heads.key_width())?;
    let by_head = |x: Tensor| x.reshape((rows, heads.value, 1, ()));
    let v = by_head(mixed.narrow(1, 2 * heads.key_width(), heads.value_width())?)?;
    let z = by_head(projected.narrow(1, conv_width, heads.value_width())?)?;
    let b = projected.narrow(1, conv_width + heads.value_width(), heads.value)?;
    let a = projected.narrow(1, conv_width + heads.value_width() + heads.value, heads.value)?;
    let beta = by_head(sigmoid(&b)?)?;
    let g = softplus(&a.broadcast_add(&weights.dt_bias)?)?.broadcast_mul(&weights.a_log.exp()?.neg()?)?;
    let decay = by_head(g.exp()?)?;

    let shape = (heads.value, heads.key_dim, heads.value_dim);
    let mut s = state.narrow(0, heads.tail_len(), heads.state_len() - heads.tail_len())?.reshape(shape)?;
    let mut outputs = Vec::new();
    for row in 0..rows {
        let k = k.get(row)?;
        s = s.broadcast_mul(&decay.get(row)?)?;
        let delta = (v.get(row)? - s.broadcast_mul(&k)?.sum_keepdim(1)?)?.broadcast_mul(&beta.get(row)?)?;
        s = (s + k.broadcast_mul(&delta)?)?;
        outputs.push(s.broadcast_mul(&q.get(row)?)?.sum_keepdim(1)?);
    }
    let output = (weights.norm.apply(&Tensor::stack(&outputs, 0)?)? * silu(&z)?)?;

    let mut state = s.flatten_all()?;
    if heads.taps > 1 {
        state = Tensor::cat(&[window.narrow(0, rows, heads.taps - 1)?.flatten_all()?, state], 0)?;
    }
    Ok((output.flatten_from(1)?, state))
}

/// Autograd holds several states for each token, so it takes few tokens at a time.
const REFERENCE_CHUNK: usize = 16;

/// Some rows of a run, and the state before them.
struct Chunk {
    rows: Range<usize>,
    state: Tensor,
}

/// A run's output. Its chunks go to `keep`.
fn advance_run(input: DeltaInput, run: &Run, states: States, mut keep: impl FnMut(Chunk)) -> Result<Tensor> {
    let mut state = match run.from {
        Some(slot) => states.get(slot)?,
        None => Tensor::zeros(input.heads.state_len(), DType::F32, input.projected.device())?,
    };
    let mut outputs = Vec::new();
    for first in run.rows.clone().step_by(REFERENCE_CHUNK) {
        let rows = first..run.rows.end.min(first + REFERENCE_CHUNK);
        let projected = &to_f32(&input.projected.narrow(0, first, rows.len())?)?;
        let (output, after) = advance(DeltaInput { projected, ..input }, &state)?;
        outputs.push(output);
        keep(Chunk { rows, state });
        state = after;
    }
    if let Some(slot) = run.to {
        states.set(slot, &state)?;
    }
    Tensor::cat(&outputs, 0)
}

/// The gradients of a chunk's rows, of the state before it, and of the four weights.
fn chunk_gradients(input: DeltaInput, chunk: &Chunk, dy: &Tensor, d_after: &Tensor) -> Result<Vec<Tensor>> {
    let own_rows = |x: &Tensor| to_f32(&x.narrow(0, chunk.rows.start, chunk.rows.len())?);
    let DeltaWeights { conv, a_log, dt_bias, norm } = input.weights;
    let inputs = [&own_rows(input.projected)?, &chunk.state, conv, a_log, dt_bias, &norm.weight];
    let variables = inputs.into_iter().map(Var::from_tensor).collect::<Result<Vec<_>>>()?;
    let [projected, state, conv, a_log, dt_bias, weight] =
        [0, 1, 2, 3, 4, 5].map(|at| variables[at].as_tensor().clone());
    let weights = &DeltaWeights { conv, a_log, dt_bias, norm: RmsNorm { weight, epsilon: norm.epsilon } };
    let (output, after) = advance(DeltaInput { projected: &projected, weights, ..input }, &state)?;
    let mut gradients = ((output * own_rows(dy)?)?.sum_all()? + (after * d_after)?.sum_all()?)?.backward()?;
    Ok(variables.iter().map(|variable| gradients.remove(variable).expect("each has an effect").detach()).collect())
}

impl DeltaNet for Reference {
    fn forward(&self, input: DeltaInput, runs: &Runs, states: States) -> Result<Tensor> {
        runs.check(input.rows()?, states.check(input.heads.state_len())?.0)?;
        let outputs = runs.runs.iter().map(|run| advance_run(input, run, states, drop));
        self.rounded(&Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)?)
    }

    fn backward(&self, input: DeltaInput, from: DeltaBackward) -> Result<DeltaGradient> {
        let DeltaBackward { runs, states, dy, d_states, trains_weights } = from;
        runs.check(input.rows()?, states.check(input.heads.state_len())?.0)?;
        let mut chunks = Vec::new();
        for run in &runs.runs {
            advance_run(input, run, states, |chunk| chunks.push(chunk))?;
        }

        let DeltaWeights { conv, a_log, dt_bias, norm } = input.weights;
        let mut d_weights = [conv.zeros_like()?, a_log.zeros_like()?, dt_bias.zeros_like()?, norm.weight.zeros_like()?];
        let mut d_rows = Vec::new();
        for run in runs.runs.iter().rev() {
            let mut d_state = match run.to {
                Some(slot) => d_states.get(slot)?,
                None => Tensor::zeros(input.heads.state_len(), DType::F32, dy.device())?,
            };
            while let Some(chunk) = chunks.pop_if(|chunk| chunk.rows.start >= run.rows.start) {
                let gradients = chunk_gradients(input, &chunk, dy, &d_state)?;
                d_rows.push(gradients[0].clone());
                d_state = gradients[1].clone();
                for (sum, term) in d_weights.iter_mut().zip(&gradients[2..]) {
                    *sum = (&*sum + term)?;
                }
            }
            if let Some(slot) = run.from {
                d_states.set(slot, &(d_states.get(slot)? + d_state)?)?;
            }
        }
        d_rows.reverse();
        let [conv, a_log, dt_bias, weight] = d_weights;
        let weights = DeltaWeights { conv, a_log, dt_bias, norm: RmsNorm { weight, epsilon: norm.epsilon } };
        Ok(DeltaGradient {
            projected: self.rounded(&Tensor::cat(&d_rows, 0)?)?,
            weights: trains_weights.then_some(weights),
        })
    }
}
