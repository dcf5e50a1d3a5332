//! An environment for players outside the engine: a person, a script or another trainer.

pub(crate) mod tasks;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use rollout_sandbox::Semaphore;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::tasks::Tasks;
use crate::env::openenv::{Remote, SERVER_NAME};
use crate::env::source::EnvironmentSource;
use crate::plugins::models::HostModels;
use crate::plugins::{LoadedPlugin, Loader, Plugins, load_plugins};
use crate::types::{Environment, Failure, JsonObject, Message, Prompt, Split, StopReason};
use crate::{Config, Error, Result};

/// Starts any number of episodes, from any thread. An [`Error::Input`] from an episode is the player's fault.
pub struct Host {
    played: Played,
    plugins: Plugins,
    tasks: Tasks,
    max_turns: usize,
    next_seed: AtomicU64,
    /// Time limits are on the wall clock, so no more guests compute at once than there are threads for.
    permits: Arc<Semaphore>,
    notes: fn(&str),
}

enum Played {
    Plugin(Arc<LoadedPlugin>),
    /// Its sessions borrow it, and a command has one host until it ends.
    Server(&'static Remote),
}

/// Which episode to play. Other keys are ignored, as by every OpenEnv server.
#[derive(Deserialize)]
pub struct Start {
    seed: Option<u64>,
    split: Option<Split>,
    index: Option<u64>,
    episode_id: Option<String>,
}

/// A player's reply.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    message: String,
    tool_calls: Option<Vec<JsonObject>>,
    /// In place of a reply: the player's budget has ended the episode.
    finish: Option<StopReason>,
    #[serde(rename = "metadata")]
    _metadata: Option<JsonObject>,
}

/// What a player is shown after a reset or a step, in OpenEnv's form.
#[derive(Serialize)]
pub struct Observed {
    pub observation: Observation,
    /// `None` after a reset.
    pub reward: Option<f64>,
    pub done: bool,
}

#[derive(Serialize)]
pub struct Observation {
    pub prompt: String,
    pub messages: Vec<Message>,
    pub tools: Vec<JsonObject>,
    pub fresh_context: bool,
    pub metrics: JsonObject,
}

/// Where an episode stands. It holds nothing of the task's data, which may give the answer away.
#[derive(Serialize)]
pub struct State {
    pub episode_id: Option<String>,
    pub step_count: usize,
    pub seed: u64,
    pub split: Split,
    pub index: Option<u64>,
    pub level: Option<String>,
    pub total_reward: f64,
    pub stop_reason: Option<StopReason>,
}

/// One episode, in an instance of its own.
pub struct Game {
    host: Arc<Host>,
    /// Gone once the episode has ended or failed.
    episode: Option<Box<dyn Environment>>,
    tools: Vec<JsonObject>,
    state: State,
}

