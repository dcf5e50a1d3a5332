//! Matmuls with packed weights, cut into tasks for the threads and into blocks for the caches.

use std::ops::Range;

use candle_core::{DType, Device, Tensor, bail};

use super::Cpu;
use super::matmul::banded::BandedMatrix;
use super::matmul::gemm::{Gemm, Prefetch, Term, Words};
use super::matmul::operand::{BLOCK_STEPS, WeightOperand, packed};
use super::matmul::packed::{Line, PANEL, PackedMatrix};
use super::simd::LANES;
use super::storage::{Shared, read, row, written};
use crate::nf4::BLOCK;
use crate::ops::{Columns, Linear, LinearOutput, LoraWeights, Matrix, Part, Weights};
use crate::{Precision, Result};

const TASK_ROWS: usize = 192;

/// Part `index` of `0..len`, cut into `count` that are as even as whole `units` allow.
fn share(len: usize, unit: usize, count: usize, index: usize) -> Range<usize> {
    let border = |index: usize| (len.div_ceil(unit) * index / count * unit).min(len);
    border(index)..border(index + 1)
}

/// `output = x · wholeᵀ + (x · firstᵀ) · secondᵀ`, at work.
struct Projection<'a> {
    cpu: &'a Cpu,
    /// Each row of `x` as words, and from `low_rank_column` on its low-rank value.
    operand: &'a Shared<'a>,
    stride: usize,
    low_rank_column: usize,
}

impl Projection<'_> {
    /// Writes `values` into a row of the operand.
    ///
    /// # Safety
    /// No other thread may use that row.
    unsafe fn set(&self, row: usize, column: usize, values: &[f32]) {
        let words = self.cpu.operand_words(values.len());
        let to = self.operand.pointer(row * self.stride + column, words);
        // SAFETY: in bounds by `pointer`.
        unsafe {
            // The last step of an odd width reads one more.
            to.add(words - 1).write(0.0);
            self.cpu.dense().write_along(values, to);
        }
    }

    fn term(&self, rows: &Range<usize>, column: usize, first_step: usize, lines: &[Line], ahead: Prefetch) -> Term {
        let a_step_stride = if self.cpu.words() == Words::FloatsByPairs { 2 } else { 1 };
        let start = rows.start * self.stride + column + first_step * a_step_stride;
        let a = self.operand.pointer(start, (rows.len() - 1) * self.stride + lines.len() * a_step_stride);
        let b = lines.as_ptr().cast();
        let steps = lines.len();
        Term { a, a_row_stride: self.stride, a_step_stride, b, b_stride: PANEL, steps, ahead }
    }

    /// Writes some rows and panels of `x · wholeᵀ`, plus the low-rank value times `secondᵀ`.
    ///
    /// # Safety
    /// Those rows of the operand must be set, and no other thread may use that part of the output.
    unsafe fn multiply(
        &self,
        rows: Range<usize>,
        panels: Range<usize>,
        whole: WeightOperand,
        second: Option<WeightOperand>,
        output: &Shared,
        scratch: &mut [Vec<Line>; 2],
    ) {
        let cpu = self.cpu;
        let [outputs, inputs] = whole.shape();
        let [scratch, second_scratch] = scratch;
        let steps = cpu.weight_steps(inputs);
        let piece_steps = whole.piece_steps(cpu, rows.len());
        for block in (0..steps).step_by(BLOCK_STEPS) {
            let end = steps.min(block + BLOCK_STEPS);
            for panel in panels.clone() {
                for step in (block..end).step_by(piece_steps) {
                    let piece = step..end.min(step + piece_steps);
                    let (next_panel, next_step) = match panel + 1 {
                        _ if piece.end < end => (panel, piece.end),
                        next if next < panels.end => (next, block),
                        // This thread's next task, most likely.
                        next if end == steps => (next, 0),
                        _ => (panels.start, end),
                    };
                    let next =
                        whole.ahead(cpu, next_panel, &(next_step..steps.min(next_step + piece_steps)), rows.len());
                    let mut terms =
                        [self.term(&rows, 0, step, whole.lines(cpu, panel, piece.clone(), scratch), next); 2];
                    let second = second.filter(|_| piece.end == steps);
                    if let Some(second) = second {
                        let used = second.used_steps(cpu, panel);
                        let first_step = used.start;
                        let lines = second.lines(cpu, panel, used, second_scratch);
                        let next = second.ahead(cpu, panel + 1, &second.used_steps(cpu, panel + 1), rows.len());
                        terms[1] = self.term(&rows, self.low_rank_column, first_step, lines, next);
                    }
                    let first = panel * PANEL;
                    let columns = PANEL.min(outputs - panel * PANEL);
                    let matmul = Gemm {
                        terms: &terms[..1 + usize::from(second.is_some())],
                        c: output.pointer(rows.start * outputs + first, (rows.len() - 1) * outputs + columns),
                        c_stride: outputs,
                        rows: rows.len(),
                        columns,
                        accumulate: step > 0,
                    };
                    // SAFETY: in bounds by `pointer` and the lines' slices, and the rest by the caller's promise.
                    unsafe { matmul.run(cpu.isa, cpu.words()) }
                }
            }
        }
    }
}

