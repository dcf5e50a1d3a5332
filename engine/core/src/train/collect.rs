//! Samples groups of episodes in one batch. Each is scored as it ends, while the others still decode.
//!
//! Without an environment, an episode opens with its task's prompt and ends after one reply.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use rollout_policy::{
    BatchSize, ChatPrompt, Completion, GenerationOptions, Generator, Policy, Request, SamplingParams, StopStrings,
};
use serde::{Deserialize, Serialize};

use super::dialogue::Dialogue;
use super::draws::{Purpose, key};
use super::episode::{Episode, Group, Problem};
use super::handle::Stopper;
use super::judge::{Judge, Verdicts};
use super::model::Model;
use super::trainer::Trainer;
use crate::config::{Settings, TaskFormat};
use crate::environment::{Answer, Environment, Order, host};
use crate::scoring::{Failure, FailureKind, JsonObject, Outcome, Rollout};

type Result<T> = rollout_policy::Result<T>;

/// Each has a thread and an instance or a session.
const MOST_LIVE_EPISODES: usize = 1024;

/// How to sample one batch.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Plan {
    #[serde(with = "SamplingFields")]
    pub sampling: SamplingParams,
    pub group_size: usize,
    /// With the seed, these key the draws.
    pub purpose: Purpose,
    /// Tells apart the batches of one purpose.
    pub step: u64,
    pub scoring: Scoring,
}

/// When rewards score an episode.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) enum Scoring {
    AsItEnds,
    /// Its only outcome is the environment's, until it is scored again.
    Deferred,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "SamplingParams")]
struct SamplingFields {
    temperature: f32,
    top_p: f32,
    top_k: usize,
    min_p: f32,
}

#[derive(Default)]
pub(super) struct Collected {
    pub groups: Vec<Group>,
    pub generating: Duration,
    /// The wait for scores after the last episode ended.
    pub scoring: Duration,
}

impl Collected {
    pub fn append(&mut self, later: Self) {
        self.groups.extend(later.groups);
        self.generating += later.generating;
        self.scoring += later.scoring;
    }
}

impl Trainer {
    pub fn collect(&mut self, problems: &[Problem], plan: &Plan) -> crate::Result<Collected> {
        self.collect_at((problems, &Vec::from_iter(0..problems.len())), plan, false)
    }

    /// On all ranks. Each problem comes with its place in its step.
    pub fn collect_at(
        &mut self,
        placed: (&[Problem], &[usize]),
        plan: &Plan,
        begins_step: bool,
    ) -> crate::Result<Collected> {
        let share = self.team.deal_problems(placed, plan, begins_step)?;
        let own = if begins_step { self.collect_in_waves(&share, plan) } else { self.collect_share(&share, plan) }?;
        let (started, groups) = (Instant::now(), self.team.gather(own.groups, placed.1, &self.stopper));
        self.was_interrupted = groups.is_err() && self.stopper.is_stopped();
        Ok(Collected { groups: groups?, generating: own.generating + started.elapsed(), scoring: own.scoring })
    }

    /// A part of a batch. Each problem comes with its index in the whole, which keys its draws.
    pub fn collect_share(&mut self, problems: &[(usize, Problem)], plan: &Plan) -> crate::Result<Collected> {
        let Self { policy, settings, model, judge, eos_ids, stopper, .. } = self;
        let batch = Batch { settings, model, judge, eos_ids, stopper, problems, plan };
        let collected = policy.retry_on_oom(|policy| thread::scope(|scope| batch.collect(policy, scope)))?;
        self.was_interrupted = collected.is_none();
        collected.ok_or_else(|| crate::Error::Engine("the run was stopped".into()))
    }
}

struct Batch<'a> {
    settings: &'a Settings,
    model: &'a Model,
    judge: &'a Judge,
    eos_ids: &'a [u32],
    stopper: &'a Stopper,
    problems: &'a [(usize, Problem)],
    plan: &'a Plan,
}

/// An episode's id is its place in this share of the batch.
struct Collector<'a> {
    batch: &'a Batch<'a>,
    generator: Generator<'a>,
    live: BTreeMap<usize, Live<'a>>,
    ended: BTreeMap<usize, (Episode, Rollout, Option<Outcome>)>,
    /// By group.
    verdicts: BTreeMap<usize, Verdicts>,
}

struct Live<'a> {
    dialogue: Dialogue<'a>,
    environment: Option<Sender<Order>>,
}

