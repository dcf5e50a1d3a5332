//! The client's half of `wasi:http` 0.2, over the same requests as the `http` import. Bodies are sent and read whole.
//!
//! wasmtime's own implementation would bring hyper into every build, and has no way to end a call on a refusal.

mod fields;
mod linking;
mod request;
mod response;

use wasmtime::component::{Component, Linker, ResourceType, types::ComponentItem};

use crate::{Failure, FailureKind, host::Host};

/// The type of each resource that only a server has. None is ever made.
enum Never {}

/// Stubs whatever `component` imports of it, with the types that it declares, and then defines the client's half.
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
                    Err(Failure::new(FailureKind::Denied, "tried to serve HTTP, which no plugin may").into())
                })?,
                _ => {}
            }
        }
        let Some(http) = &mut http else { continue };
        if interface.starts_with("wasi:http/types@0.2.") {
            fields::define(http)?;
            request::define(http)?;
            response::define(http)?;
        } else if interface.starts_with("wasi:http/outgoing-handler@0.2.") {
            request::define_handler(http)?;
        }
    }
    Ok(())
}
