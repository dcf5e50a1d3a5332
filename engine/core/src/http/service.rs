//! A web service that takes a key, which no message may repeat: a tracker, or the hub.

use std::env;
use std::error::Error;
use std::io::Read;
use std::iter::successors;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{StatusCode, Url, redirect};
use rollout_sandbox::printable;
use serde_json::Value;

use super::retry::retry_after;

const MAX_ANSWER_BYTES: u64 = 4 << 20;
const MAX_MESSAGE_CHARS: usize = 400;
/// A server may repeat only part of a key. A part of this length is hidden too.
const TELLING_LENGTH: usize = 8;

/// It has no `Debug`, so that it cannot be printed by mistake.
#[derive(Clone)]
pub(crate) struct Key {
    text: String,
    /// The other forms in which it is sent.
    encodings: Vec<String>,
}

impl Key {
    pub fn from_env(name: &str) -> Result<Self, String> {
        Self::new(&variable(name).ok_or_else(|| format!("the environment variable {name} is not set"))?, name)
    }

    pub fn new(text: &str, source: &str) -> Result<Self, String> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("the key in {source} is empty, or has a character that no key has"));
        }
        Ok(Self { text: text.to_owned(), encodings: Vec::new() })
    }

    pub fn reveal(&self) -> &str {
        &self.text
    }

    pub fn also_sent_as(mut self, encoding: String) -> Self {
        self.encodings.push(encoding);
        self
    }

    /// The message without the key, short, and fit for a terminal.
    pub fn hidden_in(&self, message: &str) -> String {
        let mut is_secret = vec![false; message.len()];
        for form in self.encodings.iter().chain([&self.text]) {
            let length = form.len().min(TELLING_LENGTH);
            for (at, part) in message.as_bytes().windows(length).enumerate() {
                if form.as_bytes().windows(length).any(|secret| secret == part) {
                    is_secret[at..at + length].fill(true);
                }
            }
        }
        let mut shown = String::new();
        for (at, character) in message.char_indices() {
            match is_secret[at] {
                false => shown.push(character),
                true if at == 0 || !is_secret[at - 1] => shown.push_str("[key]"),
                true => {}
            }
        }
        printable(&shown.chars().take(MAX_MESSAGE_CHARS).collect::<String>())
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

pub(crate) struct Failure {
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
    /// It may quote the server, so it must pass [`Key::hidden_in`].
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.message
    }
}

/// The answer's JSON, or null if it is something else.
pub(crate) fn ask(request: RequestBuilder) -> Result<Value, Failure> {
    let unanswered = |error: &dyn Error| Failure { status: None, message: causes(error), retry_after: None };
    let response = request.send().map_err(|error| unanswered(&error))?;
    let status = response.status();
    let retry_after = retry_after(response.headers());
    let mut body = Vec::new();
    response.take(MAX_ANSWER_BYTES).read_to_end(&mut body).map_err(|error| unanswered(&error))?;
    if status.is_success() {
        return Ok(serde_json::from_slice(&body).unwrap_or_default());
    }
    let body = String::from_utf8_lossy(&body[..body.len().min(16 * MAX_MESSAGE_CHARS)]);
    Err(Failure { status: Some(status), message: format!("it answered {status}: {}", body.trim()), retry_after })
}

fn causes(error: &dyn Error) -> String {
    successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_hidden_whole_in_part_and_encoded() {
        let key = Key::new("hf_0123456789abcdef", "X").unwrap().also_sent_as("YXBpOmhmXzAx".to_owned());
        let hidden = key.hidden_in("é hf_0123456789abcdef, hf_01234567… and Basic YXBpOmhmXzAx\x1b");
        assert_eq!(hidden, "é [key], [key]… and Basic [key]\\u{1b}");
        assert!(key.hidden_in(&format!("{}hf_0123456789abcdef", "-".repeat(395))).ends_with("-[key]"));
    }
}
