//! Attention over a paged KV cache, for prompts and for decoding alike.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::OnceLock;

use candle_core::{DType, Device, Shape, Tensor, bail};

use super::attention::Scores;
use super::{AttentionOutput, Heads, Reference, Runs, to_f32};
use crate::gpu::{DecodeTable, StepTable, TileTable};
use crate::{Kernels, Result};

/// The tokens in one block of the cache.
pub const BLOCK_TOKENS: usize = 32;

/// A fixed pool of blocks.
pub struct KvCache {
    /// `[blocks, layers, keys and values]`. The order within the last is up to the version that writes it.
    pub(crate) pool: Tensor,
    pub(crate) heads: Heads,
    pub(crate) layers: usize,
}

impl KvCache {
    pub fn new(kernels: &Kernels, blocks: usize, layers: usize, heads: Heads) -> Result<Self> {
        let shape = (blocks, layers, kernels.paged_attention.page_len(heads));
        Ok(Self {
            pool: kernels.paged_attention.new_pool(shape.into(), kernels.activations, &kernels.device)?,
            heads,
            layers,
        })
    }

    pub fn block_bytes(kernels: &Kernels, layers: usize, heads: Heads) -> usize {
        layers * kernels.paged_attention.page_len(heads) * kernels.activations.size_in_bytes()
    }

    /// The keys' and values' numbers in one block of one layer.
    pub(crate) fn page_len(heads: Heads) -> usize {
        2 * BLOCK_TOKENS * heads.key_width()
    }
}

/// The next tokens of one sequence.
#[derive(Clone, Debug)]
pub struct Span {
    pub rows: Range<usize>,
    /// How many of its tokens are in the cache already.
    pub cached: usize,
    /// Its blocks, with room for the new tokens. No other span holds a block that this one writes.
    pub blocks: Vec<u32>,
    /// The slot of its recurrent state, which no other span has. It means nothing to a model without one.
    pub state: u32,
    pub prompt: PromptId,
}

/// Sequences with equal ids start with the same `len` tokens. A version may read those for all of them from the blocks
/// of one, though each has a copy of the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PromptId {
    pub(crate) len: usize,
    hash: u64,
}

impl PromptId {
    pub fn of(tokens: &[u32]) -> Self {
        let mut hasher = DefaultHasher::new();
        tokens.hash(&mut hasher);
        Self { len: tokens.len(), hash: hasher.finish() }
    }
}

impl Span {
    /// The positions of its new tokens.
    pub(crate) fn positions(&self) -> Range<usize> {
        self.cached..self.cached + self.rows.len()
    }
}

/// Spans that cover all rows in order.
pub struct Paging {
    pub spans: Vec<Span>,
    /// The same on a GPU, once a kernel has needed it.
    pub(crate) table: OnceLock<TileTable>,
    pub(crate) decode_table: OnceLock<DecodeTable>,
    /// And for its recurrent layers.
    pub(crate) runs: OnceLock<Runs>,
    pub(crate) step_table: OnceLock<StepTable>,
}

impl Paging {
    pub fn new(spans: Vec<Span>) -> Self {
        Self {
            spans,
            table: OnceLock::new(),
            decode_table: OnceLock::new(),
            runs: OnceLock::new(),
            step_table: OnceLock::new(),
        }
    }

    /// Each row's place in its sequence.
    pub fn positions(&self) -> Vec<u32> {
        self.spans.iter().flat_map(Span::positions).map(|position| position as u32).collect()
    }
}

pub trait PagedAttention: Send + Sync {
    /// The elements, of the activations' type, that hold one block of one layer.
    fn page_len(&self, heads: Heads) -> usize {
        KvCache::page_len(heads)
    }

    fn new_pool(&self, shape: Shape, dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::zeros(shape, dtype, device)
    }

    fn copy_block(&self, cache: &KvCache, from: u32, to: u32) -> Result<()> {
        cache.pool.slice_set(&cache.pool.narrow(0, from as usize, 1)?.force_contiguous()?, 0, to as usize)
    }

    /// Stores the rows' keys and values, then lets each row attend to its sequence so far, or to the last
    /// `window` tokens of that.
    fn forward(
        &self,
        qkv: &Tensor,
        cache: &KvCache,
        layer: usize,
        paging: &Paging,
        window: Option<usize>,
    ) -> Result<Tensor>;

    /// The same, with the bits that [`super::Attention::forward`] would give, for its backward pass.
    fn forward_with_lse(
        &self,
        _: &Tensor,
        _: &KvCache,
        _: usize,
        _: &Paging,
        _: Option<usize>,
    ) -> Result<AttentionOutput> {
        bail!("these kernels cannot keep generation's activations")
    }
}

impl PagedAttention for Reference {
    fn forward(
        &self,
        qkv: &Tensor,
        cache: &KvCache,
        layer: usize,
        paging: &Paging,
        window: Option<usize>,
    ) -> Result<Tensor> {
        let heads = cache.heads;
        // A row for each token: its keys, then its values.
        let slots = cache.pool.reshape(((), 2 * heads.key_width()))?;
        let first_slot = |block: u32| (block as usize * cache.layers + layer) * BLOCK_TOKENS;
        let new = qkv.narrow(1, heads.query_width(), 2 * heads.key_width())?.contiguous()?;
        let [q, ..] = heads.split(&to_f32(qkv)?)?;
        let mut outputs = Vec::new();
        for span in &paging.spans {
            let mut context = Vec::new();
            let positions = span.positions();
            for (start, &block) in (0..positions.end).step_by(BLOCK_TOKENS).zip(&span.blocks) {
                let written = start.max(positions.start)..(start + BLOCK_TOKENS).min(positions.end);
                if !written.is_empty() {
                    let rows = new.narrow(0, span.rows.start + written.start - span.cached, written.len())?;
                    slots.slice_set(&rows, 0, first_slot(block) + written.start - start)?;
                }
                context.push(slots.narrow(0, first_slot(block), written.end - start)?);
            }
            let context = to_f32(&Tensor::cat(&context, 0)?)?.reshape(((), 2, heads.key_value, heads.dim))?;
            let k = context.get_on_dim(1, 0)?;
            let v = context.get_on_dim(1, 1)?;
            outputs
                .push(Scores::new(&q.narrow(0, span.rows.start, span.rows.len())?, &k, &v, heads, window)?.output()?);
        }
        self.rounded(&Tensor::cat(&outputs, 0)?)
    }
}
