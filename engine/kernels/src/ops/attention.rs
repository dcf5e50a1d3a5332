//! Causal attention over packed sequences that share prefixes, with its gradient.

use std::ops::Range;
use std::sync::OnceLock;

use candle_core::{DType, Tensor, bail};

use super::{Reference, log_sum_exp, to_f32};
use crate::Result;

/// The shape of a fused projection's row: all query heads, then all key heads, then all value heads.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub dim: usize,
}

impl Heads {
    pub fn query_width(self) -> usize {
        self.query * self.dim
    }

    pub fn key_width(self) -> usize {
        self.key_value * self.dim
    }

    pub fn fused_width(self) -> usize {
        self.query_width() + 2 * self.key_width()
    }

    /// How many query heads read one key head.
    pub(crate) fn group(self) -> usize {
        self.query / self.key_value
    }

    pub(crate) fn scale(self) -> f32 {
        (self.dim as f32).sqrt().recip()
    }

    /// Queries, keys and values, each `[rows, its heads, dim]`.
    pub(super) fn split(self, qkv: &Tensor) -> Result<[Tensor; 3]> {
        let all = qkv.reshape((qkv.dim(0)?, (), self.dim))?;
        let part = |first, count| all.narrow(1, first, count)?.contiguous();
        let q = self.query;
        let kv = self.key_value;
        Ok([part(0, q)?, part(q, kv)?, part(q + kv, kv)?])
    }
}

/// Rows that attend to all of `prefix`, and causally to each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub rows: Range<usize>,
    /// Empty, or the rows of an earlier segment that has no prefix itself.
    pub prefix: Range<usize>,
}

/// Segments that cover all rows in order. Those that share a prefix follow it directly.
pub struct Packing {
    pub segments: Vec<Segment>,
    /// The same on a GPU, once a kernel has needed it.
    pub(crate) table: OnceLock<Tensor>,
}

impl Packing {
    pub fn new(segments: Vec<Segment>) -> Self {
        Self { segments, table: OnceLock::new() }
    }

    pub(crate) fn check_covers(&self, rows: usize) -> Result<()> {
        let follows = |end, Segment { rows, prefix }: &Segment| {
            (rows.start == end && rows.end >= end && prefix.end <= end).then_some(rows.end)
        };
        if self.segments.iter().try_fold(0, follows) != Some(rows) {
            bail!("the segments must cover all rows in order");
        }
        Ok(())
    }

    /// Each row's place in its sequence.
    pub fn positions(&self) -> Vec<u32> {
        let of = |segment: &Segment| segment.prefix.len() as u32..(segment.prefix.len() + segment.rows.len()) as u32;
        self.segments.iter().flat_map(of).collect()
    }
}

pub struct AttentionOutput {
    /// `[rows, query width]`.
    pub output: Tensor,
    /// `[rows, query heads]` in f32: the log of each softmax's denominator, which restores its weights.
    pub lse: Tensor,
}

/// With a `window`, a row sees only that many of its sequence's tokens, itself the last of them.
pub trait Attention: Send + Sync {
    fn forward(&self, qkv: &Tensor, packing: &Packing, heads: Heads, window: Option<usize>) -> Result<AttentionOutput>;

    /// The gradient of `qkv`. A prefix's keys and values collect it from every segment that read them.
    fn backward(
        &self,
        qkv: &Tensor,
        packing: &Packing,
        heads: Heads,
        window: Option<usize>,
        attended: &AttentionOutput,
        dy: &Tensor,
    ) -> Result<Tensor>;
}

/// The positions that the token at `position` attends to.
pub(crate) fn visible_positions(position: usize, window: Option<usize>) -> Range<usize> {
    window.map_or(0, |window| (position + 1).saturating_sub(window))..position + 1
}

/// One sequence's last rows attending to all of it. Each tensor is `[query heads, rows, _]` in f32.
pub(super) struct Scores {
    q: Tensor,
    k: Tensor,
    v: Tensor,
    weights: Tensor,
    lse: Tensor,
}

