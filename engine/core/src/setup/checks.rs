//! All that is checked before the weights are loaded, the quickest first.

use std::sync::Arc;

use rollout_policy::Policy;

use super::load::{RewardSource, load_on_all_ranks};
use super::prompts::{CheckedPrompts, check_prompts};
use super::relevance::Relevance;
use crate::config::{Settings, TaskFormat};
use crate::distributed::process_group::ProcessGroup;
use crate::env::source::EnvironmentSource;
use crate::events::{Event, Subscribers};
use crate::model::loading::Model;
use crate::model::weights::use_base_model;
use crate::plugins::Plugins;
use crate::plugins::models::HostModels;
use crate::plugins::swap::{Pinned, RECENT_CALLS, Recent, Reloader, trial_reply};
use crate::reward::set::RewardSet;
use crate::rollout::worker::RolloutWorker;
use crate::storage::records::saved_settings;
use crate::tasks::repeats::TrainedOn;
use crate::tasks::split::TaskSplit;
use crate::tasks::training::TrainingTasks;
use crate::types::{FailureKind, Task, TokenizedPrompt};
use crate::{Config, Error, Remedy, Result};

/// What the weights will be loaded for.
#[derive(Clone, Copy)]
pub(crate) enum SetupFor<'a> {
    /// A run that is resumed takes its tasks from the plugins that it began with.
    Training {
        task_plugins: Option<&'a [Pinned]>,
    },
    Sampling,
}

pub(crate) struct Setup {
    /// With the number of steps, and what an adapter decides, filled in.
    pub settings: Settings,
    pub reloader: Reloader,
    pub plugins: Plugins,
    pub environment: Option<EnvironmentSource>,
    pub training: TrainingTasks,
    pub held_out: Vec<TokenizedPrompt>,
    pub model: Model,
}

pub(crate) struct Loaded {
    pub settings: Settings,
    pub policy: Policy,
    pub worker: RolloutWorker,
    pub training: TrainingTasks,
    pub held_out: Vec<TokenizedPrompt>,
    pub reloader: Reloader,
}

impl Setup {
    pub fn check(
        config: Config,
        setup_for: SetupFor,
        trained: &TrainedOn,
        subscribers: &mut Subscribers,
    ) -> Result<Self> {
        let mut settings = config.settings.clone();
        use_base_model(&mut settings.policy)?;
        if settings.dataset.task_format == TaskFormat::V1 && matches!(setup_for, SetupFor::Training { .. }) {
            // Where format 1 had another default, a run of that format goes on with the value that it saved.
            settings.models.judge.keep_old_defaults(&saved_settings(&settings.output.output_dir)?.models.judge);
        }
        let models = HostModels::new(&settings, subscribers.notes()?);
        let (reloader, plugins) = Reloader::load(config, Arc::clone(&models))?;
        subscribers.warn(plugins.warnings());
        if settings.hardware.placement.ranks > 1 && !plugins.native().is_empty() {
            let problem = "a native reward or environment cannot be sent to other ranks. Make it a plugin";
            return Err(Error::bad_input(problem.into()));
        }
        let environment = EnvironmentSource::choose(&settings, &plugins)?;
        if !plugins.gives_reward() && environment.is_none() {
            return Err(
                Error::bad_plugin("none of the plugins gives a reward".into()).with_remedies([Remedy::AddPlugin])
            );
        }
        let TaskSplit { training, held_out, description } = match setup_for {
            SetupFor::Training { task_plugins: Some(pinned) } => {
                TaskSplit::choose(&settings, &reloader.pin(pinned)?, environment.as_ref(), trained)
            }
            SetupFor::Training { task_plugins: None } => {
                TaskSplit::choose(&settings, &plugins, environment.as_ref(), trained)
            }
            SetupFor::Sampling => TaskSplit::for_evaluation(&settings, &plugins, environment.as_ref(), trained),
        }?;
        subscribers.emit(&Event::Note(&description.to_string()));

        let trains = matches!(setup_for, SetupFor::Training { .. });
        let mut model = if trains { Model::locate(&settings)? } else { Model::locate_frozen(&settings)? };
        model.in_environment = environment.is_some();
        let CheckedPrompts { training, held_out, longest_prompt, warnings } =
            check_prompts(training, held_out, &model, &settings)?;
        subscribers.warn(&warnings);
        settings.training.max_steps = training.steps(&settings.training)?;
        model.describe_adapter(&mut settings.policy);
        let relevance = Relevance {
            settings: &settings,
            training: &training,
            held_out: held_out.iter().map(|prompt| &*prompt.task).collect(),
        };
        relevance.check_before_loading(&plugins)?;
        subscribers.warn(&relevance.rows_without_columns(&plugins));
        let first_task = training.for_step(0)?.into_iter().next();
        let first = first_task.map(|task| model.tokenize(task)).transpose()?;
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
            subscribers.warn(&settings.warnings());
            if held_out.is_empty() && settings.eval.eval_tasks > 0 {
                subscribers.emit(&Event::Warning(
                    "no task is held out, so nothing will be evaluated. Set `eval_data`, or `eval_tasks = 0`",
                ));
            }
            model.plan_memory(&settings, environment.is_none().then_some(longest_prompt), subscribers)?;
        }
        Ok(Self { settings, reloader, plugins, environment, training, held_out, model })
    }

    /// What new versions of plugins are tried on until the model has replied.
    pub fn made_up_groups(&self) -> Result<Vec<Recent>> {
        let rollouts = vec![trial_reply(); self.settings.training.num_generations];
        let tasks = self.training.for_step(0)?.into_iter().take(RECENT_CALLS).collect();
        let prompts = self.model.tokenize_all(tasks)?.into_iter();
        Ok(prompts.map(|prompt| Recent { task: prompt.task, rollouts: rollouts.clone() }).collect())
    }

    /// The long part.
    pub fn load(self, ranks: ProcessGroup, subscribers: &mut Subscribers) -> Result<Loaded> {
        let Self { settings, reloader, plugins, environment, training, held_out, model } = self;
        let rewards = RewardSet::new(plugins, environment, settings.hardware.threads)?;
        let worker = RolloutWorker::new(model, rewards, ranks, &settings);
        let policy = load_on_all_ranks(&worker, &settings, RewardSource::Plugins, subscribers)?;
        Ok(Loaded { settings, policy, worker, training, held_out, reloader })
    }
}

/// Has each plugin with the `models` grant score one made-up reply, before the policy is loaded. That loads the
/// encoders it uses, and an outage ends the run here, in place of dropping its groups.
fn try_models(plugins: &Plugins, task: &Task) -> Result<()> {
    for plugin in plugins.rewards().filter(|plugin| plugin.settings().models) {
        let outcome = plugin.component.evaluate(task, &[trial_reply()]).remove(0);
        if let Some(failure) = outcome.failure().filter(|failure| failure.kind == FailureKind::Unavailable) {
            return Err(Error::Engine(format!("the plugin `{}` cannot score: {failure}", plugin.name())));
        }
    }
    Ok(())
}
