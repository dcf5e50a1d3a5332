//! Cuts a large step into chunks of groups whose activations fit the policy's cache.
//!
//! The cached activations of sampling spare the learner its forward pass. The gradient adds up one prefix tree after
//! another, and a chunk is whole trees. So the cut changes no bit, and is free to follow memory, threads and timings.

use rollout_policy::{MemoryKind, Policy};

use crate::config::{Aggregation, RewardScaling, Settings};
use crate::rollout::worker::{GroupRequest, RolloutWorker, ScoredGroups};
use crate::types::Trajectory;

/// With fewer rows for each thread, a decoding pass mostly waits for the weights, and more such passes do not pay.
const MIN_ROWS_PER_THREAD: f64 = 8.0;

/// The smallest tree, in sequences. Much smaller ones would not fill a training pass.
const MIN_TREE_SEQUENCES: usize = 32;

/// Each tree computes again what all prompts share, so it has room for at least this many times as many other tokens.
const MIN_TREE_PER_SHARED_TOKEN: usize = 32;

/// Prompts that are sampled and learnt from together.
pub(crate) struct Chunk<'a> {
    pub requests: &'a [GroupRequest],
    /// How many tokens each rank should expect to cache.
    pub activation_cache_tokens: usize,
}

/// It sizes chunks by rank 0's share of them.
pub(crate) struct ChunkPlanner {
    ranks: usize,
    group_size: usize,
    max_completion_length: usize,
    /// The first round of sampling, and those of resampling.
    rounds: usize,
    has_environment: bool,
    has_dropout: bool,
    /// Whether a group's gradient depends on no other group, and is needed once.
    groups_are_independent: bool,
    last: Option<ChunkProfile>,
}

/// What the last chunk was like, and so what the next is taken to be like.
#[derive(Clone, Copy)]
struct ChunkProfile {
    /// On each rank.
    groups: usize,
    /// Of one group's trajectories, or one tree's, how many are in a decoding pass on average.
    decoding_rows: f64,
    /// Each chunk would wait for its scores, where one large batch waits once.
    has_slow_rewards: bool,
}

impl ChunkPlanner {
    pub fn new(worker: &RolloutWorker, settings: &Settings) -> Self {
        let Settings { training, loss, sampling, .. } = settings;
        Self {
            ranks: worker.ranks.size(),
            group_size: training.num_generations,
            max_completion_length: sampling.max_completion_length,
            rounds: 1 + training.max_resamples,
            has_environment: worker.rewards.environment().is_some(),
            has_dropout: settings.policy.lora_dropout > 0.0,
            groups_are_independent: training.num_iterations == 1
                && training.max_resamples == 0
                && loss.scale_rewards != RewardScaling::Batch
                && loss.multi_objective_aggregation == Aggregation::SumThenNormalize,
            last: None,
        }
    }

    /// How many consecutive groups of a step make one prefix tree. `None` is all, and then the step is one chunk.
    ///
    /// The trees decide the gradient's rounding, so they follow from the settings and the prompts alone.
    pub fn slots_per_tree(&self, policy: &Policy, requests: &[GroupRequest]) -> Option<usize> {
        if !policy.capabilities().caches_activations {
            return None;
        }
        // So that a group has the same masks on whichever rank it is.
        if self.has_dropout {
            return Some(1);
        }
        // The waits for an environment overlap best in one batch.
        if !self.groups_are_independent || self.has_environment {
            return None;
        }
        let common_prefix = |pair: &[GroupRequest]| {
            pair[0].prompt.ids.iter().zip(&pair[1].prompt.ids).take_while(|(first, second)| first == second).count()
        };
        let shared = requests.windows(2).map(common_prefix).sum::<usize>() / requests.len().saturating_sub(1).max(1);
        let prompt = requests.iter().map(|request| request.prompt.ids.len()).sum::<usize>() / requests.len().max(1);
        let own = prompt.saturating_sub(shared) + self.group_size * self.max_completion_length;
        let groups =
            MIN_TREE_SEQUENCES.div_ceil(self.group_size).max((MIN_TREE_PER_SHARED_TOKEN * shared).div_ceil(own));
        Some(groups * self.ranks)
    }

