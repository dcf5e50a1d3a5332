//! Reward functions, and what their calls come to.

use super::{Failure, FailureKind, Outcome, Rollout, Score, Task};

/// A reward that is a closure of the program that embeds the engine.
pub(crate) type RewardFunction =
    dyn Fn(&Task, &Rollout) -> Result<Score, Box<dyn std::error::Error + Send + Sync>> + Send + Sync;

/// Whether the reward took the task for one of its own: it scored, or it failed.
pub(crate) fn applies(outcome: &Outcome) -> bool {
    outcome.value().is_some() || outcome.failure().is_some()
}

/// Whether the completion may have caused it, as it cannot a broken task or an outage.
pub(crate) fn is_completions_fault(failure: &Failure) -> bool {
    !matches!(failure.kind, FailureKind::Task | FailureKind::Unavailable)
}
