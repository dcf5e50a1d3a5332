//! Attention for training. A task takes one key head of a strip of consecutive rows.
//!
//! It walks down and up the strip's part of the tree, and keeps the keys and values of its path by position. So a
//! prefix is gathered once, and its gradient adds up in place.

use std::ops::Range;

use candle_core::{Device, Tensor};

use super::Cpu;
use super::matmul::dense::{Dense, Left, Operands, Output, View, transpose};
use super::matmul::gemm::Prefetch;
use super::rowwise::{add_to, dot};
use super::simd::{LANES, Lanes, with_lanes};
use super::softmax::NEGLIGIBLE;
use super::storage::{Shared, read, row, written};
use super::tile::{Reader, Scratch, Stretch, TILE_TOKENS, Tile, attend, zero_outside};
use crate::Result;
use crate::ops::{Attention, AttentionGradient, AttentionInput, AttentionOutput, BLOCK_TOKENS, Heads, Packing};

/// How many tasks a large pass has at least. The strips decide the gradient's rounding, so they cannot follow the threads.
const MIN_TASKS: usize = 12;
const MIN_STRIP_ROWS: usize = 64;

/// The part of a segment that lies in one strip.
struct StripSegment {
    rows: Range<usize>,
    position: usize,
    /// How much of the path stays from the segment before.
    kept: usize,
    /// The keys that follow that, up to its last row's.
    new_keys: Vec<usize>,
}

fn strips(packing: &Packing, heads: Heads) -> Vec<Vec<StripSegment>> {
    let count = MIN_TASKS.div_ceil(heads.key_value);
    let strip_rows = packing.rows().div_ceil(count).max(MIN_STRIP_ROWS).next_multiple_of(TILE_TOKENS);
    let mut strips = Vec::from_iter((0..packing.rows()).step_by(strip_rows).map(|_| Vec::new()));
    for (segment, path) in packing.segments().iter().zip(packing.paths()) {
        let reached = strips.iter_mut().enumerate().take(segment.rows.end.div_ceil(strip_rows));
        for (index, strip) in reached.skip(segment.rows.start / strip_rows) {
            let rows = segment.rows.start.max(index * strip_rows)..segment.rows.end.min((index + 1) * strip_rows);
            let position = segment.position + rows.start - segment.rows.start;
            let kept = if strip.is_empty() { 0 } else { position };
            let new_keys = path[kept..position + rows.len()].to_vec();
            strip.push(StripSegment { rows, position, kept, new_keys });
        }
    }
    strips
}

/// One key head of one strip.
#[derive(Clone, Copy)]
struct Task<'a> {
    dense: Dense,
    qkv: &'a [f32],
    past: &'a [f32],
    heads: Heads,
    window: Option<usize>,
    key_head: usize,
    segments: &'a [StripSegment],
}

/// One head's keys or values along a path, `[positions, dim]`, and the same as operands of matmuls.
#[derive(Default)]
struct PathMatrix {
    values: Vec<f32>,
    /// `[steps of dim, capacity]`.
    transposed: Vec<f32>,
    /// `[steps of positions, dim]`.
    across: Vec<f32>,
}

impl PathMatrix {
    fn transpose_from(&mut self, position: usize, dense: Dense, [capacity, dim]: [usize; 2]) {
        let mut scratch = Vec::new();
        let words = dense.along(&self.values[position * dim..], &mut scratch);
        let steps = dense.steps(dim);
        self.transposed.resize(steps * capacity, 0.0);
        assert!(self.values.len() <= capacity * dim);
        let to = (self.transposed[position..].as_mut_ptr(), capacity);
        // SAFETY: by the assertion, each line has room for all positions.
        unsafe { transpose(dense.isa, (words.as_ptr(), steps), [words.len() / steps, steps], to) };
    }

    fn pack_across_from(&mut self, position: usize, dense: Dense, dim: usize) {
        // A word may hold two positions.
        let position = position / 2 * 2;
        let new = &self.values[position * dim..];
        self.across.truncate(dense.steps(position) * dim);
        self.across.extend(dense.across(View(new, dim), [new.len() / dim, dim]));
    }
}

