//! Attention for training, and over the cache.

use candle_core::DType::{BF16, F32};
use candle_core::{Tensor, bail};

use super::choice::{HEADS_SERVED, serves};
use super::tables::{self, PackingTable};
use super::{Gpu, expect};
use crate::Result;
use crate::ops::{
    Attention, AttentionGradient, AttentionInput, AttentionOutput, BLOCK_TOKENS, Heads, KvCache, PagedAttention,
    Paging, Span,
};

const TILE_THREADS: usize = 128;

/// Checks a fused projection, and gives its number of rows.
pub(super) fn fused_rows(qkv: &Tensor, heads: Heads) -> Result<usize> {
    if !serves(heads) {
        bail!("{HEADS_SERVED}");
    }
    expect([qkv], &[qkv.dim(0)?, heads.fused_width()], BF16)?;
    qkv.dim(0)
}

/// The narrowest build of a kernel that holds a head.
fn sized(kernel: &str, heads: Heads) -> String {
    format!("{kernel}_{}", heads.dim.next_multiple_of(64))
}

/// A window as the kernels take it. No window is one that is longer than any sequence.
fn reach(window: Option<usize>) -> usize {
    const ENDLESS: usize = 1 << 30;
    window.map_or(ENDLESS, |window| window.min(ENDLESS))
}

/// Checks the input, and gives its number of rows.
fn packed_rows(input: AttentionInput) -> Result<usize> {
    fused_rows(input.qkv, input.heads)?;
    if let Some(past) = input.past {
        expect([past], past.dims(), BF16)?;
    }
    input.rows()
}

impl Attention for Gpu {
    fn forward(&self, input: AttentionInput) -> Result<AttentionOutput> {
        let rows = packed_rows(input)?;
        let AttentionInput { qkv, past, packing, heads, window } = input;
        let Heads { query, key_value, dim } = heads;
        let PackingTable { table, row_tiles, .. } = tables::of_packing(packing, qkv.device())?;
        let output = self.activation(rows, heads.query_width())?;
        let lse = self.output(&[rows, query], F32)?;
        let kernel = &sized("attend_packed", heads);
        // SAFETY: the table names only rows of `qkv` and of `past`.
        unsafe {
            launch!(
                self,
                kernel,
                [row_tiles, query],
                TILE_THREADS,
                [&output, &lse, qkv, past, table, query, key_value, dim, reach(window)]
            )
        }?;
        Ok(AttentionOutput { output, lse })
    }

    fn backward(&self, input: AttentionInput, attended: &AttentionOutput, dy: &Tensor) -> Result<AttentionGradient> {
        let rows = packed_rows(input)?;
        let AttentionInput { qkv, past, packing, heads, window } = input;
        let Heads { query, key_value, dim } = heads;
        let AttentionOutput { output, lse } = attended;
        expect([output, dy], &[rows, heads.query_width()], BF16)?;
        expect([lse], &[rows, query], F32)?;
        let PackingTable { table, row_tiles, key_tiles } = tables::of_packing(packing, qkv.device())?;
        let d_qkv = self.activation(rows, heads.fused_width())?;
        let d_past = past.map(|_| self.activation(packing.past(), 2 * heads.key_width())).transpose()?;
        let delta = self.output(&[rows, query], F32)?;
        for (kernel, grid) in [("query_gradient", [row_tiles, query]), ("key_gradient", [key_tiles, key_value])] {
            // SAFETY: the table names only rows of `qkv` and of `past`, and the other tensors have as many.
            unsafe {
                launch!(
                    self,
                    &sized(kernel, heads),
                    grid,
                    TILE_THREADS,
                    [
                        &d_qkv,
                        d_past.as_ref(),
                        &delta,
                        qkv,
                        past,
                        output,
                        dy,
                        lse,
                        table,
                        key_tiles,
                        query,
                        key_value,
                        dim,
                        reach(window)
                    ]
                )
            }?;
        }
        Ok(AttentionGradient { qkv: d_qkv, past: d_past })
    }
}

/// Checks that the spans' tokens have blocks, and that those exist.
pub(super) fn check_spans(spans: &[Span], pool_blocks: usize) -> Result<()> {
    let fits = |span: &Span| {
        span.positions().end <= span.blocks.len() * BLOCK_TOKENS
            && span.blocks.iter().all(|&block| (block as usize) < pool_blocks)
    };
    if !spans.iter().all(fits) {
        bail!("a sequence lies outside the cache");
    }
    Ok(())
}

impl PagedAttention for Gpu {
    fn forward(
        &self,
        qkv: &Tensor,
        cache: &KvCache,
        layer: usize,
        paging: &Paging,
        window: Option<usize>,
    ) -> Result<Tensor> {
        let &KvCache { ref pool, heads, layers } = cache;
        let rows = fused_rows(qkv, heads)?;
        let Heads { query, key_value, dim } = heads;
        expect([pool], &[pool.dim(0)?, layers, KvCache::page_len(heads)], BF16)?;
        if layer >= layers || paging.spans.last().map(|span| span.rows.end) != Some(rows) {
            bail!("the spans do not cover the {rows} rows, or the cache has no layer {layer}");
        }
        if paging.table.get().is_none() {
            check_spans(&paging.spans, pool.dim(0)?)?;
        }
        let (table, tiles) = tables::of_paging(paging, qkv.device())?;
        let output = self.activation(rows, heads.query_width())?;
        let (kernel, head_count) = if paging.spans.len() == rows {
            ("decode", key_value)
        } else {
            // SAFETY: the table names only rows of `qkv` and blocks of the pool.
            unsafe {
                launch!(
                    self,
                    "cache_prompts",
                    [tiles, key_value],
                    TILE_THREADS,
                    [pool, qkv, table, layer, layers, query, key_value, dim]
                )
            }?;
            ("attend_cached", query)
        };
        // SAFETY: the table names only rows of `qkv` and blocks of the pool.
        unsafe {
            launch!(
                self,
                &sized(kernel, heads),
                [tiles, head_count],
                TILE_THREADS,
                [&output, pool, qkv, table, layer, layers, query, key_value, dim, reach(window)]
            )
        }?;
        Ok(output)
    }
}
