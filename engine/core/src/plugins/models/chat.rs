//! The JSON of OpenAI's chat completions.

use rollout_sandbox::{Failure, JsonObject, Message, printable};
use serde::Deserialize;
use serde_json::{Value, json};

use super::failure::refused;
use crate::config::{JudgeSettings, MaxTokensField};

const MAX_REQUEST_BYTES: usize = 1 << 20;

/// What a plugin may set. None of them changes who is asked, or the form of the response.
const OPTIONS: [&str; 12] = [
    "temperature",
    "max_tokens",
    "top_p",
    "seed",
    "stop",
    "frequency_penalty",
    "presence_penalty",
    "reasoning_effort",
    "response_format",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
];

/// Strict servers refuse other keys, such as those that they add to their own replies.
const MESSAGE_KEYS: [&str; 3] = ["name", "tool_calls", "tool_call_id"];

pub(super) fn request(settings: &JudgeSettings, messages: &[Message], options: &JsonObject) -> Result<String, Failure> {
    if let Some(option) = options.keys().find(|option| !OPTIONS.contains(&option.as_str())) {
        let option = printable(option);
        let allowed = OPTIONS.join(", ");
        return Err(refused(format!("the judge has no option `{option:.40}`. A plugin may set {allowed}")));
    }
    if messages.is_empty() {
        return Err(refused("the judge needs at least one message"));
    }
    let sent = |message: &Message| {
        let mut message = message.clone();
        message.extra.retain(|key, _| MESSAGE_KEYS.contains(&key.as_str()));
        json!(message)
    };
    let mut body = JsonObject::from_iter([
        ("model".to_owned(), json!(settings.model)),
        ("messages".to_owned(), messages.iter().map(sent).collect()),
        ("temperature".to_owned(), json!(settings.temperature)),
        ("max_tokens".to_owned(), json!(settings.max_tokens)),
    ]);
    body.extend(options.clone().into_iter().filter(|(_, value)| !value.is_null()));
    body.retain(|_, value| !value.is_null());
    if settings.max_tokens_field != Some(MaxTokensField::MaxTokens)
        && let Some(limit) = body.shift_remove("max_tokens")
    {
        body.insert("max_completion_tokens".to_owned(), limit);
    }
    let body = Value::Object(body).to_string();
    if body.len() > MAX_REQUEST_BYTES {
        return Err(refused(format!("the request to the judge is over its limit of {} MiB", MAX_REQUEST_BYTES >> 20)));
    }
    Ok(body)
}

#[derive(Deserialize)]
struct ChatCompletion {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    message: Reply,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Reply {
    role: String,
    /// Null beside tool calls or a refusal.
    content: Option<String>,
    #[serde(flatten)]
    extra: JsonObject,
}

/// `None` if `body` is no chat completion.
pub(super) fn reply(body: &str) -> Option<Message> {
    let Choice { message: reply, finish_reason } =
        serde_json::from_str::<ChatCompletion>(body).ok()?.choices.into_iter().next()?;
    let mut message = Message::new(reply.role, reply.content.unwrap_or_default());
    message.extra = reply.extra;
    message.extra.insert("finish_reason".to_owned(), json!(finish_reason));
    message.extra.retain(|_, value| !value.is_null());
    Some(message)
}

/// What a status of 429 stands for. OpenAI also gives it where no wait can help.
pub(super) enum Limit {
    Rate,
    /// The request alone is over the tokens that a minute allows.
    Size,
    Quota,
}

pub(super) fn limit(body: &str) -> Limit {
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    if parsed["error"]["code"] == "insufficient_quota" {
        Limit::Quota
    } else if error_message(body).starts_with("Request too large") {
        Limit::Size
    } else {
        Limit::Rate
    }
}

/// What the server said of an error.
pub(super) fn error_message(body: &str) -> String {
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    parsed["error"]["message"].as_str().unwrap_or(body).trim().to_owned()
}
