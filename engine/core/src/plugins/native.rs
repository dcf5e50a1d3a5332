//! Calls the embedding program's own code, and holds it to the contract that the sandbox holds plugins to.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::config::{EnvironmentFactory, PluginSettings, Settings};
use crate::types::{Failure, FailureKind, Outcome, RewardFunction, Rollout, Score, Task};

/// The program's own code that is in use: the rewards that are enabled, and the environment that is played.
#[derive(Debug, Default)]
pub(crate) struct NativeCode {
    pub rewards: Vec<Arc<NativeReward>>,
    pub environment: Option<NativeEnvironment>,
}

#[derive(Clone)]
#[cfg_attr(not(feature = "train"), expect(dead_code))]
pub(crate) struct NativeEnvironment {
    pub name: String,
    pub settings: PluginSettings,
    pub factory: Arc<EnvironmentFactory>,
}

impl NativeCode {
    pub fn of(settings: &Settings) -> Self {
        let table = |name: &String| settings.plugins.get(name).cloned().unwrap_or_default();
        let rewards = settings.native.rewards.iter().map(|(name, function)| NativeReward {
            name: name.clone(),
            settings: table(name),
            function: function.clone(),
        });
        let environment = settings.native_environment().map(|(name, factory)| NativeEnvironment {
            name: name.clone(),
            settings: table(name),
            factory: Arc::clone(factory),
        });
        Self { rewards: rewards.filter(|reward| reward.settings.enabled).map(Arc::new).collect(), environment }
    }

    pub fn is_empty(&self) -> bool {
        self.rewards.is_empty() && self.environment.is_none()
    }
}

impl fmt::Debug for NativeEnvironment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("NativeEnvironment").field("name", &self.name).finish_non_exhaustive()
    }
}

pub(crate) struct NativeReward {
    pub name: String,
    pub settings: PluginSettings,
    pub function: RewardFunction,
}

impl NativeReward {
    pub fn is_groupwise(&self) -> bool {
        matches!(self.function, RewardFunction::Groupwise(_))
    }

    /// One outcome for each rollout.
    pub fn evaluate(&self, task: &Task, rollouts: &[Rollout]) -> Vec<Outcome> {
        let results: Vec<Result<Score, Failure>> = match &self.function {
            RewardFunction::PerRollout(reward) => {
                rollouts.iter().map(|rollout| catch_panic(|| reward.score(task, rollout))).collect()
            }
            RewardFunction::Groupwise(reward) => match catch_panic(|| reward.score_group(task, rollouts)) {
                Ok(scores) if scores.len() == rollouts.len() => scores.into_iter().map(Ok).collect(),
                Ok(scores) => {
                    let problem = format!("it gave {} scores for {} rollouts", scores.len(), rollouts.len());
                    vec![Err(Failure::new(FailureKind::Invalid, problem)); rollouts.len()]
                }
                Err(failure) => vec![Err(failure); rollouts.len()],
            },
        };
        let checked = |score: Score| check_finite("the score", score.value, &score.metrics).map(|()| score);
        results.into_iter().map(|result| Outcome::new(result.and_then(checked))).collect()
    }
}

impl fmt::Debug for NativeReward {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("NativeReward").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A panic is a failure of this one call, as a plugin's trap is.
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Failure::new(FailureKind::Trap, format!("it panicked: {}", message.unwrap_or("no message"))))
    })
}

/// `what` names the value, for the message.
pub(crate) fn check_finite(what: &str, value: Option<f64>, metrics: &[(String, f64)]) -> Result<(), Failure> {
    let invalid =
        |what: &str, value| Failure::new(FailureKind::Invalid, format!("{what} is {value}, and must be finite"));
    if let Some(value) = value.filter(|value| !value.is_finite()) {
        return Err(invalid(what, value));
    }
    match metrics.iter().find(|(_, value)| !value.is_finite()) {
        Some((name, value)) => Err(invalid(&format!("the metric `{name}`"), *value)),
        None => Ok(()),
    }
}
