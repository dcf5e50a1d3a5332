//! What a failed call is worth: the one rule behind advantages, means, evaluations and the choice of checkpoint.
//!
//! A failure that a completion may have caused counts as the worst score that its plugin is known to give. One that no
//! completion can cause, a broken task or an outage, drops its group.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::spec::{RewardSpec, dropping_failure};
use crate::config::OnFailure;
use crate::stats::Spread;
use crate::types::{Failure, Outcome, ScoreRange, applies, is_completions_fault};

/// How far a failed completion is put below the others, as a share of the spread of their rewards.
const MARGIN: f64 = 0.1;

/// One outcome for each plugin.
type Outcomes = Vec<Outcome>;

/// The least and the greatest score that each plugin has given.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct SeenScores(BTreeMap<String, ScoreRange>);

impl SeenScores {
    pub fn add<'a>(&mut self, completions: impl IntoIterator<Item = &'a Outcomes>, rewards: &[RewardSpec]) {
        for (name, outcome) in
            completions.into_iter().flat_map(|outcomes| rewards.iter().map(|spec| &spec.name).zip(outcomes))
        {
            let Some(score) = outcome.value().map(ScoreRange::of) else { continue };
            match self.0.get_mut(name) {
                Some(seen) => *seen = seen.join(score),
                None => drop(self.0.insert(name.clone(), score)),
            }
        }
    }

    /// A changed plugin may score on another scale.
    pub fn forget(&mut self, plugin: &str) {
        self.0.retain(|name, _| name.strip_suffix(".return").unwrap_or(name) != plugin);
    }
}

/// Turns outcomes into numbers.
pub(crate) struct Accounting<'a> {
    pub rewards: &'a [RewardSpec],
    /// For each plugin, the scores that it is known to give.
    ranges: Vec<ScoreRange>,
}

impl<'a> Accounting<'a> {
    pub fn new(rewards: &'a [RewardSpec], seen: &SeenScores) -> Self {
        let range = |spec: &RewardSpec| match (spec.range, seen.0.get(&spec.name)) {
            (Some(declared), Some(&seen)) => declared.join(seen),
            (Some(declared), None) => declared,
            // It may be giving its best scores and failing in place of its worst, so a failure must not tie with them.
            (None, Some(&seen)) if seen.high < 0.0 => ScoreRange { low: 2.0 * seen.low, high: 0.0 },
            (None, Some(&seen)) => ScoreRange::around(seen),
            (None, None) => ScoreRange::UNIT,
        };
        Self { rewards, ranges: rewards.iter().map(range).collect() }
    }

