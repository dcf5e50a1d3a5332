//! The loss of each variant, and its derivative by each token's log-prob.

use crate::config::{LossType, RatioLevel, Settings};

/// A step's loss: the sum of its tokens' terms, over one divisor. So the cut into micro-batches changes nothing.
#[derive(Clone, Copy)]
pub(crate) struct Objective<'a> {
    settings: &'a Settings,
}

/// One sampled token's log-probs.
#[derive(Clone, Copy)]
pub(crate) struct Token {
    pub now: f64,
    /// Under the weights that sampled it. A constant, even where it equals `now`.
    pub old: f64,
    /// Under the starting policy.
    pub reference: f64,
}

/// What a token's term needs to know of its whole episode.
#[derive(Clone, Copy)]
pub(crate) struct Whole {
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

/// One token's share of the sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Term {
    pub loss: f64,
    /// The derivative of the sum by the token's log-prob.
    pub gradient: f64,
    pub kl: f64,
    /// Whether the ratio has left its range in the direction that the advantage pushes it.
    pub clipped_low: bool,
    pub clipped_high: bool,
}

impl Token {
    fn divergence(self) -> Divergence {
        let gap = self.reference - self.now;
        Divergence { log_ratio: self.now - self.old, kl: gap.exp_m1() - gap }
    }
}

impl<'a> Objective<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings }
    }

    /// `episodes` counts masked ones too. `trained_tokens` does not, but counts those without an advantage.
    pub fn divisor(self, episodes: usize, trained_tokens: f64) -> f64 {
        let divisor = match self.settings.loss_type {
            LossType::Grpo => episodes as f64,
            LossType::DrGrpo => (episodes * self.settings.max_completion_length) as f64,
            LossType::Dapo | LossType::Bnpo | LossType::Cispo => trained_tokens,
        };
        divisor.max(1.0)
    }

    /// `tokens` are the episode's `length` tokens. Only sequence-level ratios read them.
    pub fn whole(self, advantage: f64, length: usize, tokens: impl Iterator<Item = Token>) -> Whole {
        let length = length.max(1) as f64;
        let weight = if self.settings.loss_type == LossType::Grpo { length.recip() } else { 1.0 };
        let means = (self.settings.importance_sampling_level == RatioLevel::Sequence).then(|| {
            tokens.map(Token::divergence).fold(Divergence { log_ratio: 0.0, kl: 0.0 }, |sum, own| Divergence {
                log_ratio: sum.log_ratio + own.log_ratio / length,
                kl: sum.kl + own.kl / length,
            })
        });
        Whole { advantage, weight, means }
    }

    /// A token moves a sequence's ratio by 1/n, and with it the terms of all n tokens: so its derivative through the
    /// ratio is that of their mean term.
    pub fn term(self, token: Token, whole: Whole) -> Term {
        let Settings { beta, use_bias_correction_kl, .. } = *self.settings;
        let own = token.divergence();
        let shared = whole.means.unwrap_or(own);
        let ratio = shared.log_ratio.exp();
        let mut term = match self.settings.loss_type {
            LossType::Cispo => self.cispo(ratio, whole.advantage, token.now),
            _ => self.ppo(ratio, whole.advantage),
        };
        if beta != 0.0 {
            let slope = -(token.reference - token.now).exp_m1();
            let (kl, slope) =
                if use_bias_correction_kl { (own.kl * ratio, (slope + shared.kl) * ratio) } else { (own.kl, slope) };
            term = Term { loss: term.loss + beta * kl, gradient: term.gradient + beta * slope, kl, ..term };
        }
        Term { loss: term.loss * whole.weight, gradient: term.gradient * whole.weight, ..term }
    }

    fn ppo(self, ratio: f64, advantage: f64) -> Term {
        let (low, high) = (1.0 - self.settings.epsilon, 1.0 + self.settings.epsilon_high());
        let (capped, clipped) = (ratio.min(self.settings.delta.unwrap_or(f64::INFINITY)), ratio.clamp(low, high));
        // The more pessimistic of the two. Without an advantage, the one that is surely finite.
        let used = match advantage {
            0.0 => clipped,
            _ if advantage > 0.0 => capped.min(clipped),
            _ => capped.max(clipped),
        };
        let loss = -used * advantage;
        Term {
            loss,
            // A NaN must reach the optimiser, which then leaves the weights alone.
            gradient: if used == ratio || ratio.is_nan() { -ratio * advantage } else { 0.0 },
            kl: 0.0,
            clipped_low: advantage < 0.0 && capped < low,
            clipped_high: advantage > 0.0 && capped > high,
        }
    }

    /// The capped ratio is only a weight, so no token loses its gradient.
    fn cispo(self, ratio: f64, advantage: f64, log_prob: f64) -> Term {
        let cap = self.settings.epsilon_high();
        let gradient = -ratio.clamp(0.0, cap) * advantage;
        let clipped_high = advantage > 0.0 && ratio > cap;
        Term { loss: gradient * log_prob, gradient, kl: 0.0, clipped_low: false, clipped_high }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The loss and gradient of a token that is an episode of its own.
    fn term(trained_tokens: usize, now: f64, old: f64, advantage: f64) -> (f64, f64) {
        let (settings, token) = (Settings::default(), Token { now, old, reference: now });
        let objective = Objective::new(&settings);
        let term = objective.term(token, objective.whole(advantage, 1, [token].into_iter()));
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
