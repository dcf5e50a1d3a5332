//! The server's answers, and what is done when there is none.

use std::hash::{BuildHasher, RandomState};
use std::thread;

use serde_json::Value;

use crate::http::retry::RetryPolicy;
use crate::types::{Failure, FailureKind};

pub(super) const MAX_ANSWER_BYTES: usize = 16 << 20;

/// One session on the server. Dropping it closes the session.
pub(super) trait Session: Send {
    fn reset(&mut self, arguments: &Value) -> Result<StepResponse, SessionError>;
    fn step(&mut self, action: &Value) -> Result<StepResponse, SessionError>;
    /// Whether the server answers now, apart from this session.
    fn is_server_up(&self) -> bool;
}

pub(super) struct StepResponse {
    /// `observation`, and all that came beside it.
    pub body: Value,
    pub reward: Option<f64>,
    pub done: bool,
}

impl StepResponse {
    pub fn parse(body: Value) -> Result<Self, SessionError> {
        let invalid = |what| SessionError::fatal(FailureKind::Invalid, format!("the server's answer {what}"));
        if body.get("observation").is_none() {
            return Err(invalid("has no `observation`"));
        }
        let reward = match &body["reward"] {
            Value::Null => None,
            reward => Some(number(reward).ok_or_else(|| invalid("has a `reward` that is no number"))?),
        };
        let done = body["done"].as_bool().ok_or_else(|| invalid("has no `done` that is true or false"))?;
        Ok(Self { body, reward, done })
    }
}

pub(super) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or(value.as_bool().map(f64::from))
}

/// Why a request got no answer.
pub(super) enum SessionError {
    /// The server has no room, and may have said how many sessions it holds.
    Full(Option<usize>),
    /// The request was not acted on, so it is safe to send again.
    Down(String),
    /// The request may have been acted on, and may be why there is no answer. Only a reset can be tried again.
    Lost(String),
    /// The session had ended before the request.
    Gone(String),
    /// The request does not fit the server's schema.
    Rejected(String),
    Final(Failure),
}

impl SessionError {
    pub fn fatal(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Final(Failure::new(kind, message))
    }
}

impl From<Failure> for SessionError {
    fn from(failure: Failure) -> Self {
        Self::Final(failure)
    }
}

pub(super) fn unavailable(cause: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unavailable, cause)
}

/// Repeats `attempt` through an outage, with pauses that double.
pub(super) fn with_retries<T>(retries: usize, attempt: impl FnMut() -> Result<T, SessionError>) -> Result<T, Failure> {
    let mut attempts = 0;
    RetryPolicy::DEFAULT.run(attempt, |error, backoff| {
        let cause = match error {
            SessionError::Final(failure) => return Err(failure),
            SessionError::Rejected(why) => {
                return Err(Failure::new(FailureKind::Config, format!("{why}. See `openenv.reset`")));
            }
            SessionError::Full(_) => "the server is full".to_owned(),
            SessionError::Down(cause) | SessionError::Lost(cause) | SessionError::Gone(cause) => cause,
        };
        attempts += 1;
        if attempts > retries {
            return Err(unavailable(format!("{cause} (attempts: {attempts})")));
        }
        thread::sleep(backoff.next_pause());
        Ok(())
    })
}

pub(super) fn random() -> u64 {
    RandomState::new().hash_one(())
}