    /// Knows of no scores but these.
    pub fn within<'b>(completions: impl IntoIterator<Item = &'b Outcomes>, rewards: &'a [RewardSpec]) -> Self {
        let mut seen = SeenScores::default();
        seen.add(completions, rewards);
        Self::new(rewards, &seen)
    }

    /// Whether a broken task or an outage keeps the group out of advantages and means.
    pub fn drops(&self, group: &[Outcomes]) -> bool {
        dropping_failure(group, self.rewards).is_some()
    }

    /// What a failed call of this plugin counts as, before the weight.
    pub fn failure_score(&self, plugin: usize) -> f64 {
        match self.rewards[plugin].on_failure {
            OnFailure::Value(score) => score,
            _ if self.rewards[plugin].weight < 0.0 => self.ranges[plugin].high,
            _ => self.ranges[plugin].low,
        }
    }

    /// Before the weight. `None` if the plugin does not apply, or if the call says nothing of the completion.
    pub fn score(&self, plugin: usize, outcome: &Outcome) -> Option<f64> {
        match &outcome.result {
            Ok(score) => score.value,
            Err(failure) => is_completions_fault(failure).then(|| self.failure_score(plugin)),
        }
    }

    /// The weighted sum. `None` if no plugin applies.
    pub fn reward(&self, outcomes: &[Outcome]) -> Option<f64> {
        let weighted = |(plugin, outcome)| Some(self.score(plugin, outcome)? * self.rewards[plugin].weight);
        outcomes.iter().enumerate().filter_map(weighted).reduce(|sum, term| sum + term).filter(|sum| sum.is_finite())
    }

    /// The rewards that the plugins which apply to this completion can add up to.
    pub fn reward_range(&self, outcomes: &[Outcome]) -> ScoreRange {
        let applying = outcomes.iter().enumerate().filter(|&(plugin, outcome)| self.score(plugin, outcome).is_some());
        let weighted = applying.map(|(plugin, _)| self.ranges[plugin].times(self.rewards[plugin].weight));
        weighted.fold(ScoreRange::of(0.0), ScoreRange::plus)
    }

    /// The mean of each metric of these completions, as `PLUGIN/METRIC`. A failed call has its plugin's `floors`.
    pub fn metrics<'b>(
        &self,
        completions: impl IntoIterator<Item = &'b Outcomes>,
        floors: &'b MetricFloors,
    ) -> BTreeMap<String, f64> {
        let mut values: BTreeMap<(usize, &str), Vec<f64>> = BTreeMap::new();
        for (plugin, outcome) in completions.into_iter().flat_map(|outcomes| outcomes.iter().enumerate()) {
            for (metric, value) in outcome.score().into_iter().flat_map(|score| &score.metrics) {
                values.entry((plugin, metric)).or_default().push(*value);
            }
            let Some(failure) = outcome.failure().filter(|failure| is_completions_fault(failure)) else { continue };
            let all_failed = || floors.names(plugin).map(|metric| (metric, None)).collect();
            for (metric, value) in failure.partial_metrics().unwrap_or_else(all_failed) {
                values.entry((plugin, metric)).or_default().push(value.unwrap_or_else(|| floors.get(plugin, metric)));
            }
        }
        let mean = |((plugin, metric), values): ((usize, &str), Vec<f64>)| {
            Some((format!("{}/{metric}", self.rewards[plugin].name), Spread::of(values)?.mean))
        };
        values.into_iter().filter_map(mean).collect()
    }

    /// A group's scores for its advantages, as `[completion][plugin]`. A completion that is left out has none.
    pub fn scores_for_advantages(&self, group: &[Outcomes]) -> Vec<Vec<Option<f64>>> {
        let is_dropped = self.drops(group);
        let scores = |outcomes: &Outcomes| {
            let is_left_out = is_dropped || self.failures(outcomes, OnFailure::Skip).next().is_some();
            let counts = |plugin: usize| !is_left_out && self.rewards[plugin].weight != 0.0;
            let calls = outcomes.iter().enumerate();
            calls.map(|(plugin, outcome)| self.score_with_parts(plugin, outcome).filter(|_| counts(plugin))).collect()
        };
        group.iter().map(scores).collect()
    }

    /// Adds partial credit: a reward of several parts may have failed in only some.
    fn score_with_parts(&self, plugin: usize, outcome: &Outcome) -> Option<f64> {
        let failure = outcome.failure().filter(|_| self.rewards[plugin].on_failure == OnFailure::Worst);
        Some(self.score(plugin, outcome)? + failure.and_then(Failure::partial_value).unwrap_or(0.0))
    }

    /// A warning for each plugin whose failures here count as a score that depends on what else it has scored.
    pub fn unknown_ranges<'b>(&self, completions: impl Iterator<Item = &'b Outcomes> + Clone) -> Vec<String> {
        let rewards = self.rewards;
        let has_failed =
            |plugin| completions.clone().any(|it| self.failures(it, OnFailure::Worst).any(|p| p == plugin));
        let is_guessed =
            |plugin: usize| rewards[plugin].range.is_none() && ![0.0, 1.0].contains(&self.failure_score(plugin));
        let warning = |plugin: usize| {
            format!(
                "the failed calls of `{}` count as {:.3}, from its scores so far. For figures that compare between \
                 commands, set {}.range",
                rewards[plugin].name,
                self.failure_score(plugin),
                rewards[plugin].table.as_deref().unwrap_or("openenv")
            )
        };
        (0..rewards.len()).filter(|&plugin| is_guessed(plugin) && has_failed(plugin)).map(warning).collect()
    }

    /// Lowers the rewards of a group's failed completions, where they are not yet below all that had fewer failures.
    /// Otherwise a failure could tie with the worst score, or be made up for by another plugin.
    pub fn rank_failures_last(&self, group: &[Outcomes], rewards: &mut [Option<f64>]) {
        let failures = Vec::from_iter(group.iter().map(|outcomes| self.failures(outcomes, OnFailure::Worst).count()));
        for count in BTreeSet::from_iter(failures.iter().copied()) {
            let spread_of = |is_wanted: &dyn Fn(usize) -> bool| {
                let wanted = rewards.iter().zip(&failures).filter(|(_, failures)| is_wanted(**failures));
                Spread::of(wanted.filter_map(|(reward, _)| *reward))
            };
            let Some(better) = spread_of(&|failures| failures < count) else { continue };
            let Some(own) = spread_of(&|failures| failures == count) else { continue };
            if own.max < better.min {
                continue;
            }
            let heaviest = self.rewards.iter().fold(0.0, |most, spec| spec.weight.abs().max(most));
            let scale = if better.max > better.min { better.max - better.min } else { heaviest };
            let ceiling = (better.min - MARGIN * scale).next_down();
            for (reward, _) in rewards.iter_mut().zip(&failures).filter(|(_, failures)| **failures == count) {
                *reward = reward.map(|reward| ceiling - (own.max - reward));
            }
        }
    }

    /// A group's rewards for a trainer that takes plain numbers. `None` only where no plugin applies.
    ///
    /// Such a trainer cannot leave a completion out, and may be sending only a part of the group. So a failure ranks
    /// below all that the plugins are known to give, and not just below its neighbours.
    pub fn plain_rewards(&self, group: &[Outcomes]) -> Vec<Option<f64>> {
        let counts = |plugin: &usize| group.iter().any(|outcomes| applies(&outcomes[*plugin]));
        let weighted = |plugin: usize| self.ranges[plugin].times(self.rewards[plugin].weight);
        let range = (0..self.rewards.len()).filter(counts).map(weighted).fold(ScoreRange::of(0.0), ScoreRange::plus);
        let spread = if range.high > range.low { range.high - range.low } else { 1.0 };
        let bottom = range.low - MARGIN * spread;
        if self.drops(group) {
            return vec![Some(bottom); group.len()];
        }
        let has_failed = |outcomes: &Outcomes, policy| self.failures(outcomes, policy).next().is_some();
        let total = |outcomes: &Outcomes| {
            let term = |(plugin, outcome)| Some(self.score_with_parts(plugin, outcome)? * self.rewards[plugin].weight);
            let total = outcomes.iter().enumerate().filter_map(term).reduce(|sum, term| sum + term)?;
            Some(if total.is_finite() && !has_failed(outcomes, OnFailure::Stop) { total } else { bottom })
        };
        let is_skipped = |outcomes: &Outcomes| has_failed(outcomes, OnFailure::Skip);
        let mut rewards = Vec::from_iter(group.iter().map(|it| total(it).filter(|_| !is_skipped(it))));

        // Two completions without failures stand for the ends of the range.
        let with_ends = [group, &[Outcomes::new(), Outcomes::new()]].concat();
        rewards.extend([Some(range.low), Some(range.high)]);
        self.rank_failures_last(&with_ends, &mut rewards);
        rewards.truncate(group.len());

        // The group's mean has an advantage of 0.
        let mean = Spread::of(rewards.iter().flatten().copied()).map_or(bottom, |spread| spread.mean);
        group.iter().zip(rewards).map(|(it, reward)| if is_skipped(it) { Some(mean) } else { reward }).collect()
    }

    /// The plugins with this policy, and with a say in the reward, that failed.
    fn failures(&self, outcomes: &[Outcome], policy: OnFailure) -> impl Iterator<Item = usize> {
        let rewards = self.rewards;
        (0..outcomes.len()).filter(move |&plugin| {
            outcomes[plugin].failure().is_some()
                && rewards[plugin].on_failure == policy
                && rewards[plugin].weight != 0.0
        })
    }
}

