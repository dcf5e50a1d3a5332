//! The one environment that a run plays.

use std::sync::Arc;

use rollout_sandbox::{Episode, Semaphore};

use super::openenv::payments::Payments;
use super::openenv::{Remote, TaskListing};
use crate::Result;
use crate::config::Settings;
use crate::plugins::{NativeEnvironment, Plugins};
use crate::threads::outside_runtime;
use crate::types::{Ending, Environment, Failure, LogLine, Message, Opening, Outcome, StopReason, Task, Turn};

pub(crate) enum EnvironmentSource {
    /// By name, since its version may change between steps.
    Plugin(String),
    Remote(Box<Remote>),
    Native(Box<NativeEnvironment>),
}

impl EnvironmentSource {
    pub fn choose(settings: &Settings, plugins: &Plugins) -> Result<Option<Self>> {
        if let Some(native) = &plugins.native().environment {
            return Ok(Some(Self::Native(Box::new(native.clone()))));
        }
        Ok(match settings.environment.server() {
            Some(url) => {
                let has_tasks = settings.dataset.data.is_some()
                    || settings.native.tasks.is_some()
                    || !settings.dataset.tasks.is_empty();
                let listing = if has_tasks { TaskListing::Optional } else { TaskListing::Required };
                let remote = outside_runtime(|| Remote::connect(url, &settings.openenv, listing, plugins))?;
                Some(Self::Remote(Box::new(remote)))
            }
            None => plugins.environment(settings)?.map(|plugin| Self::Plugin(plugin.name().to_owned())),
        })
    }

    /// A new episode, which keeps the version in `plugins` to its end.
    pub fn start(&self, seed: u64, plugins: &Plugins, semaphore: &Arc<Semaphore>) -> Box<dyn Environment + '_> {
        match self {
            Self::Plugin(name) => {
                let plugin = plugins.get(name).expect("the played environment cannot be removed");
                Box::new(PluginEpisode { episode: plugin.component.episode(seed), semaphore: Arc::clone(semaphore) })
            }
            Self::Remote(remote) => remote.session(seed, plugins),
            Self::Native(native) => native.start(seed),
        }
    }

    /// What an OpenEnv server has been seen to pay.
    pub fn payments(&self) -> Option<&Payments> {
        let Self::Remote(remote) = self else { return None };
        Some(&remote.payments)
    }

    /// Once a batch has ended: lets a server's payments in all of it decide what a truncated episode is worth.
    pub fn review(&self, outcome: &mut Outcome, stop_reason: StopReason) {
        if let Self::Remote(remote) = self {
            remote.review(outcome, stop_reason);
        }
    }
}

/// Episodes take turns at the cores with the rewards, so that together they keep to `threads`.
struct PluginEpisode {
    episode: Episode,
    semaphore: Arc<Semaphore>,
}

impl Environment for PluginEpisode {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        self.semaphore.run_guest(|| self.episode.reset(task))
    }

    fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure> {
        self.semaphore.run_guest(|| self.episode.step(reply, stop_reason))
    }

    fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure> {
        self.semaphore.run_guest(|| self.episode.finish(stop_reason))
    }

    fn take_log(&mut self) -> Vec<LogLine> {
        self.episode.take_log()
    }
}
