//! Scores rollouts that the caller holds in memory.

use std::sync::Arc;

use super::scorer::Scorer;
use super::spec::{RewardSpec, total_reward};
use crate::config::Settings;
use crate::data::prompt::{self, ModelKind};
use crate::plugins::{PluginError, Plugins, load_plugins};
use crate::types::{Outcome, Rollout, Task};
use crate::{Config, Result};

/// The rewards of a [`Config`], ready to score. No policy is loaded, and many threads may share one.
#[derive(Clone, Debug)]
pub struct RolloutScorer {
    plugins: Plugins,
    scorer: Scorer,
    settings: Settings,
    model: ModelKind,
}

/// What the rewards made of one rollout.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScoredRollout {
    /// The weighted sum. `None` if no reward applies, or if any failed.
    pub reward: Option<f64>,
    /// By name: the plugins, then the native rewards.
    pub outcomes: Vec<(String, Outcome)>,
}

impl RolloutScorer {
    /// Loads the plugins of `config`, and takes its native rewards.
    pub fn load(config: &Config) -> Result<Self> {
        let settings = &config.settings;
        let plugins = load_plugins(&settings.plugin_paths, settings, Box::new(|_| ()))?;
        if !plugins.gives_reward() {
            return Err(PluginError::Usage("none of the plugins is a reward. Add one that scores".to_owned()).into());
        }
        let model = ModelKind::without_loading(&settings.policy);
        Ok(Self { plugins, scorer: Scorer::new(settings.hardware.threads)?, settings: settings.clone(), model })
    }

    /// Scores `rollouts` in parallel, as one group, and gives the results in their order.
    ///
    /// As in a run, rewards get the task with `system_prompt`, and rollouts with the prefill that its prompt holds.
    pub fn score(&self, task: &Task, rollouts: &[Rollout]) -> Vec<ScoredRollout> {
        let task = Arc::new(prompt::for_rewards(task.clone(), &self.settings.dataset, self.model));
        let mut group = self.scorer.group(&self.plugins, Arc::clone(&task), rollouts.len());
        for (index, rollout) in rollouts.iter().enumerate() {
            group.submit(index, prompt::with_prefill(rollout.clone(), &task.prompt, &self.settings.dataset));
        }
        let specs = RewardSpec::of_plugins(&self.plugins);
        let scored = |outcomes: Vec<Outcome>| ScoredRollout {
            reward: total_reward(&outcomes, &specs),
            outcomes: self.plugins.reward_settings().map(|(name, _)| name.to_owned()).zip(outcomes).collect(),
        };
        group.wait().into_iter().map(scored).collect()
    }

    /// What a user should be told about the plugins, though they loaded.
    pub fn warnings(&self) -> &[String] {
        self.plugins.warnings()
    }
}
