//! What all plugins share: the compiler, its cache, the imports and the watchdog.

use std::sync::Arc;

use wasmtime::{
    Cache, CacheConfig, Config, Engine,
    component::{Component, HasSelf, Linker},
};

use crate::{
    JsonObject, Limits, LoadError, Plugin, StartError, bindings, host::Host, instance::Template, watchdog::Watchdog,
};

const MAGIC: &[u8] = b"\0asm";
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

/// Loads plugins. They may outlive it.
pub struct Sandbox {
    linker: Linker<Host>,
    watchdog: Arc<Watchdog>,
}

impl Sandbox {
    pub fn new() -> Result<Self, StartError> {
        Self::start().map_err(|error| StartError(format!("{error:#}")))
    }

    fn start() -> wasmtime::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
        // The cache only saves time, so a read-only home is no reason to fail.
        config.cache(Cache::new(CacheConfig::new()).ok());
        let engine = Engine::new(&config)?;

        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        bindings::Plugin::add_to_linker::<_, HasSelf<Host>>(&mut linker, |host| host)?;
        Ok(Self { linker, watchdog: Arc::new(Watchdog::start(engine)?) })
    }

    /// Compiles a component, or takes it from the cache, and checks that it starts with `config`.
    /// Compiling uses the rayon pool that this is called in.
    pub fn load(&self, bytes: &[u8], config: &JsonObject, limits: Limits) -> Result<Plugin, LoadError> {
        let component = self.compile(bytes)?;
        if component.get_export_index(None, "rollout:plugin/lifecycle@0.1.0").is_none() {
            let component_type = component.component_type();
            let names: Vec<&str> = component_type.exports(component.engine()).map(|(name, _)| name).collect();
            return Err(LoadError::OtherWorld(if names.is_empty() { "none".to_owned() } else { names.join(", ") }));
        }
        let linked =
            self.linker.instantiate_pre(&component).map_err(|error| LoadError::Import(format!("{error:#}")))?;
        Plugin::new(Template { linked, limits, watchdog: Arc::clone(&self.watchdog) }, bytes, config)
    }

    fn compile(&self, bytes: &[u8]) -> Result<Component, LoadError> {
        if bytes.is_empty() {
            Err(LoadError::Empty)
        } else if !bytes.starts_with(MAGIC) {
            Err(LoadError::NotWasm)
        } else if bytes.starts_with(CORE_MODULE_HEADER) {
            Err(LoadError::CoreModule)
        } else {
            Component::from_binary(self.linker.engine(), bytes)
                .map_err(|error| LoadError::Invalid(format!("{error:#}")))
        }
    }
}
