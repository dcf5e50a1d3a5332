//! Who scores the episodes.

use std::sync::Arc;

use super::episode::Group;
use crate::config::OpenEnvSettings;
use crate::environment::{Environment, Session};
use crate::openenv::Payments;
use crate::scoring::{
    LoadedPlugin, OnFailure, Outcome, PendingGroup, PluginSettings, Plugins, Rollout, Score, ScoreRange, Scorer, Task,
    table_name,
};

pub(super) enum Judge {
    Plugins(Plugins, Scorer, Option<Environment>),
    /// A function in this process, for benchmarks.
    Native(fn(&Rollout) -> f64),
}

/// The rewards that a judge gives, in the order of its outcomes. An environment's return comes last.
#[derive(Clone, Default)]
pub(super) struct Rewards {
    pub names: Vec<String>,
    pub weights: Vec<f64>,
    /// As declared.
    pub ranges: Vec<Option<ScoreRange>>,
    pub policies: Vec<OnFailure>,
    pub max_failed_steps: Vec<u64>,
    /// Where each one's settings are. Only plugins and native rewards have any.
    pub tables: Vec<Option<String>>,
}

impl Rewards {
    pub fn native() -> Self {
        Self::default().with("native".into(), &PluginSettings::default(), None)
    }

    /// Named by their places.
    #[cfg(test)]
    pub fn weighted(weights: &[f64]) -> Self {
        let add = |all: Self, (place, &weight): (usize, &f64)| {
            all.with(place.to_string(), &PluginSettings { weight, ..PluginSettings::default() }, None)
        };
        weights.iter().enumerate().fold(Self::default(), add)
    }

    fn with_plugin(self, name: String, plugin: &LoadedPlugin) -> Self {
        self.with(name, plugin.settings(), Some(table_name(plugin.name())))
    }

    fn with(mut self, name: String, settings: &PluginSettings, table: Option<String>) -> Self {
        self.names.push(name);
        self.weights.push(settings.weight);
        self.ranges.push(settings.range);
        self.policies.push(settings.on_failure);
        self.max_failed_steps.push(settings.max_failed_steps);
        self.tables.push(table);
        self
    }
}

impl Judge {
    /// A random reward, which gives every episode an advantage.
    pub fn random() -> Self {
        Self::Native(|rollout| rollout_policy::random::uniform(rollout.seed, 0).into())
    }

    pub fn rewards(&self) -> Rewards {
        let Self::Plugins(plugins, _, environment) = self else { return Rewards::native() };
        let add = |all: Rewards, (name, settings): (&str, _)| all.with(name.into(), settings, Some(table_name(name)));
        let rewards = plugins.reward_settings().fold(Rewards::default(), add);
        // One plugin may be both a reward and the environment.
        let column = |name: &str| match plugins.reward_settings().any(|(reward, _)| reward == name) {
            true => format!("{name}.return"),
            false => name.to_owned(),
        };
        match environment {
            None => rewards,
            Some(Environment::Plugin(name)) => {
                rewards.with_plugin(column(name), plugins.get(name).expect("the played environment cannot be removed"))
            }
            Some(Environment::Remote(remote)) => {
                let &OpenEnvSettings { weight, range, on_failure, max_failed_steps, .. } = remote.settings();
                let settings =
                    PluginSettings { weight, range, on_failure, max_failed_steps, ..PluginSettings::default() };
                rewards.with(column("openenv"), &settings, None)
            }
        }
    }

    pub fn environment(&self) -> Option<&Environment> {
        match self {
            Self::Plugins(.., environment) => environment.as_ref(),
            Self::Native(_) => None,
        }
    }

    pub fn payments(&self) -> Option<&Payments> {
        let Environment::Remote(remote) = self.environment()? else { return None };
        Some(&remote.payments)
    }

    pub fn session(&self, seed: u64) -> Option<Box<dyn Session + '_>> {
        let Self::Plugins(plugins, scorer, environment) = self else { return None };
        environment.as_ref()?.session(seed, plugins, scorer)
    }

    pub fn plugins(&self) -> Option<&Plugins> {
        match self {
            Self::Plugins(plugins, ..) => Some(plugins),
            Self::Native(_) => None,
        }
    }

    /// Scores with these versions from now on. A group that is open keeps the old ones.
    pub fn adopt(&mut self, versions: Plugins) {
        if let Self::Plugins(plugins, ..) = self {
            *plugins = versions;
        }
    }

    pub fn is_groupwise(&self) -> bool {
        self.plugins().is_some_and(|plugins| plugins.rewards().any(|plugin| plugin.info().is_groupwise()))
    }

    /// Replaces each group's outcomes with those of the present versions. An episode cannot be played again, so its
    /// return stays.
    pub fn rescore(&self, groups: &mut [Group]) {
        self.rescore_among(groups, &[]);
    }

    /// The same, where each group takes the first places of its group of `peers`, for groupwise plugins to compare.
    pub fn rescore_among(&self, groups: &mut [Group], peers: &[Group]) {
        let submit = |(place, group): (usize, &Group)| {
            let own = group.rollouts.len();
            let peers = peers.get(place).unwrap_or(group);
            let mut verdicts = self.open(&group.task, own.max(peers.rollouts.len()));
            for (index, (episode, rollout)) in group.episodes.iter().zip(&group.rollouts).enumerate() {
                verdicts.submit(index, episode.task(&group.task), rollout.clone());
            }
            if let Verdicts::Pending(pending) = &mut verdicts {
                for (index, (episode, rollout)) in peers.episodes.iter().zip(&peers.rollouts).enumerate().skip(own) {
                    pending.submit_peer(index, episode.task(&peers.task), rollout.clone());
                }
            }
            verdicts
        };
        let pending: Vec<Verdicts> = groups.iter().enumerate().map(submit).collect();
        for (group, verdicts) in groups.iter_mut().zip(pending) {
            for (old, mut new) in group.outcomes.iter_mut().zip(verdicts.wait()) {
                new.extend(old.pop().filter(|_| self.environment().is_some()));
                *old = new;
            }
        }
    }

    pub fn open(&self, task: &Arc<Task>, size: usize) -> Verdicts {
        match self {
            Self::Plugins(plugins, scorer, _) => Verdicts::Pending(scorer.group(plugins, Arc::clone(task), size)),
            Self::Native(score) => Verdicts::Native(*score, vec![Vec::new(); size]),
        }
    }
}

/// The outcomes of one group, as they come in.
pub(super) enum Verdicts {
    Pending(PendingGroup),
    Native(fn(&Rollout) -> f64, Vec<Vec<Outcome>>),
    /// A group of this size, which is scored later.
    Deferred(usize),
}

impl Verdicts {
    pub fn submit(&mut self, index: usize, task: Arc<Task>, rollout: Rollout) {
        match self {
            Self::Pending(group) => group.submit_for(index, task, rollout),
            Self::Deferred(_) => {}
            Self::Native(score, outcomes) => outcomes[index].push(Outcome::new(Ok(Score::new(score(&rollout))))),
        }
    }

    pub fn wait(self) -> Vec<Vec<Outcome>> {
        match self {
            Self::Pending(group) => group.wait(),
            Self::Native(_, outcomes) => outcomes,
            Self::Deferred(size) => vec![Vec::new(); size],
        }
    }
}
