use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Failure, Info, Message, Result, Rollout, Score, Split, Task};

/// A reward with settings, and perhaps tasks of its own.
///
/// The engine makes a fresh instance for each call, so keep [`new`](Self::new) cheap, or see [`Info::reusable`].
/// A panic fails that one call, and its message goes to the engine's log.
///
/// ```
/// use rollout_plugin::{Plugin, Result, Rollout, Score, Task};
///
/// #[derive(serde::Deserialize)]
/// #[serde(deny_unknown_fields)]
/// struct Brevity {
///     max_words: usize,
/// }
///
/// impl Plugin for Brevity {
///     type Config = Self;
///
///     fn new(config: Self) -> Result<Self> {
///         Ok(config)
///     }
///
///     fn score(&self, _: &Task, rollout: &Rollout) -> Result<Score> {
///         let words = rollout.reply().split_whitespace().count();
///         Ok(Score::new(f64::from((1..=self.max_words).contains(&words))).with_metric("words", words as f64))
///     }
/// }
///
/// rollout_plugin::export!(Brevity);
///
/// let group = [Rollout::new("Paris"), Rollout::new("It is Paris")];
/// let scores = Brevity { max_words: 2 }.score_group(&Task::new("1", "Where?"), &group).unwrap();
/// assert_eq!(scores.into_iter().map(|score| score.unwrap().value).collect::<Vec<_>>(), [Some(1.0), Some(0.0)]);
/// ```
pub trait Plugin: Sized + 'static {
    /// The plugin's `config` table, which is empty unless the user fills it. Use [`NoConfig`] for none.
    type Config: DeserializeOwned;

    /// Says what the plugin offers with these settings. It is called once, at load, before any instance is made.
    fn describe(config: &Self::Config) -> Result<Info> {
        let _ = config;
        Ok(Info::new())
    }

    /// Makes an instance.
    fn new(config: Self::Config) -> Result<Self>;

    /// Scores one rollout.
    fn score(&self, task: &Task, rollout: &Rollout) -> Result<Score>;

    /// Scores rollouts of one task, with a result for each, in order. With [`Info::groupwise`] they are the whole
    /// group; otherwise there is one.
    fn score_group(&self, task: &Task, rollouts: &[Rollout]) -> Result<Vec<Result<Score>>> {
        Ok(rollouts.iter().map(|rollout| self.score(task, rollout)).collect())
    }

    /// How many tasks the plugin brings. It is asked only with [`Info::with_tasks`].
    fn task_count(&self, split: Split) -> Result<u64> {
        let _ = split;
        Ok(0)
    }

    /// The task at an index below [`task_count`](Self::task_count). The same index must give the same task.
    fn task(&self, split: Split, index: u64) -> Result<Task> {
        let _ = (split, index);
        Err(Failure::plugin("this plugin counts tasks, but does not implement `Plugin::task`"))
    }

    /// An expert's reply, or `None` if it has none for this task. It is asked only with
    /// [`Info::with_demonstrations`]. `transcript` is all that followed the prompt, so it is empty outside an episode.
    fn demonstrate(&self, task: &Task, transcript: &[Message], seed: u64) -> Result<Option<Message>> {
        let _ = (task, transcript, seed);
        Ok(None)
    }
}

/// The settings of a plugin that has none. Any key is an error.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NoConfig {}
