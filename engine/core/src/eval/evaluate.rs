//! An evaluation with no run around it.

use std::path::PathBuf;

use rollout_sandbox::printable;

use super::held_out::HeldOutEvaluator;
use crate::config::{Settings, TaskFormat};
use crate::distributed::process_group::ProcessGroup;
use crate::events::{Evaluation, Event, Subscribers};
use crate::model::weights::WeightOverrides;
use crate::setup::checks::{Loaded, Setup, SetupFor};
use crate::storage::provenance::Provenance;
use crate::tasks::repeats::TrainedOn;
use crate::types::Sample;
use crate::{Config, Error, Result};

/// Scores a model on the tasks that a run with the same settings holds out, with the same draws. It writes nothing.
///
/// ```no_run
/// use rollout_engine::{Config, Evaluator};
///
/// let config = Config::builder().plugins(["builtin:sql"]).build()?;
/// let evaluation = Evaluator::new(config).adapter("runs/default").run()?;
/// println!("{:?}", evaluation.sampled.reward);
/// # Ok::<(), rollout_engine::Error>(())
/// ```
#[must_use]
pub struct Evaluator {
    config: Config,
    weights: WeightOverrides,
    trained_tasks: TrainedTasks,
    ranks: ProcessGroup,
    subscribers: Subscribers,
}

/// What an [`Evaluator`] does with the tasks that the model or its adapter was trained on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TrainedTasks {
    /// They would flatter the model, so they are not evaluated.
    #[default]
    Exclude,
    /// They count as any other task does.
    Include,
}

impl Evaluator {
    /// Evaluates the `model` and the `adapter` of the settings, unless others are given.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            weights: WeightOverrides::default(),
            trained_tasks: TrainedTasks::default(),
            ranks: ProcessGroup::default(),
            subscribers: Subscribers::default(),
        }
    }

    /// A model's folder or name on the hub, or a run folder. It is used without the settings' `adapter`.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.weights.model = Some(model.into());
        self
    }

    /// An adapter's folder or name on the hub, or a run folder that holds one. Without [`Self::model`], its base is
    /// loaded as it was in training, in 4 bits if it was so then.
    pub fn adapter(mut self, adapter: impl Into<PathBuf>) -> Self {
        self.weights.adapter = Some(adapter.into());
        self
    }

    /// By default they are excluded.
    pub fn trained_tasks(mut self, trained_tasks: TrainedTasks) -> Self {
        self.trained_tasks = trained_tasks;
        self
    }

    /// Makes this rank 0 of a job. The other ranks [`follow`](crate::follow) it.
    pub fn ranks(mut self, ranks: ProcessGroup) -> Self {
        self.ranks = ranks;
        self
    }

    /// Calls `subscriber` with each note, warning, download and plugin log.
    pub fn subscribe(mut self, subscriber: impl FnMut(&Event) + Send + 'static) -> Self {
        self.subscribers.add(subscriber);
        self
    }

    /// Loads the model, and samples and scores each task.
    pub fn run(self) -> Result<Evaluation> {
        let Self { mut config, weights, trained_tasks, ranks, mut subscribers } = self;
        config.settings.hardware.placement = ranks.placement();
        // Spares the copy of the weights that a KL term needs.
        config.settings.loss.beta = 0.0;
        weights.apply(&mut config.settings.policy)?;
        let excluded = apply_provenance(&mut config.settings, trained_tasks)?;

        let setup = Setup::check(config, SetupFor::Sampling, &excluded, &mut subscribers)?;
        if setup.held_out.is_empty() {
            return Err(Error::bad_data("every held-out prompt is too long. Raise `max_prompt_length`".into())
                .with_setting("max_prompt_length"));
        }
        let Loaded { settings, mut policy, mut worker, held_out, .. } = setup.load(ranks, &mut subscribers)?;
        subscribers.emit(&Event::Evaluating { tasks: held_out.len() });
        let evaluator = HeldOutEvaluator::new(held_out, &settings);
        let groups = evaluator.collect(&mut worker, &mut policy)?;
        let results = evaluator.measure(&groups, &worker.rewards)?;
        let samples = groups.samples(&worker.rewards);

        let samples: Vec<Sample> = samples.sampled.into_iter().chain(samples.greedy).collect();
        subscribers.emit_logs(&samples);
        subscribers.warn(&failure_lines(&samples));
        subscribers.warn(&groups.unknown_ranges(&worker.rewards));
        if samples.iter().all(|sample| sample.reward.is_none()) {
            return Err(Error::plugin_failed(
                "no completion was scored: a plugin failed on each, or none applied".into(),
            ));
        }
        subscribers.warn(evaluator.missing_pass_metric(&results).as_slice());
        Ok(results)
    }
}

/// Has tasks read as they were when the weights were trained. Gives the tasks to exclude.
fn apply_provenance(settings: &mut Settings, trained_tasks: TrainedTasks) -> Result<TrainedOn> {
    let mut excluded = TrainedOn::default();
    for provenance in Provenance::behind(&settings.policy)? {
        settings.dataset.task_format = provenance.task_format;
        if trained_tasks == TrainedTasks::Exclude {
            excluded.merge(provenance.trained_on);
        }
    }
    // Format 1 has neither setting.
    if settings.dataset.prompt_template.is_some() || settings.dataset.apply_chat_template.is_some() {
        settings.dataset.task_format = TaskFormat::default();
    }
    Ok(excluded)
}

/// A line for each plugin that failed, where no `samples.jsonl` keeps the causes.
pub(crate) fn failure_lines(samples: &[Sample]) -> Vec<String> {
    let describe = |plugin: usize| {
        let mut failed = samples.iter().filter_map(|sample| Some((sample, sample.outcomes[plugin].1.failure()?)));
        let (first, failure) = failed.next()?;
        Some(format!(
            "the plugin `{}` failed on {} of {} completions, first on task {}: {failure}",
            first.outcomes[plugin].0,
            1 + failed.count(),
            samples.len(),
            printable(&first.task.id)
        ))
    };
    (0..samples.first().map_or(0, |sample| sample.outcomes.len())).filter_map(describe).collect()
}
