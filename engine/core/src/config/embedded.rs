//! The builder's methods that take the embedding program's own code and tasks.

use std::error::Error as StdError;
use std::sync::Arc;

use super::ConfigBuilder;
use crate::types::{Environment, Failure, GroupwiseReward, Reward, RewardFunction, Rollout, Score, Task};

impl ConfigBuilder {
    /// Adds a closure as a reward, beside the plugins or in their place. It gives a number, an `Option` of one, or a
    /// [`Score`], and is called on several threads at once, with no sandbox and no time limit.
    ///
    /// Its `weight`, `range`, `on_failure`, `max_failed_steps` and `enabled` are set under `plugins.NAME`, as a
    /// plugin's are. An error, a panic and a number that is not finite are failures.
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
        // A `Failure` keeps its kind, so that a closure can blame the task or an outage.
        let as_failure =
            |error: Box<dyn StdError + Send + Sync>| error.downcast().map_or_else(Failure::other, |it| *it);
        let score = move |task: &Task, rollout: &Rollout| reward(task, rollout).map(Into::into).map_err(as_failure);
        self.native.rewards.push((name.into(), RewardFunction::of_closure(score)));
        self
    }

    /// As [`Self::reward`], for a type of your own.
    ///
    /// ```
    /// use rollout_engine::{Config, Failure, Reward, Rollout, Score, Task};
    ///
    /// struct Mentions(&'static str);
    ///
    /// impl Reward for Mentions {
    ///     fn score(&self, _task: &Task, rollout: &Rollout) -> Result<Score, Failure> {
    ///         Ok(Score::new(f64::from(rollout.text().contains(self.0))))
    ///     }
    /// }
    ///
    /// let config = Config::builder().add_reward("polite", Mentions("please")).build()?;
    /// # Ok::<(), rollout_engine::Error>(())
    /// ```
    pub fn add_reward(mut self, name: impl Into<String>, reward: impl Reward + 'static) -> Self {
        self.native.rewards.push((name.into(), RewardFunction::PerRollout(Arc::new(reward))));
        self
    }

    /// As [`Self::add_reward`], for one that is given all of a task's rollouts at once.
    pub fn add_groupwise_reward(mut self, name: impl Into<String>, reward: impl GroupwiseReward + 'static) -> Self {
        self.native.rewards.push((name.into(), RewardFunction::Groupwise(Arc::new(reward))));
        self
    }

    /// Plays an environment of your own. `start` makes each episode from a seed, which all episodes of a group share.
    ///
    /// It runs with no sandbox and no time limit. A panic, and a number that is not finite, fail that episode. Its
    /// `weight`, `range`, `on_failure` and `max_failed_steps` are set under `plugins.NAME`. Without `data`, its tasks
    /// are empty, and only the seeds differ. It is played in place of any plugin's environment, unless `env` names
    /// another.
    ///
    /// ```
    /// use rollout_engine::{Config, Environment, Failure, Message, Opening, StopReason, Task, Turn};
    ///
    /// struct Echo(String);
    ///
    /// impl Environment for Echo {
    ///     fn reset(&mut self, _task: &Task) -> Result<Opening, Failure> {
    ///         Ok(Opening::say(format!("Say {}.", self.0)))
    ///     }
    ///
    ///     fn step(&mut self, reply: &Message, _: StopReason) -> Result<Turn, Failure> {
    ///         Ok(if reply.content.contains(&self.0) { Turn::end().with_reward(1.0) } else { Turn::say("Try again.") })
    ///     }
    /// }
    ///
    /// let config = Config::builder().add_environment("echo", |seed| Echo((seed % 100).to_string())).build()?;
    /// # Ok::<(), rollout_engine::Error>(())
    /// ```
    pub fn add_environment<E: Environment + 'static>(
        mut self,
        name: impl Into<String>,
        start: impl Fn(u64) -> E + Send + Sync + 'static,
    ) -> Self {
        self.native.environments.push((name.into(), Arc::new(move |seed| Box::new(start(seed)))));
        self
    }

    /// Trains on these tasks, in place of the rows of a `data` file. Some are held out, as rows would be.
    pub fn data(mut self, tasks: impl IntoIterator<Item = Task>) -> Self {
        self.native.tasks = Some(tasks.into_iter().collect());
        self
    }
}