impl Start {
    pub fn parse(arguments: Value) -> Result<Self> {
        parse_object(arguments, r#"reset's arguments, such as {"seed": 1, "split": "eval", "index": 0}"#)
    }
}

impl Action {
    pub fn parse(action: Value) -> Result<Self> {
        let action: Self = parse_object(action, r#"an action, such as {"message": "TEXT"}"#)?;
        let is_call = |call: &JsonObject| {
            call.get("function").is_some_and(|called| called["name"].is_string() && called["arguments"].is_object())
        };
        if !action.tool_calls.iter().flatten().all(is_call) {
            let form = r#"{"type": "function", "function": {"name": "NAME", "arguments": {...}}}"#;
            return Err(Error::Input(format!("each of `tool_calls` must have the form {form}")));
        }
        Ok(action)
    }

    fn into_message(self) -> Message {
        let mut message = Message::new("assistant", self.message);
        let calls = self.tool_calls.filter(|calls| !calls.is_empty());
        message.extra.extend(calls.map(|calls| ("tool_calls".to_owned(), calls.into())));
        message
    }
}

fn parse_object<T: DeserializeOwned>(value: Value, expected: &str) -> Result<T> {
    let parsed = JsonObject::deserialize(value).and_then(|object| T::deserialize(Value::Object(object)));
    parsed.map_err(|error| Error::Input(format!("{error}. Give {expected}")))
}

impl Played {
    fn name(&self) -> &str {
        match self {
            Self::Plugin(plugin) => plugin.name(),
            Self::Server(_) => "openenv",
        }
    }
}

impl Host {
    /// `notes` gets warnings and the plugin's log, on any thread.
    pub fn load(config: &Config, notes: fn(&str)) -> Result<Arc<Self>> {
        let settings = &config.settings;
        let plugins = if settings.environment.server().is_some() && settings.plugin_paths.is_empty() {
            Loader::new(HostModels::new(settings, Box::new(notes)))?.load_all(&[], settings)?
        } else {
            load_plugins(&settings.plugin_paths, settings, Box::new(notes))?
        };
        let environment = EnvironmentSource::choose(settings, &plugins)?
            .ok_or_else(|| Error::Input("none of the plugins is an environment. Give one to --plugins".into()))?;
        let tasks = Tasks::choose(settings, &plugins, &environment)?;
        let played = match environment {
            EnvironmentSource::Plugin(name) => {
                let plugin = plugins.shared().find(|plugin| plugin.name() == name);
                Played::Plugin(Arc::clone(plugin.expect("the name came from these plugins")))
            }
            EnvironmentSource::Native(_) => return Err(Error::Input("only a plugin or a server can be hosted".into())),
            EnvironmentSource::Remote(remote) => Played::Server(Box::leak(remote)),
        };
        plugins.warnings().iter().for_each(|warning| notes(&format!("warning: {warning}")));
        for other in plugins.rewards().filter(|other| other.name() != played.name()) {
            notes(&format!("warning: the reward `{}` is unused: only the environment pays here", other.name()));
        }
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Ok(Arc::new(Self {
            played,
            plugins,
            tasks,
            max_turns: settings.environment.max_turns,
            next_seed: settings.seed.into(),
            permits: Semaphore::new(if settings.hardware.threads == 0 { cores } else { settings.hardware.threads }),
            notes,
        }))
    }

    pub fn name(&self) -> &str {
        self.played.name()
    }

    /// Whether the environment is an OpenEnv server.
    pub fn is_remote(&self) -> bool {
        matches!(self.played, Played::Server(_))
    }

    /// Null for a server, which has its own.
    pub fn metadata(&self) -> Value {
        let Played::Plugin(plugin) = &self.played else { return Value::Null };
        json!({
            "name": plugin.name(),
            "description": format!("The environment plugin {}", plugin.info().name),
            "version": plugin.info().version,
            "sha256": plugin.sha256(),
            "server": SERVER_NAME,
            "max_turns": self.max_turns,
            "tasks": {"train": self.tasks.count(Split::Train), "eval": self.tasks.count(Split::Eval)},
        })
    }

    pub fn start(self: &Arc<Self>, start: Start) -> Result<(Game, Observed)> {
        let seed = start.seed.unwrap_or_else(|| self.next_seed.fetch_add(1, Ordering::Relaxed));
        let split = start.split.unwrap_or(Split::Train);
        let index = self.task_index(split, start.index, seed)?;
        let task = self.permits.run_guest(|| self.tasks.get(split, index, seed));
        let task = task.map_err(|failure| self.failed(&failure))?;
        let mut episode: Box<dyn Environment> = match &self.played {
            Played::Plugin(plugin) => Box::new(plugin.component.episode(seed)),
            Played::Server(remote) => remote.session(seed, &self.plugins),
        };
        let opening = self.call(&mut *episode, |episode| episode.reset(&task))?;
        let messages = match opening.prompt {
            Prompt::Chat(messages) => messages,
            Prompt::Text(text) => vec![Message::new("user", text)],
            _ => return Err(Error::Engine("the opening is neither text nor a chat".into())),
        };
        let (episode_id, level) = (start.episode_id, task.level);
        let state =
            State { episode_id, step_count: 0, seed, split, index, level, total_reward: 0.0, stop_reason: None };
        let game = Game { host: Arc::clone(self), episode: Some(episode), tools: opening.tools, state };
        let observation = game.observation(messages, true, Vec::new());
        Ok((game, Observed { observation, reward: None, done: false }))
    }

