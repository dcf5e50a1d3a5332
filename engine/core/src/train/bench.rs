//! The step of a real run, on a workload that is the same whatever the model says.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::trainer::Trainer;
use crate::config::{PluginSettings, Settings};
use crate::distributed::process_group::ProcessGroup;
use crate::env::source::EnvironmentSource;
use crate::events::{Event, Subscribers};
use crate::model::loading::Model;
use crate::model::weights::use_base_model;
use crate::plugins::NativeEnvironment;
use crate::reward::set::RewardSet;
use crate::rng::{Purpose, key};
use crate::rollout::worker::RolloutWorker;
use crate::setup::load::{RewardSource, load_on_all_ranks};
use crate::tasks::training::TrainingTasks;
use crate::types::{Environment, Failure, FailureKind, Message, Opening, Prompt, StopReason, Task, Turn};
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
    /// Set if the prompts open episodes.
    observation_words: Option<usize>,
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
        Self {
            config,
            prompts,
            observation_words: None,
            ranks: ProcessGroup::default(),
            subscribers: Subscribers::default(),
        }
    }

    /// Makes each prompt the opening of an episode of `max_turns` replies. Between two replies, the model reads
    /// `observation_words` more random words. An episode that does not fit `max_episode_tokens` is an error.
    pub fn episodes(mut self, observation_words: usize) -> Self {
        self.observation_words = Some(observation_words);
        self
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
        let Self { config, prompts, observation_words, ranks, mut subscribers } = self;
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
        model.in_environment = observation_words.is_some();
        model.plan_memory(&settings, observation_words.is_none().then_some(prompts.words), &mut subscribers)?;
        let (rewards, source) = match observation_words {
            None => (RewardSet::random()?, RewardSource::Benchmark),
            Some(observation_words) => {
                (episode_rewards(observation_words)?, RewardSource::BenchmarkEpisodes { observation_words })
            }
        };
        let mut worker = RolloutWorker::new(model, rewards, ranks, &settings);
        worker.eos_ids.clear();
        let policy = load_on_all_ranks(&worker, &settings, source, &mut subscribers)?;
        let mut trainer = Trainer::new(policy, worker, tasks, &settings)?;

        subscribers.emit(&Event::Training { max_steps, sft_steps: 0, steps_done: 0 });
        let mut steps = Vec::new();
        for step in 0..max_steps {
            let report = trainer.step(step)?.report;
            if observation_words.is_some() {
                check_episodes_are_whole(&report.metrics, &settings)?;
            }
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
        let draws = (0..self.words as u64).map(|position| key(seed, Purpose::Workload, &[index, position]));
        Task::new(index.to_string(), Prompt::Text(random_text(self.vocabulary, draws)))
    }
}

/// A word for each draw, each after a space.
fn random_text(vocabulary: &[impl AsRef<str>], draws: impl Iterator<Item = u64>) -> String {
    let mut text = String::new();
    for draw in draws {
        text.push(' ');
        text.push_str(vocabulary[(draw % vocabulary.len() as u64) as usize].as_ref());
    }
    text
}

/// A shorter episode would pass for a faster step.
fn check_episodes_are_whole(metrics: &BTreeMap<String, f64>, settings: &Settings) -> Result<()> {
    let turns = settings.environment.max_turns;
    let length = settings.sampling.max_completion_length;
    if metrics.get("completions/min_length") == Some(&(turns as f64 * length as f64)) {
        return Ok(());
    }
    Err(Error::bad_input(format!(
        "the benchmark's episodes ended short of {turns} replies of {length} tokens. Give them an opening of at least \
         one word, and make them fit `max_episode_tokens` and the model's context"
    )))
}

/// The random reward, and an environment of [`RandomEpisode`]s.
pub(super) fn episode_rewards(observation_words: usize) -> Result<RewardSet> {
    let environment = NativeEnvironment {
        name: "benchmark".into(),
        settings: PluginSettings::default(),
        factory: Arc::new(move |seed| {
            Box::new(RandomEpisode { seed, observation_words, vocabulary: Vec::new(), turns: 0 })
        }),
    };
    let plugins = RewardSet::random()?.plugins().clone();
    RewardSet::new(plugins, Some(EnvironmentSource::Native(Box::new(environment))), 1)
}

/// Answers any reply with random words, until `max_turns` ends the episode.
struct RandomEpisode {
    seed: u64,
    observation_words: usize,
    /// The opening's words, so that other ranks need nothing but the task.
    vocabulary: Vec<String>,
    turns: u64,
}

impl Environment for RandomEpisode {
    fn reset(&mut self, task: &Task) -> Result<Opening, Failure> {
        let text = match &task.prompt {
            Prompt::Text(text) => text,
            Prompt::Chat(messages) => messages.last().map_or("", |message| &message.content),
            _ => "",
        };
        self.vocabulary = text.split_whitespace().map(str::to_owned).collect();
        if self.vocabulary.is_empty() {
            return Err(Failure::new(FailureKind::Task, "the opening has no words"));
        }
        Ok(Opening::new(task.prompt.clone()))
    }

    fn step(&mut self, _: &Message, _: StopReason) -> Result<Turn, Failure> {
        self.turns += 1;
        let positions = 0..self.observation_words as u64;
        let draws = positions.map(|position| key(self.seed, Purpose::Workload, &[self.turns, position]));
        Ok(Turn::say(random_text(&self.vocabulary, draws)))
    }
}
