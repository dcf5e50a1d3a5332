//! The time limits.
//!
//! Every guest call is a future, polled on the calling thread. A computing guest yields at each tick of the engine's
//! epoch, and a guest that waits in an import is pending already. So one loop sees all of a call's time, and
//! dropping the future ends the call wherever it is.

use std::{
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use tokio::{runtime, sync::oneshot};
use wasmtime::Engine;

use crate::{Failure, FailureKind, Limits};

/// How far a call can overrun its limit.
const TICK: Duration = Duration::from_millis(10);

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

    /// Runs `call` on this thread until it ends or its time does. While `awaits_model` is set, time passes on
    /// the models' budget.
    ///
    /// This is not tokio's `block_on`, which panics on a thread that is already inside a runtime.
    pub fn run<T>(
        &self,
        limits: &Limits,
        awaits_model: &AtomicBool,
        call: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let _timers = self.timers.enter();
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        // Inside an app's tokio task, that task's cooperative budget must not stall the guest's timers.
        let mut call = pin!(tokio::task::unconstrained(call));
        let start = Instant::now();
        let mut waited = Duration::ZERO;
        loop {
            if let Poll::Ready(output) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(output);
            }
            let Some(left) = limits.timeout.checked_sub(start.elapsed().saturating_sub(waited)) else {
                let message = format!(
                    "ran past its time limit of {:?}; the plugin's `timeout` setting raises it",
                    limits.timeout
                );
                return Err(Failure::new(FailureKind::Timeout, message));
            };
            // At most a tick, since an app's runtime holds back some wake-ups until its task yields.
            if !awaits_model.load(Ordering::Relaxed) {
                thread::park_timeout(left.min(TICK));
            } else if let Some(left) = limits.models_timeout.checked_sub(waited) {
                let parked = Instant::now();
                thread::park_timeout(left.min(TICK));
                waited += parked.elapsed();
            } else {
                let message = format!(
                    "waited for models past its limit of {:?}; the plugin's `models_timeout` setting raises it",
                    limits.models_timeout
                );
                return Err(Failure::new(FailureKind::Unavailable, message));
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
