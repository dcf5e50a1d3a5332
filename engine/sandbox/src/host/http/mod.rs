//! The `http` import, and the requests behind both it and `wasi:http`.

mod allowed_host;
pub(crate) mod buffer;
mod client;
mod grant;

use std::{sync::Arc, time::Duration};

pub use allowed_host::AllowedHost;
use buffer::{Buffer, Reservation};
use bytes::Bytes;
pub use client::{HttpClient, HttpError, HttpRequest, HttpResponse};
pub use grant::HttpGrant;
pub(crate) use grant::RequestError;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::Deserialize;
use tokio::sync::Semaphore;
use url::Url;

use crate::{
    Failure, FailureKind, Limits,
    bindings::rollout::plugin::{http as wit, types},
    host::Host,
    limits::{MAX_HTTP_CONNECTIONS, MAX_HTTP_HEAD_BYTES},
};

/// What a header costs beside its text, as in HTTP/2. It bounds how many there are.
const HEADER_OVERHEAD_BYTES: usize = 32;
/// About what a request's task and channels take.
const REQUEST_OVERHEAD_BYTES: usize = 2 << 10;

/// What one instance's requests share.
pub(crate) struct Requests {
    connections: Arc<Semaphore>,
    pub memory: Reservation,
}

impl Requests {
    pub fn new(limits: Limits) -> Self {
        Self { connections: Arc::new(Semaphore::new(MAX_HTTP_CONNECTIONS)), memory: Reservation::first(limits.memory) }
    }
}

/// A request without its body, as a guest wrote it.
pub(crate) struct RequestHead {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, Vec<u8>)>,
    pub timeout: Option<Duration>,
}

/// The last response, and its URL.
pub(crate) type Answer = Result<(Url, HttpResponse), RequestError>;

pub(crate) fn header_bytes(headers: &[(String, Vec<u8>)]) -> usize {
    headers.iter().map(|(name, value)| name.len() + value.len() + HEADER_OVERHEAD_BYTES).sum()
}

impl Host {
    /// Checks a request at once. The future sends it when `body` is whole, and must run on the watchdog's runtime.
    pub(crate) fn request<Body: Future<Output = Result<Bytes, RequestError>>>(
        &self,
        head: RequestHead,
        body: Body,
    ) -> Result<impl Future<Output = Answer> + use<Body>, RequestError> {
        if head.url.len().max(head.method.len() + header_bytes(&head.headers)) > MAX_HTTP_HEAD_BYTES {
            let limit = MAX_HTTP_HEAD_BYTES >> 10;
            return Err(RequestError::malformed(format_args!("its URL or its headers are over {limit} KiB")));
        }
        let url = Url::parse(&head.url).map_err(|error| RequestError::malformed(format_args!("bad URL: {error}")))?;
        let grant = self.grants.http.clone().ok_or_else(|| RequestError::no_grant(&url))?;
        grant.check(&url, "tried to reach")?;
        let method = checked_method(&head.method)?;
        let headers = checked_headers(&head.headers)?;
        let timeout = head.timeout;
        let clock = self.caller.http.clone();
        let connections = Arc::clone(&self.http.connections);
        let head_bytes = REQUEST_OVERHEAD_BYTES + head.url.len() + head.method.len() + header_bytes(&head.headers);
        let reservation = self.http.memory.another(head_bytes).map_err(RequestError::Fatal)?;
        Ok(async move {
            let request = HttpRequest { method, url, headers, body: body.await? };
            let connection = connections.acquire_owned().await;
            let exchange = tokio::task::spawn_blocking(move || {
                // Held here, since a request that the guest gives up on still runs to its end.
                let _connection = connection;
                let (url, response) = grant.exchange(request, timeout, &clock)?;
                Ok((url, metered(response, reservation).map_err(RequestError::Fatal)?))
            });
            exchange.await.map_err(|error| {
                let message = format!("the host's HTTP client crashed: {error}");
                RequestError::Fatal(Failure::new(FailureKind::Unavailable, message))
            })?
        })
    }

    /// The failure to hand the guest, or else the error that ends its call. The log keeps what a guest may swallow.
    pub(crate) fn recoverable(&mut self, error: RequestError) -> wasmtime::Result<Failure> {
        match error {
            RequestError::Fatal(failure) => Err(failure.into()),
            RequestError::Recoverable(failure) => {
                let is_outage = failure.kind == FailureKind::Unavailable;
                self.log.write(if is_outage { failure.kind.as_str() } else { "warn" }, failure.message.clone());
                Ok(failure)
            }
        }
    }
}

/// The response counts against the instance until its body is read or dropped.
fn metered(response: HttpResponse, mut reservation: Reservation) -> Result<HttpResponse, Failure> {
    let headers = response.headers.iter();
    reservation.grow(headers.map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD_BYTES).sum())?;
    let mut body = Buffer::new(reservation);
    body.extend(&response.body)?;
    Ok(HttpResponse { body: Bytes::from_owner(body), ..response })
}

fn checked_method(method: &str) -> Result<Method, RequestError> {
    // One opens a tunnel to any host, and the other sends the request back with its keys.
    if ["CONNECT", "TRACE"].iter().any(|refused| method.eq_ignore_ascii_case(refused)) {
        return Err(RequestError::denied(format!("tried the method {method}, which the `http` grant never allows")));
    }
    method.parse().map_err(|_| RequestError::malformed(format_args!("`{method}` is no method")))
}

fn checked_headers(headers: &[(String, Vec<u8>)]) -> Result<HeaderMap, RequestError> {
    let checked = |(name, value): &(String, Vec<u8>)| match (name.parse::<HeaderName>(), HeaderValue::from_bytes(value))
    {
        (Ok(name), Ok(value)) => Ok((name, value)),
        _ => Err(RequestError::malformed(format_args!("the header `{name}` has a character that none may have"))),
    };
    headers.iter().map(checked).collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    /// In seconds.
    timeout: Option<f64>,
}

fn timeout_in(options: &str) -> Result<Option<Duration>, RequestError> {
    let Options { timeout } = serde_json::from_str(options)
        .map_err(|error| RequestError::malformed(format_args!("its options are wrong: {error}")))?;
    match timeout {
        Some(seconds) if seconds <= 0.0 => Err(RequestError::malformed("its `timeout` must be above zero")),
        _ => Ok(timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())),
    }
}

impl wit::Host for Host {
    /// The outer error holds a [`Failure`] that ends the call.
    async fn send(
        &mut self,
        method: String,
        url: String,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
        options: String,
    ) -> wasmtime::Result<Result<wit::Response, types::Failure>> {
        let headers = headers.into_iter().map(|(name, value)| (name, value.into_bytes())).collect();
        let request = timeout_in(&options)
            .and_then(|timeout| self.request(RequestHead { method, url, headers, timeout }, async { Ok(body.into()) }));
        let answer = match request {
            Ok(request) => self.caller.http.run_during(request).await,
            Err(error) => Err(error),
        };
        let (url, response) = match answer {
            Ok(answer) => answer,
            Err(error) => return Ok(Err(self.recoverable(error)?.into())),
        };
        let as_text = |(name, value): (&HeaderName, &HeaderValue)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        Ok(Ok(wit::Response {
            status: response.status.as_u16(),
            url: url.into(),
            headers: response.headers.iter().map(as_text).collect(),
            body: response.body.to_vec(),
            extra: "{}".to_owned(),
        }))
    }
}
