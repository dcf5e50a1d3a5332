//! 4-bit weights in tiles, from which a matmul of either direction dequantises a few lines at a time.

use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;

use super::gemm::prefetch;
use super::packed::{Line, PANEL, PackedMatrix};
use crate::cpu::Cpu;
use crate::cpu::simd::{LANES, Lanes, with_lanes};
use crate::nf4::{self, BLOCK, LEVELS};
use crate::ops::Part;
use crate::{Precision, Result};

/// The lines that are dequantised at once: they stay in the first-level cache. Whole tiles in either direction.
pub const SCRATCH_STEPS: usize = 128;

/// One block of inputs for each output of a panel. `words[w][output]` has the codes of inputs `8w..8w + 8`, so one
/// shift gives an input of many outputs, and one broadcast gives many inputs of an output.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Tile {
    scales: [f32; PANEL],
    words: [[u32; PANEL]; BLOCK / 8],
}

/// [`PANEL`] rows of the matrix.
enum Band {
    Nf4(Vec<Tile>),
    /// One of its rows is not in 4 bits.
    Dense(PackedMatrix),
}

/// An `[outputs, inputs]` matrix whose rows are whole blocks.
pub struct BandedMatrix {
    bands: Vec<Band>,
    pub outputs: usize,
    pub inputs: usize,
}

/// The `(part, row in it)` of each row of the parts.
fn rows_of(parts: &[Part]) -> Result<Vec<(&Part, usize)>> {
    let mut rows = Vec::new();
    for part in parts {
        rows.extend((0..part.shape()?[0]).map(|row| (part, row)));
    }
    Ok(rows)
}

impl Band {
    fn new(cpu: &Cpu, rows: &[(&Part, usize)], inputs: usize) -> Result<Self> {
        let blocks = inputs / BLOCK;
        let mut tiles = vec![Tile { scales: [0.0; PANEL], words: [[0; PANEL]; BLOCK / 8] }; blocks];
        for (output, &(part, row)) in rows.iter().enumerate() {
            let Part::Nf4(weight) = part else { return Self::dense(cpu, rows) };
            for (tile, block) in tiles.iter_mut().zip(row * blocks..) {
                tile.scales[output] = weight.scales[block];
                let words = nf4::words(&weight.codes[block * BLOCK / 2..][..BLOCK / 2]);
                tile.words.iter_mut().zip(words).for_each(|(line, word)| line[output] = word);
            }
        }
        Ok(Self::Nf4(tiles))
    }

    fn dense(cpu: &Cpu, rows: &[(&Part, usize)]) -> Result<Self> {
        let values = |&(part, row): &(&Part, usize)| match part {
            Part::Dense(weight) => weight.narrow(0, row, 1)?.to_device(&Device::Cpu)?.to_dtype(DType::F32),
            Part::Nf4(weight) => weight.rows(row, 1),
        };
        let rows = Tensor::cat(&rows.iter().map(values).collect::<Result<Vec<_>>>()?, 0)?;
        Ok(Self::Dense(PackedMatrix::new(cpu, &rows.to_dtype(cpu.precision.dtype())?)?))
    }
}

impl BandedMatrix {
    pub(in crate::cpu) fn new(cpu: &Cpu, parts: &[Part]) -> Result<Self> {
        let [outputs, inputs] = Part::stacked_shape(parts)?;
        let rows = rows_of(parts)?;
        assert!(inputs.is_multiple_of(BLOCK));
        let bands = || rows.par_chunks(PANEL).map(|rows| Band::new(cpu, rows, inputs)).collect::<Result<_>>();
        Ok(Self { bands: cpu.pool.install(bands)?, outputs, inputs })
    }

    /// Writes the lines that a [`PackedMatrix`] of this matrix, or of its transpose, has in `panel` from `step` on.
    /// `step` is a multiple of [`SCRATCH_STEPS`].
    pub(in crate::cpu) fn fill(&self, cpu: &Cpu, transposed: bool, panel: usize, step: usize, lines: &mut [Line]) {
        #[inline(always)]
        fn in_floats<V: Lanes>(job: Fill) {
            job.run::<V, 1>(
                #[inline(always)]
                |[value]| value,
            )
        }
        #[inline(always)]
        fn in_pairs<V: Lanes>(job: Fill) {
            job.run::<V, 2>(
                #[inline(always)]
                |[first, second]| first.round_pairs(second),
            )
        }
        let job = Fill { cpu, bands: &self.bands, transposed, panel, step, lines };
        match (cpu.precision, cpu.isa) {
            (Precision::F32, isa) => with_lanes!(isa, in_floats(job)),
            #[cfg(target_arch = "x86_64")]
            (Precision::Bf16, crate::cpu::Isa::Avx512Bf16) => crate::cpu::simd::x86::with_avx512_bf16(
                #[inline(always)]
                || {
                    job.run::<crate::cpu::simd::x86::Avx512, 2>(
                        #[inline(always)]
                        |[first, second]| first.narrow_pairs(second),
                    )
                },
            ),
            (Precision::Bf16, isa) => with_lanes!(isa, in_pairs(job)),
        }
    }
}

