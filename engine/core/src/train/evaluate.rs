//! An evaluation with no run around it.

use rollout_sandbox::printable;

use super::evaluation::Evaluation;
use super::events::{Event, Subscribers};
use super::provenance::Provenance;
use super::ranks::Team;
use super::repeats::TrainedOn;
use super::samples::Sample;
use super::setup::{Aim, Loaded, Setup};
use crate::config::TaskFormat;
use crate::{Config, Error, Result};

/// What becomes of the tasks that the model or its adapter was trained on.
#[derive(Clone, Copy)]
pub enum TrainedTasks {
    LeaveOut,
    Include,
}

/// Samples and scores the tasks that a run with these settings holds out, with the same draws.
pub fn evaluate(
    config: Config,
    trained_tasks: TrainedTasks,
    team: Team,
    subscriber: impl FnMut(&Event) + Send + 'static,
) -> Result<Evaluation> {
    let mut config = team.place(config);
    let mut subscribers = Subscribers::default();
    subscribers.add(subscriber);
    // Spares the copy of the weights that a KL term needs.
    config.settings.beta = 0.0;
    let mut trained = TrainedOn::default();
    config.settings = crate::trained::with_newest_weights(config.settings)?;
    for provenance in Provenance::behind(&config.settings)? {
        config.settings.task_format = provenance.task_format;
        if let TrainedTasks::LeaveOut = trained_tasks {
            trained.merge(provenance.trained_on);
        }
    }
    // Format 1 has neither setting.
    if config.settings.prompt_template.is_some() || config.settings.apply_chat_template.is_some() {
        config.settings.task_format = TaskFormat::default();
    }
    let setup = Setup::check(config, Aim::Sampling, &trained, &mut subscribers)?;
    if setup.held_out.is_empty() {
        return Err(Error::Input("every held-out prompt is too long. Raise `max_prompt_length`".into()));
    }
    let Loaded { mut trainer, held_out, .. } = setup.load(team, &mut subscribers)?;
    subscribers.tell(&Event::Evaluating { tasks: held_out.len() });
    let attempts = trainer.attempt(&held_out)?;
    let (results, samples) = attempts.measure(&trainer)?;

    let samples: Vec<Sample> = samples.sampled.into_iter().chain(samples.greedy).collect();
    subscribers.tell_logs(&samples);
    subscribers.warn(&failures(&samples));
    subscribers.warn(&attempts.unknown_ranges(&trainer));
    if samples.iter().all(|sample| sample.reward.is_none()) {
        return Err(Error::Plugin("no completion was scored: a plugin failed on each, or none applied".into()));
    }
    subscribers.warn(results.missing_pass_metric(&trainer.settings).as_slice());
    Ok(results)
}

/// A line for each plugin that failed, where no `samples.jsonl` keeps the causes.
pub(super) fn failures(samples: &[Sample]) -> Vec<String> {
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
