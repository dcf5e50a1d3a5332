//! The vocabulary of a step: a problem is posed, and a group of episodes answers it.

use std::sync::Arc;

use rollout_policy::{Completion, Sequence};

use super::judge::Rewards;
use crate::grpo::advantages::group_advantages;
use crate::scoring::{Outcome, Rollout, Task, rewards_for_advantages};
use crate::swap::{RECENT_CALLS, Recent};

/// A task as the model sees it.
#[derive(Clone)]
pub(super) struct Problem {
    pub task: Arc<Task>,
    pub ids: Vec<u32>,
    /// What the chat template has already written of the reply.
    pub prefill: String,
}

/// One attempt at a problem. Its text is derived from its ids, and is never tokenised again.
pub(super) struct Episode {
    /// The prompt and all that followed.
    pub ids: Vec<u32>,
    /// For each id, whether the model sampled it.
    pub mask: Vec<bool>,
    /// One for each sampled id, as the sampler recorded them.
    pub log_probs: Vec<f32>,
    pub entropies: Vec<f32>,
    /// Whether it ran into the length limit.
    pub truncated: bool,
    pub text: String,
}

impl Episode {
    pub fn of_one_turn(prompt: &[u32], completion: Completion, text: String) -> Self {
        let ids = [prompt, &completion.tokens].concat();
        Self {
            mask: (0..ids.len()).map(|position| position >= prompt.len()).collect(),
            ids,
            log_probs: completion.log_probs,
            entropies: completion.entropies,
            truncated: matches!(completion.end, rollout_policy::End::Length),
            text,
        }
    }

    pub fn sampled_tokens(&self) -> usize {
        self.log_probs.len()
    }

    pub fn sequence(&self) -> Sequence<'_> {
        Sequence { tokens: &self.ids, mask: &self.mask }
    }
}

/// The scored episodes of one task.
pub(super) struct Group {
    pub task: Arc<Task>,
    pub episodes: Vec<Episode>,
    /// The episodes as plugins see them.
    pub rollouts: Vec<Rollout>,
    /// `outcomes[episode][reward]`.
    pub outcomes: Vec<Vec<Outcome>>,
}

impl Group {
    /// One for each episode. All are 0 if a broken task or an outage drops the group.
    pub fn advantages(&self, rewards: &Rewards) -> Vec<f64> {
        group_advantages(&rewards_for_advantages(&self.outcomes, &rewards.weights, &rewards.policies))
    }
}

/// What new versions of plugins are tried on.
pub(super) fn recent(groups: &[Group]) -> Vec<Recent> {
    let copy = |group: &Group| Recent { task: Arc::clone(&group.task), rollouts: group.rollouts.clone() };
    groups.iter().take(RECENT_CALLS).map(copy).collect()
}
