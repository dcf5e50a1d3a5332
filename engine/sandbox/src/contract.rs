//! The records of the plugin contract, as plain Rust.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::printable;

/// A JSON object, with its keys in the order they came.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;

/// One message of a chat. As JSON it has the usual form: `role` and `content`, with the other keys beside them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    pub role: String,
    pub content: String,
    /// Other keys, such as `tool_calls` and `name`.
    #[serde(flatten)]
    pub extra: JsonObject,
}

impl Message {
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), extra: JsonObject::new() }
    }
}

/// What the model is given. As JSON it is a string or a list of messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Prompt {
    /// Goes to the model as it is.
    Text(String),
    /// Goes through the model's chat template.
    Chat(Vec<Message>),
}

/// A prompt, and what a plugin needs to judge the replies to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    pub id: String,
    pub prompt: Prompt,
    pub level: Option<String>,
    /// The dataset row's other columns. The model never sees them.
    pub data: JsonObject,
    pub extra: JsonObject,
}

impl Task {
    pub fn new(id: impl Into<String>, prompt: Prompt) -> Self {
        Self { id: id.into(), prompt, level: None, data: JsonObject::new(), extra: JsonObject::new() }
    }

    #[must_use]
    pub fn with_data(self, data: JsonObject) -> Self {
        Self { data, ..self }
    }

    #[must_use]
    pub fn with_level(self, level: impl Into<String>) -> Self {
        Self { level: Some(level.into()), ..self }
    }
}

/// The part of a plugin's own tasks to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Split {
    Train,
    Eval,
}

impl Split {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Eval => "eval",
        }
    }
}

/// Why a rollout ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StopReason {
    /// The model ended its reply.
    Stop,
    /// The reply reached the token limit.
    Length,
    /// The episode reached the turn limit.
    Turns,
}

impl StopReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::Turns => "turns",
        }
    }
}

/// All that followed a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rollout {
    pub messages: Vec<Message>,
    /// What the chat template had already written of the last reply, such as an opened think tag.
    pub prefill: String,
    pub stop_reason: StopReason,
    pub tokens: u32,
    /// Seeds all the randomness that scoring can see.
    pub seed: u64,
    /// What the environment said when the episode finished.
    pub state: JsonObject,
}

impl Rollout {
    pub fn new(messages: Vec<Message>) -> Self {
        Self {
            messages,
            prefill: String::new(),
            stop_reason: StopReason::Stop,
            tokens: 0,
            seed: 0,
            state: JsonObject::new(),
        }
    }

    /// A rollout of one reply.
    pub fn reply(content: impl Into<String>) -> Self {
        Self::new(vec![Message::new("assistant", content)])
    }

    /// The model's last reply, without the `prefill`. Empty if it made none.
    pub fn text(&self) -> &str {
        self.messages.iter().rfind(|message| message.role == "assistant").map_or("", |message| &message.content)
    }

    #[must_use]
    pub fn with_prefill(self, prefill: impl Into<String>) -> Self {
        Self { prefill: prefill.into(), ..self }
    }

    #[must_use]
    pub fn with_stop_reason(self, stop_reason: StopReason) -> Self {
        Self { stop_reason, ..self }
    }

    #[must_use]
    pub fn with_tokens(self, tokens: u32) -> Self {
        Self { tokens, ..self }
    }

    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}

/// A plugin's verdict on one rollout. Every number that a plugin hands over in one is finite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    /// `None` means "does not apply to this task": neither zero nor a failure.
    pub value: Option<f64>,
    pub metrics: Vec<(String, f64)>,
    pub note: Option<String>,
}

impl Score {
    pub fn new(value: f64) -> Self {
        Self { value: Some(value), ..Self::default() }
    }

    pub fn not_applicable() -> Self {
        Self::default()
    }

    #[must_use]
    pub fn with_metric(mut self, name: impl Into<String>, value: f64) -> Self {
        self.metrics.push((name.into(), value));
        self
    }

    #[must_use]
    pub fn with_note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }
}

impl From<f64> for Score {
    fn from(value: f64) -> Self {
        Self::new(value)
    }
}

impl From<Option<f64>> for Score {
    fn from(value: Option<f64>) -> Self {
        Self { value, ..Self::default() }
    }
}

