use serde::de::IgnoredAny;

use crate::{Environment, Failure, Message, Opening, Plugin, Result, Rollout, Score, Task, Turn};

/// Fills the role that a plugin does not export.
pub struct Absent;

impl Plugin for Absent {
    type Config = IgnoredAny;

    fn new(_: IgnoredAny) -> Result<Self> {
        Ok(Self)
    }

    fn score(&self, _: &Task, _: &Rollout) -> Result<Score> {
        Err(Failure::config("this plugin provides no reward"))
    }
}

impl Environment for Absent {
    type Config = IgnoredAny;

    fn reset(_: &IgnoredAny, _: &Task, _: u64) -> Result<(Self, Opening)> {
        Err(Failure::config("this plugin provides no environment"))
    }

    fn step(&mut self, _: &Message, _: &str) -> Result<Turn> {
        unreachable!("`reset` never starts an episode")
    }
}
