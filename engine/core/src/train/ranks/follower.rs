//! A rank other than 0. It needs no file but the model and what plugins are granted.

use std::sync::Arc;

use super::Link;
use super::messages::{Briefing, Order, PluginVersion, Reply, await_bytes, receive, send};
use crate::config::{Placement, Settings};
use crate::environment::Environment;
use crate::models::HostModels;
use crate::scoring::{Loader, PluginSettings, Plugins, Scorer};
use crate::train::draws::{Purpose, key};
use crate::train::events::{Event, Subscribers};
use crate::train::judge::Judge;
use crate::train::model::Model;
use crate::train::tasks::TrainingTasks;
use crate::train::trainer::Trainer;
use crate::{Error, Result};

const LEADER: usize = 0;

/// Obeys the leader until it says that the job is done. What the leader can be told of is no error here.
pub fn follow(link: &dyn Link, subscriber: impl FnMut(&Event) + Send + 'static) -> Result<()> {
    let mut subscribers = Subscribers::default();
    subscribers.add(subscriber);
    let mut loaded = None;
    loop {
        match (receive(link, LEADER, || false)?, &mut loaded) {
            (Order::End, _) => return Ok(()),
            (Order::Load(briefing), _) => {
                let components = receive_components(link, briefing.plugins.as_deref().unwrap_or_default(), None)?;
                let follower = Follower::load(link, briefing, components, &mut subscribers);
                reply(link, follower.and_then(|follower| loaded.insert(follower).trainer.model.fingerprint()))?;
            }
            (order, Some(follower)) => {
                follower.obey(link, order)?;
                subscribers.warn(&follower.trainer.policy.take_warnings());
            }
            (_, None) => return Err(Error::Engine("rank 0 gave an order before the model was loaded".into())),
        }
    }
}

fn reply(link: &dyn Link, result: Result<impl serde::Serialize>) -> Result<()> {
    send(link, LEADER, &Reply::of(result))
}

/// One for each version: that of a `known` plugin, or else the next that the leader sends.
fn receive_components(link: &dyn Link, versions: &[PluginVersion], known: Option<&Plugins>) -> Result<Vec<Arc<[u8]>>> {
    let component = |version: &PluginVersion| match known
        .into_iter()
        .flat_map(Plugins::iter)
        .find(|plugin| plugin.sha256() == version.sha256)
    {
        Some(plugin) => Ok(Arc::clone(plugin.bytes())),
        None => await_bytes(link, LEADER, || false).map(Arc::from),
    };
    versions.iter().map(component).collect()
}

fn from_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        Error::Engine(format!("cannot read rank 0's settings: {}. All ranks must run the same build", error.message()))
    })
}

fn load_plugins(
    loader: &Loader,
    (versions, components): (&[PluginVersion], Vec<Arc<[u8]>>),
    known: Option<&Plugins>,
) -> Result<Plugins> {
    let load = |(PluginVersion { name, sha256, settings }, bytes): (&PluginVersion, _)| {
        let settings: PluginSettings = from_toml(settings)?;
        let same = known.and_then(|known| known.get(name)).filter(|plugin| plugin.sha256() == sha256);
        let loaded =
            same.and_then(|same| same.reweighted(&settings)).map_or_else(|| loader.load(name, bytes, &settings), Ok);
        loaded.map(Arc::new).map_err(|reason| Error::Input(format!("cannot load the plugin `{name}`: {reason}")))
    };
    Ok(Plugins::new(versions.iter().zip(components).map(load).collect::<Result<_>>()?, Vec::new()))
}

struct Follower {
    trainer: Trainer,
    loader: Loader,
}

impl Follower {
    fn load(
        link: &dyn Link,
        briefing: Briefing,
        components: Vec<Arc<[u8]>>,
        subscribers: &mut Subscribers,
    ) -> Result<Self> {
        let settings = Settings {
            placement: Placement::of(link),
            task_format: briefing.task_format,
            ..from_toml(&briefing.settings)?
        };
        let loader = Loader::new(HostModels::new(&settings, subscribers.notes()?))?;
        let judge = match &briefing.plugins {
            Some(versions) => {
                let plugins = load_plugins(&loader, (versions, components), None)?;
                let environment = Environment::choose(&settings, &plugins)?;
                Judge::Plugins(plugins, Scorer::new(settings.threads)?, environment)
            }
            None => Judge::random(),
        };
        let mut model = if briefing.is_frozen { Model::locate_frozen(&settings)? } else { Model::locate(&settings)? };
        briefing.planned_for.map_or(Ok(()), |plan| model.plan_memory(&settings, plan.prompt_tokens, subscribers))?;
        let policy = model.load_policy(&settings, subscribers)?;
        let mut trainer = Trainer::new(settings, model, policy, judge, TrainingTasks::of_rows(Vec::new()))?;
        if briefing.plugins.is_none() {
            trainer.eos_ids.clear();
        }
        Ok(Self { trainer, loader })
    }

    fn obey(&mut self, link: &dyn Link, order: Order) -> Result<()> {
        let Trainer { settings, policy, judge, waves, .. } = &mut self.trainer;
        match order {
            Order::Adopt(versions) => {
                let components = receive_components(link, &versions, judge.plugins())?;
                let plugins = load_plugins(&self.loader, (&versions, components), judge.plugins());
                reply(link, plugins.map(|plugins| judge.adopt(plugins)))
            }
            Order::TakeWeights { is_reference } => {
                policy.write_parameters(|values| link.broadcast(values))?;
                Ok(if is_reference && settings.beta > 0.0 { policy.freeze_reference() } else { Ok(()) }?)
            }
            Order::Collect { problems, plan, begins_step } => {
                let collect = if begins_step { Trainer::collect_in_waves } else { Trainer::collect_share };
                reply(link, collect(&mut self.trainer, &problems, &plan).map(|collected| collected.groups))
            }
            Order::Learn { step, groups } => {
                let groups = groups.iter().map(|(episodes, advantages)| (&**episodes, &**advantages));
                let mut lesson = waves.next_lesson(groups, settings);
                for iteration in 0..settings.num_iterations as u64 {
                    let dropout_key = key(settings.seed, Purpose::Dropout, &[step, iteration]);
                    let passes = policy.retry_on_oom(|policy| lesson.accumulate(policy, dropout_key));
                    let has_failed = passes.is_err();
                    reply(link, passes.map_err(Error::from))?;
                    if has_failed {
                        break;
                    }
                    policy.modify_gradient(|values| link.sum(values))?;
                    policy.write_parameters(|values| link.broadcast(values))?;
                }
                Ok(())
            }
            Order::Load(_) | Order::End => unreachable!("`follow` takes these"),
        }
    }
}
