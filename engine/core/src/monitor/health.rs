//! Says in plain words when a run is not learning, without saying it at every step.

use std::collections::VecDeque;

use rollout_sandbox::printable;

use crate::config::LossSettings;
use crate::events::{Evaluation, StepReport};
use crate::reward::spec::{RewardSpec, dropping_failure};
use crate::stats::{Spread, clearly_rises};
use crate::types::Group;

/// The most steps whose rewards are compared with as many others.
const WINDOW: usize = 10;
/// The share of passing completions from which the tasks count as solved.
const SOLVED: f64 = 0.9;
/// Entropy has collapsed below this many nats, if that is also below this share of its peak.
const LOW_ENTROPY: (f64, f64) = (0.1, 0.2);

#[derive(Default)]
pub(crate) struct Health {
    /// They come before the steps that have rewards.
    sft_steps: u64,
    flat_steps: u64,
    skipped_updates: u64,
    masked_steps: u64,
    dropping_steps: u64,
    diverging_evaluations: u64,
    has_shown_unreadable_call: bool,
    flat: Streak,
    cut_off: Streak,
    collapsed: Streak,
    peak_entropy: f64,
    /// Of the last steps.
    rewards: VecDeque<f64>,
    best: Option<Best>,
}

/// The evaluation with the highest reward.
struct Best {
    step: u64,
    reward: f64,
    lower_bound: f64,
    /// Of the first steps after it.
    rewards: Vec<f64>,
}

/// Steps in a row in which something was amiss.
#[derive(Default)]
struct Streak {
    length: u64,
    quiet_until: u64,
}

impl Streak {
    fn count(&mut self, amiss: bool) -> u64 {
        self.length = if amiss { self.length + 1 } else { 0 };
        self.length
    }

    /// True once, and then not until the run is ten times as old.
    fn may_warn(&mut self, step: u64) -> bool {
        let may = step >= self.quiet_until;
        if may {
            self.quiet_until = step.saturating_mul(10);
        }
        may
    }
}

impl Health {
    pub fn after(sft_steps: u64) -> Self {
        Self { sft_steps, ..Self::default() }
    }

    /// `why_flat` is asked only when a warning of equal rewards is due, since it calls the plugins. It is told whether
    /// the rewards of a group have differed before.
    pub fn after_step(
        &mut self,
        report: &StepReport,
        loss: &LossSettings,
        why_flat: &dyn Fn(bool) -> String,
    ) -> Vec<String> {
        let step = report.step;
        let metric = |name: &str| report.metrics[name];
        self.remember(report);
        let mut warnings = Vec::from_iter(self.equal_rewards(report, why_flat));
        warnings.extend(self.mostly_cut_off(report));
        warnings.extend(self.collapsed_entropy(report));
        if loss.mask_truncated_completions
            && metric("completions/clipped_ratio") == 1.0
            && is_due(&mut self.masked_steps)
        {
            warnings.push(format!(
                "step {step} had nothing to learn from{}: every completion was cut off, and \
                 `mask_truncated_completions` leaves those out. Raise `max_completion_length`",
                so_far(self.masked_steps)
            ));
        }
        warnings.extend(self.skipped_update(report));
        warnings
    }

    pub fn skipped_update(&mut self, report: &StepReport) -> Option<String> {
        let rate = if report.is_supervised { "sft.learning_rate" } else { "learning_rate" };
        (report.metrics["update_skipped"] > 0.0 && is_due(&mut self.skipped_updates)).then(|| {
            format!(
                "step {} had a gradient that is not finite{}, so the weights were left as they were. If that goes \
                 on, lower `{rate}`",
                report.step,
                so_far(self.skipped_updates)
            )
        })
    }

    /// Compares with the best evaluation so far.
    pub fn after_evaluation(&mut self, step: u64, evaluation: &Evaluation) -> Vec<String> {
        let scores = &evaluation.sampled;
        let (Some(reward), Some([lower_bound, upper_bound])) = (scores.reward, scores.reward_interval) else {
            return Vec::new();
        };
        let Some(best) = self.best.as_ref().filter(|best| best.reward >= reward) else {
            self.best = Some(Best { step, reward, lower_bound, rewards: Vec::new() });
            return Vec::new();
        };
        let fell = best.reward - reward > (best.reward - best.lower_bound).hypot(upper_bound - reward);
        let rise = |window: usize| {
            let steps = (step.saturating_sub(best.step) / 2).min(window as u64) as usize;
            let earlier = Spread::of(best.rewards.iter().copied().take(steps))?;
            let later = Spread::of(self.rewards.iter().rev().copied().take(steps))?;
            clearly_rises(&earlier, &later).then_some((earlier, later))
        };
        // In the long window, a steep rise looks like noise.
        let diverged = [WINDOW, 3].into_iter().find_map(rise).filter(|_| fell);
        Vec::from_iter(diverged.filter(|_| is_due(&mut self.diverging_evaluations)).map(|(earlier, later)| {
            format!(
                "from step {} to step {step}, training reward rose from {:.3} to {:.3} while held-out reward fell from \
                 {:.3} to {reward:.3}. The model may be learning these tasks by heart, or a flaw in the reward: read \
                 samples.jsonl, add tasks, or stop earlier",
                best.step, earlier.mean, later.mean, best.reward
            )
        }))
    }

    /// Rewards from before a swap do not compare with those after it.
    pub fn forget_rewards(&mut self) {
        self.best = None;
        self.rewards.clear();
    }

    fn remember(&mut self, report: &StepReport) {
        let reward = report.metrics["reward"];
        if self.rewards.len() == WINDOW {
            self.rewards.pop_front();
        }
        self.rewards.push_back(reward);
        if let Some(best) = self.best.as_mut().filter(|best| best.rewards.len() < WINDOW) {
            best.rewards.push(reward);
        }
    }

