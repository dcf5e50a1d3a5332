//! A run's checks with no policy, and what replies that take no skill would earn.

use rollout_policy::{Completion, FinishReason};

use super::preflight::Preflight;
use crate::config::Settings;
use crate::env::episode::{Action, EpisodeResult, Observation, run_episode};
use crate::eval::evaluate::failure_lines;
use crate::eval::scores::mean_scores;
use crate::events::{Scores, Subscribers};
use crate::model::loading::Model;
use crate::monitor::excerpts::last_message;
use crate::reward::accounting::Accounting;
use crate::reward::samples::samples_of;
use crate::reward::set::RewardSet;
use crate::reward::spec::RewardSpec;
use crate::rng::{Purpose, key};
use crate::rollout::builder::TrajectoryBuilder;
use crate::setup::checks::Setup;
use crate::stats::Spread;
use crate::storage::lock::RunOrigin;
use crate::types::{Failure, FailureKind, Group, Outcome, Sample, TokenizedPrompt, Trajectory, as_text, outcomes_of};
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

/// What a reply that takes no skill earns on some of the training tasks.
#[derive(Debug)]
#[non_exhaustive]
pub struct TrivialReply {
    /// Such as "an empty reply".
    pub name: &'static str,
    pub scores: Scores,
}

pub(super) fn dry_run(config: Config, origin: &RunOrigin, mut subscribers: Subscribers) -> Result<Vec<TrivialReply>> {
    let Setup { settings, plugins, environment, training, model, .. } =
        Preflight::check(config, origin, &mut subscribers)?.setup;
    let prompts = model.tokenize_all(training.all(settings.training.max_steps).take(TASKS).collect::<Result<_>>()?)?;

    let rewards = RewardSet::new(plugins, environment, settings.hardware.threads)?;
    let specs = rewards.specs();
    let group_size = if rewards.plugins().is_groupwise() { settings.training.num_generations } else { 1 };
    let made_up = MadeUpRollouts { settings: &settings, model: &model, rewards: &rewards, group_size };

    let mut replies = Vec::new();
    for (name, replier) in REPLIES {
        let groups = prompts.iter().zip(0..).map(|(prompt, nth)| made_up.group(prompt, nth, replier));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        rewards.stop_on_failure(&groups)?;
        replies.push((name, groups));
    }
    let accounting = Accounting::within(replies.iter().flat_map(|(_, groups)| outcomes_of(groups)), specs);
    let mut results = Vec::new();
    let mut all_samples = Vec::new();
    for (name, groups) in &replies {
        subscribers.warn(scores_well(name, groups, &accounting).as_slice());
        all_samples.extend(samples_of(groups, None, specs));
        results.push(TrivialReply { name, scores: mean_scores(groups, &accounting, &settings.eval) });
    }
    subscribers.emit_logs(&all_samples);
    subscribers.warn(&failure_lines(&all_samples));
    made_up.refuse_failing_plugin(&all_samples, &prompts)?;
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

/// Puts a replier in the policy's place, under the same limits on turns and tokens.
struct MadeUpRollouts<'a> {
    settings: &'a Settings,
    model: &'a Model,
    rewards: &'a RewardSet,
    group_size: usize,
}

impl MadeUpRollouts<'_> {
    /// A run would end on it after `max_failed_steps`.
    fn refuse_failing_plugin(&self, samples: &[Sample], prompts: &[TokenizedPrompt]) -> Result<()> {
        let specs = self.rewards.specs();
        for (plugin, RewardSpec { name, .. }) in specs.iter().enumerate().filter(|(_, spec)| spec.max_failed_steps > 0)
        {
            let outcomes = || samples.iter().map(|sample| &sample.outcomes[plugin].1);
            if let Some(failure) = outcomes().find_map(Outcome::failure)
                && outcomes().all(|outcome| outcome.value().is_none())
                && !self.scores_a_likely_reply(plugin, &prompts[0])?
            {
                return Err(Error::plugin_failed(format!("the plugin `{name}` gave failures and no score: {failure}"))
                    .with_plugin(name));
            }
        }
        Ok(())
    }

    /// A sound reward may raise on every trivial reply, as `int(reply)` does. One of the columns may be the answer.
    fn scores_a_likely_reply(&self, plugin: usize, prompt: &TokenizedPrompt) -> Result<bool> {
        let columns = prompt.task.data.values().filter_map(as_text).take(TASKS);
        for reply in columns.chain(["1".to_owned(), "{}".to_owned()]) {
            if self.group(prompt, 0, &|_| reply.clone())?.outcomes[0][plugin].value().is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// One trajectory, repeated to fill the group.
    fn group(&self, prompt: &TokenizedPrompt, nth: u64, replier: Replier) -> Result<Group> {
        let mut builder = TrajectoryBuilder::new(self.model, &self.settings.environment);
        let mut episode = None;
        if let Some(source) = self.rewards.environment() {
            let mut environment =
                self.rewards.start_episode(source, key(self.settings.seed, Purpose::Environment, &[nth]));
            let agent = |observation| self.act(&mut builder, observation, replier);
            episode = Some(run_episode(&mut *environment, &prompt.task, agent));
        } else {
            builder.open_with_prompt(prompt);
            self.reply(&mut builder, &replier(last_message(&prompt.task.prompt)), usize::MAX)?;
        }
        let (trajectory, mut rollout) = builder.finish();
        rollout.state = episode.as_ref().map(EpisodeResult::state).unwrap_or_default();
        let task = trajectory.task(&prompt.task);

        let mut pending = self.rewards.open_group(&task, self.group_size);
        for index in 0..self.group_size {
            let seed = key(self.settings.seed, Purpose::Scoring, &[nth, index as u64]);
            pending.submit(index, rollout.clone().with_seed(seed));
        }
        let mut outcomes = pending.wait();
        for outcomes in &mut outcomes {
            outcomes.extend(episode.as_ref().map(|episode| episode.outcome.clone()));
        }
        let trajectories = vec![Trajectory::default(); self.group_size];
        Ok(Group { task, trajectories, rollouts: vec![rollout; self.group_size], outcomes })
    }

    fn act(
        &self,
        builder: &mut TrajectoryBuilder,
        observation: Observation,
        replier: Replier,
    ) -> Result<Action, Failure> {
        let text = replier(match &observation {
            Observation::Opening(opening) => last_message(&opening.prompt),
            Observation::Turn(turn) => turn.messages.last().map_or("", |message| &message.content),
        });
        if let Some(stop_reason) = builder.add_observation(observation)? {
            return Ok(Action::Finish(stop_reason));
        }
        let tokens_left = builder.tokens_left();
        self.reply(builder, &text, tokens_left).map_err(|error| Failure::new(FailureKind::Invalid, error.to_string()))
    }

    /// Adds `text` as if the model had sampled it.
    fn reply(&self, builder: &mut TrajectoryBuilder, text: &str, tokens_left: usize) -> Result<Action> {
        let tokenizer = &self.model.tokenizer;
        let limit = self.settings.sampling.max_completion_length.min(tokens_left);
        let mut tokens = tokenizer.continue_text(text)?;
        tokens.extend(tokenizer.eos_ids().first());
        let finish_reason = if tokens.len() > limit { FinishReason::Length } else { FinishReason::Eos };
        tokens.truncate(limit);
        let zeros = vec![0.0; tokens.len()];
        Ok(builder.add_reply(Completion {
            id: 0,
            tokens,
            log_probs: zeros.clone(),
            entropies: zeros,
            finish_reason,
        })?)
    }
}
