//! OpenEnv's requests and replies.

use rollout_engine::{Action, EnvironmentHost, Error, HostedEpisode, StepResult};
use serde_json::{Value, json};

use crate::openenv::{parse_action, parse_reset, step_json};
use crate::output::note;

/// One client's episodes, one after another.
pub struct Session {
    host: &'static EnvironmentHost,
    episode: Option<HostedEpisode<'static>>,
}

pub enum Answer {
    Reply(Value),
    /// With the error to send first, if any.
    Close(Option<Value>),
}

impl Session {
    pub fn new(host: &'static EnvironmentHost) -> Self {
        Self { host, episode: None }
    }

    /// Blocks while the plugin works.
    pub fn answer(&mut self, request: &str) -> Answer {
        let mut envelope = match serde_json::from_str(request) {
            Ok(Value::Object(envelope)) => envelope,
            Ok(_) => return Answer::Close(Some(session_error("a request must be a JSON object"))),
            Err(cause) => return Answer::Reply(error("INVALID_JSON", &format!("invalid JSON: {cause}"))),
        };
        let kind = envelope.remove("type").unwrap_or_default();
        let data = if kind == "reset" || kind == "step" { envelope.remove("data") } else { None };
        let data = data.filter(|data| !data.is_null()).unwrap_or_else(|| json!({}));
        Answer::Reply(match (kind.as_str(), envelope.keys().next()) {
            (Some("reset" | "step" | "state" | "close"), Some(key)) => {
                invalid(&format!("a request of type {kind} has no key {key:?}"))
            }
            (Some("reset"), _) => self.reset(data),
            (Some("step"), _) => match parse_action(data) {
                Ok(action) => self.step(action),
                Err(cause) => invalid(&cause.to_string()),
            },
            (Some("state"), _) => self.state(),
            (Some("close"), _) => return Answer::Close(None),
            _ => error("UNKNOWN_TYPE", &format!("unknown type {kind}. Send reset, step, state or close")),
        })
    }

    fn reset(&mut self, arguments: Value) -> Value {
        // After a refused reset, no step may be scored against the episode before it.
        self.episode = None;
        let options = match parse_reset(arguments) {
            Ok(options) => options,
            Err(cause) => return invalid(&cause.to_string()),
        };
        match self.host.reset(options) {
            Ok((episode, opening)) => observation(&opening, self.episode.insert(episode)),
            Err(cause) => failed(&cause),
        }
    }

    fn step(&mut self, action: Action) -> Value {
        let Some(episode) = &mut self.episode else {
            return error("EXECUTION_ERROR", "there is no episode. Reset first");
        };
        match episode.step(action) {
            Ok(result) => observation(&result, episode),
            Err(cause) if cause.is_input() => error("EXECUTION_ERROR", &cause.to_string()),
            Err(cause) => failed(&cause),
        }
    }

    fn state(&self) -> Value {
        let state = match &self.episode {
            Some(episode) => json!(episode.state()),
            None => json!({"episode_id": null, "step_count": 0}),
        };
        json!({"type": "state", "data": state})
    }
}

fn observation(result: &StepResult, episode: &HostedEpisode) -> Value {
    json!({"type": "observation", "data": step_json(result, episode.tools())})
}

fn failed(cause: &Error) -> Value {
    if cause.is_input() {
        return invalid(&cause.to_string());
    }
    note(&format!("warning: {cause}"));
    error("EXECUTION_ERROR", &cause.to_string())
}

fn invalid(message: &str) -> Value {
    let mut reply = error("VALIDATION_ERROR", message);
    reply["data"]["errors"] = json!([{"type": "value_error", "loc": [], "msg": message}]);
    reply
}

pub fn session_error(message: &str) -> Value {
    error("SESSION_ERROR", message)
}

pub fn error(code: &str, message: &str) -> Value {
    json!({"type": "error", "data": {"message": message, "code": code}})
}
