//! Probes a server, and opens sessions on it.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};

use super::capacity::{SessionLimiter, SessionPermit};
use super::http::SessionIds;
use super::payments::{Payments, TRUNCATED, cut_short};
use super::server::OpenEnvServer;
use super::socket::Socket;
use super::wire::{Session, SessionError, StepResponse, unavailable, with_retries};
use super::{mapping, tasks, template};
use crate::config::{OpenEnvSettings, Transport};
use crate::http::retry::RetryPolicy;
use crate::plugins::Plugins;
use crate::types::{Failure, FailureKind, Outcome, Score, StopReason, Task};
use crate::{Error, Remedy, Result};

/// A mistyped address should not take as long to report as a restart may take.
const PROBE_RETRIES: usize = 3;

/// What `engine serve` calls itself at `/metadata`.
pub(crate) const SERVER_NAME: &str = "rollout-engine";

/// Whether a server that refuses to list its tasks can be used.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TaskListing {
    Required,
    /// The run has tasks of its own.
    Optional,
}

/// What the first requests to a server found.
enum Probe {
    Usable,
    /// Its `/tasks` cannot be read, so the run needs tasks of its own.
    InvalidTasks(Failure),
}

/// A server that is known to keep each episode's state apart.
pub(crate) struct Remote {
    server: OpenEnvServer,
    settings: OpenEnvSettings,
    /// Only the HTTP dialect has them.
    session_ids: Option<SessionIds>,
    limiter: SessionLimiter,
    tasks: Vec<Task>,
    /// The metadata of a server that is `engine serve`, which knows splits and pays for an episode that is cut short.
    own_server: Option<Value>,
    pub payments: Payments,
    /// Since when no reset has been answered.
    down_since: Mutex<Option<Instant>>,
}

impl Remote {
    pub fn connect(url: &str, settings: &OpenEnvSettings, listing: TaskListing, plugins: &Plugins) -> Result<Self> {
        if let Some(name) = &settings.translator
            && !plugins.get(name).is_some_and(|plugin| plugin.info().is_environment())
        {
            return Err(Error::bad_plugin(format!(
                "`openenv.translator` names {name:?}, but no plugin of that name is an environment"
            ))
            .with_setting("openenv.translator")
            .with_remedies([Remedy::AddPlugin]));
        }
        let mut remote = Self {
            server: OpenEnvServer::new(url, settings)?,
            settings: settings.clone(),
            session_ids: None,
            limiter: SessionLimiter::new(settings),
            tasks: Vec::new(),
            own_server: None,
            payments: Payments::default(),
            down_since: Mutex::default(),
        };
        let refusal = |failure: Failure| {
            let message = format!("cannot use the OpenEnv server at {url}: {}", failure.message);
            if failure.kind == FailureKind::Unavailable {
                return Error::Engine(message);
            }
            Error::bad_plugin(message).with_setting("env")
        };
        match with_retries(remote.settings.retries.min(PROBE_RETRIES), || remote.probe(listing)).map_err(refusal)? {
            Probe::Usable => Ok(remote),
            Probe::InvalidTasks(failure) => Err(refusal(failure).with_remedies([Remedy::GiveData])),
        }
    }

    /// Those of `/tasks` that pass the filter. Empty if the server lists none.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// Fails a truncated episode that may have gained by it. Call it once the whole batch has been paid.
    pub fn review(&self, outcome: &mut Outcome, stop_reason: StopReason) {
        let is_truncated = |score: &Score| score.metrics.iter().any(|(name, value)| name == TRUNCATED && *value == 1.0);
        let lacks_outcome = self.own_server.is_none() && outcome.result.as_ref().is_ok_and(is_truncated);
        if lacks_outcome && !self.settings.score_truncated && self.payments.may_have_escaped_penalty(stop_reason) {
            let problem = "it may have escaped a negative reward. Raise that budget, or set `openenv.score_truncated`";
            outcome.result = Err(cut_short(stop_reason, problem));
        }
    }

