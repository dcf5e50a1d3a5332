//! The step of a real run, on a workload that is the same whatever the model says.

use super::draws::{Purpose, key};
use super::events::{Event, Subscribers};
use super::judge::Judge;
use super::model::Model;
use super::ranks::Team;
use super::tasks::TrainingTasks;
use super::trainer::Trainer;
use crate::scoring::{Prompt, Task};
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
    team: Team,
    prompt_words: u64,
    subscriber: impl FnMut(&Event) + Send + 'static,
) -> Result<Option<usize>> {
    let mut settings = crate::trained::on_base_model(team.place(config).settings)?;
    settings.stop_strings.clear();
    settings.mask_truncated_completions = false;
    settings.max_resamples = 0;
    let mut subscribers = Subscribers::default();
    subscribers.add(subscriber);

    let task = |index: u64| {
        let word = |nth| WORDS[(key(settings.seed, Purpose::Workload, &[index, nth]) % WORDS.len() as u64) as usize];
        Task::new(index.to_string(), Prompt::Text((0..prompt_words).flat_map(|nth| [" ", word(nth)]).collect()))
    };
    let count = settings.max_steps.min(1000) * settings.prompts_per_step as u64;
    let tasks = TrainingTasks::of_rows((0..count).map(task).collect());

    let mut model = Model::locate(&settings)?;
    model.plan_memory(&settings, Some(prompt_words as usize), &mut subscribers)?;
    let mut trainer = Trainer::load((settings, model), Judge::random(), tasks, team, &mut subscribers)?;
    trainer.eos_ids.clear();

    let max_steps = trainer.settings.max_steps;
    subscribers.tell(&Event::Training { max_steps, steps_done: 0 });
    for step in 0..max_steps {
        let (report, _) = trainer.step(step)?;
        subscribers.tell(&Event::Stepped(&report));
        subscribers.warn(&trainer.policy.take_warnings());
    }
    Ok(trainer.policy.peak_gpu_bytes()?)
}
