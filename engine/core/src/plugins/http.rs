//! The client behind the `http` grant, and the keys that it adds. The sandbox holds requests to the list of hosts.

use std::io::{self, Read};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{env, iter};

use reqwest::blocking::Client;
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, redirect};
use rollout_sandbox::{AllowedHost, HttpClient, HttpError, HttpGrant, HttpRequest, HttpResponse, printable};

use crate::config::{PluginSettings, table_name};
use crate::http::secrets::Redactor;
use crate::{Error, Result};

/// A shorter key is a placeholder such as "none", and hiding that word would change responses.
const SHORTEST_SECRET: usize = 8;
/// A longer body is not searched for parts of keys, which takes a pass for each part.
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Below the 5 s after which uvicorn and Node close an idle connection, so that no request meets one as it closes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Made by the first request: a blocking client cannot be made on a thread of an app's tokio runtime. It takes no
/// proxy from the environment, since that is a host which the list does not name.
static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    Client::builder().redirect(redirect::Policy::none()).no_proxy().pool_idle_timeout(IDLE_TIMEOUT).build()
});

/// Reads the plugin's keys from the environment. `None` if it is granted no host.
pub(super) fn http_grant(plugin: &str, settings: &PluginSettings) -> Result<Option<Arc<HttpGrant>>> {
    let refuse = |setting: &str, problem: String| {
        let key = format!("{}.{setting}", table_name(plugin));
        Error::bad_setting(format!("`{key}`: {problem}")).with_setting(&key)
    };
    let hosts: Result<Vec<AllowedHost>, String> = settings.http.iter().map(|host| host.parse()).collect();
    let hosts = hosts.map_err(|problem| refuse("http", problem))?;
    let client = KeyedClient::new(settings, &hosts).map_err(|problem| refuse("http_headers_env", problem))?;
    Ok((!hosts.is_empty()).then(|| Arc::new(HttpGrant { hosts, client: Box::new(client) })))
}

/// It has no `Debug`, since it holds the keys.
#[derive(Default)]
struct KeyedClient {
    keys: Vec<(AllowedHost, HeaderName, HeaderValue)>,
    redactor: Redactor,
}

impl KeyedClient {
    fn new(settings: &PluginSettings, granted: &[AllowedHost]) -> Result<Self, String> {
        let mut client = Self::default();
        for (entry, headers) in &settings.http_headers_env {
            let host: AllowedHost = entry.parse()?;
            let entry = printable(entry);
            if !granted.contains(&host) {
                return Err(format!("\"{entry}\" is not in the plugin's `http` setting. Write it alike in both"));
            }
            if host.may_downgrade() {
                return Err(format!(
                    "the plugin could send the key of \"{entry}\" unencrypted. Write \"https://{entry}\" here and in \
                     `http`, or \"http://{entry}\" if that is meant"
                ));
            }
            for (header, variable) in headers {
                let name = header.parse().map_err(|_| format!("`{}` is no header", printable(header)))?;
                let value = client.read_key(variable)?;
                client.keys.push((host.clone(), name, value));
            }
        }
        Ok(client)
    }

    fn read_key(&mut self, variable: &str) -> Result<HeaderValue, String> {
        let text = env::var(variable).unwrap_or_default();
        let text = text.trim();
        if text.is_empty() {
            return Err(format!("the environment variable {variable} is not set"));
        }
        let mut value = HeaderValue::from_str(text)
            .map_err(|_| format!("the environment variable {variable} has a character that no header may have"))?;
        value.set_sensitive(true);
        // A server may repeat the token of "Bearer TOKEN" alone.
        let token = text.rsplit(' ').next().unwrap_or(text);
        for secret in [token, text].into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET) {
            self.redactor.add(secret);
        }
        Ok(value)
    }

    /// A server may repeat a request's headers, and a guest could pass them on to a log or a run folder.
    fn without_keys(&self, response: HttpResponse) -> HttpResponse {
        let HttpResponse { status, mut headers, body } = response;
        for value in headers.values_mut() {
            let hidden = self.redactor.bytes(value.as_bytes().to_vec());
            *value = HeaderValue::from_bytes(&hidden).unwrap_or(HeaderValue::from_static(""));
        }
        let length = body.len();
        let mut body = self.redactor.bytes(body.into());
        // An error is no data, so a part of a key in it can go too.
        if let Some(error) =
            str::from_utf8(&body).ok().filter(|text| status.as_u16() >= 400 && text.len() <= MAX_ERROR_BYTES)
        {
            body = self.redactor.without_parts(error).into_bytes();
        }
        if body.len() != length {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        HttpResponse { status, headers, body: body.into() }
    }

    fn headers_for(&self, request: &HttpRequest) -> HeaderMap {
        let mut headers = request.headers.clone();
        for (_, name, value) in self.keys.iter().filter(|(host, ..)| host.allows(&request.url)) {
            headers.insert(name, value.clone());
        }
        // Some servers refuse these without a length, which is otherwise left out for an empty body.
        if request.body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&request.method) {
            headers.insert(CONTENT_LENGTH, 0.into());
        }
        headers
    }

    fn explain(&self, error: &reqwest::Error) -> HttpError {
        if error.is_timeout() {
            return HttpError::TimedOut;
        }
        // The outer errors only say that a request failed, and quote its URL.
        let causes = iter::successors(Some(error as &dyn std::error::Error), |&cause| cause.source());
        HttpError::NoAnswer(self.redactor.message(&causes.last().unwrap_or(error).to_string()))
    }

    fn explain_read(&self, error: &io::Error) -> HttpError {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(cause) => self.explain(cause),
            None => HttpError::NoAnswer(self.redactor.message(&error.to_string())),
        }
    }
}

impl HttpClient for KeyedClient {
    fn send(&self, request: &HttpRequest, timeout: Duration, max_body_bytes: usize) -> Result<HttpResponse, HttpError> {
        let client = CLIENT.as_ref().map_err(|error| self.explain(error))?;
        let builder = client.request(request.method.clone(), request.url.clone()).headers(self.headers_for(request));
        let response = builder.body(request.body.clone()).timeout(timeout).send();
        let response = response.map_err(|error| self.explain(&error))?;
        let status = response.status();
        let headers = response.headers().clone();
        let mut body = Vec::new();
        response.take(max_body_bytes as u64 + 1).read_to_end(&mut body).map_err(|error| self.explain_read(&error))?;
        if body.len() > max_body_bytes {
            return Err(HttpError::TooLarge);
        }
        Ok(self.without_keys(HttpResponse { status, headers, body: body.into() }))
    }
}
