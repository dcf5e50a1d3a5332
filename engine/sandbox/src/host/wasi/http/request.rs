//! An outgoing request: its parts, its body, and sending it.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::oneshot;
use wasmtime::{
    Result, StoreContextMut,
    component::{ComponentType, Lift, Lower, Resource, Val},
};
use wasmtime_wasi::p2::{DynOutputStream, StreamError};

use super::{
    fields::Fields,
    linking::{Interface, dynamic, error_code, function, new_handle, ok, optional, resource, this},
    response::FutureResponse,
};
use crate::{
    bindings::invalid,
    host::{
        Host,
        http::{RequestError, RequestHead, buffer::Buffer},
        wasi::Output,
    },
    limits::{MAX_HANDLES_WITH_HTTP, MAX_HTTP_HEAD_BYTES},
};

type Handle = Resource<Request>;

#[derive(Clone, Debug, ComponentType, Lift, Lower)]
#[component(variant)]
enum Method {
    #[component(name = "get")]
    Get,
    #[component(name = "head")]
    Head,
    #[component(name = "post")]
    Post,
    #[component(name = "put")]
    Put,
    #[component(name = "delete")]
    Delete,
    #[component(name = "connect")]
    Connect,
    #[component(name = "options")]
    Options,
    #[component(name = "trace")]
    Trace,
    #[component(name = "patch")]
    Patch,
    #[component(name = "other")]
    Other(String),
}

impl Method {
    fn name(&self) -> String {
        match self {
            Self::Other(name) => name.clone(),
            known => format!("{known:?}").to_uppercase(),
        }
    }
}

#[derive(Clone, ComponentType, Lift, Lower)]
#[component(variant)]
enum Scheme {
    #[component(name = "HTTP")]
    Http,
    #[component(name = "HTTPS")]
    Https,
    #[component(name = "other")]
    Other(String),
}

impl Scheme {
    fn name(&self) -> &str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
            Self::Other(name) => name,
        }
    }
}

struct Request {
    method: Method,
    scheme: Option<Scheme>,
    authority: Option<String>,
    path: Option<String>,
    /// Their reservation covers the other parts too.
    headers: Fields,
    /// Set once the guest has asked to write one.
    body: Option<oneshot::Receiver<Bytes>>,
}

impl Request {
    /// The grant checks this URL as it is parsed and sent, so its parts need no check of their own.
    fn url(&self) -> String {
        let scheme = self.scheme.as_ref().unwrap_or(&Scheme::Https).name();
        let authority = self.authority.as_deref().unwrap_or_default();
        let path = self.path.as_deref().unwrap_or_default();
        format!("{scheme}://{authority}/{}", path.strip_prefix('/').unwrap_or(path))
    }
}

struct Body {
    /// Its stream writes here, until the body is finished.
    buffer: Arc<Mutex<Option<Buffer>>>,
    has_stream: bool,
    finished: oneshot::Sender<Bytes>,
}

/// In nanoseconds, in the order of [`TIMEOUTS`].
#[derive(Default)]
struct Options([Option<u64>; 3]);

const TIMEOUTS: [&str; 3] = ["connect-timeout", "first-byte-timeout", "between-bytes-timeout"];

impl Options {
    /// A response comes whole, so they bound the exchange together, if the wait for an answer is bounded at all.
    fn timeout(&self) -> Option<Duration> {
        let [_, first_byte, _] = self.0;
        first_byte.map(|_| self.0.into_iter().flatten().map(Duration::from_nanos).sum())
    }
}

pub(super) fn define(types: &mut Interface) -> Result<()> {
    resource::<Request>(types, "outgoing-request")?;
    function(types, "[constructor]outgoing-request", |table, (headers,): (Resource<Fields>,)| {
        let headers = table.delete(headers)?;
        Ok(table.push(Request {
            method: Method::Get,
            scheme: None,
            authority: None,
            path: None,
            headers,
            body: None,
        })?)
    })?;
    function(types, "[method]outgoing-request.headers", |table, (this,): (Handle,)| {
        let headers = table.get(&this)?.headers.immutable_copy()?;
        Ok(table.push(headers)?)
    })?;
    let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    part(types, "method", |request| &mut request.method, |method| method.name().len())?;
    part(types, "scheme", |request| &mut request.scheme, |scheme| scheme.as_ref().map_or(0, |it| it.name().len()))?;
    part(types, "authority", |request| &mut request.authority, length)?;
    part(types, "path-with-query", |request| &mut request.path, length)?;
    define_body(types)?;
    define_options(types)
}

