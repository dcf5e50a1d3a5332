//! A step's figures, under TRL's names where it has them.

use std::collections::BTreeMap;
use std::time::Duration;

use rollout_policy::Update;

use super::accounting::{Accounting, MetricFloors};
use super::episode::{Episode, Group, outcomes_of};
use super::gradient::{Passes, Tally};
use super::passing::Passing;
use crate::config::{LossType, RatioLevel, Settings};
use crate::statistics::Spread;

/// A figure that is always given is NaN in a step where it has no value.
#[derive(Default)]
pub(super) struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    /// The groups beyond those that have `advantages` were replaced. They count, or the reward would lose its extremes.
    pub fn of_groups(groups: &[Group], advantages: &[Vec<f64>], accounting: &Accounting, settings: &Settings) -> Self {
        let mut metrics = Self::default();
        metrics.add_rewards(groups, accounting);
        if let Some(rate) = Passing::of(groups, accounting, settings).and_then(|passing| passing.rate(groups)) {
            metrics.set("pass_rate", rate);
        }
        metrics.add_episodes(&groups.iter().flat_map(|group| &group.episodes).collect::<Vec<_>>());
        let flat_groups = advantages.iter().filter(|group| group.iter().all(|&advantage| advantage == 0.0));
        metrics.set("frac_reward_zero_std", flat_groups.count() as f64 / advantages.len() as f64);
        metrics.set("resampled_groups", (groups.len() - advantages.len()) as f64);
        let dropped = groups.iter().filter(|group| accounting.drops(&group.outcomes));
        metrics.set("dropped_groups", dropped.count() as f64);
        metrics
    }

    /// Adds one update's share to the means over the step.
    pub fn add_passes(&mut self, passes: &Passes, settings: &Settings) {
        let sum = |part: fn(&Tally) -> f64| passes.tallies.iter().map(part).sum::<f64>();
        let tokens = sum(|tally| tally.tokens).max(1.0);
        // Of the ratios, which belong to tokens or to episodes: the share over all, and the extremes among episodes.
        let by_episode = settings.importance_sampling_level == RatioLevel::Sequence;
        let shares = |part: fn(&Tally) -> f64| {
            let counted = passes.tallies.iter().filter(|tally| by_episode || tally.tokens > 0.0);
            let spread = Spread::of(counted.map(|tally| part(tally) / tally.tokens.max(1.0)));
            spread.map_or([0.0; 3], |of| [if by_episode { of.mean } else { sum(part) / tokens }, of.min, of.max])
        };
        let ([low, low_min, _], [high, _, high_max]) = (shares(|t| t.clipped_low), shares(|t| t.clipped_high));

        let mut means = vec![("loss", sum(|tally| tally.loss) / passes.divisor(settings))];
        means.extend((settings.beta != 0.0).then(|| ("kl", sum(|tally| tally.kl) / tokens)));
        match settings.loss_type {
            LossType::Cispo => means.push(("cispo_clip_ratio", high)),
            _ => means.extend([
                ("clip_ratio/low_mean", low),
                ("clip_ratio/low_min", low_min),
                ("clip_ratio/high_mean", high),
                ("clip_ratio/high_max", high_max),
                ("clip_ratio/region_mean", low + high),
            ]),
        }
        means.into_iter().for_each(|(name, value)| self.add(name, value / settings.num_iterations as f64));

        if let Some(gap) = Spread::of(passes.log_prob_gaps.iter().copied()) {
            self.set("sampling/sampling_logp_difference/mean", gap.mean);
            self.set("sampling/sampling_logp_difference/max", gap.max);
        }
        self.add("time/forward", passes.forward.as_secs_f64());
        self.add("time/backward", passes.backward.as_secs_f64());
        passes.summing.into_iter().for_each(|time| self.add("time/reduce", time.as_secs_f64()));
    }

    /// As in TRL's logs, the norm and the rate are the last update's.
    pub fn add_update(&mut self, learning_rate: f64, update: &Update, time: Duration) {
        self.set("grad_norm", update.grad_norm);
        self.set("learning_rate", learning_rate);
        self.add("update_skipped", f64::from(!update.applied));
        self.add("time/update", time.as_secs_f64());
    }

    pub fn count_tokens(&mut self, so_far: &mut f64) {
        *so_far += self.0["step_tokens"];
        self.set("num_tokens", *so_far);
    }

    pub fn set_seconds(&mut self, name: &str, time: Duration) {
        self.set(name, time.as_secs_f64());
    }

    pub fn into_values(self) -> BTreeMap<String, f64> {
        self.0
    }

    fn add_rewards(&mut self, groups: &[Group], accounting: &Accounting) {
        let kept = groups.iter().filter(|group| !accounting.drops(&group.outcomes));
        let counted = kept.flat_map(|group| &group.outcomes);
        let totals = counted.clone().filter_map(|outcomes| accounting.reward(outcomes));
        self.set_mean_and_std("reward", "reward_std", Spread::of(totals));
        for (plugin, name) in accounting.rewards.names.iter().enumerate() {
            let spread = Spread::of(counted.clone().filter_map(|outcomes| accounting.score(plugin, &outcomes[plugin])));
            let failures = outcomes_of(groups).filter_map(|outcomes| outcomes[plugin].failure());
            self.set_mean_and_std(&format!("rewards/{name}/mean"), &format!("rewards/{name}/std"), spread);
            self.set(&format!("rewards/{name}/failures"), failures.count() as f64);
            self.set(&format!("rewards/{name}/weight"), accounting.rewards.weights[plugin]);
        }
        for (name, mean) in accounting.metrics(counted.clone(), &MetricFloors::among(counted)) {
            self.set(&format!("plugins/{name}"), mean);
        }
    }

    fn add_episodes(&mut self, episodes: &[&Episode]) {
        let length = |episode: &&Episode| episode.sampled_tokens() as f64;
        let terminated = || episodes.iter().filter(|episode| !episode.truncated);
        self.set_lengths("length", Spread::of(episodes.iter().map(length)));
        self.set_lengths("terminated_length", Spread::of(terminated().map(length)));
        self.set("completions/clipped_ratio", 1.0 - terminated().count() as f64 / episodes.len() as f64);
        self.set("step_tokens", episodes.iter().map(|episode| episode.tokens() as f64).sum());
        let entropies = episodes.iter().flat_map(|episode| &episode.entropies).map(|&entropy| entropy.into());
        self.set("entropy", Spread::of(entropies).map_or(f64::NAN, |spread| spread.mean));
    }

    fn set_mean_and_std(&mut self, mean: &str, std: &str, spread: Option<Spread>) {
        self.set(mean, spread.as_ref().map_or(f64::NAN, |spread| spread.mean));
        self.set(std, spread.and_then(|spread| spread.std).unwrap_or(f64::NAN));
    }

    /// With no completion of the kind, TRL logs zeros.
    fn set_lengths(&mut self, kind: &str, spread: Option<Spread>) {
        let values = spread.map_or([0.0; 3], |spread| [spread.mean, spread.min, spread.max]);
        for (statistic, value) in ["mean", "min", "max"].into_iter().zip(values) {
            self.set(&format!("completions/{statistic}_{kind}"), value);
        }
    }

    fn add(&mut self, name: &str, value: f64) {
        *self.0.entry(name.to_owned()).or_default() += value;
    }

    fn set(&mut self, name: &str, value: f64) {
        self.0.insert(name.to_owned(), value);
    }
}
