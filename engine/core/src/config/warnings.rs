//! Settings that are valid together, and unlikely to do what was meant.

use super::sections::{Aggregation, LossType, RatioLevel, RewardScaling};
use super::settings::Settings;

impl Settings {
    /// One warning for each.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let cispo = self.loss.loss_type == LossType::Cispo;
        let high = self.loss.epsilon_high(self.dataset.task_format);
        let sets_clipping = self.loss.epsilon_high.is_some() || self.loss.delta.is_some_and(|delta| delta >= 1.0);
        let low_cap = format!(
            "cispo caps each ratio at `epsilon_high` itself, here {high}, and ratios start at 1: every token gets the \
             same weight. Set `epsilon_high` above 1, such as 5"
        );
        let sft_rate = self.sft.as_ref().and_then(|sft| sft.learning_rate).unwrap_or(0.0);
        let is_high_for_grpo = self.training.max_steps > 0 && self.optimizer.learning_rate >= 5e-5;
        let checks = [
            (
                !self.policy.use_peft && (self.optimizer.learning_rate.max(sft_rate) > 1e-4 || is_high_for_grpo),
                "this `learning_rate` suits LoRA, and may wreck a model that is trained in full. Try 1e-6 to 2e-5",
            ),
            (cispo && high < 1.0, low_cap.as_str()),
            (cispo && self.loss.delta.is_some(), "`delta` has no effect with cispo, whose cap is `epsilon_high`"),
            (
                !cispo && self.loss.delta.is_some_and(|delta| delta <= 1.0 + high),
                "`delta` caps the ratio itself, so it should be above 1 + `epsilon_high`. Below 1, it leaves \
                 completions with a positive advantage no gradient",
            ),
            (
                !cispo && sets_clipping && self.training.num_iterations == 1,
                "with `num_iterations = 1` every ratio is 1, so the clipping range never binds",
            ),
            (
                self.loss.importance_sampling_level == RatioLevel::Sequence && self.loss.loss_type != LossType::Grpo,
                "with sequence-level ratios, this `loss_type` weighs each sequence by its length. \
                 For GSPO, set loss_type = \"grpo\"",
            ),
            (
                self.loss.multi_objective_aggregation == Aggregation::NormalizeThenSum
                    && self.loss.scale_rewards != RewardScaling::Group,
                "`scale_rewards` has no effect with multi_objective_aggregation = \"normalize_then_sum\"",
            ),
        ];
        checks.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.to_owned()).collect()
    }
}
