//! Rewards that are closures of the program that embeds the engine.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{error::Error, fmt, sync::Arc};

use crate::Result;
use crate::config::PluginSettings;
use crate::types::{Failure, FailureKind, Outcome, RewardFunction, Rollout, Score, Task};

type AnyError = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub struct NativeReward {
    pub name: String,
    /// The defaults, until the plugins are loaded.
    pub settings: PluginSettings,
    function: Arc<RewardFunction>,
}

impl NativeReward {
    pub fn new(name: String, function: Arc<RewardFunction>) -> Self {
        Self { name, settings: PluginSettings::default(), function }
    }

    pub fn with_settings(&self, settings: &PluginSettings) -> Self {
        Self { settings: settings.clone(), ..self.clone() }
    }

    pub fn evaluate(&self, task: &Task, rollout: &Rollout) -> Outcome {
        let call = || (self.function)(task, rollout).map_err(failure_of).and_then(finite);
        Outcome::new(catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(Failure::new(FailureKind::Trap, format!("it panicked: {}", message.unwrap_or("no message"))))
        }))
    }
}

impl fmt::Debug for NativeReward {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("NativeReward").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A [`Failure`] keeps its kind, so that a closure can blame the task or an outage.
fn failure_of(error: AnyError) -> Failure {
    error.downcast().map_or_else(|other| Failure::new(FailureKind::Plugin, other.to_string()), |failure| *failure)
}

fn finite(score: Score) -> Result<Score, Failure> {
    let invalid =
        |what: &str, value| Failure::new(FailureKind::Invalid, format!("{what} is {value}, and must be finite"));
    if let Some(value) = score.value.filter(|value| !value.is_finite()) {
        return Err(invalid("the score", value));
    }
    match score.metrics.iter().find(|(_, value)| !value.is_finite()) {
        Some((name, value)) => Err(invalid(&format!("the metric `{name}`"), *value)),
        None => Ok(score),
    }
}
