//! One step of GRPO: sample groups of completions, score them, and learn from their advantages.

use std::mem::swap;
use std::time::Instant;

use rollout_policy::Policy;

use super::chunks::{Chunk, ChunkPlanner};
use super::learner::{Learner, UpdateStats};
use super::metrics::Metrics;
use super::supervised;
use crate::Result;
use crate::algo::advantages::{advantages, has_signal};
use crate::algo::batch::TrainBatch;
use crate::config::{EvalSettings, Settings, TrainingSettings};
use crate::events::StepReport;
use crate::reward::samples::samples_of;
use crate::rng::{Purpose, key};
use crate::rollout::worker::{GroupRequest, RolloutPlan, RolloutWorker, ScoredGroups};
use crate::tasks::examples::Examples;
use crate::tasks::training::TrainingTasks;
use crate::types::Group;

pub(crate) struct Trainer {
    /// Before the policy, which gives the GPU's unused memory back when it is dropped.
    pub learner: Learner,
    /// The one set of weights, which both samples and is trained.
    pub policy: Policy,
    pub worker: RolloutWorker,
    pub tasks: TrainingTasks,
    /// For the supervised steps, until GRPO begins.
    pub examples: Option<Examples>,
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
    pub fn new(policy: Policy, worker: RolloutWorker, tasks: TrainingTasks, settings: &Settings) -> Result<Self> {
        Ok(Self {
            learner: Learner::new(&policy, worker.ranks.clone(), settings)?,
            chunks: ChunkPlanner::new(&worker, settings),
            policy,
            worker,
            tasks,
            examples: None,
            num_tokens: 0.0,
            seed: settings.seed,
            training: settings.training.clone(),
            eval: settings.eval.clone(),
        })
    }

    /// `step` counts from 0, through the supervised steps and on. Plugins are swapped only between steps.
    pub fn step(&mut self, step: u64) -> Result<FinishedStep> {
        let sft_steps = self.training.sft_steps;
        if step < sft_steps {
            return self.supervised_step(step);
        }
        if step == sft_steps && step > 0 {
            self.end_warm_start()?;
        }
        let started = Instant::now();
        let prompts = self.worker.model.tokenize_all(self.tasks.for_step(step - sft_steps)?)?;
        let requests = GroupRequest::for_prompts(prompts);
        let slots_per_tree = self.chunks.slots_per_tree(&self.policy, &requests);
        let mut all_scored = ScoredGroups::default();
        let mut all_advantages = Vec::new();

        // There is usually one chunk. A large step on a CPU has several, so that each one's activations, which
        // sampling has cached, are still there for its backward pass.
        while let Some(chunk) = self.chunks.next(&self.policy, &requests[all_scored.groups.len()..], slots_per_tree) {
            let scored = self.collect(step, chunk)?;
            let loss_settings = self.learner.objective().settings();
            let advantages = advantages(&scored.groups, self.worker.rewards.specs(), loss_settings);
            let batch = TrainBatch::new(all_scored.groups.len(), &scored.groups, &advantages, loss_settings);
            self.learner.accumulate(&mut self.policy, step, TrainBatch { slots_per_tree, ..batch })?;

            all_scored.append(scored);
            all_advantages.extend(advantages);
        }
        let updates = self.learner.update(&mut self.policy, step)?;

        Ok(self.report(step, all_scored, all_advantages, &updates, started))
    }

    /// `None` if no supervised example is held out.
    pub fn held_out_loss(&mut self) -> Result<Option<f64>> {
        let Some(examples) = &self.examples else { return Ok(None) };
        supervised::held_out_loss(&mut self.learner, &mut self.policy, examples, &self.worker.stopper)
    }

