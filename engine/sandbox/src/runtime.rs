//! What all plugins of a process share: the compiler, the pool of instances and the watchdog.

use std::{
    sync::{
        Arc, Mutex, OnceLock, PoisonError, Weak,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};

use wasmtime::{Enabled, Engine, PoolingAllocationConfig};

use crate::{
    Failure,
    compiler::{Bounds, Compiler, Guest},
    limits::MAX_TABLE_ELEMENTS,
    limits::watchdog::Watchdog,
    python::Python,
    python_file::Cpython,
};

/// With one memory, what a component may have and still run in the pool. Stock toolchains stay below it.
const TABLES_PER_SLOT: u32 = 8;

pub(crate) struct Runtime {
    /// Recycles memories, which is several times faster. `None` where its address space cannot be reserved.
    pub pooled: Option<Engine>,
    /// Maps memory for each instance. It takes whatever the pool cannot.
    pub on_demand: Engine,
    pub compiler: Compiler,
    pub watchdog: Watchdog,
    bounds: Bounds,
    python: OnceLock<Result<Python, Failure>>,
    cpython: OnceLock<Result<Cpython, Failure>>,
    slots: u32,
    slots_taken: AtomicU32,
}

/// How long an instance is going to live.
#[derive(Clone, Copy)]
pub(crate) enum InstanceUse {
    OneCall,
    ManyCalls,
    Episode,
}

impl Runtime {
    /// A pool reserves over 4 GiB of address space per slot, so a process has one at most.
    pub fn shared() -> wasmtime::Result<Arc<Self>> {
        static SHARED: Mutex<Weak<Runtime>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = shared.upgrade() {
            return Ok(runtime);
        }
        let runtime = Arc::new(Self::start()?);
        *shared = Arc::downgrade(&runtime);
        Ok(runtime)
    }

    fn start() -> wasmtime::Result<Self> {
        let slots = thread::available_parallelism().map_or(1, |cores| cores.get() as u32).saturating_mul(4).max(32);
        let pooled = Engine::new(Guest::Plugin.config(Bounds::GuardPages).allocation_strategy(pool(slots))).ok();
        let bounds = if pooled.is_some() { Bounds::GuardPages } else { Bounds::Checks };
        let on_demand = Engine::new(&Guest::Plugin.config(bounds))?;
        let compiler = Compiler::new(on_demand.clone(), Guest::Plugin, bounds);
        let watchdog = Watchdog::start(pooled.iter().chain([&on_demand]).cloned().collect())?;
        Ok(Self {
            pooled,
            on_demand,
            compiler,
            watchdog,
            bounds,
            python: OnceLock::new(),
            cpython: OnceLock::new(),
            slots,
            slots_taken: AtomicU32::new(0),
        })
    }

    /// Loaded when a plugin first asks for it.
    pub fn python(&self) -> Result<&Python, Failure> {
        let load = || Python::load(self.bounds, self.pooled.is_some().then(|| pool(self.slots)));
        self.python.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    /// Loaded with the first plugin that is a Python file.
    pub fn cpython(&self, notes: &(dyn Fn(&str) + Sync)) -> Result<&Cpython, Failure> {
        self.cpython.get_or_init(|| Cpython::load(&self.compiler, notes)).as_ref().map_err(Clone::clone)
    }

    /// Room in the pool for one instance. Those for many calls get half of it, since those for one gain the most.
    pub fn take_slot(self: &Arc<Self>, usage: InstanceUse) -> Option<Slot> {
        let room = match usage {
            InstanceUse::OneCall => self.slots,
            InstanceUse::ManyCalls | InstanceUse::Episode => self.slots / 2,
        };
        let one_more = |taken| (taken < room).then_some(taken + 1);
        self.slots_taken.fetch_update(Ordering::Acquire, Ordering::Relaxed, one_more).ok()?;
        Some(Slot(Arc::clone(self)))
    }
}

/// Must outlive the store that fills it.
pub(crate) struct Slot(Arc<Runtime>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.slots_taken.fetch_sub(1, Ordering::Release);
    }
}

fn pool(slots: u32) -> PoolingAllocationConfig {
    // Where the kernel can list dirty pages, only those are restored. Elsewhere all that is kept resident is copied.
    let resident = if PoolingAllocationConfig::is_pagemap_scan_available() { 8 << 20 } else { 64 << 10 };
    let mut pool = PoolingAllocationConfig::new();
    pool.pagemap_scan(Enabled::Auto).linear_memory_keep_resident(resident).table_keep_resident(resident);
    pool.max_memories_per_component(1).total_memories(slots);
    pool.max_tables_per_component(TABLES_PER_SLOT).max_tables_per_module(TABLES_PER_SLOT);
    pool.total_tables(slots * TABLES_PER_SLOT).table_elements(MAX_TABLE_ELEMENTS);
    pool.total_stacks(slots).total_component_instances(slots);
    // These are only counted, and reserve nothing.
    pool.total_core_instances(u32::MAX).max_core_instance_size(16 << 20).max_component_instance_size(16 << 20);
    pool
}