impl Cpu {
    fn words(&self) -> Words {
        match self.precision {
            Precision::F32 => Words::Floats,
            Precision::Bf16 if self.has_amx => Words::AmxPairs,
            Precision::Bf16 if self.dense().paired => Words::Pairs,
            Precision::Bf16 => Words::FloatsByPairs,
        }
    }

    /// The lines that hold so many inputs of a weight.
    pub(super) fn weight_steps(&self, inputs: usize) -> usize {
        if self.precision == Precision::Bf16 { inputs.div_ceil(2) } else { inputs }
    }

    /// The words of an activation's row that meet those lines.
    fn operand_words(&self, inputs: usize) -> usize {
        self.weight_steps(inputs) * if self.words() == Words::FloatsByPairs { 2 } else { 1 }
    }

    /// `x · wholeᵀ + (x · firstᵀ) · secondᵀ`.
    fn adapted(&self, x: &Tensor, whole: WeightOperand, halves: Option<[WeightOperand; 2]>) -> Result<LinearOutput> {
        let (rows, inputs) = x.dims2()?;
        let outputs = whole.shape()[0];
        let rank = halves.map_or(0, |[first, _]| first.shape()[0]);
        let fit = |[first, second]: [WeightOperand; 2]| {
            rank > 0 && first.shape()[1] == inputs && second.shape() == [outputs, rank]
        };
        if inputs == 0 || whole.shape()[1] != inputs || !halves.is_none_or(fit) {
            bail!("the shapes of a matmul do not fit");
        }
        let x: &[f32] = &read(x)?;
        let threads = self.pool.current_num_threads();
        let tile = self.isa.tile_rows();
        let low_rank_column = self.operand_words(inputs).next_multiple_of(LANES);
        // An odd number of cache lines, since rows a power of two apart evict each other.
        let stride = (low_rank_column + self.operand_words(rank)).next_multiple_of(LANES) | LANES;
        let mut room = Vec::<f32>::with_capacity(rows * stride + LANES);
        let to_cache_line = room.as_ptr().align_offset(align_of::<Line>());
        let operand = &Shared::uninitialised(&mut room.spare_capacity_mut()[to_cache_line..]);
        let projection = Projection { cpu: self, operand, stride, low_rank_column };

        // An adapter is too narrow to share out its panels, so this part goes by rows.
        let row_tasks = rows.div_ceil(TASK_ROWS / 2).next_multiple_of(threads).min(rows.div_ceil(tile));
        let prepare = |low_rank: &Shared, scratch: &mut _, task: usize| {
            let rows = share(rows, tile, row_tasks, task);
            // SAFETY: these rows are this task's alone, and each part is written before it is read.
            unsafe {
                rows.clone().for_each(|index| projection.set(index, 0, row(x, inputs, index)));
                let Some([first, _]) = halves else { return };
                projection.multiply(rows.clone(), 0..rank.div_ceil(PANEL), first, None, low_rank, scratch);
                rows.for_each(|index| projection.set(index, low_rank_column, low_rank.view(index * rank, rank)));
            }
        };
        // SAFETY: the tasks cover all rows.
        let low_rank = unsafe {
            written(rows * rank, |low_rank| self.each(row_tasks, |scratch, task| prepare(low_rank, scratch, task)))
        };

        // Each thread reads its own share of the weights. Rows too deep for the cache want many panels in a task.
        let is_shallow = self.operand_words(inputs) <= BLOCK_STEPS / 2;
        let row_tasks = rows.div_ceil(TASK_ROWS << u8::from(is_shallow));
        let panels = outputs.div_ceil(PANEL);
        let column_tasks = if self.weight_steps(inputs) <= BLOCK_STEPS { panels } else { panels.min(threads) };
        let multiply = |output: &Shared, scratch: &mut _, task: usize| {
            let rows = share(rows, tile, row_tasks, task / column_tasks);
            let panels = share(panels, 1, column_tasks, task % column_tasks);
            // SAFETY: the operand is set, and no other task has these rows of these panels.
            unsafe { projection.multiply(rows, panels, whole, halves.map(|[_, second]| second), output, scratch) }
        };
        // SAFETY: the tasks cover all rows and panels.
        let output = unsafe {
            let tasks = row_tasks * column_tasks;
            written(rows * outputs, |output| self.each(tasks, |scratch, task| multiply(output, scratch, task)))
        };
        Ok(LinearOutput {
            output: Tensor::from_vec(output, (rows, outputs), &Device::Cpu)?,
            low_rank: halves.map(|_| Tensor::from_vec(low_rank, (rows, rank), &Device::Cpu)).transpose()?,
        })
    }
}

