//! Tries a new version on recent rollouts, before it may score a step.

use std::sync::Arc;

use rayon::prelude::*;
use rollout_sandbox::printable;

use crate::Result;
use crate::config::OnFailure;
use crate::plugins::set::LoadedPlugin;
use crate::types::{Group, Outcome, Rollout, StopReason, Task, applies};

/// The most calls in a trial. It bounds how long a version that hangs can hold up later changes.
pub(crate) const RECENT_CALLS: usize = 16;

/// One group of rollouts.
pub(crate) struct Recent {
    pub task: Arc<Task>,
    pub rollouts: Vec<Rollout>,
}

impl Recent {
    /// What new versions are tried on after these groups.
    pub fn of_groups(groups: &[Group]) -> Vec<Self> {
        let copy = |group: &Group| Self { task: Arc::clone(&group.task), rollouts: group.rollouts.clone() };
        groups.iter().take(RECENT_CALLS).map(copy).collect()
    }
}

/// Stands in where the model has not said anything yet.
pub(crate) fn trial_reply() -> Rollout {
    Rollout::reply("The answer is 1.").with_tokens(6)
}

/// Refuses `new`, with the reason, if it fails more often than it scores. A failure that `old` shares does not count.
/// Otherwise gives whether it applied to any of the rollouts. Runs in the caller's rayon pool.
pub(super) fn check(new: &LoadedPlugin, old: Option<&LoadedPlugin>, recent: &[Recent]) -> Result<bool, String> {
    let try_call = |(task, rollouts): (&Task, &[Rollout])| {
        let outcomes = new.evaluate(task, rollouts);
        let old = old.filter(|_| outcomes.iter().any(|outcome| outcome.failure().is_some()));
        let before = old.map(|old| old.evaluate(task, rollouts)).unwrap_or_default();
        let failed_before = |index: usize| before.get(index).and_then(Outcome::failure).is_some();
        outcomes.into_iter().enumerate().map(|(index, new)| (task.id.clone(), new, failed_before(index))).collect()
    };
    let results: Vec<Vec<_>> = calls(recent, new.info().is_groupwise()).into_par_iter().map(try_call).collect();
    let results = results.concat();

    let scores = results.iter().filter(|(_, outcome, _)| outcome.value().is_some()).count();
    let counted = results.iter().filter(|(.., failed_before)| !failed_before);
    let failures: Vec<_> = counted.filter_map(|(task, outcome, _)| Some((task, outcome.failure()?))).collect();
    // Under `stop`, one failure would end the run.
    let tolerated = if new.settings().on_failure == OnFailure::Stop { 0 } else { scores };
    if failures.len() > tolerated {
        let (task, failure) = failures[0];
        let failed = failures.len();
        let tried = results.len();
        return Err(format!(
            "it failed on {failed} of {tried} recent rollouts, as on task {}: {failure}",
            printable(task)
        ));
    }
    Ok(results.iter().any(|(_, outcome, _)| applies(outcome)))
}

/// Refuses `new` if it fails on most recent tasks where `old` does not, when it is given one recent reply.
pub(super) fn check_environment(new: &LoadedPlugin, old: &LoadedPlugin, recent: &[Recent]) -> Result<(), String> {
    if !new.info().is_environment() {
        return Err("it is no longer an environment".to_owned());
    }
    let play = |plugin: &LoadedPlugin, Recent { task, rollouts }: &Recent, role: &str| {
        let mut episode = plugin.component.episode(0);
        episode.reset(task)?;
        let mut reply = rollouts.iter().find_map(|rollout| rollout.messages.first()).cloned();
        reply.iter_mut().for_each(|reply| reply.role = role.into());
        let turn = reply.map(|reply| episode.step(&reply, StopReason::Stop)).transpose()?;
        episode.finish(if turn.is_some_and(|turn| turn.done) { StopReason::Stop } else { StopReason::Turns })
    };
    // A translator gets replies in the second role.
    let role = |group| ["assistant", "action"].into_iter().find(|role| play(old, group, role).is_ok());
    let failed = |group| play(new, group, role(group)?).err();
    let failures: Vec<_> = recent.iter().filter_map(failed).collect();
    let tolerated = if new.settings().on_failure == OnFailure::Stop { 0 } else { recent.len() / 2 };
    if failures.len() > tolerated {
        return Err(format!("it failed on {} of {} recent tasks: {}", failures.len(), recent.len(), failures[0]));
    }
    Ok(())
}

/// Whole groups, or else single rollouts from each group in turn.
fn calls(recent: &[Recent], groupwise: bool) -> Vec<(&Task, &[Rollout])> {
    if groupwise {
        return recent.iter().map(|group| (&*group.task, &group.rollouts[..])).take(RECENT_CALLS).collect();
    }
    let nth = |nth: usize| recent.iter().filter_map(move |group| Some((&*group.task, group.rollouts.get(nth..=nth)?)));
    (0..RECENT_CALLS).flat_map(nth).take(RECENT_CALLS).collect()
}
