//! How the policy does on the held-out tasks.

use std::collections::BTreeMap;

use rollout_policy::SamplingParams;
use serde::{Deserialize, Serialize};

use super::accounting::{Accounting, MetricFloors, RewardParts};
use super::collect::{Plan, Scoring};
use super::draws::Purpose;
use super::episode::{Group, Problem, outcomes_of};
use super::failures::stop_if_asked;
use super::judge::Judge;
use super::passing::Passing;
use super::samples::{self, Sample};
use super::trainer::Trainer;
use crate::Result;
use crate::config::Settings;
use crate::scoring::{ScoreRange, total_reward};
use crate::statistics::{Estimate, Spread};

/// The results of one evaluation.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// With the evaluation's sampling settings, which are the training's unless set.
    #[serde(flatten)]
    pub sampled: Scores,
    /// With the likeliest token each time, if `eval_greedy` is set.
    pub greedy: Option<Scores>,
}

impl Evaluation {
    /// A warning, if `eval_pass_metric` names a metric that no plugin gave.
    pub(super) fn missing_pass_metric(&self, settings: &Settings) -> Option<String> {
        let metrics = &self.sampled.metrics;
        let name = settings.eval_pass_metric.as_ref().filter(|name| !metrics.contains_key(*name))?;
        Some(format!("`eval_pass_metric` is {name:?}, but the plugins gave only {:?}", metrics.keys()))
    }
}

/// Means over the held-out tasks.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// A failed call counts as its plugin's worst score. `None` if every task was dropped, or no plugin applied.
    pub reward: Option<f64>,
    /// The reward's 95% interval.
    pub reward_interval: Option<[f64; 2]>,
    /// Each plugin's metrics, as `PLUGIN/METRIC`.
    pub metrics: BTreeMap<String, Estimate>,
    /// The reward on the tasks of each level. Tasks need not have one.
    #[serde(default)]
    pub levels: BTreeMap<String, Estimate>,
    /// The chance that one of K completions passes, by K: the powers of two, and the number that was sampled.
    /// Empty unless it is known what passes.
    #[serde(default)]
    pub pass_at_k: BTreeMap<String, Estimate>,
    pub tasks: usize,
    /// Those of them that are in no mean, because they were dropped or no plugin applied.
    #[serde(default)]
    pub left_out: usize,
    /// Completions with no reward of their own, because a plugin failed on them or none applied.
    pub unscored: usize,
}

/// The completions behind an [`Evaluation`].
#[derive(Clone, Debug)]
pub(crate) struct EvaluationSamples {
    pub sampled: Vec<Sample>,
    pub greedy: Vec<Sample>,
}

/// The groups of one evaluation.
pub(super) struct Attempts {
    pub sampled: Vec<Group>,
    pub greedy: Option<Vec<Group>>,
}

impl Attempts {
    pub fn rescore(&mut self, judge: &Judge) {
        judge.rescore(&mut self.sampled);
        self.greedy.iter_mut().for_each(|groups| judge.rescore_among(groups, &self.sampled));
    }

    pub fn reward_parts(&self, accounting: &Accounting) -> Option<RewardParts> {
        RewardParts::of(self.sampled.iter().map(|group| group.outcomes.as_slice()), accounting)
    }

    pub fn unknown_ranges(&self, trainer: &Trainer) -> Vec<String> {
        Accounting::new(&trainer.judge.rewards(), &trainer.seen_scores).unknown_ranges(outcomes_of(&self.sampled))
    }

    pub fn measure(&self, trainer: &Trainer) -> Result<(Evaluation, EvaluationSamples)> {
        let rewards = &trainer.judge.rewards();
        let accounting = Accounting::new(rewards, &trainer.seen_scores);
        let measure = |groups: &Vec<Group>| -> Result<_> {
            stop_if_asked(groups, rewards)?;
            Ok((Scores::of(groups, &accounting, &trainer.settings), samples::of_groups(groups, None, rewards)))
        };
        let (sampled, sampled_samples) = measure(&self.sampled)?;
        let (greedy, greedy_samples) = self.greedy.as_ref().map(measure).transpose()?.unzip();
        let samples = EvaluationSamples { sampled: sampled_samples, greedy: greedy_samples.unwrap_or_default() };
        Ok((Evaluation { sampled, greedy }, samples))
    }
}

