//! The step of a real run, on a workload that is the same whatever the model says.

use std::collections::BTreeMap;

use super::trainer::Trainer;
use crate::distributed::process_group::ProcessGroup;
use crate::events::{Event, Subscribers};
use crate::model::loading::Model;
use crate::model::weights::use_base_model;
use crate::reward::set::RewardSet;
use crate::rng::{Purpose, key};
use crate::rollout::worker::RolloutWorker;
use crate::setup::load::{RewardSource, load_on_all_ranks};
use crate::tasks::training::TrainingTasks;
use crate::types::{Prompt, Task};
use crate::{Config, Error, Result};

/// A longer benchmark goes through its prompts again.
const MAX_STEPS_OF_PROMPTS: u64 = 1000;

/// Times `max_steps` training steps, and writes nothing.
///
/// Every completion runs to `max_completion_length`, and a random reward gives each an advantage. So the work is the
/// same whatever the model says.
///
/// ```no_run
/// use rollout_engine::{Benchmark, Config, RandomPrompts};
///
/// let config = Config::builder().set("max_steps", "3")?.build()?;
/// let prompts = RandomPrompts::new(&["one", "two", "three"], 100);
/// let report = Benchmark::new(config, prompts).run()?;
/// println!("{} s", report.steps[2]["step_time"]);
/// # Ok::<(), rollout_engine::Error>(())
/// ```
#[must_use]
pub struct Benchmark<'a> {
    config: Config,
    prompts: RandomPrompts<'a>,
    ranks: ProcessGroup,
    subscribers: Subscribers,
}

/// The prompts of a [`Benchmark`], which are drawn with the `seed` setting.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RandomPrompts<'a> {
    /// The words to draw from. Memory is planned as if each, after a space, were one token.
    pub vocabulary: &'a [&'a str],
    /// How many words a prompt has.
    pub words: usize,
}

/// What a [`Benchmark`] measured.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BenchmarkReport {
    /// The figures of each step, as in `metrics.jsonl`. The first step includes the warm-up.
    pub steps: Vec<BTreeMap<String, f64>>,
    /// On a GPU, the most memory that was in use there.
    pub peak_gpu_bytes: Option<usize>,
}

impl<'a> Benchmark<'a> {
    /// The data and the rewards of `config` are not used.
    pub fn new(config: Config, prompts: RandomPrompts<'a>) -> Self {
        Self { config, prompts, ranks: ProcessGroup::default(), subscribers: Subscribers::default() }
    }

    /// Makes this rank 0 of a job. The other ranks [`follow`](crate::follow) it.
    pub fn ranks(mut self, ranks: ProcessGroup) -> Self {
        self.ranks = ranks;
        self
    }

    /// Calls `subscriber` with each event, between the timed steps.
    pub fn subscribe(mut self, subscriber: impl FnMut(&Event) + Send + 'static) -> Self {
        self.subscribers.add(subscriber);
        self
    }

    /// Loads the model and makes the steps.
    pub fn run(self) -> Result<BenchmarkReport> {
        let Self { config, prompts, ranks, mut subscribers } = self;
        if prompts.vocabulary.is_empty() {
            return Err(Error::bad_input("the benchmark's `vocabulary` is empty. Give it at least one word".into()));
        }
        let mut settings = config.settings;
        settings.hardware.placement = ranks.placement();
        use_base_model(&mut settings.policy)?;
        settings.sampling.stop_strings.clear();
        settings.loss.mask_truncated_completions = false;
        settings.training.max_resamples = 0;

        let max_steps = settings.training.max_steps;
        let count = max_steps.min(MAX_STEPS_OF_PROMPTS) * settings.training.prompts_per_step as u64;
        let rows = (0..count).map(|index| prompts.task(settings.seed, index)).collect();
        let tasks = TrainingTasks::of_rows(rows, &settings);

        let mut model = Model::locate(&settings)?;
        model.plan_memory(&settings, Some(prompts.words), &mut subscribers)?;
        let mut worker = RolloutWorker::new(model, RewardSet::random()?, ranks, &settings);
        worker.eos_ids.clear();
        let policy = load_on_all_ranks(&worker, &settings, RewardSource::Benchmark, &mut subscribers)?;
        let mut trainer = Trainer::new(policy, worker, tasks, &settings)?;

        subscribers.emit(&Event::Training { max_steps, steps_done: 0 });
        let mut steps = Vec::new();
        for step in 0..max_steps {
            let report = trainer.step(step)?.report;
            subscribers.emit(&Event::Stepped(&report));
            subscribers.warn(&trainer.policy.take_warnings());
            steps.push(report.metrics);
        }
        Ok(BenchmarkReport { steps, peak_gpu_bytes: trainer.policy.peak_gpu_bytes()? })
    }
}

impl<'a> RandomPrompts<'a> {
    pub fn new(vocabulary: &'a [&'a str], words: usize) -> Self {
        Self { vocabulary, words }
    }

    fn task(&self, seed: u64, index: u64) -> Task {
        let mut text = String::new();
        for position in 0..self.words as u64 {
            let draw = key(seed, Purpose::Workload, &[index, position]);
            text.push(' ');
            text.push_str(self.vocabulary[(draw % self.vocabulary.len() as u64) as usize]);
        }
        Task::new(index.to_string(), Prompt::Text(text))
    }
}
