//! What an environment says at the start of an episode, after each reply, and at the end.

use serde_json::{Map, Value, json};

use crate::{Message, Prompt, metrics};

/// How an episode starts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Opening {
    /// Replaces the task's prompt.
    pub prompt: Prompt,
    /// The tools on offer, in the form that chat templates take.
    pub tools: Vec<Value>,
}

/// The answer to one reply.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Turn {
    pub messages: Vec<Message>,
    /// Whether the messages replace all that the model has seen.
    pub fresh_context: bool,
    pub reward: f64,
    pub done: bool,
    pub metrics: Vec<(String, f64)>,
}

/// The verdict on a whole episode. Its reward adds to those of the turns.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    pub reward: f64,
    pub metrics: Vec<(String, f64)>,
    /// Rewards read this as [`Rollout::state`](crate::Rollout::state).
    pub state: Map<String, Value>,
}

impl Opening {
    pub fn new(prompt: impl Into<Prompt>) -> Self {
        Self { prompt: prompt.into(), tools: Vec::new() }
    }

    /// Offers a tool, whose `parameters` are a JSON Schema. Its calls come in [`Message::tool_calls`].
    #[must_use]
    pub fn with_tool(mut self, name: &str, description: &str, parameters: Value) -> Self {
        let function = json!({"name": name, "description": description, "parameters": parameters});
        self.tools.push(json!({"type": "function", "function": function}));
        self
    }
}

impl Turn {
    /// The episode goes on after these messages.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self { messages: messages.into_iter().collect(), ..Self::default() }
    }

    /// The episode goes on after one user message.
    pub fn say(text: impl Into<String>) -> Self {
        Self::new([Message::user(text)])
    }

    /// The episode goes on with these messages in place of all that the model has seen.
    pub fn fresh(messages: impl IntoIterator<Item = Message>) -> Self {
        Self { fresh_context: true, ..Self::new(messages) }
    }

    /// The episode ends.
    pub fn end() -> Self {
        Self { done: true, ..Self::default() }
    }

    #[must_use]
    pub fn with_reward(self, reward: f64) -> Self {
        Self { reward, ..self }
    }

    /// Sets a metric, replacing any of the same name.
    #[must_use]
    pub fn with_metric(mut self, name: impl Into<String>, value: f64) -> Self {
        metrics::set(&mut self.metrics, name.into(), value);
        self
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        metrics::get(&self.metrics, name)
    }
}

impl Outcome {
    pub fn new(reward: f64) -> Self {
        Self { reward, ..Self::default() }
    }

    /// Sets one key of what rewards are told about the episode.
    #[must_use]
    pub fn with_state(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.state.insert(key.into(), value.into());
        self
    }

    /// Sets a metric, replacing any of the same name.
    #[must_use]
    pub fn with_metric(mut self, name: impl Into<String>, value: f64) -> Self {
        metrics::set(&mut self.metrics, name.into(), value);
        self
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        metrics::get(&self.metrics, name)
    }
}
