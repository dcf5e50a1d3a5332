//! Who scores the episodes.

use std::sync::Arc;

use super::episode::Group;
use crate::scoring::{OnFailure, Outcome, PendingGroup, Plugins, Rollout, Score, Scorer, Task};

pub(super) enum Judge {
    Plugins(Plugins, Scorer),
    /// A function in this process, for benchmarks.
    Native(fn(&Rollout) -> f64),
}

/// The rewards that a judge gives, in the order of its outcomes.
#[derive(Clone)]
pub(super) struct Rewards {
    pub names: Vec<String>,
    pub weights: Vec<f64>,
    pub policies: Vec<OnFailure>,
}

impl Rewards {
    pub fn native() -> Self {
        Self { names: vec!["native".into()], weights: vec![1.0], policies: vec![OnFailure::Worst] }
    }
}

impl Judge {
    pub fn rewards(&self) -> Rewards {
        match self {
            Self::Plugins(plugins, _) => Rewards {
                names: plugins.rewards().map(|plugin| plugin.name().to_owned()).collect(),
                weights: plugins.weights(),
                policies: plugins.rewards().map(|plugin| plugin.settings().on_failure).collect(),
            },
            Self::Native(_) => Rewards::native(),
        }
    }

    pub fn plugins(&self) -> Option<&Plugins> {
        match self {
            Self::Plugins(plugins, _) => Some(plugins),
            Self::Native(_) => None,
        }
    }

    /// Scores with these versions from now on. A group that is open keeps the old ones.
    pub fn adopt(&mut self, versions: Plugins) {
        if let Self::Plugins(plugins, _) = self {
            *plugins = versions;
        }
    }

    /// Replaces each group's outcomes with those of the present versions.
    pub fn rescore(&self, groups: &mut [Group]) {
        let submit = |group: &Group| {
            let mut verdicts = self.open(&group.task, group.rollouts.len());
            group.rollouts.iter().enumerate().for_each(|(index, rollout)| verdicts.submit(index, rollout.clone()));
            verdicts
        };
        let pending: Vec<Verdicts> = groups.iter().map(submit).collect();
        groups.iter_mut().zip(pending).for_each(|(group, verdicts)| group.outcomes = verdicts.wait());
    }

    pub fn open(&self, task: &Arc<Task>, size: usize) -> Verdicts {
        match self {
            Self::Plugins(plugins, scorer) => Verdicts::Pending(scorer.group(plugins, Arc::clone(task), size)),
            Self::Native(score) => Verdicts::Native(*score, vec![Vec::new(); size]),
        }
    }
}

/// The outcomes of one group, as they come in.
pub(super) enum Verdicts {
    Pending(PendingGroup),
    Native(fn(&Rollout) -> f64, Vec<Vec<Outcome>>),
}

impl Verdicts {
    pub fn submit(&mut self, index: usize, rollout: Rollout) {
        match self {
            Self::Pending(group) => group.submit(index, rollout),
            Self::Native(score, outcomes) => outcomes[index].push(Outcome::new(Ok(Score::new(score(&rollout))))),
        }
    }

    pub fn wait(self) -> Vec<Vec<Outcome>> {
        match self {
            Self::Pending(group) => group.wait(),
            Self::Native(_, outcomes) => outcomes,
        }
    }
}
