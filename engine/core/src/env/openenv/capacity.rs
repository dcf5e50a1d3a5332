//! Keeps the open sessions within what the user allows and the server holds.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::wire::{SessionError, unavailable};
use crate::config::OpenEnvSettings;
use crate::http::retry::RetryPolicy;

const WHILE_FULL: RetryPolicy =
    RetryPolicy { first_pause: Duration::from_millis(10), longest_pause: Duration::from_secs(1) };

pub(super) struct SessionLimiter {
    counts: Mutex<SessionCounts>,
    freed: Condvar,
    timeout: Duration,
}

struct SessionCounts {
    limit: usize,
    permits: usize,
    /// The permits whose sessions the server has accepted.
    active: usize,
    last_active: Instant,
}

pub(super) struct SessionPermit<'a> {
    limiter: &'a SessionLimiter,
    is_active: bool,
}

impl SessionLimiter {
    pub fn new(settings: &OpenEnvSettings) -> Self {
        let counts = SessionCounts { limit: settings.max_sessions, permits: 0, active: 0, last_active: Instant::now() };
        Self { counts: Mutex::new(counts), freed: Condvar::new(), timeout: settings.capacity_timeout }
    }

    /// Calls `open` until the server has room. The time limit runs only while other clients hold every session.
    pub fn admit<T>(
        &self,
        mut open: impl FnMut() -> Result<T, SessionError>,
    ) -> Result<(T, SessionPermit<'_>), SessionError> {
        let began = Instant::now();
        let attempt = || {
            let mut permit = self.acquire();
            match open() {
                Ok(opened) => {
                    self.counts().active += 1;
                    permit.is_active = true;
                    Ok((opened, permit))
                }
                Err(SessionError::Full(most)) => {
                    let mut counts = self.counts();
                    counts.limit = most.map_or(counts.limit, |most| most.clamp(1, counts.limit));
                    if counts.active == 0 && began.max(counts.last_active).elapsed() > self.timeout {
                        let cause = format!("the server was full for {:?} (`openenv.capacity_timeout`)", self.timeout);
                        return Err(unavailable(cause).into());
                    }
                    Err(SessionError::Full(most))
                }
                Err(error) => Err(error),
            }
        };
        WHILE_FULL.run(attempt, |error, backoff| match error {
            SessionError::Full(_) => {
                thread::sleep(backoff.next_pause());
                Ok(())
            }
            error => Err(error),
        })
    }

    fn acquire(&self) -> SessionPermit<'_> {
        let free = self.freed.wait_while(self.counts(), |counts| counts.permits >= counts.limit);
        free.unwrap_or_else(PoisonError::into_inner).permits += 1;
        SessionPermit { limiter: self, is_active: false }
    }

    fn counts(&self) -> MutexGuard<'_, SessionCounts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for SessionPermit<'_> {
    fn drop(&mut self) {
        let mut counts = self.limiter.counts();
        counts.permits -= 1;
        if self.is_active {
            counts.active -= 1;
            counts.last_active = Instant::now();
        }
        self.limiter.freed.notify_one();
    }
}
