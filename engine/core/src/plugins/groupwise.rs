//! Keeps one completion from costing a whole group its scores.

use crate::types::{Outcome, Rollout, is_completions_fault};

/// One call of a groupwise reward for all of `rollouts`. If that call fails as a whole, the rollouts that make it fail
/// keep their failures, and the others are scored together.
pub(crate) fn isolate_failures(rollouts: &[Rollout], evaluate: impl Fn(&[Rollout]) -> Vec<Outcome>) -> Vec<Outcome> {
    let whole = evaluate(rollouts);
    let failure = whole.first().and_then(Outcome::failure).filter(|failure| is_completions_fault(failure));
    if rollouts.len() == 1 || failure.is_none() || whole.iter().any(|outcome| outcome.failure() != failure) {
        return whole;
    }
    // Twice over, since a reward that compares may need two.
    let alone = |rollout: &Rollout| evaluate(&[rollout.clone(), rollout.clone()]).swap_remove(0);
    let mut outcomes: Vec<Outcome> = rollouts.iter().map(alone).collect();
    let sound = Vec::from_iter((0..rollouts.len()).filter(|&index| outcomes[index].failure().is_none()));
    if sound.len() == rollouts.len() {
        return whole;
    }
    if sound.len() > 1 {
        let together = evaluate(&Vec::from_iter(sound.iter().map(|&index| rollouts[index].clone())));
        for (index, outcome) in sound.into_iter().zip(together) {
            outcomes[index] = outcome;
        }
    }
    outcomes
}
