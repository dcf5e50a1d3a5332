//! Attention for training. A task takes one key head of one segment.

use candle_core::{Device, Tensor};

use super::Cpu;
use super::matmul::dense::{Dense, Left, Operands, Output, View, transpose};
use super::matmul::gemm::Prefetch;
use super::rowwise::{add_to, dot};
use super::simd::{LANES, Lanes, with_lanes};
use super::softmax::NEGLIGIBLE;
use super::storage::{Shared, read, written};
use super::tile::{Stretch, TILE_TOKENS, Tile, zero_outside};
use crate::Result;
use crate::ops::{Attention, AttentionOutput, BLOCK_TOKENS, Heads, Packing, Segment};

/// One key head of one segment.
struct Task<'a> {
    segment: &'a Segment,
    heads: Heads,
    key_head: usize,
}

impl<'a> Task<'a> {
    fn all(packing: &'a Packing, heads: Heads) -> Vec<Self> {
        let of = |segment| (0..heads.key_value).map(move |key_head| Self { segment, heads, key_head });
        packing.segments.iter().flat_map(of).collect()
    }

    fn context_rows(&self) -> impl Iterator<Item = usize> {
        self.segment.prefix.clone().chain(self.segment.rows.clone())
    }

    fn capacity(&self) -> usize {
        // An odd number of blocks, since rows a power of two apart evict each other from the cache.
        ((self.segment.prefix.len() + self.segment.rows.len()).div_ceil(BLOCK_TOKENS) | 1) * BLOCK_TOKENS
    }

    /// Where this head's keys and its values lie in a fused row.
    fn columns(&self) -> [usize; 2] {
        let keys = self.heads.query_width() + self.key_head * self.heads.dim;
        [keys, keys + self.heads.key_width()]
    }

    /// The context's keys and values, each `[tokens, dim]`.
    fn gather(&self, qkv: &[f32]) -> [Vec<f32>; 2] {
        self.columns().map(|column| {
            let mut gathered = Vec::with_capacity(self.capacity() * self.heads.dim);
            for token in self.context_rows() {
                gathered.extend_from_slice(&qkv[token * self.heads.fused_width() + column..][..self.heads.dim]);
            }
            gathered
        })
    }

    /// From `[tokens, dim]` to the words `[steps of dim, capacity]`.
    fn transposed(&self, dense: Dense, matrix: &[f32]) -> Vec<f32> {
        let words = dense.along(matrix);
        let steps = dense.steps(self.heads.dim);
        let capacity = self.capacity();
        let mut transposed = vec![0.0; steps * capacity];
        let to = (transposed.as_mut_ptr(), capacity);
        // SAFETY: the capacity is at least the tokens.
        unsafe { transpose(dense.isa, (words.as_ptr(), steps), [words.len() / steps, steps], to) };
        transposed
    }

    fn tiles(&self, window: Option<usize>) -> impl Iterator<Item = Tile> {
        let Segment { rows, prefix } = self.segment;
        rows.clone().step_by(TILE_TOKENS).map(move |first| Tile {
            heads: self.heads,
            key_head: self.key_head,
            rows: first..rows.end.min(first + TILE_TOKENS),
            position: prefix.len() + first - rows.start,
            window,
        })
    }

    /// Writes the gradient of its queries, and returns its share for the keys and the values in its sight.
    ///
    /// # Safety
    /// No other thread may work on this segment's rows with this key head.
    unsafe fn backward(
        &self,
        dense: Dense,
        qkv: &[f32],
        dy: &[f32],
        lse: &[f32],
        window: Option<usize>,
        d_qkv: &Shared,
    ) -> [Vec<f32>; 2] {
        let heads = self.heads;
        let dim = self.heads.dim;
        let capacity = self.capacity();
        let [keys, values] = self.gather(qkv);
        let transposed_keys = self.transposed(dense.unrounded(), &keys);
        let transposed_values = self.transposed(dense, &values);
        let mut d_keys = vec![0.0; keys.len()];
        let mut d_values = vec![0.0; keys.len()];
        let keys = dense.across(View(&keys, dim), [keys.len() / dim, dim]);
        let [mut weights, mut d_scores] = [(); 2].map(|()| vec![0.0; TILE_TOKENS * heads.group() * capacity]);
        let multiply = |c: (&mut [f32], usize), sizes, a: Left, b: View, depth: usize, mode: Output| {
            dense.multiply(c, sizes, [Operands(a, b, dense.steps(depth), Prefetch::NOTHING)], mode);
        };
        for tile in self.tiles(window) {
            let height = tile.height();
            let skipped = tile.skipped();
            let context = tile.context();
            let width = context.next_multiple_of(BLOCK_TOKENS);
            let weights = &mut weights[..height * width];
            let d_scores = &mut d_scores[..height * width];
            let mut queries = tile.stack(qkv, heads.fused_width(), heads.scale());
            let dy = tile.stack(dy, heads.query_width(), 1.0);

            let a = Left::Plain(View(&queries, dim));
            let b = View(&transposed_keys[skipped..], capacity);
            dense.unrounded().multiply(
                (weights, width),
                [height, width],
                [Operands(a, b, dim, Prefetch::NOTHING)],
                Output::Overwrite,
            );
            let a = dense.along(&dy);
            let b = View(&transposed_values[skipped..], capacity);
            multiply(
                (d_scores, width),
                [height, width],
                Left::Plain(View(&a, dense.steps(dim))),
                b,
                dim,
                Output::Overwrite,
            );
            let lines = weights.chunks_mut(width).zip(d_scores.chunks_mut(width));
            for ((token, head, seen), (weights, d_scores)) in tile.stacked().zip(lines) {
                let lse_of_row = lse[token * heads.query + head];
                with_lanes!(
                    dense.isa,
                    softmax_back(&mut weights[seen.clone()], &mut d_scores[seen.clone()], lse_of_row)
                );
                zero_outside(weights, &seen);
                zero_outside(d_scores, &seen);
            }
            for (c, a, b) in [(&mut d_values, &*weights, &dy), (&mut d_keys, &*d_scores, &queries)] {
                let a = dense.across(View(a, width), [height, width]);
                let b = dense.across(View(b, dim), [height, dim]);
                let a = Left::Transposed(View(&a, width));
                let b = View(&b, dim);
                multiply((&mut c[skipped * dim..], dim), [context, dim], a, b, height, Output::Accumulate);
            }
            let a = dense.along(d_scores);
            let b = View(&keys[dense.steps(skipped) * dim..], dim);
            multiply(
                (&mut queries, dim),
                [height, dim],
                Left::Plain(View(&a, dense.steps(width))),
                b,
                context,
                Output::Overwrite,
            );

            for ((token, head, _), d_query) in tile.stacked().zip(queries.chunks(dim)) {
                // SAFETY: the caller's promise.
                let slot = unsafe { d_qkv.copy(token * heads.fused_width() + head * dim, d_query) };
                slot.iter_mut().for_each(|slot| *slot *= heads.scale());
            }
        }
        [d_keys, d_values]
    }
}

