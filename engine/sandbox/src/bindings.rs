//! The generated bindings, and the conversions to and from them. What a guest returns is checked here.

use crate::{Failure, FailureKind, Info, JsonObject, Message, Prompt, Rollout, Score, Task};
use rollout::plugin::types as wit;

// `wit` is a link to the repository's folder, which `cargo package` follows.
wasmtime::component::bindgen!({ path: "wit", world: "plugin", exports: { default: async } });

pub(crate) fn json_text(object: &JsonObject) -> String {
    serde_json::to_string(object).expect("a JSON object can always be written")
}

fn json_object(text: &str, field: &str) -> Result<JsonObject, Failure> {
    serde_json::from_str(text).map_err(|error| invalid(format!("returned {field} that is no JSON object: {error}")))
}

pub(crate) fn invalid(message: String) -> Failure {
    Failure::new(FailureKind::Invalid, message)
}

impl From<&Message> for wit::Message {
    fn from(message: &Message) -> Self {
        Self { role: message.role.clone(), content: message.content.clone(), extra: json_text(&message.extra) }
    }
}

impl TryFrom<wit::Message> for Message {
    type Error = Failure;

    fn try_from(message: wit::Message) -> Result<Self, Failure> {
        let extra = json_object(&message.extra, "a message's `extra`")?;
        Ok(Self { role: message.role, content: message.content, extra })
    }
}

impl From<&Task> for wit::Task {
    fn from(task: &Task) -> Self {
        Self {
            id: task.id.clone(),
            prompt: match &task.prompt {
                Prompt::Text(text) => wit::Prompt::Text(text.clone()),
                Prompt::Chat(messages) => wit::Prompt::Chat(messages.iter().map(Into::into).collect()),
            },
            level: task.level.clone(),
            data: json_text(&task.data),
            extra: json_text(&task.extra),
        }
    }
}

impl TryFrom<wit::Task> for Task {
    type Error = Failure;

    fn try_from(task: wit::Task) -> Result<Self, Failure> {
        Ok(Self {
            id: task.id,
            prompt: match task.prompt {
                wit::Prompt::Text(text) => Prompt::Text(text),
                wit::Prompt::Chat(chat) => {
                    Prompt::Chat(chat.into_iter().map(Message::try_from).collect::<Result<_, _>>()?)
                }
            },
            level: task.level,
            data: json_object(&task.data, "a task's `data`")?,
            extra: json_object(&task.extra, "a task's `extra`")?,
        })
    }
}

impl From<&Rollout> for wit::Rollout {
    fn from(rollout: &Rollout) -> Self {
        Self {
            messages: rollout.messages.iter().map(Into::into).collect(),
            prefill: rollout.prefill.clone(),
            stop_reason: rollout.stop_reason.as_str().to_owned(),
            tokens: rollout.tokens,
            seed: rollout.seed,
            state: json_text(&rollout.state),
            extra: "{}".to_owned(),
        }
    }
}

impl TryFrom<wit::Score> for Score {
    type Error = Failure;

    fn try_from(score: wit::Score) -> Result<Self, Failure> {
        if let Some(value) = score.value.filter(|value| !value.is_finite()) {
            return Err(invalid(format!("returned {value} as a score, which must be finite")));
        }
        if let Some(wit::Metric { name, value }) = score.metrics.iter().find(|metric| !metric.value.is_finite()) {
            return Err(invalid(format!("returned {value} as the metric `{name}`, which must be finite")));
        }
        let metrics = score.metrics.into_iter().map(|metric| (metric.name, metric.value)).collect();
        Ok(Self { value: score.value, metrics, note: score.note })
    }
}

impl From<wit::Failure> for Failure {
    fn from(failure: wit::Failure) -> Self {
        use FailureKind::{Config, Denied, Plugin, Task, Unavailable};
        let kind = [Task, Config, Unavailable, Denied].into_iter().find(|kind| kind.as_str() == failure.kind);
        Self::new(kind.unwrap_or(Plugin), failure.message)
    }
}

impl From<wit::Info> for Info {
    fn from(info: wit::Info) -> Self {
        let wit::Info { name, version, provides, needs, columns, extra: _ } = info;
        Self { name, version, provides, needs, columns }
    }
}
