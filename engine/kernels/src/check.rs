//! Compares a version of each operation with the reference, on seeded inputs.

mod decoding;
mod delta_net;

use std::cell::Cell;

use candle_core::{DType, Tensor};

pub(crate) use self::decoding::{FUSED_LORA, NF4_MATMUL};
use self::delta_net::delta_net;
use crate::nf4::{self, Nf4};
use crate::ops::{
    Activation, AdamState, AdamStep, AttentionInput, BLOCK_TOKENS, Columns, DeltaHeads, GREEDY_DRAW, HeadNorms, Heads,
    KvCache, LoraWeights, Packing, Paging, Part, PromptId, RmsNorm, SamplingParams, Span,
};
use crate::{Kernels, Precision, Result, random};

/// The sizes to check at.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub hidden: usize,
    pub intermediate: usize,
    pub vocab: usize,
    pub rank: usize,
    pub heads: Heads,
    pub variant: AttentionVariant,
    /// Those of Gated DeltaNet layers, if the model has any.
    pub delta_heads: Option<DeltaHeads>,
    /// The length of a shared prompt. The other sequences' lengths follow from it.
    pub prompt: usize,
}

impl Sizes {
    /// How many leading elements of a head are rotated.
    pub(crate) fn rotated(self) -> usize {
        self.variant.rotated.unwrap_or(self.heads.dim)
    }
}

/// What a model's attention has beyond Qwen3's. A model is checked only for what it has.
#[derive(Clone, Copy, Debug)]
pub struct AttentionVariant {
    /// How many leading elements of a head are rotated, if not all.
    pub rotated: Option<usize>,
    /// Whether the norms of the queries and of the keys are each over all heads.
    pub norms_all_heads: bool,
    pub gated: bool,
}

impl AttentionVariant {
    pub const PLAIN: Self = Self { rotated: None, norms_all_heads: false, gated: false };

    /// With all that a model can have.
    pub const fn all(rotated: usize) -> Self {
        Self { rotated: Some(rotated), norms_all_heads: true, gated: true }
    }
}

/// How one operation compared.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub operation: &'static str,
    /// The largest difference in any result, as a share of that result's largest value.
    pub error: f32,
    pub tolerance: f32,
}

impl Comparison {
    pub(crate) fn of(
        operation: &'static str,
        precision: Precision,
        actual: &[Tensor],
        expected: &[Tensor],
    ) -> Result<Self> {
        // In bf16, a few roundings of 2^-8 each.
        let tolerance = if precision == Precision::Bf16 { 2e-2 } else { 2e-5 };
        let mut error = 0.0f32;
        for (actual, expected) in actual.iter().zip(expected) {
            error = error.max(relative_error(actual, expected)?);
        }
        Ok(Self { operation, error, tolerance })
    }

    pub fn agrees(&self) -> bool {
        self.error <= self.tolerance
    }
}

/// One field of [`Kernels`].
pub(crate) struct Operation {
    pub name: &'static str,
    /// Runs it forwards and backwards, and gives all results.
    exercise: fn(&Inputs) -> Result<Vec<Tensor>>,
    /// Gives the first kernels the version of the second.
    pub take: fn(&mut Kernels, &Kernels),
}

macro_rules! operations {
    ($($field:ident: $name:literal),* $(,)?) => {
        [$(Operation { name: $name, exercise: $field, take: |to, from| to.$field = from.$field.clone() }),*]
    };
}

static OPERATIONS: [Operation; 12] = operations! {
    linear: "linear",
    norm: "norm",
    rotary: "rotary",
    swiglu: "swiglu",
    elementwise: "elementwise",
    attention: "attention",
    paged_attention: "paged attention",
    attention_gate: "attention gate",
    delta_net: "DeltaNet",
    log_softmax: "log-softmax",
    sampler: "sampler",
    optimiser: "optimiser",
};