/// The getter and the setter of one part of a request.
fn part<T: Clone + Lift + Lower + 'static>(
    types: &mut Interface,
    name: &str,
    field: fn(&mut Request) -> &mut T,
    length: fn(&T) -> usize,
) -> Result<()> {
    function(types, &format!("[method]outgoing-request.{name}"), move |table, (this,): (Handle,)| {
        Ok(field(table.get_mut(&this)?).clone())
    })?;
    function(types, &format!("[method]outgoing-request.set-{name}"), move |table, (this, value): (Handle, T)| {
        if length(&value) > MAX_HTTP_HEAD_BYTES {
            // Some clients ignore a refusal here, and would send the request without this part.
            let message = format!("wrote a URL or a method over the limit of {} KiB", MAX_HTTP_HEAD_BYTES >> 10);
            return Err(invalid(message).into());
        }
        let request = table.get_mut(&this)?;
        request.headers.reservation.grow(length(&value))?;
        *field(request) = value;
        Ok(Ok::<(), ()>(()))
    })
}

fn define_body(types: &mut Interface) -> Result<()> {
    resource::<Body>(types, "outgoing-body")?;
    types.func_wrap("[method]outgoing-request.body", |mut store, (this,): (Handle,)| {
        let host = store.data_mut();
        let request = host.wasi.handles.get_mut(&this)?;
        if request.body.is_some() {
            return Ok((Err(()),));
        }
        let (finished, body) = oneshot::channel();
        request.body = Some(body);
        let buffer = Arc::new(Mutex::new(Some(Buffer::new(host.http.memory.another(0)?))));
        Ok((Ok(host.wasi.handles.push(Body { buffer, has_stream: false, finished })?),))
    })?;
    function(types, "[method]outgoing-body.write", |table, (this,): (Resource<Body>,)| {
        let body = table.get_mut(&this)?;
        if body.has_stream {
            return Ok(Err(()));
        }
        body.has_stream = true;
        let buffer = Arc::clone(&body.buffer);
        let stream: DynOutputStream = Box::new(Output::new(move |bytes| {
            let mut buffer = buffer.lock().unwrap_or_else(PoisonError::into_inner);
            let buffer = buffer.as_mut().ok_or(StreamError::Closed)?;
            buffer.extend(bytes).map_err(|failure| StreamError::Trap(failure.into()))
        }));
        Ok(Ok(table.push(stream)?))
    })?;
    dynamic(types, "[static]outgoing-body.finish", |store, arguments| {
        let body = this::<Body>(store, arguments)?;
        let trailers = optional::<Fields>(store, arguments, 1)?;
        let table = &mut store.data_mut().wasi.handles;
        let body = table.delete(body)?;
        if let Some(trailers) = trailers {
            table.delete(trailers)?;
        }
        let buffer = body.buffer.lock().unwrap_or_else(PoisonError::into_inner).take();
        // Nobody listens if the request was dropped.
        let _ = body.finished.send(buffer.map(Bytes::from_owner).unwrap_or_default());
        Ok(Val::Result(Ok(None)))
    })
}

fn define_options(types: &mut Interface) -> Result<()> {
    resource::<Options>(types, "request-options")?;
    function(types, "[constructor]request-options", |table, ()| Ok(table.push(Options::default())?))?;
    for (index, name) in TIMEOUTS.into_iter().enumerate() {
        function(types, &format!("[method]request-options.{name}"), move |table, (this,): (Resource<Options>,)| {
            Ok(table.get(&this)?.0[index])
        })?;
        let setter = format!("[method]request-options.set-{name}");
        function(types, &setter, move |table, (this, timeout): (Resource<Options>, Option<u64>)| {
            table.get_mut(&this)?.0[index] = timeout;
            Ok(Ok::<(), ()>(()))
        })?;
    }
    Ok(())
}

pub(super) fn define_handler(handler: &mut Interface) -> Result<()> {
    dynamic(handler, "handle", handle)
}

fn handle(store: &mut StoreContextMut<Host>, arguments: &[Val]) -> Result<Val> {
    let request = this::<Request>(store, arguments)?;
    let options = optional::<Options>(store, arguments, 1)?;
    let host = store.data_mut();
    let request = host.wasi.handles.delete(request)?;
    let options = options.map(|options| host.wasi.handles.delete(options)).transpose()?;
    let head = RequestHead {
        method: request.method.name(),
        url: request.url(),
        headers: request.headers.entries,
        timeout: options.and_then(|options| options.timeout()),
    };
    let written = request.body;
    let body = async move {
        let Some(written) = written else { return Ok(Bytes::new()) };
        written.await.map_err(|_| RequestError::malformed("its body was dropped before it was finished"))
    };
    match host.request(head, body) {
        Ok(answer) => {
            host.wasi.handles.set_max_capacity(MAX_HANDLES_WITH_HTTP);
            let future = FutureResponse::start(answer, host.caller.http.clone());
            Ok(ok(new_handle(store, future)?))
        }
        Err(error) => Ok(error_code(host.recoverable(error)?)),
    }
}
