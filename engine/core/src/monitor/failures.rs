//! Counts failed calls, says so, and decides when they end the run.

use std::collections::{BTreeMap, BTreeSet};

use super::health::is_due;
use crate::reward::set::{RewardSet, describe_failure};
use crate::reward::spec::RewardSpec;
use crate::types::{FailureKind, Group, Sample, is_completions_fault, outcomes_of};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Failures(BTreeMap<String, Record>);

/// How a plugin has fared since it last changed.
#[derive(Default)]
struct Record {
    reported: BTreeSet<FailureKind>,
    steps_with_failures: u64,
    /// Steps with failures since its last score.
    failed_steps: u64,
    /// The last group in which it gave a score.
    scored: Option<Group>,
}

impl Record {
    /// Whether the plugin still scores what it once did. Then it works, and the completions are to blame.
    fn still_scores(&mut self, plugin: usize, rewards: &RewardSet) -> bool {
        // An episode cannot be played again.
        if rewards.environment().is_some() && plugin + 1 == rewards.specs().len() {
            return false;
        }
        rewards.rescore(self.scored.as_mut_slice());
        self.scored.as_ref().is_some_and(|group| has_score(group, plugin))
    }
}

fn has_score(group: &Group, plugin: usize) -> bool {
    group.outcomes.iter().any(|outcomes| outcomes[plugin].value().is_some())
}

impl Failures {
    /// A changed plugin starts afresh.
    pub fn forget(&mut self, plugin: &str) {
        self.0.remove(plugin);
    }

    /// One warning for the first failure of each kind in each plugin.
    pub fn first_of_their_kind<'a>(&mut self, samples: impl IntoIterator<Item = &'a Sample>) -> Vec<String> {
        let mut warnings = Vec::new();
        for sample in samples {
            for (plugin, outcome) in &sample.outcomes {
                let Some(failure) = outcome.failure() else { continue };
                if self.0.entry(plugin.clone()).or_default().reported.insert(failure.kind) {
                    let what = describe_failure(plugin, sample.index, &sample.task.id, failure);
                    warnings
                        .push(format!("{what}. Further failures of this kind are counted, and kept in samples.jsonl"));
                }
            }
        }
        warnings
    }

    pub fn record_scored(&mut self, groups: &[Group], rewards: &[RewardSpec]) {
        for (plugin, RewardSpec { name, .. }) in rewards.iter().enumerate() {
            if let Some(group) = groups.iter().find(|group| has_score(group, plugin)) {
                self.0.entry(name.clone()).or_default().scored = Some(group.clone());
            }
        }
    }

    /// Gives reminders of failures that go on, or the error that ends the run.
    pub fn after_step(&mut self, groups: &[Group], rewards: &RewardSet) -> Result<Vec<String>> {
        let specs = rewards.specs();
        self.record_scored(groups, specs);
        let mut reminders = Vec::new();
        for (index, RewardSpec { name, .. }) in specs.iter().enumerate() {
            let limit = specs[index].max_failed_steps;
            let failures = Vec::from_iter(outcomes_of(groups).filter_map(|outcomes| outcomes[index].failure()));
            let record = self.0.entry(name.to_owned()).or_default();
            let scored = groups.iter().any(|group| has_score(group, index));
            record.failed_steps = if scored { 0 } else { record.failed_steps + u64::from(!failures.is_empty()) };
            let Some(last) = failures.last() else { continue };
            let is_at_limit = limit > 0 && record.failed_steps >= limit;
            if is_at_limit && failures.iter().all(|it| is_completions_fault(it)) && record.still_scores(index, rewards)
            {
                record.failed_steps = 0;
            }
            if limit > 0 && record.failed_steps >= limit {
                let (who, fix) = match &specs[index].table {
                    Some(table) => (
                        format!("the plugin `{name}`"),
                        format!("Fix it, set {table}.enabled = false, or raise {table}.max_failed_steps"),
                    ),
                    None => (
                        "the OpenEnv server".into(),
                        "Check it, or raise openenv.retries or openenv.max_failed_steps".into(),
                    ),
                };
                return Err(Error::plugin_failed(format!(
                    "{who} keeps failing: in {} steps it gave failures and no score, lastly: {last}. {fix}",
                    record.failed_steps
                ))
                .with_plugin(name));
            }
            if is_due(&mut record.steps_with_failures) && record.steps_with_failures > 1 {
                reminders.push(format!(
                    "the plugin `{name}` has had failures in {} steps, now on {} of {} completions, lastly: {last}",
                    record.steps_with_failures,
                    failures.len(),
                    outcomes_of(groups).count()
                ));
            }
        }
        Ok(reminders)
    }
}
