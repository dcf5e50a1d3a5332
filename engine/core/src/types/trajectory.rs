//! What a step is made of.
//!
//! A task's prompt is sampled several times, and the trajectories form a [`Group`]: GRPO needs no value model, since it
//! compares each trajectory with the others of its group. A [`Trajectory`] holds token ids and never text that would
//! have to be tokenised again, so the learner trains on exactly what was sampled.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Outcome, Prompt, Rollout, Task};

/// A task as the model sees it. It has no ids where an environment gives the prompt.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct TokenizedPrompt {
    #[serde(with = "shared_task")]
    pub task: Arc<Task>,
    pub ids: Vec<u32>,
    /// What the chat template has already written of the reply.
    pub prefill: String,
}

/// One completion, or with an environment one whole episode.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Trajectory {
    /// Usually one. An environment begins another when it replaces the model's context. All share one advantage.
    pub segments: Vec<Segment>,
    /// One for each sampled id.
    pub entropies: Vec<f32>,
    /// Whether a reply, or the whole, ran into its limit on tokens.
    pub truncated: bool,
    /// The last reply.
    pub text: String,
    /// The environment's first observation, which replaces the task's prompt.
    pub opening: Option<Prompt>,
    /// For each reply that looks like a tool call and cannot be read as one, the start of that call.
    pub unreadable_calls: Vec<String>,
}

/// One context of the model.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Segment {
    /// A prompt and all that followed.
    pub ids: Vec<u32>,
    /// For each id, whether the model sampled it.
    pub mask: Vec<bool>,
    /// One for each sampled id, as the sampler recorded them. They never enter the loss, whose old log-probs come from
    /// the learner's first pass. They are compared with the learner's whenever that runs the blocks again.
    pub log_probs: Vec<f32>,
}

impl Trajectory {
    /// `task`'s prompt as this trajectory met it.
    pub fn prompt<'a>(&'a self, task: &'a Task) -> &'a Prompt {
        self.opening.as_ref().unwrap_or(&task.prompt)
    }

    /// `task` as this trajectory met it.
    pub fn task(&self, task: &Arc<Task>) -> Arc<Task> {
        let mut task = Arc::clone(task);
        if let Some(opening) = self.opening.as_ref().filter(|opening| **opening != task.prompt) {
            Arc::make_mut(&mut task).prompt = opening.clone();
        }
        task
    }

    /// Adds to the last segment. Sampled ids come with their log-probs.
    pub fn append(&mut self, ids: &[u32], log_probs: Option<&[f32]>) {
        let segment = self.segments.last_mut().expect("a prompt comes first");
        segment.ids.extend(ids);
        segment.mask.resize(segment.ids.len(), log_probs.is_some());
        segment.log_probs.extend(log_probs.unwrap_or_default());
    }

    pub fn tokens(&self) -> usize {
        self.segments.iter().map(|segment| segment.ids.len()).sum()
    }

    pub fn sampled_tokens(&self) -> usize {
        self.entropies.len()
    }
}

/// The scored trajectories of one task.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Group {
    /// In an environment, its prompt is the opening of the first episode that had one.
    #[serde(with = "shared_task")]
    pub task: Arc<Task>,
    pub trajectories: Vec<Trajectory>,
    /// The same as text, as reward functions see them.
    pub rollouts: Vec<Rollout>,
    /// `outcomes[trajectory][reward]`.
    pub outcomes: Vec<Vec<Outcome>>,
}

/// Each trajectory's outcomes, one for each reward.
pub(crate) fn outcomes_of(groups: &[Group]) -> impl Iterator<Item = &Vec<Outcome>> + Clone {
    groups.iter().flat_map(|group| &group.outcomes)
}

pub(crate) mod shared_task {
    use serde::{Deserializer, Serializer};

    use super::{Arc, Deserialize, Serialize, Task};

    pub fn serialize<S: Serializer>(task: &Task, serializer: S) -> Result<S::Ok, S::Error> {
        task.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Task>, D::Error> {
        Task::deserialize(deserializer).map(Arc::new)
    }
}
