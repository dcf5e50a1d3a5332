//! Requests to the hub: the token, redirects, time limits and retries.

use std::error::Error;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, iter, thread};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use reqwest::blocking::{Client, Response};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url, header};

use super::etag::Etag;
use super::{environment, is_plain_name};

const RETRIES: usize = 5;
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The hub counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const BRIEF_TIMEOUT: Duration = Duration::from_secs(3);
const MOST_REDIRECTS: usize = 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The hub does not tell a private repository from one that does not exist.
    #[error("the hub has no such repository, or refuses access to it")]
    Refused,
    #[error("HF_HUB_OFFLINE is set, and the cache has no sound copy")]
    Offline,
    /// Another try may succeed, after the `wait` that the hub asked for.
    #[error("{reason}")]
    Transient { reason: String, wait: Duration },
    #[error("{0}")]
    Final(String),
    #[error("in the cache: {0}")]
    Cache(#[from] io::Error),
}

impl Failure {
    pub(super) fn transient(reason: impl Into<String>) -> Self {
        Self::Transient { reason: reason.into(), wait: Duration::ZERO }
    }

    /// Gives the root cause alone, since the outer ones hold the address, which may be signed.
    pub(super) fn network(error: &(dyn Error + 'static)) -> Self {
        let cause = iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
        Self::transient(cause.to_string())
    }

    pub(super) fn status(response: &Response) -> Self {
        let status = response.status();
        let reason = format!("the hub answered {status}");
        if !status.is_server_error() && ![408, 429].contains(&status.as_u16()) {
            return Self::Final(reason);
        }
        let until_reset = || text(response, "ratelimit")?.split(';').find_map(|part| part.trim().strip_prefix("t="));
        let asked = text(response, "retry-after").or_else(|| until_reset().filter(|_| status == 429));
        let seconds = asked.and_then(|seconds| seconds.parse().ok()).unwrap_or(0);
        Self::Transient { reason, wait: Duration::from_secs(seconds).min(LONGEST_WAIT) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    /// One short try, where the cache will do without an answer.
    Brief,
    Full,
}

/// The pauses that are left for failures in a row. The hub may ask for a longer one, and a download that has made
/// progress starts over, so this draws on the schedule itself.
pub(super) struct Retries(ExponentialBackoff);

impl Retries {
    pub fn new() -> Self {
        Self(ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_max_times(RETRIES).build())
    }

    /// Waits for the next try, or gives the failure back if there is to be none.
    pub fn wait(&mut self, failure: Failure) -> Result<(), Failure> {
        let Failure::Transient { wait, .. } = failure else { return Err(failure) };
        let pause = self.0.next().ok_or(failure)?;
        thread::sleep(pause.max(wait));
        Ok(())
    }
}

/// What the hub says of a file.
pub(super) enum Answer {
    Found(Metadata),
    /// The hub itself names the commit that lacks the file. A mirror may not.
    Absent {
        commit: Option<String>,
    },
}

pub(super) struct Metadata {
    pub commit: String,
    pub etag: Etag,
    pub size: Option<u64>,
}

impl Metadata {
    /// Whether the file at `path` is there, and fits the description.
    pub fn describes(&self, path: &Path) -> io::Result<bool> {
        let Ok(found) = path.metadata() else { return Ok(false) };
        Ok(self.size.is_none_or(|size| size == found.len()) && !self.etag.rules_out(path)?)
    }
}

/// Sets nothing up before its first request.
#[derive(Debug, Default)]
pub(super) struct HubClient(OnceLock<Client>);

impl HubClient {
    pub fn describe(&self, path: &str, patience: Patience) -> Result<Answer, Failure> {
        let timeout = environment::etag_timeout();
        let ask = |timeout| answer(&self.send(Method::HEAD, path, Some(timeout), 0)?);
        off_the_runtime(|| match patience {
            Patience::Brief => ask(timeout.min(BRIEF_TIMEOUT)),
            Patience::Full => retrying(|| ask(timeout)),
        })
    }

    pub fn json(&self, path: &str, patience: Patience) -> Result<serde_json::Value, Failure> {
        let ask = |timeout| {
            let response = self.send(Method::GET, path, timeout, 0)?;
            match response.status().as_u16() {
                200 => serde_json::from_reader(io::BufReader::new(response)).map_err(|error| Failure::network(&error)),
                401 | 403 | 404 => Err(Failure::Refused),
                _ => Err(Failure::status(&response)),
            }
        };
        off_the_runtime(|| match patience {
            Patience::Brief => ask(Some(BRIEF_TIMEOUT)),
            Patience::Full => retrying(|| ask(None)),
        })
    }

    /// Asks for a file from the byte `start` on.
    pub fn get(&self, path: &str, start: u64) -> Result<Response, Failure> {
        self.send(Method::GET, path, None, start)
    }

    /// Follows redirects itself: one to a file's store carries the file's description, and must not carry the token.
    fn send(&self, method: Method, path: &str, timeout: Option<Duration>, start: u64) -> Result<Response, Failure> {
        if environment::is_offline() {
            return Err(Failure::Offline);
        }
        let mut url = address(path).ok_or_else(|| Failure::Final("HF_ENDPOINT is not an HTTP address".into()))?;
        let hub = url.origin();
        for _ in 0..MOST_REDIRECTS {
            let mut request = self.http()?.request(method.clone(), url.clone());
            request = request.header(header::ACCEPT_ENCODING, "identity");
            if let Some(token) = environment::token().filter(|_| url.origin() == hub) {
                request = request.bearer_auth(token);
            }
            if let Some(timeout) = timeout {
                request = request.timeout(timeout);
            }
            if start > 0 {
                request = request.header(header::RANGE, format!("bytes={start}-"));
            }
            let response = request.send().map_err(|error| match error.is_builder() {
                true => Failure::Final("HF_TOKEN, or the address that the hub gave, is not valid".into()),
                false => Failure::network(&error.without_url()),
            })?;
            let location = text(&response, "location").filter(|_| response.status().is_redirection());
            let Some(target) = location.and_then(|location| url.join(location).ok()) else { return Ok(response) };
            let has = |name| response.headers().contains_key(name);
            if method == Method::HEAD && has("x-repo-commit") && (has("x-linked-etag") || target.origin() != hub) {
                return Ok(response);
            }
            url = target;
        }
        Err(Failure::Final("the hub redirects without end".into()))
    }

    fn http(&self) -> Result<&Client, Failure> {
        if let Some(client) = self.0.get() {
            return Ok(client);
        }
        // A blocking client's own time limit holds for each read, and a request's for the whole request.
        let client = Client::builder()
            .timeout(environment::download_timeout())
            .redirect(Policy::none())
            .user_agent(concat!("rollout-engine/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| Failure::Final(format!("cannot set up HTTP: {}", Failure::network(&error))))?;
        Ok(self.0.get_or_init(|| client))
    }
}

/// reqwest's blocking calls panic on a thread of an async runtime, where an application may call the engine.
pub(super) fn off_the_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub(super) fn text<'a>(response: &'a Response, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

fn retrying<T>(attempt: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
    let mut retries = Retries::new();
    loop {
        match attempt() {
            Err(failure) => retries.wait(failure)?,
            success => return success,
        }
    }
}

fn address(path: &str) -> Option<Url> {
    let mut url = Url::parse(&environment::endpoint()).ok().filter(|url| url.scheme().starts_with("http"))?;
    url.path_segments_mut().ok()?.pop_if_empty().extend(path.split('/'));
    Some(url)
}

fn answer(response: &Response) -> Result<Answer, Failure> {
    let status = response.status();
    let commit = text(response, "x-repo-commit").filter(|commit| is_plain_name(commit)).map(str::to_owned);
    match (status, text(response, "x-error-code")) {
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) | (_, Some("RepoNotFound")) => {
            return Err(Failure::Refused);
        }
        (StatusCode::NOT_FOUND, Some("EntryNotFound") | None) => return Ok(Answer::Absent { commit }),
        (StatusCode::NOT_FOUND, _) => return Ok(Answer::Absent { commit: None }),
        _ if status == StatusCode::OK || status.is_redirection() => {}
        _ => return Err(Failure::status(response)),
    }
    let etag = text(response, "x-linked-etag").or(text(response, "etag")).and_then(Etag::new);
    let Some((commit, etag)) = commit.zip(etag) else {
        return Err(Failure::Final("the answer lacks a valid ETag or X-Repo-Commit, so it is not a hub's".into()));
    };
    // A redirect's own length is that of its text.
    let length = text(response, "content-length").filter(|_| status == StatusCode::OK);
    let size = text(response, "x-linked-size").or(length).and_then(|size| size.parse().ok());
    Ok(Answer::Found(Metadata { commit, etag, size }))
}