/// Those that a model of these sizes may use.
pub(crate) fn operations_of(sizes: Sizes) -> impl Iterator<Item = &'static Operation> {
    OPERATIONS.iter().filter(move |operation| match operation.name {
        "attention gate" => sizes.variant.gated,
        "DeltaNet" => sizes.delta_heads.is_some(),
        _ => true,
    })
}

impl Operation {
    /// The outer error is the reference's, and the inner one that of `kernels`.
    pub fn compare(&self, kernels: &Kernels, reference: &Kernels, sizes: Sizes) -> Result<Result<Comparison>> {
        let results = |kernels| (self.exercise)(&Inputs { kernels, sizes, drawn: Cell::new(0) });
        let expected = results(reference)?;
        Ok(results(kernels).and_then(|actual| Comparison::of(self.name, kernels.precision, &actual, &expected)))
    }
}

/// Runs every operation of `kernels` beside the reference on the same device.
pub fn compare(kernels: &Kernels, sizes: Sizes) -> Result<Vec<Comparison>> {
    let reference = Kernels::reference_with(&kernels.device, kernels.precision, kernels.activations);
    operations_of(sizes).map(|operation| operation.compare(kernels, &reference, sizes)?).collect()
}

fn relative_error(actual: &Tensor, expected: &Tensor) -> Result<f32> {
    let values = |tensor: &Tensor| tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1::<f32>();
    let ours = values(actual)?;
    let theirs = values(expected)?;
    let same_kind = actual.dims() == expected.dims() && actual.dtype() == expected.dtype();
    // Token ids are right or wrong.
    let wrong_ids = actual.dtype() == DType::U32 && ours != theirs;
    if !same_kind || wrong_ids || ours.iter().chain(&theirs).any(|value| !value.is_finite()) {
        return Ok(f32::INFINITY);
    }
    let largest = theirs.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    Ok(ours.iter().zip(&theirs).fold(0.0f32, |gap, (a, b)| gap.max((a - b).abs())) / largest)
}

/// Gives each version the same series of inputs.
struct Inputs<'a> {
    kernels: &'a Kernels,
    sizes: Sizes,
    drawn: Cell<u64>,
}

impl Inputs<'_> {
    fn floats(&self, shape: &[usize], bound: f32) -> Result<Tensor> {
        let key = random::key(&[self.drawn.replace(self.drawn.get() + 1)]);
        Tensor::from_vec(random::symmetric(key, shape.iter().product(), bound), shape, &self.kernels.device)
    }

    fn activation(&self, rows: usize, width: usize) -> Result<Tensor> {
        self.floats(&[rows, width], 2.0)?.to_dtype(self.kernels.activations)
    }

    fn scale(&self, width: usize) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: (self.floats(&[width], 0.5)? + 1.0)?, epsilon: 1e-2 })
    }

    /// Norms of each head, and then of all heads if the model has such.
    fn head_norms(&self) -> Result<Vec<HeadNorms>> {
        let Sizes { heads, variant, .. } = self.sizes;
        let of_all = variant.norms_all_heads.then_some([heads.query_width(), heads.key_width()]);
        let norms = |[query, key]: [usize; 2]| Ok(HeadNorms { query: self.scale(query)?, key: self.scale(key)? });
        [[heads.dim; 2]].into_iter().chain(of_all).map(norms).collect()
    }

    fn ids(&self, count: usize, below: usize) -> Result<Tensor> {
        Tensor::from_iter((0..count).map(|index| ((index * 7919 + below - 1) % below) as u32), &self.kernels.device)
    }
}

