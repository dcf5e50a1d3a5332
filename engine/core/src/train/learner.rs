//! From a batch to new weights: the forward and backward passes, and the optimiser's update.

use std::mem::take;
use std::ops::Range;
use std::time::{Duration, Instant};

use rollout_policy::{AdamSettings, AdamW, PassOptions, PassReport, Policy, Sequence, Update};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::algo::batch::{LossKind, TrainBatch, TrainSegment};
use crate::algo::loss::{FixedLogProbs, LogProbs, Objective};
use crate::algo::loss_stats::LossStats;
use crate::algo::schedule::LearningRateSchedule;
use crate::config::{Optimizer, RatioLevel, Settings};
use crate::distributed::process_group::{Command, ProcessGroup};
use crate::rng::{Purpose, key};

/// Accumulates a step's gradient on all ranks, and updates the weights. Only rank 0 has one.
pub(crate) struct Learner {
    pub optimizer: AdamW,
    /// How many steps have reached an update of the weights, including one that then failed.
    pub steps_begun: u64,
    forward_backward: ForwardBackward,
    schedule: LearningRateSchedule,
    sft_schedule: LearningRateSchedule,
    /// They come first, and count in every `step`.
    sft_steps: u64,
    num_iterations: u64,
    ranks: ProcessGroup,
    /// The last that was accumulated, for the step's later iterations.
    batch: TrainBatch,
    /// Since the last update.
    stats: LossStats,
    waiting_time: Duration,
}

/// One update of the weights.
pub(crate) struct UpdateStats {
    pub loss: LossStats,
    /// What the sums of the loss and of the gradient were divided by.
    pub divisor: f64,
    pub learning_rate: f64,
    pub update: Update,
    /// The wait for other ranks and the sum of their gradients, if there are any.
    pub reduce_time: Option<Duration>,
    pub update_time: Duration,
}

/// One rank's part of a batch.
#[derive(Deserialize, Serialize)]
pub(crate) struct AccumulateRequest {
    pub batch: TrainBatch,
    pub step: u64,
    /// Which of the step's `num_iterations` updates the gradient is for.
    pub iteration: u64,
}

impl Learner {
    pub fn new(policy: &Policy, ranks: ProcessGroup, settings: &Settings) -> Result<Self> {
        let adam = AdamSettings {
            beta1: settings.optimizer.adam_beta1,
            beta2: settings.optimizer.adam_beta2,
            epsilon: settings.optimizer.adam_epsilon,
            weight_decay: settings.optimizer.weight_decay,
            max_grad_norm: settings.optimizer.max_grad_norm,
            in_8bit: settings.optimizer.optim == Optimizer::AdamW8Bit,
        };
        Ok(Self {
            optimizer: AdamW::new(policy, adam)?,
            steps_begun: 0,
            forward_backward: ForwardBackward::new(settings),
            schedule: LearningRateSchedule::new(&settings.optimizer, &settings.training),
            sft_schedule: LearningRateSchedule::supervised(
                &settings.optimizer,
                settings.sft.as_ref().and_then(|sft| sft.learning_rate),
                settings.training.sft_steps,
            ),
            sft_steps: settings.training.sft_steps,
            num_iterations: settings.training.num_iterations as u64,
            ranks,
            batch: TrainBatch::default(),
            stats: LossStats::default(),
            waiting_time: Duration::ZERO,
        })
    }

    pub fn objective(&self) -> &Objective {
        &self.forward_backward.objective
    }

    /// Adds the gradient of the batch's summed loss to the policy's. The weights stay as they are.
    pub fn accumulate(&mut self, policy: &mut Policy, step: u64, batch: TrainBatch) -> Result<()> {
        self.batch = batch;
        self.accumulate_on_all_ranks(policy, step, 0)
    }

    /// Updates the weights from the accumulated gradient. With `num_iterations` above 1, the step was a single batch,
    /// which is then passed over again for each further update.
    pub fn update(&mut self, policy: &mut Policy, step: u64) -> Result<Vec<UpdateStats>> {
        let mut updates = vec![self.optimizer_step(policy, step, 0)?];
        for iteration in 1..self.num_iterations {
            self.accumulate_on_all_ranks(policy, step, iteration)?;
            updates.push(self.optimizer_step(policy, step, iteration)?);
        }
        Ok(updates)
    }

    /// One update on a batch of examples.
    pub fn supervised_update(&mut self, policy: &mut Policy, step: u64, batch: TrainBatch) -> Result<UpdateStats> {
        self.accumulate(policy, step, batch)?;
        self.optimizer_step(policy, step, 0)
    }

