//! Between the server's JSON and the model's text, as far as settings can say.

use rollout_sandbox::{Opening, Turn};
use serde::Deserialize;
use serde_json::{Value, json};

use super::template::{at, fill, fill_text, text};
use super::wire::{SessionError, StepResponse, number};
use crate::config::OpenEnvSettings;
use crate::types::{Failure, FailureKind, Message, Prompt, Task};

/// What every template of an episode can use.
pub(super) fn scope(task: &Task, seed: u64) -> Value {
    let mut columns = task.data.clone();
    columns.entry("id").or_insert(json!(task.id));
    columns.entry("prompt").or_insert(match &task.prompt {
        Prompt::Chat(messages) => json!(messages.last().map(|message| &message.content)),
        prompt => json!(prompt),
    });
    // NumPy takes no seed of more than 32 bits.
    json!({"task": columns, "seed": (seed ^ (seed >> 32)) as u32})
}

/// Lays `over` on `base`, table by table.
pub(super) fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

pub(super) fn reset_arguments(settings: &OpenEnvSettings, task: &Task, seed: u64) -> Result<Value, Failure> {
    let scope = scope(task, seed);
    let mut arguments = json!({"seed": scope["seed"]});
    if let Some(id) = task.data.get("task_id") {
        arguments["task_id"] = id.clone();
    }
    merge(&mut arguments, fill(&json!(settings.reset), &scope)?);
    Ok(arguments)
}

pub(super) fn opening(settings: &OpenEnvSettings, scope: &Value) -> Result<Opening, Failure> {
    let observation = &scope["observation"];
    let messages = messages(settings.prompt.as_deref(), scope)?;
    let prompt = match (settings.chat, messages.is_empty()) {
        (_, true) => {
            let message = "the first observation holds nothing to show. Set `openenv.prompt`";
            return Err(Failure::new(FailureKind::Config, message));
        }
        (true, _) => Prompt::Chat(messages),
        (false, _) => Prompt::Text(messages.into_iter().map(|message| message.content).collect::<Vec<_>>().join("\n")),
    };
    let mut opening = Opening::new(prompt);
    opening.tools = Vec::deserialize(&observation["tools"]).unwrap_or_default();
    Ok(opening)
}

/// What the model is shown of an answer. The reward and the metrics are added by the caller.
pub(super) fn turn(settings: &OpenEnvSettings, answer: &StepResponse, scope: &Value) -> Result<Turn, Failure> {
    let mut turn = Turn::new(match messages(settings.feedback.as_deref(), scope) {
        // The last observation often lacks fields, and the model never reads it.
        Err(_) if answer.done => Vec::new(),
        messages => messages?,
    });
    turn.fresh_context = scope["observation"]["fresh_context"] == true;
    Ok(turn)
}

fn messages(template: Option<&str>, scope: &Value) -> Result<Vec<Message>, Failure> {
    let mut observation = scope["observation"].clone();
    let content = match (template, Vec::<Message>::deserialize(&observation["messages"]), &observation["prompt"]) {
        (Some(template), ..) => fill_text(template, scope)?,
        (_, Ok(messages), _) if !messages.is_empty() => return Ok(messages),
        (_, _, Value::String(prompt)) => prompt.clone(),
        _ => {
            if let Some(fields) = observation.as_object_mut() {
                fields.retain(|key, value| !value.is_null() && !["metadata", "metrics"].contains(&key.as_str()));
            }
            text(&observation)
        }
    };
    Ok(if content.is_empty() { Vec::new() } else { vec![Message::new("user", content)] })
}

pub(super) fn metrics(settings: &OpenEnvSettings, answer: &StepResponse) -> Vec<(String, f64)> {
    let mut found = answer.body["observation"]["metrics"].as_object().cloned().unwrap_or_default();
    found.extend(
        settings.metrics.iter().filter_map(|(name, path)| Some((name.clone(), at(&answer.body, path)?.clone()))),
    );
    found.into_iter().filter_map(|(name, value)| Some((name, number(&value)?))).collect()
}

pub(super) fn action(
    settings: &OpenEnvSettings,
    reply: &str,
    calls: Option<&Value>,
    scope: &Value,
) -> Result<Value, SessionError> {
    let reply = match &settings.reply_after {
        Some(marker) => reply.split_once(marker).map_or(reply, |(_, after)| after).trim(),
        None => reply,
    };
    let mut scope = scope.clone();
    scope["reply"] = reply.into();
    let mut action = match (&settings.action, settings.reply_is_json) {
        (Some(template), _) => fill(&json!(template), &scope)?,
        (None, true) => json!({}),
        (None, false) => match calls {
            Some(calls) => json!({"message": reply, "tool_calls": calls}),
            None => json!({"message": reply}),
        },
    };
    if settings.reply_is_json {
        // Only the outermost object counts: part of one that was cut short is not what the model meant.
        let start = reply.find('{').unwrap_or(reply.len());
        let object = serde_json::Deserializer::from_str(&reply[start..]).into_iter().next().and_then(Result::ok);
        merge(&mut action, object.ok_or_else(|| SessionError::Rejected("the reply holds no JSON object".into()))?);
    }
    Ok(action)
}
