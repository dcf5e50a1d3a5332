//! Attention over the paged cache. For each key head, a page holds a [`Stretch`]: keys, then values.

use candle_core::{DType, Device, Shape, Tensor};

use super::Cpu;
use super::matmul::dense::{Dense, View};
use super::matmul::gemm::prefetch;
use super::simd::LANES;
use super::storage::{Shared, read, row, write};
use super::tile::{Reader, Scratch, Stretch, TILE_TOKENS, Tile, attend};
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

/// How many whole blocks the spans all start with, of those that were full before this pass.
fn common_blocks(spans: &[Span]) -> usize {
    let common = |span: &Span| {
        let full = span.blocks.iter().take(span.cached / BLOCK_TOKENS);
        full.zip(&spans[0].blocks).take_while(|(own, first)| own == first).count()
    };
    spans.iter().map(common).min().unwrap_or(0)
}

/// Runs of up to `most` decoding spans that share most of what any two of them share, as a group does its prompt.
fn sharing_runs(spans: &[Span], most: usize, window: Option<usize>) -> Vec<&[Span]> {
    let may_share = |span: &Span| span.rows.len() == 1 && window.is_none_or(|window| span.cached < window);
    let shared =
        Vec::from_iter(spans.windows(2).map(|pair| if pair.iter().all(may_share) { common_blocks(pair) } else { 0 }));
    let mut runs = Vec::new();
    let mut start = 0;
    while start < spans.len() {
        let is_close = |&&blocks: &&usize| blocks > 0 && 2 * blocks > shared[start] && blocks < 2 * shared[start];
        let len = 1 + shared[start..].iter().take(most - 1).take_while(is_close).count();
        runs.push(&spans[start..start + len]);
        start += len;
    }
    runs
}

impl PagedAttention for Cpu {
    fn page_len(&self, heads: Heads) -> usize {
        (BLOCK_TOKENS + self.dense().steps(BLOCK_TOKENS)) * heads.key_width()
    }

    /// Only the pages that are used take memory, and only they are cleared.
    fn new_pool(&self, shape: Shape, dtype: DType, device: &Device) -> Result<Tensor> {
        // SAFETY: a page is cleared for its first token, and none is read before that.
        unsafe { Tensor::empty(shape, dtype, device) }
    }

    fn copy_block(&self, cache: &KvCache, from: u32, to: u32) -> Result<()> {
        assert_ne!(from, to);
        let page_len = self.page_len(cache.heads);
        write(&cache.pool, |pool| {
            let pool = Shared::new(pool);
            self.each(cache.layers, |(), layer| {
                let start = |block: u32| (block as usize * cache.layers + layer) * page_len;
                // SAFETY: the two pages differ, and are this task's alone.
                unsafe { pool.copy(start(to), pool.view(start(from), page_len)) };
            });
            Ok(())
        })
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
        let start =
            |block: u32, key_head| ((block as usize * cache.layers + layer) * heads.key_value + key_head) * head_len;
        let run = |pool: &Shared, scratch: &mut Scratch, key_head: usize, spans: &[Span]| {
            for span in spans {
                // A key is stored across all lines of its page, and each would be waited for.
                let page = pool.pointer(start(span.blocks[span.cached / BLOCK_TOKENS], key_head), head_len);
                (0..head_len).step_by(LANES).for_each(|at| prefetch(page.wrapping_add(at)));
                for (token, position) in span.rows.clone().zip(span.positions()) {
                    let new = &row(qkv, heads.fused_width(), token)[heads.query_width() + key_head * dim..];
                    // SAFETY: no other span holds a block that this one writes.
                    let page = unsafe {
                        let page = start(span.blocks[position / BLOCK_TOKENS], key_head);
                        if position % BLOCK_TOKENS == 0 {
                            pool.zeros(page, head_len)
                        } else {
                            pool.part(page, head_len)
                        }
                    };
                    store(dense, page, position % BLOCK_TOKENS, &new[..dim], &new[heads.key_width()..][..dim]);
                }
            }
            let stretch = |&block: &u32| {
                // SAFETY: likewise, no other span writes a block that this one holds.
                let (transposed_keys, values) =
                    unsafe { pool.view(start(block, key_head), head_len) }.split_at(BLOCK_TOKENS * dim);
                Stretch { transposed_keys, values, capacity: BLOCK_TOKENS }
            };
            let stretches = Vec::from_iter(spans.iter().map(|span| {
                Vec::from_iter(span.blocks[..span.positions().end.div_ceil(BLOCK_TOKENS)].iter().map(stretch))
            }));
            let mut readers = Vec::new();
            for (span, stretches) in spans.iter().zip(&stretches) {
                for (first, position) in span.rows.clone().zip(span.positions()).step_by(TILE_TOKENS) {
                    let rows = first..span.rows.end.min(first + TILE_TOKENS);
                    readers.push(Reader { tile: Tile { heads, key_head, rows, position, window }, stretches });
                }
            }
            let common = if spans.len() > 1 { common_blocks(spans) * BLOCK_TOKENS } else { 0 };
            for readers in readers.chunks(spans.len()) {
                // SAFETY: spans have rows of their own, and this task alone has this key head of these.
                unsafe { attend(dense, qkv, readers, common, scratch, shared.each_ref()) }
            }
        };
        // Short enough to leave each thread some.
        let most = (spans.len() * heads.key_value / (2 * self.pool.current_num_threads())).clamp(1, TILE_TOKENS);
        let runs = sharing_runs(spans, most, window);
        write(&cache.pool, |pool| {
            let pool = Shared::new(pool);
            // By head first, so that a thread meets the blocks that runs share while they are in its cache.
            self.each(heads.key_value * runs.len(), |scratch, task| {
                run(&pool, scratch, task / runs.len(), runs[task % runs.len()]);
            });
            Ok(())
        })?;
        Ok(AttentionOutput {
            output: Tensor::from_vec(output, (rows, heads.query_width()), &Device::Cpu)?,
            lse: Tensor::from_vec(lse, (rows, heads.query), &Device::Cpu)?,
        })
    }
}
