//! The clipped policy loss, and its derivative by each token's log-prob.

/// The `dapo` loss: PPO's term, averaged over all the trained tokens of a step.
#[derive(Clone, Copy)]
pub(crate) struct Objective {
    epsilon: f64,
    /// What every term is divided by. It belongs to the step, so the cut into micro-batches changes nothing.
    tokens: f64,
}

/// One token's share of the step's loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Term {
    pub loss: f64,
    /// The derivative of `loss` by the token's log-prob.
    pub gradient: f64,
}

impl Objective {
    /// `trained_tokens` counts the whole step, the completions without an advantage included.
    pub fn new(epsilon: f64, trained_tokens: usize) -> Self {
        Self { epsilon, tokens: trained_tokens.max(1) as f64 }
    }

    /// `old_log_prob` is a constant: the token's log-prob under the weights that sampled it.
    pub fn term(self, log_prob: f64, old_log_prob: f64, advantage: f64) -> Term {
        let ratio = (log_prob - old_log_prob).exp();
        let free = ratio * advantage;
        let clipped = ratio.clamp(1.0 - self.epsilon, 1.0 + self.epsilon) * advantage;
        if clipped < free || advantage == 0.0 {
            Term { loss: -clipped / self.tokens, gradient: 0.0 }
        } else {
            Term { loss: -free / self.tokens, gradient: -free / self.tokens }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_of_zero_still_has_a_gradient() {
        let objective = Objective::new(0.2, 2);
        let [better, worse] = [1.0, -1.0].map(|advantage| objective.term(-3.0, -3.0, advantage));
        assert_eq!(better.loss + worse.loss, 0.0);
        assert_eq!([better.gradient, worse.gradient], [-0.5, 0.5]);
    }

    #[test]
    fn a_huge_ratio_gives_no_nan() {
        let objective = Objective::new(0.2, 1);
        assert_eq!(objective.term(0.0, -100.0, 1.0), Term { loss: -1.2, gradient: 0.0 });
        assert_eq!(objective.term(0.0, -100.0, -1.0).gradient, 100f64.exp());
        assert_eq!(objective.term(0.0, -1000.0, 0.0), Term { loss: 0.0, gradient: 0.0 });
    }

    #[test]
    fn a_step_with_no_trained_token_divides_by_one() {
        assert_eq!(Objective::new(0.2, 0).term(-1.0, -1.0, 2.0), Term { loss: -2.0, gradient: -2.0 });
    }
}
