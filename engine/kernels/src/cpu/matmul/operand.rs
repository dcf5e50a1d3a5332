//! A weight as one side of a matmul, however it is stored and in either direction.

use std::ops::Range;

use candle_core::bail;

use super::banded::{BandedMatrix, SCRATCH_STEPS};
use super::gemm::Prefetch;
use super::packed::{Line, PackedMatrix};
use crate::Result;
use crate::cpu::Cpu;
use crate::ops::{Matrix, Weights};

/// At this many steps of depth, a task's rows stay in the second-level cache while the panels pass.
pub const BLOCK_STEPS: usize = 768;

#[derive(Clone, Copy)]
pub struct WeightOperand<'a> {
    stored: Stored<'a>,
    transposed: bool,
}

#[derive(Clone, Copy)]
enum Stored<'a> {
    Packed(&'a PackedMatrix),
    Banded(&'a BandedMatrix),
}

impl<'a> WeightOperand<'a> {
    pub fn of(matrix: &'a Matrix, transposed: bool) -> Result<Self> {
        let stored = match &matrix.0 {
            Weights::Banded(weight) => Stored::Banded(weight),
            _ => Stored::Packed(packed(matrix)?),
        };
        Ok(Self { stored, transposed })
    }

    /// Its outputs and inputs.
    pub fn shape(self) -> [usize; 2] {
        let (Stored::Packed(&PackedMatrix { outputs, inputs, .. })
        | Stored::Banded(&BandedMatrix { outputs, inputs, .. })) = self.stored;
        if self.transposed { [inputs, outputs] } else { [outputs, inputs] }
    }

    /// The lines that are multiplied at one time: no more than the tiles of so many rows can fetch ahead.
    pub fn piece_steps(self, cpu: &Cpu, rows: usize) -> usize {
        match self.stored {
            Stored::Packed(weight) if self.transposed => {
                (rows.div_ceil(cpu.isa.tile_rows()) * weight.square()).clamp(SCRATCH_STEPS, BLOCK_STEPS)
            }
            Stored::Packed(_) => BLOCK_STEPS,
            Stored::Banded(_) => SCRATCH_STEPS,
        }
    }

    /// A panel has only zeros outside these.
    pub fn used_steps(self, cpu: &Cpu, panel: usize) -> Range<usize> {
        match self.stored {
            Stored::Packed(weight) if !self.transposed => weight.used_steps(panel),
            _ => 0..cpu.weight_steps(self.shape()[1]),
        }
    }

    /// Some lines of a panel: the weight's own, or else made in `scratch`.
    pub fn lines<'b>(&'b self, cpu: &Cpu, panel: usize, steps: Range<usize>, scratch: &'b mut Vec<Line>) -> &'b [Line] {
        if let (Stored::Packed(weight), false) = (self.stored, self.transposed) {
            return &weight.panel(panel)[steps];
        }
        scratch.resize(scratch.len().max(steps.len()), Line::ZERO);
        let lines = &mut scratch[..steps.len()];
        match self.stored {
            Stored::Packed(weight) => weight.fill_transposed(cpu.isa, panel, steps.start, lines),
            Stored::Banded(weight) => weight.fill(cpu, self.transposed, panel, steps.start, lines),
        }
        lines
    }

    /// What [`Self::lines`] will read, for the tiles of so many rows to fetch.
    pub fn ahead(self, cpu: &Cpu, panel: usize, steps: &Range<usize>, rows: usize) -> Prefetch {
        match self.stored {
            Stored::Packed(weight) if self.transposed => weight.ahead_of_transposed(panel, steps.start),
            Stored::Packed(weight) => {
                Prefetch::spread(weight.address(panel, steps.start), steps.len() * size_of::<Line>(), cpu.isa, rows)
            }
            Stored::Banded(_) => Prefetch::NOTHING,
        }
    }
}

pub fn packed(matrix: &Matrix) -> Result<&PackedMatrix> {
    match &matrix.0 {
        Weights::Packed(packed) => Ok(packed),
        Weights::Banded(_) => bail!("a 4-bit matrix serves only a projection"),
        Weights::Dense(_) | Weights::Stack(_) => bail!("this matrix was not packed for the CPU kernels"),
    }
}
