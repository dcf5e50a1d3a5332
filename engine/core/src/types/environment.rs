//! One episode, wherever its environment runs.

use super::{Ending, Failure, LogLine, Message, Opening, StopReason, Task, Turn};

/// Calls block. Dropping it frees all that it holds, however far it got.
pub(crate) trait Environment: Send {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure>;
    fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure>;
    fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure>;
    fn take_log(&mut self) -> Vec<LogLine>;
}
