//! Untrusted Python, in instances of its own. Their work is counted in fuel, so no limit depends on the machine's load.

pub(crate) mod carried;
mod interpreter;
mod system;

use wasmtime::{
    Engine, PoolingAllocationConfig,
    component::{InstancePre, Linker},
};

use crate::{
    Failure,
    compiler::{Bounds, Code, Compiler, Guest, on_own_threads},
};
pub(crate) use interpreter::{Interpreter, Program, Report, RunLimits, Tests, backstop};
use system::System;

/// As much as an ordinary program uses.
const RESIDENT_STACK_BYTES: usize = 128 << 10;

/// CPython, compiled and linked.
pub(crate) struct Python {
    /// Its memories are reused with no page faults, which would take most of a short program's time.
    pooled: Option<InstancePre<System>>,
    /// For when there is no pool, or it is full.
    on_demand: InstancePre<System>,
}

impl Python {
    /// Takes seconds where the cache does not have the code.
    pub fn load(bounds: Bounds, pool: Option<PoolingAllocationConfig>) -> Result<Self, Failure> {
        on_own_threads(|| Self::link(bounds, pool))
    }

    fn link(bounds: Bounds, pool: Option<PoolingAllocationConfig>) -> wasmtime::Result<Self> {
        let mut config = Guest::Python.config(bounds);
        let on_demand = Engine::new(&config)?;
        let code = compile(&Compiler::new(on_demand.clone(), Guest::Python, bounds))?;
        let pooled = pool.and_then(|mut pool| {
            // Zeroing is what gives back the stack of a deep recursion.
            pool.async_stack_keep_resident(RESIDENT_STACK_BYTES);
            Engine::new(config.allocation_strategy(pool).async_stack_zeroing(true)).ok()
        });

        let link = |engine: &Engine| {
            let mut linker = Linker::new(engine);
            system::add_to_linker(&mut linker)?;
            linker.instantiate_pre(&code.load(engine)?)
        };
        Ok(Self { pooled: pooled.as_ref().map(link).transpose()?, on_demand: link(&on_demand)? })
    }
}

fn compile(compiler: &Compiler) -> wasmtime::Result<Code> {
    let component = carried::interpreter()?;
    match compiler.cached(component.sha256) {
        Some(code) => Ok(code),
        None => Ok(compiler.compile(&carried::unpack(component)?, component.sha256)?),
    }
}
