//! A linked component, from which instances are made: in the pool, or outside it when that is full.

use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use wasmtime::{
    Engine, Module,
    component::{Component, HasSelf, InstancePre, Linker},
};

use crate::{
    Failure, FailureKind, Limits, LoadError,
    bindings::{
        self,
        exports::rollout::plugin::{demonstrations, environment, lifecycle, reward, tasks},
    },
    compiler::Code,
    host::Host,
    host::wasi,
    python_file::IMAGE,
    runtime::{InstanceUse, Runtime, Slot},
};

pub(crate) struct Template {
    pub runtime: Arc<Runtime>,
    /// Of the component or the Python source, in hex.
    pub sha256: String,
    pub config: String,
    pub limits: Limits,
    compiled: Arc<Linked>,
    /// Where `compiled` runs in the pool, its copy for outside, made when first needed.
    overflow: Option<OnceLock<Result<Arc<Linked>, Failure>>>,
}

impl Template {
    pub fn new(runtime: Arc<Runtime>, bytes: &[u8], config: String, limits: Limits) -> Result<Self, LoadError> {
        let sha256 = format!("{:x}", Sha256::digest(bytes));
        let code = runtime.compiler.compile(bytes, &sha256)?;
        Self::of(runtime, &code, None, sha256, config, limits)
    }

    /// `image` is the memory of a component that imports it.
    pub fn of(
        runtime: Arc<Runtime>,
        code: &Code,
        image: Option<&Code>,
        sha256: String,
        config: String,
        limits: Limits,
    ) -> Result<Self, LoadError> {
        let load = |engine: &Engine| -> wasmtime::Result<_> {
            Ok((code.load(engine)?, image.map(|image| image.load_image(engine)).transpose()?))
        };
        // The pool refuses a valid component that does not fit its slots, such as one with two memories.
        let (loaded, overflow) = match runtime.pooled.as_ref().map(load) {
            Some(Ok(loaded)) => (Ok(loaded), Some(OnceLock::new())),
            _ => (load(&runtime.on_demand), None),
        };
        let (component, image) = loaded.map_err(LoadError::invalid)?;
        Ok(Self { compiled: Arc::new(Linked::new(&component, image)?), runtime, sha256, config, limits, overflow })
    }

    /// Finds room for one instance.
    pub fn place(&self, usage: InstanceUse) -> Result<(Arc<Linked>, Option<Slot>), Failure> {
        let Some(overflow) = &self.overflow else {
            return Ok((Arc::clone(&self.compiled), None));
        };
        if let Some(slot) = self.runtime.take_slot(usage) {
            return Ok((Arc::clone(&self.compiled), Some(slot)));
        }
        let copy = overflow.get_or_init(|| {
            self.compiled.copy_to(&self.runtime.on_demand).map(Arc::new).map_err(|error| {
                Failure::new(FailureKind::Unavailable, format!("the host has no room for another instance: {error:#}"))
            })
        });
        Ok((copy.clone()?, None))
    }
}

/// Each export is looked up on its own, so that a component of a smaller world loads.
pub(crate) struct Linked {
    pub imports: InstancePre<Host>,
    image: Option<Module>,
    pub lifecycle: lifecycle::GuestIndices,
    pub reward: Export<reward::GuestIndices>,
    pub environment: Export<environment::GuestIndices>,
    pub tasks: Export<tasks::GuestIndices>,
    pub demonstrations: Export<demonstrations::GuestIndices>,
}

/// An interface that a plugin may lack.
pub(crate) struct Export<T>(Result<T, String>);

impl<T> Export<T> {
    fn new(found: wasmtime::Result<T>) -> Self {
        Self(found.map_err(|error| format!("{error:#}")))
    }

    pub fn get(&self) -> wasmtime::Result<&T> {
        self.0.as_ref().map_err(|reason| wasmtime::Error::msg(reason.clone()))
    }
}

impl Linked {
    fn new(component: &Component, image: Option<Module>) -> Result<Self, LoadError> {
        if component.get_export_index(None, "rollout:plugin/lifecycle@0.1.0").is_none() {
            let component_type = component.component_type();
            let names: Vec<&str> = component_type.exports(component.engine()).map(|(name, _)| name).collect();
            return Err(LoadError::OtherWorld(if names.is_empty() { "none".to_owned() } else { names.join(", ") }));
        }
        let imports = link(component, image.as_ref()).map_err(|error| LoadError::Import(format!("{error:#}")))?;
        Ok(Self {
            lifecycle: lifecycle::GuestIndices::new(&imports).map_err(LoadError::mismatch)?,
            reward: Export::new(reward::GuestIndices::new(&imports)),
            environment: Export::new(environment::GuestIndices::new(&imports)),
            tasks: Export::new(tasks::GuestIndices::new(&imports)),
            demonstrations: Export::new(demonstrations::GuestIndices::new(&imports)),
            imports,
            image,
        })
    }

    /// Compiling again would stall scoring for seconds wherever there is no cache.
    #[allow(unsafe_code)]
    fn copy_to(&self, engine: &Engine) -> wasmtime::Result<Self> {
        let code = self.imports.component().serialize()?;
        let image = self.image.as_ref().map(Module::serialize).transpose()?;
        // SAFETY: both are wasmtime's own output from the lines above, and never left this function.
        let (component, image) =
            unsafe { (Component::deserialize(engine, code)?, image.map(|image| Module::deserialize(engine, image))) };
        Ok(Self::new(&component, image.transpose()?)?)
    }
}

fn link(component: &Component, image: Option<&Module>) -> wasmtime::Result<InstancePre<Host>> {
    let mut linker = Linker::new(component.engine());
    wasi::add_to_linker(&mut linker, component)?;
    bindings::Plugin::add_to_linker::<_, HasSelf<Host>>(&mut linker, |host| host)?;
    if let Some(image) = image {
        linker.root().module(IMAGE, image)?;
    }
    linker.instantiate_pre(component)
}
