//! An environment that is the embedding program's own code.

use crate::plugins::{NativeEnvironment, catch_panic, check_finite};
use crate::types::{Ending, Environment, Failure, LogLine, Message, Opening, StopReason, Task, Turn};

impl NativeEnvironment {
    pub fn start(&self, seed: u64) -> Box<dyn Environment> {
        Box::new(CheckedEpisode(catch_panic(|| Ok((self.factory)(seed)))))
    }
}

/// Makes failures of panics and of numbers that are not finite. It holds the failure of an episode that did not start.
struct CheckedEpisode(Result<Box<dyn Environment>, Failure>);

impl CheckedEpisode {
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn Environment) -> Result<T, Failure>) -> Result<T, Failure> {
        let episode = self.0.as_mut().map_err(|failure| failure.clone())?;
        catch_panic(|| call(&mut **episode))
    }
}

impl Environment for CheckedEpisode {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        self.call(|episode| episode.reset(task))
    }

    fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure> {
        let turn = self.call(|episode| episode.step(reply, stop_reason))?;
        check_finite("a turn's reward", Some(turn.reward), &turn.metrics).map(|()| turn)
    }

    fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure> {
        let ending = self.call(|episode| episode.finish(stop_reason))?;
        check_finite("the ending's reward", Some(ending.reward), &ending.metrics).map(|()| ending)
    }

    fn take_log(&mut self) -> Vec<LogLine> {
        self.call(|episode| Ok(episode.take_log())).unwrap_or_default()
    }
}
