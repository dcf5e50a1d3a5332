//! What the sandbox asks of an HTTP client, so that it needs none of its own.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use url::Url;

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone, Debug)]
pub struct HttpResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone, Debug)]
pub enum HttpError {
    TimedOut,
    TooLarge,
    /// The cause, which the guest will see.
    NoAnswer(String),
}

/// Each call runs on a thread of its own and may block.
pub trait HttpClient: Send + Sync {
    /// Sends one request, whose URL the grant allows, and reads the whole response. It must follow no redirect.
    fn send(&self, request: &HttpRequest, timeout: Duration, max_body_bytes: usize) -> Result<HttpResponse, HttpError>;
}
