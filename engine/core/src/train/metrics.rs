//! A step's figures, under TRL's names where it has them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::learner::UpdateStats;
use crate::algo::loss_stats::{LossStats, TrajectoryStats};
use crate::config::{EvalSettings, LossSettings, LossType, RatioLevel};
use crate::reward::accounting::{Accounting, MetricFloors};
use crate::reward::passing::Passing;
use crate::reward::spec::RewardSpec;
use crate::stats::Spread;
use crate::types::{Group, Trajectory, outcomes_of};

/// A figure that is always given is NaN in a step where it has no value.
#[derive(Default)]
pub(super) struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    /// The groups beyond those that have `advantages` were replaced. They count, or the reward would lose its extremes.
    pub fn of_groups(
        groups: &[Group],
        advantages: &[Vec<f64>],
        accounting: &Accounting,
        settings: &EvalSettings,
    ) -> Self {
        let mut metrics = Self::default();
        metrics.add_rewards(groups, accounting);
        if let Some(rate) = Passing::of(groups, accounting, settings).and_then(|passing| passing.rate(groups)) {
            metrics.set("pass_rate", rate);
        }
        metrics.add_trajectories(&groups.iter().flat_map(|group| &group.trajectories).collect::<Vec<_>>());
        let flat_groups = advantages.iter().filter(|group| group.iter().all(|&advantage| advantage == 0.0));
        metrics.set("frac_reward_zero_std", flat_groups.count() as f64 / advantages.len() as f64);
        metrics.set("resampled_groups", (groups.len() - advantages.len()) as f64);
        let dropped = groups.iter().filter(|group| accounting.drops(&group.outcomes));
        metrics.set("dropped_groups", dropped.count() as f64);
        metrics
    }

    /// `tokens` counts the prompts' too. `reward` is NaN, since every step gives one.
    pub fn of_supervised_update(update: &UpdateStats, tokens: usize, epoch: f64) -> Self {
        let mut metrics = Self::default();
        metrics.add_update(update);
        metrics.set("loss", update.loss.loss() / update.divisor);
        metrics.set("reward", f64::NAN);
        metrics.set("epoch", epoch);
        metrics.set("step_tokens", tokens as f64);
        metrics.set("reply_tokens", update.loss.tokens());
        metrics
    }

    /// As in TRL's logs, the norm and the rate are the last update's, and the loss's figures the means of all.
    pub fn add_updates(&mut self, updates: &[UpdateStats], settings: &LossSettings) {
        for update @ UpdateStats { loss, divisor, .. } in updates {
            for (name, value) in loss_figures(loss, *divisor, settings) {
                self.add(name, value / updates.len() as f64);
            }
            if let Some(gap) = Spread::of(loss.logp_differences.iter().copied()) {
                self.set("sampling/sampling_logp_difference/mean", gap.mean);
                self.set("sampling/sampling_logp_difference/max", gap.max);
            }
            self.add_update(update);
        }
    }

    fn add_update(&mut self, UpdateStats { loss, learning_rate, update, reduce_time, update_time, .. }: &UpdateStats) {
        self.set("grad_norm", update.grad_norm);
        self.set("learning_rate", *learning_rate);
        self.add("update_skipped", f64::from(!update.applied));
        self.add("time/forward", loss.forward_time.as_secs_f64());
        self.add("time/backward", loss.backward_time.as_secs_f64());
        if let Some(reduce_time) = reduce_time {
            self.add("time/reduce", reduce_time.as_secs_f64());
        }
        self.add("time/update", update_time.as_secs_f64());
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
        for (plugin, RewardSpec { name, .. }) in accounting.rewards.iter().enumerate() {
            let spread = Spread::of(counted.clone().filter_map(|outcomes| accounting.score(plugin, &outcomes[plugin])));
            let failures = outcomes_of(groups).filter_map(|outcomes| outcomes[plugin].failure());
            self.set_mean_and_std(&format!("rewards/{name}/mean"), &format!("rewards/{name}/std"), spread);
            self.set(&format!("rewards/{name}/failures"), failures.count() as f64);
            self.set(&format!("rewards/{name}/weight"), accounting.rewards[plugin].weight);
        }
        for (name, mean) in accounting.metrics(counted.clone(), &MetricFloors::among(counted)) {
            self.set(&format!("plugins/{name}"), mean);
        }
    }

    fn add_trajectories(&mut self, trajectories: &[&Trajectory]) {
        let length = |trajectory: &&Trajectory| trajectory.sampled_tokens() as f64;
        let terminated = || trajectories.iter().filter(|trajectory| !trajectory.truncated);
        self.set_lengths("length", Spread::of(trajectories.iter().map(length)));
        self.set_lengths("terminated_length", Spread::of(terminated().map(length)));
        self.set("completions/clipped_ratio", 1.0 - terminated().count() as f64 / trajectories.len() as f64);
        let unreadable_calls = trajectories.iter().flat_map(|trajectory| &trajectory.unreadable_calls);
        self.set("completions/unreadable_calls", unreadable_calls.count() as f64);
        self.set("step_tokens", trajectories.iter().map(|trajectory| trajectory.tokens() as f64).sum());
        let entropies = trajectories.iter().flat_map(|trajectory| &trajectory.entropies).map(|&entropy| entropy.into());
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

/// The loss, the KL term and the clipping of one update.
fn loss_figures(stats: &LossStats, divisor: f64, settings: &LossSettings) -> Vec<(&'static str, f64)> {
    let sum = |part: fn(&TrajectoryStats) -> f64| stats.trajectories.iter().map(part).sum::<f64>();
    let tokens = stats.tokens().max(1.0);
    // Of the ratios, which belong to tokens or to trajectories: the share over all, and the extremes among
    // trajectories.
    let by_trajectory = settings.importance_sampling_level == RatioLevel::Sequence;
    let shares = |part: fn(&TrajectoryStats) -> f64| {
        let counted = stats.trajectories.iter().filter(|trajectory| by_trajectory || trajectory.tokens > 0.0);
        let spread = Spread::of(counted.map(|trajectory| part(trajectory) / trajectory.tokens.max(1.0)));
        spread.map_or([0.0; 3], |of| [if by_trajectory { of.mean } else { sum(part) / tokens }, of.min, of.max])
    };
    let [low, low_min, _] = shares(|trajectory| trajectory.clipped_low);
    let [high, _, high_max] = shares(|trajectory| trajectory.clipped_high);

    let mut figures = vec![("loss", sum(|trajectory| trajectory.loss) / divisor)];
    if settings.beta != 0.0 {
        figures.push(("kl", sum(|trajectory| trajectory.kl) / tokens));
    }
    match settings.loss_type {
        LossType::Cispo => figures.push(("cispo_clip_ratio", high)),
        _ => figures.extend([
            ("clip_ratio/low_mean", low),
            ("clip_ratio/low_min", low_min),
            ("clip_ratio/high_mean", high),
            ("clip_ratio/high_max", high_max),
            ("clip_ratio/region_mean", low + high),
        ]),
    }
    figures
}