    fn probe(&mut self, listing: TaskListing) -> Result<Probe, SessionError> {
        let has_socket = match self.settings.transport {
            Transport::Http => false,
            Transport::Websocket => Socket::open(&self.server).map(|_| true)?,
            Transport::Auto => match Socket::open(&self.server) {
                Ok(_) | Err(SessionError::Full(_)) => true,
                Err(SessionError::Final(_)) => false,
                Err(outage) => return Err(outage),
            },
        };
        self.tasks = match tasks::list(&self.server, &self.settings.task_filter) {
            Err(SessionError::Final(_)) if listing == TaskListing::Optional => Vec::new(),
            Err(SessionError::Final(failure)) if failure.kind == FailureKind::Invalid => {
                return Ok(Probe::InvalidTasks(failure));
            }
            listed => listed?,
        };
        let metadata = self.server.send(self.server.request(Method::GET, "/metadata")).ok();
        self.own_server = metadata.map(|(_, metadata)| metadata).filter(|metadata| metadata["server"] == SERVER_NAME);
        if !has_socket {
            let arguments = match self.tasks.first() {
                Some(task) => mapping::reset_arguments(&self.settings, task, 0)?,
                None => template::fillable(&self.settings.reset, &json!({"seed": 0})),
            };
            let ids = SessionIds::default();
            ids.session(&self.server).check_state_is_kept(&arguments)?;
            self.session_ids = Some(ids);
        }
        Ok(Probe::Usable)
    }

    pub fn settings(&self) -> &OpenEnvSettings {
        &self.settings
    }

    pub(super) fn is_own_server(&self) -> bool {
        self.own_server.is_some()
    }

    pub(super) fn reset_arguments(&self, task: &Task, seed: u64) -> Result<Value, Failure> {
        let mut arguments = mapping::reset_arguments(&self.settings, task, seed)?;
        let holds_out = self.own_server.as_ref().is_some_and(|metadata| metadata["tasks"]["eval"] != 0);
        if holds_out && arguments["split"].is_null() && task.data.get("split").is_some_and(|split| split == "eval") {
            arguments["split"] = "eval".into();
        }
        Ok(arguments)
    }

    /// Waits for room, and starts an episode.
    pub(super) fn open(&self, arguments: &Value) -> Result<(Connection<'_>, StepResponse), Failure> {
        let OpenEnvSettings { retries, timeout, .. } = self.settings;
        let began = Instant::now();
        let patience = (timeout + RetryPolicy::DEFAULT.longest_pause) * (retries as u32 + 1);
        let down_since = || self.down_since.lock().unwrap_or_else(PoisonError::into_inner);
        let reset = || -> Result<_, SessionError> {
            let mut session: Box<dyn Session> = match &self.session_ids {
                Some(ids) => Box::new(ids.session(&self.server)),
                None => Box::new(Socket::open(&self.server)?),
            };
            let answer = session.reset(arguments).map_err(|error| match error {
                // No reply has been made that could be to blame.
                SessionError::Final(failure) if failure.kind == FailureKind::Plugin => {
                    SessionError::fatal(FailureKind::Task, failure.message)
                }
                error => error,
            })?;
            Ok((session, answer))
        };
        let ((session, answer), permit) = with_retries(retries, || {
            self.limiter.admit(|| {
                // Episodes that queue for the sessions of a hung server would otherwise each wait for it in turn.
                if down_since().is_some_and(|since| since.max(began).elapsed() > patience) {
                    return Err(unavailable(format!("the server has answered no reset for {patience:?}")).into());
                }
                let asked = Instant::now();
                let opened = reset();
                let mut since = down_since();
                *since = matches!(opened, Err(SessionError::Down(_) | SessionError::Lost(_)))
                    .then(|| since.unwrap_or(asked));
                opened
            })
        })?;
        Ok((Connection { session, _permit: permit }, answer))
    }
}

/// The session closes before its permit is given up.
pub(super) struct Connection<'a> {
    pub session: Box<dyn Session + 'a>,
    _permit: SessionPermit<'a>,
}