    /// `None` for an environment that brings no tasks.
    fn task_index(&self, split: Split, index: Option<u64>, seed: u64) -> Result<Option<u64>> {
        let count = self.tasks.count(split);
        if index.is_none() && self.tasks.is_seeded(split) {
            return Ok(None);
        }
        let index = index.unwrap_or(seed % count.max(1));
        if index >= count {
            let (name, split) = (self.name(), split.as_str());
            return Err(Error::Input(format!("there is no task at index {index}: `{name}` has {count} {split} tasks")));
        }
        Ok(Some(index))
    }

    fn call<T>(
        &self,
        episode: &mut dyn Environment,
        call: impl FnOnce(&mut dyn Environment) -> Result<T, Failure>,
    ) -> Result<T> {
        let result = self.permits.run_guest(|| call(episode));
        episode.take_log().iter().for_each(|line| (self.notes)(&format!("{}: {line}", self.name())));
        result.map_err(|failure| self.failed(&failure))
    }

    fn failed(&self, failure: &Failure) -> Error {
        Error::Plugin(format!("the environment `{}` failed: {failure}", self.name()))
    }
}

impl Game {
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The last step's reward and metrics include the outcome's.
    pub fn step(&mut self, action: Action) -> Result<Observed> {
        if let Some(stop_reason) = action.finish {
            return self.cut_short(stop_reason);
        }
        let mut episode = self.take_episode()?;
        let mut turn =
            self.host.call(&mut *episode, |episode| episode.step(&action.into_message(), StopReason::Stop))?;
        self.state.step_count += 1;
        if turn.done || self.state.step_count >= self.host.max_turns {
            let (reward, metrics) =
                self.finish(episode, if turn.done { StopReason::Stop } else { StopReason::Turns })?;
            turn.reward += reward;
            turn.metrics.extend(metrics);
        } else {
            self.episode = Some(episode);
        }
        Ok(self.pay(turn.reward, self.observation(turn.messages, turn.fresh_context, turn.metrics)))
    }

    /// Ends the episode as a budget does.
    fn cut_short(&mut self, stop_reason: StopReason) -> Result<Observed> {
        let episode = self.take_episode()?;
        let (reward, metrics) = self.finish(episode, stop_reason)?;
        Ok(self.pay(reward, self.observation(Vec::new(), false, metrics)))
    }

    /// The player has no more replies.
    pub fn give_up(&mut self) -> Result<Observed> {
        self.cut_short(StopReason::Turns)
    }

    fn take_episode(&mut self) -> Result<Box<dyn Environment>> {
        self.episode.take().ok_or_else(|| Error::Input("the episode is over. Reset to start another".into()))
    }

    fn finish(
        &mut self,
        mut episode: Box<dyn Environment>,
        stop_reason: StopReason,
    ) -> Result<(f64, Vec<(String, f64)>)> {
        let ending = self.host.call(&mut *episode, |episode| episode.finish(stop_reason))?;
        self.state.stop_reason = Some(stop_reason);
        Ok((ending.reward, ending.metrics))
    }

    fn pay(&mut self, reward: f64, observation: Observation) -> Observed {
        self.state.total_reward += reward;
        Observed { observation, reward: Some(reward), done: self.episode.is_none() }
    }

    fn observation(&self, messages: Vec<Message>, fresh_context: bool, metrics: Vec<(String, f64)>) -> Observation {
        let prompt = messages.iter().map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n\n");
        let metrics = metrics.into_iter().map(|(name, value)| (name, value.into())).collect();
        Observation { prompt, messages, tools: self.tools.clone(), fresh_context, metrics }
    }
}
