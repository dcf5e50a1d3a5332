//! The replies of the first evaluation and of the warm start's, to and from a checkpoint, so that a resumed run can score them again.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::held_out::EvalGroups;
use crate::storage::checkpoint::Checkpoint;
use crate::storage::disk::{Durability, write_json};
use crate::types::{Group, Outcome, Prompt, Rollout, Task, Trajectory, shared_task};
use crate::{Error, Result};

#[derive(Deserialize, Serialize)]
struct SavedEvalGroups {
    sampled: Vec<SavedGroup>,
    greedy: Option<Vec<SavedGroup>>,
}

/// What it takes to score a group again.
#[derive(Deserialize, Serialize)]
struct SavedGroup {
    #[serde(with = "shared_task")]
    task: Arc<Task>,
    rollouts: Vec<Rollout>,
    outcomes: Vec<Vec<Outcome>>,
    /// By trajectory, the openings that differ from the task's prompt.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    openings: BTreeMap<usize, Prompt>,
}

impl SavedGroup {
    fn of(group: &Group) -> Self {
        let openings =
            group.trajectories.iter().enumerate().filter_map(|(index, it)| Some((index, it.opening.clone()?)));
        Self {
            task: Arc::clone(&group.task),
            rollouts: group.rollouts.clone(),
            outcomes: group.outcomes.clone(),
            openings: openings.filter(|(_, opening)| *opening != group.task.prompt).collect(),
        }
    }

    /// Its trajectories have their text and their length, and no ids.
    fn into_group(mut self) -> Group {
        let trajectory = |(index, rollout): (usize, &Rollout)| {
            let reply = rollout.messages.iter().rfind(|message| message.role == "assistant");
            Trajectory {
                text: reply.map(|reply| reply.content.clone()).unwrap_or_default(),
                opening: self.openings.remove(&index),
                entropies: vec![0.0; rollout.tokens as usize],
                ..Trajectory::default()
            }
        };
        let trajectories = self.rollouts.iter().enumerate().map(trajectory).collect();
        Group { task: self.task, trajectories, rollouts: self.rollouts, outcomes: self.outcomes }
    }
}

pub(crate) fn save_eval_groups(groups: &EvalGroups, file: &Path) -> Result<()> {
    let all = |groups: &Vec<Group>| groups.iter().map(SavedGroup::of).collect();
    let saved = SavedEvalGroups { sampled: all(&groups.sampled), greedy: groups.greedy.as_ref().map(all) };
    write_json(file, &saved, Durability::Cached)
}

/// `None` if the checkpoint has no file of this `name`.
pub(crate) fn load_eval_groups(checkpoint: &Checkpoint, name: &str) -> Result<Option<EvalGroups>> {
    let path = checkpoint.path.join(name);
    if !path.exists() {
        return Ok(None);
    }
    let saved = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    let SavedEvalGroups { sampled, greedy } = saved.map_err(Error::reading(&path))?;
    let all = |groups: Vec<SavedGroup>| groups.into_iter().map(SavedGroup::into_group).collect();
    Ok(Some(EvalGroups { sampled: all(sampled), greedy: greedy.map(all) }))
}
