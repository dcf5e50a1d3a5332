//! Evaluation.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[cfg(feature = "train")]
use super::sampling::SamplingSettings;
use crate::types::JsonObject;

/// The held-out tasks, and how they are sampled and scored.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EvalSettings {
    /// The most tasks to evaluate, before and after training. More narrow the intervals and take longer. 0 is none.
    pub eval_tasks: usize,
    /// A file of held-out tasks, or `hf:OWNER/NAME`.
    pub eval_data: Option<PathBuf>,
    /// The split of an `eval_data` on the hub.
    pub eval_split: String,
    /// Chooses the held-out tasks: from `level` or a column to a value, or a list of values.
    pub eval_filter: JsonObject,
    /// Without `eval_data`, the most of `data` to hold out. Those rows are not trained on.
    pub eval_share: f64,
    /// Also evaluates a greedy completion, which is one more for each task.
    pub eval_greedy: bool,
    /// Sampled completions for each task. An evaluation's time grows in proportion.
    pub num_generations_eval: usize,
    /// The temperature of an evaluation, where 0 is greedy. Unset: as in training.
    pub eval_temperature: Option<f64>,
    /// The `top_p` of an evaluation. Unset: as in training.
    pub eval_top_p: Option<f64>,
    /// The `top_k` of an evaluation. Unset: as in training.
    pub eval_top_k: Option<usize>,
    /// The `min_p` of an evaluation. Unset: as in training.
    pub eval_min_p: Option<f64>,
    /// The metric that decides whether a completion passes, as `PLUGIN/METRIC`. Unset: the reward.
    pub eval_pass_metric: Option<String>,
    /// The least reward, or value of that metric, that passes. Unset: 1 for a metric.
    pub eval_pass_threshold: Option<f64>,
    /// Also evaluates after every so many steps, while training waits. 0 is never.
    pub eval_steps: u64,
}

impl Default for EvalSettings {
    fn default() -> Self {
        Self {
            eval_tasks: 100,
            eval_data: None,
            eval_split: "test".into(),
            eval_filter: JsonObject::new(),
            eval_share: 0.1,
            eval_greedy: true,
            num_generations_eval: 1,
            eval_temperature: None,
            eval_top_p: None,
            eval_top_k: None,
            eval_min_p: None,
            eval_pass_metric: None,
            eval_pass_threshold: None,
            eval_steps: 0,
        }
    }
}

impl EvalSettings {
    /// The training's, with those over them that an evaluation sets. Unlike in training, the temperature may be 0.
    #[cfg(feature = "train")]
    pub(crate) fn sampling(&self, training: &SamplingSettings) -> SamplingSettings {
        SamplingSettings {
            temperature: self.eval_temperature.unwrap_or(training.temperature),
            top_p: self.eval_top_p.unwrap_or(training.top_p),
            top_k: self.eval_top_k.unwrap_or(training.top_k),
            min_p: self.eval_min_p.unwrap_or(training.min_p),
            ..training.clone()
        }
    }
}