    /// The summed loss of a batch of examples. Neither the weights nor their gradient change.
    pub fn cross_entropy(&mut self, policy: &mut Policy, batch: TrainBatch) -> Result<LossStats> {
        self.accumulate(policy, 0, TrainBatch { loss: LossKind::HeldOutCrossEntropy, ..batch })?;
        self.waiting_time = Duration::ZERO;
        Ok(self.take_stats())
    }

    /// Makes the policy as it is now the KL term's reference, on every rank.
    pub fn freeze_reference(&self, policy: &mut Policy) -> Result<()> {
        if self.objective().has_kl() {
            self.ranks.command(Command::FreezeReference)?;
            policy.freeze_reference()?;
        }
        Ok(())
    }

    fn take_stats(&mut self) -> LossStats {
        let mut stats = take(&mut self.stats);
        // So that the loss is summed in one order, however the step was shared out.
        stats.trajectories.sort_by_key(|trajectory| trajectory.group);
        stats
    }

    /// Each rank takes the groups that it sampled.
    fn accumulate_on_all_ranks(&mut self, policy: &mut Policy, step: u64, iteration: u64) -> Result<()> {
        let own = self.ranks.scatter(Command::Accumulate, |rank| {
            let batch = self.batch.shard(|slot| self.ranks.owner(slot) == rank);
            AccumulateRequest { batch, step, iteration }
        })?;
        self.stats.append(self.forward_backward.run(policy, &own)?);

        let waiting = Instant::now();
        for theirs in self.ranks.gather::<LossStats>()? {
            // They ran beside this rank's passes, so their times add nothing.
            self.stats.append(LossStats { forward_time: Duration::ZERO, backward_time: Duration::ZERO, ..theirs });
        }
        self.waiting_time += waiting.elapsed();
        Ok(())
    }

    /// Normalises the summed gradient, clips it and applies AdamW. A gradient that is not finite changes nothing.
    fn optimizer_step(&mut self, policy: &mut Policy, step: u64, iteration: u64) -> Result<UpdateStats> {
        let stats = self.take_stats();
        let reducing = Instant::now();
        self.ranks.reduce_gradient(policy)?;
        let reduce_time = (self.ranks.size() > 1).then_some(take(&mut self.waiting_time) + reducing.elapsed());

        let started = Instant::now();
        let (divisor, learning_rate) = match step.checked_sub(self.sft_steps) {
            Some(step) => {
                (self.objective().divisor(stats.trajectories.len(), stats.tokens()), self.schedule.at(step, iteration))
            }
            None => (stats.tokens(), self.sft_schedule.at(step, 0)),
        };
        self.steps_begun = step + 1;
        let update = self.optimizer.step(policy, learning_rate, divisor)?;
        self.ranks.broadcast_parameters(policy)?;
        Ok(UpdateStats { loss: stats, divisor, learning_rate, update, reduce_time, update_time: started.elapsed() })
    }
}

/// The forward and backward passes over one rank's part of a batch. Every rank has one.
pub(crate) struct ForwardBackward {
    objective: Objective,
    /// Logits are divided by the sampling temperature. As in TRL, top-p, top-k and min-p are not applied.
    temperature: f32,
    micro_batch_tokens: Option<usize>,
    seed: u64,
    /// Of the batch, as found in its first iteration.
    log_probs: FixedLogProbs,
}

impl ForwardBackward {
    pub fn new(settings: &Settings) -> Self {
        Self {
            objective: Objective::new(
                &settings.loss,
                settings.sampling.max_completion_length,
                settings.dataset.task_format,
            ),
            temperature: settings.sampling.temperature as f32,
            micro_batch_tokens: settings.hardware.micro_batch_tokens,
            seed: settings.seed,
            log_probs: FixedLogProbs::default(),
        }
    }

    /// Adds to the policy's gradient.
    pub fn run(&mut self, policy: &mut Policy, request: &AccumulateRequest) -> Result<LossStats> {
        if request.iteration == 0 {
            self.log_probs = FixedLogProbs::default();
        }
        // A retry starts from a cleared gradient. Only a GPU has retries, and there a step is a single chunk.
        Ok(policy.retry_on_oom(|policy| match request.batch.loss {
            LossKind::PolicyGradient => self.passes(policy, request),
            LossKind::CrossEntropy | LossKind::HeldOutCrossEntropy => self.supervised_passes(policy, request),
        })?)
    }

