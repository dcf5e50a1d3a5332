//! `wasi:http`, which jco's components import whether they use it or not. Any call to it ends the guest as `denied`.

use wasmtime::component::{Component, Linker, ResourceType, types::ComponentItem};

use crate::{Failure, FailureKind, host::Host};

/// The type of every HTTP resource. None is ever made.
enum Never {}

/// Defines whatever `component` imports of it, with the types that the component itself declares.
pub(super) fn add_to_linker(linker: &mut Linker<Host>, component: &Component) -> wasmtime::Result<()> {
    let engine = component.engine();
    let mut declared = Vec::new();
    for (interface, import) in component.component_type().imports(engine) {
        let ComponentItem::ComponentInstance(items) = import.ty else { continue };
        let mut http = interface.starts_with("wasi:http/").then(|| linker.instance(interface)).transpose()?;
        for (name, item) in items.exports(engine) {
            match (item.ty, &mut http) {
                // One that was declared before, such as wasi:io's streams, is only named again here.
                (ComponentItem::Resource(resource), http) if !declared.contains(&resource) => {
                    declared.push(resource);
                    if let Some(http) = http {
                        http.resource(name, ResourceType::host::<Never>(), |_, _| Ok(()))?;
                    }
                }
                (ComponentItem::ComponentFunc(_), Some(http)) => http.func_new(name, |_, _, _, _| {
                    Err(Failure::new(FailureKind::Denied, "tried to use HTTP, and plugins have no network").into())
                })?,
                _ => {}
            }
        }
    }
    Ok(())
}
