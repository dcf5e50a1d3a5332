//! A rank other than 0. It has a rollout worker and makes the learner's passes, on the groups that rank 0 gives it.
//!
//! It needs no file but the model and what plugins are granted.

use rollout_policy::Policy;

use super::bench::episode_rewards;
use super::learner::ForwardBackward;
use crate::config::Settings;
use crate::distributed::plugins::{ReceivedPlugins, other_build};
use crate::distributed::process_group::{Command, ProcessGroup};
use crate::env::source::EnvironmentSource;
use crate::events::{Event, Subscribers};
use crate::model::loading::Model;
use crate::plugins::Loader;
use crate::plugins::models::HostModels;
use crate::reward::set::RewardSet;
use crate::rollout::worker::RolloutWorker;
use crate::setup::load::{LoadRequest, RewardSource};
use crate::{Error, Result};

/// Does this rank's share of whatever rank 0 runs, until rank 0 [shuts the job down](ProcessGroup::shut_down).
///
/// A failure that rank 0 can be told of is reported there, and is no error here.
pub fn follow(ranks: ProcessGroup, subscriber: impl FnMut(&Event) + Send + 'static) -> Result<()> {
    if ranks.placement().rank == 0 {
        return Err(Error::bad_input("rank 0 leads the job, and cannot follow".into()));
    }
    let mut subscribers = Subscribers::of(subscriber);
    let mut loaded: Option<Follower> = None;
    loop {
        match (ranks.receive()?, &mut loaded) {
            (Command::Exit, _) => return Ok(()),
            (Command::Load, _) => {
                let request = ranks.receive()?;
                let plugins = ReceivedPlugins::receive(&ranks, None)?;
                let follower = Follower::load(&ranks, request, plugins, &mut subscribers);
                ranks.reply(follower.and_then(|follower| loaded.insert(follower).worker.model.fingerprint()))?;
            }
            (command, Some(follower)) => {
                follower.execute(&ranks, command)?;
                subscribers.warn(&follower.policy.take_warnings());
            }
            (_, None) => return Err(Error::Engine("rank 0 sent a command before the model was loaded".into())),
        }
    }
}

struct Follower {
    policy: Policy,
    worker: RolloutWorker,
    forward_backward: ForwardBackward,
    loader: Loader,
}

impl Follower {
    fn load(
        ranks: &ProcessGroup,
        request: LoadRequest,
        plugins: ReceivedPlugins,
        subscribers: &mut Subscribers,
    ) -> Result<Self> {
        let mut settings = Settings::from_toml(&request.settings).map_err(|problem| other_build(&problem))?;
        settings.hardware.placement = ranks.placement();
        settings.dataset.task_format = request.task_format;

        let loader = Loader::new(HostModels::new(&settings, subscribers.notes()?))?;
        let rewards = match request.rewards {
            RewardSource::Benchmark => RewardSet::random()?,
            RewardSource::BenchmarkEpisodes { observation_words } => episode_rewards(observation_words)?,
            RewardSource::Plugins => {
                let plugins = plugins.load(&loader, None)?;
                let environment = EnvironmentSource::choose(&settings, &plugins)?;
                RewardSet::new(plugins, environment, settings.hardware.threads)?
            }
        };
        let mut model = if request.is_frozen { Model::locate_frozen(&settings)? } else { Model::locate(&settings)? };
        if let Some(planned_for) = request.planned_for {
            model.plan_memory(&settings, planned_for.prompt_tokens, subscribers)?;
        }
        let policy = model.load_policy(&settings, subscribers)?;
        let mut worker = RolloutWorker::new(model, rewards, ranks.clone(), &settings);
        if request.rewards != RewardSource::Plugins {
            worker.eos_ids.clear();
        }
        Ok(Self { policy, worker, forward_backward: ForwardBackward::new(&settings), loader })
    }

    fn execute(&mut self, ranks: &ProcessGroup, command: Command) -> Result<()> {
        match command {
            Command::Collect => {
                let scored = self.worker.collect_shard(&mut self.policy, &ranks.receive()?);
                ranks.reply(scored.map(|scored| scored.groups))
            }
            Command::Accumulate => ranks.reply(self.forward_backward.run(&mut self.policy, &ranks.receive()?)),
            Command::ReduceGradient => ranks.join_reduce(&mut self.policy),
            Command::BroadcastParameters => ranks.receive_parameters(&mut self.policy),
            Command::FreezeReference => Ok(self.policy.freeze_reference()?),
            Command::ReplacePlugins => {
                let known = Some(self.worker.rewards.plugins());
                let plugins = ReceivedPlugins::receive(ranks, known)?.load(&self.loader, known);
                ranks.reply(plugins.map(|plugins| self.worker.rewards.replace_plugins(plugins)))
            }
            Command::Load | Command::Exit => unreachable!("`follow` takes these"),
        }
    }
}
