//! The way into a run.

use std::path::PathBuf;

use super::dry_run::{TrivialReply, dry_run};
use super::handle::Run;
use super::start::{StartOptions, start};
use crate::distributed::process_group::ProcessGroup;
use crate::events::{Event, Stopper, Subscribers};
use crate::plugins::swap::Swapper;
use crate::storage::lock::{EarlierRun, RunOrigin};
use crate::storage::summary::Summary;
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
pub struct Training(StartOptions);

impl Training {
    /// If `output_dir` holds a run, this resumes it.
    pub fn new(config: Config) -> Self {
        Self(StartOptions {
            config,
            origin: RunOrigin::default(),
            ranks: ProcessGroup::default(),
            swapper: Swapper::new(),
            stopper: Stopper::new(),
            subscribers: Subscribers::default(),
        })
    }

    /// Whether to move aside a run that `output_dir` already holds, and start over.
    pub fn fresh(mut self, fresh: bool) -> Self {
        self.0.origin.earlier_run = if fresh { EarlierRun::MoveAside } else { EarlierRun::Resume };
        self
    }

    /// Goes on from another run's checkpoint, with these settings and in a folder of its own.
    pub fn branch_from(mut self, checkpoint: impl Into<PathBuf>) -> Self {
        self.0.origin.branch_from = Some(checkpoint.into());
        self
    }

    /// Makes this rank 0 of a job. The other ranks [`follow`](crate::follow) it.
    pub fn ranks(mut self, ranks: ProcessGroup) -> Self {
        self.0.ranks = ranks;
        self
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

    /// Makes all of a run's checks but loads no weights, and scores a few replies that take no skill. Nothing is
    /// written.
    pub fn dry_run(mut self) -> Result<Vec<TrivialReply>> {
        self.0.config.settings.hardware.placement = self.0.ranks.placement();
        dry_run(self.0.config, &self.0.origin, self.0.subscribers)
    }

    /// Trains to the end, or until it is stopped, and leaves the results in `output_dir`.
    pub fn run(self) -> Result<Summary> {
        self.start()?.finish()
    }
}