/// Whose fault a failure was. A plugin reports the first five; only the host reports the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FailureKind {
    /// The task is broken, whatever the reply.
    Task,
    /// The plugin's `config` is wrong.
    Config,
    /// Something that the plugin depends on is down.
    Unavailable,
    /// The plugin lacks a grant.
    Denied,
    /// The plugin reported a fault of its own.
    Plugin,
    /// The call ran past its time limit.
    Timeout,
    /// The instance grew past its limit on memory or handles.
    Memory,
    /// The plugin crashed.
    Trap,
    /// The answer breaks the contract: NaN, infinity, a wrong count, bad JSON or too many bytes.
    Invalid,
}

impl FailureKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Config => "config",
            Self::Unavailable => "unavailable",
            Self::Denied => "denied",
            Self::Plugin => "plugin",
            Self::Timeout => "timeout",
            Self::Memory => "memory",
            Self::Trap => "trap",
            Self::Invalid => "invalid",
        }
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// The failure of one call. `Display` escapes control characters, since a plugin wrote the message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{} ({kind})", printable(message))]
#[non_exhaustive]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) partial: Option<Box<Value>>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), partial: None }
    }

    /// A failure of the kind [`FailureKind::Plugin`], from any error or text. It suits `map_err`.
    pub fn other(cause: impl fmt::Display) -> Self {
        Self::new(FailureKind::Plugin, cause.to_string())
    }

    /// Of a reward that adds up several parts: the sum of those that did not fail.
    pub fn partial_value(&self) -> Option<f64> {
        self.partial.as_ref()?["value"].as_f64()
    }

    /// The metrics of such a reward. That of a part which failed has no value.
    pub fn partial_metrics(&self) -> Option<Vec<(&str, Option<f64>)>> {
        let metrics = self.partial.as_ref()?["metrics"].as_object()?;
        Some(metrics.iter().map(|(name, value)| (name.as_str(), value.as_f64())).collect())
    }
}

/// What a plugin says of itself, given its configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    pub name: String,
    pub version: String,
    /// Of "reward", "groupwise", "environment", "tasks", "demonstrations" and "reusable".
    pub provides: Vec<String>,
    /// The grants that this configuration needs.
    pub needs: Vec<String>,
    /// The task columns that it reads.
    pub columns: Vec<String>,
    /// Those of them that some task must have, from `required_columns` in the record's `extra`.
    pub required_columns: Vec<String>,
    /// What its functions import that the sandbox lacks. A call that comes to such an import fails.
    pub lacks: Vec<String>,
    /// What else its user should be told as it loads.
    pub warnings: Vec<String>,
}

impl Info {
    pub fn is_reward(&self) -> bool {
        self.lists("reward") || self.is_groupwise()
    }

    /// Whether it scores a whole group in one call.
    pub fn is_groupwise(&self) -> bool {
        self.lists("groupwise")
    }

    pub fn brings_tasks(&self) -> bool {
        self.lists("tasks")
    }

    pub fn is_environment(&self) -> bool {
        self.lists("environment")
    }

    /// Whether it gives an expert's replies.
    pub fn demonstrates(&self) -> bool {
        self.lists("demonstrations")
    }

    /// Whether one instance may score many rollouts, one call after another.
    pub fn is_reusable(&self) -> bool {
        self.lists("reusable")
    }

    fn lists(&self, role: &str) -> bool {
        self.provides.iter().any(|provided| provided == role)
    }
}

/// One line of a plugin's log. `Display` escapes control characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogLine {
    pub level: String,
    pub text: String,
}

impl fmt::Display for LogLine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", printable(&self.level), printable(&self.text))
    }
}

/// What came of asking one plugin about one rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    pub result: Result<Score, Failure>,
    /// What the plugin logged, also if it then failed. A groupwise call's log is on its first rollout.
    pub log: Vec<LogLine>,
}

impl Outcome {
    #[doc(hidden)]
    pub fn new(result: Result<Score, Failure>) -> Self {
        Self { result, log: Vec::new() }
    }

    /// The unweighted score; `None` if the plugin failed or does not apply.
    pub fn value(&self) -> Option<f64> {
        self.score()?.value
    }

    pub fn score(&self) -> Option<&Score> {
        self.result.as_ref().ok()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.result.as_ref().err()
    }
}