struct Fill<'a> {
    cpu: &'a Cpu,
    bands: &'a [Band],
    transposed: bool,
    panel: usize,
    step: usize,
    lines: &'a mut [Line],
}

impl Fill<'_> {
    /// `join` makes the words of a line from the `DEPTH` values in each.
    #[inline(always)]
    fn run<V: Lanes, const DEPTH: usize>(self, join: impl Fn([V; DEPTH]) -> V) {
        let Self { cpu, bands, panel, step, lines, .. } = self;
        if self.transposed {
            let tile = panel * PANEL / BLOCK;
            let half = panel % (BLOCK / PANEL);
            for (index, lines) in (step * DEPTH / PANEL..).zip(lines.chunks_mut(PANEL / DEPTH)) {
                if let Some(Band::Nf4(tiles)) = bands.get(index + SCRATCH_STEPS * DEPTH / PANEL) {
                    tiles[tile].prefetch();
                }
                match &bands[index] {
                    Band::Nf4(tiles) => tiles[tile].across_inputs(half, lines, &join),
                    Band::Dense(packed) => packed.fill_transposed(cpu.isa, panel, 0, lines),
                }
            }
            return;
        }
        let tiles = match &bands[panel] {
            Band::Nf4(tiles) => tiles,
            Band::Dense(packed) => return lines.copy_from_slice(&packed.panel(0)[step..][..lines.len()]),
        };
        for (index, lines) in (step * DEPTH / BLOCK..).zip(lines.chunks_mut(BLOCK / DEPTH)) {
            let ahead = index + SCRATCH_STEPS * DEPTH / BLOCK;
            let next = match (tiles.get(ahead), bands.get(panel + 1)) {
                (None, Some(Band::Nf4(next))) => next.get(ahead - tiles.len()),
                (next, _) => next,
            };
            if let Some(next) = next {
                next.prefetch();
            }
            tiles[index].across_outputs(lines, &join);
        }
    }
}

impl Tile {
    #[inline(always)]
    fn prefetch(&self) {
        for line in 0..size_of::<Self>() / 64 {
            prefetch(std::ptr::from_ref(self).cast::<f32>().wrapping_add(line * LANES));
        }
    }

    /// A line for each `DEPTH` inputs.
    #[inline(always)]
    fn across_outputs<V: Lanes, const DEPTH: usize>(&self, lines: &mut [Line], join: &impl Fn([V; DEPTH]) -> V) {
        let levels = V::read(&LEVELS);
        for (words, lines) in self.words.iter().zip(lines.chunks_exact_mut(8 / DEPTH)) {
            for lane in [0, LANES] {
                // SAFETY: both halves of a line are whole vectors.
                let words = unsafe { V::load(words[lane..].as_ptr().cast(), LANES) };
                let scales = V::read(&self.scales[lane..]);
                for (step, line) in lines.iter_mut().enumerate() {
                    let mut values = [scales; DEPTH];
                    for (depth, value) in values.iter_mut().enumerate() {
                        *value = words.shift_right(nf4::shift(step * DEPTH + depth)).look_up(levels).mul(scales);
                    }
                    line.set(lane, join(values));
                }
            }
        }
    }

    /// A line for each `DEPTH` outputs, with one half of the inputs.
    #[inline(always)]
    fn across_inputs<V: Lanes, const DEPTH: usize>(
        &self,
        half: usize,
        lines: &mut [Line],
        join: &impl Fn([V; DEPTH]) -> V,
    ) {
        let levels = V::read(&LEVELS);
        let words = &self.words[half * PANEL / 8..][..PANEL / 8];
        for (step, line) in (0..PANEL / DEPTH).zip(lines) {
            for lane in [0, LANES] {
                let mut values = [levels; DEPTH];
                for (depth, value) in values.iter_mut().enumerate() {
                    let output = step * DEPTH + depth;
                    let codes = V::spread_codes(words[lane / 8][output], words[lane / 8 + 1][output]);
                    *value = codes.look_up(levels).mul(V::splat(self.scales[output]));
                }
                line.set(lane, join(values));
            }
        }
    }
}
