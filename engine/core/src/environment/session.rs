//! One episode, wherever its environment runs.

use rollout_sandbox::{Ending, Episode, Opening, Turn};

use crate::scoring::{Failure, LogLine, Message, StopReason, Task};

/// Calls block. Dropping a session frees all that it holds, however far it got.
pub(crate) trait Session: Send {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure>;
    fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure>;
    fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure>;
    fn take_log(&mut self) -> Vec<LogLine>;
}

impl Session for Episode {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        Episode::reset(self, task)
    }

    fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure> {
        Episode::step(self, reply, stop_reason)
    }

    fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure> {
        Episode::finish(self, stop_reason)
    }

    fn take_log(&mut self) -> Vec<LogLine> {
        Episode::take_log(self)
    }
}
