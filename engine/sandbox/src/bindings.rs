//! The generated bindings, and the conversions to and from them. What a guest returns is checked here.

use std::fmt::Display;

use rollout::plugin::types as wit;

use crate::{
    Ending, Failure, FailureKind, Info, JsonObject, Message, Opening, Prompt, Rollout, Score, Task, Turn,
    host::log::shortened,
};

// `wit` is a link to the repository's folder, which `cargo package` follows.
wasmtime::component::bindgen!({
    path: "wit",
    world: "plugin",
    imports: { "rollout:plugin/models": async, "rollout:plugin/http": async | trappable },
    exports: { default: async },
    // For worker processes.
    additional_derives: [serde::Deserialize, serde::Serialize],
});

pub(crate) fn json_text(object: &JsonObject) -> String {
    serde_json::to_string(object).expect("a JSON object can always be written")
}

fn json_object(text: &str, field: &str) -> Result<JsonObject, Failure> {
    serde_json::from_str(text).map_err(|error| invalid(format!("returned {field} that is no JSON object: {error}")))
}

fn finite(value: f64, what: impl Display) -> Result<f64, Failure> {
    if value.is_finite() {
        Ok(value)
    } else {
        Err(invalid(format!("returned {value} as {what}, which must be finite")))
    }
}

fn metrics(metrics: Vec<wit::Metric>) -> Result<Vec<(String, f64)>, Failure> {
    let checked = |wit::Metric { name, value }| {
        finite(value, format_args!("the metric `{name}`"))?;
        Ok((name, value))
    };
    metrics.into_iter().map(checked).collect()
}

pub(crate) fn messages(messages: Vec<wit::Message>) -> Result<Vec<Message>, Failure> {
    messages.into_iter().map(Message::try_from).collect()
}

pub(crate) fn invalid(message: String) -> Failure {
    Failure::new(FailureKind::Invalid, shortened(message))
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
            prompt: task.prompt.try_into()?,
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
        let value = score.value.map(|value| finite(value, "a score")).transpose()?;
        Ok(Self { value, metrics: metrics(score.metrics)?, note: score.note })
    }
}

impl TryFrom<wit::Prompt> for Prompt {
    type Error = Failure;

    fn try_from(prompt: wit::Prompt) -> Result<Self, Failure> {
        Ok(match prompt {
            wit::Prompt::Text(text) => Self::Text(text),
            wit::Prompt::Chat(chat) => Self::Chat(messages(chat)?),
        })
    }
}

impl TryFrom<wit::Opening> for Opening {
    type Error = Failure;

    fn try_from(opening: wit::Opening) -> Result<Self, Failure> {
        Ok(Self {
            prompt: opening.prompt.try_into()?,
            tools: opening.tools.iter().map(|tool| json_object(tool, "a tool")).collect::<Result<_, _>>()?,
            extra: json_object(&opening.extra, "an opening's `extra`")?,
        })
    }
}

impl TryFrom<wit::Turn> for Turn {
    type Error = Failure;

    fn try_from(turn: wit::Turn) -> Result<Self, Failure> {
        Ok(Self {
            messages: messages(turn.messages)?,
            fresh_context: turn.fresh_context,
            reward: finite(turn.reward, "a turn's reward")?,
            done: turn.done,
            metrics: metrics(turn.metrics)?,
            extra: json_object(&turn.extra, "a turn's `extra`")?,
        })
    }
}

impl TryFrom<wit::Outcome> for Ending {
    type Error = Failure;

    fn try_from(outcome: wit::Outcome) -> Result<Self, Failure> {
        Ok(Self {
            reward: finite(outcome.reward, "an outcome's reward")?,
            metrics: metrics(outcome.metrics)?,
            state: json_object(&outcome.state, "an outcome's `state`")?,
            extra: json_object(&outcome.extra, "an outcome's `extra`")?,
        })
    }
}

impl From<Failure> for wit::Failure {
    fn from(failure: Failure) -> Self {
        Self { kind: failure.kind.as_str().to_owned(), message: failure.message, extra: "{}".to_owned() }
    }
}

impl From<wit::Failure> for Failure {
    fn from(failure: wit::Failure) -> Self {
        use FailureKind::{Config, Denied, Plugin, Task, Unavailable};
        let kind = [Task, Config, Unavailable, Denied].into_iter().find(|kind| kind.as_str() == failure.kind);
        let extra = json_object(&shortened(failure.extra), "extra").ok();
        let partial = extra.and_then(|mut extra| extra.remove("partial")).map(Box::new);
        Self { partial, ..Self::new(kind.unwrap_or(Plugin), shortened(failure.message)) }
    }
}

impl From<wit::Info> for Info {
    fn from(info: wit::Info) -> Self {
        let wit::Info { name, version, provides, needs, columns, extra } = info;
        let mut extra = json_object(&extra, "extra").unwrap_or_default();
        let mut list = |key| extra.remove(key).and_then(|list| serde_json::from_value(list).ok()).unwrap_or_default();
        let required_columns = list("required_columns");
        let lacks = list("lacks");
        Self { name, version, provides, needs, columns, required_columns, lacks, warnings: list("warnings") }
    }
}
