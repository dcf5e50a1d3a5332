//! The retry loop of the judge, the trackers and the OpenEnv client, and its exponential back-off.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use reqwest::header::HeaderMap;

/// Pauses double from `first_pause` up to `longest_pause`.
#[derive(Clone, Copy)]
pub(crate) struct RetryPolicy {
    pub first_pause: Duration,
    pub longest_pause: Duration,
}

impl RetryPolicy {
    pub const DEFAULT: Self = Self { first_pause: Duration::from_millis(500), longest_pause: Duration::from_secs(8) };

    /// Calls `attempt` until it succeeds. After each error, `wait_or_give_up` either waits or returns the last error.
    ///
    /// backon's own blocking loop cannot follow a `Retry-After`, so only its schedule is used.
    pub fn run<T, E, F>(
        self,
        mut attempt: impl FnMut() -> Result<T, E>,
        mut wait_or_give_up: impl FnMut(E, &mut Backoff) -> Result<(), F>,
    ) -> Result<T, F> {
        let mut backoff = self.backoff();
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(error) => wait_or_give_up(error, &mut backoff)?,
            }
        }
    }

    pub fn backoff(self) -> Backoff {
        let schedule = ExponentialBuilder::new().with_min_delay(self.first_pause).with_max_delay(self.longest_pause);
        Backoff(schedule.without_max_times().build())
    }
}

/// The pauses after failures in a row.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    /// Up to a quarter is taken off at random, so that clients do not all come back at once. backon's jitter adds
    /// instead, which would pass the longest pause.
    pub fn next_pause(&mut self) -> Duration {
        let chance = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        self.0.next().expect("the schedule has no end").mul_f64(1.0 - chance / 4.0)
    }
}

/// A failure that a later attempt may not have.
#[derive(Debug, PartialEq)]
pub(crate) struct RetryableError {
    pub reason: RetryReason,
    /// It holds no key.
    pub message: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RetryReason {
    /// The server works, so this uses up no retry.
    RateLimit,
    Fault,
}

impl RetryableError {
    pub fn fault(message: impl Into<String>) -> Self {
        Self { reason: RetryReason::Fault, message: message.into(), retry_after: None }
    }
}

/// The pause that a response asks for. `retry-after-ms` is OpenAI's header, and `ratelimit-reset` is W&B's.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |name: &str| Duration::try_from_secs_f64(text(name)?.parse().ok()?).ok();
    let date = || httpdate::parse_http_date(text("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
    let milliseconds = seconds("retry-after-ms").map(|pause| pause / 1000);
    milliseconds.or_else(|| seconds("retry-after")).or_else(date).or_else(|| seconds("ratelimit-reset"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_never_run_out() {
        let mut backoff = RetryPolicy::DEFAULT.backoff();
        for seconds in [0.5, 1.0, 2.0, 4.0].into_iter().chain([8.0; 200]) {
            let pause = backoff.next_pause().as_secs_f64();
            assert!((0.75 * seconds..=seconds).contains(&pause), "{pause} in place of {seconds}");
        }
    }
}