impl<'a> Batch<'a> {
    /// `None` if the run is stopped meanwhile.
    fn collect<'scope>(&'a self, policy: &Policy, scope: &'scope Scope<'scope, 'a>) -> Result<Option<Collected>> {
        let started = Instant::now();
        let (count, plays) = (self.problems.len() * self.plan.group_size, self.judge.environment().is_some());
        // Twice the batch, so that it stays full while some episodes wait for their environment.
        let most_live = if plays { MOST_LIVE_EPISODES.min(2 * self.settings.max_concurrent_sequences) } else { count };
        let (live, ended, verdicts) = Default::default();
        let mut collector = Collector { batch: self, generator: self.generator(policy, count)?, live, ended, verdicts };
        let ((sender, answers), mut waiting) = (channel(), 0..count);

        while collector.ended.len() < count {
            if self.stopper.is_stopped() {
                return Ok(None);
            }
            for id in waiting.by_ref().take(most_live - collector.live.len()) {
                let environment = plays.then(|| self.start_environment(id, sender.clone(), scope));
                collector.begin(id, environment)?;
            }
            let awaited = if collector.generator.is_idle() { answers.recv().ok() } else { None };
            for (id, answer) in awaited.into_iter().chain(answers.try_iter()) {
                collector.hear(id, answer)?;
            }
            if !collector.generator.is_idle() {
                collector.generator.step()?.into_iter().try_for_each(|completion| collector.reply(completion))?;
            }
        }
        let generating = started.elapsed();
        Ok(Some(Collected { groups: collector.groups(), generating, scoring: started.elapsed() - generating }))
    }

    fn generator(&'a self, policy: &'a Policy, count: usize) -> Result<Generator<'a>> {
        let Self { settings, model, .. } = *self;
        let strings = settings.stop_strings.as_slice();
        let longest_prompt = self.problems.iter().map(|(_, problem)| problem.ids.len()).max().unwrap_or(0);
        let plays = self.judge.environment().is_some();
        let options = GenerationOptions {
            sampling: self.plan.sampling,
            eos: self.eos_ids,
            stop: (!strings.is_empty()).then_some(StopStrings { tokenizer: &model.tokenizer, strings }),
            max_sequences: settings.max_concurrent_sequences.min(count),
            max_tokens_per_sequence: if plays {
                settings.max_episode_tokens.min(model.positions())
            } else {
                longest_prompt + settings.max_completion_length
            },
        };
        if !plays {
            let prompt_tokens = self.problems.iter().map(|(_, problem)| problem.ids.len()).sum();
            let size = BatchSize { requests: count, prompt_tokens, completion_tokens: settings.max_completion_length };
            return policy.generator_for(options, size);
        }
        let mut generator = policy.generator(options)?;
        generator.retain_finished();
        Ok(generator)
    }

    fn start_environment<'scope>(
        &'a self,
        id: usize,
        answers: Sender<(usize, Answer)>,
        scope: &'scope Scope<'scope, 'a>,
    ) -> Sender<Order> {
        let ((group, problem), judge) = (&self.problems[id / self.plan.group_size], self.judge);
        // Like held-out rows, held-out episodes are the same whatever the seed, so that runs compare.
        let run_seed = match (self.plan.purpose, self.settings.task_format) {
            (Purpose::Evaluation, TaskFormat::V2) => 0,
            _ => self.settings.seed,
        };
        let seed = key(run_seed, Purpose::Environment, &[self.plan.purpose as u64, self.plan.step, *group as u64]);
        let (task, (sender, orders)) = (&*problem.task, channel());
        // Nobody listens once the batch has failed, and that is no fault.
        let answer = move |answer| drop(answers.send((id, answer)));
        let failed = |cause: String| {
            Answer::Ended(Outcome::new(Err(Failure::new(FailureKind::Unavailable, cause))), JsonObject::new())
        };
        let unstarted = answer.clone();
        let play = move || {
            let play = || Some(host(&mut *judge.session(seed)?, task, &orders, &answer));
            let ended = catch_unwind(AssertUnwindSafe(play)).ok().flatten();
            answer(ended.unwrap_or_else(|| failed("the engine could not play the episode".into())));
        };
        if let Err(error) = thread::Builder::new().name("episode".to_owned()).spawn_scoped(scope, play) {
            unstarted(failed(format!("cannot start a thread: {error}")));
        }
        sender
    }

    fn key_of(&self, id: usize) -> u64 {
        let Plan { purpose, step, group_size, .. } = *self.plan;
        key(self.settings.seed, purpose, &[step, self.problems[id / group_size].0 as u64, (id % group_size) as u64])
    }
}

