//! Gated DeltaNet, in training and in generation.

use candle_core::{DType, Tensor};

use super::Inputs;
use crate::Result;
use crate::ops::{DeltaBackward, DeltaHeads, DeltaInput, DeltaWeights, Paging, PromptId, Run, Runs, Span, States};

const SLOTS: usize = 5;

pub(super) fn delta_net(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let heads = inputs.sizes.delta_heads.expect("the operation is checked only for a model that has it");
    // From heads that forget within a token to ones that remember a whole run.
    let rates = (0..heads.value).map(|head| [-4.0f32, 0.0, -2.0, 2.5][head % 4]);
    let weights = DeltaWeights {
        conv: inputs.floats(&[heads.taps, heads.conv_width()], 0.7)?,
        a_log: Tensor::from_iter(rates, &inputs.kernels.device)?,
        dt_bias: inputs.floats(&[heads.value], 1.0)?,
        norm: inputs.scale(heads.value_dim)?,
    };
    Ok([training(inputs, &weights, heads)?, generation(inputs, &weights, heads)?].concat())
}

/// Apart, so that no part's size hides a fault in another.
fn tails_and_matrices(pool: &Tensor, heads: DeltaHeads) -> Result<Vec<Tensor>> {
    let tail = heads.tail_len();
    let parts = [(0, tail), (tail, heads.state_len() - tail)].into_iter().filter(|&(_, len)| len > 0);
    parts.map(|(first, len)| pool.narrow(2, first, len)?.force_contiguous()).collect()
}

fn training(inputs: &Inputs, weights: &DeltaWeights, heads: DeltaHeads) -> Result<Vec<Tensor>> {
    let prompt = inputs.sizes.prompt;
    // Each by its length and slots. A prompt goes on from slot 0 and parts twice, once after fewer tokens than the
    // convolution's tail. Then come a second reader of slot 0, and a sequence from nothing.
    let tree = [
        (prompt, Some(0), Some(1)),
        (2, Some(1), Some(2)),
        (9, Some(2), None),
        (1, Some(2), Some(3)),
        (5, Some(1), None),
        (3, Some(0), None),
        (6, None, Some(4)),
    ];
    let mut rows = 0;
    let run = |(len, from, to)| {
        rows += len;
        Run { rows: rows - len..rows, from, to }
    };
    let runs = &Runs::new(tree.map(run).into());
    let delta_net = &inputs.kernels.delta_net;
    let input = DeltaInput { projected: &inputs.activation(rows, heads.fused_width())?, weights, heads };
    let pool = inputs.floats(&[SLOTS, 1, heads.state_len()], 0.5)?;
    let mut results = vec![delta_net.forward(input, runs, States::of(&pool))?];
    results.extend(tails_and_matrices(&pool, heads)?);

    let dy = &inputs.activation(rows, heads.value_width())?;
    let d_pool = inputs.floats(&[SLOTS, 1, heads.state_len()], 0.2)?;
    let from =
        DeltaBackward { runs, states: States::of(&pool), dy, d_states: States::of(&d_pool), trains_weights: true };
    let gradient = delta_net.backward(input, from)?;
    results.extend(tails_and_matrices(&d_pool.narrow(0, 0, 1)?, heads)?);
    let [keys, values] = [heads.key_width(), heads.value_width()];
    let mut first = 0;
    for width in [keys, keys, values, values, heads.value, heads.value] {
        results.push(gradient.projected.narrow(1, first, width)?);
        first += width;
    }
    let DeltaWeights { conv, a_log, dt_bias, norm } = gradient.weights.expect("they were asked for");
    // These two are sums over the tokens. Of a few heads, all may cancel by chance and leave the terms' rounding, so the
    // size that such a sum usually has stands beside them.
    let d_a = gradient.projected.narrow(1, first - heads.value, heads.value)?.to_dtype(DType::F32)?;
    let usual = d_a.sqr()?.sum(0)?.sqrt()?;
    results.extend([conv, Tensor::cat(&[&a_log, &usual], 0)?, Tensor::cat(&[&dt_bias, &usual], 0)?, norm.weight]);
    Ok(results)
}

fn generation(inputs: &Inputs, weights: &DeltaWeights, heads: DeltaHeads) -> Result<Vec<Tensor>> {
    let delta_net = &inputs.kernels.delta_net;
    // What a slot held before must not reach a new sequence.
    let pool = inputs.floats(&[SLOTS, 2, heads.state_len()], 0.5)?;
    let pass = |spans: &[(u32, usize, usize)]| {
        let mut rows = 0;
        let span = |&(state, cached, new): &(u32, usize, usize)| {
            rows += new;
            Span { rows: rows - new..rows, cached, blocks: Vec::new(), state, prompt: PromptId::default() }
        };
        let paging = Paging::new(spans.iter().map(span).collect());
        let input = DeltaInput { projected: &inputs.activation(rows, heads.fused_width())?, weights, heads };
        delta_net.forward_paged(input, &paging, States { pool: &pool, layer: 1 })
    };
    let prompts = pass(&[(3, 0, 7), (0, 0, 2)])?;
    delta_net.copy_state(&pool, 3, 1)?;
    let decoded = pass(&[(3, 7, 1), (1, 7, 1), (0, 2, 1), (4, 0, 1)])?;
    let appended = pass(&[(1, 8, 5), (4, 1, 1)])?;
    Ok([vec![prompts, decoded, appended], tails_and_matrices(&pool, heads)?].concat())
}
