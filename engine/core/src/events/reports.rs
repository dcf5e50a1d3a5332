//! The results of a step and of an evaluation.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::stats::Estimate;
use crate::types::Sample;

/// One finished step.
#[derive(Debug)]
pub struct StepReport {
    /// Counted from 1, through the supervised steps and on.
    pub step: u64,
    /// A supervised step has a `loss` that should fall, a `reward` that is NaN, and no samples.
    pub is_supervised: bool,
    /// The figures of `metrics.jsonl`. NaN stands for its `null`.
    pub metrics: BTreeMap<String, f64>,
    /// The versions that scored it.
    pub(crate) plugins: Vec<PluginRecord>,
    pub(crate) samples: Vec<Sample>,
}

/// One finished evaluation.
#[derive(Debug)]
pub struct EvaluationReport {
    /// How many steps came before it.
    pub step: u64,
    /// Whether these are the completions from before training, scored again because a reward has changed.
    pub rescored: bool,
    pub results: Evaluation,
    pub(crate) samples: EvaluationSamples,
}

/// The mean cross-entropy of the held-out examples' replies, in nats for each token.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct HeldOutLoss {
    /// How many steps came before it.
    pub step: u64,
    /// `None` if it is not finite.
    pub loss: Option<f64>,
}

/// A version of a plugin, as the run folder records it.
pub(crate) struct PluginRecord {
    pub name: String,
    pub sha256: String,
    pub component: Arc<[u8]>,
    pub settings: serde_json::Value,
    /// Whether it is a reward or an environment.
    pub gives_reward: bool,
}

impl std::fmt::Debug for PluginRecord {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}@{}", self.name, self.sha256)
    }
}

/// The results of one evaluation.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// With the evaluation's sampling settings, which are the training's unless set.
    #[serde(flatten)]
    pub sampled: Scores,
    /// With the likeliest token each time, if `eval_greedy` is set.
    pub greedy: Option<Scores>,
}

/// Means over the held-out tasks.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// A failed call counts as its plugin's worst score. `None` if every task was dropped, or no plugin applied.
    pub reward: Option<f64>,
    /// The reward's 95% interval.
    pub reward_interval: Option<[f64; 2]>,
    /// Each plugin's metrics, as `PLUGIN/METRIC`.
    pub metrics: BTreeMap<String, Estimate>,
    /// The reward on the tasks of each level. Tasks need not have one.
    #[serde(default)]
    pub levels: BTreeMap<String, Estimate>,
    /// The chance that one of K completions passes, by K: the powers of two, and the number that was sampled.
    /// Empty unless it is known what passes.
    #[serde(default)]
    pub pass_at_k: BTreeMap<String, Estimate>,
    pub tasks: usize,
    /// Those of them that are in no mean, because they were dropped or no plugin applied.
    #[serde(default)]
    pub left_out: usize,
    /// Completions with no reward of their own, because a plugin failed on them or none applied.
    pub unscored: usize,
}

/// The completions behind an [`Evaluation`].
#[derive(Clone, Debug)]
pub(crate) struct EvaluationSamples {
    pub sampled: Vec<Sample>,
    pub greedy: Vec<Sample>,
}

impl StepReport {
    /// Group by group. Groups that resampling replaced come last, with an advantage of 0.
    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }
}

impl EvaluationReport {
    /// Those drawn with the evaluation's sampling settings, task by task.
    pub fn samples(&self) -> &[Sample] {
        &self.samples.sampled
    }

    /// Empty unless `eval_greedy` is set.
    pub fn greedy_samples(&self) -> &[Sample] {
        &self.samples.greedy
    }
}
