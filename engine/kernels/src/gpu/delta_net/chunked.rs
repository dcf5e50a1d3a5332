//! The chunked forward pass. Only the scan goes from chunk to chunk: every other kernel takes all of them at once.

use candle_core::DType::{BF16, F32};
use candle_core::Tensor;

use super::run_table::{RunTable, Wave};
use super::{CHUNK_TOKENS, HEAD_THREADS, Layer};
use crate::Result;
use crate::gpu::tables::once;
use crate::ops::{DeltaWeights, RmsNorm, Runs};

/// The floats of a `ChunkGates`.
const GATES_LEN: usize = 4 * CHUNK_TOKENS;
const WARPS: usize = HEAD_THREADS / 32;

/// A pass, with all that does not depend on a state's matrix.
pub(super) struct Chunked<'a> {
    pub layer: Layer<'a>,
    pub table: &'a RunTable,
    /// `q`, `k` and `v` after the convolution.
    pub mixed: Tensor,
    /// What `delta_net/solve.cuh` finds for each chunk and value head.
    pub solved: Tensor,
    pub gates: Tensor,
}

/// What the scan saves for a backward pass.
pub(super) struct Saved {
    pub updates: Tensor,
    /// The first of each chunk, in bf16.
    pub states: Tensor,
}

impl<'a> Chunked<'a> {
    pub fn new(layer: Layer<'a>, runs: &'a Runs) -> Result<Self> {
        let Layer { gpu, heads, projected, rows, pool, index, layers, .. } = layer;
        let DeltaWeights { conv, a_log, dt_bias, .. } = layer.weights;
        runs.check(rows, layer.slots)?;
        let table = once(&runs.table, || RunTable::new(&runs.runs, gpu.driver.device()))?;
        let pass = Self {
            layer,
            table,
            mixed: gpu.activation(rows, heads.conv_width())?,
            solved: gpu.output(&[table.chunk_count, heads.value, 2, CHUNK_TOKENS, CHUNK_TOKENS], BF16)?,
            gates: gpu.output(&[table.chunk_count, heads.value, GATES_LEN], F32)?,
        };
        let Self { mixed, solved, gates, .. } = &pass;
        // SAFETY: the shapes were checked, and the table names only rows and slots that exist.
        unsafe {
            launch_with_heads!(
                layer,
                "delta_convolve",
                pass.grid(2 * heads.key + heads.value),
                HEAD_THREADS,
                [mixed, projected, conv, pool, &table.chunks, index, layers]
            )?;
            launch_with_heads!(
                layer,
                "delta_solve",
                pass.grid(heads.value),
                HEAD_THREADS,
                [solved, gates, mixed, projected, a_log, dt_bias, &table.chunks]
            )?;
        }
        Ok(pass)
    }

    /// A warp for each chunk and each of so many heads.
    pub fn grid(&self, heads: usize) -> [usize; 2] {
        [self.table.chunk_count, heads.div_ceil(WARPS)]
    }

    /// A warp for each 16 values of each run.
    pub fn scan_grid(&self, wave: &Wave) -> [usize; 2] {
        let heads = self.layer.heads;
        [wave.runs * heads.value, heads.value_dim.div_ceil(16 * WARPS)]
    }

    /// The narrowest build of a scan that holds a key.
    pub fn sized(&self, kernel: &str) -> String {
        format!("{kernel}_{}", if self.layer.heads.key_dim <= 32 { 32 } else { 128 })
    }

    /// Each token's `Sᵀq`.
    pub fn scan(&self, saved: Option<&Saved>) -> Result<Tensor> {
        let Self { layer, mixed, solved, gates, .. } = self;
        let Layer { gpu, heads, projected, rows, pool, index, layers, .. } = *layer;
        let (updates, states) = saved.map(|saved| (&saved.updates, &saved.states)).unzip();
        let outputs = gpu.activation(rows, heads.value_width())?;
        for wave in &self.table.waves {
            // SAFETY: the shapes were checked, and no run of a wave writes a slot that another reads or writes.
            unsafe {
                launch_with_heads!(
                    layer,
                    &self.sized("delta_scan"),
                    self.scan_grid(wave),
                    HEAD_THREADS,
                    [&outputs, updates, states, pool, mixed, solved, gates, projected, &wave.words, index, layers]
                )
            }?;
        }
        Ok(outputs)
    }

    pub fn forward(self) -> Result<Tensor> {
        let Layer { heads, projected, weights, .. } = self.layer;
        let RmsNorm { weight, epsilon } = &weights.norm;
        let outputs = self.scan(None)?;
        // SAFETY: the shapes were checked.
        unsafe {
            launch_with_heads!(
                self.layer,
                "delta_norm",
                self.grid(heads.value),
                HEAD_THREADS,
                [&outputs, projected, weight, &self.table.chunks, *epsilon]
            )
        }?;
        Ok(outputs)
    }
}
