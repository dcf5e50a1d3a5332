//! The objective.

use serde::{Deserialize, Deserializer, Serialize};

#[cfg(feature = "train")]
use super::dataset::TaskFormat;

/// The advantages and the loss.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LossSettings {
    /// How the tokens' losses are clipped and averaged.
    pub loss_type: LossType,
    /// Whose standard deviation divides the advantages.
    #[serde(deserialize_with = "reward_scaling")]
    pub scale_rewards: RewardScaling,
    /// How several rewards become one advantage.
    pub multi_objective_aggregation: Aggregation,
    /// Whether each token has a ratio of its own, or each sequence has one.
    pub importance_sampling_level: RatioLevel,
    /// Ratios are clipped at 1 − this. Clipping needs `num_iterations` above 1.
    pub epsilon: f64,
    /// Ratios are clipped at 1 + this; for cispo it is the cap itself. Unset: `epsilon`, or 5 for cispo.
    pub epsilon_high: Option<f64>,
    /// A cap on the ratio that also holds for negative advantages.
    pub delta: Option<f64>,
    /// The weight of the KL term. Above 0 it costs a forward pass of the reference model, and in full fine-tuning a
    /// copy of the weights.
    pub beta: f64,
    /// Multiplies the KL term by the ratio.
    pub use_bias_correction_kl: bool,
    /// Does not train on completions that reached the length limit. They are still sampled and scored.
    pub mask_truncated_completions: bool,
}

impl Default for LossSettings {
    fn default() -> Self {
        Self {
            loss_type: LossType::Dapo,
            scale_rewards: RewardScaling::Group,
            multi_objective_aggregation: Aggregation::SumThenNormalize,
            importance_sampling_level: RatioLevel::Token,
            epsilon: 0.2,
            epsilon_high: None,
            delta: None,
            beta: 0.0,
            use_bias_correction_kl: true,
            mask_truncated_completions: false,
        }
    }
}

impl LossSettings {
    /// For cispo it is the cap itself, which must be above 1, where ratios start.
    #[cfg(feature = "train")]
    pub(crate) fn epsilon_high(&self, format: TaskFormat) -> f64 {
        let is_cap = self.loss_type == LossType::Cispo && format != TaskFormat::V1;
        self.epsilon_high.unwrap_or(if is_cap { 5.0 } else { self.epsilon })
    }
}

/// TRL's `loss_type`. `docs/reference/losses.md` has the formulas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LossType {
    Grpo,
    Dapo,
    Bnpo,
    DrGrpo,
    Cispo,
}

/// Whose standard deviation divides the advantages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RewardScaling {
    Group,
    Batch,
    None,
}

/// Whether rewards are summed first, or each is standardised within its group first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Aggregation {
    SumThenNormalize,
    NormalizeThenSum,
}

/// What has an importance ratio of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RatioLevel {
    Token,
    Sequence,
}

/// A name, or TRL's older true and false.
fn reward_scaling<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RewardScaling, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "it must be \"group\" (or true), \"batch\", or \"none\" (or false)")]
    enum Given {
        Name(RewardScaling),
        Switch(bool),
    }
    Ok(match Given::deserialize(deserializer)? {
        Given::Name(scaling) => scaling,
        Given::Switch(true) => RewardScaling::Group,
        Given::Switch(false) => RewardScaling::None,
    })
}
