//! One fresh instance under its limits.

use std::{sync::Arc, time::Duration};

use wasmtime::{Store, component::InstancePre};

use crate::{Failure, FailureKind, Limits, LogLine, host::Host, watchdog::Watchdog};

/// A linked component, from which instances are made.
pub(crate) struct Template {
    pub linked: InstancePre<Host>,
    pub limits: Limits,
    pub watchdog: Arc<Watchdog>,
}

/// The store of one instance, and what is left of its time. After a failed call it is good only for its log.
pub(crate) struct Instance {
    store: Store<Host>,
    timeout: Duration,
    time_left: Duration,
    watchdog: Arc<Watchdog>,
}

impl Instance {
    pub fn new(template: &Template, seed: u64) -> Self {
        let mut store = Store::new(template.linked.engine(), Host::new(template.limits, seed));
        store.limiter(|host| &mut host.memory);
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
        let timeout = template.limits.timeout;
        Self { store, timeout, time_left: timeout, watchdog: Arc::clone(&template.watchdog) }
    }

    /// The only way into guest code.
    pub fn run<T>(&mut self, call: impl AsyncFnOnce(&mut Store<Host>) -> wasmtime::Result<T>) -> Result<T, Failure> {
        let finished = self.watchdog.run(&mut self.time_left, call(&mut self.store));
        match finished {
            Some(result) => result.map_err(|error| self.failure_of(&error)),
            None => Err(Failure::new(
                FailureKind::Timeout,
                format!("ran past its time limit of {:?}; the plugin's `timeout` setting raises it", self.timeout),
            )),
        }
    }

    pub fn into_log(self) -> Vec<LogLine> {
        self.store.into_data().log.into_lines()
    }

    /// The host stops a guest by raising a [`Failure`]; any other error is the guest's crash.
    fn failure_of(&self, error: &wasmtime::Error) -> Failure {
        if let Some(failure) = error.downcast_ref::<Failure>() {
            return failure.clone();
        }
        // A panic is a bare `unreachable` to the host, so guests log its message just before.
        let message = match self.store.data().log.final_error() {
            Some(text) => format!("{text} ({})", error.root_cause()),
            None => error.root_cause().to_string(),
        };
        Failure::new(FailureKind::Trap, message)
    }
}
