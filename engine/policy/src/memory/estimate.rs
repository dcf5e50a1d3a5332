//! The memory that a step will take, worked out before any weight is loaded.

use rollout_kernels::MemoryKind;
use rollout_kernels::nf4::BLOCK;
use rollout_kernels::ops::BLOCK_TOKENS;

use super::sizes::{Budgets, RowBytes, cache_capacity};
use crate::error::Result;
use crate::model::activation_cache::CacheLevel;
use crate::model::architecture::Architecture;
use crate::model::decoder::Decoder;
use crate::options::PolicyOptions;
use crate::params::list::Parameter;
use crate::params::trained::Layout;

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
    /// The KV cache, which is given back before the training passes, and any activations that are cached for those.
    pub sampling: usize,
    pub pass: usize,
    /// What the last two may come to where activations are cached: for shorter sequences, more rounds, or chunks.
    pub work_with_activation_cache: usize,
    /// And with the smallest batches.
    pub minimum_work: usize,
    pub checkpoints: bool,
}

impl Workload {
    fn sequence_tokens(&self) -> usize {
        self.prompt_tokens + self.completion_tokens
    }

    /// The distinct tokens of a group, whose prompt counts once.
    fn group_rows(&self) -> usize {
        self.prompt_tokens + self.group_size * self.completion_tokens
    }

    /// A pass of up to `max_rows` takes up to `max_groups` whole groups, or else whole completions of one.
    fn pass_rows(&self, max_rows: usize, max_groups: usize) -> usize {
        match max_rows / self.group_rows() {
            0 => {
                let further_completions = max_rows.saturating_sub(self.sequence_tokens()) / self.completion_tokens;
                self.sequence_tokens() + further_completions * self.completion_tokens
            }
            groups => groups.min(max_groups) * self.group_rows(),
        }
    }
}

/// The weights as the kernels read them.
fn weight_bytes(decoder: &Decoder, layout: &Layout, options: &PolicyOptions, work: &Workload) -> usize {
    let list = &decoder.declared.parameters;
    let bytes = options.precision.dtype().size_in_bytes();
    let tables: usize = list.tables.iter().map(Parameter::len).sum();
    let projections: usize = list.projections().map(|projection| projection.weight.len()).sum();
    let projection_bytes = if options.in_4bit || decoder.architecture.stored_in_4bit {
        projections / 2 + projections / BLOCK * size_of::<f32>()
    } else {
        projections * bytes
    };
    let adapters = layout.lora().map_or(0, |lora| lora.prepared_len());
    // The reference has its own copy of what is trained.
    let reference = match layout {
        _ if !work.has_reference => 0,
        Layout::Full(full) => full.len,
        Layout::Lora(_) | Layout::Frozen => adapters,
    };
    projection_bytes + (tables + adapters + reference) * bytes
}

impl MemoryEstimate {
    /// In a device's memory, `available_bytes` is what may be filled, and the batches follow it.
    pub fn of(
        architecture: &Architecture,
        options: &PolicyOptions,
        work: &Workload,
        available_bytes: usize,
    ) -> Result<Self> {
        let capabilities = options.capabilities();
        let decoder = Decoder::new(architecture);
        let layout = decoder.layout(&options.method)?;
        let row_bytes = RowBytes::of(&decoder, capabilities);

        let weights = weight_bytes(&decoder, &layout, options, work);
        let moment_bytes = if work.moments_in_8bit { 1 } else { size_of::<f32>() };
        let training = layout.len() * 2 * (size_of::<f32>() + moment_bytes);
        let budgets = match capabilities.memory {
            MemoryKind::Host => Budgets::HOST,
            MemoryKind::Device => Budgets::on_device(available_bytes.saturating_sub(weights + training)),
        };

        let kv_token_bytes =
            decoder.declared.kv_layers * architecture.attention_heads().key_width() * capabilities.kv_bytes;
        let running = (work.prompts * work.group_size).min(work.max_sequences);
        let kv_tokens =
            running.div_ceil(work.group_size) * work.prompt_tokens + running * (work.completion_tokens + BLOCK_TOKENS);
        let kv_cache = (kv_tokens * kv_token_bytes).min(budgets.kv_cache).max(work.sequence_tokens() * kv_token_bytes);
        let mut sampling = kv_cache + running * row_bytes.logits;

        let fitting_rows = row_bytes.pass_rows(budgets.pass, capabilities, options.checkpointing);
        // Where results can repeat bit for bit, no pass spans two groups.
        let max_groups = if capabilities.batch_invariant { 1 } else { work.prompts };
        let rows = work.pass_rows(work.micro_batch_tokens.unwrap_or(fitting_rows), max_groups);
        let checkpoints = row_bytes.checkpoints(rows, budgets.pass, options.checkpointing);
        let logits = rows.min(capabilities.max_logit_rows) * row_bytes.logits;
        let mut pass = logits + rows * if checkpoints { row_bytes.checkpointed } else { row_bytes.plain };

        let cache = cache_capacity(&decoder, &layout, options);
        let batch_rows = work.prompts * work.group_rows();
        let pass_from_cache = logits + rows * row_bytes.at_work;
        let work_with_activation_cache =
            sampling.max(pass_from_cache) + cache.bytes_for(batch_rows.saturating_mul(work.rounds));
        if batch_rows <= cache.max_rows(CacheLevel::Minimal) {
            sampling += cache.bytes_for(batch_rows);
            pass = pass_from_cache + cache.bytes_for(batch_rows);
        }

        let minimum_work = work.sequence_tokens() * row_bytes.checkpointed.max(kv_token_bytes);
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
