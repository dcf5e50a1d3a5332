//! Batched sampling over a paged KV cache.
//!
//! Equal prefixes are computed and stored once, and a finished sequence gives its slot to the next.
//! A draw depends on its request's key and its position alone, so on the CPU the batch changes no completion.

mod blocks;
mod decoding;
mod scheduler;

use candle_core::Tensor;
use rollout_kernels::gpu::DecodeGraph;
use rollout_kernels::ops::{BLOCK_TOKENS, KvCache, Paging, SamplingParams, Span};

use crate::decoder::Rows;
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::tape::Recording;
use crate::tokenizer::Tokenizer;
use scheduler::{Batch, Scheduler, Slot};

#[derive(Clone, Copy)]
pub struct GenerationOptions<'a> {
    pub sampling: SamplingParams,
    /// Empty: no token ends a completion.
    pub eos: &'a [u32],
    pub stop: Option<StopStrings<'a>>,
    /// How many sequences decode at one time.
    pub max_sequences: usize,
    /// The longest prompt and completion together.
    pub max_tokens_per_sequence: usize,
}

#[derive(Clone, Copy)]
pub struct StopStrings<'a> {
    pub tokenizer: &'a Tokenizer,
    pub strings: &'a [String],
}

impl StopStrings<'_> {
    fn reached(&self, completion: &[u32]) -> Result<bool> {
        let Some(longest) = self.strings.iter().map(String::len).max() else { return Ok(false) };
        // A token holds a byte or more. The extra one takes the space that some decoders drop from the start.
        let tail = self.tokenizer.decode(&completion[completion.len().saturating_sub(longest + 1)..])?;
        Ok(self.strings.iter().any(|string| tail.contains(string)))
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Comes back in the completion.
    pub id: usize,
    pub prompt: Vec<u32>,
    pub max_new_tokens: usize,
    /// From [`crate::random::key`].
    pub key: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    Eos,
    StopString,
    Length,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    pub id: usize,
    /// With the EOS or the stop string that ended it.
    pub tokens: Vec<u32>,
    /// Over the whole vocabulary at the sampling temperature, as the trainer computes them.
    pub log_probs: Vec<f32>,
    pub entropies: Vec<f32>,
    pub finish_reason: FinishReason,
}

/// The size of a batch in which each request gets one completion.
#[derive(Clone, Copy, Debug)]
pub struct BatchSize {
    pub requests: usize,
    /// Of all distinct prompts together.
    pub prompt_tokens: usize,
    /// The most for each request.
    pub completion_tokens: usize,
}

/// Holds the cache, which is given back when this is dropped.
pub struct Generator<'a> {
    policy: &'a Policy,
    options: GenerationOptions<'a>,
    cache: KvCache,
    scheduler: Scheduler,
    graph: Option<DecodeGraph>,
    prefill_rows: usize,
    computed_tokens: usize,
}

impl Policy {
    pub fn generator<'a>(&'a self, options: GenerationOptions<'a>) -> Result<Generator<'a>> {
        self.generator_within(options, self.cache_bytes()?)
    }

    /// With a cache no larger than one batch of single-turn requests needs.
    pub fn generator_for<'a>(&'a self, options: GenerationOptions<'a>, size: BatchSize) -> Result<Generator<'a>> {
        let BatchSize { requests, prompt_tokens, completion_tokens } = size;
        // A sequence has a copy of its prompt's last block, ends within another, and is admitted with a spare one.
        let blocks = prompt_tokens / BLOCK_TOKENS + (requests + 1) * (completion_tokens / BLOCK_TOKENS + 4);
        let bytes =
            blocks.saturating_mul(KvCache::block_bytes(&self.kernels, self.architecture.layers, self.decoder.heads));
        self.generator_within(options, bytes.min(self.cache_bytes()?))
    }

