//! Where the server is, and what every request to it carries.

use std::io::Read;
use std::time::Duration;
use std::{env, iter};

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Url, redirect};
use serde_json::Value;

use super::wire::{MAX_ANSWER_BYTES, SessionError};
use crate::config::OpenEnvSettings;
use crate::http::secrets::Redactor;
use crate::types::FailureKind;
use crate::{Error, Result};

/// It is not `Debug`, since it holds secrets.
pub(super) struct OpenEnvServer {
    /// An http or https address, with no slash at its end.
    pub base: String,
    pub headers: HeaderMap,
    pub timeout: Duration,
    redactor: Redactor,
    client: Client,
}

impl OpenEnvServer {
    pub fn new(url: &str, settings: &OpenEnvSettings) -> Result<Self> {
        let url = Url::parse(url)
            .map_err(|error| Error::bad_setting(format!("`env` is no address: {error}")).with_setting("env"))?;
        let path = url.path().trim_end_matches('/');
        let scheme = if matches!(url.scheme(), "https" | "wss") { "https" } else { "http" };
        let base = format!("{scheme}://{}{}", url.authority(), path.strip_suffix("/ws").unwrap_or(path));

        let mut values = settings.headers.clone();
        let mut redactor = Redactor::default();
        for (header, variable) in &settings.headers_env {
            let value = env::var(variable).unwrap_or_default().trim().to_owned();
            // The last word, so that the token of "Bearer TOKEN" is hidden on its own too.
            let Some(secret) = value.split_whitespace().last() else {
                return Err(Error::bad_setting(format!(
                    "the environment variable {variable} is empty or not set. Set it, or change `openenv.headers_env`"
                ))
                .with_setting("openenv.headers_env"));
            };
            redactor.add(secret);
            values.insert(header.clone(), value);
        }
        let header = |(name, value): (&String, &String)| match (name.parse(), value.parse()) {
            (Ok(name), Ok(parsed)) if value.is_ascii() => Ok::<(HeaderName, HeaderValue), _>((name, parsed)),
            _ => Err(Error::bad_setting(format!("the value of the header {name} must be one line of ASCII"))),
        };
        let headers = values.iter().map(header).collect::<Result<HeaderMap>>()?;
        // A redirect would hand the headers to another server, and the socket could not follow a proxy.
        let client = Client::builder().redirect(redirect::Policy::none()).no_proxy().timeout(settings.timeout);
        // Uvicorn closes a connection that idles for 5 s, and a step sent at that moment would be lost.
        let client = client.pool_idle_timeout(Duration::from_secs(2)).default_headers(headers.clone()).build();
        let client = client.map_err(|error| Error::Engine(format!("cannot make an HTTP client: {error}")))?;
        Ok(Self { base, headers, timeout: settings.timeout, redactor, client })
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{route}", self.base))
    }

    /// The status and the body, which is a string if it is not JSON. An outage or a denial is an error.
    pub fn send(&self, request: RequestBuilder) -> Result<(u16, Value), SessionError> {
        let response = request.send().map_err(|error| {
            let causes = iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            match (error.is_connect(), error.is_timeout()) {
                (true, _) => SessionError::Down(format!("cannot connect: {cause}")),
                (_, true) => self.timed_out(),
                _ => SessionError::Lost(format!("the connection broke: {cause}")),
            }
        })?;
        let status = response.status().as_u16();
        let mut bytes = Vec::new();
        let read = response.take(MAX_ANSWER_BYTES as u64 + 1).read_to_end(&mut bytes);
        if read.map_err(|error| SessionError::Lost(format!("the connection broke: {error}")))? > MAX_ANSWER_BYTES {
            return Err(too_large());
        }
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        match status {
            300..=399 | 401 | 403 | 408 | 429 | 502..=504 => Err(self.refusal(status, &body)),
            _ => Ok((status, body)),
        }
    }

    pub fn refusal(&self, status: u16, body: &Value) -> SessionError {
        let said = format!("the server answered {status} {}", self.quote(body.get("detail").unwrap_or(body)));
        match status {
            429 | 503 => SessionError::Down(said),
            408 | 502 | 504 => SessionError::Lost(said),
            422 => SessionError::Rejected(said),
            401 | 403 => {
                SessionError::fatal(FailureKind::Denied, format!("{said}. See `env` and `openenv.headers_env`"))
            }
            300..=399 => {
                SessionError::fatal(FailureKind::Config, format!("{said}. Give the address that it redirects to"))
            }
            500.. => SessionError::fatal(FailureKind::Plugin, said),
            _ => SessionError::fatal(FailureKind::Config, said),
        }
    }

    pub fn timed_out(&self) -> SessionError {
        SessionError::Lost(format!("the server gave no answer in {:?} (`openenv.timeout`)", self.timeout))
    }

    /// The server's own words, short and without our secrets.
    pub fn quote(&self, words: &Value) -> String {
        self.redactor.message(super::template::text(words).trim())
    }
}

pub(super) fn too_large() -> SessionError {
    SessionError::fatal(FailureKind::Invalid, format!("the server's answer is over {} MiB", MAX_ANSWER_BYTES >> 20))
}
