//! Steps and batches.

use serde::{Deserialize, Serialize};

/// The length of a run, and the size of a step.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TrainingSettings {
    /// How many batches to sample and learn from. A run's time grows in proportion. With `[sft]` it may be 0.
    pub max_steps: u64,
    /// Passes through the tasks. Where this is set it decides, and a run works out `max_steps` from it.
    pub num_train_epochs: Option<f64>,
    /// Tasks in a step. More give a steadier gradient and a longer step.
    pub prompts_per_step: usize,
    /// Completions for each task, which form its group. More give better advantages and a longer step.
    pub num_generations: usize,
    /// Updates on each batch. Each costs another forward and backward pass, and no sampling.
    pub num_iterations: usize,
    /// Rounds in which a step replaces the groups whose rewards are all equal. Each samples again.
    pub max_resamples: usize,
    /// The supervised steps that come first, once a run has worked them out. They count in its step numbers.
    #[serde(skip)]
    pub(crate) sft_steps: u64,
}

#[cfg(feature = "train")]
impl TrainingSettings {
    pub(crate) fn last_step(&self) -> u64 {
        self.sft_steps.saturating_add(self.max_steps)
    }
}

impl Default for TrainingSettings {
    fn default() -> Self {
        Self {
            max_steps: 32,
            num_train_epochs: None,
            prompts_per_step: 4,
            num_generations: 8,
            num_iterations: 1,
            max_resamples: 0,
            sft_steps: 0,
        }
    }
}