    fn equal_rewards(&mut self, report: &StepReport, why_flat: &dyn Fn(bool) -> String) -> Option<String> {
        let step = report.step;
        let metric = |name: &str| report.metrics[name];
        // Dropped groups have their own warning.
        let is_flat = metric("frac_reward_zero_std") == 1.0 && metric("dropped_groups") == 0.0;
        let in_a_row = self.flat.count(is_flat);
        if !is_flat {
            return None;
        }
        let mut outcomes = report.samples.iter().flat_map(|sample| &sample.outcomes);
        let has_failures = outcomes.any(|(_, outcome)| outcome.failure().is_some());
        // A run that has had something to learn from meets such steps by chance, and when it has learnt it all.
        let has_varied = in_a_row < step - self.sft_steps;
        let is_expected = has_varied && (in_a_row < 3 || is_solved(report));
        if (is_expected && !has_failures && !metric("reward").is_nan()) || !is_due(&mut self.flat_steps) {
            return None;
        }
        let cause = if has_failures {
            "plugins failed, and the scores that were left did not differ within any group: see samples.jsonl".into()
        } else if metric("reward").is_nan() {
            "no completion got a reward. Check that the plugins apply to these tasks: see samples.jsonl".into()
        } else if metric("completions/clipped_ratio") > 0.5 && !is_solved(report) {
            format!(
                "within each group, all completions got the same reward, and most were cut off. If they need more room \
                 to earn one, raise `max_completion_length`. {}",
                why_flat(has_varied)
            )
        } else {
            format!("within each group, all completions got the same reward. {}", why_flat(has_varied))
        };
        Some(format!("step {step} had nothing to learn from{}: {cause}", so_far(self.flat_steps)))
    }

    fn mostly_cut_off(&mut self, report: &StepReport) -> Option<String> {
        let step = report.step;
        let share = report.metrics["completions/clipped_ratio"];
        let steps = self.cut_off.count(share > 0.5 && !is_solved(report));
        let half = |from: usize| Spread::of(self.rewards.iter().copied().skip(from).take(WINDOW / 2));
        let rises = half(0).zip(half(WINDOW / 2)).is_some_and(|(earlier, later)| clearly_rises(&earlier, &later));
        (steps >= WINDOW as u64 && !rises && self.cut_off.may_warn(step)).then(|| {
            format!(
                "most completions were cut off in each of the last {steps} steps ({:.0}% in step {step}), and the \
                 reward is not clearly rising. Raise `max_completion_length` (in an environment, also \
                 `max_episode_tokens`), or ask for shorter replies",
                100.0 * share
            )
        })
    }

    /// Entropy falls in every run that learns. It is a fault once groups stop differing while the tasks are unsolved.
    fn collapsed_entropy(&mut self, report: &StepReport) -> Option<String> {
        let step = report.step;
        let entropy = report.metrics["entropy"];
        self.peak_entropy = self.peak_entropy.max(entropy);
        let is_low = entropy < LOW_ENTROPY.0.min(LOW_ENTROPY.1 * self.peak_entropy);
        let steps = self.collapsed.count(is_low && report.metrics["frac_reward_zero_std"] >= 0.5 && !is_solved(report));
        (steps >= 5 && self.collapsed.may_warn(step)).then(|| {
            format!(
                "entropy has collapsed, from {:.2} to {entropy:.3} at step {step}: the model gives nearly the same \
                 reply each time, so it will hardly find a better one. Lower `learning_rate`, or raise `temperature`, \
                 `beta` or `epsilon_high`",
                self.peak_entropy
            )
        })
    }

    /// Once in a run. A model that is learning to call goes on writing some.
    pub fn unreadable_calls(&mut self, step: u64, groups: &[Group]) -> Option<String> {
        if self.has_shown_unreadable_call {
            return None;
        }
        let trajectories = groups.iter().flat_map(|group| &group.trajectories);
        let trajectory = trajectories.filter(|it| !it.unreadable_calls.is_empty()).min_by_key(|it| it.truncated)?;
        self.has_shown_unreadable_call = true;
        let advice = if trajectory.truncated { " It may have been cut off: see `max_completion_length`." } else { "" };
        Some(format!(
            "in step {step}, a reply looks like a tool call but cannot be read as one, so plugins get it only as \
             text.{advice} The metric `completions/unreadable_calls` counts such replies. This one has: {}",
            printable(&trajectory.unreadable_calls[0])
        ))
    }

    pub fn dropped_groups(&mut self, step: u64, groups: &[Group], rewards: &[RewardSpec]) -> Option<String> {
        let causes = groups.iter().map(|group| Some((group, dropping_failure(&group.outcomes, rewards)?)));
        let dropped: Vec<_> = causes.flatten().collect();
        let (group, (plugin, failure)) = dropped.first()?;
        is_due(&mut self.dropping_steps).then(|| {
            format!(
                "step {step} dropped {} of {} groups{}, because of a broken task or an outage. \
                 On task {}, `{}` said: {failure}",
                dropped.len(),
                groups.len(),
                so_far(self.dropping_steps),
                printable(&group.task.id),
                rewards[*plugin].name,
            )
        })
    }
}

fn is_solved(report: &StepReport) -> bool {
    report.metrics.get("pass_rate").is_some_and(|rate| *rate >= SOLVED)
}

/// Counts one more, and is true the 1st, 10th, 100th... time.
pub(crate) fn is_due(count: &mut u64) -> bool {
    *count += 1;
    10u64.pow(count.ilog10()) == *count
}

fn so_far(count: u64) -> String {
    if count == 1 { String::new() } else { format!(" ({count} such steps so far)") }
}

#[cfg(test)]
mod tests;