/// What one task adds to the gradient of some keys and of their values.
struct Share {
    keys: Vec<usize>,
    gradients: [Vec<f32>; 2],
}

impl Share {
    fn split_off(&mut self, position: usize, dim: usize) -> Self {
        let gradients = self.gradients.each_mut().map(|gradient| gradient.split_off(position * dim));
        Self { keys: self.keys.split_off(position), gradients }
    }
}

impl Task<'_> {
    fn capacity(&self) -> usize {
        let longest = self.segments.iter().map(|segment| segment.position + segment.rows.len()).max().unwrap_or(0);
        // An odd number of blocks, since rows a power of two apart evict each other from the cache.
        (longest.div_ceil(BLOCK_TOKENS) | 1) * BLOCK_TOKENS
    }

    /// Moves the path's keys and values on to a segment.
    fn gather(&self, segment: &StripSegment, mut path: [&mut PathMatrix; 2]) {
        let Heads { dim, .. } = self.heads;
        let key_width = self.heads.key_width();
        let past = self.past.len() / (2 * key_width);
        path.iter_mut().for_each(|matrix| matrix.values.truncate(segment.kept * dim));
        for &key in &segment.new_keys {
            let both = match key.checked_sub(past) {
                Some(index) => &row(self.qkv, self.heads.fused_width(), index)[self.heads.query_width()..],
                None => row(self.past, 2 * key_width, key),
            };
            for (matrix, all_heads) in path.iter_mut().zip(both.chunks(key_width)) {
                matrix.values.extend_from_slice(row(all_heads, dim, self.key_head));
            }
        }
    }

    fn tiles(&self, segment: &StripSegment) -> impl Iterator<Item = Tile> {
        segment.rows.clone().step_by(TILE_TOKENS).map(|first| Tile {
            heads: self.heads,
            key_head: self.key_head,
            rows: first..segment.rows.end.min(first + TILE_TOKENS),
            position: segment.position + first - segment.rows.start,
            window: self.window,
        })
    }

    /// # Safety
    /// No other thread may work on this strip's rows with this key head.
    unsafe fn forward(&self, scratch: &mut Scratch, output: &Shared, lse: &Shared) {
        let Self { dense, heads: Heads { dim, .. }, .. } = *self;
        let capacity = self.capacity();
        let mut keys = PathMatrix::default();
        let mut values = PathMatrix::default();
        for segment in self.segments {
            self.gather(segment, [&mut keys, &mut values]);
            keys.transpose_from(segment.kept, dense.unrounded(), [capacity, dim]);
            values.pack_across_from(segment.kept, dense, dim);
            let all = [Stretch { transposed_keys: &keys.transposed, values: &values.across, capacity }];
            for tile in self.tiles(segment) {
                // SAFETY: the caller's promise.
                unsafe { attend(dense, self.qkv, &[Reader { tile, stretches: &all }], 0, scratch, [output, lse]) }
            }
        }
    }

    /// Writes the gradient of its queries, and returns its shares for the keys and the values in its sight.
    ///
    /// # Safety
    /// No other thread may work on this strip's rows with this key head.
    unsafe fn backward(&self, scratch: &mut [Vec<f32>; 3], dy: &[f32], lse: &[f32], d_qkv: &Shared) -> Vec<Share> {
        let Self { dense, heads, .. } = *self;
        let dim = heads.dim;
        let capacity = self.capacity();
        let mut keys = PathMatrix::default();
        let mut values = PathMatrix::default();
        let mut on_path = Share { keys: Vec::new(), gradients: Default::default() };
        let mut shares = Vec::new();
        scratch[..2].iter_mut().for_each(|scores| scores.resize(TILE_TOKENS * heads.group() * capacity, 0.0));
        for segment in self.segments {
            self.gather(segment, [&mut keys, &mut values]);
            keys.transpose_from(segment.kept, dense.unrounded(), [capacity, dim]);
            keys.pack_across_from(segment.kept, dense, dim);
            values.transpose_from(segment.kept, dense, [capacity, dim]);
            // No later row reads what leaves the path.
            shares.push(on_path.split_off(segment.kept, dim));
            on_path.keys.extend(&segment.new_keys);
            on_path.gradients.iter_mut().for_each(|gradient| gradient.resize(keys.values.len(), 0.0));

            for tile in self.tiles(segment) {
                let d_queries = self.tile_backward(&tile, [&keys, &values], [dy, lse], scratch, &mut on_path.gradients);
                for ((token, head, _), d_query) in tile.stacked().zip(d_queries.chunks(dim)) {
                    // SAFETY: the caller's promise.
                    let slot = unsafe { d_qkv.copy(token * heads.fused_width() + head * dim, d_query) };
                    slot.iter_mut().for_each(|slot| *slot *= heads.scale());
                }
            }
        }
        shares.push(on_path);
        shares
    }

    /// Adds to the gradient of the path's keys and values, and returns that of the tile's scaled queries.
    fn tile_backward(
        &self,
        tile: &Tile,
        [keys, values]: [&PathMatrix; 2],
        [dy, lse]: [&[f32]; 2],
        [weights, d_scores, words]: &mut [Vec<f32>; 3],
        [d_keys, d_values]: &mut [Vec<f32>; 2],
    ) -> Vec<f32> {
        let Self { dense, heads, .. } = *self;
        let dim = heads.dim;
        let capacity = keys.transposed.len() / dim;
        let height = tile.height();
        let skipped = tile.skipped();
        let context = tile.context();
        let width = context.next_multiple_of(BLOCK_TOKENS);
        let weights = &mut weights[..height * width];
        let d_scores = &mut d_scores[..height * width];
        let mut queries = Vec::with_capacity(height * dim);
        tile.stack(self.qkv, heads.fused_width(), heads.scale(), &mut queries);
        let mut stacked_dy = Vec::with_capacity(height * dim);
        tile.stack(dy, heads.query_width(), 1.0, &mut stacked_dy);
        let dy = stacked_dy;

        for (dense, c, a, b) in [(dense.unrounded(), &mut *weights, &queries, keys), (dense, d_scores, &dy, values)] {
            let a = dense.along(a, words);
            let steps = dense.steps(dim);
            let b = View(&b.transposed[skipped..], capacity);
            let dots = Operands(Left::Plain(View(a, steps)), b, steps, Prefetch::NOTHING);
            dense.multiply((c, width), [height, width], [dots], Output::Overwrite);
        }
        let lines = weights.chunks_mut(width).zip(d_scores.chunks_mut(width));
        for ((token, head, seen), (weights, d_scores)) in tile.stacked().zip(lines) {
            let lse_of_row = lse[token * heads.query + head];
            with_lanes!(dense.isa, softmax_back(&mut weights[seen.clone()], &mut d_scores[seen.clone()], lse_of_row));
            zero_outside(weights, &seen);
            zero_outside(d_scores, &seen);
        }
        for (c, a, b) in [(d_values, &*weights, &dy), (d_keys, &*d_scores, &queries)] {
            let a = dense.across(View(a, width), [height, width]);
            let b = dense.across(View(b, dim), [height, dim]);
            let sums =
                Operands(Left::Transposed(View(&a, width)), View(&b, dim), dense.steps(height), Prefetch::NOTHING);
            dense.multiply((&mut c[skipped * dim..], dim), [context, dim], [sums], Output::Accumulate);
        }
        let a = dense.along(d_scores, words);
        let b = View(&keys.across[dense.steps(skipped) * dim..], dim);
        let mix = Operands(Left::Plain(View(a, dense.steps(width))), b, dense.steps(context), Prefetch::NOTHING);
        dense.multiply((&mut queries, dim), [height, dim], [mix], Output::Overwrite);
        queries
    }
}

