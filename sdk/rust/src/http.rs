//! Requests to the hosts of the plugin's `http` grant. Waiting for a response costs none of the plugin's time.
//!
//! The engine adds keys and follows redirects. A request to any other host ends the call as denied, and does not
//! return. Declare the grant with [`Info::needs_http`](crate::Info::needs_http).
//!
//! ```
//! use rollout_plugin::http::{Request, Response};
//! use rollout_plugin::{FakeHost, Result, json};
//!
//! fn grade(reply: &str) -> Result<f64> {
//!     let request = Request::post("http://localhost:8080/grade").with_json(&json!({"reply": reply}))?;
//!     request.send()?.error_for_status()?.json()
//! }
//!
//! let _host = FakeHost::new().with_http(|_| Ok(Response::new(200, "0.5")));
//! assert_eq!(grade("Paris"), Ok(0.5));
//! ```

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

use crate::{Failure, Result, imports};

/// How much of a body a failure quotes.
const QUOTED_BYTES: usize = 200;

/// Sends a `GET` request.
pub fn get(url: impl Into<String>) -> Result<Response> {
    Request::get(url).send()
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// Without one, only the plugin's `http_timeout` setting bounds the wait.
    pub timeout: Option<Duration>,
}

impl Request {
    pub fn new(method: impl Into<String>, url: impl Into<String>) -> Self {
        Self { method: method.into(), url: url.into(), headers: Vec::new(), body: Vec::new(), timeout: None }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    #[must_use]
    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body, and `Content-Type` unless the request has one.
    pub fn with_json(self, value: &impl Serialize) -> Result<Self> {
        let request = self.with_body(serde_json::to_vec(value)?);
        let has_type = request.header("content-type").is_some();
        Ok(if has_type { request } else { request.with_header("content-type", "application/json") })
    }

    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The first value of a header, whatever the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    /// Any status is a response. With no answer, it fails as unavailable.
    pub fn send(&self) -> Result<Response> {
        imports::send(self)
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Response {
    pub status: u16,
    /// The last one, after redirects.
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    /// For a `FakeHost` to answer with.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, url: String::new(), headers: Vec::new(), body: body.into() }
    }

    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The first value of a header, whatever the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    /// The body as UTF-8, with U+FFFD for what is not.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Failure::plugin(format!("cannot read the response as JSON ({error}): {}", self.excerpt())))
    }

    /// Fails from status 400 on: as unavailable for 408, 429 and 5xx, and else as the plugin's own fault.
    pub fn error_for_status(self) -> Result<Self> {
        let message = || format!("the server answered {}: {}", self.status, self.excerpt());
        match self.status {
            ..400 => Ok(self),
            408 | 429 | 500.. => Err(Failure::unavailable(message())),
            _ => Err(Failure::plugin(message())),
        }
    }

    fn excerpt(&self) -> String {
        String::from_utf8_lossy(&self.body[..self.body.len().min(QUOTED_BYTES)]).into_owned()
    }
}

fn find<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FailureKind, FakeHost, Value, json};

    #[test]
    fn a_fake_sees_the_request_and_answers_only_while_it_lives() {
        let host = FakeHost::new().with_http(|request| {
            Ok(Response::new(201, request.body.clone()).with_header("X-Type", request.header("Content-Type").unwrap()))
        });
        let response = Request::post("http://localhost:1/a").with_json(&json!([1])).unwrap().send().unwrap();
        assert_eq!(response.json::<Value>(), Ok(json!([1])));
        assert_eq!(response.header("x-type"), Some("application/json"));
        assert_eq!(response.url, "http://localhost:1/a");
        drop(host);
        assert_eq!(get("http://localhost:1/a").unwrap_err().kind, FailureKind::Denied);
    }

    #[test]
    fn a_status_says_whose_fault_it_was() {
        let kind = |status| Response::new(status, "why").error_for_status().err().map(|failure| failure.kind);
        assert_eq!([200, 304].map(kind), [None; 2]);
        assert_eq!([400, 404].map(kind), [Some(FailureKind::Plugin); 2]);
        assert_eq!([408, 429, 503].map(kind), [Some(FailureKind::Unavailable); 3]);
        assert!(Response::new(200, "<html>").json::<Value>().unwrap_err().message.ends_with("<html>"));
    }
}
