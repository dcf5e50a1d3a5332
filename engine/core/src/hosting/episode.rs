//! An episode that its caller steps, as OpenEnv and Gymnasium have it.

use serde::{Deserialize, Serialize};

use crate::env::episode::{Action, EpisodeReturn};
use crate::events::Notes;
use crate::threads::outside_runtime;
use crate::types::{Environment, Failure, JsonObject, Message, Prompt, Split, StopReason, Task};
use crate::{Error, Result};

/// Which episode to start. It reads from the arguments of OpenEnv's `reset`, and ignores other keys.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct ResetOptions {
    /// By default, the seeds count up from the `seed` setting.
    pub seed: Option<u64>,
    /// The default is [`Split::Train`].
    pub split: Option<Split>,
    /// The task's place in its split. By default the seed picks it.
    pub index: Option<u64>,
    /// A label of the caller's, which comes back in the [`EpisodeState`].
    pub episode_id: Option<String>,
}

impl ResetOptions {
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    pub fn with_split(self, split: Split) -> Self {
        Self { split: Some(split), ..self }
    }

    pub fn with_index(self, index: u64) -> Self {
        Self { index: Some(index), ..self }
    }

    pub fn with_episode_id(self, episode_id: impl Into<String>) -> Self {
        Self { episode_id: Some(episode_id.into()), ..self }
    }
}

/// What the agent is shown after a reset or a step.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StepResult {
    /// They follow what the agent has seen, or with `fresh_context` replace it.
    pub messages: Vec<Message>,
    pub fresh_context: bool,
    /// `None` after a reset. That of the last step includes the ending's.
    pub reward: Option<f64>,
    /// Those of the last step are followed by the ending's.
    pub metrics: Vec<(String, f64)>,
    pub done: bool,
}

/// Where an episode stands. It holds nothing of the task's data, which may give the answer away.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EpisodeState {
    pub episode_id: Option<String>,
    pub step_count: usize,
    pub seed: u64,
    pub split: Split,
    /// `None` for an environment that makes its episodes from the seed alone.
    pub index: Option<u64>,
    pub level: Option<String>,
    /// The return so far.
    pub total_reward: f64,
    /// Why it ended, once it has.
    pub stop_reason: Option<StopReason>,
}

/// What the episodes of one host share.
pub(super) struct EpisodeContext {
    pub name: String,
    pub max_turns: usize,
    pub is_remote: bool,
    pub notes: Notes,
}

impl EpisodeContext {
    pub fn error(&self, failure: &Failure) -> Error {
        Error::plugin_failed(format!("the environment `{}` failed: {failure}", self.name)).with_plugin(&self.name)
    }

    /// Makes one call, and passes on what the environment logged in it.
    fn call<T: Send>(
        &self,
        environment: &mut dyn Environment,
        method: impl FnOnce(&mut dyn Environment) -> Result<T, Failure> + Send,
    ) -> Result<T> {
        let result = if self.is_remote { outside_runtime(|| Ok(method(environment)))? } else { method(environment) };
        for line in environment.take_log() {
            (self.notes)(&format!("{}: {line}", self.name));
        }
        result.map_err(|failure| self.error(&failure))
    }
}

/// One episode of an [`EnvironmentHost`](crate::EnvironmentHost). Its return is counted as in training.
pub struct HostedEpisode<'a> {
    context: &'a EpisodeContext,
    /// Gone once the episode has ended or failed.
    environment: Option<Box<dyn Environment + 'a>>,
    tools: Vec<JsonObject>,
    episode_return: EpisodeReturn,
    state: EpisodeState,
}

impl<'a> HostedEpisode<'a> {
    pub(super) fn reset(
        context: &'a EpisodeContext,
        mut environment: Box<dyn Environment + 'a>,
        task: &Task,
        state: EpisodeState,
    ) -> Result<(Self, StepResult)> {
        let opening = context.call(&mut *environment, |environment| environment.reset(task))?;
        let messages = match opening.prompt {
            Prompt::Chat(messages) => messages,
            Prompt::Text(text) => vec![Message::new("user", text)],
            _ => return Err(Error::Engine("the opening is neither text nor a chat".into())),
        };
        let episode_return = EpisodeReturn::default();
        let episode = Self { context, environment: Some(environment), tools: opening.tools, episode_return, state };
        Ok((episode, StepResult { messages, fresh_context: true, ..StepResult::default() }))
    }

    /// The tools that the agent may call, as JSON schemas.
    pub fn tools(&self) -> &[JsonObject] {
        &self.tools
    }

    pub fn state(&self) -> &EpisodeState {
        &self.state
    }

    /// The episode ends when the environment is done, at `max_turns`, on [`Action::Finish`], or with an error. A step
    /// after that is an input error.
    pub fn step(&mut self, action: Action) -> Result<StepResult> {
        let Some(mut environment) = self.environment.take() else {
            return Err(Error::bad_input("the episode is over. Reset to start another".into()));
        };
        let turn = match action {
            Action::Reply(message, stop_reason) => {
                self.context.call(&mut *environment, |environment| environment.step(&message, stop_reason))?
            }
            Action::Finish(stop_reason) => return self.finish(environment, stop_reason, StepResult::default()),
        };
        self.episode_return.add(&turn);
        self.state.step_count = self.episode_return.turns();
        self.state.total_reward = self.episode_return.reward();

        let result = StepResult {
            messages: turn.messages,
            fresh_context: turn.fresh_context,
            reward: Some(turn.reward),
            metrics: turn.metrics,
            done: false,
        };
        if turn.done {
            self.finish(environment, StopReason::Stop, result)
        } else if self.state.step_count >= self.context.max_turns {
            self.finish(environment, StopReason::Turns, result)
        } else {
            self.environment = Some(environment);
            Ok(result)
        }
    }

    /// Adds the ending to the last step's `result`.
    fn finish(
        &mut self,
        mut environment: Box<dyn Environment + 'a>,
        stop_reason: StopReason,
        mut result: StepResult,
    ) -> Result<StepResult> {
        let ending = self.context.call(&mut *environment, |environment| environment.finish(stop_reason))?;
        self.state.total_reward = self.episode_return.total(&ending).map_err(|failure| self.context.error(&failure))?;
        self.state.stop_reason = Some(stop_reason);
        result.reward = Some(result.reward.unwrap_or(0.0) + ending.reward);
        result.metrics.extend(ending.metrics);
        result.done = true;
        Ok(result)
    }
}
