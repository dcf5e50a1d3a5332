//! The core of attention, for training and for the paged cache.
//!
//! The query heads that read one key head are stacked as the rows of a matmul.

use std::ops::Range;

use super::matmul::dense::{Dense, Left, Operands, Output, View};
use super::matmul::gemm::Prefetch;
use super::simd::with_lanes;
use super::softmax::exponentiate;
use super::storage::{Shared, row};
use crate::ops::{BLOCK_TOKENS, Heads, visible_positions};

/// The tokens whose scores exist at one time.
pub const TILE_TOKENS: usize = 16;

/// Consecutive keys and values of one head.
pub struct Stretch<'a> {
    /// `[dim, capacity]`.
    pub transposed_keys: &'a [f32],
    /// The words of [`Dense`], `[steps of capacity, dim]`.
    pub values: &'a [f32],
    /// A multiple of [`BLOCK_TOKENS`].
    pub capacity: usize,
}

/// Some consecutive tokens of one sequence, seen through the query heads of one key head.
pub struct Tile {
    pub heads: Heads,
    pub key_head: usize,
    pub rows: Range<usize>,
    /// The position of the first token.
    pub position: usize,
    pub window: Option<usize>,
}

impl Tile {
    /// The number of stacked rows.
    pub fn height(&self) -> usize {
        self.rows.len() * self.heads.group()
    }

    /// The keys before the first token's window, in whole blocks. They take no part.
    pub fn skipped(&self) -> usize {
        visible_positions(self.position, self.window).start / BLOCK_TOKENS * BLOCK_TOKENS
    }

    /// How many keys follow those, up to the last token's own.
    pub fn context(&self) -> usize {
        self.position + self.rows.len() - self.skipped()
    }

    /// For each stacked row: its token's row, its query head, and the part of the context that it sees.
    pub fn stacked(&self) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let group = self.heads.group();
        let skipped = self.skipped();
        (0..self.height()).map(move |index| {
            let Range { start, end } = visible_positions(self.position + index / group, self.window);
            (self.rows.start + index / group, self.key_head * group + index % group, start - skipped..end - skipped)
        })
    }

    /// Stacks this tile's heads from a matrix whose rows start with the query heads.
    pub fn stack(&self, matrix: &[f32], width: usize, scale: f32) -> Vec<f32> {
        let mut stacked = Vec::with_capacity(self.height() * self.heads.dim);
        for token in self.rows.clone() {
            let group = row(row(matrix, width, token), self.heads.group() * self.heads.dim, self.key_head);
            stacked.extend_from_slice(group);
        }
        stacked.iter_mut().for_each(|value| *value *= scale);
        stacked
    }

    /// Writes this tile's part of `output` and of `lse`.
    ///
    /// # Safety
    /// No other thread may work on these rows with this key head.
    pub unsafe fn attend(
        &self,
        dense: Dense,
        qkv: &[f32],
        stretches: &[Stretch],
        weights: &mut Vec<f32>,
        output: &Shared,
        lse: &Shared,
    ) {
        let heads = self.heads;
        let dim = self.heads.dim;
        let height = self.height();
        let context = self.context();
        let width = self.context().next_multiple_of(BLOCK_TOKENS);
        let skipped = self.skipped();
        let capacity = stretches[0].capacity;
        // Each stretch with keys of the context: where they start in the context, and where in the stretch.
        let parts = || {
            let starts = (0..skipped + context).step_by(capacity).zip(0..).skip(skipped / capacity);
            starts.map(|(start, index)| (start.saturating_sub(skipped), skipped.saturating_sub(start), index))
        };
        let ahead = |next: Option<&[f32]>| {
            next.map_or(Prefetch::NOTHING, |next| Prefetch::spread(next.as_ptr(), size_of_val(next), dense.isa, height))
        };
        weights.resize(weights.len().max(height * width), 0.0);
        let weights = &mut weights[..height * width];

        let mut stacked = self.stack(qkv, heads.fused_width(), heads.scale());
        for (first, offset, index) in parts() {
            let keys = View(&stretches[index].transposed_keys[offset..], capacity);
            let next = ahead(stretches.get(index + 1).map(|next| next.transposed_keys));
            let scores = Operands(Left::Plain(View(&stacked, dim)), keys, dim, next);
            let sizes = [height, (capacity - offset).min(width - first)];
            dense.unrounded().multiply((&mut weights[first..], width), sizes, [scores], Output::Overwrite);
        }
        let mut softmaxes = Vec::with_capacity(height);
        for ((.., seen), weights) in self.stacked().zip(weights.chunks_mut(width)) {
            softmaxes.push(with_lanes!(dense.isa, exponentiate(&mut weights[seen.clone()], 1.0)));
            zero_outside(weights, &seen);
        }
        let weights = dense.along(weights);
        let mixing = parts().map(|(first, offset, index)| {
            let weights = Left::Plain(View(&weights[dense.steps(first)..], dense.steps(width)));
            let values = View(&stretches[index].values[dense.steps(offset) * dim..], dim);
            let next = ahead(stretches.get(index + 1).map(|next| next.values));
            Operands(weights, values, dense.steps((capacity - offset).min(context - first)), next)
        });
        dense.multiply((&mut stacked, dim), [height, dim], mixing, Output::Overwrite);

        for (((token, head, _), attn_out), softmax) in self.stacked().zip(stacked.chunks(dim)).zip(softmaxes) {
            let slot = token * heads.query + head;
            let share = softmax.sum.recip();
            // SAFETY: this token's head belongs to this tile, by the caller's promise.
            unsafe {
                output.copy(slot * dim, attn_out).iter_mut().for_each(|output| *output *= share);
                lse.part(slot, 1)[0] = softmax.lse_of_row();
            }
        }
    }
}

pub fn zero_outside(line: &mut [f32], kept: &Range<usize>) {
    line[..kept.start].fill(0.0);
    line[kept.end..].fill(0.0);
}
