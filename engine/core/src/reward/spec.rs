//! What is known of each reward apart from its code, and what one rollout's outcomes add up to.

use crate::config::{OnFailure, PluginSettings, table_name};
#[cfg(feature = "train")]
use crate::env::source::EnvironmentSource;
use crate::plugins::Plugins;
#[cfg(feature = "train")]
use crate::types::{Failure, is_completions_fault};
use crate::types::{Outcome, ScoreRange};

/// A reward function, or an environment's return. A list of these is in the order of a rollout's outcomes.
#[derive(Clone)]
#[cfg_attr(not(feature = "train"), expect(dead_code))]
pub(crate) struct RewardSpec {
    pub name: String,
    pub weight: f64,
    /// As declared.
    pub range: Option<ScoreRange>,
    pub on_failure: OnFailure,
    pub max_failed_steps: u64,
    /// Where its settings are. An OpenEnv server has no table under `plugins`.
    pub table: Option<String>,
}

impl RewardSpec {
    /// The plugins that score, and then the native rewards.
    pub fn of_plugins(plugins: &Plugins) -> Vec<Self> {
        plugins.reward_settings().map(|(name, settings)| Self::of_plugin(name, settings)).collect()
    }

    /// The same, and then the environment.
    #[cfg(feature = "train")]
    pub fn of_run(plugins: &Plugins, environment: Option<&EnvironmentSource>) -> Vec<Self> {
        let mut specs = Self::of_plugins(plugins);
        let mut last = match environment {
            None => return specs,
            Some(EnvironmentSource::Plugin(name)) => {
                Self::of_plugin(name, plugins.get(name).expect("the played environment cannot be removed").settings())
            }
            Some(EnvironmentSource::Native(native)) => Self::of_plugin(&native.name, &native.settings),
            Some(EnvironmentSource::Remote(remote)) => {
                let &crate::config::OpenEnvSettings { weight, range, on_failure, max_failed_steps, .. } =
                    remote.settings();
                Self { name: "openenv".into(), weight, range, on_failure, max_failed_steps, table: None }
            }
        };
        // One plugin may be both a reward and the environment.
        if specs.iter().any(|spec| spec.name == last.name) {
            last.name += ".return";
        }
        specs.push(last);
        specs
    }

    /// Named by their places.
    #[cfg(all(test, feature = "train"))]
    pub fn weighted(weights: &[f64]) -> Vec<Self> {
        let spec = |(place, &weight): (usize, &f64)| {
            Self::of_plugin(&place.to_string(), &PluginSettings { weight, ..PluginSettings::default() })
        };
        weights.iter().enumerate().map(spec).collect()
    }

    fn of_plugin(name: &str, settings: &PluginSettings) -> Self {
        let &PluginSettings { weight, range, on_failure, max_failed_steps, .. } = settings;
        Self { name: name.to_owned(), weight, range, on_failure, max_failed_steps, table: Some(table_name(name)) }
    }
}

/// The weighted sum of one rollout's scores.
/// `None` if no plugin applies, or if any failed: a failure never passes for a score.
pub(crate) fn total_reward(outcomes: &[Outcome], rewards: &[RewardSpec]) -> Option<f64> {
    if outcomes.iter().any(|outcome| outcome.failure().is_some()) {
        return None;
    }
    let weighted = outcomes.iter().zip(rewards).filter_map(|(outcome, spec)| Some(outcome.value()? * spec.weight));
    weighted.reduce(|sum, term| sum + term).filter(|sum| sum.is_finite())
}

/// The failure that drops a group of `outcomes[rollout][plugin]`, with its plugin: a broken task or an outage.
/// A plugin of weight 0 only reports, so it drops nothing.
#[cfg(feature = "train")]
pub(crate) fn dropping_failure<'a>(
    outcomes: &'a [Vec<Outcome>],
    rewards: &[RewardSpec],
) -> Option<(usize, &'a Failure)> {
    let calls = outcomes.iter().flat_map(|rollout| rollout.iter().enumerate());
    let mut failures = calls.filter_map(|(plugin, outcome)| Some((plugin, outcome.failure()?)));
    failures.find(|(plugin, failure)| rewards[*plugin].weight != 0.0 && !is_completions_fault(failure))
}

#[cfg(all(test, feature = "train"))]
mod tests {
    use super::*;
    use crate::types::{FailureKind, Score};

    fn scored(value: f64) -> Outcome {
        Outcome::new(Ok(Score::new(value)))
    }

    fn skipped() -> Outcome {
        Outcome::new(Ok(Score::not_applicable()))
    }

    fn failed(kind: FailureKind) -> Outcome {
        Outcome::new(Err(Failure::new(kind, "failed")))
    }

    #[test]
    fn the_total_skips_what_does_not_apply_and_never_hides_a_failure() {
        assert_eq!(
            total_reward(&[scored(0.5), skipped(), scored(1.0)], &RewardSpec::weighted(&[4.0, 9.0, -0.5])),
            Some(1.5)
        );
        assert_eq!(total_reward(&[skipped()], &RewardSpec::weighted(&[1.0])), None);
        assert_eq!(total_reward(&[scored(1.0), failed(FailureKind::Trap)], &RewardSpec::weighted(&[1.0, 1.0])), None);
        assert_eq!(total_reward(&[scored(f64::MAX)], &RewardSpec::weighted(&[2.0])), None);
    }
}