/// By plugin, what a failed call has for each metric: 0, or the metric's least value if that is lower.
pub(crate) struct MetricFloors(BTreeMap<usize, BTreeMap<String, f64>>);

impl MetricFloors {
    pub fn among<'a>(completions: impl IntoIterator<Item = &'a Outcomes>) -> Self {
        let mut floors: BTreeMap<usize, BTreeMap<String, f64>> = BTreeMap::new();
        for (plugin, outcome) in completions.into_iter().flat_map(|outcomes| outcomes.iter().enumerate()) {
            for (metric, value) in outcome.score().into_iter().flat_map(|score| &score.metrics) {
                let floor = floors.entry(plugin).or_default().entry(metric.clone()).or_default();
                *floor = floor.min(*value);
            }
        }
        Self(floors)
    }

    fn names(&self, plugin: usize) -> impl Iterator<Item = &str> {
        self.0.get(&plugin).into_iter().flat_map(BTreeMap::keys).map(String::as_str)
    }

    fn get(&self, plugin: usize, metric: &str) -> f64 {
        self.0.get(&plugin).and_then(|floors| floors.get(metric)).copied().unwrap_or(0.0)
    }
}

/// An evaluation's mean reward with its failures kept apart, so that it can be compared with a later one, when worse
/// scores may be known. A dropped group counts as failed here, or an outage could make a checkpoint the best.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct RewardParts {
    /// What the calls that gave a score add to the mean.
    scored: f64,
    /// The share of completions on which each plugin failed.
    failed: BTreeMap<String, f64>,
}

