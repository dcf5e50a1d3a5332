//! Seeded numbers. SplitMix64 is a fixed algorithm and the sampling is ours, so no upgrade can change a held-out task.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

pub struct Random(SplitMix64);

impl Random {
    /// A stream that depends on every key, and on their order.
    pub fn new(keys: impl IntoIterator<Item = u64>) -> Self {
        let seed = keys.into_iter().fold(0, |seed, key| SplitMix64::seed_from_u64(seed).next_u64() ^ key);
        Self(SplitMix64::seed_from_u64(seed))
    }

    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// `count` different numbers below `bound`.
    pub fn distinct(&mut self, count: usize, bound: usize) -> Vec<usize> {
        let mut left: Vec<usize> = (0..bound).collect();
        (0..count).map(|_| left.swap_remove(self.below(left.len()))).collect()
    }
}
