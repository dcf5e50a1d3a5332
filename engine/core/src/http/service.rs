//! A web service that takes a key, which no message may repeat: a tracker, or the hub.

use std::env;
use std::error::Error;
use std::io::Read;
use std::iter::successors;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{StatusCode, Url, redirect};
use serde_json::Value;

use super::retry::{RetryReason, RetryableError, retry_after};
use super::secrets::Redactor;

const MAX_RESPONSE_BYTES: u64 = 4 << 20;

/// It has no `Debug`, so that it cannot be printed by mistake.
#[derive(Clone)]
pub(crate) struct Key {
    text: String,
    redactor: Redactor,
}

impl Key {
    pub fn from_env(name: &str) -> Result<Self, String> {
        Self::new(&variable(name).ok_or_else(|| format!("the environment variable {name} is not set"))?, name)
    }

    pub fn new(text: &str, source: &str) -> Result<Self, String> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("the key in {source} is empty, or has a character that no key has"));
        }
        let mut redactor = Redactor::default();
        redactor.add(text);
        Ok(Self { text: text.to_owned(), redactor })
    }

    pub fn reveal(&self) -> &str {
        &self.text
    }

    pub fn also_sent_as(mut self, encoding: &str) -> Self {
        self.redactor.add(encoding);
        self
    }

    /// The message without the key, short, and fit for a terminal.
    pub fn redact(&self, message: &str) -> String {
        self.redactor.message(message)
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The address in the variable `name`. The error does not repeat it, as it may hold a key.
pub(crate) fn address(name: &str, default: &str) -> Result<Url, String> {
    let url = Url::parse(variable(name).as_deref().unwrap_or(default)).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none())
        .ok_or_else(|| format!("{name} must be an http or https address with no user or password, such as {default}"))
}

/// What a path is appended to.
pub(crate) fn base(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

/// It follows no redirect, which could take a key elsewhere. It must not be used on a thread of tokio's.
pub(crate) fn client(timeout: Duration) -> Result<Client, String> {
    Client::builder().redirect(redirect::Policy::none()).timeout(timeout).build().map_err(|error| causes(&error))
}

pub(crate) struct RequestError {
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
    /// It may quote the server, so it must pass [`Key::redact`].
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl RequestError {
    pub fn into_retryable(self, key: &Key) -> RetryableError {
        let reason = match self.status {
            Some(StatusCode::TOO_MANY_REQUESTS) => RetryReason::RateLimit,
            _ => RetryReason::Fault,
        };
        RetryableError { reason, message: key.redact(&self.message), retry_after: self.retry_after }
    }
}

/// The response's JSON, or null if it is something else.
pub(crate) fn send(request: RequestBuilder) -> Result<Value, RequestError> {
    let unanswered = |error: &dyn Error| RequestError { status: None, message: causes(error), retry_after: None };
    let response = request.send().map_err(|error| unanswered(&error))?;
    let status = response.status();
    let retry_after = retry_after(response.headers());
    let mut body = Vec::new();
    response.take(MAX_RESPONSE_BYTES).read_to_end(&mut body).map_err(|error| unanswered(&error))?;
    if status.is_success() {
        return Ok(serde_json::from_slice(&body).unwrap_or_default());
    }
    let body = String::from_utf8_lossy(&body);
    Err(RequestError { status: Some(status), message: format!("it answered {status}: {}", body.trim()), retry_after })
}

fn causes(error: &dyn Error) -> String {
    successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_hidden_whole_in_part_and_encoded() {
        let key = Key::new("hf_0123456789abcdef", "X").unwrap().also_sent_as("YXBpOmhmXzAx");
        let hidden = key.redact("é hf_0123456789abcdef, hf_01234567… and Basic YXBpOmhmXzAx\x1b");
        assert_eq!(hidden, "é [key], [key]… and Basic [key]\\u{1b}");
        assert!(key.redact(&format!("{}hf_0123456789abcdef", "-".repeat(395))).ends_with("-[key]"));
    }
}
