//! Scored rollouts of the caller's own tasks, with no training and no run folder.

use rollout_policy::Policy;

use crate::distributed::process_group::ProcessGroup;
use crate::env::source::EnvironmentSource;
use crate::events::{Event, Subscribers};
use crate::model::loading::Model;
use crate::model::weights::use_base_model;
use crate::plugins::Loader;
use crate::plugins::models::HostModels;
use crate::plugins::sources::resolve;
use crate::reward::samples::samples_of;
use crate::reward::set::RewardSet;
use crate::rng::Purpose;
use crate::rollout::worker::{GroupRequest, RolloutWorker};
use crate::types::{Sample, Task};
use crate::{Config, Error, Result};

/// As for `num_generations`.
const MAX_PER_TASK: usize = 4096;

/// A loaded model with its rewards. It samples as an evaluation does, and writes nothing.
pub struct RolloutSampler {
    policy: Policy,
    worker: RolloutWorker,
    subscribers: Subscribers,
    /// Keys the draws, so that each call gives new rollouts.
    calls: u64,
}

impl RolloutSampler {
    /// Loads the `model`, its `adapter` if one is set, and the rewards and the environment, if there are any.
    pub fn load(config: Config) -> Result<Self> {
        Self::load_with_events(config, |_| ())
    }

    /// As [`Self::load`]. `subscriber` gets the notes, warnings, downloads and plugin logs.
    pub fn load_with_events(config: Config, subscriber: impl FnMut(&Event) + Send + 'static) -> Result<Self> {
        let mut subscribers = Subscribers::of(subscriber);
        let mut settings = config.settings;
        use_base_model(&mut settings.policy)?;
        settings.sampling = settings.eval.sampling(&settings.sampling);
        // Spares the copy of the weights that a KL term needs.
        settings.loss.beta = 0.0;
        let sources = if settings.plugin_paths.is_empty() { Vec::new() } else { resolve(&settings.plugin_paths)? };
        let plugins = Loader::new(HostModels::new(&settings, subscribers.notes()?))?.load_all(&sources, &settings)?;
        subscribers.warn(plugins.warnings());
        let environment = EnvironmentSource::choose(&settings, &plugins)?;

        let mut model = Model::locate_frozen(&settings)?;
        model.in_environment = environment.is_some();
        let policy = model.load_policy(&settings, &mut subscribers)?;
        let rewards = RewardSet::new(plugins, environment, settings.hardware.threads)?;
        let worker = RolloutWorker::new(model, rewards, ProcessGroup::default(), &settings);
        Ok(Self { policy, worker, subscribers, calls: 0 })
    }

    /// Samples and scores `per_task` rollouts of each task in one batch, and gives them task by task.
    ///
    /// The draws depend on `seed` and on how many batches came before.
    pub fn sample(&mut self, tasks: &[Task], per_task: usize) -> Result<Vec<Sample>> {
        if !(1..=MAX_PER_TASK).contains(&per_task) {
            return Err(Error::bad_input(format!("`per_task` is {per_task}: it must be from 1 to {MAX_PER_TASK}")));
        }
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let requests = GroupRequest::for_prompts(self.worker.model.tokenize_all(tasks.to_vec())?);
        let plan = self.worker.plan(Purpose::Training, self.calls, per_task);
        self.calls += 1;
        let groups = self.worker.collect(&mut self.policy, &requests, &plan)?.groups;
        let samples = samples_of(&groups, None, self.worker.rewards.specs());
        self.subscribers.emit_logs(&samples);
        self.subscribers.warn(&self.policy.take_warnings());
        self.worker.rewards.stop_on_failure(&groups)?;
        Ok(samples)
    }
}
