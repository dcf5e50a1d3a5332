//! Samples a large step in waves of groups, and learns from each while the policy still has its activations.
//!
//! The CPU's gradient adds up group by group, so the cut changes no bit, and is free to follow threads and timings.

use std::mem::take;

use super::collect::{Collected, Plan};
use super::episode::{Episode, Problem, advantages};
use super::gradient::{Judged, Lesson, Passes, judged};
use super::trainer::Trainer;
use crate::Result;
use crate::config::{Aggregation, RewardScaling, Settings};

/// With fewer rows for each thread, a decoding pass mostly waits for the weights, and more such passes do not pay.
const LEAST_ROWS_PER_THREAD: f64 = 8.0;

#[derive(Default)]
pub(super) struct Waves {
    last: Option<Wave>,
    /// How many of the step's first groups the gradient holds already, and what their passes measured.
    learnt: (usize, Passes),
}

impl Waves {
    /// Of the step's groups so far, those that are still to be learnt from.
    pub fn next_lesson<'a>(
        &mut self,
        groups: impl IntoIterator<Item = Judged<'a>>,
        settings: &'a Settings,
    ) -> Lesson<'a> {
        let (learnt, passes) = take(&mut self.learnt);
        let mut lesson = Lesson::new(groups.into_iter().skip(learnt), settings);
        lesson.earlier = passes;
        lesson
    }
}

/// What the next wave is taken to be like.
#[derive(Clone, Copy)]
struct Wave {
    groups: usize,
    /// Of one group's episodes, how many are in a decoding pass on average.
    decoding: f64,
    /// Each wave would wait for its scores, where one large batch waits once.
    has_slow_rewards: bool,
}

impl Wave {
    fn of(Collected { groups, generating, scoring }: &Collected) -> Option<Self> {
        let lengths = || groups.iter().flat_map(|group| &group.episodes).map(Episode::sampled_tokens);
        let decoding = lengths().sum::<usize>() as f64 / (groups.len() * lengths().max()?.max(1)) as f64;
        Some(Self { groups: groups.len(), decoding, has_slow_rewards: *scoring > *generating / 10 })
    }

    /// How many of the groups that are `left` go next. `fitting` is how many can be kept, from the fullest keeping to
    /// the leanest: what a small wave need not compute again is worth more than a large one's faster decoding.
    fn next_size(self, left: usize, fitting: [usize; 3], threads: usize) -> usize {
        let pays = |groups: &usize| *groups as f64 * self.decoding >= LEAST_ROWS_PER_THREAD * threads as f64;
        let most = fitting.into_iter().find(pays).filter(|_| !self.has_slow_rewards);
        most.map_or(left, |most| left.div_ceil(left.div_ceil(most)))
    }
}

impl Trainer {
    /// Leaves the last wave to [`Self::learn`]. Each problem comes with its index in the step.
    pub fn collect_in_waves(&mut self, problems: &[(usize, Problem)], plan: &Plan) -> Result<Collected> {
        let (rewards, mut all) = (self.judge.rewards(), Collected::default());
        while all.groups.len() < problems.len() {
            let left = &problems[all.groups.len()..];
            let size = self.begin_wave(left);
            let wave = self.collect_share(&left[..size], plan)?;
            self.waves.last = Wave::of(&wave);
            all.append(wave);
            if size < left.len() {
                // A GPU keeps nothing, and so has no waves: its retry after a lack of memory would clear the earlier ones.
                // Nor does dropout, so no key is needed.
                assert!(self.policy.capabilities().batch_invariant && self.settings.lora_dropout == 0.0);
                let advantages = advantages(&all.groups, &rewards, &self.settings);
                let mut lesson = self.waves.next_lesson(judged(&all.groups, &advantages), &self.settings);
                self.waves.learnt = (all.groups.len(), lesson.accumulate(&mut self.policy, 0)?);
            }
        }
        Ok(all)
    }

