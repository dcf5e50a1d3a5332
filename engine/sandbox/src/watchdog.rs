//! The time limit.
//!
//! Every guest call is a future, polled on the calling thread. A computing guest yields at each tick of the engine's
//! epoch, and a guest that waits in an import is pending already. So one loop sees all of a call's time, and
//! dropping the future ends the call wherever it is.

use std::{
    io,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use tokio::{runtime, sync::oneshot};

/// How far a call can overrun its limit.
const TICK: Duration = Duration::from_millis(10);

/// A thread that advances the epoch and fires WASI's timers, until this is dropped.
pub(crate) struct Watchdog {
    timers: runtime::Handle,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Watchdog {
    pub fn start(engine: wasmtime::Engine) -> io::Result<Self> {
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
                            engine.increment_epoch();
                        }
                    });
                }
            }
        })?;
        Ok(Self { timers: started.recv().map_err(io::Error::other)??, _stop_on_drop: stop })
    }

    /// Runs `call` on this thread and takes its time out of `time_left`. `None` if that ran out.
    ///
    /// This is not tokio's `block_on`, which panics on a thread that is already inside a runtime.
    pub fn run<T>(&self, time_left: &mut Duration, call: impl Future<Output = T>) -> Option<T> {
        let _timers = self.timers.enter();
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        // Inside an app's tokio task, that task's cooperative budget must not stall the guest's timers.
        let mut call = pin!(tokio::task::unconstrained(call));
        let start = Instant::now();
        let output = loop {
            if let Poll::Ready(output) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
                break Some(output);
            }
            match time_left.checked_sub(start.elapsed()) {
                // At most a tick, since an app's runtime holds back some wake-ups until its task yields.
                Some(left) => thread::park_timeout(left.min(TICK)),
                None => break None,
            }
        };
        *time_left = time_left.saturating_sub(start.elapsed());
        output
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
