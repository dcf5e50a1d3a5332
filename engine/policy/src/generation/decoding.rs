//! A burst of decoding steps. Each step reads the last one's tokens where they lie, so a GPU never waits for the host.

use candle_core::Tensor;
use rollout_kernels::gpu::{DecodeGraph, DecodeInputs};
use rollout_kernels::ops::{BLOCK_TOKENS, Paging, Sampled, Span};
use rollout_kernels::random;

use super::Generator;
use super::scheduler::Batch;
use crate::decoder::Rows;
use crate::error::Result;
use crate::tape::Recording;

/// On a GPU. A sequence that ends in a burst wastes the rest of it.
pub(super) const BURST_STEPS: usize = 8;

impl Generator<'_> {
    /// Samples up to `steps` tokens for each running sequence.
    pub(super) fn decode(&mut self, batch: Batch, steps: usize) -> Result<()> {
        let device = &self.policy.kernels.device;
        let rows = batch.ids.len();
        let mut ids = Tensor::new(batch.ids, device)?;
        let mut tokens = Vec::new();
        let mut statistics = Vec::new();
        for step in 0..steps {
            let moved_on = |span: &Span| Span { cached: span.cached + step, ..span.clone() };
            let paging = Paging::new(batch.spans.iter().map(moved_on).collect());
            let angles = self.policy.network().angles(&paging.positions())?;
            let draws =
                self.scheduler.running.iter().map(|slot| random::uniform(slot.key, (slot.tokens.len() + step) as u32));
            let inputs = DecodeInputs { ids, angles, draws: Tensor::from_iter(draws, device)?, paging };
            let sampled = self.decode_step(&inputs, &batch.owners)?;
            ids = sampled.tokens.clone();
            tokens.push(sampled.tokens);
            statistics.push(sampled.statistics);
        }
        self.computed_tokens += steps * rows;

        let tokens = Tensor::cat(&tokens, 0)?.to_vec1()?;
        let statistics = Tensor::cat(&statistics, 0)?.to_vec2()?;
        for (index, (token, statistics)) in tokens.into_iter().zip(statistics).enumerate() {
            let slot = &mut self.scheduler.running[index % rows];
            if slot.finish_reason.is_none() {
                slot.tokens.push(token);
                slot.log_probs.push(statistics[0]);
                slot.entropies.push(statistics[1]);
                slot.finish_reason = self.options.end_of(slot)?;
            }
        }
        Ok(())
    }

    fn decode_step(&mut self, inputs: &DecodeInputs, owners: &[usize]) -> Result<Sampled> {
        let Self { policy, options, .. } = *self;
        if policy.gpu.as_ref().is_some_and(|gpu| gpu.graph)
            && !self.graph.as_ref().is_some_and(|graph| graph.suits(inputs))
        {
            // The old one's memory goes first.
            self.graph = None;
            let most_blocks = options.max_tokens_per_sequence.div_ceil(BLOCK_TOKENS);
            let step = |inputs: &DecodeInputs| self.sample(inputs, owners);
            self.graph = DecodeGraph::record(&policy.kernels, &self.cache, inputs, most_blocks, step)?;
        }
        self.graph.as_ref().map_or_else(|| self.sample(inputs, owners), |graph| Ok(graph.replay(inputs)?))
    }

    fn sample(&self, inputs: &DecodeInputs, owners: &[usize]) -> Result<Sampled> {
        let kernels = &self.policy.kernels;
        let rows = Rows { ids: inputs.ids.clone(), angles: inputs.angles.clone() };
        let (hidden, recording) = self.pass(&rows, &inputs.paging)?;
        let logits = kernels.linear.logits(&hidden, self.policy.decoder.head())?;
        let with_logits = |recording| Recording { logits: Some(logits.clone()), ..recording };
        self.keep(recording.map(with_logits), &inputs.paging, owners);
        Ok(kernels.sampler.sample(&logits, &inputs.draws, &self.options.sampling)?)
    }
}
