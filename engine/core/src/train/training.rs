//! The way into a run.

use std::path::PathBuf;

use super::events::{Event, Subscribers};
use super::handle::{Run, Stopper};
use super::ranks::Team;
use super::start::{Start, start};
use super::summary::Summary;
use crate::swap::Swapper;
use crate::{Config, Result};

/// A training run that has not started yet.
///
/// ```no_run
/// use rollout_engine::{Config, Event, Training};
///
/// let config = Config::builder().plugins(["builtin:sql"]).set("max_steps", "10")?.build()?;
/// let summary = Training::new(config)
///     .subscribe(|event| {
///         if let Event::Stepped(report) = event {
///             println!("step {}: reward {}", report.step, report.metrics["reward"]);
///         }
///     })
///     .run()?;
/// println!("{:?}", summary.eval.after);
/// # Ok::<(), rollout_engine::Error>(())
/// ```
#[must_use]
pub struct Training(Start);

impl Training {
    /// If `output_dir` holds a run, this resumes it.
    pub fn new(config: Config) -> Self {
        let (swapper, stopper, subscribers) = (Swapper::new(), Stopper::new(), Subscribers::default());
        Self(Start { config, fresh: false, branch_from: None, team: Team::default(), swapper, stopper, subscribers })
    }

    /// Whether to move aside a run that `output_dir` already holds, and start over.
    pub fn fresh(self, fresh: bool) -> Self {
        Self(Start { fresh, ..self.0 })
    }

    /// Goes on from another run's checkpoint, with these settings and in a folder of its own.
    pub fn branch_from(self, checkpoint: impl Into<PathBuf>) -> Self {
        Self(Start { branch_from: Some(checkpoint.into()), ..self.0 })
    }

    /// Calls `subscriber` with each event. The run waits for it.
    pub fn subscribe(mut self, subscriber: impl FnMut(&Event) + Send + 'static) -> Self {
        self.0.subscribers.add(subscriber);
        self
    }

    /// A handle with which to replace plugins while this runs.
    pub fn swapper(&self) -> Swapper {
        self.0.swapper.clone()
    }

    /// A handle with which to stop this cleanly.
    pub fn stopper(&self) -> Stopper {
        self.0.stopper.clone()
    }

    /// Checks everything and loads the model, for a caller that makes the steps one by one.
    pub fn start(self) -> Result<Run> {
        start(self.0)
    }

    /// Trains to the end, or until it is stopped, and leaves the results in `output_dir`.
    pub fn run(self) -> Result<Summary> {
        self.start()?.finish()
    }
}

/// Makes it rank 0 of a job.
pub fn with_team(training: Training, team: Team) -> Training {
    Training(Start { team, ..training.0 })
}
