//! How much better each trajectory did than the others of its group.
//!
//! `A = (R - mean(R)) / (std(R) + 1e-4)`, with the total rewards `R` of a group (Shao et al. 2024, arXiv:2402.03300).
//! Every token of the trajectory gets that advantage. `std` has n - 1, and `scale_rewards` may take the whole batch's,
//! or none.
//!
//! By default a failed reward call counts as its plugin's worst score, and its trajectory is ranked below those with
//! fewer failures. A broken task or an outage says nothing of the model, so it gives the whole group advantages of 0.

use super::batch::trained_tokens;
use crate::config::{Aggregation, LossSettings, RewardScaling};
use crate::reward::accounting::Accounting;
use crate::reward::spec::RewardSpec;
use crate::stats::Spread;
use crate::types::Group;

/// Keeps a group whose rewards hardly differ from being blown up to full size.
const STD_EPSILON: f64 = 1e-4;

/// One for each rollout of a group. One that no reward applies to, or that `on_failure` skips, has none: it stays
/// out of the statistics, and gets no advantage.
type Rewards = Vec<Option<f64>>;

/// `[group][trajectory]`. A group's are all 0 if a broken task or an outage drops it.
pub(crate) fn advantages(groups: &[Group], rewards: &[RewardSpec], loss: &LossSettings) -> Vec<Vec<f64>> {
    let weights: Vec<f64> = rewards.iter().map(|spec| spec.weight).collect();
    let totals_of = |group: &Group| {
        // From its own scores alone, so that a group's advantages do not depend on how a step is cut or shared.
        let accounting = Accounting::within(&group.outcomes, rewards);
        // `[trajectory][reward]`, with a number in place of each failed call.
        let scores = accounting.scores_for_advantages(&group.outcomes);
        let mut totals = match loss.multi_objective_aggregation {
            Aggregation::SumThenNormalize => weighted_totals(&scores, &weights),
            Aggregation::NormalizeThenSum => standardised_totals(&scores, &weights),
        };
        accounting.rank_failures_last(&group.outcomes, &mut totals);
        totals
    };
    let scaling = match loss.multi_objective_aggregation {
        Aggregation::SumThenNormalize => loss.scale_rewards,
        // TRL takes off the batch's mean, which is 0 as each group's is. We skip that, since rounding
        // would give groups of equal rewards an advantage.
        Aggregation::NormalizeThenSum => RewardScaling::Batch,
    };
    of_totals(&Vec::from_iter(groups.iter().map(totals_of)), scaling)
}

/// Whether a trajectory that is trained on has an advantage. The rest of the batch could only scale it.
pub(crate) fn has_signal(group: &Group, rewards: &[RewardSpec], loss: &LossSettings) -> bool {
    let advantages = advantages(std::slice::from_ref(group), rewards, loss).concat();
    let mut trajectories = group.trajectories.iter().zip(advantages);
    trajectories.any(|(trajectory, advantage)| advantage != 0.0 && trained_tokens(trajectory, loss) > 0)
}

/// The advantages of each group, from its rollouts' total rewards.
pub(crate) fn of_totals(groups: &[Rewards], scaling: RewardScaling) -> Vec<Vec<f64>> {
    let of_batch = scale(&groups.concat());
    let advantages = |rewards: &Rewards| {
        let divisor = match scaling {
            RewardScaling::Group => scale(rewards),
            RewardScaling::Batch => of_batch,
            RewardScaling::None => 1.0,
        };
        centred(rewards, divisor)
    };
    groups.iter().map(advantages).collect()
}

/// The totals of `normalize_then_sum`, from `group[rollout][reward]`: each reward is standardised before it is weighed.
fn standardised_totals(group: &[Vec<Option<f64>>], weights: &[f64]) -> Rewards {
    let standardised = |reward: usize| {
        let own: Rewards = group.iter().map(|scores| scores[reward]).collect();
        centred(&own, scale(&own))
    };
    let columns: Vec<Vec<f64>> = (0..weights.len()).map(standardised).collect();
    let total = |rollout: usize| columns.iter().zip(weights).map(|(column, weight)| column[rollout] * weight).sum();
    let scored = group.iter().map(|scores| scores.iter().any(Option::is_some));
    scored.enumerate().map(|(rollout, scored)| scored.then(|| total(rollout))).collect()
}

