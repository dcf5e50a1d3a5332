//! Scored groups as people read them.

use super::spec::{RewardSpec, total_reward};
use crate::types::{Group, Sample};

/// Group by group. `advantages` has one for each trajectory.
pub(crate) fn samples_of(groups: &[Group], advantages: Option<&[Vec<f64>]>, rewards: &[RewardSpec]) -> Vec<Sample> {
    let mut samples = Vec::new();
    for (group, Group { task, trajectories, rollouts, outcomes }) in groups.iter().enumerate() {
        for (index, ((trajectory, rollout), outcomes)) in trajectories.iter().zip(rollouts).zip(outcomes).enumerate() {
            samples.push(Sample {
                group,
                index,
                task: trajectory.task(task),
                completion: trajectory.text.clone(),
                tokens: trajectory.sampled_tokens(),
                messages: rollout.messages.clone(),
                stop_reason: rollout.stop_reason,
                prefill: rollout.prefill.clone(),
                seed: rollout.seed,
                state: rollout.state.clone(),
                reward: total_reward(outcomes, rewards),
                advantage: advantages.map(|advantages| advantages[group][index]),
                outcomes: rewards.iter().map(|spec| spec.name.clone()).zip(outcomes.iter().cloned()).collect(),
            });
        }
    }
    samples
}
