//! Has the plugins demonstrate training tasks, scores that as the model would be scored, and keeps what scores well.

use std::collections::{BTreeMap, HashSet};

use rayon::prelude::*;
use rollout_sandbox::printable;

use super::examples::Supervision;
use super::prompts::thread_pool;
use crate::config::SftSettings;
use crate::events::{Event, Subscribers};
use crate::plugins::LoadedPlugin;
use crate::reward::accounting::Accounting;
use crate::reward::samples::samples_of;
use crate::rollout::scripted::{ScriptedRollouts, Undemonstrated};
use crate::stats::Spread;
use crate::tasks::examples::{ExampleTokens, Examples};
use crate::tasks::repeats::TrainedOn;
use crate::tasks::training::{TrainingTasks, steps_of_epochs};
use crate::types::{Group, Sample, Segment, StopReason, Task};
use crate::{Error, Remedy, Result};

const DEFAULT_STEPS: u64 = 64;
/// They are held in memory. Steps that need more pass through them again.
const MOST_DEMONSTRATIONS: u64 = 100_000;
/// If none of the first so many is of use, the rest are not tried.
const FIRST_TRIED: usize = 64;

pub(crate) struct Demonstrator<'a> {
    pub scripted: ScriptedRollouts<'a>,
    pub sft: &'a SftSettings,
    pub tasks: &'a TrainingTasks,
}

pub(crate) struct Demonstrations {
    pub supervision: Supervision,
    /// For `samples.jsonl`: those that are used, and those that were played and are left out.
    pub kept: Vec<Sample>,
    pub rejected: Vec<Sample>,
    /// Why some are left out. The subscribers have been told.
    pub warnings: Vec<String>,
}

/// Why a task gives no example.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Flaw {
    Declined,
    Failed,
    CutOff,
    ScoresBadly,
}

type Attempt = Result<Group, Undemonstrated>;

