use serde::de::DeserializeOwned;

use crate::{Failure, Info, Message, Opening, Outcome, Result, Split, Task, Turn};

/// A world that the model acts in over several turns. A value of the type is the state of one episode.
///
/// ```
/// use rollout_plugin::{Environment, Message, NoConfig, Opening, Result, Task, Turn};
///
/// struct Countdown(u64);
///
/// impl Environment for Countdown {
///     type Config = NoConfig;
///
///     fn reset(_: &NoConfig, _: &Task, seed: u64) -> Result<(Self, Opening)> {
///         let start = seed % 5 + 1;
///         Ok((Self(start), Opening::new(format!("Count down from {start}, one number a turn."))))
///     }
///
///     fn step(&mut self, reply: &Message, _: &str) -> Result<Turn> {
///         if reply.content.trim() != self.0.to_string() {
///             return Ok(Turn::end());
///         }
///         self.0 -= 1;
///         Ok(if self.0 == 0 { Turn::end().with_reward(1.0) } else { Turn::say("Go on.") })
///     }
/// }
///
/// rollout_plugin::export!(environment Countdown);
///
/// let (mut episode, _) = Countdown::reset(&NoConfig::default(), &Task::new("1", ""), 1).unwrap();
/// assert!(!episode.step(&Message::assistant("2"), "stop").unwrap().done);
/// assert_eq!(episode.step(&Message::assistant("1"), "stop").unwrap().reward, 1.0);
/// ```
pub trait Environment: Sized + 'static {
    /// The plugin's `config` table. Use [`NoConfig`](crate::NoConfig) for none.
    type Config: DeserializeOwned;

    /// Checks the settings, and says what the plugin offers and needs with them. It is called once, at load.
    fn describe(config: &Self::Config) -> Result<Info> {
        let _ = config;
        Ok(Info::new())
    }

    /// Starts an episode. All episodes of a group get the same task and seed.
    fn reset(config: &Self::Config, task: &Task, seed: u64) -> Result<(Self, Opening)>;

    /// Answers a reply. `stop_reason` is `"stop"` if the model ended it, and `"length"` if it was cut off.
    fn step(&mut self, reply: &Message, stop_reason: &str) -> Result<Turn>;

    /// Ends the episode. `stop_reason` is `"stop"` if a turn was done, and `"turns"` or `"length"` if a budget ran out.
    fn finish(self, stop_reason: &str) -> Result<Outcome> {
        let _ = stop_reason;
        Ok(Outcome::new(0.0))
    }

    /// How many tasks the environment brings. It is asked only with [`Info::with_tasks`].
    fn task_count(config: &Self::Config, split: Split) -> Result<u64> {
        let _ = (config, split);
        Ok(0)
    }

    /// The task at an index below [`task_count`](Self::task_count). The same index must give the same task.
    fn task(config: &Self::Config, split: Split, index: u64) -> Result<Task> {
        let _ = (config, split, index);
        Err(Failure::plugin("this environment counts tasks, but does not implement `Environment::task`"))
    }

    /// An expert's next reply, or `None` if it has none for this task. It is asked only with
    /// [`Info::with_demonstrations`]. The task's prompt is the opening, and `transcript` is all that followed it.
    fn demonstrate(config: &Self::Config, task: &Task, transcript: &[Message], seed: u64) -> Result<Option<Message>> {
        let _ = (config, task, transcript, seed);
        Ok(None)
    }
}
