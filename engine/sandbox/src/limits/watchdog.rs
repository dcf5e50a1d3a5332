//! The time limits.
//!
//! Every guest call is a future, polled on the calling thread. A computing guest yields at each tick of the engine's
//! epoch, and a guest that waits in an import is pending already. So one loop sees all of a call's time, and
//! dropping the future ends the call wherever it is.
//!
//! What counts is the thread's CPU time and the guest's own waits, so a busy or stopped machine fails no call.

use std::{
    io,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use tokio::{runtime, sync::oneshot};
use wasmtime::Engine;

use crate::{Caller, Failure, FailureKind, Limits, limits::cpu_time::thread_time, limits::semaphore::without_permit};

/// How far a call can overrun its limit.
const TICK: Duration = Duration::from_millis(10);
/// tokio rounds a shorter sleep up to this.
const TIMER_RESOLUTION: Duration = Duration::from_millis(1);

/// A thread that advances the epoch and fires WASI's timers, until this is dropped.
pub(crate) struct Watchdog {
    timers: runtime::Handle,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Watchdog {
    pub fn start(engines: Vec<Engine>) -> io::Result<Self> {
        let (stop, mut stopped) = oneshot::channel();
        let (report, started) = std::sync::mpsc::channel();
        // The runtime lives on its thread alone: dropping one inside an app's own runtime would panic.
        thread::Builder::new().name("plugin-watchdog".to_owned()).spawn(move || {
            match runtime::Builder::new_current_thread().enable_time().build() {
                Err(error) => drop(report.send(Err(error))),
                Ok(runtime) => {
                    drop(report.send(Ok(runtime.handle().clone())));
                    runtime.block_on(async {
                        while tokio::time::timeout(TICK, &mut stopped).await.is_err() {
                            engines.iter().for_each(Engine::increment_epoch);
                        }
                    });
                }
            }
        })?;
        Ok(Self { timers: started.recv().map_err(io::Error::other)??, _stop_on_drop: stop })
    }

    /// Runs `call` on this thread until it ends or its time does. While `caller` awaits a model or a server,
    /// time passes on its clocks instead.
    ///
    /// This is not tokio's `block_on`, which panics on a thread that is already inside a runtime.
    pub fn run<T>(
        &self,
        time_budget: TimeBudget,
        caller: &Caller,
        sleep: &Sleep,
        excused: &Excused,
        call: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let _timers = self.timers.enter();
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        // Inside an app's tokio task, that task's cooperative budget must not stall the guest's timers.
        let mut call = pin!(tokio::task::unconstrained(call));
        let Limits { timeout, models_timeout, http_timeout, .. } = time_budget.limits;
        let own_time = || thread_time().saturating_sub(excused.total());
        let start = own_time();
        let mut waited = Duration::ZERO;
        caller.allow(time_budget.total(models_timeout));
        caller.http.allow(time_budget.total(http_timeout));
        loop {
            if let Poll::Ready(output) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(output);
            }
            if own_time().saturating_sub(start) + waited > time_budget.total(timeout) {
                return Err(time_budget.timed_out());
            }
            if caller.awaits_answer() {
                without_permit(|| caller.wait());
            } else if caller.http.is_running() {
                without_permit(|| caller.http.park());
                if caller.http.time_left().is_zero() {
                    return Err(caller.http.ran_out());
                }
            } else {
                let parked = Instant::now();
                // At most a tick, since an app's runtime holds back some wake-ups until its task yields.
                thread::park_timeout(TICK);
                // Any longer, and the thread was not allowed to run.
                waited += sleep.count(parked.elapsed().min(TICK));
            }
            if caller.time_left().is_zero() {
                let message = format!(
                    "waited for models past its limit of {}; the plugin's `models_timeout` setting raises it",
                    time_budget.describe(models_timeout)
                );
                return Err(Failure::new(FailureKind::Unavailable, message));
            }
        }
    }
}

/// The time for one call. A call that scores a group has the limits once for each rollout.
#[derive(Clone, Copy)]
pub(crate) struct TimeBudget {
    pub limits: Limits,
    pub rollouts: u32,
}

impl TimeBudget {
    pub fn timeout(self) -> Duration {
        self.total(self.limits.timeout)
    }

    pub fn timed_out(self) -> Failure {
        let limit = self.describe(self.limits.timeout);
        let message = format!("ran past its time limit of {limit}; the plugin's `timeout` setting raises it");
        Failure::new(FailureKind::Timeout, message)
    }

    fn total(self, limit: Duration) -> Duration {
        limit.saturating_mul(self.rollouts)
    }

    fn describe(self, limit: Duration) -> String {
        match self.rollouts {
            1 => format!("{limit:?}"),
            rollouts => format!("{limit:?} for each of {rollouts} rollouts"),
        }
    }
}

/// What is left to count of the sleep that a guest is in. A clone is the same one.
#[derive(Clone, Default)]
pub(crate) struct Sleep(Arc<Mutex<Option<Duration>>>);

impl Sleep {
    /// Sleeps, and tells the watchdog for how long, so that being woken late costs the guest nothing.
    pub async fn take(&self, length: Duration) {
        *self.left() = Some(length.max(TIMER_RESOLUTION));
        let _awake = WakeOnDrop(self);
        tokio::time::sleep(length).await;
    }

    /// The part of a wait that counts against the guest: all of it, unless it is past the end of a sleep.
    fn count(&self, wait: Duration) -> Duration {
        let Some(left) = &mut *self.left() else { return wait };
        let counted = wait.min(*left);
        *left -= counted;
        counted
    }

    fn left(&self) -> MutexGuard<'_, Option<Duration>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// CPU time on a guest's thread that other limits bound. A clone is the same one.
#[derive(Clone, Default)]
pub(crate) struct Excused(Arc<Mutex<Duration>>);

impl Excused {
    pub fn add(&self, time: Duration) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) += time;
    }

    fn total(&self) -> Duration {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct WakeOnDrop<'a>(&'a Sleep);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        *self.0.left() = None;
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
