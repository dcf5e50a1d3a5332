//! `summary.json`: how a run went.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::disk::{Durability, write_file};
use super::layout::SUMMARY;
use crate::Result;
use crate::config::TrainingSettings;
use crate::events::{Evaluation, HeldOutLoss, RunStatus, StepReport};
use crate::reward::accounting::{Accounting, RewardParts, SeenScores};
use crate::stats::Estimate;

/// Of the run folder.
pub(crate) const FORMAT_VERSION: u32 = 2;
const KEPT_WARNINGS: usize = 20;
const LAST_STEPS: usize = 10;

/// How a run went. As JSON, it is `summary.json`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Summary {
    pub(crate) format_version: u32,
    pub(crate) status: RunStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    /// Why the last upload of the finished run failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) upload_error: Option<String>,
    /// Stays the same when the run is resumed.
    pub(crate) run_id: String,
    pub(crate) model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) branched_from: Option<String>,
    /// How many steps were made, the supervised ones among them.
    pub steps: u64,
    /// `None` in a run with no supervised steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sft: Option<SftSummary>,
    /// From when the weights were loaded, over all the times that the run was resumed.
    pub seconds: f64,
    pub reward: TrainingReward,
    /// How many calls failed in the steps, for each plugin that had a failure.
    pub failures: BTreeMap<String, u64>,
    /// How many groups were not trained on, because of a broken task or an outage.
    pub dropped_groups: u64,
    #[serde(default)]
    pub(crate) score_ranges: SeenScores,
    pub eval: BeforeAndAfter,
    pub(crate) warnings: Vec<String>,
}

/// The supervised steps of a run, which are its first.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct SftSummary {
    /// How many were made.
    pub steps: u64,
    /// How many there are to be.
    pub max_steps: u64,
    /// How many examples they draw on.
    pub examples: usize,
    /// How many rows or demonstrations were of no use. The warnings say why.
    pub left_out: usize,
    /// The training loss of the first step.
    pub first_loss: Option<f64>,
    /// The training loss of the latest.
    pub last_loss: Option<f64>,
    /// Before them, every `eval_steps`, and after them. Empty if no example is held out.
    pub held_out_loss: Vec<HeldOutLoss>,
}

/// The mean reward of steps. Each is `None` until a step has had a reward.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct TrainingReward {
    pub first: Option<f64>,
    pub best: Option<f64>,
    /// The mean of the last ten.
    pub last_ten: Option<f64>,
}

/// Each is `None` if no task is held out.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct BeforeAndAfter {
    /// Scored with the same rewards as `after`, once there is one.
    pub before: Option<Evaluation>,
    /// Between the supervised steps and GRPO's, and scored with the same rewards too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_sft: Option<Evaluation>,
    pub after: Option<Evaluation>,
    /// What GRPO added to the warm start: the sampled reward of `after` less that of `after_sft`, paired by task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grpo_gain: Option<Estimate>,
    /// What `before` was with the rewards that the run began with, if they have changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_original: Option<Evaluation>,
    /// The steps that came before `before`. Above 0 in a branch.
    pub before_step: u64,
    /// Every evaluation after the first.
    pub during: Vec<HeldOutReward>,
    /// The best of those since the rewards last changed. Its checkpoint is kept.
    pub best: Option<HeldOutReward>,
    /// The best before the rewards last changed. Its checkpoint is kept too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_best: Option<HeldOutReward>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    best_parts: Option<RewardParts>,
}

/// The sampled reward of one evaluation.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct HeldOutReward {
    pub step: u64,
    pub reward: Option<f64>,
    pub reward_interval: Option<[f64; 2]>,
}

impl Summary {
    /// False while the run goes on, and after it was stopped.
    pub fn is_finished(&self) -> bool {
        self.status == RunStatus::Finished
    }

