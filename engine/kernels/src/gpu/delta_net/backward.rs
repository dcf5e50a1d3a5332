//! The chunked backward pass. Gradients take the place of what they are of, where nothing reads that any more.

use candle_core::DType::{BF16, F32};
use candle_core::Tensor;

use super::chunked::{Chunked, Saved};
use super::{HEAD_THREADS, Layer, TAIL, THREADS};
use crate::Result;
use crate::gpu::{Gpu, expect};
use crate::ops::{DeltaBackward, DeltaGradient, DeltaWeights, Elementwise, RmsNorm, States};

impl Gpu {
    /// Those of `[rows, width]` terms, in a fixed order.
    fn column_sums(&self, terms: &Tensor) -> Result<Tensor> {
        let (rows, width) = terms.dims2()?;
        expect([terms], &[rows, width], F32)?;
        let sums = self.output(&[width], F32)?;
        // SAFETY: the shape was checked above.
        unsafe { launch!(self, "sum_rows", [width.div_ceil(THREADS), 1], THREADS, [&sums, terms, rows, width]) }?;
        Ok(sums)
    }
}

impl Chunked<'_> {
    pub fn backward(self, from: DeltaBackward) -> Result<DeltaGradient> {
        let DeltaBackward { dy, d_states, trains_weights, .. } = from;
        let Layer { gpu, heads, rows, slots, weights, .. } = self.layer;
        expect([dy], &[rows, heads.value_width()], BF16)?;
        expect([d_states.pool], &[slots, d_states.check(heads.state_len())?.1, heads.state_len()], F32)?;
        let terms = |width| trains_weights.then(|| gpu.output(&[self.table.chunk_count, width], F32)).transpose();
        let d_projected = gpu.activation(rows, heads.fused_width())?;

        let saved = Saved { updates: gpu.activation(rows, heads.value_width())?, states: self.chunk_states()? };
        let outputs = self.scan(Some(&saved))?;
        let d_norm = terms(heads.value_width())?;
        let d_outputs = self.through_norm(outputs, dy, &d_projected, d_norm.as_ref())?;
        let saved_d_states = self.scan_backward(&d_outputs, d_states)?;
        let d_rates = terms(2 * heads.value)?;
        self.through_chunks(saved, saved_d_states, d_outputs, &d_projected, d_rates.as_ref())?;
        let d_conv = terms(heads.taps * heads.conv_width())?;
        self.through_convolution(&d_projected, d_conv.as_ref(), d_states)?;

        let (Some(d_norm), Some(d_rates), Some(d_conv)) = (d_norm, d_rates, d_conv) else {
            return Ok(DeltaGradient { projected: d_projected, weights: None });
        };
        let d_rates = gpu.column_sums(&d_rates)?;
        let of_each_head = gpu.column_sums(&d_norm)?.reshape((heads.value, heads.value_dim))?;
        let d_weights = DeltaWeights {
            conv: gpu.column_sums(&d_conv)?.reshape(weights.conv.shape())?,
            a_log: d_rates.narrow(0, 0, heads.value)?,
            dt_bias: d_rates.narrow(0, heads.value, heads.value)?,
            norm: RmsNorm { weight: gpu.column_sums(&of_each_head)?, epsilon: weights.norm.epsilon },
        };
        Ok(DeltaGradient { projected: d_projected, weights: Some(d_weights) })
    }

    fn chunk_states(&self) -> Result<Tensor> {
        let Layer { gpu, heads, .. } = self.layer;
        gpu.output(&[self.table.chunk_count, heads.value_width(), heads.key_dim], BF16)
    }

    /// Turns the outputs into their gradient, and writes that of `z`.
    fn through_norm(
        &self,
        outputs: Tensor,
        dy: &Tensor,
        d_projected: &Tensor,
        d_norm: Option<&Tensor>,
    ) -> Result<Tensor> {
        let Layer { heads, projected, weights, .. } = self.layer;
        let RmsNorm { weight, epsilon } = &weights.norm;
        // SAFETY: `backward` checked or made each tensor.
        unsafe {
            launch_with_heads!(
                self.layer,
                "delta_norm_backward",
                self.grid(heads.value),
                HEAD_THREADS,
                [&outputs, d_projected, d_norm, dy, projected, weight, &self.table.chunks, *epsilon]
            )
        }?;
        Ok(outputs)
    }

    /// Turns the mixed values into their gradient, and gives that of each chunk's last state.
    fn scan_backward(&self, d_outputs: &Tensor, d_states: States) -> Result<Tensor> {
        let Self { layer, mixed, solved, gates, .. } = self;
        let Layer { gpu, heads, .. } = *layer;
        let States { pool: d_pool, layer: index } = d_states;
        let layers = d_pool.dim(1)?;
        let saved = self.chunk_states()?;
        for wave in self.table.waves.iter().rev() {
            let shape = [wave.starts.len(), heads.key_dim * heads.value_width()];
            let d_starts = (shape[0] > 0).then(|| gpu.output(&shape, F32)).transpose()?;
            // SAFETY: `backward` checked or made each tensor, and the runs that have a start come first in a wave.
            unsafe {
                launch_with_heads!(
                    layer,
                    &self.sized("delta_scan_backward"),
                    self.scan_grid(wave),
                    HEAD_THREADS,
                    [mixed, &saved, d_starts.as_ref(), d_pool, d_outputs, solved, gates, &wave.words, index, layers]
                )
            }?;
            if let Some(d_starts) = d_starts {
                // They go to a state's last columns, which are its matrices.
                let ids = Vec::from_iter(wave.starts.iter().map(|&slot| slot * layers as u32 + index as u32));
                gpu.index_add(&d_pool.flatten_to(1)?, &ids, &d_starts)?;
            }
        }
        Ok(saved)
    }

    /// Turns the mixed queries and keys into their gradient, and writes that of `b` and `a`. It frees what it takes.
    fn through_chunks(
        &self,
        saved: Saved,
        d_states: Tensor,
        d_outputs: Tensor,
        d_projected: &Tensor,
        d_rates: Option<&Tensor>,
    ) -> Result<()> {
        let Self { layer, table, mixed, gates, .. } = self;
        let DeltaWeights { a_log, dt_bias, .. } = layer.weights;
        let Saved { updates, states } = &saved;
        // SAFETY: `backward` checked or made each tensor.
        unsafe {
            launch_with_heads!(
                layer,
                "delta_gradient",
                [table.chunk_count, layer.heads.key],
                THREADS,
                [
                    mixed,
                    d_projected,
                    d_rates,
                    states,
                    &d_states,
                    &d_outputs,
                    updates,
                    gates,
                    layer.projected,
                    a_log,
                    dt_bias,
                    &table.chunks
                ]
            )
        }
    }

    /// Writes the gradient of `q`, `k` and `v`, and adds to that of the tails that the pass started from.
    fn through_convolution(&self, d_projected: &Tensor, d_conv: Option<&Tensor>, d_states: States) -> Result<()> {
        let Self { layer, table, mixed: d_mixed, .. } = self;
        let Layer { gpu, heads, projected, weights, pool, index, layers, .. } = *layer;
        let d_before = &gpu.output(&[table.chunk_count, TAIL, heads.conv_width()], F32)?;
        // SAFETY: `backward` checked or made each tensor.
        unsafe {
            launch_with_heads!(
                layer,
                "delta_convolve_backward",
                self.grid(2 * heads.key + heads.value),
                HEAD_THREADS,
                [d_projected, d_before, d_conv, d_mixed, projected, &weights.conv, pool, &table.chunks, index, layers]
            )
        }?;
        if table.junction_count == 0 {
            return Ok(());
        }
        let d_layers = d_states.pool.dim(1)?;
        // SAFETY: the table names only rows and slots that exist, and each as one junction at most.
        unsafe {
            launch_with_heads!(
                layer,
                "delta_join_tails",
                [table.junction_count, heads.conv_width().div_ceil(THREADS)],
                THREADS,
                [d_projected, d_states.pool, d_before, &table.junctions, d_states.layer, d_layers]
            )
        }
    }
}
