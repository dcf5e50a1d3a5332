//! Attention over the paged cache. For each key head, a page holds a [`Stretch`]: keys, then values.

use candle_core::{Device, Tensor};

use super::Cpu;
use super::matmul::dense::{Dense, View};
use super::storage::{Shared, read, row, write};
use super::tile::{Stretch, TILE_TOKENS, Tile};
use crate::Result;
use crate::ops::{AttentionOutput, BLOCK_TOKENS, Heads, KvCache, PagedAttention, Paging, Span};

/// Puts one token's key and value into a slot of their head's page.
fn store(dense: Dense, page: &mut [f32], slot: usize, key: &[f32], value: &[f32]) {
    let (keys, values) = page.split_at_mut(BLOCK_TOKENS * key.len());
    let dim = key.len();
    keys[slot..].iter_mut().step_by(BLOCK_TOKENS).zip(key).for_each(|(key, new)| *key = *new);
    let words = &mut values[(dense.steps(slot + 1) - 1) * dim..];
    let new = dense.across(View(value, dim), [1, dim]);
    if dense.paired && slot % 2 == 1 {
        let joined = |first: f32, second: f32| f32::from_bits(first.to_bits() & 0xffff | second.to_bits() << 16);
        words.iter_mut().zip(new).for_each(|(word, new)| *word = joined(*word, new));
    } else {
        words[..dim].copy_from_slice(&new);
    }
}

impl PagedAttention for Cpu {
    fn page_len(&self, heads: Heads) -> usize {
        (BLOCK_TOKENS + self.dense().steps(BLOCK_TOKENS)) * heads.key_width()
    }

    fn forward(
        &self,
        qkv: &Tensor,
        cache: &KvCache,
        layer: usize,
        paging: &Paging,
        window: Option<usize>,
    ) -> Result<Tensor> {
        Ok(self.forward_with_lse(qkv, cache, layer, paging, window)?.output)
    }

    fn forward_with_lse(
        &self,
        qkv: &Tensor,
        cache: &KvCache,
        layer: usize,
        paging: &Paging,
        window: Option<usize>,
    ) -> Result<AttentionOutput> {
        let heads = cache.heads;
        let rows = qkv.dim(0)?;
        let dense = self.dense();
        let spans = &paging.spans;
        let dim = heads.dim;
        let head_len = self.page_len(heads) / heads.key_value;
        let qkv: &[f32] = &read(qkv)?;
        let mut output = vec![0.0; rows * heads.query_width()];
        let mut lse = vec![0.0; rows * heads.query];
        let shared = [Shared::new(&mut output), Shared::new(&mut lse)];
        let run = |pool: &Shared, weights: &mut Vec<f32>, key_head: usize, span: &Span| {
            let start = |block: u32| ((block as usize * cache.layers + layer) * heads.key_value + key_head) * head_len;
            for (token, position) in span.rows.clone().zip(span.positions()) {
                let new = &row(qkv, heads.fused_width(), token)[heads.query_width() + key_head * dim..];
                // SAFETY: no other span holds a block that this one writes.
                let page = unsafe { pool.part(start(span.blocks[position / BLOCK_TOKENS]), head_len) };
                store(dense, page, position % BLOCK_TOKENS, &new[..dim], &new[heads.key_width()..][..dim]);
            }
            let stretch = |&block: &u32| {
                // SAFETY: likewise, no other span writes a block that this one holds.
                let (transposed_keys, values) =
                    unsafe { pool.view(start(block), head_len) }.split_at(BLOCK_TOKENS * dim);
                Stretch { transposed_keys, values, capacity: BLOCK_TOKENS }
            };
            let stretches: Vec<_> = span.blocks.iter().map(stretch).collect();
            for (first, position) in span.rows.clone().zip(span.positions()).step_by(TILE_TOKENS) {
                let rows = first..span.rows.end.min(first + TILE_TOKENS);
                let tile = Tile { heads, key_head, rows, position, window };
                // SAFETY: spans have rows of their own, and this task alone has this key head of this one.
                unsafe { tile.attend(dense, qkv, &stretches, weights, &shared[0], &shared[1]) }
            }
        };
        write(&cache.pool, |pool| {
            let pool = Shared::new(pool);
            // By head first, so that a thread meets a group's shared blocks while they are in its cache.
            self.each(heads.key_value * spans.len(), |weights, task| {
                run(&pool, weights, task / spans.len(), &spans[task % spans.len()]);
            });
            Ok(())
        })?;
        Ok(AttentionOutput {
            output: Tensor::from_vec(output, (rows, heads.query_width()), &Device::Cpu)?,
            lse: Tensor::from_vec(lse, (rows, heads.query), &Device::Cpu)?,
        })
    }
}
