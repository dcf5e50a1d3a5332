//! The gradient of a trained weight: a matmul whose depth is the tokens.

use candle_core::Tensor;

use super::dense::{Left, Operands, Output, View};
use super::gemm::Prefetch;
use super::packed::PANEL;
use crate::Result;
use crate::cpu::Cpu;
use crate::cpu::storage::{Shared, read, write};
use crate::ops::Columns;

/// The most rows and columns of the gradient that a task sums, in the second-level cache.
const TASK_ROWS: usize = 128;
const TASK_COLUMNS: usize = 512;
/// The tokens that are made words at one time.
const BLOCK_TOKENS: usize = 64;

impl Cpu {
    pub(in crate::cpu) fn add_outer_product(
        &self,
        gradient: &Tensor,
        offset: usize,
        scale: f32,
        Columns(left, left_columns): Columns,
        Columns(right, right_columns): Columns,
    ) -> Result<()> {
        let (tokens, left_stride) = left.dims2()?;
        let right_stride = right.dim(1)?;
        let dense = self.dense();
        let rows = left_columns.len();
        let columns = right_columns.len();
        let left: &[f32] = &read(left)?;
        let right: &[f32] = &read(right)?;
        let strips = columns.div_ceil(TASK_COLUMNS).next_multiple_of(self.pool.current_num_threads());
        let strip = columns.div_ceil(strips).next_multiple_of(PANEL);
        let strips = columns.div_ceil(strip);
        write(gradient, |gradient| {
            let shared = Shared::new(&mut gradient[offset..][..rows * columns]);
            self.each(rows.div_ceil(TASK_ROWS) * strips, |sums: &mut Vec<f32>, task| {
                let row = task / strips * TASK_ROWS;
                let column = task % strips * strip;
                let height = TASK_ROWS.min(rows - row);
                let width = strip.min(columns - column);
                sums.clear();
                sums.resize(height * width, 0.0);
                for token in (0..tokens).step_by(BLOCK_TOKENS) {
                    let count = BLOCK_TOKENS.min(tokens - token);
                    let a = View(&left[token * left_stride + left_columns.start + row..], left_stride);
                    let b = View(&right[token * right_stride + right_columns.start + column..], right_stride);
                    let a = dense.across(a, [count, height]);
                    let b = dense.across(b, [count, width]);
                    let a = Left::Transposed(View(&a, height));
                    let b = View(&b, width);
                    let factors = Operands(a, b, dense.steps(count), Prefetch::NOTHING);
                    dense.multiply((sums, width), [height, width], [factors], Output::Accumulate);
                }
                for (index, sums) in sums.chunks(width).enumerate() {
                    // SAFETY: no other task has these columns of this row.
                    let totals = unsafe { shared.part((row + index) * columns + column, width) };
                    totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += scale * sum);
                }
            });
            Ok(())
        })
    }
}