    /// Chooses the next wave's size, and tells the policy what to expect.
    fn begin_wave(&mut self, left: &[(usize, Problem)]) -> usize {
        let Self { settings, policy, waves, .. } = &*self;
        let plays = self.judge.environment().is_some();
        let longest_prompt = left.iter().map(|(_, problem)| problem.ids.len()).max().unwrap_or(0);
        let full_length = longest_prompt + settings.num_generations * settings.max_completion_length;
        let most = if plays { usize::MAX } else { full_length * (1 + settings.max_resamples) };
        // An eighth to spare, since a wave that outgrows its room loses all that it has kept.
        let like = |last: Wave| (policy.generated_tokens().div_ceil(last.groups) * 9 / 8).clamp(1, most);
        let group_tokens = waves.last.map_or(full_length, like);

        let first = Wave { groups: 0, decoding: settings.num_generations as f64, has_slow_rewards: false };
        let stands_alone = settings.num_iterations == 1
            && settings.max_resamples == 0
            && settings.scale_rewards != RewardScaling::Batch
            && settings.multi_objective_aggregation == Aggregation::SumThenNormalize;
        // Environments' waits overlap best in one batch.
        let room = if stands_alone && !plays { policy.activation_cache_capacity() } else { [0; 3] };
        let fitting = room.map(|tokens| tokens / group_tokens);
        let size = waves.last.unwrap_or(first).next_size(left.len(), fitting, policy.threads());
        self.policy.begin_caching_activations(size * group_tokens);
        size
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::LossType;
    use crate::train::tests::trainer_keeping;

    #[test]
    fn waves_are_even_and_made_only_where_they_pay() {
        let wave = Wave { groups: 1, decoding: 16.0, has_slow_rewards: false };
        let sizes = [(20, 2), (5, 4), (3, 3), (3, 9), (3, 0)].map(|(left, most)| wave.next_size(left, [most; 3], 2));
        assert_eq!(sizes, [2, 3, 3, 3, 3]);
        assert_eq!([2, 3].map(|threads| wave.next_size(5, [1; 3], threads)), [1, 5]);
        assert_eq!(Wave { decoding: 15.0, ..wave }.next_size(5, [1; 3], 2), 5);
        assert_eq!(Wave { has_slow_rewards: true, ..wave }.next_size(5, [1; 3], 2), 5);
    }

    #[test]
    fn a_wave_keeps_as_fully_as_its_threads_allow() {
        let wave = Wave { groups: 1, decoding: 8.0, has_slow_rewards: false };
        assert_eq!([2, 4, 7, 8].map(|threads| wave.next_size(20, [3, 4, 7], threads)), [3, 4, 7, 20]);
    }

    /// The size of the last wave, and all that two steps leave apart from their times and from what only recomputing measures.
    fn run(settings: &Settings, activation_cache_bytes: usize) -> (usize, String) {
        let shape = Settings { prompts_per_step: 5, max_completion_length: 8, learning_rate: 0.01, ..settings.clone() };
        let mut trainer = trainer_keeping(shape, activation_cache_bytes);
        trainer.eos_ids = (0..1000).step_by(25).collect();
        let mut step = |step| {
            let mut metrics = trainer.step(step).unwrap().0.metrics;
            metrics.retain(|name, _| !name.contains("time") && !name.starts_with("sampling/"));
            assert!(metrics["grad_norm"] > 0.0);
            (trainer.waves.last.take().unwrap().groups, metrics)
        };
        let [(size, first), (_, second)] = [0, 1].map(&mut step);
        (size, format!("{first:?} {second:?} {:?}", trainer.policy.parameters().unwrap()))
    }

    #[test]
    fn waves_change_no_bit_and_are_not_made_where_groups_depend_on_each_other() {
        let usual = Settings::default;
        let cases = [
            (true, usual()),
            (true, Settings { loss_type: LossType::Grpo, beta: 0.1, mask_truncated_completions: true, ..usual() }),
            (false, Settings { scale_rewards: RewardScaling::Batch, ..usual() }),
            (false, Settings { multi_objective_aggregation: Aggregation::NormalizeThenSum, ..usual() }),
            (false, Settings { num_iterations: 2, ..usual() }),
            (false, Settings { max_resamples: 1, ..usual() }),
        ];
        let tokens_in_a_gib = trainer_keeping(usual(), 1 << 30).policy.activation_cache_capacity()[2];
        for (is_cut, settings) in cases {
            let [plain, whole, cut] = [0, 1 << 30, (200 << 30) / tokens_in_a_gib].map(|bytes| run(&settings, bytes));
            assert_eq!((plain.0, whole.0, cut.0 < 5), (5, 5, is_cut));
            assert!(plain.1 == whole.1 && plain.1 == cut.1);
        }
    }
}
