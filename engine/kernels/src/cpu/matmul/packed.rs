//! Weights rearranged so that a matmul reads them from start to end.

use std::ops::Range;

use candle_core::Tensor;
use half::bf16;

use super::dense::{transpose, zip_all};
use super::gemm::Prefetch;
use crate::cpu::Cpu;
use crate::cpu::simd::{Isa, LANES, Lanes, with_lanes};
use crate::cpu::storage::read;
use crate::{Precision, Result};

/// The outputs in one panel.
pub const PANEL: usize = 32;

/// One step of depth for each output of a panel, on cache lines of its own.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(64))]
pub struct Line([u32; PANEL]);

impl Line {
    pub const ZERO: Self = Self([0; PANEL]);

    #[inline(always)]
    pub fn set(&mut self, first: usize, words: impl Lanes) {
        // SAFETY: the slice is one vector long.
        unsafe { words.store(self.0[first..][..LANES].as_mut_ptr().cast(), LANES) }
    }

    #[inline(always)]
    fn get<V: Lanes>(&self, first: usize) -> V {
        // SAFETY: the slice is one vector long.
        unsafe { V::load(self.0[first..][..LANES].as_ptr().cast(), LANES) }
    }
}

/// An `[outputs, inputs]` matrix as panels of lines, padded with zeros. A word is one f32, or two bf16 inputs.
pub struct PackedMatrix {
    lines: Vec<Line>,
    precision: Precision,
    pub outputs: usize,
    pub inputs: usize,
    /// The lines in one panel.
    steps: usize,
    /// Each panel's lines, without the zeros at both ends. Those are most of a fused adapter's second half.
    used: Vec<Range<usize>>,
}

impl PackedMatrix {
    /// `weight` has the type of the CPU's precision.
    pub(in crate::cpu) fn new(cpu: &Cpu, weight: &Tensor) -> Result<Self> {
        let (outputs, inputs) = weight.dims2()?;
        let precision = cpu.precision;
        let steps = cpu.weight_steps(inputs);
        let mut lines = vec![Line::ZERO; outputs.div_ceil(PANEL) * steps];
        // A pointer cannot go to other threads, so each finds its own.
        let mut pack = |first_word: &(dyn Fn(usize) -> *const f32 + Sync)| {
            cpu.each_row(&mut lines, steps, |panel, lines| {
                let from = (first_word(panel * PANEL), steps);
                let to = (lines.as_mut_ptr().cast(), PANEL);
                // SAFETY: each row of the weight is `steps` words, and so many lines are this panel's.
                unsafe { transpose(cpu.isa, from, [PANEL.min(outputs - panel * PANEL), steps], to) }
            });
        };
        match precision {
            Precision::F32 => {
                let weight = weight.contiguous()?;
                let elements: &[f32] = &read(&weight)?;
                pack(&|output| elements[output * steps..].as_ptr());
            }
            Precision::Bf16 => {
                let weight = weight.pad_with_zeros(1, 0, inputs % 2)?.contiguous()?;
                let elements: &[bf16] = &read(&weight)?;
                pack(&|output| elements[output * 2 * steps..].as_ptr().cast());
            }
        }
        let is_used = |line: &Line| *line != Line::ZERO;
        let used = |lines: &[Line]| {
            lines.iter().position(is_used).unwrap_or(0)..lines.iter().rposition(is_used).map_or(0, |last| last + 1)
        };
        Ok(Self { used: lines.chunks(steps).map(used).collect(), lines, precision, outputs, inputs, steps })
    }

    pub(in crate::cpu) fn get(&self, output: usize, input: usize) -> f32 {
        let word = |step: usize| self.panel(output / PANEL)[step].0[output % PANEL];
        f32::from_bits(match self.precision {
            Precision::F32 => word(input),
            Precision::Bf16 => word(input / 2) >> (input % 2 * 16) << 16,
        })
    }

    pub(in crate::cpu) fn panel(&self, panel: usize) -> &[Line] {
        &self.lines[panel * self.steps..][..self.steps]
    }

    pub(in crate::cpu) fn used_steps(&self, panel: usize) -> Range<usize> {
        self.used.get(panel).cloned().unwrap_or_default()
    }

    /// The address of a line, good only for a prefetch: it may lie past the end.
    pub(in crate::cpu) fn address(&self, panel: usize, step: usize) -> *const f32 {
        self.lines.as_ptr().wrapping_add(panel * self.steps + step).cast()
    }

    /// The lines of a square of [`PANEL`] outputs and inputs.
    pub(in crate::cpu) fn square(&self) -> usize {
        if self.precision == Precision::Bf16 { PANEL / 2 } else { PANEL }
    }

    /// Writes the lines that the transposed matrix has in `panel`, from `step` on, which starts a square.
    ///
    /// That costs about as much as multiplying four rows, where a second copy of the weights would double their memory.
    pub(in crate::cpu) fn fill_transposed(&self, isa: Isa, panel: usize, step: usize, lines: &mut [Line]) {
        let square = self.square();
        for (index, to) in (step / square..).zip(lines.chunks_mut(square)) {
            let from = &self.panel(index)[panel * square..];
            let from = &from[..from.len().min(square)];
            match self.precision {
                Precision::F32 => {
                    let sizes = [from.len(), to.len()];
                    let to = (to.as_mut_ptr().cast(), PANEL);
                    // SAFETY: the sizes are those of the two slices.
                    unsafe { transpose(isa, (from.as_ptr().cast(), PANEL), sizes, to) }
                }
                Precision::Bf16 => with_lanes!(isa, transpose_pairs(from, to)),
            }
        }
    }

    /// What [`Self::fill_transposed`] reads.
    pub(in crate::cpu) fn ahead_of_transposed(&self, panel: usize, step: usize) -> Prefetch {
        let start = self.address(step / self.square(), panel * self.square());
        let line = size_of::<Line>();
        Prefetch { start, len: self.square() * line, stride: self.steps * line }
    }
}

/// Transposes a square of bf16 values, so that a word's pair runs along the other side.
#[inline(always)]
fn transpose_pairs<V: Lanes>(from: &[Line], to: &mut [Line]) {
    const HALF: usize = LANES / 2;
    for (input_half, from) in from.chunks(HALF).enumerate() {
        for (output_half, to) in to.chunks_mut(HALF).enumerate() {
            let mut block = [V::splat(0.0); HALF];
            for (words, line) in block.iter_mut().zip(from) {
                *words = line.get(output_half * LANES);
            }
            // Now each vector has 16 inputs of one output, and then the same of the next output.
            for (line, words) in to.iter_mut().zip(zip_all(zip_all(zip_all(block)))) {
                line.set(input_half * LANES, words.zip_halves());
            }
        }
    }
}
