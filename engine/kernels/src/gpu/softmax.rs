//! Log-probs and sampling.

use candle_core::DType::{F32, U32};
use candle_core::Tensor;

use super::{Gpu, expect, threads_for};
use crate::Result;
use crate::ops::{LogSoftmax, Sampled, Sampler, SamplingParams};

impl LogSoftmax for Gpu {
    fn target_log_probs(&self, logits: &Tensor, targets: &Tensor, temperature: f32) -> Result<(Tensor, Tensor)> {
        let (rows, vocab) = logits.dims2()?;
        expect([logits], &[rows, vocab], F32)?;
        expect([targets], &[rows], U32)?;
        let target_log_probs = self.output(&[rows], F32)?;
        let dlogp_dlogits = self.activation(rows, vocab)?;
        let threads = threads_for(vocab / 8);
        let scale = temperature.recip();
        // SAFETY: the shapes were checked above, and the policy checks every target against the vocabulary.
        unsafe {
            launch!(
                self,
                "pick_log_probs",
                [rows, 1],
                threads,
                [&target_log_probs, &dlogp_dlogits, logits, targets, vocab, scale]
            )
        }?;
        Ok((target_log_probs, dlogp_dlogits))
    }
}

impl Sampler for Gpu {
    fn sample(&self, logits: &Tensor, draws: &Tensor, sampling: &SamplingParams) -> Result<Sampled> {
        let (rows, vocab) = logits.dims2()?;
        expect([logits], &[rows, vocab], F32)?;
        expect([draws], &[rows], F32)?;
        let tokens = self.output(&[rows], U32)?;
        let statistics = self.output(&[rows, 2], F32)?;
        let (draws, top_k, top_p, min_p) = match *sampling {
            _ if sampling.is_greedy() => (None, 0, 1.0, 0.0),
            SamplingParams { top_k, top_p, min_p, .. } => {
                (Some(draws), if top_k < vocab { top_k } else { 0 }, top_p, min_p)
            }
        };
        let threads = threads_for(vocab / 8);
        let scale = sampling.logit_scale();
        // SAFETY: the shapes were checked above.
        unsafe {
            launch!(
                self,
                "sample",
                [rows, 1],
                threads,
                [&tokens, &statistics, logits, draws, vocab, scale, top_k, top_p, min_p]
            )
        }?;
        Ok(Sampled { tokens, statistics })
    }
}