/// Rotates one row's scores into its weights, and the gradient of those weights into that of the scores.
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

impl Attention for Cpu {
    fn forward(&self, qkv: &Tensor, packing: &Packing, heads: Heads, window: Option<usize>) -> Result<AttentionOutput> {
        let rows = qkv.dim(0)?;
        let dense = self.dense();
        let tasks = Task::all(packing, heads);
        packing.check_covers(rows)?;
        let qkv: &[f32] = &read(qkv)?;
        let mut lse = vec![0.0; rows * heads.query];
        let shared_lse = Shared::new(&mut lse);
        let run = |task: &Task, weights: &mut Vec<f32>, output: &Shared| {
            let [keys, values] = task.gather(qkv);
            let values = dense.across(View(&values, heads.dim), [values.len() / heads.dim, heads.dim]);
            let transposed_keys = &task.transposed(dense.unrounded(), &keys);
            let all = [Stretch { transposed_keys, values: &values, capacity: task.capacity() }];
            for tile in task.tiles(window) {
                // SAFETY: segments have rows of their own, and this task alone has this key head of this one.
                unsafe { tile.attend(dense, qkv, &all, weights, output, &shared_lse) }
            }
        };
        let run_all = |output: &Shared| self.each(tasks.len(), |weights, task| run(&tasks[task], weights, output));
        // SAFETY: the segments cover all rows.
        let output = unsafe { written(rows * heads.query_width(), run_all) };
        Ok(AttentionOutput {
            output: Tensor::from_vec(output, (rows, heads.query_width()), &Device::Cpu)?,
            lse: Tensor::from_vec(lse, (rows, heads.query), &Device::Cpu)?,
        })
    }

    fn backward(
        &self,
        qkv: &Tensor,
        packing: &Packing,
        heads: Heads,
        window: Option<usize>,
        attended: &AttentionOutput,
        dy: &Tensor,
    ) -> Result<Tensor> {
        let rows = qkv.dim(0)?;
        let fused = heads.fused_width();
        let tasks = Task::all(packing, heads);
        packing.check_covers(rows)?;
        let qkv: &[f32] = &read(qkv)?;
        let dy: &[f32] = &read(dy)?;
        let lse: &[f32] = &read(&attended.lse)?;
        let run_all = |d_qkv: &Shared| {
            // SAFETY: segments have rows of their own, and a task alone has its key head of its one.
            let shares = self
                .map(tasks.len(), |task| unsafe { tasks[task].backward(self.dense(), qkv, dy, lse, window, d_qkv) });
            // A row's shares are added in the order of their segments.
            self.each(2 * heads.key_value, |(), part| {
                let key_head = part / 2;
                let kind = part % 2;
                for (task, shares) in tasks.iter().zip(&shares).filter(|(task, _)| task.key_head == key_head) {
                    for (token, share) in task.context_rows().zip(shares[kind].chunks(heads.dim)) {
                        let at = token * fused + task.columns()[kind];
                        let is_own = task.segment.rows.contains(&token);
                        // SAFETY: these columns are this part's alone, and a prefix comes before its readers.
                        add_to(
                            unsafe { if is_own { d_qkv.zeros(at, heads.dim) } else { d_qkv.part(at, heads.dim) } },
                            share,
                        );
                    }
                }
            });
        };
        // SAFETY: the segments cover all rows.
        Tensor::from_vec(unsafe { written(rows * fused, run_all) }, (rows, fused), &Device::Cpu)
    }
}
