//! The vocabulary of a step: a problem is posed, and a group of episodes answers it.

use std::sync::Arc;

use rollout_policy::Sequence;
use serde::{Deserialize, Serialize};

use super::judge::Rewards;
use crate::config::{Aggregation, Settings};
use crate::grpo::advantages::{of_each_reward, of_totals};
use crate::scoring::{Outcome, Rollout, Task, rewards_for_advantages, scores_for_advantages};
use crate::swap::{RECENT_CALLS, Recent};

/// A task as the model sees it. It has no ids where an environment gives the prompt.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Problem {
    #[serde(with = "shared_task")]
    pub task: Arc<Task>,
    pub ids: Vec<u32>,
    /// What the chat template has already written of the reply.
    pub prefill: String,
}

/// One attempt at a problem. Its text is derived from its ids, and is never tokenised again.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Episode {
    /// One for each fresh context. All share the episode's advantage.
    pub pieces: Vec<Piece>,
    /// One for each sampled id.
    pub entropies: Vec<f32>,
    /// Whether a reply, or the whole, ran into its limit on tokens.
    pub truncated: bool,
    /// The last reply.
    pub text: String,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Piece {
    /// A prompt and all that followed.
    pub ids: Vec<u32>,
    /// For each id, whether the model sampled it.
    pub mask: Vec<bool>,
    /// One for each sampled id, as the sampler recorded them.
    pub log_probs: Vec<f32>,
}

impl Episode {
    /// Adds to the last piece. Sampled ids come with their log-probs.
    pub fn append(&mut self, ids: &[u32], log_probs: Option<&[f32]>) {
        let piece = self.pieces.last_mut().expect("a prompt comes first");
        piece.ids.extend(ids);
        piece.mask.resize(piece.ids.len(), log_probs.is_some());
        piece.log_probs.extend(log_probs.unwrap_or_default());
    }

    pub fn tokens(&self) -> usize {
        self.pieces.iter().map(|piece| piece.ids.len()).sum()
    }

    pub fn sampled_tokens(&self) -> usize {
        self.entropies.len()
    }

    /// Those that the loss covers.
    pub fn trained_tokens(&self, settings: &Settings) -> usize {
        if settings.mask_truncated_completions && self.truncated { 0 } else { self.sampled_tokens() }
    }
}

impl Piece {
    pub fn sequence(&self) -> Sequence<'_> {
        Sequence { tokens: &self.ids, mask: &self.mask }
    }
}

/// The scored episodes of one task.
#[derive(Deserialize, Serialize)]
pub(super) struct Group {
    #[serde(with = "shared_task")]
    pub task: Arc<Task>,
    pub episodes: Vec<Episode>,
    /// The episodes as plugins see them.
    pub rollouts: Vec<Rollout>,
    /// `outcomes[episode][reward]`.
    pub outcomes: Vec<Vec<Outcome>>,
}

impl Group {
    /// Whether an episode that is trained on has an advantage. The rest of the batch could only scale it.
    pub fn has_signal(&self, rewards: &Rewards, settings: &Settings) -> bool {
        let advantages = advantages(std::slice::from_ref(self), rewards, settings).concat();
        let mut episodes = self.episodes.iter().zip(advantages);
        episodes.any(|(episode, advantage)| advantage != 0.0 && episode.trained_tokens(settings) > 0)
    }
}

/// One for each episode of each group. A group's are all 0 if a broken task or an outage drops it.
pub(super) fn advantages(groups: &[Group], rewards: &Rewards, settings: &Settings) -> Vec<Vec<f64>> {
    let (Rewards { weights, policies, .. }, outcomes) = (rewards, groups.iter().map(|group| &group.outcomes));
    match settings.multi_objective_aggregation {
        Aggregation::SumThenNormalize => {
            let totals: Vec<_> = outcomes.map(|group| rewards_for_advantages(group, weights, policies)).collect();
            of_totals(&totals, settings.scale_rewards)
        }
        Aggregation::NormalizeThenSum => {
            let scores: Vec<_> = outcomes.map(|group| scores_for_advantages(group, weights, policies)).collect();
            of_each_reward(&scores, weights)
        }
    }
}

/// What new versions of plugins are tried on.
pub(super) fn recent(groups: &[Group]) -> Vec<Recent> {
    let copy = |group: &Group| Recent { task: Arc::clone(&group.task), rollouts: group.rollouts.clone() };
    groups.iter().take(RECENT_CALLS).map(copy).collect()
}

mod shared_task {
    use serde::{Deserializer, Serializer};

    use super::{Arc, Deserialize, Serialize, Task};

    pub fn serialize<S: Serializer>(task: &Task, serializer: S) -> Result<S::Ok, S::Error> {
        task.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Task>, D::Error> {
        Task::deserialize(deserializer).map(Arc::new)
    }
}
