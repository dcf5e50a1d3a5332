//! Samples groups of trajectories in one continuous batch. Each is scored as it ends, while the others still decode.
//!
//! Every trajectory is an episode: it opens with a prompt, and then the model and the environment take turns.
//! Without an environment, it opens with its task's prompt and ends after one reply.

use std::collections::BTreeMap;
use std::iter::from_fn;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use rollout_policy::{
    BatchSize, Completion, Draws, GenerationOptions, Generator, Policy, Request, SamplingParams, StopStrings,
};
use serde::{Deserialize, Serialize};

use super::builder::TrajectoryBuilder;
use super::env_thread::{EnvMessage, EnvThread};
use crate::config::{EnvironmentSettings, SamplingSettings, Settings, TaskFormat};
use crate::distributed::process_group::{Command, ProcessGroup};
use crate::env::episode::{Action, EpisodeResult, Observation};
use crate::events::Stopper;
use crate::model::loading::Model;
use crate::reward::scorer::PendingGroup;
use crate::reward::set::RewardSet;
use crate::rng::{Purpose, key};
use crate::types::{Group, Outcome, Rollout, TokenizedPrompt, Trajectory};
use crate::{Error, Result};

/// Less than one decoding step on a CPU.
const MESSAGE_WINDOW: Duration = Duration::from_millis(3);

pub(crate) struct RolloutWorker {
    pub model: Model,
    pub rewards: RewardSet,
    pub ranks: ProcessGroup,
    pub stopper: Stopper,
    /// The ids that end a completion.
    pub eos_ids: Vec<u32>,
    seed: u64,
    sampling: SamplingSettings,
    limits: EnvironmentSettings,
    chosen_max_sequences: Option<usize>,
    max_live_episodes: usize,
}

/// One group that is to be sampled.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct GroupRequest {
    pub prompt: TokenizedPrompt,
    /// Its index among the prompts of its batch, which keys its random draws.
    rng_index: usize,
    /// Which of the step's groups it is, which decides its rank. It differs from `rng_index` only in resampling.
    pub slot: usize,
    decoding: Decoding,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
enum Decoding {
    /// As many trajectories as the plan says.
    Sampled,
    /// A single one. A groupwise reward has nothing to compare it with, so with one of those its only outcome is the
    /// environment's, until [`RewardSet::rescore_among`] adds the others.
    Greedy,
}

/// How to sample one batch.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct RolloutPlan {
    #[serde(with = "SamplingFields")]
    pub sampling: SamplingParams,
    pub group_size: usize,
    /// With the seed, these two key the draws.
    pub purpose: Purpose,
    /// Tells apart the batches of one purpose. In training it is the step.
    pub batch_id: u64,
    /// Set if the learner will use these trajectories: about how many tokens' activations to cache for it.
    pub activation_cache_tokens: Option<usize>,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "SamplingParams")]
struct SamplingFields {
    temperature: f32,
    top_p: f32,
    top_k: usize,
    min_p: f32,
}

/// One rank's part of a batch.
#[derive(Deserialize, Serialize)]
pub(crate) struct CollectRequest {
    requests: Vec<GroupRequest>,
    plan: RolloutPlan,
}

/// Scored groups, in the order of their requests.
#[derive(Default)]
pub(crate) struct ScoredGroups {
    pub groups: Vec<Group>,
    /// Those that resampling has taken out of `groups`.
    pub replaced: Vec<Group>,
    pub generation_time: Duration,
    /// The wait for scores after the last trajectory ended.
    pub scoring_time: Duration,
}

impl GroupRequest {
    pub fn for_prompts(prompts: impl IntoIterator<Item = TokenizedPrompt>) -> Vec<Self> {
        prompts
            .into_iter()
            .enumerate()
            .map(|(index, prompt)| Self { prompt, rng_index: index, slot: index, decoding: Decoding::Sampled })
            .collect()
    }

    /// For the likeliest trajectory of the same prompt.
    pub fn greedy(&self) -> Self {
        Self { decoding: Decoding::Greedy, ..self.clone() }
    }

    fn size(&self, plan: &RolloutPlan) -> usize {
        if self.decoding == Decoding::Greedy { 1 } else { plan.group_size }
    }
}

impl ScoredGroups {
    pub fn append(&mut self, later: Self) {
        self.groups.extend(later.groups);
        self.replaced.extend(later.replaced);
        self.generation_time += later.generation_time;
        self.scoring_time += later.scoring_time;
    }
}

