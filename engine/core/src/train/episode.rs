//! The vocabulary of a step: a problem is posed, and a group of episodes answers it.

use std::sync::Arc;

use rollout_policy::Sequence;
use serde::{Deserialize, Serialize};

use super::accounting::Accounting;
use super::judge::Rewards;
use crate::config::{Aggregation, RewardScaling, Settings};
use crate::grpo::advantages::{of_totals, standardised_totals, weighted_totals};
use crate::scoring::{Outcome, Prompt, Rollout, Task};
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
    /// The prompt that its environment opened it with.
    pub opening: Option<Prompt>,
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
    /// `task` as this episode met it.
    pub fn task(&self, task: &Arc<Task>) -> Arc<Task> {
        let mut task = Arc::clone(task);
        if let Some(opening) = self.opening.as_ref().filter(|opening| **opening != task.prompt) {
            Arc::make_mut(&mut task).prompt = opening.clone();
        }
        task
    }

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
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Group {
    /// In an environment, its prompt is the opening of the first episode that had one.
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
    let (totals_of, scaling): (fn(&[_], &[_]) -> _, _) = match settings.multi_objective_aggregation {
        Aggregation::SumThenNormalize => (weighted_totals, settings.scale_rewards),
        // TRL takes off the batch's mean, which is 0 as each group's is. That would only give flat groups its rounding.
        Aggregation::NormalizeThenSum => (standardised_totals, RewardScaling::Batch),
    };
    let totals = |Group { outcomes, .. }: &Group| {
        // From its own scores alone, so that a group's advantages do not depend on how a step is cut or shared.
        let accounting = Accounting::within(outcomes, rewards);
        let mut totals = totals_of(&accounting.scores_for_advantages(outcomes), &rewards.weights);
        accounting.rank_failures_last(outcomes, &mut totals);
        totals
    };
    of_totals(&Vec::from_iter(groups.iter().map(totals)), scaling)
}

/// Those of each completion of each group.
pub(super) fn outcomes_of(groups: &[Group]) -> impl Iterator<Item = &Vec<Outcome>> + Clone {
    groups.iter().flat_map(|group| &group.outcomes)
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
