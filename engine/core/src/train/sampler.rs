//! Scored rollouts of the caller's own tasks, with no training and no run folder.

use super::collect::Plan;
use super::events::{Event, Subscribers};
use super::failures::stop_if_asked;
use super::judge::Judge;
use super::model::Model;
use super::samples::{self, Sample};
use super::tasks::TrainingTasks;
use super::trainer::Trainer;
use crate::config::Settings;
use crate::environment::Environment;
use crate::models::HostModels;
use crate::scoring::{Loader, Scorer, Task, resolve};
use crate::{Config, Error, Result};

/// As for `num_generations`.
const MOST_PER_TASK: usize = 4096;

/// A loaded model with its rewards. It samples as an evaluation does, and writes nothing.
pub struct RolloutSampler {
    trainer: Trainer,
    subscribers: Subscribers,
    /// Keys the draws, so that each call gives new rollouts.
    calls: u64,
}

impl RolloutSampler {
    /// Loads the `model`, its `adapter` if one is set, and the rewards and the environment, if there are any.
    pub fn load(config: Config) -> Result<Self> {
        Self::load_with_events(config, |_| ())
    }

    /// As [`Self::load`]. `subscriber` gets the notes, warnings, downloads and plugin logs.
    pub fn load_with_events(config: Config, subscriber: impl FnMut(&Event) + Send + 'static) -> Result<Self> {
        let mut subscribers = Subscribers::default();
        subscribers.add(subscriber);
        let settings = for_sampling(crate::trained::on_base_model(config.settings)?);
        let sources = if settings.plugin_paths.is_empty() { Vec::new() } else { resolve(&settings.plugin_paths)? };
        let plugins = Loader::new(HostModels::new(&settings, subscribers.notes()?))?.load_all(&sources, &settings)?;
        subscribers.warn(plugins.warnings());
        let environment = Environment::choose(&settings, &plugins)?;

        let mut model = Model::locate_frozen(&settings)?;
        model.in_environment = environment.is_some();
        let policy = model.load_policy(&settings, &mut subscribers)?;
        let judge = Judge::Plugins(plugins, Scorer::new(settings.threads)?, environment);
        let trainer = Trainer::new(settings, model, policy, judge, TrainingTasks::of_rows(Vec::new()))?;
        Ok(Self { trainer, subscribers, calls: 0 })
    }

    /// Samples and scores `per_task` rollouts of each task in one batch, and gives them task by task.
    ///
    /// The draws depend on `seed` and on how many batches came before.
    pub fn sample(&mut self, tasks: &[Task], per_task: usize) -> Result<Vec<Sample>> {
        if !(1..=MOST_PER_TASK).contains(&per_task) {
            return Err(Error::Input(format!("`per_task` is {per_task}: it must be from 1 to {MOST_PER_TASK}")));
        }
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let Self { trainer, subscribers, calls } = self;
        let problems = trainer.model.pose_all(tasks.to_vec(), &trainer.settings)?;
        let plan = Plan { group_size: per_task, ..trainer.plan(*calls) };
        *calls += 1;
        let (groups, rewards) = (trainer.collect(&problems, &plan)?.groups, trainer.judge.rewards());
        let samples = samples::of_groups(&groups, None, &rewards);
        subscribers.tell_logs(&samples);
        subscribers.warn(&trainer.policy.take_warnings());
        stop_if_asked(&groups, &rewards)?;
        Ok(samples)
    }
}

/// The evaluation's settings may be greedy, which the training's may not. No reference policy is needed.
fn for_sampling(settings: Settings) -> Settings {
    Settings {
        temperature: settings.eval_temperature.unwrap_or(settings.temperature),
        top_p: settings.eval_top_p.unwrap_or(settings.top_p),
        top_k: settings.eval_top_k.unwrap_or(settings.top_k),
        min_p: settings.eval_min_p.unwrap_or(settings.min_p),
        beta: 0.0,
        ..settings
    }
}