fn linear(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let Sizes { hidden, intermediate, rank, prompt, .. } = inputs.sizes;
    let kernels = inputs.kernels;
    let linear = &kernels.linear;
    let matrix = |outputs: usize, width: usize| {
        linear
            .prepare(&inputs.floats(&[outputs, width], (width as f32).powf(-0.5))?.to_dtype(kernels.precision.dtype())?)
    };
    let weight = matrix(intermediate, hidden)?;
    let adapter = LoraWeights { down: matrix(rank, hidden)?, up: matrix(intermediate, rank)? };
    let mut results = vec![linear.lookup(&weight, &inputs.ids(5, intermediate)?, 1.5)?];
    for rows in [1, prompt] {
        let x = inputs.activation(rows, hidden)?;
        let dy = inputs.activation(rows, intermediate)?;
        for adapter in [None, Some(&adapter)] {
            for projected in [linear.forward(&x, &weight, adapter)?, linear.backward(&dy, &weight, adapter)?] {
                results.extend(projected.low_rank.into_iter().chain([projected.output]));
            }
        }
        let gradient = inputs.floats(&[hidden * intermediate], 1.0)?;
        // A toy model may be narrower than its adapter.
        let columns = if hidden >= 8 + rank { 8..8 + rank } else { 0..rank.min(hidden - 1) };
        linear.add_outer(&gradient, 8, 0.5, Columns(&x, columns), Columns(&dy, 8..intermediate))?;
        results.extend([linear.logits(&x, &weight)?, gradient]);
    }
    results.extend(linear_in_4bit(inputs)?);
    Ok(results)
}

/// A dense part between two in 4 bits, none of them whole panels.
fn linear_in_4bit(inputs: &Inputs) -> Result<[Tensor; 2]> {
    let Sizes { hidden, intermediate, prompt, .. } = inputs.sizes;
    let kernels = inputs.kernels;
    let width = hidden.next_multiple_of(nf4::BLOCK).min(1024);
    let dtype = kernels.precision.dtype();
    let quantised = |rows| Nf4::quantise(&inputs.floats(&[rows, width], 1.0)?).map(Part::Nf4);
    let parts = vec![quantised(40)?, Part::Dense(inputs.floats(&[8, width], 1.0)?), quantised(intermediate)?];
    let weight = kernels.linear.prepare_4bit(parts, dtype)?;
    let x = inputs.activation(prompt, width)?;
    let dy = inputs.activation(prompt, 48 + intermediate)?;
    Ok([kernels.linear.forward(&x, &weight, None)?.output, kernels.linear.backward(&dy, &weight, None)?.output])
}

fn norm(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let Sizes { hidden, prompt, .. } = inputs.sizes;
    let norm = &inputs.kernels.norm;
    let x = inputs.activation(prompt, hidden)?;
    let other = inputs.activation(prompt, hidden)?;
    let dy = inputs.activation(prompt, hidden)?;
    let scale = inputs.scale(hidden)?;
    let mut results = Vec::new();
    // A gradient that leans on the input, so that the term through the norm's denominator is large.
    let dy = (dy + &x)?;
    for other in [None, Some(&other)] {
        let (sum, normed) = norm.forward(&x, other, &scale)?;
        results.extend([sum, normed, norm.backward(&x, &scale, &dy, other)?]);
    }
    Ok(results)
}

fn rotary(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let Sizes { heads, variant, prompt, .. } = inputs.sizes;
    let rotary = &inputs.kernels.rotary;
    let qkv = inputs.activation(prompt, heads.fused_width())?;
    let dy = inputs.activation(prompt, heads.fused_width())?;
    let frequencies: Vec<f32> = (0..heads.dim / 2).map(|pair| 0.9f32.powi(pair as i32)).collect();
    let positions: Vec<u32> = (0..prompt as u32).map(|row| row * 1637).collect();
    let norms = inputs.head_norms()?;
    let mut results = Vec::new();
    for rotated in [heads.dim].into_iter().chain(variant.rotated) {
        let angles = rotary.angles(&positions, &frequencies[..rotated / 2], 1.25, &inputs.kernels.device)?;
        for norms in [None].into_iter().chain(norms.iter().map(Some)) {
            let rotated = rotary.forward(&qkv, &angles, heads, norms)?;
            // A gradient that leans on the output, so that the term through a norm's denominator is large.
            results.push(rotary.backward(&(&dy + &rotated)?, &angles, heads, norms.map(|norms| (norms, &qkv)))?);
            results.push(rotated);
        }
        results.push(angles);
    }
    Ok(results)
}

