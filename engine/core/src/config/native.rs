//! What only a Rust program can give: closures as rewards, and tasks from its memory.

use std::{error::Error as StdError, fmt, sync::Arc};

use super::{ConfigBuilder, Settings};
use crate::types::{RewardFunction, Rollout, Score, Task};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct Native {
    /// By name.
    pub rewards: Vec<(String, Arc<RewardFunction>)>,
    pub tasks: Option<Arc<[Task]>>,
}

impl Native {
    pub(super) fn check(&self, settings: &Settings) -> Result<()> {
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
            Some(_) if settings.dataset.data.is_some() => {
                refused("both a list of tasks and `data` are given. Leave one out")
            }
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

impl ConfigBuilder {
    /// Adds a closure as a reward, beside the plugins or in their place. It gives a number, an `Option` of one, or a
    /// [`Score`], and is called on several threads at once, with no sandbox and no time limit.
    ///
    /// Its `weight`, `range`, `on_failure`, `max_failed_steps` and `enabled` are set under `plugins.NAME`, as a plugin's are.
    /// An error, a panic and a number that is not finite are failures.
    ///
    /// ```
    /// let config = rollout_engine::Config::builder()
    ///     .reward("length", |_task, rollout| Ok(rollout.text().len() as f64))
    ///     .set("plugins.length.weight", "-0.01")?
    ///     .build()?;
    /// # Ok::<(), rollout_engine::Error>(())
    /// ```
    pub fn reward<S: Into<Score>>(
        mut self,
        name: impl Into<String>,
        reward: impl Fn(&Task, &Rollout) -> Result<S, Box<dyn StdError + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(move |task: &Task, rollout: &Rollout| reward(task, rollout).map(Into::into));
        self.native.rewards.push((name.into(), function));
        self
    }

    /// Trains on these tasks, in place of the rows of a `data` file. Some are held out, as rows would be.
    pub fn data(mut self, tasks: impl IntoIterator<Item = Task>) -> Self {
        self.native.tasks = Some(tasks.into_iter().collect());
        self
    }
}
