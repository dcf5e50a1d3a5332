//! Means and intervals over the held-out tasks.

use std::collections::BTreeMap;

use crate::config::EvalSettings;
use crate::events::Scores;
use crate::reward::accounting::{Accounting, MetricFloors};
use crate::reward::passing::Passing;
use crate::reward::spec::total_reward;
use crate::stats::{Estimate, Spread};
use crate::types::{Group, ScoreRange, outcomes_of};

/// A task's completions are not independent, so each task counts once, with their mean.
pub(crate) fn mean_scores(groups: &[Group], accounting: &Accounting, settings: &EvalSettings) -> Scores {
    let rewards = accounting.rewards;
    let floors = MetricFloors::among(outcomes_of(groups));
    let mut task_rewards = Vec::new();
    let mut task_metrics: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    let mut levels: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for Group { task, outcomes, .. } in groups.iter().filter(|group| !accounting.drops(&group.outcomes)) {
        if let Some(spread) = Spread::of(outcomes.iter().filter_map(|outcomes| accounting.reward(outcomes))) {
            task_rewards.push(spread.mean);
            if let Some(level) = &task.level {
                levels.entry(level.clone()).or_default().push(spread.mean);
            }
        }
        for (name, mean) in accounting.metrics(outcomes, &floors) {
            task_metrics.entry(name).or_default().push(mean);
        }
    }

    // From this evaluation alone, so that `engine eval` gives the intervals that a run gave.
    let own = Accounting::within(outcomes_of(groups), rewards);
    let rewarded = outcomes_of(groups).filter(|outcomes| own.reward(outcomes).is_some());
    let range = rewarded.map(|outcomes| own.reward_range(outcomes)).reduce(ScoreRange::join);
    let range = range.unwrap_or(ScoreRange::UNIT);
    let reward = Estimate::of(&task_rewards, range);
    Scores {
        reward: reward.map(|estimate| estimate.mean),
        reward_interval: reward.and_then(|estimate| estimate.interval),
        metrics: estimates(task_metrics, |means| ScoreRange::around(ScoreRange { low: means.min, high: means.max })),
        levels: estimates(levels, |_| range),
        pass_at_k: Passing::of(groups, accounting, settings).map(|it| it.at_k(groups)).unwrap_or_default(),
        tasks: groups.len(),
        left_out: groups.len() - task_rewards.len(),
        unscored: outcomes_of(groups).filter(|outcomes| total_reward(outcomes, rewards).is_none()).count(),
    }
}

/// The mean over the tasks of how much the reward has risen. Each task is compared with itself, so their spread cancels.
pub(crate) fn paired_gain(earlier: &[Group], later: &[Group], accounting: &Accounting) -> Option<Estimate> {
    let reward = |group: &Group| {
        let rewards = group.outcomes.iter().filter_map(|outcomes| accounting.reward(outcomes));
        Spread::of(rewards).filter(|_| !accounting.drops(&group.outcomes)).map(|spread| spread.mean)
    };
    let gains = earlier.iter().zip(later).filter_map(|(earlier, later)| Some(reward(later)? - reward(earlier)?));
    Estimate::of_differences(&Vec::from_iter(gains))
}

fn estimates(means: BTreeMap<String, Vec<f64>>, range: impl Fn(Spread) -> ScoreRange) -> BTreeMap<String, Estimate> {
    let estimate = |means: Vec<f64>| Estimate::of(&means, range(Spread::of(means.iter().copied())?));
    means.into_iter().filter_map(|(name, means)| Some((name, estimate(means)?))).collect()
}
