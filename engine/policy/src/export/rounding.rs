//! Rounds trained weights without losing the update.
//!
//! An update is mostly far smaller than the gap between two bf16 numbers, so the nearest one is the weight that
//! training started from. Stochastic rounding takes the other neighbour just often enough to be right on average.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Add;

use rayon::prelude::*;
use rollout_kernels::{Precision, random};

/// So many weights are rounded together, whatever the number of threads.
const BLOCK: usize = 1 << 18;
/// How far from the whole of its update a block may end.
const TOLERANCE: f64 = 0.005;
/// A bf16 is an f32 whose bits are a multiple of this.
const BF16_STEP: u32 = 1 << 16;

/// How much of an update is left: the change in the weights, projected on the update.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetainedUpdate {
    update_squared: f64,
    as_written: f64,
    in_bf16: f64,
}

impl RetainedUpdate {
    /// Whether there was no update to keep.
    pub fn is_empty(&self) -> bool {
        self.update_squared == 0.0
    }

    /// 1 if the exported weights hold all of it. NaN if it [is empty](Self::is_empty).
    pub fn share(&self) -> f64 {
        self.as_written / self.update_squared
    }

    /// When both the result and its base are loaded in bf16.
    pub fn share_in_bf16(&self) -> f64 {
        self.in_bf16 / self.update_squared
    }
}

impl Add for RetainedUpdate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            update_squared: self.update_squared + other.update_squared,
            as_written: self.as_written + other.as_written,
            in_bf16: self.in_bf16 + other.in_bf16,
        }
    }
}

/// Takes `weights` from where training started to numbers of `precision` at where it ended, which `end` gives from a
/// weight's index and start. In f64, since f32 too would lose a small enough update.
pub(super) fn round(
    weights: &mut [f32],
    end: impl Fn(usize, f64) -> f64 + Sync,
    precision: Precision,
) -> RetainedUpdate {
    let round_block = |(block, weights): (usize, &mut [f32])| {
        let starts = weights.to_vec();
        let ends: Vec<f64> = starts.iter().zip(block * BLOCK..).map(|(&start, at)| end(at, start.into())).collect();
        match precision {
            Precision::F32 => weights.iter_mut().zip(&ends).for_each(|(weight, &end)| *weight = end as f32),
            Precision::Bf16 => round_stochastically(weights, &ends),
        }
        measure(&starts, &ends, weights, precision)
    };
    // Added up in order, so that the figure repeats.
    let blocks: Vec<RetainedUpdate> = weights.par_chunks_mut(BLOCK).enumerate().map(round_block).collect();
    blocks.into_iter().fold(RetainedUpdate::default(), Add::add)
}

/// The neighbour that a weight's draw did not choose.
struct Alternative {
    index: usize,
    value: f32,
    /// What taking it adds to the product of the change and the update.
    effect: f64,
    /// By how much the draw missed it.
    margin: f32,
}

fn round_stochastically(weights: &mut [f32], ends: &[f64]) {
    // Seeded by the base, so that an export repeats, and one that was trained further gets other draws.
    let key = random::key(&[weights.iter().map(|weight| u64::from(weight.to_bits())).sum()]);
    let mut alternatives = Vec::with_capacity(weights.len());
    let mut update_squared = 0.0;
    let mut excess = 0.0;
    for (index, (weight, &end)) in weights.iter_mut().zip(ends).enumerate() {
        let update = end - f64::from(*weight);
        let [inner, outer] = neighbours(end);
        update_squared += update * update;
        if update == 0.0 || end == f64::from(inner) {
            *weight = nearest_bf16(end as f32);
            continue;
        }
        let chance = ((end - f64::from(inner)) / f64::from(outer - inner)) as f32;
        let draw = random::uniform(key, index as u32);
        let [chosen, value] = if draw < chance { [outer, inner] } else { [inner, outer] };
        *weight = chosen;
        excess += (f64::from(chosen) - end) * update;
        let effect = f64::from(value - chosen) * update;
        alternatives.push(Alternative { index, value, effect, margin: (draw - chance).abs() });
    }
    balance(weights, &alternatives, excess, TOLERANCE * update_squared);
}

/// Where few weights move, chance keeps well more or less than the update. Reverses the closest draws until it does
/// not.
fn balance(weights: &mut [f32], alternatives: &[Alternative], mut excess: f64, allowed: f64) {
    // Down first, since one large weight's step may be all of the excess, and small ones can then make up for it.
    if excess > allowed {
        for alternative in closest_first(alternatives, |effect| effect < 0.0) {
            weights[alternative.index] = alternative.value;
            excess += alternative.effect;
            if excess <= allowed {
                break;
            }
        }
    }
    if excess < -allowed {
        for alternative in closest_first(alternatives, |effect| effect > 0.0) {
            if excess + alternative.effect <= allowed {
                weights[alternative.index] = alternative.value;
                excess += alternative.effect;
            }
            if excess >= -allowed {
                break;
            }
        }
    }
}

/// From a heap, since only the first few are needed.
fn closest_first(alternatives: &[Alternative], helps: fn(f64) -> bool) -> impl Iterator<Item = &Alternative> {
    let helpful = alternatives.iter().enumerate().filter(|(_, alternative)| helps(alternative.effect));
    // Floats that are not negative have the order of their bits.
    let mut heap = BinaryHeap::from_iter(helpful.map(|(at, alternative)| Reverse((alternative.margin.to_bits(), at))));
    std::iter::from_fn(move || heap.pop().map(|Reverse((_, at))| &alternatives[at]))
}

fn measure(starts: &[f32], ends: &[f64], written: &[f32], precision: Precision) -> RetainedUpdate {
    let of_one = |((&start, &end), &written): ((&f32, &f64), &f32)| {
        let update = end - f64::from(start);
        let change = f64::from(written) - f64::from(start);
        let change_in_bf16 = match precision {
            Precision::F32 => f64::from(nearest_bf16(written) - nearest_bf16(start)),
            Precision::Bf16 => change,
        };
        RetainedUpdate {
            update_squared: update * update,
            as_written: change * update,
            in_bf16: change_in_bf16 * update,
        }
    };
    starts.iter().zip(ends).zip(written).map(of_one).fold(RetainedUpdate::default(), Add::add)
}

/// The bf16 numbers around `value`: towards zero, which may be `value` itself, and away from it.
fn neighbours(value: f64) -> [f32; 2] {
    let narrow = value as f32;
    let magnitude_grew = f64::from(narrow).abs() > value.abs();
    let inner = (narrow.to_bits() - u32::from(magnitude_grew)) / BF16_STEP * BF16_STEP;
    [inner, inner.wrapping_add(BF16_STEP)].map(f32::from_bits)
}

/// Ties go to the even one, as in PyTorch.
fn nearest_bf16(value: f32) -> f32 {
    let bits = value.to_bits();
    let is_odd = bits / BF16_STEP % 2;
    f32::from_bits(bits.saturating_add(BF16_STEP / 2 - 1 + is_odd) / BF16_STEP * BF16_STEP)
}