impl Scores {
    /// Takes `[rows, heads, dim]` tensors.
    pub(super) fn new(q: &Tensor, k: &Tensor, v: &Tensor, heads: Heads, window: Option<usize>) -> Result<Self> {
        let rows = q.dim(0)?;
        let context = k.dim(0)?;
        let for_each_query_head = |x: &Tensor| {
            let spread =
                x.transpose(0, 1)?.unsqueeze(1)?.expand((heads.key_value, heads.group(), context, heads.dim))?;
            spread.reshape((heads.query, context, heads.dim))?.contiguous()
        };
        let q = (q.transpose(0, 1)?.contiguous()? * f64::from(heads.scale()))?;
        let k = for_each_query_head(k)?;
        let v = for_each_query_head(v)?;
        let hidden =
            |cell: usize| !visible_positions(context - rows + cell / context, window).contains(&(cell % context));
        let mask = (0..rows * context).map(|cell| if hidden(cell) { f32::NEG_INFINITY } else { 0.0 }).collect();
        let scores = q.matmul(&k.t()?)?.broadcast_add(&Tensor::from_vec(mask, (rows, context), q.device())?)?;
        let lse = log_sum_exp(&scores)?;
        Ok(Self { weights: scores.broadcast_sub(&lse)?.exp()?, q, k, v, lse })
    }

    fn of_segment([q, k, v]: &[Tensor; 3], segment: &Segment, heads: Heads, window: Option<usize>) -> Result<Self> {
        let context = context_rows(segment, q)?;
        let q = q.narrow(0, segment.rows.start, segment.rows.len())?;
        Self::new(&q, &k.index_select(&context, 0)?, &v.index_select(&context, 0)?, heads, window)
    }

    pub(super) fn output(&self) -> Result<Tensor> {
        by_row(&self.weights.matmul(&self.v)?)
    }
}

fn context_rows(segment: &Segment, beside: &Tensor) -> Result<Tensor> {
    Tensor::from_iter(segment.prefix.clone().chain(segment.rows.clone()).map(|row| row as u32), beside.device())
}

/// From `[heads, rows, width]` to `[rows, heads · width]`.
fn by_row(x: &Tensor) -> Result<Tensor> {
    x.transpose(0, 1)?.contiguous()?.flatten_from(1)
}

impl Attention for Reference {
    fn forward(&self, qkv: &Tensor, packing: &Packing, heads: Heads, window: Option<usize>) -> Result<AttentionOutput> {
        let parts = heads.split(&to_f32(qkv)?)?;
        let mut outputs = Vec::new();
        let mut lse = Vec::new();
        for segment in &packing.segments {
            let scores = Scores::of_segment(&parts, segment, heads, window)?;
            outputs.push(scores.output()?);
            lse.push(by_row(&scores.lse)?);
        }
        Ok(AttentionOutput { output: self.rounded(&Tensor::cat(&outputs, 0)?)?, lse: Tensor::cat(&lse, 0)? })
    }

    fn backward(
        &self,
        qkv: &Tensor,
        packing: &Packing,
        heads: Heads,
        window: Option<usize>,
        _: &AttentionOutput,
        dy: &Tensor,
    ) -> Result<Tensor> {
        let parts = heads.split(&to_f32(qkv)?)?;
        let dy = to_f32(dy)?.reshape(((), heads.query, heads.dim))?;
        let mut dq = Vec::new();
        let mut dkv = Tensor::zeros((qkv.dim(0)?, 2 * heads.key_width()), DType::F32, qkv.device())?;
        let for_each_key_head =
            |x: Tensor| by_row(&x.reshape((heads.key_value, heads.group(), (), heads.dim))?.sum(1)?);
        for segment in &packing.segments {
            let Scores { q, k, v, weights, .. } = Scores::of_segment(&parts, segment, heads, window)?;
            let dy = dy.narrow(0, segment.rows.start, segment.rows.len())?.transpose(0, 1)?.contiguous()?;
            let d_weights = dy.matmul(&v.t()?)?;
            let d_scores = (d_weights.broadcast_sub(&(&d_weights * &weights)?.sum_keepdim(2)?)? * &weights)?;
            dq.push(by_row(&(d_scores.matmul(&k)? * f64::from(heads.scale()))?)?);
            let dk = for_each_key_head(d_scores.t()?.matmul(&q)?)?;
            let dv = for_each_key_head(weights.t()?.matmul(&dy)?)?;
            dkv = dkv.index_add(&context_rows(segment, qkv)?, &Tensor::cat(&[dk, dv], 1)?.contiguous()?, 0)?;
        }
        self.rounded(&Tensor::cat(&[Tensor::cat(&dq, 0)?, dkv], 1)?)
    }
}
