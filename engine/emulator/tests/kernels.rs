use std::collections::BTreeSet;
use std::sync::Arc;

use candle_core::{Device, Tensor};
use rollout_emulator::{Emulator, kernel_names};
use rollout_kernels::check::{AttentionVariant, Sizes, compare};
use rollout_kernels::gpu::{KernelChoice, KernelStatus};
use rollout_kernels::ops::{DeltaHeads, Heads, SamplingParams};
use rollout_kernels::{Kernels, Precision};

const SMALL: Sizes = Sizes {
    hidden: 40,
    intermediate: 72,
    vocab: 301,
    rank: 3,
    heads: Heads { query: 2, key_value: 1, dim: 8 },
    variant: AttentionVariant::PLAIN,
    delta_heads: None,
    prompt: 5,
};

fn with_references(choices: &[KernelChoice]) -> Vec<&str> {
    choices
        .iter()
        .filter(|choice| !matches!(choice.status, KernelStatus::Tuned(_)))
        .map(|choice| choice.operation)
        .collect()
}

#[test]
fn every_kernel_agrees_with_its_reference_at_ragged_sizes() {
    let (kernels, choices) = Kernels::gpu(Arc::new(Emulator::default()), Precision::Bf16, SMALL).unwrap();
    assert!(with_references(&choices).is_empty(), "{choices:?}");
    // Rows past one tile and on its border; padded and full heads; loops over long rows; the largest group.
    for sizes in [
        Sizes {
            heads: Heads { query: 6, key_value: 2, dim: 24 },
            variant: AttentionVariant::all(12),
            prompt: 71,
            intermediate: 2056,
            vocab: 9001,
            ..SMALL
        },
        Sizes { heads: Heads { query: 2, key_value: 1, dim: 128 }, prompt: 64, ..SMALL },
        Sizes { heads: Heads { query: 1, key_value: 1, dim: 80 }, prompt: 131, ..SMALL },
        Sizes {
            heads: Heads { query: 2, key_value: 1, dim: 136 },
            variant: AttentionVariant::all(132),
            prompt: 37,
            ..SMALL
        },
        Sizes {
            heads: Heads { query: 16, key_value: 1, dim: 64 },
            variant: AttentionVariant::all(4),
            hidden: 8200,
            ..SMALL
        },
    ] {
        for comparison in compare(&kernels, sizes).unwrap() {
            assert!(comparison.agrees(), "{sizes:?}: {comparison:?}");
        }
    }
}

#[test]
fn the_check_at_the_start_runs_every_kernel() {
    let emulator = Arc::<Emulator>::default();
    for dim in [64, 128, 256] {
        let heads = Heads { query: if dim == 64 { 2 } else { 1 }, key_value: 1, dim };
        let delta_heads =
            (dim < 256).then_some(DeltaHeads { key: 1, value: 1, key_dim: dim / 2, value_dim: 8, taps: 4 });
        let sizes = Sizes { heads, variant: AttentionVariant::all(dim / 4), delta_heads, prompt: 77, ..SMALL };
        let (_, choices) = Kernels::gpu(emulator.clone(), Precision::Bf16, sizes).unwrap();
        assert!(with_references(&choices).is_empty(), "{choices:?}");
    }
    let launches = emulator.launches.lock().unwrap();
    assert_eq!(BTreeSet::from_iter(launches.iter().map(|(name, _)| name.as_str())), kernel_names().collect());
    assert!(launches.iter().any(|(name, [_, splits])| name == "matmul_nf4" && *splits > 1));
}

#[test]
fn a_faulty_kernel_is_replaced_by_its_reference() {
    for (kernel, operation) in [
        ("swiglu_backward", "swiglu"),
        ("decode_64", "paged attention"),
        ("merge_attention", "paged attention"),
        ("attention_delta", "attention"),
        ("rotary_angles", "rotary"),
        ("index_add_f32", "elementwise"),
        ("index_add_bf16", "elementwise"),
        ("add_rows", "elementwise"),
        ("complete_projection", "fused LoRA"),
        ("matmul_nf4", "4-bit matmul"),
        ("adamw", "optimiser"),
        ("adamw_8bit", "optimiser"),
        ("graph", "graph"),
    ] {
        let emulator = Emulator { broken: Some(kernel), ..Emulator::default() };
        let (kernels, choices) = Kernels::gpu(Arc::new(emulator), Precision::Bf16, SMALL).unwrap();
        assert_eq!(with_references(&choices), [operation]);
        assert!(choices.iter().any(|choice| matches!(choice.status, KernelStatus::Faulty(_))));
        assert!(compare(&kernels, SMALL).unwrap().iter().all(|comparison| comparison.agrees()));
    }
}

#[test]
fn what_no_kernel_serves_goes_to_the_references() {
    let choose = |precision, sizes| Kernels::gpu(Arc::new(Emulator::default()), precision, sizes).unwrap().1;
    let odd = choose(Precision::Bf16, Sizes { intermediate: 75, heads: Heads { dim: 10, ..SMALL.heads }, ..SMALL });
    assert_eq!(with_references(&odd), ["rotary", "swiglu", "attention", "paged attention"]);
    assert!(!odd.iter().any(|choice| matches!(choice.status, KernelStatus::Faulty(_))));
    let few_rotated = choose(Precision::Bf16, Sizes { variant: AttentionVariant::all(2), ..SMALL });
    assert_eq!(with_references(&few_rotated), ["rotary"]);
    assert!(!few_rotated.iter().any(|choice| matches!(choice.status, KernelStatus::Faulty(_))));
    assert_eq!(with_references(&choose(Precision::F32, SMALL)).len(), 10);
}

/// The next lookup trusts the id.
#[test]
fn the_sampler_stays_within_the_vocabulary_and_off_impossible_tokens() {
    let (kernels, _) = Kernels::gpu(Arc::new(Emulator::default()), Precision::Bf16, SMALL).unwrap();
    let mut rows = vec![vec![f32::NEG_INFINITY; 70]; 2];
    rows.iter_mut().for_each(|row| (row[9], row[41]) = (0.0, 0.0));
    rows.extend([vec![f32::NAN; 70], vec![f32::INFINITY; 70]]);
    let draws = Tensor::new(&[0.0f32, 1.0 - f32::EPSILON, 0.5, 0.5], &Device::Cpu).unwrap();
    let sampling = SamplingParams { temperature: 1.0, top_p: 0.9, top_k: 500, min_p: 0.0 };
    let sampled = kernels.sampler.sample(&Tensor::new(rows, &Device::Cpu).unwrap(), &draws, &sampling).unwrap();
    let tokens = sampled.tokens.to_vec1::<u32>().unwrap();
    assert!(tokens[..2] == [9, 41] && tokens.iter().all(|&token| token < 70), "{tokens:?}");
}
