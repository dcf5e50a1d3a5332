//! An evaluation with no run around it.

use rollout_sandbox::printable;

use super::held_out::Evaluator;
use crate::config::TaskFormat;
use crate::distributed::process_group::ProcessGroup;
use crate::events::{Evaluation, Event, Subscribers};
use crate::model::weights::use_newest_weights;
use crate::setup::checks::{Loaded, Setup, SetupFor};
use crate::storage::provenance::Provenance;
use crate::tasks::repeats::TrainedOn;
use crate::types::Sample;
use crate::{Config, Error, Result};

/// What becomes of the tasks that the model or its adapter was trained on.
#[derive(Clone, Copy)]
pub enum TrainedTasks {
    LeaveOut,
    Include,
}

/// Samples and scores the tasks that a run with these settings holds out, with the same draws.
pub fn evaluate(
    mut config: Config,
    trained_tasks: TrainedTasks,
    ranks: ProcessGroup,
    subscriber: impl FnMut(&Event) + Send + 'static,
) -> Result<Evaluation> {
    config.settings.hardware.placement = ranks.placement();
    let mut subscribers = Subscribers::of(subscriber);
    // Spares the copy of the weights that a KL term needs.
    config.settings.loss.beta = 0.0;
    let mut trained = TrainedOn::default();
    use_newest_weights(&mut config.settings.policy)?;
    for provenance in Provenance::behind(&config.settings.policy)? {
        config.settings.dataset.task_format = provenance.task_format;
        if let TrainedTasks::LeaveOut = trained_tasks {
            trained.merge(provenance.trained_on);
        }
    }
    // Format 1 has neither setting.
    if config.settings.dataset.prompt_template.is_some() || config.settings.dataset.apply_chat_template.is_some() {
        config.settings.dataset.task_format = TaskFormat::default();
    }
    let setup = Setup::check(config, SetupFor::Sampling, &trained, &mut subscribers)?;
    if setup.held_out.is_empty() {
        return Err(Error::Input("every held-out prompt is too long. Raise `max_prompt_length`".into()));
    }
    let Loaded { settings, mut policy, mut rollouts, held_out, .. } = setup.load(ranks, &mut subscribers)?;
    subscribers.tell(&Event::Evaluating { tasks: held_out.len() });
    let evaluator = Evaluator::new(held_out, &settings);
    let groups = evaluator.collect(&mut rollouts, &mut policy)?;
    let results = evaluator.measure(&groups, &rollouts.rewards)?;
    let samples = groups.samples(&rollouts.rewards);

    let samples: Vec<Sample> = samples.sampled.into_iter().chain(samples.greedy).collect();
    subscribers.tell_logs(&samples);
    subscribers.warn(&failure_lines(&samples));
    subscribers.warn(&groups.unknown_ranges(&rollouts.rewards));
    if samples.iter().all(|sample| sample.reward.is_none()) {
        return Err(Error::Plugin("no completion was scored: a plugin failed on each, or none applied".into()));
    }
    subscribers.warn(evaluator.missing_pass_metric(&results).as_slice());
    Ok(results)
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