    /// With a cache of at most `cache_bytes`. A small one costs time, and changes only rounding.
    pub fn generator_within<'a>(&'a self, options: GenerationOptions<'a>, cache_bytes: usize) -> Result<Generator<'a>> {
        let layers = self.architecture.layers;
        let heads = self.decoder.heads;
        let max_sequences = self.cut(options.max_sequences);
        let each = options.max_tokens_per_sequence.div_ceil(BLOCK_TOKENS);
        let affordable = cache_bytes / KvCache::block_bytes(&self.kernels, layers, heads);
        // Admission wants a spare block for each sequence, and a retired one may lend its prompt.
        let blocks = (each + 1).saturating_mul(max_sequences.saturating_add(1)).min(affordable).max(each);
        let prefill_rows = self.micro_batch_tokens(None)?;
        let cache = KvCache::new(&self.kernels, blocks, layers, heads)?;
        Ok(Generator {
            policy: self,
            options,
            cache,
            scheduler: Scheduler::new(blocks, max_sequences),
            graph: None,
            prefill_rows,
            computed_tokens: 0,
        })
    }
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
        self.scheduler.submit(request);
        Ok(())
    }

    /// From now on an ended sequence stays in the cache, so that a request that extends it computes only what is new.
    /// It goes when its id is admitted again, when it is forgotten, or when the cache runs short.
    pub fn retain_finished(&mut self) {
        self.scheduler.retains_finished = true;
    }

    /// Gives back the cache of an ended sequence that no request will extend.
    pub fn release(&mut self, id: usize) {
        self.scheduler.forget(id);
    }

    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }

    /// How many tokens have gone through the decoder.
    pub fn computed_tokens(&self) -> usize {
        self.computed_tokens
    }

    /// Fills the free slots, samples for every running sequence, and returns those that ended.
    pub fn step(&mut self) -> Result<Vec<Completion>> {
        let policy = self.policy;
        policy.kernels.run(|| {
            while let Some(batch) = self.scheduler.next_prefill(self.prefill_rows) {
                self.prefill(batch)?;
            }
            let (batch, steps) =
                self.scheduler.next_decode(if policy.gpu.is_some() { decoding::BURST_STEPS } else { 1 });
            if batch.ids.is_empty() { Ok(()) } else { self.decode(batch, steps) }
        })?;
        Ok(self.scheduler.retire().iter().filter_map(completion).collect())
    }

    fn prefill(&mut self, Batch { copies, ids, spans, owners }: Batch) -> Result<()> {
        for (from, to) in copies {
            self.cache.copy_block(from, to)?;
        }
        if !ids.is_empty() {
            self.computed_tokens += ids.len();
            let paging = Paging::new(spans);
            let (_, recording) = self.pass(&self.policy.network().rows(&ids, &paging.positions())?, &paging)?;
            self.keep(recording, &paging, &owners);
        }
        Ok(())
    }

    /// One pass of the decoder: its hidden states, and its activations if the tape has room for them.
    fn pass(&self, rows: &Rows, paging: &Paging) -> Result<(Tensor, Option<Recording>)> {
        let records = self.policy.recorder().admits(rows.ids.elem_count());
        let (hidden, recording) = self.policy.network().hidden_from_cache(rows, (&self.cache, paging), records)?;
        Ok((hidden, records.map(|_| recording)))
    }

    fn keep(&self, recording: Option<Recording>, paging: &Paging, owners: &[usize]) {
        let sequence = |(span, &owner): (&Span, &usize)| {
            (&self.scheduler.running[owner].tokens[..span.cached + span.rows.len()], span.rows.len())
        };
        if let Some(recording) = recording {
            self.policy.recorder().add(recording, paging.spans.iter().zip(owners).map(sequence));
        }
    }
}

impl GenerationOptions<'_> {
    fn end_of(&self, slot: &Slot) -> Result<Option<FinishReason>> {
        let completion = &slot.tokens[slot.prompt_len..];
        Ok(if completion.last().is_some_and(|token| self.eos.contains(token)) {
            Some(FinishReason::Eos)
        } else if self.stop.map_or(Ok(false), |stop| stop.reached(completion))? {
            Some(FinishReason::StopString)
        } else {
            (slot.tokens.len() == slot.max_len).then_some(FinishReason::Length)
        })
    }
}

fn completion(slot: &Slot) -> Option<Completion> {
    let log_probs = slot.log_probs.clone();
    let entropies = slot.entropies.clone();
    Some(Completion {
        id: slot.id,
        tokens: slot.tokens[slot.prompt_len..].to_vec(),
        log_probs,
        entropies,
        finish_reason: slot.finish_reason?,
    })
}
