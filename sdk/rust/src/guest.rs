//! Joins a [`Plugin`] to the generated bindings. Only `export!` may use this: it can change in any release.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use bindings::exports::rollout::plugin::{lifecycle, reward, tasks};
use bindings::rollout::plugin::{log, types as wit};

use crate::{Failure, FailureKind, Message, Plugin, Prompt, Result, Rollout, Score, Split, Task};

pub mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        inline: "
            package rollout:sdk;
            world guest {
                import rollout:plugin/log@0.1.0;
                export rollout:plugin/lifecycle@0.1.0;
                export rollout:plugin/reward@0.1.0;
                export rollout:plugin/tasks@0.1.0;
            }
        ",
        world: "rollout:sdk/guest",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_component",
    });
}

const NO_EXTRA: &str = "{}";

/// What only the author's crate knows.
pub trait Package {
    type Plugin: Plugin;
    const NAME: &'static str;
    const VERSION: &'static str;
}

pub struct Component<P>(PhantomData<P>);

thread_local! {
    static INSTANCE: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

fn with_instance<P: Plugin, T>(call: impl FnOnce(&P) -> Result<T>) -> Result<T, wit::Failure> {
    INSTANCE.with_borrow(|instance| {
        let plugin = instance.as_ref().and_then(|instance| instance.downcast_ref());
        Ok(call(plugin.ok_or_else(|| Failure::plugin("the host did not call `init`"))?)?)
    })
}

/// Without this, all that the host sees of a panic is an `unreachable` trap.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| log::write("error", &panic.to_string())));
}

fn parse_config<P: Plugin>(json: &str) -> Result<P::Config> {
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

impl<P: Package> lifecycle::Guest for Component<P> {
    fn describe(config: String) -> Result<wit::Info, wit::Failure> {
        log_panics();
        let info = P::Plugin::describe(&parse_config::<P::Plugin>(&config)?)?;
        let provides = [("reward", true), ("groupwise", info.groupwise), ("tasks", info.tasks)];
        Ok(wit::Info {
            name: P::NAME.into(),
            version: P::VERSION.into(),
            provides: provides.into_iter().filter(|&(_, offered)| offered).map(|(name, _)| name.into()).collect(),
            needs: Vec::new(),
            columns: info.columns,
            extra: NO_EXTRA.into(),
        })
    }

    fn init(config: String) -> Result<(), wit::Failure> {
        log_panics();
        let plugin = P::Plugin::new(parse_config::<P::Plugin>(&config)?)?;
        INSTANCE.set(Some(Box::new(plugin)));
        Ok(())
    }
}

impl<P: Package> reward::Guest for Component<P> {
    fn evaluate(
        task: wit::Task,
        rollouts: Vec<wit::Rollout>,
    ) -> Result<Vec<Result<wit::Score, wit::Failure>>, wit::Failure> {
        let rollouts: Vec<Rollout> = rollouts.into_iter().map(Into::into).collect();
        let scores = with_instance(|plugin: &P::Plugin| plugin.score_group(&task.try_into()?, &rollouts))?;
        Ok(scores.into_iter().map(|score| Ok(score?.into())).collect())
    }
}

impl<P: Package> tasks::Guest for Component<P> {
    fn count(split: String) -> Result<u64, wit::Failure> {
        with_instance(|plugin: &P::Plugin| plugin.task_count(parse_split(&split)?))
    }

    fn get(split: String, index: u64) -> Result<wit::Task, wit::Failure> {
        with_instance(|plugin: &P::Plugin| plugin.task(parse_split(&split)?, index)).map(Into::into)
    }
}

impl From<Failure> for wit::Failure {
    fn from(failure: Failure) -> Self {
        let kind = match failure.kind {
            FailureKind::Task => "task",
            FailureKind::Config => "config",
            FailureKind::Plugin => "plugin",
        };
        Self { kind: kind.into(), message: failure.message, extra: NO_EXTRA.into() }
    }
}

impl From<Score> for wit::Score {
    fn from(score: Score) -> Self {
        let metrics = score.metrics.into_iter().map(|(name, value)| wit::Metric { name, value }).collect();
        Self { value: score.value, metrics, note: score.note, extra: NO_EXTRA.into() }
    }
}

impl From<wit::Message> for Message {
    fn from(message: wit::Message) -> Self {
        Self::new(message.role, message.content)
    }
}

impl From<Message> for wit::Message {
    fn from(message: Message) -> Self {
        Self { role: message.role, content: message.content, extra: NO_EXTRA.into() }
    }
}

impl From<wit::Rollout> for Rollout {
    fn from(rollout: wit::Rollout) -> Self {
        Self {
            messages: rollout.messages.into_iter().map(Into::into).collect(),
            prefill: rollout.prefill,
            stop_reason: rollout.stop_reason,
            tokens: rollout.tokens,
            seed: rollout.seed,
        }
    }
}

impl TryFrom<wit::Task> for Task {
    type Error = Failure;

    fn try_from(task: wit::Task) -> Result<Self> {
        let prompt = match task.prompt {
            wit::Prompt::Text(text) => Prompt::Text(text),
            wit::Prompt::Chat(messages) => Prompt::Chat(messages.into_iter().map(Into::into).collect()),
        };
        let columns = serde_json::from_str(&task.data)
            .map_err(|error| Failure::task(format!("the columns are not a JSON object: {error}")))?;
        Ok(Self { id: task.id, prompt, level: task.level, columns })
    }
}

impl From<Task> for wit::Task {
    fn from(task: Task) -> Self {
        let prompt = match task.prompt {
            Prompt::Text(text) => wit::Prompt::Text(text),
            Prompt::Chat(messages) => wit::Prompt::Chat(messages.into_iter().map(Into::into).collect()),
        };
        let data = serde_json::Value::Object(task.columns).to_string();
        Self { id: task.id, prompt, level: task.level, data, extra: NO_EXTRA.into() }
    }
}
