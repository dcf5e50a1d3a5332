//! A run's checks with no policy, and what replies that take no skill would earn.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::channel;

use rollout_policy::{ChatPrompt, Completion, FinishReason};

use super::accounting::Accounting;
use super::dialogue::Dialogue;
use super::draws::{Purpose, key};
use super::episode::{Episode, Group, Problem, outcomes_of};
use super::evaluate::failures;
use super::evaluation::Scores;
use super::events::{Event, Subscribers};
use super::excerpts::last_message;
use super::failures::stop_if_asked;
use super::judge::Judge;
use super::model::Model;
use super::preflight::Preflight;
use super::samples::{self, Sample};
use super::setup::Setup;
use crate::config::Settings;
use crate::data::as_text;
use crate::environment::{Answer, Order, Session, host};
use crate::scoring::{Failure, FailureKind, Message, Outcome, Rollout, Scorer, StopReason};
use crate::statistics::Spread;
use crate::{Config, Error, Result};

const TASKS: usize = 16;
/// The share of full marks from which a trivial reply gets a warning.
const TOO_GOOD: f64 = 0.5;

/// Makes a reply from the last thing that the model was shown.
type Replier<'a> = &'a dyn Fn(&str) -> String;

const REPLIES: [(&str, Replier); 3] = [
    ("an empty reply", &|_| String::new()),
    ("the prompt echoed", &|shown| shown.to_owned()),
    ("a constant reply", &|_| "The answer is 1.".to_owned()),
];

/// Gives each trivial reply's name and scores.
pub fn dry_run(
    config: Config,
    fresh: bool,
    branch_from: Option<&Path>,
    subscriber: impl FnMut(&Event) + Send + 'static,
) -> Result<Vec<(&'static str, Scores)>> {
    let mut subscribers = Subscribers::default();
    subscribers.add(subscriber);
    let Setup { settings, plugins, environment, training, model, .. } =
        Preflight::check(config, fresh, branch_from, &mut subscribers)?.setup;
    let problems = model.pose_all(training.all(&settings).take(TASKS).collect::<Result<_>>()?, &settings)?;

    let judge = Judge::Plugins(plugins, Scorer::new(settings.threads)?, environment);
    let group_size = if judge.is_groupwise() { settings.num_generations } else { 1 };
    let (stage, rewards) = (Stage { settings: &settings, model: &model, judge: &judge, group_size }, judge.rewards());

    let mut replies = Vec::new();
    for (name, replier) in REPLIES {
        let groups = problems.iter().zip(0..).map(|(problem, nth)| stage.group(problem, nth, replier));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        stop_if_asked(&groups, &rewards)?;
        replies.push((name, groups));
    }
    let accounting = Accounting::within(replies.iter().flat_map(|(_, groups)| outcomes_of(groups)), &rewards);
    let mut results = Vec::new();
    let mut all_samples = Vec::new();
    for (name, groups) in &replies {
        subscribers.warn(scores_well(name, groups, &accounting).as_slice());
        all_samples.extend(samples::of_groups(groups, None, &rewards));
        results.push((*name, Scores::of(groups, &accounting, &settings)));
    }
    subscribers.tell_logs(&all_samples);
    subscribers.warn(&failures(&all_samples));
    stage.refuse_failing_plugin(&all_samples, &problems)?;
    Ok(results)
}

fn scores_well(name: &str, groups: &[Group], accounting: &Accounting) -> Option<String> {
    let rewarded = outcomes_of(groups).filter(|outcomes| accounting.reward(outcomes).is_some());
    let reward = Spread::of(rewarded.clone().filter_map(|outcomes| accounting.reward(outcomes)))?.mean;
    let full = Spread::of(rewarded.clone().map(|outcomes| accounting.reward_range(outcomes).high))?.mean;
    let part = |(plugin, name): (usize, &String)| {
        let scores = Spread::of(rewarded.clone().filter_map(|outcomes| accounting.score(plugin, &outcomes[plugin])))?;
        Some(format!("`{name}` gives {:.3}", scores.mean))
    };
    (full > 0.0 && reward >= TOO_GOOD * full).then(|| {
        format!(
            "{name} scores well: {reward:.3}, where each plugin's best known score makes {full:.3} ({}). \
             Training may settle on it, unless good replies earn much more",
            accounting.rewards.names.iter().enumerate().filter_map(part).collect::<Vec<_>>().join(", ")
        )
    })
}

/// Puts a replier in the policy's place, under the same limits on turns and tokens.
struct Stage<'a> {
    settings: &'a Settings,
    model: &'a Model,
    judge: &'a Judge,
    group_size: usize,
}

