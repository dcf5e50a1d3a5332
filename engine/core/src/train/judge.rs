//! Who scores the episodes.

use std::sync::Arc;

use crate::scoring::{Outcome, PendingGroup, Plugins, Rollout, Score, Scorer, Task};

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
}

impl Judge {
    pub fn rewards(&self) -> Rewards {
        match self {
            Self::Plugins(plugins, _) => Rewards {
                names: plugins.rewards().map(|plugin| plugin.name().to_owned()).collect(),
                weights: plugins.weights(),
            },
            Self::Native(_) => Rewards { names: vec!["native".into()], weights: vec![1.0] },
        }
    }

    pub fn plugins(&self) -> Option<&Plugins> {
        match self {
            Self::Plugins(plugins, _) => Some(plugins),
            Self::Native(_) => None,
        }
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
