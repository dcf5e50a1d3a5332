//! One step of GRPO.

use std::time::Instant;

use rollout_policy::{AdamSettings, AdamW, Policy};

use super::accounting::{Accounting, SeenScores};
use super::collect::{Plan, Scoring};
use super::draws::{Purpose, key};
use super::episode::{Group, advantages, outcomes_of};
use super::events::{StepReport, Subscribers};
use super::gradient::judged;
use super::handle::Stopper;
use super::judge::Judge;
use super::metrics::Metrics;
use super::model::Model;
use super::ranks::Team;
use super::samples;
use super::tasks::TrainingTasks;
use super::waves::Waves;
use crate::Result;
use crate::config::{Optimizer, Settings};
use crate::grpo::schedule::learning_rate;

pub(super) struct Trainer {
    pub settings: Settings,
    pub model: Model,
    pub policy: Policy,
    pub judge: Judge,
    /// The ids that end a completion.
    pub eos_ids: Vec<u32>,
    pub tasks: TrainingTasks,
    pub optimizer: AdamW,
    pub tokens_so_far: f64,
    pub seen_scores: SeenScores,
    pub waves: Waves,
    pub team: Team,
    pub stopper: Stopper,
    /// Whether a stop has cut sampling short.
    pub was_interrupted: bool,
    /// Whether the weights have had an update that the run has yet to record.
    pub is_ahead: bool,
}

impl Trainer {
    pub fn new(settings: Settings, model: Model, policy: Policy, judge: Judge, tasks: TrainingTasks) -> Result<Self> {
        let adam = AdamSettings {
            beta1: settings.adam_beta1,
            beta2: settings.adam_beta2,
            epsilon: settings.adam_epsilon,
            weight_decay: settings.weight_decay,
            max_grad_norm: settings.max_grad_norm,
            in_8bit: settings.optim == Optimizer::AdamW8Bit,
        };
        let (optimizer, eos_ids) = (AdamW::new(&policy, adam)?, model.tokenizer.eos_ids().to_vec());
        Ok(Self {
            settings,
            model,
            policy,
            judge,
            eos_ids,
            tasks,
            optimizer,
            tokens_so_far: 0.0,
            seen_scores: SeenScores::default(),
            waves: Waves::default(),
            team: Team::default(),
            stopper: Stopper::new(),
            was_interrupted: false,
            is_ahead: false,
        })
    }

    /// Loads the policy, on every rank at once.
    pub fn load(
        (settings, model): (Settings, Model),
        judge: Judge,
        tasks: TrainingTasks,
        mut team: Team,
        subscribers: &mut Subscribers,
    ) -> Result<Self> {
        team.brief(&settings, &model, judge.plugins())?;
        let policy = model.load_policy(&settings, subscribers)?;
        team.muster(&settings, &model, &policy)?;
        Ok(Self { team, ..Self::new(settings, model, policy, judge, tasks)? })
    }

    /// Samples, scores and learns from one batch. `step` counts from 0. The judge's plugins change only between steps.
    pub fn step(&mut self, step: u64) -> Result<(StepReport, Vec<Group>)> {
        let started = Instant::now();
        let rewards = self.judge.rewards();

        let collected = self.gather(step, &rewards)?;
        let (groups, replaced) = collected.groups.split_at(self.settings.prompts_per_step);

        let mut advantages = advantages(groups, &rewards, &self.settings);

        self.seen_scores.add(outcomes_of(&collected.groups), &rewards);
        let accounting = Accounting::new(&rewards, &self.seen_scores);
        let mut metrics = Metrics::of_groups(&collected.groups, &advantages, &accounting, &self.settings);
        self.learn(step, groups, &advantages, &mut metrics)?;

        advantages.extend(replaced.iter().map(|group| vec![0.0; group.episodes.len()]));
        metrics.count_tokens(&mut self.tokens_so_far);
        metrics.set_seconds("time/generate", collected.generating);
        metrics.set_seconds("time/score", collected.scoring);
        metrics.set_seconds("step_time", started.elapsed());
        let report = StepReport {
            step: step + 1,
            metrics: metrics.into_values(),
            plugins: self.judge.plugins().cloned(),
            samples: samples::of_groups(&collected.groups, Some(&advantages), &rewards),
        };
        Ok((report, collected.groups))
    }

    /// Makes `num_iterations` updates: the passes, clipping and AdamW. A gradient that is not finite changes nothing.
    pub fn learn(&mut self, step: u64, groups: &[Group], advantages: &[Vec<f64>], metrics: &mut Metrics) -> Result<()> {
        let Self { settings, policy, optimizer, waves, team, is_ahead, .. } = self;
        let own = team.deal_lessons(step, judged(groups, advantages).collect())?;
        let mut lesson = waves.next_lesson(own, settings);
        for iteration in 0..settings.num_iterations as u64 {
            let dropout_key = key(settings.seed, Purpose::Dropout, &[step, iteration]);
            let mut passes = policy.retry_on_oom(|policy| lesson.accumulate(policy, dropout_key))?;
            team.sum(policy, &mut passes)?;
            metrics.add_passes(&passes, settings);

            let (rate, started) = (learning_rate(settings, step, iteration), Instant::now());
            *is_ahead = true;
            let update = optimizer.step(policy, rate, passes.divisor(settings))?;
            team.share_update(policy)?;
            metrics.add_update(rate, &update, started.elapsed());
        }
        Ok(())
    }

    pub fn plan(&self, step: u64) -> Plan {
        let (sampling, group_size) = (self.settings.sampling(), self.settings.num_generations);
        Plan { sampling, group_size, purpose: Purpose::Training, step, scoring: Scoring::AsItEnds }
    }
}
