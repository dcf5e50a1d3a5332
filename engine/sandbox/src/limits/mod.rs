//! The limits on a call, and the meter behind the one on memory.

pub(crate) mod cpu_time;
pub(crate) mod http_clock;
pub(crate) mod semaphore;
pub(crate) mod watchdog;

use std::time::Duration;

use crate::{Failure, FailureKind};

pub(crate) const MIB: u64 = 1 << 20;

pub const MAX_COMPONENT_BYTES: u64 = 128 * MIB;
pub(crate) const MAX_STACK_BYTES: usize = 512 << 10;
/// CPython recurses on this stack wherever a call passes through C, as each through `lru_cache` does. It is
/// large enough that CPython comes to the end of its own 8 MiB first, whatever the processor.
pub(crate) const MAX_PYTHON_STACK_BYTES: usize = 128 << 20;
/// What a guest can hand over at once: one call's result, or the arguments of one call to an import.
pub(crate) const MAX_TRANSFER_BYTES: u64 = 16 * MIB;
/// WASI's streams, timers, files and the like, held by one instance at once.
pub(crate) const MAX_HANDLES: usize = 1024;
/// The same, once it has sent a request through `wasi:http`. JavaScript's `fetch` never closes several for each
/// request, and one for each 8 KiB that it reads.
pub(crate) const MAX_HANDLES_WITH_HTTP: usize = 1 << 16;
/// Of those, files and folders. They count against the whole process's allowance, which is often 1024.
pub(crate) const MAX_OPEN_FILES: usize = 16;
/// The size of a pooled table. It holds outside the pool too, so that a guest cannot tell where it runs.
pub(crate) const MAX_TABLE_ELEMENTS: usize = 1 << 20;

/// The body of one HTTP request or response.
pub(crate) const MAX_HTTP_BODY_BYTES: usize = 16 << 20;
/// A request's URL, and all its headers together.
pub(crate) const MAX_HTTP_HEAD_BYTES: usize = 64 << 10;
pub(crate) const MAX_HTTP_REDIRECTS: usize = 10;
/// One instance's requests that are under way at once. Each holds a thread and a socket, so the others queue.
pub(crate) const MAX_HTTP_CONNECTIONS: usize = 6;

/// Python's interpreters, held by one instance at once. Each may take the plugin's limit on memory.
pub(crate) const MAX_INTERPRETERS: usize = 4;
/// What one run of Python may print.
pub(crate) const MAX_PYTHON_OUTPUT_BYTES: usize = 16 << 20;
/// What a test and its program can hand each other at once.
pub(crate) const MAX_PYTHON_TRANSFER_BYTES: usize = 64 << 20;
/// Work is counted in billions of WASM instructions.
pub(crate) const FUEL_PER_WORK: f64 = 1e9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The CPU time and sleeps of one call, with the instantiation and `init` before it.
    pub timeout: Duration,
    /// Bytes in all the memories and tables of one instance together.
    pub memory: u64,
    /// How long one call may keep the host's models working, on top of `timeout`.
    pub models_timeout: Duration,
    /// How long one call may wait for HTTP responses, on top of `timeout`.
    pub http_timeout: Duration,
    /// The work of all the Python that one call runs, on top of `timeout`.
    pub python_work: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(2),
            memory: 256 * MIB,
            models_timeout: Duration::from_secs(60),
            http_timeout: Duration::from_secs(60),
            python_work: 1000.0,
        }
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

    pub fn used(&self) -> u64 {
        self.used
    }

    /// Passing the limit traps. Were the growth only refused, most guests would abort without saying why.
    fn grow(&mut self, current: usize, desired: usize, maximum: Option<usize>, unit: usize) -> wasmtime::Result<bool> {
        let wanted = self.used.saturating_add(desired.saturating_sub(current).saturating_mul(unit) as u64);
        if wanted <= self.limit {
            let possible = maximum.is_none_or(|maximum| desired <= maximum);
            if possible {
                self.used = wanted;
            }
            return Ok(possible);
        }
        let mib = |bytes: u64| bytes as f64 / MIB as f64;
        let message = format!(
            "asked for {:.2} MiB of memory, over its limit of {:.2} MiB; the plugin's `memory` setting raises it",
            mib(wanted),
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
        let maximum = maximum.unwrap_or(usize::MAX).min(MAX_TABLE_ELEMENTS);
        self.grow(current, desired, Some(maximum), size_of::<usize>())
    }
}
