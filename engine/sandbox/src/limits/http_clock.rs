//! What is left of a call's `http_timeout`.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use crate::{Failure, FailureKind};

/// The longest that a waiting guest's thread parks. A longer gap means that the process was stopped.
const HEARTBEAT: Duration = Duration::from_millis(250);

/// It runs while the guest is blocked on a response, so requests that overlap count once. A clone is the same clock.
#[derive(Clone, Debug, Default)]
pub(crate) struct HttpClock(Arc<Mutex<Budget>>);

#[derive(Debug, Default)]
struct Budget {
    allowed: Duration,
    used: Duration,
    awaited_responses: usize,
}

impl HttpClock {
    pub fn allow(&self, time: Duration) {
        let mut budget = self.budget();
        budget.allowed = time;
        budget.used = Duration::ZERO;
    }

    pub fn time_left(&self) -> Duration {
        let budget = self.budget();
        budget.allowed.saturating_sub(budget.used)
    }

    /// Awaits `response`, and tells the watchdog that the wait is not the guest's own.
    pub async fn run_during<T>(&self, response: impl Future<Output = T>) -> T {
        self.budget().awaited_responses += 1;
        let _stop = StopOnDrop(self);
        response.await
    }

    pub fn is_running(&self) -> bool {
        self.budget().awaited_responses > 0
    }

    /// Blocks the guest's thread until it is woken, or for one heartbeat.
    pub fn park(&self) {
        let parked = Instant::now();
        thread::park_timeout(self.time_left().min(HEARTBEAT));
        self.budget().used += parked.elapsed().min(HEARTBEAT);
    }

    pub fn ran_out(&self) -> Failure {
        let message = format!(
            "waited for HTTP responses past its limit of {:?}; the plugin's `http_timeout` setting raises it",
            self.budget().allowed
        );
        Failure::new(FailureKind::Unavailable, message)
    }

    fn budget(&self) -> MutexGuard<'_, Budget> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct StopOnDrop<'a>(&'a HttpClock);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.budget().awaited_responses -= 1;
    }
}