    /// All of the examples are one prefix tree.
    fn supervised_passes(&self, policy: &mut Policy, request: &AccumulateRequest) -> rollout_policy::Result<LossStats> {
        let batch = &request.batch;
        let mut stats = LossStats::for_batch(batch);
        // A rank may have no share of a small batch.
        if batch.segments.is_empty() {
            return Ok(stats);
        }
        let sequences: Vec<Sequence> = batch.segments.iter().map(|segment| segment.sequence()).collect();
        let micro_batch_tokens = policy.micro_batch_tokens(self.micro_batch_tokens, &sequences)?;
        let options = PassOptions { temperature: 1.0, micro_batch_tokens };
        let started = Instant::now();
        let log_probs = if batch.loss == LossKind::HeldOutCrossEntropy {
            policy.eval_log_probs(&sequences, options)?
        } else {
            policy.set_dropout_key(key(self.seed, Purpose::Dropout, &[request.step, 0, batch.group_of(0) as u64]));
            let report = policy.forward_backward(&sequences, options, |_, log_probs| vec![-1.0; log_probs.len()])?;
            stats.backward_time = report.backward_time;
            report.log_probs
        };
        for (segment, log_probs) in batch.segments.iter().zip(widen(&log_probs)) {
            stats.trajectories[segment.trajectory].loss -= log_probs.iter().sum::<f64>();
        }
        stats.forward_time = started.elapsed() - stats.backward_time;
        Ok(stats)
    }

    fn passes(&mut self, policy: &mut Policy, request: &AccumulateRequest) -> rollout_policy::Result<LossStats> {
        let batch = &request.batch;
        let sequences: Vec<Sequence> = batch.segments.iter().map(|segment| segment.sequence()).collect();
        let micro_batch_tokens = policy.micro_batch_tokens(self.micro_batch_tokens, &sequences)?;
        let options = PassOptions { temperature: self.temperature, micro_batch_tokens };
        let started = Instant::now();

        if self.objective.has_kl() && self.log_probs.reference.is_none() {
            self.log_probs.reference = Some(widen(&policy.reference_log_probs(&sequences, options)?));
        }
        let mut current: LogProbs = vec![Vec::new(); sequences.len()];
        let mut stats = LossStats::for_batch(batch);
        for tree in batch.trees() {
            let group = batch.group_of(tree.start) as u64;
            policy.set_dropout_key(key(self.seed, Purpose::Dropout, &[request.step, request.iteration, group]));
            if self.needs_prepass(batch, &tree) {
                current[tree.clone()].clone_from_slice(&widen(&policy.log_probs(&sequences[tree.clone()], options)?));
            }
            // The derivative of the loss with respect to each of a segment's log-probs.
            let d_loss = |index: usize, log_probs: &[f32]| {
                let segment = tree.start + index;
                current[segment] = log_probs.iter().copied().map(f64::from).collect();
                let losses = self.objective.segment_losses(batch, segment, &current, &self.log_probs);
                stats.trajectories[batch.segments[segment].trajectory].add(&losses);
                losses.iter().map(|loss| loss.gradient as f32).collect()
            };
            // Where generation has cached its activations, this runs no decoder block forwards.
            let report = policy.forward_backward(&sequences[tree.clone()], options, d_loss)?;
            if request.iteration == 0 {
                stats.logp_differences.extend(sampling_logp_differences(&report, &batch.segments[tree]));
            }
            stats.backward_time += report.backward_time;
        }
        stats.forward_time = started.elapsed() - stats.backward_time;

        // The first iteration's log-probs are `old` for the later ones.
        self.log_probs.old.get_or_insert(current);
        Ok(stats)
    }

    /// GSPO only: a trajectory of several segments needs the log-probs of all for its ratio in each. In the first
    /// iteration that ratio is 1, and only a KL term has a use for the rest of the trajectory.
    fn needs_prepass(&self, batch: &TrainBatch, tree: &Range<usize>) -> bool {
        self.objective.settings().importance_sampling_level == RatioLevel::Sequence
            && (self.log_probs.old.is_some() || self.log_probs.reference.is_some())
            && batch.segments[tree.clone()].windows(2).any(|pair| pair[0].trajectory == pair[1].trajectory)
    }
}

fn widen(log_probs: &[Vec<f32>]) -> LogProbs {
    log_probs.iter().map(|segment| segment.iter().copied().map(f64::from).collect()).collect()
}

/// How far each log-prob lies from the one that sampling recorded. A pass over cached activations has the sampler's own
/// logits, so it could show no fault, and gives none.
fn sampling_logp_differences(report: &PassReport, segments: &[TrainSegment]) -> Vec<f64> {
    if report.used_activation_cache {
        return Vec::new();
    }
    let sampled = segments.iter().flat_map(|segment| &segment.tokens.log_probs);
    let pairs = report.log_probs.iter().flatten().zip(sampled);
    pairs.map(|(&trained, &sampled)| (f64::from(trained) - f64::from(sampled)).abs()).collect()
}
