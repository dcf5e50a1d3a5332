//! The vocabulary of a step: a problem is posed, and a group of episodes answers it.

use std::sync::Arc;

use rollout_policy::{Completion, Sequence};

use crate::grpo::advantages::group_advantages;
use crate::scoring::{Outcome, Task, rewards_for_advantages};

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
    /// `outcomes[episode][reward]`.
    pub outcomes: Vec<Vec<Outcome>>,
}

impl Group {
    /// One for each episode. All are 0 if a broken task or an outage drops the group.
    pub fn advantages(&self, weights: &[f64]) -> Vec<f64> {
        let weighted_sum = |rewards: &Vec<Option<f64>>| {
            rewards.iter().zip(weights).filter_map(|(reward, weight)| Some((*reward)? * weight)).reduce(|a, b| a + b)
        };
        match rewards_for_advantages(&self.outcomes, weights) {
            Some(rewards) => group_advantages(&rewards.iter().map(weighted_sum).collect::<Vec<_>>()),
            None => vec![0.0; self.episodes.len()],
        }
    }
}
