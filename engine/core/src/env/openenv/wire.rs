//! The server's answers, and what is done when there is none.

use std::hash::{BuildHasher, RandomState};
use std::thread;

use serde_json::Value;

use crate::http::retry::back_off;
use crate::types::{Failure, FailureKind};

pub(super) const MAX_ANSWER_BYTES: usize = 16 << 20;

/// One session on the server. Dropping it closes the session.
pub(super) trait Link: Send {
    fn reset(&mut self, arguments: &Value) -> Result<Answer, Setback>;
    fn step(&mut self, action: &Value) -> Result<Answer, Setback>;
    /// Whether the server answers now, apart from this session.
    fn is_server_up(&self) -> bool;
}

pub(super) struct Answer {
    /// `observation`, and all that came beside it.
    pub body: Value,
    pub reward: Option<f64>,
    pub done: bool,
}

impl Answer {
    pub fn parse(body: Value) -> Result<Self, Setback> {
        let invalid = |what| Setback::fatal(FailureKind::Invalid, format!("the server's answer {what}"));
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
pub(super) enum Setback {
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

impl Setback {
    pub fn fatal(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Final(Failure::new(kind, message))
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Final(failure)
    }
}

pub(super) fn unavailable(cause: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unavailable, cause)
}

/// Repeats `attempt` through an outage, with pauses that double.
pub(super) fn retrying<T>(retries: usize, mut attempt: impl FnMut() -> Result<T, Setback>) -> Result<T, Failure> {
    let mut attempts = 0;
    loop {
        let cause = match attempt() {
            Ok(value) => return Ok(value),
            Err(Setback::Final(failure)) => return Err(failure),
            Err(Setback::Rejected(why)) => {
                return Err(Failure::new(FailureKind::Config, format!("{why}. See `openenv.reset`")));
            }
            Err(Setback::Full(_)) => "the server is full".to_owned(),
            Err(Setback::Down(cause) | Setback::Lost(cause) | Setback::Gone(cause)) => cause,
        };
        attempts += 1;
        if attempts > retries {
            return Err(unavailable(format!("{cause} (attempts: {attempts})")));
        }
        thread::sleep(back_off(attempts - 1));
    }
}

pub(super) fn random() -> u64 {
    RandomState::new().hash_one(())
}
