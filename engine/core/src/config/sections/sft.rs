//! Supervised training.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The table `[sft]`: supervised steps, which come before GRPO's.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SftSettings {
    /// A file of examples, or `hf:OWNER/NAME`. Its tokens are held in memory. Unset: the plugins' demonstrations.
    pub data: Option<PathBuf>,
    /// The subset of a data set on the hub. Unset: its default one.
    pub data_subset: Option<String>,
    /// The split of a data set on the hub to train on.
    pub data_split: String,
    /// The column that holds the reply to a row's prompt. Dots reach into a nested one.
    pub completion_column: String,
    /// The most tokens in an example. `long_prompts` decides on a longer one. Unset: the model's context.
    pub max_length: Option<usize>,
    /// How many updates to make. 0 is no supervised training. Unset: as `num_train_epochs` says.
    pub steps: Option<u64>,
    /// Passes through the examples. Unset: one through `data`, or 64 steps of demonstrations.
    pub num_train_epochs: Option<f64>,
    /// Examples in a step. More give a steadier gradient and a longer step, and take no more memory.
    pub batch_size: usize,
    /// The peak rate. Unset: the `learning_rate` outside this table.
    pub learning_rate: Option<f64>,
    /// The least reward of a demonstration that is trained on. Unset: halfway from the worst reward to the best.
    pub min_reward: Option<f64>,
    /// A file of examples for the held-out loss, or `hf:OWNER/NAME`. Unset: up to `eval_share` of the examples.
    pub eval_data: Option<PathBuf>,
    /// The most examples in the held-out loss. Unset: `eval_tasks`.
    pub eval_examples: Option<usize>,
}

impl Default for SftSettings {
    fn default() -> Self {
        Self {
            data: None,
            data_subset: None,
            data_split: "train".into(),
            completion_column: "completion".into(),
            max_length: None,
            steps: None,
            num_train_epochs: None,
            batch_size: 8,
            learning_rate: None,
            min_reward: None,
            eval_data: None,
            eval_examples: None,
        }
    }
}
