//! Which completions pass, where that is known, and pass@k.

use std::collections::BTreeMap;

use super::accounting::Accounting;
use super::spec::total_reward;
use crate::config::EvalSettings;
use crate::stats::{Estimate, Spread, pass_at_k};
use crate::types::{Group, Outcome, ScoreRange, applies};

/// A weighted sum may fall this short of what it is meant to be.
const ROUNDING: f64 = 1e-9;
const CORRECT: &str = "correct";

pub(crate) struct Passing<'a> {
    rule: Rule<'a>,
    accounting: &'a Accounting<'a>,
}

enum Rule<'a> {
    /// Each of these plugins that applies gives at least `threshold` for the metric.
    Metric {
        plugins: Vec<usize>,
        name: &'a str,
        threshold: f64,
    },
    RewardFrom(f64),
    /// The reward is the greatest that the declared ranges allow.
    FullMarks,
}

impl<'a> Passing<'a> {
    /// `None` if neither the settings nor the plugins say what passes.
    pub fn of(groups: &[Group], accounting: &'a Accounting, settings: &'a EvalSettings) -> Option<Self> {
        let rewards = accounting.rewards;
        let all = 0..rewards.len();
        let gives = |plugin: usize, name: &str| {
            groups.iter().flat_map(|group| &group.outcomes).any(|outcomes| metric(&outcomes[plugin], name).is_some())
        };
        let graders = all.clone().filter(|&plugin| rewards[plugin].weight >= 0.0 && gives(plugin, CORRECT));
        let graders = Vec::from_iter(graders);
        let has_range = |plugin: usize| rewards[plugin].weight == 0.0 || rewards[plugin].range.is_some();
        let rule = match (&settings.eval_pass_metric, settings.eval_pass_threshold) {
            (Some(path), threshold) => {
                let name_in = |plugin: usize| path.strip_prefix(&rewards[plugin].name)?.strip_prefix('/');
                let (plugin, name) = all.clone().find_map(|plugin| Some((plugin, name_in(plugin)?)))?;
                let threshold = threshold.unwrap_or(1.0);
                gives(plugin, name).then_some(Rule::Metric { plugins: vec![plugin], name, threshold })?
            }
            (None, Some(threshold)) => Rule::RewardFrom(threshold),
            _ if !graders.is_empty() => Rule::Metric { plugins: graders, name: CORRECT, threshold: 1.0 },
            _ if all.clone().all(has_range) => Rule::FullMarks,
            _ => return None,
        };
        Some(Self { rule, accounting })
    }

    pub fn at_k(&self, groups: &[Group]) -> BTreeMap<String, Estimate> {
        let tries = groups.first().map_or(0, |group| group.outcomes.len());
        let passes: Vec<usize> = groups.iter().filter_map(|group| self.count(&group.outcomes)).collect();
        let estimate = |k: usize| {
            let chances: Vec<f64> = passes.iter().map(|&passes| pass_at_k(tries, passes, k)).collect();
            Some((k.to_string(), Estimate::of(&chances, ScoreRange::UNIT)?))
        };
        (1..=tries).filter(|&k| k.is_power_of_two() || k == tries).filter_map(estimate).collect()
    }

    /// The share of completions that pass.
    pub fn rate(&self, groups: &[Group]) -> Option<f64> {
        let share = |group: &Group| Some(self.count(&group.outcomes)? as f64 / group.outcomes.len() as f64);
        Spread::of(groups.iter().filter_map(share)).map(|spread| spread.mean)
    }

    /// `None` if the group says nothing of the model.
    fn count(&self, group: &[Vec<Outcome>]) -> Option<usize> {
        let passed: Vec<bool> = group.iter().filter_map(|outcomes| self.passes(outcomes)).collect();
        (!passed.is_empty() && !self.accounting.drops(group)).then(|| passed.iter().filter(|it| **it).count())
    }

    /// `None` if no plugin that decides applies. A failed call does not pass.
    fn passes(&self, outcomes: &[Outcome]) -> Option<bool> {
        let threshold = match &self.rule {
            Rule::Metric { plugins, name, threshold } => {
                let deciding = plugins.iter().map(|&plugin| &outcomes[plugin]);
                let deciding = deciding.filter(|outcome| applies(outcome) || metric(outcome, name).is_some());
                let reaches = |outcome| metric(outcome, name).is_some_and(|value| value >= threshold - ROUNDING);
                return deciding.map(reaches).reduce(|all, this| all && this);
            }
            Rule::RewardFrom(threshold) => *threshold,
            Rule::FullMarks => self.accounting.reward_range(outcomes).high,
        };
        let reward = total_reward(outcomes, self.accounting.rewards);
        outcomes.iter().any(applies).then(|| reward.is_some_and(|reward| reward >= threshold - ROUNDING))
    }
}

fn metric(outcome: &Outcome, name: &str) -> Option<f64> {
    outcome.score()?.metrics.iter().find(|(own, _)| own == name).map(|(_, value)| *value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reward::spec::RewardSpec;
    use crate::types::{Failure, FailureKind, Score};

    #[test]
    fn a_failure_is_a_miss_and_a_broken_or_unjudged_task_is_left_out() {
        let mut rewards = RewardSpec::weighted(&[2.0, -1.0]);
        rewards.iter_mut().for_each(|spec| spec.range = Some(ScoreRange::UNIT));
        let accounting = Accounting::within([], &rewards);
        let settings = EvalSettings::default();
        let count = |group: &[_]| Passing::of(&[], &accounting, &settings).unwrap().count(group);
        let scored = |values: [f64; 2]| values.map(|value| Outcome::new(Ok(Score::new(value)))).to_vec();
        let failed = |kind| vec![Outcome::new(Err(Failure::new(kind, "failed"))); 2];
        assert_eq!(count(&[scored([1.0, 0.0]), scored([1.0, 0.5]), failed(FailureKind::Timeout)]), Some(1));
        assert_eq!(count(&[failed(FailureKind::Timeout)]), Some(0));
        assert_eq!(count(&[scored([1.0, 0.0]), failed(FailureKind::Task)]), None);
        assert_eq!(count(&[vec![Outcome::new(Ok(Score::not_applicable())); 2]]), None);
    }
}
