//! What can be told of a component without granting it anything.

use std::sync::Arc;

use crate::{
    Failure, Info, JsonObject, Limits, LoadError, Sandbox, bindings::json_text, guest::Program, runtime::InstanceUse,
    sandbox::check_outline, template::Template,
};

/// A component's interfaces, and its own word on itself. The names are the plugin's text, and not escaped.
#[derive(Debug)]
pub struct Outline {
    pub sha256: String,
    pub exports: Vec<String>,
    pub imports: Vec<String>,
    /// A failure if `describe` refuses the configuration.
    pub info: Result<Info, Failure>,
}

impl Sandbox {
    /// Compiles a component and calls `describe`, but not `init`.
    pub fn outline(&self, bytes: &[u8], config: &JsonObject, limits: Limits) -> Result<Outline, LoadError> {
        check_outline(bytes)?;
        let template = Arc::new(Template::new(Arc::clone(&self.runtime), bytes, json_text(config), limits)?);
        let outline = Outline::of(template.clone())?;
        let (linked, _) = template.place(InstanceUse::OneCall).map_err(LoadError::Start)?;
        let engine = linked.imports.engine();
        let interfaces = linked.imports.component().component_type();
        Ok(Outline {
            exports: interfaces.exports(engine).map(|(name, _)| name.to_owned()).collect(),
            imports: interfaces.imports(engine).map(|(name, _)| name.to_owned()).collect(),
            ..outline
        })
    }
}

impl Outline {
    /// With no interfaces, which only a component has.
    pub(crate) fn of(program: Arc<dyn Program>) -> Result<Self, LoadError> {
        let sha256 = program.sha256().to_owned();
        let info = match program.describe() {
            Err(LoadError::Start(failure)) => Err(failure),
            described => Ok(described?),
        };
        Ok(Self { sha256, exports: Vec::new(), imports: Vec::new(), info })
    }
}
