//! An environment, wherever it runs: in the embedding program, in a plugin or on an OpenEnv server.

use super::{Ending, Failure, LogLine, Message, Opening, StopReason, Task, Turn};

/// One episode. It is called in this order: `reset`, `step` for each of the model's replies, and `finish`.
///
/// The episode's return is the sum of the rewards of its turns and of its ending. Each episode has a thread of its own,
/// so a call may block. It may be dropped at any point, as when the run is stopped.
/// [`ConfigBuilder::add_environment`](crate::ConfigBuilder::add_environment) has an example.
pub trait Environment: Send {
    /// Gives the prompt that the episode begins with. The model sees nothing of `task` but what this passes on.
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure>;

    /// Answers a reply of the model's. `stop_reason` tells whether the reply was cut off.
    fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure>;

    /// Called after a turn that is `done`, and also when the episode reaches `max_turns` or `max_episode_tokens`.
    fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure> {
        let _ = stop_reason;
        Ok(Ending::default())
    }

    /// The lines that it has logged since the last call. They are kept with the sample.
    fn take_log(&mut self) -> Vec<LogLine> {
        Vec::new()
    }
}
