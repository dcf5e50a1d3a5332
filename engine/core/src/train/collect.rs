//! Samples groups of episodes. Each is scored as it ends, while the others still decode.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rollout_policy::{GenerationOptions, Policy, Request, Sampling, StopStrings, Tokenizer};

use super::draws::{Purpose, key};
use super::episode::{Episode, Group, Problem};
use super::judge::Judge;
use super::trainer::Trainer;
use crate::Result;
use crate::config::Settings;
use crate::scoring::{Rollout, StopReason};

/// How to sample one batch.
pub(super) struct Plan {
    pub sampling: Sampling,
    pub group_size: usize,
    /// With the seed, these key the draws.
    pub purpose: Purpose,
    pub step: u64,
}

pub(super) struct Collected {
    pub groups: Vec<Group>,
    pub generating: Duration,
    /// The wait for scores after the last episode ended.
    pub scoring: Duration,
}

impl Trainer {
    pub fn collect(&mut self, problems: &[Problem], plan: &Plan) -> Result<Collected> {
        let Self { policy, settings, model, judge, eos_ids, .. } = self;
        let collector = Collector { settings, tokenizer: &model.tokenizer, judge, eos_ids };
        Ok(policy.within_memory(|policy| collector.collect(policy, problems, plan))?)
    }
}

struct Collector<'a> {
    settings: &'a Settings,
    tokenizer: &'a Tokenizer,
    judge: &'a Judge,
    eos_ids: &'a [u32],
}

impl Collector<'_> {
    fn collect(&self, policy: &Policy, problems: &[Problem], plan: &Plan) -> rollout_policy::Result<Collected> {
        let started = Instant::now();
        let Self { settings, tokenizer, .. } = *self;
        let (size, max_new_tokens) = (plan.group_size, settings.max_completion_length);
        let count = problems.len() * size;
        let key_of = |id: usize| key(settings.seed, plan.purpose, &[plan.step, (id / size) as u64, (id % size) as u64]);

        let longest_prompt = problems.iter().map(|problem| problem.ids.len()).max().unwrap_or(0);
        let strings = settings.stop_strings.as_slice();
        let mut generator = policy.generator(GenerationOptions {
            sampling: plan.sampling,
            eos: self.eos_ids,
            stop: (!strings.is_empty()).then_some(StopStrings { tokenizer, strings }),
            max_sequences: settings.max_concurrent_sequences.min(count),
            max_tokens_per_sequence: longest_prompt + max_new_tokens,
        })?;
        for id in 0..count {
            generator.submit(Request {
                id,
                prompt: problems[id / size].ids.clone(),
                max_new_tokens,
                key: key_of(id),
            })?;
        }

        let mut verdicts: Vec<_> = problems.iter().map(|problem| self.judge.open(&problem.task, size)).collect();
        let mut episodes: Vec<Option<(Episode, Rollout)>> = (0..count).map(|_| None).collect();
        while !generator.is_idle() {
            for completion in generator.advance()? {
                let (id, text) = (completion.id, tokenizer.decode(&completion.tokens)?);
                let problem = &problems[id / size];
                let episode = Episode::of_one_turn(&problem.ids, completion, text);
                let rollout = rollout(problem, &episode).with_seed(key(key_of(id), Purpose::Scoring, &[]));
                verdicts[id / size].submit(id % size, rollout.clone());
                episodes[id] = Some((episode, rollout));
            }
        }
        let generating = started.elapsed();

        let mut episodes = episodes.into_iter().flatten();
        let groups = problems.iter().zip(verdicts).map(|(problem, verdicts)| {
            let (episodes, rollouts) = episodes.by_ref().take(size).unzip();
            Group { task: Arc::clone(&problem.task), episodes, rollouts, outcomes: verdicts.wait() }
        });
        Ok(Collected { groups: groups.collect(), generating, scoring: started.elapsed() - generating })
    }
}

/// An episode as plugins see it.
fn rollout(problem: &Problem, episode: &Episode) -> Rollout {
    Rollout::reply(&episode.text)
        .with_prefill(&problem.prefill)
        .with_stop_reason(if episode.truncated { StopReason::Length } else { StopReason::Stop })
        .with_tokens(episode.sampled_tokens() as u32)
}
