//! OpenEnv's JSON for resets, actions and observations, which `play` and `serve` share.

use rollout_engine::{Action, JsonObject, Message, ResetOptions, StepResult, StopReason};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::UsageError;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ActionJson {
    message: String,
    tool_calls: Option<Vec<JsonObject>>,
    /// In place of a reply: the client's budget has ended the episode.
    finish: Option<StopReason>,
    #[serde(rename = "metadata")]
    _metadata: Option<JsonObject>,
}

pub fn parse_reset(arguments: Value) -> Result<ResetOptions, UsageError> {
    parse_object(arguments, r#"reset's arguments, such as {"seed": 1, "split": "eval", "index": 0}"#)
}

pub fn parse_action(action: Value) -> Result<Action, UsageError> {
    let action: ActionJson = parse_object(action, r#"an action, such as {"message": "TEXT"}"#)?;
    let tool_calls = action.tool_calls.unwrap_or_default();
    let is_call = |call: &JsonObject| {
        call.get("function").is_some_and(|called| called["name"].is_string() && called["arguments"].is_object())
    };
    if !tool_calls.iter().all(is_call) {
        let form = r#"{"type": "function", "function": {"name": "NAME", "arguments": {...}}}"#;
        return Err(UsageError(format!("each of `tool_calls` must have the form {form}")));
    }
    if let Some(stop_reason) = action.finish {
        return Ok(Action::Finish(stop_reason));
    }
    let mut message = Message::new("assistant", action.message);
    if !tool_calls.is_empty() {
        message.extra.insert("tool_calls".to_owned(), tool_calls.into());
    }
    Ok(Action::Reply(message, StopReason::Stop))
}

pub fn step_json(result: &StepResult, tools: &[JsonObject]) -> Value {
    let contents: Vec<&str> = result.messages.iter().map(|message| message.content.as_str()).collect();
    json!({
        "observation": {
            "prompt": contents.join("\n\n"),
            "messages": result.messages,
            "tools": tools,
            "fresh_context": result.fresh_context,
            "metrics": metrics_json(&result.metrics),
        },
        "reward": result.reward,
        "done": result.done,
    })
}

/// Of two metrics with one name, the later counts.
pub fn metrics_json(metrics: &[(String, f64)]) -> JsonObject {
    metrics.iter().map(|(name, value)| (name.clone(), json!(value))).collect()
}

/// Serde alone would take a list for a struct too.
fn parse_object<T: DeserializeOwned>(value: Value, expected: &str) -> Result<T, UsageError> {
    let parsed = JsonObject::deserialize(value).and_then(|object| T::deserialize(Value::Object(object)));
    parsed.map_err(|error| UsageError(format!("{error}. Give {expected}")))
}
