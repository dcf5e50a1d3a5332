//! Drawing the next token.

use candle_core::Tensor;

use super::{Reference, log_sum_exp};
use crate::Result;

/// The filters apply in transformers' order: temperature, top-k, top-p, min-p. Tokens that tie at a cut all stay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SamplingParams {
    /// 0 takes the likeliest token.
    pub temperature: f32,
    /// 1 is off.
    pub top_p: f32,
    /// 0 is off.
    pub top_k: usize,
    /// 0 is off.
    pub min_p: f32,
}

impl SamplingParams {
    pub(crate) fn is_greedy(&self) -> bool {
        self.temperature == 0.0
    }

    /// What the logits are multiplied by. Greedy decoding reports the model's own distribution.
    pub(crate) fn logit_scale(&self) -> f32 {
        if self.is_greedy() { 1.0 } else { self.temperature.recip() }
    }
}

/// In place of a draw, this takes the likeliest token.
pub const GREEDY_DRAW: f32 = -1.0;

pub struct Sampled {
    /// `[rows]` in u32.
    pub tokens: Tensor,
    /// `[rows, 2]` in f32: the token's log-probability and the entropy, both before any filter but temperature.
    pub statistics: Tensor,
}

pub trait Sampler: Send + Sync {
    /// Each row's f32 draw, in [0, 1), is a place in the cumulative distribution of the kept tokens in order of id.
    fn sample(&self, logits: &Tensor, draws: &Tensor, sampling: &SamplingParams) -> Result<Sampled>;

    /// The same, where each row has as many of the draws as `counts` says. The results have a row for each draw.
    fn sample_many(
        &self,
        logits: &Tensor,
        counts: &[usize],
        draws: &Tensor,
        sampling: &SamplingParams,
    ) -> Result<Sampled> {
        if counts.iter().all(|&count| count == 1) {
            return self.sample(logits, draws, sampling);
        }
        let rows = (0u32..).zip(counts).flat_map(|(row, &count)| std::iter::repeat_n(row, count));
        self.sample(&logits.index_select(&Tensor::from_iter(rows, logits.device())?, 0)?, draws, sampling)
    }
}

fn choose(probabilities: &[f32], draw: f32, sampling: &SamplingParams) -> usize {
    let mut sorted = probabilities.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    if sampling.is_greedy() || draw == GREEDY_DRAW {
        return probabilities.iter().position(|&p| p == sorted[0]).unwrap_or(0);
    }
    let mass_from = |cutoff: f32| probabilities.iter().filter(|&&p| p >= cutoff).map(|&p| f64::from(p)).sum::<f64>();
    let mut cutoff = sampling.top_k.checked_sub(1).and_then(|last| sorted.get(last).copied()).unwrap_or(0.0);
    if sampling.top_p < 1.0 {
        let last = reaching(sorted.iter().copied(), f64::from(sampling.top_p) * mass_from(cutoff));
        cutoff = cutoff.max(sorted[last]);
    }
    cutoff = cutoff.max(sampling.min_p * sorted[0]);
    reaching(probabilities.iter().map(|&p| if p >= cutoff { p } else { 0.0 }), f64::from(draw) * mass_from(cutoff))
}

/// The first positive weight at which the running sum reaches `goal`, or else the last positive one.
pub(crate) fn reaching(weights: impl Iterator<Item = f32>, goal: f64) -> usize {
    let mut sum = 0.0;
    let mut last = 0;
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        sum += f64::from(weight);
        last = index;
        if sum >= goal {
            break;
        }
    }
    last
}

impl Sampler for Reference {
    fn sample(&self, logits: &Tensor, draws: &Tensor, sampling: &SamplingParams) -> Result<Sampled> {
        let scaled = (logits * f64::from(sampling.logit_scale()))?;
        let log_probs = scaled.broadcast_sub(&log_sum_exp(&scaled)?)?;
        let probabilities = log_probs.exp()?;
        let rows = probabilities.to_vec2::<f32>()?.into_iter().zip(draws.to_vec1::<f32>()?);
        let tokens = Tensor::from_iter(rows.map(|(row, draw)| choose(&row, draw, sampling) as u32), &self.device)?;
        let entropy = (probabilities * &log_probs)?.sum_keepdim(1)?.neg()?;
        let statistics = Tensor::cat(&[log_probs.gather(&tokens.unsqueeze(1)?, 1)?, entropy], 1)?.contiguous()?;
        Ok(Sampled { tokens, statistics })
    }
}
