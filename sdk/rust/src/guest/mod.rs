//! Joins a plugin to the generated bindings. Only `export!` may use this: it can change in any release.

mod absent;
mod convert;
pub(crate) mod imports;

use std::any::{Any, TypeId};
use std::cell::RefCell;

pub use absent::Absent;
use bindings::exports::rollout::plugin::{demonstrations, environment, lifecycle, reward, tasks};
use bindings::rollout::plugin::types as wit;
use convert::{NO_EXTRA, parse_messages};
use serde::de::DeserializeOwned;

use crate::{Environment, Failure, Info, Plugin, Result, Rollout, Split, log};

pub mod bindings {
    wit_bindgen::generate!({ path: "wit", pub_export_macro: true, export_macro_name: "export_component" });
}

/// What only the author's crate knows.
pub trait Package: 'static {
    type Reward: Plugin;
    type Environment: Environment;
    const NAME: &'static str;
    const VERSION: &'static str;
}

/// The state of an instance, from `init` on.
pub struct Component<P: Package> {
    reward: P::Reward,
    config: <P::Environment as Environment>::Config,
    episode: Option<P::Environment>,
}

thread_local! {
    static INSTANCE: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

impl<P: Package> Component<P> {
    fn with<T>(call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T, wit::Failure> {
        INSTANCE.with_borrow_mut(|instance| {
            let component = instance.as_mut().and_then(|instance| instance.downcast_mut());
            Ok(call(component.ok_or_else(|| Failure::plugin("the host did not call `init`"))?)?)
        })
    }
}

/// Without this, all that the host sees of a panic is an `unreachable` trap.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| log::error(panic)));
}

fn is_exported<Role: 'static>() -> bool {
    TypeId::of::<Role>() != TypeId::of::<Absent>()
}

fn parse_config<Config: DeserializeOwned>(json: &str) -> Result<Config> {
    // Going through a value keeps lines and columns of JSON, which the user never wrote, out of the message.
    serde_json::from_str(json).and_then(serde_json::from_value).map_err(|error| Failure::config(error.to_string()))
}

fn parse_split(name: &str) -> Result<Split> {
    match name {
        "train" => Ok(Split::Train),
        "eval" => Ok(Split::Eval),
        _ => Err(Failure::config(format!("there is no split `{name}`: use `train` or `eval`"))),
    }
}

fn no_episode() -> Failure {
    Failure::plugin("no episode is under way: the host did not call `reset`")
}

fn names_of(flags: &[(&str, bool)]) -> Vec<String> {
    flags.iter().filter(|(_, is_set)| *is_set).map(|&(name, _)| name.into()).collect()
}

impl<P: Package> lifecycle::Guest for Component<P> {
    fn describe(config: String) -> Result<wit::Info, wit::Failure> {
        log_panics();
        let reward = is_exported::<P::Reward>().then(|| P::Reward::describe(&parse_config(&config)?)).transpose()?;
        let environment =
            is_exported::<P::Environment>().then(|| P::Environment::describe(&parse_config(&config)?)).transpose()?;
        let either = |flag: fn(&Info) -> bool| reward.iter().chain(&environment).any(flag);
        Ok(wit::Info {
            name: P::NAME.into(),
            version: P::VERSION.into(),
            provides: names_of(&[
                ("reward", reward.iter().any(|info| !info.only_tasks)),
                ("groupwise", reward.iter().any(|info| info.groupwise)),
                ("reusable", reward.iter().any(|info| info.reusable)),
                ("environment", environment.is_some()),
                ("tasks", either(|info| info.tasks)),
                ("demonstrations", either(|info| info.demonstrations)),
            ]),
            needs: names_of(&[
                ("files", either(|info| info.files)),
                ("models", either(|info| info.models)),
                ("http", either(|info| info.http)),
            ]),
            columns: reward.into_iter().chain(environment).flat_map(|info| info.columns).collect(),
            extra: NO_EXTRA.into(),
        })
    }

    fn init(config: String) -> Result<(), wit::Failure> {
        log_panics();
        let reward = P::Reward::new(parse_config(&config)?)?;
        let config = parse_config(&config)?;
        INSTANCE.set(Some(Box::new(Self { reward, config, episode: None })));
        Ok(())
    }
}

impl<P: Package> reward::Guest for Component<P> {
    fn evaluate(
        task: wit::Task,
        rollouts: Vec<wit::Rollout>,
    ) -> Result<Vec<Result<wit::Score, wit::Failure>>, wit::Failure> {
        let rollouts = rollouts.into_iter().map(Rollout::try_from).collect::<Result<Vec<_>>>()?;
        let scores = Self::with(|this| this.reward.score_group(&task.try_into()?, &rollouts))?;
        Ok(scores.into_iter().map(|score| Ok(score?.into())).collect())
    }
}

impl<P: Package> environment::Guest for Component<P> {
    fn reset(task: wit::Task, seed: u64) -> Result<wit::Opening, wit::Failure> {
        Self::with(|this| {
            let (episode, opening) = P::Environment::reset(&this.config, &task.try_into()?, seed)?;
            this.episode = Some(episode);
            Ok(opening.into())
        })
    }

    fn step(reply: wit::Message, stop_reason: String) -> Result<wit::Turn, wit::Failure> {
        Self::with(|this| this.episode.as_mut().ok_or_else(no_episode)?.step(&reply.try_into()?, &stop_reason))
            .map(Into::into)
    }

    fn finish(stop_reason: String) -> Result<wit::Outcome, wit::Failure> {
        Self::with(|this| this.episode.take().ok_or_else(no_episode)?.finish(&stop_reason)).map(Into::into)
    }
}

/// Where both roles bring tasks, the environment's are used.
impl<P: Package> tasks::Guest for Component<P> {
    fn count(split: String) -> Result<u64, wit::Failure> {
        let split = parse_split(&split)?;
        Self::with(|this| match P::Environment::task_count(&this.config, split)? {
            0 => this.reward.task_count(split),
            count => Ok(count),
        })
    }

    fn get(split: String, index: u64) -> Result<wit::Task, wit::Failure> {
        let split = parse_split(&split)?;
        Self::with(|this| match P::Environment::task_count(&this.config, split)? {
            0 => this.reward.task(split, index),
            _ => P::Environment::task(&this.config, split, index),
        })
        .map(Into::into)
    }
}

/// Where both roles have a reply, the environment's is used.
impl<P: Package> demonstrations::Guest for Component<P> {
    fn demonstrate(
        task: wit::Task,
        transcript: Vec<wit::Message>,
        seed: u64,
    ) -> Result<Option<wit::Message>, wit::Failure> {
        let task = task.try_into()?;
        let transcript = parse_messages(transcript)?;
        let reply = Self::with(|this| match P::Environment::demonstrate(&this.config, &task, &transcript, seed)? {
            None => this.reward.demonstrate(&task, &transcript, seed),
            reply => Ok(reply),
        })?;
        Ok(reply.map(Into::into))
    }
}
