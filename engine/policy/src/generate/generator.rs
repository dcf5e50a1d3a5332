//! The loop of generation: [`Generator::add_request`], and then [`Generator::step`] until it is idle.

use std::mem::take;

use candle_core::Tensor;
use rollout_kernels::gpu::{DecodeGraph, DecodeInputs};
use rollout_kernels::ops::{BLOCK_TOKENS, DeltaHeads, KvCache, Paging, Sampled, Span, States};

use super::branch::{Branch, Continuation, Member};
use super::cache::{CacheAllocator, Copies};
use super::request::{BatchSize, Completion, GenerationOptions, Request};
use super::scheduler::{Batch, Scheduler};
use crate::error::{Error, Result};
use crate::model::activation_cache::{CachedPass, Extension};
use crate::model::activations::{Activations, Save};
use crate::model::decoder::{DecoderOutput, Rows};
use crate::model::layers::Sequences;
use crate::policy::Policy;

/// Holds the KV cache, which is given back when this is dropped.
pub struct Generator<'a> {
    policy: &'a Policy,
    options: GenerationOptions<'a>,
    cache: KvCache,
    /// The pool of recurrent states, if the model has any.
    states: Option<Tensor>,
    max_live_sequences: Option<usize>,
    scheduler: Scheduler,
    graph: Option<DecodeGraph>,
    /// False once a capture has failed.
    uses_graphs: bool,
    prefill_rows: usize,
    computed_tokens: usize,
}

