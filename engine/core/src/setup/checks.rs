//! All that is checked before the weights are loaded, the quickest first.

use std::collections::HashSet;
use std::sync::Arc;

use rollout_policy::Policy;

use super::demonstrations::{Demonstrations, Demonstrator, nothing_to_train_on};
use super::examples::{ExampleFiles, Supervision, show_first};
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
use crate::rollout::scripted::ScriptedRollouts;
use crate::rollout::worker::RolloutWorker;
use crate::storage::records::saved_settings;
use crate::tasks::repeats::TrainedOn;
use crate::tasks::split::TaskSplit;
use crate::tasks::training::{TrainingTasks, steps_of_epochs};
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
    pub rewards: RewardSet,
    pub training: TrainingTasks,
    pub held_out: Vec<TokenizedPrompt>,
    pub model: Model,
    /// Of `sft.data`. Demonstrations are played only once nothing else can refuse the run.
    pub supervision: Option<Supervision>,
    /// For the run's identity.
    pub examples_hash: Option<String>,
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
        let has_no_source =
            settings.plugin_paths.is_empty() && settings.sft.as_ref().is_some_and(|sft| sft.data.is_none());
        if has_no_source && matches!(setup_for, SetupFor::Training { .. }) {
            return Err(nothing_to_train_on());
        }
        let models = HostModels::new(&settings, subscribers.notes()?);
        let (reloader, plugins) = Reloader::load(config, Arc::clone(&models))?;
        subscribers.warn(plugins.warnings());
        if settings.hardware.placement.ranks > 1 && !plugins.native().is_empty() {
            let problem = "a native reward or environment cannot be sent to other ranks. Make it a plugin";
            return Err(Error::bad_input(problem.into()));
        }
        let environment = EnvironmentSource::choose(&settings, &plugins)?;
        let trains = matches!(setup_for, SetupFor::Training { .. });
        let has_rewards = plugins.gives_reward() || environment.is_some();
        if !(has_rewards || trains && settings.is_only_supervised()) {
            return Err(
                Error::bad_plugin("none of the plugins gives a reward".into()).with_remedies([Remedy::AddPlugin])
            );
        }
        let TaskSplit { training, held_out, description } = match setup_for {
            _ if !has_rewards => Ok(TaskSplit::default()),
            SetupFor::Training { task_plugins: Some(pinned) } => {
                TaskSplit::choose(&settings, &reloader.pin(pinned)?, environment.as_ref(), trained)
            }
            SetupFor::Training { task_plugins: None } => {
                TaskSplit::choose(&settings, &plugins, environment.as_ref(), trained)
            }
            SetupFor::Sampling => TaskSplit::for_evaluation(&settings, &plugins, environment.as_ref(), trained),
        }?;
        if has_rewards {
            subscribers.emit(&Event::Note(&description.to_string()));
        }
        let reserved = training.reserved_prompts(&held_out);

        let mut model = if trains { Model::locate(&settings)? } else { Model::locate_frozen(&settings)? };
        model.in_environment = environment.is_some();
        subscribers.warn(&model.take_warnings());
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
        let rewards = RewardSet::new(plugins, environment, settings.hardware.threads)?;
        let mut setup =
            Self { settings, reloader, rewards, training, held_out, model, supervision: None, examples_hash: None };
        if trains {
            setup.check_supervision(reserved, trained, subscribers)?;
            subscribers.warn(&setup.settings.warnings());
            if has_rewards && setup.held_out.is_empty() && setup.settings.eval.eval_tasks > 0 {
                subscribers.emit(&Event::Warning(
                    "no task is held out, so nothing will be evaluated. Set `eval_data`, or `eval_tasks = 0`",
                ));
            }
            // The longest example is planned for as a prompt and its completion.
            let longest_example = setup.supervision.as_ref().map_or(0, |it| it.examples.longest());
            let longest =
                longest_example.saturating_sub(setup.settings.sampling.max_completion_length).max(longest_prompt);
            setup.model.plan_memory(&setup.settings, (!setup.model.in_environment).then_some(longest), subscribers)?;
        }
        Ok(setup)
    }

    /// Reads `sft.data`, and works out how many supervised steps there are.
    fn check_supervision(
        &mut self,
        reserved: HashSet<u64>,
        trained: &TrainedOn,
        subscribers: &mut Subscribers,
    ) -> Result<()> {
        let Some(mut sft) = self.settings.sft.clone() else { return Ok(()) };
        let steps = match &sft.data {
            Some(data) => {
                let files = ExampleFiles { settings: &self.settings, sft: &sft, model: &self.model, reserved, trained };
                let (supervision, hash) = files.check(data, subscribers)?;
                show_first(&supervision.examples, &self.model, subscribers)?;
                let count = supervision.examples.training.len();
                let epochs = sft.num_train_epochs.unwrap_or(1.0);
                self.supervision = Some(supervision);
                self.examples_hash = Some(hash);
                sft.steps
                    .map_or_else(|| steps_of_epochs(epochs, count as u64, sft.batch_size.min(count), "sft."), Ok)?
            }
            None => {
                self.examples_hash = Some(String::new());
                Demonstrator { scripted: self.scripted(), sft: &sft, tasks: &self.training }.steps()?
            }
        };
        sft.steps = Some(steps);
        self.settings.training.sft_steps = steps;
        self.settings.sft = Some(sft);
        Ok(())
    }

    pub fn scripted(&self) -> ScriptedRollouts<'_> {
        ScriptedRollouts { settings: &self.settings, model: &self.model, rewards: &self.rewards }
    }

    /// Those for so many steps, or `None` unless the supervised steps train on demonstrations.
    pub fn demonstrations(&self, steps: u64, subscribers: &mut Subscribers) -> Result<Option<Demonstrations>> {
        let Some(sft) = self.settings.sft.as_ref().filter(|sft| sft.data.is_none()) else { return Ok(None) };
        let played = Demonstrator { scripted: self.scripted(), sft, tasks: &self.training }.play(steps, subscribers)?;
        show_first(&played.supervision.examples, &self.model, subscribers)?;
        Ok(Some(played))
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
        let Self { settings, reloader, rewards, training, held_out, model, .. } = self;
        let worker = RolloutWorker::new(model, rewards, ranks, &settings);
        let policy = load_on_all_ranks(&worker, &settings, RewardSource::Plugins, subscribers)?;
        Ok(Loaded { settings, policy, worker, training, held_out, reloader })
    }
}

/// Has each plugin with the `models` or `http` grant score one made-up reply, before the policy is loaded. That
/// loads the encoders it uses, and an outage ends the run here, in place of dropping its groups.
fn try_models(plugins: &Plugins, task: &Task) -> Result<()> {
    for plugin in plugins.rewards().filter(|plugin| plugin.settings().may_wait()) {
        let outcome = plugin.component.evaluate(task, &[trial_reply()]).remove(0);
        if let Some(failure) = outcome.failure().filter(|failure| failure.kind == FailureKind::Unavailable) {
            return Err(Error::Engine(format!("the plugin `{}` cannot score: {failure}", plugin.name())));
        }
    }
    Ok(())
}
