//! The memory that a step will take, worked out before any weight is loaded.

use rollout_kernels::MemoryKind;
use rollout_kernels::gpu::has_tuned_attention;
use rollout_kernels::nf4::BLOCK;
use rollout_kernels::ops::BLOCK_TOKENS;

use super::sizes::{LEAST_DEVICE_BYTES, RowBytes, cache_capacity};
use crate::device::sizes_of;
use crate::error::Result;
use crate::model::activation_cache::CacheLevel;
use crate::model::architecture::Architecture;
use crate::model::decoder::Decoder;
use crate::options::{MemoryBudgets, PolicyOptions};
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
    /// How many sequences decode at one time, if the user has chosen.
    pub max_sequences: Option<usize>,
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
    /// The KV cache with any recurrent states, which is given back before the training passes, and any activations that are cached for those.
    pub sampling: usize,
    pub pass: usize,
    /// What the last two may come to where activations are cached: for shorter sequences, more rounds, or chunks.
    pub work_with_activation_cache: usize,
    /// And with the smallest batches.
    pub minimum_work: usize,
    pub checkpoints: bool,
    /// The sizes that the figures are for: the sequences that decode at one time, and the tokens of a training pass.
    pub sequences: usize,
    pub pass_tokens: usize,
}

impl Workload {
    fn sequence_tokens(&self) -> usize {
        self.prompt_tokens + self.completion_tokens
    }

    /// The distinct tokens of a group, whose prompt counts once.
    fn group_rows(&self) -> usize {
        self.prompt_tokens + self.group_size * self.completion_tokens
    }
}

/// The weights as the kernels read them.
fn weight_bytes(decoder: &Decoder, layout: &Layout, options: &PolicyOptions, has_reference: bool) -> usize {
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
        _ if !has_reference => 0,
        Layout::Full(full) => full.len,
        Layout::Lora(_) | Layout::Frozen => adapters,
    };
    // A GPU has the adapters once more, for decoding.
    let fused = layout.lora().filter(|_| options.gpu.is_some()).map_or(0, |lora| lora.len);
    projection_bytes + (tables + adapters + fused + reference) * bytes
}

/// The scores of a GPU's reference attention, in a pass of so many rows. A tuned kernel stores none.
fn score_bytes(architecture: &Architecture, options: &PolicyOptions, work: &Workload, rows: usize) -> usize {
    // The weights of all rows, and for the longest run of rows the temporaries of their gradient.
    const TEMPORARIES: usize = 4;
    if options.gpu.is_none() || has_tuned_attention(options.precision, sizes_of(architecture, 0)) {
        return 0;
    }
    let context = work.sequence_tokens();
    architecture.attention_heads().query * (rows + TEMPORARIES * rows.min(context)) * context * size_of::<f32>()
}

/// The recurrent states of a training pass, with their gradients. There is one wherever sequences part.
fn pass_state_bytes(decoder: &Decoder, work: &Workload, rows: usize, waiting_rows: usize) -> usize {
    let all_layers = decoder.state_bytes();
    let one_layer = all_layers / decoder.declared.state_layers.max(1);
    let at_work = rows.div_ceil(work.completion_tokens.max(1)).min(work.prompts * work.group_size);
    // A group's forks lie on one path at worst, which also has a state where each micro-batch ends.
    let carried = if waiting_rows == 0 { 0 } else { work.group_size + waiting_rows.div_ceil(rows) };
    2 * (at_work * one_layer + carried * all_layers)
}

impl MemoryEstimate {
    /// The base model's weights alone.
    pub fn frozen_weights(architecture: &Architecture, options: &PolicyOptions) -> usize {
        weight_bytes(&Decoder::new(architecture), &Layout::Frozen, options, false)
    }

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

        let weights = weight_bytes(&decoder, &layout, options, work.has_reference);
        let moment_bytes = if work.moments_in_8bit { 1 } else { size_of::<f32>() };
        let training = layout.len() * 2 * (size_of::<f32>() + moment_bytes);
        let budgets = match capabilities.memory {
            MemoryKind::Host => options.host_budgets,
            MemoryKind::Device => {
                MemoryBudgets::on_device(available_bytes.saturating_sub(weights + training).max(LEAST_DEVICE_BYTES))
            }
        };

        let kv_token_bytes =
            decoder.declared.kv_layers * architecture.attention_heads().key_width() * capabilities.kv_bytes;
        let max_sequences = work.max_sequences.unwrap_or(row_bytes.max_sequences(budgets.generation, capabilities));
        let running = (work.prompts * work.group_size).min(max_sequences);
        let kv_tokens =
            running.div_ceil(work.group_size) * work.prompt_tokens + running * (work.completion_tokens + BLOCK_TOKENS);
        let state_bytes = decoder.state_bytes();
        // The pool has a snapshot's slot for each sequence. A host pays only for those in use, one for each prompt.
        let snapshots = match capabilities.memory {
            MemoryKind::Host => running.div_ceil(work.group_size),
            MemoryKind::Device => running,
        };
        let states = (running + snapshots) * state_bytes;
        let one_sequence = work.sequence_tokens() * kv_token_bytes + state_bytes;
        let kv_cache = (kv_tokens * kv_token_bytes + states).min(budgets.kv_cache).max(one_sequence);
        let mut sampling = kv_cache + row_bytes.decoding(running);

        let batch_rows = work.prompts * work.group_rows();
        let fitting_rows =
            row_bytes.pass_rows(budgets.pass, work.sequence_tokens(), capabilities, options.checkpointing);
        let rows = work.micro_batch_tokens.unwrap_or(fitting_rows).min(batch_rows);
        // Those on the way down the tree wait with their activations, and carry keys and values with their gradient.
        let waiting_rows = work.sequence_tokens().min(batch_rows - rows);
        let carried = waiting_rows * row_bytes.carried + pass_state_bytes(&decoder, work, rows, waiting_rows);
        let checkpoints = row_bytes.checkpoints(rows + waiting_rows, budgets.pass, options.checkpointing);
        let activations = if row_bytes.checkpoints(rows, budgets.pass, options.checkpointing) {
            rows * row_bytes.checkpointed + waiting_rows * row_bytes.checkpoints
        } else if checkpoints {
            budgets.pass + waiting_rows * row_bytes.checkpoints
        } else {
            (rows + waiting_rows) * row_bytes.plain
        };
        let logits = rows.min(capabilities.max_logit_rows) * row_bytes.logits;
        let mut pass = logits + carried + activations + score_bytes(architecture, options, work, rows);

        let cache = cache_capacity(&decoder, &layout, options);
        let pass_from_cache = logits + carried + rows * row_bytes.at_work;
        let decoded_rows = work.prompts * work.group_size * work.completion_tokens;
        let cached =
            |rounds: usize| cache.bytes_for(batch_rows.saturating_mul(rounds), decoded_rows.saturating_mul(rounds));
        let work_with_activation_cache = sampling.max(pass_from_cache) + cached(work.rounds);
        if batch_rows <= cache.max_rows(CacheLevel::Minimal) {
            sampling += cached(1);
            pass = pass_from_cache + cached(1);
        }

        let minimum_work =
            work.sequence_tokens() * (row_bytes.checkpoints + row_bytes.carried).max(kv_token_bytes) + 2 * state_bytes;
        Ok(Self {
            weights,
            training,
            sampling,
            pass,
            work_with_activation_cache,
            minimum_work,
            checkpoints,
            sequences: running,
            pass_tokens: rows,
        })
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
