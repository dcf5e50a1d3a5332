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

    /// Appends this tile's heads from a matrix whose rows start with the query heads.
    pub fn stack(&self, matrix: &[f32], width: usize, scale: f32, stacked: &mut Vec<f32>) {
        for token in self.rows.clone() {
            let group = row(row(matrix, width, token), self.heads.group() * self.heads.dim, self.key_head);
            stacked.extend(group.iter().map(|value| value * scale));
        }
    }
}

/// A tile, and the keys and values of its sequence.
pub struct Reader<'a> {
    pub tile: Tile,
    pub stretches: &'a [Stretch<'a>],
}

/// What a thread keeps from one call of [`attend`] to the next.
#[derive(Default)]
pub struct Scratch {
    /// The queries, and then the output.
    stacked: Vec<f32>,
    weights: Vec<f32>,
    words: Vec<f32>,
}

/// Some stacked rows and some of the keys that they all read.
struct Part<'a> {
    rows: Range<usize>,
    positions: Range<usize>,
    /// The position of the first column of weights.
    skipped: usize,
    stretches: &'a [Stretch<'a>],
    /// What is read next.
    next: Option<&'a Stretch<'a>>,
}

impl<'a> Part<'a> {
    /// Each stretch with the one after it, and where the keys start in it, where among the weights, and how many they are.
    fn pieces(&self) -> impl Iterator<Item = (&'a Stretch<'a>, Option<&'a Stretch<'a>>, [usize; 3])> {
        let Range { start, end } = self.positions;
        let capacity = self.stretches[0].capacity;
        (start / capacity..end.div_ceil(capacity)).map(move |index| {
            let first = start.max(index * capacity);
            let last = end.min((index + 1) * capacity);
            let next = if last < end { self.stretches.get(index + 1) } else { self.next };
            (&self.stretches[index], next, [first - index * capacity, first - self.skipped, last - first])
        })
    }
}

/// Writes the tiles' parts of `output` and of `lse`. The first `common` keys are the same for all, and are multiplied
/// with all their rows at once, which changes no bit. They are whole blocks, and no tile skips any.
///
/// # Safety
/// No other thread may work on these rows with this key head.
pub unsafe fn attend(
    dense: Dense,
    qkv: &[f32],
    readers: &[Reader],
    common: usize,
    scratch: &mut Scratch,
    [output, lse]: [&Shared; 2],
) {
    let heads = readers[0].tile.heads;
    let dim = heads.dim;
    let Scratch { stacked, weights, words } = scratch;
    stacked.clear();
    readers.iter().for_each(|reader| reader.tile.stack(qkv, heads.fused_width(), heads.scale(), stacked));
    let height = stacked.len() / dim;
    let width = readers.iter().map(|reader| reader.tile.context()).max().unwrap_or(0).next_multiple_of(BLOCK_TOKENS);
    weights.resize(weights.len().max(height * width), 0.0);
    let weights = &mut weights[..height * width];

    let mut parts = Vec::with_capacity(readers.len() + 1);
    if common > 0 {
        parts.push(Part {
            rows: 0..height,
            positions: 0..common,
            skipped: 0,
            stretches: readers[0].stretches,
            next: None,
        });
    }
    let mut first_row = 0;
    for Reader { tile, stretches } in readers {
        let skipped = tile.skipped();
        let rows = first_row..first_row + tile.height();
        first_row = rows.end;
        if let Some(before) = parts.last_mut() {
            before.next = stretches.get((skipped + common) / stretches[0].capacity);
        }
        parts.push(Part {
            rows,
            positions: skipped + common..skipped + tile.context(),
            skipped,
            stretches,
            next: None,
        });
    }
    let ahead = |next: Option<&[f32]>, rows: usize| {
        next.map_or(Prefetch::NOTHING, |next| Prefetch::spread(next.as_ptr(), size_of_val(next), dense.isa, rows))
    };

    for part @ Part { rows, .. } in &parts {
        let queries = Left::Plain(View(&stacked[rows.start * dim..], dim));
        for (stretch, next, [offset, column, count]) in part.pieces() {
            let keys = View(&stretch.transposed_keys[offset..], stretch.capacity);
            let scores = Operands(queries, keys, dim, ahead(next.map(|next| next.transposed_keys), rows.len()));
            let to = (&mut weights[rows.start * width + column..], width);
            dense.unrounded().multiply(
                to,
                [rows.len(), count.next_multiple_of(BLOCK_TOKENS)],
                [scores],
                Output::Overwrite,
            );
        }
    }
    let all_rows = || readers.iter().flat_map(|reader| reader.tile.stacked());
    let mut softmaxes = Vec::with_capacity(height);
    for ((.., seen), weights) in all_rows().zip(weights.chunks_mut(width)) {
        softmaxes.push(with_lanes!(dense.isa, exponentiate(&mut weights[seen.clone()], 1.0)));
        zero_outside(weights, &seen);
    }
    let weights = dense.along(weights, words);
    for part @ Part { rows, .. } in &parts {
        let mixing = part.pieces().map(|(stretch, next, [offset, column, count])| {
            let weights = Left::Plain(View(&weights[dense.steps(rows.start * width + column)..], dense.steps(width)));
            let values = View(&stretch.values[dense.steps(offset) * dim..], dim);
            Operands(weights, values, dense.steps(count), ahead(next.map(|next| next.values), rows.len()))
        });
        let mode = if part.positions.start == part.skipped { Output::Overwrite } else { Output::Accumulate };
        dense.multiply((&mut stacked[rows.start * dim..], dim), [rows.len(), dim], mixing, mode);
    }

    for (((token, head, _), attn_out), softmax) in all_rows().zip(stacked.chunks(dim)).zip(softmaxes) {
        let slot = token * heads.query + head;
        let share = softmax.sum.recip();
        // SAFETY: this token's head belongs to this tile, by the caller's promise.
        unsafe {
            output.copy(slot * dim, attn_out).iter_mut().for_each(|output| *output *= share);
            lse.part(slot, 1)[0] = softmax.lse_of_row();
        }
    }
}

pub fn zero_outside(line: &mut [f32], kept: &Range<usize>) {
    line[..kept.start].fill(0.0);
    line[kept.end..].fill(0.0);
}
