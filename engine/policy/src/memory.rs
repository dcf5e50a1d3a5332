//! How much work is done at once: fixed amounts on the CPU, and on a GPU what its free memory allows.

use crate::architecture::Architecture;
use crate::decoder::Keep;
use crate::error::{Error, Result};
use crate::policy::{Policy, PolicyOptions};
use crate::tape::Detail;
use crate::trained::Shape;

/// Beyond these, larger passes are no faster.
const CPU_ROWS: usize = 768;
const GPU_ROWS: usize = 8192;
pub(crate) const CPU_HEAD_ROWS: usize = 128;
pub(crate) const GPU_HEAD_ROWS: usize = 1024;

/// On the CPU the cache takes no more than this, unless a single sequence needs it.
pub(crate) const CPU_CACHE_BYTES: usize = 4 << 30;

/// What a pass's activations may take on the CPU. It is fixed, since the cut into passes decides the rounding.
pub(crate) const CPU_PASS_BYTES: usize = 1536 << 20;

/// What generation's activations may take, where they are kept. They stand in for a pass's own.
pub const ACTIVATION_CACHE_BYTES: usize = CPU_PASS_BYTES;

const MOST_HALVINGS: u32 = 8;

/// Gradient checkpointing: a forward pass keeps only each block's input. It costs time, and changes no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpointing {
    /// For each pass that would not fit otherwise.
    Auto,
    On,
    Off,
}

/// From a setting that may be unset.
impl From<Option<bool>> for Checkpointing {
    fn from(setting: Option<bool>) -> Self {
        match setting {
            None => Self::Auto,
            Some(true) => Self::On,
            Some(false) => Self::Off,
        }
    }
}

/// The bytes that one token's activations take at the peak of a training pass.
#[derive(Clone, Copy)]
pub(crate) struct RowBytes {
    pub plain: usize,
    pub checkpointed: usize,
    /// The part of those that belongs to the layer at work.
    pub at_work: usize,
}

/// What one layer keeps of one token, apart from its adapters' values.
fn saved_numbers(architecture: &Architecture) -> usize {
    let &Architecture { hidden, intermediate, heads, kv_heads, head_dim, head_norms, .. } = architecture;
    let fused = (heads + 2 * kv_heads) * head_dim;
    2 * hidden + (1 + usize::from(head_norms)) * fused + heads * head_dim + 2 * intermediate
}

impl RowBytes {
    pub fn of(architecture: &Architecture, element_bytes: usize) -> Self {
        let &Architecture { hidden, layers, .. } = architecture;
        let saved = saved_numbers(architecture);
        // The layer at work holds about one and a half times as much again.
        let at_work = saved * 3 / 2;
        Self {
            plain: (layers * saved + at_work) * element_bytes,
            checkpointed: (layers * hidden + saved + at_work) * element_bytes,
            at_work: (saved + at_work) * element_bytes,
        }
    }

    /// How many rows a pass takes, within `budget` bytes.
    pub fn rows(self, budget: usize, on_gpu: bool, checkpointing: Checkpointing) -> usize {
        let plain = budget / self.plain;
        let checkpointed = budget / self.checkpointed;
        match checkpointing {
            // Smaller passes would compute the shared prompts more often than checkpointing computes everything.
            _ if !on_gpu && (plain >= CPU_ROWS || checkpointing == Checkpointing::Off) => CPU_ROWS,
            Checkpointing::Off => plain.min(GPU_ROWS),
            Checkpointing::Auto if plain >= GPU_ROWS / 4 => plain.min(GPU_ROWS),
            _ => checkpointed.min(GPU_ROWS),
        }
    }

    pub fn checkpoints(self, rows: usize, budget: usize, checkpointing: Checkpointing) -> bool {
        match checkpointing {
            Checkpointing::Auto => rows * self.plain > budget,
            Checkpointing::On => true,
            Checkpointing::Off => false,
        }
    }
}

/// In bytes.
#[derive(Clone, Copy)]
pub(crate) struct TapeSize {
    pub room: usize,
    /// What one token takes, by [`Detail`].
    pub rows: [usize; 3],
}

impl TapeSize {
    pub fn of(architecture: &Architecture, shape: &Shape, options: &PolicyOptions) -> Self {
        let ranks = if let Shape::Lora(sites) = shape { sites.lora.rank * sites.lora.targets.len() } else { 0 };
        // A graph's activations do not outlive its step, and with dropout the training pass has other ones.
        let is_possible = options.gpu.is_none() && options.lora_dropout == 0.0;
        let &Architecture { layers, hidden, intermediate, heads, kv_heads, head_dim, vocab, .. } = architecture;
        let unstowed = hidden + (heads + 2 * kv_heads) * head_dim;
        let stowed_bytes = options.precision.dtype().size_in_bytes();
        let row =
            layers * ((saved_numbers(architecture) - unstowed) * stowed_bytes + (unstowed + ranks) * size_of::<f32>());
        Self {
            room: if is_possible && options.checkpointing != Checkpointing::On {
                options.activation_cache_bytes
            } else {
                0
            },
            rows: [row - layers * 2 * intermediate * stowed_bytes, row, row + vocab * size_of::<f32>()],
        }
    }

    pub fn most_rows(self, detail: Detail) -> usize {
        self.room / self.rows[detail as usize]
    }

    /// The most that this many tokens take, or fewer.
    pub fn bytes(self, rows: usize) -> usize {
        rows.saturating_mul(self.rows[Detail::Logits as usize]).min(self.room)
    }
}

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
        let (row_bytes, budget) = self.pass_bytes()?;
        Ok(self.cut(chosen.unwrap_or(row_bytes.rows(budget, self.gpu.is_some(), self.checkpointing))))
    }

    /// A row's share, and the budget.
    fn pass_bytes(&self) -> Result<(RowBytes, usize)> {
        let budget = self.gpu_room()?.map_or(CPU_PASS_BYTES, |room| room / 4 * 3);
        Ok((RowBytes::of(&self.architecture, self.kernels.activations.size_in_bytes()), budget))
    }

    /// Checkpointing costs time, and changes no result.
    pub(crate) fn what_to_keep(&self, rows: usize) -> Result<Keep> {
        let (row_bytes, budget) = self.pass_bytes()?;
        Ok(if row_bytes.checkpoints(rows, self.cut(budget), self.checkpointing) { Keep::Inputs } else { Keep::All })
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
    pub fn retry_on_oom<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            match work(self) {
                Err(Error::OutOfMemory) if self.halvings < MOST_HALVINGS => self.halvings += 1,
                outcome => return outcome,
            }
            self.trained.clear_gradient()?;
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
