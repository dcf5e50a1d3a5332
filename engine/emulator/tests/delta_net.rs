//! Gated DeltaNet: its shapes, trees of runs beyond those of the check at the start, and its place in a graph.

use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use rollout_emulator::Emulator;
use rollout_kernels::check::{AttentionVariant, Sizes};
use rollout_kernels::gpu::{DecodeGraph, DecodeInputs, KernelStatus};
use rollout_kernels::ops::{
    DeltaBackward, DeltaHeads, DeltaInput, DeltaWeights, Heads, KvCache, Paging, PromptId, RmsNorm, Run, Runs, Sampled,
    Span, States,
};
use rollout_kernels::{Kernels, Precision, Result, random};

const HEADS: DeltaHeads = DeltaHeads { key: 1, value: 2, key_dim: 16, value_dim: 24, taps: 4 };
const ATTENTION: Heads = Heads { query: 1, key_value: 1, dim: 8 };

/// The kernels, and how DeltaNet's fared in the check at the start.
fn start(emulator: Emulator, precision: Precision, heads: DeltaHeads, prompt: usize) -> (Kernels, KernelStatus) {
    let variant = AttentionVariant::PLAIN;
    let delta_heads = Some(heads);
    let sizes =
        Sizes { hidden: 8, intermediate: 8, vocab: 301, rank: 2, heads: ATTENTION, variant, delta_heads, prompt };
    let (kernels, choices) = Kernels::gpu(Arc::new(emulator), precision, sizes).unwrap();
    let (own, others): (Vec<_>, Vec<_>) = choices.into_iter().partition(|choice| choice.operation == "DeltaNet");
    assert!(!others.iter().any(|choice| matches!(choice.status, KernelStatus::Faulty(_))), "{others:?}");
    (kernels, own[0].status.clone())
}

/// The tuned kernels, and the references, which are all that there is in f32.
fn versions() -> [Kernels; 2] {
    let (tuned, status) = start(Emulator::default(), Precision::Bf16, HEADS, 5);
    assert!(matches!(status, KernelStatus::Tuned(_)), "{status:?}");
    [tuned, start(Emulator::default(), Precision::F32, HEADS, 5).0]
}

fn draw(key: u64, shape: &[usize], bound: f32) -> Tensor {
    Tensor::from_vec(random::symmetric(key, shape.iter().product(), bound), shape, &Device::Cpu).unwrap()
}

/// One head remembers hundreds of tokens, and the other a few.
fn weights() -> DeltaWeights {
    DeltaWeights {
        conv: draw(1, &[HEADS.taps, HEADS.conv_width()], 0.7),
        a_log: Tensor::new(&[-6.0f32, -1.0], &Device::Cpu).unwrap(),
        dt_bias: draw(2, &[HEADS.value], 1.0),
        norm: RmsNorm { weight: draw(3, &[HEADS.value_dim], 1.0), epsilon: 1e-2 },
    }
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_dtype(DType::F32).unwrap().to_vec1().unwrap()
}

