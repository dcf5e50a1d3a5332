//! From bytes to a plugin.

use std::sync::Arc;

use crate::{
    Grants, JsonObject, Limits, LoadError, MAX_COMPONENT_BYTES, Plugin, StartError, bindings::json_text, host::files,
    runtime::Runtime, template::Template,
};

const MAGIC: &[u8] = b"\0asm";
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

/// Loads plugins. They may outlive it. All sandboxes of a process share one pool of instances.
pub struct Sandbox {
    pub(crate) runtime: Arc<Runtime>,
}

impl Sandbox {
    pub fn new() -> Result<Self, StartError> {
        Ok(Self { runtime: Runtime::shared().map_err(|error| StartError(format!("{error:#}")))? })
    }

    /// Compiles a component, or takes it from the cache, and checks that it starts with `config`.
    /// Without [`crate::isolate_compiler`], compiling uses the rayon pool that this is called in.
    pub fn load(&self, bytes: &[u8], config: &JsonObject, limits: Limits, grants: Grants) -> Result<Plugin, LoadError> {
        check_outline(bytes)?;
        let grants = Grants { files: grants.files.map(files::checked_folder).transpose()?, ..grants };
        let template = Template::new(Arc::clone(&self.runtime), bytes, json_text(config), limits)?;
        Plugin::new(Arc::new(template), grants)
    }
}

pub(crate) fn check_outline(bytes: &[u8]) -> Result<(), LoadError> {
    if bytes.is_empty() {
        Err(LoadError::Empty)
    } else if bytes.len() as u64 > MAX_COMPONENT_BYTES {
        Err(LoadError::TooLarge)
    } else if !bytes.starts_with(MAGIC) {
        Err(LoadError::NotWasm)
    } else if bytes.starts_with(CORE_MODULE_HEADER) {
        Err(LoadError::CoreModule)
    } else {
        Ok(())
    }
}

/// Wraps a core module made with wit-bindgen into a component.
pub fn componentize(core_module: &[u8]) -> Result<Vec<u8>, String> {
    let encoder = wit_component::ComponentEncoder::default().validate(true).module(core_module);
    encoder.and_then(|mut encoder| encoder.encode()).map_err(|error| format!("{error:#}"))
}
