//! The step of a real run, on a workload that is the same whatever the model says.

use super::trainer::Trainer;
use crate::distributed::process_group::ProcessGroup;
use crate::events::{Event, Subscribers};
use crate::model::loading::Model;
use crate::model::weights::use_base_model;
use crate::reward::set::RewardSet;
use crate::rng::Purpose;
use crate::rng::key;
use crate::rollout::worker::RolloutWorker;
use crate::setup::load::{RewardSource, load_on_all_ranks};
use crate::tasks::training::TrainingTasks;
use crate::types::{Prompt, Task};
use crate::{Config, Result};

/// After a space, each is one token in the usual vocabularies.
const WORDS: [&str; 20] = [
    "the", "of", "and", "to", "in", "is", "that", "for", "it", "as", "with", "was", "on", "be", "by", "at", "this",
    "from", "or", "an",
];

/// Makes `max_steps` steps on prompts of `prompt_words` random words, and writes nothing.
///
/// Every completion runs to `max_completion_length`, and a random reward gives each an advantage.
/// On a GPU, this returns the most bytes that were in use there.
pub fn bench(
    config: Config,
    ranks: ProcessGroup,
    prompt_words: u64,
    subscriber: impl FnMut(&Event) + Send + 'static,
) -> Result<Option<usize>> {
    let mut settings = config.settings;
    settings.hardware.placement = ranks.placement();
    use_base_model(&mut settings.policy)?;
    settings.sampling.stop_strings.clear();
    settings.loss.mask_truncated_completions = false;
    settings.training.max_resamples = 0;
    let mut subscribers = Subscribers::of(subscriber);

    let task = |index: u64| {
        let word = |nth| WORDS[(key(settings.seed, Purpose::Workload, &[index, nth]) % WORDS.len() as u64) as usize];
        Task::new(index.to_string(), Prompt::Text((0..prompt_words).flat_map(|nth| [" ", word(nth)]).collect()))
    };
    let count = settings.training.max_steps.min(1000) * settings.training.prompts_per_step as u64;
    let tasks = TrainingTasks::of_rows((0..count).map(task).collect(), &settings);

    let mut model = Model::locate(&settings)?;
    model.plan_memory(&settings, Some(prompt_words as usize), &mut subscribers)?;
    let mut rollouts = RolloutWorker::new(model, RewardSet::random()?, ranks, &settings);
    rollouts.eos_ids.clear();
    let policy = load_on_all_ranks(&rollouts, &settings, RewardSource::Benchmark, &mut subscribers)?;
    let mut trainer = Trainer::new(policy, rollouts, tasks, &settings)?;

    let max_steps = settings.training.max_steps;
    subscribers.tell(&Event::Training { max_steps, steps_done: 0 });
    for step in 0..max_steps {
        let report = trainer.step(step)?.report;
        subscribers.tell(&Event::Stepped(&report));
        subscribers.warn(&trainer.policy.take_warnings());
    }
    Ok(trainer.policy.peak_gpu_bytes()?)
}
