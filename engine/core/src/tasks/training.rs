//! The tasks of each step.

use std::collections::HashSet;

use super::repeats::TaskKey;
use super::source::{ENDLESS, TaskSource};
use crate::config::{Settings, TrainingSettings};
use crate::data::PackedTask;
use crate::data::prompt::without_system;
use crate::rng::{Purpose, key};
use crate::types::{Prompt, Task};
use crate::{Error, Result};

/// How often a plugin is asked for another task, when the one that it gave is held out.
const REDRAWS: u64 = 1000;

/// An endless sequence, or by default an empty one. It takes from each source in turn, and shuffles a source anew for
/// each pass through it.
#[derive(Default)]
pub(crate) struct TrainingTasks {
    sources: Vec<TaskSource>,
    task_key: TaskKey,
    /// The digests of the tasks that a plugin's must not repeat.
    held_out: HashSet<u64>,
    seed: u64,
    per_step: u64,
}

impl TrainingTasks {
    pub(super) fn new(
        sources: Vec<TaskSource>,
        task_key: TaskKey,
        held_out: HashSet<u64>,
        settings: &Settings,
    ) -> Self {
        Self { sources, task_key, held_out, seed: settings.seed, per_step: settings.training.prompts_per_step as u64 }
    }

    pub fn of_rows(rows: Vec<Task>, settings: &Settings) -> Self {
        Self::new(vec![TaskSource::of_tasks(&rows)], TaskKey::default(), HashSet::new(), settings)
    }

    pub fn for_step(&self, step: u64) -> Result<Vec<Task>> {
        // An evaluation has no tasks to train on.
        if self.sources.is_empty() {
            return Ok(Vec::new());
        }
        (step * self.per_step..(step + 1) * self.per_step).map(|position| self.at(self.seed, position)).collect()
    }

    /// Tasks for one round of resampling. They come from a sequence of their own, so
    /// that what one step uses up moves no other step's tasks.
    pub fn replacements(&self, step: u64, round: u64, count: usize) -> Result<Vec<Task>> {
        let seed = key(self.seed, Purpose::Resampling, &[]);
        let first = key(seed, Purpose::TaskOrder, &[step, round]) >> 1;
        (first..first + count as u64).map(|position| self.at(seed, position)).collect()
    }

    fn at(&self, seed: u64, position: u64) -> Result<Task> {
        let sources = self.sources.len() as u64;
        self.at_turn(seed, position % sources, position / sources)
    }

    /// A task that is held out gives way to one that is drawn for this turn alone, so that no other turn moves.
    fn at_turn(&self, seed: u64, which: u64, turn: u64) -> Result<Task> {
        let source = &self.sources[which as usize];
        let mut task = source.at_turn(seed, which, turn)?;
        let TaskSource::Plugin { name, count, .. } = source else { return Ok(task) };
        for attempt in 0..REDRAWS {
            if !self.held_out.contains(&self.task_key.digest(&task)) {
                return Ok(task);
            }
            task = source.get(key(seed, Purpose::Redraw, &[which, turn, attempt]) % count)?;
        }
        Err(Error::bad_data(format!(
            "nearly all training tasks of the plugin `{name}` repeat a held-out prompt. Lower `eval_tasks`"
        )))
    }

    /// How many steps the run has: `max_steps`, unless it is given in epochs.
    pub fn steps(&self, settings: &TrainingSettings) -> Result<u64> {
        let Some(epochs) = settings.num_train_epochs else { return Ok(settings.max_steps) };
        steps_of_epochs(epochs, self.count(), settings.prompts_per_step, "")
    }

    pub fn count(&self) -> u64 {
        self.sources.iter().map(TaskSource::count).fold(0, u64::saturating_add)
    }

    /// Demonstrations have a sequence of their own, so that GRPO does not begin on the tasks that were just shown.
    pub fn to_demonstrate(&self, position: u64) -> Result<Task> {
        self.at(key(self.seed, Purpose::Demonstration, &[]), position)
    }

    /// The same for a task and its repeats.
    pub fn digest(&self, task: &Task) -> u64 {
        self.task_key.digest(task)
    }

    /// The digests of the prompts that nothing may train on, with and without their system messages. Where most tasks
    /// have the same prompt, it holds only instructions, and is not among them.
    pub fn reserved_prompts(&self, held_out: &[Task]) -> HashSet<u64> {
        let mut reserved = HashSet::new();
        for form in [Prompt::clone, without_system] {
            let digest = |task: &Task| TaskKey::Prompt.digest(&Task::new("", form(&task.prompt)));
            let digests = HashSet::<u64>::from_iter(held_out.iter().map(digest));
            if 2 * digests.len() > held_out.len() {
                reserved.extend(digests);
            }
        }
        if self.task_key == TaskKey::Prompt {
            reserved.extend(held_out.iter().map(|task| self.digest(task)).chain(self.held_out.iter().copied()));
        }
        reserved
    }

    /// Every row of a file, or every task that the plugins will be asked for in this run.
    pub fn all(&self, max_steps: u64) -> impl Iterator<Item = Result<Task>> {
        let in_run = max_steps.max(1).saturating_mul(self.per_step);
        self.sources.iter().zip(0..).flat_map(move |(source, which)| {
            let wanted = match source {
                TaskSource::Rows(_) => source.count(),
                _ => in_run.div_ceil(self.sources.len() as u64).min(source.count()),
            };
            (0..wanted).map(move |turn| self.at_turn(self.seed, which, turn))
        })
    }

    /// Asks `keep` once for each of [`Self::rows`], in order. False if that leaves none, which ends their use.
    pub fn retain_rows(&mut self, mut keep: impl FnMut() -> bool) -> bool {
        for source in &mut self.sources {
            if let TaskSource::Rows(rows) = source {
                rows.retain(|_| keep());
            }
        }
        self.sources.iter().all(|source| source.count() > 0)
    }

    /// The tasks that came from a file. A plugin makes its own only when asked.
    pub fn rows(&self) -> impl Iterator<Item = &PackedTask> {
        self.sources.iter().flat_map(TaskSource::rows)
    }
}

/// `table` is that of the setting `num_train_epochs`, with its dot.
pub(crate) fn steps_of_epochs(epochs: f64, count: u64, per_step: usize, table: &str) -> Result<u64> {
    let setting = format!("{table}num_train_epochs");
    if count >= ENDLESS {
        let steps = if table.is_empty() { "max_steps" } else { "sft.steps" };
        return Err(Error::bad_setting(format!(
            "`{setting}` counts passes through the tasks, but these are made from seeds and have no end. Set \
             `{steps}` instead"
        ))
        .with_setting(&setting));
    }
    // So that 1.1 epochs of 50 tasks are 55, though the product is a little more.
    let steps = (epochs * count as f64 / per_step as f64 * (1.0 - 1e-12)).ceil().max(1.0);
    if steps >= ENDLESS as f64 {
        return Err(
            Error::bad_setting(format!("`{setting}` comes to {steps:.1e} steps. Lower it")).with_setting(&setting)
        );
    }
    Ok(steps as u64)
}
