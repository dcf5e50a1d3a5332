//! Softmax over a row, and the two operations on logits that rest on it.

use candle_core::{Device, Tensor};

use super::Cpu;
use super::simd::{LANES, Lanes, with_lanes};
use super::storage::{Shared, read, row};
use crate::Result;
use crate::ops::{GREEDY_DRAW, LogSoftmax, Sampled, Sampler, SamplingParams, reaching};

/// Weights below this share of the largest count as 0, which keeps slow subnormal numbers out of later matmuls.
pub(super) const NEGLIGIBLE: f32 = 1e-20;

/// What [`exponentiate`] found.
pub(super) struct Exponentials {
    /// The largest value, and the same scaled.
    largest: f32,
    pub max: f32,
    pub sum: f32,
    /// The sum of each exponential times its exponent.
    moment: f32,
}

impl Exponentials {
    pub fn lse_of_row(&self) -> f32 {
        self.max + self.sum.ln()
    }

    fn log_probability(&self, scaled: f32) -> f32 {
        (scaled - self.max) - self.sum.ln()
    }
}

/// Replaces each value by `exp(scale · value - max)`.
#[inline(always)]
pub(super) fn exponentiate<V: Lanes>(values: &mut [f32], scale: f32) -> Exponentials {
    let (whole, tail) = values.as_chunks_mut::<LANES>();
    // So low that it weighs nothing, and finite so that 0 times it is 0.
    let mut padded = [-1e30; LANES];
    padded[..tail.len()].copy_from_slice(tail);
    let mut largest = V::read(&padded);
    for chunk in whole.iter() {
        largest = largest.max(V::read(chunk));
    }
    let largest = largest.to_array().into_iter().fold(f32::MIN, f32::max);
    let max = largest * scale;
    let mut sum = V::splat(0.0);
    let mut moment = V::splat(0.0);
    for chunk in whole.iter_mut().chain([&mut padded]) {
        let exponent = V::read(chunk).mul(V::splat(scale)).sub(V::splat(max));
        let weight = exponent.exp();
        // The sums take the unfiltered weight, so that a NaN shows in them.
        sum = sum.add(weight);
        moment = weight.mul_add(exponent, moment);
        weight.at_least(V::splat(NEGLIGIBLE)).write(chunk);
    }
    tail.copy_from_slice(&padded[..tail.len()]);
    Exponentials { largest, max, sum: sum.sum(), moment: moment.sum() }
}

/// Turns logits into the derivative of the target's log-prob, and returns that log-prob.
#[inline(always)]
fn pick<V: Lanes>(dlogp_dlogits: &mut [f32], target: usize, scale: f32) -> f32 {
    let logit = dlogp_dlogits[target];
    let exponentials = exponentiate::<V>(dlogp_dlogits, scale);
    let factor = -scale / exponentials.sum;
    for derivative in dlogp_dlogits.iter_mut() {
        *derivative *= factor;
    }
    dlogp_dlogits[target] += scale;
    exponentials.log_probability(logit * scale)
}

impl LogSoftmax for Cpu {
    fn target_log_probs(&self, logits: &Tensor, targets: &Tensor, temperature: f32) -> Result<(Tensor, Tensor)> {
        let (rows, vocab) = logits.dims2()?;
        let logits: &[f32] = &read(logits)?;
        let targets: &[u32] = &read(targets)?;
        let mut target_log_probs = vec![0.0; rows];
        let shared = Shared::new(&mut target_log_probs);
        let dlogp_dlogits = self.map_copies(
            [rows, vocab],
            |index| row(logits, vocab, index),
            |index, dlogp_dlogits| {
                // SAFETY: each row has one task.
                let target_log_probs = unsafe { shared.part(index, 1) };
                target_log_probs[0] =
                    with_lanes!(self.isa, pick(dlogp_dlogits, targets[index] as usize, temperature.recip()));
            },
        )?;
        Ok((Tensor::from_vec(target_log_probs, rows, &Device::Cpu)?, dlogp_dlogits))
    }
}

/// The sum of the weights from `cutoff` up.
#[inline(always)]
fn mass<V: Lanes>(weights: &[f32], cutoff: f32) -> f32 {
    let mut sum = V::splat(0.0);
    for chunk in weights.chunks(LANES) {
        sum = sum.add(V::read(chunk).at_least(V::splat(cutoff)));
    }
    sum.sum()
}