impl Generator<'_> {
    pub fn add_request(&mut self, request: Request) -> Result<()> {
        let prompt = request.prompt.len();
        let new = request.max_new_tokens;
        let limit = self.options.max_tokens_per_sequence;
        if prompt == 0 || new == 0 || prompt.saturating_add(new) > limit {
            return Err(Error::Input(format!(
                "a prompt of {prompt} tokens and a completion of {new} must each have one or more, and together at most {limit}"
            )));
        }
        self.policy.check_tokens(&request.prompt)?;
        self.scheduler.add_request(request);
        Ok(())
    }

    /// Admits waiting requests, samples for every running sequence, and returns those that finished.
    pub fn step(&mut self) -> Result<Vec<Completion>> {
        let kernels = &self.policy.kernels;
        kernels.run(|| {
            while let Some(batch) = self.scheduler.next_prefill(self.prefill_rows) {
                self.prefill(batch)?;
            }
            let (batch, steps) = self.scheduler.next_decode(kernels.capabilities.decode_steps);
            if batch.ids.is_empty() { Ok(Vec::new()) } else { self.decode(batch, steps) }
        })
    }

    /// From now on a finished sequence stays in the cache, so that a request that extends it computes only what is new.
    /// It goes when its id is admitted again, when it is released, or when the cache runs short.
    pub fn retain_finished(&mut self) {
        self.scheduler.retains_finished = true;
    }

    /// Gives back the cache of a finished sequence that no request will extend.
    pub fn release(&mut self, id: usize) {
        self.scheduler.release(id);
    }

    /// How many sequences, running or retained, can all keep their recurrent state, if the model has one. With more,
    /// they take each other's, and later turns are computed from the start.
    pub fn max_live_sequences(&self) -> Option<usize> {
        self.max_live_sequences
    }

    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }

    /// How many tokens have gone through the decoder.
    pub fn computed_tokens(&self) -> usize {
        self.computed_tokens
    }

    /// Puts prompts in the KV cache, all but their last tokens, which decoding reads.
    fn prefill(&mut self, batch: Batch) -> Result<()> {
        self.copy(&batch.copies)?;
        if batch.ids.is_empty() {
            return Ok(());
        }
        self.computed_tokens += batch.ids.len();
        let paging = Paging::new(batch.spans);
        let rows = self.policy.decoder.rows(&self.policy.kernels, &batch.ids, &paging.positions())?;
        let output = self.forward(&rows, &paging)?;
        self.cache_activations(output.activations, None, &paging, &batch.owners);
        self.copy_states(&batch.snapshots)
    }

    fn copy(&self, copies: &Copies) -> Result<()> {
        for &(from, to) in &copies.blocks {
            self.policy.kernels.paged_attention.copy_block(&self.cache, from, to)?;
        }
        self.copy_states(&copies.states)
    }

    fn copy_states(&self, copies: &[(u32, u32)]) -> Result<()> {
        let Some(pool) = &self.states else { return Ok(()) };
        Ok(copies.iter().try_for_each(|&(from, to)| self.policy.kernels.delta_net.copy_state(pool, from, to))?)
    }

    /// Samples up to `steps` tokens for each running sequence, and returns those that finished. Each step reads the
    /// last one's tokens where they lie, so a device never waits for the host.
    fn decode(&mut self, batch: Batch, steps: usize) -> Result<Vec<Completion>> {
        self.copy(&batch.copies)?;
        let device = &self.policy.kernels.device;
        self.computed_tokens += steps * batch.ids.len();
        let mut ids = Tensor::new(batch.ids, device)?;
        let mut tokens = Vec::new();
        let mut statistics = Vec::new();
        for step in 0..steps {
            let moved_on = |span: &Span| Span { cached: span.cached + step, ..span.clone() };
            let paging = Paging::new(batch.spans.iter().map(moved_on).collect());
            let angles = self.policy.decoder.angles(&self.policy.kernels, &paging.positions())?;
            let draws = self.scheduler.running.iter().flat_map(|branch| {
                branch.members.iter().map(move |member| member.draws.at(branch.tokens.len() + step))
            });
            let draws = Tensor::from_iter(draws, device)?;
            let sampled = self.decode_step(&DecodeInputs { ids, angles, draws, paging }, &batch.owners)?;
            ids = sampled.tokens.clone();
            tokens.push(sampled.tokens);
            statistics.push(sampled.statistics);
        }

        let tokens = Tensor::cat(&tokens, 0)?.to_vec1()?;
        let statistics = Tensor::cat(&statistics, 0)?.to_vec2()?;
        let sequences = tokens.len() / steps;
        let mut own_samples = (0..sequences).map(|first| tokens.iter().zip(&statistics).skip(first).step_by(sequences));
        let mut completions = Vec::new();
        for mut branch in take(&mut self.scheduler.running) {
            let members = take(&mut branch.members).into_iter().zip(&mut own_samples);
            let continuations = members.map(|(member, samples)| self.advance(&mut branch, member, samples));
            let continuations = continuations.collect::<Result<_>>()?;
            completions.extend(self.scheduler.part(branch, continuations));
        }
        Ok(completions)
    }

    /// Gives a member its tokens, each with its log-prob and entropy, up to one that ends it.
    fn advance<'s>(
        &self,
        branch: &mut Branch,
        mut member: Member,
        samples: impl Iterator<Item = (&'s u32, &'s Vec<f32>)>,
    ) -> Result<Continuation> {
        let common = branch.tokens.len();
        let max_tokens = member.max_len - member.prompt_len;
        let mut finish_reason = None;
        for (&token, statistics) in samples {
            branch.tokens.push(token);
            member.log_probs.push(statistics[0]);
            member.entropies.push(statistics[1]);
            finish_reason = self.options.finish_reason(&branch.tokens[member.prompt_len..], max_tokens)?;
            if finish_reason.is_some() {
                break;
            }
        }
        Ok(Continuation { member, new_tokens: branch.tokens.split_off(common), finish_reason })
    }

    /// The next token of each sequence, by the replay of a captured graph where that is possible.
    fn decode_step(&mut self, inputs: &DecodeInputs, owners: &[usize]) -> Result<Sampled> {
        let sampler = &self.policy.kernels.sampler;
        let sampling = self.options.sampling;
        if self.uses_graphs && !self.graph.as_ref().is_some_and(|graph| graph.suits(inputs)) {
            // The old one's memory goes first.
            self.graph = None;
            let max_blocks = self.options.max_tokens_per_sequence.div_ceil(BLOCK_TOKENS);
            let step = |inputs: &DecodeInputs| -> Result<Sampled> {
                let (logits, _) = self.logits(inputs)?;
                Ok(sampler.sample(&logits, &inputs.draws, &sampling)?)
            };
            match DecodeGraph::record(&self.policy.kernels, &self.cache, inputs, max_blocks, step) {
                Ok(graph) => self.graph = graph,
                // Another library in the process can spoil a capture. A fault of the step itself comes up again below.
                Err(Error::Kernel(error)) => {
                    self.uses_graphs = false;
                    self.policy.warn(format!("a batch was decoded without a CUDA graph, which is slower: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(graph) = &self.graph {
            return Ok(graph.replay(inputs)?);
        }
        let (logits, activations) = self.logits(inputs)?;
        self.cache_activations(activations, Some(&logits), &inputs.paging, owners);
        let counts = Vec::from_iter(self.scheduler.running.iter().map(|branch| branch.members.len()));
        Ok(sampler.sample_many(&logits, &counts, &inputs.draws, &sampling)?)
    }

    fn logits(&self, inputs: &DecodeInputs) -> Result<(Tensor, Activations)> {
        let context = self.policy.context();
        let rows = Rows { ids: inputs.ids.clone(), angles: inputs.angles.clone() };
        let DecoderOutput { hidden, activations } = self.forward(&rows, &inputs.paging)?;
        Ok((context.kernels.linear.logits(&hidden, self.policy.decoder.head(context.weights))?, activations))
    }

    /// One pass of the decoder. It saves its activations if the activation cache has room for them.
    fn forward(&self, rows: &Rows, paging: &Paging) -> Result<DecoderOutput> {
        let save = self.policy.activation_cache().admit(rows.ids.elem_count()).map_or(Save::Nothing, Save::ForCache);
        let sequences = Sequences::Paged { cache: &self.cache, states: self.states.as_ref(), paging };
        self.policy.decoder.forward(self.policy.context(), rows, sequences, save)
    }

    fn cache_activations(
        &mut self,
        activations: Activations,
        logits: Option<&Tensor>,
        paging: &Paging,
        owners: &[usize],
    ) {
        if activations.save == Save::Nothing {
            return;
        }
        let running = self.scheduler.running.iter_mut().enumerate();
        let branches = running.filter(|(index, _)| owners.binary_search(index).is_ok());
        let extensions = branches.zip(&paging.spans).map(|((_, branch), span)| Extension {
            tokens: &branch.tokens[..span.cached + span.rows.len()],
            rows: span.rows.len(),
            last: &mut branch.last_activation,
        });
        let pass = CachedPass { activations: activations.into_tensors(), logits: logits.cloned() };
        self.policy.activation_cache().add(pass, extensions);
    }
}

/// How many blocks of keys and values a cache has, and how many recurrent states.
struct CacheSize {
    blocks: usize,
    states: usize,
}

impl Policy {
    pub fn generator<'a>(&'a self, options: GenerationOptions<'a>) -> Result<Generator<'a>> {
        self.generator_within(options, self.limits.kv_cache_bytes()?)
    }

    /// With a cache no larger than one batch of single-turn requests needs.
    pub fn generator_for<'a>(&'a self, options: GenerationOptions<'a>, size: BatchSize) -> Result<Generator<'a>> {
        let BatchSize { requests, prompt_tokens, completion_tokens } = size;
        // A sequence has a copy of its prompt's last block, ends within another, and is admitted with a spare one.
        let blocks = prompt_tokens / BLOCK_TOKENS + (requests + 1) * (completion_tokens / BLOCK_TOKENS + 4);
        // Each may need a snapshot of its prompt beside its own state.
        let wanted = CacheSize { blocks, states: requests.saturating_mul(2).max(1) };
        self.generator_of(options, wanted, self.limits.kv_cache_bytes()?)
    }

    /// With a cache of at most `cache_bytes`. A small one costs time. On a CPU it changes no bit.
    pub fn generator_within<'a>(&'a self, options: GenerationOptions<'a>, cache_bytes: usize) -> Result<Generator<'a>> {
        self.generator_of(options, CacheSize { blocks: usize::MAX, states: usize::MAX }, cache_bytes)
    }

    fn generator_of<'a>(
        &'a self,
        options: GenerationOptions<'a>,
        most: CacheSize,
        cache_bytes: usize,
    ) -> Result<Generator<'a>> {
        let max_sequences = self.limits.reduced(options.max_sequences);
        let sequence_blocks = options.max_tokens_per_sequence.div_ceil(BLOCK_TOKENS);
        // Admission wants a spare block for each sequence, and a retired one may lend its prompt.
        let wanted_blocks = (sequence_blocks + 1).saturating_mul(max_sequences.saturating_add(1)).min(most.blocks);
        // As many sequences again may wait for their next turn.
        let wanted_states = max_sequences.saturating_add(1).saturating_mul(2).min(most.states);
        let state_bytes = self.decoder.state_bytes();
        // Where both do not fit, each gets half.
        let for_states =
            cache_bytes.saturating_sub(wanted_blocks.saturating_mul(self.kv_block_bytes())).max(cache_bytes / 2);
        let slots = for_states.checked_div(state_bytes).map(|fitting| fitting.clamp(1, wanted_states));
        // The rest are for snapshots, and for the copy with which a later turn starts.
        let max_live_sequences = slots.map(|slots| (slots - slots.div_ceil(8)).max(1));
        let max_sequences = max_sequences.min(max_live_sequences.unwrap_or(usize::MAX));
        let for_blocks = cache_bytes.saturating_sub(slots.unwrap_or(0) * state_bytes);
        let blocks = wanted_blocks.min(for_blocks / self.kv_block_bytes()).max(sequence_blocks);
        // Before the cache takes its memory.
        let prefill_rows = self.limits.prefill_rows()?;
        // Sequences can part only where the host sees their tokens. A device that runs ahead keeps a row for each.
        let max_members = if self.kernels.capabilities.decode_steps == 1 { usize::MAX } else { 1 };
        let heads = self.decoder.architecture.attention_heads();
        let new_pool = |(heads, slots): (DeltaHeads, usize)| {
            States::new_pool(slots, self.decoder.declared.state_layers, heads.state_len(), &self.kernels.device)
        };
        Ok(Generator {
            policy: self,
            options,
            cache: KvCache::new(&self.kernels, blocks, self.kv_layers(), heads)?,
            states: self.decoder.architecture.delta_heads().zip(slots).map(new_pool).transpose()?,
            max_live_sequences,
            scheduler: Scheduler::new(CacheAllocator::new(blocks, slots), max_sequences, max_members),
            graph: None,
            uses_graphs: self.uses_graphs,
            prefill_rows,
            computed_tokens: 0,
        })
    }

    fn kv_block_bytes(&self) -> usize {
        let heads = self.decoder.architecture.attention_heads();
        KvCache::block_bytes(&self.kernels, self.kv_layers(), heads)
    }

    /// Blocks are counted even in a model that has no use for them.
    fn kv_layers(&self) -> usize {
        self.decoder.declared.kv_layers.max(1)
    }
}
