//! The client of an OpenEnv server. `docs/reference/openenv.md` says what it sends.
//!
//! | file | job |
//! |---|---|
//! | `server`, `socket`, `http` | reaching the server, and the two transports |
//! | `wire` | the server's answers, and what is done when there is none |
//! | `capacity` | how many sessions are open at once |
//! | `tasks` | the server's own tasks |
//! | `episode` | one session, from reset to close |
//! | `payments` | whether what an episode was paid is its score |
//! | `mapping`, `template`, `translator` | between the server's JSON and the model's text |

mod capacity;
mod episode;
mod http;
mod mapping;
pub(crate) mod payments;
mod server;
mod socket;
mod tasks;
mod template;
#[cfg(test)]
mod tests;
mod translator;
mod wire;

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};

use self::capacity::Capacity;
use self::episode::RemoteEpisode;
use self::http::SessionIds;
pub(crate) use self::payments::{Paid, Payments};
use self::payments::{TRUNCATED, cut_short};
use self::server::Server;
use self::socket::Socket;
use self::translator::Translator;
use self::wire::{Link, Setback, retrying, unavailable};
use crate::config::{OpenEnvSettings, Settings, Transport};
use crate::http::retry::LONGEST_PAUSE;
use crate::plugins::Plugins;
use crate::types::{Environment, Failure, FailureKind, Outcome, Score, StopReason, Task};
use crate::{Error, Result};

/// A mistyped address should not take as long to report as a restart may take.
const PROBE_RETRIES: usize = 3;

/// What `engine serve` calls itself at `/metadata`.
pub(crate) const SERVER_NAME: &str = "rollout-engine";

/// A server that is known to keep each episode's state apart.
pub(crate) struct Remote {
    server: Server,
    settings: OpenEnvSettings,
    /// Only the HTTP dialect has them.
    session_ids: Option<SessionIds>,
    capacity: Capacity,
    tasks: Vec<Task>,
    /// The metadata of a server that is `engine serve`, which knows splits and pays for an episode that is cut short.
    own_server: Option<Value>,
    pub payments: Payments,
    /// Since when no reset has been answered.
    down_since: Mutex<Option<Instant>>,
}

impl Remote {
    pub fn connect(url: &str, settings: &Settings, plugins: &Plugins) -> Result<Self> {
        let (needs_tasks, settings) =
            (settings.dataset.data.is_none() && settings.dataset.tasks.is_empty(), settings.openenv.clone());
        if let Some(name) = &settings.translator
            && !plugins.get(name).is_some_and(|plugin| plugin.info().is_environment())
        {
            return Err(Error::Input(format!(
                "`openenv.translator` names {name:?}, but no plugin of that name is an environment. Add it to --plugins"
            )));
        }
        let (server, capacity) = (Server::new(url, &settings)?, Capacity::new(&settings));
        let mut remote = Self {
            server,
            settings,
            session_ids: None,
            capacity,
            tasks: Vec::new(),
            own_server: None,
            payments: Payments::default(),
            down_since: Mutex::default(),
        };
        retrying(remote.settings.retries.min(PROBE_RETRIES), || remote.probe(needs_tasks)).map_err(|failure| {
            let message = format!("cannot use the OpenEnv server at {url}: {}", failure.message);
            if failure.kind == FailureKind::Unavailable { Error::Engine(message) } else { Error::Input(message) }
        })?;
        Ok(remote)
    }

    /// Those of `/tasks` that pass the filter. Empty if the server lists none.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// Opens nothing until it is reset. It plays with the translator's version in `plugins`.
    pub fn session(&self, seed: u64, plugins: &Plugins) -> Box<dyn Environment + '_> {
        let plugin = self.settings.translator.as_ref().and_then(|name| plugins.get(name));
        let translator = plugin.map(|plugin| Translator(Box::new(plugin.component.episode(seed))));
        Box::new(RemoteEpisode::new(self, seed, translator))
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

    fn probe(&mut self, needs_tasks: bool) -> Result<(), Setback> {
        let has_socket = match self.settings.transport {
            Transport::Http => false,
            Transport::Websocket => Socket::open(&self.server).map(|_| true)?,
            Transport::Auto => match Socket::open(&self.server) {
                Ok(_) | Err(Setback::Full(_)) => true,
                Err(Setback::Final(_)) => false,
                Err(outage) => return Err(outage),
            },
        };
        self.tasks = match tasks::list(&self.server, &self.settings.task_filter) {
            Err(Setback::Final(_)) if !needs_tasks => Vec::new(),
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
        Ok(())
    }

    pub fn settings(&self) -> &OpenEnvSettings {
        &self.settings
    }

    fn reset_arguments(&self, task: &Task, seed: u64) -> Result<Value, Failure> {
        let mut arguments = mapping::reset_arguments(&self.settings, task, seed)?;
        let holds_out = self.own_server.as_ref().is_some_and(|metadata| metadata["tasks"]["eval"] != 0);
        if holds_out && arguments["split"].is_null() && task.data.get("split").is_some_and(|split| split == "eval") {
            arguments["split"] = "eval".into();
        }
        Ok(arguments)
    }

    /// Waits for room, and starts an episode.
    fn open(&self, arguments: &Value) -> Result<(Connection<'_>, wire::Answer), Failure> {
        let OpenEnvSettings { retries, timeout, .. } = self.settings;
        let (began, patience) = (Instant::now(), (timeout + LONGEST_PAUSE) * (retries as u32 + 1));
        let down_since = || self.down_since.lock().unwrap_or_else(PoisonError::into_inner);
        let reset = || -> Result<_, Setback> {
            let mut link: Box<dyn Link> = match &self.session_ids {
                Some(ids) => Box::new(ids.session(&self.server)),
                None => Box::new(Socket::open(&self.server)?),
            };
            let answer = link.reset(arguments).map_err(|setback| match setback {
                // No reply has been made that could be to blame.
                Setback::Final(failure) if failure.kind == FailureKind::Plugin => {
                    Setback::fatal(FailureKind::Task, failure.message)
                }
                setback => setback,
            })?;
            Ok((link, answer))
        };
        let ((link, answer), seat) = retrying(retries, || {
            self.capacity.admit(|| {
                // Episodes that queue for the seats of a hung server would otherwise each wait for it in turn.
                if down_since().is_some_and(|since| since.max(began).elapsed() > patience) {
                    return Err(unavailable(format!("the server has answered no reset for {patience:?}")).into());
                }
                let (asked, opened) = (Instant::now(), reset());
                let mut since = down_since();
                *since = matches!(opened, Err(Setback::Down(_) | Setback::Lost(_))).then(|| since.unwrap_or(asked));
                opened
            })
        })?;
        Ok((Connection { link, _seat: seat }, answer))
    }
}

/// The link closes before its seat is given up.
struct Connection<'a> {
    link: Box<dyn Link + 'a>,
    _seat: capacity::Seat<'a>,
}
