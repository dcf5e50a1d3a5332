//! The supervised examples of each step.

use crate::config::SftSettings;
use crate::rng::{Purpose, key, shuffled};
use crate::types::Segment;

/// Token ids, with a mask that marks the replies.
pub(crate) type ExampleTokens = Vec<Segment>;

/// An endless sequence, shuffled anew for each pass.
pub(crate) struct Examples {
    /// Never empty.
    pub training: Vec<ExampleTokens>,
    pub held_out: Vec<ExampleTokens>,
    seed: u64,
    batch_size: u64,
}

impl Examples {
    pub fn new(training: Vec<ExampleTokens>, held_out: Vec<ExampleTokens>, sft: &SftSettings, seed: u64) -> Self {
        Self { batch_size: sft.batch_size.min(training.len()) as u64, training, held_out, seed }
    }

    pub fn for_step(&self, step: u64) -> Vec<&ExampleTokens> {
        let count = self.training.len() as u64;
        let at = |position: u64| {
            let order = key(self.seed, Purpose::ExampleOrder, &[position / count]);
            &self.training[shuffled(order, count, position % count) as usize]
        };
        (step * self.batch_size..(step + 1) * self.batch_size).map(at).collect()
    }

    /// The passes that so many steps make.
    pub fn epochs(&self, steps: u64) -> f64 {
        (steps * self.batch_size) as f64 / self.training.len() as f64
    }

    /// In tokens.
    pub fn longest(&self) -> usize {
        self.training.iter().chain(&self.held_out).flatten().map(|segment| segment.ids.len()).max().unwrap_or(0)
    }
}