/// Turns one row's scores into its weights, and the gradient of those weights into that of the scores.
#[inline(always)]
fn softmax_back<V: Lanes>(scores: &mut [f32], gradient: &mut [f32], lse_of_row: f32) {
    for scores in scores.chunks_mut(LANES) {
        V::read(scores).sub(V::splat(lse_of_row)).exp().at_least(V::splat(NEGLIGIBLE)).write(scores);
    }
    let mean = dot::<V>(scores, gradient);
    for (gradient, weights) in gradient.chunks_mut(LANES).zip(scores.chunks(LANES)) {
        V::read(gradient).sub(V::splat(mean)).mul(V::read(weights)).write(gradient);
    }
}

impl Cpu {
    /// Gives `work` the tasks of a pass, in the order of their strips.
    fn with_tasks<T>(&self, input: AttentionInput, work: impl FnOnce(&[Task]) -> T) -> Result<T> {
        let AttentionInput { heads, window, .. } = input;
        let qkv: &[f32] = &read(input.qkv)?;
        let past = input.past.map(read::<f32>).transpose()?;
        let past = past.as_deref().unwrap_or_default();
        let dense = self.dense();
        let strips = strips(input.packing, heads);
        let of_strip = |segments| {
            (0..heads.key_value).map(move |key_head| Task { dense, qkv, past, heads, window, key_head, segments })
        };
        Ok(work(&Vec::from_iter(strips.iter().map(Vec::as_slice).flat_map(of_strip))))
    }
}