    pub(crate) fn new(model: String) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            status: RunStatus::Running,
            error: None,
            upload_error: None,
            run_id: format!("{:016x}", RandomState::new().hash_one(())),
            model,
            branched_from: None,
            steps: 0,
            sft: None,
            seconds: 0.0,
            reward: TrainingReward::default(),
            failures: BTreeMap::new(),
            dropped_groups: 0,
            score_ranges: SeenScores::default(),
            eval: BeforeAndAfter::default(),
            warnings: Vec::new(),
        }
    }

    pub(crate) fn count_step(&mut self, report: &StepReport, last_rewards: &mut Vec<f64>) {
        self.steps = report.step;
        if report.is_supervised {
            let sft = self.sft.get_or_insert_default();
            sft.steps = report.step;
            sft.last_loss = Some(report.metrics["loss"]).filter(|loss| loss.is_finite());
            sft.first_loss = sft.first_loss.or(sft.last_loss);
            return;
        }
        self.dropped_groups += report.metrics["dropped_groups"] as u64;
        let outcomes = report.samples.iter().flat_map(|sample| &sample.outcomes);
        for (plugin, _) in outcomes.filter(|(_, outcome)| outcome.failure().is_some()) {
            *self.failures.entry(plugin.clone()).or_default() += 1;
        }
        let reward = report.metrics["reward"];
        let TrainingReward { first, best, .. } = self.reward;
        if reward.is_finite() {
            push_within(last_rewards, reward, LAST_STEPS);
            self.reward = TrainingReward {
                first: first.or(Some(reward)),
                best: Some(best.map_or(reward, |best| best.max(reward))),
                last_ten: Some(last_rewards.iter().sum::<f64>() / last_rewards.len() as f64),
            };
        }
    }

    /// Returns whether it is the best so far.
    pub(crate) fn count_evaluation(
        &mut self,
        Evaluation { sampled, .. }: &Evaluation,
        parts: Option<RewardParts>,
        accounting: &Accounting,
    ) -> bool {
        let point =
            HeldOutReward { step: self.steps, reward: sampled.reward, reward_interval: sampled.reward_interval };
        self.eval.during.retain(|earlier| earlier.step != point.step);
        self.eval.during.push(point);
        // Format 1 has no parts, and left failed calls out of its means.
        if self.eval.best_parts.is_none() && !self.failures.is_empty() {
            self.retire_best();
        }
        let rank = |parts: &Option<RewardParts>| parts.as_ref().map(|parts| parts.rank(accounting));
        let best_rank = |best: HeldOutReward| rank(&self.eval.best_parts).or(best.reward.map(|reward| (reward, 0.0)));
        let is_best = rank(&parts) > self.eval.best.and_then(best_rank);
        if is_best {
            self.eval.best_parts = parts;
            self.eval.best = Some(point);
        }
        is_best
    }

    /// For when later evaluations cannot be compared with it.
    pub(crate) fn retire_best(&mut self) {
        self.eval.earlier_best = self.eval.best.take().or(self.eval.earlier_best);
    }

    /// Those whose checkpoints are never pruned: the best, and the warm start, which is the KL term's reference.
    pub(crate) fn kept_steps(&self) -> Vec<u64> {
        let best = self.eval.best.iter().chain(&self.eval.earlier_best).map(|best| best.step);
        best.chain(self.sft.as_ref().map(|sft| sft.max_steps)).collect()
    }

    pub(crate) fn sft_steps(&self) -> u64 {
        self.sft.as_ref().map_or(0, |sft| sft.steps)
    }

    /// Returns whether that changed anything.
    pub(crate) fn count_upload(&mut self, outcome: &crate::Result<()>) -> bool {
        let error = outcome.as_ref().err().map(ToString::to_string);
        std::mem::replace(&mut self.upload_error, error) != self.upload_error
    }

    pub(crate) fn count_warnings(&mut self, warnings: Vec<String>) {
        for warning in warnings {
            push_within(&mut self.warnings, warning, KEPT_WARNINGS);
        }
    }

    /// For a run that begins, or goes on towards its last step.
    pub(crate) fn restart(&mut self, model: String, training: &TrainingSettings) {
        self.status = RunStatus::Running;
        self.error = None;
        self.model = model;
        if training.sft_steps > 0 {
            self.sft.get_or_insert_default().max_steps = training.sft_steps;
        }
        if self.steps < training.sft_steps {
            self.eval.after_sft = None;
        }
        if self.steps < training.last_step() {
            self.eval.after = None;
            self.eval.grpo_gain = None;
        }
    }

    pub(crate) fn write(&self, run: &Path) -> Result<()> {
        let durability = if self.status == RunStatus::Running { Durability::Cached } else { Durability::Synced };
        write_file(&run.join(SUMMARY), format!("{:#}\n", serde_json::json!(self)).as_bytes(), durability)
    }
}

fn push_within<T>(latest: &mut Vec<T>, item: T, most: usize) {
    latest.push(item);
    latest.drain(..latest.len().saturating_sub(most));
}
