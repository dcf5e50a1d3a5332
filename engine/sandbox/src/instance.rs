//! One instance under its limits.

use std::sync::Arc;

use wasmtime::{
    Store, Trap,
    component::{self, ResourceTableError},
};

use crate::{
    Failure, FailureKind, Grants,
    bindings::invalid,
    host::{Host, log::Log},
    limits::watchdog::TimeBudget,
    limits::{MAX_STACK_BYTES, MAX_TRANSFER_BYTES, MIB},
    runtime::{InstanceUse, Slot},
    template::{Linked, Template},
};

pub(crate) struct Instance {
    store: Store<Host>,
    /// Set once `init` has succeeded.
    exports: Option<component::Instance>,
    /// What stopped the guest in the middle of a call. It never runs again after that.
    pub stopped: Option<Failure>,
    time_budget: TimeBudget,
    linked: Arc<Linked>,
    template: Arc<Template>,
    // After `store`, so that it is dropped later.
    _slot: Option<Slot>,
}

impl Instance {
    pub fn new(template: &Arc<Template>, grants: &Grants, seed: u64, usage: InstanceUse) -> Result<Self, Failure> {
        let (linked, slot) = template.place(usage)?;
        let mut store =
            Store::new(linked.imports.engine(), Host::new(&template.runtime, template.limits, grants, seed)?);
        store.limiter(|host| &mut host.memory);
        store.set_hostcall_fuel(MAX_TRANSFER_BYTES as usize);
        store.epoch_deadline_async_yield_and_update(1);
        let time_budget = TimeBudget { limits: template.limits, rollouts: 1 };
        Ok(Self {
            store,
            exports: None,
            stopped: None,
            time_budget,
            linked,
            template: Arc::clone(template),
            _slot: slot,
        })
    }

    /// Gives later calls the time for this many rollouts.
    pub fn allow_time_for(&mut self, rollouts: usize) {
        self.time_budget.rollouts = rollouts.try_into().unwrap_or(u32::MAX);
    }

    /// Makes a call with a full time budget. The first one also instantiates the component and calls `init`.
    pub fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Store<Host>, &Linked, &component::Instance) -> wasmtime::Result<T>,
    ) -> Result<T, Failure> {
        let template = Arc::clone(&self.template);
        let started = self.exports;
        let (exports, output) = self.run(async |store, linked| {
            let exports = match started {
                Some(exports) => exports,
                None => {
                    let exports = linked.imports.instantiate_async(&mut *store).await?;
                    let guest = linked.lifecycle.load(&mut *store, &exports)?;
                    guest.call_init(&mut *store, &template.config).await?.map_err(Failure::from)?;
                    exports
                }
            };
            Ok((exports, call(store, linked, &exports).await?))
        })?;
        self.exports = Some(exports);
        Ok(output)
    }

    /// The only way into guest code.
    pub fn run<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Store<Host>, &Linked) -> wasmtime::Result<T>,
    ) -> Result<T, Failure> {
        if let Some(failure) = &self.stopped {
            return Err(failure.clone());
        }
        self.store.set_epoch_deadline(1);
        let caller = Arc::clone(&self.store.data().caller);
        let sleep = self.store.data().wasi.sleep().clone();
        let python = &mut self.store.data_mut().python;
        python.allow_work_for(self.time_budget.rollouts);
        let excused = python.excused.clone();
        let watchdog = &self.template.runtime.watchdog;
        let finished = watchdog.run(self.time_budget, &caller, &sleep, &excused, call(&mut self.store, &self.linked));
        let result = finished.and_then(|result| result.map_err(|error| self.failure_of(&error)));
        self.stopped = result.as_ref().err().cloned();
        result
    }

    pub fn log(&self) -> &Log {
        &self.store.data().log
    }

    /// The host stops a guest by raising a [`Failure`]; any other error is one of wasmtime's limits, or a crash.
    fn failure_of(&self, error: &wasmtime::Error) -> Failure {
        if let Some(failure) = error.downcast_ref::<Failure>() {
            return failure.clone();
        }
        if let Some(ResourceTableError::Full) = error.downcast_ref() {
            let limit = self.store.data().wasi.max_handles();
            let message = format!("went over its limit of {limit} WASI handles; close streams and timers after use");
            return Failure::new(FailureKind::Memory, message);
        }
        let cause = error.root_cause().to_string();
        // wasmtime keeps this error's type private.
        if cause.contains("fuel allocated for hostcalls") {
            return invalid(format!("handed the host more than its limit of {} MiB at once", MAX_TRANSFER_BYTES / MIB));
        }
        let message = if let Some(Trap::StackOverflow) = error.downcast_ref() {
            format!("call stack exhausted: it went over its limit of {} KiB", MAX_STACK_BYTES >> 10)
        } else if let Some(text) = self.store.data().log.final_error() {
            // A panic is a bare `unreachable` to the host, so guests log its message just before.
            format!("{text} ({cause})")
        } else {
            cause
        };
        Failure::new(FailureKind::Trap, message)
    }
}
