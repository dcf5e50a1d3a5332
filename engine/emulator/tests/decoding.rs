//! Attention in decoding, where rows share keys and long ones are split.

use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use rollout_emulator::Emulator;
use rollout_kernels::check::{AttentionVariant, Sizes};
use rollout_kernels::ops::{BLOCK_TOKENS, Heads, KvCache, PagedAttention, Paging, PromptId, Span};
use rollout_kernels::{Kernels, Precision, Result, random};

/// Each sequence takes so many blocks of the one before it, and has so many tokens in the cache.
type Sequence = (usize, usize);

/// Compares one step with the reference, and gives the number of blocks that it had.
fn decode(heads: Heads, sequences: &[Sequence], window: Option<usize>) -> Result<usize> {
    let emulator = Arc::<Emulator>::default();
    let sizes = Sizes {
        hidden: 40,
        intermediate: 72,
        vocab: 301,
        rank: 1,
        heads: Heads { dim: 8, ..heads },
        variant: AttentionVariant::PLAIN,
        delta_heads: None,
        prompt: 5,
    };
    let (kernels, _) = Kernels::gpu(emulator.clone(), Precision::Bf16, sizes)?;
    // In f32 there are only references.
    let (reference, _) = Kernels::gpu(emulator.clone(), Precision::F32, sizes)?;
    let fused = |key: usize, rows: usize| {
        let values = random::symmetric(key as u64, rows * heads.fused_width(), 2.0);
        Tensor::from_vec(values, (rows, heads.fused_width()), &Device::Cpu)?.to_dtype(DType::BF16)
    };

    let mut spans: Vec<Span> = Vec::new();
    let mut block_count = 0;
    for (row, &(shared, cached)) in sequences.iter().enumerate() {
        let mut blocks = spans.last().map_or(Vec::new(), |before| before.blocks[..shared].to_vec());
        let own = (cached / BLOCK_TOKENS + 1 - shared) as u32;
        blocks.extend(block_count..block_count + own);
        block_count += own;
        spans.push(Span { rows: row..row + 1, cached, blocks, state: 0, prompt: PromptId::default() });
    }
    let cache = KvCache::new(&kernels, block_count as usize, 1, heads)?;
    let attend = |version: &dyn PagedAttention, qkv: &Tensor, spans: Vec<Span>, window| {
        version.forward(qkv, &cache, 0, &Paging::new(spans), window)?.to_dtype(DType::F32)
    };
    for (span, &(shared, cached)) in spans.iter().zip(sequences) {
        let first = shared * BLOCK_TOKENS;
        if first < cached {
            // A window of one token fills the cache, and spares the attention.
            let prompt = Span { rows: 0..cached - first, cached: first, ..span.clone() };
            attend(&*kernels.paged_attention, &fused(span.rows.end, cached - first)?, vec![prompt], Some(1))?;
        }
    }

    let qkv = fused(0, spans.len())?;
    emulator.launches.lock().unwrap().clear();
    let actual = attend(&*kernels.paged_attention, &qkv, spans.clone(), window)?;
    let expected = attend(&*reference.paged_attention, &qkv, spans, window)?;
    let norm = |rows: &Tensor| rows.sqr()?.sum(1)?.sqrt();
    let errors = (norm(&(actual - &expected)?)? / norm(&expected)?)?.to_vec1::<f32>()?;
    assert!(errors.iter().all(|&error| error < 1e-2), "{heads:?}, {window:?}: {errors:?}");
    let launches = emulator.launches.lock().unwrap();
    assert!(launches[0].0.starts_with("decode_"), "{launches:?}");
    Ok(launches[0].1[0] as usize)
}

#[test]
fn rows_that_share_keys_at_several_depths_read_them_once() -> Result<()> {
    // A system prompt, on which a group has its prompt and a pair its first turn; then rows that share less or nothing.
    let mut sequences = vec![(0, 300), (8, 256), (8, 290)];
    sequences.extend((0..15).map(|index| (5, 160 + index)));
    sequences.extend([(2, 64), (1, 95), (0, 0)]);
    for (heads, window) in [
        (Heads { query: 8, key_value: 2, dim: 24 }, None),
        (Heads { query: 7, key_value: 1, dim: 72 }, Some(100)),
        (Heads { query: 1, key_value: 1, dim: 256 }, Some(20)),
    ] {
        // A range for each row, and a few that they share. Alone, most rows would have two.
        let ranges = decode(heads, &sequences, window)? / heads.key_value;
        assert!((sequences.len() + 3..sequences.len() + 7).contains(&ranges), "{ranges}");
    }
    Ok(())
}

#[test]
fn one_long_sequence_is_spread_over_many_blocks() -> Result<()> {
    let blocks = decode(Heads { query: 2, key_value: 2, dim: 8 }, &[(0, 7999)], None)?;
    assert!(blocks >= 100, "{blocks}");
    Ok(())
}
