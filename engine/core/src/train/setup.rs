//! All that is checked before the weights are loaded, the quickest first.

use std::sync::Arc;

use super::episode::Problem;
use super::events::{Event, Subscribers};
use super::failures::try_models;
use super::judge::Judge;
use super::model::Model;
use super::prompts::{Posed, pose};
use super::ranks::Team;
use super::relevance::Relevance;
use super::repeats::TrainedOn;
use super::resume::keep_old_defaults;
use super::tasks::{Tasks, TrainingTasks};
use super::trainer::Trainer;
use crate::config::{Settings, TaskFormat};
use crate::environment::Environment;
use crate::models::HostModels;
use crate::scoring::{Plugins, Scorer, Task};
use crate::swap::{Pinned, RECENT_CALLS, Recent, Reloader, trial_reply};
use crate::{Config, Error, Result};

/// What the weights will be loaded for.
#[derive(Clone, Copy)]
pub(super) enum Aim<'a> {
    /// A run that is resumed takes its tasks from the plugins that it began with.
    Training {
        task_plugins: Option<&'a [Pinned]>,
    },
    Sampling,
}

pub(super) struct Setup {
    /// With the number of steps, and what an adapter decides, filled in.
    pub settings: Settings,
    pub reloader: Reloader,
    pub plugins: Plugins,
    pub environment: Option<Environment>,
    pub training: TrainingTasks,
    pub held_out: Vec<Problem>,
    pub model: Model,
}

pub(super) struct Loaded {
    pub trainer: Trainer,
    pub held_out: Vec<Problem>,
    pub plugins: Plugins,
    pub reloader: Reloader,
}

/// The rows that a run in this environment would train on, and those that it would hold out.
pub(crate) fn split_rows(settings: &Settings, plugins: &Plugins, environment: &Environment) -> Result<[Vec<Task>; 2]> {
    let Tasks { training, held_out, .. } = Tasks::choose(settings, plugins, Some(environment), &TrainedOn::default())?;
    Ok([training.rows().cloned().collect(), held_out])
}

impl Setup {
    pub fn check(config: Config, aim: Aim, trained: &TrainedOn, subscribers: &mut Subscribers) -> Result<Self> {
        let mut settings = crate::trained::on_base_model(config.settings.clone())?;
        if settings.task_format == TaskFormat::V1 && matches!(aim, Aim::Training { .. }) {
            keep_old_defaults(&mut settings)?;
        }
        let models = HostModels::new(&settings, subscribers.notes()?);
        let (reloader, plugins) = Reloader::load(config, Arc::clone(&models))?;
        subscribers.warn(plugins.warnings());
        let environment = Environment::choose(&settings, &plugins)?;
        if !plugins.gives_reward() && environment.is_none() {
            return Err(Error::Input("none of the plugins gives a reward. Add one that does to --plugins".into()));
        }
        let Tasks { training, held_out, description } = match aim {
            Aim::Training { task_plugins: Some(pinned) } => {
                Tasks::choose(&settings, &reloader.pin(pinned)?, environment.as_ref(), trained)
            }
            Aim::Training { task_plugins: None } => Tasks::choose(&settings, &plugins, environment.as_ref(), trained),
            Aim::Sampling => Tasks::for_evaluation(&settings, &plugins, environment.as_ref(), trained),
        }?;
        subscribers.tell(&Event::Note(&description));

        let trains = matches!(aim, Aim::Training { .. });
        let mut model = if trains { Model::locate(&settings)? } else { Model::locate_frozen(&settings)? };
        model.in_environment = environment.is_some();
        let Posed { training, held_out, longest_prompt, warnings } = pose(training, held_out, &model, &settings)?;
        subscribers.warn(&warnings);
        settings.max_steps = training.steps(&settings)?;
        let settings = model.resolve(settings);
        let relevance = Relevance { settings: &settings, training: &training, held_out: &held_out };
        relevance.check_before_loading(&plugins)?;
        subscribers.warn(&relevance.rows_without_columns(&plugins));
        let first_task = training.for_step(&settings, 0)?.into_iter().next();
        let first = first_task.map(|task| model.pose(task, &settings)).transpose()?;
        model.await_first_prompt(subscribers);
        if let Some(first) = first.as_ref().or(held_out.first()) {
            // An environment's first prompt is shown when it opens an episode.
            if environment.is_none() {
                model.show_if_first(&first.ids)?;
            }
            try_models(&plugins, &first.task)?;
        }
        if plugins.iter().any(|plugin| plugin.settings().models) {
            models.check_judge()?;
        }
        if trains {
            subscribers.warn(&settings.traps());
            if held_out.is_empty() && settings.eval_tasks > 0 {
                subscribers.tell(&Event::Warning(
                    "no task is held out, so nothing will be evaluated. Set `eval_data`, or `eval_tasks = 0`",
                ));
            }
            model.plan_memory(&settings, environment.is_none().then_some(longest_prompt), subscribers)?;
        }
        Ok(Self { settings, reloader, plugins, environment, training, held_out, model })
    }

    /// What new versions of plugins are tried on until the model has replied.
    pub fn made_up_groups(&self) -> Result<Vec<Recent>> {
        let rollouts = vec![trial_reply(); self.settings.num_generations];
        let tasks = self.training.for_step(&self.settings, 0)?.into_iter().take(RECENT_CALLS).collect();
        let problems = self.model.pose_all(tasks, &self.settings)?.into_iter();
        Ok(problems.map(|problem| Recent { task: problem.task, rollouts: rollouts.clone() }).collect())
    }

    /// The long part.
    pub fn load(self, team: Team, subscribers: &mut Subscribers) -> Result<Loaded> {
        let Self { settings, reloader, plugins, environment, training, held_out, model } = self;
        let judge = Judge::Plugins(plugins.clone(), Scorer::new(settings.threads)?, environment);
        let trainer = Trainer::load((settings, model), judge, training, team, subscribers)?;
        Ok(Loaded { trainer, held_out, plugins, reloader })
    }
}