impl Stage<'_> {
    /// A run would end on it after `max_failed_steps`.
    fn refuse_failing_plugin(&self, samples: &[Sample], problems: &[Problem]) -> Result<()> {
        let rewards = self.judge.rewards();
        for (plugin, name) in rewards.names.iter().enumerate().filter(|&(it, _)| rewards.max_failed_steps[it] > 0) {
            let outcomes = || samples.iter().map(|sample| &sample.outcomes[plugin].1);
            if let Some(failure) = outcomes().find_map(Outcome::failure)
                && outcomes().all(|outcome| outcome.value().is_none())
                && !self.scores_a_likely_reply(plugin, &problems[0])?
            {
                return Err(Error::Plugin(format!("the plugin `{name}` gave failures and no score: {failure}")));
            }
        }
        Ok(())
    }

    /// A sound reward may raise on every trivial reply, as `int(reply)` does. One of the columns may be the answer.
    fn scores_a_likely_reply(&self, plugin: usize, problem: &Problem) -> Result<bool> {
        let columns = problem.task.data.values().filter_map(as_text).take(TASKS);
        for reply in columns.chain(["1".to_owned(), "{}".to_owned()]) {
            if self.group(problem, 0, &|_| reply.clone())?.outcomes[0][plugin].value().is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// One episode, repeated to fill the group.
    fn group(&self, problem: &Problem, nth: u64, replier: Replier) -> Result<Group> {
        let mut dialogue = Dialogue::new(self.settings, self.model);
        let mut task = Arc::clone(&problem.task);
        let played = match self.judge.session(key(self.settings.seed, Purpose::Environment, &[nth])) {
            Some(mut session) => Some(self.play(&mut *session, problem, &mut dialogue, replier)),
            None => {
                dialogue.show(ChatPrompt { ids: problem.ids.clone(), prefill: problem.prefill.clone() }, true);
                self.say(&mut dialogue, &replier(last_message(&task.prompt)), usize::MAX)?;
                None
            }
        };
        if let Some(prompt) = dialogue.prompt.take() {
            Arc::make_mut(&mut task).prompt = prompt;
        }
        let (mut rollout, mut played_outcome): (Rollout, _) = (dialogue.close().1, None);
        if let Some(Answer::Ended(outcome, state)) = played {
            (played_outcome, rollout.state) = (Some(outcome), state);
        }
        let mut verdicts = self.judge.open(&task, self.group_size);
        for index in 0..self.group_size {
            let seed = key(self.settings.seed, Purpose::Scoring, &[nth, index as u64]);
            verdicts.submit(index, Arc::clone(&task), rollout.clone().with_seed(seed));
        }
        let mut outcomes = verdicts.wait();
        outcomes.iter_mut().for_each(|outcomes| outcomes.extend(played_outcome.clone()));
        let episodes = outcomes.iter().map(|_| Episode::default()).collect();
        Ok(Group { task, episodes, rollouts: vec![rollout; self.group_size], outcomes })
    }

    /// Each answer is met with the next order at once, so the environment needs no thread of its own.
    fn play(&self, session: &mut dyn Session, problem: &Problem, dialogue: &mut Dialogue, replier: Replier) -> Answer {
        let (dialogue, (sender, orders)) = (RefCell::new(dialogue), channel());
        let next_order = |answer| {
            let mut dialogue = dialogue.borrow_mut();
            let (shown, end) = match answer {
                Answer::Opened(opening) => {
                    (last_message(&opening.prompt).to_owned(), dialogue.open(opening).map(|()| None)?)
                }
                Answer::Stepped(turn) => (
                    turn.messages.last().map(|message| message.content.clone()).unwrap_or_default(),
                    dialogue.observe(turn)?,
                ),
                Answer::Ended(..) => (String::new(), Some(StopReason::Stop)),
            };
            if let Some(stop_reason) = end {
                return Ok(Order::Finish(stop_reason));
            }
            let room = dialogue.room(false);
            let said = self.say(&mut dialogue, &replier(&shown), room);
            let (message, stop_reason) = said.map_err(|error| Failure::new(FailureKind::Invalid, error.to_string()))?;
            Ok(Order::Step(message, stop_reason))
        };
        host(session, &problem.task, &orders, |answer| {
            drop(sender.send(next_order(answer).unwrap_or_else(Order::Fail)))
        })
    }

    fn say(&self, dialogue: &mut Dialogue, text: &str, room: usize) -> Result<(Message, StopReason)> {
        let (tokenizer, limit) = (&self.model.tokenizer, self.settings.max_completion_length.min(room));
        let mut tokens = tokenizer.continue_text(text)?;
        tokens.extend(tokenizer.eos_ids().first());
        let finish_reason = if tokens.len() > limit { FinishReason::Length } else { FinishReason::Eos };
        tokens.truncate(limit);
        let zeros = vec![0.0; tokens.len()];
        Ok(dialogue.reply(Completion { id: 0, tokens, log_probs: zeros.clone(), entropies: zeros, finish_reason })?)
    }
}
