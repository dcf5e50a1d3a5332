//! How much better each completion did than the others of its group.

use crate::statistics::Spread;

/// Keeps a group whose rewards hardly differ from being blown up to full size.
const STD_FLOOR: f64 = 1e-4;

/// One group's advantages. A rollout with no finite reward stays out of the statistics, and gets 0.
pub(crate) fn group_advantages(rewards: &[Option<f64>]) -> Vec<f64> {
    let Some(Spread { mean, std: Some(std), .. }) = Spread::of(rewards.iter().flatten().copied()) else {
        return vec![0.0; rewards.len()];
    };
    let advantage = |reward: f64| Some((reward - mean) / (std + STD_FLOOR)).filter(|value| value.is_finite());
    rewards.iter().map(|reward| reward.and_then(advantage).unwrap_or(0.0)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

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
