//! What a plugin's code is to its host, whether it is a component or runs in worker processes.

use std::sync::Arc;

use crate::{Failure, Grants, Info, LoadError, LogLine, bindings::rollout::plugin::types as wit, runtime::InstanceUse};

/// The outer failure is the host's word, and the inner one the guest's own.
pub(crate) type Answer<T> = Result<Result<T, wit::Failure>, Failure>;

/// One version of a plugin's code, with its configuration and limits.
pub(crate) trait Program: Send + Sync {
    /// In hex.
    fn sha256(&self) -> &str;

    /// Calls `describe`, with no grants.
    fn describe(self: Arc<Self>) -> Result<Info, LoadError>;

    fn start(self: Arc<Self>, grants: &Grants, seed: u64, usage: InstanceUse) -> Result<Box<dyn Guest>, Failure>;
}

/// The contract's exports. The first call is preceded by `init`.
pub(crate) trait Guest: Send {
    /// Calls `init` alone, and checks that the exports are those that `info` lists.
    fn try_out(&mut self, info: &Info) -> Result<(), LoadError>;

    /// It has the time limits once for each rollout. With a `new_seed`, WASI's randomness starts over from that.
    fn evaluate(
        &mut self,
        task: &wit::Task,
        rollouts: &[wit::Rollout],
        new_seed: Option<u64>,
    ) -> Answer<Vec<Result<wit::Score, wit::Failure>>>;

    fn reset(&mut self, task: &wit::Task, seed: u64) -> Answer<wit::Opening>;

    fn step(&mut self, reply: &wit::Message, stop_reason: &str) -> Answer<wit::Turn>;

    fn finish(&mut self, stop_reason: &str) -> Answer<wit::Outcome>;

    fn count(&mut self, split: &str) -> Answer<u64>;

    fn get(&mut self, split: &str, index: u64) -> Answer<wit::Task>;

    fn demonstrate(&mut self, task: &wit::Task, transcript: &[wit::Message], seed: u64)
    -> Answer<Option<wit::Message>>;

    /// What stopped it in the middle of a call. It never runs again after that.
    fn stopped(&self) -> Option<&Failure>;

    /// What was logged since this was last called.
    fn take_log(&mut self) -> Vec<LogLine>;
}