impl Linear for Cpu {
    fn prepare(&self, weight: &Tensor) -> Result<Matrix> {
        Ok(Matrix(Weights::Packed(PackedMatrix::new(self, weight)?)))
    }

    fn prepare_4bit(&self, parts: Vec<Part>, dtype: DType) -> Result<Matrix> {
        if Part::stacked_shape(&parts)?[1].is_multiple_of(BLOCK) {
            return Ok(Matrix(Weights::Banded(BandedMatrix::new(self, &parts)?)));
        }
        // Blocks that straddle rows fit no tile. The values are the same, without the saving.
        let dense = |part| match part {
            Part::Dense(weight) => weight.to_dtype(dtype),
            Part::Nf4(weight) => weight.dequantise(dtype),
        };
        self.prepare(&Tensor::cat(&parts.into_iter().map(dense).collect::<Result<Vec<_>>>()?, 0)?)
    }

    fn lookup(&self, table: &Matrix, ids: &Tensor, scale: f32) -> Result<Tensor> {
        let table = packed(table)?;
        let ids: &[u32] = &read(ids)?;
        self.map_rows(ids.len(), table.inputs, |index, embedding| {
            for (input, value) in embedding.iter_mut().enumerate() {
                *value = table.get(ids[index] as usize, input) * scale;
            }
        })
    }

    fn forward(&self, x: &Tensor, weight: &Matrix, adapter: Option<&LoraWeights>) -> Result<LinearOutput> {
        let halves = match adapter {
            Some(LoraWeights { down, up }) => Some([WeightOperand::of(down, false)?, WeightOperand::of(up, false)?]),
            None => None,
        };
        self.adapted(x, WeightOperand::of(weight, false)?, halves)
    }

    fn logits(&self, x: &Tensor, weight: &Matrix) -> Result<Tensor> {
        Ok(self.adapted(x, WeightOperand::of(weight, false)?, None)?.output)
    }

    fn backward(&self, dy: &Tensor, weight: &Matrix, adapter: Option<&LoraWeights>) -> Result<LinearOutput> {
        let halves = match adapter {
            Some(LoraWeights { down, up }) => Some([WeightOperand::of(up, true)?, WeightOperand::of(down, true)?]),
            None => None,
        };
        self.adapted(dy, WeightOperand::of(weight, true)?, halves)
    }

    fn add_outer(&self, gradient: &Tensor, offset: usize, scale: f32, left: Columns, right: Columns) -> Result<()> {
        self.add_outer_product(gradient, offset, scale, left, right)
    }
}