fn elementwise(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let Sizes { hidden, prompt, .. } = inputs.sizes;
    let elementwise = &inputs.kernels.elementwise;
    let x = inputs.activation(prompt, 2 * hidden)?;
    elementwise.add_bias(&x, &inputs.floats(&[2 * hidden], 1.0)?)?;
    let other = inputs.activation(2, 2 * hidden)?;
    let places = [[1, 0], [0, 1], [1, 0], [0, 0]];
    let in_f32 = inputs.floats(&[3, 300], 1.0)?;
    let activation = inputs.activation(3, 304)?;
    for target in [&in_f32, &activation] {
        elementwise.index_add(target, &[2, 0, 2, 2], &inputs.floats(&[4, 300], 1.0)?)?;
    }
    Ok(vec![
        in_f32,
        activation,
        elementwise.add(&x, &inputs.activation(prompt, 2 * hidden)?)?,
        elementwise.add(&inputs.activation(3, 75)?, &inputs.activation(3, 75)?)?,
        elementwise.dropout(&x, crate::ops::DropoutMask { key: 0xdead_beef, probability: 0.7 })?,
        elementwise.gather(&[&other, &x], &places)?,
        elementwise.gather(&[&elementwise.downcast(&other)?, &elementwise.downcast(&x)?], &places)?,
        elementwise.round_trip(&x)?,
        x,
    ])
}

fn swiglu(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let Sizes { intermediate, prompt, .. } = inputs.sizes;
    let swiglu = &inputs.kernels.swiglu;
    let gate_up = inputs.activation(prompt, 2 * intermediate)?;
    let dy = inputs.activation(prompt, intermediate)?;
    let extreme = (&gate_up * 100.0)?;
    let mut results = Vec::new();
    for x in [&gate_up, &extreme] {
        for activation in [Activation::Silu, Activation::GeluTanh] {
            results.extend([swiglu.forward(x, activation)?, swiglu.backward(x, activation, &dy)?]);
        }
    }
    Ok(results)
}

fn attention_gate(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let heads = inputs.sizes.heads;
    let attention_gate = &inputs.kernels.attention_gate;
    let x = inputs.activation(5, heads.query_width())?;
    let dy = inputs.activation(5, heads.query_width())?;
    let (qkv, gate) = attention_gate.split(&inputs.activation(5, heads.fused_width() + heads.query_width())?, heads)?;
    let (dx, d_gate) = attention_gate.backward(&x, &gate, &dy)?;
    Ok(vec![attention_gate.forward(&x, &gate)?, attention_gate.join(&qkv, &x, heads)?, qkv, gate, dx, d_gate])
}