/// The least weight that the filters keep, where the largest is 1. Only tokens that may stay are sorted.
#[inline(always)]
fn cutoff<V: Lanes>(weights: &[f32], sampling: &SamplingParams) -> f32 {
    let mut cutoff = 0.0;
    if (1..weights.len()).contains(&sampling.top_k) {
        cutoff = *weights.to_vec().select_nth_unstable_by(sampling.top_k - 1, |a, b| b.total_cmp(a)).1;
    }
    if sampling.top_p < 1.0 {
        let total = mass::<V>(weights, cutoff);
        // All weights below this bound together are less than the share that top-p drops.
        let bound = cutoff.max((1.0 - sampling.top_p) * total / weights.len() as f32).min(1.0);
        let mut candidates: Vec<f32> = weights.iter().copied().filter(|&weight| weight >= bound).collect();
        candidates.sort_unstable_by(|a, b| b.total_cmp(a));
        let last = reaching(candidates.iter().copied(), f64::from(sampling.top_p * total));
        cutoff = candidates.get(last).copied().unwrap_or(cutoff);
    }
    cutoff.max(sampling.min_p)
}

/// For each draw, its token and that token's log-prob, and the entropy.
#[inline(always)]
fn sample<V: Lanes>(
    logits: &[f32],
    draws: &[f32],
    sampling: &SamplingParams,
    weights: &mut Vec<f32>,
) -> Vec<(u32, [f32; 2])> {
    /// The search passes over stretches of this many tokens, then over the tokens of one.
    const STRETCH: usize = 256;
    let is_greedy = |draw: f32| sampling.is_greedy() || draw == GREEDY_DRAW;
    let scale = sampling.logit_scale();
    logits.clone_into(weights);
    let exponentials = exponentiate::<V>(weights, scale);
    let entropy = exponentials.sum.ln() - exponentials.moment / exponentials.sum;
    let mut min_weight = 0.0;
    let mut masses = Vec::new();
    if !draws.iter().copied().all(is_greedy) {
        min_weight = cutoff::<V>(weights, sampling);
        for stretch in weights.chunks(STRETCH) {
            masses.push(mass::<V>(stretch, min_weight));
        }
    }
    let mass_before = |stretch: usize| masses[..stretch].iter().copied().map(f64::from).sum::<f64>();
    let choose = |draw: f32| {
        if is_greedy(draw) {
            return logits.iter().position(|&logit| logit == exponentials.largest).unwrap_or(0);
        }
        let goal = f64::from(draw) * mass_before(masses.len());
        let stretch = reaching(masses.iter().copied(), goal);
        let kept = weights[stretch * STRETCH..].iter().take(STRETCH).map(|&w| if w >= min_weight { w } else { 0.0 });
        stretch * STRETCH + reaching(kept, goal - mass_before(stretch))
    };
    let tokens = draws.iter().copied().map(choose);
    tokens.map(|token| (token as u32, [exponentials.log_probability(logits[token] * scale), entropy])).collect()
}

impl Sampler for Cpu {
    fn sample(&self, logits: &Tensor, draws: &Tensor, sampling: &SamplingParams) -> Result<Sampled> {
        self.sample_many(logits, &vec![1; logits.dim(0)?], draws, sampling)
    }

    fn sample_many(
        &self,
        logits: &Tensor,
        counts: &[usize],
        draws: &Tensor,
        sampling: &SamplingParams,
    ) -> Result<Sampled> {
        let (rows, vocab) = logits.dims2()?;
        let logits: &[f32] = &read(logits)?;
        let draws: &[f32] = &read(draws)?;
        let mut rest = draws;
        let of_row = Vec::from_iter(counts.iter().map_while(|&count| rest.split_off(..count)));
        let sample_row = |weights: &mut Vec<f32>, index: usize| {
            with_lanes!(self.isa, sample(row(logits, vocab, index), of_row[index], sampling, weights))
        };
        let (tokens, statistics): (Vec<u32>, Vec<[f32; 2]>) = self.map(rows, sample_row).into_iter().flatten().unzip();
        Ok(Sampled {
            tokens: Tensor::from_vec(tokens, draws.len(), &Device::Cpu)?,
            statistics: Tensor::from_vec(statistics.into_flattened(), (draws.len(), 2), &Device::Cpu)?,
        })
    }
}
