//! One episode on the server.

use std::ops::ControlFlow;

use rollout_sandbox::{Ending, Opening, Turn};
use serde_json::{Value, json};

use super::client::{Connection, Remote};
use super::mapping;
use super::payments::{TRUNCATED, cut_short};
use super::translator::Translator;
use super::wire::{SessionError, StepResponse, unavailable, with_retries};
use crate::plugins::Plugins;
use crate::types::{Environment, Failure, FailureKind, LogLine, Message, StopReason, Task};

pub(super) struct RemoteEpisode<'a> {
    remote: &'a Remote,
    seed: u64,
    translator: Option<Translator>,
    /// Closed as soon as the episode ends or fails, since others may be waiting for its permit.
    connection: Option<Connection<'a>>,
    /// What templates can use: the task, the seed and the last answer.
    scope: Value,
    /// How many steps were answered with a null reward.
    null_rewards: u32,
    has_tools: bool,
}

impl Remote {
    /// Opens nothing until it is reset. It plays with the translator's version in `plugins`.
    pub fn session(&self, seed: u64, plugins: &Plugins) -> Box<dyn Environment + '_> {
        let plugin = self.settings().translator.as_ref().and_then(|name| plugins.get(name));
        let translator = plugin.map(|plugin| Translator(Box::new(plugin.component.episode(seed))));
        Box::new(RemoteEpisode::new(self, seed, translator))
    }
}

impl<'a> RemoteEpisode<'a> {
    pub fn new(remote: &'a Remote, seed: u64, translator: Option<Translator>) -> Self {
        Self { remote, seed, translator, connection: None, scope: Value::Null, null_rewards: 0, has_tools: false }
    }

    fn remember(&mut self, answer: &StepResponse) {
        for key in ["observation", "info", "reward"] {
            self.scope[key] = answer.body[key].clone();
        }
    }

    /// The last reward holds the outcome, so nothing can stand in for it.
    fn expect_last_reward(&self) -> Result<(), Failure> {
        // A translator may do all the paying, for a server that does none.
        let is_due = self.translator.is_none() || self.remote.payments.has_paid();
        if is_due && self.scope["reward"].is_null() {
            let message = "the episode has no outcome: its last reward is null, as a NaN also is";
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        Ok(())
    }

    fn play(&mut self, connection: &mut Connection, reply: &Message, stop: StopReason) -> Result<Turn, SessionError> {
        let settings = self.remote.settings();
        let (action, acted) = match &mut self.translator {
            None => {
                // A server refuses a field that it does not know, and one that offers no tools may not know this one.
                // Calls with no text come from `engine play`, where they are all that there is to send.
                let calls = reply.extra.get("tool_calls").filter(|_| self.has_tools || reply.content.is_empty());
                (mapping::action(settings, &reply.content, calls, &self.scope)?, Turn::new([]))
            }
            Some(translator) => match translator.act(reply, stop)? {
                ControlFlow::Continue(translated) => translated,
                ControlFlow::Break(last) => return Ok(last),
            },
        };
        // A step that may have been taken is never sent twice.
        let answer = with_retries(settings.retries, || match connection.session.step(&action) {
            Err(down @ SessionError::Down(_)) => Err(down),
            settled => Ok(settled),
        })??;
        self.remote.payments.count(&answer);
        self.null_rewards += u32::from(answer.reward.is_none());
        self.remember(&answer);
        if answer.done {
            self.expect_last_reward()?;
        }
        let mut turn = match &mut self.translator {
            Some(translator) => translator.observe(&answer)?,
            None => mapping::turn(settings, &answer, &self.scope)?,
        };
        turn.reward += acted.reward + answer.reward.unwrap_or(0.0);
        turn.done |= answer.done;
        turn.metrics.extend(acted.metrics.into_iter().chain(mapping::metrics(settings, &answer)));
        Ok(turn)
    }
}

impl Environment for RemoteEpisode<'_> {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        let settings = self.remote.settings();
        self.connection = None;
        self.scope = mapping::scope(task, self.seed);
        self.null_rewards = 0;
        if settings.translator.is_some() && self.translator.is_none() {
            return Err(Failure::new(FailureKind::Config, "the plugin that `openenv.translator` names is gone"));
        }
        let (connection, answer) = self.remote.open(&self.remote.reset_arguments(task, self.seed)?)?;
        if answer.done {
            return Err(Failure::new(FailureKind::Task, "the server ended the episode at its reset"));
        }
        self.remember(&answer);
        let opening = match &mut self.translator {
            Some(translator) => translator.opening(task, &answer)?,
            None => mapping::opening(settings, &self.scope)?,
        };
        self.connection = Some(connection);
        self.has_tools = !opening.tools.is_empty();
        Ok(opening)
    }

    fn step(&mut self, reply: &Message, stop_reason: StopReason) -> Result<Turn, Failure> {
        let not_open = || Failure::new(FailureKind::Config, "the episode is not under way");
        let mut connection = self.connection.take().ok_or_else(not_open)?;
        let turn = self.play(&mut connection, reply, stop_reason).or_else(|error| match error {
            SessionError::Final(failure) => Err(failure),
            // An outage drops the group, which an action that hangs or breaks its own session must not bring about.
            SessionError::Lost(cause) if connection.session.is_server_up() => {
                Err(Failure::new(FailureKind::Plugin, format!("the server is up, but failed on this action: {cause}")))
            }
            SessionError::Down(cause) | SessionError::Lost(cause) | SessionError::Gone(cause) => {
                Err(unavailable(cause))
            }
            SessionError::Full(_) => Err(unavailable("the server is full")),
            SessionError::Rejected(why) => match self.remote.settings().invalid_action_reward {
                Some(reward) => Ok(Turn::end().with_reward(reward).with_metric("invalid_action", 1.0)),
                None => {
                    let message = format!("{why}. See `openenv.action` and `openenv.invalid_action_reward`");
                    Err(Failure::new(FailureKind::Plugin, message))
                }
            },
        })?;
        self.connection = (!turn.done).then_some(connection);
        Ok(turn)
    }

    fn finish(&mut self, stop_reason: StopReason) -> Result<Ending, Failure> {
        // An episode that is done has closed its connection.
        let open = self.connection.take();
        let mut reward = 0.0;
        let mut metrics = vec![(TRUNCATED.to_owned(), f64::from(open.is_some()))];
        match open {
            Some(mut connection) if self.remote.is_own_server() => {
                let answer =
                    with_retries(0, || connection.session.step(&json!({"message": "", "finish": stop_reason})))?;
                self.remember(&answer);
                self.expect_last_reward()?;
                reward += answer.reward.unwrap_or(0.0);
                metrics.extend(mapping::metrics(self.remote.settings(), &answer));
            }
            Some(_) => self.expect_last_reward().map_err(|_| cut_short(stop_reason, "its last reward is null"))?,
            None => {}
        }
        metrics.push(("null_rewards".to_owned(), self.null_rewards.into()));
        let state = self.scope["observation"].as_object().cloned().unwrap_or_default();
        let mut ending = match &mut self.translator {
            Some(translator) => translator.0.finish(stop_reason)?,
            None => {
                let mut ending = Ending::default();
                ending.state = state;
                ending
            }
        };
        ending.reward += reward;
        ending.metrics.extend(metrics);
        Ok(ending)
    }

    fn take_log(&mut self) -> Vec<LogLine> {
        self.translator.as_mut().map(|translator| translator.0.take_log()).unwrap_or_default()
    }
}
