//! The trainer, and the first evaluation's replies, to and from a checkpoint's files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::checkpoint::{BEFORE, Checkpoint, OPTIMIZER};
use super::episode::{Episode, Group};
use super::evaluation::Attempts;
use super::folder::result_name;
use super::trainer::Trainer;
use crate::scoring::{Outcome, Prompt, Rollout, Task};
use crate::{Error, Result};

impl Trainer {
    pub fn save(&self, folder: &Path, base_model: &str) -> Result<()> {
        self.model.save(&self.policy, &folder.join(result_name(&self.settings)), base_model)?;
        Ok(self.optimizer.save(&folder.join(OPTIMIZER))?)
    }

    /// The KL term's reference stays the policy that was loaded.
    pub fn restore(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let weights = checkpoint.path.join(result_name(&self.settings));
        if self.settings.use_peft { self.policy.load_adapter(&weights) } else { self.policy.load_model(&weights) }?;
        self.team.hand_over(&self.policy, false)?;
        self.tokens_so_far = checkpoint.state().tokens;
        Ok(self.optimizer.restore(&checkpoint.path.join(OPTIMIZER))?)
    }
}

#[derive(Deserialize, Serialize)]
struct SavedAttempts {
    sampled: Vec<SavedGroup>,
    greedy: Option<Vec<SavedGroup>>,
}

/// What it takes to score a group again.
#[derive(Deserialize, Serialize)]
struct SavedGroup {
    task: Task,
    rollouts: Vec<Rollout>,
    outcomes: Vec<Vec<Outcome>>,
    /// By episode, the openings that differ from the task's prompt.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    openings: BTreeMap<usize, Prompt>,
}

impl Attempts {
    pub fn save(&self, folder: &Path) -> Result<()> {
        let saved = |Group { task, episodes, rollouts, outcomes }: &Group| {
            let openings = episodes.iter().enumerate().filter_map(|(index, it)| Some((index, it.opening.clone()?)));
            SavedGroup {
                task: Task::clone(task),
                rollouts: rollouts.clone(),
                outcomes: outcomes.clone(),
                openings: openings.filter(|(_, opening)| *opening != task.prompt).collect(),
            }
        };
        let all = |groups: &Vec<Group>| groups.iter().map(saved).collect();
        let (saved, path) =
            (SavedAttempts { sampled: all(&self.sampled), greedy: self.greedy.as_ref().map(all) }, folder.join(BEFORE));
        serde_json::to_vec(&saved)
            .map_err(Into::into)
            .and_then(|bytes| fs::write(&path, bytes))
            .map_err(Error::writing(&path))
    }

    pub fn restore(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let Some(path) = Some(checkpoint.path.join(BEFORE)).filter(|path| path.exists()) else { return Ok(None) };
        let saved = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        let SavedAttempts { sampled, greedy } = saved.map_err(Error::reading(&path))?;
        let episode = |rollout: &Rollout, opening| {
            let reply = rollout.messages.iter().rfind(|message| message.role == "assistant");
            let text = reply.map(|reply| reply.content.clone()).unwrap_or_default();
            Episode { text, opening, entropies: vec![0.0; rollout.tokens as usize], ..Episode::default() }
        };
        let group = |SavedGroup { task, rollouts, outcomes, mut openings }| Group {
            task: Arc::new(task),
            episodes: (0..).zip(&rollouts).map(|(index, rollout)| episode(rollout, openings.remove(&index))).collect(),
            rollouts,
            outcomes,
        };
        let all = |groups: Vec<SavedGroup>| groups.into_iter().map(group).collect();
        Ok(Some(Self { sampled: all(sampled), greedy: greedy.map(all) }))
    }
}