/// The totals of `sum_then_normalize`.
fn weighted_totals(group: &[Vec<Option<f64>>], weights: &[f64]) -> Rewards {
    let total = |scores: &Vec<Option<f64>>| {
        let terms = scores.iter().zip(weights).filter_map(|(score, weight)| Some((*score)? * weight));
        terms.reduce(|sum, term| sum + term)
    };
    group.iter().map(total).collect()
}

fn scale(rewards: &[Option<f64>]) -> f64 {
    Spread::of(rewards.iter().flatten().copied()).and_then(|spread| spread.std).unwrap_or(0.0) + STD_EPSILON
}

fn centred(rewards: &[Option<f64>], divisor: f64) -> Vec<f64> {
    let mean = Spread::of(rewards.iter().flatten().copied()).map_or(0.0, |spread| spread.mean);
    let advantage = |reward: f64| Some((reward - mean) / divisor).filter(|value| value.is_finite());
    rewards.iter().map(|reward| reward.and_then(advantage).unwrap_or(0.0)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn group_advantages(rewards: &[Option<f64>]) -> Vec<f64> {
        of_totals(&[rewards.to_vec()], RewardScaling::Group).remove(0)
    }

    #[test]
    fn a_flat_group_has_no_advantage_whatever_the_others_have() {
        let groups = [[0.1, 0.7, 0.3], [0.35; 3]].map(|group| group.map(Some).to_vec());
        for scaling in [RewardScaling::Group, RewardScaling::Batch, RewardScaling::None] {
            assert_eq!(of_totals(&groups, scaling)[1], [0.0; 3]);
        }
        let totals =
            groups.map(|group| standardised_totals(&Vec::from_iter(group.into_iter().map(|it| vec![it])), &[0.3]));
        assert_eq!(of_totals(&totals, RewardScaling::Batch)[1], [0.0; 3]);
    }

    fn of(rewards: &[f64]) -> Vec<f64> {
        group_advantages(&rewards.iter().copied().map(Some).collect::<Vec<_>>())
    }

    #[test]
    fn an_unscored_rollout_moves_nothing() {
        for missing in [None, Some(f64::NAN), Some(f64::INFINITY), Some(f64::NEG_INFINITY)] {
            assert_eq!(group_advantages(&[Some(-1.0), Some(-1.0), missing, Some(-1.0)]), [0.0; 4]);
            let others = of(&[1.0, 0.0, 0.0]);
            assert_eq!(
                group_advantages(&[Some(1.0), Some(0.0), missing, Some(0.0)]),
                [others[0], others[1], 0.0, others[2]]
            );
            assert_eq!(group_advantages(&[missing, missing]), [0.0; 2]);
            assert_eq!(group_advantages(&[Some(1.0), missing]), [0.0; 2]);
        }
    }

    #[test]
    fn close_rewards_keep_their_precision() {
        // Half the gap over (gap / sqrt 2 + 1e-4). In f32 the gap itself is already wrong by a thousandth.
        let expected = 0.5e-5 / (1e-5 / 2f64.sqrt() + 1e-4);
        assert!((of(&[1.0, 1.00001])[1] - expected).abs() < 1e-11);

        let one_better = of(&[0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.95]);
        let scale = 0.6 / 8f64.sqrt() + 1e-4;
        assert!((one_better[0] + 0.075 / scale).abs() < 1e-12 && (one_better[7] - 0.525 / scale).abs() < 1e-12);
        assert_eq!(of(&[0.35; 8]), [0.0; 8]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn equal_rewards_give_exactly_zero(reward in any::<f64>(), size in 2usize..20) {
            prop_assert_eq!(of(&vec![reward; size]), vec![0.0; size]);
        }

        #[test]
        fn advantages_are_bounded_whatever_the_rewards(rewards in prop::collection::vec(prop::num::f64::ANY, 2..20)) {
            prop_assert!(of(&rewards).iter().all(|advantage| advantage.abs() <= (rewards.len() as f64).sqrt()));
        }
    }
}
