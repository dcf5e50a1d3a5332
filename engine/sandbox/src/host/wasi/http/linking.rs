//! Defines resources and functions without generated bindings.

use wasmtime::{
    Result, StoreContextMut, bail,
    component::{ComponentNamedList, Lift, LinkerInstance, Lower, Resource, ResourceType, Val},
};
use wasmtime_wasi::ResourceTable;

use crate::{Failure, host::Host};

pub(super) type Interface<'a> = LinkerInstance<'a, Host>;

pub(super) fn resource<T: 'static>(interface: &mut Interface, name: &str) -> Result<()> {
    interface.resource(name, ResourceType::host::<T>(), |mut store, handle| {
        store.data_mut().wasi.handles.delete(Resource::<T>::new_own(handle))?;
        Ok(())
    })
}

/// A function that needs only the instance's handles.
pub(super) fn function<Arguments, Output>(
    interface: &mut Interface,
    name: &str,
    body: impl Fn(&mut ResourceTable, Arguments) -> Result<Output> + Send + Sync + 'static,
) -> Result<()>
where
    Arguments: ComponentNamedList + Lift + 'static,
    (Output,): ComponentNamedList + Lower + 'static,
{
    interface.func_wrap(name, move |mut store, arguments| Ok((body(&mut store.data_mut().wasi.handles, arguments)?,)))
}

/// A function whose type has an `error-code`. Dynamic values spare declaring that variant's 39 cases.
pub(super) fn dynamic(
    interface: &mut Interface,
    name: &str,
    body: fn(&mut StoreContextMut<Host>, &[Val]) -> Result<Val>,
) -> Result<()> {
    interface.func_new(name, move |mut store, _, arguments, results| {
        let [result] = results else { bail!("a function of wasi:http was imported with the wrong result") };
        *result = body(&mut store, arguments)?;
        Ok(())
    })
}

/// The argument at `index`, which is a resource or an optional one.
pub(super) fn optional<T: 'static>(
    store: &mut StoreContextMut<Host>,
    arguments: &[Val],
    index: usize,
) -> Result<Option<Resource<T>>> {
    let value = match arguments.get(index) {
        Some(Val::Option(None)) => return Ok(None),
        Some(Val::Option(value)) => value.as_deref(),
        value => value,
    };
    let Some(Val::Resource(resource)) = value else {
        bail!("a function of wasi:http was imported with the wrong arguments")
    };
    resource.try_into_resource(store).map(Some)
}

/// The first argument.
pub(super) fn this<T: 'static>(store: &mut StoreContextMut<Host>, arguments: &[Val]) -> Result<Resource<T>> {
    optional(store, arguments, 0)?.ok_or_else(|| wasmtime::Error::msg("a function of wasi:http got no resource"))
}

pub(super) fn new_handle<T: Send + 'static>(store: &mut StoreContextMut<Host>, value: T) -> Result<Val> {
    let resource = store.data_mut().wasi.handles.push(value)?;
    Ok(Val::Resource(resource.try_into_resource_any(store)?))
}

pub(super) fn some(value: Val) -> Val {
    Val::Option(Some(Box::new(value)))
}

pub(super) fn ok(value: Val) -> Val {
    Val::Result(Ok(Some(Box::new(value))))
}

/// `internal-error` is the one code that carries a message.
pub(super) fn error_code(failure: Failure) -> Val {
    let code = Val::Variant("internal-error".to_owned(), Some(Box::new(some(Val::String(failure.message)))));
    Val::Result(Err(Some(Box::new(code))))
}
