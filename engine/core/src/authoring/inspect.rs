//! What a component says of itself, whatever grants it lacks.

use std::path::Path;

use rollout_sandbox::{Outline, Sandbox};

use crate::plugins::PluginError;
use crate::plugins::sources::resolve;
use crate::{Config, Error, Result};

#[derive(Debug)]
pub struct Inspection {
    /// What its settings go by.
    pub name: String,
    pub bytes: usize,
    pub outline: Outline,
}

/// `component` is one `.wasm` file, or `builtin:NAME`.
pub fn inspect(component: &Path, config: &Config) -> Result<Inspection> {
    let source = resolve(&[component])?.remove(0);
    let failed = |reason: String| PluginError::Load { origin: source.to_string(), reason };
    let bytes = source.read().map_err(|error| failed(error.to_string()))?;
    let settings = config.settings.plugins.get(&source.name).cloned().unwrap_or_default();
    let sandbox = Sandbox::new().map_err(|error| Error::Engine(error.to_string()))?;
    let outline = sandbox.outline(&bytes, &settings.config, settings.limits());
    Ok(Inspection {
        outline: outline.map_err(|error| failed(error.to_string()))?,
        bytes: bytes.len(),
        name: source.name,
    })
}
