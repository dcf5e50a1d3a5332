//! What an environment says in an episode.

use serde_json::Value;

use crate::contract::{JsonObject, Message, Prompt};

/// How an episode begins.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Opening {
    /// Replaces the task's prompt.
    pub prompt: Prompt,
    /// In the form that chat templates take.
    pub tools: Vec<JsonObject>,
    pub extra: JsonObject,
}

/// An environment's answer to one reply. Its numbers are finite.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Turn {
    /// Appended, or with `fresh_context` replacing all that the model has seen.
    pub messages: Vec<Message>,
    pub fresh_context: bool,
    pub reward: f64,
    pub done: bool,
    pub metrics: Vec<(String, f64)>,
    pub extra: JsonObject,
}

/// An environment's last word on an episode. Its numbers are finite.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Ending {
    pub reward: f64,
    pub metrics: Vec<(String, f64)>,
    /// What rewards see as the rollout's `state`.
    pub state: JsonObject,
    pub extra: JsonObject,
}

impl Opening {
    pub fn new(prompt: Prompt) -> Self {
        Self { prompt, tools: Vec::new(), extra: JsonObject::new() }
    }

    /// A chat that begins with this message from the user.
    pub fn say(text: impl Into<String>) -> Self {
        Self::new(Prompt::Chat(vec![Message::new("user", text)]))
    }

    /// Offers the model a function. `parameters` is a JSON Schema.
    #[must_use]
    pub fn with_tool(mut self, name: &str, description: &str, parameters: Value) -> Self {
        let function = serde_json::json!({"name": name, "description": description, "parameters": parameters});
        self.tools.push(JsonObject::from_iter([("type".into(), "function".into()), ("function".into(), function)]));
        self
    }
}

impl Turn {
    /// The episode goes on with these messages.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            messages: messages.into_iter().collect(),
            fresh_context: false,
            reward: 0.0,
            done: false,
            metrics: Vec::new(),
            extra: JsonObject::new(),
        }
    }

    /// The episode goes on with this message from the user.
    pub fn say(text: impl Into<String>) -> Self {
        Self::new([Message::new("user", text)])
    }

    /// The episode goes on, and the model sees nothing but these messages.
    pub fn fresh(messages: impl IntoIterator<Item = Message>) -> Self {
        Self { fresh_context: true, ..Self::new(messages) }
    }

    /// The episode is over.
    pub fn end() -> Self {
        Self { done: true, ..Self::new([]) }
    }

    #[must_use]
    pub fn with_reward(self, reward: f64) -> Self {
        Self { reward, ..self }
    }

    #[must_use]
    pub fn with_metric(mut self, name: impl Into<String>, value: f64) -> Self {
        self.metrics.push((name.into(), value));
        self
    }
}

impl Ending {
    /// `reward` is added to those of the turns.
    pub fn new(reward: f64) -> Self {
        Self { reward, ..Self::default() }
    }

    #[must_use]
    pub fn with_metric(mut self, name: impl Into<String>, value: f64) -> Self {
        self.metrics.push((name.into(), value));
        self
    }

    #[must_use]
    pub fn with_state(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.state.insert(key.into(), value.into());
        self
    }
}
