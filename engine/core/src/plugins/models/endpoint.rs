//! One request to the judge's server.

use std::error::Error as _;
use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, iter};

use reqwest::blocking::Client;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect;
use rollout_sandbox::Message;

use super::chat::{self, Limit};
use crate::config::JudgeSettings;
use crate::http::retry::{RetryReason, RetryableError, retry_after};
use crate::http::secrets::Redactor;

const ROUTE: &str = "/chat/completions";
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// A shorter key is a placeholder such as "none", and hiding that word would change replies.
const SHORTEST_SECRET: usize = 8;

/// It is not `Debug`, since it holds the key.
pub(super) struct Endpoint {
    pub url: String,
    key: Option<String>,
    redactor: Redactor,
    /// Made by the first call: a blocking client cannot be made on a thread of an app's tokio runtime.
    client: OnceLock<reqwest::Result<Client>>,
}

/// Why a request got no reply.
pub(super) enum JudgeError {
    Retryable(RetryableError),
    /// A fault that trying again would not mend.
    Permanent(String),
    /// The server blames the request, as it does for a chat that is too long.
    Refused(String),
}

impl JudgeError {
    pub fn is_rate_limit(&self) -> bool {
        matches!(self, Self::Retryable(error) if error.reason == RetryReason::RateLimit)
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Retryable(RetryableError { message, .. }) | Self::Permanent(message) | Self::Refused(message) => {
                message
            }
        }
    }
}

pub(super) fn key(settings: &JudgeSettings) -> Option<String> {
    let key = env::var(settings.api_key_env.as_ref()?).ok()?.trim().to_owned();
    (!key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic())).then_some(key)
}

impl Endpoint {
    pub fn new(settings: &JudgeSettings) -> Option<Self> {
        let url = format!("{}{ROUTE}", settings.url.as_ref()?.trim_end_matches('/').trim_end_matches(ROUTE));
        let key = key(settings);
        let mut redactor = Redactor::default();
        if let Some(key) = key.as_ref().filter(|key| key.len() >= SHORTEST_SECRET) {
            redactor.add(key);
        }
        Some(Self { url, key, redactor, client: OnceLock::new() })
    }

    pub fn post(&self, body: &str, timeout: Duration) -> Result<Message, JudgeError> {
        use JudgeError::{Permanent, Refused, Retryable};
        let fault = |message: String| Retryable(RetryableError::fault(message));
        // A redirect would send the chat to an address that the user did not name.
        let client = self.client.get_or_init(|| Client::builder().redirect(redirect::Policy::none()).build());
        let client = client.as_ref().map_err(|error| Permanent(cause_of(error)))?;
        let mut request = client.post(&self.url).timeout(timeout).header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let response = request.body(body.to_owned()).send().map_err(|error| match error.is_timeout() {
            true => fault(format!("no answer in {timeout:.1?}; `models.judge.timeout` raises that")),
            false => fault(cause_of(&error)),
        })?;
        let status = response.status();
        let retry_after = retry_after(response.headers());
        let mut bytes = Vec::new();
        let read = response.take(MAX_RESPONSE_BYTES as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|error| fault(format!("its response broke off: {error}")))?;
        if bytes.len() > MAX_RESPONSE_BYTES {
            return Err(Permanent(format!("it sent more than the limit of {} MiB", MAX_RESPONSE_BYTES >> 20)));
        }

        let text = self.redactor.body(&String::from_utf8_lossy(&bytes));
        let said = || format!("{status} ({})", self.redactor.message(&chat::error_message(&text)));
        let retryable = |reason| Retryable(RetryableError { reason, message: said(), retry_after });
        Err(match status.as_u16() {
            200..300 => match chat::reply(&text) {
                Some(reply) => return Ok(reply),
                None => Permanent(format!("it sent no chat completion, but {}", said())),
            },
            429 => match chat::limit(&text) {
                Limit::Rate => retryable(RetryReason::RateLimit),
                Limit::Size => Refused(said()),
                Limit::Quota => Permanent(said()),
            },
            408 | 409 | 500.. => retryable(RetryReason::Fault),
            400 | 413 | 422 => Refused(said()),
            // The body is left out, since it may quote a short part of the key.
            401 | 403 => Permanent(format!("{status}. Check `models.judge.api_key_env` and its key")),
            _ => Permanent(format!("{}. Check `url` and `model` under [models.judge]", said())),
        })
    }
}

/// The outer errors only say that a request failed.
fn cause_of(error: &reqwest::Error) -> String {
    let innermost = iter::successors(error.source(), |&cause| cause.source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}