impl Collector<'_> {
    fn begin(&mut self, id: usize, environment: Option<Sender<Order>>) -> Result<()> {
        let Batch { settings, model, problems, plan, .. } = *self.batch;
        let mut live = Live { dialogue: Dialogue::new(settings, model), environment };
        if live.environment.is_none() {
            let Problem { ids, prefill, .. } = problems[id / plan.group_size].1.clone();
            live.dialogue.show(ChatPrompt { ids, prefill }, true);
            self.generator.add_request(live.request(id, self.batch))?;
        }
        self.live.insert(id, live);
        Ok(())
    }

    fn hear(&mut self, id: usize, answer: Answer) -> Result<()> {
        let Some(live) = self.live.get_mut(&id) else { return Ok(()) };
        let end = match answer {
            Answer::Opened(opening) => live.dialogue.open(opening).map(|()| None),
            Answer::Stepped(turn) => live.dialogue.observe(turn),
            Answer::Ended(outcome, state) => {
                self.end(id, Some(outcome), state);
                return Ok(());
            }
        };
        match end {
            Ok(None) => self.generator.add_request(live.request(id, self.batch))?,
            Ok(Some(stop_reason)) => live.tell(Order::Finish(stop_reason)),
            Err(failure) => live.tell(Order::Fail(failure)),
        }
        Ok(())
    }

    fn reply(&mut self, completion: Completion) -> Result<()> {
        let id = completion.id;
        let Some(live) = self.live.get_mut(&id) else { return Ok(()) };
        let (message, stop_reason) = live.dialogue.reply(completion)?;
        match live.environment {
            Some(_) => live.tell(Order::Step(message, stop_reason)),
            None => self.end(id, None, JsonObject::new()),
        }
        Ok(())
    }

    fn end(&mut self, id: usize, played: Option<Outcome>, state: JsonObject) {
        let Some(Live { mut dialogue, .. }) = self.live.remove(&id) else { return };
        self.generator.release(id);
        let Batch { problems, plan, judge, .. } = *self.batch;
        let group = id / plan.group_size;
        let opening = dialogue.prompt.take();
        let (mut episode, mut rollout) = dialogue.close();
        episode.opening = opening;
        rollout.state = state;
        rollout.seed = key(self.batch.key_of(id), Purpose::Scoring, &[]);

        let task = &problems[group].1.task;
        let verdicts = self.verdicts.entry(group).or_insert_with(|| match plan.scoring {
            Scoring::AsItEnds => judge.open(task, plan.group_size),
            Scoring::Deferred => Verdicts::Deferred(plan.group_size),
        });
        verdicts.submit(id % plan.group_size, episode.task(task), rollout.clone());
        self.ended.insert(id, (episode, rollout, played));
    }

    /// Waits for the scores.
    fn groups(self) -> Vec<Group> {
        let mut ended = self.ended;
        if let Some(Environment::Remote(remote)) = self.batch.judge.environment() {
            for (_, rollout, played) in ended.values_mut() {
                played.iter_mut().for_each(|outcome| remote.review(outcome, rollout.stop_reason));
            }
        }
        let mut ended = ended.into_values();
        let group = |(group, verdicts): (usize, Verdicts)| {
            let mut outcomes = verdicts.wait();
            let attempts = outcomes.iter_mut().zip(ended.by_ref()).map(|(outcomes, (episode, rollout, played))| {
                outcomes.extend(played);
                (episode, rollout)
            });
            let (episodes, rollouts): (Vec<Episode>, _) = attempts.unzip();
            let first_opened = episodes.iter().find(|episode| episode.opening.is_some()).unwrap_or(&episodes[0]);
            Group { task: first_opened.task(&self.batch.problems[group].1.task), episodes, rollouts, outcomes }
        };
        self.verdicts.into_iter().map(group).collect()
    }
}

impl Live<'_> {
    fn request(&self, id: usize, batch: &Batch) -> Request {
        let room = if self.environment.is_some() { self.dialogue.room(false) } else { usize::MAX };
        Request {
            id,
            prompt: self.dialogue.context().to_vec(),
            max_new_tokens: batch.settings.max_completion_length.min(room),
            // Draws go by position, and a fresh context comes to the same positions again.
            key: match self.dialogue.turns {
                0 => batch.key_of(id),
                turn => key(batch.key_of(id), Purpose::Turn, &[turn as u64]),
            },
        }
    }

    fn tell(&self, order: Order) {
        // An environment that has stopped listening has sent its last answer.
        if let Some(environment) = &self.environment {
            drop(environment.send(order));
        }
    }
}
