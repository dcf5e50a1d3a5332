//! What the outcomes of one rollout add up to.

use super::{Failure, FailureKind, Outcome};

/// Whether the plugin took the task for one of its own: it scored, or it failed.
pub fn applies(outcome: &Outcome) -> bool {
    outcome.value().is_some() || outcome.failure().is_some()
}

/// The weighted sum of one rollout's scores.
/// `None` if no plugin applies, or if any failed: a failure never passes for a score.
pub fn total_reward(outcomes: &[Outcome], weights: &[f64]) -> Option<f64> {
    if outcomes.iter().any(|outcome| outcome.failure().is_some()) {
        return None;
    }
    let weighted = outcomes.iter().zip(weights).filter_map(|(outcome, weight)| Some(outcome.value()? * weight));
    weighted.reduce(|sum, term| sum + term).filter(|sum| sum.is_finite())
}

/// Whether the completion may have caused it, as it cannot a broken task or an outage.
pub fn is_completions_fault(failure: &Failure) -> bool {
    !matches!(failure.kind, FailureKind::Task | FailureKind::Unavailable)
}

/// The failure that drops a group of `outcomes[rollout][plugin]`, with its plugin: a broken task or an outage.
/// A plugin of weight 0 only reports, so it drops nothing.
pub fn dropping_failure<'a>(outcomes: &'a [Vec<Outcome>], weights: &[f64]) -> Option<(usize, &'a Failure)> {
    let calls = outcomes.iter().flat_map(|rollout| rollout.iter().enumerate());
    let mut failures = calls.filter_map(|(plugin, outcome)| Some((plugin, outcome.failure()?)));
    failures.find(|(plugin, failure)| weights[*plugin] != 0.0 && !is_completions_fault(failure))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scoring::Score;

    fn scored(value: f64) -> Outcome {
        Outcome::new(Ok(Score::new(value)))
    }

    fn skipped() -> Outcome {
        Outcome::new(Ok(Score::not_applicable()))
    }

    fn failed(kind: FailureKind) -> Outcome {
        Outcome::new(Err(Failure::new(kind, "failed")))
    }

    #[test]
    fn the_total_skips_what_does_not_apply_and_never_hides_a_failure() {
        assert_eq!(total_reward(&[scored(0.5), skipped(), scored(1.0)], &[4.0, 9.0, -0.5]), Some(1.5));
        assert_eq!(total_reward(&[skipped()], &[1.0]), None);
        assert_eq!(total_reward(&[scored(1.0), failed(FailureKind::Trap)], &[1.0, 1.0]), None);
        assert_eq!(total_reward(&[scored(f64::MAX)], &[2.0]), None);
    }
}
