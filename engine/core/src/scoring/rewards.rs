//! What outcomes are worth, in a report and in training.

use super::{FailureKind, Outcome};

/// The weighted sum of one rollout's scores, for reports.
/// `None` if no plugin applies, or if any failed: a failure never passes for a score.
pub fn total_reward(outcomes: &[Outcome], weights: &[f64]) -> Option<f64> {
    if outcomes.iter().any(|outcome| outcome.failure().is_some()) {
        return None;
    }
    let weighted = outcomes.iter().zip(weights).filter_map(|(outcome, weight)| Some(outcome.value()? * weight));
    weighted.reduce(|sum, term| sum + term).filter(|sum| sum.is_finite())
}

/// Turns a group's `outcomes[rollout][plugin]` into unweighted `rewards[rollout][plugin]`, for the advantages only.
///
/// A completion must not gain by making a plugin fail, so a failed call takes that plugin's score with the worst
/// weighted value in the group. An entry is `None` where the plugin does not apply, or scored nothing in the group.
/// The whole result is `None` when a broken task or an outage drops the group.
pub fn rewards_for_advantages(outcomes: &[Vec<Outcome>], weights: &[f64]) -> Option<Vec<Vec<Option<f64>>>> {
    let mut failures = outcomes.iter().flatten().filter_map(Outcome::failure);
    if failures.any(|failure| matches!(failure.kind, FailureKind::Task | FailureKind::Unavailable)) {
        return None;
    }
    let worst = |plugin: usize| {
        let values = outcomes.iter().filter_map(|rollout| rollout[plugin].value());
        values.reduce(if weights[plugin] < 0.0 { f64::max } else { f64::min })
    };
    let reward = |(plugin, outcome): (usize, &Outcome)| match &outcome.result {
        Ok(score) => score.value,
        Err(_) => worst(plugin),
    };
    Some(outcomes.iter().map(|rollout| rollout.iter().enumerate().map(reward).collect()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scoring::{Failure, Score};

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
    fn a_failed_call_takes_the_worst_weighted_score_of_its_plugin() {
        let group = [
            vec![scored(0.2), scored(0.3)],
            vec![failed(FailureKind::Timeout), failed(FailureKind::Invalid)],
            vec![scored(0.9), scored(0.8)],
            vec![skipped(), scored(0.5)],
        ];
        let expected = [[Some(0.2), Some(0.3)], [Some(0.2), Some(0.8)], [Some(0.9), Some(0.8)], [None, Some(0.5)]];
        assert_eq!(rewards_for_advantages(&group, &[2.0, -1.0]).unwrap(), expected);
    }

    #[test]
    fn a_plugin_that_scored_nothing_gives_no_reward() {
        let group = [vec![failed(FailureKind::Trap), scored(1.0)], vec![failed(FailureKind::Memory), scored(0.0)]];
        assert_eq!(rewards_for_advantages(&group, &[1.0, 1.0]).unwrap(), [[None, Some(1.0)], [None, Some(0.0)]]);
    }

    #[test]
    fn a_broken_task_or_an_outage_drops_the_group() {
        for kind in [FailureKind::Task, FailureKind::Unavailable] {
            assert_eq!(rewards_for_advantages(&[vec![scored(1.0)], vec![failed(kind)]], &[1.0]), None);
        }
    }

    #[test]
    fn the_total_skips_what_does_not_apply_and_never_hides_a_failure() {
        assert_eq!(total_reward(&[scored(0.5), skipped(), scored(1.0)], &[4.0, 9.0, -0.5]), Some(1.5));
        assert_eq!(total_reward(&[skipped()], &[1.0]), None);
        assert_eq!(total_reward(&[scored(1.0), failed(FailureKind::Trap)], &[1.0, 1.0]), None);
        assert_eq!(total_reward(&[scored(f64::MAX)], &[2.0]), None);
    }
}
