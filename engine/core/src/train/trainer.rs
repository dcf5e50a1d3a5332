//! One step of GRPO: sample groups of completions, score them, and learn from their advantages.

use std::mem::swap;
use std::time::Instant;

use rollout_policy::Policy;

use super::chunks::{Chunk, ChunkPlanner};
use super::learner::{Learner, UpdateStats};
use super::metrics::Metrics;
use crate::Result;
use crate::algo::advantages::advantages;
use crate::algo::advantages::has_signal;
use crate::algo::batch::TrainBatch;
use crate::config::{EvalSettings, Settings, TrainingSettings};
use crate::events::StepReport;
use crate::reward::samples::samples_of;
use crate::rng::Purpose;
use crate::rng::key;
use crate::rollout::worker::{GroupRequest, RolloutPlan, RolloutWorker, Rollouts};
use crate::tasks::training::TrainingTasks;
use crate::types::Group;

pub(crate) struct Trainer {
    /// The one set of weights, which both samples and is trained.
    pub policy: Policy,
    pub rollouts: RolloutWorker,
    pub learner: Learner,
    pub tasks: TrainingTasks,
    /// How many tokens all steps so far have had.
    pub num_tokens: f64,
    pub(super) chunks: ChunkPlanner,
    seed: u64,
    training: TrainingSettings,
    eval: EvalSettings,
}

/// What a step leaves behind, apart from new weights.
pub(crate) struct FinishedStep {
    pub report: StepReport,
    /// Those that were trained on, and then those that resampling replaced.
    pub groups: Vec<Group>,
}

impl Trainer {
    pub fn new(policy: Policy, rollouts: RolloutWorker, tasks: TrainingTasks, settings: &Settings) -> Result<Self> {
        Ok(Self {
            learner: Learner::new(&policy, rollouts.ranks.clone(), settings)?,
            chunks: ChunkPlanner::new(&rollouts, settings),
            policy,
            rollouts,
            tasks,
            num_tokens: 0.0,
            seed: settings.seed,
            training: settings.training.clone(),
            eval: settings.eval.clone(),
        })
    }

    /// `step` counts from 0. The rewards change only between steps.
    pub fn step(&mut self, step: u64) -> Result<FinishedStep> {
        let started = Instant::now();
        let prompts = self.rollouts.model.tokenize_all(self.tasks.for_step(step)?)?;
        let requests = GroupRequest::for_prompts(prompts);
        let mut all_rollouts = Rollouts::default();
        let mut all_advantages = Vec::new();

        // There is usually one chunk. A large step on a CPU has several, so that each one's activations, which
        // sampling has cached, are still there for its backward pass.
        while let Some(chunk) = self.chunks.next(&self.policy, &requests[all_rollouts.groups.len()..]) {
            let rollouts = self.collect(step, chunk)?;
            let loss = self.learner.objective().settings();
            let advantages = advantages(&rollouts.groups, self.rollouts.rewards.specs(), loss);
            let batch = TrainBatch::new(all_rollouts.groups.len(), &rollouts.groups, &advantages, loss);
            self.learner.accumulate(&mut self.policy, step, batch)?;

            all_rollouts.append(rollouts);
            all_advantages.extend(advantages);
        }
        let updates = self.learner.update(&mut self.policy, step)?;

        Ok(self.report(step, all_rollouts, all_advantages, &updates, started))
    }

    /// Samples and scores one group for each of the chunk's prompts.
    fn collect(&mut self, step: u64, chunk: Chunk) -> Result<Rollouts> {
        let plan = RolloutPlan {
            activation_cache_tokens: Some(chunk.activation_cache_tokens),
            ..self.rollouts.plan(Purpose::Training, step, self.training.num_generations)
        };
        let mut rollouts = self.rollouts.collect(&mut self.policy, chunk.requests, &plan)?;
        self.rollouts.rewards.stop_on_failure(&rollouts.groups)?;
        self.chunks.observe(&rollouts);
        self.resample(step, &mut rollouts)?;
        Ok(rollouts)
    }

    /// DAPO's dynamic sampling: a group whose advantages are all 0 gives way to one of another task.
    /// A step that resamples is a single chunk, so a group's place in `rollouts` is its place in the step.
    fn resample(&mut self, step: u64, rollouts: &mut Rollouts) -> Result<()> {
        let mut places = Vec::from_iter(0..rollouts.groups.len());
        for round in 0..self.training.max_resamples as u64 {
            let loss = self.learner.objective().settings();
            places.retain(|&place| !has_signal(&rollouts.groups[place], self.rollouts.rewards.specs(), loss));
            if places.is_empty() {
                break;
            }
            let prompts = self.rollouts.model.tokenize_all(self.tasks.replacements(step, round, places.len())?)?;
            let mut requests = GroupRequest::for_prompts(prompts);
            for (request, &place) in requests.iter_mut().zip(&places) {
                request.place = place;
            }
            let batch_key = key(self.seed, Purpose::Resampling, &[step, round]);
            let plan = self.rollouts.plan(Purpose::Resampling, batch_key, self.training.num_generations);
            let mut fresh = self.rollouts.collect(&mut self.policy, &requests, &plan)?;
            self.rollouts.rewards.stop_on_failure(&fresh.groups)?;

            for (&place, group) in places.iter().zip(&mut fresh.groups) {
                swap(&mut rollouts.groups[place], group);
            }
            rollouts.replaced.append(&mut fresh.groups);
            rollouts.append(fresh);
        }
        Ok(())
    }

    /// The step's metrics and samples.
    fn report(
        &mut self,
        step: u64,
        rollouts: Rollouts,
        mut advantages: Vec<Vec<f64>>,
        updates: &[UpdateStats],
        started: Instant,
    ) -> FinishedStep {
        let mut groups = rollouts.groups;
        groups.extend(rollouts.replaced);
        self.rollouts.rewards.record_scores(&groups);
        let rewards = &self.rollouts.rewards;

        let mut metrics = Metrics::of_groups(&groups, &advantages, &rewards.accounting(), &self.eval);
        metrics.add_updates(updates, self.learner.objective().settings());
        metrics.count_tokens(&mut self.num_tokens);
        metrics.set_seconds("time/generate", rollouts.generation_time);
        metrics.set_seconds("time/score", rollouts.scoring_time);
        metrics.set_seconds("step_time", started.elapsed());

        advantages.resize(groups.len(), vec![0.0; self.training.num_generations]);
        let report = StepReport {
            step: step + 1,
            metrics: metrics.into_values(),
            plugins: rewards.plugins().records(),
            samples: samples_of(&groups, Some(&advantages), rewards.specs()),
        };
        FinishedStep { report, groups }
    }
}
