//! The loss of each variant, and its derivative with respect to each token's log-prob.
//!
//! With the ratio `r = exp(current - old)` and the advantage `A`, a token's loss is
//!
//! - `-min(r A, clip(r, 1 - epsilon, 1 + epsilon_high) A)`, as in PPO and GRPO (Shao et al. 2024, arXiv:2402.03300);
//! - or `-min(r, epsilon_high) A current` with that factor held constant, for CISPO (MiniMax 2025, arXiv:2506.13585);
//! - plus `beta (exp(d) - d - 1)` with `d = reference - current`, which estimates the KL divergence.
//!
//! With sequence-level ratios, `r` is the geometric mean over the trajectory: GSPO (Zheng et al. 2025,
//! arXiv:2507.18071). A step's loss is the sum over its tokens, over one [divisor](Objective::divisor). So no cut into
//! chunks, ranks or micro-batches changes more than its rounding.

use super::batch::TrainBatch;
use crate::config::{LossSettings, LossType, RatioLevel, TaskFormat};

/// `[segment][sampled token]`, for the segments of a [`TrainBatch`].
pub(crate) type LogProbs = Vec<Vec<f64>>;

/// The log-probs that are constants of the loss.
#[derive(Default)]
pub(crate) struct FixedLogProbs {
    /// Under the weights that sampled. `None` in a step's first iteration, where those are the current weights.
    pub old: Option<LogProbs>,
    /// Under the starting policy. `None` without a KL term.
    pub reference: Option<LogProbs>,
}

pub(crate) struct Objective {
    settings: LossSettings,
    epsilon_high: f64,
    max_completion_length: usize,
}

/// One token's share of the sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TokenLoss {
    pub loss: f64,
    /// The derivative of the sum with respect to the token's log-prob.
    pub gradient: f64,
    pub kl: f64,
    /// Whether the ratio has left its range in the direction that the advantage pushes it.
    pub clipped_low: bool,
    pub clipped_high: bool,
}

#[derive(Clone, Copy)]
struct TokenLogProbs {
    current: f64,
    /// A constant, even where it equals `current`.
    old: f64,
    reference: f64,
}

/// What a token's loss needs to know of its trajectory.
#[derive(Clone, Copy)]
struct TrajectoryTerms {
    advantage: f64,
    /// Each token's factor in the sum.
    weight: f64,
    /// The means over its tokens, which only sequence-level ratios have.
    means: Option<Divergence>,
}

#[derive(Clone, Copy)]
struct Divergence {
    log_ratio: f64,
    kl: f64,
}

impl TokenLogProbs {
    fn divergence(self) -> Divergence {
        let gap = self.reference - self.current;
        Divergence { log_ratio: self.current - self.old, kl: gap.exp_m1() - gap }
    }
}

impl Objective {
    /// A resumed run keeps the default of `epsilon_high` that its run folder `format` had.
    pub fn new(settings: &LossSettings, max_completion_length: usize, format: TaskFormat) -> Self {
        Self { settings: settings.clone(), epsilon_high: settings.epsilon_high(format), max_completion_length }
    }

    pub fn settings(&self) -> &LossSettings {
        &self.settings
    }

    pub fn has_kl(&self) -> bool {
        self.settings.beta != 0.0
    }

    /// What a step's sum is divided by. GRPO takes the mean of its trajectories' means, DAPO the mean over tokens
    /// (Yu et al. 2025, arXiv:2503.14476), and Dr. GRPO a constant (Liu et al. 2025, arXiv:2503.20783).
    ///
    /// `trajectories` includes masked ones. `trained_tokens` excludes them, and includes those with an advantage of 0.
    pub fn divisor(&self, trajectories: usize, trained_tokens: f64) -> f64 {
        let divisor = match self.settings.loss_type {
            LossType::Grpo => trajectories as f64,
            LossType::DrGrpo => (trajectories * self.max_completion_length) as f64,
            // TRL's `bnpo` divides within each micro-batch. Here it is as if the step were a single one.
            LossType::Dapo | LossType::Bnpo | LossType::Cispo => trained_tokens,
        };
        divisor.max(1.0)
    }

    /// The loss of each sampled token of one of the batch's segments.
    pub fn segment_losses(
        &self,
        batch: &TrainBatch,
        segment: usize,
        current: &LogProbs,
        fixed: &FixedLogProbs,
    ) -> Vec<TokenLoss> {
        let old = fixed.old.as_ref().unwrap_or(current);
        let reference = fixed.reference.as_ref().unwrap_or(current);
        let tokens_of = |segment: usize| {
            let tokens = current[segment].iter().zip(&old[segment]).zip(&reference[segment]);
            tokens.map(|((&current, &old), &reference)| TokenLogProbs { current, old, reference })
        };
        let trajectory = &batch.trajectories[batch.segments[segment].trajectory];
        let all_tokens = trajectory.segments.clone().flat_map(tokens_of);
        let terms = self.trajectory_terms(trajectory.advantage, trajectory.tokens, all_tokens);
        tokens_of(segment).map(|token| self.token_loss(token, terms)).collect()
    }

