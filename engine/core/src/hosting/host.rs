//! An environment for agents outside the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use rollout_sandbox::Semaphore;
use serde_json::{Value, json};

use super::episode::{EpisodeContext, EpisodeState, HostedEpisode, ResetOptions, StepResult};
use super::tasks::HostedTasks;
use crate::env::openenv::SERVER_NAME;
use crate::env::source::EnvironmentSource;
use crate::events::Notes;
use crate::plugins::models::HostModels;
use crate::plugins::{Loader, Plugins, load_plugins};
use crate::types::Split;
use crate::{Config, Error, Remedy, Result};

/// The environment of a [`Config`] with the tasks that a run would give it, for an agent of your own. It loads no
/// policy, and starts any number of episodes, from any thread.
///
/// ```no_run
/// use rollout_engine::{Action, Config, EnvironmentHost, Message, ResetOptions, StopReason};
///
/// let host = EnvironmentHost::load(&Config::builder().plugins(["builtin:incident"]).build()?)?;
/// let (mut episode, mut result) = host.reset(ResetOptions::default())?;
/// while !result.done {
///     result = episode.step(Action::Reply(Message::new("assistant", "status"), StopReason::Stop))?;
/// }
/// println!("return {}", episode.state().total_reward);
/// # Ok::<(), rollout_engine::Error>(())
/// ```
pub struct EnvironmentHost {
    environment: EnvironmentSource,
    plugins: Plugins,
    tasks: HostedTasks,
    context: EpisodeContext,
    next_seed: AtomicU64,
    /// No more guests compute at once than there are threads for.
    semaphore: Arc<Semaphore>,
}

impl EnvironmentHost {
    /// Loads the environment, or connects to the OpenEnv server that `env` gives.
    pub fn load(config: &Config) -> Result<Self> {
        Self::load_with_notes(config, |_| ())
    }

    /// As [`Self::load`]. `notes` gets warnings and the environment's log, on any thread.
    pub fn load_with_notes(config: &Config, notes: impl Fn(&str) + Send + Sync + 'static) -> Result<Self> {
        let settings = &config.settings;
        let notes = Arc::new(notes);
        let shared_notes = || -> Notes {
            let notes = Arc::clone(&notes);
            Box::new(move |note| notes(note))
        };
        let plugins = if settings.environment.server().is_some() && settings.plugin_paths.is_empty() {
            Loader::new(HostModels::new(settings, shared_notes()))?.load_all(&[], settings)?
        } else {
            load_plugins(&settings.plugin_paths, settings, shared_notes())?
        };
        let environment = EnvironmentSource::choose(settings, &plugins)?.ok_or_else(|| {
            Error::bad_plugin("none of the plugins is an environment".into()).with_remedies([Remedy::AddPlugin])
        })?;
        let tasks = HostedTasks::choose(settings, &plugins, &environment)?;
        let name = match &environment {
            EnvironmentSource::Plugin(name) => name.clone(),
            EnvironmentSource::Native(native) => native.name.clone(),
            EnvironmentSource::Remote(_) => "openenv".to_owned(),
        };

        for warning in plugins.warnings() {
            notes(&format!("warning: {warning}"));
        }
        for (other, _) in plugins.reward_settings().filter(|(other, _)| *other != name) {
            notes(&format!("warning: the reward `{other}` is unused: only the environment scores here"));
        }
        let threads = match settings.hardware.threads {
            0 => thread::available_parallelism().map_or(1, usize::from),
            threads => threads,
        };
        let context = EpisodeContext {
            name,
            max_turns: settings.environment.max_turns,
            is_remote: matches!(environment, EnvironmentSource::Remote(_)),
            notes: shared_notes(),
        };
        Ok(Self {
            environment,
            plugins,
            tasks,
            context,
            next_seed: settings.seed.into(),
            semaphore: Semaphore::new(threads),
        })
    }

    /// The environment's name, which is "openenv" for a server.
    pub fn name(&self) -> &str {
        &self.context.name
    }

    /// Whether the environment is an OpenEnv server.
    pub fn is_remote(&self) -> bool {
        self.context.is_remote
    }

    /// What an OpenEnv server that offers this environment answers at `/metadata`. `None` unless it is a plugin.
    pub fn metadata(&self) -> Option<Value> {
        let EnvironmentSource::Plugin(name) = &self.environment else { return None };
        let plugin = self.plugins.get(name)?;
        Some(json!({
            "name": plugin.name(),
            "description": format!("The environment plugin {}", plugin.info().name),
            "version": plugin.info().version,
            "sha256": plugin.sha256(),
            "server": SERVER_NAME,
            "max_turns": self.context.max_turns,
            "tasks": {"train": self.tasks.count(Split::Train), "eval": self.tasks.count(Split::Eval)},
        }))
    }

    /// Starts an episode, and gives it with its first observation.
    pub fn reset(&self, options: ResetOptions) -> Result<(HostedEpisode<'_>, StepResult)> {
        let seed = options.seed.unwrap_or_else(|| self.next_seed.fetch_add(1, Ordering::Relaxed));
        let split = options.split.unwrap_or(Split::Train);
        let index = self.task_index(split, options.index, seed)?;
        let task = self.semaphore.run_guest(|| self.tasks.get(split, index, seed));
        let task = task.map_err(|failure| self.context.error(&failure))?;
        let state = EpisodeState {
            episode_id: options.episode_id,
            step_count: 0,
            seed,
            split,
            index,
            level: task.level.clone(),
            total_reward: 0.0,
            stop_reason: None,
        };
        let environment = self.environment.start(seed, &self.plugins, &self.semaphore);
        HostedEpisode::reset(&self.context, environment, &task, state)
    }

    /// `None` for an environment that brings no tasks.
    fn task_index(&self, split: Split, index: Option<u64>, seed: u64) -> Result<Option<u64>> {
        let count = self.tasks.count(split);
        if index.is_none() && self.tasks.is_seeded(split) {
            return Ok(None);
        }
        let index = index.unwrap_or(seed % count.max(1));
        if index >= count {
            let name = self.name();
            let split = split.as_str();
            return Err(Error::bad_input(format!(
                "there is no task at index {index}: `{name}` has {count} {split} tasks"
            )));
        }
        Ok(Some(index))
    }
}
