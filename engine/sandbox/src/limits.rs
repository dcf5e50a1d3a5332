//! The limits on a call, and the meter behind the one on memory.

use std::time::Duration;

use crate::{Failure, FailureKind};

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Wall-clock time for one call, with the instantiation and `init` before it. Sleeping counts.
    pub timeout: Duration,
    /// Bytes in all the memories and tables of one instance together.
    pub memory: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(2), memory: 256 * MIB }
    }
}

/// Sums an instance's memories and tables; wasmtime's `StoreLimits` would cap each on its own.
pub(crate) struct MemoryMeter {
    limit: u64,
    used: u64,
}

impl MemoryMeter {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: 0 }
    }

    /// Passing the limit traps. Were the growth only refused, most guests would abort without saying why.
    fn grow(&mut self, current: usize, desired: usize, maximum: Option<usize>, unit: usize) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.used = self.used.saturating_add(desired.saturating_sub(current).saturating_mul(unit) as u64);
        if self.used <= self.limit {
            return Ok(true);
        }
        let mib = |bytes: u64| bytes as f64 / MIB as f64;
        let message = format!(
            "asked for {:.2} MiB of memory, over its limit of {:.2} MiB; the plugin's `memory` setting raises it",
            mib(self.used),
            mib(self.limit)
        );
        Err(Failure::new(FailureKind::Memory, message).into())
    }
}

impl wasmtime::ResourceLimiter for MemoryMeter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }
}