impl RewardParts {
    /// `None` if no group has a reward.
    pub fn of<'a>(groups: impl IntoIterator<Item = &'a [Outcomes]>, accounting: &Accounting) -> Option<Self> {
        let rewards = accounting.rewards;
        let mut sums = Self::default();
        let mut tasks = 0.0;
        let mut has_reward = false;
        for group in groups {
            let is_dropped = accounting.drops(group);
            let counted = Vec::from_iter(group.iter().filter(|it| is_dropped || accounting.reward(it).is_some()));
            let share = 1.0 / counted.len() as f64;
            tasks += f64::from(!counted.is_empty());
            has_reward |= !is_dropped && !counted.is_empty();
            for (plugin, outcome) in counted.iter().flat_map(|outcomes| outcomes.iter().enumerate()) {
                match outcome.value() {
                    Some(score) if !is_dropped => sums.scored += share * rewards[plugin].weight * score,
                    None if outcome.failure().is_none() => {}
                    _ => *sums.failed.entry(rewards[plugin].name.clone()).or_default() += share,
                }
            }
        }
        sums.failed.values_mut().for_each(|share| *share /= tasks);
        has_reward.then_some(Self { scored: sums.scored / tasks, ..sums })
    }

    /// The greater is the better. Of two equal means, that is the one with fewer failures.
    pub fn rank(&self, accounting: &Accounting) -> (f64, f64) {
        (self.total(accounting), -self.failed.values().sum::<f64>())
    }

    fn total(&self, accounting: &Accounting) -> f64 {
        let rewards = accounting.rewards;
        let failed = |(plugin, spec): (usize, &RewardSpec)| {
            Some(self.failed.get(&spec.name)? * spec.weight * accounting.failure_score(plugin))
        };
        self.scored + rewards.iter().enumerate().filter_map(failed).sum::<f64>()
    }
}

#[cfg(test)]
mod tests;