impl RolloutWorker {
    pub fn new(model: Model, rewards: RewardSet, ranks: ProcessGroup, settings: &Settings) -> Self {
        Self {
            eos_ids: model.tokenizer.eos_ids().to_vec(),
            model,
            rewards,
            ranks,
            stopper: Stopper::new(),
            seed: settings.seed,
            sampling: settings.sampling.clone(),
            limits: settings.environment.clone(),
            chosen_max_sequences: settings.hardware.chosen_max_sequences(),
            max_live_episodes: settings.hardware.max_live_episodes(),
        }
    }

    /// A plan that samples as training does.
    pub fn plan(&self, purpose: Purpose, batch_id: u64, group_size: usize) -> RolloutPlan {
        let sampling = self.sampling.params();
        RolloutPlan { sampling, group_size, purpose, batch_id, activation_cache_tokens: None }
    }

    /// Samples and scores one group for each request, shared among the ranks.
    pub fn collect(&self, policy: &mut Policy, requests: &[GroupRequest], plan: &RolloutPlan) -> Result<ScoredGroups> {
        let own = self.ranks.scatter(Command::Collect, |rank| {
            let shard = requests.iter().filter(|request| self.ranks.owner(request.slot) == rank);
            CollectRequest { requests: shard.cloned().collect(), plan: *plan }
        })?;
        let mut scored = self.collect_shard(policy, &own)?;

        let waiting = Instant::now();
        let slots = requests.iter().map(|request| request.slot);
        scored.groups = self.ranks.gather_in_order(scored.groups, slots, &self.stopper)?;
        scored.generation_time += waiting.elapsed();
        Ok(scored)
    }

    /// This rank's part of [`Self::collect`].
    pub fn collect_shard(&self, policy: &mut Policy, shard: &CollectRequest) -> Result<ScoredGroups> {
        if shard.requests.is_empty() {
            return Ok(ScoredGroups::default());
        }
        if let Some(tokens) = shard.plan.activation_cache_tokens {
            policy.begin_caching_activations(tokens);
        }
        let scored =
            policy.retry_on_oom(|policy| thread::scope(|scope| RolloutLoop::new(self, policy, shard)?.run(scope)));
        scored?.ok_or(Error::Stopped)
    }

    fn generator<'a>(&'a self, policy: &'a Policy, shard: &CollectRequest) -> rollout_policy::Result<Generator<'a>> {
        let sequences = shard.requests.iter().map(|request| request.size(&shard.plan)).sum();
        let prompt_lengths = || shard.requests.iter().map(|request| request.prompt.ids.len());
        let completion_tokens = self.sampling.max_completion_length;
        let strings = self.sampling.stop_strings.as_slice();
        let options = GenerationOptions {
            sampling: shard.plan.sampling,
            eos: &self.eos_ids,
            stop: (!strings.is_empty()).then_some(StopStrings { tokenizer: &self.model.tokenizer, strings }),
            max_sequences: policy.max_sequences(self.chosen_max_sequences)?.min(sequences),
            max_tokens_per_sequence: prompt_lengths().max().unwrap_or(0) + completion_tokens,
        };
        if self.rewards.environment().is_none() {
            let size = BatchSize { requests: sequences, prompt_tokens: prompt_lengths().sum(), completion_tokens };
            return policy.generator_for(options, size);
        }
        let max_tokens_per_sequence = self.limits.max_episode_tokens.min(self.model.positions());
        let mut generator = policy.generator(GenerationOptions { max_tokens_per_sequence, ..options })?;
        // The next turn goes on from the keys and values of this one.
        generator.retain_finished();
        Ok(generator)
    }
}

/// A batch under way. A trajectory's id is `group * group_size + member`, with the groups counted within the shard.
struct RolloutLoop<'a> {
    worker: &'a RolloutWorker,
    requests: &'a [GroupRequest],
    plan: &'a RolloutPlan,
    generator: Generator<'a>,
    live: BTreeMap<usize, LiveTrajectory<'a>>,
    ended: BTreeMap<usize, EndedTrajectory>,
    /// By group.
    pending_scores: BTreeMap<usize, PendingGroup>,
    started: Instant,
}

struct LiveTrajectory<'a> {
    builder: TrajectoryBuilder<'a>,
    environment: Option<EnvThread>,
}

struct EndedTrajectory {
    trajectory: Trajectory,
    rollout: Rollout,
    /// The environment's return.
    outcome: Option<Outcome>,
}