fn attention(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let Sizes { heads, prompt, .. } = inputs.sizes;
    let attention = &inputs.kernels.attention;
    // Each branch by its first position and its length: a prompt with completions, of which some part from others; then
    // a sequence on its own. After a past, there are branches from the rows, from within the past and from nothing.
    let whole = [(0, prompt + 1), (prompt, prompt + 3), (prompt + 2, 17), (prompt + 5, 2), (prompt / 2, 3), (0, 5)];
    let after_past = [(prompt, 9), (prompt + 3, 4), (prompt, 1), (prompt - 2, 18), (0, 2)];
    // A long branch among short ones, whose work a GPU splits among blocks.
    let uneven = [(3, 2 * prompt), (0, 1), (0, 1), (0, 1), (0, 1), (0, 1), (0, 1), (0, 1), (0, 1)];
    let windows = [None, short_window(prompt)];
    let queries = heads.query_width();
    let keys = heads.key_width();
    let mut results = Vec::new();
    for (branches, windows) in [(&whole[..], &windows[..]), (&after_past, &windows), (&uneven, &[None])] {
        let positions = branches.iter().flat_map(|&(first, length)| first as u32..(first + length) as u32);
        let packing = &Packing::new(positions.collect());
        let qkv = &inputs.activation(packing.rows(), heads.fused_width())?;
        let past = (packing.past() > 0).then(|| inputs.activation(packing.past(), 2 * keys)).transpose()?;
        let dy = inputs.activation(packing.rows(), queries)?;
        for &window in windows {
            let input = AttentionInput { qkv, past: past.as_ref(), packing, heads, window };
            let attended = attention.forward(input)?;
            let gradient = attention.backward(input, &attended, &dy)?;
            // Apart, since the values' gradient would dwarf a fault in the others.
            for (first, width) in [(0, queries), (queries, keys), (queries + keys, keys)] {
                results.push(gradient.qkv.narrow(1, first, width)?);
            }
            if let Some(past) = gradient.past {
                results.extend(past.chunk(2, 1)?);
            }
            results.extend([attended.output, attended.lse]);
        }
    }
    Ok(results)
}

/// A completion starts with part of its prompt in sight, and ends with none.
fn short_window(prompt: usize) -> Option<usize> {
    Some(prompt / 4 + 2)
}

fn paged_attention(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let Sizes { heads, prompt, .. } = inputs.sizes;
    let kernels = inputs.kernels;
    let each = (prompt + 2 * BLOCK_TOKENS).div_ceil(BLOCK_TOKENS) as u32;
    let cache = KvCache::new(kernels, 3 * each as usize, 2, heads)?;
    let [first, second, mut fork] =
        [0, 1, 2].map(|owner| (0..each).rev().map(|index| index * 3 + owner).collect::<Vec<_>>());
    let shared_prompt = PromptId::of(&vec![0; prompt]);
    let pass = |spans: &[(&[u32], usize, usize)]| {
        let mut rows = 0;
        let span = |&(blocks, cached, new): &(&[u32], usize, usize)| {
            rows += new;
            let prompt = if blocks != second { shared_prompt } else { PromptId::default() };
            Span { rows: rows - new..rows, cached, blocks: blocks.to_vec(), state: 0, prompt }
        };
        let paging = Paging::new(spans.iter().map(span).collect());
        let layer = |layer, window| {
            kernels.paged_attention.forward(
                &inputs.activation(rows, heads.fused_width())?,
                &cache,
                layer,
                &paging,
                window,
            )
        };
        Tensor::cat(&[layer(0, None)?, layer(1, short_window(prompt))?], 0)
    };
    let prompts = pass(&[(&first, 0, prompt), (&second, 0, 3)])?;
    let whole = prompt / BLOCK_TOKENS;
    fork[..whole].copy_from_slice(&first[..whole]);
    kernels.paged_attention.copy_block(&cache, first[whole], fork[whole])?;
    let decoded = pass(&[(&first, prompt, 1), (&fork, prompt, 1), (&second, 3, 1)])?;
    let appended = pass(&[(&first, prompt + 1, 1), (&fork, prompt + 1, BLOCK_TOKENS + 5), (&second, 4, 2)])?;
    Ok(vec![prompts, decoded, appended])
}

fn log_softmax(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let vocab = inputs.sizes.vocab;
    let logits = (inputs.floats(&[5, vocab], 4.0)?.exp()? + 100.0)?;
    let (target_log_probs, dlogp_dlogits) =
        inputs.kernels.log_softmax.target_log_probs(&logits, &inputs.ids(5, vocab)?, 0.5)?;
    // Each row's dlogp_dlogits, less the target's, add up to one value: a fault in many small ones shows there.
    let total = dlogp_dlogits.to_dtype(DType::F32)?.abs()?.sum(1)?;
    Ok(vec![target_log_probs, dlogp_dlogits, total])
}

