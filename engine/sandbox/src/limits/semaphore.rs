//! A limit on how many do something at once.

use std::{
    cell::RefCell,
    sync::{Arc, Condvar, Mutex, PoisonError},
};

thread_local! {
    /// That of the guest on this thread.
    static GUEST_PERMIT: RefCell<Option<Permit>> = const { RefCell::new(None) };
}

/// A counting semaphore.
#[derive(Debug)]
pub struct Semaphore {
    free: Mutex<usize>,
    freed: Condvar,
}

/// Taken until it is dropped.
pub struct Permit(Arc<Semaphore>);

impl Semaphore {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { free: Mutex::new(count), freed: Condvar::new() })
    }

    /// Blocks until one is free.
    pub fn acquire(self: &Arc<Self>) -> Permit {
        let free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        *self.freed.wait_while(free, |free| *free == 0).unwrap_or_else(PoisonError::into_inner) -= 1;
        Permit(Arc::clone(self))
    }

    /// Runs `calls` to guests under a permit, which a guest gives up for as long as it waits for a model or
    /// a server.
    pub fn run_guest<T>(self: &Arc<Self>, calls: impl FnOnce() -> T) -> T {
        GUEST_PERMIT.set(Some(self.acquire()));
        let output = calls();
        GUEST_PERMIT.take();
        output
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.0.freed.notify_one();
    }
}

/// Lets another guest have this thread's permit, if it has one, during `wait`.
pub(crate) fn without_permit(wait: impl FnOnce()) {
    let semaphore = GUEST_PERMIT.take().map(|permit| Arc::clone(&permit.0));
    wait();
    GUEST_PERMIT.set(semaphore.map(|semaphore| semaphore.acquire()));
}
