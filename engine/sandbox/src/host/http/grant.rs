//! Holds a request and each of its redirects to the list of hosts.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};
use url::Url;

use super::{AllowedHost, HttpClient, HttpError, HttpRequest, HttpResponse};
use crate::{
    Failure, FailureKind,
    bindings::invalid,
    host::log::shortened,
    limits::{MAX_HTTP_BODY_BYTES, MAX_HTTP_REDIRECTS, http_clock::HttpClock},
};

/// These describe one connection, and the guest has none.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Another `Host` could reach another site at the same address, and a compressed response could hide a key.
const SET_BY_HOST: [&str; 4] = ["accept-encoding", "content-length", "expect", "host"];

/// The hosts that a plugin may send requests to, and what sends them.
pub struct HttpGrant {
    pub hosts: Vec<AllowedHost>,
    pub client: Box<dyn HttpClient>,
}

/// Why a request has no response.
pub(crate) enum RequestError {
    /// The guest is told, and may go on.
    Recoverable(Failure),
    /// It ends the call, so that no `catch` can turn it into a score.
    Fatal(Failure),
}

impl RequestError {
    pub fn malformed(fault: impl std::fmt::Display) -> Self {
        Self::Recoverable(Failure::new(FailureKind::Plugin, shortened(format!("cannot send the request: {fault}"))))
    }

    pub fn denied(message: String) -> Self {
        Self::Fatal(Failure::new(FailureKind::Denied, shortened(message)))
    }

    pub fn no_grant(url: &Url) -> Self {
        let advice = match is_http(url) {
            true => format!(". To allow that, give it the setting `http = [\"{}\"]`", AllowedHost::entry_for(url)),
            false => String::new(),
        };
        Self::denied(format!("tried to reach {}, and this plugin has no `http` grant{advice}", origin(url)))
    }

    fn no_answer(url: &Url, cause: &str) -> Self {
        Self::Recoverable(Failure::new(FailureKind::Unavailable, format!("no answer from {}: {cause}", origin(url))))
    }
}

impl HttpGrant {
    /// `action` says how the guest came to this URL.
    pub(super) fn check(&self, url: &Url, action: &str) -> Result<(), RequestError> {
        if !self.hosts.iter().any(|host| host.allows(url)) {
            let advice = match is_http(url) {
                true => format!("To allow that, add \"{}\" to it", AllowedHost::entry_for(url)),
                false => "It covers only http and https".to_owned(),
            };
            let message = format!("{action} {}, which is not in the plugin's `http` setting. {advice}", origin(url));
            return Err(RequestError::denied(message));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(RequestError::malformed("its URL has a user or a password. Use an `Authorization` header"));
        }
        Ok(())
    }

    /// Blocks until the last response of a checked request is whole, and gives it with its URL.
    pub(super) fn exchange(
        &self,
        mut request: HttpRequest,
        own_timeout: Option<Duration>,
        clock: &HttpClock,
    ) -> Result<(Url, HttpResponse), RequestError> {
        let started = Instant::now();
        let time_left = clock.time_left();
        let own_timeout = own_timeout.filter(|timeout| *timeout < time_left);
        remove_hop_by_hop(&mut request.headers);
        for name in SET_BY_HOST {
            request.headers.remove(name);
        }
        for _ in 0..=MAX_HTTP_REDIRECTS {
            let timeout = own_timeout.unwrap_or(time_left).saturating_sub(started.elapsed());
            let url = &request.url;
            let mut response = self.client.send(&request, timeout, MAX_HTTP_BODY_BYTES).map_err(|error| {
                match (error, own_timeout) {
                    (HttpError::NoAnswer(cause), _) => RequestError::no_answer(url, &cause),
                    (HttpError::TimedOut, Some(own)) => {
                        RequestError::no_answer(url, &format!("timed out after {own:?}"))
                    }
                    (HttpError::TimedOut, None) => RequestError::Fatal(clock.ran_out()),
                    (HttpError::TooLarge, _) => {
                        let limit = MAX_HTTP_BODY_BYTES >> 20;
                        RequestError::Fatal(invalid(format!("{} sent more than the limit of {limit} MiB", origin(url))))
                    }
                }
            })?;
            let Some(target) = redirect_target(url, &response) else {
                remove_hop_by_hop(&mut response.headers);
                return Ok((request.url, response));
            };
            self.check(&target, &format!("was redirected by {} to", origin(url)))?;
            redirect(&mut request, response.status, target);
        }
        Err(RequestError::no_answer(&request.url, &format!("it redirected more than {MAX_HTTP_REDIRECTS} times")))
    }
}

fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// A message names only this much, since the rest of a URL may be private.
fn origin(url: &Url) -> String {
    if url.origin().is_tuple() { url.origin().ascii_serialization() } else { format!("a `{}:` URL", url.scheme()) }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}

fn redirect_target(url: &Url, response: &HttpResponse) -> Option<Url> {
    let is_redirect = matches!(response.status.as_u16(), 301..=303 | 307 | 308);
    let location = response.headers.get(header::LOCATION).filter(|_| is_redirect)?;
    url.join(&String::from_utf8_lossy(location.as_bytes())).ok()
}

/// Changes the request as a browser's `fetch` does.
fn redirect(request: &mut HttpRequest, status: StatusCode, target: Url) {
    let becomes_get = match status.as_u16() {
        301 | 302 => request.method == Method::POST,
        303 => request.method != Method::HEAD,
        _ => false,
    };
    if becomes_get {
        request.method = Method::GET;
        request.body = Bytes::new();
        request.headers.remove(header::CONTENT_TYPE);
        request.headers.remove(header::CONTENT_ENCODING);
    }
    if target.origin() != request.url.origin() {
        request.headers.remove(header::AUTHORIZATION);
        request.headers.remove(header::COOKIE);
    }
    request.url = target;
}