    /// `tokens` are the trajectory's `length` tokens. Only sequence-level ratios read them.
    fn trajectory_terms(
        &self,
        advantage: f64,
        length: usize,
        tokens: impl Iterator<Item = TokenLogProbs>,
    ) -> TrajectoryTerms {
        let length = length.max(1) as f64;
        let weight = if self.settings.loss_type == LossType::Grpo { length.recip() } else { 1.0 };
        let means = (self.settings.importance_sampling_level == RatioLevel::Sequence).then(|| {
            tokens.map(TokenLogProbs::divergence).fold(Divergence { log_ratio: 0.0, kl: 0.0 }, |sum, own| Divergence {
                log_ratio: sum.log_ratio + own.log_ratio / length,
                kl: sum.kl + own.kl / length,
            })
        });
        TrajectoryTerms { advantage, weight, means }
    }

    /// One token's loss and its derivative.
    ///
    /// With GSPO, a token moves its sequence's ratio by 1/n, and with it the losses of all n tokens: so its derivative
    /// through the ratio is that of their mean loss.
    fn token_loss(&self, token: TokenLogProbs, trajectory: TrajectoryTerms) -> TokenLoss {
        let own = token.divergence();
        let shared = trajectory.means.unwrap_or(own);
        let ratio = shared.log_ratio.exp();
        let mut result = match self.settings.loss_type {
            LossType::Cispo => self.cispo(ratio, trajectory.advantage, token.current),
            _ => self.ppo(ratio, trajectory.advantage),
        };
        if self.has_kl() {
            let mut kl = own.kl;
            let mut d_kl = -(token.reference - token.current).exp_m1();
            if self.settings.use_bias_correction_kl {
                kl *= ratio;
                d_kl = (d_kl + shared.kl) * ratio;
            }
            result.kl = kl;
            result.loss += self.settings.beta * kl;
            result.gradient += self.settings.beta * d_kl;
        }
        result.loss *= trajectory.weight;
        result.gradient *= trajectory.weight;
        result
    }

    fn ppo(&self, ratio: f64, advantage: f64) -> TokenLoss {
        let low = 1.0 - self.settings.epsilon;
        let high = 1.0 + self.epsilon_high;
        let capped = ratio.min(self.settings.delta.unwrap_or(f64::INFINITY));
        let clipped = ratio.clamp(low, high);
        // The more pessimistic of the two. Without an advantage, the one that is surely finite.
        let used = match advantage {
            0.0 => clipped,
            _ if advantage > 0.0 => capped.min(clipped),
            _ => capped.max(clipped),
        };
        TokenLoss {
            loss: -used * advantage,
            // A NaN must reach the optimiser, which then leaves the weights alone.
            gradient: if used == ratio || ratio.is_nan() { -ratio * advantage } else { 0.0 },
            kl: 0.0,
            clipped_low: advantage < 0.0 && capped < low,
            clipped_high: advantage > 0.0 && capped > high,
        }
    }

    /// The capped ratio is only a weight, so no token loses its gradient.
    fn cispo(&self, ratio: f64, advantage: f64, log_prob: f64) -> TokenLoss {
        let gradient = -ratio.clamp(0.0, self.epsilon_high) * advantage;
        let clipped_high = advantage > 0.0 && ratio > self.epsilon_high;
        TokenLoss { loss: gradient * log_prob, gradient, kl: 0.0, clipped_low: false, clipped_high }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The loss and gradient of a token that is a trajectory of its own.
    fn term(trained_tokens: usize, current: f64, old: f64, advantage: f64) -> (f64, f64) {
        let token = TokenLogProbs { current, old, reference: current };
        let objective = Objective::new(&LossSettings::default(), 48, TaskFormat::default());
        let term = objective.token_loss(token, objective.trajectory_terms(advantage, 1, [token].into_iter()));
        let divisor = objective.divisor(2, trained_tokens as f64);
        (term.loss / divisor, term.gradient / divisor)
    }

    #[test]
    fn a_loss_of_zero_still_has_a_gradient() {
        assert_eq!([1.0, -1.0].map(|advantage| term(2, -3.0, -3.0, advantage)), [(-0.5, -0.5), (0.5, 0.5)]);
    }

    #[test]
    fn a_huge_ratio_gives_no_nan() {
        assert_eq!(term(1, 0.0, -100.0, 1.0), (-1.2, 0.0));
        assert_eq!(term(1, 0.0, -100.0, -1.0).1, 100f64.exp());
        assert_eq!(term(1, 0.0, -1000.0, 0.0), (0.0, 0.0));
    }

    #[test]
    fn a_step_with_no_trained_token_divides_by_one() {
        assert_eq!(term(0, -1.0, -1.0, 2.0), (-2.0, -2.0));
    }
}