    fn supervised_step(&mut self, step: u64) -> Result<FinishedStep> {
        let examples = self.examples.as_ref().expect("a run has examples until its supervised steps are over");
        let mut metrics = supervised::step(&mut self.learner, &mut self.policy, examples, step)?;
        metrics.count_tokens(&mut self.num_tokens);
        let report = StepReport {
            step: step + 1,
            is_supervised: true,
            metrics: metrics.into_values(),
            plugins: self.worker.rewards.plugins().records(),
            samples: Vec::new(),
        };
        Ok(FinishedStep { report, groups: Vec::new() })
    }

    /// GRPO starts as it would from the saved weights: they are its reference, and AdamW's moments are new.
    fn end_warm_start(&mut self) -> Result<()> {
        self.examples = None;
        self.learner.optimizer.reset(&self.policy)?;
        self.learner.freeze_reference(&mut self.policy)
    }

    /// Samples and scores one group for each of the chunk's prompts.
    fn collect(&mut self, step: u64, chunk: Chunk) -> Result<ScoredGroups> {
        let plan = RolloutPlan {
            activation_cache_tokens: Some(chunk.activation_cache_tokens),
            ..self.worker.plan(Purpose::Training, step, self.training.num_generations)
        };
        let mut scored = self.worker.collect(&mut self.policy, chunk.requests, &plan)?;
        self.worker.rewards.stop_on_failure(&scored.groups)?;
        self.chunks.observe(&scored);
        self.resample(step, &mut scored)?;
        Ok(scored)
    }

    /// DAPO's dynamic sampling: a group whose advantages are all 0 gives way to one of another task.
    /// A step that resamples is a single chunk, so a group's slot in `scored` is its slot in the step.
    fn resample(&mut self, step: u64, scored: &mut ScoredGroups) -> Result<()> {
        let mut slots = Vec::from_iter(0..scored.groups.len());
        for round in 0..self.training.max_resamples as u64 {
            let loss_settings = self.learner.objective().settings();
            slots.retain(|&slot| !has_signal(&scored.groups[slot], self.worker.rewards.specs(), loss_settings));
            if slots.is_empty() {
                break;
            }
            let prompts = self.worker.model.tokenize_all(self.tasks.replacements(step, round, slots.len())?)?;
            let mut requests = GroupRequest::for_prompts(prompts);
            for (request, &slot) in requests.iter_mut().zip(&slots) {
                request.slot = slot;
            }
            let batch_key = key(self.seed, Purpose::Resampling, &[step, round]);
            let plan = self.worker.plan(Purpose::Resampling, batch_key, self.training.num_generations);
            let mut fresh = self.worker.collect(&mut self.policy, &requests, &plan)?;
            self.worker.rewards.stop_on_failure(&fresh.groups)?;

            for (&slot, group) in slots.iter().zip(&mut fresh.groups) {
                swap(&mut scored.groups[slot], group);
            }
            scored.replaced.append(&mut fresh.groups);
            scored.append(fresh);
        }
        Ok(())
    }

    /// The step's metrics and samples.
    fn report(
        &mut self,
        step: u64,
        scored: ScoredGroups,
        mut advantages: Vec<Vec<f64>>,
        updates: &[UpdateStats],
        started: Instant,
    ) -> FinishedStep {
        let mut groups = scored.groups;
        groups.extend(scored.replaced);
        self.worker.rewards.record_scores(&groups);
        let rewards = &self.worker.rewards;

        let mut metrics = Metrics::of_groups(&groups, &advantages, &rewards.accounting(), &self.eval);
        metrics.add_updates(updates, self.learner.objective().settings());
        metrics.count_tokens(&mut self.num_tokens);
        metrics.set_seconds("time/generate", scored.generation_time);
        metrics.set_seconds("time/score", scored.scoring_time);
        metrics.set_seconds("step_time", started.elapsed());

        advantages.resize(groups.len(), vec![0.0; self.training.num_generations]);
        let report = StepReport {
            step: step + 1,
            is_supervised: false,
            metrics: metrics.into_values(),
            plugins: rewards.plugins().records(),
            samples: samples_of(&groups, Some(&advantages), rewards.specs()),
        };
        FinishedStep { report, groups }
    }
}
