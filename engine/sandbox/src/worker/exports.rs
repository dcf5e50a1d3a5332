//! The contract's calls, on a worker.

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};

use super::{Pool, process::Worker};
use crate::{
    Failure, Grants, Info, LoadError, LogLine,
    bindings::rollout::plugin::types as wit,
    exports::start_failed,
    guest::{Answer, Guest, Program},
    host::Host,
    runtime::InstanceUse,
};

/// An episode has a process of its own, so that a crash costs no other. Any other call borrows one from the pool.
struct Calls {
    pool: Arc<Pool>,
    host: Host,
    episode: Option<Worker>,
    /// Whether a worker's `init` serves all its calls.
    is_reused: bool,
}

impl Program for Pool {
    fn sha256(&self) -> &str {
        &self.file.sha256
    }

    fn describe(self: Arc<Self>) -> Result<Info, LoadError> {
        let described = self.host(&Grants::default()).and_then(|mut host| {
            let timeout = self.file.limits.timeout;
            let info: Result<wit::Info, wit::Failure> = self
                .with_worker(|worker| worker.request(&self, &mut host, timeout, 1, "describe", [&self.file.config]))?;
            Ok(info?.into())
        });
        described.map_err(LoadError::Start)
    }

    fn start(self: Arc<Self>, grants: &Grants, _: u64, usage: InstanceUse) -> Result<Box<dyn Guest>, Failure> {
        let mut host = self.host(grants)?;
        let episode = match usage {
            InstanceUse::Episode => Some(self.with_worker(|worker| worker.fork(&self, &mut host))?),
            InstanceUse::OneCall | InstanceUse::ManyCalls => None,
        };
        Ok(Box::new(Calls { pool: self, host, episode, is_reused: !matches!(usage, InstanceUse::OneCall) }))
    }
}

impl Calls {
    fn call<T: DeserializeOwned>(&mut self, rollouts: usize, name: &str, arguments: impl Serialize) -> Answer<T> {
        let Self { pool, host, episode, is_reused } = self;
        let timeout = pool.file.limits.timeout;
        let work = |worker: &mut Worker| {
            if !(*is_reused && worker.is_initialised) {
                worker.request::<Result<(), wit::Failure>>(pool, host, timeout, 1, "init", [&pool.file.config])??;
                worker.is_initialised = *is_reused;
            }
            worker.request(pool, host, timeout, rollouts, name, arguments)
        };
        match episode {
            Some(worker) => work(worker),
            None => pool.with_worker(work),
        }
    }
}

impl Guest for Calls {
    fn try_out(&mut self, _: &Info) -> Result<(), LoadError> {
        let Self { pool, host, .. } = self;
        let timeout = pool.file.limits.timeout;
        let started: Answer<()> =
            pool.with_worker(|worker| worker.request(pool, host, timeout, 1, "init", [&pool.file.config]));
        started.and_then(|started| Ok(started?)).map_err(|failure| start_failed(failure, self))
    }

    fn evaluate(
        &mut self,
        task: &wit::Task,
        rollouts: &[wit::Rollout],
        _: Option<u64>,
    ) -> Answer<Vec<Result<wit::Score, wit::Failure>>> {
        self.call(rollouts.len(), "evaluate", (task, rollouts))
    }

    fn reset(&mut self, task: &wit::Task, seed: u64) -> Answer<wit::Opening> {
        self.call(1, "reset", (task, seed))
    }

    fn step(&mut self, reply: &wit::Message, stop_reason: &str) -> Answer<wit::Turn> {
        self.call(1, "step", (reply, stop_reason))
    }

    fn finish(&mut self, stop_reason: &str) -> Answer<wit::Outcome> {
        self.call(1, "finish", [stop_reason])
    }

    fn count(&mut self, split: &str) -> Answer<u64> {
        self.call(1, "count", [split])
    }

    fn get(&mut self, split: &str, index: u64) -> Answer<wit::Task> {
        self.call(1, "get", (split, index))
    }

    fn demonstrate(
        &mut self,
        task: &wit::Task,
        transcript: &[wit::Message],
        seed: u64,
    ) -> Answer<Option<wit::Message>> {
        self.call(1, "demonstrate", (task, transcript, seed))
    }

    fn stopped(&self) -> Option<&Failure> {
        self.episode.as_ref()?.stopped()
    }

    fn take_log(&mut self) -> Vec<LogLine> {
        self.host.log.take_lines()
    }
}
