//! The wait for a response, and reading it.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use wasmtime::{
    Result, StoreContextMut,
    component::{Resource, Val},
};
use wasmtime_wasi::{
    async_trait,
    p2::{self, DynInputStream, IoError, Pollable, pipe::MemoryInputPipe},
    runtime::{self, AbortOnDropJoinHandle},
};

use super::{
    fields::Fields,
    linking::{Interface, dynamic, error_code, function, new_handle, ok, resource, some, this},
};
use crate::{
    HttpResponse,
    host::{Host, http::Answer},
    limits::http_clock::HttpClock,
};

pub(super) enum FutureResponse {
    Pending(AbortOnDropJoinHandle<Answer>, HttpClock),
    Ready(Box<Answer>),
    Taken,
}

impl FutureResponse {
    /// The request goes on while the guest does other things, such as starting more.
    pub fn start(answer: impl Future<Output = Answer> + Send + 'static, clock: HttpClock) -> Self {
        Self::Pending(runtime::spawn(answer), clock)
    }

    /// A guest may ask for the response without ever having waited for it.
    fn refresh(&mut self) {
        if let Self::Pending(task, _) = self
            && let Poll::Ready(answer) = Pin::new(task).poll(&mut Context::from_waker(Waker::noop()))
        {
            *self = Self::Ready(Box::new(answer));
        }
    }
}

#[async_trait]
impl Pollable for FutureResponse {
    async fn ready(&mut self) {
        if let Self::Pending(task, clock) = self {
            *self = Self::Ready(Box::new(clock.run_during(task).await));
        }
    }
}

struct Response {
    status: u16,
    headers: Fields,
    /// Until it is consumed.
    body: Option<Bytes>,
}

/// Until its stream is taken.
struct Body(Option<Bytes>);

/// There never are any.
struct FutureTrailers {
    is_taken: bool,
}

#[async_trait]
impl Pollable for FutureTrailers {
    async fn ready(&mut self) {}
}

pub(super) fn define(types: &mut Interface) -> Result<()> {
    resource::<FutureResponse>(types, "future-incoming-response")?;
    function(types, "[method]future-incoming-response.subscribe", |table, (this,): (Resource<FutureResponse>,)| {
        p2::subscribe(table, this)
    })?;
    dynamic(types, "[method]future-incoming-response.get", take_response)?;

    resource::<Response>(types, "incoming-response")?;
    function(types, "[method]incoming-response.status", |table, (this,): (Resource<Response>,)| {
        Ok(table.get(&this)?.status)
    })?;
    function(types, "[method]incoming-response.headers", |table, (this,): (Resource<Response>,)| {
        let headers = table.get(&this)?.headers.immutable_copy()?;
        Ok(table.push(headers)?)
    })?;
    function(types, "[method]incoming-response.consume", |table, (this,): (Resource<Response>,)| {
        let Some(bytes) = table.get_mut(&this)?.body.take() else { return Ok(Err(())) };
        Ok(Ok(table.push(Body(Some(bytes)))?))
    })?;
    define_body(types)
}

fn define_body(types: &mut Interface) -> Result<()> {
    resource::<Body>(types, "incoming-body")?;
    function(types, "[method]incoming-body.stream", |table, (this,): (Resource<Body>,)| {
        let Some(bytes) = table.get_mut(&this)?.0.take() else { return Ok(Err(())) };
        let stream: DynInputStream = Box::new(MemoryInputPipe::new(bytes));
        Ok(Ok(table.push(stream)?))
    })?;
    function(types, "[static]incoming-body.finish", |table, (this,): (Resource<Body>,)| {
        table.delete(this)?;
        Ok(table.push(FutureTrailers { is_taken: false })?)
    })?;

    resource::<FutureTrailers>(types, "future-trailers")?;
    function(types, "[method]future-trailers.subscribe", |table, (this,): (Resource<FutureTrailers>,)| {
        p2::subscribe(table, this)
    })?;
    dynamic(types, "[method]future-trailers.get", |store, arguments| {
        let future = this::<FutureTrailers>(store, arguments)?;
        let was_taken = mem::replace(&mut store.data_mut().wasi.handles.get_mut(&future)?.is_taken, true);
        Ok(some(if was_taken { Val::Result(Err(None)) } else { ok(ok(Val::Option(None))) }))
    })?;

    // No stream of a body fails, so no stream's error is about HTTP.
    dynamic(types, "http-error-code", |store, arguments| this::<IoError>(store, arguments).map(|_| Val::Option(None)))
}

fn take_response(store: &mut StoreContextMut<Host>, arguments: &[Val]) -> Result<Val> {
    let future = this::<FutureResponse>(store, arguments)?;
    let host = store.data_mut();
    let future = host.wasi.handles.get_mut(&future)?;
    future.refresh();
    if let FutureResponse::Pending(..) = future {
        return Ok(Val::Option(None));
    }
    let FutureResponse::Ready(answer) = mem::replace(future, FutureResponse::Taken) else {
        return Ok(some(Val::Result(Err(None))));
    };
    let result = match *answer {
        Ok((_, HttpResponse { status, headers, body })) => {
            let headers = Fields::of_response(&headers, &host.http.memory)?;
            ok(new_handle(store, Response { status: status.as_u16(), headers, body: Some(body) })?)
        }
        Err(error) => error_code(host.recoverable(error)?),
    };
    Ok(some(ok(result)))
}
