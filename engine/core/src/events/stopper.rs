//! Telling a run to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Stops a run, from any thread or from a subscriber. [`crate::Training::stopper`] gives one.
#[derive(Clone, Debug)]
pub struct Stopper(Arc<AtomicBool>);

impl Stopper {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Returns at once. The run drops what it is sampling, or ends the update that it is making, and saves.
    pub fn stop(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