impl<'a> RolloutLoop<'a> {
    fn new(worker: &'a RolloutWorker, policy: &'a Policy, shard: &'a CollectRequest) -> rollout_policy::Result<Self> {
        Ok(Self {
            started: Instant::now(),
            worker,
            requests: &shard.requests,
            plan: &shard.plan,
            generator: worker.generator(policy, shard)?,
            live: BTreeMap::new(),
            ended: BTreeMap::new(),
            pending_scores: BTreeMap::new(),
        })
    }

    /// `None` if the run is stopped meanwhile.
    fn run<'scope>(mut self, scope: &'scope Scope<'scope, '_>) -> rollout_policy::Result<Option<ScoredGroups>>
    where
        'a: 'scope,
    {
        let plan = self.plan;
        let ids_of = |(group, request): (usize, &GroupRequest)| (group * plan.group_size..).take(request.size(plan));
        let mut unstarted = Vec::from_iter(self.requests.iter().enumerate().flat_map(ids_of)).into_iter();
        let count = unstarted.len();
        let max_live = match self.worker.rewards.environment() {
            Some(_) => self.worker.max_live_episodes.min(self.generator.max_live_sequences().unwrap_or(usize::MAX)),
            None => count,
        };
        let (sender, env_messages) = channel();

        while self.ended.len() < count {
            if self.worker.stopper.is_stopped() {
                return Ok(None);
            }
            for id in unstarted.by_ref().take(max_live - self.live.len()) {
                self.start(id, &sender, scope)?;
            }
            // With nothing to decode, all that is left is to wait for an environment.
            let awaited = if self.generator.is_idle() { self.await_messages(&env_messages) } else { Vec::new() };
            for (id, message) in awaited.into_iter().chain(env_messages.try_iter()) {
                match message {
                    EnvMessage::Observed(observation) => self.on_observation(id, observation)?,
                    EnvMessage::Ended(result) => self.end(id, Some(result)),
                }
            }
            if !self.generator.is_idle() {
                for completion in self.generator.step()? {
                    self.on_completion(completion)?;
                }
            }
        }
        let started = self.started;
        let generation_time = started.elapsed();
        let groups = self.wait_for_scores();
        let scoring_time = started.elapsed() - generation_time;
        Ok(Some(ScoredGroups { groups, replaced: Vec::new(), generation_time, scoring_time }))
    }

    /// The next message, and those that follow it closely. Equal episodes decode as one only if they start together.
    fn await_messages(&self, messages: &Receiver<(usize, EnvMessage)>) -> Vec<(usize, EnvMessage)> {
        let first = messages.recv().ok();
        let deadline = Instant::now() + MESSAGE_WINDOW;
        let others = from_fn(|| messages.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok());
        first.into_iter().chain(others).take(self.live.len()).collect()
    }

    /// A plain prompt goes to the generator at once. An environment first has to give its opening.
    fn start<'scope>(
        &mut self,
        id: usize,
        env_messages: &Sender<(usize, EnvMessage)>,
        scope: &'scope Scope<'scope, '_>,
    ) -> rollout_policy::Result<()>
    where
        'a: 'scope,
    {
        let worker = self.worker;
        let request = &self.requests[id / self.plan.group_size];
        let mut builder = TrajectoryBuilder::new(&worker.model, &worker.limits);
        let Some(source) = worker.rewards.environment() else {
            builder.open_with_prompt(&request.prompt);
            self.live.insert(id, LiveTrajectory { builder, environment: None });
            return self.request_reply(id);
        };
        let seed = self.environment_seed(request);
        let env_messages = env_messages.clone();
        // Nobody listens once the batch has failed, and that is no fault.
        let send = move |message| drop(env_messages.send((id, message)));
        let start = move || worker.rewards.start_episode(source, seed);
        let environment = EnvThread::spawn(scope, start, &request.prompt.task, send);
        self.live.insert(id, LiveTrajectory { builder, environment: Some(environment) });
        Ok(())
    }

    /// Has the generator continue all of the trajectory's context.
    fn request_reply(&mut self, id: usize) -> rollout_policy::Result<()> {
        let live = &self.live[&id];
        let mut max_new_tokens = self.worker.sampling.max_completion_length;
        if live.environment.is_some() {
            max_new_tokens = max_new_tokens.min(live.builder.tokens_left());
        }
        // The turn is part of the key: a fresh context repeats positions, and would reuse their random numbers.
        let draws = match (self.requests[id / self.plan.group_size].decoding, live.builder.turns()) {
            (Decoding::Greedy, _) => Draws::Greedy,
            (Decoding::Sampled, 0) => Draws::Keyed(self.trajectory_key(id)),
            (Decoding::Sampled, turn) => Draws::Keyed(key(self.trajectory_key(id), Purpose::Turn, &[turn as u64])),
        };
        self.generator.add_request(Request { id, prompt: live.builder.context().to_vec(), max_new_tokens, draws })
    }

    /// The model has replied. That goes to the environment, or without one ends the trajectory.
    fn on_completion(&mut self, completion: Completion) -> rollout_policy::Result<()> {
        let id = completion.id;
        let Some(live) = self.live.get_mut(&id) else { return Ok(()) };
        let reply = live.builder.add_reply(completion)?;
        match &live.environment {
            Some(environment) => environment.act(Ok(reply)),
            None => self.end(id, None),
        }
        Ok(())
    }

    /// The environment has spoken. The model replies, unless the episode is done or at one of its limits.
    fn on_observation(&mut self, id: usize, observation: Observation) -> rollout_policy::Result<()> {
        let Some(LiveTrajectory { builder, environment: Some(environment) }) = self.live.get_mut(&id) else {
            return Ok(());
        };
        match builder.add_observation(observation) {
            Ok(None) => return self.request_reply(id),
            Ok(Some(stop_reason)) => environment.act(Ok(Action::Finish(stop_reason))),
            Err(failure) => environment.act(Err(failure)),
        }
        Ok(())
    }

    /// Hands the trajectory to the reward functions, which score it on other threads.
    fn end(&mut self, id: usize, episode: Option<EpisodeResult>) {
        let Some(live) = self.live.remove(&id) else { return };
        self.generator.release(id);
        let (trajectory, mut rollout) = live.builder.finish();
        rollout.seed = key(self.trajectory_key(id), Purpose::Scoring, &[]);
        rollout.state = episode.as_ref().map(EpisodeResult::state).unwrap_or_default();

        let group = id / self.plan.group_size;
        let request = &self.requests[group];
        if request.decoding == Decoding::Sampled || !self.worker.rewards.plugins().is_groupwise() {
            let task = &request.prompt.task;
            let open = || self.worker.rewards.open_group(task, request.size(self.plan));
            let pending = self.pending_scores.entry(group).or_insert_with(open);
            pending.submit_for(id % self.plan.group_size, trajectory.prompt(task), rollout.clone());
        }
        self.ended.insert(id, EndedTrajectory { trajectory, rollout, outcome: episode.map(|result| result.outcome) });
    }

    fn wait_for_scores(mut self) -> Vec<Group> {
        // The KV cache is of no more use.
        drop(self.generator);
        // An OpenEnv episode that a limit cut off may have escaped a penalty. That is judged by what the whole batch
        // paid.
        if let Some(environment) = self.worker.rewards.environment() {
            for ended in self.ended.values_mut() {
                if let Some(outcome) = &mut ended.outcome {
                    environment.review(outcome, ended.rollout.stop_reason);
                }
            }
        }
        let mut ended = self.ended.into_values();
        let mut groups = Vec::new();
        for (index, request) in self.requests.iter().enumerate() {
            let mut outcomes = match self.pending_scores.remove(&index) {
                Some(pending) => pending.wait(),
                None => vec![Vec::new(); request.size(self.plan)],
            };
            let mut trajectories = Vec::new();
            let mut rollouts = Vec::new();
            for (outcomes, ended) in outcomes.iter_mut().zip(ended.by_ref()) {
                outcomes.extend(ended.outcome);
                trajectories.push(ended.trajectory);
                rollouts.push(ended.rollout);
            }
            let first_opened = trajectories.iter().find(|it| it.opening.is_some()).unwrap_or(&trajectories[0]);
            groups.push(Group { task: first_opened.task(&request.prompt.task), trajectories, rollouts, outcomes });
        }
        groups
    }

    /// All of a trajectory's random draws follow from this.
    fn trajectory_key(&self, id: usize) -> u64 {
        let group = self.requests[id / self.plan.group_size].rng_index;
        let member = id % self.plan.group_size;
        key(self.worker.seed, self.plan.purpose, &[self.plan.batch_id, group as u64, member as u64])
    }

    /// The same for all of a group, so that its episodes compare.
    fn environment_seed(&self, request: &GroupRequest) -> u64 {
        // Like held-out rows, held-out episodes are the same whatever the seed, so that runs compare.
        // A run that began in run folder format 1 keeps the episodes that it had.
        let run_seed = match (self.plan.purpose, self.worker.model.dataset.task_format) {
            (Purpose::Evaluation, TaskFormat::V2) => 0,
            _ => self.worker.seed,
        };
        key(run_seed, Purpose::Environment, &[self.plan.purpose as u64, self.plan.batch_id, request.rng_index as u64])
    }
}
