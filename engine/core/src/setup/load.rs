//! Loads the policy, on every rank at once.

use rollout_policy::Policy;
use serde::{Deserialize, Serialize};

use crate::config::{Device, Settings, TaskFormat};
use crate::distributed::plugins::send_plugins;
use crate::distributed::process_group::Command;
use crate::events::Subscribers;
use crate::model::loading::{Model, PlannedFor};
use crate::rollout::worker::RolloutWorker;
use crate::{Error, Result};

/// What another rank needs in order to load as rank 0 does. Rank 0's plugins follow it.
#[derive(Deserialize, Serialize)]
pub(crate) struct LoadRequest {
    /// As TOML.
    pub settings: String,
    pub task_format: TaskFormat,
    pub rewards: RewardSource,
    pub is_frozen: bool,
    pub planned_for: Option<PlannedFor>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub(crate) enum RewardSource {
    Plugins,
    /// A random reward, on completions that run to their full length.
    Benchmark,
    /// The same on episodes, in which each reply is answered with this many words.
    BenchmarkEpisodes {
        observation_words: usize,
    },
}

/// Returns once all ranks hold the same weights.
pub(crate) fn load_on_all_ranks(
    worker: &RolloutWorker,
    settings: &Settings,
    rewards: RewardSource,
    subscribers: &mut Subscribers,
) -> Result<Policy> {
    let ranks = &worker.ranks;
    if ranks.size() == 1 {
        return worker.model.load_policy(settings, subscribers);
    }
    let request = load_request(&worker.model, settings, rewards)?;
    ranks.command(Command::Load)?;
    ranks.broadcast(&request)?;
    send_plugins(ranks, worker.rewards.plugins(), None)?;
    let policy = worker.model.load_policy(settings, subscribers)?;

    let fingerprint = worker.model.fingerprint()?;
    if let Some((rank, _)) = (1..).zip(ranks.gather::<String>()?).find(|(_, theirs)| *theirs != fingerprint) {
        let model = &settings.policy.model;
        return Err(Error::bad_input(format!("rank {rank} has other files for {model}. Copy rank 0's to its machine")));
    }
    if settings.policy.adapter.is_some() {
        ranks.broadcast_parameters(&policy)?;
        if settings.loss.beta > 0.0 {
            ranks.command(Command::FreezeReference)?;
        }
    }
    Ok(policy)
}

fn load_request(model: &Model, settings: &Settings, rewards: RewardSource) -> Result<LoadRequest> {
    let mut theirs = settings.clone();
    // They get the adapter's shape in the settings, and its values from rank 0.
    model.describe_adapter(&mut theirs.policy);
    theirs.policy.use_peft |= theirs.policy.adapter.take().is_some();
    // All ranks use the same kind of device. One that fell back to its CPU would hold up the others. And one on a GPU
    // could not take a step in chunks, since a retry after a lack of memory clears the gradient.
    if matches!(theirs.hardware.device, Device::Auto) {
        theirs.hardware.device = if model.options.gpu.is_some() { Device::Cuda(0) } else { Device::Cpu };
    }
    Ok(LoadRequest {
        settings: theirs.to_toml()?,
        task_format: settings.dataset.task_format,
        rewards,
        is_frozen: model.is_frozen(),
        planned_for: model.planned_for,
    })
}
