//! From a component to machine code, at a bounded cost.
//!
//! Cranelift cannot be interrupted, and its time and memory grow faster than its input. So `cost` refuses what looks
//! too costly, and `child` holds the rest to limits that the kernel enforces, in programs that allow a child process.

mod cache;
mod child;
mod cost;

use std::{borrow::Cow, fs, path::PathBuf, thread};

use cache::Cache;
use wasmtime::{Config, Engine, Module, component::Component};

use crate::{
    Failure, FailureKind, LoadError,
    limits::{MAX_PYTHON_STACK_BYTES, MAX_STACK_BYTES, MIB},
};
pub use child::isolate_compiler;
use cost::Budget;

/// A memory's initial data is stored as one image up to this size, however sparse. Otherwise each segment is compiled
/// into code, at about 40 KB a segment, and a Python heap has tens of thousands.
const MAX_IMAGE_BYTES: u64 = 256 * MIB;

/// Of a guest's stack, what is kept for the imports that it calls.
const HOST_STACK_BYTES: usize = 2 << 20;

/// How compiled code keeps a guest inside its memory.
#[derive(Clone, Copy)]
pub(crate) enum Bounds {
    /// Reserves 4 GiB of address space for each memory.
    GuardPages,
    /// For where address space is short, as under `ulimit -v`.
    Checks,
}

/// What is compiled, which decides how it is interrupted.
#[derive(Clone, Copy)]
pub(crate) enum Guest {
    /// By epochs, which cost less.
    Plugin,
    /// By fuel, which ends at the same instruction every time.
    Python,
}

impl Guest {
    /// All that decides what code is generated. A child process must arrive at the same.
    pub fn config(self, bounds: Bounds) -> Config {
        let mut config = Config::new();
        match self {
            Self::Plugin => config.epoch_interruption(true).max_wasm_stack(MAX_STACK_BYTES),
            Self::Python => config
                .consume_fuel(true)
                .max_wasm_stack(MAX_PYTHON_STACK_BYTES)
                .async_stack_size(MAX_PYTHON_STACK_BYTES + HOST_STACK_BYTES),
        };
        config.wasm_memory64(false);
        config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
        // Only backtraces and native debuggers read these tables, and they make cached code slower to load.
        config.generate_address_map(false).wasm_backtrace_max_frames(None).native_unwind_info(cfg!(windows));
        config.memory_guaranteed_dense_image_size(MAX_IMAGE_BYTES);
        if let Bounds::Checks = bounds {
            config.memory_reservation(0).memory_guard_size(64 << 10).memory_reservation_for_growth(16 * MIB);
        }
        config
    }
}

pub(crate) struct Compiler {
    /// Made from the config of `guest` and `bounds`, and with no pool, so that it takes any valid component.
    engine: Engine,
    guest: Guest,
    bounds: Bounds,
    cache: Cache,
}

/// wasmtime's own output.
pub(crate) struct Code(Place);

enum Place {
    Cache(cache::Entry),
    Memory(Vec<u8>),
}

impl Compiler {
    pub fn new(engine: Engine, guest: Guest, bounds: Bounds) -> Self {
        Self { cache: Cache::of_user(&engine), engine, guest, bounds }
    }

    pub fn cached(&self, sha256: &str) -> Option<Code> {
        self.cache.find(sha256).map(|entry| Code(Place::Cache(entry)))
    }

    /// `sha256` must stand for `component` and no other.
    pub fn compile(&self, component: &[u8], sha256: &str) -> Result<Code, LoadError> {
        if let Some(code) = self.cached(sha256) {
            return Ok(code);
        }
        let code = if child::is_allowed() {
            child::compile(component, self.guest, self.bounds)?
        } else {
            compile_here(&self.engine, component, Budget::STRICT)?
        };
        Ok(self.keep(code, Some(sha256)))
    }

    /// For a module of our own making, with data and no code. It is cached if it has a `name`.
    pub fn compile_image(&self, module: &[u8], name: Option<&str>) -> Result<Code, LoadError> {
        Ok(self.keep(self.engine.precompile_module(module).map_err(LoadError::invalid)?, name))
    }

    fn keep(&self, code: Vec<u8>, name: Option<&str>) -> Code {
        Code(match name.and_then(|name| self.cache.store(name, &code)) {
            Some(entry) => Place::Cache(entry),
            None => Place::Memory(code),
        })
    }
}

impl Code {
    pub fn load(&self, engine: &Engine) -> wasmtime::Result<Component> {
        self.deserialize(engine, Component::deserialize_file, Component::deserialize)
    }

    /// For what `compile_image` gave.
    pub fn load_image(&self, engine: &Engine) -> wasmtime::Result<Module> {
        self.deserialize(engine, Module::deserialize_file, Module::deserialize)
    }

    #[allow(unsafe_code)]
    fn deserialize<'a, T>(
        &'a self,
        engine: &Engine,
        from_file: unsafe fn(&Engine, PathBuf) -> wasmtime::Result<T>,
        from_bytes: unsafe fn(&Engine, Cow<'a, [u8]>) -> wasmtime::Result<T>,
    ) -> wasmtime::Result<T> {
        // SAFETY: `Compiler` made the code, in this process or in a child. The checksum shows that a cached file is as
        // it was stored, and no entry is changed in place.
        unsafe {
            match &self.0 {
                // A file on a `noexec` mount cannot be run where it lies.
                Place::Cache(entry) => from_file(engine, entry.path().to_owned())
                    .or_else(|_| from_bytes(engine, fs::read(entry.path())?.into())),
                Place::Memory(code) => from_bytes(engine, code.into()),
            }
        }
    }
}

/// Compiles Python with threads of its own. The caller may be on a guest's stack, or in a pool that waits for it.
pub(crate) fn on_own_threads<T: Send>(compile: impl FnOnce() -> wasmtime::Result<T> + Send) -> Result<T, Failure> {
    let in_pool = || rayon::ThreadPoolBuilder::new().build()?.install(compile);
    thread::scope(|scope| scope.spawn(in_pool).join())
        .unwrap_or_else(|_| Err(wasmtime::Error::msg("the compiler crashed")))
        .map_err(|error| Failure::new(FailureKind::Unavailable, format!("cannot start Python: {error:#}")))
}

fn compile_here(engine: &Engine, component: &[u8], budget: Budget) -> Result<Vec<u8>, LoadError> {
    cost::check(component, budget)?;
    engine.precompile_component(component).map_err(LoadError::invalid)
}
