//! What each tracker implements.

use std::time::Duration;

use reqwest::StatusCode;

use super::entry::{Entry, Place};
use crate::Result;
use crate::http::service::{Failure, Key};

/// A call that fails is made again, so it must be safe to repeat.
pub(super) trait Sink: Send {
    /// Returns the place up to which nothing should be sent.
    fn open(&mut self) -> Result<Option<Place>, Setback>;

    fn send(&mut self, entries: &[Entry]) -> Result<(), Setback>;

    /// The least time from one call's end to the next call.
    fn interval(&self) -> Duration {
        Duration::ZERO
    }

    /// Where the run can be seen, once it is open.
    fn address(&self) -> Option<String> {
        None
    }

    fn heartbeat(&mut self) {}

    fn close(&mut self, _failed: bool) -> Result<(), Setback> {
        Ok(())
    }
}

/// Why a call failed. It holds no key.
#[derive(Debug, PartialEq)]
pub(super) enum Setback {
    RateLimited { retry_after: Option<Duration> },
    Failed(String),
}

impl Setback {
    pub fn of(failure: &Failure, key: &Key) -> Self {
        match failure.status {
            Some(StatusCode::TOO_MANY_REQUESTS) => Self::RateLimited { retry_after: failure.retry_after },
            _ => Self::Failed(key.hidden_in(&failure.message)),
        }
    }
}

impl<T: Into<String>> From<T> for Setback {
    fn from(problem: T) -> Self {
        Self::Failed(problem.into())
    }
}
