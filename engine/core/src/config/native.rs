//! What only a Rust program can give: closures as rewards, and tasks from its memory.

use std::{fmt, sync::Arc};

use super::sections::DatasetSettings;
use crate::types::{RewardFunction, Task};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct Native {
    /// By name.
    pub rewards: Vec<(String, Arc<RewardFunction>)>,
    pub tasks: Option<Arc<[Task]>>,
}

impl Native {
    pub(super) fn check(&self, dataset: &DatasetSettings) -> Result<()> {
        let refused = |problem: &str| Err(Error::Input(problem.to_owned()));
        for (index, (name, _)) in self.rewards.iter().enumerate() {
            // Metrics are named REWARD/METRIC.
            if name.is_empty() || name.contains(|character: char| character.is_control() || "/\"".contains(character)) {
                return refused(&format!("{name:?} cannot name a reward. Give a word without slashes or quotes"));
            }
            if self.rewards[..index].iter().any(|(earlier, _)| earlier == name) {
                return refused(&format!("two native rewards are named `{name}`. Rename one"));
            }
        }
        match &self.tasks {
            Some(tasks) if tasks.is_empty() => refused("the list of tasks is empty. Give at least one"),
            Some(_) if dataset.data.is_some() => refused("both a list of tasks and `data` are given. Leave one out"),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.tasks.as_ref().map(|tasks| tasks.len());
        formatter
            .debug_struct("Native")
            .field("rewards", &Vec::from_iter(self.rewards.iter().map(|(name, _)| name)))
            .field("tasks", &tasks)
            .finish()
    }
}
