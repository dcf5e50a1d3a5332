//! The memory that a step will take, worked out before any weight is loaded.

use rollout_kernels::ops::BLOCK_TOKENS;

use crate::architecture::Architecture;
use crate::error::Result;
use crate::full::Layout;
use crate::memory::{CPU_CACHE_BYTES, CPU_HEAD_ROWS, CPU_PASS_BYTES, GPU_HEAD_ROWS, RowBytes, TapeSize};
use crate::policy::PolicyOptions;
use crate::tape::Detail;
use crate::trained::Shape;

/// The largest batch of a run.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub prompts: usize,
    pub group_size: usize,
    /// How often a step may sample such a batch.
    pub rounds: usize,
    pub prompt_tokens: usize,
    pub completion_tokens: usize,
    /// How many sequences decode at one time.
    pub max_sequences: usize,
    pub micro_batch_tokens: Option<usize>,
    pub moments_in_8bit: bool,
    pub has_reference: bool,
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct MemoryEstimate {
    /// As the kernels read them, with the reference's.
    pub weights: usize,
    /// The trained parameters, their gradient and the optimiser's moments.
    pub training: usize,
    /// The KV cache, which is given back before the training passes, and any activations that are kept for those.
    pub sampling: usize,
    pub pass: usize,
    /// What the last two may come to where activations are kept: for shorter sequences, more rounds, or waves.
    pub work_with_activation_cache: usize,
    /// And with the smallest cuts.
    pub minimum_work: usize,
    pub checkpoints: bool,
}

impl MemoryEstimate {
    /// On a GPU, `room` is what may be filled, and the cuts follow it.
    pub fn of(architecture: &Architecture, options: &PolicyOptions, work: &Workload, room: usize) -> Result<Self> {
        let &Architecture { vocab, hidden, layers, kv_heads, head_dim, tied_head, .. } = architecture;
        let on_gpu = options.gpu.is_some();
        let weight_bytes = options.precision.dtype().size_in_bytes();
        let element_bytes = if on_gpu { weight_bytes } else { size_of::<f32>() };
        let cached_bytes = options.capabilities().kv_bytes;

        let table = vocab * hidden;
        let shape = Shape::new(architecture, &options.method)?;
        let tables = if tied_head { 1 } else { 2 };
        let projections = Layout::new(architecture).matrices_len - tables * table;
        let in_4bit = options.in_4bit || architecture.stored_in_4bit;
        let base = tables * table * weight_bytes
            + if in_4bit { projections / 2 + projections / 64 * size_of::<f32>() } else { projections * weight_bytes };
        let trained_copy = match &shape {
            Shape::Lora(sites) => sites.prepared_len() * weight_bytes,
            Shape::Full(layout) => layout.len * weight_bytes,
            Shape::Frozen => 0,
        };
        let adapters = if let Shape::Lora(_) = shape { trained_copy } else { 0 };
        let weights = base + adapters + usize::from(work.has_reference) * trained_copy;
        let training = shape.len() * (2 * size_of::<f32>() + if work.moments_in_8bit { 2 } else { 8 });

        let free = room.saturating_sub(weights + training);
        let [cache_budget, pass_budget] = if on_gpu { [free / 4 * 3; 2] } else { [CPU_CACHE_BYTES, CPU_PASS_BYTES] };
        let sequence = work.prompt_tokens + work.completion_tokens;
        let sequences = work.prompts * work.group_size;
        let token_bytes = layers * kv_heads * head_dim * cached_bytes;
        let running = sequences.min(work.max_sequences);
        let cached =
            running.div_ceil(work.group_size) * work.prompt_tokens + running * (work.completion_tokens + BLOCK_TOKENS);
        let logits = |rows: usize| rows * vocab * (size_of::<f32>() + element_bytes);
        let sampling = (cached * token_bytes).min(cache_budget).max(sequence * token_bytes) + logits(running);

        let row_bytes = RowBytes::of(architecture, element_bytes);
        let most_rows = work.micro_batch_tokens.unwrap_or(row_bytes.rows(pass_budget, on_gpu, options.checkpointing));
        let group_rows = work.prompt_tokens + work.group_size * work.completion_tokens;
        // A pass takes whole groups, on the CPU just one, or else whole completions of one.
        let rows = match most_rows / group_rows {
            0 => sequence + most_rows.saturating_sub(sequence) / work.completion_tokens * work.completion_tokens,
            groups => groups.min(if on_gpu { work.prompts } else { 1 }) * group_rows,
        };
        let checkpoints = row_bytes.checkpoints(rows, pass_budget, options.checkpointing);
        let head = logits(rows.min(if on_gpu { GPU_HEAD_ROWS } else { CPU_HEAD_ROWS }));
        let computed = [sampling, head + rows * if checkpoints { row_bytes.checkpointed } else { row_bytes.plain }];
        let tape = TapeSize::of(architecture, &shape, options);
        let all_rows = work.prompts * group_rows;
        let replayed =
            |all_rows: usize| [sampling, head + rows * row_bytes.at_work].map(|rest| rest + tape.bytes(all_rows));
        let work_with_activation_cache = replayed(all_rows.saturating_mul(work.rounds)).into_iter().fold(0, usize::max);
        let [sampling, pass] = if all_rows <= tape.most_rows(Detail::Least) { replayed(all_rows) } else { computed };
        let minimum_work = sequence * row_bytes.checkpointed.max(token_bytes);
        Ok(Self { weights, training, sampling, pass, work_with_activation_cache, minimum_work, checkpoints })
    }

    /// At least [`Self::peak`], which is for replies of full length.
    pub fn upper_bound(&self) -> usize {
        self.peak().max(self.weights + self.training + self.work_with_activation_cache)
    }

    pub fn peak(&self) -> usize {
        self.weights + self.training + self.sampling.max(self.pass)
    }

    pub fn minimum(&self) -> usize {
        self.weights + self.training + self.minimum_work
    }
}
