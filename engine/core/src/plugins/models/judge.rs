//! Asks the judge: waits out its rate limits, tries again when it is down, and finds who is to blame for a failure.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use rollout_sandbox::{Caller, Failure, JsonObject, Message, Semaphore};

use super::chat;
use super::endpoint::{self, Endpoint, JudgeError};
use super::failure::{refused, unavailable};
use crate::config::JudgeSettings;
use crate::http::retry::{Backoff, RetryPolicy, RetryReason};
use crate::{Error, Result};

/// A wait for a rate limit may be this many times as long as the plugin's `models_timeout`.
const RATE_LIMIT_PATIENCE: u32 = 5;
/// A request gets this share of the plugin's time, so that the plugin is still there to hear how it went.
const SHARE_OF_TIME_LEFT: f64 = 0.9;
/// What any judge that works can answer.
const TRIVIAL_QUESTION: &str = "Reply with the word OK.";

pub(super) struct Judge {
    settings: JudgeSettings,
    endpoint: Option<Endpoint>,
    calls: Arc<Semaphore>,
    has_answered: AtomicBool,
    /// How the latest call went, whatever its plugin made of that.
    latest: Mutex<Option<Result<(), Failure>>>,
}

impl Judge {
    pub fn new(settings: &JudgeSettings) -> Self {
        Self {
            settings: settings.clone(),
            endpoint: Endpoint::new(settings),
            calls: Semaphore::new(settings.max_concurrent_calls),
            has_answered: AtomicBool::new(false),
            latest: Mutex::default(),
        }
    }

    pub fn check_settings(&self) -> Result<()> {
        match (&self.settings.api_key_env, endpoint::key(&self.settings)) {
            (Some(name), None) => Err(Error::bad_setting(format!(
                "the environment variable {name} holds no key for the judge. Set it, or change `models.judge.api_key_env`"
            )).with_setting("models.judge.api_key_env")),
            _ => Ok(()),
        }
    }

    /// Goes by the latest call, and asks a question of its own if there has been none.
    #[cfg(feature = "train")]
    pub fn check(&self) -> Result<()> {
        if self.endpoint.is_none() {
            return Ok(());
        }
        let ask = || {
            let caller = Caller::new(crate::config::PluginSettings::default().models_timeout);
            Ok(self.ask(&[Message::new("user", TRIVIAL_QUESTION)], &JsonObject::new(), &caller).map(drop))
        };
        let latest = self.latest().clone();
        let outcome = match latest {
            Some(outcome) => outcome,
            None => crate::threads::outside_runtime(ask)?,
        };
        outcome.map_err(|failure| Error::Engine(format!("cannot use the judge: {}", failure.message)))
    }

    pub fn ask(&self, messages: &[Message], options: &JsonObject, caller: &Caller) -> Result<Message, Failure> {
        let Some(endpoint) = &self.endpoint else {
            return Err(unavailable("no judge is set up. Set `url` and `model` under [models.judge]"));
        };
        let body = chat::request(&self.settings, messages, options)?;
        // Kept through the pauses, which eases the load on a server that is refusing calls.
        let _permit = caller.off_the_clock(|| self.calls.acquire());
        let outcome = self.post_with_retries(endpoint, &body, caller).or_else(|error| match error {
            JudgeError::Refused(cause) => {
                Err(refused(format!("the judge at {} refused the request: {cause}", endpoint.url)))
            }
            // An outage drops the group, which a completion must not be able to bring about.
            _ if !error.is_rate_limit() && caller.off_the_clock(|| self.is_up(endpoint)) => {
                caller.off_the_clock(|| self.ask_once_more(endpoint, &body))
            }
            _ => Err(unavailable(format!("the judge at {} failed on {}", endpoint.url, error.message()))),
        });
        self.has_answered.fetch_or(outcome.is_ok(), Ordering::Relaxed);
        *self.latest() = Some(outcome.as_ref().map(drop).map_err(Failure::clone));
        outcome
    }

    fn post_with_retries(&self, endpoint: &Endpoint, body: &str, caller: &Caller) -> Result<Message, JudgeError> {
        let policy = RetryPolicy::DEFAULT;
        let time_left = || caller.time_left().mul_f64(SHARE_OF_TIME_LEFT);
        let mut attempts = 0;
        let mut faults = 0;
        let wait_or_give_up = |error, backoff: &mut Backoff| {
            attempts += 1;
            let mut error = match error {
                JudgeError::Retryable(error) => error,
                JudgeError::Permanent(cause) => {
                    return Err(JudgeError::Permanent(format!("attempt {attempts}: {cause}")));
                }
                JudgeError::Refused(_) => return Err(error),
            };
            error.message = format!("attempt {attempts}: {}", error.message);
            let mut pause = error.retry_after.unwrap_or(backoff.next_pause());
            let charge = match error.reason {
                RetryReason::Fault if faults < self.settings.retries => {
                    faults += 1;
                    pause
                }
                RetryReason::RateLimit if self.settings.retries > 0 => {
                    pause = pause.max(policy.first_pause);
                    pause / RATE_LIMIT_PATIENCE
                }
                _ => return Err(JudgeError::Retryable(error)),
            };
            if charge >= time_left() {
                error.message += &format!(". A pause of {pause:.1?} would outlast the plugin's `models_timeout`");
                return Err(JudgeError::Retryable(error));
            }
            caller.off_the_clock(|| thread::sleep(pause));
            caller.charge(charge);
            Ok(())
        };
        policy.run(|| endpoint.post(body, self.settings.timeout.min(time_left())), wait_or_give_up)
    }

    /// A judge that has never answered counts as down.
    fn is_up(&self, endpoint: &Endpoint) -> bool {
        let question = chat::request(&self.settings, &[Message::new("user", TRIVIAL_QUESTION)], &JsonObject::new());
        self.has_answered.load(Ordering::Relaxed)
            && question.is_ok_and(|body| endpoint.post(&body, self.settings.timeout).is_ok())
    }

    /// An outage may have ended just now.
    fn ask_once_more(&self, endpoint: &Endpoint, body: &str) -> Result<Message, Failure> {
        endpoint.post(body, self.settings.timeout).map_err(|error| {
            let cause = error.message();
            if error.is_rate_limit() {
                unavailable(format!("the judge at {} failed: {cause}", endpoint.url))
            } else {
                refused(format!("the judge answers other requests, but fails on this one: {cause}"))
            }
        })
    }

    fn latest(&self) -> MutexGuard<'_, Option<Result<(), Failure>>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