/// As a share of the expected values' norm.
fn error(actual: &Tensor, expected: &Tensor) -> f32 {
    let expected = values(expected);
    let gap: f32 = values(actual).iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
    (gap / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

#[test]
fn the_kernels_agree_with_the_reference_at_odd_and_at_published_sizes() {
    for (heads, prompt) in [
        (DeltaHeads { key: 16, value: 16, key_dim: 128, value_dim: 128, taps: 4 }, 77),
        (DeltaHeads { key: 16, value: 32, key_dim: 128, value_dim: 128, taps: 4 }, 77),
        (DeltaHeads { key: 16, value: 48, key_dim: 128, value_dim: 128, taps: 4 }, 77),
        (DeltaHeads { key: 2, value: 6, key_dim: 24, value_dim: 72, taps: 3 }, 33),
        (DeltaHeads { key: 1, value: 7, key_dim: 72, value_dim: 8, taps: 2 }, 32),
        (DeltaHeads { key: 2, value: 2, key_dim: 8, value_dim: 16, taps: 1 }, 65),
    ] {
        let (_, status) = start(Emulator::default(), Precision::Bf16, heads, prompt);
        println!("{heads:?}: {status:?}");
        assert!(matches!(status, KernelStatus::Tuned(_)), "{heads:?}: {status:?}");
    }
}

#[test]
fn other_sizes_and_faulty_kernels_go_to_the_reference() {
    for heads in
        [DeltaHeads { key_dim: 12, ..HEADS }, DeltaHeads { value_dim: 136, ..HEADS }, DeltaHeads { taps: 5, ..HEADS }]
    {
        let (_, status) = start(Emulator::default(), Precision::Bf16, heads, 5);
        assert!(matches!(status, KernelStatus::Unsupported(_)), "{heads:?}: {status:?}");
    }
    // The first three work in place, so no NaN gives them away.
    for kernel in ["delta_norm", "delta_join_tails", "copy_state", "sum_rows"] {
        let (_, status) = start(Emulator { broken: Some(kernel), ..Emulator::default() }, Precision::Bf16, HEADS, 5);
        assert!(matches!(status, KernelStatus::Faulty(_)), "{kernel}: {status:?}");
    }
}

/// Each run goes on from one on the path to the last, from slot 0, or from nothing. Run `i` writes slot `i + 1`.
fn random_runs(seed: u64, count: usize) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    let mut path: Vec<u32> = Vec::new();
    for index in 0..count {
        let pick = |purpose: u64, below: usize| random::key(&[seed, index as u64, purpose]) as usize % below;
        path.truncate(path.len().saturating_sub(pick(0, 3)));
        let from = path.last().copied().or((pick(1, 2) == 0).then_some(0));
        let to = (pick(2, 4) > 0).then_some(index as u32 + 1);
        let first = runs.last().map_or(0, |last| last.rows.end);
        runs.push(Run { rows: first..first + [1, 1, 2, 3, 31, 32, 34, 130][pick(3, 8)], from, to });
        path.extend(to);
    }
    runs
}

#[test]
fn random_trees_agree_with_the_reference_and_repeat_to_the_bit() -> Result<()> {
    const RUNS: usize = 12;
    let [tuned, reference] = versions();
    let weights = &weights();
    for seed in 0..4 {
        let runs = random_runs(seed, RUNS);
        let rows = runs[RUNS - 1].rows.end;
        let runs = &Runs::new(runs);
        let projected = &draw(4, &[rows, HEADS.fused_width()], 2.0).to_dtype(DType::BF16)?;
        let dy = &draw(5, &[rows, HEADS.value_width()], 1.0).to_dtype(DType::BF16)?;
        let input = DeltaInput { projected, weights, heads: HEADS };
        let results = |kernels: &Kernels| -> Result<Vec<Tensor>> {
            let [pool, d_pool] = [6, 7].map(|key| draw(key, &[RUNS + 1, 2, HEADS.state_len()], 0.5));
            let states = States { pool: &pool, layer: 1 };
            let d_states = States { pool: &d_pool, layer: 1 };
            let mut results = vec![kernels.delta_net.forward(input, runs, states)?, pool.copy()?];
            let gradient = kernels
                .delta_net
                .backward(input, DeltaBackward { runs, states, dy, d_states, trains_weights: true })?;
            let DeltaWeights { conv, a_log, dt_bias, norm } = gradient.weights.unwrap();
            results.extend([gradient.projected, d_pool.get(0)?, conv, a_log, dt_bias, norm.weight]);
            Ok(results)
        };
        let actual = results(&tuned)?;
        let errors = Vec::from_iter(actual.iter().zip(&results(&reference)?).map(|(a, b)| error(a, b)));
        println!("{errors:?}");
        assert!(errors.iter().all(|&error| error < 2e-2), "seed {seed}: {errors:?}");
        // Blocks and warps run in another order this time.
        assert!(actual.iter().map(values).eq(results(&tuned)?.iter().map(values)), "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_graph_moves_the_states_of_each_replays_sequences_and_no_others() -> Result<()> {
    let [kernels, _] = versions();
    let weights = &weights();
    let embeddings = kernels.linear.prepare(&draw(4, &[9, 16], 2.0).to_dtype(DType::BF16)?)?;
    let in_proj = kernels.linear.prepare(&draw(5, &[HEADS.fused_width(), 16], 0.3).to_dtype(DType::BF16)?)?;
    let step = |inputs: &DecodeInputs, pool: &Tensor| -> Result<Sampled> {
        let x = kernels.linear.lookup(&embeddings, &inputs.ids, 1.0)?;
        let projected = &kernels.linear.forward(&x, &in_proj, None)?.output;
        let input = DeltaInput { projected, weights, heads: HEADS };
        let output = kernels.delta_net.forward_paged(input, &inputs.paging, States::of(pool))?;
        Ok(Sampled { tokens: inputs.ids.clone(), statistics: output })
    };
    // Each sequence by its slot and its cached tokens.
    let inputs = |sequences: &[(u32, usize)]| -> Result<DecodeInputs> {
        let span = |(row, &(state, cached)): (usize, &(u32, usize))| Span {
            rows: row..row + 1,
            cached,
            blocks: vec![row as u32],
            state,
            prompt: PromptId::default(),
        };
        let paging = Paging::new(sequences.iter().enumerate().map(span).collect());
        let ids = Tensor::from_iter(sequences.iter().map(|&(state, cached)| state + cached as u32), &Device::Cpu)?;
        Ok(DecodeInputs { ids, angles: Vec::new(), draws: draw(6, &[sequences.len()], 1.0), paging })
    };

    let [replayed, launched, before] = [0; 3].map(|_| draw(7, &[5, 1, HEADS.state_len()], 0.5));
    let cache = KvCache::new(&kernels, 3, 1, ATTENTION)?;
    let graph =
        DecodeGraph::record(&kernels, &cache, &inputs(&[(1, 1)])?, 1, |inputs| step(inputs, &replayed))?.unwrap();
    for sequences in [&[(3, 2), (1, 0), (4, 1)][..], &[(1, 1), (3, 3)], &[(4, 2)]] {
        let output = graph.replay(&inputs(sequences)?)?.statistics;
        assert_eq!(values(&output), values(&step(&inputs(sequences)?, &launched)?.statistics));
        assert_eq!(values(&replayed), values(&launched));
    }
    for slot in 0..5 {
        assert_eq!(values(&replayed.get(slot)?) == values(&before.get(slot)?), [0, 2].contains(&slot), "{slot}");
    }
    for sequences in [&[(5, 1)][..], &[(2, 1), (2, 1)]] {
        assert!(graph.replay(&inputs(sequences)?).is_err_and(|error| error.to_string().contains("a state of its own")));
    }
    Ok(())
}
