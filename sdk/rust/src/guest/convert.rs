//! Between the SDK's types and the contract's records.

use serde_json::{Map, Value};

use super::bindings::rollout::plugin::types as wit;
use crate::{Failure, FailureKind, Message, Opening, Outcome, Prompt, Result, Rollout, Score, Task, Turn};

pub const NO_EXTRA: &str = "{}";

pub fn json_text(object: Map<String, Value>) -> String {
    Value::Object(object).to_string()
}

pub fn all_into<T>(items: impl IntoIterator<Item = impl Into<T>>) -> Vec<T> {
    items.into_iter().map(Into::into).collect()
}

fn parse_object(json: &str, what: &str) -> Result<Map<String, Value>> {
    serde_json::from_str(json)
        .map_err(|error| Failure::task(format!("{what} cannot be read as a JSON object: {error}")))
}

pub fn parse_messages(messages: Vec<wit::Message>) -> Result<Vec<Message>> {
    messages.into_iter().map(Message::try_from).collect()
}

impl wit::Failure {
    /// Not `From`: the record is a standard error, which `?` would blame on the plugin whatever its kind.
    pub(super) fn into_sdk(self) -> Failure {
        match self.kind.as_str() {
            "task" => Failure::task(self.message),
            "config" => Failure::config(self.message),
            "unavailable" => Failure::unavailable(self.message),
            "denied" => Failure::denied(self.message),
            _ => Failure::plugin(self.message),
        }
    }
}

impl From<Failure> for wit::Failure {
    fn from(failure: Failure) -> Self {
        let kind = match failure.kind {
            FailureKind::Task => "task",
            FailureKind::Config => "config",
            FailureKind::Unavailable => "unavailable",
            FailureKind::Denied => "denied",
            FailureKind::Plugin => "plugin",
        };
        Self { kind: kind.into(), message: failure.message, extra: NO_EXTRA.into() }
    }
}

impl From<(String, f64)> for wit::Metric {
    fn from((name, value): (String, f64)) -> Self {
        Self { name, value }
    }
}

impl From<Score> for wit::Score {
    fn from(score: Score) -> Self {
        Self { value: score.value, metrics: all_into(score.metrics), note: score.note, extra: NO_EXTRA.into() }
    }
}

impl TryFrom<wit::Message> for Message {
    type Error = Failure;

    fn try_from(message: wit::Message) -> Result<Self> {
        Ok(Self { role: message.role, content: message.content, extra: parse_object(&message.extra, "a message")? })
    }
}

impl From<Message> for wit::Message {
    fn from(message: Message) -> Self {
        Self { role: message.role, content: message.content, extra: json_text(message.extra) }
    }
}

impl From<Prompt> for wit::Prompt {
    fn from(prompt: Prompt) -> Self {
        match prompt {
            Prompt::Text(text) => Self::Text(text),
            Prompt::Chat(messages) => Self::Chat(all_into(messages)),
        }
    }
}

impl TryFrom<wit::Rollout> for Rollout {
    type Error = Failure;

    fn try_from(rollout: wit::Rollout) -> Result<Self> {
        Ok(Self {
            messages: parse_messages(rollout.messages)?,
            prefill: rollout.prefill,
            stop_reason: rollout.stop_reason,
            tokens: rollout.tokens,
            seed: rollout.seed,
            state: parse_object(&rollout.state, "the episode's state")?,
        })
    }
}

impl TryFrom<wit::Task> for Task {
    type Error = Failure;

    fn try_from(task: wit::Task) -> Result<Self> {
        let prompt = match task.prompt {
            wit::Prompt::Text(text) => Prompt::Text(text),
            wit::Prompt::Chat(messages) => Prompt::Chat(parse_messages(messages)?),
        };
        Ok(Self { id: task.id, prompt, level: task.level, columns: parse_object(&task.data, "the columns")? })
    }
}

impl From<Task> for wit::Task {
    fn from(Task { id, prompt, level, columns }: Task) -> Self {
        Self { id, prompt: prompt.into(), level, data: json_text(columns), extra: NO_EXTRA.into() }
    }
}

impl From<Opening> for wit::Opening {
    fn from(Opening { prompt, tools }: Opening) -> Self {
        Self { prompt: prompt.into(), tools: tools.iter().map(Value::to_string).collect(), extra: NO_EXTRA.into() }
    }
}

impl From<Turn> for wit::Turn {
    fn from(Turn { messages, fresh_context, reward, done, metrics }: Turn) -> Self {
        let messages = all_into(messages);
        let metrics = all_into(metrics);
        Self { messages, fresh_context, reward, done, metrics, extra: NO_EXTRA.into() }
    }
}

impl From<Outcome> for wit::Outcome {
    fn from(Outcome { reward, metrics, state }: Outcome) -> Self {
        Self { reward, metrics: all_into(metrics), state: json_text(state), extra: NO_EXTRA.into() }
    }
}
