//! A guest's waits for a model, and for servers.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::limits::http_clock::HttpClock;

/// How often a waiting guest's thread brings the clock up to date. A longer gap means that the process was stopped.
const HEARTBEAT: Duration = Duration::from_millis(50);

/// The guest that a model works for, with what is left of its `models_timeout`.
#[derive(Debug, Default)]
pub struct Caller {
    clock: Mutex<Clock>,
    changed: Condvar,
    /// Its waits for servers have a limit of their own.
    pub(crate) http: HttpClock,
}

#[derive(Debug, Default)]
struct Clock {
    /// As of `running_since`.
    left: Duration,
    running_since: Option<Instant>,
    awaits_answer: bool,
    has_heartbeat: bool,
}

impl Clock {
    fn time_left(&self) -> Duration {
        let passed = self.running_since.map_or(Duration::ZERO, |since| since.elapsed());
        self.left.saturating_sub(if self.has_heartbeat { passed.min(HEARTBEAT) } else { passed })
    }

    fn set_running(&mut self, running: bool) {
        self.left = self.time_left();
        self.running_since = running.then(Instant::now);
    }
}

impl Caller {
    pub fn new(budget: Duration) -> Self {
        Self { clock: Mutex::new(Clock { left: budget, ..Clock::default() }), ..Self::default() }
    }

    /// At zero the guest is stopped, and nobody wants the answer any more.
    pub fn time_left(&self) -> Duration {
        self.clock().time_left()
    }

    /// Stops the clock for a wait that is not the guest's doing: a download, or a queue of other guests.
    pub fn off_the_clock<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.change(|clock| clock.set_running(false));
        let output = wait();
        self.change(|clock| clock.set_running(true));
        output
    }

    /// Counts the guest's share of work that was done off the clock.
    pub fn charge(&self, time: Duration) {
        self.change(|clock| clock.left = clock.left.saturating_sub(time));
    }

    pub(crate) fn allow(&self, budget: Duration) {
        self.clock().left = budget;
    }

    pub(crate) fn ask(self: &Arc<Self>) -> PendingCall {
        self.set_awaits_answer(true);
        PendingCall(Arc::clone(self))
    }

    pub(crate) fn awaits_answer(&self) -> bool {
        self.clock().awaits_answer
    }

    /// Blocks until the question is answered or the time is up.
    pub(crate) fn wait(&self) {
        let mut clock = self.clock();
        clock.has_heartbeat = true;
        while clock.awaits_answer && !clock.time_left().is_zero() {
            let running = clock.running_since.is_some();
            clock.set_running(running);
            let patience = if running { clock.left.min(HEARTBEAT) } else { Duration::MAX };
            clock = self.changed.wait_timeout(clock, patience).unwrap_or_else(PoisonError::into_inner).0;
        }
        clock.has_heartbeat = false;
    }

    fn set_awaits_answer(&self, awaits: bool) {
        self.change(|clock| {
            clock.awaits_answer = awaits;
            clock.set_running(awaits);
        });
    }

    fn change(&self, change: impl FnOnce(&mut Clock)) {
        change(&mut self.clock());
        self.changed.notify_one();
    }

    fn clock(&self) -> MutexGuard<'_, Clock> {
        self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Open until it is dropped, which a model's panic does too.
pub(crate) struct PendingCall(Arc<Caller>);

impl PendingCall {
    pub fn caller(&self) -> &Arc<Caller> {
        &self.0
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.0.set_awaits_answer(false);
    }
}