fn sampler(inputs: &Inputs) -> Result<Vec<Tensor>> {
    const ROWS: usize = 12;
    // Few tokens carry the mass, so no draw lies within rounding of the border between two.
    let logits =
        (inputs.floats(&[ROWS, inputs.sizes.vocab], 1.0)?.abs()?.powf(inputs.sizes.vocab as f64 / 40.0)? * 16.0)?;
    let greedy = Tensor::new(&[GREEDY_DRAW], &inputs.kernels.device)?;
    let draws = Tensor::cat(&[inputs.floats(&[ROWS - 1], 1.0)?.abs()?, greedy], 0)?;
    let plain = SamplingParams { temperature: 1.0, top_p: 1.0, top_k: 0, min_p: 0.0 };
    let mut results = Vec::new();
    for sampling in [
        plain,
        SamplingParams { temperature: 0.0, ..plain },
        SamplingParams { temperature: 2.0, top_p: 0.5, ..plain },
        SamplingParams { temperature: 4.0, top_k: 3, ..plain },
        SamplingParams { temperature: 4.0, min_p: 0.4, ..plain },
        SamplingParams { temperature: 4.0, top_p: 0.7, top_k: 9, min_p: 0.05 },
    ] {
        let sampled = inputs.kernels.sampler.sample(&logits, &draws, &sampling)?;
        let shared =
            inputs.kernels.sampler.sample_many(&logits.narrow(0, 0, 3)?, &[4, 1, ROWS - 5], &draws, &sampling)?;
        results.extend([sampled.tokens, sampled.statistics, shared.tokens, shared.statistics]);
    }
    Ok(results)
}

fn optimiser(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let count = inputs.sizes.hidden * inputs.sizes.intermediate;
    let optimiser = &inputs.kernels.optimiser;
    let draw = || inputs.floats(&[count], 1.0);
    let parameters = draw()?;
    let first_moment = draw()?;
    let second_moment = draw()?.abs()?;
    let gradient = draw()?;
    let state = AdamState { parameters: &parameters, first_moment: &first_moment, second_moment: &second_moment };
    let step = AdamStep {
        gradient_scale: 0.7,
        one_minus_beta1: 0.3,
        one_minus_beta2: 0.2,
        decay: 0.8,
        decayed: count * 2 / 3,
        step_size: 0.5,
        second_correction: 1.5,
        epsilon: 0.1,
    };
    optimiser.update(&state, &gradient, &step)?;
    let squares = Tensor::new(&[optimiser.sum_of_squares(&gradient)? as f32], &inputs.kernels.device)?;
    Ok([vec![parameters, first_moment, second_moment, squares], optimiser_8bit(inputs, step)?].concat())
}

fn optimiser_8bit(inputs: &Inputs, step: AdamStep) -> Result<Vec<Tensor>> {
    use crate::ops::{AdamState8Bit, MOMENT_BLOCK, Moment8Bit};
    // Several tasks on a CPU and several blocks on a GPU, with a short last block. No size of the model matters.
    let count = 70 * MOMENT_BLOCK + 37;
    let moment = || -> Result<Moment8Bit> {
        let codes = inputs.floats(&[count], 255.9)?.abs()?.to_dtype(DType::U8)?;
        Ok(Moment8Bit { codes, absmax: inputs.floats(&[count.div_ceil(MOMENT_BLOCK)], 1.0)?.abs()? })
    };
    let parameters = inputs.floats(&[count], 1.0)?;
    let first = moment()?;
    let second = moment()?;
    let state = AdamState8Bit { parameters: &parameters, first_moment: &first, second_moment: &second };
    let step = AdamStep { decayed: count * 2 / 3, ..step };
    inputs.kernels.optimiser.update_8bit(&state, &inputs.floats(&[count], 1.0)?, &step)?;
    Ok(vec![parameters, first.codes, first.absmax, second.codes, second.absmax])
}