    /// The first of the requests that are `left`, or all of them. `None` once there are none.
    pub fn next<'a>(
        &self,
        policy: &Policy,
        left: &'a [GroupRequest],
        slots_per_tree: Option<usize>,
    ) -> Option<Chunk<'a>> {
        let longest_prompt = left.iter().map(|request| request.prompt.ids.len()).max()?;
        let group_tokens = self.expected_group_tokens(policy, longest_prompt);
        let groups = left.len().div_ceil(self.ranks);
        let may_cut = self.groups_are_independent && !self.has_environment;
        let tree = slots_per_tree.filter(|_| may_cut).map_or(groups, |slots| slots.div_ceil(self.ranks));

        let first = ChunkProfile { groups: 0, decoding_rows: self.group_size as f64, has_slow_rewards: false };
        let profile = self.last.unwrap_or(first);
        let of_tree = ChunkProfile { decoding_rows: profile.decoding_rows * tree as f64, ..profile };
        let fitting = policy.activation_cache_capacity().map(|tokens| tokens / group_tokens.saturating_mul(tree));
        let per_rank = groups.min(tree * of_tree.next_size(groups.div_ceil(tree), fitting, policy.threads()));
        // A retry after a lack of memory would clear the gradient of the earlier chunks.
        assert!(per_rank * self.ranks >= left.len() || policy.capabilities().memory != MemoryKind::Device);
        Some(Chunk {
            requests: &left[..left.len().min(per_rank * self.ranks)],
            activation_cache_tokens: per_rank * group_tokens,
        })
    }

    /// Takes note of how a chunk went.
    pub fn observe(&mut self, scored: &ScoredGroups) {
        let lengths = || scored.groups.iter().flat_map(|group| &group.trajectories).map(Trajectory::sampled_tokens);
        self.last = lengths().max().map(|longest| ChunkProfile {
            groups: scored.groups.len().div_ceil(self.ranks),
            decoding_rows: lengths().sum::<usize>() as f64 / (scored.groups.len() * longest.max(1)) as f64,
            has_slow_rewards: scored.scoring_time > scored.generation_time / 10,
        });
    }

    /// How many groups the last chunk had on each rank.
    #[cfg(test)]
    pub fn last_size(&self) -> usize {
        self.last.map_or(0, |last| last.groups)
    }

    fn expected_group_tokens(&self, policy: &Policy, longest_prompt: usize) -> usize {
        let at_full_length = longest_prompt + self.group_size * self.max_completion_length;
        let Some(last) = self.last else { return at_full_length };
        let upper_bound = if self.has_environment { usize::MAX } else { at_full_length * self.rounds };
        // An eighth to spare, since a chunk that outgrows the cache loses all that it has cached.
        (policy.generated_tokens().div_ceil(last.groups) * 9 / 8).clamp(1, upper_bound)
    }
}

impl ChunkProfile {
    /// How many of the trees that are `left` go next. `fitting` is how many fit the cache, from its fullest form to
    /// its leanest: what a small chunk need not compute again is worth more than a large one's faster decoding.
    fn next_size(self, left: usize, fitting: [usize; 3], threads: usize) -> usize {
        let pays = |trees: &usize| *trees as f64 * self.decoding_rows >= MIN_ROWS_PER_THREAD * threads as f64;
        match fitting.into_iter().find(pays) {
            // Chunks of even size.
            Some(largest) if !self.has_slow_rewards => left.div_ceil(left.div_ceil(largest)),
            _ => left,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::train::tests::trainer_caching;

    #[test]
    fn chunks_are_even_and_made_only_where_they_pay() {
        let chunk = ChunkProfile { groups: 1, decoding_rows: 16.0, has_slow_rewards: false };
        let sizes = [(20, 2), (5, 4), (3, 3), (3, 9), (3, 0)].map(|(left, most)| chunk.next_size(left, [most; 3], 2));
        assert_eq!(sizes, [2, 3, 3, 3, 3]);
        assert_eq!([2, 3].map(|threads| chunk.next_size(5, [1; 3], threads)), [1, 5]);
        assert_eq!(ChunkProfile { decoding_rows: 15.0, ..chunk }.next_size(5, [1; 3], 2), 5);
        assert_eq!(ChunkProfile { has_slow_rewards: true, ..chunk }.next_size(5, [1; 3], 2), 5);
    }

    #[test]
    fn a_chunk_caches_as_fully_as_its_threads_allow() {
        let chunk = ChunkProfile { groups: 1, decoding_rows: 8.0, has_slow_rewards: false };
        assert_eq!([2, 4, 7, 8].map(|threads| chunk.next_size(20, [3, 4, 7], threads)), [3, 4, 7, 20]);
    }

    /// The size of the last chunk, and all that two steps leave apart from their times and from what only recomputing
    /// measures.
    fn run(settings: &str, cache_bytes: usize) -> (usize, String) {
        let shape = "prompts_per_step = 10\nmax_completion_length = 8\nlearning_rate = 0.01";
        let mut trainer = trainer_caching(Settings::with(&format!("{shape}\n{settings}")), cache_bytes);
        trainer.worker.eos_ids = (0..1000).step_by(25).collect();
        let mut step = |step| {
            let mut metrics = trainer.step(step).unwrap().report.metrics;
            metrics.retain(|name, _| !name.contains("time") && !name.starts_with("sampling/"));
            assert!(metrics["grad_norm"] > 0.0);
            (trainer.chunks.last.take().unwrap().groups, metrics)
        };
        let [(size, first), (_, second)] = [0, 1].map(&mut step);
        (size, format!("{first:?} {second:?} {:?}", trainer.policy.parameters().unwrap()))
    }

    #[test]
    fn chunks_change_no_bit_and_are_not_made_where_groups_depend_on_each_other() {
        let cases = [
            (true, ""),
            (true, "loss_type = 'grpo'\nbeta = 0.1\nmask_truncated_completions = true"),
            (false, "scale_rewards = 'batch'"),
            (false, "multi_objective_aggregation = 'normalize_then_sum'"),
            (false, "num_iterations = 2"),
            (false, "max_resamples = 1"),
        ];
        let tokens_in_a_gib = trainer_caching(Settings::default(), 1 << 30).policy.activation_cache_capacity()[2];
        for (is_cut, settings) in cases {
            let [plain, whole, cut] = [0, 1 << 30, (400 << 30) / tokens_in_a_gib].map(|bytes| run(settings, bytes));
            assert_eq!((plain.0, whole.0, cut.0 < 10), (10, 10, is_cut));
            assert!(plain.1 == whole.1 && plain.1 == cut.1);
        }
    }
}
