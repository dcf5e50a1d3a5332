//! Reward functions, and what their calls come to.

use std::sync::Arc;

#[cfg(feature = "train")]
use super::Outcome;
use super::{Failure, FailureKind, Rollout, Score, Task};

/// A reward function that scores each rollout on its own.
///
/// It is called on several threads at once, with no sandbox and no time limit. A panic, and a number that is not
/// finite, are failures. [`ConfigBuilder::add_reward`](crate::ConfigBuilder::add_reward) has an example.
pub trait Reward: Send + Sync {
    fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score, Failure>;
}

/// A reward function that compares the rollouts of one task, such as by ranking them or by a vote.
///
/// It runs as a [`Reward`] does. If a call fails, each rollout is tried beside a copy of itself, and those that pass
/// are scored together: so one bad completion does not cost the others their scores.
pub trait GroupwiseReward: Send + Sync {
    /// Gives one score for each rollout, in their order.
    fn score_group(&self, task: &Task, rollouts: &[Rollout]) -> Result<Vec<Score>, Failure>;
}

/// A reward function of the embedding program.
#[derive(Clone)]
pub(crate) enum RewardFunction {
    PerRollout(Arc<dyn Reward>),
    Groupwise(Arc<dyn GroupwiseReward>),
}

impl RewardFunction {
    pub fn of_closure(score: impl Fn(&Task, &Rollout) -> Result<Score, Failure> + Send + Sync + 'static) -> Self {
        struct Closure<F>(F);
        impl<F: Fn(&Task, &Rollout) -> Result<Score, Failure> + Send + Sync> Reward for Closure<F> {
            fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score, Failure> {
                (self.0)(task, rollout)
            }
        }
        Self::PerRollout(Arc::new(Closure(score)))
    }
}

/// Whether the reward took the task for one of its own: it scored, or it failed.
#[cfg(feature = "train")]
pub(crate) fn applies(outcome: &Outcome) -> bool {
    outcome.value().is_some() || outcome.failure().is_some()
}

/// Whether the completion may have caused it, as it cannot a broken task or an outage.
pub(crate) fn is_completions_fault(failure: &Failure) -> bool {
    !matches!(failure.kind, FailureKind::Task | FailureKind::Unavailable)
}
