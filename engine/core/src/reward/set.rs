//! All that pays a trajectory: the reward functions, and the environment with its return.

use std::sync::Arc;

use rollout_sandbox::printable;

use super::accounting::{Accounting, SeenScores};
use super::scorer::{PendingGroup, Scorer};
use super::spec::RewardSpec;
use crate::config::{OnFailure, PluginSettings};
use crate::env::source::EnvironmentSource;
use crate::plugins::{NativeCode, NativeReward, Plugins};
use crate::types::{Environment, Failure, Group, RewardFunction, Rollout, Score, Task, outcomes_of};
use crate::{Error, Result};

/// A trajectory gets one outcome from each, in the order of [`Self::specs`].
pub(crate) struct RewardSet {
    /// What failed calls are counted by.
    pub seen_scores: SeenScores,
    plugins: Plugins,
    environment: Option<EnvironmentSource>,
    specs: Vec<RewardSpec>,
    scorer: Scorer,
}

impl RewardSet {
    /// `threads` plugins may compute at once; 0 is one for each core.
    pub fn new(plugins: Plugins, environment: Option<EnvironmentSource>, threads: usize) -> Result<Self> {
        Ok(Self {
            seen_scores: SeenScores::default(),
            specs: RewardSpec::of_run(&plugins, environment.as_ref()),
            plugins,
            environment,
            scorer: Scorer::new(threads)?,
        })
    }

    /// For benchmarks: a reward that is drawn from each rollout's seed, so that every trajectory has an advantage.
    pub fn random() -> Result<Self> {
        Self::of_function(|rollout| rollout_policy::random::uniform(rollout.seed, 0).into())
    }

    pub fn of_function(score: fn(&Rollout) -> f64) -> Result<Self> {
        let function = RewardFunction::of_closure(move |_, rollout| Ok(Score::new(score(rollout))));
        let reward = NativeReward { name: "native".into(), settings: PluginSettings::default(), function };
        let native = NativeCode { rewards: vec![Arc::new(reward)], environment: None };
        Self::new(Plugins::new(Vec::new(), Vec::new()).with_native(Arc::new(native)), None, 1)
    }

    /// The reward functions, and then the environment.
    pub fn specs(&self) -> &[RewardSpec] {
        &self.specs
    }

    pub fn plugins(&self) -> &Plugins {
        &self.plugins
    }

    /// Scores with these versions from now on.
    pub fn replace_plugins(&mut self, plugins: Plugins) {
        self.specs = RewardSpec::of_run(&plugins, self.environment.as_ref());
        self.plugins = plugins;
    }

    pub fn environment(&self) -> Option<&EnvironmentSource> {
        self.environment.as_ref()
    }

    /// An episode of [`Self::environment`], which takes turns at the cores with the reward functions.
    pub fn start_episode<'a>(&'a self, source: &'a EnvironmentSource, seed: u64) -> Box<dyn Environment + 'a> {
        source.start(seed, &self.plugins, self.scorer.semaphore())
    }

    /// Each rollout that is submitted to the group is scored at once, on other threads.
    pub fn open_group(&self, task: &Arc<Task>, size: usize) -> PendingGroup {
        self.scorer.group(&self.plugins, Arc::clone(task), size)
    }

    /// Replaces each group's outcomes with those of the present versions. An episode cannot be played again, so its
    /// return stays.
    pub fn rescore(&self, groups: &mut [Group]) {
        self.rescore_among(groups, &[]);
    }

    /// The same, where each group takes the first places of its group of `peers`, for groupwise rewards to compare.
    pub fn rescore_among(&self, groups: &mut [Group], peers: &[Group]) {
        let submit = |(place, group): (usize, &Group)| {
            let own = group.rollouts.len();
            let peers = peers.get(place).unwrap_or(group);
            let mut pending = self.open_group(&group.task, own.max(peers.rollouts.len()));
            for (index, (trajectory, rollout)) in group.trajectories.iter().zip(&group.rollouts).enumerate() {
                pending.submit_for(index, trajectory.prompt(&group.task), rollout.clone());
            }
            for (index, (trajectory, rollout)) in peers.trajectories.iter().zip(&peers.rollouts).enumerate().skip(own) {
                pending.submit_peer(index, trajectory.prompt(&peers.task), rollout.clone());
            }
            pending
        };
        let pending: Vec<PendingGroup> = groups.iter().enumerate().map(submit).collect();
        for (group, pending) in groups.iter_mut().zip(pending) {
            for (old, mut new) in group.outcomes.iter_mut().zip(pending.wait()) {
                if self.environment.is_some() {
                    new.extend(old.pop());
                }
                *old = new;
            }
        }
    }

    /// Adds to [`Self::seen_scores`].
    pub fn record_scores(&mut self, groups: &[Group]) {
        self.seen_scores.add(outcomes_of(groups), &self.specs);
    }

    /// Turns outcomes into numbers, knowing all the scores that were recorded.
    pub fn accounting(&self) -> Accounting<'_> {
        Accounting::new(&self.specs, &self.seen_scores)
    }

    /// An error if a reward whose `on_failure` is "stop" has failed.
    pub fn stop_on_failure(&self, groups: &[Group]) -> Result<()> {
        for (index, spec) in self.specs.iter().enumerate().filter(|(_, spec)| spec.on_failure == OnFailure::Stop) {
            for group in groups {
                for (sample, outcomes) in group.outcomes.iter().enumerate() {
                    let Some(failure) = outcomes[index].failure() else { continue };
                    let what = describe_failure(&spec.name, sample, &group.task.id, failure);
                    let table = spec.table.as_ref().unwrap_or(&spec.name);
                    return Err(Error::plugin_failed(format!("{what}. The run ends, as {table}.on_failure asks"))
                        .with_plugin(&spec.name));
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn describe_failure(plugin: &str, sample: usize, task: &str, failure: &Failure) -> String {
    format!("the plugin `{plugin}` failed on sample {sample} of task {}: {failure}", printable(task))
}
