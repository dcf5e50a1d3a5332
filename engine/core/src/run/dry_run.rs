//! A run's checks with no policy, and what replies that take no skill would earn.

use super::preflight::Preflight;
use crate::eval::evaluate::failure_lines;
use crate::eval::scores::mean_scores;
use crate::events::{Event, Scores, Subscribers};
use crate::monitor::flat_rewards::{Probe, best_reply, foresee};
use crate::plugins::Plugins;
use crate::reward::accounting::Accounting;
use crate::reward::samples::samples_of;
use crate::reward::spec::RewardSpec;
use crate::rollout::scripted::{ScriptedRollouts, TRIVIAL_REPLIES};
use crate::stats::Spread;
use crate::storage::lock::RunOrigin;
use crate::types::{FailureKind, Group, LogLine, Outcome, Sample, TokenizedPrompt, as_text, outcomes_of};
use crate::{Config, Error, Result, printable};

const TASKS: usize = 16;
/// On how many of them a reply that earns more is looked for.
const PROBED_TASKS: usize = 4;
/// The share of full marks from which a trivial reply gets a warning.
const TOO_GOOD: f64 = 0.5;

/// What a reply that takes no skill earns on some of the training tasks.
#[derive(Debug)]
#[non_exhaustive]
pub struct TrivialReply {
    /// Such as "an empty reply".
    pub name: &'static str,
    pub scores: Scores,
}

/// Gives nothing if the run has no reward.
pub(super) fn dry_run(config: Config, origin: &RunOrigin, mut subscribers: Subscribers) -> Result<Vec<TrivialReply>> {
    let setup = Preflight::check(config, origin, &mut subscribers)?.setup;
    let settings = &setup.settings;
    let specs = setup.rewards.specs();
    if specs.is_empty() {
        return Ok(Vec::new());
    }
    let tasks = setup.training.all(settings.training.last_step()).take(TASKS).collect::<Result<_>>()?;
    let prompts = setup.model.tokenize_all(tasks)?;
    let scripted = setup.scripted();

    let mut replies = Vec::new();
    for (name, replier) in TRIVIAL_REPLIES {
        let groups = prompts.iter().zip(0..).map(|(prompt, nth)| scripted.reply(prompt, nth, replier));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        setup.rewards.stop_on_failure(&groups)?;
        replies.push((name, groups));
    }
    let all_outcomes = replies.iter().flat_map(|(_, groups)| outcomes_of(groups));
    let accounting = Accounting::within(all_outcomes.clone(), specs);
    let mut results = Vec::new();
    let mut all_samples = Vec::new();
    for (name, groups) in &replies {
        subscribers.warn(scores_well(name, groups, &accounting).as_slice());
        all_samples.extend(samples_of(groups, None, specs));
        results.push(TrivialReply { name, scores: mean_scores(groups, &accounting, &settings.eval) });
    }
    subscribers.emit_logs(&all_samples);
    subscribers.warn(&failure_lines(&all_samples));
    refuse_lacks(setup.rewards.plugins(), &all_samples)?;
    refuse_failing_plugin(&scripted, &all_samples, &prompts)?;
    setup.demonstrations(settings.training.sft_steps, &mut subscribers)?;

    if let Some(trivial) = Spread::of(all_outcomes.clone().filter_map(|outcomes| accounting.reward(outcomes))) {
        let lowest = all_outcomes.map(|outcomes| accounting.reward_range(outcomes).low).fold(f64::INFINITY, f64::min);
        let probes = prompts.iter().take(PROBED_TASKS).filter_map(|prompt| best_reply(&scripted, prompt, &accounting));
        match foresee(&scripted, &trivial, probes.reduce(Probe::better).as_ref(), lowest) {
            (text, true) => subscribers.emit(&Event::Warning(&text)),
            (text, false) => subscribers.emit(&Event::Note(&text)),
        }
    }
    Ok(results)
}

