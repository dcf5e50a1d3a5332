//! Tells a stream's user what goes wrong in it, and decides where a run would end.

use std::collections::BTreeSet;
use std::mem::take;

use rollout_sandbox::printable;

use crate::Result;
use crate::events::{Notes, PluginSwap};
use crate::monitor::failures::Failures;
use crate::plugins::Plugins;
use crate::plugins::columns::columns_of;
use crate::reward::set::{RewardSet, describe_failure};
use crate::types::{FailureKind, Group, applies, outcomes_of};

/// Rows that come one by one count as a step once they are as many as a run's step has by default. Otherwise a few
/// completions of one broken task would reach `max_failed_steps`.
const ROWS_PER_STEP: usize = 32;

pub(super) struct StreamMonitor {
    notes: Notes,
    failures: Failures,
    /// The rows since the last step.
    open_step: Vec<Group>,
    /// The kinds of failure that each plugin has been reported for.
    reported: BTreeSet<(String, FailureKind)>,
    /// The plugins that have applied to a row, or have been warned of for not applying.
    accounted_for: BTreeSet<String>,
    has_warned_of_ranges: bool,
}

impl StreamMonitor {
    pub fn new(notes: Notes) -> Self {
        Self {
            notes,
            failures: Failures::default(),
            open_step: Vec::new(),
            reported: BTreeSet::new(),
            accounted_for: BTreeSet::new(),
            has_warned_of_ranges: false,
        }
    }

    pub fn note(&self, text: &str) {
        (self.notes)(text);
    }

    pub fn warn(&self, text: &str) {
        self.note(&format!("warning: {text}"));
    }

    /// A changed plugin starts afresh.
    pub fn swapped(&mut self, swap: &PluginSwap) {
        self.note(&swap.change());
        self.failures.forget(&swap.plugin);
        self.reported.retain(|(plugin, _)| *plugin != swap.plugin);
        self.accounted_for.remove(&swap.plugin);
        // Their outcomes are in the order of the old plugins.
        self.open_step.clear();
    }

    /// Takes scored groups, and gives the error with which a run would end.
    pub fn check(&mut self, groups: &[Group], is_step: bool, rewards: &RewardSet) -> Result<()> {
        self.report_first_failures(groups, rewards);
        if !self.has_warned_of_ranges {
            for warning in rewards.accounting().unknown_ranges(outcomes_of(groups)) {
                self.has_warned_of_ranges = true;
                self.warn(&warning);
            }
        }
        self.open_step.extend_from_slice(groups);
        let ends_step = is_step || self.open_step.len() >= ROWS_PER_STEP;
        let counted = if ends_step { self.end_step(rewards) } else { Ok(()) };
        rewards.stop_on_failure(groups).and(counted)
    }

    /// Once for each, since a plugin that applies to nothing usually means a misspelt column.
    pub fn warn_of_idle_plugins(&mut self, plugins: &Plugins) {
        let rows = outcomes_of(&self.open_step).count();
        if rows == 0 {
            return;
        }
        for (index, plugin) in plugins.rewards().enumerate() {
            let is_first_step = self.accounted_for.insert(plugin.name().to_owned());
            if is_first_step && !outcomes_of(&self.open_step).any(|outcomes| applies(&outcomes[index])) {
                let present = columns_of(self.open_step.iter().map(|group| &*group.task));
                self.warn(&printable(&format!(
                    "the plugin `{}` applied to none of its first {rows} rows. {}, and the rows have {:?}",
                    plugin.name(),
                    plugin.columns_read(),
                    Vec::from_iter(present)
                )));
            }
        }
    }

    fn end_step(&mut self, rewards: &RewardSet) -> Result<()> {
        self.warn_of_idle_plugins(rewards.plugins());
        let reminders = self.failures.after_step(&take(&mut self.open_step), rewards)?;
        reminders.iter().for_each(|reminder| self.warn(reminder));
        Ok(())
    }

    fn report_first_failures(&mut self, groups: &[Group], rewards: &RewardSet) {
        for group in groups {
            for (sample, outcomes) in group.outcomes.iter().enumerate() {
                for (spec, outcome) in rewards.specs().iter().zip(outcomes) {
                    let Some(failure) = outcome.failure() else { continue };
                    if self.reported.insert((spec.name.clone(), failure.kind)) {
                        let what = describe_failure(&spec.name, sample, &group.task.id, failure);
                        self.warn(&format!("{what}. Such a call counts as the plugin's `on_failure` says"));
                    }
                }
            }
        }
    }
}
