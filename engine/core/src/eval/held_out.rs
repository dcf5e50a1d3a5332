//! How the policy does on the held-out tasks.

use std::iter::from_fn;

use rollout_policy::{Policy, SamplingParams};

use super::scores::mean_scores;
use crate::Result;
use crate::config::{EvalSettings, Settings};
use crate::events::{Evaluation, EvaluationSamples, Scores};
use crate::reward::accounting::{Accounting, RewardParts};
use crate::reward::samples::samples_of;
use crate::reward::set::RewardSet;
use crate::rng::Purpose;
use crate::rollout::worker::{GroupRequest, RolloutPlan, RolloutWorker};
use crate::types::{Group, Task, TokenizedPrompt, outcomes_of};

/// The held-out tasks, and how they are sampled.
pub(crate) struct HeldOutEvaluator {
    requests: Vec<GroupRequest>,
    settings: EvalSettings,
    sampling: SamplingParams,
    /// The size of a group in training, which a groupwise reward falls back on.
    num_generations: usize,
}

/// The scored groups of one evaluation.
#[derive(Clone)]
pub(crate) struct EvalGroups {
    pub sampled: Vec<Group>,
    pub greedy: Option<Vec<Group>>,
}

impl HeldOutEvaluator {
    pub fn new(held_out: Vec<TokenizedPrompt>, settings: &Settings) -> Self {
        Self {
            requests: GroupRequest::for_prompts(held_out),
            settings: settings.eval.clone(),
            sampling: settings.eval.sampling(&settings.sampling).params(),
            num_generations: settings.training.num_generations,
        }
    }

    pub fn tasks(&self) -> impl ExactSizeIterator<Item = &Task> {
        self.requests.iter().map(|request| &*request.prompt.task)
    }

    /// The draws do not depend on the step, so two evaluations differ only by what was learnt.
    pub fn collect(&self, worker: &mut RolloutWorker, policy: &mut Policy) -> Result<EvalGroups> {
        let is_groupwise = worker.rewards.plugins().is_groupwise();
        let group_size = match self.settings.num_generations_eval {
            1 if is_groupwise => self.num_generations,
            size => size,
        };
        let plan = RolloutPlan { sampling: self.sampling, ..worker.plan(Purpose::Evaluation, 0, group_size) };
        let mut groups = if self.settings.eval_greedy {
            // Side by side in one batch, so that the two share their prompt, and their rows while they agree.
            let both = |request: &GroupRequest| [request.clone(), request.greedy()];
            let requests = Vec::from_iter(self.requests.iter().flat_map(both));
            let mut all = worker.collect(policy, &requests, &plan)?.groups.into_iter();
            let (sampled, greedy) = from_fn(|| all.next().zip(all.next())).unzip();
            EvalGroups { sampled, greedy: Some(greedy) }
        } else {
            EvalGroups { sampled: worker.collect(policy, &self.requests, &plan)?.groups, greedy: None }
        };
        if let Some(greedy) = groups.greedy.as_mut().filter(|_| is_groupwise) {
            // A groupwise reward compares the greedy reply with the sampled ones.
            worker.rewards.rescore_among(greedy, &groups.sampled);
        }
        groups.record_scores(&mut worker.rewards);
        Ok(groups)
    }

    pub fn measure(&self, groups: &EvalGroups, rewards: &RewardSet) -> Result<Evaluation> {
        let measure = |groups: &Vec<Group>| -> Result<Scores> {
            rewards.stop_on_failure(groups)?;
            Ok(mean_scores(groups, &rewards.accounting(), &self.settings))
        };
        Ok(Evaluation { sampled: measure(&groups.sampled)?, greedy: groups.greedy.as_ref().map(measure).transpose()? })
    }

    /// A warning, if `eval_pass_metric` names a metric that no plugin gave.
    pub fn missing_pass_metric(&self, results: &Evaluation) -> Option<String> {
        let metrics = &results.sampled.metrics;
        let name = self.settings.eval_pass_metric.as_ref().filter(|name| !metrics.contains_key(*name))?;
        Some(format!("`eval_pass_metric` is {name:?}, but the plugins gave only {:?}", metrics.keys()))
    }
}

impl EvalGroups {
    pub fn rescore(&mut self, rewards: &RewardSet) {
        rewards.rescore(&mut self.sampled);
        if let Some(greedy) = &mut self.greedy {
            rewards.rescore_among(greedy, &self.sampled);
        }
    }

    pub fn record_scores(&self, rewards: &mut RewardSet) {
        rewards.record_scores(&self.sampled);
        rewards.record_scores(self.greedy.as_deref().unwrap_or_default());
    }

    pub fn samples(&self, rewards: &RewardSet) -> EvaluationSamples {
        EvaluationSamples {
            sampled: samples_of(&self.sampled, None, rewards.specs()),
            greedy: samples_of(self.greedy.as_deref().unwrap_or_default(), None, rewards.specs()),
        }
    }

    pub fn reward_parts(&self, accounting: &Accounting) -> Option<RewardParts> {
        RewardParts::of(self.sampled.iter().map(|group| group.outcomes.as_slice()), accounting)
    }

    pub fn unknown_ranges(&self, rewards: &RewardSet) -> Vec<String> {
        rewards.accounting().unknown_ranges(outcomes_of(&self.sampled))
    }
}