impl Attention for Cpu {
    fn forward(&self, input: AttentionInput) -> Result<AttentionOutput> {
        let rows = input.rows()?;
        let heads = input.heads;
        let mut lse = vec![0.0; rows * heads.query];
        let shared_lse = Shared::new(&mut lse);
        // SAFETY: the strips cover all rows, and a task alone has its key head of its strip.
        let output = self.with_tasks(input, |tasks| unsafe {
            written(rows * heads.query_width(), |output| {
                self.each(tasks.len(), |scratch, task| tasks[task].forward(scratch, output, &shared_lse));
            })
        })?;
        Ok(AttentionOutput {
            output: Tensor::from_vec(output, (rows, heads.query_width()), &Device::Cpu)?,
            lse: Tensor::from_vec(lse, (rows, heads.query), &Device::Cpu)?,
        })
    }

    fn backward(&self, input: AttentionInput, attended: &AttentionOutput, dy: &Tensor) -> Result<AttentionGradient> {
        let rows = input.rows()?;
        let past = input.packing.past();
        let heads = input.heads;
        let Heads { dim, key_value, .. } = heads;
        let fused = heads.fused_width();
        let past_width = 2 * heads.key_width();
        let dy: &[f32] = &read(dy)?;
        let lse: &[f32] = &read(&attended.lse)?;
        let mut d_past = vec![0.0; past * past_width];
        let shared_past = Shared::new(&mut d_past);
        let run = |tasks: &[Task], d_qkv: &Shared| {
            // SAFETY: a task alone has its key head of its strip.
            let shares =
                self.map(tasks.len(), |scratch, task| unsafe { tasks[task].backward(scratch, dy, lse, d_qkv) });
            // A key's shares are added in the order of their strips.
            self.each(2 * key_value, |(), part| {
                let column = part * dim;
                let own = |row: usize| row * fused + heads.query_width() + column;
                // SAFETY: these columns are this part's alone.
                (0..rows).for_each(|row| _ = unsafe { d_qkv.zeros(own(row), dim) });
                for share in shares.iter().skip(part % key_value).step_by(key_value).flatten() {
                    for (&key, term) in share.keys.iter().zip(share.gradients[part / key_value].chunks(dim)) {
                        let (gradient, at) = match key.checked_sub(past) {
                            Some(row) => (d_qkv, own(row)),
                            None => (&shared_past, key * past_width + column),
                        };
                        // SAFETY: likewise, and they are written.
                        add_to(unsafe { gradient.part(at, dim) }, term);
                    }
                }
            });
        };
        // SAFETY: the strips cover all queries, and the parts all keys and values.
        let d_qkv = self.with_tasks(input, |tasks| unsafe { written(rows * fused, |d_qkv| run(tasks, d_qkv)) })?;
        Ok(AttentionGradient {
            qkv: Tensor::from_vec(d_qkv, (rows, fused), &Device::Cpu)?,
            past: input.past.map(|_| Tensor::from_vec(d_past, (past, past_width), &Device::Cpu)).transpose()?,
        })
    }
}