impl Demonstrator<'_> {
    /// How many supervised steps the run has. Refuses plugins of which none demonstrates.
    pub fn steps(&self) -> Result<u64> {
        if self.scripted.experts().next().is_none() {
            return Err(nothing_to_train_on());
        }
        match (self.sft.steps, self.sft.num_train_epochs) {
            (Some(steps), _) => Ok(steps),
            (None, Some(epochs)) => steps_of_epochs(epochs, self.tasks.count(), self.sft.batch_size, "sft."),
            (None, None) => Ok(DEFAULT_STEPS),
        }
    }

    /// Plays enough for so many steps, and some more for the held-out loss. All are of training tasks.
    pub fn play(&self, steps: u64, subscribers: &mut Subscribers) -> Result<Demonstrations> {
        let (tasks, held_out) = self.choose_tasks(steps)?;
        let (first, rest) = tasks.split_at(tasks.len().min(FIRST_TRIED));
        let mut attempts = self.attempts(first, 0)?;
        if attempts.iter().any(|attempt| !matches!(attempt, Err(Undemonstrated::Failed(..)))) {
            attempts.extend(self.attempts(rest, first.len())?);
        }
        let specs = self.scripted.rewards.specs();
        let accounting = Accounting::within(attempts.iter().flatten().flat_map(|group| &group.outcomes), specs);
        let flaws = Vec::from_iter(attempts.iter().map(|attempt| self.flaw(attempt, &accounting)));
        let mut by_flaw: BTreeMap<Flaw, (usize, String)> = BTreeMap::new();
        for (task, (flaw, detail)) in tasks.iter().zip(&flaws).filter_map(|(task, flaw)| Some((task, flaw.as_ref()?))) {
            by_flaw.entry(*flaw).or_insert_with(|| (0, printable(&format!("{}{detail}", task.id)))).0 += 1;
        }
        let describe = |(flaw, (count, first)): (&Flaw, &(usize, String))| {
            format!("{count} of {} demonstrations {}, such as that of {first}", attempts.len(), flaw.predicate())
        };
        let reasons = Vec::from_iter(by_flaw.iter().map(describe));

        let mut kept = Vec::new();
        let mut rejected = Vec::new();
        let mut trained_on = TrainedOn::default();
        let mut held_out_count = 0;
        for (index, (attempt, flaw)) in attempts.into_iter().zip(&flaws).enumerate() {
            let Ok(mut group) = attempt else { continue };
            group.trajectories.truncate(1);
            if flaw.is_some() {
                rejected.push(group);
                continue;
            }
            if index < held_out {
                held_out_count += 1;
            } else {
                trained_on.add_task(&tasks[index]);
            }
            kept.push(group);
        }
        if kept.len() == held_out_count {
            let problem = format!("no demonstration is left to train on: {}", reasons.join("; "));
            return Err(Error::bad_plugin(problem).with_remedies([Remedy::GiveExamples]));
        }
        let reward = Spread::of(kept.iter().filter_map(|group| accounting.reward(&group.outcomes[0])));
        subscribers.emit(&Event::Note(&format!(
            "{} demonstrations from {}, with a mean reward of {:.3}; {held_out_count} more are held out for the loss",
            kept.len() - held_out_count,
            self.scripted.experts().map(LoadedPlugin::name).collect::<Vec<_>>().join(", "),
            reward.map_or(f64::NAN, |spread| spread.mean),
        )));
        let warnings = Vec::from_iter(reasons.iter().map(|reason| format!("{reason}. They are left out")));
        subscribers.warn(&warnings);

        let mut held_out = Vec::from_iter(kept.iter().map(tokens_of));
        let training = held_out.split_off(held_out_count);
        let examples = Examples::new(training, held_out, self.sft, self.scripted.settings.seed);
        Ok(Demonstrations {
            supervision: Supervision { examples, trained_on, left_out: flaws.iter().flatten().count() },
            kept: samples_of(&kept, None, specs),
            rejected: samples_of(&rejected, None, specs),
            warnings,
        })
    }

    /// Also gives how many of the first are for the held-out loss. That does not depend on `steps`, which may grow.
    fn choose_tasks(&self, steps: u64) -> Result<(Vec<Task>, usize)> {
        let eval = &self.scripted.settings.eval;
        let count = self.tasks.count();
        let share = ((eval.eval_share * count as f64).round() as u64).min(count - 1);
        let held_out = share.min(self.sft.eval_examples.unwrap_or(eval.eval_tasks) as u64);
        let mut end = held_out + steps.saturating_mul(self.sft.batch_size as u64).min(MOST_DEMONSTRATIONS);
        // Only an episode can go another way on the same task.
        if self.scripted.rewards.environment().is_none() {
            end = end.min(count);
        }
        let mut tasks = (0..end).map(|position| self.tasks.to_demonstrate(position)).collect::<Result<Vec<_>>>()?;
        let mut training = tasks.split_off(held_out as usize);
        let taken = HashSet::<u64>::from_iter(tasks.iter().map(|task| self.tasks.digest(task)));
        if training.iter().all(|task| taken.contains(&self.tasks.digest(task))) {
            return Ok((training, 0));
        }
        training.retain(|task| !taken.contains(&self.tasks.digest(task)));
        tasks.extend(training);
        Ok((tasks, held_out as usize))
    }

    fn attempts(&self, tasks: &[Task], first: usize) -> Result<Vec<Attempt>> {
        let attempt = |(index, task): (usize, &Task)| {
            let prompt = self.scripted.model.tokenize(task.clone())?;
            match self.scripted.demonstrate(&prompt, (first + index) as u64) {
                Err(Undemonstrated::Unusable(error)) => {
                    Err(Error::bad_plugin(format!("the demonstration of {}: {error}", printable(&task.id))))
                }
                attempt => Ok(attempt),
            }
        };
        let pool = thread_pool(self.scripted.settings)?;
        pool.install(|| tasks.par_iter().enumerate().map(attempt).collect::<Vec<_>>()).into_iter().collect()
    }

    /// With a detail to follow the task's id.
    fn flaw(&self, attempt: &Attempt, accounting: &Accounting) -> Option<(Flaw, String)> {
        let group = match attempt {
            Ok(group) => group,
            Err(Undemonstrated::Failed(plugin, failure)) => {
                return Some((Flaw::Failed, format!(" (`{plugin}`: {failure})")));
            }
            Err(_) => return Some((Flaw::Declined, String::new())),
        };
        let outcomes = &group.outcomes[0];
        let mut calls = accounting.rewards.iter().zip(outcomes);
        if let Some((name, failure)) = calls.find_map(|(spec, outcome)| Some((&spec.name, outcome.failure()?))) {
            return Some((Flaw::Failed, format!(" (`{name}`: {failure})")));
        }
        if group.trajectories[0].truncated || group.rollouts[0].stop_reason == StopReason::Length {
            return Some((Flaw::CutOff, " (raise `max_completion_length` or `max_episode_tokens`)".into()));
        }
        let Some(reward) = accounting.reward(outcomes) else {
            return Some((Flaw::ScoresBadly, " (no plugin applies to it)".into()));
        };
        let range = accounting.reward_range(outcomes);
        let least = self.sft.min_reward.unwrap_or(range.low.midpoint(range.high));
        (reward < least).then(|| (Flaw::ScoresBadly, format!(" ({reward:.3}, where `sft.min_reward` is {least:.3})")))
    }
}

impl Flaw {
    fn predicate(self) -> &'static str {
        match self {
            Self::Declined => "are missing, as no plugin gave one",
            Self::Failed => "failed",
            Self::CutOff => "are longer than the model may write",
            Self::ScoresBadly => "score badly",
        }
    }
}

pub(super) fn nothing_to_train_on() -> Error {
    let problem = "there are no supervised examples: `[sft]` has no `data`, and no plugin demonstrates";
    let remedies = [Remedy::GiveExamples, Remedy::Other("add a plugin with a `demonstrate` function".into())];
    Error::bad_setting(problem.into()).with_setting("sft.data").with_remedies(remedies)
}

fn tokens_of(group: &Group) -> ExampleTokens {
    let replies = group.trajectories[0].segments.iter().filter(|segment| segment.mask.contains(&true));
    replies.map(|segment| Segment { log_probs: Vec::new(), ..segment.clone() }).collect()
}