fn scores_well(name: &str, groups: &[Group], accounting: &Accounting) -> Option<String> {
    let rewarded = outcomes_of(groups).filter(|outcomes| accounting.reward(outcomes).is_some());
    let reward = Spread::of(rewarded.clone().filter_map(|outcomes| accounting.reward(outcomes)))?.mean;
    let full = Spread::of(rewarded.clone().map(|outcomes| accounting.reward_range(outcomes).high))?.mean;
    let part = |(plugin, RewardSpec { name, .. }): (usize, &RewardSpec)| {
        let scores = Spread::of(rewarded.clone().filter_map(|outcomes| accounting.score(plugin, &outcomes[plugin])))?;
        Some(format!("`{name}` gives {:.3}", scores.mean))
    };
    (full > 0.0 && reward >= TOO_GOOD * full).then(|| {
        format!(
            "{name} scores well: {reward:.3}, where each plugin's best known score makes {full:.3} ({}). \
             Training may settle on it, unless good replies earn much more",
            accounting.rewards.iter().enumerate().filter_map(part).collect::<Vec<_>>().join(", ")
        )
    })
}

/// A plugin that reached for what the sandbox lacks would score otherwise than its author meant.
fn refuse_lacks(plugins: &Plugins, samples: &[Sample]) -> Result<()> {
    if let Some((plugin, lacks)) = plugins.iter().find_map(|plugin| Some((plugin, plugin.lacks()?))) {
        return Err(Error::plugin_failed(lacks).with_plugin(plugin.name()));
    }
    for (name, outcome) in samples.iter().flat_map(|sample| &sample.outcomes) {
        let failed = outcome.failure().filter(|failure| failure.kind == FailureKind::Denied);
        // The sandbox logs these under their kinds. An outage that was let through is dealt with as any failure is.
        let is_caught = |line: &&LogLine| match line.level.as_str() {
            "denied" => true,
            "unavailable" => outcome.failure().is_none(),
            _ => false,
        };
        let swallowed = outcome.log.iter().find(is_caught);
        if let Some(what) = failed.map(|failure| &failure.message).or(swallowed.map(|line| &line.text)) {
            let problem = format!("the plugin `{name}` reached for what it does not have: {}", printable(what));
            return Err(Error::plugin_failed(problem).with_plugin(name));
        }
    }
    Ok(())
}

/// A run would end on it after `max_failed_steps`.
fn refuse_failing_plugin(scripted: &ScriptedRollouts, samples: &[Sample], prompts: &[TokenizedPrompt]) -> Result<()> {
    let specs = scripted.rewards.specs();
    for (plugin, RewardSpec { name, .. }) in specs.iter().enumerate().filter(|(_, spec)| spec.max_failed_steps > 0) {
        let outcomes = || samples.iter().map(|sample| &sample.outcomes[plugin].1);
        if let Some(failure) = outcomes().find_map(Outcome::failure)
            && outcomes().all(|outcome| outcome.value().is_none())
            && !scores_a_likely_reply(scripted, plugin, &prompts[0])?
        {
            return Err(Error::plugin_failed(format!("the plugin `{name}` gave failures and no score: {failure}"))
                .with_plugin(name));
        }
    }
    Ok(())
}

/// A sound reward may raise on every trivial reply, as `int(reply)` does. One of the columns may be the answer.
fn scores_a_likely_reply(scripted: &ScriptedRollouts, plugin: usize, prompt: &TokenizedPrompt) -> Result<bool> {
    let is_scored = |group: Group| group.outcomes[0][plugin].value().is_some();
    let columns = prompt.task.data.values().filter_map(as_text).take(TASKS);
    for reply in columns.chain(["1".to_owned(), "{}".to_owned()]) {
        if is_scored(scripted.reply(prompt, 0, &|_| reply.clone())?) {
            return Ok(true);
        }
    }
    Ok(scripted.demonstrate(prompt, 0).is_ok_and(is_scored))
}