impl Trainer {
    /// The draws do not depend on the step, so two evaluations differ only by what was learnt.
    pub(super) fn attempt(&mut self, problems: &[Problem]) -> Result<Attempts> {
        let settings = &self.settings;
        let sampling = SamplingParams {
            temperature: settings.eval_temperature.unwrap_or(settings.temperature) as f32,
            top_p: settings.eval_top_p.unwrap_or(settings.top_p) as f32,
            top_k: settings.eval_top_k.unwrap_or(settings.top_k),
            min_p: settings.eval_min_p.unwrap_or(settings.min_p) as f32,
        };
        let is_groupwise = self.judge.is_groupwise();
        let group_size = match settings.num_generations_eval {
            1 if is_groupwise => settings.num_generations,
            size => size,
        };
        let plan = Plan { sampling, group_size, purpose: Purpose::Evaluation, step: 0, scoring: Scoring::AsItEnds };
        let greedy_plan = Plan {
            sampling: SamplingParams { temperature: 0.0, ..sampling },
            group_size: 1,
            scoring: if is_groupwise { Scoring::Deferred } else { Scoring::AsItEnds },
            ..plan
        };

        let mut attempts = Attempts { sampled: self.collect(problems, &plan)?.groups, greedy: None };
        if self.settings.eval_greedy {
            let mut greedy = self.collect(problems, &greedy_plan)?.groups;
            if is_groupwise {
                self.judge.rescore_among(&mut greedy, &attempts.sampled);
            }
            attempts.greedy = Some(greedy);
        }
        self.note_scores(&attempts);
        Ok(attempts)
    }

    /// Adds to the scores that are known, by which failed calls are counted.
    pub(super) fn note_scores(&mut self, attempts: &Attempts) {
        let rewards = self.judge.rewards();
        for groups in [&attempts.sampled].into_iter().chain(&attempts.greedy) {
            self.seen_scores.add(outcomes_of(groups), &rewards);
        }
    }
}

impl Scores {
    /// A task's completions are not independent, so each task counts once, with their mean.
    pub(super) fn of(groups: &[Group], accounting: &Accounting, settings: &Settings) -> Self {
        let rewards = accounting.rewards;
        let floors = MetricFloors::among(outcomes_of(groups));
        let mut task_rewards = Vec::new();
        let mut task_metrics: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        let mut levels: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        for Group { task, outcomes, .. } in groups.iter().filter(|group| !accounting.drops(&group.outcomes)) {
            if let Some(spread) = Spread::of(outcomes.iter().filter_map(|outcomes| accounting.reward(outcomes))) {
                task_rewards.push(spread.mean);
                if let Some(level) = &task.level {
                    levels.entry(level.clone()).or_default().push(spread.mean);
                }
            }
            for (name, mean) in accounting.metrics(outcomes, &floors) {
                task_metrics.entry(name).or_default().push(mean);
            }
        }

        // From this evaluation alone, so that `engine eval` gives the intervals that a run gave.
        let own = Accounting::within(outcomes_of(groups), rewards);
        let rewarded = outcomes_of(groups).filter(|outcomes| own.reward(outcomes).is_some());
        let range = rewarded.map(|outcomes| own.reward_range(outcomes)).reduce(ScoreRange::join);
        let range = range.unwrap_or(ScoreRange::UNIT);
        let reward = Estimate::of(&task_rewards, range);
        Self {
            reward: reward.map(|estimate| estimate.mean),
            reward_interval: reward.and_then(|estimate| estimate.interval),
            metrics: estimates(task_metrics, |means| {
                ScoreRange::around(ScoreRange { low: means.min, high: means.max })
            }),
            levels: estimates(levels, |_| range),
            pass_at_k: Passing::of(groups, accounting, settings).map(|it| it.at_k(groups)).unwrap_or_default(),
            tasks: groups.len(),
            left_out: groups.len() - task_rewards.len(),
            unscored: outcomes_of(groups).filter(|outcomes| total_reward(outcomes, &rewards.weights).is_none()).count(),
        }
    }
}

fn estimates(means: BTreeMap<String, Vec<f64>>, range: impl Fn(Spread) -> ScoreRange) -> BTreeMap<String, Estimate> {
    let estimate = |means: Vec<f64>| Estimate::of(&means, range(Spread::of(means.iter().copied())?));
    means.into_iter().filter_map(|(name, means)| Some((name, estimate(means)?))).collect()
}
