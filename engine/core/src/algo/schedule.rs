//! The learning rate of each update.

use std::f64::consts::PI;

use crate::config::{OptimizerSettings, Scheduler, TrainingSettings};

/// It moves with every update, as TRL's does.
pub(crate) struct LearningRateSchedule {
    peak: f64,
    scheduler: Scheduler,
    /// In updates, or below 1 as a share of them.
    warmup: f64,
    updates_per_step: u64,
    updates: u64,
}

impl LearningRateSchedule {
    pub fn new(optimizer: &OptimizerSettings, training: &TrainingSettings) -> Self {
        let updates_per_step = training.num_iterations as u64;
        let warmup_steps = optimizer.warmup_steps;
        Self {
            peak: optimizer.learning_rate,
            scheduler: optimizer.lr_scheduler_type,
            warmup: if warmup_steps < 1.0 { warmup_steps } else { warmup_steps.floor() * updates_per_step as f64 },
            updates_per_step,
            updates: training.max_steps.saturating_mul(updates_per_step),
        }
    }

    /// The same shape over the supervised steps, with a peak of its own.
    pub fn supervised(optimizer: &OptimizerSettings, peak: Option<f64>, steps: u64) -> Self {
        let training = TrainingSettings { max_steps: steps, ..TrainingSettings::default() };
        Self { peak: peak.unwrap_or(optimizer.learning_rate), ..Self::new(optimizer, &training) }
    }

    /// The rate of one of a step's updates, both counted from 0.
    pub fn at(&self, step: u64, iteration: u64) -> f64 {
        self.peak * rate_factor(self.scheduler, self.warmup, step * self.updates_per_step + iteration, self.updates)
    }
}

/// The share of `learning_rate` for `step`, counted from 0. A `warmup_steps` below 1 is a share of `total`.
pub(super) fn rate_factor(scheduler: Scheduler, warmup_steps: f64, step: u64, total: u64) -> f64 {
    let step = step as f64;
    let total = total as f64;
    let warmup = if warmup_steps < 1.0 { (warmup_steps * total).ceil() } else { warmup_steps.floor() };
    let progress = (step - warmup) / (total - warmup).max(1.0);
    match scheduler {
        Scheduler::Constant => 1.0,
        _ if step < warmup => step / warmup,
        Scheduler::ConstantWithWarmup => 1.0,
        Scheduler::Linear => 1.0 - progress,
        Scheduler::Cosine => 0.5 * (1.0 + (PI * progress).cos()),
    }
}
