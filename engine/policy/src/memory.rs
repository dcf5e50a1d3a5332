//! How much work is done at once: fixed amounts on the CPU, and on a GPU what its free memory allows.

use crate::architecture::Architecture;
use crate::error::{Error, Result};
use crate::policy::Policy;

/// Beyond these, larger passes are no faster.
const CPU_ROWS: usize = 1024;
const GPU_ROWS: usize = 8192;
const CPU_HEAD_ROWS: usize = 96;
const GPU_HEAD_ROWS: usize = 1024;

/// On the CPU the cache takes no more than this, unless a single sequence needs it.
const CPU_CACHE_BYTES: usize = 4 << 30;

const MOST_HALVINGS: u32 = 8;

impl Policy {
    /// The bytes that a GPU can still give us.
    fn gpu_room(&self) -> Result<Option<usize>> {
        let Some(gpu) = &self.gpu else { return Ok(None) };
        let memory = gpu.driver.memory()?;
        let allowed = (memory.total as f64 * gpu.memory_share) as usize;
        Ok(Some(allowed.saturating_sub(memory.used).min(memory.free / 20 * 19)))
    }

    /// `amount`, halved once for each time that memory has run out.
    pub(crate) fn cut(&self, amount: usize) -> usize {
        (amount >> self.halvings).max(1)
    }

    /// How many distinct tokens one training pass takes, unless the user has `chosen`.
    pub fn micro_batch_tokens(&self, chosen: Option<usize>) -> Result<usize> {
        let Architecture { hidden, intermediate, layers, .. } = self.architecture;
        let heads = self.decoder.heads;
        let saved_by_layer = 2 * hidden + 2 * heads.fused_width() + heads.query_width() + 2 * intermediate;
        // The layer at work holds about twice as much again.
        let row_bytes = (layers + 2) * saved_by_layer * self.kernels.activations.size_in_bytes();
        let fitting = self.gpu_room()?.map_or(CPU_ROWS, |room| (room / 4 * 3 / row_bytes).min(GPU_ROWS));
        Ok(self.cut(chosen.unwrap_or(fitting)))
    }

    /// The most rows whose logits exist at one time.
    pub(crate) fn head_rows(&self) -> Result<usize> {
        let row_bytes = self.architecture.vocab * (size_of::<f32>() + self.kernels.activations.size_in_bytes());
        Ok(self.cut(self.gpu_room()?.map_or(CPU_HEAD_ROWS, |room| (room / 8 / row_bytes).clamp(16, GPU_HEAD_ROWS))))
    }

    /// The rest is for the passes that fill the cache.
    pub(crate) fn cache_bytes(&self) -> Result<usize> {
        Ok(self.cut(self.gpu_room()?.map_or(CPU_CACHE_BYTES, |room| room / 4 * 3)))
    }

    /// Does `work`. When memory runs out, clears the gradient and does it again with smaller cuts, which then stay.
    pub fn within_memory<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            match work(self) {
                Err(Error::OutOfMemory) if self.halvings < MOST_HALVINGS => self.halvings += 1,
                outcome => return outcome,
            }
            self.adapters.clear_gradient()?;
            self.warnings.push(format!(
                "the GPU ran out of memory, so the work was done again in parts of 1/{} the size. To avoid that, lower \
                 `gpu_memory_utilization`, `micro_batch_tokens` or `max_concurrent_sequences`",
                1 << self.halvings
            ));
        }
    }

    /// The most bytes that our tensors have held on the GPU.
    pub fn peak_gpu_bytes(&self) -> Result<Option<usize>> {
        Ok(self.gpu.as_ref().map(|gpu| gpu.driver.memory()).transpose()?.map(|memory| memory.peak))
    }
}
